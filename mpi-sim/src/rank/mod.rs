//! One rank's side of the simulator, the same in a coroutine and in a process of its own.
//!
//! The rank is production's [`Process`] on simulated fabrics and a simulated host. All that it
//! does in a turn gathers in its [`SimRank`], which the job empties when the turn ends.

mod clock;
mod fabrics;
mod host;
mod surroundings;
pub(crate) mod turn;

use crate::races::Witness;
use crate::schedule::Chooser;
use crate::{Entry, Record, What};
use clock::Clock;
use fabric_sim::{Digest, Mailbox, Notice, Numbering, Phase, Place};
use fabric_trait::Rank;
use fabric_trait::hint::out_of_line;
use host::{Observer, SimHost};
use mpi_core::{Config, Name};
use mpi_runtime::variables::{Question, Variable};
use mpi_runtime::{BiasedLock, Engine, Guard, Inbound, Process, Progress};
use std::collections::VecDeque;
use std::sync::Arc;
use surroundings::SimSurroundings;
use turn::{Examination, NEVER, Pause, Setup, TurnInput, TurnOutput, World};

/// What a rank's threads run on: coroutines, or the threads of a real process.
pub(crate) trait Executor: Send + Sync {
    /// Returns once the calling thread, which is about to use the engine, has the turn.
    fn arrive(&self) {}

    /// Gives up the turn, and returns with the next.
    fn pause(&self, pause: Pause);

    /// The same after a poll in vain.
    fn pause_after_poll(&self, pause: Pause) {
        self.pause(pause);
    }

    /// The calling thread has long done nothing but read `MPI_Wtime`, perhaps as it waits for another.
    fn watches_the_clock(&self) {}

    /// The rank has finalized, and needs no more turns.
    fn leave(&self) {}

    /// How many threads could be inside MPI at once, if that is known.
    fn threads(&self) -> Option<u32>;

    /// The thread level is `MPI_THREAD_MULTIPLE` from now on.
    fn allow_threads(&self) {}

    /// Has `keel` look into the program's debug information, within the rank's turn.
    fn ask(&self, _question: Question) -> Vec<Variable> {
        Vec::new()
    }

    /// Whether the rank has a process to itself.
    fn is_process(&self) -> bool {
        false
    }

    /// Whether this process is only a child that the rank forked.
    fn is_forked(&self) -> bool {
        false
    }
}

pub(crate) struct SimRank {
    pub rank: Rank,
    pub setup: Arc<Setup>,
    pub world: Arc<World>,
    pub witness: Witness,
    numbering: Numbering,
    mailbox: Mailbox,
    state: BiasedLock<State>,
}

#[derive(Default)]
struct State {
    clock: Clock,
    chooser: Chooser,
    inbox: VecDeque<Inbound>,
    done: TurnOutput,
    digest: Digest,
    /// The current call has had to sleep.
    has_slept: bool,
    /// One thread has changed the engine while others sleep.
    must_wake: bool,
    has_finalized: bool,
}

impl SimRank {
    pub fn new(rank: Rank, setup: Arc<Setup>, world: Arc<World>) -> Arc<Self> {
        let schedule = &setup.schedule;
        let state = State {
            clock: Clock::new(rank, schedule),
            chooser: Chooser::new(rank, &schedule.choices, schedule.steering),
            ..State::default()
        };
        let numbering = Numbering::new(world.ranks.clone());
        Arc::new(Self {
            rank,
            setup,
            world,
            witness: Witness::default(),
            numbering,
            mailbox: Mailbox::default(),
            state: BiasedLock::new(state),
        })
    }

