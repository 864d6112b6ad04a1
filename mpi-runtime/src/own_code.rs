//! Which of a process's code is Keel's. A program that has another ABI than MPICH's calls the
//! engine's library through a second one, the ABI's layer.

use crate::images::Image;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

static LAYER: OnceLock<Range<usize>> = OnceLock::new();

/// Says that the code around `address` is the layer's.
pub fn note_layer(address: usize) {
    let images = Image::all();
    let mut code = images.iter().flat_map(|image| image.segments(libc::PT_LOAD, libc::PF_X));
    LAYER.get_or_init(|| code.find(|it| it.contains(&address)).unwrap_or_default());
}

pub fn is_layer(address: usize) -> bool {
    LAYER.get().is_some_and(|code| code.contains(&address))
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
