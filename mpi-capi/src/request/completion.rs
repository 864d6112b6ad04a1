//! The wait and test family.

use super::awaiting::{Any, claim_all};
use super::{Completion, DONE, Request};
use crate::abi::*;
use crate::argument::{Array, Indices, natural};
use crate::error::{Failure, Result};
use crate::state::enter;
use crate::status::Statuses;
use mpi_core::{Answer, ErrorClass, Status};
use mpi_runtime::{Call, Engine};
use std::cell::Cell;

#[inline(always)]
fn finish(call: &mut Call, handle: &Cell<RequestHandle>, status: Statuses) -> Result {
    Request::new(call, handle.get())?.finish(call, handle, status)
}

/// Ends one of many requests, whose error goes in its status and, if it is the first, in `first`.
#[inline(always)]
fn finish_among(
    call: &mut Call,
    handle: &Cell<RequestHandle>,
    index: usize,
    status: Statuses,
    first: &mut Result,
) {
    #[cold]
    fn note(name: &str, failure: Failure, index: usize, status: Statuses, first: &mut Result) {
        status.set_error(failure.code(name));
        if first.is_ok() {
            *first = Err(failure.in_status(index));
        }
    }
    if handle.get() == DONE {
        handle.set(MPI_REQUEST_NULL);
        status.set(&Status::default());
        return status.set_error(MPI_SUCCESS);
    }
    match finish(call, handle, status) {
        Ok(()) => status.set_error(MPI_SUCCESS),
        Err(failure) => note(call.call_name(), failure, index, status, first),
    }
}

#[inline(always)]
pub(super) fn handles(
    count: i32,
    requests: &Array<RequestHandle>,
) -> Result<&[Cell<RequestHandle>]> {
    requests.checked_cells(natural(count, ErrorClass::Count, "the count of requests")?)
}

pub fn wait(handle: &Cell<RequestHandle>, status: Statuses) -> Result {
    let mut call = enter("MPI_Wait");
    Completion::Wait.for_one(&mut call, handle)?;
    finish(&mut call, handle, status)
}

pub fn test(handle: &Cell<RequestHandle>, flag: &Cell<i32>, status: Statuses) -> Result {
    let mut call = enter("MPI_Test");
    let is_over = Completion::Test.for_one(&mut call, handle)?;
    flag.set(is_over.into());
    if is_over { finish(&mut call, handle, status) } else { Ok(()) }
}

fn all(
    name: &'static str,
    completion: Completion,
    handles: &[Cell<RequestHandle>],
    flag: &Cell<i32>,
    statuses: Statuses,
) -> Result {
    statuses.check(handles.len())?;
    let mut call = enter(name);
    let is_over = completion.for_all(&mut call, handles)?;
    flag.set(is_over.into());
    let mut outcome = Ok(());
    if is_over {
        let freed = if statuses.is_ignored() { free_succeeded(&mut call, handles) } else { 0 };
        for (index, handle) in handles.iter().enumerate().skip(freed) {
            finish_among(&mut call, handle, index, statuses.at(index), &mut outcome);
        }
    }
    outcome
}

/// The fast path: frees requests until one is special, null or failed. Returns how many.
#[inline(never)]
fn free_succeeded(engine: &mut Engine, handles: &[Cell<RequestHandle>]) -> usize {
    let is_freed = |handle: &&Cell<RequestHandle>| {
        let is_freed = handle.get().id().is_some_and(|id| engine.p2p.free_if_well(id));
        is_freed.then(|| handle.set(MPI_REQUEST_NULL)).is_some()
    };
    handles.iter().take_while(is_freed).count()
}

pub fn waitall(count: i32, requests: Array<RequestHandle>, statuses: Statuses) -> Result {
    all("MPI_Waitall", Completion::Wait, handles(count, &requests)?, &Cell::new(0), statuses)
}

pub fn testall(
    count: i32,
    requests: Array<RequestHandle>,
    flag: &Cell<i32>,
    statuses: Statuses,
) -> Result {
    all("MPI_Testall", Completion::Test, handles(count, &requests)?, flag, statuses)
}

fn any(
    name: &'static str,
    completion: Completion,
    handles: &[Cell<RequestHandle>],
    index: Indices,
    flag: &Cell<i32>,
    status: Statuses,
) -> Result {
    index.set_only(None)?;
    let mut call = enter(name);
    let found = completion.answer_any(&mut call, handles)?;
    flag.set((found != Any::AllPending).into());
    match found {
        Any::NoneActive => status.set_empty(),
        Any::AllPending => {}
        Any::Complete(place) => {
            index.set_only(Some(place))?;
            finish(&mut call, &handles[place], status)?;
        }
    }
    Ok(())
}

pub fn waitany(
    count: i32,
    requests: Array<RequestHandle>,
    index: Indices,
    status: Statuses,
) -> Result {
    any("MPI_Waitany", Completion::Wait, handles(count, &requests)?, index, &Cell::new(0), status)
}

pub fn testany(
    count: i32,
    requests: Array<RequestHandle>,
    index: Indices,
    flag: &Cell<i32>,
    status: Statuses,
) -> Result {
    any("MPI_Testany", Completion::Test, handles(count, &requests)?, index, flag, status)
}

pub fn some(
    name: &'static str,
    completion: Completion,
    incount: i32,
    requests: Array<RequestHandle>,
    count: &Cell<i32>,
    indices: Indices,
    statuses: Statuses,
) -> Result {
    let handles = handles(incount, &requests)?;
    indices.check(handles.len())?;
    statuses.check(handles.len())?;
    let mut call = enter(name);
    claim_all(&mut call, handles, drop)?;
    // Whatever has arrived counts, so that no sender starves (MPI 4.1, section 3.7.5).
    call.poll_for(handles.len());
    let has_audience = call.has_audience();
    let ordained = match call.p2p.has_schedule() {
        true => completion.as_ordained(&mut call, handles, true)?,
        false => None,
    };
    let found = match &ordained {
        Some(places) => places.first().map_or(Any::AllPending, |&place| Any::Complete(place)),
        None => completion.for_any(&mut call, handles)?,
    };
    count.set(if found == Any::NoneActive { MPI_UNDEFINED } else { 0 });
    if has_audience && completion == Completion::Test && found != Any::NoneActive {
        call.note_test(found != Any::AllPending);
    }
    let mut outcome = Ok(());
    if let Any::Complete(_) = found {
        for (index, handle) in handles.iter().enumerate() {
            if Request::new(&call, handle.get())?
                .awaited(&call)
                .is_some_and(|id| call.p2p.is_complete(id))
                && ordained.as_ref().is_none_or(|places| places.binary_search(&index).is_ok())
            {
                let at = count.replace(count.get() + 1) as usize;
                indices.set(at, index)?;
                if has_audience {
                    let (index, is_first) = (index as u32, at == 0);
                    call.p2p.note_answer(Answer::Returned { index, is_first });
                }
                finish_among(&mut call, handle, index, statuses.at(at), &mut outcome);
            }
        }
    }
    outcome
}
