//! Watches for what no message will tell of: a dead launcher, a dead rank or a silent host.
//!
//! Each rank watches the next on its host, and each host's first rank that of the next host. A
//! connection that is refused or reset proves no death, since a firewall or a namespace does the
//! same. The kernel's table of processes does, and so does an orderly close by the rank's own end.

use std::sync::Arc;
use std::time::Duration;

use fabric_trait::{Rank, descriptor};
use mpi_core::report::{Report, Verdict};

use super::queues::{Overdue, Stage};
use crate::control::{ControlChannel, Failure, Health};
use crate::placement::Placement;
use crate::startup::address::EndpointAddress;
use crate::surroundings::program_threads;
use crate::uplink::{Uplink, print};
use crate::{AwakeClock, Settings, descriptors};

/// Lets the launcher, which knows the signal, be the one to report a death.
const DEATH_GRACE: Duration = Duration::from_secs(1);
/// Lets a farewell from another host arrive, though packets are lost.
const FAREWELL_GRACE: Duration = Duration::from_secs(10);
/// How long a rank may wait in MPI while it lacks a descriptor for a peer.
const SHORTAGE_GRACE: Duration = Duration::from_secs(10);
/// TCP takes 4 s to fail, so a dead host is named within 10 s.
const WARN_OF_NO_ANSWER_AFTER: Duration = Duration::from_secs(5);
const CHECK_THE_WAY: &str =
    "Check for a firewall between the hosts, or set KEEL_CONTROL_INTERFACE.";

/// A rank that this one watches. The times are those of the failure detector's clock.
struct Watched {
    rank: Rank,
    failing_since: Option<Duration>,
    gone_since: Option<Duration>,
    warned: bool,
}

pub(crate) struct FailureDetector {
    pub(super) uplink: Arc<Uplink>,
    placement: Placement,
    /// Each until it says farewell.
    watched: Vec<Watched>,
    watchers: Vec<Rank>,
    /// It then judges a rank that has gone, and no farewell is needed.
    under_keel_run: bool,
    clock: AwakeClock,
    short_since: Option<Duration>,
    path_deadline: Duration,
}

impl FailureDetector {
    pub fn new(uplink: Arc<Uplink>, placement: &Placement, settings: &Settings) -> Self {
        let leaders = placement.leaders().into_iter().map(|(leader, _)| leader).collect();
        let (mut watched, mut watchers) = (Vec::new(), Vec::new());
        for ring in [placement.neighbours_of(uplink.rank), leaders] {
            if let (Ok(place), len @ 2..) = (ring.binary_search(&uplink.rank), ring.len()) {
                let rank = ring[(place + 1) % len];
                watched.push(Watched {
                    rank,
                    failing_since: None,
                    gone_since: None,
                    warned: false,
                });
                watchers.push(ring[(place + len - 1) % len]);
            }
        }
        Self {
            under_keel_run: uplink.is_under_keel_run(),
            placement: placement.clone(),
            clock: AwakeClock::start(),
            short_since: None,
            path_deadline: settings.path_deadline,
            uplink,
            watched,
            watchers,
        }
    }

    /// The ranks that would take this one's leaving for a death.
    pub(super) fn watchers(&self) -> &[Rank] {
        if self.under_keel_run { &[] } else { &self.watchers }
    }

    pub(super) fn is_remote(&self, rank: Rank) -> bool {
        self.placement.host_of(rank) != self.placement.host_of(self.uplink.rank)
    }

    pub(super) fn on_farewell(&mut self, from: Rank) {
        self.watched.retain(|peer| peer.rank != from);
    }

    /// Every rank has reached `MPI_Finalize`, so any may leave.
    pub(super) fn on_release(&mut self) {
        self.watched.clear();
    }

    pub(super) fn check_launcher(&self) {
        if self.uplink.lifeline().is_some_and(|fd| descriptor::is_ready(fd, libc::POLLRDHUP)) {
            let summary = format!("the launcher has gone, so {} exits", self.uplink.who());
            print(&Report::new(Verdict::RankFailed, summary));
            self.uplink.abort(1);
        }
    }

    /// Ends the job if there is cause to. `waits` says whether the program waits in MPI.
    pub(super) fn look(&mut self, channel: &mut ControlChannel, stage: Stage, waits: bool) {
        let now = self.clock.read();
        // A program that computes may yet close some.
        let is_short = waits && channel.lacks_descriptors();
        self.short_since = is_short.then(|| self.short_since.unwrap_or(now));
        if self.short_since.is_some_and(|since| now - since > SHORTAGE_GRACE) {
            self.uplink.fail(&descriptors::exhausted(&self.uplink.who()));
        }
        // After `pthread_exit` in the main thread, Keel's alone may keep the process alive.
        // The link goes with that thread. Unlike the count, it takes no descriptor, such as 0.
        if std::fs::read_link("/proc/self/exe").is_err() && program_threads() == Some(0) {
            let summary = format!(
                "the last thread of {} exited without calling MPI_Finalize",
                self.uplink.who()
            );
            self.uplink.fail(&Report::new(Verdict::RankFailed, summary));
        }
        let mut watched = std::mem::take(&mut self.watched);
        watched.retain_mut(|peer| self.look_at(peer, channel.watch(peer.rank), stage, now));
        self.watched = watched;
    }

