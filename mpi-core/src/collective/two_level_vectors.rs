//! Barrier, broadcast and reductions across hosts, in lanes. Operations must commute.
//!
//! Short data crosses the network once. A long vector's pieces go to their owners and from there to
//! every host, so a port carries it once or twice, however many hosts there are. Its stages are:
//! within the host, to the owners, among the twins, from the owners, and within the host.

use super::bruck::{self, Cuts};
use super::gather::scatter_directly;
use super::lanes::{Lanes, SHORTEST_PIECE};
use super::plan::{OFFERED, Plan};
use super::{barrier, bcast, reduce};
use crate::datatype::Buffer;
use crate::op::WHOLE_ELEMENTS;
use crate::peers::Hosts;
use fabric_trait::Rank;

/// The most that the root's host sends in all, and that a rank adds up alone, for short data.
const SHORT_BCAST: usize = 64 << 10;
const SHORT_SUM: usize = 4 << 10;
/// A shorter reduction to one rank follows a tree.
const LONG_REDUCE: usize = 16 << 10;

/// The offset and length of each segment. It is fixed, since it decides the order of operands.
fn segments(len: usize, shortest: usize) -> Vec<(usize, usize)> {
    let each = (len / 4).clamp(shortest, 1 << 20).next_multiple_of(WHOLE_ELEMENTS);
    (0..len).step_by(each).map(|offset| (offset, each.min(len - offset))).collect()
}

impl Hosts {
    pub(super) fn barrier(&self, plan: &mut Plan) {
        if !self.has_lanes_for(0) {
            return self.barrier_by_leaders(plan);
        }
        barrier::barrier(plan, self.within());
        for (_, partner) in self.lanes(0).foreign() {
            plan.send(partner, &Buffer::empty());
            plan.receive(partner, &Buffer::empty());
        }
        plan.wait();
        barrier::barrier(plan, self.within());
    }

    pub(super) fn bcast(&self, plan: &mut Plan, data: &Buffer, root: Rank) {
        let (source, root_place) = self.locate(root);
        if !self.has_lanes_for(data.len()) {
            return self.bcast_by_leaders(plan, data, root);
        } else if data.len().saturating_mul(self.count() - 1) > SHORT_BCAST {
            return self.bcast_in_pieces(plan, data, (source, root_place));
        }
        let lanes = self.lanes(0);
        if source == self.host {
            bcast::bcast(plan, self.within(), data, root_place);
            return lanes.foreign().for_each(|(_, partner)| plan.send(partner, data));
        } else if lanes.mine().contains(&source) {
            plan.receive(lanes.partner(source), data);
            plan.wait();
        }
        bcast::bcast(plan, self.within(), data, lanes.lane(self.host, source));
    }

    /// Nothing is received into the root's buffer.
    fn bcast_in_pieces(&self, plan: &mut Plan, data: &Buffer, (source, root): (usize, usize)) {
        let (segments, is_source) = (segments(data.len(), 16 << 10), source == self.host);
        let lanes = self.lanes(segments[0].1);
        let pieces = |len| Cuts::even(len, 1, lanes.pieces());
        let own = |&(offset, len): &(_, _)| {
            plan.scratch(pieces(len).block(&data.part(offset, len), lanes.twin()).len())
        };
        let owns: Vec<_> = segments.iter().map(own).collect();
        let (first, twin) = (lanes.piece_of(source), lanes.twin());
        plan.pipeline(segments.len(), |plan, stage, segment| {
            let ((offset, len), own) = (segments[segment], &owns[segment]);
            let (data, starts) = (&data.part(offset, len), lanes.starts(pieces(len)));
            let (piece, cuts) = (|piece| pieces(len).block(data, piece), Cuts::Sparse(&starts));
            match stage {
                0 if is_source => {
                    let mine = (self.place != root).then(|| cuts.block(data, self.place));
                    plan.offering(SHORTEST_PIECE, |plan| {
                        scatter_directly(
                            plan,
                            self.within(),
                            |place| cuts.block(data, place),
                            mine.as_ref(),
                            root,
                        );
                    });
                }
                1 if is_source => {
                    lanes.foreign().for_each(|(it, partner)| plan.send(partner, &piece(it)));
                    if lanes.mine().contains(&twin) {
                        plan.copy(&piece(twin), own);
                    }
                }
                1 if lanes.mine().contains(&first) => plan.receive(lanes.partner(first), own),
                2 => lanes.among_twins(|twins| {
                    let holder = self.neighbours.member(lanes.lane(self.host, first) as u32);
                    let holder = twins.group().rank_of(holder).expect("it has a piece");
                    bcast::bcast(plan, twins, own, holder as usize);
                }),
                3 => {
                    for (it, partner) in lanes.foreign() {
                        if lanes.owner(it) != source {
                            plan.send(partner, own);
                        }
                        if !is_source {
                            plan.receive(partner, &piece(it));
                        }
                    }
                    if !is_source && lanes.mine().contains(&twin) {
                        plan.copy(own, &piece(twin));
                    }
                }
                4 => bruck::allgather(plan, self.within(), data, cuts, is_source.then_some(root)),
                _ => {}
            }
        });
    }

    /// Both are contiguous, and may be the same. Every rank gets the same bits.
    pub(super) fn allreduce(&self, plan: &mut Plan, [input, output]: [&Buffer; 2]) {
        let (len, lanes) = (input.len(), self.lanes(0));
        let is_short = len.saturating_mul(self.count()) <= SHORT_SUM;
        if !self.has_lanes_for(len) || !is_short && !plan.may_cut() || len == 0 {
            return self.allreduce_by_leaders(plan, [input, output]);
        } else if !is_short {
            return self.reduce_in_pieces(plan, [input, output], None);
        }
        let (sums, pieces) =
            (plan.scratch(len * self.count()), Cuts::even(len * self.count(), len, self.count()));
        reduce::allreduce(plan, self.within(), input, &pieces.block(&sums, self.host));
        lanes.spread(plan, &sums, pieces);
        let mut sum = pieces.block(&sums, 0);
        for host in 1..self.count() {
            plan.reduce(&sum, &pieces.block(&sums, host), output);
            sum = output.clone();
        }
    }

