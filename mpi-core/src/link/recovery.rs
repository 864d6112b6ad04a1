//! What follows a failure: tear down, try again, lower the MTU, fall back, or give the verdict.

use super::reliable::{Cx, Reliable};
use super::route::Way;
use super::setup::Setup;
use crate::config::Config;
use crate::event::{Cause, Event};
use crate::journal::{Incident, Path};
use crate::planted::planted;
use crate::recorder::Mishap;
use crate::time::Instant;
use fabric_trait::{Fabric, FabricError, LinkError};
use std::time::Duration;

const SMALLEST_MTU: u32 = 256;
const STALE_AFTER_ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);

/// The failures since work last made progress.
#[derive(Default)]
pub(super) struct Outage {
    pub fabric: usize,
    pub cause: Cause,
    refusal: Option<(FabricError, Instant)>,
    there: String,
    described_at: Instant,
    /// When the peer last said anything of the link on the control channel.
    pub heard_at: Option<Instant>,
    pub began: Instant,
    last_failure: Instant,
    failures: u32,
    /// Those of the fabric after which there is none to fall back to.
    last_resort_failures: u32,
    /// Time spent on attempts that failed. It leaves out waits for a peer that does not answer
    /// on the control channel, so that a rank held in a debugger is never unreachable.
    failed_for: Duration,
    /// Attempts in a row on which only the small probe passed.
    small_only: u32,
    /// The packet size that first failed, and the one to try now.
    pub lowered_mtu: Option<(u32, u32)>,
    judged: bool,
}

impl Reliable {
    pub fn on_error<F: Fabric>(&mut self, cx: &mut Cx<F>, fabric: usize, error: LinkError) {
        let on_active = self.active.as_ref().is_some_and(|link| link.fabric == fabric);
        if !on_active && self.setup.link().is_none_or(|link| link.fabric != fabric) {
            return;
        }
        match error {
            LinkError::RetryExceeded => cx.journal.counters.retry_exceeded += 1,
            LinkError::ReceiverNotReady => cx.journal.counters.receiver_not_ready += 1,
            _ => {}
        }
        if on_active {
            self.break_link(cx, Cause::Error(error));
        } else {
            self.fail_attempt(cx, Cause::Error(error));
        }
    }

    /// This end found the active link broken. The peer may see nothing, so it must be told.
    #[cold]
    pub fn break_link<F: Fabric>(&mut self, cx: &mut Cx<F>, cause: Cause) {
        cx.journal.counters.lost_completions += u64::from(cause == Cause::LostCompletion);
        self.give_up_active(cx, cause);
        // Peers close their links as they leave, and one that still needs this rank will ask.
        let is_wanted = self.has_work() || !cx.shared.leaving;
        if is_wanted && matches!(self.setup, Setup::Idle) {
            self.start_setup(cx, Some(cause));
        }
    }

    pub fn give_up_active<F: Fabric>(&mut self, cx: &mut Cx<F>, cause: Cause) {
        let epoch = self.active.as_ref().map_or(0, |link| link.epoch.0);
        let Some(fabric) = self.retire_active(cx) else { return };
        let kind = cx.shared.kind(fabric);
        cx.journal.record(Event::LinkDown { peer: self.peer, fabric: kind, cause });
        let unanswered = self.retransmit.oldest_label();
        let mishap = Mishap::LinkLost { cause, epoch, unanswered };
        cx.journal.note_mishap(self.peer, kind, mishap);
        let failed_before = self.outage.is_some();
        self.note_failure(cx, fabric, cause);
        if failed_before && self.leads(cx) && matches!(self.setup, Setup::Idle) {
            self.setup = Setup::BackingOff { until: None };
        }
    }

    /// Closing comes first, so that no late DMA can land in a buffer that is used again.
    pub fn retire_active<F: Fabric>(&mut self, cx: &mut Cx<F>) -> Option<usize> {
        let link = self.active.take()?;
        let fabric = link.fabric;
        cx.shared.usage[fabric].active -= 1;
        self.close(cx, link);
        while planted!(cx.shared.config, ReadNotRepeated) && self.transfers.is_moving() {
            self.transfers.confirm(&mut cx.shared.ended);
        }
        cx.journal.counters.transfers_repeated += self.transfers.rewind();
        Some(fabric)
    }

