//! A living rank of a Keel job: start-up, control sockets, settings, the wait loop and the progress
//! thread. It uses `mpi-core` and the real fabrics.
//!
//! Read `call.rs` first, for the wait loop, and then `startup/mod.rs`.

pub mod crash;
pub mod fd_passing;
mod idle_threads;
pub mod images;
mod leak_check;
pub mod namespaces;
pub mod open_mpi;
pub mod own_code;
pub mod process_tree;
pub mod rank_variables;
pub mod side_channel;
pub mod stacks;
pub mod standstill;
pub mod status;
pub mod streams;
pub mod variables;

mod alarm;
mod allocator;
mod answers;
mod awake;
mod backend;
mod blocking;
mod call;
mod control;
mod descriptor_guard;
mod descriptors;
mod dynamic;
mod early_exit;
mod file_system;
#[cfg(test)]
mod fuzz;
mod host;
mod lock;
mod other_jobs;
mod placement;
mod pmi;
mod process;
pub mod procfs;
mod progress_thread;
mod real_host;
mod settings;
mod sleepers;
mod spin;
mod startup;
mod surroundings;
mod sync;
mod tsan;
pub mod unsignalled;
mod uplink;
mod window;
mod window_calls;
mod yields;

pub use alarm::Ticket;
pub use allocator::Allocator;
pub use answers::Ordained;
pub use awake::{AwakeClock, StallTimer};
pub use backend::Backend;
pub use call::{Call, FEW_REQUESTS};
pub use dynamic::{Command, LONGEST_PORT_NAME, Names, Service, Spawn};
pub use host::{Host, Inbound, Pace, Turn};
pub use lock::{BiasedLock, Guard, REENTERED};
pub use other_jobs::{read_service, write_answer};
pub use process::{Engine, Process, Progress};
pub use settings::{FabricChoice, InitialErrhandler, Setting, Settings};
pub use startup::{LAUNCHER_KEEPS_DEADLINE, Parts, ThreadLevel};
pub use surroundings::{ThisProcess, prepare_to_fork, program};
pub use tsan::{Mutex, MutexGuard, hidden as hidden_from_tsan};
pub use window::{Window, WindowMemory};
pub use window_calls::{Assertions, Synchronisation, WindowCall};

/// A hash of the sources on which ranks must agree, from `build.rs`.
pub const PROTOCOL_VERSION: u32 = match u32::from_str_radix(env!("FINGERPRINT"), 16) {
    Ok(fingerprint) => fingerprint,
    Err(_) => panic!("the fingerprint is hexadecimal"),
};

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
