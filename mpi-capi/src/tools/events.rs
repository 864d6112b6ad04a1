//! Telling tools of events. An event is noted on whichever thread holds the engine, and is told as
//! one of the program's calls ends. Callbacks run one at a time, and may call any MPI function.

use super::event_types::{self, ALL, Elements, give_no_hints};
use super::{Outcome, among, fresh_handle, needed};
use crate::abi::*;
use crate::argument::{Callback, Place, Untyped};
use crate::info;
use crate::state::{self, enter};
use mpi_core::Event;
use mpi_runtime::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::mem::transmute;

/// Past so many that wait to be told, events are dropped and counted.
const MOST_WAITING: usize = 1 << 16;

/// What a callback may promise, from the least. The first that a tool has is the one called.
const SAFETIES: [i32; 4] = [
    MPI_T_CB_REQUIRE_NONE,
    MPI_T_CB_REQUIRE_MPI_RESTRICTED,
    MPI_T_CB_REQUIRE_THREAD_SAFE,
    MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE,
];

static STATE: Mutex<State> = Mutex::new(State {
    registrations: BTreeMap::new(),
    waiting: VecDeque::new(),
    instance: None,
    is_delivering: false,
});

struct State {
    registrations: BTreeMap<ToolHandle, Registration>,
    /// Each with the registration that it is for.
    waiting: VecDeque<(ToolHandle, News)>,
    /// The one that a callback has been given.
    instance: Option<(ToolHandle, Instance)>,
    is_delivering: bool,
}

#[derive(Default)]
struct Registration {
    event: usize,
    /// For each of [`SAFETIES`], a function and the tool's own word for it.
    callbacks: [Option<(Untyped, usize)>; 4],
    on_dropped: Callback,
    dropped: i64,
    /// It lasts until what waits for it has been told.
    is_freed: bool,
}

#[derive(Clone, Copy)]
struct Instance {
    event: usize,
    elements: Elements,
    timestamp: i64,
}

enum News {
    Event(Instance),
    Dropped(i64),
    Freed(Callback, usize),
}

/// Has the engine tell of its events from now on, if it runs and a tool wants any.
pub fn listen() {
    if state::is_in_job() && !STATE.held().registrations.is_empty() {
        enter("MPI_T_event_handle_alloc").listen(note, deliver);
    }
}

fn note(event: &Event) {
    let Some((event, elements)) = event_types::describe(event) else { return };
    let State { registrations, waiting, .. } = &mut *STATE.held();
    let listens = |it: &Registration| it.event == event && !it.is_freed && it.callback().is_some();
    for (&handle, registration) in registrations.iter_mut().filter(|(_, it)| listens(it)) {
        if waiting.len() >= MOST_WAITING {
            registration.dropped += 1;
            continue;
        }
        waiting.extend(registration.take_dropped().map(|news| (handle, news)));
        let timestamp = event_types::timestamp();
        waiting.push_back((handle, News::Event(Instance { event, elements, timestamp })));
    }
}

/// Tells of what waits, unless another callback is running. What callbacks cause is left for later.
pub(super) fn deliver() {
    let mut state = STATE.held();
    if state.waiting.is_empty() || std::mem::replace(&mut state.is_delivering, true) {
        return;
    }
    for _ in 0..state.waiting.len() {
        let Some((handle, news)) = state.waiting.pop_front() else { break };
        let Some(registration) = state.registrations.get(&handle) else { continue };
        let (callback, on_dropped) = (registration.callback(), registration.on_dropped);
        let (instance, safety) = (fresh_handle(), MPI_T_CB_REQUIRE_NONE);
        match news {
            News::Event(it) => state.instance = Some((instance, it)),
            News::Dropped(_) => {}
            News::Freed(..) => drop(state.registrations.remove(&handle)),
        }
        drop(state);
        type OnEvent = unsafe extern "C-unwind" fn(ToolHandle, ToolHandle, i32, usize);
        type OnDropped = unsafe extern "C-unwind" fn(i64, ToolHandle, i32, i32, usize);
        type OnFreed = unsafe extern "C-unwind" fn(ToolHandle, i32, usize);
        // SAFETY: rule 2.
        unsafe {
            match (news, callback, on_dropped) {
                (News::Event(_), Some((it, word)), _) => {
                    transmute::<Untyped, OnEvent>(it)(instance, handle, safety, word)
                }
                (News::Dropped(count), Some((_, word)), Some(it)) => {
                    transmute::<Untyped, OnDropped>(it)(count, handle, 0, safety, word)
                }
                (News::Freed(Some(it), word), ..) => {
                    transmute::<Untyped, OnFreed>(it)(handle, safety, word)
                }
                _ => {}
            }
        }
        state = STATE.held();
        state.instance = None;
    }
    state.is_delivering = false;
}

