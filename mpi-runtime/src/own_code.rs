//! Which of a process's code is Keel's. A program that has another ABI than MPICH's calls the
//! engine's library through a second one, the ABI's layer.

use crate::images::Image;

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
