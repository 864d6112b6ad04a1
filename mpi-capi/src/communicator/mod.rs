//! Communicators' handles.

use crate::attribute::Attributes;
use crate::constants::{MPI_COMM_NULL, MPI_COMM_SELF, MPI_COMM_WORLD};
use crate::error::Handling;
use crate::handle::{Object, Table};
use crate::state::process;
use mpi_core::{Communicator, ErrorClass};
use std::sync::Arc;

pub static TABLE: Table<Comm> = Table::new();

pub struct Comm {
    pub core: Arc<Communicator>,
    pub handling: Handling,
    pub attributes: Attributes,
}

impl Comm {
    pub fn new(core: Arc<Communicator>, handling: Handling) -> Self {
        Self { core, handling, attributes: Attributes::default() }
    }
}

impl Object for Comm {
    const NULL: i32 = MPI_COMM_NULL;
    const NULL_NAME: &str = "MPI_COMM_NULL";
    const NOUN: &str = "communicator";
    const CLASS: ErrorClass = ErrorClass::Comm;

    fn predefined() -> Vec<(i32, Self)> {
        let (me, size) = (process().rank(), process().size());
        let comm = |core| Self::new(Arc::new(core), Handling::default());
        vec![
            (MPI_COMM_WORLD, comm(Communicator::world(me, size))),
            (MPI_COMM_SELF, comm(Communicator::only(me))),
        ]
    }
}
