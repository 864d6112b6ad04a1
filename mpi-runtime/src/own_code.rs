//! Which of a process's code is Keel's. A program that has another ABI than MPICH's calls the
//! engine's library through a second one, the ABI's layer.

use std::ffi::c_void;
use std::sync::OnceLock;

static LAYER: OnceLock<Option<usize>> = OnceLock::new();

/// Says that the library which holds `address` is the layer.
pub fn note_layer(address: usize) {
    LAYER.get_or_init(|| object_of(address));
}

pub fn is_layer(address: usize) -> bool {
    LAYER.get().is_some_and(|&layer| object_of(address) == layer)
}

/// Where the executable or library that holds `address` is loaded.
pub fn object_of(address: usize) -> Option<usize> {
    // SAFETY: `Dl_info` is four pointers, for which zero is valid, and `dladdr` only compares the
    // address and fills in the structure.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0).then_some(info.dli_fbase as usize)
    }
}
