//! Collectives. One table makes each in its blocking form and in the form that a scope holds.

mod describe;

use crate::element::Slice;
use crate::request::Ticket;
use crate::scope::Ledger;
use crate::{Communicator, Element, Error, Op, Request, Result, Scope};
use describe::Part;

impl Communicator<'_> {
    /// `MPI_Barrier`: returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.run("MPI_Barrier", Part::Barrier)
    }

    /// `MPI_Ibarrier`.
    pub fn start_barrier<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<Request<'scope>> {
        self.launch(&scope.ledger, "MPI_Ibarrier", Part::Barrier).map(Request::plain)
    }

    fn run(&self, name: &'static str, part: Part<'_>) -> Result<()> {
        // SAFETY: rules 1 and 3 in `job.rs`.
        let collective = unsafe { self.describe(part) }?;
        let done = self.job.call(name, |call| call.blocking_collective(&self.members, &collective));
        done.map_err(Error::from_engine)
    }

    fn launch<'scope>(
        &self,
        ledger: &'scope Ledger<'_>,
        name: &'static str,
        part: Part<'_>,
    ) -> Result<Ticket<'scope>> {
        // SAFETY: rules 2 and 3 in `job.rs`.
        let collective = unsafe { self.describe(part) }?;
        self.start(ledger, name, |call| {
            call.start_collective(&self.members, &collective, None).map_err(Error::from_engine)
        })
    }
}

/// In each row the slice before `=>`, if any, is only read, and the one after it is written.
macro_rules! collectives {
    ($(
        $(#[$doc:meta])*
        $name:literal $blocking:ident, $start_name:literal $start:ident
        ($($send:ident)? => $receive:ident $(, $argument:ident: $kind:ty)*) $part:expr;
    )*) => {
        /// Every rank must make the same collective calls, in the same order. A buffer that only
        /// the root uses may be empty elsewhere. Blocks lie side by side, in order of rank, and
        /// counts must add up to their buffer's length.
        impl Communicator<'_> {$(
            #[doc = concat!("`", $name, "`:")]
            $(#[$doc])*
            #[inline]
            pub fn $blocking<T: Element>(
                &self,
                $($send: &[T],)?
                $receive: &mut [T],
                $($argument: $kind,)*
            ) -> Result<()> {
                $(let $send = Slice::shared($send);)?
                let $receive = Slice::exclusive($receive);
                self.run($name, $part)
            }

            #[doc = concat!("`", $start_name, "`: starts [`Self::", stringify!($blocking), "`].")]
            #[inline]
            pub fn $start<'scope, T: Element>(
                &self,
                scope: &'scope Scope<'scope, '_>,
                $($send: &'scope [T],)?
                $receive: &'scope mut [T],
                $($argument: $kind,)*
            ) -> Result<Request<'scope, T>> {
                $(let $send = Slice::shared($send);)?
                let $receive = Slice::exclusive($receive);
                let ticket = self.launch(&scope.ledger, $start_name, $part)?;
                // SAFETY: the slice was borrowed for `'scope`, and only this operation uses it.
                Ok(unsafe { Request::holding(ticket, $receive) })
            }
        )*}
    };
}

