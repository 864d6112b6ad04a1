//! Making, describing and freeing windows.

use super::{LAST_FOUND, TABLE, Win, id_of};
use crate::abi::*;
use crate::argument::{Address, IntegerOut, TextOut, natural};
use crate::error::{Result, fail};
use crate::hints::Hints;
use crate::state::enter;
use crate::{checks, communicator, group};
use mpi_core::ErrorClass;
use mpi_runtime::{WindowCall, WindowMemory};
use std::cell::Cell;

/// Returns where this rank's part starts.
fn create(
    name: &'static str,
    memory: WindowMemory,
    [size, unit]: [i64; 2],
    info: InfoHandle,
    comm: CommHandle,
    win: &Cell<WinHandle>,
) -> Result<usize> {
    let session = communicator::TABLE.get(comm)?.session;
    let (comm, hints) = (communicator::get(comm)?, Hints::of_window());
    let bytes = natural(size, ErrorClass::Size, "the size")?;
    let Ok(unit @ 1..) = i32::try_from(unit) else {
        return fail!(Disp, "the displacement unit is {unit}, but must be from 1 to {}", i32::MAX);
    };
    hints.update(info)?;
    let flavor = match memory {
        WindowMemory::Given(base) => {
            require_memory(base, bytes).and(Ok(program::MPI_WIN_FLAVOR_CREATE.get()))?
        }
        WindowMemory::Allocated => program::MPI_WIN_FLAVOR_ALLOCATE.get(),
        WindowMemory::Shared => program::MPI_WIN_FLAVOR_SHARED.get(),
        WindowMemory::Dynamic => program::MPI_WIN_FLAVOR_DYNAMIC.get(),
    };
    // SAFETY: rule 1.
    let core = unsafe { enter(name).create_window(comm, memory, bytes, unit as usize) }?;
    let (base, size) = (core.base.expose_provenance(), size as isize);
    let (handling, attributes, name) = Default::default();
    let made = Win { core, handling, attributes, session, hints, name, size, unit, flavor };
    win.set(TABLE.insert(made)?);
    if flavor == MPI_WIN_FLAVOR_CREATE {
        checks::windows::note_exposed(win.get(), base, bytes);
    }
    Ok(base)
}

fn require_memory(base: *mut u8, size: usize) -> Result {
    if size > 0 && base.is_null() {
        return fail!(Arg, "the base is a null pointer, but the size is {size}");
    }
    checks::bytes("memory", base, size);
    Ok(())
}

pub fn win_create(
    name: &'static str,
    base: Address,
    size: i64,
    unit: i64,
    info: InfoHandle,
    comm: CommHandle,
    win: &Cell<WinHandle>,
) -> Result {
    create(name, WindowMemory::Given(base.pointer()), [size, unit], info, comm, win).map(drop)
}

pub fn win_allocate(
    name: &'static str,
    memory: WindowMemory,
    size: i64,
    unit: i64,
    info: InfoHandle,
    comm: CommHandle,
    base: &Cell<usize>,
    win: &Cell<WinHandle>,
) -> Result {
    base.set(create(name, memory, [size, unit], info, comm, win)?);
    Ok(())
}

pub fn win_create_dynamic(info: InfoHandle, comm: CommHandle, win: &Cell<WinHandle>) -> Result {
    create("MPI_Win_create_dynamic", WindowMemory::Dynamic, [0, 1], info, comm, win).map(drop)
}

pub fn win_shared_query(
    win: WinHandle,
    rank: i32,
    size: IntegerOut,
    unit: IntegerOut,
    base: &Cell<usize>,
) -> Result {
    let (win, mut call) = (TABLE.get(win)?, enter("MPI_Win_shared_query"));
    if win.flavor == program::MPI_WIN_FLAVOR_DYNAMIC.get() {
        return fail!(RmaFlavor, "a dynamic window has no memory to share");
    }
    let mut part_of = |rank| call.rma().exposed(win.core.id, rank);
    let rank = if rank == MPI_PROC_NULL {
        let mut ranks = 0..win.core.comm.size();
        ranks.find(|&rank| part_of(rank).is_ok_and(|it| it.size > 0)).unwrap_or(0)
    } else {
        rank as u32
    };
    let part = part_of(rank)?;
    call.tell(win.core.id, WindowCall::Reaches { rank, part });
    let is_shared = part.size > 0 && !part.base.is_null();
    base.set(if is_shared { part.base.expose_provenance() } else { 0 });
    size.set(if is_shared { part.size } else { 0 })?;
    unit.set(part.unit)
}

pub fn win_attach(win: WinHandle, base: Address, size: i64) -> Result {
    let (id, size) = (id_of(win)?, natural(size, ErrorClass::Size, "the size")?);
    require_memory(base.pointer(), size)?;
    let mut call = enter("MPI_Win_attach");
    // SAFETY: rule 1.
    unsafe { call.rma().attach_memory(id, base.pointer(), size) }?;
    call.tell(id, WindowCall::Attaches { base: base.pointer().addr(), size });
    drop(call);
    checks::windows::note_exposed(win, base.pointer().addr(), size);
    Ok(())
}

pub fn win_detach(win: WinHandle, base: Address) -> Result {
    checks::windows::note_withdrawn(win, Some(base.pointer()));
    let (mut call, id) = (enter("MPI_Win_detach"), id_of(win)?);
    call.rma().detach_memory(id, base.pointer())?;
    call.tell(id, WindowCall::Detaches { base: base.pointer().addr() });
    Ok(())
}

pub fn win_free(win: &Cell<WinHandle>) -> Result {
    let handle = win.get();
    let object = TABLE.get(handle)?;
    enter("MPI_Win_free").leave_window(&object.core)?;
    checks::windows::note_withdrawn(handle, None);
    // Only now, since a callback may free the window's memory.
    object.attributes.clear(handle)?;
    // With the engine held, no thread finds this window under its handle once that is used again.
    let mut call = enter("MPI_Win_free");
    *LAST_FOUND.get(&mut call) = None;
    let object = TABLE.remove(handle)?;
    // SAFETY: every rank has left it, and its handle is gone.
    unsafe { call.release_window(&object.core) };
    drop(call);
    win.set(MPI_WIN_NULL);
    Ok(())
}

pub fn win_get_group(win: WinHandle, group: &Cell<GroupHandle>) -> Result {
    let win = TABLE.get(win)?;
    group::give_in(win.session, win.core.comm.group().clone(), group)
}

pub fn win_get_name(win: WinHandle, name: TextOut, len: &Cell<i32>) -> Result {
    let own = match win {
        MPI_WIN_NULL => WinHandle::NULL_NAME.into(),
        _ => TABLE.get(win)?.name.held().clone(),
    };
    name.set(own, program::MPI_MAX_OBJECT_NAME.get()).map(|stored| len.set(stored))
}

pub fn win_set_name(win: WinHandle, name: &[u8]) -> Result {
    let win = TABLE.get(win)?;
    name.clone_into(&mut win.name.held());
    win.core.comm.set_name([b"the window ", name].concat());
    Ok(())
}

pub fn win_get_info(win: WinHandle, info: &Cell<InfoHandle>) -> Result {
    TABLE.get(win)?.hints.to_info().map(|made| info.set(made))
}

pub fn win_set_info(win: WinHandle, info: InfoHandle) -> Result {
    TABLE.get(win)?.hints.update(info)
}
