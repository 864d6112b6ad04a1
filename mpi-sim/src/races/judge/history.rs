//! The latest accesses to each byte of one rank's memory.

use super::clock::{Clock, Moment, Stamp};
use crate::races::act::{Effect, Reader};
use crate::races::finding::Deed;
use fabric_trait::Rank;
use mpi_core::Operation;
use rangemap::RangeMap;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

/// Past so many pieces a rank's history starts afresh.
const MOST_PIECES: usize = 1 << 16;

/// When some accesses were completed, once they have been.
pub(super) type End = Rc<Cell<Option<Stamp>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    /// A load or store, or the buffer of a call.
    Local,
    /// By an origin, in an epoch of fences or of post and start.
    Active,
    /// By an origin that holds a lock.
    Passive,
}

pub(super) struct Access {
    pub issued: Moment,
    pub effect: Effect,
    pub way: Way,
    pub reader: Reader,
    pub deed: Deed,
    /// Where the target's part of the window starts.
    pub base: u64,
    /// Counts up through the job.
    pub number: u64,
    /// It is complete at whichever comes first. With none, it was complete at once.
    pub ends: SmallVec<[End; 2]>,
    /// When ranks saw what it wrote, which is as good as its end.
    pub seen: RefCell<Vec<Stamp>>,
    /// The same instruction has read the same bytes before.
    pub repeats: Cell<bool>,
}

impl Access {
    pub fn rank(&self) -> Rank {
        self.issued.stamp.rank
    }

    fn has_ended_before(&self, clock: &Clock) -> bool {
        let mut ends = self.ends.iter().filter_map(|end| end.get());
        self.ends.is_empty() && clock.knows(self.issued.stamp)
            || ends.any(|end| clock.knows(end))
            || self.seen.borrow().iter().any(|&seen| clock.knows(seen))
    }

    /// The rank of `clock` may have read what this wrote.
    pub fn be_seen(&self, clock: &mut Clock) {
        clock.learn(&self.issued);
        if !self.has_ended_before(clock) {
            self.seen.borrow_mut().push(clock.now());
        }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub access: Rc<Access>,
    /// For an atomic, the address of its elements modulo their size.
    phase: u64,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.access, &other.access) && self.phase == other.phase
    }
}

impl Eq for Entry {}

/// Why two accesses to one byte must not be concurrent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conflict {
    NotAtomic,
    Operations,
    Types,
    Boundaries,
}

impl Entry {
    pub fn new(access: Rc<Access>, start: u64) -> Self {
        let size = match access.effect {
            Effect::Atomic { element: Some(it), .. } if it.size() == it.extent() => it.size(),
            _ => 1,
        };
        Self { phase: start % size.max(1) as u64, access }
    }

    /// MPI 4.1, sections 12.7 and 12.7.1, and `accumulate_ops` in 12.2.1.
    pub fn conflict_with(&self, other: &Self) -> Option<Conflict> {
        use Operation::{NoOp, Replace};
        match (self.access.effect, other.access.effect) {
            (one, other) if !one.writes() && !other.writes() => None,
            (
                Effect::Atomic { operation, element },
                Effect::Atomic { operation: other_operation, element: other_element },
            ) => match (operation, other_operation) {
                _ if element.zip(other_element).is_some_and(|(a, b)| !a.is_like(b)) => {
                    Some(Conflict::Types)
                }
                _ if element.and(other_element).is_some() && self.phase != other.phase => {
                    Some(Conflict::Boundaries)
                }
                // A compare-and-swap either replaces or does nothing.
                (Some(NoOp), _) | (_, Some(NoOp)) => None,
                (one, other) if one.unwrap_or(Replace) == other.unwrap_or(Replace) => None,
                _ => Some(Conflict::Operations),
            },
            _ => Some(Conflict::NotAtomic),
        }
    }

    /// Whether whatever would race with `earlier` is likely to race with this too.
    fn stands_for(&self, earlier: &Self) -> bool {
        let traits = |it: &Self| (it.access.rank(), it.access.effect, it.access.way, it.phase);
        traits(self) == traits(earlier)
    }
}

