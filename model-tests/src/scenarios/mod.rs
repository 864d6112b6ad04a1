//! Named stories: a rank's function, the faults that it meets, and how the job must end. Each runs
//! on the simulator, and as a real job under `keel replay`.

pub mod field;
pub mod floods;
pub mod network;
mod traffic;

pub use traffic::{Mode, Traffic};

use fabric_trait::fault::{Effect, Fault};
use fabric_trait::{Label, Rank, Step};
use keel::{Communicator, Verdict};
use mpi_sim::{Outcome, Paths, Record, Schedule, Subject};

type RankFunction = Box<dyn Fn(&Communicator<'_>) -> keel::Result<()>>;

pub struct Scenario {
    pub name: String,
    pub schedule: Schedule,
    pub rank: RankFunction,
    pub verdict: Verdict,
}

/// Every scenario, each with a name of its own.
pub fn all() -> Vec<Scenario> {
    [field::all(), network::all(), floods::all()].into_iter().flatten().collect()
}

impl Scenario {
    /// A job that must finish, with production's thresholds and nothing to fall back to. Its ranks
    /// fill two hosts, one after the other.
    pub fn new(
        name: impl Into<String>,
        ranks: u32,
        rank: impl Fn(&Communicator<'_>) -> keel::Result<()> + 'static,
    ) -> Self {
        let mut schedule = Schedule::calm(ranks);
        schedule.placement = (0..ranks).map(|rank| 2 * rank / ranks).collect();
        schedule.paths = Paths::VERBS;
        schedule.config.checks = false;
        Self { name: name.into(), schedule, rank: Box::new(rank), verdict: Verdict::Ok }
    }

    /// As under `--fabric auto`.
    pub fn with_tcp(mut self) -> Self {
        self.schedule.paths = Paths::AUTO;
        self
    }

    pub fn ending_in(self, verdict: Verdict) -> Self {
        Self { verdict, ..self }
    }

    /// Adds a fault that is there from the start, between rank 0 and its partner on the other host.
    pub fn from_the_start(self, effect: Effect) -> Self {
        self.with_fault(None, effect)
    }

    /// Adds a fault at a step of rank 0's message number `message` to that partner.
    pub fn at(self, message: u32, step: Step, effect: Effect) -> Self {
        self.with_fault(Some(Label { message, step, attempt: 0 }), effect)
    }

    pub fn with_fault(mut self, at: Option<Label>, effect: Effect) -> Self {
        let to = Rank(self.schedule.ranks() / 2);
        self.schedule.faults.push(Fault { from: Rank(0), to, at, effect });
        self
    }

    pub fn simulate(&self, record: Record) -> Outcome {
        keel::subject(&self.rank).run(&self.schedule, record)
    }

    /// Whether a run ended as it must, with every fault having fired.
    pub fn judge(&self, outcome: &Outcome) -> Result<(), String> {
        let has_fired = |fault: &&Fault| outcome.fired.iter().any(|fired| fired.fault == **fault);
        if outcome.verdict() != self.verdict {
            return Err(format!("{} must end in {}:\n{}", self.name, self.verdict, outcome.report));
        }
        let missed = self.schedule.faults.iter().find(|fault| !has_fired(fault));
        missed.map_or(Ok(()), |fault| Err(format!("{}: {fault} never fired", self.name)))
    }
}
