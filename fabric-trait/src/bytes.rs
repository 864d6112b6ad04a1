//! Copying payloads, for the engine and the fabrics alike.

use crate::tuning::Tuning;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Outside this range, glibc copies with vectors itself.
const BY_REP_MOVSB: std::ops::Range<usize> = (2 << 10) + 1..1 << 20;

/// [`Tuning::vector_copy`], for the whole process.
static VECTOR_COPY: LazyLock<AtomicBool> =
    LazyLock::new(|| has_vector_copy(&Tuning::detect()).into());

fn has_vector_copy(tuning: &Tuning) -> bool {
    #[cfg(target_arch = "x86_64")]
    return tuning.vector_copy && is_x86_feature_detected!("avx");
    #[cfg(not(target_arch = "x86_64"))]
    tuning.vector_copy
}

/// Makes this process's copies follow `tuning`.
pub fn tune(tuning: &Tuning) {
    VECTOR_COPY.store(has_vector_copy(tuning), Relaxed);
}

/// `memmove`, with the shortest inline.
///
/// # Safety
/// `len` bytes must be valid at both places.
#[inline(always)]
pub unsafe fn move_bytes(from: *const u8, to: *mut u8, len: usize) {
    macro_rules! both_ends {
        ($width:literal) => {{
            type Bytes = std::mem::MaybeUninit<[u8; $width]>;
            let last = len - $width;
            let ends = (from.cast::<Bytes>().read(), from.add(last).cast::<Bytes>().read());
            to.cast::<Bytes>().write(ends.0);
            to.add(last).cast::<Bytes>().write(ends.1);
        }};
    }
    // SAFETY: every move lies within the `len` bytes.
    unsafe {
        match len {
            8..=16 => both_ends!(8),
            33..=64 => both_ends!(32),
            65.. if BY_REP_MOVSB.contains(&len) => move_long(from, to, len),
            65.. => std::ptr::copy(from, to, len),
            17..=32 => both_ends!(16),
            4..=7 => both_ends!(4),
            2..=3 => both_ends!(2),
            1 => both_ends!(1),
            0 => {}
        }
    }
}

/// Copies between slices of one length.
#[inline(always)]
pub fn copy(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: both have that length.
    unsafe { move_bytes(from.as_ptr(), to.as_mut_ptr(), to.len()) }
}

/// As [`copy`], by [`Tuning::chunked_copy`].
#[inline]
pub fn copy_in_chunks(from: &[u8], to: &mut [u8]) {
    const CHUNK: usize = BY_REP_MOVSB.start - 1;
    if !(CHUNK + 1..=3 * CHUNK).contains(&from.len()) {
        return copy(from, to);
    }
    for (from, to) in from.chunks(CHUNK).zip(to.chunks_mut(CHUNK)) {
        to.copy_from_slice(from);
    }
}

/// # Safety
/// As for [`move_bytes`], with `len` in [`BY_REP_MOVSB`].
#[inline(never)]
unsafe fn move_long(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if VECTOR_COPY.load(Relaxed) && from.addr().abs_diff(to.addr()) >= len {
        // SAFETY: the caller's promise, they do not overlap, and it is only set with AVX.
        return unsafe { copy_by_vectors(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy(from, to, len) }
}

/// # Safety
/// `len` bytes, at least 256, must be valid at both places and must not overlap. The processor
/// must have AVX.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_by_vectors(from: *const u8, to: *mut u8, len: usize) {
    const STEP: usize = 128;
    let start = to.addr().wrapping_neg() % 64;
    let end = start + (len - start) / STEP * STEP;
    // SAFETY: the head, the steps and the tail lie within `len`. The loop is assembly, since the
    // bytes may be uninitialised and since the compiler would make it a call to glibc again.
    unsafe {
        if start > 0 {
            from.copy_to_nonoverlapping(to, 64);
        }
        std::arch::asm!(
            "2:",
            "vmovdqu ymm0, [{from} + {at}]",
            "vmovdqu ymm1, [{from} + {at} + 32]",
            "vmovdqu ymm2, [{from} + {at} + 64]",
            "vmovdqu ymm3, [{from} + {at} + 96]",
            "vmovdqa [{to} + {at}], ymm0",
            "vmovdqa [{to} + {at} + 32], ymm1",
            "vmovdqa [{to} + {at} + 64], ymm2",
            "vmovdqa [{to} + {at} + 96], ymm3",
            "add {at}, 128",
            "jnz 2b",
            from = in(reg) from.add(end),
            to = in(reg) to.add(end),
            at = inout(reg) start.wrapping_sub(end) => _,
            out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _,
            options(nostack),
        );
        if end < len {
            from.add(len - STEP).copy_to_nonoverlapping(to.add(len - STEP), STEP);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern() -> Vec<u8> {
        (0..12_000_u32).map(|at| (at % 251) as u8).collect()
    }

    #[test]
    fn a_move_is_right_however_its_ends_overlap() {
        tune(&Tuning { vector_copy: true, ..Tuning::GENERIC });
        for (from, to) in [(0, 0), (0, 16), (16, 0), (0, 2999), (2999, 0), (0, 3000), (5, 7001)] {
            let (mut moved, mut expected) = (pattern(), pattern());
            let start = moved.as_mut_ptr();
            // SAFETY: both ranges lie in the vector.
            unsafe { move_bytes(start.add(from), start.add(to), 3000) };
            expected.copy_within(from..from + 3000, to);
            assert!(moved == expected, "from {from} to {to}");
        }
    }

    #[test]
    fn a_copy_in_chunks_is_whole_on_each_side_of_its_bounds() {
        for len in [2048, 2049, 4097, 6144, 6145] {
            let mut copied = vec![255; len];
            copy_in_chunks(&pattern()[..len], &mut copied);
            assert!(copied == pattern()[..len], "{len} bytes");
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn vectors_copy_their_bytes_and_no_others_at_every_alignment() {
        if !is_x86_feature_detected!("avx") {
            return eprintln!("skipped: the processor has no AVX");
        }
        let from = pattern();

        for (offset, len) in (0..64).flat_map(|at| (256..400).map(move |len| (at, len))) {
            let (mut copied, mut expected) = ([0; 600], [0; 600]);
            // SAFETY: both ranges lie in their arrays, and the processor has the extension.
            unsafe { copy_by_vectors(from[3..].as_ptr(), copied[offset..].as_mut_ptr(), len) };
            expected[offset..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(copied, expected);
        }
    }
}
