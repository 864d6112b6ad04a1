//! A rank's function under many schedules and faults.

use crate::job::run_on;
use crate::{Communicator, Result};
use fabric_trait::fault::FaultList;
use mpi_core::report::Verdict;
use mpi_runtime::Process;
use mpi_sim::{Closure, Findings, Outcome, Schedule, Search, Subject};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

const SEEDS: Range<u64> = 0..100;

type Rank<'a> = &'a (dyn Fn(&Communicator<'_>) -> Result<()> + Sync);

/// Runs a rank's function on a simulated cluster, once for each seed. The seed decides the hosts,
/// thresholds, timing, wildcard matches, buffering and faults, so it always gives the same run.
///
/// Ranks are coroutines on the calling thread. Each has 1 MiB of stack, and they share statics and
/// thread-locals. They must take the time from [`Communicator::time`], and wait for each other only
/// through Keel.
#[derive(Clone, Debug)]
#[must_use]
pub struct Simulation {
    ranks: u32,
    seeds: Range<u64>,
    faults: FaultList,
}

/// What a simulation that found no failure went through.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    pub schedules: u64,
    /// Sums up every run. The same seeds give the same digest.
    pub digest: u64,
    /// How often each fault fired, by name.
    pub faults: Vec<(&'static str, u64)>,
}

/// A run that failed, shrunk to the fewest faults and forced choices that still fail. It prints
/// as Keel's report.
#[derive(thiserror::Error)]
pub struct Failure(Box<Outcome>);

impl Simulation {
    /// A job of `ranks` ranks, with seeds 0 to 99 and every fault that a job can survive.
    pub fn new(ranks: u32) -> Self {
        Self { ranks, seeds: SEEDS, faults: FaultList::all() }
    }

    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds, ..self }
    }

    /// As `keel sim --faults`: `none`, `all`, or names with commas.
    pub fn faults(self, list: &str) -> Result<Self> {
        let faults = list.parse().map_err(|error| crate::Error::Argument(format!("{error}")))?;
        Ok(Self { faults, ..self })
    }

    /// Runs the seeds in order, and stops at the first that fails.
    pub fn search(
        &self,
        rank: impl Fn(&Communicator<'_>) -> Result<()> + Sync,
    ) -> Result<Summary, Failure> {
        let findings = self.run(None, &rank);
        match findings.failure {
            Some(outcome) => Err(Failure(Box::new(outcome))),
            None => Ok(Summary::of(&findings)),
        }
    }

    /// As [`Simulation::search`], for the test called `name`.
    ///
    /// The shrunk schedule of a seed that fails is added to `keel-regressions/NAME/` in the
    /// package's folder. Those there are run first, and then the seeds that
    /// `keel-regressions/NAME.txt` lists. If `KEEL_SEED` is set, only that seed is run.
    ///
    /// # Panics
    /// With Keel's report, if a seed fails.
    #[track_caller]
    pub fn check(
        &self,
        name: &str,
        rank: impl Fn(&Communicator<'_>) -> Result<()> + Sync,
    ) -> Summary {
        Summary::of(&self.run(Some(name), &rank))
    }

    #[track_caller]
    fn run(&self, name: Option<&str>, rank: Rank<'_>) -> Findings {
        let search = Search::new(self.seeds.clone());
        // One rank too many is refused as clearly as four billion, and sooner.
        let ranks = self.ranks.min(Schedule::MOST_RANKS + 1);
        let draw = |seed| match ranks {
            0 => Schedule::calm(0),
            _ => Schedule::draw(seed, ranks, &self.faults),
        };
        match name {
            Some(name) => search.check(name, draw, || subject(rank)),
            None => search.run(draw, || subject(rank)),
        }
    }
}

/// A rank's function as the simulator takes it. It is for Keel's own tests, and may change.
#[doc(hidden)]
pub fn subject(rank: &dyn Fn(&Communicator<'_>) -> Result<()>) -> impl Subject {
    Closure::new(move |process: &Arc<Process>| {
        run_on(process.clone(), true, rank);
        Ok(())
    })
}

impl Summary {
    fn of(findings: &Findings) -> Self {
        let faults = findings.faults.iter().map(|(kind, &times)| (kind.name(), times)).collect();
        Self { schedules: findings.schedules, digest: findings.digest, faults }
    }
}

impl Failure {
    pub fn seed(&self) -> u64 {
        self.0.schedule.seed
    }

    pub fn verdict(&self) -> Verdict {
        self.0.verdict()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.report)?;
        self.0.schedule.describe().iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        write!(f, "\n  It was found by seed {}.", self.seed())
    }
}

/// The report, so that `unwrap` and `?` in a test show it.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
