//! Collective reads and writes. Where ranks' data interleaves in short runs, aggregators gather it
//! and make few, long system calls. Otherwise each rank moves its own.
//!
//! The file is cut into windows of one buffer's size, which are dealt to the aggregators in turn.
//! In each round an aggregator serves one window: the ranks describe their part of it, the data is
//! exchanged, and the file is read before that or written after. A description also names the
//! next window that concerns the pair, so gaps cost no rounds, and only pairs wait for each other.

use crate::Way;
use crate::access::Transfer;
use crate::coverage::Coverage;
use crate::hints::Hints;
use crate::independent::CALL_COST;
use crate::script::{Rounds, buffer_of};
use crate::view::part_of;
use bytemuck::{Pod, Zeroable};
use mpi_core::{Buffer, Result, Strided};
use std::ops::Range;
use std::sync::Arc;

/// From this length, or a stripe's, a run is worth a system call of its own.
const LONG_RUN: usize = 64 << 10;
/// A short access is spread over the aggregators in windows of no less than this.
const SHORTEST_WINDOW: usize = 64 << 10;
/// No window.
const NONE: usize = usize::MAX;
/// A regular pattern takes so many: a part of a run, whole runs, and a part of a run.
const INLINE: usize = 3;

/// One rank's access. It is empty for a rank that must move its own data.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    start: usize,
    end: usize,
    len: usize,
    runs: usize,
}

/// What a rank tells an aggregator of one window. A longer list follows as a message of its own.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Description {
    next_window: usize,
    count: usize,
    inline: [Strided; INLINE],
}

/// A rank and an aggregator, at either end.
#[derive(Default)]
struct Pair {
    other: u32,
    /// The next in which they may have data to exchange.
    window: usize,
    description: Description,
    list: Vec<Strided>,
    /// At the rank's end, its part of that window.
    data: Buffer,
}

struct Windows {
    len: usize,
    aggregators: usize,
}

fn bounds_of(summaries: &[Summary]) -> Range<usize> {
    let active = || summaries.iter().filter(|it| it.start < it.end);
    active().map(|it| it.start).min().unwrap_or(0)..active().map(|it| it.end).max().unwrap_or(0)
}

fn is_worth_aggregating(way: Way, summaries: &[Summary], hints: Hints) -> bool {
    let mut active: Vec<_> = summaries.iter().filter(|it| it.len > 0).collect();
    let (len, runs) = active
        .iter()
        .fold((0u128, 0), |sums, it| (sums.0 + it.len as u128, sums.1 + it.runs as u128));
    if !hints.aggregates
        || runs == active.len() as u128
        || len / runs >= LONG_RUN.max(hints.striping_unit) as u128
// An aggregator reads the gaps too.
|| way == Way::Read && (bounds_of(summaries).len() as u128).saturating_sub(len) / runs > CALL_COST as u128
    {
        return false;
    }
    active.sort_unstable_by_key(|it| it.start);
    active.windows(2).any(|two| two[1].start < two[0].end)
}

impl Windows {
    /// They start at multiples of their length, so no two aggregators share a stripe.
    fn new(
        summaries: &[Summary],
        Hints { aggregators, buffer_size, striping_unit, .. }: Hints,
    ) -> Self {
        let len = bounds_of(summaries)
            .len()
            .div_ceil(aggregators)
            .max(SHORTEST_WINDOW)
            .max(striping_unit)
            .min(buffer_size);
        Self { len: if len < striping_unit { len } else { len - len % striping_unit }, aggregators }
    }

    /// The first window of an aggregator's that any of these offsets lie in.
    fn first(&self, aggregator: usize, offsets: Range<usize>) -> usize {
        let first = offsets.start / self.len;
        let window =
            first + (aggregator + self.aggregators - first % self.aggregators) % self.aggregators;
        if !offsets.is_empty() && window <= (offsets.end - 1) / self.len { window } else { NONE }
    }

    fn round_of(&self, pair: &Pair) -> Option<usize> {
        (pair.window != NONE).then(|| pair.window / self.aggregators)
    }
}

