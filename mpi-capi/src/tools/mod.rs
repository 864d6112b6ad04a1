//! The tools interface (MPI 5.0, section 15.3): settings as control variables, counters as
//! performance variables, and the engine's events.
//!
//! Its calls work before and after the rest of MPI, and return their errors to no handler.

pub mod categories;
pub mod control;
pub mod event_types;
pub mod events;
pub mod performance;

use crate::abi::*;
use crate::argument::Place;
use crate::lifecycle;
use mpi_runtime::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The error is one of the `MPI_T_ERR` codes.
pub type Outcome<T = ()> = Result<T, i32>;

/// The calls of `MPI_T_init_thread` that no `MPI_T_finalize` has matched.
static USERS: Mutex<u64> = Mutex::new(0);

pub fn is_initialized() -> bool {
    *USERS.held() > 0
}

pub fn t_init_thread(required: i32, provided: Place<i32>) -> Outcome {
    *USERS.held() += 1;
    provided.set(lifecycle::level_for(required).0);
    Ok(())
}

pub fn t_finalize() -> Outcome {
    events::deliver();
    let mut users = USERS.held();
    *users = users.checked_sub(1).ok_or(MPI_T_ERR_NOT_INITIALIZED)?;
    if *users == 0 {
        control::HANDLES.held().clear();
        performance::SESSIONS.held().clear();
        events::forget_all();
    }
    Ok(())
}

/// None is used again, so a stale one is always refused. Enumerations have the first numbers.
fn fresh_handle() -> ToolHandle {
    static MADE: AtomicUsize = AtomicUsize::new(event_types::ALL.len());
    ToolHandle::numbered(MADE.fetch_add(1, Relaxed))
}

/// For a result without which the call would make no sense.
fn needed<T: Copy>(place: Place<T>) -> Outcome<Place<T>> {
    if place.is_null() { Err(MPI_T_ERR_INVALID) } else { Ok(place) }
}

fn give_number(number: usize, place: Place<i32>) -> Outcome {
    needed(place).map(|place| place.set(number as i32))
}

/// Checks an index among `len`.
fn among(index: i32, len: usize) -> Outcome<usize> {
    let found = usize::try_from(index).ok().filter(|&index| index < len);
    found.ok_or(MPI_T_ERR_INVALID_INDEX)
}

fn give_index<'a>(
    mut names: impl Iterator<Item = &'a str>,
    name: Place<u8>,
    index: Place<i32>,
) -> Outcome {
    let name = name.text().ok_or(MPI_T_ERR_INVALID)?;
    give_number(names.position(|it| it.as_bytes() == name).ok_or(MPI_T_ERR_INVALID_NAME)?, index)
}

/// Stores what fits, or with no room only the length that all of it needs (section 15.3.3).
fn give_text(text: &str, place: Place<u8>, len: Place<i32>) {
    let room = len.get().and_then(|room| usize::try_from(room).ok()?.checked_sub(1));
    let room = room.filter(|_| !place.is_null());
    let kept = room.map_or(text.len(), |room| room.min(text.len()));
    if room.is_some() {
        place.fill(text.bytes().take(kept).chain([0]));
    }
    len.set(kept as i32 + 1);
}
