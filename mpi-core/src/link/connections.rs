//! Which peers get a connection, where a rank may have only so many.
//!
//! The first to come get up to half of them. Later peers start on datagrams, and one that is busy
//! is promoted, in place of an idle one if need be. Frames are numbered for the peer and not for the
//! link, so either change is a reconnect that counts as no failure.

use super::reliable::{Cx, Reliable};
use super::sequence::Epoch;
use super::setup::{Setup, SetupMessage};
use super::{Links, Route, Shared};
use crate::journal::Journal;
use crate::planted::planted;
use fabric_trait::{Fabric, Rank};

const MOST_DOUBLINGS: u8 = 16;

/// How one fabric is used.
#[derive(Default)]
pub(super) struct Usage {
    /// The peers with a connected link that is open, where their number is bounded.
    pub connected: Vec<Rank>,
    /// The links that carry traffic.
    pub active: u32,
    /// The peers that have given it up since a link on it was last proved.
    pub failures: u32,
}

impl Usage {
    /// Whether the fault is likely at this end, so that it would fail a new peer too.
    pub fn is_suspect(&self) -> bool {
        self.failures >= 2 && self.active == 0
    }
}

impl<F: Fabric> Shared<F> {
    pub fn may_connect(&self, fabric: usize, is_promotion: bool) -> bool {
        self.fabrics[fabric].profile().most_connections.is_none_or(|most| {
            let suffices = self.config.size <= most.saturating_add(1);
            let allowed = if is_promotion || suffices { most } else { most / 2 };
            self.usage[fabric].connected.len() < allowed as usize
        })
    }
}

impl Reliable {
    /// The frames that have gone either way. It wraps.
    pub fn traffic(&self) -> u32 {
        self.retransmit.oldest().0.wrapping_add(self.credits.expected().0)
    }

    pub fn note_use<F>(&mut self, cx: &mut Cx<F>) {
        self.used_at = cx.shared.now;
        let (traffic, may_change) = (self.traffic(), self.is_settled() && self.leads(cx));
        let needed = u64::from(cx.shared.config.promote_after) << self.promotions;
        if let Some(datagrams) = self.active.as_mut().and_then(|link| link.datagrams.as_mut())
            && u64::from(traffic.wrapping_sub(datagrams.counted_from)) >= needed
            && may_change
            && !cx.shared.leaving
        {
            datagrams.counted_from = traffic;
            self.promotions = (self.promotions + 1).min(MOST_DOUBLINGS);
            cx.shared.deserving.push(self.peer);
        }
    }

    /// The peer does not see transfers, and would take their connection for an idle one.
    pub fn announce_use<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let Shared { now, config, fabrics, .. } = &*cx.shared;
        if *now > self.announced_at + config.idle_after / 2
            && fabrics[self.way.fabric].profile().most_connections.is_some()
        {
            self.announced_at = *now;
            self.credits.ask();
        }
    }

    fn is_settled(&self) -> bool {
        matches!(self.setup, Setup::Idle) && self.outage.is_none()
    }

    fn promote<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        if cx.shared.may_connect(self.way.fabric, true) {
            if planted!(cx.shared.config, PromotionDropsFrames) {
                self.retransmit.free_before(self.retransmit.next());
            }
            self.retire_active(cx);
            self.peer_may_connect = true;
            self.offer(cx, self.way, self.mtu, true);
        }
    }

    fn close_idle<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let Some(epoch) = self.active.as_ref().map(|link| link.epoch) else { return };
        self.retire_active(cx);
        // It is said only once, and a relay may be stopped.
        self.tell_by(cx, SetupMessage::Closed { epoch }, true);
        cx.journal.counters.idle_closes += 1;
    }

    /// What was on its way goes again on the next link.
    pub fn on_closed<F: Fabric>(&mut self, cx: &mut Cx<F>, epoch: Epoch) {
        if self.active.as_ref().is_some_and(|link| link.epoch == epoch) {
            if planted!(cx.shared.config, IdleCloseDropsFrames) {
                self.retransmit.free_before(self.retransmit.next());
            }
            self.retire_active(cx);
        } else if self.setup.link().is_some_and(|link| link.epoch == epoch)
            && let Some(link) = self.setup.take_link()
        {
            self.close(cx, link);
        }
        self.is_called_directly = false;
        self.pump(cx);
    }
}

impl<F: Fabric> Links<F> {
    pub(super) fn promote_deserving(&mut self, journal: &mut Journal) {
        while let Some(peer) = self.shared.deserving.pop() {
            if let Some(fabric) = self.with_reliable(journal, peer, |peer, _| peer.way.fabric) {
                self.make_room(journal, fabric);
                self.with_reliable(journal, peer, Reliable::promote);
            }
        }
    }

    /// Where no connection is free, closes the one that has been idle longest, if any is.
    pub(super) fn make_room(&mut self, journal: &mut Journal, fabric: usize) {
        if self.shared.may_connect(fabric, true) {
            return;
        }
        let Shared { usage, config, now, .. } = &self.shared;
        let idle_since = |&peer: &Rank| {
            let channel = self.channels.get(peer).filter(|channel| !channel.watched)?;
            let Route::Reliable(it) = &channel.route else { return None };
            let is_idle = it.is_settled() && !it.has_work() && !it.credits.is_owed();
            (is_idle && it.used_at + config.idle_after <= *now).then_some((it.used_at, peer))
        };
        if let Some((_, peer)) = usage[fabric].connected.iter().filter_map(idle_since).min() {
            self.with_reliable(journal, peer, Reliable::close_idle);
        }
    }
}
