//! The thread level that the program asked for (MPI 4.1, section 11.6).

use super::{at, concurrency, erroneous, flag, site};
use crate::error::Scope;
use crate::lifecycle;
use crate::state::process;
use mpi_core::report::Check;
use mpi_runtime::ThreadLevel;
use std::ffi::c_int;
use std::sync::OnceLock;

/// Any thread may make these at any level.
const ALWAYS_ALLOWED: [&str; 3] = ["MPI_Query_thread", "MPI_Is_thread_main", "MPI_Abort"];

/// OpenMP's `omp_in_parallel`, if the program has it.
static IN_PARALLEL: OnceLock<Option<extern "C" fn() -> c_int>> = OnceLock::new();

pub fn prepare() {
    // SAFETY: OpenMP gives it this signature.
    IN_PARALLEL.get_or_init(|| unsafe { mpi_runtime::images::function(c"omp_in_parallel") });
}

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

pub fn check(call: &'static str, scope: Scope) {
    let asked = lifecycle::thread_level();
    let level = asked.map(|(level, ..)| level);
    if level.is_none_or(|level| level >= ThreadLevel::Serialized) {
        process().host().tell_of_parking(concurrency::note_parked);
        concurrency::check(call, scope, level, ALWAYS_ALLOWED.contains(&call));
    }
    let Some((level, name, is_main)) = asked else { return };
    let in_parallel = || IN_PARALLEL.get().copied().flatten().is_some_and(|ask| ask() != 0);
    let (deed, advice) = match level {
        _ if !is_main && call == "MPI_Finalize" => (
            "calls MPI_Finalize from another thread than the one that initialised MPI".to_owned(),
            "The thread that initialises MPI must finalize it, at any thread level.",
        ),
        ThreadLevel::Single | ThreadLevel::Funneled if !is_main => (
            format!("calls {call} from a second thread, under {name}"),
            "Ask MPI_Init_thread for MPI_THREAD_SERIALIZED, or MPI_THREAD_MULTIPLE if calls overlap.",
        ),
        ThreadLevel::Single if in_parallel() => (
            format!("calls {call} among OpenMP's threads, under {name}"),
            "Ask MPI_Init_thread for MPI_THREAD_FUNNELED at least.",
        ),
        _ => return,
    };
    if !ALWAYS_ALLOWED.contains(&call) {
        let site = site();
        flag(Check::ThreadLevel, &[site], erroneous(deed).evidence(at(call, site)).advice(advice));
    }
}
