//! Picks the algorithm for a checked collective on an intra-communicator.

use super::bruck::{Cuts, starts};

use super::plan::{Plan, Team};
use super::{
    Collective, Known, Root, allgather, alltoall, barrier, bcast, flat_tree, gather, reduce, scan,
};
use crate::communicator::Communicator;
use crate::config::SHORTEST_SEGMENT;
use crate::datatype::{Buffer, quotient};

use crate::peers::{Hosts, Peers};
use crate::topology::Neighbours;
use fabric_trait::hint::out_of_line;

/// Across hosts, a reduction works on no more than so many ranks' shares at once.
const MOST_SHARES: usize = 64;

#[inline(always)]
fn allreduce(
    plan: &mut Plan,
    comm: &Communicator,
    peers: &Peers,
    send: &Option<Buffer>,
    receive: &Buffer,
) {
    // A team that is kept would be copied with wide moves, which stall.
    let (team, hosts) = (|| Team::new(comm.group(), comm.rank()), comm.hosts(peers));
    let hosts = hosts.filter(|_| plan.commutes());
    let segment = |_: &Plan| shared_segment(team(), hosts.is_some());
    packed(
        plan,
        segment,
        send,
        receive,
        true,
        #[inline(always)]
        |plan, input, output| match hosts {
            Some(hosts) => hosts.allreduce(plan, [input, output]),
            None if has_hub(comm, peers) && flat_tree::carries(team().size, input.len()) => {
                flat_tree::allreduce(plan, team(), input, output)
            }
            None => reduce::allreduce(plan, team(), input, output),
        },
    )
}

/// Whether all ranks share one oversubscribed host, whose first serves as the flat tree's root.
#[inline(always)]
fn has_hub(comm: &Communicator, peers: &Peers) -> bool {
    flat_tree::suits(comm, peers) && comm.hosts(peers).is_none()
}

fn shared_segment(team: Team, has_levels: bool) -> usize {
    reduce::SEGMENT_SHARE * if has_levels { team.size.min(MOST_SHARES) } else { team.size }
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn plan(plan: &mut Plan, comm: &Communicator, collective: Known, peers: &Peers) {
    let hosts = comm.hosts(peers).filter(|_| plan.commutes());
    let team = Team::new(comm.group(), comm.rank());
    let place = |root: &Root| if let Root::Rank(root) = root { *root as usize } else { team.me };
    let borrowed = hosts.map(|hosts| &**hosts);
    match collective.get() {
        Collective::Barrier => barrier_on(plan, comm, peers),
        Collective::Allreduce { send, receive, .. } => allreduce(plan, comm, peers, send, receive),
        Collective::Bcast { buffer, root } => bcast_on(plan, comm, peers, buffer, place(root)),
        Collective::Gather { send, receive, root } => {
            gather::gather(plan, team, hosts, send.as_ref(), (receive, 0), place(root))
        }
        Collective::Gatherv { send, receive, root } => {
            gather::gather_directly(plan, team, send.as_ref(), each(receive), place(root))
        }
        Collective::Scatter { send, receive, root } => {
            gather::scatter(plan, team, hosts, (send, 0), receive.as_ref(), place(root))
        }
        Collective::Scatterv { send, receive, root } => {
            gather::scatter_directly(plan, team, each(send), receive.as_ref(), place(root))
        }
        Collective::Allgather { send, receive } => allgather::allgather(
            plan,
            team,
            (borrowed, has_hub(comm, peers)),
            send.as_ref(),
            receive,
        ),
        Collective::Allgatherv { send, receive } => allgather::allgatherv(
            plan,
            team,
            (borrowed, has_hub(comm, peers)),
            send.as_ref(),
            receive,
        ),
        Collective::Alltoall { send, receive } => {
            alltoall_on(plan, comm, peers, send.as_ref(), receive)
        }
        Collective::Alltoallv { send, receive } => {
            alltoall::exchange(plan, team, send.as_deref().map(each), each(receive))
        }
        Collective::Reduce { send, receive, root, .. } => {
            let root = place(root);
            packed(
                plan,
                |_| shared_segment(team, hosts.is_some()),
                send,
                receive,
                root == team.me,
                #[inline(always)]
                |plan, input, output| match hosts {
                    Some(hosts) => hosts.reduce(plan, [input, output], team.member(root)),
                    None if has_hub(comm, peers) && flat_tree::carries(team.size, input.len()) => {
                        flat_tree::reduce(plan, team, input, output, root)
                    }
                    None => reduce::reduce(plan, team, input, output, root),
                },
            )
        }

        Collective::Scan { send, receive, .. } => packed(
            plan,
            |plan| plan.segment(),
            send,
            receive,
            true,
            #[inline(always)]
            |plan, from, to| scan::scan(plan, team, from, to),
        ),
        Collective::Exscan { send, receive, .. } => packed(
            plan,
            |plan| plan.segment(),
            send,
            receive,
            team.me > 0,
            #[inline(always)]
            |plan, from, to| scan::exscan(plan, team, from, to),
        ),
        Collective::ReduceScatterBlock { send, receive, .. } => {
            let len = quotient(send.as_ref().unwrap_or(receive).len(), team.size);
            let cuts = Cuts::equal(len);
            reduce_scatter(plan, team, borrowed, send.as_ref().unwrap_or(receive), receive, cuts)
        }
        Collective::ReduceScatter { send, receive, counts, .. } => {
            let input = send.as_ref().unwrap_or(receive);
            let size = input.datatype().size();
            plan.with_starts(counts.iter().map(|count| count * size), |plan, starts| {
                reduce_scatter(plan, team, borrowed, input, receive, Cuts::At(starts))
            })
        }
        Collective::NeighborAllgather { send, receive } => {
            neighbours(plan, comm, |_| send, receive)
        }
        Collective::NeighborAlltoall { send, receive } => {
            neighbours(plan, comm, each(send), receive)
        }
    }
}

#[inline(always)]
pub(crate) fn barrier_on(plan: &mut Plan, comm: &Communicator, peers: &Peers) {
    let team = Team::new(comm.group(), comm.rank());
    match comm.hosts(peers) {
        Some(hosts) => out_of_line(|| hosts.barrier(plan)),
        None if flat_tree::suits(comm, peers) => flat_tree::barrier(plan, team),
        None => barrier::barrier(plan, team),
    }
}

#[inline(always)]
fn bcast_on(plan: &mut Plan, comm: &Communicator, peers: &Peers, data: &Buffer, root: usize) {
    let team = Team::new(comm.group(), comm.rank());
    match comm.hosts(peers) {
        Some(hosts) => hosts.bcast(plan, data, team.member(root)),
        None => bcast::bcast(plan, team, data, root),
    }
}

#[inline(always)]
fn alltoall_on(
    plan: &mut Plan,
    comm: &Communicator,
    peers: &Peers,
    send: Option<&Buffer>,
    receive: &Buffer,
) {
    let (team, all) = (Team::new(comm.group(), comm.rank()), send.unwrap_or(receive));
    match comm.hosts(peers).filter(|hosts| hosts.bundles(all.len() / team.size)) {
        Some(hosts) => hosts.alltoall(plan, all, receive),
        None => alltoall::alltoall(plan, team, send, receive),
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
    allgather::allgather(plan, team, (team.hosts(peers).as_deref(), false), mine, all);
}

#[inline(always)]
fn each<'a>(blocks: &'a [Buffer]) -> impl Fn(usize) -> &'a Buffer {
    |rank| &blocks[rank]
}

