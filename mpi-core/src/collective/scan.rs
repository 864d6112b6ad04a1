//! Prefix reductions on contiguous data. Each round doubles the ranks that a partial result covers.

use super::plan::{Plan, Team};
use crate::datatype::Buffer;

fn distances(team: Team) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), |last| Some(2 * last)).take_while(move |&it| it < team.size)
}

/// Passes `mine` up by `distance`. Returns whether anything arrives in `theirs`.
#[inline(always)]
fn shift(plan: &mut Plan, team: Team, distance: usize, mine: &Buffer, theirs: &Buffer) -> bool {
    if team.me + distance < team.size {
        plan.send(team.member(team.me + distance), mine);
    }
    if team.me >= distance {
        plan.receive_now(team.member(team.me - distance), theirs);
    } else {
        plan.wait();
    }
    team.me >= distance
}

/// `output` may be `input`.
#[inline(always)]
pub(super) fn scan(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    let theirs = plan.scratch(input.len());
    let mut mine = input;
    for distance in distances(team) {
        if shift(plan, team, distance, mine, &theirs) {
            plan.reduce(&theirs, mine, output);
            mine = output;
        }
    }
    plan.copy(mine, output);
}

/// `output` may be `input`. Rank 0's is left alone.
#[inline(always)]
pub(super) fn exscan(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    let (theirs, inclusive) = (plan.scratch(input.len()), plan.scratch(input.len()));
    let mut mine = input;
    for distance in distances(team) {
        if !shift(plan, team, distance, mine, &theirs) {
            continue;
        }
        if team.me + 2 * distance < team.size {
            plan.reduce(&theirs, mine, &inclusive);
            mine = &inclusive;
        }
        if distance == 1 {
            plan.copy(&theirs, output);
        } else {
            plan.reduce(&theirs, output, output);
        }
    }
}
