//! An unmodified program as a job: every rank is a process, and they run one at a time.

mod binding;
mod out_of_band;
mod process;
mod spawned;

use crate::job::{self, Ranks};
use crate::races::Located;
use crate::rank::turn::{Examination, Pause, Setup, TurnInput, TurnOutput, World};
use crate::wire::{Reply, Request};
use crate::{Outcome, Record, Schedule, Subject};
use binding::Binding;
use fabric_sim::{Command, Memories, Notice, Place};
use fabric_trait::Rank;
use mpi_core::report::{Check, Report, Verdict};
use mpi_runtime::Spawn;
use mpi_runtime::variables::{Question, Variable};
use out_of_band::OutOfBand;
use process::{Failure, RankProcess, Stage};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

/// How to start each rank of a [`Program`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The program, which must use Keel's library, and its arguments.
    pub command: Vec<OsString>,
    pub folder: Option<PathBuf>,
    pub variables: Vec<(OsString, OsString)>,
    /// A file for rank 0's standard input. Other ranks have none.
    pub input: Option<PathBuf>,
    /// Whether the program's output passes through in runs that record everything. In other runs
    /// it never does.
    pub shows_output: bool,
    /// Whether those other runs may use copies of processes that wait in `MPI_Init`.
    pub forks: bool,
    /// How much real time may pass while no rank gets further.
    pub patience: Duration,
    /// How much real time one run may take. It ends a loop that communicates for ever.
    pub time_limit: Duration,
    /// A rank that runs under a debugger when everything is recorded, and the words to put before
    /// its command.
    pub debugged: Option<(Rank, Vec<OsString>)>,
    /// Reads debug information for the ranks' checks.
    pub debug_info: fn(&Question) -> Vec<Variable>,
}

impl Launch {
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            command,
            folder: None,
            variables: Vec::new(),
            input: None,
            shows_output: true,
            forks: true,
            patience: Duration::from_secs(300),
            time_limit: Duration::from_secs(600),
            debugged: None,
            debug_info: |_| Vec::new(),
        }
    }
}

/// Dropping it ends its processes, as does the end of the thread that ran it.
pub struct Program {
    launch: Launch,
    /// Processes that wait in `MPI_Init` to be copied, by rank.
    servers: Vec<Option<RankProcess>>,
    /// No rank has yet been slow to come back to MPI.
    trusts: bool,
    place: usize,
    out_of_band: Option<OutOfBand>,
}

impl Program {
    pub fn new(launch: Launch) -> Self {
        Self {
            launch,
            servers: Vec::new(),
            trusts: true,
            place: binding::next_place(),
            out_of_band: None,
        }
    }
}

impl Subject for Program {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        if let Err(cause) = schedule.check() {
            return Outcome::new(schedule, Report::new(Verdict::Misconfigured, cause));
        }
        let _binding = Binding::to(self.place);
        let mut out_of_band = match self.out_of_band.take().map_or_else(OutOfBand::new, Ok) {
            Ok(out_of_band) => out_of_band,
            Err(report) => return Outcome::new(schedule, report),
        };
        out_of_band.job = 0..schedule.ranks();
        // A run that is recorded in full is of the program as it really starts.
        let mut servers = std::mem::take(&mut self.servers);
        servers.truncate(if record == Record::Everything { 0 } else { usize::MAX });
        let mut is_in_order = record == Record::Everything && self.launch.shows_output;
        let process = |rank: u32| match servers.get_mut(rank as usize).and_then(Option::take) {
            Some(server) => Ok(server),
            None => RankProcess::spawn(&self.launch, Rank(rank), record, &mut out_of_band).map(
                |mut process| {
                    is_in_order = is_in_order && process.await_init(&out_of_band.trap);
                    process
                },
            ),
        };
        let processes = match (0..schedule.ranks()).map(process).collect() {
            Ok(processes) => processes,
            Err(report) => return Outcome::new(schedule, report),
        };
        let setup = Arc::new(Setup::new(schedule, record));
        let is_debugged = self.launch.debugged.is_some() && record == Record::Everything;
        let patience = if is_debugged { Duration::MAX } else { self.launch.patience };
        let time_limit = if is_debugged { Duration::MAX } else { self.launch.time_limit };
        let trusts = self.trusts;
        let mut ranks = Processes {
            setup: setup.clone(),
            launch: &self.launch,
            worlds: vec![setup.first.clone()],
            processes,
            patience,
            time_limit,
            trusts,
            failure: None,
            out_of_band,
        };
        let outcome = job::run(&setup, &mut ranks);
        if ranks.out_of_band.trap.is_sprung() {
            ranks.processes.iter().for_each(RankProcess::kill_descendants);
        }
        // One at a time, so that their last output comes in order.
        self.servers = ranks.processes.into_iter().map(RankProcess::dismiss).collect();
        self.servers.truncate(schedule.ranks() as usize);
        (self.trusts, self.out_of_band) = (ranks.trusts, Some(ranks.out_of_band));
        if self.trusts == trusts { outcome } else { self.run(schedule, record) }
    }
}

struct Processes<'a> {
    setup: Arc<Setup>,
    launch: &'a Launch,
    worlds: Vec<Arc<World>>,
    processes: Vec<RankProcess>,
    patience: Duration,
    time_limit: Duration,
    /// Once it is lost the run is void, and starts again with every rank watched.
    trusts: bool,
    /// What went wrong outside a turn, and is told with the next.
    failure: Option<(Report, u8)>,
    out_of_band: OutOfBand,
}

