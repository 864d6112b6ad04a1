//! Stands in for `src/sync.rs`. A light barrier paired with `membarrier` behaves as two fences.

use std::sync::atomic::Ordering::SeqCst;

pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
pub use loom::sync::{Mutex, MutexGuard};
pub use loom::thread::yield_now;

pub const TURNS_TO_REGAIN_BIAS: u32 = 1;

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
