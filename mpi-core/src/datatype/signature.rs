//! Type signatures: the sequence of predefined types in a datatype, without their places.

use super::basic::{Basic, Family};
use super::{Datatype, Recipe};

/// What is known of a sequence of predefined types without listing it. Equal sequences have
/// equal summaries, however they were built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Summary {
    pub elements: usize,
    pub bytes: usize,
    /// The sequence as a polynomial in `RADIX`, and `RADIX` to the power of its length.
    hash: u64,
    power: u64,
    /// It holds `MPI_BYTE` or `MPI_PACKED`, which programs use to mean any type.
    is_untyped: bool,
}

/// No digest has it.
pub(crate) const SPARE_BIT: u32 = 4;
const RADIX: u64 = 0x9e37_79b9_7f4a_7c15;

impl Summary {
    pub const EMPTY: Self = Self { elements: 0, bytes: 0, hash: 0, power: 1, is_untyped: false };
    pub const UNTYPED: Self = Self { is_untyped: true, ..Self::EMPTY };

    pub fn of(basic: Basic) -> Self {
        match basic.family() {
            Family::Pair(value, index) => Self::of(value).then(Self::of(index)),
            _ if basic.size() == 0 => Self::EMPTY,
            _ => Self {
                elements: 1,
                bytes: basic.size(),
                hash: basic as u64 + 1,
                power: RADIX,
                is_untyped: matches!(basic, Basic::Byte | Basic::Packed),
            },
        }
    }

    pub fn then(self, next: Self) -> Self {
        Self {
            elements: self.elements + next.elements,
            bytes: self.bytes + next.bytes,
            hash: self.hash.wrapping_mul(next.power).wrapping_add(next.hash),
            power: self.power.wrapping_mul(next.power),
            is_untyped: self.is_untyped || next.is_untyped,
        }
    }

    pub fn times(self, count: usize) -> Self {
        (0..usize::BITS - count.leading_zeros()).rev().fold(Self::EMPTY, |half, bit| {
            let doubled = half.then(half);
            if count >> bit & 1 == 1 { doubled.then(self) } else { doubled }
        })
    }

    /// 0 stands for any type.
    pub fn digest(self) -> u32 {
        if self.is_untyped || self.elements == 0 {
            return 0;
        }
        let mixed = (self.hash ^ self.elements as u64).wrapping_mul(RADIX);
        ((mixed >> 32) as u32 & !SPARE_BIT).max(1)
    }
}

/// The types that one element of `recipe` holds, in order, each with its count. None is empty.
pub(super) fn fields(recipe: &Recipe, size: usize) -> impl Iterator<Item = (&Datatype, usize)> {
    let counted = recipe.types().iter().enumerate().map(move |(at, old)| match recipe {
        Recipe::Struct { blocks, .. } => (old, blocks[at] as usize),
        _ => (old, size.checked_div(old.size()).unwrap_or(0)),
    });
    counted.filter(|(old, count)| old.size() > 0 && *count > 0)
}

impl Datatype {
    fn for_each_field(&self, mut visit: impl FnMut(&Datatype, usize) -> bool) {
        if let Some(recipe) = self.recipe() {
            _ = fields(recipe, self.size()).all(|(old, count)| visit(old, count));
        } else if let Some(Family::Pair(value, index)) = self.as_basic().map(Basic::family) {
            _ = [value, index].into_iter().all(|basic| visit(&Self::basic(basic), 1));
        }
    }

    /// The longest start of this type, repeated, whose `measure` is within `limit`.
    pub(super) fn prefix(&self, limit: usize, measure: fn(&Summary) -> usize) -> Summary {
        let one = self.summary();
        let Some(whole) = limit.checked_div(measure(&one)) else { return Summary::EMPTY };
        let mut prefix = one.times(whole);
        if measure(&prefix) < limit {
            self.for_each_field(|old, count| {
                let (left, all) = (limit - measure(&prefix), measure(&old.summary()) * count);
                prefix = prefix.then(old.prefix(left.min(all), measure));
                left > all
            });
        }
        prefix
    }

    /// Visits the signature of `count` elements as runs of one predefined type that is no pair.
    pub fn for_each_run(&self, count: usize, visit: &mut dyn FnMut(Basic, usize)) {
        match self.element() {
            _ if self.size() == 0 => {}
            Some(basic) if !matches!(basic.family(), Family::Pair(..)) => {
                visit(basic, count * self.size() / basic.size())
            }
            _ => (0..count).for_each(|_| {
                self.for_each_field(|old, count| {
                    old.for_each_run(count, visit);
                    true
                })
            }),
        }
    }
}
