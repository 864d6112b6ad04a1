//! Gather and scatter. Among many ranks short blocks follow a tree, and others go straight to
//! their place.
//!
//! A receiver's room may exceed what is sent, so only a block's sender knows which way it takes.
//! The tree therefore carries a record for every rank: its block's length, then the block if short.

use super::plan::{Plan, Step, Team};
use super::tree::{BlockTree, FEW_CHILDREN};
use crate::datatype::{Buffer, quotient};
use crate::peers::Hosts;
use fabric_trait::Rank;
use smallvec::SmallVec;
use std::borrow::Borrow;
use std::sync::Arc;

/// Up to this many ranks, no block is forwarded.
const FEW_RANKS: usize = 8;
const LONGEST_FORWARDED: usize = 2048;
const HEADER: usize = size_of::<u64>();

/// The block of one rank, in a buffer of equal blocks.
#[inline(always)]
pub(super) fn block_of(all: &Buffer, len: usize, rank: usize) -> Buffer {
    all.part(rank * len, len)
}

/// The root's equal blocks. In an inter-communicator it leads the other group's team, and has none.
#[derive(Clone, Copy)]
struct Blocks<B> {
    all: B,
    len: usize,
    /// The first rank that has one.
    first: usize,
}

impl<B: Borrow<Buffer>> Blocks<B> {
    #[inline(always)]
    fn new((all, first): (B, usize), team: Team) -> Self {
        Self { len: quotient(all.borrow().len(), team.size - first), all, first }
    }

    #[inline(always)]
    fn of(&self, rank: usize) -> Buffer {
        let index = rank.checked_sub(self.first);
        index.map_or_else(Buffer::empty, |index| block_of(self.all.borrow(), self.len, index))
    }
}

/// The bytes of the record for a block of `len`.
fn record_len(len: usize) -> usize {
    HEADER + if len <= LONGEST_FORWARDED { len } else { 0 }
}

/// Scratch memory for as many records, of any length.
fn room_for(plan: &mut Plan, records: usize) -> Buffer {
    plan.scratch(records * record_len(LONGEST_FORWARDED))
}

/// `record` is scratch memory.
fn write_record(plan: &mut Plan, record: Buffer, block: &Buffer) {
    let len = block.len();
    record.unpack(0, &(len as u64).to_ne_bytes());
    plan.copy(block, &record.part(HEADER, record_len(len) - HEADER));
}

/// The length of each block in `records`, and what of it is there.
fn read_records(records: &Buffer) -> impl Iterator<Item = (usize, Buffer)> {
    let mut at = 0;
    std::iter::repeat_with(move || {
        let mut header = [0; HEADER];
        records.pack(at, &mut header);
        let len = u64::from_ne_bytes(header) as usize;
        let block = records.part(at + HEADER, record_len(len) - HEADER);
        at += record_len(len);
        (len, block)
    })
}

/// Takes the block of `len` bytes that `from` has sent, in its record or after it.
fn take_block(plan: &mut Plan, from: Rank, (len, forwarded): (usize, Buffer), room: Buffer) {
    if len > room.len() || len < room.len() && !plan.has_slack {
        plan.push(Step::Misfit { from, len, room: room.len() });
    } else if len <= LONGEST_FORWARDED {
        plan.copy(&forwarded, &room);
    } else {
        plan.receive(from, &room);
    }
}

/// Writes the steps of a tree, whose messages say their own lengths.
fn with_records(plan: &mut Plan, write: impl FnOnce(&mut Plan)) {
    plan.check_lengths(false);
    write(plan);
    plan.wait();
    plan.check_lengths(!plan.has_slack);
}

/// `mine` is `None` in place. `blocks`, with the first rank that has one, matter only at the root.
#[inline(always)]
pub(super) fn gather(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Arc<Hosts>>,
    mine: Option<&Buffer>,
    blocks: (&Buffer, usize),
    root: usize,
) {
    let blocks = Blocks::new(blocks, team);
    if team.size > FEW_RANKS {
        return gather_along_tree(plan, team, hosts, mine, blocks, root);
    }
    plan.sends_empty_blocks = true;
    gather_directly(plan, team, mine, |rank| blocks.of(rank), root);
}

