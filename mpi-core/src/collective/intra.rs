//! Picks the algorithm for a checked collective on an intra-communicator, whether its steps are
//! planned or taken directly.

use super::bruck::{Cuts, starts};
use super::gather::Blocks;
use super::plan::{Plan, Steps, Team};
use super::{
    Collective, Root, allgather, alltoall, barrier, bcast, flat_tree, gather, reduce, scan,
};
use crate::communicator::Communicator;
use crate::datatype::Buffer;
use crate::op::Op;
use crate::peers::{Hosts, Peers};
use crate::topology::Topology;

/// Across hosts, a reduction works on no more than so many ranks' shares at once.
const MOST_SHARES: usize = 64;

#[inline]
pub(super) fn plan(plan: &mut Plan, comm: &Communicator, collective: &Collective, peers: &Peers) {
    let team = Team::new(comm.group(), comm.rank());
    let hosts = comm.hosts(peers).filter(|_| plan.commutes());
    let place = |root: &Root| if let Root::Rank(root) = root { *root as usize } else { team.me };
    let borrowed = hosts.map(|hosts| &**hosts);
    let shared = reduce::SEGMENT_SHARE * hosts.map_or(team.size, |_| team.size.min(MOST_SHARES));
    match collective {
        Collective::Barrier => barrier_on(plan, comm, peers),
        Collective::Bcast { buffer, root } => bcast_on(plan, comm, peers, buffer, place(root)),
        Collective::Gather { send, receive, root } => gather::gather(
            plan,
            team,
            hosts,
            send.as_ref(),
            Blocks::new(receive, team, 0),
            place(root),
        ),
        Collective::Gatherv { send, receive, root } => {
            gather::gather_directly(plan, team, send.as_ref(), each(receive), place(root))
        }
        Collective::Scatter { send, receive, root } => gather::scatter(
            plan,
            team,
            hosts,
            Blocks::new(send, team, 0),
            receive.as_ref(),
            place(root),
        ),
        Collective::Scatterv { send, receive, root } => {
            gather::scatter_directly(plan, team, each(send), receive.as_ref(), place(root))
        }
        Collective::Allgather { send, receive } => {
            allgather::allgather(plan, team, borrowed, send.as_ref(), receive)
        }
        Collective::Allgatherv { send, receive } => {
            allgather::allgatherv(plan, team, borrowed, send.as_ref(), receive)
        }
        Collective::Alltoall { send, receive } => {
            alltoall_on(plan, comm, peers, send.as_ref(), receive)
        }
        Collective::Alltoallv { send, receive } => {
            alltoall::in_pairs(plan, team, send.as_deref().map(each), each(receive))
        }
        Collective::Reduce { send, receive, root, .. } => {
            let root = place(root);
            let algorithm = |plan: &mut Plan, input: &Buffer, output: &Buffer| match hosts {
                Some(hosts) => hosts.reduce(plan, [input, output], team.member(root)),
                None => reduce::reduce(plan, team, input, output, root),
            };
            packed(plan, shared, send, receive, root == team.me, algorithm)
        }
        Collective::Allreduce { send, receive, .. } => {
            let commutes = plan.commutes();
            packed(plan, shared, send, receive, true, |plan, input, output| {
                allreduce_on(plan, comm, peers, commutes, [input, output])
            })
        }
        Collective::Scan { send, receive, .. } => {
            packed(plan, plan.segment, send, receive, true, |plan, from, to| {
                scan::scan(plan, team, from, to)
            })
        }
        Collective::Exscan { send, receive, .. } => {
            packed(plan, plan.segment, send, receive, team.me > 0, |plan, from, to| {
                scan::exscan(plan, team, from, to)
            })
        }
        Collective::ReduceScatterBlock { send, receive, .. } => {
            let len = send.as_ref().unwrap_or(receive).len() / team.size;
            let cuts = Cuts::Even { elements: team.size, unit: len, parts: team.size };
            reduce_scatter(plan, team, borrowed, send.as_ref().unwrap_or(receive), receive, cuts)
        }
        Collective::ReduceScatter { send, receive, counts, .. } => {
            let input = send.as_ref().unwrap_or(receive);
            let starts = starts(counts.iter().map(|count| count * input.datatype().size()));
            reduce_scatter(plan, team, borrowed, input, receive, Cuts::At(&starts))
        }
        Collective::NeighborAllgather { send, receive } => {
            neighbours(plan, comm, |_| send.clone(), receive)
        }
        Collective::NeighborAlltoall { send, receive } => {
            neighbours(plan, comm, each(send), receive)
        }
    }
}

/// Takes the steps of the calls that can do without a plan. Returns whether this is one.
#[inline(always)]
pub(super) fn directly(
    steps: &mut impl Steps,
    comm: &Communicator,
    collective: &Collective,
    peers: &Peers,
) -> bool {
    match collective {
        Collective::Barrier => barrier_on(steps, comm, peers),
        Collective::Bcast { buffer, root: Root::Rank(root) } => {
            bcast_on(steps, comm, peers, buffer, *root as usize)
        }
        Collective::Alltoall { send, receive } => {
            alltoall_on(steps, comm, peers, send.as_ref(), receive)
        }
        Collective::Allreduce { send, receive, op: Op::Predefined(_) } => {
            let input = send.as_ref().unwrap_or(receive);
            if input.as_contiguous().and(receive.as_contiguous()).is_none() {
                return false;
            }
            allreduce_on(steps, comm, peers, true, [input, receive]);
        }
        _ => return false,
    }
    true
}

