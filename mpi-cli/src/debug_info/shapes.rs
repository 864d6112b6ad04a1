//! Turns DWARF's types into shapes.

use addr2line::gimli::{self, constants::*};
use mpi_core::Representation;
use mpi_runtime::variables::{Parts, Shape};

use super::{Entry, MOST_REFERENCES, Units, Value};

/// What lies beyond so many parts of one type, or so deep in it, is unknown.
const MOST_PARTS: u32 = 256;
const DEEPEST: u32 = 16;

/// The type without its aliases and qualifiers.
pub(super) fn bare(mut entry: Entry, units: &mut Units) -> Option<Entry> {
    const WRAPPERS: [DwTag; 5] = [
        DW_TAG_typedef,
        DW_TAG_const_type,
        DW_TAG_volatile_type,
        DW_TAG_restrict_type,
        DW_TAG_atomic_type,
    ];
    for _ in 0..4 * MOST_REFERENCES {
        if !WRAPPERS.contains(&entry.own.tag()) {
            return Some(entry);
        }
        entry = units.type_of(&entry)?;
    }
    None
}

/// `None` unless the type's size is known.
pub(super) fn shape(entry: Entry, units: &mut Units) -> Option<Shape> {
    Shaper { units, parts_left: MOST_PARTS }.shape(entry, 0)
}

pub(super) fn dimensions(array: &Entry) -> Vec<Entry> {
    array.children().into_iter().filter(|it| it.own.tag() == DW_TAG_subrange_type).collect()
}

/// The length of one dimension of an array, if it is a constant.
pub(super) fn length(dimension: &Entry) -> Option<usize> {
    // gfortran writes bounds as signed, and C's are never negative.
    let bound = |value: Value| match value {
        Value::Sdata(bound) => Some(bound),
        value => value.udata_value()?.try_into().ok(),
    };
    let length = || {
        let usual = i64::from(is_fortran(dimension));
        let lower = dimension.get(DW_AT_lower_bound).map_or(Some(usual), bound)?;
        let upper = bound(dimension.get(DW_AT_upper_bound)?)?;
        upper.checked_sub(lower)?.checked_add(1)?.try_into().ok()
    };
    dimension.number(DW_AT_count).or_else(length)
}

pub(super) fn language(entry: &Entry) -> Option<DwLang> {
    match Entry::at(&entry.unit, entry.unit.header.root_offset())?.get(DW_AT_language)? {
        Value::Language(language) => Some(language),
        _ => None,
    }
}

fn is_fortran(entry: &Entry) -> bool {
    language(entry).and_then(|it| it.static_string()).is_some_and(|name| name.contains("Fortran"))
}

pub(super) fn repeated(element: Shape, dimensions: &[Entry]) -> Option<Shape> {
    let size =
        dimensions.iter().try_fold(element.size, |size, it| size.checked_mul(length(it)?))?;
    Some(Shape { size, parts: Parts::Elements(Box::new(element)) })
}

struct Shaper<'a> {
    units: &'a mut Units,
    parts_left: u32,
}

impl Shaper<'_> {
    fn shape(&mut self, entry: Entry, depth: u32) -> Option<Shape> {
        let entry = bare(entry, self.units).filter(|_| depth < DEEPEST)?;
        self.parts_left = self.parts_left.saturating_sub(1);
        let size = entry.number(DW_AT_byte_size);
        let mut scalar = |representation, unnamed: &str| {
            let name = self.units.text(&entry, DW_AT_name);
            Parts::Scalar(representation, name.unwrap_or_else(|| unnamed.to_owned()))
        };
        let parts = match entry.own.tag() {
            DW_TAG_array_type if entry.get(DW_AT_data_location).is_none() => {
                let element = self.units.type_of(&entry)?;
                let dimensions = Some(dimensions(&entry)).filter(|all| !all.is_empty())?;
                let array = repeated(self.shape(element, depth + 1)?, &dimensions)?;
                // A vector of three has the room of four.
                return Some(Shape { size: size.unwrap_or(array.size), ..array });
            }
            DW_TAG_pointer_type => {
                let parts = scalar(Representation::Integer, "a pointer");
                return Some(Shape { size: size_of::<usize>(), parts });
            }
            DW_TAG_enumeration_type => scalar(Representation::Integer, "an enumeration"),
            DW_TAG_base_type => match entry.get(DW_AT_encoding)? {
                Value::Encoding(gimli::DW_ATE_signed) => scalar(Representation::Signed, "?"),
                Value::Encoding(gimli::DW_ATE_unsigned) => scalar(Representation::Unsigned, "?"),
                Value::Encoding(gimli::DW_ATE_float) => scalar(Representation::Float, "?"),
                Value::Encoding(gimli::DW_ATE_boolean) => scalar(Representation::Logical, "?"),
                Value::Encoding(gimli::DW_ATE_complex_float) => {
                    let parts = scalar(Representation::Float, "?");
                    Parts::Elements(Box::new(Shape { size: size? / 2, parts }))
                }
                _ => Parts::Unknown,
            },
            DW_TAG_structure_type | DW_TAG_class_type if self.parts_left > 0 => {
                let members = entry.children().into_iter();
                Parts::Members(members.filter_map(|it| self.member(&it, depth)).collect())
            }
            _ => Parts::Unknown,
        };
        Some(Shape { size: size?, parts })
    }

    fn member(&mut self, member: &Entry, depth: u32) -> Option<(usize, Shape)> {
        let is_data = [DW_TAG_member, DW_TAG_inheritance].contains(&member.own.tag());
        let is_plain = is_data && member.get(DW_AT_bit_size).is_none() && self.parts_left > 0;
        let offset = member.number(DW_AT_data_member_location).filter(|_| is_plain)?;
        let of = self.units.type_of(member)?;
        Some((offset, self.shape(of, depth + 1)?))
    }
}
