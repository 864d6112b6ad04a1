//! Posting receives, probing, and meeting them with the messages that arrive.

use super::P2p;
use super::observer::{Finding, signatures_agree};
use super::pipeline::Pipeline;
use super::progress::SpinBudget;
use super::rendezvous::Fetch;
use super::request::{Operation, Owner, RequestId, Status};
use super::wire::{self, Header, Piece, Rts};
use super::witness::Testimony;
use crate::datatype::Buffer;
use crate::error::{Error, ErrorClass};
use crate::event::Event;
use crate::journal::Journal;
use crate::link::Polled;
use crate::matching::{Envelope, Pattern};
use crate::planted::planted;
use crate::report::Check;
use fabric_trait::hint::out_of_line;
use fabric_trait::{Fabric, Rank, Step};
use smallvec::SmallVec;

/// A longer message starts with an RTS, which is best met by a posted receive.
pub(crate) const LONGEST_IN_PLACE: usize = 16 << 10;
/// What a receive in place handles on the way, before it leaves the rest to the wait loop.
const MOST_OTHER_EVENTS: u32 = 64;

pub(crate) struct Receive {
    pub pattern: Pattern,
    pub buffer: Buffer,
    /// Must equal the message's, unless either is 0.
    pub signature: u32,
    /// Its number among this rank's receives for any source, under a schedule or a recorder.
    pub wildcard: Option<u32>,
    /// Set once it has matched a message whose payload is still to come.
    pub fetch: Option<Box<Fetch>>,
}

/// Who sent a message, and what came with its envelope.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub envelope: Envelope,
    pub from: Rank,
    pub message: u32,
    pub signature: u32,
    pub len: usize,
}

/// A message that no receive has matched.
pub(super) struct Arrived {
    pub arrival: Arrival,
    /// Set where the sender waits to hear of the match.
    pub rts: Option<Box<Rts>>,
    /// What does not wait at the sender.
    pub payload: SmallVec<[u8; 32]>,
}

/// A message that a matched probe has taken, so that only [`P2p::receive_matched`] gets it.
pub struct Message(Arrived);

/// All of a [`Status`] that a whole message has. It travels in registers.
#[derive(Clone, Copy)]
pub struct Received {
    pub(super) source: u32,
    tag: i32,
    len: usize,
}

impl From<Received> for Status {
    #[inline(always)]
    fn from(Received { source, tag, len }: Received) -> Self {
        Self { source, tag, len, cancelled: false, error: None }
    }
}

impl Message {
    pub fn status(&self) -> Status {
        self.0.arrival.received().into()
    }
}

impl Arrival {
    #[inline(always)]
    pub(super) fn new(from: Rank, message: u32, header: &Header, len: usize) -> Self {
        Self { envelope: header.envelope(from), from, message, signature: header.signature, len }
    }

    #[inline(always)]
    fn received(self) -> Received {
        Received { source: self.envelope.source, tag: self.envelope.tag, len: self.len }
    }

    #[inline(always)]
    fn record_match(self, journal: &mut Journal) {
        let Self { envelope: Envelope { context, tag, .. }, from, message, len, .. } = self;
        journal.record(Event::Matched { from, message, context, tag, len });
    }

    /// Copies a whole message to `room`, unless it is too long or has another signature.
    #[inline(always)]
    fn deliver_eager(
        self,
        journal: &mut Journal,
        (signature, room): (u32, &Buffer),
        payload: &[u8],
    ) -> bool {
        let fits = payload.len() <= room.len()
            && (self.signature == signature
                || signatures_agree(
                    self.envelope.context,
                    self.len,
                    self.signature,
                    signature,
                    room,
                ));
        if fits {
            room.unpack_frame(0, payload);
            self.record_match(journal);
        }
        fits
    }
}

#[cold]
fn truncation(
    Arrival { envelope: Envelope { source, tag, .. }, len, .. }: Arrival,
    room: usize,
) -> Box<Error> {
    let words = format!(
        "the message from rank {source} with tag {tag} has {len} bytes, but the buffer holds {room}"
    );
    Box::new(Error::new(ErrorClass::Truncate, words))
}

