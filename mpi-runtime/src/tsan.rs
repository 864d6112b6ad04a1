//! Keeps ThreadSanitizer from taking Keel's own work for races.
//!
//! It sees Keel's calls to `malloc`, `memcpy` and the like, but not the atomics that order them. So
//! each [`Mutex`] tells it of its order, and Keel's own threads are hidden from it.

use crate::images::function;
use std::ffi::{c_char, c_int, c_void};
use std::ops::{Deref, DerefMut};
use std::sync::{self, LazyLock, LockResult, PoisonError, TryLockError, TryLockResult};

type Annotation = unsafe extern "C" fn(*const c_void);
type Ignore = unsafe extern "C" fn(file: *const c_char, line: c_int);

struct Interface {
    acquire: Annotation,
    release: Annotation,
    hide: Ignore,
    show: Ignore,
}

static INTERFACE: LazyLock<Option<Interface>> = LazyLock::new(|| {
    // SAFETY: the types are those of `tsan_interface.h` and of the dynamic annotations.
    unsafe {
        Some(Interface {
            acquire: function(c"__tsan_acquire")?,
            release: function(c"__tsan_release")?,
            hide: function(c"AnnotateIgnoreWritesBegin")?,
            show: function(c"AnnotateIgnoreWritesEnd")?,
        })
    }
});

pub(crate) fn is_present() -> bool {
    INTERFACE.is_some()
}

/// Runs `work` with this thread's reads and writes hidden.
pub fn hidden<T>(work: impl FnOnce() -> T) -> T {
    struct Show(Ignore);
    impl Drop for Show {
        fn drop(&mut self) {
            // SAFETY: the name of the file is a C string.
            unsafe { self.0(c"".as_ptr(), 0) };
        }
    }
    let _show = INTERFACE.as_ref().map(|tsan| {
        // SAFETY: as above.
        unsafe { (tsan.hide)(c"".as_ptr(), 0) };
        Show(tsan.show)
    });
    work()
}

fn tell<T>(value: &T, annotation: impl FnOnce(&Interface) -> Annotation) {
    if let Some(tsan) = &*INTERFACE {
        // SAFETY: the address is only a name for the lock.
        unsafe { annotation(tsan)(std::ptr::from_ref(value).cast()) };
    }
}

/// The standard library's, which ThreadSanitizer can see.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

pub struct MutexGuard<'a, T>(sync::MutexGuard<'a, T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// It is never poisoned: a panic ends the job.
    pub fn held(&self) -> MutexGuard<'_, T> {
        MutexGuard::new(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The same in loom's form, for the code that loom checks.
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        Ok(self.held())
    }

    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(held) => Ok(MutexGuard::new(held)),
            Err(TryLockError::Poisoned(held)) => Ok(MutexGuard::new(held.into_inner())),
            Err(TryLockError::WouldBlock) => Err(TryLockError::WouldBlock),
        }
    }
}

impl<'a, T> MutexGuard<'a, T> {
    fn new(held: sync::MutexGuard<'a, T>) -> Self {
        tell(&*held, |tsan| tsan.acquire);
        Self(held)
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        tell(&*self.0, |tsan| tsan.release);
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
