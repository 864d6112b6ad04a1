//! Taking what arrives, and doing what that or time makes possible.

use super::receive::Arrival;
use super::request::{Parent, RequestId, Status};
use super::wire::{self, Header, Piece};
use super::{P2p, Upcall};
use crate::link::{Polled, Slot};
use crate::time::Instant;
use fabric_trait::{Fabric, Rank};
use smallvec::SmallVec;

/// While events keep coming, peers with frames waiting are all tried once in this many.
const EVENTS_PER_FLUSH: u32 = 32;
/// The most receives that one poll completes.
const BATCH: u32 = 64;

/// The driver's leave to poll again, after a poll that found nothing.
pub trait SpinBudget {
    fn lasts(&mut self) -> bool;
}

impl<F: Fabric> P2p<F> {
    /// Handles an event, and more while each completes a receive of the program's and others are
    /// posted. Returns whether it did anything.
    #[inline(never)]
    pub(crate) fn poll(&mut self) -> bool {
        let mut last = None;
        for _ in 0..BATCH {
            match self.links.poll(&mut self.journal) {
                Polled::Nothing => break,
                Polled::Other(peer) => {
                    last = Some(peer);
                    break;
                }
                Polled::Frame { from, bytes, slot } => {
                    // SAFETY: the frame is valid until it is released, and no handler polls.
                    let is_delivered = self.on_frame(from, unsafe { bytes.as_ref() });
                    self.release(from, slot);
                    last = Some(from);
                    if !is_delivered || self.posted.is_empty() || self.has_upcalls() {
                        break;
                    }
                }
            }
        }
        (self.has_chores() && self.do_chores(last)) | last.is_some()
    }

    /// Handles what another loop has polled and has no use for.
    #[inline(never)]
    pub(super) fn handle(&mut self, peer: Rank, frame: Option<(&[u8], Slot)>) {
        if let Some((bytes, slot)) = frame {
            self.on_frame(peer, bytes);
            self.release(peer, slot);
        }
        if self.has_chores() {
            self.do_chores(Some(peer));
        }
    }

    /// Handles a peer's next frame. Returns whether it was an eager message for a posted receive.
    #[inline(always)]
    fn on_frame(&mut self, from: Rank, bytes: &[u8]) -> bool {
        match (wire::read::<Header>(bytes), self.peers.get_mut(from)) {
            (Some((header, payload)), Some(peer)) if header.kind == wire::EAGER => {
                let arrival = Arrival::new(from, peer.count_message(), &header, payload.len());
                self.on_eager(arrival, payload)
            }
            _ => self.on_unusual_frame(from, bytes),
        }
    }

    #[inline(never)]
    fn on_unusual_frame(&mut self, from: Rank, bytes: &[u8]) -> bool {
        let Some(peer) = self.peers.get_mut(from) else {
            self.meet(from);
            return self.on_frame(from, bytes);
        };
        match wire::read::<Header>(bytes) {
            Some((header, rest)) if header.kind <= wire::RTS => {
                let arrival = Arrival::new(from, peer.count_message(), &header, rest.len());
                self.on_rts(arrival, rest);
            }
            _ => self.on_other_frame(from, bytes),
        }
        false
    }

