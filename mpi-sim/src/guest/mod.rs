//! An unmodified program's side of `keel sim`: one process, which runs only in its rank's turns.
//!
//! `server.rs` starts it, and `intercepted.rs` hands its threads to the interceptor. Where there is
//! none, `run_token.rs` shares its turns among them, and `watchdog.rs` keeps one that stays outside
//! MPI from holding up the job.

mod intercepted;
mod run_token;
mod server;
pub(crate) mod tasks;
mod watchdog;

use crate::intercept;
use crate::rank::SimRank;
use crate::rank::turn::{Examination, Pause, TurnInput, TurnOutput};
use crate::reply_slot::ReplySlot;
use crate::wire::{PIPES_VARIABLE, REPLY_SLOT_VARIABLE, Reply, Request, Wire};
use fabric_sim::{Command, Notice};

use intercepted::Intercepted;
use mpi_core::report::{Report, Verdict};
use mpi_runtime::variables::{Question, Variable};
use mpi_runtime::{Process, ThreadLevel, side_channel};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use run_token::RunToken;
use serde_bytes::ByteBuf;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::{env, fs, io};

struct Guest {
    sim_rank: Arc<SimRank>,
    process: OnceLock<Arc<Process>>,
    line: Mutex<Line>,
    token: Mutex<RunToken>,
    /// Signalled when the run token changes hands.
    passed: Condvar,
    /// Signalled when a thread comes to wait for it, or is left waiting.
    arrived: Condvar,
    thread_multiple: AtomicBool,
    pid: u32,
}

/// The wire, and room for the tails of its messages.
struct Line {
    wire: Wire,
    notices: Vec<Notice>,
    commands: Vec<Command>,
}

/// Whether `keel sim` has started this process, or one of its ancestors.
pub fn is_simulated() -> bool {
    env::var_os(PIPES_VARIABLE).is_some()
}

/// The descriptors of the pipes to `keel sim`, if this process has them.
pub(crate) fn find_pipes() -> Option<[u64; 2]> {
    let value = env::var(PIPES_VARIABLE).ok()?;
    let numbers: Vec<u64> = value.split(':').filter_map(|word| word.parse().ok()).collect();
    let [requests, replies, inode] = numbers[..] else { return None };
    let inode_of = |pipe| Some(fs::metadata(format!("/proc/self/fd/{pipe}")).ok()?.ino());
    inode_of(replies)?;
    (inode_of(requests)? == inode).then_some([requests, replies])
}

/// The pipes to `keel sim`, if that started this process. They are given once.
pub(crate) fn claim_pipes() -> Option<Wire> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    let pipes = find_pipes().filter(|_| !CLAIMED.swap(true, Ordering::Relaxed))?;
    let [requests, replies] = pipes.map(|pipe| {
        // SAFETY: it is open, it was made for this, and it is claimed once.
        let pipe = unsafe { OwnedFd::from_raw_fd(pipe as i32) };
        // It cannot fail on an open descriptor.
        let _ = fcntl(&pipe, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC));
        pipe
    });
    Some(Wire::new(requests.into(), replies.into(), claim_reply_slot()))
}

/// Without it, as when a script has reused its descriptor, the pipes carry everything.
fn claim_reply_slot() -> Option<ReplySlot> {
    let file = env::var(REPLY_SLOT_VARIABLE).ok()?.parse().ok()?;
    let name = fs::read_link(format!("/proc/self/fd/{file}")).ok()?;
    name.to_str()?.contains(ReplySlot::NAME).then_some(())?;
    // SAFETY: it is open, it was made for this, and it is claimed once, with the pipes.
    ReplySlot::map(unsafe { OwnedFd::from_raw_fd(file) }).ok()
}

pub(crate) fn join(wire: Wire, level: ThreadLevel) -> Result<Arc<Process>, Report> {
    let joined = intercept::untrapped(|| try_join(wire, level));
    let joined = joined.map(|(sim_rank, process)| {
        sim_rank.start_up(&process);
        process
    });
    joined.map_err(|error| {
        let report = Report::new(Verdict::Exhausted, format!("cannot join `keel sim`: {error}"));
        side_channel::report_failure(&report, 1);
        report
    })
}

