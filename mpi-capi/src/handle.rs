//! Tables that give objects their handles. Looking one up takes no lock and counts no reference.

use crate::abi::*;
use crate::checks::leaks;
use crate::error::{Failure, Result, fail};
use mpi_core::ErrorClass;
use mpi_runtime::Mutex;
use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

const CHUNK: usize = 1 << 13;

/// What a table holds.
pub trait Object: Send + Sync + Sized + 'static {
    type Handle: Handle;
    const NOUN: &str;
    /// Raised for a bad handle.
    const CLASS: ErrorClass;

    /// Called when one of them is first needed.
    fn predefined() -> Vec<(Self::Handle, Self)> {
        Vec::new()
    }

    /// Why the predefined ones cannot be used now, if they cannot.
    #[inline(always)]
    fn predefined_are_barred() -> Option<&'static str> {
        None
    }
}

type Chunk<T> = Box<[AtomicPtr<T>]>;

pub struct Table<T: Object> {
    predefined: LazyLock<Predefined<T>>,
    /// Each slot is null or owns one count of an `Arc`.
    chunks: OnceLock<Box<[OnceLock<Chunk<T>>]>>,
    slots: Mutex<Slots>,
}

struct Predefined<T: Object> {
    objects: Vec<(T::Handle, Arc<T>)>,
    /// Where the search starts, by a handle's low byte.
    first: [u8; 256],
}

impl<T: Object> Predefined<T> {
    fn new() -> Self {
        let objects: Vec<_> =
            T::predefined().into_iter().map(|(at, it)| (at, Arc::new(it))).collect();
        let mut first = [0; 256];
        for (index, (handle, _)) in objects.iter().enumerate().rev() {
            first[usize::from(handle.low_byte())] = index.try_into().unwrap_or(u8::MAX);
        }
        Self { objects, first }
    }
}

struct Slots {
    ever_used: u32,
    /// Oldest first, so that a freed handle stays invalid for as long as it can.
    free: VecDeque<u32>,
}

impl<T: Object> Table<T> {
    pub const fn new() -> Self {
        Self {
            predefined: LazyLock::new(Predefined::new),
            chunks: OnceLock::new(),
            slots: Mutex::new(Slots { ever_used: 0, free: VecDeque::new() }),
        }
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&AtomicPtr<T>> {
        self.chunks.get()?.get(index as usize / CHUNK)?.get()?.get(index as usize % CHUNK)
    }

    #[inline(always)]
    fn find_predefined(&self, handle: T::Handle) -> Option<&Arc<T>> {
        T::predefined_are_barred().is_none().then_some(())?;
        let Predefined { objects, first } = &*self.predefined;
        let from = usize::from(first[usize::from(handle.low_byte())]);
        objects.get(from..)?.iter().find(|(at, _)| *at == handle).map(|(_, object)| object)
    }

    #[inline(always)]
    pub fn find(&self, handle: T::Handle) -> Option<&T> {
        let Some(index) = handle.slot() else {
            return self.find_predefined(handle).map(|object| &**object);
        };
        // SAFETY: the slot keeps the object alive until its handle is freed (rule 3).
        unsafe { self.slot(index)?.load(Ordering::Acquire).as_ref() }
    }

    /// The object, for the length of this call. To keep it longer, [`Table::share`] it.
    #[inline(always)]
    pub fn get(&self, handle: T::Handle) -> Result<&T> {
        self.find(handle).ok_or_else(|| Self::invalid(handle))
    }

    pub fn share(&self, handle: T::Handle) -> Result<Arc<T>> {
        let Some(index) = handle.slot() else {
            return self.find_predefined(handle).cloned().ok_or_else(|| Self::invalid(handle));
        };
        let _nobody_removes = self.slots.held();
        let object = self.slot(index).map_or(null_mut(), |slot| slot.load(Ordering::Acquire));
        if object.is_null() {
            return Err(Self::invalid(handle));
        }
        // SAFETY: the slot owns a count of this `Arc`, and keeps it while the lock is held.
        unsafe {
            Arc::increment_strong_count(object);
            Ok(Arc::from_raw(object))
        }
    }

    pub fn insert(&self, object: impl Into<Arc<T>>) -> Result<T::Handle> {
        let mut slots = self.slots.held();
        let index = match slots.free.pop_front() {
            Some(index) => index as usize,
            None if slots.ever_used == SLOTS => {
                return fail!(NoMem, "at most {SLOTS} handles can name a {} at once", T::NOUN);
            }
            None => {
                slots.ever_used += 1;
                slots.ever_used as usize - 1
            }
        };
        let chunks = self.chunks.get_or_init(|| blank(SLOTS as usize / CHUNK));
        let chunk = chunks[index / CHUNK].get_or_init(|| blank(CHUNK));
        chunk[index % CHUNK].store(Arc::into_raw(object.into()).cast_mut(), Ordering::Release);
        drop(slots);
        leaks::note_made(T::NOUN, index);
        Ok(Handle::from_slot(index as u32))
    }

    /// The handle stays, but the program has freed it, or need not.
    pub fn disown(&self, handle: T::Handle) -> T::Handle {
        handle.slot().inspect(|&index| leaks::note_freed(T::NOUN, index as usize));
        handle
    }

    /// Frees the handle. The object lives on while it is shared.
    pub fn remove(&self, handle: T::Handle) -> Result<Arc<T>> {
        self.require_made(handle)?;
        let index = handle.slot().ok_or_else(|| Self::invalid(handle))?;
        let mut slots = self.slots.held();
        let object =
            self.slot(index).map_or(null_mut(), |it| it.swap(null_mut(), Ordering::AcqRel));
        if object.is_null() {
            return Err(Self::invalid(handle));
        }
        self.disown(handle);
        slots.free.push_back(index);
        // SAFETY: the slot owned this count, and no longer does.
        Ok(unsafe { Arc::from_raw(object) })
    }

    /// The object, if [`Table::remove`] would take it.
    pub fn require_made(&self, handle: T::Handle) -> Result<&T> {
        let object = self.get(handle)?;
        if handle.slot().is_none() {
            let message = format!("a predefined {} cannot be freed", T::NOUN);
            return Err(Failure::new(T::CLASS, message));
        }
        Ok(object)
    }

    #[cold]
    #[inline(never)]
    pub fn invalid(handle: T::Handle) -> Failure {
        let noun = T::NOUN;
        let message = if handle == T::Handle::NULL {
            format!("the {noun} is {}", T::Handle::NULL_NAME)
        } else if handle.slot().is_some() {
            format!("the {noun} {handle} has been freed, or was never made")
        } else if let Some(reason) = T::predefined_are_barred() {
            reason.to_owned()
        } else {
            format!("{handle} is not the handle of any {noun}")
        };
        Failure::new(T::CLASS, message)
    }
}

fn blank<T: Default>(len: usize) -> Box<[T]> {
    std::iter::repeat_with(T::default).take(len).collect()
}