    fn on_other_frame(&mut self, from: Rank, bytes: &[u8]) {
        self.peer(from).frames_handled += 1;
        self.served = self.served.wrapping_add(1);
        match wire::read::<[u32; 2]>(bytes) {
            Some(([wire::ACTIVE_MESSAGE, _], rest)) => {
                return self
                    .upcalls
                    .push_back(Upcall::ActiveMessage(from, SmallVec::from_slice(rest)));
            }
            Some(([wire::PARTITIONED, _], rest)) => {
                return self
                    .upcalls
                    .push_back(Upcall::Partitioned(from, SmallVec::from_slice(rest)));
            }
            _ => {}
        }
        let understood = wire::read::<Piece>(bytes).and_then(|(piece, rest)| match piece.kind {
            wire::CTS | wire::CTS_ALL | wire::CTS_REST => self.on_cts(from, &piece),
            wire::PIPELINED => self.on_pipelined(from, piece, rest),
            wire::DATA => self.on_data(from, &piece, Some(rest)),
            wire::WRITTEN => self.on_data(from, &piece, None),
            wire::FIN => self.end_send(from, RequestId(piece.send), false),
            wire::CANCELLED => self.end_send(from, RequestId(piece.send), true),
            wire::CANCEL => {
                self.on_cancel(from, &piece);
                Some(())
            }
            wire::THROTTLE => {
                self.on_throttle(from, &piece);
                Some(())
            }

            wire::DRAIN => {
                self.on_drain(from);
                Some(())
            }
            wire::DRAINED => self.on_drained(from),
            wire::ECHO_REQUEST | wire::ECHO_REPLY => self.on_echo(from, &piece),
            _ => None,
        });
        if understood.is_none() {
            self.journal.violation(from, "a frame that fits no operation here");
        }
    }

    #[inline(always)]
    pub(super) fn release(&mut self, from: Rank, slot: Slot) {
        // Only fault plans read the labels that this keeps up.
        if self.journal.schedule.is_some() {
            fabric_trait::hint::unlikely();
            let messages = self.peer(from).messages_received;
            self.links.note_messages(from, messages);
        }
        self.links.release(&mut self.journal, from, slot);
    }

    #[inline(always)]
    pub(super) fn has_chores(&self) -> bool {
        !self.backlogged.is_empty() | self.links.has_results()
    }

    /// Does what handling an event with `peer`, or time, has made possible.
    #[inline(never)]
    fn do_chores(&mut self, peer: Option<Rank>) -> bool {
        let mut any = false;
        if !self.backlogged.is_empty() {
            self.events = self.events.wrapping_add(1);
            any = match peer.filter(|_| !self.events.is_multiple_of(EVENTS_PER_FLUSH)) {
                Some(peer) => self.peers.get(peer).is_some() && self.flush(peer),
                None => self.flush_all(),
            };
        }
        loop {
            if let Some(ended) = self.links.next_ended() {
                self.on_transfer_ended(ended);
            } else if let Some(proof) = self.links.next_proved() {
                self.complete(RequestId(proof), Status::default());
            } else {
                return any;
            }
            any = true;
        }
    }

    #[inline(always)]
    pub(crate) fn has_upcalls(&self) -> bool {
        !self.upcalls.is_empty()
    }

    pub(crate) fn next_upcall(&mut self) -> Option<Upcall> {
        self.upcalls.pop_front()
    }

    /// Whether no work is left that needs no event, and that might end a wait.
    pub(crate) fn is_settled(&self) -> bool {
        !self.links.has_results()
            && self.upcalls.is_empty()
            && self.findings.is_empty()
            && self.reminders.is_empty()
    }

    /// Tells `parent` at the next tick that a part is complete, so that it can try again.
    pub(crate) fn remind(&mut self, parent: Parent) {
        self.reminders.push(parent);
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        while let Some(parent) = self.reminders.pop() {
            self.upcalls.push_back(Upcall::PartComplete(parent, Status::default()));
        }
        self.links.tick(&mut self.journal, now);
    }

    /// A tick sends the acknowledgements that are owed, so it waits while they may yet ride.
    #[inline]
    pub(crate) fn wants_tick(&self, now: Instant) -> bool {
        now >= self.links.soon() || self.links.is_overdue(now)
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.links.deadline().min(self.deadline_for_room())
    }

    /// Gives the time to work that has just begun, and returns the deadline that follows.
    #[inline]
    pub(crate) fn start_timers(&mut self, now: Instant) -> Instant {
        self.links.start_timers(now).min(self.deadline_for_room())
    }

    /// No event tells of room in shared memory.
    #[inline]
    fn deadline_for_room(&self) -> Instant {
        let waits = self.backlogged.iter().any(|&peer| self.links.is_direct(peer));
        if waits || !self.reminders.is_empty() { self.links.soon() } else { Instant::NEVER }
    }
}
