//! Watches for what no message will announce: a dead launcher, a dead rank or a silent host.
//!
//! Each rank watches the next, so every rank and every host has a watcher.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict};

use super::mailroom::{Overdue, Stage};
use crate::control::{Health, Switchboard};
use crate::placement::Placement;
use crate::startup::card::Card;
use crate::uplink::{Uplink, print};
use crate::{Settings, descriptors};

/// Lets the launcher, which knows the signal, be the one to report a death.
const DEATH_GRACE: Duration = Duration::from_secs(1);
/// Lets a farewell from another host arrive, though packets are lost.
const FAREWELL_GRACE: Duration = Duration::from_secs(10);
/// How long a peer may stay out of reach for want of a descriptor.
const SHORTAGE_GRACE: Duration = Duration::from_secs(10);
const WARN_OF_NO_ANSWER_AFTER: Duration = Duration::from_secs(5);
const CHECK_THE_WAY: &str =
    "Check for a firewall between the hosts, or set KEEL_CONTROL_INTERFACE.";

pub(crate) struct Lookout {
    pub(super) uplink: Arc<Uplink>,
    /// The rank that this one watches, until it says farewell.
    ward: Option<Rank>,
    ward_is_remote: bool,
    /// It then judges a ward that has gone, and no farewell is needed.
    under_keel_run: bool,
    gone_since: Option<Instant>,
    warned_of_no_answer: bool,
    startup_deadline: Duration,
    path_deadline: Duration,
}

impl Lookout {
    pub fn new(uplink: Arc<Uplink>, placement: &Placement, settings: &Settings) -> Self {
        let next = Rank((uplink.rank.0 + 1) % uplink.size);
        let ward_is_remote = placement.host_of(next) != placement.host_of(uplink.rank);
        Self {
            ward: (next != uplink.rank).then_some(next),
            ward_is_remote,
            under_keel_run: uplink.is_under_keel_run(),
            uplink,
            gone_since: None,
            warned_of_no_answer: false,
            startup_deadline: settings.startup_deadline,
            path_deadline: settings.path_deadline,
        }
    }

    pub(super) fn lifeline(&self) -> Option<RawFd> {
        self.uplink.ask(|launcher| Ok(Some(launcher.lifeline()))).ok().flatten()
    }

    /// The rank that would take this one's leaving for a death.
    pub(super) fn watcher(&self) -> Option<Rank> {
        let Uplink { rank, size, .. } = *self.uplink;
        (size > 1 && !self.under_keel_run).then(|| Rank((rank.0 + size - 1) % size))
    }

    pub(super) fn on_farewell(&mut self, from: Rank) {
        self.ward.take_if(|ward| *ward == from);
    }

