//! The control channel: in order, slower than the fabrics, and open to faults of its own. It also
//! stands in for the kernel, which tells a rank that a peer has left or that a host is silent.

use super::{Due, Job, Ranks};
use crate::rank::turn::{Pause, World};
use fabric_sim::mix;
use fabric_trait::Rank;
use fabric_trait::fault::FaultKind;
use mpi_core::{Absence, ControlMessage, Inward, Name, Silence};
use mpi_runtime::Inbound;

const NEAR_LATENCY: u64 = 10_000;
const FAR_LATENCY: u64 = 40_000;
/// How long the progress thread takes to find that a peer has closed its connection.
const NOTICE_LEAVING: u64 = 200_000_000;

impl<R: Ranks> Job<'_, R> {
    /// Sends what `from` wrote in the turn that has just ended.
    #[inline(never)]
    pub(super) fn carry_control(&mut self, from: Rank) {
        let (world, timing) = (self.world_of(from).ranks.clone(), self.setup.schedule.timing);
        let mut control = std::mem::take(&mut self.output.control);
        for (to, message) in control.drain(..) {
            let clock = self.output.clock;
            let inbound = match world.contains(&to.0) {
                true => Inbound::Message(Rank(from.0 - world.start), message),
                false if self.watch(from, to) => {
                    Inbound::OtherJob(name(from), Inward::Message(message))
                }
                false => continue,
            };
            let Some(departs) = self.network.control_departs(from, to, clock) else { continue };
            let is_near = self.setup.host_of(from) == self.setup.host_of(to);
            let roll = mix(timing.key.into(), [from.0.into(), to.0.into(), clock]);
            let stretch = roll % (timing.post_spread.min(4) as u64 + 1);
            let latency = if is_near { NEAR_LATENCY } else { FAR_LATENCY } << stretch;
            let tail = self.control_tails.entry((from, to)).or_default();
            *tail = departs.saturating_add(latency).max(*tail);
            let at = *tail;
            self.post_control(at, to, inbound);
        }
        self.output.control = control;
    }

    /// Whoever writes to a process of another job watches it. Returns whether that one is there.
    #[cold]
    #[inline(never)]
    fn watch(&mut self, watcher: Rank, peer: Rank) -> bool {
        if self.actors.get(peer.index()).is_none_or(|it| it.pause == Pause::Finalized) {
            self.tell_of_absence(watcher, peer, Silence::Ended);
            return false;
        }
        if self.watches.insert((peer, watcher)) && self.network.is_cut_off(watcher, peer) {
            self.tell_of_absence(watcher, peer, Silence::Overdue);
        }
        true
    }

    /// `peer` has finalized.
    pub(super) fn tell_watchers(&mut self, peer: Rank) {
        let watches = self.watches.range((peer, Rank(0))..(Rank(peer.0 + 1), Rank(0)));
        for (_, watcher) in watches.copied().collect::<Vec<_>>() {
            self.tell_of_absence(watcher, peer, Silence::Ended);
        }
    }

    fn tell_of_absence(&mut self, watcher: Rank, peer: Rank, silence: Silence) {
        let (wait, evidence) = match silence {
            Silence::Overdue => {
                (self.setup.schedule.config.path_deadline.as_nanos() as u64, "its host is silent")
            }
            _ => (NOTICE_LEAVING, "it no longer listens"),
        };
        let absence = Inward::Absent(Absence { silence, evidence: vec![evidence.to_owned()] });
        let inbound = Inbound::OtherJob(name(peer), absence);
        self.post_control(self.network.now() + wait, watcher, inbound);
    }

    #[inline]
    pub(super) fn post_control(&mut self, at: u64, to: Rank, inbound: Inbound) {
        self.agenda.add(at, Due::Control(to, self.under_way.insert(inbound)));
    }

    #[inline(never)]
    pub(super) fn deliver_control(&mut self, to: Rank, key: usize) {
        let inbound = self.under_way.remove(key);
        let actor = &mut self.actors[to.index()];
        if actor.pause != Pause::Finalized {
            actor.inbox.push(inbound);
            self.bring_news(to);
        } else if let Inbound::Message(from, ControlMessage::Finalize(_)) = inbound {
            let at = self.network.now() + NOTICE_LEAVING;
            let world = self.world_of(to);
            let (from, left) = (Rank(world.ranks.start + from.0), Inbound::PeerLeft(world.own(to)));
            self.post_control(at, from, left);
        }
    }

    /// Each rank watches the next, so both sides of a cut find the other silent in the end.
    #[cold]
    #[inline(never)]
    pub(super) fn watch_for_dead_hosts(&mut self) {
        let fired = self.network.planner().fired();
        let fresh = &fired[std::mem::replace(&mut self.ledger.faults_seen, fired.len())..];
        if !fresh.iter().any(|fired| fired.fault.effect.kind() == FaultKind::DeadHost) {
            return;
        }
        self.worlds.clone().iter().for_each(|world| self.watch_hosts_of(world));
        for (peer, watcher) in self.watches.clone() {
            if self.network.is_cut_off(watcher, peer) {
                self.tell_of_absence(watcher, peer, Silence::Overdue);
            }
        }
    }

    pub(super) fn watch_hosts_of(&mut self, world: &World) {
        let at = self.network.now() + self.setup.schedule.config.path_deadline.as_nanos() as u64;
        for watcher in world.ranks.clone().map(Rank) {
            let next = Rank((world.own(watcher).0 + 1) % world.size());
            if self.network.is_cut_off(watcher, Rank(world.ranks.start + next.0)) {
                self.post_control(at, watcher, Inbound::HostLost(next));
            }
        }
    }
}

fn name(rank: Rank) -> Name {
    Name(rank.0.into())
}