#[inline(never)]
fn gather_along_tree(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Arc<Hosts>>,
    mine: Option<&Buffer>,
    Blocks { all, len, first }: Blocks<&Buffer>,
    root: usize,
) {
    let blocks = Blocks { all: all.clone(), len, first };
    let (tree, mine) = (BlockTree::new(team, hosts, root), mine.cloned().unwrap_or_default());
    with_records(plan, |plan| {
        let mut heard = SmallVec::<[_; FEW_CHILDREN]>::new();
        for (child, subtree) in tree.children {
            let records = room_for(plan, subtree.len());
            plan.receive(child, &records);
            heard.push((records, subtree));
        }
        let Some(parent) = tree.parent else {
            plan.copy(&mine, &blocks.of(root));
            let group = team.group().clone();
            return plan.then(move |plan| {
                let team = Team::new(&group, root as u32);
                for (records, subtree) in heard {
                    for (place, record) in subtree.zip(read_records(&records)) {
                        let rank = tree.places.rank_at(place);
                        take_block(plan, team.member(rank), record, blocks.of(rank));
                    }
                }
            });
        };
        let root = team.member(root);
        plan.then(move |plan| {
            let filled = |(records, subtree): &(Buffer, std::ops::Range<usize>)| {
                let lengths = read_records(records).take(subtree.len());
                records.part(0, lengths.map(|(len, _)| record_len(len)).sum())
            };
            let mut at = record_len(mine.len());
            let all = plan.scratch(at + heard.iter().map(|it| filled(it).len()).sum::<usize>());
            write_record(plan, all.part(0, at), &mine);
            for records in heard.iter().map(filled) {
                let len = records.len();
                plan.copy(&records, &all.part(at, len));
                at += len;
            }
            plan.send(parent, &all);
            if mine.len() > LONGEST_FORWARDED {
                plan.send(root, &mine);
            }
        });
    });
}

/// `mine` is `None` in place. `blocks`, with the first rank that has one, matter only at the root.
#[inline(always)]
pub(super) fn scatter(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Arc<Hosts>>,
    blocks: (&Buffer, usize),
    mine: Option<&Buffer>,
    root: usize,
) {
    let blocks = Blocks::new(blocks, team);
    if team.size > FEW_RANKS {
        return scatter_along_tree(plan, team, hosts, blocks, mine, root);
    }
    plan.sends_empty_blocks = true;
    scatter_directly(plan, team, |rank| blocks.of(rank), mine, root);
}

#[inline(never)]
fn scatter_along_tree(
    plan: &mut Plan,
    team: Team,
    hosts: Option<&Arc<Hosts>>,
    blocks: Blocks<&Buffer>,
    mine: Option<&Buffer>,
    root: usize,
) {
    let (tree, mine) = (BlockTree::new(team, hosts, root), mine.cloned().unwrap_or_default());
    let (children, first) = (tree.children, tree.subtree.start);
    let pass_on = move |plan: &mut Plan, records: &Buffer, each: usize| {
        for (child, subtree) in children.into_iter().rev() {
            plan.send(child, &records.part((subtree.start - first) * each, subtree.len() * each));
        }
    };
    with_records(plan, |plan| {
        if let Some(parent) = tree.parent {
            let (records, root) = (room_for(plan, tree.subtree.len()), team.member(root));
            plan.receive(parent, &records);
            return plan.then(move |plan| {
                let own = read_records(&records).next().expect("the records never end");
                pass_on(plan, &records, record_len(own.0));
                take_block(plan, root, own, mine);
            });
        }
        let others = || (1..team.size).map(|place| (place, tree.places.rank_at(place)));
        let each = record_len(blocks.len);
        let records = plan.scratch(team.size * each);
        for (place, rank) in others() {
            write_record(plan, block_of(&records, each, place), &blocks.of(rank));
        }
        pass_on(plan, &records, each);
        for (_, rank) in others().filter(|_| blocks.len > LONGEST_FORWARDED) {
            plan.send(team.member(rank), &blocks.of(rank));
        }
        plan.copy(&blocks.of(root), &mine);
    });
}

#[inline(always)]
pub(super) fn gather_directly<B: Borrow<Buffer>>(
    plan: &mut Plan,
    team: Team,
    mine: Option<&Buffer>,
    block: impl Fn(usize) -> B,
    root: usize,
) {
    if team.me == root {
        let (own, block_from) = (block(root), plan.block_from());
        return plan.end_round(
            mine.map(|mine| (mine, own.borrow())),
            team.size - 1,
            #[inline(always)]
            |nth| {
                let from = team.wrap(root + 1 + nth);
                block_from(team.member(from), block(from))
            },
        );
    } else if let Some(mine) = mine {
        plan.send_block(team.member(root), mine);
    }
    plan.wait();
}

#[inline(always)]
pub(super) fn scatter_directly<B: Borrow<Buffer>>(
    plan: &mut Plan,
    team: Team,
    block: impl Fn(usize) -> B,
    mine: Option<&Buffer>,
    root: usize,
) {
    if team.me == root {
        for rank in (1..team.size).map(|distance| team.wrap(root + distance)) {
            plan.send_block(team.member(rank), block(rank).borrow());
        }
        if let Some(mine) = mine {
            plan.copy(block(root).borrow(), mine);
        }
    } else if let Some((from, room)) = mine.and_then(|it| plan.block_from()(team.member(root), it))
    {
        return plan.receive_now(from, room);
    }
    plan.wait();
}
