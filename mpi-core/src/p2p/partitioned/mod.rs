//! Partitioned sends and receives (MPI 5.0, chapter 4), as the program calls them.
//!
//! A send and a receive are matched once, as they are made. In each round the receiver says when
//! its buffer is free, and from then on each run of partitions that is ready travels as an ordinary
//! message (`protocol.rs`).

mod protocol;
mod runs;

use super::P2p;
use super::buffers_in_use::Purpose;
use super::request::{Composite, RequestId};
use super::witness::Testimony;
use crate::communicator::Communicator;
use crate::datatype::Buffer;
use crate::error::{Error, ErrorClass, Result, bail};
use crate::matching::{Envelope, Posted, Unexpected};
use fabric_trait::{Fabric, Rank};
use protocol::Notice;
use runs::Runs;
use rustc_hash::FxHashMap;
use slab::Slab;
use std::ops::Range;

/// Names one end of a partitioned operation, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PartitionedId(u64);

#[derive(Default)]
pub(super) struct State {
    made: u64,
    ends: FxHashMap<PartitionedId, End>,
    /// Receives that no send has matched. One that is freed keeps its place, and takes its send.
    posted: Posted<PartitionedId>,
    unexpected: Unexpected<Notice>,
    /// The messages under way, each with the sender's partitions that it holds.
    messages: Slab<(PartitionedId, Range<u32>)>,
}

/// A partitioned send or receive.
pub(crate) struct End {
    pub receives: bool,
    pub envelope: Envelope,
    /// The other end's process, and its rank in the communicator.
    pub peer: Rank,
    pub peer_rank: u32,
    buffer: Buffer,
    partitions: u32,
    /// At a receive, the notice of the send that it matched. At a send, the last clearance.
    far: Option<Notice>,
    /// At a send, the rounds that the receiver has started and the sender has not completed.
    clearances: u32,
    round: Option<Round>,
}

/// From a start to its completion. Both ends count in the sender's partitions.
struct Round {
    request: RequestId,
    ready: Runs,
    moved: Runs,
}

impl End {
    /// The sender's partitions, once they are known.
    pub fn sent_partitions(&self) -> Option<u32> {
        if self.receives { self.far.map(|send| send.count) } else { Some(self.partitions) }
    }

    /// Those that are not known here to be ready in this round.
    pub fn unready(&self) -> Vec<Range<u32>> {
        let all = 0..self.sent_partitions().unwrap_or(0);
        self.round.iter().flat_map(|round| round.ready.gaps(&all)).collect()
    }

    /// Whether a send waits for its receiver to start this round.
    pub fn awaits_clearance(&self) -> bool {
        !self.receives && self.clearances == 0
    }

    /// The bytes in each of its own partitions.
    fn partition_len(&self) -> usize {
        self.buffer.len() / self.partitions as usize
    }

    /// The packed bytes of some of its own partitions.
    fn bytes_of(&self, run: &Range<u32>) -> Range<usize> {
        run.start as usize * self.partition_len()..run.end as usize * self.partition_len()
    }

    fn require(&self, run: &Range<u32>) -> Result<()> {
        if run.end > self.partitions {
            let (last, most) = (run.end - 1, self.partitions - 1);
            bail!(Arg, "there is no partition {last}: the request has partitions 0 to {most}");
        }
        Ok(())
    }
}

impl State {
    fn end(&mut self, id: PartitionedId) -> Result<&mut End> {
        let freed = || Error::new(ErrorClass::Request, "the partitioned request has been freed");
        self.ends.get_mut(&id).ok_or_else(freed)
    }
}

impl<F: Fabric> P2p<F> {
    /// `data` is `partitions` equal parts, at least one. From when a part is ready until its round
    /// completes, its memory must stay valid and unchanged.
    pub fn make_partitioned_send(
        &mut self,
        comm: &Communicator,
        (dest, tag): (u32, i32),
        data: &Buffer,
        partitions: u32,
    ) -> PartitionedId {
        let id = self.add_end(false, comm, (dest, tag), data, partitions);
        self.offer(id);
        id
    }

    /// `room` is `partitions` equal parts, at least one. Its memory must be valid in each round.
    pub fn make_partitioned_receive(
        &mut self,
        comm: &Communicator,
        (source, tag): (u32, i32),
        room: &Buffer,
        partitions: u32,
    ) -> PartitionedId {
        let id = self.add_end(true, comm, (source, tag), room, partitions);
        self.match_or_post_end(id);
        id
    }

