//! A living rank of a Keel job.

mod lock;
mod surroundings;
mod sync;

pub use lock::{BiasedLock, Guard};
pub use surroundings::ThisProcess;
