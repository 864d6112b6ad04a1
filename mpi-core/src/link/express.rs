//! The usual small frame on a link that can fail, with the least work between the call and the
//! wire. Whatever is unusual takes the general way of `reliable.rs`, to the same effect.

use super::header::{HEADER, Header, NUMBERED};
use super::poll::Slot;
use super::reliable::{Link, Reliable};
use super::replay::Kept;
use super::send_queue::Purpose;
use super::{Channel, Links, Route, Shared};
use crate::journal::Journal;
use fabric_trait::{Event, Fabric, Frame, Label, Next, Rank};
use std::ptr::NonNull;

/// The longest frame that is written to [`Shared::staged`] rather than to where it is kept.
pub(super) const LONGEST_STAGED: usize = 64;

pub(crate) enum FromNetwork {
    Nothing,
    /// The next frame on its link, valid until it is released.
    Usual {
        from: Rank,
        bytes: NonNull<[u8]>,
        afterwards: Afterwards,
    },
    /// For [`Links::on_event`].
    Other(Event),
}

/// What a usual frame needs once it is handled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Afterwards {
    Nothing,
    Release,
    /// Its release, and then an update for the peer.
    Update,
}

impl Afterwards {
    #[inline(always)]
    pub fn slot(self, fabric: usize) -> Slot {
        match self {
            Self::Nothing => Slot::Free,
            Self::Release => Slot::Express(fabric),
            Self::Update => Slot::Reliable(fabric),
        }
    }
}

impl<F> Shared<F> {
    /// The place of a short frame, behind the room for its header.
    #[inline(always)]
    pub(super) fn staged(&mut self, len: usize) -> &mut [u8] {
        &mut bytemuck::bytes_of_mut(&mut self.staged)[HEADER..][..len]
    }
}

impl<F: Fabric> Links<F> {
    /// As [`Links::try_send`], for a staged frame that could not be posted at once.
    #[inline(never)]
    pub(super) fn send_staged(
        &mut self,
        journal: &mut Journal,
        to: Rank,
        len: usize,
        label: Label,
    ) -> bool {
        let Some(mut bytes) = self.room_to_keep(to, len) else { return false };
        bytes.copy_from_slice(self.shared.staged(len));
        self.send_kept(journal, to, Kept { label, bytes });
        true
    }

    /// Polls a fabric whose links can fail.
    #[inline(always)]
    pub fn next_from_network(&mut self, fabric: usize) -> FromNetwork {
        let end = &mut self.shared.fabrics[fabric];
        let (peer, frame) = match end.poll_frame() {
            Next::Nothing => return FromNetwork::Nothing,
            Next::Frame(peer, frame) => (peer, frame),
            Next::Unknown => match poll_aside(end) {
                None => return FromNetwork::Nothing,
                Some(Event::Received { peer, frame }) => (peer, frame),
                Some(event) => return FromNetwork::Other(event),
            },
        };
        self.take_express(fabric, peer, frame).unwrap_or_else(|| {
            crate::unlikely();
            FromNetwork::Other(Event::Received { peer, frame })
        })
    }

    /// Takes a frame that is the next on its link.
    #[inline(always)]
    fn take_express(&mut self, fabric: usize, from: Rank, frame: Frame) -> Option<FromNetwork> {
        // SAFETY: a frame is valid until it is released.
        let (header, rest) = unsafe { frame.0.as_ref() }.split_first_chunk::<HEADER>()?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let Channel { route: Route::Reliable(peer), watched, .. } = self.channels.get_mut(from)?
        else {
            return None;
        };
        let peer = &mut **peer;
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
        let afterwards =
            if peer.credits.take_expected() { Afterwards::Update } else { link.afterwards };
        if !*watched {
            crate::unlikely();
            *watched = true;
            self.watched.push(from);
        }
        Some(FromNetwork::Usual { from, bytes: NonNull::from(rest), afterwards })
    }
}

#[inline(never)]
pub(super) fn poll_aside(fabric: &mut impl Fabric) -> Option<Event> {
    fabric.poll()
}

impl Reliable {
    /// The books are kept, and the copy for a replay is made, once the frame is on its way.
    #[inline(never)]
    pub(super) fn post_staged<F: Fabric>(
        &mut self,
        shared: &mut Shared<F>,
        len: usize,
        label: Label,
    ) -> bool {
        let Some(link) = &mut self.active else { return false };
        let is_clear = self.replay.is_all_posted()
            && self.replay.credits() > 0
            && self.replay.unacknowledged() < shared.config.window
            && link.queue.has_room(Purpose::Room);
        if !is_clear {
            return false;
        }
        let (acknowledged, limit) = self.credits.to_tell(self.window, &shared.config);
        let sequence = self.replay.next();
        let header = Header { kind: NUMBERED, epoch: link.epoch, sequence, acknowledged, limit };
        bytemuck::bytes_of_mut(&mut shared.staged)[..HEADER]
            .copy_from_slice(bytemuck::bytes_of(&header));
        let (fabric, work) =
            (&mut shared.fabrics[link.fabric], link.queue.work(Purpose::Room, label));
        if fabric.post_short(self.peer, &mut shared.staged, HEADER + len, work).is_err() {
            return false;
        }
        self.keep_staged(shared, len, label);
        true
    }

    #[inline(never)]
    fn keep_staged<F>(&mut self, shared: &mut Shared<F>, len: usize, label: Label) {
        if let Some(Link { queue, .. }) = &mut self.active {
            queue.mark_posted(Purpose::Room, queue.work(Purpose::Room, label));
        }
        self.credits.tell(self.window, &shared.config);
        self.replay.recycle(&mut shared.spares);
        let mut bytes = shared.spares.take(len);
        bytes.copy_from_slice(shared.staged(len));
        self.replay.keep(Kept { label, bytes });
        self.replay.mark_posted();
    }
}
