//! Testing requests without ending them. So another thread may be waiting for the same.

use super::completion::handles;
use super::special::Kind;
use super::{Completion, DONE, Request, blame};
use crate::abi::*;
use crate::argument::{Array, Indices};
use crate::datatype::Staged;
use crate::error::Result;
use crate::state::enter;
use crate::status::Statuses;
use mpi_core::{RequestId, Wait};
use mpi_runtime::Call;
use smallvec::SmallVec;
use std::cell::Cell;

type Handles = [Cell<RequestHandle>];

/// Makes progress, and says whether none of them is pending.
fn are_over(call: &mut Call, handles: &Handles) -> Result<bool> {
    let mut parts = SmallVec::<[_; 2]>::new();
    for handle in handles.iter().map(Cell::get) {
        match Request::new(call, handle)? {
            Request::Engine(id) if handle != DONE => parts.push(id),
            Request::Special(special) if !special.is_completed_by_program(call) => {
                parts.extend(special.parts());
            }
            _ => {}
        }
    }
    if parts.is_empty() {
        call.note_test(true);
        return Ok(true);
    }
    Ok(call.test(Wait::All(&parts)))
}

/// Makes progress, and gives the places of the active requests that are complete, unless none is
/// active.
fn find_complete(call: &mut Call, handles: &Handles) -> Result<Option<Vec<usize>>> {
    let active = |call: &Call| -> Result<Vec<(usize, RequestId)>> {
        let awaited = |(place, handle): (usize, &Cell<_>)| {
            Request::new(call, handle.get()).map(|it| Some((place, it.awaited(call)?))).transpose()
        };
        handles.iter().enumerate().filter_map(awaited).collect()
    };
    let ids: Vec<_> = active(call)?.into_iter().map(|(_, id)| id).collect();
    if ids.is_empty() {
        return Ok(None);
    }
    call.poll_for(ids.len());
    let has_schedule = call.p2p.has_schedule();
    let ordained = has_schedule.then(|| Completion::Test.as_ordained(call, handles, false));
    let places = match ordained.transpose()?.flatten() {
        Some(places) => places,
        None => {
            let found = if call.look(Wait::Any(&ids)) { active(call)? } else { Vec::new() };
            let complete = found.into_iter().filter(|&(_, id)| call.p2p.is_complete(id));
            complete.map(|(place, _)| place).collect()
        }
    };
    call.note_test(!places.is_empty());
    call.note_returned(places.iter().copied());
    Ok(Some(places))
}

/// Stores how a request that is not pending ended.
fn describe(call: &mut Call, handle: RequestHandle, status: Statuses) -> Result {
    let request = Request::new(call, handle)?;
    let Some(id) = request.awaited(call) else {
        status.set_empty();
        return Ok(());
    };
    call.p2p.end_uses(id);
    let ended = call.p2p.status(id).cloned().unwrap_or_default();
    match request {
        Request::Special(special) => match &special.kind {
            Kind::Generalised(callbacks) => call.unlocked(|| callbacks.query(status)),
            _ => {
                special.staged().for_each(Staged::copy_out);
                status.deliver(ended).map_err(|failure| failure.within(special.scope))
            }
        },
        _ => status.deliver(ended).map_err(|failure| blame(call, id, failure)),
    }
}

/// The same for many, each of whose errors goes in its status.
fn describe_each(
    call: &mut Call,
    handles: &Handles,
    places: impl Iterator<Item = usize>,
    statuses: Statuses,
) -> Result {
    let mut first = Ok(());
    for (at, place) in places.enumerate() {
        let outcome = describe(call, handles[place].get(), statuses.at(at));
        let code = outcome.as_ref().err().map_or(MPI_SUCCESS, |it| it.code(call.call_name()));
        statuses.at(at).set_error(code);
        first = first.and(outcome.map_err(|failure| failure.in_status(place)));
    }
    first
}

pub fn request_get_status(handle: RequestHandle, flag: &Cell<i32>, status: Statuses) -> Result {
    let mut call = enter("MPI_Request_get_status");
    let is_over = are_over(&mut call, &[Cell::new(handle)])?;
    flag.set(is_over.into());
    if is_over { describe(&mut call, handle, status) } else { Ok(()) }
}

pub fn request_get_status_all(
    count: i32,
    requests: Array<RequestHandle>,
    flag: &Cell<i32>,
    statuses: Statuses,
) -> Result {
    let handles = handles(count, &requests)?;
    statuses.check(handles.len())?;
    let mut call = enter("MPI_Request_get_status_all");
    let is_over = are_over(&mut call, handles)?;
    flag.set(is_over.into());
    if is_over { describe_each(&mut call, handles, 0..handles.len(), statuses) } else { Ok(()) }
}

pub fn request_get_status_any(
    count: i32,
    requests: Array<RequestHandle>,
    index: Indices,
    flag: &Cell<i32>,
    status: Statuses,
) -> Result {
    let handles = handles(count, &requests)?;
    let mut call = enter("MPI_Request_get_status_any");
    let complete = find_complete(&mut call, handles)?;
    let first = complete.as_ref().and_then(|places| places.first().copied());
    index.set_only(first)?;
    flag.set((complete.is_none() || first.is_some()).into());
    if complete.is_none() {
        status.set_empty();
    }
    first.map_or(Ok(()), |place| describe(&mut call, handles[place].get(), status))
}

pub fn request_get_status_some(
    incount: i32,
    requests: Array<RequestHandle>,
    count: &Cell<i32>,
    indices: Indices,
    statuses: Statuses,
) -> Result {
    let handles = handles(incount, &requests)?;
    indices.check(handles.len())?;
    statuses.check(handles.len())?;
    let mut call = enter("MPI_Request_get_status_some");
    let complete = find_complete(&mut call, handles)?;
    count.set(complete.as_ref().map_or(MPI_UNDEFINED, |places| places.len() as i32));
    let places = complete.unwrap_or_default();
    places.iter().enumerate().try_for_each(|(at, &place)| indices.set(at, place))?;
    describe_each(&mut call, handles, places.into_iter(), statuses)
}
