//! Sessions (MPI 5.0, section 11.3). All of a process's sessions share its one engine, so a session
//! is little more than a handle that groups and communicators remember.

pub mod process_sets;

use crate::abi::*;
use crate::error::{Handling, Result, fail};
use crate::handle::{Object, Table};
use crate::lifecycle::{LEVELS, membership};
use crate::point_to_point::attached;
use crate::state::enter;
use crate::{communicator, hints, info};
use mpi_core::{Context, ErrorClass, Wait};
use mpi_runtime::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;

pub static TABLE: Table<Session> = Table::new();

/// The communicators on which a request has been freed before it was complete, with their sessions.
static WITH_FREED_REQUESTS: Mutex<BTreeMap<Context, SessionHandle>> = Mutex::new(BTreeMap::new());

pub struct Session {
    pub handling: Handling,
    thread_level: &'static str,
    pub memory_kinds: Vec<u8>,
}

impl Object for Session {
    type Handle = SessionHandle;
    const NOUN: &str = "session";
    const CLASS: ErrorClass = ErrorClass::Session;
}

pub fn session_init(
    info: InfoHandle,
    handler: ErrhandlerHandle,
    session: &Cell<SessionHandle>,
) -> Result {
    session.set(MPI_SESSION_NULL);
    let (handling, hints) = (Handling::given::<Session>(handler)?, info::hints(info)?);
    let asked = info::value(&hints, "thread_level").unwrap_or(b"MPI_THREAD_MULTIPLE");
    let Some(&(_, level, thread_level)) = LEVELS.iter().find(|it| it.2.as_bytes() == asked) else {
        let asked = asked.escape_ascii();
        return fail!(Arg, "the thread_level is \"{asked}\", which is not the name of one");
    };
    let memory_kinds = hints::memory_kinds(info::value(&hints, hints::MEMORY_KINDS));
    let handle = TABLE.insert(Session { handling, thread_level, memory_kinds })?;
    // One that is left open has a warning of its own.
    TABLE.disown(handle);
    membership::begin_session(level).inspect_err(|_| drop(TABLE.remove(handle)))?;
    session.set(handle);
    Ok(())
}

/// What is still to be sent of buffered messages is Keel's own copy, which needs no wait.
pub fn session_finalize(session: &Cell<SessionHandle>) -> Result {
    TABLE.get(session.get())?;
    await_freed_requests("MPI_Session_finalize", session.get());
    attached::forget(attached::Owner::of_session(session.get()));
    TABLE.remove(session.get())?;
    session.set(MPI_SESSION_NULL);
    membership::end_session();
    Ok(())
}

pub fn session_get_info(session: SessionHandle, used: &Cell<InfoHandle>) -> Result {
    let Session { thread_level, memory_kinds, .. } = TABLE.get(session)?;
    let pairs = [("thread_level", thread_level.as_bytes()), (hints::MEMORY_KINDS, memory_kinds)];
    info::create(pairs.map(|(key, value)| (key.into(), value.into())).into()).map(|it| used.set(it))
}

pub fn note_freed_request(comm: CommHandle) {
    if let Some(comm) = communicator::TABLE.find(comm).filter(|it| it.session != MPI_SESSION_NULL) {
        WITH_FREED_REQUESTS.held().insert(comm.core.context(), comm.session);
    }
}

/// Their buffers are the program's again once their session has ended, though the engine goes on.
/// Those of no known session are for `MPI_Finalize`, which gives `MPI_SESSION_NULL`, or else for
/// the last session.
pub fn await_freed_requests(name: &'static str, session: SessionHandle) {
    let takes_unknown = session == MPI_SESSION_NULL || membership::has_one_session_only();
    let mut call = enter(name);
    let mut owners = WITH_FREED_REQUESTS.held();
    let requests = call.p2p.reclaim(|context| {
        owners.get(&context).map_or(takes_unknown && !context.is_collective(), |it| *it == session)
    });
    owners.retain(|_, owner| *owner != session);
    drop(owners);
    call.wait(Wait::All(&requests));
    requests.into_iter().for_each(|id| drop(call.p2p.take(id)));
}
