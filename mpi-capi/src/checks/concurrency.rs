//! Calls that two threads may not be in at once (MPI 4.1, section 11.6).
//!
//! Threads take turns. So when one starts a call, any other that is within a call is parked there.

use super::{CALL, at, erroneous, flag, site};
use crate::abi::*;
use crate::error::Scope;
use mpi_core::report::Check;
use mpi_runtime::{Mutex, ThreadLevel};
use std::cell::Cell;

/// The starts of the names of collective calls, without `MPI_` or the `I` of a non-blocking form.
const COLLECTIVES: &str = "barrier bcast gather scatter allgather alltoall reduce allreduce scan \
    exscan neighbor_ comm_dup comm_idup comm_split comm_free comm_disconnect comm_spawn \
    comm_accept comm_connect cart_create cart_sub graph_create dist_graph_create intercomm_ \
    win_create win_allocate win_fence win_free file_close file_set_view file_set_size \
    file_set_atomicity file_preallocate file_sync file_seek_shared";

static PARKED: Mutex<Vec<Visit>> = Mutex::new(Vec::new());

thread_local! {
    /// The object of the current call, and its site once that has been looked up.
    static CURRENT: Cell<(Scope, Option<u64>)> = const { Cell::new((Scope::Process, None)) };
}

#[derive(Clone, Copy)]
struct Visit {
    thread: libc::pthread_t,
    call: &'static str,
    scope: Scope,
    site: u64,
}

/// The calling thread stops within an MPI call, or goes on.
pub fn note_parked(is_parked: bool) {
    let thread = super::threads::this_thread();
    if !is_parked {
        return PARKED.held().retain(|visit| visit.thread != thread);
    }
    let (scope, known) = CURRENT.get();
    let site = known.unwrap_or_else(site);
    CURRENT.set((scope, Some(site)));
    PARKED.held().push(Visit { thread, call: CALL.get(), scope, site });
}

fn is_collective(call: &str) -> bool {
    let name = call.trim_start_matches("MPI_").to_ascii_lowercase();
    let is_listed = |name: &str| COLLECTIVES.split(' ').any(|start| name.starts_with(start));
    is_listed(&name)
        || name.strip_prefix('i').is_some_and(is_listed)
        || name == "comm_create"
        || name.starts_with("file_") && (name.contains("_all") || name.contains("_ordered"))
}

fn noun(scope: Scope) -> Option<&'static str> {
    match scope {
        Scope::Comm(comm) if comm != MPI_COMM_NULL => Some("communicator"),
        Scope::Win(_) => Some("window"),
        Scope::File(file) if file != MPI_FILE_NULL => Some("file"),
        _ => None,
    }
}

/// With no `level`, any is allowed.
pub fn check(
    call: &'static str,
    scope: Scope,
    level: Option<ThreadLevel>,
    is_always_allowed: bool,
) {
    CURRENT.set((scope, None));
    let is_exclusive = call == "MPI_Finalize" || level == Some(ThreadLevel::Serialized);
    let clashes = |other: &&Visit| match is_exclusive {
        true => !is_always_allowed,
        false => {
            other.scope == scope
                && noun(scope).is_some()
                && is_collective(call)
                && is_collective(other.call)
        }
    };
    let Some(other) = PARKED.held().iter().find(clashes).copied() else { return };
    let (check, deed, advice) = match noun(scope) {
        Some(noun) if !is_exclusive => (
            Check::ConcurrentCollectives,
            format!("has two threads in collective calls on one {noun}"),
            "Order the calls with a lock or a barrier, or give each thread its own duplicate.",
        ),
        _ if call == "MPI_Finalize" => (
            Check::ThreadLevel,
            "calls MPI_Finalize while another thread is in an MPI call".to_owned(),
            "Join the other threads first.",
        ),
        _ => (
            Check::ThreadLevel,
            "has two threads in MPI at once, under MPI_THREAD_SERIALIZED".to_owned(),
            "Hold one lock around every call, or ask MPI_Init_thread for MPI_THREAD_MULTIPLE.",
        ),
    };
    let site = site();
    let report = erroneous(deed).evidence(at(other.call, other.site)).evidence(at(call, site));
    flag(check, &[site, other.site], report.advice(advice));
}
