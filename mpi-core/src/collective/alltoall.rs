//! All-to-all: in one round, in pairs, or for very short blocks in logarithmic rounds (Bruck's
//! algorithm).

use super::gather::block_of;
use super::plan::{Plan, Team};
use crate::datatype::{Buffer, quotient};
use std::borrow::Borrow;

/// How many peers a rank exchanges with at once.
pub(super) const PEERS_IN_FLIGHT: usize = 32;

/// Up to this many ranks, no block is forwarded.
pub(super) const FEW_RANKS: usize = 12;

/// Whether blocks of `len` bytes are forwarded.
pub(super) fn forwards(ranks: usize, len: usize) -> bool {
    ranks > FEW_RANKS && len <= 128
}

/// `send` is `None` in place. Its blocks may be shorter than those of `receive`.
#[inline(always)]
pub(super) fn alltoall(plan: &mut Plan, team: Team, send: Option<&Buffer>, receive: &Buffer) {
    let [len, room] = [send.unwrap_or(receive), receive].map(|all| quotient(all.len(), team.size));
    if forwards(team.size, len) {
        return by_forwarding(plan, team, send.unwrap_or(receive), receive);
    }
    let send = send.map(|send| move |rank| block_of(send, len, rank));
    plan.sends_empty_blocks |= team.size <= FEW_RANKS;
    exchange(plan, team, send, |rank| block_of(receive, room, rank));
}

/// Each rank sends its own block to every other. `send` is `None` in place.
#[inline(always)]
pub(super) fn exchange<S: Borrow<Buffer>, R: Borrow<Buffer>>(
    plan: &mut Plan,
    team: Team,
    send: Option<impl Fn(usize) -> S>,
    receive: impl Fn(usize) -> R,
) {
    match send {
        Some(send) if team.size <= FEW_RANKS => in_one_round(plan, team, send, receive),
        _ => in_pairs(plan, team, send, receive),
    }
}

#[inline(always)]
fn in_one_round<S: Borrow<Buffer>, R: Borrow<Buffer>>(
    plan: &mut Plan,
    team: Team,
    send: impl Fn(usize) -> S,
    receive: impl Fn(usize) -> R,
) {
    for to in (1..team.size).map(|distance| team.wrap(team.me + distance)) {
        plan.send_block(team.member(to), send(to).borrow());
    }
    let (mine, own, block_from) = (send(team.me), receive(team.me), plan.block_from());
    plan.end_round(
        Some((mine.borrow(), own.borrow())),
        team.size - 1,
        #[inline(always)]
        |nth| {
            let from = team.wrap(team.me + team.size - 1 - nth);
            block_from(team.member(from), receive(from))
        },
    );
}

/// In round `r`, the ranks whose numbers add up to `r` exchange. `send` is `None` in place.
#[inline(never)]
fn in_pairs<S: Borrow<Buffer>, R: Borrow<Buffer>>(
    plan: &mut Plan,
    team: Team,
    send: Option<impl Fn(usize) -> S>,
    receive: impl Fn(usize) -> R,
) {
    let send = send.map(|send| move |rank| send(rank).borrow().clone());
    let receive = |rank| receive(rank).borrow().clone();
    let (saved, longest, in_flight) = if send.is_some() {
        (Buffer::empty(), 0, PEERS_IN_FLIGHT)
    } else {
        // Every rank must wait after the same rounds or more often, and in place is for saving
        // memory.
        let longest = (0..team.size).map(|rank| receive(rank).len()).max().unwrap_or(0);
        let in_flight = if longest <= 4096 { PEERS_IN_FLIGHT } else { 1 };
        (plan.scratch(longest * in_flight), longest, in_flight)
    };
    for first in (0..team.size).step_by(in_flight) {
        let rounds = first..team.size.min(first + in_flight);
        let partners = rounds.map(|round| team.wrap(round + team.size - team.me));
        for (slot, peer) in partners.enumerate().filter(|(_, peer)| *peer != team.me) {
            let block = send.as_ref().map(|send| send(peer)).unwrap_or_else(|| {
                let copy = saved.part(slot * longest, receive(peer).len());
                plan.copy(&receive(peer), &copy);
                copy
            });
            plan.send_block(team.member(peer), &block);
            plan.receive_block(team.member(peer), &receive(peer));
        }
        if let (Some(send), 0) = (&send, first) {
            plan.copy(&send(team.me), &receive(team.me));
        }
        plan.wait();
    }
}

/// A block that has `distance` to go takes one hop for each bit of that.
#[inline(never)]
fn by_forwarding(plan: &mut Plan, team: Team, send: &Buffer, receive: &Buffer) {
    let (len, room) = (send.len() / team.size, receive.len() / team.size);
    let by_distance = plan.scratch(send.len());
    let (cut, rest) = (team.me * len, (team.size - team.me) * len);
    plan.copy(&send.part(cut, rest), &by_distance.part(0, rest));
    plan.copy(&send.part(0, cut), &by_distance.part(rest, cut));
    let [outgoing, incoming] = [(); 2].map(|()| plan.scratch(team.size / 2 * len));
    for hop in (0..team.size.next_power_of_two().ilog2()).map(|bit| 1 << bit) {
        let runs = (hop..team.size).step_by(2 * hop).enumerate().map(|(index, start)| {
            (index * hop * len, by_distance.part(start * len, hop.min(team.size - start) * len))
        });
        let total = runs.clone().map(|(_, run)| run.len()).sum();
        for (at, run) in runs.clone() {
            plan.copy(&run, &outgoing.part(at, run.len()));
        }
        plan.send(team.member(team.me + hop), &outgoing.part(0, total));
        plan.receive(team.member(team.me + team.size - hop), &incoming.part(0, total));
        plan.wait();
        for (at, run) in runs {
            plan.copy(&incoming.part(at, run.len()), &run);
        }
    }
    for distance in 0..team.size {
        let source = team.wrap(team.me + team.size - distance);
        plan.copy(&block_of(&by_distance, len, distance), &block_of(receive, room, source));
    }
}