impl Transfer {
    /// `aggregators` lists the ranks in the order in which they are chosen.
    pub async fn collectively(
        &self,
        rounds: &Rounds,
        hints: Hints,
        aggregators: Arc<[u32]>,
    ) -> Result<usize> {
        let Self { view, positions, .. } = self;
        let takes_part = !self.is_atomic && view.is_in_order(positions);
        let mut own = Summary::default();
        if takes_part {
            let bounds = view.bounds(positions);
            let runs = view.runs(positions, &bounds);
            own = Summary { start: bounds.start, end: bounds.end, len: positions.len(), runs };
        }
        let mut summaries = rounds.allgather(own).await;
        if self.way == Way::Write && rounds.rank == 0 && own.runs > 1 {
            let bounds = bounds_of(&summaries);
            if summaries.iter().fold(0, |sum: usize, it| sum.saturating_add(it.len)) == bounds.len()
            {
                // Every rank must go on to the next round, and an error would come again there.
                let _ = self.disk.attend(self.call, |_| {
                    self.disk.descriptor.expect_write(bounds);
                    Ok(())
                });
            }
        }
        let mut outcome = None;
        let aggregates = is_worth_aggregating(self.way, &summaries, hints);
        if aggregates {
            let mut end = if takes_part { positions.end } else { positions.start };
            if self.way == Way::Read {
                let size = || self.disk.attend(self.call, |visit| visit.size(self.lock()));
                let size = if rounds.rank == 0 { size() } else { Ok(0) };
                let [size] = rounds.agree(size.map(|size| [size])).await?;
                // A device says so too.
                if size == 0 {
                    return self.independently();
                }
                summaries.iter_mut().for_each(|summary| summary.end = summary.end.min(size));
                end = view.position_at(size, positions.start..end);
            }
            let windows = Windows::new(&summaries, hints);
            let served = self
                .in_two_phases(rounds, &summaries, &windows, &aggregators[..hints.aggregators], end)
                .await;
            outcome =
                (takes_part || served.is_err()).then(|| served.and(Ok(end - positions.start)));
        }
        let outcome = outcome.unwrap_or_else(|| self.independently());
        if aggregates || self.way == Way::Write {
            rounds.agree(outcome.clone().and(Ok([]))).await?;
        }
        outcome
    }

    /// Moves this rank's data up to the position `end`, and serves its windows. After an error it
    /// leaves the file alone, but goes on exchanging.
    async fn in_two_phases(
        &self,
        rounds: &Rounds,
        summaries: &[Summary],
        windows: &Windows,
        aggregators: &[u32],
        end: usize,
    ) -> Result<()> {
        let pair = |other: u32, aggregator: usize, rank: u32| {
            let Summary { start, end, .. } = summaries[rank as usize];
            Pair { other, window: windows.first(aggregator, start..end), ..Pair::default() }
        };
        let mut servers: Vec<_> =
            aggregators.iter().enumerate().map(|(at, &it)| pair(it, at, rounds.rank)).collect();
        let own_place = aggregators.iter().position(|&it| it == rounds.rank);
        let mut clients: Vec<_> = own_place
            .iter()
            .flat_map(|&at| (0..rounds.size).map(move |it| pair(it, at, it)))
            .collect();
        let mut memory = own_place.map_or(Vec::new(), |_| self.disk.take_buffer(windows.len));
        let mut outcome = Ok(());
        while let Some(round) =
            servers.iter().chain(&clients).filter_map(|it| windows.round_of(it)).min()
        {
            let is_due = |pair: &&mut Pair| windows.round_of(pair) == Some(round);
            let mut servers: Vec<_> = servers.iter_mut().filter(is_due).collect();
            let mut clients: Vec<_> = clients.iter_mut().filter(is_due).collect();
            servers.iter_mut().for_each(|server| self.describe(server, windows, end));
            exchange_descriptions(rounds, &mut servers, &mut clients).await;

            let runs = clients.iter().flat_map(|client| &client.list);
            let bounds = runs.clone().map(|it| it.start).min().unwrap_or(0)
                ..runs.map(|it| it.end()).max().unwrap_or(0);
            let window = &mut memory[..bounds.len()];
            if self.way == Way::Read && !window.is_empty() {
                outcome = outcome.and_then(|()| self.read_window(window, &bounds));
            }
            self.exchange_data(rounds, &servers, &clients, window, bounds.start).await;
            if self.way == Way::Write && !window.is_empty() {
                outcome = outcome.and_then(|()| self.write_window(window, &bounds, &clients));
            }
            for pair in servers.into_iter().chain(clients) {
                (pair.window, pair.list) = (pair.description.next_window, Vec::new());
            }
        }
        self.disk.keep_buffer(memory);
        outcome
    }

