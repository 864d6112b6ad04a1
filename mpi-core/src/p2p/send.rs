//! Starting a send. No call here waits, whatever the credits.

use super::P2p;
use super::outbox::Queued;
use super::rendezvous::{MOST_WEIGHT, Registration};
use super::request::{Operation, Owner, RequestId, Status};
use super::throttle::Throttle;
use super::wire::{self, Header, Rts};
use crate::communicator::Communicator;
use crate::datatype::Buffer;
use crate::event::Event;
use crate::matching::Envelope;
use crate::planted::planted;
use fabric_trait::hint::out_of_line;
use fabric_trait::{Access, Fabric, Label, Rank, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    /// Completes only once a receive has matched it.
    Synchronous,
}

/// Where a message goes, and what it is matched by.
#[derive(Clone, Copy)]
pub(crate) struct Outbound {
    pub to: Rank,
    pub envelope: Envelope,
    /// Must equal the receive's, unless either is 0.
    pub signature: u32,
}

/// A send that could not complete as it started.
pub(crate) struct Send {
    pub outbound: Outbound,
    pub message: u32,
    pub mode: SendMode,
    /// A schedule has made this standard send synchronous.
    pub unbuffered: bool,
    /// What the receiver had asked of this rank when the RTS was sent.
    pub throttled: Throttle,
    pub buffer: Buffer,
    /// Whether the RTS has left, so that the send now waits for the receiver.
    pub is_rts_sent: bool,
    /// Whether the receiver is known to have matched it.
    pub is_cleared: bool,
    /// The bytes that followed the RTS unasked.
    pub(super) pipelined: usize,
    pub(super) registration: Option<Registration>,
    /// The payload is to go in frames, though its RTS may still wait for room.
    pub(super) in_frames: bool,
    /// It is for the receiver to copy, whatever its length.
    pub(super) is_offer: bool,
    /// The receive that the sender is writing a part for, and where that part starts.
    pub(super) writing: (u32, usize),
    /// The payload of a throttled send whose own request is complete; `buffer` points into it.
    pub(super) copy: Option<Vec<u8>>,
}

impl Send {
    /// The receiver, if the send can go no further until that matches it.
    pub fn awaited(&self) -> Option<Rank> {
        (self.is_rts_sent && !self.is_cleared).then_some(self.outbound.to)
    }
}

impl Outbound {
    #[inline(always)]
    fn new(communicator: &Communicator, dest: u32, tag: i32) -> Self {
        let envelope =
            Envelope { context: communicator.context(), source: communicator.rank(), tag };
        Self { to: communicator.peer(dest), envelope, signature: 0 }
    }
}

impl<F: Fabric> P2p<F> {
    /// Starts a send. The buffer's memory must stay valid and unchanged until it completes.
    #[inline(always)]
    pub fn send(
        &mut self,
        communicator: &Communicator,
        dest: u32,
        tag: i32,
        data: &Buffer,
        mode: SendMode,
    ) -> RequestId {
        let outbound = Outbound::new(communicator, dest, tag);
        if self.observer.is_some() {
            let data = data.clone();
            return out_of_line(move || self.observe_send(outbound, dest, &data, mode));
        }
        self.start_send(outbound, data, mode, Owner::Application)
    }

    /// Returns [`RequestId::DONE`], and tells no owner, if the send completed as it started.
    /// Otherwise a parent is told later, even where the id returned has been freed already.
    #[inline(always)]
    pub(crate) fn start_send(
        &mut self,
        outbound: Outbound,
        data: &Buffer,
        mode: SendMode,
        owner: Owner,
    ) -> RequestId {
        if (mode == SendMode::Standard || planted!(self.config(), EagerSynchronous))
            && self.try_eager(outbound, data)
        {
            return RequestId::DONE;
        }
        fabric_trait::hint::unlikely();
        let data = data.clone();
        out_of_line(move || self.queue_send(outbound, data, (mode, false), owner))
    }

    /// Starts a send that a receiver on this host copies straight from `data`, where it can.
    pub(crate) fn start_offer(
        &mut self,
        outbound: Outbound,
        data: Buffer,
        owner: Owner,
    ) -> RequestId {
        let path = self.links.transfer_path(outbound.to).filter(|_| data.as_contiguous().is_some());
        match path.is_some_and(|path| path.lossless) {
            true => self.queue_send(outbound, data, (SendMode::Synchronous, true), owner),
            false => self.start_send(outbound, &data, SendMode::Standard, owner),
        }
    }

    /// The fast path: a small, contiguous message before which nothing waits leaves at once.
    #[inline(always)]
    pub(crate) fn try_eager(
        &mut self,
        Outbound { to, envelope, signature }: Outbound,
        data: &Buffer,
    ) -> bool {
        let Some(payload) = data.as_bytes() else { return false };
        let Some(peer) = self.peers.get_mut(to) else { return false };
        let must_queue =
            !peer.outbox.ordered.is_empty() && !planted!(self.links.config(), Overtaking);
        if payload.len() >= peer.eager_bound || must_queue {
            return false;
        }
        let message = peer.messages_sent;
        let label = Label { message, step: Step::Eager, attempt: 0 };
        let header = Header::words(wire::EAGER, envelope, signature);
        if !self.links.try_send(&mut self.journal, to, label, header, payload) {
            return false;
        }
        peer.messages_sent = message.wrapping_add(1);
        peer.frames_sent += 1;
        let Envelope { context, tag, .. } = envelope;
        self.journal.record(Event::Sent { to, message, context, tag, len: payload.len() });
        true
    }

