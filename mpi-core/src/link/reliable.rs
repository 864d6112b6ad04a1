//! A peer on fabrics that can fail. Its frames arrive exactly once and in order, over any number
//! of links. This file is the data path; `setup.rs`, `recovery.rs` and `watchdog.rs` do the rest.

use super::Shared;
use super::credits::{Arrival, Credits};
use super::express::Afterwards;
use super::header::{FULL_PROBE, HEADER, Header, NUDGE, NUMBERED, SMALL_PROBE, UPDATE};
use super::recovery::Outage;
use super::replay::{Kept, Replay};
use super::send_queue::{Purpose, SendQueue};
use super::sequence::{Epoch, Sequence};
use super::setup::Setup;
use super::transfers::Transfers;
use super::watchdog::{Proof, Watchdog};
use crate::journal::{Cause, Journal};
use crate::planted::planted;
use crate::{Config, Instant};
use fabric_trait::{Fabric, Label, LinkError, Rank, Step, WorkId};
use smallvec::SmallVec;

/// One queue pair or connection.
pub(super) struct Link {
    pub fabric: usize,
    pub epoch: Epoch,
    pub mtu: u32,
    pub queue: SendQueue,
    /// What most of its frames need.
    pub afterwards: Afterwards,
}

/// What every step of a reliable peer may use.
pub(super) struct Cx<'a, F> {
    pub shared: &'a mut Shared<F>,
    pub journal: &'a mut Journal,
}

pub(super) struct Reliable {
    pub peer: Rank,
    /// The fabrics that reach the peer, the preferred one first.
    pub paths: SmallVec<[usize; 2]>,
    pub replay: Replay,
    pub credits: Credits,
    /// The credit to grant, as of the last pump.
    pub window: u32,
    pub transfers: Transfers,
    /// The link that carries traffic.
    pub active: Option<Link>,
    /// The link that is being made, which may be beside an active one on another fabric.
    pub setup: Setup,
    /// The newest that either end has used.
    pub epoch: Epoch,
    pub outage: Option<Box<Outage>>,
    pub watchdog: Watchdog,
    pub was_linked: bool,
    pub told_of_fallback: bool,
    /// The fabric of the leader's last offer.
    pub last_offered: Option<usize>,
    /// When a link that fell back next tries the preferred fabric.
    pub return_at: Instant,
    pub proof: Option<Proof>,
    /// The messages received, for the labels of updates.
    pub messages: u32,
    /// The updates posted since the last message.
    pub updates: u16,
}

impl Reliable {
    pub fn new(peer: Rank, paths: SmallVec<[usize; 2]>, config: &Config) -> Self {
        let first = Sequence(config.first_sequence);
        Self {
            peer,
            paths,
            replay: Replay::new(first),
            credits: Credits::new(first),
            window: 1,
            transfers: Transfers::default(),
            active: None,
            setup: Setup::Idle,
            epoch: Epoch(config.first_epoch),
            outage: None,
            watchdog: Watchdog::default(),
            was_linked: false,
            told_of_fallback: false,
            last_offered: None,
            return_at: Instant(0),
            proof: None,
            messages: 0,
            updates: 0,
        }
    }

