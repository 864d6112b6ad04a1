//! Whether a new access races with an earlier one.

use super::history::{Access, Conflict, End, Entry, Way};
use super::{Fetch, Judge};
use crate::races::act::{Effect, Habit, Issue, Place, Reader, Touch};
use crate::races::finding::{Deed, Finding};
use fabric_trait::Rank;
use mpi_core::report::Check;
use smallvec::SmallVec;
use std::ops::Range;
use std::rc::Rc;

const MOST_SUSPECTS: usize = 64;

/// Two accesses that conflict and are concurrent.
pub(super) struct Race {
    earlier: Rc<Access>,
    later: Rc<Access>,
    owner: Rank,
    bytes: Range<u64>,
    conflict: Conflict,
}

enum Ruling {
    Race,
    /// A race, unless the earlier access turns out to be a poll by coming again.
    Suspect,
    Allowed,
}

impl Judge {
    pub(super) fn on_issue(&mut self, rank: Rank, issue: Issue) {
        let Issue { window, target, effect, reader, deed, .. } = issue;
        let Some(window) = self.windows.get_mut(&window) else { return };
        let Some((base, unit)) = window.part(target) else { return };
        let way = window.admit(rank, target, &mut self.clocks[rank.index()]);
        if effect.writes() && way == Way::Active {
            self.findings.extend(window.check_put(rank, target, &deed));
        }
        let start = base.wrapping_add((issue.displacement as u64).wrapping_mul(unit));
        let at = |offset| start.wrapping_add_signed(offset);
        let runs: Vec<_> = issue.runs.iter().map(|run| at(run.start)..at(run.end)).collect();
        let fetch = (issue.fetches && way == Way::Passive)
            .then(|| Rc::new(Fetch { owner: target, runs: runs.clone() }));

        let batch = window.batch(rank, target);
        batch.fetches.extend(fetch.clone());
        let mut here: SmallVec<[End; 2]> = [batch.here.clone()].into_iter().collect();
        if let Some(request) = issue.request {
            here.push(End::default());
            self.requests.insert((rank, request), (here[1].clone(), fetch));
        }
        // What has brought its answer back has taken place.
        let there =
            if issue.fetches { here.clone() } else { [batch.there.clone()].into_iter().collect() };
        let access = self.new_access(rank, effect, reader, deed.clone());
        let access = Rc::new(Access { way, base, ends: there, ..access });
        runs.iter().for_each(|run| self.record(target, run, &access));
        for (effect, places) in issue.buffers {
            let access = self.new_access(rank, effect, Reader::default(), deed.clone());
            let access = Rc::new(Access { ends: here.clone(), ..access });
            for (owner, bytes) in self.resolve(rank, places) {
                self.record(owner, &bytes, &access);
            }
        }
    }

    pub(super) fn on_touch(&mut self, rank: Rank, Touch { places, effect, reader, deed }: Touch) {
        let places = self.resolve(rank, places);
        // Ranks that share memory may order themselves by it, as threads do.
        for (owner, bytes) in &places {
            let clock = &mut self.clocks[rank.index()];
            self.histories[owner.index()].see(bytes, clock, |way| way == Way::Local);
        }
        if effect != Effect::Glance {
            let access = Rc::new(self.new_access(rank, effect, reader, deed));
            places.iter().for_each(|(owner, bytes)| self.record(*owner, bytes, &access));
        }
        if effect == Effect::Glance || reader.habit != Habit::Once {
            for (owner, bytes) in &places {
                let clock = &mut self.clocks[rank.index()];
                self.histories[owner.index()].see(bytes, clock, |way| way == Way::Passive);
            }
        }
    }

    /// The program may now look at what a get or an atomic has fetched.
    pub(super) fn on_fetched(&mut self, rank: Rank, Fetch { owner, runs }: &Fetch) {
        let (history, clock) = (&self.histories[owner.index()], &mut self.clocks[rank.index()]);
        runs.iter().for_each(|run| history.see(run, clock, |way| way != Way::Active));
        // It was under way when those writes came, so it may be a poll that has succeeded.
        self.suspects.retain(|Race { earlier, bytes, owner: theirs, .. }| {
            let is_fetched = runs.iter().any(|run| run.start < bytes.end && bytes.start < run.end);
            !(is_fetched
                && theirs == owner
                && earlier.rank() == rank
                && earlier.way == Way::Passive)
        });
    }

    /// `rank` will read no more, so its reads that were not repeated were no polls.
    pub(super) fn convict_suspects(&mut self, rank: Rank) {
        let races = self.suspects.extract_if(.., |race| race.earlier.rank() == rank);
        self.findings.extend(races.map(|race| race.finding()));
    }

    fn new_access(&mut self, rank: Rank, effect: Effect, reader: Reader, deed: Deed) -> Access {
        self.accesses += 1;
        let (issued, number) = (self.clocks[rank.index()].moment(), self.accesses);
        let (ends, seen, repeats) = Default::default();
        Access {
            issued,
            effect,
            way: Way::Local,
            reader,
            deed,
            base: 0,
            number,
            ends,
            seen,
            repeats,
        }
    }

    fn resolve(&self, rank: Rank, places: Vec<Place>) -> Vec<(Rank, Range<u64>)> {
        let resolve = |Place { part, bytes }| {
            let Some((window, owner)) = part else { return Some((rank, bytes)) };
            let (base, _) = self.windows.get(&window)?.part(owner)?;
            Some((owner, base + bytes.start..base + bytes.end))
        };
        places.into_iter().filter_map(resolve).collect()
    }

