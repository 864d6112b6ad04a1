//! Fortran's strings, which have a length and are padded with blanks.

use crate::abi::MPI_MAX_LIBRARY_VERSION_STRING;

/// Blanks at its end are not part of it.
///
/// # Safety
/// It must be `len` bytes that outlive the call.
pub unsafe fn text<'a>(start: *mut u8, len: usize) -> &'a [u8] {
    if len == 0 {
        return &[];
    }
    // SAFETY: as the caller promised.
    let padded = unsafe { std::slice::from_raw_parts(start, len) };
    &padded[..padded.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// Keys, values and string tags lose the blanks at their start too (MPI 4.1, chapter 10).
pub fn stripped(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == b' ').count()..]
}

pub fn terminated(text: &[u8]) -> Vec<u8> {
    [text, &[0]].concat()
}

/// Room for any string that C returns. It holds no terminator until C has written to it.
pub fn room() -> Vec<u8> {
    vec![b' '; MPI_MAX_LIBRARY_VERSION_STRING as usize]
}

/// Stores what C has left in its [`room`], if anything, as far as it fits.
///
/// # Safety
/// The variable must be `len` bytes.
pub unsafe fn pad(room: &[u8], variable: *mut u8, len: usize) {
    let Some(end) = room.iter().position(|&byte| byte == 0) else { return };
    let kept = end.min(len);
    // SAFETY: as the caller promised.
    unsafe {
        variable.copy_from(room.as_ptr(), kept);
        variable.add(kept).write_bytes(b' ', len - kept);
    }
}

/// Only C counts a terminator in the length of a buffer. A length of 0 asks for the length alone.
pub fn with_terminator(len: i32) -> i32 {
    len.saturating_add((len > 0).into())
}

pub fn without_terminator(len: i32) -> i32 {
    len - i32::from(len > 0)
}