    /// Returns whether the rank is still to be watched.
    fn look_at(
        &self,
        peer: &mut Watched,
        health: Option<Health>,
        stage: Stage,
        now: Duration,
    ) -> bool {
        let is_remote = self.is_remote(peer.rank);
        let Some(health) = health.filter(|health| *health != Health::Alive) else {
            (peer.failing_since, peer.gone_since) = (None, None);
            return true;
        };
        let has_ended = self.has_ended(peer.rank);
        if !has_ended.unwrap_or(health == Health::Gone) {
            peer.gone_since = None;
            if let (true, Health::Failing(failure)) = (is_remote, health) {
                self.on_failure(peer, failure, now);
            }
            return true;
        }
        let may_owe_farewell = stage != Stage::Running && is_remote && !self.under_keel_run;
        let grace = if may_owe_farewell { FAREWELL_GRACE } else { DEATH_GRACE };
        if now < *peer.gone_since.get_or_insert(now) + grace {
            return true;
        }
        self.on_death(peer.rank, has_ended.is_some());
        false
    }

    /// What this host's kernel says of a rank's process, if it can say.
    fn has_ended(&self, rank: Rank) -> Option<bool> {
        if self.is_remote(rank) {
            return None;
        }
        EndpointAddress::fetch(&self.uplink, rank).ok()?.process?.has_ended()
    }

    /// Whether `peer` is proved to have closed its control channel.
    pub(super) fn has_left(&self, channel: &mut ControlChannel, peer: Rank) -> bool {
        match channel.watch(peer) {
            Some(Health::Gone) => true,
            Some(Health::Failing(_)) => self.has_ended(peer) == Some(true),
            Some(Health::Alive) | None => false,
        }
    }

    fn on_death(&self, peer: Rank, process_has_ended: bool) {
        if self.under_keel_run {
            // It sees only the processes that it started, and a script may outlive the program.
            let _ = self.uplink.ask(|launcher| {
                launcher.report_gone(peer);
                Ok(())
            });
            return;
        }
        let (who, peer) = (self.uplink.who(), self.name(peer));
        let summary = format!("{peer} ended without MPI_Finalize");
        let report = if process_has_ended {
            Report::new(Verdict::RankFailed, summary)
                .evidence(format!("{who} finds that its process has exited or called exec"))
        } else {
            Report::new(Verdict::RankFailed, summary + ", or closed Keel's descriptors")
                .evidence(format!("it closed its connection to {who}, and no longer listens"))
        };
        self.uplink
            .fail(&report.advice("The launcher's own message may give its exit status or signal."));
    }

    fn on_failure(&self, peer: &mut Watched, failure: Failure, now: Duration) {
        let Failure { refused, ever_reached, tried_at, attempts } = failure;
        let time = now - *peer.failing_since.get_or_insert(now);
        let is_fresh = tried_at.is_some_and(|at| at >= self.clock.resumed_at());
        let is_over = time >= self.path_deadline && is_fresh;
        let is_early = time < WARN_OF_NO_ANSWER_AFTER;
        if !is_over && (is_early || std::mem::replace(&mut peer.warned, true)) {
            return;
        }
        let (who, peer, seconds) = (self.uplink.who(), self.name(peer.rank), time.as_secs());
        let summary = match refused {
            true => format!("TCP from {who} to {peer} has been refused for {seconds} s"),
            false => format!("the host of {peer} has not answered {who} over TCP for {seconds} s"),
        };
        let mut report = match is_over {
            true => Report::new(Verdict::Unreachable, summary),
            false => Report::warning(summary),
        };
        report.evidence = attempts;
        if refused {
            report = report.evidence("a firewall refuses so, and so does a rank that has ended");
        }
        report = report.advice(match ever_reached && !refused {
            true => "Check that the host is up, and its cable and switch port.",
            false => CHECK_THE_WAY,
        });
        report = report.advice("KEEL_PATH_DEADLINE sets how long Keel waits.");
        if is_over {
            self.uplink.fail(&report);
        }
        self.uplink.tell(&report);
    }

    pub(super) fn on_overdue(&self, channel: &mut ControlChannel, overdue: Overdue) -> ! {
        let Overdue { peer, mut report } = overdue;
        report.evidence.extend(match channel.watch(peer) {
            Some(Health::Alive) => vec!["its host answers over TCP".to_owned()],
            Some(Health::Gone) => vec!["its host is up, and the rank has gone".to_owned()],
            Some(Health::Failing(failure)) => failure.attempts,
            None => Vec::new(),
        });
        self.uplink.fail(&report)
    }

    fn name(&self, rank: Rank) -> String {
        match EndpointAddress::fetch(&self.uplink, rank) {
            Ok(address) => format!("rank {rank} on {}", address.host),
            Err(_) => format!("rank {rank}"),
        }
    }
}
