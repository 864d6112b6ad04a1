//! The lock around the engine, biased to the application's *home* thread: the first to take it.
//!
//! The home thread announces itself with plain stores. Anyone else takes a mutex, raises `wanted`
//! and pays for both sides' fences with one `membarrier`. The rules that make this sound:
//!
//! 1. A guard is made either on the fast path or with the mutex held.
//! 2. Only the home thread writes `home_turns`, and `home` is set once.
//! 3. `wanted` is written only with the mutex held.
//! 4. The home thread stores `home_turns` and then loads `wanted`; others store `wanted` and then
//!    load `home_turns`. With a barrier between on both sides, at least one sees the other.
//! 5. While the mutex is free, `wanted` is raised only if the home thread is known to be outside.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{PoisonError, TryLockError};

use super::sync::{
    AtomicBool, AtomicUsize, Mutex, MutexGuard, TURNS_TO_REGAIN_BIAS, YIELDS_BEFORE_BLOCKING,
    has_heavy_barrier, heavy_barrier, light_barrier, this_thread, yield_now,
};

const NOBODY: usize = 0;

/// The message of the one panic that is the program's fault.
pub const REENTERED: &str = "MPI was called from inside an MPI call";

/// A mutual-exclusion lock that costs one thread no atomic read-modify-write and no fence.
///
/// Once a second application thread uses it, it is an ordinary mutex until the home thread has had
/// it to itself for a while. Where the kernel has no `membarrier` it is always an ordinary mutex.
pub struct BiasedLock<T> {
    home: AtomicUsize,
    /// Counts the home thread's entries and exits on the fast path, so it is odd while inside.
    home_turns: AtomicUsize,
    /// Closes the fast path.
    wanted: AtomicBool,
    /// Counts the application's entries through the mutex.
    mutex_turns: AtomicUsize,
    mutex_holder: AtomicUsize,
    /// Threads that are held up. It is only a hint.
    contenders: AtomicUsize,
    /// Holds how many more turns in a row the home thread needs to regain its bias.
    mutex: Mutex<u32>,
    can_bias: bool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and rules 1 to 5 allow one guard at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// Sole access to the value of a [`BiasedLock`]. It stays on the thread that took it (rule 2).
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// `None` on the fast path.
    /// Boxed, so that the fast path moves one word.
    mutex: Option<Box<HeldMutex<'a>>>,
    not_send: PhantomData<*mut T>,
}

struct HeldMutex<'a> {
    _held: MutexGuard<'a, u32>,
    reopen_fast_path: bool,
}

impl<T> BiasedLock<T> {
    pub fn new(value: T) -> Self {
        Self::with_bias(value, has_heavy_barrier())
    }

    pub(crate) fn with_bias(value: T, can_bias: bool) -> Self {
        Self {
            home: AtomicUsize::new(NOBODY),
            home_turns: AtomicUsize::new(0),
            wanted: AtomicBool::new(true),
            mutex_turns: AtomicUsize::new(0),
            mutex_holder: AtomicUsize::new(NOBODY),
            contenders: AtomicUsize::new(0),
            mutex: Mutex::new(1),
            can_bias,
            value: UnsafeCell::new(value),
        }
    }

