//! A living rank of a Keel job.

pub mod status;

mod backend;
#[allow(dead_code, unused_imports)]
mod control;
mod host;
mod lock;
mod process;
mod settings;
mod surroundings;
mod sync;
mod window;

pub use backend::Backend;
pub use host::{Host, Inbound, Pace, Turn};
pub use lock::{BiasedLock, Guard};
pub use process::{Call, Engine, Helped, Process};
pub use settings::{FabricChoice, Setting, Settings};
pub use surroundings::ThisProcess;
pub use window::{Window, WindowMemory};

/// Changes whenever ranks of two builds could misunderstand each other.
const PROTOCOL_VERSION: u32 = 1;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
