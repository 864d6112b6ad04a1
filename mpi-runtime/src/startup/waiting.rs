//! A phase of start-up that lasts. It is `stalled` until there is proof that it cannot end, or
//! until a deadline that the user has set.

use std::sync::Arc;
use std::time::Duration;

use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict, ranks};

use super::phases::Phase;
use super::siblings;
use crate::Settings;
use crate::pmi::{LongWait, Observer, is_barrier};
use crate::status::is_listening;
use crate::uplink::{Uplink, print};

const LOOK_FOR_EXITS_EVERY: Duration = Duration::from_secs(1);

/// What a rank knows of the wait that it is in.
#[derive(Clone)]
pub(super) struct Waiting {
    pub who: String,
    pub rank: Rank,
    pub size: u32,
    pub phase: Phase,
    pub deadline: Option<Duration>,
    /// The job's name and this host's ranks, once they are known.
    pub host: Option<Arc<(String, Vec<Rank>)>>,
}

impl Waiting {
    pub fn for_launcher(uplink: &Uplink, settings: &Settings) -> Self {
        let (who, Uplink { rank, size, .. }) = (uplink.who(), uplink);
        let deadline = settings.startup_deadline;
        Self { who, rank: *rank, size: *size, phase: Phase::Launcher, deadline, host: None }
    }

    pub fn stalled(&self, waited: Duration) -> Report {
        Report::new(Verdict::Stalled, self.summary(waited))
            .advice("The job goes on. KEEL_STARTUP_DEADLINE would set a limit to this wait.")
    }

    /// The report that ends the job, if the deadline has passed.
    pub fn overdue(&self, waited: Duration) -> Option<Report> {
        let deadline = self.deadline.filter(|&deadline| waited >= deadline)?;
        let advice = "If the job is only slow to start, raise KEEL_STARTUP_DEADLINE.";
        Some(Report::new(Verdict::Unreachable, self.summary(deadline)).advice(advice))
    }

    fn summary(&self, waited: Duration) -> String {
        let (waited, phase) = (humantime::format_duration(waited), self.phase.name());
        format!("{} has waited {waited} in start-up phase `{phase}`", self.who)
    }

    /// Judges waits for the launcher. `keel run` sees more of a barrier than a rank can.
    pub fn observer(self, under_keel_run: bool) -> Observer {
        let (mut looks, mut saw_an_exit) = (0, false);
        Box::new(move |LongWait { command, waited, stalled_for }| {
            if let Some(report) = self.overdue(waited) {
                return Err(self.with_evidence(report, command));
            }
            if is_barrier(command) && under_keel_run {
                return Ok(());
            }
            let look = waited.div_duration_f32(LOOK_FOR_EXITS_EVERY) as u64;
            if is_barrier(command) && std::mem::replace(&mut looks, look) < look {
                // The kernel's list of children may skip one while another process exits.
                let survivors = siblings::survivors();
                if std::mem::replace(&mut saw_an_exit, survivors.is_some())
                    && let Some(survivors) = survivors.filter(|_| self.speaks_for_host())
                {
                    return Err(self.exited(&survivors));
                }
            }
            if let Some(waited) = stalled_for.filter(|_| self.speaks_for_host()) {
                print(&self.with_evidence(self.stalled(waited), command));
            }
            Ok(())
        })
    }

    fn neighbours(&self) -> impl Iterator<Item = Rank> {
        self.host.iter().flat_map(|host| host.1.iter().copied())
    }

    /// A rank listens from just before the barrier.
    fn has_come(&self, rank: Rank) -> bool {
        let listens = |job| is_listening(job, rank).is_ok_and(|listens| listens);
        rank == self.rank || self.host.as_ref().is_some_and(|host| listens(&host.0))
    }

    fn speaks_for_host(&self) -> bool {
        !self.neighbours().take_while(|&rank| rank < self.rank).any(|rank| self.has_come(rank))
    }

    fn with_evidence(&self, report: Report, command: &str) -> Report {
        let mut report = report.evidence(format!("pending PMI command: {command}"));
        if !is_barrier(command) {
            return report.evidence("the launcher does not answer");
        }
        if self.host.is_some() && self.speaks_for_host() {
            let missing: Vec<_> = self.neighbours().filter(|&rank| !self.has_come(rank)).collect();
            report = report.evidence(match missing.is_empty() {
                true => "every rank on this host has come this far".to_owned(),
                false => format!("missing on this host: {}", ranks(missing)),
            });
        }
        if self.neighbours().count() < self.size as usize {
            let size = self.size;
            let others = format!("of the {size} ranks, those on hosts that print no such report");
            report = report.evidence(others + " are missing or stopped");
        }
        report
    }

    fn exited(&self, survivors: &[Option<Rank>]) -> Report {
        let gone: Vec<_> = self.neighbours().filter(|&it| !survivors.contains(&Some(it))).collect();
        let is_known = !gone.is_empty() && !survivors.contains(&None);
        let gone = if is_known { ranks(gone) } else { "a rank".to_owned() };
        let summary = format!("{gone} exited without completing MPI_Init, where others wait");
        Report::new(Verdict::RankFailed, summary)
            .evidence(format!("{} finds that the launcher there has lost a child", self.who))
            .advice("Every rank must call MPI_Init.")
    }
}