    fn describe(&self, server: &mut Pair, windows: &Windows, end: usize) {
        let (view, first, origin) = (&self.view, self.positions.start, server.window * windows.len);
        let from = view.position_at(origin, first..end);
        let to = view.position_at(origin + windows.len, from..end);
        (server.list, server.data) = (view.list(from..to), self.data.part(from - first, to - from));
        let next_window =
            windows.first(server.window % windows.aggregators, view.bounds(&(to..end)));
        let inline = std::array::from_fn(|at| server.list.get(at).copied().unwrap_or_default());
        server.description = Description { next_window, count: server.list.len(), inline };
    }

    async fn exchange_data(
        &self,
        rounds: &Rounds,
        servers: &[&mut Pair],
        clients: &[&mut Pair],
        window: &mut [u8],
        origin: usize,
    ) {
        // SAFETY: the window stays borrowed until the round is over.
        let window = unsafe { buffer_of(window) };
        let part = |client: &&mut Pair| {
            // SAFETY: as above.
            (client.other, unsafe { part_of(&window, origin, &client.list) })
        };
        let parts = clients.iter().filter(|it| !it.list.is_empty()).map(part).collect();
        let data = servers
            .iter()
            .filter(|it| !it.list.is_empty())
            .map(|it| (it.other, it.data.clone()))
            .collect();
        let (mut sends, mut receives): (Vec<_>, Vec<_>) =
            if self.way == Way::Write { (data, parts) } else { (parts, data) };
        let take_own = |list: &mut Vec<(u32, Buffer)>| {
            let at = list.iter().position(|(other, _)| *other == rounds.rank)?;
            Some(list.remove(at).1)
        };
        if let (Some(from), Some(to)) = (take_own(&mut sends), take_own(&mut receives)) {
            from.copy_to(&to);
        }
        rounds.exchange(sends, receives).await
    }

    fn read_window(&self, window: &mut [u8], bounds: &Range<usize>) -> Result<()> {
        let len = self.disk.attend(self.call, |visit| {
            visit.guarded(bounds.clone(), self.lock(), false, || visit.read(window, bounds.start))
        })?;
        if len < window.len() {
            bail!(Io, "{} was cut short while it was read", self.disk.name);
        }
        Ok(())
    }

    fn write_window(
        &self,
        window: &[u8],
        bounds: &Range<usize>,
        clients: &[&mut Pair],
    ) -> Result<()> {
        let coverage = Coverage::new(bounds, clients.iter().flat_map(|client| &client.list));
        self.disk.attend(self.call, |visit| {
            let write = |run: Range<usize>| {
                visit.write(&window[run.start - bounds.start..][..run.len()], run.start)
            };
            visit
                .guarded(bounds.clone(), self.lock(), false, || coverage.runs().try_for_each(write))
        })
    }
}

/// Gives each of `clients` the description and the list that its rank has for this aggregator.
async fn exchange_descriptions(
    rounds: &Rounds,
    servers: &mut [&mut Pair],
    clients: &mut [&mut Pair],
) {
    let is_own = |pair: &Pair| pair.other == rounds.rank;
    // SAFETY: the pairs stay borrowed, and are left alone, until each round is over.
    let description = |pair: &mut &mut Pair| unsafe {
        (!is_own(pair))
            .then(|| (pair.other, buffer_of(std::slice::from_mut(&mut pair.description))))
    };
    rounds
        .exchange(
            servers.iter_mut().filter_map(description).collect(),
            clients.iter_mut().filter_map(description).collect(),
        )
        .await;
    for client in clients.iter_mut() {
        if let Some(own) = servers.iter().find(|server| is_own(client) && is_own(server)) {
            (client.description, client.list) = (own.description, own.list.clone());
        } else {
            client.list.extend(client.description.inline);
            client.list.resize(client.description.count, Strided::default());
        }
    }
    // SAFETY: as above.
    let list = |pair: &mut &mut Pair| unsafe {
        (!is_own(pair) && pair.list.len() > INLINE).then(|| (pair.other, buffer_of(&mut pair.list)))
    };
    rounds
        .exchange(
            servers.iter_mut().filter_map(list).collect(),
            clients.iter_mut().filter_map(list).collect(),
        )
        .await
}
