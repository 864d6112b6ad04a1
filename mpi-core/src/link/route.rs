//! Choosing the way to a peer, and handing it frames and transfers.

use super::direct::Direct;
use super::express::LONGEST_STAGED;
use super::header::HEADER;
use super::reliable::Reliable;
use super::replay::Kept;
use super::{Channel, Ended, Job, Links, Route, Shared};
use crate::journal::{Incident, Journal};
use fabric_trait::{Fabric, FabricKind, Label, Profile, Rank, Work, WorkId};
use smallvec::SmallVec;

const LOCAL_FRAME_SIZE: usize = 16 << 10;
const LOCAL_FRAMES: usize = 64;

/// The fabric that transfers with a peer would use now.
#[derive(Clone, Copy)]
pub(crate) struct TransferPath {
    pub fabric: usize,
    pub kind: FabricKind,
    pub lossless: bool,
}

impl TransferPath {
    #[inline(never)]
    fn on(at: usize, fabric: &impl Fabric) -> Option<Self> {
        let Profile { kind, lossless, max_transfer, .. } = fabric.profile();
        (max_transfer > 0).then_some(Self { fabric: at, kind, lossless })
    }
}

impl<F: Fabric> Links<F> {
    /// Chooses the way to `peer` if that is still to do, and returns the longest frame for it.
    pub fn route(&mut self, journal: &mut Journal, peer: Rank) -> usize {
        if let Some(channel) = self.channels.get(peer) {
            return channel.frame_size;
        }
        let Shared { config, fabrics, .. } = &mut self.shared;
        let mut paths: SmallVec<[usize; 2]> = (0..fabrics.len())
            .filter(|&at| peer != config.rank && fabrics[at].reaches(peer))
            .collect();
        let mut no_path = |error| {
            journal.incidents.push_back(Incident::NoPath { peer, error });
            (Route::None, LOCAL_FRAME_SIZE)
        };
        let (route, frame_size) = match paths.first().copied() {
            _ if peer == config.rank => (Route::Local, LOCAL_FRAME_SIZE),
            None => no_path(None),
            Some(fabric) if fabrics[fabric].profile().lossless => {
                match fabrics[fabric].open(peer) {
                    Ok(_) => {
                        let path = TransferPath::on(fabric, &fabrics[fabric]);
                        let direct = Direct { fabric, transfers: Default::default(), path };
                        (Route::Direct(direct), fabrics[fabric].profile().frame_size)
                    }
                    Err(error) => no_path(Some(error)),
                }
            }
            Some(_) => {
                paths.retain(|&mut at| !fabrics[at].profile().lossless);
                let sizes = paths.iter().map(|&at| fabrics[at].profile().frame_size - HEADER);
                let frame_size = sizes.min().unwrap_or_default();
                (Route::Reliable(Box::new(Reliable::new(peer, paths, config))), frame_size)
            }
        };
        self.channels.insert(peer, Channel { route, frame_size, watched: false });
        frame_size
    }

    /// Sends a frame of `len` bytes that `fill` writes, unless there is no room for now.
    /// The peer must have been routed.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        journal: &mut Journal,
        to: Rank,
        len: usize,
        label: Label,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        match self.channels.get_mut(to) {
            Some(Channel { route: Route::Direct(direct), .. }) => {
                let work = Work { id: WorkId(0), signalled: false, label };
                // A branch is predicted, whereas an index would hold up each load that follows.
                if direct.fabric == 0 {
                    return self.shared.fabrics[0].post_with(to, len, work, fill).is_ok();
                }
                crate::unlikely();
                return self.shared.fabrics[direct.fabric].post_with(to, len, work, fill).is_ok();
            }
            Some(Channel { route: Route::Reliable(peer), watched, .. })
                if len <= LONGEST_STAGED =>
            {
                crate::unlikely();
                fill(self.shared.staged(len));
                if !peer.post_staged(&mut self.shared, len, label) {
                    return self.send_staged(journal, to, len, label);
                }
                journal.counters.frames_posted += 1;
                if !std::mem::replace(watched, true) {
                    self.watched.push(to);
                }
                return true;
            }
            _ => crate::unlikely(),
        }
        let Some(mut bytes) = self.room_to_keep(to, len) else { return false };
        fill(&mut bytes);
        self.send_kept(journal, to, Kept { label, bytes });
        true
    }

    pub(super) fn room_to_keep(&mut self, to: Rank, len: usize) -> Option<Vec<u8>> {
        let has_room = match &self.channels.get(to)?.route {
            Route::Local => self.local.len() < LOCAL_FRAMES,
            Route::Reliable(peer) => {
                peer.replay.unacknowledged() < self.shared.config.window.max(1)
            }
            Route::Direct(_) | Route::None => false,
        };
        has_room.then(|| self.shared.spares.take(len))
    }

    pub(super) fn send_kept(&mut self, journal: &mut Journal, to: Rank, frame: Kept) {
        if to == self.shared.config.rank {
            self.local.push_back(frame.bytes);
        } else {
            self.with_reliable(journal, to, |peer, cx| peer.send(cx, frame));
        }
    }

    #[inline]
    pub fn transfer_path(&self, peer: Rank) -> Option<TransferPath> {
        let fabric = match &self.channels.get(peer)?.route {
            Route::Direct(direct) => return direct.path,
            Route::Reliable(peer) => peer.active.as_ref().map_or(peer.paths[0], |link| link.fabric),
            _ => return None,
        };
        TransferPath::on(fabric, &self.shared.fabrics[fabric])
    }

    /// Starts a job on the fabric that [`Links::transfer_path`] has just given.
    ///
    /// # Safety
    /// The local memory must stay registered, valid and otherwise unused until
    /// [`Links::next_ended`] returns the job. That of a write must not change until the peer has
    /// answered a later frame.
    #[inline]
    pub unsafe fn transfer(&mut self, journal: &mut Journal, peer: Rank, job: Job) {
        if let Some(Channel { route: Route::Direct(direct), .. }) = self.channels.get_mut(peer) {
            let fabric = &mut self.shared.fabrics[direct.fabric];
            if direct.transfers.is_empty()
                // SAFETY: the caller's promise.
                && unsafe { fabric.transfer_at_once(peer, job.transfer, job.label(0)) }
            {
                let (request, len) = (job.request, job.transfer.len);
                return self.shared.ended.push_back(Ended { request, moved: len, len });
            }
            direct.transfers.push(job);
            direct.pump(peer, fabric);
        } else {
            self.with_reliable(journal, peer, |peer, cx| {
                peer.transfers.push(job);
                peer.pump(cx);
            });
        }
    }

    /// Whether room to send to `peer` appears with no event to announce it.
    pub fn is_direct(&self, peer: Rank) -> bool {
        matches!(self.channels.get(peer), Some(Channel { route: Route::Direct(_), .. }))
    }
}
