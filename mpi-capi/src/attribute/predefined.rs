//! The attributes that MPI itself sets. C is given their addresses, and Fortran their values.

use crate::abi::*;
use crate::argument::Language;
use crate::error::codes::LAST_USED;
use crate::state::process;
use crate::window::Win;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

static SIZE: LazyLock<i32> = LazyLock::new(|| {
    let size = process().host().universe_size().and_then(|size| i32::try_from(size).ok());
    size.unwrap_or(0).max(process().size() as i32)
});
static APPLICATION: LazyLock<Option<i32>> =
    LazyLock::new(|| process().host().application_number().map(|number| number as i32));

fn seen_from<T>(language: Language, place: *const T, value: isize) -> isize {
    if language == Language::C { place as isize } else { value }
}

/// `None` if it is no such key, and `Some(None)` if the attribute is not set.
pub fn of_communicator(key: KeyHandle, language: Language) -> Option<Option<isize>> {
    let value: Option<&'static i32> = match key.predefined()? {
        MPI_TAG_UB => Some(&i32::MAX),
        MPI_HOST => Some(program::MPI_PROC_NULL.place()),
        MPI_IO => Some(program::MPI_ANY_SOURCE.place()),
        MPI_WTIME_IS_GLOBAL => Some(&0),
        MPI_UNIVERSE_SIZE => Some(&SIZE),
        MPI_APPNUM => APPLICATION.as_ref(),
        MPI_LASTUSEDCODE => {
            let last = LAST_USED.load(Relaxed) as isize;
            return Some(Some(seen_from(language, LAST_USED.as_ptr(), last)));
        }
        _ => return None,
    };
    Some(value.map(|value| seen_from(language, value, *value as isize)))
}

pub fn of_window(win: &Win, key: KeyHandle, language: Language) -> Option<isize> {
    let value = match key.predefined()? {
        MPI_WIN_BASE => return Some(win.core.base as isize),
        MPI_WIN_SIZE => return Some(seen_from(language, &win.size, win.size)),
        MPI_WIN_DISP_UNIT => &win.unit,
        MPI_WIN_CREATE_FLAVOR => &win.flavor,
        MPI_WIN_MODEL => program::MPI_WIN_UNIFIED.place(),
        _ => return None,
    };
    Some(seen_from(language, value, *value as isize))
}
