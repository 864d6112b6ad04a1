//! The values that a program caches on communicators, datatypes and windows.

pub mod calls;
mod key;
mod predefined;

use crate::argument::{Language, Word};
use crate::error::Result;
use crate::state::lock;
use key::Key;
use std::sync::{Arc, Mutex};

/// One object's attributes, oldest first. Callbacks run with no lock held, and may call MPI, so
/// the engine must not be held either.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<Arc<Attribute>>>);

/// It has a fixed address, because C reads what Fortran has set through a pointer.
struct Attribute {
    key: Arc<Key>,
    set_in: Language,
    value: isize,
    narrow_value: i32,
}

impl Attribute {
    fn new(key: Arc<Key>, value: isize, set_in: Language) -> Arc<Self> {
        Arc::new(Self { key, set_in, value, narrow_value: value as i32 })
    }

    /// MPI 4.1, section 19.3.7.
    fn seen_from(&self, language: Language) -> isize {
        match (language, self.set_in) {
            (Language::C, Language::Fortran) => &raw const self.value as isize,
            (Language::C, Language::OldFortran) => &raw const self.narrow_value as isize,
            _ => self.value,
        }
    }
}

impl Attributes {
    /// Gives `copy` what the copy callbacks choose of these, which belong to the handle `owner`.
    /// If one fails, `copy` keeps those before it, to be cleared.
    pub fn copy_to(&self, owner: i32, copy: &Self) -> Result {
        let all = lock(&self.0).clone();
        for attribute in all {
            let copied = attribute.key.copy(owner, &attribute)?;
            lock(&copy.0).extend(copied);
        }
        Ok(())
    }

    /// Deletes all, newest first, while the handle `owner` is still valid.
    pub fn clear(&self, owner: i32) -> Result {
        loop {
            let Some(newest) = lock(&self.0).last().cloned() else { return Ok(()) };
            self.delete(owner, &newest.key)?;
        }
    }

    fn find(&self, key: &Arc<Key>) -> Option<Arc<Attribute>> {
        lock(&self.0).iter().find(|it| Arc::ptr_eq(&it.key, key)).cloned()
    }

    fn set(&self, owner: i32, key: Arc<Key>, word: Word) -> Result {
        self.delete(owner, &key)?;
        lock(&self.0).push(Attribute::new(key, word.value, word.language));
        Ok(())
    }

    /// The attribute stays if its callback fails.
    fn delete(&self, owner: i32, key: &Arc<Key>) -> Result {
        if let Some(attribute) = self.find(key) {
            key.delete(owner, &attribute)?;
            lock(&self.0).retain(|it| !Arc::ptr_eq(it, &attribute));
        }
        Ok(())
    }
}
