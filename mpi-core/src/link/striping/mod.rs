//! Shares large reads between two ports. Frames, and everything that the engine relies on, stay
//! on the first; the second only ever adds speed.
//!
//! Keys and handles hold the first port's in their low half and the second's in their high half.

mod rail;

use crate::config::Config;
use crate::planted::planted;
use fabric_trait::*;
use rail::Rail;
use serde::{Deserialize, Serialize};
use std::os::fd::RawFd;

const PAGE: usize = 4096;

pub struct Striped<F> {
    first: F,
    /// Whether the second port has work under way or something to say.
    engaged: bool,
    second: Option<Box<Rail<F>>>,
    threshold: usize,
    /// Only a planted bug clears it.
    waits_for_shares: bool,
}

#[derive(Serialize, Deserialize)]
struct Ends {
    first: Endpoint,
    second: Option<rail::End>,
}

fn halves(both: u64) -> (u64, u64) {
    (both & 0xffff_ffff, both >> 32)
}

impl<F: Fabric> Striped<F> {
    /// The keys and handles of both fabrics must fit in 32 bits. A second that cannot be set up
    /// is left out.
    pub fn new(first: F, second: Option<F>, config: &Config) -> Self {
        Self {
            first,
            engaged: false,
            second: second.and_then(Rail::new).map(Box::new),
            threshold: config.stripe_threshold.max(2 * PAGE),
            waits_for_shares: !planted!(config, StripeEndsEarly),
        }
    }

    pub fn second(&self) -> Option<&F> {
        self.second.as_ref().map(|rail| &rail.fabric)
    }

    /// The bytes that the second port has read.
    pub fn bytes_striped(&self) -> u64 {
        self.second.as_ref().map_or(0, |rail| rail.bytes_read)
    }

    #[inline(never)]
    fn poll_both(&mut self) -> Option<Event> {
        let rail = self.second.as_mut()?;
        rail.progress();
        loop {
            if let Some(event) = rail.ready.pop_front() {
                return Some(event);
            }
            match self.first.poll() {
                Some(Event::Completed { peer, id, result }) if self.waits_for_shares => {
                    rail.hold(peer, id, result)
                }
                other => {
                    self.engaged = rail.is_busy();
                    return other;
                }
            }
        }
    }
}

// SAFETY: frames and exposed memory are the first port's, and a transfer is cut in two.
unsafe impl<F: Fabric> Fabric for Striped<F> {
    #[inline]
    fn profile(&self) -> Profile {
        // An idle second port is polled only before a sleep.
        let first = self.first.profile();
        Profile { needs_arming: first.needs_arming || self.second.is_some(), ..first }
    }

    fn reaches(&self, peer: Rank) -> bool {
        self.first.reaches(peer)
    }

    fn open(&mut self, peer: Rank, transport: Transport) -> Result<Endpoint, FabricError> {
        let first = self.first.open(peer, transport)?;
        let rail = self.second.as_mut().filter(|_| transport == Transport::Connected);
        let second = rail.and_then(|rail| rail.open(peer));
        Ok(Endpoint(
            postcard::to_extend(&Ends { first, second }, Default::default()).expect("plain data"),
        ))
    }

    fn connect(
        &mut self,
        peer: Rank,
        remote: &Endpoint,
        mtu: u32,
    ) -> Result<WriteOrder, FabricError> {
        let Ends { first, second } = postcard::from_bytes(&remote.0)
            .map_err(|error| FabricError::new("reading the peer's address", error))?;
        let order = self.first.connect(peer, &first, mtu)?;
        if let Some(rail) = &mut self.second {
            rail.connect(peer, second, mtu);
        }
        Ok(order)
    }

    fn close(&mut self, peer: Rank) {
        self.first.close(peer);
        if let Some(rail) = &mut self.second {
            rail.close(peer);
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full> {
        self.first.send(peer, frame, work)
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError> {
        // SAFETY: the caller's promise.
        let mut region = unsafe { self.first.register(start, len, access) }?;
        if let Some(rail) = self.second.as_mut().filter(|_| len >= self.threshold)
            // SAFETY: likewise.
            && let Ok(second) = unsafe { rail.fabric.register(start, len, access) }
        {
            region.handle |= (second.handle + 1) << 32;
            region.remote.key |= second.remote.key << 32;
        }
        Ok(region)
    }

    fn expose(&mut self, len: usize) -> Result<Exposed, FabricError> {
        self.first.expose(len)
    }

    fn deregister(&mut self, handle: u64) {
        let (first, second) = halves(handle);
        self.first.deregister(first);
        if let (Some(rail), 1..) = (&mut self.second, second) {
            rail.fabric.deregister(second - 1);
        }
    }

    unsafe fn transfer(&mut self, peer: Rank, whole: Transfer, work: Work) -> Result<(), Full> {
        let (handles, keys) = (halves(whole.handle), halves(whole.remote.key));
        let part = |handle, key, offset: usize, len| Transfer {
            local: whole.local.wrapping_add(offset),
            remote: RemoteAddress { address: whole.remote.address + offset as u64, key },
            handle,
            len,
            ..whole
        };
        let is_long_read = whole.direction == Direction::Read && whole.len >= self.threshold;
        let can_share = is_long_read && handles.1 != 0 && keys.1 != 0;
        let is_shared =
            can_share && self.second.as_mut().is_some_and(|rail| rail.is_proved(peer, work));
        self.engaged |= self.second.is_some() && can_share;
        let len = if is_shared { (whole.len / 2).next_multiple_of(PAGE) } else { whole.len };
        // SAFETY: the caller's promise, for a part of the same memory.
        unsafe { self.first.transfer(peer, part(handles.0, keys.0, 0, len), work) }?;
        if let Some(rail) = self.second.as_mut().filter(|_| is_shared) {
            // SAFETY: likewise, as the rail holds the completion back until the rest is read.
            unsafe { rail.read(peer, part(handles.1 - 1, keys.1, len, whole.len - len), work) };
        }
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        if self.engaged { self.poll_both() } else { self.first.poll() }
    }

    #[inline(always)]
    fn release(&mut self) {
        self.first.release();
    }

    fn set_armed(&mut self, is_armed: bool) {
        self.first.set_armed(is_armed);
        if let Some(rail) = &mut self.second {
            rail.fabric.set_armed(is_armed);
            self.engaged |= is_armed;
        }
    }

    fn wake_fds(&self) -> Vec<RawFd> {
        [&self.first].into_iter().chain(self.second()).flat_map(F::wake_fds).collect()
    }

    fn describe(&self) -> String {
        match self.second() {
            Some(second) => [&self.first.describe(), "; second port ", &second.describe()].concat(),
            None => self.first.describe(),
        }
    }

    fn sabotage(&mut self, peer: Rank) -> bool {
        self.first.sabotage(peer)
    }
}
