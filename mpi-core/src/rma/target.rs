//! Carries out operations at their target. One origin's take effect in the order sent, except that
//! puts and gets, which MPI does not order, may overtake those that wait for a message.

use super::Rma;
use super::atomics::compare_and_swap;
use super::origin::{at, buffer_of};
use super::window::Window;
use super::wire::{self, RmaHeader, Way};
use crate::communicator::Context;
use crate::datatype::{Basic, Buffer, Datatype};
use crate::op::{Operation, accumulate};
use crate::p2p::{Outbound, Owner, Parent, RequestId, SendMode};
use fabric_trait::{Fabric, Rank};
use std::collections::VecDeque;

const MOST_SPARE: usize = 16 << 20;

/// One origin's operations that are not finished.
#[derive(Default)]
pub(super) struct Inbound {
    services: u32,
    waiting: VecDeque<(RmaHeader, Vec<u8>)>,
}

/// An operation as its target gets it.
#[derive(Clone, Copy)]
pub(super) struct ActiveMessage {
    pub from: Rank,
    pub header: RmaHeader,
    /// Tells the window from a later one with its number.
    pub context: Context,
}

/// An operation that waits for a message.
pub(super) struct Service {
    message: ActiveMessage,
    stage: Stage,
    bytes: Vec<u8>,
}

enum Stage {
    /// The target's datatype is on its way.
    Layout,
    /// The operand of the segment of `place` from `offset` is on its way, or another rank was
    /// updating the part.
    Operand { place: Buffer, offset: usize },
    /// What the segment before `offset` held is on its way back.
    Result { place: Buffer, offset: usize },
    /// Nothing follows the message.
    Last,
}

impl Inbound {
    fn admits(&self, header: &RmaHeader) -> bool {
        self.services == 0 || matches!(header.kind, wire::PUT | wire::GET)
    }
}

