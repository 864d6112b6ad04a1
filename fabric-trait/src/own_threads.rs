//! Counts the threads that Keel runs in this process, which never call MPI. A proof of deadlock
//! must tell them from the program's, and anyone may give a thread any name.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

static COUNT: Mutex<u32> = Mutex::new(0);

fn count() -> MutexGuard<'static, u32> {
    COUNT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held by a thread of Keel's while it runs. Before and after, it passes for the program's.
pub struct OwnThread(());

impl OwnThread {
    pub fn register() -> Self {
        *count() += 1;
        Self(())
    }
}

impl Drop for OwnThread {
    fn drop(&mut self) {
        *count() -= 1;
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
    let own = count();
    all()?.checked_sub(*own)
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
