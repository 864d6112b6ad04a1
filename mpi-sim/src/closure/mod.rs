//! A Rust closure as a job: every rank is a coroutine on the calling thread.

mod fiber;
mod threads;

pub use threads::concurrently;

use crate::job::{self, Ranks, panic_message};
use crate::rank::SimRank;
use crate::rank::turn::{Examination, Pause, Setup, TurnInput, TurnOutput, World};
use crate::{Outcome, Record, Schedule, Subject};
use corosensei::CoroutineResult;
use fabric_sim::{Memories, Notice, Place};
use fabric_trait::Rank;
use fiber::Fiber;
use mpi_core::report::{Report, Verdict};
use mpi_runtime::{Process, Spawn};
use std::sync::Arc;
use std::time::Duration;
use threads::{Fibers, RUNNING};

/// What a Rust program exits with after a panic.
const PANICKED: u8 = 101;
const PATIENCE: Duration = Duration::from_secs(300);

/// A job in which every rank runs one function, between start-up and `MPI_Finalize`.
///
/// An error or a panic gives the verdict `rank-failed`. When a job ends early, the other ranks are
/// unwound. If a destructor then waits for MPI, the report is printed and the process aborts. A
/// rank has 1 MiB of stack, and shares the thread-locals of all others. A job that it spawns runs
/// the same function, whatever the command.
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
        let member = |rank| {
            Member::new(SimRank::new(Rank(rank), setup.clone(), setup.first.clone()), &self.0)
        };
        match (0..schedule.ranks()).map(member).collect() {
            Ok(members) => {
                let mut ranks = Coroutines { members, setup: setup.clone(), body: &self.0 };
                let outcome = job::run(&setup, &mut ranks);
                let words = || format!("{}\n  schedule: seed {}", outcome.report, schedule.seed);
                fiber::ENDING.set((outcome.verdict() != Verdict::Ok).then(words));
                outcome
            }
            Err(error) => {
                let summary = format!("no stacks for {} ranks: {error}", schedule.ranks());
                Outcome::new(schedule, Report::new(Verdict::Exhausted, summary))
            }
        }
    }
}

type Body<'a> = &'a dyn Fn(&Arc<Process>) -> Result<(), String>;

struct Member<'a> {
    fiber: Fiber<'a>,
    executor: Arc<Fibers>,
    /// The executor again, which changes places with [`RUNNING`] for each turn.
    running: Option<Arc<Fibers>>,
    process: Arc<Process>,
}

impl<'a> Member<'a> {
    fn new(sim_rank: Arc<SimRank>, body: Body<'a>) -> std::io::Result<Self> {
        let executor = Arc::new(Fibers { sim_rank: sim_rank.clone(), count: 1.into() });
        let process = sim_rank.build_process(executor.clone());
        let own = process.clone();
        let fiber = Fiber::new(move || {
            sim_rank.start_up(&own);
            match body(&own) {
                Ok(()) if sim_rank.has_finalized() => {}
                Ok(()) => own.finalize(),
                Err(error) => {
                    own.host().report(&failure(&sim_rank, "failed", &error));
                    own.host().abort(1);
                }
            }
        })?;
        Ok(Self { fiber, running: Some(executor.clone()), executor, process })
    }
}

fn failure(sim_rank: &SimRank, verb: &str, message: &str) -> Report {
    let (who, mut lines) = (sim_rank.world.who(sim_rank.rank), message.lines());
    let summary = format!("{who} {verb}: {}", lines.next().unwrap_or_default());
    lines.fold(Report::new(Verdict::RankFailed, summary), Report::evidence)
}

#[cold]
#[inline(never)]
fn on_panic(sim_rank: &SimRank, panic: fiber::Panic) -> Pause {
    let report = failure(sim_rank, "panicked", panic_message(&*panic));
    sim_rank.note(|done| done.remark().reports.push(report));
    Pause::Fails { status: PANICKED }
}

struct Coroutines<'a> {
    members: Vec<Member<'a>>,
    setup: Arc<Setup>,
    body: Body<'a>,
}

impl Ranks for Coroutines<'_> {
    fn add(&mut self, world: &Arc<World>, _: &Spawn) -> Result<(), String> {
        let member = |rank| {
            Member::new(SimRank::new(Rank(rank), self.setup.clone(), world.clone()), self.body)
        };
        let members: std::io::Result<Vec<_>> = world.ranks.clone().map(member).collect();
        members
            .map(|members| self.members.extend(members))
            .map_err(|error| format!("no stacks: {error}"))
    }

    #[inline(always)]
    fn resume(&mut self, rank: Rank, input: &mut TurnInput, output: &mut TurnOutput) {
        let Member { fiber, executor, running, .. } = &mut self.members[rank.index()];
        let sim_rank = &executor.sim_rank;
        sim_rank.begin_turn(input);
        let mut swap_running = || RUNNING.with_borrow_mut(|it| std::mem::swap(it, running));
        swap_running();
        let pause = match fiber.resume() {
            CoroutineResult::Yield(pause) => pause,
            CoroutineResult::Return(Ok(())) => Pause::Finalized,
            CoroutineResult::Return(Err(panic)) => on_panic(sim_rank, panic),
        };
        swap_running();
        sim_rank.end_turn(pause, output);
    }

    #[inline(never)]
    fn progress(&mut self, rank: Rank, input: &mut TurnInput, output: &mut TurnOutput) {
        let Member { executor, process, .. } = &self.members[rank.index()];
        executor.sim_rank.begin_turn(input);
        executor.sim_rank.end_turn(SimRank::progress(process), output);
    }

    fn examine(&mut self, rank: Rank) -> Option<Examination> {
        let Member { executor, process, .. } = &self.members[rank.index()];
        executor.sim_rank.examine(process)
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
        self.members[rank.index()].executor.sim_rank.read(unread, place, len)
    }
}
