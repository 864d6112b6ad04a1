//! What the lock and the alarm are built from. `tests/loom` puts loom's versions in this module's
//! place, so that the models check the code that ships.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::atomic::{Ordering, compiler_fence};

pub(crate) use std::thread::yield_now;

pub(crate) use crate::tsan::{Mutex, MutexGuard};
use fabric_trait::descriptor::{are_intact, relocate};
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustix::thread::MembarrierCommand::{PrivateExpedited, RegisterPrivateExpedited};
use rustix::thread::membarrier;

/// How many times in a row the home thread takes a shared lock before it gets its bias back.
/// Taking the bias away costs microseconds, which this many cheap turns repay.
pub(crate) const TURNS_TO_REGAIN_BIAS: u32 = 1024;

pub(crate) const YIELDS_BEFORE_BLOCKING: u32 = 32;

/// A non-zero number that no other living thread has.
#[inline(always)]
pub(crate) fn this_thread() -> usize {
    let thread: usize;
    // A `thread_local!` would cost a call to `__tls_get_addr` in a shared library.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ELF TLS ABI keeps the thread control block's own address at fs:0.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: `pthread_self` has no preconditions.
    unsafe {
        thread = libc::pthread_self() as usize;
    }
    thread
}

/// Whether [`heavy_barrier`] can be used. Only the first call in a process asks the kernel, and
/// that is quickest while the process has one thread.
pub(crate) fn has_heavy_barrier() -> bool {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    *REGISTERED.get_or_init(|| {
        !crate::tsan::is_present()
            && membarrier(RegisterPrivateExpedited).is_ok()
            && membarrier(PrivateExpedited).is_ok()
    })
}

/// Costs nothing, and acts as a full fence against another thread's [`heavy_barrier`].
#[inline(always)]
pub(crate) fn light_barrier() {
    compiler_fence(Ordering::SeqCst);
}

/// Makes every running thread of this process pass a full fence.
pub(crate) fn heavy_barrier() {
    // Once registered, the call fails only while the kernel is short of memory. But gVisor forgets
    // the registration at a fork.
    let passed = (0..1_000_000).any(|_| {
        membarrier(PrivateExpedited)
            .inspect_err(|_| _ = membarrier(RegisterPrivateExpedited))
            .is_ok()
    });
    assert!(passed, "membarrier worked at start-up, and now fails");
}

/// Readable from when it is rung until it is silenced.
pub(crate) struct Bell(pub File);

impl Bell {
    pub fn new() -> Option<Self> {
        let counter = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
        relocate(OwnedFd::from(counter).into()).ok().map(Self)
    }

    pub fn ring(&self) {
        // Writing fails only when the count is full, and then the bell is ringing.
        let _ = are_intact().then(|| (&self.0).write(&1u64.to_ne_bytes()));
    }

    pub fn silence(&self) {
        let _ = are_intact().then(|| (&self.0).read(&mut [0; 8]));
    }
}
