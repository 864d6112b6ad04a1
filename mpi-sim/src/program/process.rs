//! One rank's process: starting it, speaking to it, and how it ends.

use super::Launch;
use super::out_of_band::OutOfBand;
use crate::Record;
use crate::reply_slot::ReplySlot;
use crate::wire::{
    Hello, LOOK_EVERY, PIPES_VARIABLE, REPLY_SLOT_VARIABLE, Reply, Request, StartMode, VERSION,
    Wire,
};
use fabric_sim::Notice;
use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict};
use mpi_runtime::open_mpi::Trap;
use mpi_runtime::process_tree::ProcessTree;
use mpi_runtime::variables::{Question, Variable};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::personality::{self, Persona};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// How long a process has to end once its job has.
const TIME_TO_QUIT: Duration = Duration::from_secs(5);
const TIME_TO_INIT_ALONE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has not come to `MPI_Init`, or waits there.
    Unstarted,
    Running,
    Finalized,
    /// It, or its copy, has ended.
    Ended,
    /// It did not answer as it should.
    Lost,
}

pub(super) enum Failure {
    Ended(ExitStatus),
    Silent(Duration),
    Garbled,
    OpenMpi,
    OtherVersion(String),
}

pub(super) struct RankProcess {
    child: Child,
    wire: Wire,
    pub stage: Stage,
    /// The process that called `MPI_Init`. Under a script or a debugger it is not the child.
    pid: Option<u32>,
    forks: bool,
    is_threaded: bool,
    pub is_trusted: bool,
    is_debugged: bool,
    debug_info: fn(&Question) -> Vec<Variable>,
}

impl RankProcess {
    pub fn spawn(
        launch: &Launch,
        rank: Rank,
        record: Record,
        out_of_band: &mut OutOfBand,
    ) -> Result<Self, Report> {
        let debugger = launch.debugged.as_ref().filter(|it| it.0 == rank);
        let debugger = debugger.filter(|_| record == Record::Everything).map(|it| &it.1);
        let words: Vec<_> = debugger.into_iter().flatten().chain(&launch.command).collect();
        let misconfigured = |summary| Report::new(Verdict::Misconfigured, summary);
        let (program, arguments) =
            words.split_first().ok_or_else(|| misconfigured("no program is named".to_owned()))?;
        let mut command = Command::new(program);
        out_of_band.prepare(&mut command, rank, record);
        command.args(arguments).envs(launch.variables.iter().cloned());
        launch.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        command.stdin(match &launch.input {
            _ if debugger.is_some() => Stdio::inherit(),
            Some(input) if rank == Rank(0) => Stdio::from(File::open(input).map_err(|error| {
                misconfigured(format!("cannot read the input {}: {error}", input.display()))
            })?),
            _ => Stdio::null(),
        });
        if !launch.shows_output || record != Record::Everything {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        }
        let (child, wire) = start(command).map_err(|error| {
            let summary = format!("cannot start {program:?} as rank {rank}: {error}");
            match error.raw_os_error() {
                Some(libc::EMFILE | libc::EAGAIN | libc::ENOMEM) => {
                    Report::new(Verdict::Exhausted, summary).advice(
                        "Each rank takes two descriptors and two processes: see `ulimit -a`.",
                    )
                }
                _ => misconfigured(summary),
            }
        })?;
        Ok(Self {
            child,
            wire,
            stage: Stage::Unstarted,
            pid: None,
            forks: launch.forks && record != Record::Everything,
            is_threaded: false,
            is_trusted: false,
            is_debugged: debugger.is_some(),
            debug_info: launch.debug_info,
        })
    }

    /// Waits until it is in `MPI_Init`, and returns how it is to run.
    pub fn greet(
        &mut self,
        trusts: bool,
        patience: Duration,
        trap: &Trap,
    ) -> Result<StartMode, Failure> {
        if self.pid.is_none() {
            let Hello { version, pid, can_fork, is_threaded } = self.hello(patience, trap)?;
            (self.pid, self.is_threaded) = (Some(pid), is_threaded);
            // A script may do more once the program ends, or change its status.
            self.forks &= can_fork && pid == self.child.id();
            if version != VERSION {
                self.stage = Stage::Lost;
                return Err(Failure::OtherVersion(version));
            }
        }
        self.stage = Stage::Running;
        self.is_trusted = trusts && self.forks && !self.is_threaded;
        Ok(StartMode { forks: self.forks, is_trusted: self.is_trusted })
    }

