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

/// Each level's constant is greater than the last (MPI 4.1, section 11.2.1).
pub const LEVELS: [(i32, ThreadLevel, &str); 4] = [
    (MPI_THREAD_SINGLE, ThreadLevel::Single, "MPI_THREAD_SINGLE"),
    (MPI_THREAD_FUNNELED, ThreadLevel::Funneled, "MPI_THREAD_FUNNELED"),
    (MPI_THREAD_SERIALIZED, ThreadLevel::Serialized, "MPI_THREAD_SERIALIZED"),
    (MPI_THREAD_MULTIPLE, ThreadLevel::Multiple, "MPI_THREAD_MULTIPLE"),
];

/// The level that `MPI_Init` was asked for.
static LEVEL: OnceLock<i32> = OnceLock::new();

thread_local! {
    static IS_MAIN: Cell<bool> = const { Cell::new(false) };
}

pub fn level_for(required: i32) -> (i32, ThreadLevel, &'static str) {
    LEVELS.into_iter().find(|it| it.0 >= required).unwrap_or(LEVELS[3])
}

pub fn init() -> Result {
    init_thread(MPI_THREAD_SINGLE, &Cell::new(0))
}

pub fn init_thread(required: i32, provided: &Cell<i32>) -> Result {
    let (level, thread_level, name) = level_for(required);
    if LEVEL.set(level).is_err() {
        return fail!(Other, "MPI can be initialised only once");
    }
    IS_MAIN.set(true);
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
    error::abort(&error::with_call_site(Report::new(Verdict::RankFailed, summary), None), code)
}

/// The level, its name, and whether this is the main thread. Each session has a level of its own.
pub fn thread_level() -> Option<(ThreadLevel, &'static str, bool)> {
    let (_, level, name) = level_for(*LEVEL.get().filter(|_| !membership::uses_sessions())?);
    Some((level, name, IS_MAIN.get()))
}

pub fn query_thread(provided: &Cell<i32>) -> Result {
    provided.set(LEVEL.get().copied().unwrap_or(MPI_THREAD_SINGLE));
    Ok(())
}

pub fn is_thread_main(flag: &Cell<i32>) -> Result {
    flag.set(IS_MAIN.get().into());
    Ok(())
}
