//! What every ABI's library exports alike, under its own names: the predefined callbacks, and what
//! the object files of Fortran's modules would hold.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

type Unused = *const u8;
type Integer<'a> = &'a Cell<i32>;

/// Exports the attributes' callbacks under the names of `mpif.h` and those of `mpi_f08`.
#[macro_export]
macro_rules! attribute_callbacks {
    () => {
        $crate::aliases!($crate::predefined::copy::<i32, true>: mpi_dup_fn_);
        $crate::aliases!($crate::predefined::copy::<isize, true>:
            mpi_comm_dup_fn_ __mpi_f08_callbacks_MOD_mpi_comm_dup_fn
            mpi_type_dup_fn_ __mpi_f08_callbacks_MOD_mpi_type_dup_fn
            mpi_win_dup_fn_ __mpi_f08_callbacks_MOD_mpi_win_dup_fn
        );
        $crate::aliases!($crate::predefined::copy::<i32, false>: mpi_null_copy_fn_
            mpi_comm_null_copy_fn_ __mpi_f08_callbacks_MOD_mpi_comm_null_copy_fn
            mpi_type_null_copy_fn_ __mpi_f08_callbacks_MOD_mpi_type_null_copy_fn
            mpi_win_null_copy_fn_ __mpi_f08_callbacks_MOD_mpi_win_null_copy_fn
        );
        $crate::aliases!($crate::predefined::delete: mpi_null_delete_fn_
            mpi_comm_null_delete_fn_ __mpi_f08_callbacks_MOD_mpi_comm_null_delete_fn
            mpi_type_null_delete_fn_ __mpi_f08_callbacks_MOD_mpi_type_null_delete_fn
            mpi_win_null_delete_fn_ __mpi_f08_callbacks_MOD_mpi_win_null_delete_fn
        );
    };
}

/// An attribute's copy function. `T` is the integer that holds an attribute.
pub extern "C" fn copy<T: Copy, const COPIES: bool>(
    _object: Unused,
    _key: Unused,
    _extra: Unused,
    old: &Cell<T>,
    new: &Cell<T>,
    flag: Integer,
    ierror: Integer,
) {
    if COPIES {
        new.set(old.get());
    }
    flag.set(COPIES.into());
    ierror.set(0);
}

pub extern "C" fn delete(
    _object: Unused,
    _key: Unused,
    _: Unused,
    _extra: Unused,
    ierror: Integer,
) {
    ierror.set(0);
}

pub extern "C" fn nothing() {}

pub extern "C" fn equal(one: &i32, other: &i32) -> i32 {
    (one == other).into()
}

pub extern "C" fn unequal(one: &i32, other: &i32) -> i32 {
    (one != other).into()
}

/// `MPI_Sizeof`.
pub extern "C" fn size<const BYTES: i32>(_: Unused, size: Integer, ierror: Option<Integer>) {
    size.set(BYTES);
    ierror.inspect(|ierror| ierror.set(0));
}

/// A polymorphic variable points to this, for a type of `N` integers.
#[repr(C)]
pub struct TypeTable<const N: usize> {
    hash: i32,
    size: usize,
    parent: usize,
    initial: &'static [i32; N],
    copy: unsafe extern "C" fn(*const [i32; N], *mut [i32; N]),
    finaliser: usize,
    deallocator: usize,
}

impl<const N: usize> TypeTable<N> {
    pub const fn new(hash: i32, initial: &'static [i32; N]) -> Self {
        let (size, copy) = (size_of::<[i32; N]>(), Self::copy as _);
        Self { hash, size, parent: 0, initial, copy, finaliser: 0, deallocator: 0 }
    }

    unsafe extern "C" fn copy(from: *const [i32; N], to: *mut [i32; N]) {
        // SAFETY: gfortran passes two variables of the type.
        unsafe { *to = *from }
    }
}

/// `MPI_COMM_DUP_FN` and its kin in C, or with `COPIES` false `MPI_COMM_NULL_COPY_FN` and its kin.
pub extern "C" fn copy_in_c<const COPIES: bool>(
    _object: Unused,
    _key: i32,
    _extra: Unused,
    old: isize,
    new: &Cell<isize>,
    flag: Integer,
) -> i32 {
    if COPIES {
        new.set(old);
    }
    flag.set(COPIES.into());
    0
}

/// Takes the place of libstdc++'s `std::ios_base::sync_with_stdio`, which would give `std::cout`
/// a buffer that nothing outside C++ can flush. The standard allows the streams but does not
/// require them to part from C's, so they stay as they are.
pub extern "C" fn sync_with_stdio(sync: bool) -> bool {
    static IS_SYNCHRONISED: AtomicBool = AtomicBool::new(true);
    IS_SYNCHRONISED.fetch_and(sync, Ordering::Relaxed)
}
