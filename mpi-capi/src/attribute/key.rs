//! Attribute keys and their callbacks.

use super::Attribute;
use crate::abi::*;
use crate::argument::{Callback, Language, Untyped, Word};
use crate::error::{Failure, Result, fail};
use crate::handle::{Object, Table};
use mpi_core::ErrorClass;
use mpi_runtime::Mutex;
use std::mem::transmute;
use std::sync::{Arc, OnceLock, Weak};

type CCopy = unsafe extern "C-unwind" fn(usize, usize, isize, isize, Wide, Int) -> i32;
type CDelete = unsafe extern "C-unwind" fn(usize, usize, isize, isize) -> i32;
type Int = *mut i32;
/// On these little-endian machines it serves for MPI-1's narrow integers too.
type Wide = *mut isize;
type FortranCopy = unsafe extern "C-unwind" fn(Int, Int, Wide, Wide, Wide, Int, Int);
type FortranDelete = unsafe extern "C-unwind" fn(Int, Int, Wide, Wide, Int);

const _: () = assert!(cfg!(target_endian = "little"));

static TABLE: Table<Entry> = Table::new();

/// A key's handle outlives the program's hold on it for as long as an attribute has the key,
/// since callbacks are given it and may use it.
struct Entry {
    key: Weak<Key>,
    held: Mutex<Option<Arc<Key>>>,
}

impl Object for Entry {
    type Handle = KeyHandle;
    const NOUN: &str = "attribute key";
    const CLASS: ErrorClass = ErrorClass::Keyval;
}

pub(super) struct Key {
    handle: OnceLock<KeyHandle>,
    /// The noun of the objects that it is for.
    kind: &'static str,
    copy: Callback,
    delete: Callback,
    extra: Word,
}

impl Drop for Key {
    fn drop(&mut self) {
        drop(self.handle.get().map(|&handle| TABLE.remove(handle)));
    }
}

impl Key {
    pub fn create(
        kind: &'static str,
        copy: Callback,
        delete: Callback,
        extra: Word,
    ) -> Result<KeyHandle> {
        let key = Arc::new(Self { handle: OnceLock::new(), kind, copy, delete, extra });
        let held = Mutex::new(Some(key.clone()));
        let handle = TABLE.insert(Entry { key: Arc::downgrade(&key), held })?;
        Ok(*key.handle.get_or_init(|| handle))
    }

    pub fn get(kind: &str, handle: KeyHandle) -> Result<Arc<Self>> {
        if handle.predefined().is_some() {
            return fail!(Keyval, "this is not allowed with a predefined attribute key");
        }
        let key = TABLE.share(handle)?.key.upgrade();
        let key = key.ok_or_else(|| Table::<Entry>::invalid(handle))?;
        if key.kind != kind {
            return fail!(Keyval, "the attribute key is for a {}, not a {kind}", key.kind);
        }
        Ok(key)
    }

    /// Libraries free a key in its own delete function, once for each attribute that has it.
    pub fn free(kind: &str, handle: KeyHandle) -> Result {
        let _alive_until_unlocked = Self::get(kind, handle)?;
        TABLE.get(handle)?.held.held().take();
        TABLE.disown(handle);
        Ok(())
    }

    fn handle(&self) -> KeyHandle {
        self.handle.get().copied().unwrap_or(MPI_KEYVAL_INVALID)
    }

    pub fn copy<H: Handle>(&self, owner: H, old: &Attribute) -> Result<Option<Arc<Attribute>>> {
        let Some(copy) = self.copy else { return Ok(None) };
        let Word { value: mut extra, language, .. } = self.extra;
        let (owner, key) = (owner.for_callback(copy), self.handle().for_callback(copy));
        let mut value = old.seen_from(language);
        let (mut new, mut flag, mut code) = (0, 0, 0);
        // SAFETY: rule 2.
        unsafe {
            if language == Language::C {
                code = transmute::<Untyped, CCopy>(copy)(
                    owner, key, extra, value, &mut new, &mut flag,
                );
            } else {
                let copy = transmute::<Untyped, FortranCopy>(copy);
                let (owner, key) = (&mut (owner as i32), &mut (key as i32));
                copy(owner, key, &mut extra, &mut value, &mut new, &mut flag, &mut code);
            }
        }
        Failure::check_callback(code, "an attribute's copy function")?;
        let new = if language == Language::OldFortran { new as i32 as isize } else { new };
        // An exact copy must not point into the old attribute, which may go first.
        let (new, set_in) = if new == value { (old.value, old.set_in) } else { (new, language) };
        Ok((flag != 0).then(|| Attribute::new(old.key.clone(), new, set_in)))
    }

    pub fn delete<H: Handle>(&self, owner: H, attribute: &Attribute) -> Result {
        let Some(delete) = self.delete else { return Ok(()) };
        let Word { value: mut extra, language, .. } = self.extra;
        let (owner, key) = (owner.for_callback(delete), self.handle().for_callback(delete));
        let (mut value, mut code) = (attribute.seen_from(language), 0);
        // SAFETY: rule 2.
        unsafe {
            if language == Language::C {
                code = transmute::<Untyped, CDelete>(delete)(owner, key, value, extra);
            } else {
                let delete = transmute::<Untyped, FortranDelete>(delete);
                let (owner, key) = (&mut (owner as i32), &mut (key as i32));
                delete(owner, key, &mut value, &mut extra, &mut code);
            }
        }
        Failure::check_callback(code, "an attribute's delete function")
    }
}