pub(super) fn forget_all() {
    let mut state = STATE.held();
    state.registrations.clear();
    state.waiting.clear();
}

impl Registration {
    fn callback(&self) -> Option<(Untyped, usize)> {
        self.callbacks.iter().find_map(|callback| *callback)
    }

    fn take_dropped(&mut self) -> Option<News> {
        (self.dropped > 0).then(|| News::Dropped(std::mem::take(&mut self.dropped)))
    }
}

impl State {
    fn get(&mut self, handle: ToolHandle) -> Outcome<&mut Registration> {
        let registration = self.registrations.get_mut(&handle);
        registration.filter(|it| !it.is_freed).ok_or(MPI_T_ERR_INVALID_HANDLE)
    }
}

fn place_of(safety: i32) -> Outcome<usize> {
    SAFETIES.iter().position(|&it| it == safety).ok_or(MPI_T_ERR_INVALID)
}

fn check_hints(info: InfoHandle) -> Outcome {
    info::hints(info).map(drop).map_err(|_| MPI_T_ERR_INVALID)
}

pub fn t_event_handle_alloc(
    index: i32,
    _object: Place<u8>,
    info: InfoHandle,
    handle: Place<ToolHandle>,
) -> Outcome {
    let (event, handle, made) = (among(index, ALL.len())?, needed(handle)?, fresh_handle());
    check_hints(info)?;
    STATE.held().registrations.insert(made, Registration { event, ..Registration::default() });
    handle.set(made);
    listen();
    Ok(())
}

pub fn t_event_handle_free(handle: ToolHandle, word: usize, callback: Callback) -> Outcome {
    let mut state = STATE.held();
    let registration = state.get(handle)?;
    registration.is_freed = true;
    let last = registration.take_dropped().into_iter().chain([News::Freed(callback, word)]);
    state.waiting.extend(last.map(|news| (handle, news)));
    drop(state);
    deliver();
    Ok(())
}

pub fn t_event_handle_set_info(handle: ToolHandle, info: InfoHandle) -> Outcome {
    STATE.held().get(handle)?;
    check_hints(info)
}

pub fn t_event_handle_get_info(handle: ToolHandle, used: Place<InfoHandle>) -> Outcome {
    STATE.held().get(handle)?;
    give_no_hints(needed(used)?)
}

pub fn t_event_register_callback(
    handle: ToolHandle,
    safety: i32,
    info: InfoHandle,
    word: usize,
    callback: Callback,
) -> Outcome {
    check_hints(info)?;
    STATE.held().get(handle)?.callbacks[place_of(safety)?] = callback.map(|it| (it, word));
    Ok(())
}

pub fn t_event_callback_set_info(handle: ToolHandle, safety: i32, info: InfoHandle) -> Outcome {
    place_of(safety)?;
    t_event_handle_set_info(handle, info)
}

pub fn t_event_callback_get_info(
    handle: ToolHandle,
    safety: i32,
    used: Place<InfoHandle>,
) -> Outcome {
    place_of(safety)?;
    t_event_handle_get_info(handle, used)
}

pub fn t_event_set_dropped_handler(handle: ToolHandle, callback: Callback) -> Outcome {
    STATE.held().get(handle).map(|registration| registration.on_dropped = callback)
}

/// It is valid only during its callback.
fn instance(handle: ToolHandle) -> Outcome<Instance> {
    let current = STATE.held().instance.filter(|(it, _)| *it == handle);
    current.map(|(_, instance)| instance).ok_or(MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_read(handle: ToolHandle, index: i32, value: Place<u8>) -> Outcome {
    let Instance { event, elements, .. } = instance(handle)?;
    let element = elements[among(index, ALL[event].elements.len())?];
    needed(value.cast()).map(|value| value.set(element))
}

pub fn t_event_copy(handle: ToolHandle, values: Place<u8>) -> Outcome {
    let Instance { event, elements, .. } = instance(handle)?;
    needed(values.cast()).map(|it| it.fill(elements.into_iter().take(ALL[event].elements.len())))
}

pub fn t_event_get_timestamp(handle: ToolHandle, timestamp: Place<i64>) -> Outcome {
    needed(timestamp)?.set(instance(handle)?.timestamp);
    Ok(())
}

pub fn t_event_get_source(handle: ToolHandle, source: Place<i32>) -> Outcome {
    instance(handle).and(needed(source)).map(|source| source.set(0))
}
