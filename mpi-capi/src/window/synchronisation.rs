//! Fences, post-start epochs, locks and flushes.

use super::{find_window, id_of};
use crate::abi::*;
use crate::error::{Result, fail};
use crate::group;
use crate::request::Claim;
use crate::state::enter;
use mpi_core::{Group, Lock, RequestId, Wait, WindowId};
use mpi_runtime::{Assertions, Call, Synchronisation};
use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};

type What<'a> = Synchronisation<u32, &'a Group>;

#[inline(always)]
fn synchronise(
    (name, what): (&'static str, What),
    win: WinHandle,
    start: impl FnOnce(&mut Call, WindowId) -> mpi_core::Result<RequestId>,
) -> Result {
    let mut call = enter(name);
    let id = find_window(&mut call, win)?;
    let request = start(&mut call, id)?;
    Ok(call.synchronising(
        id,
        what,
        #[inline(always)]
        |call| call.finish_synchronising(request),
    )?)
}

/// The same for a call that names one target, which may be `MPI_PROC_NULL`.
#[inline(always)]
fn synchronise_with(
    (name, what): (&'static str, What),
    rank: i32,
    win: WinHandle,
    start: impl FnOnce(&mut Call, WindowId, u32) -> mpi_core::Result<RequestId>,
) -> Result {
    let what = if rank == MPI_PROC_NULL { What::Sync } else { what };
    synchronise(
        (name, what),
        win,
        #[inline(always)]
        |call, id| match rank {
            MPI_PROC_NULL => Ok(RequestId::DONE),
            _ => start(call, id, rank as u32),
        },
    )
}

fn check_assertions(given: i32, allowed: i32) -> Result<Assertions> {
    if given & !allowed != 0 {
        return fail!(Assert, "the assertion {given} has bits that this call does not take");
    }
    Ok(Assertions {
        no_check: given & MPI_MODE_NOCHECK != 0,
        no_store: given & MPI_MODE_NOSTORE != 0,
        no_put: given & MPI_MODE_NOPUT != 0,
        no_precede: given & MPI_MODE_NOPRECEDE != 0,
        no_succeed: given & MPI_MODE_NOSUCCEED != 0,
    })
}

pub fn win_fence(assertions: i32, win: WinHandle) -> Result {
    let allowed = MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
    let assertions = check_assertions(assertions, allowed)?;
    synchronise(("MPI_Win_fence", What::Fence(assertions)), win, |call, id| {
        call.start_fence(id, !assertions.no_succeed)
    })
}

pub fn win_post(group: GroupHandle, assertions: i32, win: WinHandle) -> Result {
    let allowed = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT;
    let assertions = check_assertions(assertions, allowed)?;
    let (mut call, id, group) = (enter("MPI_Win_post"), id_of(win)?, group::get(group)?);
    call.rma().post(id, group)?;
    call.synchronising(id, What::Post(group, assertions), |_| Ok(()))
}

pub fn win_start(group: GroupHandle, assertions: i32, win: WinHandle) -> Result {
    let assertions = check_assertions(assertions, MPI_MODE_NOCHECK)?;
    let group = group::get(group)?;
    let what = What::Start(group, assertions);
    synchronise(("MPI_Win_start", what), win, |call, id| call.start_epoch(id, group))
}

pub fn win_complete(win: WinHandle) -> Result {
    synchronise(("MPI_Win_complete", What::Complete), win, |call, id| call.rma().complete_epoch(id))
}

fn claim_exposure(call: &mut Call, id: WindowId) -> Result<(RequestId, Claim)> {
    let (request, claim) = (call.rma().exposure(id)?, Claim::new(call));
    claim.add(call, request).and(Ok((request, claim)))
}

pub fn win_wait(win: WinHandle) -> Result {
    let (id, mut call) = (id_of(win)?, enter("MPI_Win_wait"));
    let (request, claim) = claim_exposure(&mut call, id)?;
    let ended = claim.hold(&mut call, |call| call.finish_synchronising(request));
    call.rma().end_exposure(id);
    Ok(call.synchronising(id, What::Wait, |_| ended)?)
}

pub fn win_test(win: WinHandle, flag: &Cell<i32>) -> Result {
    let (id, mut call) = (id_of(win)?, enter("MPI_Win_test"));
    let (request, _) = claim_exposure(&mut call, id)?;
    let is_over = call.test(Wait::All(&[request]));
    flag.set(is_over.into());
    if is_over {
        call.rma().end_exposure(id);
        call.synchronising(id, What::Wait, |call| call.finish(request))?;
    }
    Ok(())
}

pub fn win_lock(kind: i32, rank: i32, assertions: i32, win: WinHandle) -> Result {
    let no_check = check_assertions(assertions, MPI_MODE_NOCHECK)?.no_check;
    let lock = match kind {
        MPI_LOCK_EXCLUSIVE | MPI_LOCK_SHARED if no_check => Lock::Assumed,
        MPI_LOCK_EXCLUSIVE => Lock::Exclusive,
        MPI_LOCK_SHARED => Lock::Shared,
        _ => return fail!(LockType, "{kind} is neither MPI_LOCK_EXCLUSIVE nor MPI_LOCK_SHARED"),
    };
    let is_exclusive = kind == MPI_LOCK_EXCLUSIVE;
    let what = What::Lock { target: Some(rank as u32), is_exclusive, no_check };
    synchronise_with(("MPI_Win_lock", what), rank, win, |call, id, rank| {
        call.rma().lock(id, rank, lock)
    })
}

pub fn win_unlock(rank: i32, win: WinHandle) -> Result {
    let what = What::Unlock(Some(rank as u32));
    synchronise_with(("MPI_Win_unlock", what), rank, win, |call, id, rank| {
        call.rma().unlock(id, rank)
    })
}

pub fn win_lock_all(assertions: i32, win: WinHandle) -> Result {
    let no_check = check_assertions(assertions, MPI_MODE_NOCHECK)?.no_check;
    let what = What::Lock { target: None, is_exclusive: false, no_check };
    synchronise(("MPI_Win_lock_all", what), win, |call, id| call.rma().lock_all(id, no_check))
}

pub fn win_unlock_all(win: WinHandle) -> Result {
    synchronise(("MPI_Win_unlock_all", What::Unlock(None)), win, |call, id| {
        call.rma().unlock_all(id)
    })
}

#[inline(always)]
fn flush_one(name: &'static str, rank: i32, win: WinHandle, is_local: bool) -> Result {
    let what = What::Flush { target: Some(rank as u32), is_local };
    synchronise_with(
        (name, what),
        rank,
        win,
        #[inline(always)]
        |call, id, rank| call.rma().flush_window(id, Some(rank), is_local),
    )
}

#[inline(always)]
pub fn win_flush(rank: i32, win: WinHandle) -> Result {
    flush_one("MPI_Win_flush", rank, win, false)
}

fn flush_all(name: &'static str, win: WinHandle, is_local: bool) -> Result {
    let what = What::Flush { target: None, is_local };
    synchronise((name, what), win, |call, id| call.rma().flush_window(id, None, is_local))
}

pub fn win_flush_all(win: WinHandle) -> Result {
    flush_all("MPI_Win_flush_all", win, false)
}

pub fn win_flush_local(rank: i32, win: WinHandle) -> Result {
    flush_one("MPI_Win_flush_local", rank, win, true)
}

pub fn win_flush_local_all(win: WinHandle) -> Result {
    flush_all("MPI_Win_flush_local_all", win, true)
}

pub fn win_sync(win: WinHandle) -> Result {
    fence(Ordering::SeqCst);
    synchronise(("MPI_Win_sync", What::Sync), win, |_, _| Ok(RequestId::DONE))
}