    /// The link being made did not prove itself.
    pub fn fail_attempt<F: Fabric>(&mut self, cx: &mut Cx<F>, cause: Cause) {
        let small_passed = matches!(self.setup, Setup::Probing { small_passed: true, .. });
        let Some(link) = self.setup.take_link() else { return };
        let (fabric, mtu) = (link.fabric, link.mtu);
        self.close(cx, link);
        if self.active.is_some() {
            self.return_at = cx.shared.now + cx.shared.config.return_interval;
        } else if !self.leads(cx) {
            self.start_setup(cx, Some(cause));
        } else {
            if let Some(outage) = &mut self.outage {
                outage.small_only = if small_passed { outage.small_only + 1 } else { 0 };
                // Once could be chance.
                if outage.small_only >= 2 && mtu > SMALLEST_MTU {
                    let first = outage.lowered_mtu.map_or(mtu, |(first, _)| first);
                    outage.lowered_mtu = Some((first, mtu / 2));
                    outage.failed_for = Duration::ZERO;
                }
            }
            let is_first = self.outage.is_none();
            let outage = self.note_failure(cx, fabric, cause);
            outage.small_only += u32::from(is_first && small_passed);
            self.setup = Setup::BackingOff { until: None };
        }
    }

    /// One end could not even make its side of the link.
    pub fn on_refusal<F: Fabric>(&mut self, cx: &mut Cx<F>, fabric: usize, error: FabricError) {
        if let Some(link) = self.setup.take_link() {
            self.close(cx, link);
        }
        if self.active.is_some() {
            self.return_at = cx.shared.now + cx.shared.config.return_interval;
        } else {
            let refusal = Some((error, cx.shared.now));
            // The verdict that this failure may bring is to rest on it.
            if let Some(outage) = &mut self.outage {
                outage.refusal.clone_from(&refusal);
                outage.small_only = if outage.fabric == fabric { 0 } else { outage.small_only };
            }
            self.note_failure(cx, fabric, Cause::Refused).refusal = refusal;
            self.setup = Setup::BackingOff { until: None };
        }
    }

