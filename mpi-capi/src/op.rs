//! Reduction operations.

use crate::abi::*;
use crate::argument::{Address, Callback, Untyped, Width};
use crate::checks;
use crate::collective::{require_distinct, start_of};
use crate::datatype::Retained;
use crate::error::{Result, fail};
use crate::handle::{Object, Table};
use mpi_core::{ErrorClass, Op, Operation, UserFunction};
use std::cell::Cell;
use std::sync::Arc;

/// The count is an `int` or an `MPI_Count`.
type Function = unsafe extern "C-unwind" fn(*const u8, *mut u8, *mut u8, *mut usize);

static TABLE: Table<UserOp> = Table::new();

#[derive(Clone, Copy)]
struct UserOp {
    function: Untyped,
    width: Width,
    commutes: bool,
}

impl Object for UserOp {
    type Handle = OpHandle;
    const NOUN: &str = "operation";
    const CLASS: ErrorClass = ErrorClass::Op;
}

impl UserOp {
    fn apply(
        self,
        left: *const u8,
        right: *mut u8,
        count: usize,
        extent: isize,
        datatype: TypeHandle,
    ) {
        let most = if self.width == Width::Wide { isize::MAX } else { i32::MAX as isize } as usize;
        let datatype = datatype.for_callback(self.function);
        // SAFETY: rule 2.
        let function = unsafe { std::mem::transmute::<Untyped, Function>(self.function) };
        for first in (0..count).step_by(most) {
            let (at, mut datatype) = (first as isize * extent, datatype);
            let mut wide = most.min(count - first) as i64;
            let mut narrow = wide as i32;
            let len = match self.width {
                Width::Wide => (&raw mut wide).cast(),
                Width::Narrow => (&raw mut narrow).cast(),
            };
            let (left, right) = (left.wrapping_offset(at), right.wrapping_offset(at));
            // SAFETY: rule 2, and the engine's operands hold `count` elements.
            unsafe { function(left, right, len, &mut datatype) };
        }
    }
}

/// For the one-sided calls, which take no other.
#[inline]
pub fn predefined(op: OpHandle) -> Result<Operation> {
    match op.predefined() {
        Some(operation) => Ok(operation),
        None => {
            TABLE.get(op).and_then(|_| fail!(Op, "a one-sided call needs a predefined operation"))
        }
    }
}

/// The operation for data of `datatype`. It outlives both handles.
#[inline(always)]
pub fn bound(op: OpHandle, datatype: TypeHandle) -> Result<Op> {
    Ok(match op.predefined() {
        Some(operation) => operation.into(),
        None => {
            let (commutes, function) = bound_user(op, datatype)?;
            Op::User { commutes, function }
        }
    })
}

#[inline(never)]
fn bound_user(op: OpHandle, datatype: TypeHandle) -> Result<(bool, UserFunction)> {
    let user = *TABLE.get(op)?;
    if let Some((_, size)) = datatype.contiguous() {
        // It cannot be freed, so it need not be retained.
        let apply =
            move |left, right, count| user.apply(left, right, count, size as isize, datatype);
        return Ok((user.commutes, Arc::new(apply)));
    }
    let datatype = Retained::new(datatype)?;
    let function = Arc::new(move |left, right, count| {
        let extent = datatype.core().extent();
        datatype.with_handle(|handle| user.apply(left, right, count, extent, handle))
    });
    Ok((user.commutes, function))
}

pub fn op_create(width: Width, function: Callback, commutes: bool, op: &Cell<OpHandle>) -> Result {
    let Some(function) = function else { return fail!(Arg, "the function is a null pointer") };
    TABLE.insert(UserOp { function, width, commutes }).map(|made| op.set(made))
}

pub fn op_free(op: &Cell<OpHandle>) -> Result {
    if let Some(operation) = op.get().predefined() {
        return fail!(Op, "{} is predefined, and cannot be freed", operation.name());
    }
    TABLE.remove(op.get()).map(|_| op.set(MPI_OP_NULL))
}

pub fn op_commutative(op: OpHandle, commutes: &Cell<i32>) -> Result {
    let answer = match op.predefined() {
        Some(operation) => Op::from(operation).commutes(),
        None => TABLE.get(op)?.commutes,
    };
    commutes.set(answer.into());
    Ok(())
}

pub fn reduce_local(
    inbuf: Address,
    inoutbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
) -> Result {
    let (left, right) = (inbuf.checked(count, datatype)?, inoutbuf.checked(count, datatype)?);
    require_distinct(Some(left), start_of(right))?;
    let (left, right) = (left.into(), right.into());
    [&left, &right].into_iter().for_each(checks::buffer);
    Ok(bound(op, datatype)?.reduce_local(&left, &right)?)
}
