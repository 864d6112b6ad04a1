//! The interceptor for x86-64, on Linux's syscall user dispatch.
//!
//! `kernel.rs` has the few instructions whose calls are never trapped, `calls.rs` takes all others,
//! and `threads.rs` decides who runs. The rules that make it sound, which `unsafe` blocks cite:
//!
//! 1. Only the running thread touches the [`Control`]. The others are parked at their gates, and
//!    take no signal there.
//! 2. It does so only while calls are not trapped, and Keel's handlers do nothing at such a time.
//! 3. A pointer that the program gives to a system call, unless null, is valid for that call.
//! 4. A call may come from inside `malloc`, so only one that waits or makes a thread allocates.

#![allow(non_upper_case_globals, reason = "the names of system calls")]

mod calls;
mod clocks;
mod clone;
mod describe;
mod descriptors;
mod entropy;
mod futex;
mod instruction;
mod kernel;
mod locks;
mod objects;
mod outside;
mod signals;
mod spin;
mod start;
mod threads;
mod ticks;

pub(super) use start::start;

use super::{Interceptor, Terms, Turns, Untrapped, Watcher};
use crate::rank::turn::Pause;
use nix::errno::Errno;
use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Before `MPI_Init`. No seed is known yet, since a search forks the process there.
    Early,
    InJob,
    Finalized,
    /// In a child of the program's.
    Off,
}

struct Control {
    /// The kernel reads this byte at each system call.
    traps: AtomicBool,
    stage: Cell<Stage>,
    turns: OnceCell<Arc<dyn Turns>>,
    terms: Cell<Terms>,
    /// The first thing that gave real time a say.
    inexact: Cell<Option<&'static str>>,
    /// Counts what the running thread does in Keel's sight.
    activity: Cell<u64>,
    watcher: Cell<Option<&'static dyn Watcher>>,
    /// The call that the watcher has been told of, until it is told of the end.
    watched: Cell<Option<(i64, [usize; 6])>>,
    /// Where the output went as the process began.
    outputs: Cell<[Option<descriptors::Identity>; 2]>,
    threads: threads::Threads,
    clocks: clocks::Clocks,
    entropy: entropy::Entropy,
    signals: signals::Signals,
    outside: outside::Outside,
    ticks: ticks::Ticks,
    probe: spin::Probe,
    objects: objects::Objects,
}

// SAFETY: rules 1 and 2.
unsafe impl Sync for Control {}

static CONTROL: Control = Control {
    traps: AtomicBool::new(false),
    stage: Cell::new(Stage::Early),
    turns: OnceCell::new(),
    terms: Cell::new(Terms::EARLY),
    inexact: Cell::new(None),
    activity: Cell::new(0),
    watcher: Cell::new(None),
    watched: Cell::new(None),
    outputs: Cell::new([None; 2]),
    threads: threads::Threads::new(),
    clocks: clocks::Clocks::new(),
    entropy: entropy::Entropy::new(),
    signals: signals::Signals::new(),
    outside: outside::Outside::new(),
    ticks: ticks::Ticks::new(),
    probe: spin::Probe::new(),
    objects: objects::Objects::new(),
};

fn add(cell: &Cell<u64>, amount: u64) -> u64 {
    cell.set(cell.get().saturating_add(amount));
    cell.get()
}

impl Control {
    /// The rank, for as long as it takes turns.
    fn job(&self) -> Option<&dyn Turns> {
        self.turns.get().filter(|_| self.stage.get() == Stage::InJob).map(|turns| &**turns)
    }

    /// Whether what the running thread does is Keel's own business, and must not be interrupted.
    fn is_keels(&self) -> bool {
        mpi_runtime::crash::is_reporting() || self.turns.get().is_some_and(|it| it.is_in_engine())
    }

    fn note_inexact(&self, cause: &'static str) {
        if self.inexact.get().is_none() {
            self.inexact.set(Some(cause));
            self.job().into_iter().for_each(|job| job.note_inexact(cause));
        }
    }

    fn begin_watched(&self, number: i64, arguments: [usize; 6]) {
        if let Some(watcher) = self.watcher.get() {
            self.watched.set(Some((number, arguments)));
            watcher.before_call(number, &arguments);
        }
    }

    fn end_watched(&self) {
        if let Some((_, watcher)) = self.watched.take().zip(self.watcher.get()) {
            watcher.after_call();
        }
    }

    /// Runs `work` for a thread that has left the program's code, and leaves its `errno` alone.
    fn bracketed<T>(&self, number: i64, arguments: [usize; 6], work: impl FnOnce() -> T) -> T {
        let is_nested = self.watched.get().is_some();
        if !is_nested {
            self.begin_watched(number, arguments);
        }
        let errno = Errno::last_raw();
        let result = work();
        Errno::set_raw(errno);
        if !is_nested {
            self.end_watched();
        }
        result
    }
}

impl Interceptor for Control {
    fn is_on(&self) -> bool {
        self.stage.get() != Stage::Off
    }

    fn set_trapping(&self, traps: bool) -> bool {
        compiler_fence(SeqCst);
        let trapped = self.traps.load(Relaxed);
        self.traps.store(traps && self.is_on(), Relaxed);
        compiler_fence(SeqCst);
        if traps {
            self.ticks.resume();
        }
        trapped
    }

    fn prepare(&self) {
        self.survey_objects();
    }

    fn join(&self, turns: Arc<dyn Turns>, terms: Terms) {
        self.follow_fork();
        self.clocks.begin_job();
        self.entropy.restart();
        self.threads.restart();
        self.terms.set(terms);
        let turns = self.turns.get_or_init(|| turns);
        self.stage.set(Stage::InJob);
        self.inexact.get().into_iter().for_each(|cause| turns.note_inexact(cause));
        if !terms.is_trusted {
            self.ticks.start();
        }
        if terms.is_thorough {
            self.trap_time_stamps();
        }
    }

    fn arrive(&self) {
        add(&self.activity, 1);
        self.threads.note_progress();
        if self.entropy.knows_its_id.take() && self.is_on() {
            let _untrapped = Untrapped::new(&CONTROL);
            self.note_inexact("the program asked for its process id, which differs between runs");
        }
    }

    fn pause(&self, pause: Pause) {
        let _untrapped = Untrapped::new(&CONTROL);
        add(&self.activity, 1);
        if self.is_on() {
            self.pause_in_mpi(pause);
        }
    }

    fn stay_away(&self, time: &dyn Fn() -> u64) {
        locks::for_program(|| {
            let mask = kernel::swap_mask(signals::SHUT);
            self.wait(threads::Wait::Yield, self.now() + time());
            kernel::swap_mask(mask);
        });
    }

    fn leave(&self) {
        self.clocks.end_job(self.job().map_or(0, |job| job.spend(0)));
        self.stage.set(Stage::Finalized);
    }

    fn lively_threads(&self) -> u32 {
        self.threads.lively()
    }

    fn describe_threads(&self) -> Vec<String> {
        self.describe()
    }

    fn watch(&self, watcher: &'static dyn Watcher) -> bool {
        // A debugger would stop at each fault.
        if !self.ticks.is_debugged.get() {
            self.watcher.set(Some(watcher));
            self.take_faults();
        }
        self.watcher.get().is_some()
    }

    fn thread(&self) -> u32 {
        self.threads.number.get()
    }
}
