//! Turns frames and transfers into work requests: one post and one doorbell for each.

use super::fabric::Verbs;
use super::library::*;
use super::link::{Link, Posted, Purpose, Room, SIGNALLED};
use crate::ring::{Place, Staging};
use fabric_trait::{Direction, Event, Full, LinkError, Rank, Transfer, WorkId};
use std::collections::VecDeque;

const INLINE: u32 = ibv_send_flags::IBV_SEND_INLINE.0;

/// Filled in anew for each post, since the card copies it. Most of its fields stay zero.
pub struct Request {
    work: ibv_send_wr,
    entry: ibv_sge,
}

impl Default for Request {
    fn default() -> Self {
        // SAFETY: it holds only numbers and raw pointers.
        let blank = unsafe { std::mem::zeroed() };
        Self { work: ibv_send_wr { num_sge: 1, ..blank }, entry: ibv_sge::default() }
    }
}

impl Request {
    #[inline(always)]
    fn send(&mut self, tag: u32) {
        self.work.opcode = ibv_wr_opcode::IBV_WR_SEND_WITH_IMM;
        self.work.__bindgen_anon_1.imm_data = tag;
    }

    #[inline(always)]
    fn aim(&mut self, opcode: ibv_wr_opcode::Type, place: Place) {
        self.work.opcode = opcode;
        self.work.wr.rdma.remote_addr = place.address;
        self.work.wr.rdma.rkey = place.key;
    }

    /// An inline frame needs no key.
    #[inline(always)]
    fn take_inline(&mut self, frame: &Staging, len: usize) {
        (self.entry.addr, self.entry.length) =
            (frame.as_ptr().expose_provenance() as u64, len as u32);
    }

    /// # Safety
    /// As for [`Link::post`].
    #[inline(always)]
    unsafe fn submit(
        &mut self,
        (peer, link): (Rank, &mut Link),
        (flags, posted): (u32, Posted),
        room: &mut Room,
        events: &mut VecDeque<Event>,
    ) {
        self.work.sg_list = &raw mut self.entry;
        // SAFETY: the caller's promise.
        let status = unsafe { link.post((&mut self.work, flags), posted, room) };
        if status != 0 {
            refuse((peer, link), status, events);
        }
    }
}

#[cold]
fn refuse((peer, link): (Rank, &mut Link), status: i32, events: &mut VecDeque<Event>) {
    link.capacity = 0;
    events.push_back(Event::Broken { peer, error: LinkError::Device(status as u32) });
}

impl Verbs {
    #[inline(always)]
    pub(super) fn reserve_frame(&mut self, peer: Rank, len: usize) -> Result<&mut [u8], Full> {
        if !self.links.get(peer).is_some_and(|link| link.has_room(&self.room)) {
            return Err(Full);
        }
        if len <= self.profile.inline_size {
            return Ok(&mut bytemuck::cast_slice_mut(&mut self.staging)[..len]);
        }
        let slot = *self.room.free_slots.last().ok_or(Full)?;
        // SAFETY: the slot is free, so by rule 2 the card is done with it.
        Ok(unsafe { self.pool.slot(slot, len).as_mut() })
    }

    /// Posts what [`Verbs::reserve_frame`] gave the room for.
    #[inline(never)]
    pub(super) fn post_frame(&mut self, peer: Rank, len: usize, id: WorkId, purpose: Purpose) {
        if len <= self.profile.inline_size {
            let mut frame = self.staging;
            return self.post_inline(peer, &mut frame, len, id, purpose).expect("it had room");
        }
        let link = self.links.get_mut(peer).expect("it had room");
        let slot = self.room.free_slots.pop().expect("a slot was reserved");
        self.request.entry = self.pool.entry(slot, len);
        self.request.send(link.lane.tag(purpose == Purpose::Note));
        let posted = Posted { id, purpose, slot: Some(slot) };
        let flags = link.signal_for(purpose, &self.room).expect("it had room");
        let flags = if self.room.lacks_slots() { SIGNALLED } else { flags };
        // SAFETY: `reserve_frame` found room, and the link now holds the slot.
        unsafe {
            self.request.submit((peer, link), (flags, posted), &mut self.room, &mut self.events)
        }
    }

    #[inline(always)]
    pub(super) fn post_from(
        &mut self,
        peer: Rank,
        frame: &mut Staging,
        len: usize,
        id: WorkId,
        purpose: Purpose,
    ) -> Result<(), Full> {
        if len <= self.profile.inline_size {
            self.post_inline(peer, frame, len, id, purpose)
        } else {
            self.post_copy(peer, &bytemuck::bytes_of(frame)[..len], id, purpose)
        }
    }

    #[cold]
    fn post_copy(
        &mut self,
        peer: Rank,
        frame: &[u8],
        id: WorkId,
        purpose: Purpose,
    ) -> Result<(), Full> {
        self.reserve_frame(peer, frame.len())?.copy_from_slice(frame);
        self.post_frame(peer, frame.len(), id, purpose);
        Ok(())
    }

    #[inline(always)]
    fn post_inline(
        &mut self,
        peer: Rank,
        frame: &mut Staging,
        len: usize,
        id: WorkId,
        purpose: Purpose,
    ) -> Result<(), Full> {
        let Self { links, room, request, events, .. } = self;
        let link = links.get_mut(peer).ok_or(Full)?;
        let flags = INLINE | link.signal_for(purpose, room)?;
        let is_note = purpose == Purpose::Note;
        if link.lane.has_ring()
            && !is_note
            && len.next_multiple_of(8) < self.profile.inline_size & !7
            && let Some(write) = link.lane.seal(frame, len)
        {
            request.take_inline(frame, write.len);
            request.aim(ibv_wr_opcode::IBV_WR_RDMA_WRITE, write.to);
            self.ring_writes += 1;
        } else {
            request.take_inline(frame, len);
            request.send(link.lane.tag(is_note));
        }
        let posted = Posted { id, purpose, slot: None };
        // SAFETY: there is room, and the card copies an inline frame before the call returns.
        unsafe { request.submit((peer, link), (flags, posted), room, events) };
        Ok(())
    }

    /// Sends the rings' notes that there is room for. They are all one size, so none overtakes.
    #[cold]
    pub(super) fn post_notes(&mut self) {
        let mut notes = std::mem::take(&mut self.rings.notes);
        notes.retain(|&(peer, note)| {
            self.post_copy(peer, &note.bytes(), WorkId(0), Purpose::Note).is_err()
        });
        self.rings.notes = notes;
    }

    /// # Safety
    /// As for [`Fabric::transfer`](fabric_trait::Fabric::transfer).
    pub(super) unsafe fn post_transfer(
        &mut self,
        peer: Rank,
        transfer: Transfer,
        id: WorkId,
    ) -> Result<(), Full> {
        let link = self.links.get_mut(peer).filter(|link| link.has_room(&self.room)).ok_or(Full)?;
        self.request.entry = ibv_sge {
            addr: transfer.local.expose_provenance() as u64,
            length: transfer.len as u32,
            lkey: self.registrations.local_key(transfer.handle),
        };
        let opcode = match transfer.direction {
            Direction::Read => ibv_wr_opcode::IBV_WR_RDMA_READ,
            Direction::Write => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
        };
        let remote = transfer.remote;
        self.request.aim(opcode, Place { address: remote.address, key: remote.key as u32 });
        let posted = Posted { id, purpose: Purpose::Awaited, slot: None };
        // SAFETY: there is room, and the caller's promise is rule 2.
        unsafe {
            self.request.submit((peer, link), (SIGNALLED, posted), &mut self.room, &mut self.events)
        };
        Ok(())
    }
}
