//! Ordered frames and transfers to every peer, over whichever fabric reaches it.
//!
//! Above this module nothing is lost, repeated or reordered, and no link has a name.

mod credits;
mod direct;
mod header;
mod recovery;
mod reliable;
mod replay;
mod send_queue;
mod sequence;
mod setup;
mod state;
mod transfers;
mod watchdog;

pub use setup::SetupMessage;
pub use state::{LinkPhase, LinkState};
pub(crate) use transfers::{Ended, Job};

use crate::journal::{Event, Incident, Journal};
use crate::time::earlier;
use crate::{Config, ControlMessage, Instant, RequestId};
use direct::Direct;
use fabric_trait::{Event as FabricEvent, Fabric, FabricKind, Label, PeerMap, Rank, Work, WorkId};
use header::{HEADER, Header};
use reliable::{Cx, Reliable};
use replay::{Kept, Spares};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::ptr::NonNull;

const LOCAL_FRAME_SIZE: usize = 16 << 10;
const LOCAL_FRAMES: usize = 64;

/// The way to one peer, chosen on first use.
enum Route {
    /// The rank itself.
    Local,
    Direct(Direct),
    Reliable(Box<Reliable>),
    /// Nothing reaches it, and the job is ending.
    None,
}

struct Channel {
    route: Route,
    /// The longest frame for the protocol above: the same on every fabric that reaches the peer.
    frame_size: usize,
    watched: bool,
}

/// What the peers have in common.
struct Shared<F> {
    config: Config,
    fabrics: Vec<F>,
    /// For each fabric: its open links, counting one for good where it is lossless.
    open_links: Vec<u32>,
    /// For each fabric: whether the last peer to try it had to fall back.
    suspect: Vec<bool>,
    /// As of the last tick.
    now: Instant,
    leaving: bool,
    spares: Spares,
    outbox: VecDeque<(Rank, ControlMessage)>,
    ended: VecDeque<Ended>,
    proved: Vec<RequestId>,
}

impl<F: Fabric> Shared<F> {
    /// The credit for one peer: its share of half the receive slots. Updates use the rest.
    fn window(&self, fabric: usize) -> u32 {
        let slots = self.fabrics[fabric].profile().receive_slots;
        (slots / 2 / self.open_links[fabric].max(1)).min(self.config.window).max(1)
    }
}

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
}

/// The fabric that transfers with a peer would use now.
#[derive(Clone, Copy)]
pub(crate) struct TransferPath {
    pub fabric: usize,
    pub kind: FabricKind,
    pub lossless: bool,
}

pub(crate) struct Links<F> {
    shared: Shared<F>,
    channels: PeerMap<Channel>,
    /// One bit for each fabric.
    lossless: u32,
    /// Peers that may have a timer running.
    watched: Vec<Rank>,
    local: VecDeque<Vec<u8>>,
    /// The fabric to poll first, so that a busy one starves no other.
    cursor: usize,
}

impl<F: Fabric> Links<F> {
    pub fn new(config: Config, fabrics: Vec<F>) -> Self {
        let open_links: Vec<_> = fabrics.iter().map(|end| end.profile().lossless.into()).collect();
        Self {
            lossless: open_links.iter().enumerate().map(|(at, is): (_, &u32)| is << at).sum(),
            shared: Shared {
                config,
                open_links,
                suspect: vec![false; fabrics.len()],
                fabrics,
                now: Instant(0),
                leaving: false,
                spares: Spares::default(),
                outbox: VecDeque::new(),
                ended: VecDeque::new(),
                proved: Vec::new(),
            },
            channels: PeerMap::default(),
            watched: Vec::new(),
            local: VecDeque::new(),
            cursor: 0,
        }
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    pub fn fabrics(&self) -> &[F] {
        &self.shared.fabrics
    }

    pub fn fabrics_mut(&mut self) -> &mut [F] {
        &mut self.shared.fabrics
    }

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
                        let direct =
                            Direct { fabric, transfers: Default::default(), refused: false };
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
        if let Some(Channel { route: Route::Direct(direct), .. }) = self.channels.get(to) {
            let fabric = &mut self.shared.fabrics[direct.fabric];
            let Ok(slot) = fabric.reserve(to, len) else { return false };
            fill(slot);
            fabric.post(to, len, Work { id: WorkId(0), signalled: false, label });
            return true;
        }
        let Some(mut bytes) = self.room_to_keep(to, len) else { return false };
        fill(&mut bytes);
        self.send_kept(journal, to, Kept { label, bytes });
        true
    }