    fn note_failure<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        fabric: usize,
        cause: Cause,
    ) -> &mut Outage {
        let (now, config) = (cx.shared.now, &cx.shared.config);
        let during_startup = self.proof.is_some();
        let kind = cx.shared.kind(fabric);
        let is_last_resort = self.paths.last().is_some_and(|&last| cx.shared.kind(last) == kind);
        let outage = self.outage.get_or_insert_with(|| {
            let (began, described_at, last_failure) = (now, now, now);
            Box::new(Outage {
                fabric,
                cause,
                began,
                described_at,
                last_failure,
                ..Outage::default()
            })
        });
        if matches!(outage.cause, Cause::Peer | Cause::Silence) && outage.fabric == fabric {
            outage.cause = cause;
        }
        let longest_attempt = config.probe_timeout + config.max_backoff;
        let gap = now - outage.last_failure;
        outage.failed_for += gap.min(longest_attempt);
        // One end was suspended or cut off, and a verdict must rest on what has failed since.
        if gap > STALE_AFTER_ATTEMPTS * (longest_attempt + config.control_retry) {
            outage.last_resort_failures = 0;
        }
        outage.last_failure = now;
        outage.failures += 1;
        let deadline = if during_startup { config.startup_deadline } else { config.path_deadline };
        outage.last_resort_failures += u32::from(is_last_resort);
        // One failure proves nothing of a fabric: a rank that pauses spoils the attempt under way.
        let all_failed = is_last_resort && outage.last_resort_failures > 2;
        if outage.failed_for >= deadline && all_failed && !outage.judged {
            outage.judged = true;
            cx.journal.tell(Incident::Unreachable {
                path: outage.path(self.peer, &cx.shared.fabrics),
                cause: outage.cause,
                refusal: outage.refusal.clone().map(|(error, at)| (error, now - at)),
                lasted: now - outage.began,
                during_startup,
                small_packets_pass: outage.small_only > 0,
                last_heard: outage.heard_at.map(|at| now - at),
                described: now - outage.described_at,
                fallback: Some(kind).filter(|&it| it != cx.shared.kind(outage.fabric)),
            });
        }
        outage
    }

    pub fn note_far_end(&mut self, fabric: usize, there: Option<String>, now: Instant) {
        if let (Some(outage), Some(there)) = (&mut self.outage, there)
            && outage.fabric == fabric
        {
            (outage.there, outage.described_at) = (there, now);
        }
    }

    /// The way and MTU for the leader's next offer.
    pub fn next_attempt<F: Fabric>(&self, cx: &Cx<F>) -> (Way, u32) {
        let (config, ways) = (&cx.shared.config, self.ways(cx.shared));
        let Some(outage) = &self.outage else {
            let trusted = ways.iter().find(|way| !cx.shared.usage[way.fabric].is_suspect());
            return (trusted.copied().filter(|_| !self.was_linked).unwrap_or(self.way), self.mtu);
        };
        let is_dead = outage.failed_for >= config.fallback_after && outage.small_only == 0;
        let is_hopeless = outage.failed_for >= config.startup_deadline.min(config.path_deadline);
        let is_refused = outage.cause == Cause::Refused && outage.failures >= 2;
        let way = if is_dead || is_hopeless || is_refused {
            self.after_last_offered(&ways)
        } else if self.way.fabric == outage.fabric {
            self.way
        } else {
            Way { fabric: outage.fabric, far_port: 0 }
        };
        let lowered = outage.lowered_mtu.filter(|_| way.fabric == outage.fabric);
        (way, lowered.map_or(u32::MAX, |(_, mtu)| mtu))
    }

    fn after_last_offered(&self, ways: &[Way]) -> Way {
        let last = ways.iter().position(|&way| Some(way) == self.last_offered);
        ways[last.map_or(0, |last| (last + 1) % ways.len())]
    }

    /// Doubles with each failure, less a share that differs between pairs and attempts.
    pub fn backoff(&self, config: &Config) -> Duration {
        let failures = self.outage.as_ref().map_or(0, |outage| outage.failures);
        let full = (FIRST_BACKOFF * (1 << failures.min(16))).min(config.max_backoff);
        let mixed = (config.rank.0 ^ self.peer.0.rotate_left(11) ^ u32::from(self.epoch.0) << 22)
            .wrapping_mul(0x9e37_79b9);
        full - full * (mixed >> 24) / 512
    }

    /// The link being made has proved itself, and takes over the traffic.
    pub fn activate<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let Some(mut link) = self.setup.take_link() else { return };
        let returned = self.retire_active(cx).is_some();
        let (peer, fabric) = (self.peer, link.fabric);
        let profile = cx.shared.fabrics[fabric].profile();
        cx.journal.record(Event::LinkUp { peer, fabric: profile.kind, epoch: link.epoch.0 });
        let (has_failed, traffic) = (self.outage.is_some(), self.traffic());
        cx.journal.counters.reconnects += u64::from(self.was_linked && has_failed && !returned);
        cx.journal.counters.datagram_links += u64::from(link.datagrams.is_some());
        link.datagrams.iter_mut().for_each(|it| it.counted_from = traffic);
        cx.shared.usage[fabric].active += 1;
        cx.shared.usage[fabric].failures = 0;
        cx.shared.proved.extend(self.proof.take().map(|proof| proof.request));
        // A peer that was only suspected of needing the slower fabric is tried at once.
        let pause = if has_failed { cx.shared.config.return_interval } else { Duration::ZERO };
        (self.was_linked, self.return_at) = (true, cx.shared.now + pause);
        (self.way, self.mtu) = (link.way(), link.mtu);
        if !planted!(cx.shared.config, NoRetransmit) {
            self.retransmit.rewind();
        }
        self.transfers.keep_for(link.datagrams.is_none().then_some(self.way), &mut cx.shared.ended);
        self.watchdog.adopt(&link, profile, &cx.shared.config);
        (self.active, self.is_called_directly) = (Some(link), false);
        if returned && self.leads(cx) {
            self.tell_of_return(cx, profile.kind);
        }
        if !self.has_work() {
            self.on_progress(cx);
        }
    }

    /// The active link has done some work, which ends any outage.
    #[inline]
    pub fn on_progress<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        self.watchdog.on_progress();
        if let Some(outage) = self.outage.take() {
            self.tell_of_outage(cx, &outage);
        }
    }

    /// A busy link that fell back tries the preferred fabric now and then, beside itself.
    pub fn try_to_return<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        if let Some(link) = self.active.as_ref().filter(|link| link.fabric != self.paths[0])
            && cx.shared.kind(link.fabric) != cx.shared.kind(self.paths[0])
            && matches!(self.setup, Setup::Idle)
            && cx.shared.now >= self.return_at
            && !cx.shared.leaving
            && self.leads(cx)
        {
            let mut ways = self.ways(cx.shared);
            ways.retain(|way| way.fabric != link.fabric);
            self.offer(cx, self.after_last_offered(&ways), u32::MAX, false);
        }
    }
}

impl Outage {
    pub fn path<F: Fabric>(&self, peer: fabric_trait::Rank, fabrics: &[F]) -> Path {
        let end = &fabrics[self.fabric];
        Path { peer, fabric: end.profile().kind, here: end.describe(), there: self.there.clone() }
    }
}
