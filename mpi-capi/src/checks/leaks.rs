//! Handles that the program makes and never frees.

use super::{CALL, are_on, at, flag, site, warning};
use mpi_core::report::{Check, count};
use mpi_runtime::Mutex;
use std::collections::BTreeMap;

/// A rank tells of no more places than this.
const MOST_TOLD: usize = 16;

/// The call that made a handle, and its site.
type Origin = (&'static str, u64);

/// By their noun and number.
static HELD: Mutex<BTreeMap<(&str, usize), Origin>> = Mutex::new(BTreeMap::new());

/// `number` tells it from all others with this `noun`.
#[inline]
pub fn note_made(noun: &'static str, number: usize) {
    if are_on() {
        // These may be called at any time, so their names are not noted.
        let call = if noun == "info object" { "an info call" } else { CALL.get() };
        let site = site();
        HELD.held().insert((noun, number), (call, site));
    }
}

/// The program has freed it, or need not.
#[inline]
pub fn note_freed(noun: &'static str, number: usize) {
    if are_on() {
        HELD.held().remove(&(noun, number));
    }
}

pub(super) fn report() {
    let mut leaks = BTreeMap::<_, u64>::new();
    for ((noun, _), (call, site)) in std::mem::take(&mut *HELD.held()) {
        *leaks.entry((site, noun, call)).or_default() += 1;
    }
    for ((site, noun, call), leaked) in leaks.into_iter().take(MOST_TOLD) {
        let report = warning(format!("never freed {}", count(leaked, noun)));
        flag(Check::LeakedHandle, &[site], report.evidence(at(call, site)));
    }
}
