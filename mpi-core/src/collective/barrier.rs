//! Barrier, by dissemination, or in pairs where the ranks are a power of two.

use super::plan::{Plan, Team};
use crate::datatype::Buffer;

#[inline(always)]
pub(crate) fn barrier(plan: &mut Plan, team: Team) {
    let mut distance = 1;
    while distance < team.size {
        // Ranks that share a core take fewer turns if each answers the one that it hears.
        let (to, from) = match team.size.is_power_of_two() {
            true => (team.me ^ distance, team.me ^ distance),
            false => (team.me + distance, team.me + team.size - distance),
        };
        plan.send(team.member(to), &Buffer::empty());
        plan.receive_now(team.member(from), &Buffer::empty());
        distance *= 2;
    }
}
