//! Barrier, by dissemination.

use super::plan::{Steps, Team};
use crate::Buffer;

#[inline(always)]
pub(crate) fn barrier(plan: &mut impl Steps, team: Team) {
    let mut distance = 1;
    while distance < team.size {
        plan.send(team.member(team.me + distance), &Buffer::empty());
        plan.receive(team.member(team.me + team.size - distance), &Buffer::empty());
        plan.wait();
        distance *= 2;
    }
}
