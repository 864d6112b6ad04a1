//! Notices silence: a NIC can lose a completion, or retry for ever, and say nothing.

use super::datagram;
use super::header::{NUDGE, UPDATE};
use super::reliable::{Cx, Link, Reliable};
use super::send_queue::Purpose;
use crate::config::Config;
use crate::event::Cause;
use crate::journal::Incident;
use crate::planted::planted;
use crate::time::Instant;
use fabric_trait::{Fabric, Profile};
use std::time::Duration;

/// The data path reads no clock. It leaves marks here, and ticks put the time to them.
#[derive(Default)]
pub(super) struct Watchdog {
    quiet_since: Option<Instant>,
    /// When it next acts, once it has been given the time.
    due: Instant,
    nudges: u32,
    /// Links given up for silence with no progress since. Each doubles the timeout, so that a
    /// path that is merely slow gets its work done.
    silences: u32,
    /// The active link's times: to the first nudge, at most between two, and to giving up.
    first_nudge: Duration,
    longest_pause: Duration,
    silence: Duration,
}

/// Lets the device give up first, since it can say why.
const AFTER_RETRIES: Duration = Duration::from_millis(1500);

impl Watchdog {
    pub fn reassure(&mut self) {
        self.quiet_since = None;
    }

    pub fn on_progress(&mut self) {
        self.quiet_since = None;
        self.silences = 0;
    }

    /// Starts afresh for a link that has become active.
    pub fn adopt(&mut self, link: &Link, profile: Profile, config: &Config) {
        let retrying = Duration::from_millis(profile.retry_millis.into());
        (self.first_nudge, self.longest_pause, self.silence) = match link.datagrams {
            Some(_) => (datagram::first_timeout(config), config.nudge_after, config.silence),
            None if retrying.is_zero() => (config.nudge_after, Duration::MAX, config.silence),
            None => {
                (config.nudge_after, Duration::MAX, config.silence.max(retrying + AFTER_RETRIES))
            }
        };
        self.reassure();
    }

    fn start(&mut self, now: Instant) {
        (self.quiet_since, self.nudges, self.due) = (Some(now), 0, now + self.first_nudge);
    }

    #[inline]
    fn timer(&self) -> Instant {
        Instant::or_never(self.quiet_since.map(|_| self.due))
    }

    fn gives_up_at(&self, since: Instant) -> Instant {
        since.after_doubled(self.silence, self.silences.min(2))
    }
}

/// Start-up's request, which completes once a link is proved.
pub(super) struct Proof {
    pub request: u32,
    pub overdue_at: Option<Instant>,
}

impl Reliable {
    pub fn tick<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        self.note_use(cx);
        self.watch(cx);
        self.watch_proof(cx);
        self.try_to_return(cx);
        self.tick_setup(cx);
        self.pump(cx);
        if self.credits.is_owed() {
            self.post_update(cx, UPDATE);
        }
    }

    /// A peer that is silent on the control channel fails no attempt, so start-up needs this bound.
    /// A link in the making is looked at often enough that it needs no deadline of its own.
    fn watch_proof<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let (now, lasted) = (cx.shared.now, cx.shared.config.proof_deadline);
        if let Some(proof) = &mut self.proof
            && now >= *proof.overdue_at.get_or_insert(now + lasted)
        {
            proof.overdue_at = Some(Instant::NEVER);
            cx.journal.tell(Incident::Unproved { peer: self.peer, lasted });
        }
    }

    /// Gives the time to what has just begun. Returns [`Reliable::soonest_timer`] and
    /// [`Reliable::deadline`].
    #[inline]
    pub fn start_timers(
        &mut self,
        now: Instant,
        config: &Config,
        soon: Instant,
    ) -> (Instant, Instant) {
        if self.watchdog.quiet_since.is_none() && self.is_watched(config) {
            self.watchdog.start(now);
        }
        let mut setup = self.setup.deadline();
        if setup == Instant::default() {
            self.start_setup_timers(now, config);
            setup = self.setup.deadline();
        }
        (self.watchdog.timer().min(setup), self.deadline_beside(setup, config, soon))
    }

    fn watch<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        if !self.is_watched(&cx.shared.config) {
            return self.watchdog.reassure();
        }
        let (now, starved) = (cx.shared.now, self.retransmit.is_starved());
        let Some(since) = self.watchdog.quiet_since else {
            return self.watchdog.start(now);
        };
        // A rank that was itself stopped has not asked yet, and asks before it gives up.
        if now >= self.watchdog.gives_up_at(since) && self.watchdog.nudges > 0 {
            self.watchdog.silences += 1;
            cx.journal.counters.silences += 1;
            let cause = match self.retransmit.unacknowledged() {
                _ if starved => Cause::Starved,
                0 if self.transfers.is_empty() => Cause::LostCompletion,
                _ => Cause::Silence,
            };
            self.break_link(cx, cause);
        } else if now >= self.watchdog.due {
            let (watchdog, mut since) = (&mut self.watchdog, since);
            if watchdog.nudges == 0 {
                cx.journal.counters.credit_starvations += u64::from(self.retransmit.credits() == 0);
                since = Instant(now.0 - watchdog.first_nudge.as_nanos() as u64);
            }
            (watchdog.quiet_since, watchdog.nudges) = (Some(since), watchdog.nudges + 1);
            let doubled = since.after_doubled(watchdog.first_nudge, watchdog.nudges.min(16));
            watchdog.due =
                doubled.min(now + watchdog.longest_pause).min(watchdog.gives_up_at(since));
            self.post_update(cx, NUDGE);
        }
    }

    /// `soon` is when whatever has no deadline yet should be looked at.
    #[inline]
    pub fn deadline(&self, config: &Config, soon: Instant) -> Instant {
        self.deadline_beside(self.setup.deadline(), config, soon)
    }

    #[inline(always)]
    fn deadline_beside(&self, setup: Instant, config: &Config, soon: Instant) -> Instant {
        let Some(link) = &self.active else {
            return if setup == Instant::NEVER && self.has_work() { soon } else { setup };
        };
        let watched = match self.watchdog.quiet_since {
            _ if !self.is_watched(config) => Instant::NEVER,
            Some(_) => self.watchdog.due,
            None => soon,
        };
        let unposted = self.credits.is_owed()
            || !self.retransmit.is_all_posted() && self.retransmit.credits() > 0
            || !self.transfers.is_empty() && self.transfers.due(1).is_some();
        // With the send queue full, it takes a completion to make room, and that is an event.
        let can_post = unposted && link.queue.has_room(Purpose::Room);
        setup.min(watched).min(if can_post { soon } else { Instant::NEVER })
    }

    /// The deadline that has been given a time.
    pub fn timer(&self, config: &Config) -> Instant {
        if self.is_watched(config) { self.soonest_timer() } else { self.setup.deadline() }
    }

    /// No new work makes [`Reliable::timer`] earlier than this.
    #[inline]
    pub fn soonest_timer(&self) -> Instant {
        self.watchdog.timer().min(self.setup.deadline())
    }

    #[inline]
    fn is_watched(&self, config: &Config) -> bool {
        self.active.is_some() && self.has_work() && !planted!(config, NoWatchdog)
    }
}
