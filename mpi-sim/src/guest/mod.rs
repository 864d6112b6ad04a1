//! An unmodified program's side of `keel sim`: one process, which runs only in its rank's turns.
//!
//! `server.rs` starts it, `run_token.rs` shares its turns among its threads, and `watchdog.rs`
//! keeps one that stays outside MPI from holding up the job.

mod run_token;
mod server;
mod tasks;
mod watchdog;

use crate::rank::SimRank;
use crate::rank::turn::{Pause, TurnInput, TurnOutput};
use crate::reply_slot::ReplySlot;
use crate::wire::{PIPES_VARIABLE, REPLY_SLOT_VARIABLE, Reply, Request, Wire};
use fabric_sim::{Command, Notice};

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

/// The pipes to `keel sim`, if that started this process. They are given once.
pub(crate) fn claim_pipes() -> Option<Wire> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    let value = env::var(PIPES_VARIABLE).ok()?;
    let numbers: Vec<u64> = value.split(':').filter_map(|word| word.parse().ok()).collect();
    let [requests, replies, inode] = numbers[..] else { return None };
    let inode_of = |pipe| Some(fs::metadata(format!("/proc/self/fd/{pipe}")).ok()?.ino());
    inode_of(replies)?;
    if inode_of(requests)? != inode || CLAIMED.swap(true, Ordering::Relaxed) {
        return None;
    }
    let [requests, replies] = [requests, replies].map(|pipe| {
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
    try_join(wire, level).map_err(|error| {
        let report = Report::new(Verdict::Exhausted, format!("cannot join `keel sim`: {error}"));
        side_channel::report_failure(&report, 1);
        report
    })
}

fn try_join(mut wire: Wire, level: ThreadLevel) -> io::Result<Arc<Process>> {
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
    let process = guest.process.get_or_init(|| sim_rank.build_process(guest.clone())).clone();
    if !mode.is_trusted {
        mpi_runtime::unsignalled::spawn("keel-watchdog", move || guest.watch())?;
    }
    sim_rank.begin_turn(&mut input);
    sim_rank.start_up(&process);
    Ok(process)
}

/// Ends the process with none of the program's own handlers, which may call MPI.
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

impl Guest {
    fn process(&self) -> &Process {
        self.process.get().expect("it is set before the first turn")
    }

    fn begin_turn(&self, head: TurnInput, notices: &mut Vec<Notice>) {
        let mut input = TurnInput { notices: std::mem::take(notices), ..head };
        self.sim_rank.begin_turn(&mut input);
        *notices = input.notices;
    }

    fn end_turn(&self, pause: Pause, commands: &mut Vec<Command>) -> Reply {
        let mut output = TurnOutput { commands: std::mem::take(commands), ..Default::default() };
        self.sim_rank.end_turn(pause, &mut output);
        *commands = std::mem::take(&mut output.commands);
        Reply::Turn(output)
    }

    /// Ends the rank's turn, and serves the job until the next.
    fn await_turn(&self, pause: Pause) {
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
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
                Err(_) => exit(1),
            };
        }
    }

    fn ask_keel(&self, question: Question) -> Vec<Variable> {
        let wire = &mut self.line.lock().unwrap_or_else(PoisonError::into_inner).wire;
        let sent = wire.answer(&Reply::Question(question), &[]);
        match sent.and_then(|()| wire.receive(&mut || Ok(()))) {
            Ok(Request::Answer(variables)) => variables,
            _ => exit(1),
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
            Request::Examine => Reply::Examined(sim_rank.examine(process).map(Box::new)),
            Request::Locate(check, site) => {
                Reply::Located(Box::new(sim_rank.witness.locate(check, site)))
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
