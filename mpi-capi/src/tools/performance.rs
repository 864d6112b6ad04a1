//! Performance variables: the engine's counters, and the state of its traffic.

use super::{Outcome, among, fresh_handle, give_index, give_number, give_text, needed};
use crate::abi::*;
use crate::argument::Place;
use crate::state::{self, enter, started};
use mpi_core::{Counters, Traffic};
use mpi_runtime::{Engine, Mutex};
use std::collections::BTreeMap;

type Session = BTreeMap<ToolHandle, Meter>;

pub(super) static SESSIONS: Mutex<BTreeMap<ToolHandle, Session>> = Mutex::new(BTreeMap::new());

pub(super) struct Variable {
    name: &'static str,
    meaning: &'static str,
    class: i32,
}

/// In the order of [`sample`].
const OF_TRAFFIC: [(&str, &str, i32); 4] = [
    ("frames_sent", "Frames of any kind handed to links.", MPI_T_PVAR_CLASS_COUNTER),
    ("frames_received", "Frames of any kind that have been handled.", MPI_T_PVAR_CLASS_COUNTER),
    ("unexpected_messages", "Messages that no receive has matched yet.", MPI_T_PVAR_CLASS_LEVEL),
    ("peers", "Ranks that this one has sent to or heard from.", MPI_T_PVAR_CLASS_LEVEL),
];

pub(super) const VARIABLES: usize = OF_TRAFFIC.len() + Counters::NAMES.len();

fn variable(index: usize) -> Variable {
    let (name, meaning, class) = match index.checked_sub(OF_TRAFFIC.len()) {
        None => OF_TRAFFIC[index],
        Some(at) => (Counters::NAMES[at], Counters::MEANINGS[at].trim(), MPI_T_PVAR_CLASS_COUNTER),
    };
    Variable { name, meaning, class }
}

/// Every variable's value since the process joined its job.
fn sample(name: &'static str) -> Vec<u64> {
    let read = |engine: &Engine| {
        let Traffic { frames_sent, frames_received, unexpected_messages, peers } =
            engine.p2p.traffic();
        [
            &[frames_sent, frames_received, unexpected_messages, peers],
            &engine.counters().values()[..],
        ]
        .concat()
    };
    match started() {
        None => vec![0; VARIABLES],
        Some(_) if state::is_in_job() => read(&enter(name)),
        Some(process) => read(&process.enter_after_leaving(name)),
    }
}

/// What one handle has measured. A counter counts only while it is started; a level just is.
pub(super) struct Meter {
    index: usize,
    counted: u64,
    /// The variable's value when it was last started.
    since: Option<u64>,
}

impl Meter {
    fn is_level(&self) -> bool {
        variable(self.index).class == MPI_T_PVAR_CLASS_LEVEL
    }

    fn read(&self, now: u64) -> u64 {
        let counted = self.since.map_or(0, |since| now.saturating_sub(since));
        if self.is_level() { now } else { self.counted.wrapping_add(counted) }
    }

    fn write(&mut self, now: u64, value: u64) {
        (self.counted, self.since) = (value, self.since.and(Some(now)));
    }
}

/// Gives `work` a handle's meter and its variable's value.
fn with_meter(
    name: &'static str,
    (session, handle): (ToolHandle, ToolHandle),
    work: impl FnOnce(&mut Meter, u64) -> Outcome,
) -> Outcome {
    let (values, mut sessions) = (sample(name), SESSIONS.held());
    let session = sessions.get_mut(&session).ok_or(MPI_T_ERR_INVALID_SESSION)?;
    let meter = session.get_mut(&handle).ok_or(MPI_T_ERR_INVALID_HANDLE)?;
    work(meter, values[meter.index])
}

/// The same for a counter, or for all of a session's. A level gives `refusal`.
fn with_counters(
    name: &'static str,
    (session, handle): (ToolHandle, ToolHandle),
    refusal: i32,
    work: impl Fn(&mut Meter, u64),
) -> Outcome {
    if handle != MPI_T_PVAR_ALL_HANDLES {
        return with_meter(name, (session, handle), |meter, now| {
            (!meter.is_level()).then(|| work(meter, now)).ok_or(refusal)
        });
    }
    let (values, mut sessions) = (sample(name), SESSIONS.held());
    let meters = sessions.get_mut(&session).ok_or(MPI_T_ERR_INVALID_SESSION)?.values_mut();
    meters.filter(|meter| !meter.is_level()).for_each(|meter| work(meter, values[meter.index]));
    Ok(())
}

pub fn t_pvar_get_num(number: Place<i32>) -> Outcome {
    give_number(VARIABLES, number)
}

pub fn t_pvar_get_index(name: Place<u8>, class: i32, index: Place<i32>) -> Outcome {
    // No name that a program can pass holds a terminator.
    let name_in_class = |it: Variable| if it.class == class { it.name } else { "\0" };
    give_index((0..VARIABLES).map(variable).map(name_in_class), name, index)
}

