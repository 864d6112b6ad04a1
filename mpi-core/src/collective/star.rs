//! Barrier and short allreduce through one rank, for a host with more ranks than cores.
//!
//! There a round costs every rank a turn on a core, which takes as long as dozens of messages. A
//! star needs one turn of each, where doubling needs one for each round.

use super::HostOf;
use super::plan::{Plan, Steps, Team};
use crate::{Buffer, Communicator};
use std::ops::RangeInclusive;

const RANKS: RangeInclusive<u32> = 5..=64;
pub(super) const LONGEST: usize = 2 << 10;

/// Whether the communicator's ranks would use a star if their host were crowded.
#[inline]
pub(super) fn suits(comm: &Communicator, host_of: HostOf) -> bool {
    let host = |rank| host_of(comm.group().member(rank));
    RANKS.contains(&comm.size()) && comm.hosts(host_of).is_none() && host(0) == host(1)
}

pub(super) fn barrier<S: Steps>(plan: &mut S, team: Team) {
    let nothing = S::Data::default();
    if team.me > 0 {
        return ask_hub(plan, team, &nothing, &nothing);
    }
    (1..team.size).for_each(|rank| plan.receive(team.member(rank), nothing.clone()));
    plan.wait();
    answer_all(plan, team, &nothing);
}

/// The part of every rank but the first. `output` may be `input`.
pub(super) fn ask_hub<S: Steps>(plan: &mut S, team: Team, input: &S::Data, output: &S::Data) {
    plan.send(team.member(0), input.clone());
    plan.wait();
    plan.receive(team.member(0), output.clone());
    plan.wait();
}

/// Operands meet as they do by doubling, so that a result has the same bits on any number of cores.
pub(super) fn allreduce(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    if team.me > 0 {
        return ask_hub(plan, team, input, output);
    }
    let all = plan.scratch(input.len() * team.size);
    let block = |rank: usize| all.part(rank * input.len(), input.len());
    (1..team.size).for_each(|rank| plan.receive(team.member(rank), block(rank)));
    plan.copy(input.clone(), block(0));
    plan.wait();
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
    plan.copy(block(0), output.clone());
    answer_all(plan, team, output);
}

fn answer_all<S: Steps>(plan: &mut S, team: Team, data: &S::Data) {
    (1..team.size).for_each(|rank| plan.send(team.member(rank), data.clone()));
    plan.wait();
}
