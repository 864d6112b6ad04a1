//! The short ways of put, get and flush, for plain data and memory that is mapped here. Each gives
//! `None`, having done nothing, unless all is plainly right.

use super::window::WindowId;
use crate::datatype::move_with;
use crate::{Dense, Engine};
use fabric_trait::Fabric;
use fabric_trait::bytes::move_cached;
use std::sync::atomic::{Ordering, fence};

/// A program may loop on a flush until another rank's order has been served here. So after this
/// many in a row, one is left to the usual way, which polls.
const MOST_QUICK_FLUSHES: u8 = 31;

impl<F: Fabric> Engine<F> {
    #[inline(always)]
    pub fn put_at_once(
        &mut self,
        id: WindowId,
        rank: u32,
        displacement: i64,
        data: Dense,
    ) -> Option<()> {
        let place = self.mapped(id, rank, displacement, data.len())?;
        // SAFETY: the window holds the place, and the data's maker keeps it valid.
        unsafe { move_with(move_cached, data.start, place, data.len()) };
        Some(())
    }

    #[inline(always)]
    pub fn get_at_once(
        &mut self,
        id: WindowId,
        rank: u32,
        displacement: i64,
        data: Dense,
    ) -> Option<()> {
        let place = self.mapped(id, rank, displacement, data.len())?;
        // SAFETY: as for a put.
        unsafe { move_with(move_cached, place, data.start, data.len()) };
        Some(())
    }

    #[inline(always)]
    pub fn flush_at_once(&mut self, id: WindowId, rank: u32) -> Option<()> {
        let window = self.window(id);
        let peer = window.peers.get(rank as usize)?;
        let is_idle = peer.unfinished == 0 && !peer.is_unconfirmed && window.error.is_none();
        if !is_idle || !window.is_locked(rank) || window.quick_flushes == MOST_QUICK_FLUSHES {
            window.quick_flushes = 0;
            return None;
        }
        window.quick_flushes += 1;
        fence(Ordering::SeqCst);
        Some(())
    }

    /// Where `len` bytes of `rank`'s part are mapped here, if an epoch is open for them.
    #[inline(always)]
    fn mapped(
        &mut self,
        id: WindowId,
        rank: u32,
        displacement: i64,
        len: usize,
    ) -> Option<*mut u8> {
        let window = self.window(id);
        let (card, base) =
            (window.cards.get(rank as usize)?, window.peers.get(rank as usize)?.base);
        let offset = usize::try_from(displacement).ok()?.checked_mul(card.unit)?;
        let is_inside = offset.checked_add(len)? <= card.size && !base.is_null();
        (is_inside && window.is_open(rank)).then(|| base.wrapping_add(offset))
    }
}