impl<F: Fabric> P2p<F> {
    /// Starts a receive. The buffer's memory must stay valid and unused until it completes.
    #[inline(always)]
    pub fn receive(&mut self, pattern: Pattern, room: &Buffer) -> RequestId {
        if self.watched.has(pattern) {
            if self.observer.is_none() {
                return self.record_receive(pattern, room);
            }
            let steered = self.steer(pattern);
            return self.observe_receive(pattern, steered, room);
        }
        self.start_receive(pattern, 0, room, Owner::Application)
    }

    /// The same for a caller that would wait. The fast path needs no request, and ends the receive.
    #[inline(always)]
    pub fn receive_or_start(
        &mut self,
        pattern: Pattern,
        room: &Buffer,
        spin: &mut impl SpinBudget,
    ) -> Result<Received, RequestId> {
        if self.watched.has(pattern) {
            if self.observer.is_none() {
                return self.record_blocking_receive(pattern, room, spin);
            }
            return self.observe_blocking_receive(pattern, room, spin);
        }
        self.receive_in_place(pattern, 0, room, spin)
            .ok_or_else(|| self.receive_later(pattern, room))
    }

    #[inline(never)]
    fn receive_later(&mut self, pattern: Pattern, room: &Buffer) -> RequestId {
        self.start_receive(pattern, 0, room, Owner::Application)
    }

    /// The owner is told even if the receive completes as it starts.
    #[inline(always)]
    pub(crate) fn start_receive(
        &mut self,
        pattern: Pattern,
        signature: u32,
        room: &Buffer,
        owner: Owner,
    ) -> RequestId {
        let id = self.new_receive(pattern, signature, room, owner);
        self.match_or_post(id, pattern);
        id
    }

    #[inline(always)]
    pub(super) fn new_receive(
        &mut self,
        pattern: Pattern,
        signature: u32,
        room: &Buffer,
        owner: Owner,
    ) -> RequestId {
        self.new_wildcard_receive((pattern, None), signature, room, owner)
    }

    #[inline(always)]
    pub(super) fn new_wildcard_receive(
        &mut self,
        (pattern, wildcard): (Pattern, Option<u32>),
        signature: u32,
        room: &Buffer,
        owner: Owner,
    ) -> RequestId {
        let receive =
            || Receive { pattern, buffer: room.clone(), signature, wildcard, fetch: None };
        self.requests.insert_with(
            #[inline(always)]
            || Operation::Receive(receive()),
            owner,
        )
    }

    #[inline(always)]
    pub(super) fn match_or_post(&mut self, id: RequestId, pattern: Pattern) {
        if self.unexpected.is_empty() || !self.match_unexpected(id, pattern) {
            self.posted.push(pattern, id);
        }
    }

    #[inline(never)]
    fn match_unexpected(&mut self, id: RequestId, pattern: Pattern) -> bool {
        self.unexpected
            .take(pattern)
            .map(|(_, arrived)| self.deliver_arrived(id, &arrived))
            .is_some()
    }

    fn deliver_arrived(&mut self, id: RequestId, arrived: &Arrived) {
        match &arrived.rts {
            None => self.deliver(id, arrived.arrival, &arrived.payload),
            Some(it) => self.deliver_partly(id, arrived.arrival, Some(it), &arrived.payload),
        }
        self.refund_unexpected(arrived.payload.len());
    }

    /// Polls for a whole message while `spin` lasts, and copies it from where it lands. After
    /// `None` the receive has not begun.
    #[inline(always)]
    pub(crate) fn receive_in_place(
        &mut self,
        pattern: Pattern,
        signature: u32,
        room: &Buffer,
        spin: &mut impl SpinBudget,
    ) -> Option<Received> {
        for _ in 0..MOST_OTHER_EVENTS {
            if room.len() > LONGEST_IN_PLACE
                || self.has_chores() | self.has_upcalls() | self.journal.has_output()
            {
                return None;
            } else if !self.unexpected.is_empty() && self.unexpected.peek(pattern).is_some() {
                let Received { source, tag, len } =
                    self.take_unexpected(pattern, signature, room)?;
                return Some(Received { source, tag, len });
            }
            loop {
                match self.links.poll(&mut self.journal) {
                    Polled::Nothing if spin.lasts() => continue,
                    Polled::Nothing => return None,
                    Polled::Other(peer) => self.handle(peer, None),
                    Polled::Frame { from, bytes, slot } => {
                        // SAFETY: the frame is valid until it is released.
                        let frame = unsafe { bytes.as_ref() };
                        if let Some(received) = self.claim(from, frame, pattern, (signature, room))
                        {
                            self.release(from, slot);
                            return Some(received);
                        }
                        fabric_trait::hint::unlikely();
                        self.handle(from, Some((frame, slot)));
                    }
                }
                break;
            }
        }
        None
    }

