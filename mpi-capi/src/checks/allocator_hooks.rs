//! Leads the program's calls of `malloc` and its kin through `heap.rs`, under `keel sim` only.
//!
//! It rewrites the slots through which each image calls them. Keel's own stay as they are, so the
//! hooks may allocate.

use super::heap::{note_allocated, note_freed, note_moved};
use mpi_runtime::images::Image;
use std::ffi::{c_int, c_void};

type Block = *mut c_void;

macro_rules! hooks {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        $(unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: it passes on the program's own call.
            unsafe { $body }
        })*

        /// The function of this name in the C library, and its hook.
        fn hook_for(name: &[u8]) -> Option<(usize, usize)> {
            $(if name == stringify!($name).as_bytes() {
                return Some((libc::$name as *const () as usize, $name as *const () as usize));
            })*
            None
        }
    };
}

fn noted(block: Block, size: usize) -> Block {
    note_allocated(block.expose_provenance(), size);
    block
}

hooks! {
    fn malloc(size: usize) -> Block { noted(libc::malloc(size), size) }
    fn calloc(count: usize, size: usize) -> Block {
        noted(libc::calloc(count, size), count.wrapping_mul(size))
    }
    fn memalign(to: usize, size: usize) -> Block { noted(libc::memalign(to, size), size) }
    fn aligned_alloc(to: usize, size: usize) -> Block { noted(libc::aligned_alloc(to, size), size) }
    fn posix_memalign(block: *mut Block, to: usize, size: usize) -> c_int {
        let code = libc::posix_memalign(block, to, size);
        if code == 0 {
            noted(*block, size);
        }
        code
    }
    fn realloc(old: Block, size: usize) -> Block {
        note_moved(old.addr(), size, || libc::realloc(old, size))
    }
    fn reallocarray(old: Block, count: usize, size: usize) -> Block {
        note_moved(old.addr(), count.wrapping_mul(size), || libc::reallocarray(old, count, size))
    }
    fn free(block: Block) -> () {
        note_freed(block.addr(), "free");
        libc::free(block)
    }
    // Whoever asks may use all that the answer allows.
    fn malloc_usable_size(block: Block) -> usize {
        let size = libc::malloc_usable_size(block);
        noted(block, size);
        size
    }
}

/// Whether the allocator is glibc's own, and not a sanitizer's, Valgrind's or the program's.
pub fn are_possible() -> bool {
    let preloaded = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let functions = [libc::malloc as *const (), libc::free as _, libc::getauxval as _];
    let is_libc = |image: &Image| functions.iter().all(|function| image.holds(function.addr()));
    !preloaded.to_string_lossy().contains("vgpreload") && Image::all().iter().any(is_libc)
}

/// Returns how many slots were not hooked yet, or `None` if one cannot be.
pub fn install() -> Option<usize> {
    Image::all().iter().filter(|image| !image.is_keel()).map(|it| it.redirect(hook_for)).sum()
}
