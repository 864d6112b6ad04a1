//! Which buffers of a collective call this rank reads or writes, for the costly checks.

use crate::collective::{Collective, Root};
use crate::communicator::Communicator;
use crate::datatype::Buffer;
use std::slice::from_ref;

impl Collective {
    /// The buffers that are read, and those that are written. The rest are not significant here.
    pub fn buffers(&self, comm: &Communicator) -> [&[Buffer]; 2] {
        let is_root = |root: &Root| {
            *root == Root::Here || !comm.is_inter() && *root == Root::Rank(comm.rank())
        };
        let takes_part = |root: &Root| matches!(root, Root::Rank(_));
        let only = |condition: bool, buffers| if condition { buffers } else { &[][..] };
        let towards =
            |root, send, receive| [only(takes_part(root), send), only(is_root(root), receive)];
        let from =
            |root, send, receive| [only(is_root(root), send), only(takes_part(root), receive)];
        match self {
            Self::Barrier => [&[], &[]],
            Self::Bcast { buffer, root } if is_root(root) => [from_ref(buffer), &[]],
            Self::Bcast { buffer, root } => from(root, &[], from_ref(buffer)),
            Self::Gather { send, receive, root } | Self::Reduce { send, receive, root, .. } => {
                towards(root, send.as_slice(), from_ref(receive))
            }
            Self::Gatherv { send, receive, root } => towards(root, send.as_slice(), receive),
            Self::Scatter { send, receive, root } => from(root, from_ref(send), receive.as_slice()),
            Self::Scatterv { send, receive, root } => from(root, send, receive.as_slice()),
            Self::Allgather { send, receive }
            | Self::Alltoall { send, receive }
            | Self::Allreduce { send, receive, .. }
            | Self::Scan { send, receive, .. }
            | Self::ReduceScatterBlock { send, receive, .. } => {
                [send.as_slice(), from_ref(receive)]
            }
            Self::ReduceScatter { send, receive, counts, .. } => {
                [send.as_slice(), only(counts[comm.rank() as usize] > 0, from_ref(receive))]
            }
            Self::Exscan { send, receive, .. } => {
                [send.as_slice(), only(comm.rank() > 0, from_ref(receive))]
            }
            Self::Allgatherv { send, receive } => [send.as_slice(), receive],
            Self::Alltoallv { send, receive } => [send.as_deref().unwrap_or_default(), receive],
            // Nothing is written for a neighbour that is `MPI_PROC_NULL`, so its block may overlap.
            Self::NeighborAllgather { send, .. } => [from_ref(send), &[]],
            Self::NeighborAlltoall { .. } => [&[], &[]],
        }
    }

    /// The same for a neighbourhood collective, with the blocks of its real neighbours.
    pub(super) fn neighbour_buffers(&self, comm: &Communicator) -> Option<[Vec<Buffer>; 2]> {
        let real = |blocks: &[Buffer], peers: Vec<Option<u32>>| {
            blocks
                .iter()
                .zip(peers)
                .filter_map(|(block, peer)| peer.and(Some(block.clone())))
                .collect()
        };
        let (topology, rank) = (comm.topology()?, comm.rank());
        let (send, receive) = match self {
            Self::NeighborAllgather { send, receive } => (vec![send.clone()], receive),
            Self::NeighborAlltoall { send, receive } => {
                (real(send, topology.destinations(rank)), receive)
            }
            _ => return None,
        };
        Some([send, real(receive, topology.sources(rank))])
    }
}
