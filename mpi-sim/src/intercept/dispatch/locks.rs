//! Hooks on library functions that make no system call. A lock that is free is such a one, and yet
//! it is where the order of threads is decided.

use super::{CONTROL, Interceptor};
use crate::intercept::NO_CALL;
use mpi_runtime::images::Image;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// None of them takes more than three words.
type Function = extern "C-unwind" fn(usize, usize, usize) -> usize;

macro_rules! points {
    ($($place:literal $name:literal)*) => { [$(($name, point::<$place> as Function)),*] };
}

/// Another thread may run before each of these.
const POINTS: [(&CStr, Function); 20] = points!(
    0 c"pthread_mutex_lock" 1 c"pthread_mutex_trylock" 2 c"pthread_mutex_timedlock"
    3 c"pthread_rwlock_rdlock" 4 c"pthread_rwlock_wrlock" 5 c"pthread_spin_lock"
    6 c"pthread_cond_wait" 7 c"pthread_cond_signal" 8 c"pthread_cond_broadcast"
    9 c"sem_wait" 10 c"sem_trywait" 11 c"sem_post" 12 c"mtx_lock"
    13 c"omp_set_lock" 14 c"GOMP_critical_start" 15 c"GOMP_critical_name_start"
    16 c"GOMP_atomic_start" 17 c"GOMP_single_start"
    18 c"GOMP_loop_dynamic_next" 19 c"GOMP_loop_nonmonotonic_dynamic_next"
);
/// `std::random_device` asks the processor, if that has a generator.
const RANDOM_DEVICE: (&CStr, Function) = (c"_ZNSt13random_device9_M_getvalEv", random_device);

/// The functions' own addresses, in the order of [`all`].
static REAL: [AtomicUsize; POINTS.len() + 1] = [const { AtomicUsize::new(0) }; POINTS.len() + 1];

fn all() -> impl Iterator<Item = ((&'static CStr, Function), &'static AtomicUsize)> {
    POINTS.into_iter().chain([RANDOM_DEVICE]).zip(&REAL)
}

pub(super) fn resolve() {
    for ((name, _), real) in all().filter(|(_, real)| real.load(Relaxed) == 0) {
        real.store(mpi_runtime::images::address_of(name).unwrap_or(0), Relaxed);
    }
}

pub(super) fn hook(image: &Image, with_points: bool) {
    let wanted = || all().skip(if with_points { 0 } else { POINTS.len() });
    let wanted = || wanted().map(|(it, real)| (it, real.load(Relaxed))).filter(|it| it.1 != 0);
    if wanted().next().is_some() {
        image.redirect(|name| {
            let ((_, hook), real) = wanted().find(|((it, _), _)| it.to_bytes() == name)?;
            Some((real, hook as usize))
        });
    }
}

/// The id must stay real, since the kernel and other processes know it.
pub(super) fn hook_process_id(executable: &Image) {
    extern "C" fn getpid() -> libc::pid_t {
        for_program(|| CONTROL.entropy.knows_its_id.set(true));
        super::kernel::process_id() as libc::pid_t
    }
    let addresses = (libc::getpid as *const () as usize, getpid as *const () as usize);
    executable.redirect(|name| (name == b"getpid").then_some(addresses));
}

/// Runs `work`, unless Keel itself has made the call.
pub(super) fn for_program<T>(work: impl FnOnce() -> T) -> Option<T> {
    if !CONTROL.set_trapping(false) {
        return None;
    }
    let result = CONTROL.bracketed(NO_CALL, [0; 6], || (!CONTROL.is_keels()).then(work));
    CONTROL.set_trapping(true);
    result
}

fn real(place: usize) -> Function {
    // SAFETY: a hook is only installed for a function that has been found.
    unsafe { std::mem::transmute(REAL[place].load(Relaxed)) }
}

extern "C-unwind" fn point<const PLACE: usize>(first: usize, second: usize, third: usize) -> usize {
    for_program(|| CONTROL.point(false));
    real(PLACE)(first, second, third)
}

extern "C-unwind" fn random_device(this: usize, _: usize, _: usize) -> usize {
    let word = for_program(|| CONTROL.random_word() as u32 as usize);
    word.unwrap_or_else(|| real(POINTS.len())(this, 0, 0))
}
