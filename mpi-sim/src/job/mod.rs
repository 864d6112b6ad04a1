//! One run: the clock, the network, and whose turn it is. Only one rank runs at a time.
//!
//! `actor.rs` knows when a rank wants a turn, `control.rs` carries the control channel, `judge.rs`
//! decides when and how the run ends, `launcher.rs` starts the jobs that ranks spawn, and
//! `ledger.rs` keeps what is told of it afterwards.

mod actor;
mod control;
mod judge;
mod launcher;
mod ledger;
mod races;
mod strays;
mod threads;

use crate::races::Located;
use crate::rank::turn::{Examination, NEVER, Pause, Setup, TurnInput, TurnOutput, World};
use crate::{Outcome, Pacing};
use actor::{Actor, Role};
use fabric_sim::{Agenda, Memories, Network, Phase, Planner};
use fabric_trait::Rank;
use fabric_trait::hint::out_of_line;
use judge::Judge;
use ledger::Ledger;
use mpi_core::report::{Check, Report, Verdict};
use mpi_runtime::{Inbound, Names, Spawn};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// The status of a rank that a fault kills, as a shell gives it for `SIGKILL`.
pub(crate) const KILLED: u8 = 128 + 9;

/// A job's ranks, as coroutines or as processes.
pub(crate) trait Ranks: Memories {
    /// Makes the ranks of a world that is spawned, or none of them.
    fn add(&mut self, world: &Arc<World>, spawn: &Spawn) -> Result<(), String>;

    /// Runs the program until it pauses. It empties `input` and fills `output`.
    fn resume(&mut self, rank: Rank, input: &mut TurnInput, output: &mut TurnOutput);

    /// The same for the progress thread of a rank that computes.
    fn progress(&mut self, rank: Rank, input: &mut TurnInput, output: &mut TurnOutput);

    fn examine(&mut self, rank: Rank) -> Option<Examination>;

    fn locate(&mut self, _rank: Rank, _check: Check, _site: u64) -> Located {
        Located::default()
    }

    /// Once all have finalized: the first that then failed, with its status.
    fn late_failure(&mut self) -> Option<(Report, u8)> {
        None
    }

    /// Tells the user of something while the run goes on.
    fn warn(&mut self, _warning: Report) {}

    /// How much real time may pass while no rank gets further.
    fn patience(&self) -> Duration;

    /// How much real time the run may take, however busy its ranks are.
    fn time_limit(&self) -> Duration {
        Duration::MAX
    }
}

enum Due {
    Alarm(Rank),
    /// With its place among the messages under way.
    Control(Rank, usize),
}

struct Job<'a, R> {
    setup: &'a Setup,
    pacing: Pacing,
    ranks: &'a mut R,
    network: Network,
    agenda: Agenda<Due>,
    under_way: slab::Slab<Inbound>,
    actors: Vec<Actor>,
    worlds: Vec<Arc<World>>,
    names: Names,
    /// Each rank with those of other jobs that watch it.
    watches: BTreeSet<(Rank, Rank)>,
    /// The ranks that could run now, by priority.
    ready: BinaryHeap<(i64, Reverse<Rank>)>,
    lowest_priority: i64,
    /// When the last control message from one rank to another arrives.
    control_tails: FxHashMap<(Rank, Rank), u64>,
    input: TurnInput,
    output: TurnOutput,
    judge: Judge,
    /// From the first window on.
    races: Option<Box<crate::races::Judge>>,
    ledger: Ledger,
}

pub(crate) fn run(setup: &Setup, ranks: &mut impl Ranks) -> Outcome {
    let schedule = &setup.schedule;
    let planner = Planner::new(schedule.faults.clone(), schedule.dice.clone());
    let pacing = schedule.pacing;
    let all = (0..schedule.ranks()).map(Rank);
    let mut job = Job {
        network: Network::new(
            schedule.hardware,
            schedule.machine.as_ref(),
            schedule.timing,
            setup.placement.clone(),
            planner,
        ),
        agenda: Agenda::default(),
        under_way: slab::Slab::new(),
        actors: all.clone().map(|rank| Actor::new(pacing.first_priority(rank))).collect(),
        ready: BinaryHeap::new(),
        worlds: vec![setup.first.clone()],
        names: Names::default(),
        watches: BTreeSet::new(),
        lowest_priority: 0,
        control_tails: FxHashMap::default(),
        input: TurnInput::default(),
        output: TurnOutput::default(),
        judge: Judge::new(schedule.ranks()),
        races: None,
        ledger: Ledger::new(setup),
        setup,
        pacing,
        ranks,
    };
    all.for_each(|rank| job.reconsider(rank));
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job.run())) {
        let summary = format!("the simulated network was misused: {}", panic_message(&*panic));
        job.judge.fail(Report::new(Verdict::Internal, summary), 1);
    }
    job.conclude()
}

pub(crate) fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("(no message)")
}

