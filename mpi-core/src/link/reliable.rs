//! A peer on fabrics that can fail. Its frames arrive exactly once and in order, over any number
//! of links. This file is the data path; `setup.rs`, `recovery.rs` and `watchdog.rs` do the rest.

use super::Shared;
use super::credits::{Arrival, Credits};
use super::datagram::Datagrams;
use super::header::{FULL_PROBE, HEADER, Header, NUDGE, NUMBERED, SMALL_PROBE, UPDATE};
use super::recovery::Outage;
use super::retransmit::{RetransmitQueue, Unacknowledged};
use super::rings::{LONGEST_STAGED, RingLink};
use super::route::Way;
use super::send_queue::{Purpose, SendQueue};
use super::sequence::{Epoch, Sequence};
use super::setup::Setup;
use super::transfers::Transfers;
use super::watchdog::{Proof, Watchdog};
use crate::config::Config;
use crate::event::Cause;
use crate::journal::Journal;
use crate::planted::planted;
use crate::time::Instant;
use fabric_trait::hint::out_of_line;
use fabric_trait::{Fabric, Label, LinkError, Outgoing, Rank, Step, WorkId};
use smallvec::SmallVec;
use std::collections::VecDeque;

/// A peer that runs short of credit so often between two ticks is sending a stream.
const BUSY_AFTER: u8 = 3;

/// One queue pair or connection, or one peer's use of the queue pair for datagrams.
pub(super) struct Link {
    pub fabric: usize,
    pub epoch: Epoch,
    pub mtu: u32,
    pub queue: SendQueue,
    pub ring: RingLink,
    /// The port of the peer's end.
    pub far_port: u8,
    /// The longest post.
    pub longest: usize,
    pub datagrams: Option<Box<Datagrams>>,
    /// Whether the peer is listed in [`Shared::blocked`].
    pub is_blocked: bool,
}

impl Link {
    pub fn way(&self) -> Way {
        Way { fabric: self.fabric, far_port: self.far_port }
    }

    #[cold]
    fn block(&mut self, peer: Rank, blocked: &mut VecDeque<Rank>) {
        if !std::mem::replace(&mut self.is_blocked, true) {
            blocked.push_back(peer);
        }
    }

    /// Posts a frame, if there is room. A short one is put together here, so that it goes inline.
    #[inline(always)]
    pub fn post<F: Fabric, const N: usize>(
        &mut self,
        cx: &mut Cx<F>,
        (peer, label): (Rank, Label),
        (header, head, payload): (Header, &[u64; N], &[u8]),
        in_flight: u32,
    ) -> bool {
        let purpose = if header.kind == NUDGE { Purpose::Nudge } else { Purpose::Room };
        if !self.queue.has_room(purpose) {
            return false;
        }
        let Shared { staging, fabrics, blocked, .. } = cx.shared;
        let (words, len) = (HEADER / 8 + N, HEADER + 8 * N + payload.len());
        bytemuck::bytes_of_mut(staging)[..HEADER].copy_from_slice(bytemuck::bytes_of(&header));
        staging[HEADER / 8..words].copy_from_slice(head);
        let frame = if len <= LONGEST_STAGED {
            fabric_trait::bytes::copy(
                payload,
                &mut bytemuck::bytes_of_mut(staging)[8 * words..len],
            );
            self.ring.frame(staging, len, header, in_flight)
        } else if len <= self.longest {
            Outgoing::new(&staging[..words], payload)
        } else {
            return false;
        };
        let work = self.queue.work(purpose, label);
        if fabrics[self.fabric].send(peer, frame, work).is_err() {
            self.block(peer, blocked);
            return false;
        }
        self.queue.mark_posted(purpose, work);
        cx.journal.counters.ring_writes += u64::from(frame.place.is_some());
        true
    }

