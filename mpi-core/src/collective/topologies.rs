//! Making communicators that have a topology.

use super::alltoall::{alltoall, exchange};
use super::creation::{Shape, context_in, deliver, highest};
use super::plan::{Team, values};
use super::{CollectiveCall, CollectiveKind as Kind, Collectives, Pending};
use crate::communicator::Communicator;
use crate::error::{Result, bail};
use crate::report::Check;
use crate::topology::{Cartesian, DistributedGraph, Edge, Graph, Topology};
use fabric_trait::Fabric;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

impl<F: Fabric> Collectives<'_, F> {
    pub fn create_cartesian(
        &mut self,
        comm: &Communicator,
        sizes: &[i32],
        periods: &[bool],
    ) -> Result<Pending> {
        let grid = Cartesian::new(sizes, periods, comm.size())?;
        let given = self.hash_of((sizes, periods));
        self.lay_over((Kind::CreateCartesian, given), comm, grid.ranks(), Topology::Cartesian(grid))
    }

    /// Cuts a grid into grids of the dimensions that `remain`.
    pub fn sub_cartesian(&mut self, comm: &Communicator, remain: &[bool]) -> Result<Pending> {
        let Topology::Cartesian(grid) = comm.require_topology()? else {
            bail!(Topology, "the communicator is not Cartesian");
        };
        let (slice, which) = grid.slice(comm.rank(), remain)?;
        let shape = Shape::Same(Some(Topology::Cartesian(slice)));
        Ok(self.split_as(Kind::SubCartesian, comm, Some(which as i32), 0, shape))
    }

    pub fn create_graph(
        &mut self,
        comm: &Communicator,
        index: &[i32],
        edges: &[i32],
    ) -> Result<Pending> {
        let graph = Graph::new(index, edges, comm.size())?;
        self.lay_over(
            (Kind::CreateGraph, self.hash_of((index, edges))),
            comm,
            graph.ranks(),
            Topology::Graph(graph),
        )
    }

    /// Each rank gives its own neighbours.
    pub fn create_adjacent(
        &mut self,
        comm: &Communicator,
        graph: DistributedGraph,
    ) -> Result<Pending> {
        for &(rank, weight) in graph.sources.iter().chain(&graph.destinations) {
            // MPI forbids `MPI_PROC_NULL` here, and MPICH lets it pass.
            let is_nobody = rank == DistributedGraph::NOBODY;
            let check = |rank| Edge { source: rank, destination: rank, weight }.check(comm.size());
            check(if is_nobody { comm.rank() } else { rank })?;
            if is_nobody && self.p2p.config().checks && !self.p2p.ignores_here(Check::Forbidden) {
                check(rank).map_err(|error| error.found_by(Check::Forbidden))?;
            }
        }
        self.lay_over((Kind::CreateAdjacent, 0), comm, comm.size(), Topology::Distributed(graph))
    }

    /// Each rank gives any edges, and learns those that touch it.
    pub fn create_distributed(
        &mut self,
        comm: &Communicator,
        edges: &[Edge],
        is_weighted: bool,
    ) -> Result<Pending> {
        comm.require_intra("a topology")?;
        let mut for_rank = vec![Vec::new(); comm.size() as usize];
        for edge in edges {
            edge.check(comm.size())?;
            for_rank[edge.source as usize].push(*edge);
            if edge.destination != edge.source {
                for_rank[edge.destination as usize].push(*edge);
            }
        }
        let (proposal, group, me) = (self.fresh_context(), comm.group().clone(), comm.rank());
        Ok(self.make(CollectiveCall::next(comm, Kind::CreateDistributed), |plan, peers, made| {
            let context = highest(plan, Team::new(&group, me), peers, proposal);
            let lengths: Vec<usize> =
                for_rank.iter().map(|edges| size_of_val(&edges[..])).collect();
            let (told, heard) = (plan.constant(&lengths), plan.scratch(size_of_val(&lengths[..])));
            alltoall(plan, Team::new(&group, me), Some(&told), &heard);
            plan.then(move |plan| {
                let sent: Vec<_> = for_rank.iter().map(|edges| plan.constant(edges)).collect();
                let got: Vec<_> = values(&heard).into_iter().map(|len| plan.scratch(len)).collect();
                let send = Some(|rank: usize| sent[rank].clone());
                exchange(plan, Team::new(&group, me), send, |rank| &got[rank]);
                plan.then(move |plan| {
                    let graph = own_edges(got.iter().flat_map(values), me, is_weighted);
                    let comm = Communicator::intra(context_in(&context), group, me);
                    deliver(plan, &made, comm.with_topology(Topology::Distributed(graph)));
                });
            });
        }))
    }

    /// Of arguments that all ranks must give alike. MPICH lets them differ, so it is 0 in production.
    fn hash_of(&self, arguments: impl Hash) -> u32 {
        let is_checked = self.p2p.config().checks && !self.p2p.ignores(Check::Forbidden, 0);
        if is_checked { FxBuildHasher.hash_one(arguments) as u32 } else { 0 }
    }

    /// Gives the first `ranks` of `comm` a topology.
    fn lay_over(
        &mut self,
        (kind, arguments): (Kind, u32),
        comm: &Communicator,
        ranks: u32,
        topology: Topology,
    ) -> Result<Pending> {
        comm.require_intra("a topology")?;
        let (group, me) = (comm.group().first(ranks), comm.rank());
        let make = move |context| {
            (me < ranks).then(|| Communicator::intra(context, group, me).with_topology(topology))
        };
        let mut call = CollectiveCall::next(comm, kind);
        call.signature.details = ranks ^ arguments;
        Ok(self.agree(call, Team::new(comm.group(), me), make))
    }
}

fn own_edges(edges: impl Iterator<Item = Edge>, me: u32, is_weighted: bool) -> DistributedGraph {
    let mut graph = DistributedGraph { is_weighted, ..DistributedGraph::default() };
    for Edge { source, destination, weight } in edges {
        if destination == me {
            graph.sources.push((source, weight));
        }
        if source == me {
            graph.destinations.push((destination, weight));
        }
    }
    graph
}
