//! Datatypes that are still needed after the program has freed them.

use super::{Origin, TABLE, Type};
use crate::abi::*;
use crate::argument::Width;
use crate::error::Result;
use mpi_core::{Datatype, Recipe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A datatype, and the handle that it had.
#[derive(Clone)]
pub struct Retained {
    handle: TypeHandle,
    object: Arc<Type>,
}

impl Retained {
    pub fn new(handle: TypeHandle) -> Result<Self> {
        Ok(Self { handle, object: TABLE.share(handle)? })
    }

    /// For a datatype that Keel has made itself, which a tool may yet decode.
    fn of(core: &Datatype) -> Result<Self> {
        if let Some(handle) = core.as_basic().and_then(TypeHandle::of) {
            return Self::new(handle);
        }
        let olds = core.recipe().map_or(&[][..], Recipe::types).iter().map(Self::of);
        let width = if i32::try_from(core.size()).is_ok() { Width::Narrow } else { Width::Wide };
        let origin = Origin::Constructed { width, olds: olds.collect::<Result<_>>()? };
        let object = Arc::new(Type::new(core.clone(), origin, true));
        Ok(Self { handle: MPI_DATATYPE_NULL, object })
    }

    pub fn core(&self) -> &Datatype {
        &self.object.core
    }

    /// A handle for the program, which it must free unless the type is predefined.
    pub fn give(&self) -> Result<TypeHandle> {
        let Type { core, origin, is_committed, .. } = &*self.object;
        match origin {
            Origin::Named | Origin::Precision { .. } => Ok(self.handle),
            Origin::Constructed { .. } => {
                TABLE.insert(Type::new(core.clone(), origin.clone(), is_committed.load(Relaxed)))
            }
        }
    }

    /// Calls `work` with the type's own handle, or with a temporary one if that has been freed.
    pub fn with_handle(&self, work: impl FnOnce(TypeHandle)) {
        if TABLE.find(self.handle).is_some_and(|it| std::ptr::eq(it, &*self.object)) {
            return work(self.handle);
        }
        let temporary = TABLE.insert(self.object.clone());
        work(*temporary.as_ref().unwrap_or(&self.handle));
        drop(temporary.and_then(|handle| TABLE.remove(handle)));
    }
}

/// A committed datatype that has a handle for the length of one call.
pub struct Temporary(pub TypeHandle);

impl Temporary {
    pub fn new(core: &Datatype) -> Result<Self> {
        TABLE.insert(Retained::of(core)?.object).map(Self)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        drop(TABLE.remove(self.0));
    }
}