impl<R: Ranks> Job<'_, R> {
    #[inline(never)]
    fn run(&mut self) {
        let mut last_turn = 0;
        loop {
            self.hear_network();
            if self.is_over() {
                return;
            }
            let network = self.network.next_time().unwrap_or(NEVER);
            let next = network.min(self.agenda.next_time().unwrap_or(NEVER));
            if next > self.network.now().max(last_turn + self.pacing.horizon())
                && let Some((_, Reverse(rank))) = self.ready.pop()
            {
                self.give_turn(rank);
                last_turn = self.network.now();
            } else if next == NEVER {
                return self.judge_standstill();
            } else if next == network {
                self.network.step(self.ranks);
            } else if let Some((at, due)) = self.agenda.pop() {
                self.network.advance_to(at);
                self.on_due(at, due);
            }
        }
    }

    fn hear_network(&mut self) {
        while let Some(rank) = self.network.next_woken() {
            self.bring_news(rank);
        }
        while let Some(rank) = self.network.next_killed() {
            self.on_killed(rank);
        }
        if self.ledger.faults_seen < self.network.planner().fired().len() {
            self.watch_for_dead_hosts();
        }
    }

    #[cold]
    #[inline(never)]
    fn on_killed(&mut self, rank: Rank) {
        let summary = format!("{} was killed by the fault dead-rank", self.who(rank));
        self.judge.fail(Report::new(Verdict::RankFailed, summary), KILLED);
        self.actors[rank.index()].pause = Pause::Fails { status: KILLED };
    }

    fn on_due(&mut self, at: u64, due: Due) {
        match due {
            Due::Alarm(rank) => {
                self.actors[rank.index()].alarms.pop_if(|alarm| *alarm == at);
                self.reconsider(rank);
            }
            Due::Control(to, key) => self.deliver_control(to, key),
        }
    }

    fn bring_news(&mut self, rank: Rank) {
        self.actors[rank.index()].hear_news(self.network.now(), self.pacing.progress_delay());
        self.reconsider(rank);
    }

    /// Makes the rank ready if it wants a turn now, or else sets an alarm for when it will.
    #[inline(always)]
    fn reconsider(&mut self, rank: Rank) {
        let (actor, now) = (&mut self.actors[rank.index()], self.network.now());
        if actor.is_ready {
            return;
        }
        if actor.wants_turn_at() <= now && !std::mem::replace(&mut actor.has_queued, true) {
            actor.not_before = self.network.rank_runs(rank, now);
        }
        let at = actor.wants_turn_at();
        if at <= now {
            actor.is_ready = true;
            self.ready.push((actor.priority, Reverse(rank)));
        } else if at < actor.alarms.last().copied().unwrap_or(NEVER) {
            actor.alarms.push(at);
            self.agenda.add(at, Due::Alarm(rank));
        }
    }

    fn give_turn(&mut self, rank: Rank) {
        let (actor, now) = (&mut self.actors[rank.index()], self.network.now());
        let Some(role) = actor.begin_turn(now) else { return };
        if self.pacing.demotes(rank, actor.turns) {
            self.lowest_priority -= 1;
            actor.priority = self.lowest_priority;
        }
        let (input, done) = (&mut self.input, &mut self.output);
        (input.now, input.queue_pairs) = (now, self.network.queue_pairs(rank));
        input.is_traced = self.races.is_some();
        std::mem::swap(&mut input.control, &mut actor.inbox);
        std::mem::swap(&mut input.notices, self.network.notices(rank));
        match role {
            Role::Program => self.ranks.resume(rank, input, done),
            Role::ProgressThread => self.ranks.progress(rank, input, done),
        }
        actor.end_turn(role, done, self.pacing.progress_delay());
        self.ledger.note_turn(rank, role, done);
        // What it asked for before it entered `MPI_Finalize` is counted with that phase too.
        if let Some(phase) = done.phase.take() {
            out_of_line(|| {
                if phase == Phase::Finalize {
                    self.ledger.strays.on_finalize(rank, self.setup.first.size(), self.ranks);
                }
                self.network.set_phase(rank, phase);
            });
        }
        if !done.commands.is_empty() {
            self.network.apply(rank, done.commands.drain(..));
        }
        if done.pause == Pause::Finalized {
            self.network.retire(rank);
        }
        if !done.control.is_empty() {
            self.carry_control(rank);
        }
        if self.output.remarks.is_some() {
            self.judge_races(rank);
        }
        self.judge_turn(rank);
        if self.output.remarks.is_some() || self.output.pause == Pause::Finalized {
            self.act_as_launcher(rank);
        }
        self.reconsider(rank);
    }

    #[cold]
    #[inline(never)]
    fn act_as_launcher(&mut self, rank: Rank) {
        if self.output.pause == Pause::Finalized {
            self.tell_watchers(rank);
            self.forget_names(rank);
        }
        for (ticket, service) in self.output.remarks.take().into_iter().flat_map(|it| it.services) {
            self.serve(rank, ticket, service);
        }
    }
}
