//! Sets off the plan's faults, each in the part of the model where hardware would have it.

use super::conditions::Condition;
use super::queue_pair::{Doom, Hold, PairId, Ticket};
use super::{Due, Network};
use crate::Phase;
use crate::exchange::{End, Told, VERBS_QUEUE};
use crate::planner::Site;
use fabric_trait::fault::{Effect, Fault};
use fabric_trait::{FabricKind, Label, Rank, Step};

impl Network {
    pub(super) fn set_off_standing_faults(&mut self) {
        // A random one lies between rank 0's host and the next, if there is one.
        let far = self.placement.iter().position(|host| *host != self.placement[0]);
        let site = Site {
            from: Rank(far.unwrap_or(0) as u32),
            to: Rank(0),
            label: None,
            path: if far.is_some() { FabricKind::Verbs } else { FabricKind::Shm },
            phase: Phase::StartUp,
            starting_for: Some(0),
        };
        for fault in self.planner.at_start(site) {
            self.set_off(fault);
        }
    }

    /// Returns the one that waits for the post on the wire.
    #[inline(always)]
    pub(super) fn set_off_faults_at(
        &mut self,
        id: PairId,
        end: End,
        ticket: &mut Ticket,
    ) -> Option<Doom> {
        // The first port carries a post with the same label.
        if self.planner.is_spent() || end.is_second {
            return None;
        }
        let faults = self.faults_at(id.rank, end, ticket.work.label);
        if faults.is_empty() { None } else { self.set_off_on(id, ticket, faults) }
    }

    pub(super) fn faults_at(&mut self, from: Rank, end: End, label: Label) -> Vec<usize> {
        let mending = label.attempt > 0 && label.step != Step::Update;
        let phase = match self.nics[from.index()].phase {
            Phase::Running if mending => Phase::Recovery,
            phase => phase,
        };
        let starting_for = (self.starting > 0).then_some(self.now / 1000);
        let site =
            Site { from, to: end.peer, label: Some(label), path: end.path, phase, starting_for };
        self.planner.at_post(site)
    }

    #[cold]
    fn set_off_on(&mut self, id: PairId, ticket: &mut Ticket, faults: Vec<usize>) -> Option<Doom> {
        let mut doom = None;
        for fault in faults {
            let pair = self.pairs.get_mut(id).expect("the post is on an open link");
            let hold = |span: fabric_trait::fault::Span| Hold { fault, until: span.end(self.now) };
            match self.planner.plan()[fault].effect {
                Effect::RetryExceeded { delivered, both_told } => {
                    doom = Some(Doom::RetryExceeded { fault, delivered, both_told });
                }
                Effect::LostReceive => doom = Some(Doom::LostReceive { fault }),
                Effect::ConnectionReset => doom = Some(Doom::Reset { fault }),
                Effect::LostCompletion => ticket.loses_completion = Some(fault),
                Effect::LateCompletion { span } => pair.late = Some(hold(span)),
                Effect::CreditStarvation { span } => pair.starving = Some(hold(span)),
                _ => self.set_off(fault),
            }
        }
        doom
    }

    /// Sets off a fault that belongs to no one link.
    pub(super) fn set_off(&mut self, fault: usize) {
        let Fault { from, to, effect, .. } = self.planner.plan()[fault];
        let until = effect.span().map(|span| span.end(self.now));
        if let Some(until) = until {
            self.conditions.add(self.now, Condition { fault, from, to, effect, until });
        }
        match effect {
            Effect::FailedRegistration { count } => {
                return self.leave(from, Told::RefuseRegistrations { count, fault });
            }
            Effect::Overrun => self.overrun(from),
            Effect::PortFlap { .. } | Effect::PulledCable { .. } => {
                let host = self.host(from);
                let has_two =
                    self.machine.as_ref().map_or(self.hardware.spare_port, |it| it.cards > 1);
                let ports = 1 + u8::from(has_two && matches!(effect, Effect::PulledCable { .. }));
                self.tell_ports(host, ports, false);
                self.agenda.add(until.unwrap_or(u64::MAX), Due::PortUp { host, ports });
            }
            Effect::DeadRank => {
                self.retire(from);
                self.killed.push(from);
            }
            Effect::DeadHost => {}
            _ => return,
        }
        self.planner.fire(fault, self.now);
    }

    fn overrun(&mut self, rank: Rank) {
        let verbs = self.pairs.of(rank).filter(|pair| pair.end.queue() == VERBS_QUEUE);
        for number in verbs.map(|pair| pair.end.number).collect::<Vec<_>>() {
            self.silence(PairId { rank, number });
        }
        self.tell(rank, Told::Overrun);
    }

    /// Tells of the first `ports` of a host.
    #[cold]
    #[inline(never)]
    pub(super) fn tell_ports(&mut self, host: u32, ports: u8, up: bool) {
        for rank in (0..self.placement.len() as u32).map(Rank) {
            if self.host(rank) == host {
                (0..ports).for_each(|port| self.tell(rank, Told::Port { port, up }));
            }
        }
    }
}
