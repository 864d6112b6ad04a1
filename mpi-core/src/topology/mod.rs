//! Process topologies (MPI 4.1, chapter 8). Keel never reorders ranks for one.

mod cartesian;
mod dimensions;
mod graph;

pub use cartesian::Cartesian;
pub use dimensions::fill_dimensions;
pub use graph::{DistributedGraph, Edge, Graph};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(DistributedGraph),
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

    #[inline]
    pub(crate) fn source(&self, rank: u32, slot: usize) -> Option<u32> {
        match self {
            Self::Cartesian(grid) => grid.neighbour(rank, slot),
            Self::Graph(graph) => Some(graph.edges_of(rank)[slot]),
            Self::Distributed(graph) => somebody(&graph.sources[slot]),
        }
    }

    #[inline]
    pub(crate) fn destination(&self, rank: u32, slot: usize) -> Option<u32> {
        match self {
            Self::Distributed(graph) => somebody(&graph.destinations[slot]),
            _ => self.source(rank, slot),
        }
    }

    /// How many sources and destinations this rank has.
    pub fn degrees(&self, rank: u32) -> (usize, usize) {
        match self {
            Self::Cartesian(grid) => (2 * grid.sizes().len(), 2 * grid.sizes().len()),
            Self::Graph(graph) => (graph.edges_of(rank).len(), graph.edges_of(rank).len()),
            Self::Distributed(graph) => (graph.sources.len(), graph.destinations.len()),
        }
    }
}
