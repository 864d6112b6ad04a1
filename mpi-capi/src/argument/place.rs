//! A pointer that may be null, as nearly all of the tools interface's may.

use std::ffi::CStr;

#[derive(Clone, Copy)]
pub struct Place<T>(*mut T);

impl<T: Copy> Place<T> {
    /// # Safety
    /// Rule 1 must hold for it.
    pub unsafe fn new(start: *mut T) -> Self {
        Self(start)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self) -> Option<T> {
        // SAFETY: rule 1.
        (!self.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// Does nothing if it is null.
    pub fn set(self, value: T) {
        self.fill([value]);
    }

    /// The same for an array, which MPI must require to hold as many.
    pub fn fill(self, values: impl IntoIterator<Item = T>) {
        for (at, value) in values.into_iter().enumerate().filter(|_| !self.is_null()) {
            // SAFETY: rule 1.
            unsafe { self.0.add(at).write_unaligned(value) }
        }
    }
}

impl Place<u8> {
    /// For a `void *` that MPI requires to point to integers of this type.
    pub fn cast<T>(self) -> Place<T> {
        Place(self.0.cast())
    }

    /// For an argument that MPI requires to be a C string.
    pub fn text(&self) -> Option<&[u8]> {
        // SAFETY: rule 1.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0.cast()) }.to_bytes())
    }
}
