//! Barrier, by dissemination.

use super::plan::{Steps, Team};

#[inline(always)]
pub(crate) fn barrier(plan: &mut impl Steps, team: Team) {
    let mut distance = 1;
    while distance < team.size {
        plan.send(team.member(team.me + distance), Default::default());
        plan.receive(team.member(team.me + team.size - distance), Default::default());
        plan.wait();
        distance *= 2;
    }
}
