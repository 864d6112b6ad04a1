//! How jobs disconnect (MPI 5.0, section 11.10.4).
//!
//! A process is connected to a job while it holds a communicator with a member there, or has a
//! request under way on one. For each such communicator it has a partner in that job, and the
//! relation is mutual. In `MPI_Finalize` it asks leave of its partners and of whomever it has
//! exchanged frames with, before it enters its own job's barrier. So a job stays while any process
//! that is connected to it runs, and to such a process its end is a death. Nobody ends before each
//! partner has answered, so a partner that ends without a word has died, even in `MPI_Finalize`.

use super::{Action, Dynamic, Message};
use crate::communicator::{Communicator, Context};
use crate::journal::Incident;
use crate::report::{Report, Verdict};
use crate::time::Instant;
use fabric_trait::{Fabric, Rank};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A peer that has just disconnected may not have freed its communicator yet.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// What the driver has found of a process that it has been asked to reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    pub silence: Silence,
    pub evidence: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Silence {
    /// Calls are turned away, which a firewall may do too.
    Refuses,
    /// It has closed its connections, and no longer listens.
    Ended,
    /// Calls have failed for as long as a path may.
    Overdue,
}

#[derive(Default)]
pub(super) struct Disconnection {
    /// The communicators with a member in each job, by that job's first rank.
    ties: BTreeMap<Rank, Ties>,
    partners: BTreeSet<Rank>,
    /// Those that have had leave. Nothing more is taken from them.
    departed: FxHashSet<Rank>,
    leaving: Option<Leaving>,
}

#[derive(Default)]
struct Ties {
    communicators: Vec<(Context, Weak<Communicator>)>,
    sweep_at: usize,
}

struct Leaving {
    awaited: BTreeSet<Rank>,
    again: Instant,
    pause: Duration,
}

impl super::DynamicState {
    /// Whether another job keeps this rank in `MPI_Finalize`.
    pub fn awaits_leave(&self) -> bool {
        self.disconnection.leaving.as_ref().is_some_and(|it| !it.awaited.is_empty())
    }

    pub fn has_departed(&self, peer: Rank) -> bool {
        self.disconnection.departed.contains(&peer)
    }
}

