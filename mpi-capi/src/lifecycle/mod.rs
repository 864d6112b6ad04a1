//! `MPI_Init` and `MPI_Finalize`. `membership.rs` has what they share with sessions.

pub mod membership;

use crate::abi::*;
use crate::communicator;
use crate::error::{self, Result, fail};
use crate::session;
use crate::state::{self, started};
use mpi_core::report::{Report, Verdict};
use mpi_runtime::ThreadLevel;
use std::cell::Cell;
use std::sync::OnceLock;
use std::thread::{self, Thread};

/// Each level's constant is greater than the last (MPI 4.1, section 11.2.1).
pub const LEVELS: [(i32, ThreadLevel, &str); 4] = [
    (MPI_THREAD_SINGLE, ThreadLevel::Single, "MPI_THREAD_SINGLE"),
    (MPI_THREAD_FUNNELED, ThreadLevel::Funneled, "MPI_THREAD_FUNNELED"),
    (MPI_THREAD_SERIALIZED, ThreadLevel::Serialized, "MPI_THREAD_SERIALIZED"),
    (MPI_THREAD_MULTIPLE, ThreadLevel::Multiple, "MPI_THREAD_MULTIPLE"),
];

/// The thread that called `MPI_Init`, and the level that it asked for. With only an id kept here,
/// Valgrind would call the thread's handle possibly lost.
static MAIN: OnceLock<(Thread, i32)> = OnceLock::new();

pub fn level_for(required: i32) -> (i32, ThreadLevel, &'static str) {
    LEVELS.into_iter().find(|it| it.0 >= required).unwrap_or(LEVELS[3])
}

pub fn init() -> Result {
    init_thread(MPI_THREAD_SINGLE, &Cell::new(0))
}

pub fn init_thread(required: i32, provided: &Cell<i32>) -> Result {
    let (level, thread_level, name) = level_for(required);
    if MAIN.set((thread::current(), level)).is_err() {
        return fail!(Other, "MPI can be initialised only once");
    }
    membership::begin_world(thread_level);
    provided.set(level);
    crate::info::complete_environment(name)
}

pub fn initialized(flag: &Cell<i32>) -> Result {
    flag.set((state::world() != state::World::Unstarted).into());
    Ok(())
}

pub fn finalize() -> Result {
    // Libraries clean up in these callbacks, where MPI must still work (MPI 4.1, section 11.2.4).
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        communicator::TABLE.get(comm)?.attributes.clear(comm)?;
    }
    if membership::decide_to_leave() {
        membership::leave("MPI_Finalize");
    } else {
        session::await_freed_requests("MPI_Finalize", MPI_SESSION_NULL);
    }
    membership::end_world();
    Ok(())
}

pub fn finalized(flag: &Cell<i32>) -> Result {
    flag.set((state::world() == state::World::Ended).into());
    Ok(())
}

/// It ends the whole job, whatever the communicator.
pub fn abort(_comm: CommHandle, code: i32) -> Result {
    let who = started().map(|it| format!("rank {} on {}", it.rank(), it.host().name()));
    let who = who.as_deref().unwrap_or("the program");
    let summary = format!("{who} called MPI_Abort with the code {code}");
    error::abort(&Report::new(Verdict::RankFailed, summary), code)
}

pub fn query_thread(provided: &Cell<i32>) -> Result {
    provided.set(MAIN.get().map_or(MPI_THREAD_SINGLE, |(_, level)| *level));
    Ok(())
}

pub fn is_thread_main(flag: &Cell<i32>) -> Result {
    flag.set(MAIN.get().is_some_and(|(main, _)| main.id() == thread::current().id()).into());
    Ok(())
}