impl Processes<'_> {
    fn world_of(&self, rank: Rank) -> &Arc<World> {
        &self.worlds[self.worlds.partition_point(|world| world.ranks.end <= rank.0)]
    }

    /// Empties `notices`.
    fn ask(
        &mut self,
        rank: Rank,
        request: &Request,
        notices: &mut Vec<Notice>,
        commands: &mut Vec<Command>,
    ) -> Option<Reply> {
        let process = &mut self.processes[rank.index()];
        let stage = process.stage;
        let ask = || process.ask((request, notices), commands, self.patience);
        let reply = (stage == Stage::Running).then(ask);
        notices.clear();
        let reply = reply?;
        self.trusts &= !(process.is_trusted && matches!(reply, Err(Failure::Silent(_))));
        reply.map_err(|failure| self.fail(rank, stage, failure)).ok()
    }

    fn fail(&mut self, rank: Rank, stage: Stage, failure: Failure) {
        let seen = failure.report(&self.world_of(rank).who(rank), stage);
        self.failure.get_or_insert(self.out_of_band.explain(rank, stage, seen));
    }

    #[inline(always)]
    fn take_turn(
        &mut self,
        rank: Rank,
        request: &Request,
        notices: &mut Vec<Notice>,
        output: &mut TurnOutput,
    ) {
        match self.ask(rank, request, notices, &mut output.commands) {
            Some(Reply::Turn(done)) => {
                *output = TurnOutput { commands: std::mem::take(&mut output.commands), ..done };
            }
            _ => output.commands.clear(),
        }
        if let Some((report, status)) = self.failure.take() {
            output.inexact |= report.verdict == Verdict::Stalled;
            output.remark().reports.push(report);
            output.pause = Pause::Fails { status };
        } else if output.pause == Pause::Finalized {
            self.processes[rank.index()].stage = Stage::Finalized;
            if self.setup.record == Record::Everything {
                self.processes[rank.index()].await_aside(self.patience);
            }
        }
    }
}

impl Ranks for Processes<'_> {
    fn add(&mut self, world: &Arc<World>, spawn: &Spawn) -> Result<(), String> {
        let (mut started, mut ranks) = (Vec::new(), world.ranks.clone().map(Rank));
        self.out_of_band.job = world.ranks.clone();
        for command in &spawn.commands {
            let launch = self.launch.of_spawned(spawn, command);
            for rank in ranks.by_ref().take(command.ranks as usize) {
                let process =
                    RankProcess::spawn(&launch, rank, self.setup.record, &mut self.out_of_band);
                started.push(process.map_err(|report| report.summary)?);
            }
        }
        self.processes.append(&mut started);
        self.worlds.push(world.clone());
        Ok(())
    }

    fn resume(&mut self, rank: Rank, input: &mut TurnInput, output: &mut TurnOutput) {
        let (process, (input, notices)) = (&mut self.processes[rank.index()], input.split());
        let request = if process.stage == Stage::Unstarted {
            let mode = process.greet(self.trusts, self.patience, &self.out_of_band.trap);
            let mode = mode.map_err(|failure| self.fail(rank, Stage::Unstarted, failure));
            let (setup, mode) = (self.setup.for_rank(rank), mode.unwrap_or_default());
            let world = Some(self.world_of(rank).clone()).filter(|world| world.number > 0);
            Request::Start { setup, world, rank: rank.0, mode, input }
        } else {
            Request::Resume(input)
        };
        self.take_turn(rank, &request, notices, output);
    }

    fn progress(&mut self, rank: Rank, input: &mut TurnInput, output: &mut TurnOutput) {
        let (input, notices) = input.split();
        self.take_turn(rank, &Request::Progress(input), notices, output);
    }

    fn examine(&mut self, rank: Rank) -> Option<Examination> {
        let reply = self.ask(rank, &Request::Examine, &mut Vec::new(), &mut Vec::new())?;
        let Reply::Examined(examination) = reply else { return None };
        examination.map(|examination| *examination)
    }

    fn locate(&mut self, rank: Rank, check: Check, site: u64) -> Located {
        match self.ask(rank, &Request::Locate(check, site), &mut Vec::new(), &mut Vec::new()) {
            Some(Reply::Located(located)) => *located,
            _ => Located::default(),
        }
    }

    fn late_failure(&mut self) -> Option<(Report, u8)> {
        for rank in (0..self.processes.len() as u32).map(Rank) {
            match self.processes[rank.index()].await_end(self.patience) {
                Failure::Ended(status)
                    if status.success() && !self.out_of_band.has_failed(rank) => {}
                failure => self.fail(rank, Stage::Finalized, failure),
            }
        }
        self.failure.take()
    }

    /// A search would say the same for each seed.
    fn warn(&mut self, warning: Report) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| eprintln!("{warning}"));
    }

    fn patience(&self) -> Duration {
        self.patience
    }

    fn time_limit(&self) -> Duration {
        self.time_limit
    }
}

impl Memories for Processes<'_> {
    fn read(
        &mut self,
        rank: Rank,
        unread: &mut Vec<Notice>,
        place: Place,
        len: usize,
    ) -> Option<Vec<u8>> {
        let reply = self.ask(rank, &Request::Read { place, len }, unread, &mut Vec::new())?;
        let Reply::Bytes(bytes) = reply else { return None };
        bytes.map(|bytes| bytes.into_vec())
    }
}
