//! What the two ends of a partitioned operation tell each other.
//!
//! Each run of partitions is a `READY` notice and then a message. Both keep their order, so the
//! receives that the notices post meet the right messages, though all have one envelope.

use super::{End, PartitionedId};
use crate::communicator::Context;
use crate::error::{Error, ErrorClass};
use crate::matching::{Envelope, Pattern};
use crate::p2p::BufferUse;
use crate::p2p::observer::{Finding, signatures_agree};
use crate::p2p::{Arrival, Outbound, Owner, P2p, Parent, Purpose, RequestId};
use crate::p2p::{SendMode, Status, wire};
use crate::report::Check;
use bytemuck::{Pod, Zeroable};
use fabric_trait::{Fabric, Rank};
use std::ops::Range;

/// A send has been made, of `count` partitions with `len` bytes each.
const OFFER: u32 = 1;
/// Its receive has started a round.
const CLEAR: u32 = 2;
/// The next message holds `count` partitions from `first`.
const READY: u32 = 3;

/// The context that these messages share has only the program's tags, which are never negative.
const TAG: i32 = i32::MIN;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Notice {
    kind: u32,
    /// Of the whole buffer under the costly checks, and otherwise 0.
    signature: u32,
    context: u64,
    source: u32,
    tag: i32,
    send: u64,
    receive: u64,
    first: u32,
    pub count: u32,
    pub len: u64,
}

impl Notice {
    fn whole_len(&self) -> usize {
        self.len as usize * self.count as usize
    }
}

fn pattern(Envelope { context, source, tag }: Envelope) -> Pattern {
    Pattern::new(context, Some(source), Some(tag))
}

impl End {
    /// As in all of Keel's own messages, the source is the sending process.
    fn envelope_of_data(&self, sender: Rank) -> Envelope {
        Envelope { context: self.envelope.context.for_bridges(), source: sender.0, tag: TAG }
    }

    fn status(&self) -> Status {
        let Some(send) = self.far.filter(|_| self.receives) else { return Status::default() };
        let (Envelope { source, tag, .. }, len) = (self.envelope, send.whole_len());
        let room = self.buffer.len();
        let error = (len > room).then(|| {
            let words = format!(
                "the partitioned send from rank {source} with tag {tag} has {len} bytes, but the \
                 buffer holds {room}"
            );
            Box::new(Error::new(ErrorClass::Truncate, words))
        });
        Status { source, tag, len: len.min(room), cancelled: false, error }
    }
}

impl<F: Fabric> P2p<F> {
    fn notify(&mut self, to: Rank, notice: Notice) {
        self.send_bytes(to, wire::PARTITIONED, bytemuck::bytes_of(&notice));
    }

    pub(super) fn offer(&mut self, id: PartitionedId) {
        let end = &self.partitioned.ends[&id];
        let (Envelope { context, source, tag }, data) = (end.envelope, &end.buffer);
        let offer = Notice {
            kind: OFFER,
            signature: if self.config().checks { data.signature(data.len()) } else { 0 },
            context: context.0,
            source,
            tag,
            send: id.0,
            count: end.partitions,
            len: end.partition_len() as u64,
            ..Notice::default()
        };
        self.notify(end.peer, offer);
    }

    pub(super) fn match_or_post_end(&mut self, id: PartitionedId) {
        let wanted = pattern(self.partitioned.ends[&id].envelope);
        match self.partitioned.unexpected.take(wanted) {
            Some((_, offer)) => self.on_match(id, offer),
            None => self.partitioned.posted.push(wanted, id),
        }
    }

    fn on_match(&mut self, id: PartitionedId, offer: Notice) {
        let Some(end) = self.partitioned.ends.get_mut(&id) else { return };
        let (envelope, from, room) = (end.envelope, end.peer, end.buffer.clone());
        let (Envelope { context, source, tag }, signature) = (envelope, offer.signature);
        if signatures_agree(context, offer.whole_len(), signature, 0, &room)
            || self.ignores(Check::TypeMismatch, 0)
        {
            let Some(end) = self.partitioned.ends.get_mut(&id) else { return };
            end.far = Some(offer);
            return self.clear_sender(id);
        }
        let of = Purpose { receives: true, context, peer: Some(source), tag: Some(tag) };
        // An offer is not among the numbered messages.
        let arrival =
            Arrival { envelope, from, message: u32::MAX, signature, len: offer.whole_len() };
        let receive = self.config().checks.then(|| BufferUse::new(of, None, room.clone(), 0));
        self.find(Finding::Mismatch { arrival, room: Some(room.len()), receive });
    }

