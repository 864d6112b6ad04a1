//! Puts, gets, accumulates and atomics.

use super::find_window;
use crate::abi::*;
use crate::argument::{Address, Checked, Data, natural};
use crate::error::{Result, Scope, fail};
use crate::state::enter;
use crate::{checks, datatype, op, request};
use mpi_core::{Access, Buffer, ErrorClass, Operation, RequestId, Target};
use mpi_runtime::WindowCall;
use std::cell::Cell;

/// The target's rank, displacement, count and datatype.
type Place = (i32, i64, i64, TypeHandle);

#[inline(always)]
fn issue(
    name: &'static str,
    access: &Access,
    (rank, displacement, count, datatype): Place,
    win: WinHandle,
    request: Option<&Cell<RequestHandle>>,
) -> Result {
    if checks::are_on() && rank != MPI_PROC_NULL {
        checks::access(access, count, datatype);
    }
    let mut call = enter(name);
    let id = find_window(&mut call, win)?;
    let datatype = &datatype::committed(datatype)?;
    let count = natural(count, ErrorClass::Count, "the target's count")?;
    let target = Target { rank: rank as u32, displacement, count, datatype };

    let room = call.rma().prepare_access(id, target.rank)?;
    call.finish(room)?;
    let started = match rank {
        MPI_PROC_NULL => RequestId::DONE,
        _ => call.rma().access(id, target, access, request.is_some())?,
    };
    let mut handed = started;
    if call.is_witnessed() && rank != MPI_PROC_NULL {
        fabric_trait::hint::unlikely();
        // A wait must show which access it ends.
        if request.is_some() && started == RequestId::DONE {
            handed = call.p2p.start_complete();
        }
        call.tell(id, WindowCall::Issues { target, access, request: request.map(|_| handed) });
    }
    if let Some(request) = request {
        request.set(request::register(&mut call, handed, Scope::Win(win))?);
        // A program may read a flag in a loop, and the wait for such a request does not poll.
        let reads = matches!(access, Access::Get(_) | Access::Accumulate { result: Some(_), .. });
        if reads && started == RequestId::DONE {
            call.finish_synchronising(started)?;
        }
    }
    Ok(())
}

/// The origin's arguments are ignored for `MPI_NO_OP`, which only a call with a result takes.
#[inline(always)]
fn combining(origin: Data, op: OpHandle, result: Option<Checked>) -> Result<Access> {
    let operation = op::predefined(op)?;
    let data = match operation {
        Operation::NoOp if result.is_none() => {
            return fail!(Op, "MPI_NO_OP is only for calls that fetch a result");
        }
        Operation::NoOp => Checked::default(),
        _ => origin.checked()?,
    };
    Ok(Access::Accumulate { data: data.into(), operation, result: result.map(Buffer::from) })
}

/// A put or a get.
#[inline(always)]
pub fn transfer(
    name: &'static str,
    access: fn(Buffer) -> Access,
    origin: Data,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: TypeHandle,
    win: WinHandle,
    request: Option<&Cell<RequestHandle>>,
) -> Result {
    let access = access(origin.buffer()?);
    issue(name, &access, (rank, displacement, count, datatype), win, request)
}

#[inline(always)]
pub fn accumulate(
    name: &'static str,
    origin: Data,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: Option<&Cell<RequestHandle>>,
) -> Result {
    let access = combining(origin, op, None)?;
    issue(name, &access, (rank, displacement, count, datatype), win, request)
}

#[inline(always)]
pub fn get_accumulate(
    name: &'static str,
    origin: Data,
    result: Data,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: Option<&Cell<RequestHandle>>,
) -> Result {
    let result = result.checked()?;
    let access = combining(origin, op, Some(result))?;
    issue(name, &access, (rank, displacement, count, datatype), win, request)
}

pub fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: TypeHandle,
    rank: i32,
    displacement: i64,
    op: OpHandle,
    win: WinHandle,
) -> Result {
    let result = result.checked(1, datatype)?;
    if !result.is_predefined() {
        return fail!(Type, "the datatype must be predefined; MPI_Get_accumulate takes others");
    }
    let access = combining(Data(origin, 1, datatype), op, Some(result))?;
    issue("MPI_Fetch_and_op", &access, (rank, displacement, 1, datatype), win, None)
}

pub fn compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: TypeHandle,
    rank: i32,
    displacement: i64,
    win: WinHandle,
) -> Result {
    let (data, compare) = (origin.checked(1, datatype)?, compare.checked(1, datatype)?);
    let result = result.checked(1, datatype)?.into();
    let access = Access::CompareAndSwap { data: data.into(), compare: compare.into(), result };
    issue("MPI_Compare_and_swap", &access, (rank, displacement, 1, datatype), win, None)
}
