//! The loaded objects in whose code no thread may be stopped: Keel itself, and those whose locks it
//! needs while that thread waits.

use super::Control;
use mpi_runtime::images::Image;
use std::cell::Cell;

const MOST_RANGES: usize = 16;
const SYSTEMS: [&str; 4] = ["libc.so", "libpthread.so", "libgcc_s.so", "ld-linux"];
const KEELS: [&str; 3] = ["libkeel", "libmpi.so", "libmpi_abi.so"];

pub(super) struct Objects {
    /// The start and end of code, and whether it is Keel's.
    ranges: [Cell<(usize, usize, bool)>; MOST_RANGES],
    /// How many objects there were at the last survey, and whether there had been threads.
    surveyed: Cell<(usize, bool)>,
}

impl Objects {
    pub const fn new() -> Self {
        let ranges = [const { Cell::new((0, 0, false)) }; MOST_RANGES];
        Self { ranges, surveyed: Cell::new((0, false)) }
    }

    fn find(&self, address: usize) -> Option<bool> {
        self.ranges.iter().map(Cell::get).find(|it| (it.0..it.1).contains(&address)).map(|it| it.2)
    }

    pub fn may_stop_at(&self, address: usize) -> bool {
        self.find(address).is_none()
    }

    pub fn is_keels(&self, address: usize) -> bool {
        self.find(address) == Some(true)
    }
}

pub(super) fn is_named(image: &Image, names: &[&str]) -> bool {
    let path = image.path().unwrap_or_default();
    let file = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    names.iter().any(|name| file.starts_with(name.as_bytes()))
}

/// An executable that is not relocated also holds the address of any function whose address is taken.
fn has_own_allocator(executable: &Image) -> bool {
    executable.bias != 0 && executable.holds(libc::malloc as *const () as usize)
}

impl Control {
    /// Takes note of what has been loaded, and hooks its calls.
    pub(super) fn survey_objects(&self) {
        let (images, threads) = (Image::all(), self.threads.count());
        let has_threads = threads > 1 || self.objects.surveyed.get().1;
        if self.objects.surveyed.replace((images.len(), has_threads)) == (images.len(), has_threads)
        {
            return;
        }
        // A thread that is parked may hold the loader's lock. A second has yet to run.
        if threads <= 2 {
            super::locks::resolve();
        }
        let mut free = self.objects.ranges.iter();
        for (place, image) in images.iter().enumerate() {
            let is_keels = image.is_keel() || is_named(image, &KEELS);
            let allocates = image.holds(libc::malloc as *const () as usize);
            // The executable comes first. It may have Keel, or an allocator, linked in.
            if place == 0 || !(is_keels || allocates || is_named(image, &SYSTEMS)) {
                super::locks::hook(image, has_threads && !has_own_allocator(image));
                continue;
            }
            for (code, slot) in image.segments(libc::PT_LOAD, libc::PF_X).zip(&mut free) {
                slot.set((code.start, code.end, is_keels));
            }
        }
    }
}
