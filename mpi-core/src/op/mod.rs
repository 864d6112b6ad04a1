//! Reduction operations. `kernels` has the predefined ones, and `wide` their widest types.

mod float_mode;
mod kernels;
mod wide;

pub(crate) use float_mode::FloatMode;
pub use float_mode::in_default_float_mode;
pub(crate) use kernels::Kernel;

use crate::datatype::{Basic, Buffer, Datatype};
use crate::error::{Error, ErrorClass, Result, bail};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

macro_rules! operations {
    ($($variant:ident $name:literal,)*) => {
        /// A predefined operation. `Replace` and `NoOp` are for one-sided calls only.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[repr(u64)] pub enum Operation { $(#[doc = $name] $variant,)* }

        impl Operation {
            /// Every operation, in the order of `as usize`.
            pub const ALL: &[Operation] = &[$(Self::$variant,)*];

            /// Its name in the standard.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

operations! {
    Max "MPI_MAX",
    Min "MPI_MIN",
    Sum "MPI_SUM",
    Product "MPI_PROD",
    LogicalAnd "MPI_LAND",
    BitwiseAnd "MPI_BAND",
    LogicalOr "MPI_LOR",
    BitwiseOr "MPI_BOR",
    LogicalXor "MPI_LXOR",
    BitwiseXor "MPI_BXOR",
    MinLoc "MPI_MINLOC",
    MaxLoc "MPI_MAXLOC",
    Replace "MPI_REPLACE",
    NoOp "MPI_NO_OP",
}

impl Operation {
    #[inline(always)]
    pub(crate) fn kernel(self, basic: Basic) -> Result<Kernel> {
        kernels::kernel(self, basic)
            .ok_or_else(|| self.refusal(format_args!("is not defined for {}", basic.name())))
    }

    #[cold]
    fn refusal(self, why: std::fmt::Arguments) -> Error {
        Error::new(ErrorClass::Op, format!("{} {why}", self.name()))
    }
}

/// Takes `left`, `right` and a count of elements, and sets `right` to `left` combined with it. The
/// elements are laid out as the call's datatype says. It only ever runs on a thread that called
/// MPI, with the engine unlocked.
pub type UserFunction = Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>;

#[derive(Clone)]
#[repr(u64)]
pub enum Op {
    Predefined(Operation),
    User { commutes: bool, function: UserFunction },
}

impl Op {
    pub fn commutes(&self) -> bool {
        match self {
            Self::Predefined(operation) => {
                !matches!(operation, Operation::Replace | Operation::NoOp)
            }
            Self::User { commutes, .. } => *commutes,
        }
    }

    /// Sets `right` to `left` combined with it. They must have the same datatype and count.
    pub fn reduce_local(&self, left: &Buffer, right: &Buffer) -> Result<()> {
        if left.len() != right.len() {
            bail!(Count, "the two buffers differ in length");
        }
        match self.reducer(&right.datatype())? {
            _ if right.is_empty() => {}
            Reducer::Kernel(kernel, _) => accumulate(kernel, left, right),
            Reducer::User(user) => (user.function)(left.origin(), right.origin(), right.count()),
        }
        Ok(())
    }

    /// Checks that it can reduce `datatype`. A predefined operation takes any type that is made
    /// of one predefined type.
    #[inline(always)]
    pub(crate) fn reducer(&self, datatype: &Datatype) -> Result<Reducer> {
        let operation = match self {
            Self::Predefined(operation) => *operation,
            Self::User { commutes, function } => {
                let (commutes, function, datatype) =
                    (*commutes, function.clone(), datatype.clone());
                return Ok(Reducer::User(UserReducer { commutes, function, datatype }));
            }
        };
        let refuse = |why| Err(operation.refusal(format_args!("{why}")));
        match datatype.element() {
            _ if !self.commutes() => refuse("is only for one-sided calls"),
            Some(basic) => Ok(Reducer::Kernel(operation.kernel(basic)?, basic.size().max(1))),
            None if datatype.size() == 0 => {
                Ok(Reducer::Kernel(Operation::NoOp.kernel(Basic::Byte)?, 1))
            }
            None => refuse("is not defined for a mix of predefined types"),
        }
    }
}

impl From<Operation> for Op {
    fn from(operation: Operation) -> Self {
        Self::Predefined(operation)
    }
}

impl std::fmt::Debug for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Predefined(operation) => f.write_str(operation.name()),
            Self::User { .. } => f.write_str("a user's operation"),
        }
    }
}

