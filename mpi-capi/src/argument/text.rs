//! Strings, in and out. They are bytes, in no particular encoding.

use crate::error::{Result, fail};
use std::ffi::CStr;

/// # Safety
/// It must point to a C string that outlives the call.
pub unsafe fn c_text<'a>(start: *mut u8) -> &'a [u8] {
    // SAFETY: as the caller promised.
    unsafe { CStr::from_ptr(start.cast()) }.to_bytes()
}

/// An array of C strings, or of such arrays. It is read only where MPI says that it counts.
#[derive(Clone, Copy)]
pub struct Strings(*mut *mut u8);

impl Strings {
    /// # Safety
    /// Rule 1 must hold for it.
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start.cast())
    }

    /// A null array has only nulls.
    fn element(self, at: usize) -> *mut u8 {
        // SAFETY: rule 1.
        if self.0.is_null() { std::ptr::null_mut() } else { unsafe { *self.0.add(at) } }
    }

    pub fn get(&self, at: usize) -> Option<&[u8]> {
        // SAFETY: rule 1.
        Some(self.element(at)).filter(|it| !it.is_null()).map(|it| unsafe { c_text(it) })
    }

    /// For an array of arrays.
    pub fn list(self, at: usize) -> Self {
        Self(self.element(at).cast())
    }

    /// For an array that ends with a null pointer.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|at| self.get(at))
    }
}

/// Where to store a string.
pub struct TextOut(*mut u8);

impl TextOut {
    /// # Safety
    /// Unless null, it must be valid during the call for the length that MPI gives it.
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start)
    }

    /// Stores as much as fits a C array of `room` bytes with its terminator, and returns how much.
    pub fn set(&self, text: impl AsRef<[u8]>, room: i32) -> Result<i32> {
        if self.0.is_null() {
            return fail!(Arg, "the string to be filled in is a null pointer");
        }
        let text = text.as_ref();
        let most = usize::try_from(room - 1).unwrap_or(0);
        let len = text.len().min(most);
        // SAFETY: rule 1.
        unsafe {
            self.0.copy_from(text.as_ptr(), len);
            self.0.add(len).write(0);
        }
        Ok(len as i32)
    }
}
