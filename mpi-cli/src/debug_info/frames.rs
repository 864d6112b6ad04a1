//! The variables in a function's frame, and the pointers that it sees.

use std::sync::Arc;

use addr2line::gimli::constants::*;
use addr2line::gimli::{Expression, Operation, Register};
use mpi_runtime::variables::{Base, Location, Storage, Variable};

use super::{Entry, Reader, Unit, Units, Value, shapes};

#[cfg(target_arch = "aarch64")]
const POINTERS: [(u16, Base); 2] = [(29, Base::FramePointer), (31, Base::StackPointer)];
#[cfg(not(target_arch = "aarch64"))]
const POINTERS: [(u16, Base); 2] = [(6, Base::FramePointer), (7, Base::StackPointer)];

const MOST_GLOBALS: usize = 256;
const DEEPEST_SCOPE: u32 = 64;

/// What the code at `address`, on `line` of its source, sees.
pub(super) fn seen_from(
    address: u64,
    line: Option<u32>,
    unit: &Arc<Unit>,
    units: &mut Units,
) -> Option<Vec<Variable>> {
    let mut function = None;
    Entry::each_in(unit, |entry| {
        if entry.tag() == DW_TAG_subprogram {
            let entry = Entry { unit: unit.clone(), own: entry.clone() };
            function = Some(entry).filter(|it| covers(it, address, units)).or(function.take());
        }
    });
    let (function, root) = (function?, Entry::at(unit, unit.header.root_offset())?);
    let producer = units.text(&root, DW_AT_producer).unwrap_or_default();
    // Only GCC records its options, unless it is told not to. Clang marks optimised functions.
    let is_optimised = match producer.starts_with("GNU") {
        true if !producer.contains(" -g") => true,
        true => producer.split(' ').rfind(|it| it.starts_with("-O")).is_some_and(|it| it != "-O0"),
        false => [DW_AT_call_all_calls, DW_AT_GNU_all_call_sites]
            .iter()
            .any(|&mark| function.get(mark).is_some() || !producer.contains("clang")),
    };
    let is_c =
        producer.split(' ').nth(1).is_some_and(|it| it.starts_with('C') && !it.contains('+'))
            || matches!(shapes::language(&root), Some(DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11));
    let mut frame =
        Frame { units, address, line, is_optimised, is_c, base: None, seen: Vec::new() };
    let base = function.get(DW_AT_frame_base).and_then(|it| it.exprloc_value());
    frame.base = base.and_then(|base| match operations(base, unit)?[..] {
        [Operation::CallFrameCFA] => Some(Base::Frame),
        [Operation::Register { register }] => pointer(register),
        _ => None,
    });
    frame.add_scope(&function, true, 0);
    let locals = frame.seen.len();
    let tops = root.children().into_iter();
    let tops = tops.flat_map(|it| match it.own.tag() {
        DW_TAG_module => it.children(),
        _ => vec![it],
    });
    for global in tops.filter(|it| it.own.tag() == DW_TAG_variable) {
        frame.add(&global, true);
    }
    frame.seen.truncate(locals + MOST_GLOBALS);
    Some(frame.seen)
}

fn covers(scope: &Entry, address: u64, units: &Units) -> bool {
    let Ok(mut ranges) = units.dwarf.die_ranges(&scope.unit, &scope.own) else { return false };
    std::iter::from_fn(|| ranges.next().ok()?).any(|it| (it.begin..it.end).contains(&address))
}

/// `None` for a long expression.
fn operations(expression: Expression<Reader>, unit: &Unit) -> Option<Vec<Operation<Reader>>> {
    let mut rest = expression.operations(unit.encoding());
    let first: Result<Vec<_>, _> = std::iter::from_fn(|| rest.next().transpose()).take(3).collect();
    first.ok().filter(|all| all.len() < 3)
}

fn pointer(register: Register) -> Option<Base> {
    POINTERS.iter().find(|(number, _)| *number == register.0).map(|(_, base)| *base)
}

/// A variable that the linker has dropped is at 0.
pub(super) fn address_in(operation: Operation<Reader>, unit: &Unit, units: &Units) -> Option<u64> {
    match operation {
        Operation::Address { address } => Some(address),
        Operation::AddressIndex { index } => units.dwarf.address(unit, index).ok(),
        _ => None,
    }
    .filter(|&address| address != 0)
}

struct Frame<'a> {
    units: &'a mut Units,
    address: u64,
    line: Option<u32>,
    is_optimised: bool,
    is_c: bool,
    base: Option<Base>,
    seen: Vec<Variable>,
}

