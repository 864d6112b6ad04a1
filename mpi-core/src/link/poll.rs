//! What comes from the fabrics, and whose business it is.

use super::express::poll_aside;
use super::header::{HEADER, Header};
use super::{Channel, FromNetwork, Links, Route};
use crate::journal::{Event, Journal};
use fabric_trait::{Event as FabricEvent, Fabric, Frame, PeerMap, Rank, Run};
use std::ptr::NonNull;

/// So that one busy fabric starves no other.
const MOST_DRAINED: u32 = 64;

/// What one poll found.
pub(crate) enum Polled {
    Nothing,
    /// The peer's next frame, valid until it is passed to [`Links::release`].
    Frame {
        from: Rank,
        bytes: NonNull<[u8]>,
        slot: Slot,
    },
    /// Something else, after which there may be room to send to this peer.
    Other(Rank),
}

/// Where a polled frame lies.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Local,
    Direct(usize),
    Reliable(usize),
    /// As `Reliable`, where nothing is due once it is released.
    Express(usize),
    /// As `Express`, on a fabric that releases it unasked.
    Free,
}

impl<F: Fabric> Links<F> {
    #[inline(always)]
    pub fn poll(&mut self, journal: &mut Journal) -> Polled {
        let mut left = self.shared.fabrics.len();
        loop {
            match self.poll_up_to_network(journal, &mut left) {
                Ok(polled) => return polled,
                Err(fabric) => match self.poll_network(journal, fabric) {
                    Polled::Nothing => {}
                    polled => return polled,
                },
            }
        }
    }

    /// Polls the next `left` fabrics in turn, but stops at a network, for the caller to poll.
    #[inline(always)]
    pub fn poll_up_to_network(
        &mut self,
        journal: &mut Journal,
        left: &mut usize,
    ) -> Result<Polled, usize> {
        if let Some(frame) = self.local.front() {
            let (from, bytes) = (self.shared.config.rank, NonNull::from(frame.as_slice()));
            return Ok(Polled::Frame { from, bytes, slot: Slot::Local });
        }
        while *left > 0 {
            *left -= 1;
            let at = self.cursor;
            self.cursor = if at + 1 < self.shared.fabrics.len() { at + 1 } else { 0 };
            if self.lossless >> at & 1 == 1 {
                match self.shared.fabrics[at].poll() {
                    None => {}
                    Some(FabricEvent::Received { peer, frame }) => {
                        return Ok(Polled::Frame {
                            from: peer,
                            bytes: frame.0,
                            slot: Slot::Direct(at),
                        });
                    }
                    Some(event) => return Ok(self.on_event(journal, at, event)),
                }
            } else if self.shared.open_links[at] > 0 {
                return Err(at);
            }
        }
        Ok(Polled::Nothing)
    }

    #[inline(never)]
    fn poll_network(&mut self, journal: &mut Journal, fabric: usize) -> Polled {
        match self.next_from_network(fabric) {
            FromNetwork::Nothing => Polled::Nothing,
            FromNetwork::Usual { from, bytes, afterwards } => {
                Polled::Frame { from, bytes, slot: afterwards.slot(fabric) }
            }
            FromNetwork::Other(event) => self.on_event(journal, fabric, event),
        }
    }

    /// Offers `take` a frame just polled from a lossless fabric, and then those behind it, for as
    /// long as it takes them and answers that it wants more. Returns what is left to handle.
    #[inline(always)]
    pub fn drain<P>(
        &mut self,
        journal: &mut Journal,
        (at, mut from, mut bytes): (usize, Rank, NonNull<[u8]>),
        peers: &mut PeerMap<P>,
        mut take: impl FnMut(&mut Journal, (Rank, &mut P), &[u8]) -> Option<bool>,
    ) -> Polled {
        let fabric = &mut self.shared.fabrics[at];
        let mut left = MOST_DRAINED;
        loop {
            let Some(peer) = peers.get_mut(from) else {
                return Polled::Frame { from, bytes, slot: Slot::Direct(at) };
            };
            let run = fabric.take_run(
                Frame(bytes),
                #[inline(always)]
                |frame| {
                    left = left.checked_sub(1)?;
                    // SAFETY: the frame is valid until it is released.
                    take(journal, (from, peer), unsafe { frame.0.as_ref() })
                },
            );
            match run {
                Run::Left(frame) => {
                    return Polled::Frame { from, bytes: frame.0, slot: Slot::Direct(at) };
                }
                Run::Enough => return Polled::Other(from),
                Run::Dry => {}
            }
            match poll_aside(fabric) {
                Some(FabricEvent::Received { peer, frame }) => (from, bytes) = (peer, frame.0),
                Some(event) => return self.on_event(journal, at, event),
                None => return Polled::Other(from),
            }
        }
    }