#[derive(Default)]
pub(super) struct History {
    pieces: RangeMap<u64, SmallVec<[Entry; 2]>>,
    /// Each rank's last write that a poll could see, and the number of the last of all.
    writers: BTreeMap<Rank, Moment>,
    last_write: u64,
    /// Writes whose place is not known.
    hidden: BTreeMap<Rank, Moment>,
    /// For each rank that ran unwatched, the last write that it could have seen each time.
    glimpses: BTreeMap<Rank, Vec<(u64, Stamp)>>,
}

impl History {
    pub fn is_over(&self, access: &Access, clock: &Clock) -> bool {
        let was_glimpsed = |glimpses: &Vec<(u64, Stamp)>| {
            let first = glimpses.partition_point(|&(last, _)| last < access.number);
            glimpses.get(first).is_some_and(|&(_, stamp)| clock.knows(stamp))
        };
        access.has_ended_before(clock)
            || access.way == Way::Passive
                && access.effect.writes()
                && self.glimpses.values().any(was_glimpsed)
    }

    /// The accesses to some of `bytes`, each with those that it shares.
    pub fn at(&self, bytes: &Range<u64>) -> impl Iterator<Item = (Range<u64>, &Entry)> {
        self.pieces.overlapping(bytes.clone()).flat_map(move |(piece, entries)| {
            let shared = piece.start.max(bytes.start)..piece.end.min(bytes.end);
            entries.iter().map(move |entry| (shared.clone(), entry))
        })
    }

    pub fn add(&mut self, bytes: &Range<u64>, new: &Entry, clock: &Clock) {
        if self.pieces.len() >= MOST_PIECES {
            self.pieces.clear();
            self.glimpses.clear();
            self.hidden = self.writers.clone();
        }
        let access = &new.access;
        if access.effect.writes() && access.way != Way::Active {
            self.writers.insert(access.rank(), access.issued.clone());
            self.last_write = access.number;
        }
        let mut changed: SmallVec<[_; 2]> =
            self.pieces.gaps(bytes).map(|gap| (gap, SmallVec::new())).collect();
        for (piece, entries) in self.pieces.overlapping(bytes) {
            let is_needed = |old: &&Entry| {
                if new.stands_for(old) {
                    let is_again = old.access.reader.code == access.reader.code;
                    access.repeats.set(access.repeats.get() || is_again && *old != new);
                    return false;
                }
                access.effect != Effect::Write || !self.is_over(&old.access, clock)
            };
            let kept = entries.iter().filter(is_needed).cloned().collect();
            changed.push((piece.start.max(bytes.start)..piece.end.min(bytes.end), kept));
        }
        for (piece, mut entries) in changed {
            entries.push(new.clone());
            self.pieces.insert(piece, entries);
        }
    }

    /// The rank of `clock` has read `bytes`, and may act on what the writes that `count` put there.
    pub fn see(&self, bytes: &Range<u64>, clock: &mut Clock, counts: impl Fn(Way) -> bool) {
        self.hidden.values().for_each(|moment| clock.learn(moment));
        for (_, Entry { access, .. }) in self.at(bytes) {
            if access.effect.writes() && counts(access.way) {
                access.be_seen(clock);
            }
        }
    }

    /// The rank of `clock` may have read and written all of it.
    pub fn glimpse(&mut self, clock: &mut Clock) {
        self.writers.values().for_each(|moment| clock.learn(moment));
        let glimpses = self.glimpses.entry(clock.now().rank).or_default();
        if glimpses.last().map_or(0, |last| last.0) < self.last_write {
            if glimpses.len() >= MOST_PIECES {
                // The earlier stamp then stands for both, which can only hide a race.
                *glimpses = glimpses.chunks(2).map(|it| (it[it.len() - 1].0, it[0].1)).collect();
            }
            glimpses.push((self.last_write, clock.now()));
        }
        let moment = clock.moment();
        self.writers.insert(moment.stamp.rank, moment.clone());
        self.hidden.insert(moment.stamp.rank, moment);
    }
}
