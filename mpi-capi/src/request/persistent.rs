//! Sends and receives that are checked once and started many times.

use super::{Request, persistent};
use crate::abi::*;
use crate::argument::{Array, Data};
use crate::error::{Result, Scope, fail};
use crate::point_to_point::{Destination, Source, buffered};
use crate::state::enter;
use crate::{checks, communicator};
use mpi_core::{RequestId, SendMode};
use mpi_runtime::Call;
use std::cell::Cell;

/// With no mode, the send is buffered.
pub fn send_init(
    mode: Option<SendMode>,
    buf: Data,
    dest: i32,
    tag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let (scope, comm) = (Scope::Comm(comm), communicator::TABLE.get(comm)?);
    let (comm, session) = (comm.core.clone(), comm.session);
    let (to, data) = (Destination::new(&comm, dest, tag)?, buf.buffer()?);
    to.uses(&data).into_iter().for_each(checks::buffer);
    // The checks know a ready send by its name.
    let ready = checks::current_call().filter(|name| name.starts_with("MPI_Rsend"));
    let made = persistent(scope, move |call| match mode {
        Some(mode) if ready.is_some() => {
            let own = call.call_name();
            call.name_call(ready.unwrap_or(own));
            let id = to.send(call, &comm, &data, mode);
            call.name_call(own);
            Ok(id)
        }
        Some(mode) => Ok(to.send(call, &comm, &data, mode)),
        None => buffered::send(call, (&comm, session), to, &data).map(|()| RequestId::DONE),
    });
    made.map(|made| request.set(made))
}

pub fn recv_init(
    buf: Data,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let (scope, comm) = (Scope::Comm(comm), communicator::TABLE.get(comm)?.core.clone());
    let (from, buffer) = (Source::new(&comm, source, tag)?, buf.buffer()?);
    from.uses(&buffer).into_iter().for_each(checks::buffer);
    request.set(persistent(scope, move |call| Ok(from.receive(call, &comm, &buffer)))?);
    Ok(())
}

fn start_one(call: &mut Call, handle: &Cell<RequestHandle>) -> Result {
    match Request::new(call, handle.get())? {
        Request::Null => Err(super::invalid(handle.get())),
        Request::Engine(_) => fail!(Request, "the request is not persistent"),
        Request::Special(special) => special.start(call),
    }
}

pub fn start(request: &Cell<RequestHandle>) -> Result {
    start_one(&mut enter("MPI_Start"), request)
}

pub fn startall(count: i32, requests: Array<RequestHandle>) -> Result {
    let handles = super::completion::handles(count, &requests)?;
    let mut call = enter("MPI_Startall");
    handles.iter().try_for_each(|handle| start_one(&mut call, handle))
}
