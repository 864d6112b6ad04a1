//! Communicators' handles.

pub mod cartesian;
pub mod constructors;
pub mod from_groups;
pub mod graph;
pub mod properties;
pub mod resources;

use crate::abi::*;
use crate::argument::{Array, natural};
use crate::attribute::Attributes;
use crate::error::{Handling, Result};
use crate::handle::{Object, Table};
use crate::hints::Hints;
use crate::state::{self, World, enter, process};
use mpi_core::{Communicator, ErrorClass, Pending};
use mpi_runtime::Call;
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

pub static TABLE: Table<Comm> = Table::new();

pub struct Comm {
    pub core: Arc<Communicator>,
    pub handling: Handling,
    pub attributes: Attributes,
    /// The one that it derives from, if any.
    pub session: SessionHandle,
    hints: Hints,
}

impl Comm {
    pub fn new(core: Arc<Communicator>, handling: Handling) -> Self {
        let (attributes, hints) = (Attributes::default(), Hints::of_communicator());
        Self { core, handling, attributes, session: MPI_SESSION_NULL, hints }
    }

    /// One that inherits this one's error handler and session.
    fn child(&self, core: Arc<Communicator>) -> Self {
        Self { session: self.session, ..Self::new(core, self.handling.clone()) }
    }
}

impl Object for Comm {
    type Handle = CommHandle;
    const NOUN: &str = "communicator";
    const CLASS: ErrorClass = ErrorClass::Comm;

    fn predefined() -> Vec<(Self::Handle, Self)> {
        let comm = |handle| (handle, Self::new(predefined(handle).clone(), Handling::initial()));
        [MPI_COMM_WORLD, MPI_COMM_SELF].map(comm).into()
    }

    #[inline(always)]
    fn predefined_are_barred() -> Option<&'static str> {
        (state::world() != World::Running).then_some(
            "MPI_COMM_WORLD and MPI_COMM_SELF exist only from MPI_Init to MPI_Finalize. A session \
             makes its communicators with MPI_Comm_create_from_group",
        )
    }
}

/// What is behind `MPI_COMM_WORLD`, or else `MPI_COMM_SELF`. Sessions have them too.
#[inline(always)]
pub fn predefined(comm: CommHandle) -> &'static Arc<Communicator> {
    static WORLD: OnceLock<Arc<Communicator>> = OnceLock::new();
    static ONLY: OnceLock<Arc<Communicator>> = OnceLock::new();
    if comm == MPI_COMM_WORLD {
        WORLD.get_or_init(|| Communicator::world(process().rank(), process().size()).into())
    } else {
        ONLY.get_or_init(|| Communicator::only(process().rank()).into())
    }
}

#[inline(always)]
pub fn get(comm: CommHandle) -> Result<&'static Communicator> {
    if comm == MPI_COMM_WORLD
        // SAFETY: it is null, or points to what is never dropped.
        && let Some(world) = unsafe { RUNNING_WORLD.load(Acquire).as_ref() }
    {
        return Ok(world);
    }
    Ok(&TABLE.get(comm)?.core)
}

/// `MPI_COMM_WORLD` while it may be used, so that most calls find it with one load.
static RUNNING_WORLD: AtomicPtr<Communicator> = AtomicPtr::new(null_mut());

/// Follows each change of [`state::world`].
pub fn follow_world() {
    let world = (state::world() == World::Running).then(|| predefined(MPI_COMM_WORLD));
    RUNNING_WORLD.store(world.map_or(null_mut(), |it| Arc::as_ptr(it).cast_mut()), Release);
}

/// Runs the constructor that `start` starts. What it makes inherits the error handler of `parent`.
fn make(
    name: &'static str,
    parent: CommHandle,
    new: &Cell<CommHandle>,
    start: impl FnOnce(&mut Call, &Communicator) -> Result<Pending>,
) -> Result {
    let (parent, mut call) = (TABLE.get(parent)?, enter(name));
    new.set(MPI_COMM_NULL);
    let pending = start(&mut call, &parent.core)?;
    call.finish(pending.request)?;
    drop(call);
    if let Some(core) = pending.take() {
        new.set(TABLE.insert(parent.child(core))?);
    }
    Ok(())
}

/// The same for a constructor that waits by itself.
pub fn adopt(
    name: &'static str,
    parent: CommHandle,
    new: &Cell<CommHandle>,
    run: impl FnOnce(&mut Call, &Communicator) -> Result<Arc<Communicator>>,
) -> Result {
    let parent = TABLE.get(parent)?;
    new.set(MPI_COMM_NULL);
    let core = run(&mut enter(name), &parent.core)?;
    TABLE.insert(parent.child(core)).map(|handle| new.set(handle))
}

/// This process's rank in a topology of `ranks`. Keel never reorders them.
fn place_among(comm: &Communicator, ranks: u32) -> i32 {
    if comm.rank() < ranks { comm.rank() as i32 } else { MPI_UNDEFINED }
}

/// Stores as many values as there is room for.
fn write_up_to(array: Array<i32>, room: i32, values: impl IntoIterator<Item = u32>) -> Result {
    let room = natural(room, ErrorClass::Arg, "the length of an array")?;
    array.write(&values.into_iter().take(room).map(u32::cast_signed).collect::<Vec<_>>())
}
