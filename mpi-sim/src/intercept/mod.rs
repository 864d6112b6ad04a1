//! Brings a program's own threads, waits, clocks and entropy under the seed, with no rebuilding.
//!
//! From the moment that the library is loaded under `keel sim`, the kernel hands each system call
//! of the program to a signal handler, which carries it out or imitates it. One thread runs at a
//! time. This file is the interface; read `dispatch/mod.rs` next.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

#[cfg(target_arch = "x86_64")]
mod dispatch;

use crate::Pacing;
use crate::rank::turn::Pause;
use mpi_core::report::Report;
use std::sync::{Arc, OnceLock};

/// Hears of the stretches in which the kernel, or the simulator, touches the program's memory.
///
/// It is called in a signal handler, perhaps from inside `malloc`. Its own calls are not trapped.
pub trait Watcher: Sync {
    /// A thread leaves the program's code. `number` is the system call's, or [`NO_CALL`]. If the
    /// thread is parked meanwhile, this is called again after [`Watcher::switch`].
    fn before_call(&self, number: i64, arguments: &[usize; 6]);

    /// The thread goes back to the program's code.
    fn after_call(&self);

    /// The calling thread is new, or has waited, and goes on. Threads are numbered from 0, in the
    /// order of their creation.
    fn switch(&self, _thread: u32) {}

    /// An access to `address` has faulted. Returns whether that is the watcher's own doing.
    fn on_fault(&self, address: usize, registers: &mut libc::mcontext_t) -> bool;

    /// An instruction has run with the trap flag that [`Watcher::on_fault`] set.
    fn on_step(&self, registers: &mut libc::mcontext_t);
}

/// Stands for a system call where a thread takes a lock.
pub const NO_CALL: i64 = -1;
/// The same where it is looked at, to see whether it spins.
pub const LOOK: i64 = -2;

/// The rank, as its threads see it. Times are the job's.
pub(crate) trait Turns: Send + Sync {
    fn now(&self) -> u64;

    /// Lets the running thread use up some time, and returns what the program's clocks then show.
    fn spend(&self, time: u64) -> u64;

    /// Ends the rank's turn, and returns with the next. With `is_outside`, a thread will come back
    /// by itself from a wait outside MPI.
    fn await_turn(&self, pause: Pause, is_outside: bool);

    /// Lets the progress thread take the turns of a long transfer, so that no thread need wake.
    fn progress_while_busy(&self);

    /// Whether the running thread holds one of the locks that the next to run would need.
    fn is_in_engine(&self) -> bool;

    fn note_inexact(&self, cause: &'static str);

    /// The program's line that the calling thread is at.
    fn place(&self) -> Option<String>;

    /// Ends the job, since none of the rank's `threads` can ever go on.
    fn deadlock(&self, threads: Vec<String>) -> !;

    /// The rank has finalized, and now exits or waits.
    fn stand_aside(&self);
}

/// What a schedule decides about a rank's threads and entropy.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub rank: u32,
    pub seed: u64,
    pub pacing: Option<Pacing>,
    /// The rank is trusted not to spin, which saves a timer.
    pub is_trusted: bool,
    /// Time is of no concern, as in a replay.
    pub is_thorough: bool,
}

impl Terms {
    /// Until `MPI_Init`.
    const EARLY: Self =
        Self { rank: 0, seed: 0, pacing: None, is_trusted: false, is_thorough: false };
}

/// A process may hold two copies of Keel: one that was preloaded, and the program's. The first to
/// be loaded does the work for both, through this.
pub(crate) trait Interceptor: Sync {
    /// False in a child that the program has forked.
    fn is_on(&self) -> bool;

    /// Lets system calls pass, or traps them again. Returns how it was.
    fn set_trapping(&self, traps: bool) -> bool;

    /// Does, in `MPI_Init`, what need not be done again in each copy of the process.
    fn prepare(&self);

    /// From now on the threads run in the rank's turns. The process may be a fresh copy.
    fn join(&self, turns: Arc<dyn Turns>, terms: Terms);

    /// The running thread makes an MPI call.
    fn arrive(&self);

    /// It pauses there, and others may run.
    fn pause(&self, pause: Pause);

    /// Lets others run for a `time`, unless Keel is at work. Only then is that asked for.
    fn stay_away(&self, time: &dyn Fn() -> u64);

    /// The rank has finalized.
    fn leave(&self);

    /// How many threads do not just wait, with no time limit, for another.
    fn lively_threads(&self) -> u32;

    /// A line for each thread that waits outside MPI.
    fn describe_threads(&self) -> Vec<String>;

    fn watch(&self, watcher: &'static dyn Watcher) -> bool;

    fn thread(&self) -> u32;
}

static INTERCEPTOR: OnceLock<Result<&'static dyn Interceptor, &'static str>> = OnceLock::new();

/// A program may start threads, or read a clock, long before it calls `MPI_Init`.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        if crate::guest::find_pipes().is_some() {
            #[cfg(target_arch = "x86_64")]
            let started = dispatch::start();
            #[cfg(not(target_arch = "x86_64"))]
            let started = Err("threads, clocks and entropy are caught only on x86-64");
            let _ = INTERCEPTOR.set(started);
            let _ = fabric_trait::own_threads::OUT_OF_SIGHT.set(|start| untrapped(start));
        }
    }
    on_load
};

/// The error says why the program is left to real time.
pub(crate) fn interceptor() -> Result<&'static dyn Interceptor, &'static str> {
    let it =
        INTERCEPTOR.get().copied().unwrap_or(Err("Keel was not told of the simulator in time"))?;
    if it.is_on() { Ok(it) } else { Err("MPI_Init was called in a child that the program forked") }
}

/// Whether this process's system calls are intercepted.
pub fn is_on() -> bool {
    interceptor().is_ok()
}

/// Replaces any earlier watcher. Returns false if it would hear nothing, as in a debugger.
pub fn watch(watcher: &'static dyn Watcher) -> bool {
    interceptor().is_ok_and(|it| it.watch(watcher))
}

/// The number of the running thread.
pub fn thread() -> u32 {
    interceptor().map_or(0, |it| it.thread())
}

/// Runs `work` with its system calls going straight to the kernel. No other thread runs meanwhile.
pub fn untrapped<T>(work: impl FnOnce() -> T) -> T {
    let _untrapped = interceptor().ok().map(Untrapped::new);
    work()
}

struct Untrapped(&'static dyn Interceptor, bool);

impl Untrapped {
    fn new(interceptor: &'static dyn Interceptor) -> Self {
        Self(interceptor, interceptor.set_trapping(false))
    }
}

impl Drop for Untrapped {
    fn drop(&mut self) {
        self.0.set_trapping(self.1);
    }
}

/// The report of a process whose `threads` all wait for each other.
pub(crate) fn deadlock_report(who: &str, threads: Vec<String>) -> Report {
    let summary = format!("every thread of {who} waits for another, outside MPI");
    let mut report = Report::new(mpi_core::report::Verdict::Deadlock, summary);
    report.evidence = threads;
    report.advice("Take locks in one order, and test a condition under its mutex before waiting.")
}