pub fn t_pvar_get_info(
    index: i32,
    name: Place<u8>,
    name_len: Place<i32>,
    verbosity: Place<i32>,
    class: Place<i32>,
    datatype: Place<TypeHandle>,
    enumeration: Place<ToolHandle>,
    description: Place<u8>,
    description_len: Place<i32>,
    bind: Place<i32>,
    is_read_only: Place<i32>,
    is_continuous: Place<i32>,
    is_atomic: Place<i32>,
) -> Outcome {
    let variable = variable(among(index, VARIABLES)?);
    let is_level = variable.class == MPI_T_PVAR_CLASS_LEVEL;
    give_text(variable.name, name, name_len);
    give_text(variable.meaning, description, description_len);
    verbosity.set(MPI_T_VERBOSITY_TUNER_BASIC);
    class.set(variable.class);
    datatype.set(MPI_UNSIGNED_LONG_LONG);
    enumeration.set(ToolHandle::NULL);
    bind.set(MPI_T_BIND_NO_OBJECT);
    is_read_only.set(is_level.into());
    is_continuous.set(is_level.into());
    is_atomic.set((!is_level).into());
    Ok(())
}

pub fn t_pvar_session_create(session: Place<ToolHandle>) -> Outcome {
    let (session, made) = (needed(session)?, fresh_handle());
    SESSIONS.held().insert(made, Session::new());
    session.set(made);
    Ok(())
}

pub fn t_pvar_session_free(session: Place<ToolHandle>) -> Outcome {
    let freed = session.get().ok_or(MPI_T_ERR_INVALID)?;
    SESSIONS.held().remove(&freed).ok_or(MPI_T_ERR_INVALID_SESSION)?;
    session.set(ToolHandle::NULL);
    Ok(())
}

pub fn t_pvar_handle_alloc(
    session: ToolHandle,
    index: i32,
    _object: Place<u8>,
    handle: Place<ToolHandle>,
    count: Place<i32>,
) -> Outcome {
    let mut sessions = SESSIONS.held();
    let session = sessions.get_mut(&session).ok_or(MPI_T_ERR_INVALID_SESSION)?;
    let (index, handle, made) = (among(index, VARIABLES)?, needed(handle)?, fresh_handle());
    session.insert(made, Meter { index, counted: 0, since: None });
    handle.set(made);
    count.set(1);
    Ok(())
}

pub fn t_pvar_handle_free(session: ToolHandle, handle: Place<ToolHandle>) -> Outcome {
    let mut sessions = SESSIONS.held();
    let session = sessions.get_mut(&session).ok_or(MPI_T_ERR_INVALID_SESSION)?;
    session.remove(&handle.get().ok_or(MPI_T_ERR_INVALID)?).ok_or(MPI_T_ERR_INVALID_HANDLE)?;
    handle.set(ToolHandle::NULL);
    Ok(())
}

pub fn t_pvar_start(session: ToolHandle, handle: ToolHandle) -> Outcome {
    with_counters("MPI_T_pvar_start", (session, handle), MPI_T_ERR_PVAR_NO_STARTSTOP, |it, now| {
        it.since.get_or_insert(now);
    })
}

pub fn t_pvar_stop(session: ToolHandle, handle: ToolHandle) -> Outcome {
    with_counters("MPI_T_pvar_stop", (session, handle), MPI_T_ERR_PVAR_NO_STARTSTOP, |it, now| {
        (it.counted, it.since) = (it.read(now), None);
    })
}

pub fn t_pvar_reset(session: ToolHandle, handle: ToolHandle) -> Outcome {
    with_counters("MPI_T_pvar_reset", (session, handle), MPI_T_ERR_PVAR_NO_WRITE, |it, now| {
        it.write(now, 0);
    })
}

pub fn t_pvar_read(session: ToolHandle, handle: ToolHandle, value: Place<u8>) -> Outcome {
    with_meter("MPI_T_pvar_read", (session, handle), |meter, now| {
        needed(value.cast()).map(|value| value.set(meter.read(now)))
    })
}

pub fn t_pvar_write(session: ToolHandle, handle: ToolHandle, value: Place<u8>) -> Outcome {
    with_meter("MPI_T_pvar_write", (session, handle), |meter, now| {
        let value = value.cast().get().ok_or(MPI_T_ERR_INVALID)?;
        (!meter.is_level()).then(|| meter.write(now, value)).ok_or(MPI_T_ERR_PVAR_NO_WRITE)
    })
}

pub fn t_pvar_readreset(session: ToolHandle, handle: ToolHandle, value: Place<u8>) -> Outcome {
    with_meter("MPI_T_pvar_readreset", (session, handle), |meter, now| {
        if meter.is_level() {
            return Err(MPI_T_ERR_PVAR_NO_WRITE);
        }
        needed(value.cast())?.set(meter.read(now));
        meter.write(now, 0);
        Ok(())
    })
}