    pub(super) fn check_launcher(&self) {
        let Some(fd) = self.lifeline() else { return };
        let mut lifeline = libc::pollfd { fd, events: libc::POLLRDHUP, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`.
        if unsafe { libc::poll(&mut lifeline, 1, 0) } == 1 {
            let summary = format!("the launcher has gone, so {} exits", self.uplink.who());
            print(&Report::new(Verdict::RankFailed, summary));
            self.uplink.abort(1);
        }
    }

    /// Ends the job if there is cause to.
    pub(super) fn look(&mut self, switchboard: &mut Switchboard, stage: Stage, now: Instant) {
        if switchboard.descriptor_shortage().is_some_and(|time| time > SHORTAGE_GRACE) {
            self.uplink.fail(&descriptors::exhausted(&self.uplink.who()));
        }
        if has_no_program_left() {
            let summary = format!(
                "the last thread of {} exited without calling MPI_Finalize",
                self.uplink.who()
            );
            self.uplink.fail(&Report::new(Verdict::RankFailed, summary));
        }
        let Some(ward) = self.ward else { return };
        match switchboard.watch(ward) {
            Some(Health::Gone) => self.on_absence(ward, stage, now, None),
            Some(Health::Refused { attempts, .. }) if !self.under_keel_run => {
                self.on_absence(ward, stage, now, Some(attempts));
            }
            Some(Health::Refused { time, attempts }) => {
                // A firewall may refuse too, so the launcher looks on the ward's own host.
                if time >= DEATH_GRACE && self.gone_since.replace(now).is_none() {
                    self.report_gone(ward);
                }
                self.on_silence(ward, time, false, attempts)
            }
            Some(Health::Silent { time, ever_reached, attempts }) if self.ward_is_remote => {
                self.on_silence(ward, time, ever_reached, attempts);
            }
            _ => self.gone_since = None,
        }
    }

    /// `refusals` are given where the ward has never answered.
    fn on_absence(
        &mut self,
        ward: Rank,
        stage: Stage,
        now: Instant,
        refusals: Option<Vec<String>>,
    ) {
        let may_owe_farewell =
            stage != Stage::Running && self.ward_is_remote && !self.under_keel_run;
        let grace = if may_owe_farewell { FAREWELL_GRACE } else { DEATH_GRACE };
        if now < *self.gone_since.get_or_insert(now) + grace {
            return;
        }
        if self.under_keel_run {
            self.report_gone(ward);
            self.ward = None;
            return;
        }
        let (who, ward) = (self.uplink.who(), self.name(ward));
        let summary = format!("{ward} ended without MPI_Finalize");
        let report = match refusals {
            None => Report::new(Verdict::RankFailed, summary)
                .evidence(format!("its host is up, and {who} finds it gone")),
            Some(refusals) => {
                let summary = format!("{summary}, or {who} is kept from reaching it");
                let report = Report::new(Verdict::RankFailed, summary).advice(CHECK_THE_WAY);
                refusals.into_iter().fold(report, Report::evidence)
            }
        };
        self.uplink
            .fail(&report.advice("The launcher's own message may give its exit status or signal."));
    }

    /// `keel run` sees only the processes that it started, and a script may outlive the program.
    fn report_gone(&self, ward: Rank) {
        let _ = self.uplink.ask(|launcher| {
            launcher.report_gone(ward);
            Ok(())
        });
    }

    fn on_silence(
        &mut self,
        ward: Rank,
        time: Duration,
        ever_reached: bool,
        attempts: Vec<String>,
    ) {
        let (deadline, setting) = match ever_reached || self.path_deadline < self.startup_deadline {
            true => (self.path_deadline, "KEEL_PATH_DEADLINE"),
            false => (self.startup_deadline, "KEEL_STARTUP_DEADLINE"),
        };
        let warn = !ever_reached && !self.warned_of_no_answer && time >= WARN_OF_NO_ANSWER_AFTER;
        if time < deadline && !warn {
            return;
        }
        let (who, ward, seconds) = (self.uplink.who(), self.name(ward), time.as_secs());
        let summary = format!("the host of {ward} has not answered {who} over TCP for {seconds} s");
        let mut report = match time >= deadline {
            true => Report::new(Verdict::Unreachable, summary),
            false => Report::warning(summary),
        };
        report.evidence = attempts;
        report = report.advice(if ever_reached {
            "Check that the host is up, and its cable and switch port."
        } else {
            CHECK_THE_WAY
        });
        if time >= deadline {
            self.uplink.fail(&report.advice(format!("{setting} sets how long Keel waits.")));
        }
        self.warned_of_no_answer = true;
        self.uplink.tell(&report);
    }

    pub(super) fn on_overdue(&self, switchboard: &mut Switchboard, overdue: Overdue) -> ! {
        let Overdue { peer, mut report } = overdue;
        report.evidence.extend(match switchboard.watch(peer) {
            Some(Health::Alive) => vec!["its host answers over TCP".to_owned()],
            Some(Health::Gone) => vec!["its host is up, and the rank has gone".to_owned()],
            Some(Health::Silent { attempts, .. } | Health::Refused { attempts, .. }) => attempts,
            None => Vec::new(),
        });
        self.uplink.fail(&report)
    }

    fn name(&self, rank: Rank) -> String {
        match Card::fetch(&self.uplink, rank) {
            Ok(card) => format!("rank {rank} on {}", card.host),
            Err(_) => format!("rank {rank}"),
        }
    }
}

/// After `pthread_exit` in the main thread, the helper alone may keep the process alive.
fn has_no_program_left() -> bool {
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    after_name.starts_with(b" Z") && crate::surroundings::program_threads() == Some(1)
}