    /// Posts a frame that needs no credit, and that tells the peer of its own.
    pub fn post_unnumbered<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        to: (Rank, Label),
        (sent, received, window): (&RetransmitQueue, &mut Credits, u32),
        kind: u16,
        body: &[u8],
    ) -> bool {
        let header = header(kind, self, sent, received, window, &cx.shared.config);
        let is_posted = self.post(cx, to, (header, &[], body), 0);
        if is_posted {
            received.mark_told(window);
        }
        is_posted
    }
}

/// What every step of a reliable peer may use.
pub(super) struct Cx<'a, F> {
    pub shared: &'a mut Shared<F>,
    pub journal: &'a mut Journal,
}

impl<F> Cx<'_, F> {
    /// For a call out of a fast path, so that only this copy need be in memory.
    #[inline(always)]
    pub fn again(&mut self) -> Cx<'_, F> {
        Cx { shared: self.shared, journal: self.journal }
    }
}

#[derive(Default)]
pub(super) struct Reliable {
    pub peer: Rank,
    /// The fabrics that reach the peer, the preferred one first.
    pub paths: SmallVec<[usize; 2]>,
    pub retransmit: RetransmitQueue,
    pub credits: Credits,
    /// The credit to grant. It grows while the peer uses it, up to its share among the busy ones.
    pub window: u32,
    /// How often it has run short of credit since a tick.
    pub shortages: (Instant, u8),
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
    /// The way and packet size of the last link that was proved.
    pub way: Way,
    pub mtu: u32,
    pub last_offered: Option<Way>,
    /// As the peer last said: its ports, and whether it has room for a connection.
    pub far_ports: u8,
    pub peer_may_connect: bool,
    /// Until a link is made, set-up messages take no relay: one has gone unanswered, start-up
    /// waits for the link, or the peer has called directly.
    pub is_called_directly: bool,
    /// The last tick at which it was in use.
    pub used_at: Instant,
    /// When the peer was last told so, on account of transfers.
    pub announced_at: Instant,
    /// How often it has earned a connection.
    pub promotions: u8,
    /// When a link that fell back next tries the preferred fabric.
    pub return_at: Instant,
    pub proof: Option<Proof>,
    /// The messages received, for the labels of updates.
    pub messages: u32,
    /// The updates posted since the last message.
    pub updates: u16,
}

impl Reliable {
    pub fn new<F: Fabric>(peer: Rank, paths: SmallVec<[usize; 2]>, shared: &Shared<F>) -> Self {
        let (config, fabric) = (&shared.config, paths[0]);
        let first = Sequence(config.first_sequence);
        Self {
            peer,
            paths,
            way: Way { fabric, far_port: 0 },
            mtu: u32::MAX,
            far_ports: 1,
            peer_may_connect: true,
            retransmit: RetransmitQueue::new(first),
            credits: Credits::new(first),
            window: shared.credit_share(fabric, config.size - 1),
            epoch: Epoch(config.first_epoch),
            ..Self::default()
        }
    }

