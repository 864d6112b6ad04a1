//! Allgather, alltoall and reduce-scatter across hosts, in lanes. A host's pieces are the blocks of
//! its ranks, so two hosts exchange all of theirs in one message for each piece.

use super::bruck::{self, Cuts, starts};
use super::gather::{block_of, scatter_directly};
use super::lanes::Lanes;
use super::plan::{Plan, Step};
use super::{alltoall, reduce};
use crate::datatype::Buffer;
use crate::peers::Hosts;

/// Longer blocks of an alltoall keep a port busy by themselves, and are not worth copying.
const LONGEST_BUNDLED: usize = 1 << 10;
/// Above this, an allgather does without lanes rather than copy all of its data.
const MOST_COPIED: usize = 16 << 20;

impl Hosts {
    fn size(&self) -> usize {
        self.order.size() as usize
    }

    /// Whether [`Hosts::allgather`] suits `len` bytes in all, which may lie `in_a_row` by rank.
    pub(super) fn gathers(&self, len: usize, in_a_row: bool) -> bool {
        self.has_lanes_for(len) && len > 0 && (len <= MOST_COPIED || in_a_row && self.is_in_order())
    }

    /// `whole` is the blocks in a row, if they lie so. `mine` is `None` in place.
    pub(super) fn allgather(
        &self,
        plan: &mut Plan,
        mine: Option<&Buffer>,
        whole: Option<&Buffer>,
        block: impl Fn(usize) -> Buffer,
    ) {
        let block = |position| block(self.rank_at(position));
        let starts = match whole {
            Some(_) => Vec::new(),
            None => starts((0..self.size()).map(|position| block(position).len())),
        };
        let blocks = whole.map_or(Cuts::At(&starts), |it| Cuts::even(it.len(), 1, self.size()));
        let len = blocks.start(self.size());
        let whole = whole
            .filter(|it| self.is_in_order() && (it.as_contiguous().is_some() || len > MOST_COPIED));
        let (all, here) =
            (whole.cloned().unwrap_or_else(|| plan.scratch(len)), self.positions(self.host));
        let me = here.start + self.place;
        if mine.is_some() || whole.is_none() {
            plan.copy(mine.unwrap_or(&block(me)), &blocks.block(&all, me));
        }
        let near = bruck::starts(here.clone().map(|it| blocks.start(it + 1) - blocks.start(it)));
        bruck::allgather(plan, self.within(), &blocks.of(&all, here), Cuts::At(&near), None);

        let lanes = self.lanes(len);
        let firsts = lanes.first_bytes(blocks);
        let pieces = Cuts::At(&firsts);
        if len / lanes.pieces() < plan.segment() {
            lanes.spread(plan, &all, pieces);
        } else {
            lanes.spread_in_segments(plan, &all, pieces);
        }
        for position in (0..self.size()).filter(|_| whole.is_none()) {
            plan.copy(&blocks.block(&all, position), &block(position));
        }
    }

    /// Whether [`Hosts::alltoall`] suits blocks of `len` bytes.
    pub(super) fn bundles(&self, len: usize) -> bool {
        let lanes = self.lanes(usize::MAX);
        // Beside a small host, a few ranks of a large one would handle all of its blocks.
        let busiest =
            self.most * self.most.div_ceil(lanes.each) * lanes.pieces().div_ceil(self.most);
        (1..=LONGEST_BUNDLED).contains(&len)
            && self.size() > alltoall::FEW_RANKS
            && busiest <= 4 * self.size()
            && (self.has_lanes_for(0) || !alltoall::forwards(self.size(), len))
    }