    /// `output` matters only at the root.
    pub(super) fn reduce(&self, plan: &mut Plan, [input, output]: [&Buffer; 2], root: Rank) {
        if input.len() < LONG_REDUCE || !self.has_lanes_for(input.len()) || !plan.may_cut() {
            return self.reduce_by_leaders(plan, [input, output], root);
        }
        let work = if self.me == root { output.clone() } else { plan.scratch(input.len()) };
        self.reduce_in_pieces(plan, [input, &work], Some(root));
    }

    /// With no `root`, every rank's `output` gets the result. Otherwise the others' is only room.
    fn reduce_in_pieces(&self, plan: &mut Plan, [input, output]: [&Buffer; 2], root: Option<Rank>) {
        let (segments, unit) = (segments(input.len(), 32 << 10), plan.unit());
        let (lanes, spare) = (self.lanes(segments[0].1), plan.scratch(segments[0].1));
        let pieces = |len| Cuts::even(len, unit, lanes.pieces());
        let room = |&(_, len): &(_, _)| lanes.room_for_partials(plan, pieces(len));
        let rooms: Vec<_> = segments.iter().map(room).collect();
        plan.pipeline(segments.len(), |plan, stage, segment| {
            let ((offset, len), partials) = (segments[segment], &rooms[segment]);
            let (output, starts) = (&output.part(offset, len), lanes.starts(pieces(len)));
            let (piece, cuts) = (|piece| pieces(len).block(output, piece), Cuts::Sparse(&starts));
            match (stage, root) {
                (0, _) => {
                    let buffers = [&input.part(offset, len), output, &spare.part(0, len)];
                    bruck::reduce_scatter(plan, self.within(), buffers, cuts);
                }
                (1, _) => lanes.hand_to_owners(plan, piece, partials),
                (2, _) => lanes.among_twins(|twins| match (Lanes::add_up(plan, partials), root) {
                    (sum, None) => reduce::allreduce(plan, twins, sum, sum),
                    (sum, Some(_)) => reduce::reduce(plan, twins, sum, sum, 0),
                }),
                (3, None) => lanes.take_from_owners(plan, partials.first(), piece),
                (3, Some(root)) => {
                    let holder = |piece: usize| {
                        let host = lanes.owner(piece);
                        self.order.member(
                            (self.start(host) + lanes.lane(host, piece % lanes.each)) as u32,
                        )
                    };
                    if holder(lanes.twin()) == self.me && self.me == root {
                        plan.copy(&partials[0], &piece(lanes.twin()));
                    } else if holder(lanes.twin()) == self.me {
                        plan.send(root, &partials[0]);
                    }
                    for it in
                        (0..lanes.pieces()).filter(|&it| self.me == root && holder(it) != root)
                    {
                        plan.receive(holder(it), &piece(it));
                    }
                }
                (_, None) => bruck::allgather(plan, self.within(), output, cuts, None),
                _ => {}
            }
        });
    }
}

impl Lanes<'_> {
    /// Room for what each partner's host has of the twin.
    pub(super) fn room_for_partials(self, plan: &mut Plan, pieces: Cuts) -> Vec<Buffer> {
        let len = pieces.start(self.twin() + 1) - pieces.start(self.twin());
        self.mine().map(|_| plan.scratch(len)).collect()
    }

    pub(super) fn hand_to_owners(
        self,
        plan: &mut Plan,
        piece: impl Fn(usize) -> Buffer,
        partials: &[Buffer],
    ) {
        for (it, partial) in self.mine().zip(partials) {
            if it == self.twin() {
                plan.copy(&piece(it), partial);
            } else {
                plan.send(self.partner(it), &piece(it));
                plan.receive(self.partner(it), partial);
            }
        }
    }

    /// Leaves the sum in the first, and returns that.
    pub(super) fn add_up<'b>(plan: &mut Plan, partials: &'b [Buffer]) -> &'b Buffer {
        partials[1..].iter().for_each(|other| plan.reduce(&partials[0], other, &partials[0]));
        &partials[0]
    }

    /// `twin` is what this rank has of it, if it has pieces.
    pub(super) fn take_from_owners(
        self,
        plan: &mut Plan,
        twin: Option<&Buffer>,
        piece: impl Fn(usize) -> Buffer,
    ) {
        let Some(twin) = twin else { return };
        self.exchange(plan, |it| if it == self.twin() { twin.clone() } else { piece(it) });
        if self.mine().contains(&self.twin()) {
            plan.copy(twin, &piece(self.twin()));
        }
    }

    /// The same where the twin lies among the other pieces.
    pub(super) fn exchange(self, plan: &mut Plan, piece: impl Fn(usize) -> Buffer) {
        for (it, partner) in self.foreign() {
            plan.send(partner, &piece(self.twin()));
            plan.receive(partner, &piece(it));
        }
    }

    /// Every rank has its own host's pieces of `vector`, and gets all the others.
    pub(super) fn spread(self, plan: &mut Plan, vector: &Buffer, pieces: Cuts) {
        self.exchange(plan, |it| pieces.block(vector, it));
        plan.wait();
        let (near, starts) = (self.hosts.within(), self.starts(pieces));
        plan.offering(OFFERED, |plan| {
            bruck::allgather(plan, near, vector, Cuts::Sparse(&starts), None)
        });
    }
}
