//! The collectives that combine data.

use super::{Form, Role, blocks, find, owned, require_distinct, start_of, unless_in_place, when};
use crate::abi::*;
use crate::argument::{Address, Checked, Data, Integers};
use crate::error::Result;
use crate::op;
use mpi_core::{Collective, Operation};

/// The input and the output. With no result for this rank, `recvbuf` matters only in place.
#[inline(always)]
fn operands(
    [sendbuf, recvbuf]: [Address; 2],
    count: i64,
    datatype: TypeHandle,
    gets_result: bool,
) -> Result<(Option<Checked>, Checked)> {
    let send = unless_in_place(sendbuf, || sendbuf.checked(count, datatype))?;
    let receive = when(gets_result || send.is_none(), || recvbuf.checked(count, datatype))?;
    require_distinct(send, start_of(receive))?;
    Ok((send, receive))
}

#[inline(never)]
pub fn reduce(
    form: Form,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    root: i32,
    comm: CommHandle,
) -> Result {
    let on @ (_, comm) = find(comm)?;
    let Role { root, is_root, has_share } = Role::of(comm, root)?;
    let (send, receive) = if has_share {
        operands([sendbuf, recvbuf], count, datatype, is_root)?
    } else {
        (None, when(is_root, || recvbuf.checked(count, datatype))?)
    };
    let op = if is_root || has_share { op::bound(op, datatype)? } else { Operation::NoOp.into() };
    form.run(on, Collective::Reduce { send: owned(send), receive: receive.into(), op, root })
}

#[inline(never)]
pub fn allreduce(
    form: Form,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let on = find(comm)?;
    let (send, receive) = operands([sendbuf, recvbuf], count, datatype, true)?;
    let op = op::bound(op, datatype)?;
    form.run(on, Collective::Allreduce { send: owned(send), receive: receive.into(), op })
}

pub fn scan(
    form: Form,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let on = find(comm)?;
    let (send, receive) = operands([sendbuf, recvbuf], count, datatype, true)?;
    let op = op::bound(op, datatype)?;
    form.run(on, Collective::Scan { send: owned(send), receive: receive.into(), op })
}

pub fn exscan(
    form: Form,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let on @ (_, comm) = find(comm)?;
    // Rank 0 gets no result, but must refuse one buffer for both as the others do.
    let is_checked = comm.rank() > 0 || sendbuf == recvbuf;
    let (send, receive) = operands([sendbuf, recvbuf], count, datatype, is_checked)?;
    let op = op::bound(op, datatype)?;
    form.run(on, Collective::Exscan { send: owned(send), receive: receive.into(), op })
}

pub fn reduce_scatter_block(
    form: Form,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let on @ (_, comm) = find(comm)?;
    let whole = |start| blocks::together(Data(start, count, datatype), comm.size() as usize);
    let send = unless_in_place(sendbuf, || whole(sendbuf))?;
    let receive = if send.is_some() { recvbuf.checked(count, datatype)? } else { whole(recvbuf)? };
    require_distinct(send, start_of(receive))?;
    let op = op::bound(op, datatype)?;
    form.run(on, Collective::ReduceScatterBlock { send: owned(send), receive: receive.into(), op })
}

pub fn reduce_scatter(
    form: Form,
    sendbuf: Address,
    recvbuf: Address,
    recvcounts: Integers,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let on @ (_, comm) = find(comm)?;
    let counts = blocks::counts(recvcounts, comm.size() as usize)?;
    let total = counts.iter().map(|&count| count as i64).fold(0, i64::saturating_add);
    let send = unless_in_place(sendbuf, || sendbuf.checked(total, datatype))?;
    let count = if send.is_some() { counts[comm.rank() as usize] as i64 } else { total };
    let receive = recvbuf.checked(count, datatype)?;
    require_distinct(send, start_of(receive))?;
    let op = op::bound(op, datatype)?;
    form.run(
        on,
        Collective::ReduceScatter { send: owned(send), receive: receive.into(), counts, op },
    )
}
