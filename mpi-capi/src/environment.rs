//! Versions, names, the clock, and memory from MPI.

use crate::abi::*;
use crate::argument::{Address, TextOut, natural};
use crate::error::{Result, fail};
use crate::state::{process, started};
use crate::{checks, info};
use mpi_core::ErrorClass;
use mpi_runtime::Mutex;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const CACHE_LINE: usize = 64;
const MEMORY: &str = "memory block";

/// The first call of `MPI_Wtime` before `MPI_Init`, and how long before that was.
static EARLY_CLOCK: OnceLock<Instant> = OnceLock::new();
static HEAD_START: OnceLock<Duration> = OnceLock::new();
/// What `MPI_Alloc_mem` has given out.
static ALLOCATED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

pub fn get_version(version: &Cell<i32>, subversion: &Cell<i32>) -> Result {
    version.set(program::MPI_VERSION.get());
    subversion.set(program::MPI_SUBVERSION.get());
    Ok(())
}

pub fn get_library_version(version: TextOut, len: &Cell<i32>) -> Result {
    let text = concat!("Keel ", env!("CARGO_PKG_VERSION"));
    version.set(text, program::MPI_MAX_LIBRARY_VERSION_STRING.get()).map(|stored| len.set(stored))
}

/// The process keeps its host's name as text, which has lost any bytes that are not UTF-8.
pub fn host_name() -> Vec<u8> {
    let (text, mut own) = (process().host().name(), [0u8; 256]);
    // SAFETY: it writes no more than it is told, which leaves the last byte 0.
    unsafe { libc::gethostname(own.as_mut_ptr().cast(), own.len() - 1) };
    let own = own.split(|&byte| byte == 0).next().unwrap_or_default();
    if String::from_utf8_lossy(own) == text { own.to_vec() } else { text.into_bytes() }
}

pub fn get_processor_name(name: TextOut, len: &Cell<i32>) -> Result {
    name.set(host_name(), program::MPI_MAX_PROCESSOR_NAME.get()).map(|stored| len.set(stored))
}

/// The process's own clock takes over, which in the simulator is virtual.
pub fn hand_over_clock() {
    EARLY_CLOCK.get().map(|first| HEAD_START.get_or_init(|| first.elapsed()));
}

pub fn wtime() -> f64 {
    let Some(process) = started() else {
        return EARLY_CLOCK.get_or_init(Instant::now).elapsed().as_secs_f64();
    };
    process.now().0 as f64 * wtick() + HEAD_START.get().map_or(0.0, Duration::as_secs_f64)
}

pub fn wtick() -> f64 {
    1e-9
}

/// It exists for profiling libraries to replace.
pub fn pcontrol(_level: i32) -> Result {
    Ok(())
}

pub fn alloc_mem(size: i64, info: InfoHandle, base: &Cell<usize>) -> Result {
    let size = natural(size, ErrorClass::Arg, "size")?;
    let hints = info::hints(info)?;
    let asked = hints.iter().find(|(key, _)| key == b"mpi_minimum_memory_alignment");
    let asked =
        asked.and_then(|(_, value)| str::from_utf8(value).ok()?.trim().parse::<usize>().ok());
    let alignment = asked.filter(|it| it.is_power_of_two()).unwrap_or(0).max(CACHE_LINE);
    let mut start = std::ptr::null_mut();
    // SAFETY: it only stores an address.
    if unsafe { libc::posix_memalign(&mut start, alignment, size.max(1)) } != 0 {
        return fail!(NoMem, "{size} bytes cannot be allocated");
    }
    ALLOCATED.held().insert(start as usize);
    checks::note_allocated(start as usize, size);
    checks::leaks::note_made(MEMORY, start as usize);
    base.set(start as usize);
    Ok(())
}

pub fn free_mem(base: Address) -> Result {
    let start = base.pointer();
    if !start.is_null() && !ALLOCATED.held().remove(&start.addr()) {
        return fail!(Base, "{start:p} did not come from MPI_Alloc_mem, or has been freed");
    }
    checks::note_freed(start.addr(), "MPI_Free_mem");
    checks::leaks::note_freed(MEMORY, start.addr());
    // SAFETY: it is null, or came from `posix_memalign` and has not been freed.
    unsafe { libc::free(start.cast()) };
    Ok(())
}
