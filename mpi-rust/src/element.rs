//! The types that can travel, and how their bytes lie.

use mpi_core::{Basic, Datatype, Recipe};

/// A type that can be sent and received: a number, an array of elements, or a struct of them.
///
/// Derive it for a struct. Only its fields travel, so it needs no `repr(C)` and may have padding.
/// Anything may arrive in a message, so a type with invalid bit patterns is no element, alone:
///
/// ```compile_fail,E0277
/// fn rank(world: &keel::Communicator) {
///     world.receive(&mut [false], 0, 0);
/// }
/// ```
///
/// as a field:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, keel::Element)]
/// struct Named { initial: char, age: u8 }
/// ```
///
/// or as an enum:
///
/// ```compile_fail
/// #[derive(Clone, Copy, keel::Element)]
/// enum Spin { Up, Down }
/// ```
///
/// # Safety
/// `SHAPE` must cover every byte of the type that is not padding, and no other, with the type's
/// size. Every value of those bytes must be valid. A `repr(transparent)` wrapper may use the
/// shape of what it wraps.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent or received",
    note = "a message may hold any bits, so use numbers, arrays, and structs that derive `Element`"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    const SHAPE: &'static Shape;
}

/// Where the numbers in an [`Element`] lie.
#[derive(Debug)]
pub struct Shape {
    parts: Parts,
    /// The bytes in memory, and those of them that travel.
    pub(crate) extent: usize,
    pub(crate) size: usize,
}

#[derive(Debug)]
enum Parts {
    Number(Basic),
    Array(&'static Shape, usize),
    Fields(&'static [(usize, &'static Shape)]),
}

impl Shape {
    /// A struct of `extent` bytes, with each field's offset and shape.
    pub const fn of_struct(extent: usize, fields: &'static [(usize, &'static Shape)]) -> Self {
        let (mut size, mut at) = (0, 0);
        while at < fields.len() {
            size += fields[at].1.size;
            at += 1;
        }
        Self { parts: Parts::Fields(fields), extent, size }
    }

    pub(crate) fn as_number(&self) -> Option<Basic> {
        match self.parts {
            Parts::Number(basic) => Some(basic),
            _ => None,
        }
    }

    pub(crate) fn datatype(&self) -> mpi_core::Result<Datatype> {
        match self.parts {
            Parts::Number(basic) => Ok(Datatype::basic(basic)),
            Parts::Array(of, count) => {
                Datatype::new(Recipe::Contiguous { count: count as i64, old: of.datatype()? })
            }
            Parts::Fields(fields) => {
                let types = fields.iter().map(|(_, shape)| shape.datatype());
                let old = Datatype::new(Recipe::Struct {
                    blocks: vec![1; fields.len()],
                    displacements: fields.iter().map(|&(offset, _)| offset as i64).collect(),
                    types: types.collect::<Result<_, _>>()?,
                })?;
                Datatype::new(Recipe::Resized { lower_bound: 0, extent: self.extent as i64, old })
            }
        }
    }
}

// SAFETY: an array is its elements, side by side.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const SHAPE: &'static Shape = &Shape {
        parts: Parts::Array(T::SHAPE, N),
        extent: size_of::<Self>(),
        size: N * T::SHAPE.size,
    };
}

mod sealed {
    pub trait Sealed {}
}

/// An integer or floating-point type, which has the arithmetic [`Op`](crate::Op)s.
pub trait Number: Element + sealed::Sealed {}

/// An integer type, which has the bitwise and logical [`Op`](crate::Op)s too.
pub trait Integer: Number {}

macro_rules! numbers {
    ($($number:ty: $basic:ident $($also:ident)?,)*) => {$(
        // SAFETY: a number has no padding and no invalid value, and the table gives its size.
        unsafe impl Element for $number {
            const SHAPE: &'static Shape = &Shape {
                parts: Parts::Number(Basic::$basic),
                extent: size_of::<Self>(),
                size: size_of::<Self>(),
            };
        }
        impl sealed::Sealed for $number {}
        impl Number for $number {}
        $(impl $also for $number {})?
    )*};
}

const _: () = assert!(size_of::<usize>() == size_of::<u64>());

numbers! {
    u8: Uint8 Integer,
    u16: Uint16 Integer,
    u32: Uint32 Integer,
    u64: Uint64 Integer,
    usize: Uint64 Integer,
    i8: Int8 Integer,
    i16: Int16 Integer,
    i32: Int32 Integer,
    i64: Int64 Integer,
    isize: Int64 Integer,
    f32: Float,
    f64: Double,
}

/// A slice without its type or lifetime, so that the work is compiled once, here.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub start: *mut u8,
    pub count: usize,
    pub shape: &'static Shape,
}

impl Slice {
    /// The engine must only read it.
    #[inline]
    pub fn shared<T: Element>(slice: &[T]) -> Self {
        Self { start: slice.as_ptr().cast_mut().cast(), count: slice.len(), shape: T::SHAPE }
    }

    #[inline]
    pub fn exclusive<T: Element>(slice: &mut [T]) -> Self {
        Self { start: slice.as_mut_ptr().cast(), count: slice.len(), shape: T::SHAPE }
    }
}