    /// Takes the lock for an application thread.
    ///
    /// # Panics
    /// If this thread holds it already.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.guard(if self.enter_by_bias() { None } else { Some(self.lock_mutex()) })
    }

    /// Runs `work` only if the lock costs nothing. A panic leaves it locked.
    #[inline(always)]
    pub fn with_bias_alone<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        if !self.enter_by_bias() {
            return None;
        }
        // With nothing to run on a panic, nothing need be kept in memory for that.
        let mut guard = ManuallyDrop::new(self.guard(None));
        let Some(outcome) = work(&mut guard) else {
            self.leave_in_vain();
            return None;
        };
        self.leave_by_bias();
        Some(outcome)
    }

    /// A way out of its own, so that after a success nothing is kept for another attempt.
    #[cold]
    #[inline(never)]
    fn leave_in_vain(&self) {
        self.leave_by_bias();
    }

    #[inline(always)]
    fn leave_by_bias(&self) {
        self.home_turns.store(self.home_turns.load(Relaxed).wrapping_add(1), Release);
    }

    #[inline(always)]
    fn enter_by_bias(&self) -> bool {
        if self.home.load(Relaxed) != this_thread() {
            return false;
        }
        let turns = self.home_turns.load(Relaxed);
        if is_inside(turns) {
            return false;
        }
        self.home_turns.store(turns.wrapping_add(1), Release);
        light_barrier();
        let is_open = !self.wanted.load(Acquire);
        if !is_open {
            self.home_turns.store(turns.wrapping_add(2), Release);
        }
        is_open
    }

    /// Runs `work` with the lock, and allocates nothing: the caller may be inside `malloc`.
    pub fn without_allocating<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if self.enter_by_bias() {
            return work(&mut self.guard(None));
        }
        let held = self.hold_mutex();
        // SAFETY: the mutex is held as for a guard (rule 1).
        let outcome = work(unsafe { &mut *self.value.get() });
        self.release_mutex(&held);
        outcome
    }

    #[cold]
    fn lock_mutex(&self) -> Box<HeldMutex<'_>> {
        Box::new(self.hold_mutex())
    }

    #[inline]
    fn hold_mutex(&self) -> HeldMutex<'_> {
        assert!(!self.is_held_by_this_thread(), "{REENTERED}");
        let me = this_thread();
        let mut turns_left = self.try_mutex().unwrap_or_else(|| {
            // A holder soon lets go, and a thread that had gone to sleep would miss that.
            self.contend(|| {
                let soon = (0..YIELDS_BEFORE_BLOCKING).find_map(|_| {
                    yield_now();
                    self.try_mutex()
                });
                soon.unwrap_or_else(|| self.mutex.lock().unwrap_or_else(PoisonError::into_inner))
            })
        });
        self.mutex_holder.store(me, Relaxed);
        self.mutex_turns.store(self.mutex_turns.load(Relaxed).wrapping_add(1), Relaxed);
        if self.can_bias && self.home.load(Relaxed) == NOBODY {
            self.home.store(me, Relaxed);
        }
        if self.home.load(Relaxed) == me {
            *turns_left = turns_left.saturating_sub(1);
        } else {
            *turns_left = TURNS_TO_REGAIN_BIAS;
            if !self.wanted.load(Relaxed) {
                self.close_fast_path(|| true);
            }
        }
        HeldMutex { reopen_fast_path: *turns_left == 0, _held: turns_left }
    }

    /// Takes the lock for the progress thread if it is free, and leaves the bias as it was.
    ///
    /// On the home thread itself, as in the simulator, this makes no system call.
    pub fn try_borrow(&self) -> Option<Guard<'_, T>> {
        if is_inside(self.home_turns.load(Relaxed)) {
            return None;
        }
        self.borrow_bias(self.try_mutex()?, || false)
    }

    /// As [`Self::try_borrow`], but it waits while it is `patient`.
    pub fn borrow_while(&self, mut patient: impl FnMut() -> bool) -> Option<Guard<'_, T>> {
        let held = self.contend(|| {
            loop {
                match self.try_mutex() {
                    None if patient() => yield_now(),
                    held => return held,
                }
            }
        });
        self.borrow_bias(held?, patient)
    }

    fn borrow_bias<'a>(
        &'a self,
        held: MutexGuard<'a, u32>,
        patient: impl FnMut() -> bool,
    ) -> Option<Guard<'a, T>> {
        let was_open = !self.wanted.load(Relaxed);
        if was_open && !self.close_fast_path(patient) {
            return None;
        }
        self.mutex_holder.store(this_thread(), Relaxed);
        Some(self.guard(Some(Box::new(HeldMutex { _held: held, reopen_fast_path: was_open }))))
    }

    /// Needs the mutex. Opens the path again and returns false if the home thread stays inside.
    fn close_fast_path(&self, mut patient: impl FnMut() -> bool) -> bool {
        self.wanted.store(true, Relaxed);
        if self.home.load(Relaxed) != this_thread() {
            heavy_barrier();
        }
        while is_inside(self.home_turns.load(Acquire)) {
            if !patient() {
                self.wanted.store(false, Release);
                return false;
            }
            self.contend(yield_now);
        }
        true
    }

    fn try_mutex(&self) -> Option<MutexGuard<'_, u32>> {
        match self.mutex.try_lock() {
            Ok(held) => Some(held),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn contend<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.contenders.fetch_add(1, Relaxed);
        let outcome = wait();
        self.contenders.fetch_sub(1, Relaxed);
        outcome
    }

    /// Whether another thread waits for the lock, so that a holder who only spins should let go.
    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    /// A number that changes whenever the application takes the lock. By watching it the progress
    /// thread learns, without touching the lock, whether the application makes progress by itself.
    pub fn application_turns(&self) -> usize {
        self.home_turns.load(Relaxed).wrapping_add(self.mutex_turns.load(Relaxed))
    }

    /// Whether [`lock`](Self::lock) would panic, as it would inside a user's callback.
    pub fn is_held_by_this_thread(&self) -> bool {
        let me = this_thread();
        self.mutex_holder.load(Relaxed) == me
            || (self.home.load(Relaxed) == me && is_inside(self.home_turns.load(Relaxed)))
    }

    #[inline(always)]
    fn guard<'a>(&'a self, mutex: Option<Box<HeldMutex<'a>>>) -> Guard<'a, T> {
        Guard { lock: self, mutex, not_send: PhantomData }
    }

    #[cold]
    #[inline(never)]
    fn unlock_mutex(&self, held: Box<HeldMutex<'_>>) {
        self.release_mutex(&held);
    }

    #[inline]
    fn release_mutex(&self, held: &HeldMutex<'_>) {
        self.mutex_holder.store(NOBODY, Relaxed);
        if held.reopen_fast_path {
            self.wanted.store(false, Release);
        }
    }
}

#[inline(always)]
fn is_inside(home_turns: usize) -> bool {
    home_turns & 1 == 1
}

impl<T> Guard<'_, T> {
    /// Whether it was had, and will be given up, without the mutex.
    #[inline(always)]
    pub fn is_by_bias(&self) -> bool {
        self.mutex.is_none()
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.mutex.take() {
            Some(held) => self.lock.unlock_mutex(held),
            None => self.lock.leave_by_bias(),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard (rules 1 to 5).
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard (rules 1 to 5), and it is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}
