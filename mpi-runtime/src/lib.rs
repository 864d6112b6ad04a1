//! A living rank of a Keel job.

mod lock;
mod sync;

pub use lock::{BiasedLock, Guard};