/// Runs a reduction's `algorithm` on each segment, with contiguous copies where they are needed.
#[inline(always)]
fn packed(
    plan: &mut Plan,
    segment: impl FnOnce(&Plan) -> usize,
    send: &Option<Buffer>,
    receive: &Buffer,
    gets_result: bool,
    algorithm: impl Fn(&mut Plan, &Buffer, &Buffer) + Copy,
) {
    let whole = send.as_ref().unwrap_or(receive);
    let output = if gets_result { receive } else { &Buffer::empty() };
    if whole.len() <= SHORTEST_SEGMENT
        && whole.as_contiguous().and(output.as_contiguous()).is_some()
    {
        return algorithm(plan, whole, output);
    }
    packed_in_segments(plan, segment(plan), send, receive, gets_result, &{ algorithm })
}

#[inline(never)]
fn packed_in_segments(
    plan: &mut Plan,
    segment: usize,
    send: &Option<Buffer>,
    receive: &Buffer,
    gets_result: bool,
    algorithm: &dyn Fn(&mut Plan, &Buffer, &Buffer),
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

#[inline(always)]
fn reduce_scatter(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Hosts>,
    input: &Buffer,
    receive: &Buffer,
    cuts: Cuts,
) {
    let output = receive.part(0, cuts.start(team.me + 1) - cuts.start(team.me));
    if hosts.is_some() || !reduce::scatters_directly(team, input.len()) {
        return reduce_scatter_in_segments(plan, team, hosts, input, &output, cuts);
    }
    let input = plan.packed(input);
    reduce::reduce_scatter_directly(plan, team, &input, &output, cuts)
}

/// A segment has a part of every rank's block. In place, its result covers only what has been read.
#[inline(never)]
fn reduce_scatter_in_segments(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Hosts>,
    input: &Buffer,
    output: &Buffer,
    cuts: Cuts,
) {
    let hosts = hosts.filter(|hosts| hosts.has_lanes_for(input.len()) && !input.is_empty());
    let algorithm = |plan: &mut Plan, input: &Buffer, output: &Buffer, cuts: Cuts| match hosts {
        Some(hosts) => hosts.reduce_scatter(plan, input, output, cuts),
        None => reduce::reduce_scatter(plan, team, input, output, cuts),
    };
    let len_of = |rank| cuts.start(rank + 1) - cuts.start(rank);
    if input.len() <= SHORTEST_SEGMENT && input.as_contiguous().is_some() {
        return algorithm(plan, input, output, cuts);
    }
    let longest = (0..team.size).map(len_of).max().unwrap_or(0);
    // Across hosts a segment's length decides the order of operands, so no setting may change it.
    let segment = if hosts.is_some() {
        (64_usize << 10).next_multiple_of(crate::op::WHOLE_ELEMENTS)
    } else {
        plan.segment()
    };
    plan.in_segments(longest, segment, |plan, offset, len| {
        if len >= longest {
            let input = plan.packed(input);
            return algorithm(plan, &input, output, cuts);
        }
        let parts = (0..team.size).map(|rank| cuts.block(input, rank).clipped(offset, len));
        let starts = starts(parts.clone().map(|part| part.len()));
        let (packed, cuts) = (plan.scratch(starts[team.size]), Cuts::At(&starts));
        parts.enumerate().for_each(|(rank, part)| plan.copy(&part, &cuts.block(&packed, rank)));
        algorithm(plan, &packed, &output.clipped(offset, len), cuts);
    });
}

#[inline(always)]
fn neighbours<'a>(
    plan: &mut Plan,
    comm: &Communicator,
    send: impl Fn(usize) -> &'a Buffer,
    receive: &[Buffer],
) {
    let Neighbours { sources, destinations } = comm.neighbours();
    for &(slot, to) in destinations {
        plan.send(to, send(slot));
    }
    plan.end_round(None, sources.len(), |nth| Some((sources[nth].1, &receive[sources[nth].0])));
}