impl<F: Fabric> Dynamic<'_, F> {
    /// Pairs this job's members of a new communicator off with those of each other job.
    pub(crate) fn on_communicator(&mut self, comm: &Arc<Communicator>) {
        let mut by_job = BTreeMap::<Rank, Vec<Rank>>::new();
        let (everyone, _) = comm.everyone();
        everyone.members().for_each(|it| by_job.entry(it.first_in_job()).or_default().push(it));
        let (ours, me) = (by_job.remove(&Rank(0)).unwrap_or_default(), self.p2p.config().rank);
        let Some(place) = ours.iter().position(|&it| it == me) else { return };
        for (job, theirs) in by_job {
            let pairs = ours.len().min(theirs.len());
            // One is enough to watch, since a death ends the whole of its job.
            self.send(theirs[place % pairs], Message::Connected);
            self.state
                .disconnection
                .partners
                .extend(theirs.iter().skip(place % pairs).step_by(pairs));
            let ties = self.state.disconnection.ties.entry(job).or_default();
            ties.communicators.push((comm.context(), Arc::downgrade(comm)));
            if ties.communicators.len() > ties.sweep_at {
                self.is_connected_to(job);
            }
        }
    }

    /// Also drops the ties to `peer`'s job that no longer hold.
    fn is_connected_to(&mut self, peer: Rank) -> bool {
        let (job, all) = (peer.first_in_job(), &mut self.state.disconnection.ties);
        let Some(Ties { communicators, sweep_at }) = all.get_mut(&job) else { return false };
        let mut in_use = None;
        communicators.retain(|(context, comm)| {
            let find = || self.p2p.contexts_in_use().collect::<FxHashSet<_>>();
            comm.strong_count() > 0 || in_use.get_or_insert_with(find).contains(context)
        });
        *sweep_at = 2 * communicators.len() + 16;
        !communicators.is_empty() || all.remove(&job).is_none()
    }

    /// For a rank in `MPI_Finalize` whose frames have all been taken. Returns whether it may go on.
    pub(crate) fn take_leave(&mut self) -> bool {
        if self.peers.is_open() && self.state.disconnection.leaving.is_none() {
            let met = self.p2p.peers().iter().map(|(rank, _)| rank);
            let mut awaited = self.state.disconnection.partners.clone();
            awaited.extend(met.filter(|&it| it.is_of_other_job() && !self.state.has_departed(it)));
            awaited.retain(|&it| self.peers.contains(it));
            let leaving = Leaving { awaited, again: Instant(0), pause: FIRST_PAUSE };
            self.state.disconnection.leaving = Some(leaving);
            self.want_tick();
        }
        !self.state.awaits_leave()
    }

    /// Returns when that is next needed.
    pub(super) fn repeat_leaving(&mut self, now: Instant) -> Instant {
        let leaving = self.state.disconnection.leaving.as_mut().filter(|it| !it.awaited.is_empty());
        let Some(Leaving { awaited, again, pause }) = leaving else { return Instant::NEVER };
        if now < *again {
            return *again;
        }
        let (next, awaited) = (now + *pause, awaited.clone());
        (*again, *pause) = (next, (*pause * 4).min(self.p2p.config().control_retry));
        awaited.into_iter().for_each(|peer| self.send(peer, Message::Leaving));
        next
    }

    pub(super) fn on_leaving(&mut self, from: Rank) {
        let is_done = self.state.disconnection.leaving.is_some() || !self.is_connected_to(from);
        if self.state.has_departed(from) || is_done && self.p2p.is_flushed_to(from) {
            self.send(from, Message::MayLeave);
            self.part_from(from, "the port's owner has called MPI_Finalize");
        }
    }

    pub(super) fn on_may_leave(&mut self, from: Rank) {
        if self.state.disconnection.leaving.is_some() {
            self.part_from(from, "");
            self.await_no_more(from);
        }
    }

    fn part_from(&mut self, peer: Rank, cause: &str) {
        self.fail_calls_to(peer, cause);
        let disconnection = &mut self.state.disconnection;
        disconnection.departed.insert(peer);
        if !disconnection.partners.contains(&peer) {
            self.await_no_more(peer);
        }
        self.state.ports.forget(peer);
        self.p2p.forget(peer);
    }

    fn await_no_more(&mut self, peer: Rank) {
        let disconnection = &mut self.state.disconnection;
        disconnection.partners.remove(&peer);
        disconnection.leaving.iter_mut().for_each(|leaving| _ = leaving.awaited.remove(&peer));
    }

    pub(crate) fn on_absence(&mut self, peer: Rank, Absence { silence, evidence }: Absence) {
        let cause = format!("the port's owner cannot be reached ({})", evidence.join("; "));
        let Disconnection { leaving, partners, .. } = &self.state.disconnection;
        let is_over =
            leaving.is_some() && !partners.contains(&peer) || self.state.has_departed(peer);
        if is_over || !self.is_connected_to(peer) {
            self.part_from(peer, &cause);
            self.await_no_more(peer);
            self.state.disconnection.departed.remove(&peer);
            self.peers.remove(peer);
            return self.queue(peer, Action::Forget);
        }
        self.fail_calls_to(peer, &cause);
        let me = self.p2p.config().rank;
        let mut report = match silence {
            Silence::Refuses => return,
            Silence::Ended => Report::new(
                Verdict::RankFailed,
                format!("rank {peer} ended while rank {me} was connected to it"),
            )
            .advice("That job's own output may say why.")
            .advice("After MPI_Comm_disconnect, either job may end alone."),
            Silence::Overdue => Report::new(
                Verdict::Unreachable,
                format!("rank {peer}, to which rank {me} is connected, does not answer over TCP"),
            )
            .advice("Check its host, and for a firewall.")
            .advice("KEEL_PATH_DEADLINE sets how long Keel waits."),
        };
        report.evidence = evidence;
        report.evidence.extend(self.peers.jobs().job_of(peer).map(|job| job.legend(peer)));
        self.p2p.journal_mut().tell(Incident::Diagnosed(report.into()));
    }
}