    #[inline(never)]
    fn queue_send(
        &mut self,
        outbound: Outbound,
        buffer: Buffer,
        (mode, is_offer): (SendMode, bool),
        owner: Owner,
    ) -> RequestId {
        let (to, len) = (outbound.to, buffer.len());
        let peer = self.peer(to);
        let (message, needs_rts) = (peer.messages_sent, len > peer.frame_size);
        peer.messages_sent = message.wrapping_add(1);
        let Envelope { context, tag, .. } = outbound.envelope;
        self.journal.record(Event::Sent { to, message, context, tag, len });
        let send = Send {
            outbound,
            message,
            mode,
            buffer,
            unbuffered: false,
            throttled: Throttle::default(),
            is_rts_sent: false,
            is_cleared: false,
            pipelined: 0,
            registration: None,
            in_frames: false,
            is_offer,
            writing: (0, 0),
            copy: None,
        };
        self.sending = self.sending.wrapping_add(len);
        let id = self.requests.insert(Operation::Send(Box::new(send)), owner);
        // A message with an RTS needs no place in the queue if it is first and finds room.
        if needs_rts && self.peer(to).outbox.len() == 0 && self.post_message(to, id) {
            self.peer(to).frames_sent += 1;
        } else {
            self.enqueue(to, Queued::Message(id));
        }
        id
    }

    /// Sends a queued message or its envelope. Returns whether there was room.
    pub(super) fn post_message(&mut self, to: Rank, id: RequestId) -> bool {
        let Some(peer) = self.peers.get(to) else { return true };
        let (eager_bound, frame_size) = (peer.eager_bound, peer.frame_size);
        let (throttled, longest) = (peer.throttled, peer.longest_carried(self.config()));
        let Some(send) = self.requests.send_mut(id) else { return true };
        let (Outbound { envelope, signature, .. }, len) = (send.outbound, send.buffer.len());
        let label = |step| Label { message: send.message, step, attempt: 0 };
        if send.mode == SendMode::Standard && len < eager_bound {
            let header = Header::words(wire::EAGER, envelope, signature);
            let way = (&mut self.links, &mut self.journal);
            let sent =
                self.packed.try_send(way, (to, label(Step::Eager)), header, (&send.buffer, 0, len));
            if sent {
                self.end_send(to, id, false);
            }
            return sent;
        }
        let label = label(Step::Rts);
        let room = longest.min(frame_size - wire::HEADER - wire::RTS_BODY);
        let is_small = len <= self.links.config().eager_limit.min(frame_size - wire::HEADER);
        if throttled.is_on()
            && is_small
            && send.mode == SendMode::Standard
            && send.copy.is_none()
            && let Some(copy) = self.copy_throttled(id)
        {
            self.peer(to).outbox.ordered[0] = Queued::Message(copy);
            return self.post_message(to, copy);
        }
        let Some(send) = self.requests.send_mut(id) else { return true };
        if (len > room || send.is_offer)
            && send.copy.is_none()
            && send.registration.is_none()
            && !send.in_frames
        {
            // Many payloads overflow the cache as one long one does.
            let weight = if send.is_offer {
                usize::MAX
            } else {
                self.sending.min(len.saturating_mul(MOST_WEIGHT))
            };
            let (links, journal, wanted) =
                (&mut self.links, &mut self.journal, (len, Access::Read, weight));
            send.registration = Registration::new(links, journal, to, &send.buffer, wanted);
            send.in_frames = send.registration.is_none();
            self.offers += u32::from(send.registration.is_some());
        }
        send.throttled = throttled;
        let (fabric, remote) = Registration::offer(send.registration.as_ref());
        let rts =
            Rts { len: len as u64, send: id.0, fabric, address: remote.address, key: remote.key };
        let [a, b, c] = Header::words(wire::RTS, envelope, signature);
        let [d, e, f, g] = bytemuck::cast(rts);
        // The start of a payload that will go in frames keeps the receiver busy until more comes.
        let carried = match send.registration {
            None if len <= room => len,
            None if !throttled.is_on() => wire::whole_lines(room),
            _ => 0,
        };
        let (way, head) = ((&mut self.links, &mut self.journal), [a, b, c, d, e, f, g]);
        send.is_rts_sent = self.packed.try_send(way, (to, label), head, (&send.buffer, 0, carried));
        let is_sent = send.is_rts_sent;
        if is_sent && carried > 0 {
            self.send_pipelined(to, id, carried);
        }
        is_sent
    }

    /// Returns `None` if `id` is no send to `to`.
    pub(super) fn end_send(&mut self, to: Rank, id: RequestId, cancelled: bool) -> Option<()> {
        let send = self.requests.send_mut(id).filter(|send| send.outbound.to == to)?;
        if let Some(copy) = &send.copy {
            self.budgets.free_copy(copy);
        }
        self.sending = self.sending.wrapping_sub(send.buffer.len());
        self.offers -= u32::from(send.registration.is_some());
        Registration::end(send.registration.take(), &mut self.links);
        self.complete(id, Status { cancelled, ..Status::default() });
        Some(())
    }
}