    fn record(&mut self, owner: Rank, bytes: &Range<u64>, later: &Rc<Access>) {
        if bytes.is_empty() {
            return;
        }
        let (history, clock) =
            (&mut self.histories[owner.index()], &self.clocks[later.rank().index()]);
        if !later.effect.writes() {
            self.suspects.retain(|race| {
                let is_again = race.earlier.rank() == later.rank()
                    && race.owner == owner
                    && race.bytes.start < bytes.end
                    && bytes.start < race.bytes.end;
                let is_same_code = race.earlier.reader.code == later.reader.code;
                !(is_again && (is_same_code || !history.is_over(&race.later, clock)))
            });
        }
        let new = Entry::new(later.clone(), bytes.start);
        for (bytes, old @ Entry { access: earlier, .. }) in history.at(bytes) {
            let least = earlier.reader.least.max(later.reader.least);
            let Some(conflict) = old.conflict_with(&new) else { continue };
            // One origin's accumulates take effect in order (MPI 4.1, section 12.7.2).
            let is_ordered = conflict == Conflict::Operations && earlier.rank() == later.rank();
            if Rc::ptr_eq(earlier, later)
                || is_ordered
                || earlier.way == Way::Local && later.way == Way::Local
                || bytes.end - bytes.start < least.into()
                || history.is_over(earlier, clock)
            {
                continue;
            }
            let race =
                Race { earlier: earlier.clone(), later: later.clone(), owner, bytes, conflict };
            let sites = [earlier, later].map(|it| (it.rank(), it.deed.site));
            match rule(earlier, later, clock.knows(earlier.issued.stamp)) {
                Ruling::Race if self.told.insert(sites) => self.findings.push(race.finding()),
                Ruling::Suspect if self.suspects.len() < MOST_SUSPECTS => self.suspects.push(race),
                _ => {}
            }
        }
        history.add(bytes, &new, clock);
    }
}

/// In a unified window a rank may poll with loads for a remote write, and with remote reads for a
/// store (MPI 4.1, section 12.7). A write `is_announced` if its start is known to the later access.
fn rule(earlier: &Access, later: &Access, is_announced: bool) -> Ruling {
    let ways = [earlier.way, later.way];
    let may_poll = ways.contains(&Way::Local) && ways.contains(&Way::Passive);
    // The buffer of an access is read or written at some time until that is complete.
    let is_buffer = |it: &Access| it.way == Way::Local && !it.ends.is_empty();
    match (earlier.effect.writes(), later.effect.writes()) {
        _ if !may_poll || is_buffer(earlier) || is_buffer(later) => Ruling::Race,
        (true, true) => Ruling::Race,
        (true, false) => match later.reader.habit {
            Habit::Once => Ruling::Race,
            Habit::Maybe | Habit::Scans if is_announced => Ruling::Race,
            _ => Ruling::Allowed,
        },
        (false, _) => match earlier.reader.habit {
            Habit::Once => Ruling::Race,
            Habit::Maybe if is_announced => Ruling::Race,
            Habit::Maybe if !earlier.repeats.get() => Ruling::Suspect,
            _ => Ruling::Allowed,
        },
    }
}

impl Race {
    /// Whether loads by `rank` from `owner`'s memory could repeat its earlier access.
    pub fn may_be_polled(&self, rank: Rank, owner: Rank) -> bool {
        self.earlier.rank() == rank && self.earlier.way == Way::Local && self.owner == owner
    }

    fn finding(&self) -> Finding {
        let Self { earlier, later, owner, bytes, conflict } = self;
        let who = |it: &Access| format!("rank {}'s {}", it.rank(), it.deed.name);
        let summary =
            format!("{} races with {} in rank {owner}'s window", who(later), who(earlier));
        let remote = if later.way == Way::Local { earlier } else { later };
        let (first, last) = (bytes.start.wrapping_sub(remote.base), bytes.end - 1 - remote.base);
        let place = match remote.base {
            0 => format!("addresses {first:#x} to {last:#x}"),
            _ => format!("bytes {first} to {last}"),
        };
        let [one, other] = [later, earlier].map(|it| match (it.effect, conflict) {
            (Effect::Atomic { operation, .. }, Conflict::Operations) => {
                operation.map_or("compare-and-swap", |it| it.name())
            }
            (Effect::Atomic { element: Some(element), .. }, _) => element.name(),
            _ => "",
        });
        let how = match conflict {
            Conflict::NotAtomic => String::new(),
            Conflict::Operations | Conflict::Types => format!(" with {one} and {other}"),
            Conflict::Boundaries => format!(" with elements of {one} that do not line up"),
        };
        let has_ended = earlier.ends.is_empty() || earlier.ends.iter().any(|it| it.get().is_some());
        let why = match has_ended {
            true => "no synchronisation puts the end of one before the other".to_owned(),
            false => format!("{} is not complete", who(earlier)),
        };
        let advice = match conflict {
            Conflict::NotAtomic => {
                "Complete one access with a fence, flush, unlock or wait, and synchronise before \
                 the other starts."
            }
            _ => "Accumulates are atomic only with one type, and one operation or MPI_NO_OP.",
        };
        let finding = Finding::new(Check::WindowRace, summary, advice);
        Finding { detail: Some(format!("both reach {place}{how}, and {why}")), ..finding }
            .by(later.rank(), &later.deed)
            .by(earlier.rank(), &earlier.deed)
    }
}
