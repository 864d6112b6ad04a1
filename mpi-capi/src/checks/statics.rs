//! Where global variables can lie.

use mpi_runtime::images::Image;
use std::ops::Range;
use std::sync::OnceLock;

/// Of the images that were loaded by `MPI_Init`, in order.
static SEGMENTS: OnceLock<Vec<Range<usize>>> = OnceLock::new();

pub fn remember() {
    SEGMENTS.get_or_init(|| {
        let images = Image::all();
        let mut all: Vec<_> = images.iter().flat_map(|it| it.segments(libc::PT_LOAD, 0)).collect();
        all.sort_by_key(|segment| segment.start);
        all
    });
}

pub fn may_hold(address: usize) -> bool {
    let all = SEGMENTS.get().map_or(&[][..], Vec::as_slice);
    all.get(all.partition_point(|it| it.end <= address)).is_some_and(|it| it.contains(&address))
}