collectives! {
    /// copies the root's buffer to every rank.
    "MPI_Bcast" broadcast, "MPI_Ibcast" start_broadcast
    (=> buffer, root: u32) Part::Broadcast(buffer, root);

    /// gives the root an equal block from each rank.
    "MPI_Gather" gather, "MPI_Igather" start_gather
    (send => receive, root: u32) Part::Gather(send, receive, None, root);

    /// gives the root `counts[rank]` elements from each rank. Only the root's counts matter.
    "MPI_Gatherv" gather_varied, "MPI_Igatherv" start_gather_varied
    (send => receive, counts: &[usize], root: u32) Part::Gather(send, receive, Some(counts), root);

    /// gives each rank an equal block of the root's.
    "MPI_Scatter" scatter, "MPI_Iscatter" start_scatter
    (send => receive, root: u32) Part::Scatter(send, receive, None, root);

    /// gives each rank `counts[rank]` of the root's elements. Only the root's counts matter.
    "MPI_Scatterv" scatter_varied, "MPI_Iscatterv" start_scatter_varied
    (send => receive, counts: &[usize], root: u32) Part::Scatter(send, receive, Some(counts), root);

    /// gives every rank an equal block from each.
    "MPI_Allgather" all_gather, "MPI_Iallgather" start_all_gather
    (send => receive) Part::AllGather(send, receive, None);

    /// gives every rank `counts[rank]` elements from each.
    "MPI_Allgatherv" all_gather_varied, "MPI_Iallgatherv" start_all_gather_varied
    (send => receive, counts: &[usize]) Part::AllGather(send, receive, Some(counts));

    /// every rank sends each its own equal block.
    "MPI_Alltoall" all_to_all, "MPI_Ialltoall" start_all_to_all
    (send => receive) Part::AllToAll(send, receive, None);

    /// every rank sends each its own block, of any length.
    "MPI_Alltoallv" all_to_all_varied, "MPI_Ialltoallv" start_all_to_all_varied
    (send => receive, send_counts: &[usize], receive_counts: &[usize])
    Part::AllToAll(send, receive, Some((send_counts, receive_counts)));

    /// combines the ranks' buffers, element by element, at the root.
    "MPI_Reduce" reduce, "MPI_Ireduce" start_reduce
    (send => receive, op: &Op<T>, root: u32) Part::Reduce(send, receive, &op.erased, root);

    /// combines the ranks' buffers, element by element, at every rank.
    "MPI_Allreduce" all_reduce, "MPI_Iallreduce" start_all_reduce
    (send => receive, op: &Op<T>) Part::AllReduce(Some(send), receive, &op.erased);

    /// the same with `MPI_IN_PLACE`, so that the result replaces the input.
    "MPI_Allreduce" all_reduce_in_place, "MPI_Iallreduce" start_all_reduce_in_place
    (=> buffer, op: &Op<T>) Part::AllReduce(None, buffer, &op.erased);

    /// combines the ranks' buffers, and gives each rank an equal block of the result.
    "MPI_Reduce_scatter_block" reduce_scatter, "MPI_Ireduce_scatter_block" start_reduce_scatter
    (send => receive, op: &Op<T>) Part::ReduceScatter(send, receive, None, &op.erased);

    /// combines the ranks' buffers, and gives each rank `counts[rank]` elements of the result.
    "MPI_Reduce_scatter" reduce_scatter_varied, "MPI_Ireduce_scatter" start_reduce_scatter_varied
    (send => receive, counts: &[usize], op: &Op<T>)
    Part::ReduceScatter(send, receive, Some(counts), &op.erased);

    /// combines the buffers of the ranks up to and including this one.
    "MPI_Scan" scan, "MPI_Iscan" start_scan
    (send => receive, op: &Op<T>) Part::Scan(send, receive, &op.erased);

    /// combines the buffers of the ranks before this one. Rank 0 receives nothing.
    "MPI_Exscan" exclusive_scan, "MPI_Iexscan" start_exclusive_scan
    (send => receive, op: &Op<T>) Part::ExclusiveScan(send, receive, &op.erased);

    /// gives this rank an equal block from each of its [`Self::sources`].
    "MPI_Neighbor_allgather" neighbour_gather, "MPI_Ineighbor_allgather" start_neighbour_gather
    (send => receive) Part::NeighbourGather(send, receive, None);

    /// gives this rank a block of any length from each of its [`Self::sources`].
    "MPI_Neighbor_allgatherv" neighbour_gather_varied,
    "MPI_Ineighbor_allgatherv" start_neighbour_gather_varied
    (send => receive, counts: &[usize]) Part::NeighbourGather(send, receive, Some(counts));

    /// sends each of this rank's [`Self::destinations`] its own equal block.
    "MPI_Neighbor_alltoall" neighbour_exchange, "MPI_Ineighbor_alltoall" start_neighbour_exchange
    (send => receive) Part::NeighbourExchange(send, receive, None);

    /// sends each of this rank's [`Self::destinations`] its own block, of any length.
    "MPI_Neighbor_alltoallv" neighbour_exchange_varied,
    "MPI_Ineighbor_alltoallv" start_neighbour_exchange_varied
    (send => receive, send_counts: &[usize], receive_counts: &[usize])
    Part::NeighbourExchange(send, receive, Some((send_counts, receive_counts)));
}