    #[inline(never)]
    pub fn on_event(&mut self, journal: &mut Journal, fabric: usize, event: FabricEvent) -> Polled {
        let me = self.shared.config.rank;
        match event {
            FabricEvent::Received { peer, frame } => {
                // SAFETY: a frame is valid until it is released, below or by the caller.
                let bytes = unsafe { frame.0.as_ref() };
                if let Some((header, rest)) = bytes.split_at_checked(HEADER) {
                    let header: Header = bytemuck::pod_read_unaligned(header);
                    let is_next = self
                        .with_reliable(journal, peer, |peer, cx| peer.on_frame(cx, fabric, header));
                    if is_next == Some(true) {
                        let (bytes, slot) = (NonNull::from(rest), Slot::Reliable(fabric));
                        return Polled::Frame { from: peer, bytes, slot };
                    }
                }
                self.release(journal, peer, Slot::Reliable(fabric));
                Polled::Other(peer)
            }
            FabricEvent::Completed { peer, id, result } => {
                if let Some(Channel { route: Route::Direct(direct), .. }) =
                    self.channels.get_mut(peer)
                {
                    let end = &mut self.shared.fabrics[fabric];
                    direct.on_completion(result, end, journal, &mut self.shared.ended);
                    direct.pump(peer, end);
                }
                self.with_reliable(journal, peer, |peer, cx| {
                    peer.on_completion(cx, fabric, id, result);
                    peer.pump(cx);
                });
                Polled::Other(peer)
            }
            FabricEvent::Broken { peer, error } => {
                self.with_reliable(journal, peer, |peer, cx| peer.on_error(cx, fabric, error));
                Polled::Other(peer)
            }
            FabricEvent::Reset { error } => {
                self.reset(journal, fabric, error);
                Polled::Other(me)
            }
            FabricEvent::Port { up } => {
                journal
                    .record(Event::Port { fabric: self.shared.fabrics[fabric].profile().kind, up });
                Polled::Other(me)
            }
        }
    }

    /// A fabric works again only once all of its links are closed, so none reopens till then.
    #[cold]
    fn reset(&mut self, journal: &mut Journal, fabric: usize, error: fabric_trait::LinkError) {
        journal.counters.overruns += 1;
        let peers: Vec<_> = self.channels.iter().map(|(peer, _)| peer).collect();
        for &peer in &peers {
            self.shared.fabrics[fabric].close(peer);
        }
        for peer in peers {
            self.with_reliable(journal, peer, |peer, cx| peer.on_error(cx, fabric, error));
        }
    }

    /// Releases a polled frame, and only then returns the credit for it.
    #[inline(always)]
    pub fn release(&mut self, journal: &mut Journal, from: Rank, slot: Slot) {
        match slot {
            Slot::Direct(fabric) | Slot::Express(fabric) => self.shared.fabrics[fabric].release(),
            Slot::Free => {}
            _ => self.release_kept(journal, from, slot),
        }
    }

    #[inline(never)]
    fn release_kept(&mut self, journal: &mut Journal, from: Rank, slot: Slot) {
        if let Slot::Reliable(fabric) = slot {
            self.shared.fabrics[fabric].release();
            self.with_reliable(journal, from, |peer, cx| peer.pump(cx));
        } else if let Some(bytes) = self.local.pop_front() {
            self.shared.spares.give(bytes);
        }
    }

    /// Keeps the labels of updates in step with the messages received from `peer`.
    pub fn note_messages(&mut self, peer: Rank, received: u32) {
        if let Some(Channel { route: Route::Reliable(peer), .. }) = self.channels.get_mut(peer)
            && peer.messages != received
        {
            peer.messages = received;
            peer.updates = 0;
        }
    }
}