    /// Lets it come to `MPI_Init` before the next rank starts, so that their output comes in order.
    /// Returns false if it takes so long that it may be waiting for that rank.
    pub fn await_init(&mut self, trap: &Trap) -> bool {
        let mut go_on = watch(&mut self.child, TIME_TO_INIT_ALONE);
        while !self.wire.is_stirring() {
            if self.is_debugged || trap.is_sprung() || go_on().is_err() {
                return false;
            }
        }
        true
    }

    /// The same for what it does after `MPI_Finalize`. How it ends is judged later.
    pub fn await_aside(&mut self, patience: Duration) {
        let _ = self.wire.receive::<Reply>(&mut watch(&mut self.child, patience));
    }

    fn hello(&mut self, patience: Duration, trap: &Trap) -> Result<Hello, Failure> {
        let mut watch = watch(&mut self.child, patience);
        let mut go_on = || if trap.is_sprung() { Err(ErrorKind::TimedOut.into()) } else { watch() };
        let hello = self.wire.receive(&mut go_on);
        drop(watch);
        hello.map_err(|error| match self.lose(error.kind(), patience) {
            _ if trap.is_sprung() => Failure::OpenMpi,
            failure => failure,
        })
    }

    /// What a script has started would go on without it.
    pub fn kill_descendants(&self) {
        if self.stage != Stage::Ended {
            let child = self.child.id() as i32;
            let descendants = ProcessTree::read().descendants(child);
            for pid in [child].into_iter().chain(descendants.iter().map(|it| it.pid)) {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
    }

    pub fn ask(
        &mut self,
        request: (&Request, &[Notice]),
        commands: &mut Vec<fabric_sim::Command>,
        patience: Duration,
    ) -> Result<Reply, Failure> {
        let patience = if self.is_trusted { LOOK_EVERY } else { patience };
        let mut reply = self.wire.ask(request, commands, &mut watch(&mut self.child, patience));
        while let Ok(Reply::Question(question)) = &reply {
            let answer = Request::Answer((self.debug_info)(question));
            reply = self.wire.ask((&answer, &[]), commands, &mut watch(&mut self.child, patience));
        }
        let reply = reply.map_err(|error| self.lose(error.kind(), patience))?;
        self.unless_ended(reply)
    }

    fn unless_ended(&mut self, reply: Reply) -> Result<Reply, Failure> {
        match reply {
            Reply::Ended(status) => {
                self.stage = Stage::Ended;
                Err(Failure::Ended(ExitStatus::from_raw(status)))
            }
            reply => Ok(reply),
        }
    }

    pub fn await_end(&mut self, patience: Duration) -> Failure {
        let reply = self.wire.receive(&mut watch(&mut self.child, patience));
        let reply = reply.map_err(|error| self.lose(error.kind(), patience));
        let reply = reply.and_then(|reply| self.unless_ended(reply));
        reply.err().unwrap_or_else(|| {
            self.stage = Stage::Lost;
            Failure::Garbled
        })
    }

    fn lose(&mut self, error: ErrorKind, patience: Duration) -> Failure {
        (self.stage, self.forks) = (Stage::Lost, false);
        if error == ErrorKind::InvalidData {
            return Failure::Garbled;
        }
        let (began, mut nap) = (Instant::now(), Duration::from_micros(50));
        loop {
            if let Ok(Some(status)) = self.child.try_wait() {
                self.stage = Stage::Ended;
                return Failure::Ended(status);
            } else if error == ErrorKind::TimedOut || began.elapsed() >= patience {
                return Failure::Silent(patience);
            }
            std::thread::sleep(nap);
            nap = (nap * 2).min(LOOK_EVERY);
        }
    }

    /// Ends its part in a job, and keeps it if it can serve another.
    pub fn dismiss(mut self) -> Option<Self> {
        if self.stage == Stage::Running {
            let quit = Request::Quit { trap: self.is_debugged };
            let _ = self.wire.send(&quit, &mut watch(&mut self.child, TIME_TO_QUIT));
        }
        if matches!(self.stage, Stage::Running | Stage::Finalized) {
            self.await_end(if self.is_debugged { Duration::MAX } else { TIME_TO_QUIT });
        }
        let serves = self.forks && matches!(self.stage, Stage::Unstarted | Stage::Ended);
        serves.then(|| {
            self.stage = Stage::Unstarted;
            self
        })
    }
}

impl Drop for RankProcess {
    fn drop(&mut self) {
        // While the script that started it lives, its number is most unlikely to be another's.
        if let (Stage::Lost, Some(pid), Ok(None)) = (self.stage, self.pid, self.child.try_wait()) {
            let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Gives up on a silent process in the end, and at once if it has ended while a child of its own
/// keeps its pipes open.
fn watch(child: &mut Child, patience: Duration) -> impl FnMut() -> io::Result<()> {
    let mut waited = Duration::ZERO;
    move || {
        waited += LOOK_EVERY;
        match child.try_wait()? {
            None if waited < patience => Ok(()),
            _ => Err(ErrorKind::TimedOut.into()),
        }
    }
}

fn start(mut command: Command) -> io::Result<(Child, Wire)> {
    let ((their_requests, requests), (replies, their_replies)) = (io::pipe()?, io::pipe()?);
    fcntl(&requests, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    fcntl(&replies, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let (slot, their_slot) = ReplySlot::create()?;
    let theirs = [their_requests.as_raw_fd(), their_replies.as_raw_fd(), their_slot.as_raw_fd()];
    let inode = nix::sys::stat::fstat(&their_requests)?.st_ino;
    command.env(PIPES_VARIABLE, format!("{}:{}:{inode}", theirs[0], theirs[1]));
    command.env(REPLY_SLOT_VARIABLE, theirs[2].to_string());
    let prepare = move || {
        for file in theirs {
            // SAFETY: the descriptor is open until `spawn` returns.
            nix::errno::Errno::result(unsafe { libc::fcntl(file, libc::F_SETFD, 0) })?;
        }
        // With the same addresses in every run, a replay is exact even for a program that orders
        // things by address. Ranks also share the processor's predictions. A container may refuse.
        let _ = personality::get().and_then(|it| personality::set(it | Persona::ADDR_NO_RANDOMIZE));
        Ok(set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: the closure only makes system calls.
    Ok((unsafe { command.pre_exec(prepare) }.spawn()?, Wire::new(replies, requests, Some(slot))))
}

impl Failure {
    /// The report, and the status that a launcher would exit with.
    pub fn report(self, who: &str, stage: Stage) -> (Report, u8) {
        let when = match stage {
            Stage::Unstarted => " before MPI_Init",
            Stage::Finalized => " after MPI_Finalize",
            _ => "",
        };
        let report = |verdict, what: String| Report::new(verdict, format!("{who} {what}"));
        let status = match self {
            Self::Ended(status) => status,
            Self::Silent(time) => {
                let report = report(Verdict::Stalled, format!("was silent for {time:?}{when}"));
                return (report.advice("If it is only slow, raise --patience."), 1);
            }
            Self::Garbled => {
                let report = report(Verdict::Misconfigured, "wrote nonsense to `keel sim`".into());
                return (report.advice("It has another build of Keel, or misuses descriptors."), 1);
            }
            Self::OpenMpi => return (Trap::report("the program"), 1),
            Self::OtherVersion(version) => {
                let what = format!("has Keel {version}, and the simulator is {VERSION}");
                return (report(Verdict::Misconfigured, what), 1);
            }
        };
        match (status.signal(), status.code().unwrap_or(1)) {
            (Some(number), _) => {
                let name = Signal::try_from(number).map(|signal| format!(" ({signal})"));
                let what =
                    format!("was killed by signal {number}{}{when}", name.unwrap_or_default());
                (report(Verdict::RankFailed, what), 128 + number as u8)
            }
            (None, 0) if stage == Stage::Unstarted => {
                let report = report(Verdict::Misconfigured, "never called Keel's MPI_Init".into());
                (report.advice("Build it with Keel's mpicc, or for MPICH as a shared library."), 1)
            }
            (None, code) => {
                let when = if when.is_empty() { " without calling MPI_Finalize" } else { when };
                (
                    report(Verdict::RankFailed, format!("exited with status {code}{when}")),
                    code as u8,
                )
            }
        }
    }
}
