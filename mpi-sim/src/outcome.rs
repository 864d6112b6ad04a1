//! What is run, and what comes of it.

use crate::steps::Step;
use crate::{Coverage, Schedule, Trace};
use fabric_sim::Fired;
use fabric_trait::fault::FaultKind;
use mpi_core::Counters;
use mpi_core::report::{Report, Verdict};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A job that can be run under any schedule, any number of times.
pub trait Subject {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome;
}

/// How much of a run is kept. It has no effect on the run or its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// Enough for a search.
    Verdict,
    /// Also the source lines of reports, for which each call walks the stack.
    Lines,
    /// Also a trace, which is several times slower.
    Everything,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    pub report: Report,
    /// What a launcher would exit with.
    pub status: u8,
    /// The first warnings, stalls and survived faults that ranks told of.
    pub notices: Vec<Report>,
    /// The calls in which the ranks of a deadlock's cycle are stuck, with their lines.
    pub cycle: Vec<String>,
    /// Sums up every call, post and turn, with its time.
    pub digest: u64,
    pub fired: Vec<Fired>,
    /// By rank.
    pub counters: Vec<Counters>,
    pub coverage: Coverage,
    /// The schedule with what was rolled written out as faults and choices. It gives the same run.
    pub schedule: Schedule,
    /// In virtual time.
    pub elapsed: Duration,
    pub control_messages: u64,
    /// Those sent before the last rank had started up, by ranks that had not.
    pub startup_control_messages: u64,
    /// The most connections of the control channel that any rank has had, in all.
    pub control_sockets: u32,
    /// On a machine, the most that any card has held at once.
    pub queue_pairs: Option<u32>,
    /// Real time had a say in who ran, so the same schedule may give another run.
    pub inexact: bool,
    /// The first thing that gave it that, where a rank has named it.
    pub cause_of_inexactness: Option<String>,
    pub trace: Option<Trace>,
    pub(crate) steps: Vec<Vec<Step>>,
}

impl Outcome {
    /// A run that has come to nothing but `report`.
    pub(crate) fn new(schedule: &Schedule, report: Report) -> Self {
        Self {
            status: (report.verdict != Verdict::Ok).into(),
            report,
            notices: Vec::new(),
            cycle: Vec::new(),
            digest: 0,
            fired: Vec::new(),
            counters: Vec::new(),
            coverage: Coverage::default(),
            schedule: schedule.clone(),
            elapsed: Duration::ZERO,
            control_messages: 0,
            startup_control_messages: 0,
            control_sockets: 0,
            queue_pairs: None,
            inexact: false,
            cause_of_inexactness: None,
            trace: None,
            steps: Vec::new(),
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.report.verdict
    }

    /// Whether a correct program may end so: it finished, or a fatal fault fired and the verdict
    /// is the one for that fault.
    pub fn is_right(&self) -> bool {
        let fired = |kind| self.fired.iter().any(|fired| fired.fault.effect.kind() == kind);
        let paths = self.schedule.paths;
        match self.verdict() {
            Verdict::Ok => true,
            Verdict::RankFailed => fired(FaultKind::DeadRank) && self.status == crate::job::KILLED,
            Verdict::Unreachable => {
                fired(FaultKind::DeadHost) || fired(FaultKind::DeadPath) && !paths.tcp
            }
            _ => false,
        }
    }
}