    /// Whether anything here waits for the peer or the fabric.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.replay.unacknowledged() > 0
            || !self.transfers.is_empty()
            || self.proof.is_some()
            || self.active.as_ref().is_some_and(|link| link.queue.is_waiting())
    }

    pub fn send<F: Fabric>(&mut self, cx: &mut Cx<F>, frame: Kept) {
        self.replay.keep(frame);
        self.pump(cx);
    }

    /// Posts whatever is due, as far as there is room and credit, or asks for a link.
    pub fn pump<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        self.replay.recycle(&mut cx.shared.spares);
        let Some(link) = &mut self.active else {
            return self.want_link(cx);
        };
        self.window = cx.shared.window(link.fabric);
        let fabric = &mut cx.shared.fabrics[link.fabric];
        while let Some(frame) = self.replay.due()
            && link.queue.has_room(Purpose::Room)
            && let Ok(slot) = fabric.reserve(self.peer, HEADER + frame.bytes.len())
        {
            let (acknowledged, limit) = self.credits.tell(self.window, &cx.shared.config);
            let sequence = self.replay.next();
            let header =
                Header { kind: NUMBERED, epoch: link.epoch, sequence, acknowledged, limit };
            slot[..HEADER].copy_from_slice(bytemuck::bytes_of(&header));
            slot[HEADER..].copy_from_slice(&frame.bytes);
            let work = link.queue.work(Purpose::Room, frame.label);
            fabric.post(self.peer, HEADER + frame.bytes.len(), work);
            link.queue.mark_posted(Purpose::Room, work);
            cx.journal.counters.frames_posted += 1;
            cx.journal.counters.frames_resent += u64::from(frame.label.attempt > 0);
            self.replay.mark_posted();
        }
        if self.credits.is_urgent() {
            self.post_update(cx, UPDATE);
        }
        if !self.transfers.is_empty() {
            self.post_transfers(cx);
        }
    }

    fn post_transfers<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let Some(link) = &mut self.active else { return };
        let fabric = &mut cx.shared.fabrics[link.fabric];
        let most = fabric.profile().max_transfer.min(cx.shared.config.transfer_chunk).max(1);
        while link.queue.has_room(Purpose::Transfer)
            && let Some((piece, label)) = self.transfers.due(most)
        {
            let work = link.queue.work(Purpose::Transfer, label);
            // SAFETY: `Links::transfer`'s caller keeps the memory until the job has ended, and a
            // job ends only once its pieces have completed or their link is closed.
            if unsafe { fabric.transfer(self.peer, piece, work) }.is_err() {
                return;
            }
            link.queue.mark_posted(Purpose::Transfer, work);
            self.transfers.mark_posted(piece.len);
            cx.journal.counters.transfers_posted += 1;
        }
    }

    /// Sends the acknowledgement and credit limit alone, if there is room. It needs no credit.
    pub fn post_update<F: Fabric>(&mut self, cx: &mut Cx<F>, kind: u16) {
        if planted!(cx.shared.config, UpdatesNeedCredit) && self.replay.credits() == 0 {
            return;
        }
        let Some(mut link) = self.active.take() else { return };
        let label = Label { message: self.messages, step: Step::Update, attempt: self.updates };
        if self.post_unnumbered(cx, &mut link, kind, HEADER, label) {
            self.updates = self.updates.saturating_add(1);
            cx.journal.counters.updates_posted += 1;
        }
        self.active = Some(link);
    }

    pub fn post_unnumbered<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        link: &mut Link,
        kind: u16,
        len: usize,
        label: Label,
    ) -> bool {
        let purpose = if kind == NUDGE { Purpose::Nudge } else { Purpose::Room };
        let window = cx.shared.window(link.fabric);
        let fabric = &mut cx.shared.fabrics[link.fabric];
        if !link.queue.has_room(purpose) {
            return false;
        }
        let Ok(slot) = fabric.reserve(self.peer, len) else { return false };
        let (acknowledged, limit) = self.credits.tell(window, &cx.shared.config);
        let sequence = self.replay.next();
        let header = Header { kind, epoch: link.epoch, sequence, acknowledged, limit };
        slot[..HEADER].copy_from_slice(bytemuck::bytes_of(&header));
        slot[HEADER..].fill(0);
        let work = link.queue.work(purpose, label);
        fabric.post(self.peer, len, work);
        link.queue.mark_posted(purpose, work);
        true
    }

    /// Returns whether what follows the header is the peer's next frame.
    pub fn on_frame<F: Fabric>(&mut self, cx: &mut Cx<F>, fabric: usize, header: Header) -> bool {
        let config = &cx.shared.config;
        let any_epoch = planted!(config, StaleEpoch);
        let is_its_link =
            |link: &Link| link.fabric == fabric && (link.epoch == header.epoch || any_epoch);
        let on_active = self.active.as_ref().is_some_and(is_its_link);
        if !on_active && !self.setup.link().is_some_and(is_its_link) {
            cx.journal.counters.stale_dropped += 1;
            return false;
        }
        let repeats = planted!(config, KeepDuplicates);
        let acknowledged =
            if repeats && !on_active { self.replay.oldest() } else { header.acknowledged };
        if self.replay.update(acknowledged, header.limit, config) && on_active {
            self.on_progress(cx);
        }
        if matches!(header.kind, SMALL_PROBE | FULL_PROBE) {
            if !on_active {
                self.on_probe(cx, header.kind);
            }
            return false;
        }
        if !on_active {
            self.activate(cx);
        }
        let arrival = match header.kind {
            NUMBERED => self.credits.arrive(header.sequence, &cx.shared.config),
            _ if self.credits.has_missed(header.sequence) => Arrival::AfterGap,
            kind => {
                if kind == NUDGE {
                    self.credits.ask();
                }
                return false;
            }
        };
        match arrival {
            Arrival::InOrder => return true,
            Arrival::Duplicate if repeats => return true,
            Arrival::Duplicate => {
                cx.journal.counters.duplicates_dropped += 1;
                self.credits.ask();
            }
            Arrival::AfterGap => self.break_link(cx, Cause::LostCompletion),
        }
        false
    }

    pub fn on_completion<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        fabric: usize,
        id: WorkId,
        result: Result<(), LinkError>,
    ) {
        let any_epoch = planted!(cx.shared.config, StaleEpoch);
        let owns = |link: &&mut Link| link.fabric == fabric && (link.queue.owns(id) || any_epoch);
        let on_active = self.active.as_mut().filter(owns);
        let is_active = on_active.is_some();
        let Some(link) = on_active.or(self.setup.link_mut().filter(owns)) else {
            cx.journal.counters.stale_dropped += 1;
            return;
        };
        if let Err(error) = result {
            return self.on_error(cx, fabric, error);
        }
        let retired = link.queue.complete(id);
        if planted!(cx.shared.config, TrustCompletion) && is_active && link.queue.is_empty() {
            self.replay.free_before(self.replay.next());
        }
        cx.journal.counters.lost_completions += u64::from(retired.lost);
        for _ in 0..retired.transfers {
            self.transfers.confirm(&mut cx.shared.ended);
        }
        if is_active && retired.transfers > 0 {
            self.on_progress(cx);
        } else if is_active && retired.progress && self.replay.unacknowledged() == 0 {
            self.watchdog.reassure();
        }
    }
}
