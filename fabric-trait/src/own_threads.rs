//! Counts the threads that Keel runs in this process, which never call MPI. A proof of deadlock
//! must tell them from the program's, and anyone may give a thread any name.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

static IDS: Mutex<Vec<Option<i32>>> = Mutex::new(Vec::new());

fn registered() -> MutexGuard<'static, Vec<Option<i32>>> {
    IDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held by a thread of Keel's while it runs. Before and after, it passes for the program's.
pub struct OwnThread(Option<i32>);

impl OwnThread {
    pub fn register() -> Self {
        let id = this_thread();
        registered().push(id);
        Self(id)
    }
}

impl Drop for OwnThread {
    fn drop(&mut self) {
        let mut ids = registered();
        ids.iter().position(|id| *id == self.0).map(|at| ids.swap_remove(at));
    }
}

/// Set by the simulator, which would otherwise take a new thread for the program's, and park it.
pub static OUT_OF_SIGHT: OnceLock<fn(&mut dyn FnMut())> = OnceLock::new();

/// Runs what starts a thread of Keel's.
pub fn start<T>(start: impl FnOnce() -> T) -> T {
    let Some(out_of_sight) = OUT_OF_SIGHT.get() else { return start() };
    let (mut start, mut started) = (Some(start), None);
    out_of_sight(&mut || started = start.take().map(|start| start()));
    started.expect("it is run once")
}

/// How many of the threads that `all` counts are not Keel's. It is never too few.
pub fn others(all: impl FnOnce() -> Option<u32>) -> Option<u32> {
    let own = registered();
    all()?.checked_sub(own.len() as u32)
}

/// Keel's threads, as `/proc` numbers them.
pub fn ids() -> Vec<i32> {
    registered().iter().flatten().copied().collect()
}

/// The calling thread as `/proc` numbers it, which in a container may not be as `gettid` does.
pub fn this_thread() -> Option<i32> {
    thread_local! {
        static ID: Option<i32> = std::fs::read_link("/proc/thread-self")
            .ok()
            .and_then(|path| path.file_name()?.to_str()?.parse().ok());
    }
    ID.with(|id| *id)
}

static IS_AT_WORK: AtomicBool = AtomicBool::new(false);

/// Runs the sleep of the progress thread, which alone among these threads frees much memory.
pub fn asleep<T>(sleep: impl FnOnce() -> T) -> T {
    IS_AT_WORK.store(false, SeqCst);
    let outcome = sleep();
    IS_AT_WORK.store(true, SeqCst);
    outcome
}

pub fn are_asleep() -> bool {
    !IS_AT_WORK.load(SeqCst)
}