    fn room_to_keep(&mut self, to: Rank, len: usize) -> Option<Vec<u8>> {
        let has_room = match &self.channels.get(to)?.route {
            Route::Local => self.local.len() < LOCAL_FRAMES,
            Route::Reliable(peer) => {
                peer.replay.unacknowledged() < self.shared.config.window.max(1)
            }
            Route::Direct(_) | Route::None => false,
        };
        has_room.then(|| self.shared.spares.take(len))
    }

    fn send_kept(&mut self, journal: &mut Journal, to: Rank, frame: Kept) {
        if to == self.shared.config.rank {
            self.local.push_back(frame.bytes);
        } else {
            self.with_reliable(journal, to, |peer, cx| peer.send(cx, frame));
        }
    }

    /// Runs `step` if `peer` is on fabrics that can fail, and keeps an eye on it afterwards.
    #[inline]
    fn with_reliable<T>(
        &mut self,
        journal: &mut Journal,
        peer: Rank,
        step: impl FnOnce(&mut Reliable, &mut Cx<F>) -> T,
    ) -> Option<T> {
        let channel = self.channels.get_mut(peer)?;
        let Route::Reliable(reliable) = &mut channel.route else { return None };
        if !std::mem::replace(&mut channel.watched, true) {
            self.watched.push(peer);
        }
        Some(step(reliable, &mut Cx { shared: &mut self.shared, journal }))
    }

    pub fn transfer_path(&self, peer: Rank) -> Option<TransferPath> {
        let fabric = match &self.channels.get(peer)?.route {
            Route::Direct(direct) if !direct.refused => direct.fabric,
            Route::Reliable(peer) => peer.active.as_ref().map_or(peer.paths[0], |link| link.fabric),
            _ => return None,
        };
        let profile = self.shared.fabrics[fabric].profile();
        let path = TransferPath { fabric, kind: profile.kind, lossless: profile.lossless };
        (profile.max_transfer > 0).then_some(path)
    }

    /// Starts a job on the fabric that [`Links::transfer_path`] has just given.
    ///
    /// # Safety
    /// The local memory must stay registered, valid and otherwise unused until
    /// [`Links::next_ended`] returns the job.
    pub unsafe fn transfer(&mut self, journal: &mut Journal, peer: Rank, job: Job) {
        if let Some(Channel { route: Route::Direct(direct), .. }) = self.channels.get_mut(peer) {
            direct.transfers.push(job);
            direct.pump(peer, &mut self.shared.fabrics[direct.fabric]);
        } else {
            self.with_reliable(journal, peer, |peer, cx| {
                peer.transfers.push(job);
                peer.pump(cx);
            });
        }
    }

    #[inline]
    pub fn has_results(&self) -> bool {
        !self.shared.ended.is_empty() || !self.shared.proved.is_empty()
    }

    pub fn next_ended(&mut self) -> Option<Ended> {
        self.shared.ended.pop_front()
    }

    pub fn next_proved(&mut self) -> Option<RequestId> {
        self.shared.proved.pop()
    }

