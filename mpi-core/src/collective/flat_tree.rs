//! Barrier, and short reductions and allgathers through one rank, for a host with more ranks than cores.
//!
//! There a round costs every rank a turn on a core, which takes as long as dozens of messages. A
//! flat tree needs one turn of each, where doubling needs one for each round.

use super::bruck::Cuts;
use super::plan::{Plan, Team};
use super::reduce;
use crate::communicator::Communicator;
use crate::datatype::Buffer;
use crate::peers::Peers;
use std::ops::RangeInclusive;

const RANKS: RangeInclusive<u32> = 5..=64;
/// The most bytes that the hub sends in all. With more, the other cores would wait for it.
const MOST_SENT: usize = 128 << 10;

/// Whether a communicator that has no two levels is to use one.
#[inline(always)]
pub(super) fn suits(comm: &Communicator, peers: &Peers) -> bool {
    let host = |rank| peers.host_of(comm.group().member(rank));
    peers.is_oversubscribed() && RANKS.contains(&comm.size()) && host(0) == host(1)
}

/// Whether a result of `len` bytes is short enough.
#[inline(always)]
pub(super) fn carries(ranks: usize, len: usize) -> bool {
    len < reduce::LONG && len * ranks <= MOST_SENT
}

#[inline(never)]
pub(super) fn barrier(plan: &mut Plan, team: Team) {
    let nothing = Buffer::empty();
    if team.me > 0 {
        return ask_hub(plan, team, &nothing, &nothing);
    }
    plan.end_round(None, team.size - 1, |nth| Some((team.member(1 + nth), &nothing)));
    answer_all(plan, team, &nothing);
}

/// `vector` holds this rank's block.
pub(super) fn allgather(plan: &mut Plan, team: Team, vector: &Buffer, cuts: Cuts) {
    if team.me > 0 {
        return ask_hub(plan, team, &cuts.block(vector, team.me), vector);
    }
    let block = |nth| Some((team.member(1 + nth), cuts.block(vector, 1 + nth)));
    plan.end_round(None, team.size - 1, block);
    answer_all(plan, team, vector);
}

/// The part of every rank but the first. `output` may be `input`.
#[inline(always)]
fn ask_hub(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    plan.send(team.member(0), input);
    plan.wait();
    plan.receive_now(team.member(0), output);
}

#[inline(never)]
pub(super) fn allreduce(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    match team.me {
        0 => reduce_at_hub(plan, team, input, output),
        _ => ask_hub(plan, team, input, output),
    }
}

/// Operands meet as they do in the binomial tree. `output` is as for [`reduce::reduce`].
#[inline(never)]
pub(super) fn reduce(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer, root: usize) {
    if team.me != root {
        plan.send(team.member(root), input);
        return plan.wait();
    }
    let (all, top) = (plan.scratch(input.len() * team.size), reduce::top(plan, root));
    let block = |place: usize| all.part(place * input.len(), input.len());
    let block_of = |rank: usize| block(team.wrap(rank + team.size - top));
    let others = |nth| team.wrap(root + 1 + nth);
    let receive = |nth| Some((team.member(others(nth)), block_of(others(nth))));
    plan.end_round(Some((input, &block_of(root))), team.size - 1, receive);
    for distance in (0..team.size.next_power_of_two().ilog2()).map(|level| 1 << level) {
        for place in (0..team.size - distance).step_by(2 * distance) {
            plan.reduce(&block(place), &block(place + distance), &block(place));
        }
    }
    plan.copy(&block(0), output);
}

/// Operands meet as they do by doubling, so that a result has the same bits on any number of cores.
fn reduce_at_hub(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    let all = plan.scratch(input.len() * team.size);
    let block = |rank: usize| all.part(rank * input.len(), input.len());
    let receive = |nth| Some((team.member(1 + nth), block(1 + nth)));
    plan.end_round(Some((input, &block(0))), team.size - 1, receive);
    let mut merge = |left, right| plan.reduce(&block(left), &block(right), &block(left));
    let levels = team.size.ilog2();
    let pairs = team.size - (1 << levels);
    (0..pairs).for_each(|pair| merge(2 * pair, 2 * pair + 1));
    let rank = |place: usize| place + place.min(pairs);
    for distance in (0..levels).map(|level| 1 << level) {
        for place in (0..1 << levels).step_by(2 * distance) {
            merge(rank(place), rank(place + distance));
        }
    }
    plan.copy(&block(0), output);
    answer_all(plan, team, output);
}

#[inline(always)]
fn answer_all(plan: &mut Plan, team: Team, data: &Buffer) {
    for rank in 1..team.size {
        plan.send(team.member(rank), data);
    }
    plan.wait();
}
