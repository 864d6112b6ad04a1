//! The two ways in which gfortran passes an array of any rank.

use crate::datatype::Section;

pub trait Descriptor {
    /// The address of the first element, and the section if it has gaps.
    ///
    /// # Safety
    /// It must point to a descriptor.
    unsafe fn read(this: *const Self) -> (*mut u8, Option<Section>);
}

/// gfortran's own, from version 8, which a procedure gets unless it is `BIND(C)`.
#[repr(C)]
pub struct Gnu {
    first: *mut u8,
    _offset: isize,
    pub(super) element: usize,
    _version: i32,
    rank: u8,
    _type: u8,
    _attribute: i16,
    /// The bytes that a stride of 1 covers.
    span: isize,
    /// The stride, the lower bound and the upper bound.
    dimensions: [[isize; 3]; 0],
}

/// `CFI_cdesc_t`, as gfortran lays it out.
#[repr(C)]
pub struct Iso {
    first: *mut u8,
    element: usize,
    _version: i32,
    rank: u8,
    _attribute: u8,
    _type: i16,
    /// The lower bound, the length and the stride in bytes.
    dimensions: [[isize; 3]; 0],
}

impl Descriptor for Gnu {
    #[inline(always)]
    unsafe fn read(this: *const Self) -> (*mut u8, Option<Section>) {
        // SAFETY: as the caller promised, and its dimensions follow it.
        unsafe {
            let start = (&raw const (*this).dimensions).cast::<[isize; 3]>();
            let dimensions = std::slice::from_raw_parts(start, (*this).rank.into()).iter();
            let shape =
                dimensions.map(|[step, lower, upper]| (upper - lower + 1, step * (*this).span));
            ((*this).first, Section::new((*this).element, shape))
        }
    }
}

impl Descriptor for Iso {
    #[inline(always)]
    unsafe fn read(this: *const Self) -> (*mut u8, Option<Section>) {
        // SAFETY: as the caller promised, and its dimensions follow it.
        unsafe {
            let start = (&raw const (*this).dimensions).cast::<[isize; 3]>();
            let dimensions = std::slice::from_raw_parts(start, (*this).rank.into()).iter();
            let shape = dimensions.map(|&[_, len, stride]| (len, stride));
            ((*this).first, Section::new((*this).element, shape))
        }
    }
}
