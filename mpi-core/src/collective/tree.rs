//! The binomial tree that rooted collectives follow.

use super::plan::Team;
use fabric_trait::Rank;
use std::ops::Range;

/// One rank's place in the tree. Places count from the root, and each subtree is a range of them.
pub(super) struct Tree<'a> {
    team: Team<'a>,
    root: usize,
    pub subtree: Range<usize>,
}

impl<'a> Tree<'a> {
    pub fn new(team: Team<'a>, root: usize) -> Self {
        let place = team.wrap(team.me + team.size - root);
        let end = if place == 0 { team.size } else { place + (1 << place.trailing_zeros()) };
        Self { team, root, subtree: place..end.min(team.size) }
    }

    pub fn parent(&self) -> Option<Rank> {
        let place = self.subtree.start;
        (place > 0).then(|| self.team.member(self.root + (place & (place - 1))))
    }

    /// Each child and its subtree, nearest first.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = (Rank, Range<usize>)> {
        let Range { start, end } = self.subtree;
        (0..(end - start).next_power_of_two().ilog2()).map(move |level| {
            let child = start + (1 << level);
            (self.team.member(self.root + child), child..end.min(child + (1 << level)))
        })
    }
}
