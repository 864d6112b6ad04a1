//! Turns frames and transfers into work requests: one post and one doorbell for each.

use super::fabric::Verbs;
use super::library::*;
use super::link::{Link, Posted, Purpose, Room};
use crate::ring::{Note, Place};
use fabric_trait::{Direction, Event, Full, LinkError, Rank, Transfer, WorkId};
use std::collections::VecDeque;

const INLINE: u32 = ibv_send_flags::IBV_SEND_INLINE.0;

#[inline(always)]
fn request(entry: &mut ibv_sge, opcode: ibv_wr_opcode::Type, send_flags: u32) -> ibv_send_wr {
    // SAFETY: it holds only numbers and raw pointers.
    let blank = unsafe { std::mem::zeroed() };
    ibv_send_wr { sg_list: entry, num_sge: 1, opcode, send_flags, ..blank }
}

#[inline(always)]
fn aim(request: &mut ibv_send_wr, place: Place) {
    request.wr.rdma.remote_addr = place.address;
    request.wr.rdma.rkey = place.key;
}

/// # Safety
/// As for [`Link::post`].
#[inline(always)]
unsafe fn submit(
    (peer, link): (Rank, &mut Link),
    request: &mut ibv_send_wr,
    posted: Posted,
    room: &mut Room,
    events: &mut VecDeque<Event>,
) {
    // SAFETY: the caller's promise.
    let status = unsafe { link.post(request, posted, room) };
    if status != 0 {
        link.capacity = 0;
        events.push_back(Event::Broken { peer, error: LinkError::Device(status as u32) });
    }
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

    #[inline]
    pub(super) fn post_frame(&mut self, peer: Rank, len: usize, id: WorkId, purpose: Purpose) {
        let link = self.links.get_mut(peer).expect("it had room");
        let (mut entry, slot, flags) = if len <= self.profile.inline_size {
            let addr = self.staging.as_ptr().expose_provenance() as u64;
            (ibv_sge { addr, length: len as u32, lkey: 0 }, None, INLINE)
        } else {
            let slot = self.room.free_slots.pop().expect("a slot was reserved");
            (self.pool.entry(slot, len), Some(slot), 0)
        };
        let is_note = purpose == Purpose::Note;
        let may_write = !is_note && len.next_multiple_of(8) < self.profile.inline_size & !7;
        let write = may_write.then(|| link.lane.seal(&mut self.staging, len)).flatten();
        entry.length = write.map_or(len, |write| write.len) as u32;
        let mut request = request(&mut entry, ibv_wr_opcode::IBV_WR_SEND_WITH_IMM, flags);
        if let Some(write) = write {
            request.opcode = ibv_wr_opcode::IBV_WR_RDMA_WRITE;
            aim(&mut request, write.to);
            self.ring_writes += 1;
        } else {
            request.__bindgen_anon_1.imm_data = link.lane.tag(is_note);
        }
        let posted = Posted { id, purpose, slot };
        // SAFETY: `reserve_frame` found room, and the link now holds the slot.
        unsafe { submit((peer, link), &mut request, posted, &mut self.room, &mut self.events) }
    }

    /// Sends the rings' notes that there is room for. They are all one size, so none overtakes.
    #[cold]
    pub(super) fn post_notes(&mut self) {
        let mut notes = std::mem::take(&mut self.rings.notes);
        notes.retain(|&(peer, note)| {
            let Ok(slot) = self.reserve_frame(peer, Note::LONGEST) else { return true };
            slot.copy_from_slice(&note.bytes());
            self.post_frame(peer, Note::LONGEST, WorkId(0), Purpose::Note);
            false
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
        let mut entry = ibv_sge {
            addr: transfer.local.expose_provenance() as u64,
            length: transfer.len as u32,
            lkey: self.registrations.local_key(transfer.handle),
        };
        let opcode = match transfer.direction {
            Direction::Read => ibv_wr_opcode::IBV_WR_RDMA_READ,
            Direction::Write => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
        };
        let (mut request, remote) = (request(&mut entry, opcode, 0), transfer.remote);
        aim(&mut request, Place { address: remote.address, key: remote.key as u32 });
        let posted = Posted { id, purpose: Purpose::Awaited, slot: None };
        // SAFETY: there is room, and the caller's promise is rule 2.
        unsafe { submit((peer, link), &mut request, posted, &mut self.room, &mut self.events) };
        Ok(())
    }
}
