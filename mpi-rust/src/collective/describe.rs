//! Turns a rank's part in a collective into the engine's terms.

use crate::element::Slice;
use crate::{Communicator, Error, Result};
use mpi_core::{Buffer, Collective, Op, Root};

/// The length of each block, where they are not all the same.
type Counts<'a> = Option<&'a [usize]>;

/// What is sent comes before what is received, and the root is last.
pub(super) enum Part<'a> {
    Barrier,
    Broadcast(Slice, u32),
    Gather(Slice, Slice, Counts<'a>, u32),
    Scatter(Slice, Slice, Counts<'a>, u32),
    AllGather(Slice, Slice, Counts<'a>),
    AllToAll(Slice, Slice, Option<(&'a [usize], &'a [usize])>),
    Reduce(Slice, Slice, &'a Op, u32),
    AllReduce(Option<Slice>, Slice, &'a Op),
    ReduceScatter(Slice, Slice, Counts<'a>, &'a Op),
    Scan(Slice, Slice, &'a Op),
    ExclusiveScan(Slice, Slice, &'a Op),
    NeighbourGather(Slice, Slice, Counts<'a>),
    NeighbourExchange(Slice, Slice, Option<(&'a [usize], &'a [usize])>),
}

impl Communicator<'_> {
    /// # Safety
    /// As for `Job::buffer`, for each slice.
    pub(super) unsafe fn describe(&self, part: Part<'_>) -> Result<Collective> {
        // SAFETY: the caller's promise is passed on.
        let whole = |slice| unsafe { self.job.buffer(slice) };
        let given = |slice| whole(slice).map(Some);
        let blocks = |slice, counts: &[usize]| -> Result<Vec<Buffer>> {
            cut(slice, counts)?.map(whole).collect()
        };
        let at_root = |slice, counts, root| match self.rank() == root {
            true => blocks(slice, counts),
            false => Ok(Vec::new()),
        };
        let root_at = |root| self.check_rank(root).map(Root::Rank);
        Ok(match part {
            Part::Barrier => Collective::Barrier,
            Part::Broadcast(buffer, root) => {
                Collective::Bcast { buffer: whole(buffer)?, root: root_at(root)? }
            }
            Part::Gather(send, receive, None, root) => Collective::Gather {
                send: given(send)?,
                receive: whole(receive)?,
                root: root_at(root)?,
            },
            Part::Gather(send, receive, Some(counts), root) => Collective::Gatherv {
                send: given(send)?,
                receive: at_root(receive, counts, root)?,
                root: root_at(root)?,
            },
            Part::Scatter(send, receive, None, root) => Collective::Scatter {
                send: whole(send)?,
                receive: given(receive)?,
                root: root_at(root)?,
            },
            Part::Scatter(send, receive, Some(counts), root) => Collective::Scatterv {
                send: at_root(send, counts, root)?,
                receive: given(receive)?,
                root: root_at(root)?,
            },
            Part::AllGather(send, receive, None) => {
                Collective::Allgather { send: given(send)?, receive: whole(receive)? }
            }
            Part::AllGather(send, receive, Some(counts)) => {
                Collective::Allgatherv { send: given(send)?, receive: blocks(receive, counts)? }
            }
            Part::AllToAll(send, receive, None) => {
                Collective::Alltoall { send: given(send)?, receive: whole(receive)? }
            }
            Part::AllToAll(send, receive, Some((sent, received))) => Collective::Alltoallv {
                send: Some(blocks(send, sent)?),
                receive: blocks(receive, received)?,
            },
            Part::Reduce(send, receive, op, root) => Collective::Reduce {
                send: given(send)?,
                receive: whole(receive)?,
                op: op.clone(),
                root: root_at(root)?,
            },
            Part::AllReduce(send, receive, op) => Collective::Allreduce {
                send: send.map(whole).transpose()?,
                receive: whole(receive)?,
                op: op.clone(),
            },
            Part::ReduceScatter(send, receive, counts, op) => {
                let (send, receive, op) = (given(send)?, whole(receive)?, op.clone());
                match counts.map(<[usize]>::to_vec) {
                    None => Collective::ReduceScatterBlock { send, receive, op },
                    Some(counts) => Collective::ReduceScatter { send, receive, op, counts },
                }
            }
            Part::Scan(send, receive, op) => {
                Collective::Scan { send: given(send)?, receive: whole(receive)?, op: op.clone() }
            }
            Part::ExclusiveScan(send, receive, op) => {
                Collective::Exscan { send: given(send)?, receive: whole(receive)?, op: op.clone() }
            }
            Part::NeighbourGather(send, receive, counts) => {
                let equal = vec![send.count; self.degrees()?.0];
                let receive = blocks(receive, counts.unwrap_or(&equal))?;
                Collective::NeighborAllgather { send: whole(send)?, receive }
            }
            Part::NeighbourExchange(send, receive, counts) => {
                let (sources, destinations) = self.degrees()?;
                let equal = |slice: Slice, blocks: usize| vec![slice.count / blocks.max(1); blocks];
                let equal = (equal(send, destinations), equal(receive, sources));
                let (sent, received) = counts.unwrap_or((&equal.0, &equal.1));
                Collective::NeighborAlltoall {
                    send: blocks(send, sent)?,
                    receive: blocks(receive, received)?,
                }
            }
        })
    }

    fn degrees(&self) -> Result<(usize, usize)> {
        Ok(self.members.require_topology().map_err(Error::from_engine)?.degrees(self.rank()))
    }
}

/// Cuts a slice into blocks that cover it exactly.
fn cut(slice: Slice, counts: &[usize]) -> Result<impl Iterator<Item = Slice>> {
    let (total, len) = (counts.iter().map(|&count| count as u128).sum::<u128>(), slice.count);
    if total != len as u128 {
        let blocks = counts.len();
        return Err(Error::Count(format!(
            "{blocks} blocks add up to {total} elements, but their buffer has {len}"
        )));
    }
    Ok(counts.iter().scan(slice.start, move |next, &count| {
        let start = std::mem::replace(next, next.wrapping_add(count * slice.shape.extent));
        Some(Slice { start, count, ..slice })
    }))
}
