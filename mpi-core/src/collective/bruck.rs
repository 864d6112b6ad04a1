//! Bruck's allgather and reduce-scatter, on a vector that is cut into one block for each rank.
//!
//! Both take the logarithm of the ranks in rounds, for any number of ranks, and move each byte as
//! seldom as can be. A rank works on the blocks from its own onwards, cyclically: allgather
//! doubles their number in each round, and reduce-scatter halves it.

use super::plan::{Plan, Team, is_same};
use crate::datatype::Buffer;
use std::ops::Range;

/// Where a vector is cut, in bytes.
#[derive(Clone, Copy)]
pub(super) enum Cuts<'a> {
    /// Into blocks of `len`, of which the first `longer` have one element of `unit` bytes more.
    Even { len: usize, longer: usize, unit: usize },
    /// Where each block starts, then where the last ends.
    At(&'a [usize]),
    /// The same where many may be empty, as all ranks know. Those are not sent.
    Sparse(&'a [usize]),
}

impl Cuts<'_> {
    /// Into `parts` that are as equal as whole elements allow.
    pub fn even(len: usize, unit: usize, parts: usize) -> Self {
        let elements = len / unit;
        Self::Even { len: elements / parts * unit, longer: elements % parts, unit }
    }

    pub fn equal(len: usize) -> Self {
        Self::Even { len, longer: 0, unit: 0 }
    }

    #[inline]
    pub fn start(&self, block: usize) -> usize {
        match *self {
            Self::Even { len, longer, unit } => len * block + block.min(longer) * unit,
            Self::At(starts) | Self::Sparse(starts) => starts[block],
        }
    }

    #[inline(always)]
    pub fn of(&self, vector: &Buffer, blocks: Range<usize>) -> Buffer {
        let start = self.start(blocks.start);
        vector.part(start, self.start(blocks.end) - start)
    }

    /// Visits the blocks at these distances from the rank's own. They are two ranges if they wrap.
    #[inline(always)]
    fn for_arc(self, team: Team, distances: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        let mut start = team.wrap(team.me + distances.start);
        let mut left = distances.len();
        while left > 0 {
            let end = team.size.min(start + left);
            if !matches!(self, Self::Sparse(starts) if starts[start] == starts[end]) {
                visit(start..end);
            }
            (start, left) = (0, left - (end - start));
        }
    }

    #[inline]
    pub fn block(&self, vector: &Buffer, block: usize) -> Buffer {
        self.of(vector, block..block + 1)
    }
}

/// Where each of these lengths starts, then where the last ends.
pub(super) fn starts(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.scan(0, |end, len| {
        *end += len;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

/// For each round of reduce-scatter, how many blocks a rank works on after it and before it.
fn rounds(team: Team) -> impl DoubleEndedIterator<Item = (usize, usize)> {
    let held = move |round: u32| team.size.div_ceil(1 << round);
    (0..team.size.next_power_of_two().ilog2()).map(move |round| (held(round + 1), held(round)))
}

/// `vector` holds this rank's block. Nothing is sent to `full`, which has the whole vector already.
pub(super) fn allgather(
    plan: &mut Plan,
    team: Team,
    vector: &Buffer,
    cuts: Cuts,
    full: Option<usize>,
) {
    for (few, many) in rounds(team).rev() {
        // Among a power of two, ranks pair off, so that no range wraps and takes a second message.
        let (to, from, mine, theirs) = if team.size.is_power_of_two() {
            let (other, back) = (team.me ^ few, team.size - team.me);
            let distance = |rank: usize| team.wrap(back + rank / few * few);
            (other, other, distance(team.me), distance(other))
        } else {
            (team.wrap(team.me + team.size - few), team.wrap(team.me + few), 0, few)
        };
        if full != Some(to) {
            cuts.for_arc(team, mine..mine + many - few, |blocks| {
                plan.send(team.member(to), &cuts.of(vector, blocks))
            });
        }
        if full != Some(team.me) {
            cuts.for_arc(team, theirs..theirs + many - few, |blocks| {
                plan.receive(team.member(from), &cuts.of(vector, blocks))
            });
        }
        plan.wait();
    }
}

/// Leaves this rank's block of the result in its place in `work`, which may be `input`. Both are
/// contiguous, and the operation must commute. `spare` is as long as they are.
pub(super) fn reduce_scatter(
    plan: &mut Plan,
    team: Team,
    [input, work, spare]: [&Buffer; 3],
    cuts: Cuts,
) {
    let mut mine = input;
    for (few, many) in rounds(team) {
        // The first round reads the input where it is, and lands in memory not yet in use.
        let theirs = if is_same(mine, work) { spare } else { work };
        let (to, from) = (team.member(team.me + few), team.member(team.me + team.size - few));
        cuts.for_arc(team, few..many, |blocks| plan.send(to, &cuts.of(mine, blocks)));
        cuts.for_arc(team, 0..many - few, |blocks| plan.receive(from, &cuts.of(theirs, blocks)));
        cuts.for_arc(team, many - few..few, |blocks| {
            plan.copy(&cuts.of(mine, blocks.clone()), &cuts.of(work, blocks))
        });
        plan.wait();
        cuts.for_arc(team, 0..many - few, |blocks| {
            let of = |vector| cuts.of(vector, blocks.clone());
            plan.reduce(&of(mine), &of(theirs), &of(work));
        });
        mine = work;
    }
    plan.copy(&cuts.block(mine, team.me), &cuts.block(work, team.me));
}
