//! Datatypes that are still needed after the program has freed them.

use super::{Origin, TABLE, Type};
use crate::error::Result;
use mpi_core::Datatype;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A datatype, and the handle that it had.
#[derive(Clone)]
pub struct Kept {
    handle: i32,
    object: Arc<Type>,
}

impl Kept {
    pub fn new(handle: i32) -> Result<Self> {
        Ok(Self { handle, object: TABLE.share(handle)? })
    }

    pub fn core(&self) -> &Datatype {
        &self.object.core
    }

    /// A handle for the program, which it must free unless the type is predefined.
    pub(super) fn give(&self) -> Result<i32> {
        let Type { core, origin, is_committed, .. } = &*self.object;
        match origin {
            Origin::Named | Origin::Precision { .. } => Ok(self.handle),
            Origin::Constructed { .. } => {
                TABLE.insert(Type::new(core.clone(), origin.clone(), is_committed.load(Relaxed)))
            }
        }
    }

    /// Calls `work` with the type's own handle, or with a stand-in if that has been freed.
    pub fn with_handle(&self, work: impl FnOnce(i32)) {
        if TABLE.find(self.handle).is_some_and(|it| std::ptr::eq(it, &*self.object)) {
            return work(self.handle);
        }
        let stand_in = TABLE.insert(self.object.clone());
        work(*stand_in.as_ref().unwrap_or(&self.handle));
        drop(stand_in.and_then(|handle| TABLE.remove(handle)));
    }
}