impl Frame<'_> {
    fn add_scope(&mut self, scope: &Entry, is_open: bool, depth: u32) {
        for child in scope.children() {
            let tag = child.own.tag();
            if tag == DW_TAG_variable || tag == DW_TAG_formal_parameter {
                self.add(&child, is_open);
            } else if tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine {
                let is_open = is_open && covers(&child, self.address, self.units);
                // The optimiser may merge calls from two scopes, and credit either.
                if (is_open || self.is_optimised) && depth < DEEPEST_SCOPE {
                    self.add_scope(&child, is_open, depth + 1);
                }
            }
        }
    }

    fn add(&mut self, entry: &Entry, is_open: bool) -> Option<()> {
        let mut places = Vec::new();
        match entry.get(DW_AT_location)? {
            Value::Exprloc(expression) => places.push((expression, is_open)),
            list => {
                let mut list = self.units.dwarf.attr_locations(&entry.unit, list).ok()??;
                while let Ok(Some(it)) = list.next() {
                    let is_now = (it.range.begin..it.range.end).contains(&self.address);
                    places.push((it.data, is_open && is_now));
                }
            }
        }
        for (expression, is_in_scope) in places {
            let variable = self.variable(entry, expression, is_in_scope);
            self.seen.extend(variable.into_iter().flatten().filter(|it| match it.storage {
                Storage::Direct => it.location.base != Base::Image,
                _ => is_in_scope,
            }));
        }
        Some(())
    }

    /// The location, and whether the address of the data lies there.
    fn locate(&self, expression: Expression<Reader>, unit: &Unit) -> Option<(Location, bool)> {
        let (first, is_indirect) = match operations(expression, unit)?[..] {
            [first] => (first, false),
            [first, Operation::Deref { .. }] => (first, true),
            _ => return None,
        };
        let (base, offset) = match first {
            Operation::FrameOffset { offset } => (self.base?, offset),
            Operation::RegisterOffset { register, offset, .. } => (pointer(register)?, offset),
            other => (Base::Image, address_in(other, unit, self.units)? as i64),
        };
        Some((Location { base, offset }, is_indirect))
    }

    /// A pointer is two: itself, and what it points to.
    fn variable(
        &mut self,
        entry: &Entry,
        expression: Expression<Reader>,
        is_in_scope: bool,
    ) -> Option<Vec<Variable>> {
        let (location, is_indirect) = self.locate(expression, &entry.unit)?;
        let of = shapes::bare(self.units.type_of(entry)?, self.units)?;
        let name = self.units.text(entry, DW_AT_name).unwrap_or_else(|| "a temporary".to_owned());
        let is_array = of.own.tag() == DW_TAG_array_type;
        let is_parameter = entry.own.tag() == DW_TAG_formal_parameter;
        // Before its declaration a variable holds whatever the stack held.
        let declared =
            self.units.inherited(entry, DW_AT_decl_line).and_then(|it| it.1.udata_value());
        let is_declared = location.base == Base::Image
            || declared.zip(self.line).is_some_and(|(declared, now)| declared <= now.into());
        let mut inner = || shapes::shape(self.units.type_of(&of)?, self.units);
        let inner = (is_array || of.own.tag() == DW_TAG_pointer_type).then(&mut inner).flatten();
        let own = shapes::shape(of.clone(), self.units);
        let has_descriptor = of.get(DW_AT_data_location).is_some();
        let forms = match (is_indirect, is_array) {
            (true, _) if has_descriptor => vec![],
            (true, _) if is_parameter => vec![(Storage::Dummy, inner.or(own)?)],
            // On the line that declares it, its place and length may be those of an earlier call.
            (true, true)
                if is_declared
                    && declared != self.line.map(u64::from)
                    && self.is_c
                    && !self.is_optimised =>
            {
                let dimensions = shapes::dimensions(&of);
                let (outer, others) = dimensions.split_first()?;
                let last = outer.get(DW_AT_upper_bound)?.exprloc_value()?;
                let (last, _) = self.locate(last, &of.unit).filter(|it| it.1)?;
                vec![(Storage::VariableLength(last), shapes::repeated(inner?, others)?)]
            }
            (true, _) => vec![],
            // A descriptor starts with the data's address.
            (false, true) if has_descriptor && of.get(DW_AT_allocated).is_some() => {
                vec![(Storage::Allocatable, inner?)]
            }
            (false, true) if has_descriptor => vec![(Storage::Pointer, inner?)],
            (false, true) => vec![(Storage::Direct, own?)],
            (false, false) => {
                let target = inner.filter(|_| is_declared).map(|it| (Storage::Pointer, it));
                [(Storage::Direct, own?)].into_iter().chain(target).collect()
            }
        };
        let variable = |(storage, shape)| Variable {
            name: name.clone(),
            location,
            storage,
            shape,
            is_in_scope,
            may_be_replaced: self.is_optimised && !self.is_c && location.base != Base::Image,
        };
        Some(forms.into_iter().map(variable).collect())
    }
}
