//! Generated programs under generated faults. One seed gives one [`Case`].

pub mod model;
pub mod program;

mod cards;
mod player;
mod strategy;

pub use player::play;
use program::{LONGEST, Program, Round};

use fabric_trait::fault::{Fault, FaultKind, FaultList};
use mpi_core::report::{Report, Verdict};
use mpi_core::{Bug, RingUse};
use mpi_sim::{Outcome, Paths, Record, Schedule, Subject};
use proptest::strategy::{BoxedStrategy, Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

/// One seed in this many may meet faults that no job survives.
const FATAL_ODDS: u64 = 16;
const HASTY_ODDS: u64 = 4;
const BOUNDED_ODDS: u64 = 5;
const EQUIPPED_ODDS: u64 = 4;
const MOST_SHRINKING_STEPS: u32 = 3000;
const SHRINKING_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Case {
    /// Decides the hosts, thresholds, timing and choices.
    seed: u64,
    pub program: Program,
    /// Faults aimed at the program's messages. With none, the seed rolls for them post by post.
    plan: Option<Vec<Fault>>,
}

impl Case {
    fn with_seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        let rounds = if self.is_equipped() { &mut self.program.rounds[..] } else { &mut [] };
        for round in rounds {
            // A link's first long read only proves the second port.
            if let Round::Chain(messages) | Round::Storm { messages, .. } = round {
                let middling = messages.iter_mut().filter(|it| (64..LONGEST / 4).contains(&it.len));
                middling.for_each(|message| message.len += LONGEST / 4);
            }
        }
        self
    }

    /// Whether it has RDMA rings and a second port, and traffic that uses them.
    fn is_equipped(&self) -> bool {
        self.seed % EQUIPPED_ODDS == 2
    }

    pub fn schedule(&self, planted: Option<Bug>) -> Schedule {
        let faults = match &self.plan {
            Some(_) => FaultList::none(),
            None if self.seed % FATAL_ODDS == FATAL_ODDS - 1 => FaultList::of(FaultKind::ALL),
            None => FaultList::all(),
        };
        let mut schedule = Schedule::draw(self.seed, self.program.ranks, &faults);
        schedule.faults = self.plan.clone().unwrap_or_default();
        schedule.config.planted = planted;
        // These programs are over long before production would fall back, return or cut a read up.
        if self.seed % HASTY_ODDS == 1 {
            schedule.paths = Paths { shm: schedule.paths.shm, ..Paths::AUTO };
            schedule.config.transfer_chunk = 512;
            schedule.config.read_threshold = 512;
            schedule.config.eager_limit = schedule.config.eager_limit.min(512);
            schedule.config.fallback_after = Duration::ZERO;
            schedule.config.return_interval = Duration::from_micros(20 << (self.seed / 8 % 12));
        }
        // Nor do they run out of connections.
        if self.seed.is_multiple_of(BOUNDED_ODDS) {
            schedule.hardware.connections.get_or_insert((self.seed / BOUNDED_ODDS % 3) as u32);
        }
        // Nor do they often earn a ring, stripe a read, or lose a frame that others follow.
        if self.is_equipped() {
            // One port must be far behind the other when a rank looks.
            (schedule.timing.link_spread, schedule.pacing.horizon_micros) = (8, 0);
            let Schedule { config, hardware, paths, dice, .. } = &mut schedule;
            *paths = Paths { shm: false, verbs: true, ..*paths };
            (config.rdma_rings, config.ring_after) = (RingUse::Always, 1);
            (config.read_threshold, config.stripe_threshold) = (512, 0);
            config.transfer_chunk = config.transfer_chunk.max(LONGEST);
            (hardware.rdma_writes, hardware.inline_size) = (true, 220);
            if hardware.second_port_reads == 0 {
                hardware.second_port_reads = u32::MAX;
            }
            if let Some(dice) = dice {
                dice.kinds.extend(vec![FaultKind::LostCompletion; dice.kinds.len()]);
            }
        }
        schedule
    }
}

impl Subject for Program {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        let progress: Vec<_> = (0..self.ranks).map(|_| AtomicUsize::new(0)).collect();
        let mut outcome =
            keel::subject(&|world| play(self, world, Some(&progress))).run(schedule, record);
        // Recovery could hide a protocol that stalls by itself.
        if outcome.fired.is_empty() && outcome.counters.iter().any(|rank| rank.silences > 0) {
            outcome.report = Report::new(Verdict::Internal, "a link fell silent with no fault");
        }
        outcome
    }
}

/// Draws and runs cases. As a [`Subject`] it runs the program of the schedule's seed.
pub struct Generator {
    cases: BoxedStrategy<Case>,
    planted: Option<Bug>,
    has_cards: bool,
}

impl Generator {
    pub fn new(planted: Option<Bug>) -> Self {
        Self { cases: strategy::cases().boxed(), planted, has_cards: false }
    }

    /// Whether verbs is the real fabric, on a modelled card that the seed draws.
    pub fn with_cards(self, has_cards: bool) -> Self {
        Self { has_cards, ..self }
    }

    pub fn schedule(&self, case: &Case) -> Schedule {
        let schedule = case.schedule(self.planted);
        if self.has_cards { cards::put_on_a_machine(schedule) } else { schedule }
    }

    pub fn case(&self, seed: u64) -> Case {
        self.tree(seed).current().with_seed(seed)
    }

    pub fn run_seed(&self, seed: u64) -> Outcome {
        self.run_case(self.case(seed))
    }

    /// Shrinks the program of a seed that fails, and then its schedule.
    pub fn shrink(&self, seed: u64) -> (Program, Outcome) {
        let mut tree = self.tree(seed);
        let mut best = (self.case(seed).program, self.run_seed(seed));
        let mut still_fails = true;
        for _ in 0..MOST_SHRINKING_STEPS {
            if !if still_fails { tree.simplify() } else { tree.complicate() || tree.simplify() } {
                break;
            }
            let case = tree.current().with_seed(seed);
            let outcome = self.run_case(case.clone());
            still_fails = !outcome.is_right() && outcome.verdict() == best.1.verdict();
            if still_fails {
                best = (case.program, outcome);
            }
        }
        let outcome = mpi_sim::shrink(&mut best.0, best.1, SHRINKING_TIME);
        (best.0, outcome)
    }

    fn run_case(&self, mut case: Case) -> Outcome {
        let schedule = self.schedule(&case);
        case.program.run(&schedule, Record::Verdict)
    }

    fn tree(&self, seed: u64) -> Box<dyn ValueTree<Value = Case>> {
        let rng = TestRng::from_seed(RngAlgorithm::XorShift, &mpi_scenarios::noise(seed, 16));
        let config = Config { failure_persistence: None, ..Config::default() };
        let tree = self.cases.new_tree(&mut TestRunner::new_with_rng(config, rng));
        tree.expect("no strategy here rejects a value")
    }
}

impl Subject for Generator {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        self.case(schedule.seed).program.run(schedule, record)
    }
}
