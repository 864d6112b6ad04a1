//! Stands in for `src/sync.rs`. A light barrier paired with `membarrier` behaves as two fences.

use std::sync::atomic::Ordering::SeqCst;

pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
pub use loom::sync::{Mutex, MutexGuard};
pub use loom::thread::yield_now;

pub const TURNS_TO_REGAIN_BIAS: u32 = 1;
pub const YIELDS_BEFORE_BLOCKING: u32 = 0;

pub fn this_thread() -> usize {
    loom::thread_local!(static PLACE: Box<u8> = Box::new(0));
    PLACE.with(|place| std::ptr::from_ref::<u8>(place) as usize)
}

pub fn has_heavy_barrier() -> bool {
    true
}

pub fn light_barrier() {
    loom::sync::atomic::fence(SeqCst);
}

pub fn heavy_barrier() {
    loom::sync::atomic::fence(SeqCst);
}

/// Stands in for an `eventfd`.
#[derive(Default)]
pub struct Bell {
    ringing: Mutex<bool>,
    rung: loom::sync::Condvar,
}

impl Bell {
    pub fn new() -> Option<Self> {
        Some(Self::default())
    }

    pub fn ring(&self) {
        *self.ringing.lock().unwrap() = true;
        self.rung.notify_all();
    }

    pub fn silence(&self) {
        *self.ringing.lock().unwrap() = false;
    }

    /// Has no timeout, so loom reports a missed wake-up as a deadlock.
    pub fn wait(&self) {
        let mut ringing = self.ringing.lock().unwrap();
        while !*ringing {
            ringing = self.rung.wait(ringing).unwrap();
        }
    }
}
