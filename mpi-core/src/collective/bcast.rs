//! Broadcast: down a tree, or for long data a scatter and then an allgather.

use super::bruck::{self, Cuts};
use super::gather::scatter_directly;
use super::plan::{Plan, Team};
use super::tree::Tree;
use crate::datatype::Buffer;

/// From this many bytes for each rank, the cost of a message is small beside that of its bytes.
const LONG_SHARE: usize = 64 << 10;

#[inline(always)]
pub(crate) fn bcast(plan: &mut Plan, team: Team, data: &Buffer, root: usize) {
    // The tree sends all the data once for each level, and the other way twice in all.
    if team.size > 4 && data.len() >= LONG_SHARE * team.size {
        return scatter_and_allgather(plan, team, data, root);
    }
    let tree = Tree::new(team, root);
    if let Some(parent) = tree.parent() {
        plan.receive_now(parent, data);
    }
    for (child, _) in tree.children().rev() {
        plan.send(child, data);
    }
    plan.wait();
}

#[inline(never)]
fn scatter_and_allgather(plan: &mut Plan, team: Team, data: &Buffer, root: usize) {
    let cuts = Cuts::even(data.len(), 1, team.size);
    let block = |rank| cuts.block(data, rank);
    scatter_directly(plan, team, block, (team.me != root).then(|| block(team.me)).as_ref(), root);
    bruck::allgather(plan, team, data, cuts, Some(root));
}
