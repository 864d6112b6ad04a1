//! The loops of the predefined reductions. They work on packed bytes at any alignment.

use super::Operation;
use super::wide::{Extended, Quad};
use crate::datatype::{Basic, Family, Scalar};
use half::{bf16, f16};
use std::sync::OnceLock;

/// Sets `len` bytes at `out` to `left` combined with `right`, element by element. `out` may be
/// either operand, but must not overlap one in part.
pub(crate) type Kernel = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, len: usize);

pub(super) trait Number: Copy + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($plus:ident $minus:ident $times:ident: $($type:ty)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self { self.$plus(other) }
            #[inline(always)]
            fn minus(self, other: Self) -> Self { self.$minus(other) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { self.$times(other) }
        }
    )*};
}

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};
numbers!(wrapping_add wrapping_sub wrapping_mul: u8 u16 u32 u64 u128);
numbers!(add sub mul: f16 bf16 f32 f64);

/// One reduction on elements of type `T`.
trait Combine<T> {
    fn combine(left: T, right: T) -> T;
}

macro_rules! combine {
    ($($name:ident <$($generic:ident: [$($bound:tt)*]),*> $type:ty, |$a:ident, $b:ident| $result:expr;)*) => {$(
        struct $name;
        impl<$($generic: $($bound)*),*> Combine<$type> for $name {
            #[inline(always)]
            fn combine($a: $type, $b: $type) -> $type { $result }
        }
    )*};
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Located<V, I>(V, I);

combine! {
    Max<T: [PartialOrd]> T, |a, b| if a > b { a } else { b };
    Min<T: [PartialOrd]> T, |a, b| if a < b { a } else { b };
    Sum<T: [Number]> T, |a, b| a.plus(b);
    Product<T: [Number]> T, |a, b| a.times(b);
    And<T: [PartialEq + From<bool>]> T, |a, b| T::from((a != false.into()) & (b != false.into()));
    Or<T: [PartialEq + From<bool>]> T, |a, b| T::from((a != false.into()) | (b != false.into()));
    Xor<T: [PartialEq + From<bool>]> T, |a, b| T::from((a != false.into()) ^ (b != false.into()));
    BitwiseAnd<T: [BitAnd<Output = T>]> T, |a, b| a & b;
    BitwiseOr<T: [BitOr<Output = T>]> T, |a, b| a | b;
    BitwiseXor<T: [BitXor<Output = T>]> T, |a, b| a ^ b;
    ComplexProduct<T: [Number]> [T; 2], |a, b| {
        [a[0].times(b[0]).minus(a[1].times(b[1])), a[0].times(b[1]).plus(a[1].times(b[0]))]
    };
    MaxLoc<V: [Copy + PartialOrd], I: [Copy + PartialOrd]> Located<V, I>, |a, b| {
        if ({ a.0 }, { b.1 }) > ({ b.0 }, { a.1 }) { a } else { b }
    };
    MinLoc<V: [Copy + PartialOrd], I: [Copy + PartialOrd]> Located<V, I>, |a, b| {
        if ({ a.0 }, { a.1 }) < ({ b.0 }, { b.1 }) { a } else { b }
    };
}

/// # Safety
/// As for [`Kernel`], with all three valid for `len` bytes.
#[inline(always)]
unsafe fn apply<T, C: Combine<T>>(left: *const u8, right: *const u8, out: *mut u8, len: usize) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    let run = |left: *const T, right: *const T| {
        for at in 0..len / size_of::<T>() {
            // SAFETY: the element lies within `len`, and all its bit patterns are valid.
            unsafe {
                let (a, b) = (left.add(at).read_unaligned(), right.add(at).read_unaligned());
                out.add(at).write_unaligned(C::combine(a, b));
            }
        }
    };
    // The compiler vectorises a loop in place only if it can see that the pointers are the same.
    if out.cast_const() == right {
        run(left, out)
    } else if out.cast_const() == left {
        run(out, right)
    } else {
        run(left, right)
    }
}

/// # Safety
/// As for `apply`, on a processor with AVX2.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn apply_avx2<T, C: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: as the caller promised.
    unsafe { apply::<T, C>(left, right, out, len) }
}

/// The widest loop that this processor runs. Elements are independent, so all give the same bits.
#[inline]
fn vectorised<T, C: Combine<T>>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() <= 8 && std::arch::is_x86_feature_detected!("avx2") {
        return apply_avx2::<T, C>;
    }
    apply::<T, C>
}

