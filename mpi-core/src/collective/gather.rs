//! Gather and scatter. Short, equal blocks follow a tree, and others go straight to their place.

use super::plan::{Plan, Team};
use super::tree::Tree;
use crate::Buffer;
use std::ops::Range;

fn pays_to_forward(team: Team, block: usize) -> bool {
    team.size > 8 && block <= 2048
}

/// The block of one rank, in a buffer of equal blocks.
pub(super) fn block_of(all: &Buffer, len: usize, rank: usize) -> Buffer {
    all.part(rank * len, len)
}

/// The root's blocks in rank order and in the tree's, as pairs of parts that correspond.
fn rotated(all: &Buffer, by_place: &Buffer, cut: usize) -> [(Buffer, Buffer); 2] {
    let rest = all.len() - cut;
    [(all.part(cut, rest), by_place.part(0, rest)), (all.part(0, cut), by_place.part(rest, cut))]
}

/// `mine` is `None` in place. `all` matters only at the root.
pub(super) fn gather(
    plan: &mut Plan,
    team: Team,
    mine: Option<&Buffer>,
    all: &Buffer,
    root: usize,
) {
    let len = mine.map_or(all.len() / team.size, Buffer::len);
    if len == 0 || pays_to_forward(team, len) {
        let tree = Tree::new(team, root);
        let held = plan.scratch(tree.subtree.len() * len);
        let part =
            |of: Range<usize>| held.part((of.start - tree.subtree.start) * len, of.len() * len);
        for (child, subtree) in tree.children() {
            plan.receive(child, part(subtree));
        }
        plan.copy(mine.cloned().unwrap_or_else(|| block_of(all, len, root)), held.part(0, len));
        plan.wait();
        match tree.parent() {
            Some(parent) => plan.send(parent, held),
            None => rotated(all, &held, root * len)
                .into_iter()
                .for_each(|(to, from)| plan.copy(from, to)),
        }
        plan.wait();
    } else {
        gather_directly(plan, team, mine, |rank| block_of(all, len, rank), root);
    }
}

/// `mine` is `None` in place. `all` matters only at the root.
pub(super) fn scatter(
    plan: &mut Plan,
    team: Team,
    all: &Buffer,
    mine: Option<&Buffer>,
    root: usize,
) {
    let len = mine.map_or(all.len() / team.size, Buffer::len);
    if len == 0 || pays_to_forward(team, len) {
        let tree = Tree::new(team, root);
        let held = plan.scratch(tree.subtree.len() * len);
        let part =
            |of: Range<usize>| held.part((of.start - tree.subtree.start) * len, of.len() * len);
        match tree.parent() {
            Some(parent) => plan.receive(parent, held.clone()),
            None => rotated(all, &held, root * len)
                .into_iter()
                .for_each(|(from, to)| plan.copy(from, to)),
        }
        plan.wait();
        for (child, subtree) in tree.children().rev() {
            plan.send(child, part(subtree));
        }
        plan.copy(held.part(0, len), mine.cloned().unwrap_or_default());
        plan.wait();
    } else {
        scatter_directly(plan, team, |rank| block_of(all, len, rank), mine, root);
    }
}

pub(super) fn gather_directly(
    plan: &mut Plan,
    team: Team,
    mine: Option<&Buffer>,
    block: impl Fn(usize) -> Buffer,
    root: usize,
) {
    if team.me == root {
        for rank in (1..team.size).map(|distance| team.wrap(root + distance)) {
            plan.receive_block(team.member(rank), block(rank));
        }
        plan.copy(mine.cloned().unwrap_or_default(), block(root));
    } else if let Some(mine) = mine {
        plan.send_block(team.member(root), mine.clone());
    }
    plan.wait();
}

pub(super) fn scatter_directly(
    plan: &mut Plan,
    team: Team,
    block: impl Fn(usize) -> Buffer,
    mine: Option<&Buffer>,
    root: usize,
) {
    if team.me == root {
        for rank in (1..team.size).map(|distance| team.wrap(root + distance)) {
            plan.send_block(team.member(rank), block(rank));
        }
        plan.copy(block(root), mine.cloned().unwrap_or_default());
    } else if let Some(mine) = mine {
        plan.receive_block(team.member(root), mine.clone());
    }
    plan.wait();
}
