//! Copying the few bytes of a small message without a call to `memcpy`.

/// Copies between slices of one length.
#[inline(always)]
pub(crate) fn bytes(from: &[u8], to: &mut [u8]) {
    match from.len() {
        4..8 => both_ends::<4>(from, to),
        8..=16 => both_ends::<8>(from, to),
        17..=32 => both_ends::<16>(from, to),
        _ => to.copy_from_slice(from),
    }
}

#[inline(always)]
fn both_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let tail = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[tail..from.len()].copy_from_slice(&from[tail..]);
}
