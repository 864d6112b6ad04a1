//! The usual small frame on a link that can fail, with the least work between the call and the
//! wire. Whatever is unusual takes the general way of `reliable.rs`, to the same effect.

use super::header::{HEADER, Header, NUMBERED};
use super::poll::{Polled, Slot};
use super::reliable::Reliable;
use super::replay::Kept;
use super::send_queue::Purpose;
use super::{Channel, Links, Route, Shared};
use crate::journal::Journal;
use fabric_trait::{Event, Fabric, Frame, Label, Rank};
use std::ptr::NonNull;

/// The longest frame that is written to [`Links::staged`] rather than to where it is kept.
pub(super) const LONGEST_STAGED: usize = 64;

impl<F: Fabric> Links<F> {
    /// As [`Links::try_send`], for the first `len` bytes of [`Links::staged`].
    #[inline(never)]
    pub(super) fn send_staged(
        &mut self,
        journal: &mut Journal,
        to: Rank,
        len: usize,
        label: Label,
    ) -> bool {
        if let Some(Channel { route: Route::Reliable(peer), watched, .. }) =
            self.channels.get_mut(to)
            && peer.post_then_keep(&mut self.shared, label, &self.staged[..len])
        {
            journal.counters.frames_posted += 1;
            if !std::mem::replace(watched, true) {
                self.watched.push(to);
            }
            return true;
        }
        let Some(mut bytes) = self.room_to_keep(to, len) else { return false };
        bytes.copy_from_slice(&self.staged[..len]);
        self.send_kept(journal, to, Kept { label, bytes });
        true
    }

    #[inline(never)]
    pub(super) fn on_received(
        &mut self,
        journal: &mut Journal,
        fabric: usize,
        peer: Rank,
        frame: Frame,
    ) -> Polled {
        let taken = self.take_express(fabric, peer, frame);
        taken.unwrap_or_else(|| self.on_event(journal, fabric, Event::Received { peer, frame }))
    }

    /// Takes a frame that is the next on its link.
    #[inline(always)]
    fn take_express(&mut self, fabric: usize, from: Rank, frame: Frame) -> Option<Polled> {
        // SAFETY: a frame is valid until it is released.
        let (header, rest) = unsafe { frame.0.as_ref() }.split_first_chunk::<HEADER>()?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let Channel { route: Route::Reliable(peer), watched, .. } = self.channels.get_mut(from)?
        else {
            return None;
        };
        let link = peer.active.as_ref()?;
        let is_usual = link.fabric == fabric
            && link.epoch == header.epoch
            && header.kind == NUMBERED
            && peer.credits.expects(header.sequence)
            && peer.outage.is_none()
            && peer.replay.is_all_posted();
        if !is_usual {
            return None;
        }
        if peer.replay.update(header.acknowledged, header.limit, &self.shared.config) {
            peer.watchdog.on_progress();
        }
        peer.credits.arrive(header.sequence, &self.shared.config);
        let slot =
            if peer.credits.is_urgent() { Slot::Reliable(fabric) } else { Slot::Express(fabric) };
        if !std::mem::replace(watched, true) {
            self.watched.push(from);
        }
        Some(Polled::Frame { from, bytes: NonNull::from(rest), slot })
    }
}

impl Reliable {
    /// The copy for a replay is made once the frame is on its way.
    #[inline(always)]
    fn post_then_keep<F: Fabric>(
        &mut self,
        shared: &mut Shared<F>,
        label: Label,
        frame: &[u8],
    ) -> bool {
        let Some(link) = &mut self.active else { return false };
        let is_clear = self.replay.is_all_posted()
            && self.replay.credits() > 0
            && self.replay.unacknowledged() < shared.config.window
            && link.queue.has_room(Purpose::Room);
        if !is_clear {
            return false;
        }
        let (fabric, len) = (&mut shared.fabrics[link.fabric], frame.len());
        let Ok(slot) = fabric.reserve(self.peer, HEADER + len) else { return false };
        let (acknowledged, limit) = self.credits.tell(self.window, &shared.config);
        let sequence = self.replay.next();
        let header = Header { kind: NUMBERED, epoch: link.epoch, sequence, acknowledged, limit };
        let (front, rest) = slot.split_at_mut(HEADER);
        front.copy_from_slice(bytemuck::bytes_of(&header));
        rest.copy_from_slice(frame);
        let work = link.queue.work(Purpose::Room, label);
        fabric.post(self.peer, HEADER + len, work);

        link.queue.mark_posted(Purpose::Room, work);
        self.replay.recycle(&mut shared.spares);
        let mut bytes = shared.spares.take(len);
        bytes.copy_from_slice(frame);
        self.replay.keep(Kept { label, bytes });
        self.replay.mark_posted();
        true
    }
}
