//! A Rust closure as a job: every rank is a coroutine on the calling thread.

mod strand;
mod threads;

pub use threads::concurrently;

use crate::job::{self, Ranks, panic_message};
use crate::rank::Station;
use crate::rank::turn::{Briefing, Debriefing, Examination, Pause, Setup};
use crate::{Outcome, Record, Schedule, Subject};
use corosensei::CoroutineResult;
use fabric_sim::{Memories, Notice, Place};
use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict};
use mpi_runtime::Process;
use std::sync::Arc;
use std::time::Duration;
use strand::Strand;
use threads::{RUNNING, Strands};

/// What a Rust program exits with after a panic.
const PANICKED: u8 = 101;
const PATIENCE: Duration = Duration::from_secs(300);

/// A job in which every rank runs one function, between start-up and `MPI_Finalize`.
///
/// An error or a panic gives the verdict `rank-failed`. When a job ends early, the other ranks are
/// unwound. If a destructor then waits for MPI, the report is printed and the process aborts. A
/// rank has 1 MiB of stack, and shares the thread-locals of all others.
#[derive(Clone, Copy)]
pub struct Closure<F>(F);

impl<F: Fn(&Arc<Process>) -> Result<(), String>> Closure<F> {
    pub fn new(rank: F) -> Self {
        Self(rank)
    }
}

/// Runs `rank` on every rank under one schedule, and records everything.
pub fn run(schedule: &Schedule, rank: impl Fn(&Arc<Process>) -> Result<(), String>) -> Outcome {
    Closure(rank).run(schedule, Record::Everything)
}

impl<F: Fn(&Arc<Process>) -> Result<(), String>> Subject for Closure<F> {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        if let Err(cause) = schedule.check() {
            return Outcome::new(schedule, Report::new(Verdict::Misconfigured, cause));
        }
        let setup = Arc::new(Setup::new(schedule, record));
        let member = |rank| Member::new(Station::new(Rank(rank), setup.clone()), &self.0);
        match (0..schedule.ranks()).map(member).collect() {
            Ok(members) => {
                let mut ranks = Coroutines(members);
                let outcome = job::run(&setup, &mut ranks);
                let words = || format!("{}\n  schedule: seed {}", outcome.report, schedule.seed);
                strand::ENDING.set((outcome.verdict() != Verdict::Ok).then(words));
                outcome
            }
            Err(error) => {
                let summary = format!("no stacks for {} ranks: {error}", schedule.ranks());
                Outcome::new(schedule, Report::new(Verdict::Exhausted, summary))
            }
        }
    }
}

struct Member<'a> {
    strand: Strand<'a>,
    seat: Arc<Strands>,
    /// The seat again, which changes places with [`RUNNING`] for each turn.
    running: Option<Arc<Strands>>,
    process: Arc<Process>,
}

impl<'a> Member<'a> {
    fn new(
        station: Arc<Station>,
        body: &'a impl Fn(&Arc<Process>) -> Result<(), String>,
    ) -> std::io::Result<Self> {
        let seat = Arc::new(Strands { station: station.clone(), count: 1.into() });
        let process = station.build_process(seat.clone());
        let own = process.clone();
        let strand = Strand::new(move || {
            station.start_up(&own);
            match body(&own) {
                Ok(()) if station.has_finalized() => {}
                Ok(()) => own.finalize(),
                Err(error) => {
                    own.report(&failure(&station, "failed", &error));
                    own.abort(1);
                }
            }
        })?;
        Ok(Self { strand, running: Some(seat.clone()), seat, process })
    }
}

fn failure(station: &Station, verb: &str, message: &str) -> Report {
    let (who, mut lines) = (station.setup.who(station.rank), message.lines());
    let summary = format!("{who} {verb}: {}", lines.next().unwrap_or_default());
    lines.fold(Report::new(Verdict::RankFailed, summary), Report::evidence)
}

struct Coroutines<'a>(Vec<Member<'a>>);

impl Ranks for Coroutines<'_> {
    fn resume(&mut self, rank: Rank, briefing: &mut Briefing, debriefing: &mut Debriefing) {
        let Member { strand, seat, running, .. } = &mut self.0[rank.index()];
        let station = &seat.station;
        station.brief(briefing);
        let mut swap_running = || RUNNING.with_borrow_mut(|it| std::mem::swap(it, running));
        swap_running();
        let pause = match strand.resume() {
            CoroutineResult::Yield(pause) => pause,
            CoroutineResult::Return(Ok(())) => Pause::Finalized,
            CoroutineResult::Return(Err(panic)) => {
                let report = failure(station, "panicked", panic_message(&*panic));
                station.note(|done| done.remark().reports.push(report));
                Pause::Fails { status: PANICKED }
            }
        };
        swap_running();
        station.debrief(pause, debriefing);
    }

    fn help(&mut self, rank: Rank, briefing: &mut Briefing, debriefing: &mut Debriefing) {
        let Member { seat, process, .. } = &self.0[rank.index()];
        seat.station.brief(briefing);
        seat.station.debrief(Station::help(process), debriefing);
    }

    fn examine(&mut self, rank: Rank) -> Option<Examination> {
        let Member { seat, process, .. } = &self.0[rank.index()];
        seat.station.examine(process)
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

impl Memories for Coroutines<'_> {
    fn read(
        &mut self,
        rank: Rank,
        unread: &mut Vec<Notice>,
        place: Place,
        len: usize,
    ) -> Option<Vec<u8>> {
        self.0[rank.index()].seat.station.read(unread, place, len)
    }
}
