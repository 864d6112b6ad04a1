//! The peers that have something outstanding: their timers, and flushing them at the end.

use super::header::NUDGE;
use super::reliable::{Cx, Reliable};
use super::{Links, Route};
use crate::Instant;
use crate::journal::Journal;
use crate::time::earlier;
use fabric_trait::Fabric;

impl<F: Fabric> Links<F> {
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

    /// Whether a timer has run out, leaving aside what only waits for the next tick.
    #[inline]
    pub fn is_overdue(&self, now: Instant) -> bool {
        self.watched_peers().any(|peer| peer.timer(&self.shared.config).is_some_and(|at| at <= now))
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
                if peer.replay.unacknowledged() > 0 {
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
