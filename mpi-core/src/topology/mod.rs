//! Process topologies (MPI 4.1, chapter 8). Keel never reorders ranks for one.

mod cartesian;
mod dimensions;
mod graph;

pub use cartesian::Cartesian;
pub use dimensions::fill_dimensions;
pub use graph::{DistributedGraph, Edge, Graph};

use crate::group::Group;
use fabric_trait::Rank;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(DistributedGraph),
}

/// The processes that a rank exchanges with in a neighbourhood collective, in the order of their
/// messages. Each comes with the number of its block.
#[derive(Debug)]
pub(crate) struct Neighbours {
    pub sources: Vec<(usize, Rank)>,
    pub destinations: Vec<(usize, Rank)>,
}

fn somebody(&(rank, _): &(u32, i32)) -> Option<u32> {
    (rank != DistributedGraph::NOBODY).then_some(rank)
}

impl Topology {
    /// Whom this rank hears from, in the order of a neighbourhood collective's blocks. `None` is
    /// the edge of a grid, or `MPI_PROC_NULL`.
    pub fn sources(&self, rank: u32) -> Vec<Option<u32>> {
        (0..self.degrees(rank).0).map(|slot| self.source(rank, slot)).collect()
    }

    pub fn destinations(&self, rank: u32) -> Vec<Option<u32>> {
        (0..self.degrees(rank).1).map(|slot| self.destination(rank, slot)).collect()
    }

    pub(crate) fn neighbours(&self, rank: u32, group: &Group) -> Neighbours {
        let (sources, destinations) = self.degrees(rank);
        // What a rank sends downwards arrives from above, even where one neighbour is on both sides
        // (MPI 4.1, section 8.6).
        let swap = usize::from(matches!(self, Self::Cartesian(_)));
        let source = |slot| Some((slot ^ swap, group.member(self.source(rank, slot ^ swap)?)));
        let destination = |slot| Some((slot, group.member(self.destination(rank, slot)?)));
        Neighbours {
            sources: (0..sources).filter_map(source).collect(),
            destinations: (0..destinations).filter_map(destination).collect(),
        }
    }

    fn source(&self, rank: u32, slot: usize) -> Option<u32> {
        match self {
            Self::Cartesian(grid) => grid.neighbour(rank, slot),
            Self::Graph(graph) => Some(graph.edges_of(rank)[slot]),
            Self::Distributed(graph) => somebody(&graph.sources[slot]),
        }
    }

    fn destination(&self, rank: u32, slot: usize) -> Option<u32> {
        match self {
            Self::Distributed(graph) => somebody(&graph.destinations[slot]),
            _ => self.source(rank, slot),
        }
    }

    /// How many sources and destinations this rank has.
    #[inline]
    pub fn degrees(&self, rank: u32) -> (usize, usize) {
        match self {
            Self::Cartesian(grid) => (2 * grid.sizes().len(), 2 * grid.sizes().len()),
            Self::Graph(graph) => (graph.edges_of(rank).len(), graph.edges_of(rank).len()),
            Self::Distributed(graph) => (graph.sources.len(), graph.destinations.len()),
        }
    }
}
