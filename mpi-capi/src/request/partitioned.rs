//! Partitioned sends and receives (MPI 5.0, chapter 4).

use super::Request;
use super::special::{INACTIVE, Kind, Special};
use crate::abi::*;
use crate::argument::{Address, Array, natural};
use crate::error::{Result, Scope, fail};
use crate::point_to_point::{Destination, Source, receive_from_proc_null};
use crate::state::{enter, enter_with};
use crate::{communicator, info};
use mpi_core::{Buffer, Communicator, ErrorClass, PartitionedId, RequestId};
use mpi_runtime::Call;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

pub(super) struct Partitioned {
    /// There is none for `MPI_PROC_NULL`.
    id: Option<PartitionedId>,
    /// Reports name it.
    _comm: Arc<Communicator>,
}

impl Partitioned {
    pub fn start(&self, call: &mut Call) -> Result<RequestId> {
        match self.id {
            Some(id) => Ok(call.p2p.start_partitioned(id)?),
            None => Ok(receive_from_proc_null(call)),
        }
    }

    pub fn free(&self, call: &mut Call) -> Result {
        Ok(self.id.map_or(Ok(()), |id| call.p2p.free_partitioned(id))?)
    }
}

fn whole(buf: Address, partitions: i32, count: i64, datatype: TypeHandle) -> Result<Buffer> {
    if partitions < 1 {
        return fail!(Arg, "partitions is {partitions}, but must be at least 1");
    }
    natural(count, ErrorClass::Count, "the count")?;
    let Some(elements) = count.checked_mul(partitions.into()) else {
        return fail!(Count, "{partitions} partitions of {count} elements do not fit in memory");
    };
    buf.buffer(elements, datatype)
}

fn give(id: Option<PartitionedId>, comm: CommHandle, request: &Cell<RequestHandle>) -> Result {
    let kind =
        Kind::Partitioned(Partitioned { id, _comm: communicator::TABLE.get(comm)?.core.clone() });
    Special::create(Scope::Comm(comm), kind, RequestId(INACTIVE)).map(|made| request.set(made))
}

pub fn psend_init(
    buf: Address,
    partitions: i32,
    count: i64,
    datatype: TypeHandle,
    dest: i32,
    tag: i32,
    comm: CommHandle,
    info: InfoHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let (core, data) = (communicator::get(comm)?, whole(buf, partitions, count, datatype)?);
    Destination::new(core, dest, tag).and(info::hints(info))?;
    let mut call = enter_with("MPI_Psend_init", Some(&data).filter(|_| dest != MPI_PROC_NULL));
    let make =
        || call.p2p.make_partitioned_send(core, (dest as u32, tag), &data, partitions as u32);
    let id = (dest != MPI_PROC_NULL).then(make);
    drop(call);
    give(id, comm, request)
}

pub fn precv_init(
    buf: Address,
    partitions: i32,
    count: i64,
    datatype: TypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    info: InfoHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let (core, room) = (communicator::get(comm)?, whole(buf, partitions, count, datatype)?);
    Source::new(core, source, tag).and(info::hints(info))?;
    if source == MPI_ANY_SOURCE {
        return fail!(Rank, "a partitioned receive cannot be from MPI_ANY_SOURCE");
    } else if tag == MPI_ANY_TAG {
        return fail!(Tag, "a partitioned receive cannot be for MPI_ANY_TAG");
    }
    let (mut call, from) = (
        enter_with("MPI_Precv_init", Some(&room).filter(|_| source != MPI_PROC_NULL)),
        (source as u32, tag),
    );
    let make = || call.p2p.make_partitioned_receive(core, from, &room, partitions as u32);
    let id = (source != MPI_PROC_NULL).then(make);
    drop(call);
    give(id, comm, request)
}

/// Does `work` unless the peer is `MPI_PROC_NULL`. The request's communicator hears of a failure.
fn with_request(
    call: &mut Call,
    handle: RequestHandle,
    work: impl FnOnce(&mut Call, PartitionedId, Option<RequestId>) -> Result,
) -> Result {
    match Request::new(call, handle)? {
        Request::Special(special @ Special { kind: Kind::Partitioned(it), .. }) => {
            let done = it.id.map_or(Ok(()), |id| work(call, id, special.active()));
            done.map_err(|failure| failure.within(special.scope))
        }
        Request::Null => Err(super::invalid(handle)),
        _ => fail!(Request, "the request is not partitioned"),
    }
}

fn number(partition: i32) -> Result<u32> {
    natural(partition, ErrorClass::Arg, "a partition").map(|number| number as u32)
}

fn mark_ready<R: AsRef<[Range<u32>]>>(
    name: &'static str,
    request: RequestHandle,
    runs: impl FnOnce() -> Result<R>,
) -> Result {
    with_request(&mut enter(name), request, |call, id, _| {
        // The receiver's leave to send may lie unread.
        call.poll();
        Ok(call.p2p.mark_ready(id, runs()?.as_ref())?)
    })
}

fn run(first: i32, last: i32) -> Result<Range<u32>> {
    if last < first {
        return fail!(Arg, "the partitions from {first} to {last} are none");
    }
    Ok(number(first)?..number(last)? + 1)
}

pub fn pready(partition: i32, request: RequestHandle) -> Result {
    mark_ready("MPI_Pready", request, || Ok([run(partition, partition)?]))
}

pub fn pready_range(first: i32, last: i32, request: RequestHandle) -> Result {
    mark_ready("MPI_Pready_range", request, || Ok([run(first, last)?]))
}

pub fn pready_list(length: i32, partitions: Array<i32>, request: RequestHandle) -> Result {
    mark_ready("MPI_Pready_list", request, || {
        let listed = partitions.cells(natural(length, ErrorClass::Arg, "length")?)?;
        listed.iter().map(|it| run(it.get(), it.get())).collect::<Result<Vec<_>>>()
    })
}

pub fn parrived(request: RequestHandle, partition: i32, flag: &Cell<i32>) -> Result {
    flag.set(1);
    if request == MPI_REQUEST_NULL {
        return Ok(());
    }
    with_request(&mut enter("MPI_Parrived"), request, |call, id, round| {
        flag.set(call.has_arrived(id, round, number(partition)?)?.into());
        Ok(())
    })
}