    /// Takes a frame that is the whole message awaited.
    #[inline(always)]
    fn claim(
        &mut self,
        from: Rank,
        frame: &[u8],
        pattern: Pattern,
        room: (u32, &Buffer),
    ) -> Option<Received> {
        let (header, payload) = wire::read::<Header>(frame)?;
        let mut arrival = Arrival::new(from, 0, &header, payload.len());
        if header.kind != wire::EAGER || !pattern.matches(arrival.envelope) {
            return None;
        }
        // A receive that was posted is older than this one.
        if !self.posted.is_empty()
            && self.posted_would_take(from, frame)
            && !planted!(self.config(), FastPathOvertakes)
        {
            return None;
        }
        let peer = self.peers.get_mut(from)?;
        arrival.message = peer.messages_received;
        arrival.deliver_eager(&mut self.journal, room, payload).then(|| {
            peer.count_message();
            arrival.received()
        })
    }

    #[cold]
    fn posted_would_take(&mut self, from: Rank, frame: &[u8]) -> bool {
        wire::read::<Header>(frame).is_some_and(|(it, _)| self.posted.would_take(it.envelope(from)))
    }

    #[inline(never)]
    fn take_unexpected(
        &mut self,
        pattern: Pattern,
        signature: u32,
        room: &Buffer,
    ) -> Option<Received> {
        let (_, Arrived { arrival, rts: None, payload }) = self.unexpected.peek(pattern)? else {
            return None;
        };
        let arrival = Some(*arrival)
            .filter(|it| it.deliver_eager(&mut self.journal, (signature, room), payload))?;
        self.unexpected.take(pattern);
        self.refund_unexpected(arrival.len);
        Some(arrival.received())
    }

