//! Receives and probes.

use super::{Source, receive_from_proc_null, status_of_proc_null};
use crate::abi::*;
use crate::argument::Address;
use crate::error::{Result, Scope};
use crate::handle::{Object, Table};
use crate::state::{enter, enter_with};
use crate::status::Statuses;
use crate::{communicator, request};
use mpi_core::{ErrorClass, Message, Pattern, RequestId};
use mpi_runtime::{Call, Mutex};
use std::cell::Cell;

static MESSAGES: Table<Matched> = Table::new();

/// What a matched probe has taken.
struct Matched {
    message: Mutex<Option<Message>>,
    comm: CommHandle,
}

impl Object for Matched {
    type Handle = MessageHandle;
    const NOUN: &str = "message";
    const CLASS: ErrorClass = ErrorClass::Request;
}

#[inline(always)]
pub fn recv(
    name: &'static str,
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    status: Statuses,
) -> Result {
    let comm = communicator::get(comm)?;
    let pattern = Source::new(comm, source, tag)?.pattern(comm);
    buf.with_buffer(
        count,
        datatype,
        #[inline(always)]
        move |room| match pattern {
            Some(pattern) => enter_with(name, Some(room)).blocking_receive(
                pattern,
                room,
                #[inline(always)]
                |ended| status.deliver(ended),
            ),
            None => status.deliver(status_of_proc_null()),
        },
    )
}

#[inline(always)]
pub fn irecv(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let (scope, comm) = (Scope::Comm(comm), communicator::get(comm)?);
    let from = Source::new(comm, source, tag)?;
    buf.with_buffer(
        count,
        datatype,
        #[inline(always)]
        move |room| {
            let mut call = enter_with("MPI_Irecv", from.uses(room));
            let id = from.receive(&mut call, comm, room);
            request::register(&mut call, id, scope).map(|handle| request.set(handle))
        },
    )
}

/// What a probe finds.
enum Found {
    Nothing,
    ProcNull,
    /// It stays there while the engine is held.
    Message(Call<'static>, Pattern),
}

impl Found {
    /// With no `flag` it waits.
    #[inline(always)]
    fn by(
        name: &'static str,
        source: i32,
        tag: i32,
        comm: CommHandle,
        flag: Option<&Cell<i32>>,
    ) -> Result<Self> {
        let comm = communicator::get(comm)?;
        let found = match Source::new(comm, source, tag)?.pattern(comm) {
            None => Self::ProcNull,
            Some(pattern) => {
                let mut call = enter(name);
                match call.find_message(pattern, flag.is_none()) {
                    None => Self::Nothing,
                    Some(pattern) => Self::Message(call, pattern),
                }
            }
        };
        flag.inspect(|flag| flag.set((!matches!(found, Self::Nothing)).into()));
        Ok(found)
    }

    #[inline(always)]
    fn look(self, status: Statuses) {
        match self {
            Self::Nothing => {}
            Self::ProcNull => status.set(&status_of_proc_null()),
            Self::Message(mut call, pattern) => {
                status.set(&call.p2p.probe_for_program(pattern).expect(STAYS))
            }
        }
    }

    /// Returns the message's handle.
    fn take(self, comm: CommHandle, status: Statuses) -> Result<MessageHandle> {
        match self {
            Self::Nothing => Ok(MPI_MESSAGE_NULL),
            Self::ProcNull => {
                status.set(&status_of_proc_null());
                Ok(MPI_MESSAGE_NO_PROC)
            }
            Self::Message(mut call, pattern) => {
                let message = call.p2p.matched_probe(pattern).expect(STAYS);
                status.set(&message.status());
                // One that is left is an error of its own.
                let made = MESSAGES.insert(Matched { message: Mutex::new(Some(message)), comm })?;
                Ok(MESSAGES.disown(made))
            }
        }
    }
}

const STAYS: &str = "the message was found, and the engine has been held since";

pub fn probe(source: i32, tag: i32, comm: CommHandle, status: Statuses) -> Result {
    Found::by("MPI_Probe", source, tag, comm, None).map(|found| found.look(status))
}

pub fn iprobe(
    source: i32,
    tag: i32,
    comm: CommHandle,
    flag: &Cell<i32>,
    status: Statuses,
) -> Result {
    Found::by("MPI_Iprobe", source, tag, comm, Some(flag)).map(|found| found.look(status))
}

pub fn mprobe(
    source: i32,
    tag: i32,
    comm: CommHandle,
    message: &Cell<MessageHandle>,
    status: Statuses,
) -> Result {
    message.set(Found::by("MPI_Mprobe", source, tag, comm, None)?.take(comm, status)?);
    Ok(())
}

pub fn improbe(
    source: i32,
    tag: i32,
    comm: CommHandle,
    flag: &Cell<i32>,
    message: &Cell<MessageHandle>,
    status: Statuses,
) -> Result {
    message.set(Found::by("MPI_Improbe", source, tag, comm, Some(flag))?.take(comm, status)?);
    Ok(())
}

fn receive_matched(
    name: &'static str,
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    handle: &Cell<MessageHandle>,
) -> Result<(Call<'static>, RequestId, Scope)> {
    let scope = match handle.get() {
        MPI_MESSAGE_NO_PROC => Scope::Process,
        handle => Scope::Comm(MESSAGES.get(handle)?.comm),
    };
    let buffer = buf.buffer(count, datatype).map_err(|failure| failure.within(scope))?;
    let mut call = enter_with(name, Some(&buffer).filter(|_| scope != Scope::Process));
    let id = match handle.replace(MPI_MESSAGE_NULL) {
        MPI_MESSAGE_NO_PROC => receive_from_proc_null(&mut call),
        handle => {
            let message = MESSAGES.remove(handle)?.message.held().take();
            call.p2p.receive_matched(message.expect("a handle is removed only once"), &buffer)
        }
    };
    Ok((call, id, scope))
}

pub fn mrecv(
    name: &'static str,
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    message: &Cell<MessageHandle>,
    status: Statuses,
) -> Result {
    let (mut call, id, scope) = receive_matched(name, buf, count, datatype, message)?;
    status.deliver(call.wait_for(id)).map_err(|failure| failure.within(scope))
}

pub fn imrecv(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    message: &Cell<MessageHandle>,
    request: &Cell<RequestHandle>,
) -> Result {
    let (mut call, id, scope) = receive_matched("MPI_Imrecv", buf, count, datatype, message)?;
    request::register(&mut call, id, scope).map(|handle| request.set(handle))
}