/// A multiple of every predefined type's size, and of a cache line's.
pub(crate) const WHOLE_ELEMENTS: usize = 960;

/// Sets `right` to `left` combined with it, whatever their layouts.
#[inline]
pub(crate) fn accumulate(kernel: Kernel, left: &Buffer, right: &Buffer) {
    let len = left.len().min(right.len());
    if let (Some(left), Some(right)) = (left.as_contiguous(), right.as_contiguous()) {
        // SAFETY: both buffers are valid for `len` bytes.
        return unsafe { kernel(left, right, right, len) };
    }
    accumulate_in_pieces(kernel, left, right, len)
}

#[inline(never)]
fn accumulate_in_pieces(kernel: Kernel, left: &Buffer, right: &Buffer, len: usize) {
    const PIECE: usize = 8 * WHOLE_ELEMENTS;
    let mut pieces = vec![0; 2 * PIECE.min(len)];
    for offset in (0..len).step_by(PIECE) {
        let len = PIECE.min(len - offset);
        let (a, b) = pieces[..2 * len].split_at_mut(len);
        left.pack(offset, a);
        right.pack(offset, b);
        let out = b.as_mut_ptr();
        // SAFETY: both pieces are `len` bytes long.
        unsafe { kernel(a.as_ptr(), out, out, len) };
        right.unpack(offset, b);
    }
}

/// For a copy of an operand. A short one needs no allocation.
type Room = smallvec::SmallVec<[u128; 36]>;

/// An operation, bound to a datatype.
#[derive(Clone)]
#[repr(u64)]
pub(crate) enum Reducer {
    /// With the bytes of one element.
    Kernel(Kernel, usize),
    User(UserReducer),
}

#[derive(Clone)]
pub(crate) struct UserReducer {
    commutes: bool,
    function: UserFunction,
    datatype: Datatype,
}

impl Reducer {
    pub fn commutes(&self) -> bool {
        match self {
            Self::Kernel(..) => true,
            Self::User(user) => user.commutes,
        }
    }

    /// Packed data may be cut only at multiples of this.
    pub fn unit(&self) -> usize {
        match self {
            Self::Kernel(_, unit) => *unit,
            Self::User(user) => user.datatype.size().max(1),
        }
    }
}

/// Elements that lie further apart than this, mostly in gaps, go to the user's function in parts.
const WIDEST_SPREAD: usize = 1 << 30;

impl UserReducer {
    /// Sets `out` to `left` combined with `right`. All three hold packed data, and `out` may be
    /// either operand.
    pub fn apply(&self, left: &Buffer, right: &Buffer, out: &Buffer) {
        let count = out.len() / self.datatype.size();
        let widest = WIDEST_SPREAD.max(out.len().saturating_mul(2));
        if count > 1 && self.width(count) > widest {
            let half = count / 2 * self.datatype.size();
            for (offset, len) in [(0, half), (half, out.len() - half)] {
                let [left, right, out] = [left, right, out].map(|it| it.part(offset, len));
                self.apply(&left, &right, &out);
            }
            return;
        }
        let (mut left_memory, mut right_memory) = (Room::new(), Room::new());
        let first = self.origin_of(left);
        let first = first.unwrap_or_else(|| self.spread(left, &mut left_memory).origin());
        match self.origin_of(out).filter(|_| out.as_contiguous() != left.as_contiguous()) {
            Some(second) => {
                if right.as_contiguous() != out.as_contiguous() {
                    right.copy_to(out);
                }
                (self.function)(first, second, count);
            }
            None => {
                let second = self.spread(right, &mut right_memory);
                (self.function)(first, second.origin(), count);
                second.copy_to(out);
            }
        }
    }