    /// The oldest message that a receive for `pattern` would get now.
    #[inline(always)]
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        if self.unexpected.is_empty() { None } else { self.probe_unexpected(pattern) }
    }

    #[inline(never)]
    fn probe_unexpected(&mut self, pattern: Pattern) -> Option<Status> {
        let arrival = self.unexpected.peek(pattern)?.1.arrival;
        self.testify(Testimony::Probed { from: arrival.from, message: arrival.message });
        Some(arrival.received().into())
    }

    pub fn matched_probe(&mut self, pattern: Pattern) -> Option<Message> {
        let (_, arrived) = self.unexpected.take(pattern)?;
        self.record_source(pattern, arrived.arrival.envelope.source);
        self.observer.iter_mut().for_each(|observer| observer.probed += 1);
        let Arrival { from, message, .. } = arrived.arrival;
        self.testify(Testimony::Probed { from, message });
        Some(Message(arrived))
    }

    /// The buffer's memory must stay valid and unused until the receive completes.
    pub fn receive_matched(&mut self, Message(arrived): Message, room: &Buffer) -> RequestId {
        self.observer.iter_mut().for_each(|it| it.probed = it.probed.saturating_sub(1));
        let Envelope { context, source, tag } = arrived.arrival.envelope;
        let pattern = Pattern::new(context, Some(source), Some(tag));
        let id = self.new_receive(pattern, 0, room, Owner::Application);
        if self.is_observed() {
            self.begin_receiving(Some(id), pattern, room);
        }
        self.deliver_arrived(id, &arrived);
        id
    }

    /// The messages that no receive has matched, oldest first, in time that grows with them.
    pub(crate) fn unmatched(&self) -> impl Iterator<Item = Arrival> {
        self.unexpected.iter().map(|(_, arrived)| arrived.arrival)
    }

    #[inline(always)]
    pub(crate) fn unmatched_count(&self) -> usize {
        self.unexpected.len()
    }

    /// Returns whether a receive was posted for it.
    #[inline(always)]
    pub(super) fn on_eager(&mut self, arrival: Arrival, payload: &[u8]) -> bool {
        let Some(id) = self.posted.take(arrival.envelope) else {
            // By a closure, or the arrival would be written to memory on the usual way too.
            out_of_line(move || self.keep(arrival, None, payload));
            return false;
        };
        self.deliver(id, arrival, payload);
        true
    }

    #[inline(never)]
    pub(super) fn on_rts(&mut self, mut arrival: Arrival, rest: &[u8]) {
        let Some((rts, payload)) = wire::read::<Rts>(rest) else {
            return self.journal.violation(arrival.from, "an RTS that is cut short");
        };
        arrival.len = rts.len as usize;
        self.served = self.served.wrapping_add(1);
        self.peer(arrival.from).pipelined = Pipeline::Expected(arrival.message);
        match self.posted.take(arrival.envelope) {
            Some(id) => self.deliver_partly(id, arrival, Some(&rts), payload),
            None => self.keep(arrival, Some(Box::new(rts)), payload),
        }
    }

    #[inline(never)]
    fn keep(&mut self, arrival: Arrival, rts: Option<Box<Rts>>, payload: &[u8]) {
        let Arrival {
            envelope: envelope @ Envelope { context, tag, .. }, from, message, len, ..
        } = arrival;
        self.journal.record(Event::Unexpected { from, message, context, tag, len });
        if self.observer.is_some() {
            self.check_ready(arrival);
        }
        self.unexpected
            .push(envelope, Arrived { arrival, rts, payload: SmallVec::from_slice(payload) });
        self.charge_unexpected(from, payload.len());
    }

    /// Gives an eager message to the receive that has matched it.
    #[inline(always)]
    fn deliver(&mut self, id: RequestId, arrival: Arrival, payload: &[u8]) {
        let Some(receive) = self.requests.receive_mut(id) else { return };
        if !arrival.deliver_eager(&mut self.journal, (receive.signature, &receive.buffer), payload)
        {
            fabric_trait::hint::unlikely();
            return out_of_line(move || self.deliver_partly(id, arrival, None, payload));
        }
        if let Some(number) = receive.wildcard {
            fabric_trait::hint::unlikely();
            self.journal.note_wildcard(number, arrival.envelope.source);
        }
        self.complete_receive(id, arrival.received());
    }

    /// The same for one that is cut short, is refused, or has an RTS.
    #[inline(never)]
    fn deliver_partly(
        &mut self,
        id: RequestId,
        arrival: Arrival,
        rts: Option<&Rts>,
        payload: &[u8],
    ) {
        let Some(receive) = self.requests.receive_mut(id) else { return };
        arrival.record_match(&mut self.journal);
        if let Some(number) = receive.wildcard {
            self.journal.note_wildcard(number, arrival.envelope.source);
        }
        let room = receive.buffer.len();
        if !signatures_agree(
            arrival.envelope.context,
            arrival.len,
            arrival.signature,
            receive.signature,
            &receive.buffer,
        ) {
            let is_silenced = self.ignores(Check::TypeMismatch, self.site_of(id));
            if arrival.envelope.context.is_collective() || !is_silenced {
                // It is never delivered.
                let receive = self.use_of(id).cloned();
                return self.find(Finding::Mismatch { arrival, room: Some(room), receive });
            }
        }
        let Some(receive) = self.requests.receive_mut(id) else { return };
        let error = (arrival.len > room).then(|| truncation(arrival, room));
        let status = Status { len: arrival.len.min(room), error, ..arrival.received().into() };
        match rts {
            Some(rts) if payload.len() < status.len => {
                return self.start_fetch(id, arrival, rts, payload, status);
            }
            _ => receive.buffer.unpack_frame(0, &payload[..status.len]),
        }
        if let Some(rts) = rts {
            let fin = Piece { kind: wire::FIN, send: rts.send, ..Piece::default() };
            self.send_piece(arrival.from, fin, Step::Fin, arrival.message);
        }
        self.complete(id, status);
    }
}