fn try_join(mut wire: Wire, level: ThreadLevel) -> io::Result<(Arc<SimRank>, Arc<Process>)> {
    intercept::interceptor().into_iter().for_each(|it| it.prepare());
    let is_threaded = level >= ThreadLevel::Serialized;
    let (sim_rank, mode, mut input) = server::await_start(&mut wire, is_threaded)?;

    let guest = Arc::new(Guest {
        sim_rank: sim_rank.clone(),
        process: OnceLock::new(),
        line: Mutex::new(Line { wire, notices: Vec::new(), commands: Vec::new() }),
        token: Mutex::new(RunToken::new()),
        passed: Condvar::new(),
        arrived: Condvar::new(),
        thread_multiple: AtomicBool::new(level == ThreadLevel::Multiple),
        pid: std::process::id(),
    });
    let build = |executor| guest.process.get_or_init(|| sim_rank.build_process(executor)).clone();
    let process = match intercept::interceptor() {
        Ok(interceptor) => {
            let intercepted = Arc::new(Intercepted { guest: guest.clone(), interceptor });
            let process = build(intercepted.clone());
            intercepted.join(mode);
            process
        }
        Err(cause) => {
            let process = build(guest.clone());
            sim_rank.note(|done| done.note_inexact(cause));
            if !mode.is_trusted {
                mpi_runtime::unsignalled::spawn("keel-watchdog", move || guest.watch())?;
            }
            process
        }
    };
    sim_rank.begin_turn(&mut input);
    Ok((sim_rank, process))
}

/// Ends the process with none of the program's own handlers, which may call MPI.
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// The line to `keel` has failed. If that has gone, there is nothing to say.
fn leave_job(error: &std::io::Error) -> ! {
    use std::io::{ErrorKind::*, Write};
    if !matches!(error.kind(), UnexpectedEof | BrokenPipe) {
        let _ = writeln!(std::io::stderr(), "keel: a rank has lost the simulator: {error}");
    }
    exit(1)
}

impl Guest {
    fn process(&self) -> &Process {
        self.process.get().expect("it is set before the first turn")
    }

    #[inline(always)]
    fn begin_turn(&self, head: TurnInput, notices: &mut Vec<Notice>) {
        let mut input = TurnInput { notices: std::mem::take(notices), ..head };
        self.sim_rank.begin_turn(&mut input);
        *notices = input.notices;
    }

    #[inline(always)]
    fn end_turn(&self, pause: Pause, commands: &mut Vec<Command>) -> Reply {
        let mut output = TurnOutput { commands: std::mem::take(commands), ..Default::default() };
        self.sim_rank.end_turn(pause, &mut output);
        *commands = std::mem::take(&mut output.commands);
        Reply::Turn(output)
    }

    /// Opens watched pages first: the kernel would refuse a buffer that shares one with the program's.
    #[inline(always)]
    fn line(&self) -> std::sync::MutexGuard<'_, Line> {
        crate::races::opened(|| self.line.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Ends the rank's turn, and serves the job until the next.
    fn await_turn(&self, pause: Pause) {
        let mut line = self.line();
        let Line { wire, notices, commands } = &mut *line;
        let mut reply = self.end_turn(pause, commands);
        loop {
            let sent = wire.answer(&reply, commands);
            commands.clear();
            if pause == Pause::Finalized {
                return;
            }
            reply = match sent.and_then(|()| wire.receive_with(notices, &mut || Ok(()))) {
                Ok(Request::Resume(input)) => return self.begin_turn(input, notices),
                Ok(request) => self.serve(request, notices, commands),
                Err(error) => leave_job(&error),
            };
        }
    }

    fn ask_keel(&self, question: Question) -> Vec<Variable> {
        let wire = &mut self.line().wire;
        let sent = wire.answer(&Reply::Question(question), &[]);
        match sent.and_then(|()| wire.receive(&mut || Ok(()))) {
            Ok(Request::Answer(variables)) => variables,
            Err(error) => leave_job(&error),
            _ => exit(1),
        }
    }

    /// Until then, the rank has the machine to itself after `MPI_Finalize`.
    fn stand_aside(&self) {
        if self.sim_rank.setup.record == crate::Record::Everything {
            let _ = self.line().wire.send(&Reply::Aside, &mut || Ok(()));
        }
    }

    #[inline(never)]
    fn serve(
        &self,
        request: Request,
        notices: &mut Vec<Notice>,
        commands: &mut Vec<Command>,
    ) -> Reply {
        let (sim_rank, process) = (&self.sim_rank, self.process());
        match request {
            Request::Progress(input) => {
                self.begin_turn(input, notices);
                self.end_turn(SimRank::progress(process), commands)
            }
            Request::Read { place, len } => {
                Reply::Bytes(sim_rank.read(notices, place, len).map(ByteBuf::from))
            }
            Request::Locate(check, site) => {
                Reply::Located(Box::new(sim_rank.witness.locate(check, site)))
            }
            Request::Examine => {
                let threads = intercept::interceptor().map_or(vec![], |it| it.describe_threads());
                Reply::Examined(
                    sim_rank.examine(process).map(|it| Box::new(Examination { threads, ..it })),
                )
            }
            Request::Quit { trap } => quit(trap),
            Request::Start { .. } | Request::Resume(_) | Request::Answer(_) => exit(1),
        }
    }
}

fn quit(trap: bool) -> ! {
    // SAFETY: neither call has preconditions. If a flush blocks, `keel sim` kills the process.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        if trap {
            libc::raise(libc::SIGTRAP);
        }
    }
    exit(1)
}