impl<F: Fabric> Rma<'_, F> {
    pub(crate) fn on_active_message(&mut self, from: Rank, frame: &[u8]) {
        if self.admit(from, frame).is_none() {
            self.p2p.journal_mut().violation(from, "an RMA operation that fits no window here");
        }
    }

    fn admit(&mut self, from: Rank, frame: &[u8]) -> Option<()> {
        let (header, rest) = frame.split_at_checked(size_of::<RmaHeader>())?;
        let header: RmaHeader = bytemuck::pod_read_unaligned(header);
        let Some(window) = self.state.all.get_mut(header.window as usize) else {
            // Nothing waits for that, so the window may have been freed meanwhile.
            return (header.kind == wire::RELEASED).then_some(());
        };
        let message = ActiveMessage { from, header, context: window.comm.context() };
        match window.inbound.get_mut(&from) {
            _ if header.kind == wire::RELEASED => self.grant_locks(message),
            Some(inbound) if !inbound.waiting.is_empty() || !inbound.admits(&header) => {
                inbound.waiting.push_back((header, rest.to_vec()));
                Some(())
            }
            _ => self.serve(message, rest),
        }
    }

    pub(crate) fn on_service_part(&mut self, key: u32) {
        let Service { message, stage, bytes } = self.state.services.remove(key as usize);
        // The last word of an answer may come after its origin has helped to close the window.
        if self.window_of(message).is_none() {
            return;
        }
        let mut understood = match stage {
            Stage::Layout => self.perform(message, &bytes, None),
            Stage::Operand { place, offset } => {
                self.accumulate(message, place, offset, Some(&bytes))
            }
            Stage::Result { place, offset } => self.accumulate(message, place, offset, None),
            Stage::Last => Some(()),
        };
        if (self.state.spare.capacity()..=MOST_SPARE).contains(&bytes.capacity()) {
            self.state.spare = bytes;
        }
        let mut finished = 1;
        while let Some(window) = self.window_of(message)
            && let Some(inbound) = window.inbound.get_mut(&message.from)
        {
            inbound.services -= std::mem::take(&mut finished);
            if inbound.waiting.front().is_none_or(|(header, _)| !inbound.admits(header)) {
                if inbound.services == 0 {
                    window.inbound.remove(&message.from);
                }
                break;
            }
            if let Some((header, rest)) = inbound.waiting.pop_front() {
                understood = self.serve(ActiveMessage { header, ..message }, &rest).and(understood);
            }
        }
        if understood.is_none() {
            self.p2p.journal_mut().violation(message.from, "an RMA operation that makes no sense");
        }
    }

    pub(super) fn window_of(&mut self, message: ActiveMessage) -> Option<&mut Window> {
        let window = self.state.all.get_mut(message.header.window as usize)?;
        (window.comm.context() == message.context).then_some(window)
    }

    fn serve(&mut self, message: ActiveMessage, inline: &[u8]) -> Option<()> {
        let layout_len = message.header.layout_len as usize;
        match message.header.kind {
            wire::LOCK_EXCLUSIVE | wire::LOCK_SHARED | wire::LOCK_ALL => self.on_lock(message),
            wire::FLUSH | wire::UNLOCK => {
                let was_refused = self.window_of(message)?.refused.remove(&message.from);
                self.answer_with(message, vec![0; was_refused.into()]);
                if message.header.kind == wire::UNLOCK { self.on_unlock(message) } else { Some(()) }
            }
            _ if inline.len() as u64
                == message.header.data_len.saturating_add(layout_len as u64) =>
            {
                let (layout, data) = inline.split_at_checked(layout_len)?;
                self.perform(message, layout, Some(data))
            }
            _ if layout_len > 0 => self.fetch_bytes(message, Stage::Layout, layout_len),
            _ => self.perform(message, &[], None),
        }
    }

    /// `data` is `None` while it is still to be received.
    fn perform(
        &mut self,
        message: ActiveMessage,
        layout: &[u8],
        data: Option<&[u8]>,
    ) -> Option<()> {
        let header = message.header;
        let is_known = (header.basic as usize) < Basic::ALL.len()
            && (header.operation as usize) < Operation::ALL.len();
        let window = self.window_of(message).filter(|_| is_known)?;
        // What is out of range is done to nothing, and the origin learns that from the answer.
        let place = window.place(&header, layout).unwrap_or_default();
        if place.is_empty() && matches!(header.kind, wire::PUT | wire::ACCUMULATE) {
            window.refused.insert(message.from);
        }
        match (header.kind, data) {
            (wire::PUT, Some(data)) => place.unpack(0, &data[..data.len().min(place.len())]),
            (wire::PUT, None) if header.data_len > 0 => {
                self.fetch_into(message, Stage::Last, place, Vec::new())?
            }
            (wire::PUT, None) => {}
            (wire::GET, _) => _ = self.answer(message, Stage::Last, place, Vec::new()),
            (wire::ACCUMULATE | wire::GET_ACCUMULATE | wire::COMPARE_AND_SWAP, _) => {
                self.accumulate(message, place, 0, data)?
            }
            _ => return None,
        }
        Some(())
    }

    /// Updates `place` from `offset` on, a segment at a time, until a message must be waited for.
    /// `operand` is the first segment's, if that has come.
    fn accumulate(
        &mut self,
        message: ActiveMessage,
        place: Buffer,
        mut offset: usize,
        mut operand: Option<&[u8]>,
    ) -> Option<()> {
        let (header, segment) = (message.header, self.p2p.config().segment());
        while offset < header.segmented_len() {
            let len = (header.data_len as usize).saturating_sub(offset).min(segment);
            let Some(operand) = operand.take().or((len == 0).then_some(&[])) else {
                return self.fetch_bytes(message, Stage::Operand { place, offset }, len);
            };
            let control = self.window_of(message)?.control();
            let Some(updating) = self.contend(|| control.try_update()) else {
                self.p2p.remind(Parent::Service(self.state.services.vacant_key() as u32));
                let (stage, bytes) = (Stage::Operand { place, offset }, operand.to_vec());
                return self.begin_service(Service { message, stage, bytes });
            };
            // SAFETY: it is only read, and only during this call.
            let operand = unsafe { Buffer::contiguous(operand.as_ptr().cast_mut(), operand.len()) };
            let part = place.clipped(offset, segment);
            let before = (header.kind != wire::ACCUMULATE).then(|| part.to_vec());
            update(&header, &operand, &part);
            drop(updating);
            offset += segment;
            let next = || Stage::Result { place: place.clone(), offset };
            if before.is_some_and(|before| !self.answer_then(message, next(), before)) {
                break;
            }
        }
        Some(())
    }

    fn fetch_bytes(&mut self, message: ActiveMessage, stage: Stage, len: usize) -> Option<()> {
        let mut bytes = std::mem::take(&mut self.state.spare);
        bytes.resize(len, 0);
        // SAFETY: the service keeps the bytes until the receive is complete.
        let room = unsafe { buffer_of(&mut bytes) };
        self.fetch_into(message, stage, room, bytes)
    }

    fn fetch_into(
        &mut self,
        message: ActiveMessage,
        stage: Stage,
        room: Buffer,
        bytes: Vec<u8>,
    ) -> Option<()> {
        let pattern = Way::Out.pattern(message.context, message.from, message.header.ticket);
        self.p2p.start_receive(pattern, 0, &room, self.next_service());
        self.begin_service(Service { message, stage, bytes })
    }

    pub(super) fn answer_with(&mut self, message: ActiveMessage, bytes: Vec<u8>) {
        self.answer_then(message, Stage::Last, bytes);
    }

    fn answer_then(&mut self, message: ActiveMessage, next: Stage, mut bytes: Vec<u8>) -> bool {
        // SAFETY: the service keeps the bytes until the send is complete.
        let data = unsafe { buffer_of(&mut bytes) };
        self.answer(message, next, data, bytes)
    }

    /// Returns whether the answer has gone. If not, `next` follows once it has.
    fn answer(
        &mut self,
        message: ActiveMessage,
        next: Stage,
        data: Buffer,
        bytes: Vec<u8>,
    ) -> bool {
        let envelope =
            Way::Back.envelope(message.context, self.p2p.config().rank, message.header.ticket);
        let outbound = Outbound { to: message.from, envelope, signature: 0 };
        let send = self.p2p.start_send(outbound, &data, SendMode::Standard, self.next_service());
        if send != RequestId::DONE {
            self.begin_service(Service { message, stage: next, bytes });
        }
        send == RequestId::DONE
    }

    fn next_service(&self) -> Owner {
        Owner::Parent(Parent::Service(self.state.services.vacant_key() as u32))
    }

    fn begin_service(&mut self, service: Service) -> Option<()> {
        let message = service.message;
        self.state.services.insert(service);
        self.window_of(message)?.inbound.entry(message.from).or_default().services += 1;
        Some(())
    }
}

