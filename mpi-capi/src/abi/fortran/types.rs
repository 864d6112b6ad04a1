//! What would be in the object files of the modules: comparisons of handles, `MPI_Sizeof`, and the
//! tables by which gfortran knows a derived type. The names are generated from the table.

#![allow(non_upper_case_globals, reason = "the ABI decides the names")]

use super::descriptor::Descriptor;
use super::{aliases, finish};

extern "C" fn equal(one: &i32, other: &i32) -> i32 {
    (one == other).into()
}

extern "C" fn unequal(one: &i32, other: &i32) -> i32 {
    (one != other).into()
}

unsafe extern "C" fn size<const BYTES: i32>(_: *const u8, size: &mut i32, ierror: *mut i32) {
    *size = BYTES;
    // SAFETY: rule 1.
    unsafe { finish(ierror, 0) }
}

unsafe extern "C" fn element_size(array: *const Descriptor, size: &mut i32, ierror: *mut i32) {
    // SAFETY: rule 1.
    unsafe {
        *size = (*array).element as i32;
        finish(ierror, 0)
    }
}

/// A polymorphic variable points to this, for a type of `N` integers.
#[repr(C)]
struct TypeTable<const N: usize> {
    hash: i32,
    size: usize,
    parent: usize,
    initial: &'static [i32; N],
    copy: unsafe extern "C" fn(*const [i32; N], *mut [i32; N]),
    finaliser: usize,
    deallocator: usize,
}

impl<const N: usize> TypeTable<N> {
    const fn new(hash: i32, initial: &'static [i32; N]) -> Self {
        let (size, copy) = (size_of::<[i32; N]>(), Self::copy as _);
        Self { hash, size, parent: 0, initial, copy, finaliser: 0, deallocator: 0 }
    }

    unsafe extern "C" fn copy(from: *const [i32; N], to: *mut [i32; N]) {
        // SAFETY: gfortran passes two variables of the type.
        unsafe { *to = *from }
    }
}

include!(concat!(env!("OUT_DIR"), "/fortran_types.rs"));