    /// `send` may be `receive`, whose blocks may be the longer.
    pub(super) fn alltoall(&self, plan: &mut Plan, send: &Buffer, receive: &Buffer) {
        let (lanes, near, size) = (self.lanes(usize::MAX), self.within(), self.size());
        let (len, room) = (send.len() / size, receive.len() / size);
        let span = |pieces: std::ops::Range<usize>| {
            lanes.first_position(pieces.start)..lanes.first_position(pieces.end)
        };
        let blocks = Cuts::even(send.len(), 1, size);
        let send = self.by_position(plan, send, blocks, blocks);

        // Each lane collects what the host's ranks have for its pieces.
        let (wide, twin) = (span(lanes.mine()), span(lanes.twin()..lanes.twin() + 1));
        let collected = plan.scratch(near.size * wide.len() * len);
        let row = |place| block_of(&collected, wide.len() * len, place);
        self.exchange_within(plan, |place| blocks.of(&send, span(lanes.pieces_at(place))), row);

        let sources = |place| {
            let pieces = lanes.pieces_at(place);
            let last = if pieces.is_empty() {
                lanes.owner(pieces.start)
            } else {
                lanes.owner(pieces.end - 1) + 1
            };
            self.start(lanes.owner(pieces.start))..self.start(last)
        };
        let (heard, line) = (sources(self.place), twin.len() * len);
        let [incoming, sorted] = [(); 2].map(|()| plan.scratch(heard.len() * line));
        for piece in lanes.mine() {
            let (columns, from) = (span(piece..piece + 1), self.positions(lanes.owner(piece)));
            let mut outgoing = collected.clone();
            if columns != wide {
                outgoing = plan.scratch(near.size * columns.len() * len);
                for place in 0..near.size {
                    let part =
                        row(place).part((columns.start - wide.start) * len, columns.len() * len);
                    plan.copy(&part, &block_of(&outgoing, part.len(), place));
                }
            }
            let landing = incoming.part((from.start - heard.start) * line, from.len() * line);
            if piece == lanes.twin() {
                plan.copy(&outgoing, &landing);
            } else {
                plan.send(lanes.partner(piece), &outgoing);
                plan.receive(lanes.partner(piece), &landing);
            }
        }
        plan.wait();
        plan.push(Step::Transpose {
            from: incoming,
            to: sorted.clone().into(),
            columns: twin.len(),
            len,
        });

        // And hands each rank of its twin what has come for it.
        let is_direct = self.is_in_order() && room == len;
        let all = if is_direct { plan.packed_room(receive) } else { plan.scratch(size * len) };
        let position = |place| self.start(self.host) + place;
        let serves_me = |piece: usize| {
            let twin = self.host * lanes.each + piece % lanes.each;
            span(twin..twin + 1).contains(&position(self.place))
        };
        let outgoing = |place| match twin.contains(&position(place)) {
            true => block_of(&sorted, heard.len() * len, position(place) - twin.start),
            false => Buffer::empty(),
        };
        let landing = |place| {
            blocks.of(
                &all,
                if serves_me(lanes.pieces_at(place).start) { sources(place) } else { 0..0 },
            )
        };
        self.exchange_within(plan, outgoing, landing);
        if is_direct {
            return plan.copy(&all, receive);
        }
        for position in 0..size {
            plan.copy(
                &blocks.block(&all, position),
                &block_of(receive, room, self.rank_at(position)),
            );
        }
    }

    /// One round among the host's ranks, which leaves out what is empty.
    fn exchange_within(
        &self,
        plan: &mut Plan,
        send: impl Fn(usize) -> Buffer,
        receive: impl Fn(usize) -> Buffer,
    ) {
        let near = self.within();
        for distance in 1..near.size {
            let (to, from) =
                (near.wrap(near.me + distance), near.wrap(near.me + near.size - distance));
            let (sent, room) = (send(to), receive(from));
            if !sent.is_empty() {
                plan.send(near.member(to), &sent);
            }
            if !room.is_empty() {
                plan.receive(near.member(from), &room);
            }
        }
        plan.copy(&send(near.me), &receive(near.me));
        plan.wait();
    }

