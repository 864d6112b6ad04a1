//! How gfortran, from version 8, passes an array of any rank.
//!
//! A `BIND(C)` procedure would get the standard's C descriptor instead. But gfortran 12 to 15 work
//! out its strides from a field that `a = reshape(...)` leaves undefined, so none here is that.

use crate::datatype::Section;

/// gfortran's number for any derived type.
const DERIVED: u8 = 5;

#[repr(C)]
pub struct Descriptor {
    first: *mut u8,
    _offset: isize,
    pub(super) element: usize,
    _version: i32,
    rank: u8,
    kind: u8,
    _attribute: i16,
    /// That field: the bytes that a stride of 1 covers.
    span: isize,
    /// The stride in elements, the lower bound and the upper bound.
    dimensions: [[isize; 3]; 0],
}

impl Descriptor {
    /// The address of the first element, and the section if it has gaps.
    ///
    /// # Safety
    /// It must point to a descriptor.
    #[inline(always)]
    pub unsafe fn read(this: *const Self) -> (*mut u8, Option<Section>) {
        // SAFETY: as the caller promised, and its dimensions follow it.
        let (this, dimensions) = unsafe {
            let start = (&raw const (*this).dimensions).cast::<[isize; 3]>();
            (&*this, std::slice::from_raw_parts(start, (*this).rank.into()))
        };
        // The bounds of an array that is not allocated are undefined.
        if this.first.is_null() {
            return (this.first, None);
        }
        let section = |element: usize| {
            let dimension = |&[stride, lower, upper]: &[isize; 3]| {
                (upper.wrapping_sub(lower).wrapping_add(1), stride.wrapping_mul(element as isize))
            };
            Section::new(element, dimensions.iter().map(dimension))
        };
        // The span matters only where the size is unknown, or that of a polymorphic array's
        // declared type. Whether there are gaps depends on neither.
        let is_size_doubtful = this.element == 0 || this.kind == DERIVED;
        match section(this.element.max(1)) {
            Some(_) if is_size_doubtful => {
                (this.first, section(this.element.max(this.span as usize)))
            }
            section => (this.first, section),
        }
    }
}
