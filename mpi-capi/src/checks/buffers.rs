//! A buffer must lie within its variable or heap block, and have its type.

use super::passed::Attempt;
use super::types::{self, Fit};
use super::variables::{Object, Owners};
use super::{
    CALL, are_on, at, erroneous, flag, flag_at_the_end, heap, site, stack, statics, warning,
};
use mpi_core::report::{Check, Report, count};
use mpi_core::{Basic, Buffer, Collective, Communicator, Field};
use std::ops::Range;

/// Of a datatype with more fields, only the first are checked.
const MOST_FIELDS: usize = 32;

/// For a buffer that the call uses. The engine must not be held.
#[inline(always)]
pub fn buffer(buffer: &Buffer) {
    if are_on() {
        blocks(std::slice::from_ref(buffer));
    }
}

/// The same for memory that has no datatype, which is the argument `name`.
#[inline(always)]
pub fn bytes<T>(name: &'static str, start: *const T, len: usize) {
    #[cold]
    fn check(name: &str, field: Field) {
        Checker { argument: name, buffer: None }.check(&field);
    }
    if are_on() && len > 0 {
        check(name, Field::bytes(start.addr(), len.saturating_mul(size_of::<T>())));
    }
}

#[cold]
pub fn collective(collective: &Collective, comm: &Communicator) {
    if are_on() {
        super::misuse::reduction(collective);
        match (collective, comm.require_topology()) {
            (Collective::NeighborAllgather { send, receive }, Ok(topology)) => {
                buffer(send);
                of_neighbours(receive, topology.sources(comm.rank()));
            }
            (Collective::NeighborAlltoall { send, receive }, Ok(topology)) => {
                of_neighbours(send, topology.destinations(comm.rank()));
                of_neighbours(receive, topology.sources(comm.rank()));
            }
            _ => collective.buffers(comm).into_iter().for_each(blocks),
        }
    }
}

/// The block for `MPI_PROC_NULL` may lie anywhere.
fn of_neighbours(buffers: &[Buffer], ranks: Vec<Option<u32>>) {
    let used = buffers.iter().zip(ranks).filter(|(_, rank)| rank.is_some());
    blocks(&used.map(|(buffer, _)| buffer.clone()).collect::<Vec<_>>());
}

/// A block that starts where another ends is part of the same variable.
#[cold]
#[inline(never)]
pub fn blocks(buffers: &[Buffer]) {
    let mut run: Option<(Field, &Buffer)> = None;
    let check = |(field, buffer): (Field, &Buffer)| {
        let is_joined = buffer.datatype().as_basic() == Some(field.basic);
        let buffer = (!is_joined).then_some(buffer);
        Checker { argument: "a buffer", buffer }.check(&field);
    };
    for buffer in buffers.iter().filter(|buffer| are_on() && !buffer.is_empty()) {
        let (datatype, mut left) = (buffer.datatype(), MOST_FIELDS);
        let is_plain = datatype.as_basic().is_some_and(|it| it.representation().1 == it.size());
        datatype.fields(buffer.origin().addr(), buffer.count(), &mut |field| {
            match &mut run {
                _ if !is_plain => check((field.clone(), buffer)),
                Some((last, _)) if (last.basic, last.span.end) == (field.basic, field.first) => {
                    last.span.end = field.span.end;
                }
                _ => run.replace((field.clone(), buffer)).into_iter().for_each(check),
            }
            left -= 1;
            left > 0
        });
    }
    run.into_iter().for_each(check);
}

struct Checker<'a> {
    argument: &'a str,
    /// Unless the field is all of it.
    buffer: Option<&'a Buffer>,
}

fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Checker<'_> {
    #[inline(never)]
    fn check(&self, field: &Field) {
        let block = heap::block_at(field.first);
        match &block {
            Some(block) if !encloses(block, &field.span) && heap::confirm(block) => {
                return self.flag_extent(field, "its heap block", block);
            }
            Some(_) if field.basic == Basic::Byte => return,
            None if !stack::may_hold(field.first) && !statics::may_hold(field.first) => return,
            _ => {}
        }
        // Heap addresses differ from seed to seed, so there a site's types are checked once.
        let near = if block.is_some() { 0 } else { field.first };
        let attempt = Attempt { depth: stack::here(), call: CALL.get(), basic: field.basic, near };
        if attempt.has_passed(&field.span) {
            return;
        }
        let owners = Owners::of(field.first, block.as_ref());
        if let (Some(passes), Some(caller)) = (self.judge(field, &owners), owners.caller) {
            attempt.note(caller, if block.is_some() { 0..usize::MAX } else { passes });
        }
    }

    /// Unless there is an error, returns the addresses that would pass as well.
    fn judge(&self, field: &Field, owners: &Owners) -> Option<Range<usize>> {
        let Owners { declared, views, .. } = owners;
        let view_fit = || views.iter().map(|view| types::compare(field, view)).map(|it| it.0).min();
        let Some(variable) = declared.iter().find(|it| it.is_in_scope) else {
            // A cast leaves no trace, so a pointer's type proves nothing.
            let pointer = views.first().filter(|_| owners.is_viewed_by_caller);
            let is_bytes = field.basic.size() == 1;
            let pointer = pointer.filter(|_| view_fit() == Some(Fit::Wrong) && !is_bytes);
            pointer.inspect(|pointer| self.flag_type(field, pointer, false, "points to"));
            return Some(field.span.clone());
        };
        let room = |it: &Object| it.bytes.start..it.may_reach.unwrap_or(it.bytes.end);
        if !declared.iter().any(|it| encloses(&room(it), &field.span)) {
            self.flag_extent(field, &format!("`{}`", variable.name), &variable.bytes);
            return None;
        }
        let fit = |it: &Object| {
            if it.may_reach.is_some() { Fit::Right } else { types::compare(field, it).0 }
        };
        // Work arrays are passed on as other types. A view as characters says nothing.
        let is_retyped = |view: &Object| {
            view.shape.size > 1
                && view.shape.is_uniform()
                && types::compare(field, view).0 == Fit::Right
        };
        match declared.iter().map(fit).min() {
            Some(fit @ (Fit::Harmless | Fit::Wrong)) if !views.iter().any(is_retyped) => {
                // A plain array may be meant as storage for structures.
                let is_mixed = self.buffer.is_some_and(|it| it.datatype().element().is_none());
                let is_error = fit == Fit::Wrong && !(is_mixed && variable.shape.is_uniform());
                self.flag_type(field, variable, is_error, "holds");
                (!is_error).then(|| field.span.clone())
            }
            _ if declared.len() == 1 && variable.shape.is_uniform() && field.basic.size() > 1 => {
                Some(variable.bytes.clone())
            }
            _ => Some(field.span.clone()),
        }
    }

    fn call(&self, field: &Field, site: u64) -> String {
        let data = match self.buffer {
            Some(buffer) => format!("{} {}", buffer.count(), buffer.datatype()),
            None if field.basic == Basic::Byte => count(field.span.len() as u64, "byte"),
            None => format!("{} {}", field.span.len() / field.basic.size(), field.basic.name()),
        };
        at(format!("{}({data})", CALL.get()), site)
    }

    fn flag_extent(&self, field: &Field, name: &str, bytes: &Range<usize>) {
        let (site, span, call, argument) = (site(), &field.span, CALL.get(), self.argument);
        let (excess, side) = match span.end.saturating_sub(bytes.end) {
            0 => (bytes.start.saturating_sub(span.start), "before the start"),
            excess => (excess, "past the end"),
        };
        let [excess, used, size] =
            [excess, span.len(), bytes.len()].map(|it| count(it as u64, "byte"));
        let from = span.start.wrapping_sub(bytes.start) as isize;
        let report = erroneous(format!(
            "gives {call} {argument} that goes {excess} {side} of {name}"
        ))
        .evidence(self.call(field, site))
        .evidence(format!("it spans {used} from byte {from} of {name}, which has {size}"))
        .advice(
            "Check the address, the count and the datatype. A count is of elements, not bytes.",
        );
        flag(Check::BufferExtent, &[site], report);
    }

    fn flag_type(&self, field: &Field, object: &Object, is_error: bool, has: &str) {
        let (site, call, given, name) = (site(), CALL.get(), field.basic.name(), &object.name);
        let declared = types::compare(field, object).1;
        let deed = format!("gives {call} `{name}` as {given}, but it {has} {declared}");
        let advice = "Give the datatype that names the variable's type, or MPI_BYTE for raw bytes.";
        let whole = |report: Report| report.evidence(self.call(field, site)).advice(advice);
        match is_error {
            true => flag_at_the_end(Check::BufferType, &[site], || whole(erroneous(deed))),
            false => flag(Check::BufferType, &[site], whole(warning(deed))),
        }
    }
}