    /// The address to give the function for packed data, if that is how it expects it.
    #[inline(always)]
    fn origin_of(&self, packed: &Buffer) -> Option<*mut u8> {
        let layout = self.datatype.layout();
        let origin = packed.as_contiguous()?.wrapping_offset(layout.plan.offset.wrapping_neg());
        // A function may assign whole structs, so there must be no padding that it could write.
        let is_tight = layout.plan.is_contiguous() && layout.extent() == layout.plan.size as isize;
        let is_aligned = origin.addr() & (layout.alignment.max(1) - 1) == 0;
        (is_tight && is_aligned).then_some(origin)
    }

    /// The bytes that `count` elements spread over, or 0 for a predefined type, which never has
    /// more gaps than data.
    #[inline(always)]
    fn width(&self, count: usize) -> usize {
        let bounds = self.datatype.as_basic().is_none().then(|| self.spread_bounds(count));
        bounds.map_or(0, |(start, end)| end.abs_diff(start))
    }

    /// Refuses elements that no allocation can hold, as when absolute addresses join the stack
    /// and the heap.
    pub fn check_room(&self) -> Result<()> {
        let len = self.width(1);
        if len > WIDEST_SPREAD && !crate::datatype::can_allocate(len) {
            let message = format!("a user's operation needs a copy of an element of {len} bytes");
            return Err(Error::new(ErrorClass::NoMem, message + ", gaps included"));
        }
        Ok(())
    }

    /// The offsets that a function may touch in `count` elements.
    fn spread_bounds(&self, count: usize) -> (isize, isize) {
        let datatype = &self.datatype;
        let (start, end) = datatype.span(count).expect("the user's own buffer spans as much");
        let (first, last) = (datatype.lower_bound(), datatype.extent() * count as isize);
        (start.min(first + last.min(0)) & !63, end.max(first + last.max(0)))
    }

    /// A copy of packed data in `memory`, laid out as the datatype says.
    fn spread(&self, packed: &Buffer, memory: &mut Room) -> Buffer {
        let (datatype, count) = (&self.datatype, packed.len() / self.datatype.size());
        let (start, end) = self.spread_bounds(count);
        *memory = Room::from_elem(0, end.abs_diff(start).div_ceil(16) + 4);
        let memory = memory.as_mut_ptr().cast::<u8>();
        let origin = memory.wrapping_add(memory.addr().wrapping_neg() % 64).wrapping_offset(-start);
        // SAFETY: `memory` covers the elements, and the caller keeps it while it uses the buffer.
        let spread = unsafe { Buffer::typed(origin, count, datatype) };
        packed.copy_to(&spread);
        spread
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datatype::Recipe;

    #[test]
    fn a_users_operation_reduces_elements_that_no_memory_could_hold_together() {
        const EXTENT: usize = 1 << 29;
        let recipe =
            Recipe::Resized { lower_bound: 0, extent: EXTENT as i64, old: Basic::Uint64.into() };
        let function: UserFunction = Arc::new(|left, right, count| {
            assert!(count * EXTENT <= WIDEST_SPREAD);
            for at in (0..count).map(|element| element * EXTENT) {
                // SAFETY: each side has `count` aligned elements of that extent.
                unsafe { *right.add(at).cast::<u64>() += *left.add(at).cast::<u64>() };
            }
        });
        let user =
            UserReducer { commutes: true, function, datatype: Datatype::new(recipe).unwrap() };
        let mut packed = [(0..1001).collect::<Vec<u64>>(), vec![5; 1001]];
        // SAFETY: the vectors outlive the buffers.
        let [left, right] =
            packed.each_mut().map(|it| unsafe { Buffer::contiguous(it.as_mut_ptr().cast(), 8008) });
        user.apply(&left, &right, &right);
        assert_eq!(packed[1], (5..1006).collect::<Vec<u64>>());
    }
}
