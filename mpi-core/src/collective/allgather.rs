//! Allgather. Short blocks go by Bruck's algorithm, and long ones straight to every rank.

use super::alltoall;
use super::bruck::{self, Cuts};
use super::gather::block_of;
use super::plan::{Plan, Team};
use crate::datatype::Buffer;
use crate::peers::Hosts;
use std::borrow::Borrow;

/// From this average length, forwarding blocks together saves little and costs copies.
const LONG_BLOCK: usize = 16 << 10;
/// Among so few, forwarding saves no message.
const FEW_RANKS: usize = 3;

/// `mine` is `None` in place.
pub(super) fn allgather(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Hosts>,
    mine: Option<&Buffer>,
    all: &Buffer,
) {
    let len = all.len() / team.size;
    let mine = unless_short(plan, mine, || block_of(all, len, team.me), len);
    if let Some(hosts) = hosts.filter(|hosts| hosts.gathers(all.len(), true)) {
        return hosts.allgather(plan, mine, Some(all), |rank| block_of(all, len, rank));
    } else if len >= LONG_BLOCK || team.size <= FEW_RANKS {
        plan.sends_empty_blocks = true;
        return directly(plan, team, mine, |rank| block_of(all, len, rank));
    }
    let cuts = Cuts::equal(len);
    let packed = plan.packed_room(all);
    let mine = mine.cloned().unwrap_or_else(|| block_of(all, len, team.me));
    plan.copy(&mine, &cuts.block(&packed, team.me));
    bruck::allgather(plan, team, &packed, cuts, None);
    plan.copy(&packed, all);
}

pub(super) fn allgatherv(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Hosts>,
    mine: Option<&Buffer>,
    blocks: &[Buffer],
) {
    let mine = unless_short(plan, mine, || blocks[team.me].clone(), blocks[team.me].len());
    let len: usize = blocks.iter().map(Buffer::len).sum();
    if let Some(hosts) = hosts.filter(|hosts| hosts.gathers(len, false)) {
        return hosts.allgather(plan, mine, None, |rank| blocks[rank].clone());
    } else if len >= LONG_BLOCK * team.size || team.size <= FEW_RANKS {
        plan.sends_empty_blocks |= team.size <= FEW_RANKS;
        return directly(plan, team, mine, |rank| &blocks[rank]);
    }
    plan.with_starts(blocks.iter().map(Buffer::len), |plan, starts| {
        let (cuts, packed) = (Cuts::At(starts), plan.scratch(len));
        plan.copy(mine.unwrap_or(&blocks[team.me]), &cuts.block(&packed, team.me));
        bruck::allgather(plan, team, &packed, cuts, None);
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
