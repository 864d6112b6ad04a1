//! This process's place in its job.

use crate::checks;
use crate::error::Scope;
use mpi_core::Buffer;
use mpi_runtime::{Call, Engine, Process};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

static PROCESS: OnceLock<Arc<Process>> = OnceLock::new();
static RUNNING: AtomicBool = AtomicBool::new(false);
/// It is running, and the simulator's checks are off.
static IS_UNCHECKED: AtomicBool = AtomicBool::new(false);
static HAS_LEFT: AtomicBool = AtomicBool::new(false);
static WORLD: AtomicU8 = AtomicU8::new(World::Unstarted as u8);

/// How far `MPI_Init` and `MPI_Finalize` have come. Sessions do without them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum World {
    Unstarted,
    Running,
    Ended,
}

/// Whether there is a session, or `MPI_Init` has returned and `MPI_Finalize` has not.
#[inline(always)]
pub fn is_running() -> bool {
    RUNNING.load(Ordering::Acquire)
}

pub fn set_running(is_running: bool) {
    RUNNING.store(is_running, Ordering::Release);
    IS_UNCHECKED.store(is_running && !checks::are_on(), Ordering::Release);
}

/// [`is_running`], for the start of the call `name`.
#[inline(always)]
pub fn admits(name: &'static str, scope: impl FnOnce() -> Scope) -> bool {
    #[cold]
    #[inline(never)]
    fn checked(name: &'static str, scope: Scope) -> bool {
        if is_running() && checks::are_on() {
            checks::on_call(name, scope);
        }
        is_running()
    }
    IS_UNCHECKED.load(Ordering::Acquire) || checked(name, scope())
}

#[inline(always)]
pub fn world() -> World {
    match WORLD.load(Ordering::Acquire) {
        stage if stage == World::Running as u8 => World::Running,
        stage if stage == World::Ended as u8 => World::Ended,
        _ => World::Unstarted,
    }
}

pub fn set_world(world: World) {
    WORLD.store(world as u8, Ordering::Release);
}

/// Joins the job, unless that has been done. A second thread waits for the first.
pub fn begin(join: impl FnOnce() -> Arc<Process>) {
    PROCESS.get_or_init(join);
}

pub fn note_left() {
    HAS_LEFT.store(true, Ordering::Release);
}

/// Whether the engine runs, as it also does between sessions.
pub fn is_in_job() -> bool {
    started().is_some() && !HAS_LEFT.load(Ordering::Acquire)
}

/// The process, from when it joins its job and even after it leaves.
pub fn started() -> Option<&'static Process> {
    PROCESS.get().map(|process| &**process)
}

#[inline(always)]
pub fn process() -> &'static Process {
    PROCESS.get().expect("the entry point has checked that MPI is running")
}

/// Takes the engine for the call `name`. No callback of the user's may run while it is held.
#[inline(always)]
pub fn enter(name: &'static str) -> Call<'static> {
    process().enter(name)
}

/// The same for a call that uses `buffer`. Its check shares the branch that a schedule has anyway.
#[inline(always)]
pub fn enter_with(name: &'static str, buffer: Option<&Buffer>) -> Call<'static> {
    let process = process();
    if let (true, Some(buffer)) = (process.is_scheduled(), buffer) {
        // A copy, so that the fast path may keep its own in registers.
        let copy = buffer.clone();
        checks::blocks(std::slice::from_ref(&copy));
    }
    process.enter(name)
}

/// A value that whoever holds the engine may use, with no lock of its own.
pub struct WithEngine<T>(UnsafeCell<T>);

// SAFETY: it is reached only by the thread that holds the engine.
unsafe impl<T: Send> Sync for WithEngine<T> {}

impl<T> WithEngine<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn get<'a>(&'static self, _held: &'a mut Engine) -> &'a mut T {
        // SAFETY: the process has one engine, and its one holder is borrowed for as long as this
        // is.
        unsafe { &mut *self.0.get() }
    }
}
