//! Hints to the compiler.

/// Marks a branch whose registers and code should give way to the others'.
#[cold]
#[inline(always)]
pub fn unlikely() {}

/// For a call out of a fast path. What `work` captures is put in memory only here, where a plain
/// call would have it there all along.
#[inline(never)]
pub fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}
