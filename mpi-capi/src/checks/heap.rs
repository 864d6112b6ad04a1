//! The program's heap blocks, with the sizes that it asked for.

use super::{allocator_hooks, windows};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A child of a threaded program may find the lock taken for good, and so may a signal handler.
const MOST_TRIES: u32 = 10_000;

static IS_WATCHED: AtomicBool = AtomicBool::new(false);
/// By their starts.
static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
struct Block {
    size: usize,
    chunk: usize,
}

pub(super) fn watch() {
    IS_WATCHED.store(allocator_hooks::are_possible(), Relaxed);
    watch_new_libraries();
}

/// A library that was not watched may have freed any block, so all are forgotten then.
pub(super) fn watch_new_libraries() {
    if IS_WATCHED.load(Relaxed) {
        match allocator_hooks::install() {
            Some(0) => {}
            Some(_) => drop(with_blocks(std::mem::take)),
            None => stop(),
        }
    }
}

pub(super) fn stop() {
    IS_WATCHED.store(false, Relaxed);
}

fn with_blocks<T>(work: impl FnOnce(&mut BTreeMap<usize, Block>) -> T) -> Option<T> {
    for _ in 0..MOST_TRIES {
        IS_WATCHED.load(Relaxed).then_some(())?;
        match BLOCKS.try_lock() {
            Ok(mut blocks) => return Some(work(&mut blocks)),
            Err(_) => std::thread::yield_now(),
        }
    }
    stop();
    None
}

/// The size that glibc keeps before a block, without its flags.
fn chunk_of(start: usize) -> usize {
    // SAFETY: glibc is the allocator, and has given out this address.
    unsafe { std::ptr::with_exposed_provenance::<usize>(start).sub(1).read_volatile() & !7 }
}

pub fn note_allocated(start: usize, size: usize) {
    if start == 0 {
        return;
    }
    with_blocks(|blocks| {
        // Those that were freed unseen.
        while let Some((&stale, _)) = blocks.range(start + 1..=start + size.max(1)).next() {
            blocks.remove(&stale);
        }
        blocks.insert(start, Block { size, chunk: chunk_of(start) })
    });
}

fn forget(start: usize) -> Option<Block> {
    with_blocks(|blocks| blocks.remove(&start))?
}

/// To be called before `function` frees the block.
pub fn note_freed(start: usize, function: &str) {
    if let Some(block) = forget(start) {
        windows::check_freed(start..start + block.size, function);
    }
}

pub(super) fn note_moved(
    old: usize,
    size: usize,
    work: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    let (known, new) = (forget(old), work());
    if let Some(Block { size: old_size, .. }) = known {
        if new.is_null() && size > 0 {
            note_allocated(old, old_size);
        } else {
            let kept = if new.addr() == old { size.min(old_size) } else { 0 };
            windows::check_freed(old + kept..old + old_size, "realloc");
        }
    }
    note_allocated(new.expose_provenance(), size);
    new
}

/// The block that `address` is in, or at the end of.
pub(super) fn block_at(address: usize) -> Option<Range<usize>> {
    let before = |blocks: &mut BTreeMap<usize, Block>| {
        blocks.range(..=address).next_back().map(|(&start, block)| start..start + block.size)
    };
    with_blocks(before)?.filter(|block| address <= block.end)
}

/// Whether `block` is sure to be as it was noted. It is slow, and for a finding only.
pub(super) fn confirm(block: &Range<usize>) -> bool {
    watch_new_libraries();
    let known = with_blocks(|blocks| blocks.get(&block.start).copied()).flatten();
    known.is_some_and(|known| known.chunk == chunk_of(block.start))
}
