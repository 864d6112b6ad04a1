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

/// Asks for a cache line before it is needed. Any address will do.
#[inline(always)]
pub fn prefetch<const TO_WRITE: bool>(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: both are hints, which change nothing that a program can see and never fault.
    unsafe {
        use std::arch::asm;
        if TO_WRITE {
            asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }
}
