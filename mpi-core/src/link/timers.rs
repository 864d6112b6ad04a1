//! The peers that have something outstanding: their timers, and flushing them at the end.

use super::header::NUDGE;
use super::reliable::{Cx, Reliable};
use super::{Channel, Links, Route};
use crate::journal::Journal;
use crate::time::Instant;
use fabric_trait::Fabric;

/// More peers than this are gone through once between two ticks, and not before every sleep.
const FEW_PEERS: usize = 32;

impl<F: Fabric> Links<F> {
    pub fn now(&self) -> Instant {
        self.shared.now
    }

    /// When whatever waits for the next tick is to get it.
    #[inline]
    pub fn soon(&self) -> Instant {
        self.soon
    }

    pub fn tick(&mut self, journal: &mut Journal, now: Instant) {
        (self.shared.now, self.soon) = (now, now + self.shared.config.ack_delay);
        self.shared.busy_peers = [0, self.shared.busy_peers[0]];
        self.tick_rings(journal);
        (self.soonest_timer, self.are_timers_started) = (Instant::NEVER, false);
        let Self { watched, channels, shared, soonest_timer, .. } = self;
        watched.retain(|&peer| {
            let Some(channel) = channels.get_mut(peer) else { return false };
            let Route::Reliable(peer) = &mut channel.route else { return false };
            peer.tick(&mut Cx { shared, journal });
            *soonest_timer = peer.soonest_timer().min(*soonest_timer);
            channel.watched = peer.deadline(&shared.config, now) != Instant::NEVER;
            channel.watched
        });

        self.promote_deserving(journal);
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.waits_for_tick() {
            return self.soon.min(self.soonest_timer);
        }
        let deadlines = self.watched_peers().map(|it| it.deadline(&self.shared.config, self.soon));
        deadlines.fold(self.shared.rings.deadline(self.soon, &self.shared.config), Instant::min)
    }

    /// Returns the [`Links::deadline`] that follows.
    #[inline]
    pub fn start_timers(&mut self, now: Instant) -> Instant {
        if self.waits_for_tick() {
            return self.deadline();
        }
        self.are_timers_started = true;
        let mut deadline = self.shared.rings.deadline(self.soon, &self.shared.config);
        for &peer in &self.watched {
            if let Some(Channel { route: Route::Reliable(peer), .. }) = self.channels.get_mut(peer)
            {
                let (timer, due) = peer.start_timers(now, &self.shared.config, self.soon);
                (self.soonest_timer, deadline) = (timer.min(self.soonest_timer), due.min(deadline));
            }
        }
        deadline
    }

    #[inline]
    fn waits_for_tick(&self) -> bool {
        self.watched.len() > FEW_PEERS && self.are_timers_started
    }

    /// Whether a timer has run out, leaving aside what only waits for the next tick.
    #[inline]
    pub fn is_overdue(&self, now: Instant) -> bool {
        if now < self.soonest_timer {
            debug_assert!(!self.any_timer_is_over(now));
            return false;
        }
        self.any_timer_is_over(now)
    }

    #[inline(never)]
    fn any_timer_is_over(&self, now: Instant) -> bool {
        self.watched_peers().any(|peer| peer.timer(&self.shared.config) <= now)
    }

    #[inline]
    fn watched_peers(&self) -> impl Iterator<Item = &Reliable> {
        self.watched.iter().filter_map(|&peer| match &self.channels.get(peer)?.route {
            Route::Reliable(peer) => Some(&**peer),
            _ => None,
        })
    }

    /// From now on a link is made only where there is work for it. Acknowledgements are asked
    /// for, since no more traffic will come for them to ride on.
    pub fn leave(&mut self, journal: &mut Journal) {
        self.shared.leaving = true;
        for peer in self.watched.clone() {
            self.with_reliable(journal, peer, |peer, cx| {
                if peer.retransmit.unacknowledged() > 0 {
                    peer.post_update(cx, NUDGE);
                }
            });
        }
    }

    /// Whether everything sent has been acknowledged and has completed.
    pub fn is_flushed(&self) -> bool {
        self.local.is_empty() && !self.watched_peers().any(Reliable::has_work)
    }
}