    /// Does nothing but at a receive that is both matched and started.
    pub(super) fn clear_sender(&mut self, id: PartitionedId) {
        if let End { receives: true, far: Some(offer), round: Some(_), peer, .. } =
            self.partitioned.ends[&id]
        {
            self.notify(peer, Notice { kind: CLEAR, receive: id.0, ..offer });
        }
    }

    pub(super) fn send_run(&mut self, id: PartitionedId, run: Range<u32>) {
        let end = &self.partitioned.ends[&id];
        let (Some(clearance), bytes) = (end.far, end.bytes_of(&run)) else { return };
        let data = end.buffer.part(bytes.start, bytes.len());
        let outbound = Outbound {
            to: end.peer,
            envelope: end.envelope_of_data(self.config().rank),
            signature: 0,
        };
        let ready = Notice { kind: READY, first: run.start, count: run.len() as u32, ..clearance };
        self.notify(outbound.to, ready);
        let key = self.partitioned.messages.insert((id, run)) as u32;
        let owner = Owner::Parent(Parent::Partitions(key));
        if self.start_send(outbound, &data, SendMode::Standard, owner) == RequestId::DONE {
            self.on_partitions_moved(key);
        }
    }

    pub(crate) fn on_partitioned_notice(&mut self, from: Rank, bytes: &[u8]) {
        let understood = wire::read::<Notice>(bytes).and_then(|(notice, _)| match notice.kind {
            OFFER if notice.count > 0 => {
                self.on_offer(notice);
                Some(())
            }
            CLEAR => {
                self.on_clear(notice);
                Some(())
            }
            READY => self.on_ready(notice),
            _ => None,
        });
        if understood.is_none() {
            self.journal.violation(from, "a notice that fits no partitioned operation here");
        }
    }

    fn on_offer(&mut self, offer: Notice) {
        let Notice { context, source, tag, .. } = offer;
        let envelope = Envelope { context: Context(context), source, tag };
        match self.partitioned.posted.take(envelope) {
            Some(id) => self.on_match(id, offer),
            None => self.partitioned.unexpected.push(envelope, offer),
        }
    }

    /// If the send has been freed, its receive waits in vain, and diagnosis says so.
    fn on_clear(&mut self, clearance: Notice) {
        let id = PartitionedId(clearance.send);
        let Some(end) = self.partitioned.ends.get_mut(&id) else { return };
        (end.far, end.clearances) = (Some(clearance), end.clearances + 1);
        // A second clearance is for the next round.
        let held_back = end.round.as_ref().filter(|_| end.clearances == 1);
        for run in held_back.map(|round| round.ready.clone()).unwrap_or_default().iter() {
            self.send_run(id, run);
        }
    }

    fn on_ready(&mut self, Notice { receive, first, count, .. }: Notice) -> Option<()> {
        let id = PartitionedId(receive);
        let end = self.partitioned.ends.get_mut(&id)?;
        let (offer, run) = (end.far?, first..first.checked_add(count)?);
        (count > 0 && run.end <= offer.count).then_some(())?;
        end.round.as_mut()?.ready.insert(run.clone());
        // What does not fit is cut off here, and the round's status tells of it.
        let each = offer.len as usize;
        let room = end.buffer.clipped(first as usize * each, count as usize * each);
        let wanted = pattern(end.envelope_of_data(end.peer));
        let key = self.partitioned.messages.insert((id, run)) as u32;
        self.start_receive(wanted, 0, &room, Owner::Parent(Parent::Partitions(key)));
        Some(())
    }

    pub(crate) fn on_partitions_moved(&mut self, key: u32) {
        let (id, run) = self.partitioned.messages.remove(key as usize);
        let Some(end) = self.partitioned.ends.get_mut(&id) else { return };
        let all = 0..end.sent_partitions().unwrap_or(0);
        end.round.iter_mut().for_each(|round| round.moved.insert(run.clone()));
        if let Some(round) = end.round.take_if(|round| round.moved.covers(&all)) {
            end.clearances = end.clearances.saturating_sub(1);
            let status = end.status();
            self.complete(round.request, status);
        }
    }
}
