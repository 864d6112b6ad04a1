//! The collectives that combine data.

use super::{Form, Role, blocks, require_distinct, unless_in_place, when};
use crate::abi::*;
use crate::argument::{Address, Data, Integers};
use crate::error::Result;
use crate::op;
use mpi_core::{Buffer, Collective, Operation};

/// The input and the output. With no result for this rank, `recvbuf` matters only in place.
#[inline(always)]
fn operands(
    [sendbuf, recvbuf]: [Address; 2],
    count: i64,
    datatype: TypeHandle,
    gets_result: bool,
) -> Result<(Option<Buffer>, Buffer)> {
    let send = unless_in_place(sendbuf, || sendbuf.buffer(count, datatype))?;
    let receive = when(gets_result || send.is_none(), || recvbuf.buffer(count, datatype))?;
    require_distinct(send.as_ref(), &receive)?;
    Ok((send, receive))
}

#[inline]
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
    form.run(comm, |comm| {
        let Role { root, is_root, has_share } = Role::of(comm, root)?;
        let (send, receive) = if has_share {
            operands([sendbuf, recvbuf], count, datatype, is_root)?
        } else {
            (None, when(is_root, || recvbuf.buffer(count, datatype))?)
        };
        let op =
            if is_root || has_share { op::bound(op, datatype)? } else { Operation::NoOp.into() };
        Ok(Collective::Reduce { send, receive, op, root })
    })
}

#[inline]
pub fn allreduce(
    form: Form,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    if let Some(send) = sendbuf.fast_path(count, datatype)
        && let Some(receive) = recvbuf.fast_path(count, datatype)
        && let Some(operation) =
            op.predefined().filter(|_| sendbuf != recvbuf && !sendbuf.is_in_place())
    {
        // Built in one piece, with none of the moves that stall the processor.
        return form.run(
            comm,
            #[inline(always)]
            |_| Ok(Collective::Allreduce { send: Some(send), receive, op: operation.into() }),
        );
    }
    form.run(comm, move |_| {
        let (send, receive) = operands([sendbuf, recvbuf], count, datatype, true)?;
        Ok(Collective::Allreduce { send, receive, op: op::bound(op, datatype)? })
    })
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
    form.run(comm, |_| {
        let (send, receive) = operands([sendbuf, recvbuf], count, datatype, true)?;
        Ok(Collective::Scan { send, receive, op: op::bound(op, datatype)? })
    })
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
    form.run(comm, |comm| {
        // Rank 0 gets no result, but must refuse one buffer for both as the others do.
        let is_checked = comm.rank() > 0 || sendbuf == recvbuf;
        let (send, receive) = operands([sendbuf, recvbuf], count, datatype, is_checked)?;
        Ok(Collective::Exscan { send, receive, op: op::bound(op, datatype)? })
    })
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
    form.run(comm, |comm| {
        let whole = |start| blocks::together(Data(start, count, datatype), comm.size() as usize);
        let send = unless_in_place(sendbuf, || whole(sendbuf))?;
        let receive =
            if send.is_some() { recvbuf.buffer(count, datatype)? } else { whole(recvbuf)? };
        require_distinct(send.as_ref(), &receive)?;
        Ok(Collective::ReduceScatterBlock { send, receive, op: op::bound(op, datatype)? })
    })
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
    form.run(comm, |comm| {
        let counts = blocks::counts(recvcounts, comm.size() as usize)?;
        let total = counts.iter().map(|&count| count as i64).fold(0, i64::saturating_add);
        let send = unless_in_place(sendbuf, || sendbuf.buffer(total, datatype))?;
        let count = if send.is_some() { counts[comm.rank() as usize] as i64 } else { total };
        let receive = recvbuf.buffer(count, datatype)?;
        require_distinct(send.as_ref(), &receive)?;
        Ok(Collective::ReduceScatter { send, receive, op: op::bound(op, datatype)?, counts })
    })
}
