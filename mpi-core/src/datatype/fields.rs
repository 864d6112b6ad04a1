//! A datatype as fields, each of which must lie within one of the program's variables.
//!
//! A displacement may lead from one variable to another. A count or a stride may not (MPI 4.1,
//! section 5.1.12).

use super::{Basic, Datatype, Family, Recipe, Scalar};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What kind of value some bytes hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Representation {
    /// Bytes that may stand for anything.
    Untyped,
    Signed,
    Unsigned,
    /// Of either sign, as an enumeration or an address is.
    Integer,
    Float,
    Logical,
}

impl Basic {
    /// The kind and size of its value, or of each half of a complex one. It must not be a pair.
    pub fn representation(self) -> (Representation, usize) {
        use Scalar::*;
        let representation = match (self, self.family(), self.scalar()) {
            // Few compilers have a type for the short floats.
            (Self::Byte | Self::Packed, ..) | (.., F16 | Bf16) => Representation::Untyped,
            (Self::Aint | Self::Offset | Self::Count | Self::WChar, ..) => Representation::Integer,
            (_, Family::Logical, _) => Representation::Logical,
            (_, Family::Float | Family::Complex, _) => Representation::Float,
            (.., U8 | U16 | U32 | U64) => Representation::Unsigned,
            _ => Representation::Signed,
        };
        (representation, self.scalar().size())
    }
}

/// One predefined type of a type map, with all its repetitions. Places are addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub basic: Basic,
    pub first: usize,
    /// From its lowest byte to its highest.
    pub span: Range<usize>,
    /// The innermost repetition: how often, and how far apart.
    pub repeats: (usize, isize),
}

impl Field {
    pub fn bytes(start: usize, len: usize) -> Self {
        let span = start..start.saturating_add(len);
        Self { basic: Basic::Byte, first: start, span, repeats: (len, 1) }
    }

    fn shifted(&self, bytes: i64) -> Self {
        let shift = |place: usize| place.wrapping_add_signed(bytes as isize);
        let span = shift(self.span.start)..shift(self.span.end);
        Self { first: shift(self.first), span, ..self.clone() }
    }

    fn repeated(mut self, count: i64, step: i64) -> Self {
        let reach = (count - 1).wrapping_mul(step) as isize;
        self.span.start = self.span.start.wrapping_add_signed(reach.min(0));
        self.span.end = self.span.end.wrapping_add_signed(reach.max(0));
        self.repeats = if count > 1 { (count as usize, step as isize) } else { self.repeats };
        self
    }
}

impl Datatype {
    /// Visits the fields of `count` elements at `origin`, for as long as `visit` returns true.
    pub fn fields(&self, origin: usize, count: usize, visit: &mut dyn FnMut(&Field) -> bool) {
        let at = Field { basic: Basic::Byte, first: origin, span: origin..origin, repeats: (1, 0) };
        self.visit_fields(at, count as i64, visit);
    }

    /// `at` gives the places of the first element.
    fn visit_fields(&self, at: Field, count: i64, visit: &mut dyn FnMut(&Field) -> bool) -> bool {
        if count == 0 || self.size() == 0 {
            return true;
        }
        let at = at.repeated(count, self.extent() as i64);
        let unit = |old: &Self| old.extent() as i64;
        let mut block = |old: &Self, count: i64, bytes: i64| {
            old.visit_fields(at.shifted(bytes), count, &mut *visit)
        };
        match self.recipe() {
            Some(Recipe::Dup { old } | Recipe::Resized { old, .. }) => block(old, 1, 0),
            Some(Recipe::Contiguous { count, old }) => block(old, *count, 0),
            // Any two variables are some stride apart.
            Some(Recipe::Hvector { count: 2, block: len, stride, old }) => {
                block(old, *len, 0) && block(old, *len, *stride)
            }
            Some(Recipe::Hvector { count, block, stride, old }) => {
                old.visit_fields(at.repeated(*count, *stride), *block, visit)
            }
            Some(Recipe::Vector { count, block, stride, old }) => {
                old.visit_fields(at.repeated(*count, stride.wrapping_mul(unit(old))), *block, visit)
            }
            Some(Recipe::Indexed { blocks, displacements, old }) => (blocks.iter())
                .zip(displacements)
                .all(|(&len, at)| block(old, len, at.wrapping_mul(unit(old)))),
            Some(Recipe::Hindexed { blocks, displacements, old }) => {
                blocks.iter().zip(displacements).all(|(&len, &at)| block(old, len, at))
            }
            Some(Recipe::IndexedBlock { block: len, displacements, old }) => {
                displacements.iter().all(|at| block(old, *len, at.wrapping_mul(unit(old))))
            }
            Some(Recipe::HindexedBlock { block: len, displacements, old }) => {
                displacements.iter().all(|&at| block(old, *len, at))
            }
            Some(Recipe::Struct { blocks, displacements, types }) => (blocks.iter())
                .zip(displacements)
                .zip(types)
                .all(|((&len, &at), old)| block(old, len, at)),
            None if matches!(self.basic.family(), Family::Pair(..)) => {
                let Family::Pair(value, index) = self.basic.family() else { return true };
                let index_at = (self.true_extent() as usize - index.size()) as i64;
                block(&value.into(), 1, 0) && block(&index.into(), 1, index_at)
            }
            _ => {
                let is_whole = |basic: &Basic| !matches!(basic.family(), Family::Pair(..));
                let basic = self.element().filter(is_whole).unwrap_or(Basic::Byte);
                let mut field = Field { basic, ..at.shifted(self.true_lower_bound() as i64) };
                field.span.end = field.span.end.wrapping_add_signed(self.true_extent());
                visit(&field)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(datatype: &Datatype, count: usize) -> Vec<(Basic, Range<usize>)> {
        let mut all = Vec::new();
        datatype.fields(1000, count, &mut |field| {
            all.push((field.basic, field.span.clone()));
            true
        });
        all
    }

    #[test]
    fn a_stride_stays_in_one_field_even_backwards() {
        let old = Basic::Int.into();
        let column = Datatype::new(Recipe::Vector { count: 3, block: 2, stride: -10, old });
        assert_eq!(spans(&column.unwrap(), 1), [(Basic::Int, 920..1008)]);
    }

    #[test]
    fn each_member_of_a_struct_is_a_field_through_all_elements() {
        let types = vec![Basic::Int.into(), Basic::DoubleInt.into()];
        let recipe = Recipe::Struct { blocks: vec![2, 1], displacements: vec![0, 16], types };
        let fields =
            [(Basic::Int, 1000..1040), (Basic::Double, 1016..1056), (Basic::Int, 1024..1060)];
        assert_eq!(spans(&Datatype::new(recipe).unwrap(), 2), fields);
    }
}