    /// `input` is contiguous, and the operation must commute. `output` may lie in `input`.
    pub(super) fn reduce_scatter(
        &self,
        plan: &mut Plan,
        input: &Buffer,
        output: &Buffer,
        by_rank: Cuts,
    ) {
        let starts =
            starts((0..self.size()).map(|it| by_rank.block(input, self.rank_at(it)).len()));
        let (lanes, blocks) = (self.lanes(input.len()), Cuts::At(&starts));
        let input = self.by_position(plan, input, by_rank, blocks);
        let firsts: Vec<_> =
            (0..=lanes.pieces()).map(|it| starts[lanes.first_position(it)]).collect();
        let ([work, spare], pieces) =
            ([(); 2].map(|()| plan.scratch(input.len())), Cuts::At(&firsts));
        bruck::reduce_scatter(
            plan,
            self.within(),
            [&input, &work, &spare],
            Cuts::Sparse(&lanes.starts(pieces)),
        );
        let partials = lanes.room_for_partials(plan, pieces);
        lanes.hand_to_owners(plan, |piece| pieces.block(&work, piece), &partials);
        plan.wait();
        lanes.among_twins(|twins| {
            let sum = Lanes::add_up(plan, &partials);
            reduce::reduce(plan, twins, sum, sum, 0);
        });
        // The first of each team of twins has the blocks of that piece.
        for (part, piece) in (0..lanes.each).zip(self.host * lanes.each..) {
            let (holder, positions) = (
                lanes.lane(self.host, part),
                lanes.first_position(piece)..lanes.first_position(piece + 1),
            );
            let is_mine = positions.contains(&(self.start(self.host) + self.place));
            let block = |place| match Some(self.start(self.host) + place)
                .filter(|it| positions.contains(it))
            {
                Some(it) => {
                    partials[0].part(starts[it] - firsts[piece], starts[it + 1] - starts[it])
                }
                None => Buffer::empty(),
            };
            let mine = if is_mine { output.clone() } else { Buffer::empty() };
            scatter_directly(plan, self.within(), block, Some(&mine), holder);
        }
    }

    /// The blocks of `data` packed in the order of their ranks' positions.
    fn by_position(
        &self,
        plan: &mut Plan,
        data: &Buffer,
        by_rank: Cuts,
        by_position: Cuts,
    ) -> Buffer {
        if self.is_in_order() {
            return plan.packed(data);
        }
        let sorted = plan.scratch(data.len());
        for position in 0..self.size() {
            plan.copy(
                &by_rank.block(data, self.rank_at(position)),
                &by_position.block(&sorted, position),
            );
        }
        sorted
    }
}

impl Lanes<'_> {
    /// Where each piece starts, with each host's blocks cut evenly among its pieces.
    fn first_bytes(self, blocks: Cuts) -> Vec<usize> {
        let start = |host: usize| blocks.start(self.hosts.start(host.min(self.hosts.count())));
        let first = |piece| {
            let (from, to) = (start(self.owner(piece)), start(self.owner(piece) + 1));
            from + (to - from) / self.each * (piece % self.each)
        };
        (0..=self.pieces()).map(first).collect()
    }

    /// As [`Lanes::spread`], with the network and the host at work together. Each segment of a piece
    /// goes straight to the host's ranks.
    fn spread_in_segments(self, plan: &mut Plan, vector: &Buffer, pieces: Cuts) {
        let longest =
            (0..self.pieces()).map(|it| pieces.block(vector, it).len()).max().unwrap_or(0);
        let (near, each) = (self.hosts.within(), (longest / 8).max(plan.segment() / 2));
        plan.pipeline(longest.div_ceil(each), |plan, stage, segment| {
            let piece = |it| pieces.block(vector, it).clipped(segment * each, each);
            let foreign =
                |place| self.pieces_at(place).filter(|&it| self.owner(it) != self.hosts.host);
            match stage {
                3 => self.exchange(plan, piece),
                4 => (1..near.size).for_each(|distance| {
                    let (to, from) =
                        (near.me + distance, near.wrap(near.me + near.size - distance));
                    foreign(near.me).for_each(|it| plan.send(near.member(to), &piece(it)));
                    foreign(from).for_each(|it| plan.receive(near.member(from), &piece(it)));
                }),
                _ => {}
            }
        });
    }
}
