//! Global and static variables. The symbol table gives their sizes, and DWARF their types.

use std::ops::Range;

use addr2line::gimli::constants::*;
use addr2line::gimli::{Operation, Section, UnitOffset};
use mpi_runtime::variables::{Base, Location, Parts, Shape, Storage, Variable};
use object::{Object, ObjectSymbol, SymbolKind};

use super::{Entry, Units, Value, shapes};

/// More debug information than this takes seconds to look through, so its types are left out.
const MOST_INDEXED: usize = 64 << 20;

pub(super) struct Statics {
    symbols: Vec<(Range<u64>, &'static str)>,
    /// Each one's address, unit and entry, in order.
    described: Vec<(u64, usize, UnitOffset)>,
}

impl Statics {
    pub fn new(bytes: &'static [u8], units: &mut Units) -> Self {
        let (mut symbols, mut described) = (Vec::new(), Vec::new());
        if let Ok(file) = object::File::parse(bytes) {
            let all = file.symbols().chain(file.dynamic_symbols());
            let data = all.filter(|it| it.kind() == SymbolKind::Data && !it.is_undefined());
            symbols.extend(data.filter_map(|it| {
                Some((it.address()..it.address().checked_add(it.size())?, it.name().ok()?))
            }));
        }
        let is_indexed = units.dwarf.debug_info.reader().len() <= MOST_INDEXED;
        for start in if is_indexed { units.starts.clone() } else { Vec::new() } {
            let Some(unit) = units.holding(start) else { continue };
            Entry::each_in(&unit, |entry| {
                if entry.tag() == DW_TAG_variable
                    && let Some(Value::Exprloc(mut place)) = entry.attr_value(DW_AT_location)
                    && let Ok(first) = Operation::parse(&mut place.0, unit.encoding())
                    && let Some(address) = super::frames::address_in(first, &unit, units)
                    && place.0.is_empty()
                {
                    described.push((address, start, entry.offset()));
                }
            });
        }
        described.sort_unstable();
        Self { symbols, described }
    }

    /// All the ways in which the largest symbol that holds `address` is declared.
    pub fn at(&self, address: u64, units: &mut Units) -> Vec<Variable> {
        let holders = self.symbols.iter().filter(|(range, _)| range.contains(&address));
        let Some((range, symbol)) = holders.max_by_key(|(range, _)| range.end - range.start) else {
            return Vec::new();
        };
        let size = (range.end - range.start) as usize;
        let variable = |name, shape| Variable {
            name,
            location: Location { base: Base::Image, offset: range.start as i64 },
            storage: Storage::Direct,
            shape,
            is_in_scope: true,
            may_be_replaced: false,
        };
        let [first, end] = [range.start, range.end]
            .map(|bound| self.described.partition_point(|(address, ..)| *address < bound));
        // A COMMON block or an EQUIVALENCE has many variables, and any may lead into the next.
        let whole = |&(address, unit, offset): &(u64, usize, UnitOffset)| {
            let entry = Entry::at(&units.holding(unit)?, offset)?;
            let shape = shapes::shape(units.type_of(&entry)?, units)?;
            let name = units.text(&entry, DW_AT_name)?;
            (address == range.start && shape.size == size).then(|| variable(name, shape))
        };
        let declared: Option<Vec<_>> = self.described[first..end].iter().map(whole).collect();
        declared.filter(|all| !all.is_empty()).unwrap_or_else(|| {
            let name = addr2line::demangle_auto((*symbol).into(), None).into_owned();
            vec![variable(name, Shape { size, parts: Parts::Unknown })]
        })
    }
}
