//! Allgather. Short blocks are forwarded together, and long ones go straight to every rank.

use super::bruck::{self, Cuts};
use super::gather::block_of;
use super::plan::{Plan, Team};
use super::{alltoall, flat_tree};
use crate::datatype::{Buffer, quotient};
use crate::peers::Hosts;
use fabric_trait::hint::out_of_line;
use std::borrow::Borrow;

/// From this average length, forwarding blocks together saves little and costs copies.
const LONG_BLOCK: usize = 16 << 10;
/// Among so few, forwarding saves no message.
const FEW_RANKS: usize = 3;

/// `mine` is `None` in place.
#[inline(always)]
pub(super) fn allgather(
    plan: &mut Plan,
    team: Team,
    (hosts, has_hub): (Option<&Hosts>, bool),
    mine: Option<&Buffer>,
    all: &Buffer,
) {
    let len = quotient(all.len(), team.size);
    let mine = unless_short(plan, mine, || block_of(all, len, team.me), len);
    if let Some(hosts) = hosts.filter(|hosts| hosts.gathers(all.len(), true)) {
        let block = |rank| block_of(all, len, rank);
        return out_of_line(|| hosts.allgather(plan, mine, Some(all), block));
    } else if len >= LONG_BLOCK || team.size <= FEW_RANKS {
        plan.sends_empty_blocks = true;
        return directly(plan, team, mine, |rank| block_of(all, len, rank));
    }
    forward_equal(plan, team, has_hub, mine, all)
}

#[inline(never)]
fn forward_equal(plan: &mut Plan, team: Team, has_hub: bool, mine: Option<&Buffer>, all: &Buffer) {
    let len = all.len() / team.size;
    let (cuts, packed) = (Cuts::equal(len), plan.packed_room(all));
    let mine = mine.cloned().unwrap_or_else(|| block_of(all, len, team.me));
    plan.copy(&mine, &cuts.block(&packed, team.me));
    forward(plan, team, has_hub, &packed, cuts);
    plan.copy(&packed, all);
}

/// `vector` holds this rank's block.
fn forward(plan: &mut Plan, team: Team, has_hub: bool, vector: &Buffer, cuts: Cuts) {
    if has_hub && flat_tree::carries(team.size, vector.len()) {
        return flat_tree::allgather(plan, team, vector, cuts);
    }
    bruck::allgather(plan, team, vector, cuts, None);
}

#[inline(always)]
pub(super) fn allgatherv(
    plan: &mut Plan,
    team: Team,
    (hosts, has_hub): (Option<&Hosts>, bool),
    mine: Option<&Buffer>,
    blocks: &[Buffer],
) {
    let mine = unless_short(plan, mine, || blocks[team.me].clone(), blocks[team.me].len());
    let len: usize = blocks.iter().map(Buffer::len).sum();
    if let Some(hosts) = hosts.filter(|hosts| hosts.gathers(len, false)) {
        return out_of_line(|| hosts.allgather(plan, mine, None, |rank| blocks[rank].clone()));
    } else if len >= LONG_BLOCK * team.size || team.size <= FEW_RANKS {
        plan.sends_empty_blocks |= team.size <= FEW_RANKS;
        return directly(plan, team, mine, |rank| &blocks[rank]);
    }
    forward_varying(plan, team, has_hub, mine, blocks)
}

#[inline(never)]
fn forward_varying(
    plan: &mut Plan,
    team: Team,
    has_hub: bool,
    mine: Option<&Buffer>,
    blocks: &[Buffer],
) {
    plan.with_starts(blocks.iter().map(Buffer::len), |plan, starts| {
        let (cuts, packed) = (Cuts::At(starts), plan.scratch(starts[team.size]));
        plan.copy(mine.unwrap_or(&blocks[team.me]), &cuts.block(&packed, team.me));
        forward(plan, team, has_hub, &packed, cuts);
        for (rank, block) in blocks.iter().enumerate() {
            plan.copy(&cuts.block(&packed, rank), block);
        }
    });
}

/// Whole blocks travel, as in MPICH. So data of another length is put in its block, and the rank
/// goes on in place.
#[inline(always)]
fn unless_short<'a>(
    plan: &mut Plan,
    mine: Option<&'a Buffer>,
    block: impl FnOnce() -> Buffer,
    len: usize,
) -> Option<&'a Buffer> {
    let Some(short) = mine.filter(|mine| mine.len() != len) else { return mine };
    plan.copy(short, &block());
    None
}

#[inline(always)]
fn directly<B: Borrow<Buffer>>(
    plan: &mut Plan,
    team: Team,
    mine: Option<&Buffer>,
    block: impl Fn(usize) -> B,
) {
    let (own, nothing) = (block(team.me), Buffer::empty());
    let send = |rank| mine.unwrap_or(if rank == team.me { &nothing } else { own.borrow() });
    alltoall::exchange(plan, team, Some(send), &block);
}
