//! Reduce, allreduce and reduce-scatter, on contiguous data.
//!
//! The order in which operands meet depends only on the ranks and the length, never on timing, so
//! floating-point results repeat bit for bit. Every rank of an allreduce gets the same bits.

use super::bruck::{self, Cuts};
use super::gather::{gather_directly, scatter_directly};
use super::plan::{Plan, Team};
use super::tree::Tree;
use crate::datatype::Buffer;
use crate::op::WHOLE_ELEMENTS;

/// From this many bytes, an allreduce shares the arithmetic out.
pub(super) const LONG: usize = 16 << 10;
/// Among so few, the short blocks of a reduce-scatter go straight to their ranks.
const FEW_RANKS: usize = 8;

/// Reduce and allreduce go in segments of this many bytes for each rank. It is fixed, since where a
/// vector is cut decides the order of its operands.
pub(super) const SEGMENT_SHARE: usize = (512_usize << 10).next_multiple_of(WHOLE_ELEMENTS);

fn can_share(plan: &Plan, team: Team, len: usize) -> bool {
    plan.may_cut() && len / plan.unit() >= team.size
}

/// The rank whose operand comes first. Only a tree from rank 0 keeps them in rank order.
#[inline(always)]
pub(super) fn top(plan: &Plan, root: usize) -> usize {
    if plan.commutes() { root } else { 0 }
}

/// `output` matters only at the root, where it may be `input`.
#[inline(always)]
pub(super) fn reduce(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer, root: usize) {
    let len = input.len();
    if team.size > 2 && len >= 2 * LONG * team.size && can_share(plan, team, len) {
        return reduce_in_shares(plan, team, input, output, root);
    }
    let top = top(plan, root);
    let tree = Tree::new(team, top);
    let (mut partial, spare);
    partial = input;
    if tree.subtree.len() > 1 {
        let theirs = plan.scratch(len);
        let sum = if team.me == root {
            output
        } else {
            spare = plan.scratch(len);
            &spare
        };
        for (child, _) in tree.children() {
            plan.receive_now(child, &theirs);
            plan.reduce(partial, &theirs, sum);
            partial = sum;
        }
    }
    match tree.parent() {
        None if team.me == root => plan.copy(partial, output),
        parent => plan.send(parent.unwrap_or_else(|| team.member(root)), partial),
    }
    plan.wait();
    if team.me == root && root != top {
        plan.receive_now(team.member(top), output);
    }
}

#[inline(never)]
fn reduce_in_shares(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer, root: usize) {
    let (spare, cuts) =
        (plan.scratch(input.len()), Cuts::even(input.len(), plan.unit(), team.size));
    let work = if team.me == root { output.clone() } else { plan.scratch(input.len()) };
    bruck::reduce_scatter(plan, team, [input, &work, &spare], cuts);
    let block = |rank| cuts.block(&work, rank);
    gather_directly(plan, team, Some(&block(team.me)), block, root);
}

/// `output` may be `input`.
#[inline(always)]
pub(crate) fn allreduce(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    if team.size == 1 {
        plan.copy(input, output);
    } else if input.len() < LONG || !can_share(plan, team, input.len()) {
        allreduce_by_doubling(plan, team, input, output);
    } else {
        allreduce_in_shares(plan, team, input, output);
    }
}

#[inline(never)]
fn allreduce_in_shares(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    let (spare, cuts) =
        (plan.scratch(input.len()), Cuts::even(input.len(), plan.unit(), team.size));
    bruck::reduce_scatter(plan, team, [input, output, &spare], cuts);
    bruck::allgather(plan, team, output, cuts, None);
}

/// Ranks beyond a power of two pair up with a neighbour first, which keeps operands in rank order.
#[inline(always)]
fn allreduce_by_doubling(plan: &mut Plan, team: Team, input: &Buffer, output: &Buffer) {
    let levels = team.size.ilog2();
    let pairs = team.size - (1 << levels);
    let is_paired = team.me < 2 * pairs;
    if is_paired && team.me % 2 == 1 {
        plan.send(team.member(team.me - 1), input);
        plan.wait();
        return plan.receive_now(team.member(team.me - 1), output);
    }
    let theirs = &plan.scratch(input.len());
    let mut mine = input;
    if is_paired {
        plan.receive_now(team.member(team.me + 1), theirs);
        plan.reduce(mine, theirs, output);
        mine = output;
    }
    let place = if is_paired { team.me / 2 } else { team.me - pairs };
    for other in (0..levels).map(|level| place ^ 1 << level) {
        let partner = team.member(other + other.min(pairs));
        plan.send(partner, mine);
        plan.receive_now(partner, theirs);
        let (left, right) = if other < place { (theirs, mine) } else { (mine, theirs) };
        plan.reduce(left, right, output);
        mine = output;
    }
    if is_paired {
        plan.send(team.member(team.me + 1), output);
        plan.wait();
    }
}

/// Whether a reduce-scatter of `len` bytes in all takes [`reduce_scatter_directly`]. No setting
/// decides that, since the order of the operands follows.
#[inline(always)]
pub(super) fn scatters_directly(team: Team, len: usize) -> bool {
    team.size <= FEW_RANKS && len < LONG
}

/// In one round, with the operands in rank order. `output` is as for [`reduce_scatter`].
#[inline(always)]
pub(super) fn reduce_scatter_directly(
    plan: &mut Plan,
    team: Team,
    input: &Buffer,
    output: &Buffer,
    cuts: Cuts,
) {
    for to in (1..team.size).map(|distance| team.wrap(team.me + distance)) {
        plan.send(team.member(to), &cuts.block(input, to));
    }
    let (mine, len) = (cuts.block(input, team.me), output.len());
    let all = plan.scratch(len * team.size);
    let block = |rank: usize| all.part(rank * len, len);
    plan.end_round(
        None,
        team.size - 1,
        #[inline(always)]
        |nth| {
            let from = team.wrap(team.me + team.size - 1 - nth);
            Some((team.member(from), block(from)))
        },
    );
    let operand = |rank| if rank == team.me { mine.part(0, len) } else { block(rank) };
    let mut partial = operand(team.size - 1);
    for rank in (0..team.size - 1).rev() {
        let sum = block(team.size - 1);
        plan.reduce(&operand(rank), &partial, &sum);
        partial = sum;
    }
    plan.copy(&partial, output);
}

/// `output` need not be contiguous, and may lie in `input`.
pub(super) fn reduce_scatter(
    plan: &mut Plan,
    team: Team,
    input: &Buffer,
    output: &Buffer,
    cuts: Cuts,
) {
    if plan.commutes() {
        let (work, spare) = (plan.scratch(input.len()), plan.scratch(input.len()));
        bruck::reduce_scatter(plan, team, [input, &work, &spare], cuts);
        plan.copy(&cuts.block(&work, team.me), output);
    } else {
        let whole = plan.scratch(if team.me == 0 { input.len() } else { 0 });
        reduce(plan, team, input, &whole, 0);
        scatter_directly(plan, team, |rank| cuts.block(&whole, rank), Some(output), 0);
    }
}