    #[inline(always)]
    fn lock(&self) -> Guard<'_, State> {
        let mut state = self.state.lock();
        state.clock.now += self.mailbox.take_spent();
        state
    }

    /// The same as a lock, at less cost, for work that cannot panic.
    #[inline(always)]
    fn briefly<T>(&self, work: impl Fn(&mut State) -> T) -> T {
        #[cold]
        fn locked<T>(sim_rank: &SimRank, work: impl Fn(&mut State) -> T) -> T {
            work(&mut sim_rank.lock())
        }
        let caught_up = |state: &mut State| {
            state.clock.now += self.mailbox.take_spent();
            Some(work(state))
        };
        self.state.with_bias_alone(caught_up).unwrap_or_else(|| locked(self, work))
    }

    pub fn build_process(self: &Arc<Self>, executor: Arc<dyn Executor>) -> Arc<Process> {
        let (schedule, world) = (&self.setup.schedule, self.world.clone());
        let fabrics = self.open_fabrics(executor.is_process());
        let config = Config { size: world.size(), ..schedule.config_of(world.own(self.rank)) };
        let config = if world.parent_port.is_some() { config.spawned() } else { config };
        let mut engine = Engine::new(config, fabrics);
        let program =
            if executor.is_process() { mpi_runtime::program() } else { "a closure".to_owned() };
        engine.peers.set_job(Name(world.ranks.start.into()), program);
        engine.peers.place(move |rank| world.placement[world.ranks.start as usize + rank.index()]);
        engine.peers.set_oversubscribed(schedule.oversubscribed);
        engine.p2p.set_schedule(Box::new(Observer(self.clone())));
        engine.set_surroundings(Box::new(SimSurroundings::new(self, executor.clone())));
        if schedule.config.checks && executor.is_process() {
            let surroundings = Box::new(SimSurroundings::new(self, executor.clone()));
            let seat = (self.rank, self.numbering.clone(), &*self.setup);
            self.witness.begin(seat, surroundings, &mut engine);
            let own = self.clone();
            engine.p2p.set_witness(move |testimony| own.witness.on_testimony(testimony));
        }
        Process::new(
            engine,
            Box::new(SimHost {
                sim_rank: self.clone(),
                executor,
                hears_of_parking: Default::default(),
            }),
        )
    }

    /// As in production, each host's first rank proves the path to the next host's.
    pub fn start_up(&self, process: &Process) {
        let leaders = &self.world.leaders;
        let mut call = process.enter("MPI_Init");
        if let (Ok(place), 2..) = (leaders.binary_search(&self.rank), leaders.len()) {
            let proof = call.p2p.prove_path(self.world.own(leaders[(place + 1) % leaders.len()]));
            call.wait_for(proof);
        }
        self.lock().done.phase = Some(Phase::Running);
        drop(call);
        if let Some(Err(report)) =
            self.world.parent_port.as_ref().map(|port| process.join_parent(port))
        {
            process.host().report(&report);
            process.host().abort(1);
        }
    }

    /// Begins a turn, and empties `input`.
    #[inline(always)]
    pub fn begin_turn(&self, input: &mut TurnInput) {
        let mut state = self.lock();
        let has_news = !input.notices.is_empty() || !input.control.is_empty();
        state.clock.begin_turn(input.now, has_news);
        if input.is_traced {
            self.witness.trace();
        }
        if !input.control.is_empty() {
            out_of_line(|| state.inbox.extend(input.control.drain(..)));
        }
        self.mailbox.set_now(state.clock.now);
        input.queue_pairs.into_iter().for_each(|counts| self.mailbox.set_queue_pairs(counts));
        if !input.notices.is_empty() {
            self.mailbox.deliver(input.notices.drain(..));
        }
    }

    /// Ends a turn. `output` must be empty, and its room is used again.
    #[inline(always)]
    pub fn end_turn(&self, pause: Pause, output: &mut TurnOutput) {
        let state = &mut *self.lock();
        std::mem::swap(&mut state.done, output);
        std::mem::swap(&mut state.done.commands, &mut output.commands);
        self.mailbox.collect(&mut output.commands);
        self.witness.end_turn(output);
        if !state.chooser.rolled.is_empty() {
            std::mem::swap(&mut output.rolled, &mut state.chooser.rolled);
        }
        output.pause = match std::mem::take(&mut state.must_wake) {
            // A thread that was woken may have finalized within the same turn.
            true if pause != Pause::Finalized => pause.with(Pause::Listens { until: 0 }),
            _ => pause,
        };
        output.clock = state.clock.now;
        output.digest = state.digest.0;
        output.futile_polls = state.clock.futile_polls;
    }

    /// Takes a turn as the progress thread.
    pub fn progress(process: &Process) -> Pause {
        let until = match process.progress() {
            Progress::Made { .. } => 0,
            Progress::Idle { deadline: Some(deadline) } => deadline.0.max(1),
            Progress::Idle { deadline: None } | Progress::NotNeeded => NEVER,
        };
        Pause::Listens { until }
    }

    /// Reads registered memory as the NIC would, after what the NIC wrote before.
    pub fn read(&self, unread: &mut Vec<Notice>, place: Place, len: usize) -> Option<Vec<u8>> {
        self.mailbox.deliver(unread.drain(..));
        self.mailbox.read(place, len)
    }

    pub fn examine(&self, process: &Process) -> Option<Examination> {
        let (snapshot, counters) = process.inspect(|it| (it.snapshot(), it.counters()))?;
        let narrowed = self.lock().chooser.holds();
        Some(Examination { snapshot, counters, narrowed, threads: Vec::new() })
    }

    pub fn now(&self) -> u64 {
        self.lock().clock.now
    }

    /// Lets `time` pass outside MPI, and returns what the program's clocks then show.
    pub fn spend(&self, time: u64) -> u64 {
        self.state.without_allocating(|state| state.clock.spend(time + self.mailbox.take_spent()))
    }

    pub fn take_watched_time(&self) -> u64 {
        self.lock().clock.take_watched()
    }

    pub fn is_held(&self) -> bool {
        self.state.is_held_by_this_thread()
    }

    /// Which of `threads` runs first in this turn.
    pub fn first_thread(&self, threads: usize) -> usize {
        self.setup.schedule.pacing.first_thread(self.rank, self.now(), threads)
    }

    /// For a rank whose polls each cost a change of threads, so that few must pass much time.
    pub fn end_turn_at_each_poll(&self) {
        self.lock().clock.end_turn_at_each_poll();
    }

    /// When the rank last had news or got further.
    pub fn stirred_at(&self) -> u64 {
        self.lock().clock.stirred_at()
    }

    pub fn turns_without_progress(&self) -> u64 {
        self.lock().clock.turns_without_progress
    }

    pub fn time_without_progress(&self) -> u64 {
        self.lock().clock.time_without_progress()
    }

    pub fn has_finalized(&self) -> bool {
        self.lock().has_finalized
    }

    /// Notes something that the job should hear of when the turn ends.
    pub fn note(&self, note: impl FnOnce(&mut TurnOutput)) {
        note(&mut self.lock().done);
    }

    #[inline(always)]
    fn trace(&self, state: &mut State, what: impl FnOnce() -> What) {
        #[cold]
        fn record(rank: Rank, state: &mut State, what: What) {
            state.done.remark().entries.push(Entry { at: state.clock.now, rank, what });
        }
        if self.setup.record == Record::Everything {
            record(self.rank, state, what());
        }
    }
}