    /// Whether anything here waits for the peer or the fabric.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.retransmit.unacknowledged() > 0
            || !self.transfers.is_empty()
            || self.proof.is_some()
            || self.active.as_ref().is_some_and(|link| link.queue.is_waiting())
    }

    /// Takes a frame, unless a window of them is unacknowledged. Where nothing waits before it, it
    /// is posted first and copied for retransmission afterwards.
    #[inline(never)]
    pub fn send<F: Fabric, const N: usize>(
        &mut self,
        mut cx: Cx<F>,
        head: &[u64; N],
        payload: &[u8],
        label: Label,
    ) -> bool {
        // The same code, compiled apart for a frame that goes inline.
        if HEADER + 8 * N + payload.len() <= LONGEST_STAGED {
            return self.post_and_keep(&mut cx, head, payload, label);
        }
        out_of_line(move || self.post_and_keep(&mut cx, head, payload, label))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post_and_keep<F: Fabric, const N: usize>(
        &mut self,
        cx: &mut Cx<F>,
        head: &[u64; N],
        payload: &[u8],
        label: Label,
    ) -> bool {
        if self.retransmit.unacknowledged() >= cx.shared.config.window {
            return false;
        }
        let is_posted = self.retransmit.is_all_posted()
            && self.retransmit.credits() > 0
            && self.active.as_mut().is_some_and(
                #[inline(always)]
                |link| {
                    let header = header(
                        NUMBERED,
                        link,
                        &self.retransmit,
                        &self.credits,
                        self.window,
                        &cx.shared.config,
                    );
                    link.post(
                        cx,
                        (self.peer, label),
                        (header, head, payload),
                        self.retransmit.in_flight(),
                    )
                },
            );
        self.keep(&mut cx.again(), label, Outgoing::new(head, payload), is_posted);
        true
    }

    #[inline(never)]
    fn keep<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        label: Label,
        frame: Outgoing<'_>,
        is_posted: bool,
    ) {
        self.retransmit.recycle(&mut cx.shared.spares);
        self.retransmit.keep(Unacknowledged { label, bytes: cx.shared.spares.copy_of(frame) });
        if is_posted { self.mark_posted(cx.journal) } else { self.pump(cx) }
    }

    fn mark_posted(&mut self, journal: &mut Journal) {
        journal.counters.frames_posted += 1;
        self.credits.mark_told(self.window);
        self.retransmit.mark_posted();
    }

    /// Posts whatever is due, as far as there is room and credit, or asks for a link.
    pub fn pump<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        self.retransmit.recycle(&mut cx.shared.spares);
        let Some(link) = &self.active else { return self.want_link(cx) };
        if self.credits.is_running_out() {
            let (now, busy) = (cx.shared.now, &mut cx.shared.busy_peers);
            self.shortages =
                (now, if self.shortages.0 == now { self.shortages.1.saturating_add(1) } else { 1 });
            busy[0] += u32::from(self.shortages.1 == BUSY_AFTER);
            let peers = busy[0].max(busy[1]);
            self.window =
                self.window.saturating_mul(2).min(cx.shared.credit_share(link.fabric, peers));
        }
        while let (Some(link), Some(frame)) = (&mut self.active, self.retransmit.due()) {
            let header = header(
                NUMBERED,
                link,
                &self.retransmit,
                &self.credits,
                self.window,
                &cx.shared.config,
            );
            let in_flight = self.retransmit.in_flight();
            let is_posted = match HEADER + frame.bytes.len() <= link.longest {
                true => {
                    link.post(cx, (self.peer, frame.label), (header, &[], &frame.bytes), in_flight)
                }
                false => link.post_in_parts(cx, self.peer, header, frame),
            };
            if !is_posted {
                break;
            }
            cx.journal.counters.frames_resent += u64::from(frame.label.attempt > 0);
            self.mark_posted(cx.journal);
        }
        if self.credits.is_urgent() || self.datagrams().is_some_and(|it| it.owes_request) {
            self.post_update(cx, UPDATE);
        }
        if !self.transfers.is_empty() {
            self.post_transfers(cx);
            self.announce_use(cx);
        }
    }

    pub fn datagrams(&self) -> Option<&Datagrams> {
        self.active.as_ref()?.datagrams.as_deref()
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
                return link.block(self.peer, &mut cx.shared.blocked);
            }
            link.queue.mark_posted(Purpose::Transfer, work);
            self.transfers.mark_posted(piece.len);
            cx.journal.counters.transfers_posted += 1;
            cx.shared.rings.yield_to_completions();
        }
    }

    /// Sends the acknowledgement and credit limit alone, if there is room. It needs no credit.
    pub fn post_update<F: Fabric>(&mut self, cx: &mut Cx<F>, kind: u16) {
        if planted!(cx.shared.config, UpdatesNeedCredit) && self.retransmit.credits() == 0 {
            return;
        }
        let request = self.datagrams().and_then(Datagrams::request).filter(|_| kind == UPDATE);
        let Some(link) = &mut self.active else { return };
        let label = Label { message: self.messages, step: Step::Update, attempt: self.updates };
        let rings = link.ring.update();
        let body = bytemuck::cast_slice(rings.as_slice());
        let state = (&self.retransmit, &mut self.credits, self.window);
        if link.post_unnumbered(cx, (self.peer, label), state, request.unwrap_or(kind), body) {
            link.datagrams.iter_mut().for_each(|it| it.owes_request &= request.is_none());
            self.updates = self.updates.saturating_add(1);
            cx.journal.counters.updates_posted += 1;
        }
    }

    /// If `body` is the peer's next frame, returns whether [`Reliable::pump`] is due on its
    /// release.
    #[inline(always)]
    pub fn on_frame<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        fabric: usize,
        bytes: &[u8; HEADER],
        body: &[u8],
    ) -> Option<bool> {
        let header: Header = bytemuck::pod_read_unaligned(bytes);
        // The fast path: the next frame, on a link that is well.
        let config = &cx.shared.config;
        if let Some(link) = &mut self.active
            && link.fabric == fabric
            && header.kind == NUMBERED
            && header.epoch == link.epoch
            && (self.credits.expects(header.sequence) || planted!(config, FastPathIgnoresGap))
            && self.outage.is_none()
        {
            if self.retransmit.update(header.acknowledged, header.limit, config) {
                self.watchdog.on_progress();
            }
            self.credits.take_expected();
            if link.ring.has_earned_one(body.len()) {
                fabric_trait::hint::unlikely();
                self.offer_ring(&mut cx.again());
            }
            return Some(self.credits.is_urgent() | !self.retransmit.is_all_posted());
        }
        fabric_trait::hint::unlikely();
        self.on_other_frame(&mut cx.again(), fabric, bytes, body).then_some(true)
    }

    #[inline(never)]
    fn on_other_frame<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        fabric: usize,
        header: &[u8; HEADER],
        body: &[u8],
    ) -> bool {
        let header: Header = bytemuck::pod_read_unaligned(header);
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
            if repeats && !on_active { self.retransmit.oldest() } else { header.acknowledged };
        if self.retransmit.update(acknowledged, header.limit, config) && on_active {
            self.on_progress(cx);
        }
        if matches!(header.kind, SMALL_PROBE | FULL_PROBE) {
            if !on_active {
                self.on_probe(cx, header.kind);
            } else if self.datagrams().is_some() {
                // The follower may have missed the frame that told it that the link is active.
                self.credits.ask();
            }
            return false;
        }
        if !on_active {
            self.activate(cx);
        }
        let arrival = match header.kind {
            NUMBERED => self.credits.arrive(header.sequence, &cx.shared.config),
            kind if !matches!(kind, UPDATE | NUDGE) => {
                self.on_datagram(cx, header, body);
                return false;
            }
            _ if self.credits.has_missed(header.sequence) => Arrival::AfterGap,
            kind => {
                if kind == NUDGE {
                    self.credits.ask();
                }
                self.hear_of_rings(cx, body);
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
            Arrival::AfterGap if self.datagrams().is_some() => self.on_datagram_gap(header.kind),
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
            self.retransmit.free_before(self.retransmit.next());
        }
        cx.journal.counters.lost_completions += u64::from(retired.lost);
        for _ in 0..retired.transfers {
            self.transfers.confirm(&mut cx.shared.ended);
        }
        if is_active && retired.transfers > 0 {
            self.on_progress(cx);
        } else if is_active && retired.progress && self.retransmit.unacknowledged() == 0 {
            self.watchdog.reassure();
        }
    }
}

#[inline(always)]
fn header(
    kind: u16,
    link: &Link,
    sent: &RetransmitQueue,
    received: &Credits,
    window: u32,
    config: &Config,
) -> Header {
    let (acknowledged, limit) = received.to_tell(window, config);
    Header { kind, epoch: link.epoch, sequence: sent.next(), acknowledged, limit }
}