impl Window {
    /// The memory that an operation names, if it lies in the window.
    fn place(&self, header: &RmaHeader, layout: &[u8]) -> Option<Buffer> {
        let datatype = match layout {
            [] => Datatype::basic(Basic::Byte),
            _ => Datatype::from_layout(postcard::from_bytes(layout).ok()?),
        };
        let count =
            (header.target_len as usize).checked_div(datatype.size()).filter(|&count| count > 0)?;
        let (me, span) = (self.comm.rank(), datatype.span(count)?);
        let start = at(self.peers[me as usize].base, header.offset);
        // SAFETY: it lies in the window, whose memory is valid until it is closed or detached.
        self.holds(me, header.offset, span)
            .then(|| unsafe { Buffer::typed(start, count, &datatype) })
    }
}

/// Applies an accumulate or a compare-and-swap.
fn update(header: &RmaHeader, data: &Buffer, place: &Buffer) {
    if header.kind == wire::COMPARE_AND_SWAP {
        let len = data.len() / 2;
        compare_and_swap(&data.part(0, len), &data.part(len, len), place, &mut Default::default());
    } else if let Ok(kernel) =
        Operation::ALL[header.operation as usize].kernel(Basic::ALL[header.basic as usize])
    {
        header.float_mode.without_traps(|| accumulate(kernel, data, place));
    }
}
