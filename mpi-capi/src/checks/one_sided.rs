//! A one-sided call's buffers, and its types, which match as a send's and a receive's do (MPI 4.1,
//! section 12.3.1).

use super::{CALL, at, buffer, flag, site};
use crate::abi::TypeHandle;
use crate::datatype;
use crate::state::process;
use mpi_core::report::{Check, Report, Verdict};
use mpi_core::{Access, Buffer, Datatype};

#[cold]
pub fn access(access: &Access, count: i64, target: TypeHandle) {
    let used = match access {
        Access::Put(data) | Access::Get(data) => [Some(data), None, None],
        Access::Accumulate { data, result, .. } => [Some(data), result.as_ref(), None],
        Access::CompareAndSwap { data, compare, result } => [data, compare, result].map(Some),
    };
    // Arguments that are not valid have errors of their own.
    let (Ok(count), Ok(target)) = (usize::try_from(count), datatype::committed(target)) else {
        return;
    };
    for origin in used.into_iter().flatten() {
        buffer(origin);
        compare(origin, count, &target);
    }
}

fn compare(origin: &Buffer, count: usize, target: &Datatype) {
    let moved = origin.len().min(count.saturating_mul(target.size()));
    let (own, remote) = (origin.signature(moved), target.signature(moved));
    if own == 0 || remote == 0 || own == remote {
        return;
    }
    let (rank, call, site) = (process().rank(), CALL.get(), site());
    let summary = format!("rank {rank} gives {call} other types at the origin than at the target");
    let (len, own) = (origin.count(), origin.datatype());
    let report = Report::new(Verdict::Mismatch, summary)
        .evidence(at(
            format!("{call}({len} {own} at the origin, {count} {target} at the target)"),
            site,
        ))
        .advice("Both sides must list the same basic types in the same order.");
    flag(Check::TypeMismatch, &[site], report);
}
