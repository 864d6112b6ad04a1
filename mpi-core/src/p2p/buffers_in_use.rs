//! The buffers that requests use, for the costly checks.

use super::request::RequestId;
use crate::communicator::Context;
use crate::datatype::Buffer;
use fabric_trait::Rank;
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::Hasher;

/// Overlap is looked for in this many of a buffer's contiguous runs, from its start.
const RUNS: usize = 4096;
/// Up to this many contiguous uses are looked through, which costs less than keeping them sorted.
const FEW: usize = 8;
/// The sends that are remembered, so that a report can give a message's source line.
const SENDS: usize = 32;
/// Of older sends, the last with each of this many envelopes is.
const ENVELOPES: usize = 512;

/// A send or receive as the program asked for it.
#[derive(Clone, Copy)]
pub(crate) struct Purpose {
    pub receives: bool,
    pub context: Context,
    pub peer: Option<u32>,
    pub tag: Option<i32>,
}

/// A buffer that the program may not touch until it learns that its request is complete.
#[derive(Clone)]
pub(crate) struct BufferUse {
    pub of: Purpose,
    /// The collective that it is part of, if any.
    pub within: Option<&'static str>,
    pub buffer: Buffer,
    digest: u64,
    pub site: u64,
}

impl BufferUse {
    pub fn new(of: Purpose, within: Option<&'static str>, buffer: Buffer, site: u64) -> Self {
        Self { of, within, digest: if of.receives { 0 } else { digest(&buffer) }, buffer, site }
    }

    /// Whether it is contiguous and has some of `start..end` in a way that forbids this use.
    fn forbids(&self, start: usize, end: usize, receives: bool) -> bool {
        self.buffer.as_contiguous().is_some_and(|first| {
            let (from, until) = (first.addr(), first.addr() + self.buffer.len());
            (receives || self.of.receives) && from.max(start) < until.min(end)
        })
    }

    pub fn is_broken(&self) -> bool {
        !self.of.receives && digest(&self.buffer) != self.digest
    }
}

/// A request, and the place of one use among its own.
type Key = (RequestId, usize);

#[derive(Default)]
pub(super) struct BuffersInUse {
    /// Contiguous buffers of sends and receives, which are in none of the tables below.
    few: Vec<(RequestId, BufferUse)>,
    /// A collective may have many.
    by_request: FxHashMap<RequestId, SmallVec<[BufferUse; 1]>>,
    /// The runs that receives own, as start to end. They never overlap.
    written: BTreeMap<usize, (usize, Key)>,
    /// The runs that sends read, by the bit length of their size, which bounds a search.
    read: BTreeMap<u32, BTreeMap<(usize, usize), BTreeSet<Key>>>,
    /// The sends made last. Their memory may be gone.
    sends: VecDeque<Sent>,
    older_sends: FxHashMap<(Rank, Context, Option<i32>), Sent>,
}

/// A send, with its receiver and its number.
type Sent = (Rank, u32, BufferUse);

impl BuffersInUse {
    pub fn of(&self, id: RequestId) -> Option<&BufferUse> {
        let listed = self.few.iter().find(|(owner, _)| *owner == id);
        listed.map(|(_, used)| used).or_else(|| self.by_request.get(&id)?.first())
    }

    /// A use that forbids this one.
    pub fn conflict_with(&self, used: &BufferUse) -> Option<&BufferUse> {
        used.buffer.runs(RUNS).iter().find_map(|&(start, end)| {
            let mut few = self.few.iter().map(|(_, other)| other);
            let listed = few.find(|other| other.forbids(start, end, used.of.receives));
            if listed.is_some() || self.by_request.is_empty() {
                return listed;
            }
            let (id, at) = self.conflict(start, end, used.of.receives)?;
            self.by_request.get(&id)?.get(at)
        })
    }

    pub fn remember_send(&mut self, to: Rank, message: u32, used: BufferUse) {
        self.sends.push_front((to, message, used));
        if let Some(old) = (self.sends.len() > SENDS).then(|| self.sends.pop_back()).flatten() {
            let envelope = (old.0, old.2.of.context, old.2.of.tag);
            if self.older_sends.len() < ENVELOPES || self.older_sends.contains_key(&envelope) {
                self.older_sends.insert(envelope, old);
            }
        }
    }

    pub fn sends(&self) -> impl Iterator<Item = &(Rank, u32, BufferUse)> {
        self.sends.iter().chain(self.older_sends.values())
    }

    /// What uses some of `start..end` in a way that forbids this use.
    fn conflict(&self, start: usize, end: usize, receives: bool) -> Option<Key> {
        let writer = self.written.range(..end).next_back().filter(|(_, (until, _))| *until > start);
        writer.map(|(_, &(_, id))| id).or_else(|| {
            self.read.iter().filter(|_| receives).find_map(|(&bits, runs)| {
                let mut near = runs.range((start.saturating_sub(2 << bits), 0)..(end, 0));
                near.find(|((_, until), _)| *until > start)?.1.first().copied()
            })
        })
    }

    pub fn insert(&mut self, id: RequestId, used: BufferUse) {
        if self.few.len() < FEW && used.within.is_none() && used.buffer.as_contiguous().is_some() {
            return self.few.push((id, used));
        }
        let uses = self.by_request.entry(id).or_default();
        let key = (id, uses.len());
        for (start, end) in used.buffer.runs(RUNS) {
            if used.of.receives {
                self.written.insert(start, (end, key));
            } else {
                let runs = self.read.entry((end - start).ilog2()).or_default();
                runs.entry((start, end)).or_default().insert(key);
            }
        }
        uses.push(used);
    }

    /// Ends a request's uses, and returns the first that is `wanted`.
    pub fn remove(
        &mut self,
        id: RequestId,
        wanted: fn(&BufferUse) -> bool,
    ) -> Option<Box<BufferUse>> {
        if let Some(at) = self.few.iter().position(|(owner, _)| *owner == id) {
            let found = wanted(&self.few[at].1).then(|| self.few[at].1.clone().into());
            let last = self.few.len() - 1;
            if at < last {
                self.few.swap(at, last);
            }
            self.few.truncate(last);
            return found;
        }
        let uses = self.by_request.remove(&id)?;
        for (at, used) in uses.iter().enumerate() {
            for run @ (start, end) in used.buffer.runs(RUNS) {
                if used.of.receives {
                    self.written.remove(&start);
                } else if let Some(runs) = self.read.get_mut(&(end - start).ilog2())
                    && runs
                        .get_mut(&run)
                        .is_some_and(|keys| keys.remove(&(id, at)) && keys.is_empty())
                {
                    runs.remove(&run);
                }
            }
        }
        uses.into_iter().find(wanted).map(Box::new)
    }
}

fn digest(buffer: &Buffer) -> u64 {
    match buffer.len() {
        ..=32 => digest_in::<32>(buffer),
        _ => digest_in::<256>(buffer),
    }
}

fn digest_in<const PIECE: usize>(buffer: &Buffer) -> u64 {
    let (mut hasher, mut piece) = (FxHasher::default(), [0; PIECE]);
    for offset in (0..buffer.len()).step_by(PIECE) {
        let piece = &mut piece[..PIECE.min(buffer.len() - offset)];
        buffer.pack(offset, piece);
        hasher.write(piece);
    }
    hasher.finish()
}