unsafe fn keep_left(left: *const u8, _: *const u8, out: *mut u8, len: usize) {
    // SAFETY: as for every kernel.
    unsafe { std::ptr::copy(left, out, len) }
}

unsafe fn keep_right(_: *const u8, right: *const u8, out: *mut u8, len: usize) {
    // SAFETY: as for every kernel.
    unsafe { std::ptr::copy(right, out, len) }
}

/// The loop for `operation` on `basic`, if the standard defines one.
#[inline(always)]
pub(super) fn kernel(operation: Operation, basic: Basic) -> Option<Kernel> {
    const TYPES: usize = Basic::ALL.len();
    static KERNELS: [OnceLock<[Option<Kernel>; TYPES]>; Operation::ALL.len()] =
        [const { OnceLock::new() }; Operation::ALL.len()];
    let for_each_type = || std::array::from_fn(|at| choose(operation, Basic::ALL[at]));
    KERNELS[operation as usize].get_or_init(for_each_type)[basic as usize]
}

#[inline(never)]
fn choose(operation: Operation, basic: Basic) -> Option<Kernel> {
    use Family::{Byte, Complex, Float, Integer, Logical, Pair};
    macro_rules! by_scalar {
        ($combine:ty: $($($scalar:ident)|+ => $type:ty),*) => {
            match basic.scalar() {
                $($(Scalar::$scalar)|+ => vectorised::<$type, $combine>(),)*
                _ => return None,
            }
        };
    }
    macro_rules! by_width {
        ($combine:ty $(, $scalar:ident => $type:ty)*) => {
            by_scalar!($combine: I8 | U8 => u8, I16 | U16 => u16, I32 | U32 => u32, I64 | U64 => u64,
                I128 => u128 $(, $scalar => $type)*)
        };
    }
    macro_rules! arithmetic {
        ($combine:ty) => {
            by_width!($combine, F16 => f16, Bf16 => bf16, F32 => f32, F64 => f64,
                Extended => Extended, Quad => Quad)
        };
    }
    macro_rules! ordered {
        ($combine:ty) => {
            by_scalar!($combine: I8 => i8, I16 => i16, I32 => i32, I64 => i64, I128 => i128, U8 => u8,
                U16 => u16, U32 => u32, U64 => u64, F16 => f16, Bf16 => bf16, F32 => f32, F64 => f64,
                Extended => Extended, Quad => Quad)
        };
    }
    macro_rules! located {
        ($combine:ty, $index:expr) => {
            if $index.family() == Float {
                by_scalar!($combine: F32 => Located<f32, f32>, F64 => Located<f64, f64>)
            } else {
                by_scalar!($combine: I16 => Located<i16, i32>, I32 => Located<i32, i32>,
                    I64 => Located<i64, i32>, F32 => Located<f32, i32>, F64 => Located<f64, i32>,
                    Extended => Located<Extended, i32>)
            }
        };
    }
    Some(match (operation, basic.family()) {
        (Operation::Sum, Integer | Float | Complex) => arithmetic!(Sum),
        (Operation::Product, Integer | Float) => arithmetic!(Product),
        (Operation::Product, Complex) => {
            by_scalar!(ComplexProduct: F16 => [f16; 2], F32 => [f32; 2],
            F64 => [f64; 2], Extended => [Extended; 2], Quad => [Quad; 2])
        }
        (Operation::Max, Integer | Float) => ordered!(Max),
        (Operation::Min, Integer | Float) => ordered!(Min),
        (Operation::LogicalAnd, Integer | Logical) => by_width!(And),
        (Operation::LogicalOr, Integer | Logical) => by_width!(Or),
        (Operation::LogicalXor, Integer | Logical) => by_width!(Xor),
        (Operation::BitwiseAnd, Integer | Byte) => vectorised::<u8, BitwiseAnd>(),
        (Operation::BitwiseOr, Integer | Byte) => vectorised::<u8, BitwiseOr>(),
        (Operation::BitwiseXor, Integer | Byte) => vectorised::<u8, BitwiseXor>(),
        (Operation::MaxLoc, Pair(_, index)) => located!(MaxLoc, index),
        (Operation::MinLoc, Pair(_, index)) => located!(MinLoc, index),
        (Operation::Replace, _) => keep_left,
        (Operation::NoOp, _) => keep_right,
        _ => return None,
    })
}
