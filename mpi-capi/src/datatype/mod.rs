//! Datatypes' handles.

pub mod constructors;
pub mod contents;
pub mod packing;
pub mod precision;
pub mod properties;
mod retained;
mod section;
mod staged;

pub use retained::{Retained, Temporary};
pub use section::Section;
pub use staged::Staged;

use crate::abi::*;
use crate::argument::Width;
use crate::attribute::Attributes;
use crate::error::{Result, fail};
use crate::handle::{Object, Table};
use mpi_core::{Basic, Datatype, ErrorClass};
use mpi_runtime::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub static TABLE: Table<Type> = Table::new();

pub struct Type {
    pub core: Datatype,
    origin: Origin,
    is_committed: AtomicBool,
    name: Mutex<Vec<u8>>,
    pub attributes: Attributes,
}

/// How a datatype came to be.
#[derive(Clone)]
enum Origin {
    Named,
    /// From one of the `MPI_Type_create_f90` calls.
    Precision {
        combiner: i32,
        arguments: Vec<i32>,
    },
    /// The other arguments are in the core's recipe.
    Constructed {
        width: Width,
        olds: Vec<Retained>,
    },
}

impl Type {
    fn new(core: Datatype, origin: Origin, is_committed: bool) -> Self {
        let (name, attributes) = Default::default();
        Self { core, origin, is_committed: is_committed.into(), name, attributes }
    }
}

impl Object for Type {
    type Handle = TypeHandle;
    const NOUN: &str = "datatype";
    const CLASS: ErrorClass = ErrorClass::Type;

    fn predefined() -> Vec<(Self::Handle, Self)> {
        let object = |&basic: &Basic| {
            let name = Mutex::new(basic.name().into());
            Some((
                TypeHandle::of(basic)?,
                Self { name, ..Self::new(basic.into(), Origin::Named, true) },
            ))
        };
        Basic::ALL.iter().filter_map(object).collect()
    }
}

/// Any datatype, committed or not.
#[inline]
pub fn get(handle: TypeHandle) -> Result<Datatype> {
    match handle.contiguous() {
        Some((basic, _)) => Ok(basic.into()),
        None => Ok(TABLE.get(handle)?.core.clone()),
    }
}

/// A datatype that data may be moved with.
#[inline(always)]
pub fn committed(handle: TypeHandle) -> Result<Datatype> {
    Ok(match handle.contiguous() {
        Some((basic, _)) => Datatype::basic(basic),
        None => committed_in_table(handle)?.clone(),
    })
}

/// The same, for the length of this call.
#[inline(never)]
pub fn committed_in_table(handle: TypeHandle) -> Result<&'static Datatype> {
    let object = TABLE.get(handle)?;
    if !object.is_committed.load(Relaxed) {
        return fail!(Type, "the datatype has not been given to MPI_Type_commit");
    }
    Ok(&object.core)
}