    fn add_end(
        &mut self,
        receives: bool,
        comm: &Communicator,
        (peer_rank, tag): (u32, i32),
        buffer: &Buffer,
        partitions: u32,
    ) -> PartitionedId {
        let source = if receives { peer_rank } else { comm.rank() };
        let end = End {
            receives,
            envelope: Envelope { context: comm.context(), source, tag },
            peer: comm.peer(peer_rank),
            peer_rank,
            buffer: buffer.clone(),
            partitions,
            far: None,
            clearances: 0,
            round: None,
        };
        self.partitioned.made += 1;
        let id = PartitionedId(self.partitioned.made);
        self.partitioned.ends.insert(id, end);
        id
    }

    /// Starts a round, which is over when the request completes.
    pub fn start_partitioned(&mut self, id: PartitionedId) -> Result<RequestId> {
        if self.partitioned.end(id)?.round.is_some() {
            bail!(Request, "the request is still active");
        }
        let request = self.start_composite(Composite::Partitioned(id));
        let round = Round { request, ready: Runs::default(), moved: Runs::default() };
        let end = self.partitioned.end(id)?;
        end.round = Some(round);
        if let Some(room) = end.receives.then(|| end.buffer.clone()) {
            self.testify_to_use(Some(request), &room, true);
        }
        self.clear_sender(id);
        Ok(request)
    }

    /// Lets some runs of a send's partitions go, or none of them if one is wrong.
    pub fn mark_ready(&mut self, id: PartitionedId, runs: &[Range<u32>]) -> Result<()> {
        let end = self.partitioned.end(id)?;
        if end.receives {
            bail!(Request, "the request is a receive, and only a send's partitions become ready");
        }
        let mut fresh = Runs::default();
        for run in runs.iter().filter(|run| !run.is_empty()) {
            end.require(run)?;
            let Some(round) = &end.round else {
                bail!(Request, "the request has not been started, or all of it is ready already");
            };
            if let Some(other) = round.ready.overlapping(run).or(fresh.overlapping(run)) {
                bail!(Request, "partition {} is ready already", other.start.max(run.start));
            }
            fresh.insert(run.clone());
        }
        for run in fresh.iter() {
            let end = self.partitioned.end(id)?;
            let Some(round) = &mut end.round else { break };
            round.ready.insert(run.clone());
            let (request, bytes) = (round.request, end.bytes_of(&run));
            let (data, is_cleared) =
                (end.buffer.part(bytes.start, bytes.len()), end.clearances > 0);
            let Envelope { context, tag, .. } = end.envelope;
            let of =
                Purpose { receives: false, context, peer: Some(end.peer_rank), tag: Some(tag) };
            if let Some(used) = self.buffer_use(of, Some("MPI_Pready"), &data) {
                self.begin_use(Some(request), used);
            }
            if is_cleared {
                self.send_run(id, run);
            }
        }
        Ok(())
    }

    /// Whether a receive's partition is whole. Between rounds all are, and so is an empty one.
    pub fn has_arrived(&mut self, id: PartitionedId, partition: u32) -> Result<bool> {
        let end = self.partitioned.end(id)?;
        if !end.receives {
            bail!(Request, "the request is a send, and only a receive's partitions arrive");
        }
        let own = partition..partition.saturating_add(1);
        end.require(&own)?;
        let Some(round) = &end.round else { return Ok(true) };
        let (bytes, each) = (end.bytes_of(&own), end.far.map_or(0, |send| send.len as usize));
        if bytes.is_empty() || each == 0 {
            return Ok(bytes.is_empty());
        }
        let number = |partition: usize| u32::try_from(partition).unwrap_or(u32::MAX);
        let (first, last) = (number(bytes.start / each), number((bytes.end - 1) / each));
        Ok(last < u32::MAX && round.moved.covers(&(first..last + 1)))
    }

    /// The program is told that a partition has arrived, and so may use it.
    pub fn return_partition(&mut self, id: PartitionedId, round: RequestId, partition: u32) {
        if let (Some(witness), Some(end)) = (&mut self.witness, self.partitioned.ends.get(&id)) {
            let bytes = end.bytes_of(&(partition..partition + 1));
            witness(Testimony::PartReturned(round, &end.buffer.part(bytes.start, bytes.len())));
        }
    }

    /// MPI forbids this during a round.
    pub fn free_partitioned(&mut self, id: PartitionedId) -> Result<()> {
        if self.partitioned.end(id)?.round.is_some() {
            bail!(Request, "a partitioned request cannot be freed until it is complete");
        }
        self.partitioned.ends.remove(&id);
        Ok(())
    }

    pub(crate) fn partitioned_end(&self, id: PartitionedId) -> Option<&End> {
        self.partitioned.ends.get(&id)
    }
}
