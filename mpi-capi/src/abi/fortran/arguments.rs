//! A spawn's arrays of strings. Fortran's have one length, and a list ends with a blank one
//! (MPI 5.0, section 11.8.2).

use super::addresses::is_no_arguments;
use super::{stripped, terminated, text};
use crate::abi::CommHandle;
use crate::abi::layer::is_root;
use std::ptr::null_mut;

/// An array as C has it, with all that it points to. The default is a null pointer.
#[derive(Default)]
pub struct Pointers {
    pointers: Vec<*mut u8>,
    _strings: Vec<Vec<u8>>,
    _lists: Vec<Pointers>,
}

impl Pointers {
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        if self.pointers.is_empty() { null_mut() } else { self.pointers.as_mut_ptr().cast() }
    }

    fn of<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut strings: Vec<_> = texts.map(terminated).collect();
        let pointers = strings.iter_mut().map(|it| it.as_mut_ptr()).chain([null_mut()]).collect();
        Self { pointers, _strings: strings, _lists: Vec::new() }
    }
}

/// Other ranks may pass anything, so theirs is not read.
pub fn at_root(root: i32, comm: CommHandle, read: impl FnOnce() -> Pointers) -> Pointers {
    is_root(root, comm).then(read).unwrap_or_default()
}

/// # Safety
/// There must be `count` strings of `len` bytes.
pub unsafe fn commands(start: *mut u8, len: usize, count: i32) -> Pointers {
    // SAFETY: as the caller promised.
    let command = |at| stripped(unsafe { text(start.add(at * len), len) });
    Pointers::of((0..count.max(0) as usize).map(command))
}

/// # Safety
/// It must be `MPI_ARGV_NULL`, or strings of `len` bytes that end with a blank one.
pub unsafe fn arguments(start: *mut u8, len: usize) -> Pointers {
    // SAFETY: as the caller promised.
    if is_no_arguments(start) { Pointers::default() } else { unsafe { row(start, len, 1) } }
}

/// # Safety
/// It must be `MPI_ARGVS_NULL`, or a matrix of `count` rows that are each as for [`arguments`].
pub unsafe fn argumentlists(start: *mut u8, len: usize, count: i32) -> Pointers {
    let count = if is_no_arguments(start) { 0 } else { count.max(0) as usize };
    // SAFETY: as the caller promised.
    let list = |at| unsafe { row(start.add(at * len), len, count) };
    let mut lists: Vec<_> = (0..count).map(list).collect();
    let pointers = lists.iter_mut().map(Pointers::as_mut_ptr).collect();
    Pointers { pointers, _strings: Vec::new(), _lists: lists }
}

/// # Safety
/// Every `stride`th string must be there, up to a blank one.
unsafe fn row(start: *mut u8, len: usize, stride: usize) -> Pointers {
    // SAFETY: as the caller promised.
    let word = |at: usize| stripped(unsafe { text(start.add(at * stride * len), len) });
    Pointers::of((0..).map(word).take_while(|word| !word.is_empty()))
}