#[inline(always)]
pub(crate) fn barrier_on(steps: &mut impl Steps, comm: &Communicator, peers: &Peers) {
    let team = Team::new(comm.group(), comm.rank());
    match comm.hosts(peers) {
        Some(hosts) => steps.planned(|plan| hosts.barrier(plan)),
        None if flat_tree::suits(comm, peers) => flat_tree::barrier(steps, team),
        None => barrier::barrier(steps, team),
    }
}

#[inline(always)]
fn bcast_on(
    steps: &mut impl Steps,
    comm: &Communicator,
    peers: &Peers,
    data: &Buffer,
    root: usize,
) {
    let team = Team::new(comm.group(), comm.rank());
    match comm.hosts(peers) {
        Some(hosts) => steps.planned(|plan| hosts.bcast(plan, data, team.member(root))),
        None => bcast::bcast(steps, team, data, root),
    }
}

#[inline(always)]
fn allreduce_on(
    steps: &mut impl Steps,
    comm: &Communicator,
    peers: &Peers,
    commutes: bool,
    [input, output]: [&Buffer; 2],
) {
    let team = Team::new(comm.group(), comm.rank());
    match comm.hosts(peers) {
        Some(hosts) if commutes => steps.planned(|plan| hosts.allreduce(plan, [input, output])),
        None if input.len() <= flat_tree::LONGEST && flat_tree::suits(comm, peers) => {
            flat_tree::allreduce(steps, team, input, output)
        }
        _ => reduce::allreduce(steps, team, input, output),
    }
}

#[inline(always)]
fn alltoall_on(
    steps: &mut impl Steps,
    comm: &Communicator,
    peers: &Peers,
    send: Option<&Buffer>,
    receive: &Buffer,
) {
    let (team, all) = (Team::new(comm.group(), comm.rank()), send.unwrap_or(receive));
    match comm.hosts(peers).filter(|hosts| hosts.bundles(all.len() / team.size)) {
        Some(hosts) => steps.planned(|plan| hosts.alltoall(plan, all, receive)),
        None => alltoall::alltoall(steps, team, send, receive),
    }
}

/// For the ranks of any `team`, such as those that make a communicator.
pub(crate) fn allgather_on(
    plan: &mut Plan,
    team: Team,
    peers: &Peers,
    mine: Option<&Buffer>,
    all: &Buffer,
) {
    allgather::allgather(plan, team, team.hosts(peers).as_deref(), mine, all);
}

fn each(blocks: &[Buffer]) -> impl Fn(usize) -> Buffer {
    |rank| blocks[rank].clone()
}

/// Runs a reduction's `algorithm` on each segment, with contiguous copies where they are needed.
#[inline]
fn packed(
    plan: &mut Plan,
    segment: usize,
    send: &Option<Buffer>,
    receive: &Buffer,
    gets_result: bool,
    algorithm: impl Fn(&mut Plan, &Buffer, &Buffer),
) {
    let whole = send.as_ref().unwrap_or(receive);
    plan.in_segments(whole.len(), segment, |plan, offset, len| {
        let input = plan.packed(&whole.clipped(offset, len));
        if !gets_result {
            return algorithm(plan, &input, &Buffer::empty());
        }
        let receive = receive.clipped(offset, len);
        let output = if send.is_some() { plan.packed_room(&receive) } else { input.clone() };
        algorithm(plan, &input, &output);
        plan.copy(&output, &receive);
    });
}

/// A segment has a part of every rank's block. In place, its result covers only what has been read.
fn reduce_scatter(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Hosts>,
    input: &Buffer,
    receive: &Buffer,
    cuts: Cuts,
) {
    let hosts = hosts.filter(|hosts| hosts.has_lanes_for(input.len()) && !input.is_empty());
    let algorithm = |plan: &mut Plan, input: &Buffer, output: &Buffer, cuts: Cuts| match hosts {
        Some(hosts) => hosts.reduce_scatter(plan, input, output, cuts),
        None => reduce::reduce_scatter(plan, team, input, output, cuts),
    };
    let output = receive.part(0, cuts.block(input, team.me).len());
    let longest = (0..team.size).map(|rank| cuts.block(input, rank).len()).max().unwrap_or(0);
    // Across hosts a segment's length decides the order of operands, so no setting may change it.
    let segment = if hosts.is_some() {
        (64_usize << 10).next_multiple_of(crate::op::WHOLE_ELEMENTS)
    } else {
        plan.segment
    };
    plan.in_segments(longest, segment, |plan, offset, len| {
        if len >= longest {
            let input = plan.packed(input);
            return algorithm(plan, &input, &output, cuts);
        }
        let parts = (0..team.size).map(|rank| cuts.block(input, rank).clipped(offset, len));
        let starts = starts(parts.clone().map(|part| part.len()));
        let (packed, cuts) = (plan.scratch(starts[team.size]), Cuts::At(&starts));
        parts.enumerate().for_each(|(rank, part)| plan.copy(&part, &cuts.block(&packed, rank)));
        algorithm(plan, &packed, &output.clipped(offset, len), cuts);
    });
}

fn neighbours(
    plan: &mut Plan,
    comm: &Communicator,
    send: impl Fn(usize) -> Buffer,
    receive: &[Buffer],
) {
    let topology = comm.topology().expect("the call was checked");
    for (slot, to) in topology.destinations(comm.rank()).into_iter().enumerate() {
        if let Some(to) = to {
            plan.send(comm.peer(to), &send(slot));
        }
    }
    // What a rank sends downwards arrives from above, even where one neighbour is on both sides
    // (MPI 4.1, section 8.6).
    let swap = usize::from(matches!(topology, Topology::Cartesian(_)));
    let sources = topology.sources(comm.rank());
    for slot in (0..sources.len()).map(|slot| slot ^ swap) {
        if let Some(from) = sources[slot] {
            plan.receive(comm.peer(from), &receive[slot]);
        }
    }
}
