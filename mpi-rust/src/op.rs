//! How a reduction combines two elements.

use crate::{Element, Integer, Number};
use mpi_core::Operation;
use std::marker::PhantomData;
use std::sync::Arc;

/// How a reduction combines two elements of type `T`. Integers wrap.
#[derive(Clone, Debug)]
pub struct Op<T> {
    pub(crate) erased: mpi_core::Op,
    element: PhantomData<fn(T) -> T>,
}

impl<T> Op<T> {
    const fn predefined(operation: Operation) -> Self {
        Self { erased: mpi_core::Op::Predefined(operation), element: PhantomData }
    }
}

impl<T: Number> Op<T> {
    pub const SUM: Self = Self::predefined(Operation::Sum);
    pub const PRODUCT: Self = Self::predefined(Operation::Product);
    pub const MIN: Self = Self::predefined(Operation::Min);
    pub const MAX: Self = Self::predefined(Operation::Max);
}

impl<T: Integer> Op<T> {
    pub const BITWISE_AND: Self = Self::predefined(Operation::BitwiseAnd);
    pub const BITWISE_OR: Self = Self::predefined(Operation::BitwiseOr);
    pub const BITWISE_XOR: Self = Self::predefined(Operation::BitwiseXor);
    pub const LOGICAL_AND: Self = Self::predefined(Operation::LogicalAnd);
    pub const LOGICAL_OR: Self = Self::predefined(Operation::LogicalOr);
    pub const LOGICAL_XOR: Self = Self::predefined(Operation::LogicalXor);
}

impl<T: Element> Op<T> {
    /// An associative operation. Its left operand always comes from the lower ranks.
    ///
    /// It runs inside this rank's calls to Keel. If it panics, the job ends.
    pub fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::user(false, combine)
    }

    /// As [`Op::new`], for an operation whose operands may be swapped, which can be faster.
    pub fn commutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::user(true, combine)
    }

    fn user(commutes: bool, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let function = Arc::new(move |left: *const u8, right: *mut u8, count: usize| {
            for at in 0..count {
                // SAFETY: an `Op<T>` is only used with buffers of `T`, so the engine gives `count`
                // of them at each address, and any bits are valid. It knows nothing of `T`'s
                // alignment.
                unsafe {
                    let (left, right) = (left.cast::<T>().add(at), right.cast::<T>().add(at));
                    right.write_unaligned(combine(left.read_unaligned(), right.read_unaligned()));
                }
            }
        });
        Self { erased: mpi_core::Op::User { commutes, function }, element: PhantomData }
    }
}
