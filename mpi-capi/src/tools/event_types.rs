//! The types of event, the enumerations that name their elements, and their one source.

use super::{Outcome, among, give_index, give_number, give_text, needed};
use crate::abi::*;
use crate::argument::Place;
use crate::{environment, info};
use mpi_core::Event;

/// An event's elements. Each is an `MPI_Count`, and its type says how many there are.
pub(super) type Elements = [i64; 4];

pub(super) struct EventType {
    name: &'static str,
    meaning: &'static str,
    pub elements: &'static [&'static str],
}

const OF_MESSAGES: &[&str] = &["peer", "tag", "bytes", "is_internal"];

/// A peer is a rank of the world. Internal messages are parts of collectives and the like.
pub(super) const ALL: [EventType; 6] = [
    EventType { name: "message_sent", meaning: "A send has started.", elements: OF_MESSAGES },
    EventType {
        name: "message_unexpected",
        meaning: "A message has come for which no receive was posted.",
        elements: OF_MESSAGES,
    },
    EventType {
        name: "message_matched",
        meaning: "A receive has taken a message, whose payload may still be to come.",
        elements: OF_MESSAGES,
    },
    EventType {
        name: "link_up",
        meaning: "A link has been proved, and carries the traffic.",
        elements: &["peer"],
    },
    EventType { name: "link_down", meaning: "A link has been given up.", elements: &["peer"] },
    EventType {
        name: "port_changed",
        meaning: "This rank's own port has gone down or come up.",
        elements: &["is_up"],
    },
];

/// The event's place in [`ALL`], and its elements.
pub(super) fn describe(event: &Event) -> Option<(usize, Elements)> {
    let index = match event {
        Event::Sent { .. } => 0,
        Event::Unexpected { .. } => 1,
        Event::Matched { .. } => 2,
        Event::LinkUp { .. } => 3,
        Event::LinkDown { .. } => 4,
        Event::Port { up, .. } => return Some((5, [(*up).into(), 0, 0, 0])),
        _ => return None,
    };
    match *event {
        Event::Sent { to: peer, context, tag, len, .. }
        | Event::Unexpected { from: peer, context, tag, len, .. }
        | Event::Matched { from: peer, context, tag, len, .. } => {
            Some((index, [peer.0.into(), tag.into(), len as i64, context.is_collective().into()]))
        }
        Event::LinkUp { peer, .. } | Event::LinkDown { peer, .. } => {
            Some((index, [peer.0.into(), 0, 0, 0]))
        }
        _ => None,
    }
}

/// `MPI_Wtime`'s clock, in nanoseconds.
pub(super) fn timestamp() -> i64 {
    (environment::wtime() / environment::wtick()) as i64
}

/// Keel knows no hint about events.
pub(super) fn give_no_hints(place: Place<InfoHandle>) -> Outcome {
    if !place.is_null() {
        place.set(info::create(Vec::new()).map_err(|_| MPI_T_ERR_MEMORY)?);
    }
    Ok(())
}

pub fn t_event_get_num(number: Place<i32>) -> Outcome {
    give_number(ALL.len(), number)
}

pub fn t_event_get_index(name: Place<u8>, index: Place<i32>) -> Outcome {
    give_index(ALL.iter().map(|it| it.name), name, index)
}

pub fn t_event_get_info(
    index: i32,
    name: Place<u8>,
    name_len: Place<i32>,
    verbosity: Place<i32>,
    datatypes: Place<TypeHandle>,
    displacements: Place<i64>,
    elements: Place<i32>,
    enumeration: Place<ToolHandle>,
    hints: Place<InfoHandle>,
    description: Place<u8>,
    description_len: Place<i32>,
    bind: Place<i32>,
) -> Outcome {
    let index = among(index, ALL.len())?;
    let event = &ALL[index];
    give_text(event.name, name, name_len);
    give_text(event.meaning, description, description_len);
    let stored = 0..elements.get().unwrap_or(0).min(event.elements.len() as i32);
    datatypes.fill(stored.clone().map(|_| MPI_COUNT));
    displacements.fill(stored.map(|at| i64::from(at) * size_of::<i64>() as i64));
    elements.set(event.elements.len() as i32);
    verbosity.set(MPI_T_VERBOSITY_TUNER_BASIC);
    enumeration.set(ToolHandle::numbered(index));
    bind.set(MPI_T_BIND_NO_OBJECT);
    give_no_hints(hints)
}

fn enumerated(handle: ToolHandle) -> Outcome<&'static EventType> {
    let index = (0..ALL.len()).find(|&index| ToolHandle::numbered(index) == handle);
    index.map(|index| &ALL[index]).ok_or(MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_enum_get_info(
    enumeration: ToolHandle,
    items: Place<i32>,
    name: Place<u8>,
    name_len: Place<i32>,
) -> Outcome {
    let event = enumerated(enumeration)?;
    items.set(event.elements.len() as i32);
    give_text(&format!("{}_elements", event.name), name, name_len);
    Ok(())
}

pub fn t_enum_get_item(
    enumeration: ToolHandle,
    index: i32,
    value: Place<i32>,
    name: Place<u8>,
    name_len: Place<i32>,
) -> Outcome {
    let elements = enumerated(enumeration)?.elements;
    give_text(elements[among(index, elements.len())?], name, name_len);
    value.set(index);
    Ok(())
}

pub fn t_source_get_num(number: Place<i32>) -> Outcome {
    give_number(1, number)
}

pub fn t_source_get_info(
    index: i32,
    name: Place<u8>,
    name_len: Place<i32>,
    description: Place<u8>,
    description_len: Place<i32>,
    ordering: Place<i32>,
    ticks_per_second: Place<i64>,
    most_ticks: Place<i64>,
    hints: Place<InfoHandle>,
) -> Outcome {
    among(index, 1)?;
    give_text("engine", name, name_len);
    give_text("This rank's engine, by MPI_Wtime's clock.", description, description_len);
    ordering.set(MPI_T_SOURCE_ORDERED);
    ticks_per_second.set(environment::wtick().recip().round() as i64);
    most_ticks.set(i64::MAX);
    give_no_hints(hints)
}

pub fn t_source_get_timestamp(index: i32, now: Place<i64>) -> Outcome {
    among(index, 1)?;
    needed(now).map(|now| now.set(timestamp()))
}