    /// Has [`Links::next_proved`] return `request` once a link to `peer` has passed its probes.
    pub fn prove(&mut self, journal: &mut Journal, peer: Rank, request: RequestId) {
        self.route(journal, peer);
        let started = self.with_reliable(journal, peer, |peer, cx| {
            let is_needed = peer.active.is_none() && peer.proof.is_none();
            if is_needed {
                peer.proof = Some(request);
                peer.want_link(cx);
            }
            is_needed
        });
        if started != Some(true) {
            self.shared.proved.push(request);
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, journal: &mut Journal) -> Polled {
        if let Some(frame) = self.local.front() {
            let (from, bytes) = (self.shared.config.rank, NonNull::from(frame.as_slice()));
            return Polled::Frame { from, bytes, slot: Slot::Local };
        }
        let count = self.shared.fabrics.len();
        for _ in 0..count {
            let at = self.cursor;
            self.cursor = if at + 1 < count { at + 1 } else { 0 };
            if self.shared.open_links[at] == 0 {
                continue;
            }
            match self.shared.fabrics[at].poll() {
                None => {}
                Some(FabricEvent::Received { peer, frame }) if self.lossless >> at & 1 == 1 => {
                    return Polled::Frame { from: peer, bytes: frame.0, slot: Slot::Direct(at) };
                }
                Some(event) => return self.on_event(journal, at, event),
            }
        }
        Polled::Nothing
    }

    #[inline(never)]
    fn on_event(&mut self, journal: &mut Journal, fabric: usize, event: FabricEvent) -> Polled {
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

    /// Gives back a polled frame's slot, and only then returns the credit for it.
    #[inline(always)]
    pub fn release(&mut self, journal: &mut Journal, from: Rank, slot: Slot) {
        match slot {
            Slot::Direct(fabric) => self.shared.fabrics[fabric].release(),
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

    pub fn on_setup_message(&mut self, journal: &mut Journal, from: Rank, message: SetupMessage) {
        self.route(journal, from);
        self.with_reliable(journal, from, |peer, cx| peer.on_setup_message(cx, message));
    }

    pub fn send_control(&mut self, to: Rank, message: ControlMessage) {
        self.shared.outbox.push_back((to, message));
    }

    pub fn next_control(&mut self) -> Option<(Rank, ControlMessage)> {
        self.shared.outbox.pop_front()
    }

    #[inline]
    pub fn has_control(&self) -> bool {
        !self.shared.outbox.is_empty()
    }

    pub fn now(&self) -> Instant {
        self.shared.now
    }

    pub fn tick(&mut self, journal: &mut Journal, now: Instant) {
        self.shared.now = now;
        let Self { watched, channels, shared, .. } = self;
        watched.retain(|&peer| {
            let Some(channel) = channels.get_mut(peer) else { return false };
            let Route::Reliable(peer) = &mut channel.route else { return false };
            peer.tick(&mut Cx { shared, journal });
            channel.watched = peer.deadline(&shared.config, now).is_some();
            channel.watched
        });
    }

    pub fn deadline(&self) -> Option<Instant> {
        let soon = self.shared.now + self.shared.config.ack_delay;
        let deadlines = self.watched_peers().map(|peer| peer.deadline(&self.shared.config, soon));
        deadlines.fold(None, earlier)
    }

    fn watched_peers(&self) -> impl Iterator<Item = &Reliable> {
        self.watched.iter().filter_map(|&peer| match &self.channels.get(peer)?.route {
            Route::Reliable(peer) => Some(&**peer),
            _ => None,
        })
    }

    /// Whether room to send to `peer` appears with no event to announce it.
    pub fn is_direct(&self, peer: Rank) -> bool {
        matches!(self.channels.get(peer), Some(Channel { route: Route::Direct(_), .. }))
    }

    /// From now on a link is made only where there is work for it. Acknowledgements are asked
    /// for, since no more traffic will come for them to ride on.
    pub fn leave(&mut self, journal: &mut Journal) {
        self.shared.leaving = true;
        for peer in self.watched.clone() {
            self.with_reliable(journal, peer, |peer, cx| {
                if peer.replay.unacknowledged() > 0 {
                    peer.post_update(cx, header::NUDGE);
                }
            });
        }
    }

    /// Whether everything sent has been acknowledged and has completed.
    pub fn is_flushed(&self) -> bool {
        self.local.is_empty() && !self.watched_peers().any(Reliable::has_work)
    }
}
