//! Reduction operations.

use crate::argument::{Address, Callback, Width};
use crate::collective::require_distinct;
use crate::constants::{MPI_MAX, MPI_OP_NULL};
use crate::datatype::Kept;
use crate::error::{Result, fail};
use crate::handle::{Object, Table};
use mpi_core::{ErrorClass, Op, Operation};
use std::cell::Cell;
use std::sync::Arc;

/// The count is an `int` or an `MPI_Count`.
type Function = unsafe extern "C-unwind" fn(*const u8, *mut u8, *mut u8, *mut i32);

static TABLE: Table<UserOp> = Table::new();

#[derive(Clone, Copy)]
struct UserOp {
    function: Function,
    width: Width,
    commutes: bool,
}

impl Object for UserOp {
    const NULL: i32 = MPI_OP_NULL;
    const NULL_NAME: &str = "MPI_OP_NULL";
    const NOUN: &str = "operation";
    const CLASS: ErrorClass = ErrorClass::Op;
}

impl UserOp {
    fn apply(self, left: *const u8, right: *mut u8, count: usize, extent: isize, datatype: i32) {
        let most = if self.width == Width::Wide { isize::MAX } else { i32::MAX as isize } as usize;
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
            unsafe { (self.function)(left, right, len, &mut datatype) };
        }
    }
}

/// The ABI numbers them in the order of [`Operation::ALL`].
#[inline(always)]
pub fn find_predefined(op: i32) -> Option<Operation> {
    Operation::ALL.get(op.wrapping_sub(MPI_MAX).cast_unsigned() as usize).copied()
}

/// For the one-sided calls, which take no other.
#[inline]
pub fn predefined(op: i32) -> Result<Operation> {
    match find_predefined(op) {
        Some(operation) => Ok(operation),
        None => {
            TABLE.get(op).and_then(|_| fail!(Op, "a one-sided call needs a predefined operation"))
        }
    }
}

/// The operation for data of `datatype`. It outlives both handles.
#[inline(always)]
pub fn bound(op: i32, datatype: i32) -> Result<Op> {
    match find_predefined(op) {
        Some(operation) => Ok(operation.into()),
        None => bound_user(op, datatype),
    }
}

#[inline(never)]
fn bound_user(op: i32, datatype: i32) -> Result<Op> {
    let (user, datatype) = (*TABLE.get(op)?, Kept::new(datatype)?);
    let function = Arc::new(move |left, right, count| {
        let extent = datatype.core().extent();
        datatype.with_handle(|handle| user.apply(left, right, count, extent, handle))
    });
    Ok(Op::User { commutes: user.commutes, function })
}

fn create(function: Callback, width: Width, commutes: bool) -> Result<i32> {
    let Some(function) = function else { return fail!(Arg, "the function is a null pointer") };
    // SAFETY: rule 2.
    let function =
        unsafe { std::mem::transmute::<unsafe extern "C-unwind" fn(), Function>(function) };
    TABLE.insert(UserOp { function, width, commutes })
}

pub fn op_create(function: Callback, commutes: bool, op: &Cell<i32>) -> Result {
    create(function, Width::Narrow, commutes).map(|made| op.set(made))
}

pub fn op_create_c(function: Callback, commutes: bool, op: &Cell<i32>) -> Result {
    create(function, Width::Wide, commutes).map(|made| op.set(made))
}

pub fn op_free(op: &Cell<i32>) -> Result {
    if let Some(operation) = find_predefined(op.get()) {
        return fail!(Op, "{} is predefined, and cannot be freed", operation.name());
    }
    TABLE.remove(op.get()).map(|_| op.set(MPI_OP_NULL))
}

pub fn op_commutative(op: i32, commutes: &Cell<i32>) -> Result {
    let answer = match find_predefined(op) {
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
    datatype: i32,
    op: i32,
) -> Result {
    let (left, right) = (inbuf.buffer(count, datatype)?, inoutbuf.buffer(count, datatype)?);
    require_distinct(Some(&left), &right)?;
    Ok(bound(op, datatype)?.reduce_local(&left, &right)?)
}
