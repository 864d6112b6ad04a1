//! A window's memory must outlive the window (MPI 4.1, section 12.2.5).

use super::stack::{self, ReturnAddress};
use super::threads::this_thread;
use super::{CALL, are_on, at, erroneous, flag, site, warning};
use crate::abi::WinHandle;
use mpi_core::report::{Check, count};
use mpi_runtime::Mutex;
use mpi_runtime::images::Image;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Each call looks at no more of those on a stack than this.
const MOST_ON_STACKS: usize = 16;

static HAS_ANY: AtomicBool = AtomicBool::new(false);
static EXPOSED: Mutex<Exposed> =
    Mutex::new(Exposed { all: BTreeMap::new(), in_frames: Vec::new() });

/// An address, and the window that it is given to.
type Key = (usize, u32);

struct Exposed {
    all: BTreeMap<Key, Memory>,
    /// With the thread, and what stays on its stack until the frame returns.
    in_frames: Vec<(Key, libc::pthread_t, ReturnAddress)>,
}

#[derive(Clone, Copy)]
struct Memory {
    size: usize,
    call: &'static str,
    site: u64,
}

fn key(start: usize, win: WinHandle) -> Key {
    (start, crate::abi::Handle::slot(win).unwrap_or(0))
}

pub fn note_exposed(win: WinHandle, start: usize, size: usize) {
    if !are_on() || size == 0 {
        return;
    }
    let (key, memory) = (key(start, win), Memory { size, call: CALL.get(), site: site() });
    let frames = if stack::may_hold(key.0) { stack::frames(&Image::all()) } else { Vec::new() };
    let owner = frames.iter().position(|it| (it.stack_pointer..it.end).contains(&key.0));
    let mark = owner.and_then(|at| frames.get(at + 1)?.return_address());
    let mut exposed = EXPOSED.held();
    exposed.all.insert(key, memory);
    exposed.in_frames.extend(mark.map(|mark| (key, this_thread(), mark)));
    HAS_ANY.store(true, Relaxed);
}

/// With no `start`, for all the window's memory.
pub fn note_withdrawn(win: WinHandle, start: Option<*mut u8>) {
    if HAS_ANY.load(Relaxed) {
        let (key, Exposed { all, in_frames }) =
            (key(start.map_or(0, |it| it.addr()), win), &mut *EXPOSED.held());
        match start {
            Some(_) => drop(all.remove(&key)),
            None => all.retain(|other, _| other.1 != key.1),
        }
        in_frames.retain(|(key, ..)| all.contains_key(key));
    }
}

pub(super) fn check_freed(block: Range<usize>, function: &str) {
    if !HAS_ANY.load(Relaxed) || !are_on() {
        return;
    }
    let mut exposed = EXPOSED.held();
    let found = exposed.all.range((block.start, 0)..(block.end, 0)).next().map(|(&key, _)| key);
    let Some(memory) = found.and_then(|key| exposed.all.remove(&key)) else { return };
    drop(exposed);
    report("frees memory that a window still exposes", function, memory);
}

pub(super) fn check_frames() {
    if !HAS_ANY.load(Relaxed) {
        return;
    }
    let mut exposed = EXPOSED.held();
    let has_returned = |&(_, thread, mark): &(Key, libc::pthread_t, ReturnAddress)| {
        // SAFETY: it was a frame's, on this thread's stack.
        thread == this_thread() && unsafe { stack::word_at(mark.slot) } != mark.value
    };
    let Some(at) = exposed.in_frames.iter().take(MOST_ON_STACKS).position(has_returned) else {
        return;
    };
    let (key, ..) = exposed.in_frames.remove(at);
    let Some(memory) = exposed.all.remove(&key) else { return };
    drop(exposed);
    report("has a window on a variable of a function that has returned", CALL.get(), memory);
}

fn report(deed: &str, now: &str, Memory { size, call, site: made }: Memory) {
    // MPI only advises to detach first.
    let (report, advice) = match call.starts_with("MPI_Win_attach") {
        true => (warning(deed.to_owned()), "Detach the memory first."),
        false => (erroneous(deed.to_owned()), "The memory must last until MPI_Win_free returns."),
    };
    let (site, size) = (site(), count(size as u64, "byte"));
    let report = report.evidence(at(format!("{call}({size})"), made)).evidence(at(now, site));
    flag(Check::WindowMemory, &[site, made], report.advice(advice));
}
