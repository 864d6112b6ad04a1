//! A rank's windows, and where their memory lies.

use super::State;
use super::buffer_uses::Runs;
use super::epochs::{Call, Epochs};
use crate::races::act::{Act, Effect, Place, WindowKey};
use crate::races::finding::Deed;
use fabric_trait::Rank;
use mpi_core::{Context, Group, WindowId};
use mpi_runtime::WindowCall;
use rangemap::RangeMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// For memory of another rank's: its window, that rank, and where its part starts here.
type Whose = Option<(WindowKey, Rank, usize)>;

pub(super) struct Window {
    pub id: WindowId,
    pub key: WindowKey,
    pub epochs: Epochs,
    members: Group,
    /// From the start of each piece to its end.
    memory: BTreeMap<usize, (usize, Whose)>,
}

#[derive(Default)]
pub(super) struct Windows {
    pub all: Vec<Window>,
    /// Of all of them, which may overlap.
    memory: RangeMap<usize, Whose>,
}

impl Window {
    fn overlapping(&self, bytes: &Range<usize>) -> impl Iterator<Item = (Range<usize>, Whose)> {
        let (start, before) = (bytes.start, self.memory.range(..bytes.end).rev());
        let pieces = before.map(|(&start, &(end, whose))| (start..end, whose));
        pieces.take_while(move |(piece, _)| piece.end > start)
    }
}

impl Windows {
    /// Whether messages in `context` are the protocol of a window's accesses and locks.
    pub fn carry(&self, context: Context) -> bool {
        context.is_auxiliary() && self.all.iter().any(|it| it.key.0 == context.point_to_point().0)
    }

    pub fn hold(&self, bytes: &Range<usize>) -> bool {
        !bytes.is_empty() && self.memory.overlaps(bytes)
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.memory.iter().map(|(bytes, _)| bytes.clone())
    }

    /// Where `runs` lie in windows. A store is remembered, for `MPI_MODE_NOSTORE`.
    pub fn places(&mut self, runs: &Runs, effect: Effect, deed: &Deed) -> Vec<Place> {
        let mut places = Vec::new();
        for run in runs.iter() {
            for (piece, whose) in self.memory.overlapping(run) {
                let (start, end) = (piece.start.max(run.start), piece.end.min(run.end));
                let base = whose.map_or(0, |it| it.2);
                let part = whose.map(|(window, rank, _)| (window, rank));
                places.push(Place { part, bytes: (start - base) as u64..(end - base) as u64 });
            }
        }
        if effect == Effect::Write && !places.is_empty() {
            for window in self.all.iter_mut().filter(|window| window.epochs.store.is_none()) {
                let is_own = |run| window.overlapping(run).any(|(_, whose)| whose.is_none());
                window.epochs.store = runs.iter().any(is_own).then(|| deed.clone());
            }
        }
        places
    }

    fn add_memory(&mut self, at: usize, base: usize, size: usize, whose: Whose) {
        if let Some(end) = base.checked_add(size).filter(|_| size > 0 && base > 0) {
            self.all[at].memory.insert(base, (end, whose));
            self.memory.insert(base..end, whose);
        }
    }

    /// `bytes` have left one window, and may still be in others.
    fn withdraw(&mut self, bytes: Range<usize>) {
        self.memory.remove(bytes.clone());
        self.memory.extend(self.all.iter().flat_map(|window| window.overlapping(&bytes)));
    }

    fn close(&mut self, at: usize) {
        let memory = self.all.remove(at).memory;
        memory.into_iter().for_each(|(start, (end, _))| self.withdraw(start..end));
    }
}

impl State {
    pub(super) fn on_window_call(&mut self, name: &'static str, id: WindowId, what: WindowCall) {
        if let WindowCall::Opens { comm, .. } = what {
            let key = (comm.context().0, self.numbering.in_network(comm.peer(0)));
            let (epochs, memory) = Default::default();
            self.windows.all.push(Window {
                id,
                key,
                epochs,
                members: comm.group().clone(),
                memory,
            });
        }
        let Some(at) = self.windows.all.iter().rposition(|window| window.id == id) else { return };
        let Window { key: window, ref members, .. } = self.windows.all[at];
        let member = |rank| self.numbering.in_network(members.member(rank));
        let group = |it: &Group| it.members().map(|it| self.numbering.in_network(it)).collect();
        match what {
            WindowCall::Opens { own, .. } => {
                let (base, size, unit) =
                    own.map_or((0, 0, 1), |own| (own.base.addr(), own.size, own.unit as u64));
                self.windows.add_memory(at, base, size, None);
                self.acts.push(Act::Opens { window, base: base as u64, unit });
            }
            WindowCall::Reaches { rank, part } => {
                let (owner, base) = (member(rank), part.base.addr());
                if owner != self.rank && base != 0 {
                    self.windows.add_memory(at, base, part.size, Some((window, owner, base)));
                    self.acts.push(Act::Reaches(owner));
                }
            }
            WindowCall::Attaches { base, size } => self.windows.add_memory(at, base, size, None),
            WindowCall::Detaches { base } => {
                let piece = self.windows.all[at].memory.remove(&base);
                piece.into_iter().for_each(|(end, _)| self.windows.withdraw(base..end));
            }
            WindowCall::Issues { target, access, request } => {
                self.on_issue(name, (at, member(target.rank)), target, access, request);
            }
            WindowCall::Begins(call) => {
                let (call, deed) = (call.map(member, group), self.deed(name));
                self.begin_synchronising(at, &call, &deed);
                self.acts.push(Act::Begins { window, call, deed });
            }
            WindowCall::Returns(call) => {
                let call = call.map(member, group);
                let deed = match call {
                    Call::Lock { .. } => self.deed(name),
                    _ => Deed { name: name.into(), site: 0 },
                };
                self.end_accesses(id);
                if let Call::Free = call {
                    self.windows.close(at);
                }
                self.acts.push(Act::Returns { window, call, deed });
            }
        }
    }
}
