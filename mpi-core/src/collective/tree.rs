//! The binomial tree that rooted collectives follow.

use super::plan::Team;
use crate::peers::Hosts;
use fabric_trait::Rank;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// Those of a root among 256 ranks.
pub(super) const FEW_CHILDREN: usize = 8;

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

/// One rank's place in a tree that carries a block for each rank. Across hosts, each host is one
/// subtree.
pub(super) struct BlockTree {
    pub parent: Option<Rank>,
    /// Nearest first.
    pub children: SmallVec<[(Rank, Range<usize>); FEW_CHILDREN]>,
    pub subtree: Range<usize>,
    pub places: Places,
}

/// Places count round the hosts from the root's, and round that one from the root.
pub(super) struct Places {
    hosts: Option<Arc<Hosts>>,
    /// The positions of the ranks on the root's host, and the root's place among them.
    at_source: Range<usize>,
    root: usize,
    size: usize,
}

impl Places {
    pub fn rank_at(&self, place: usize) -> usize {
        let Self { hosts, at_source, root, size } = self;
        let on_from_source =
            if place < at_source.len() { (root + place) % at_source.len() } else { place };
        hosts.as_ref().map_or(on_from_source, |hosts| {
            hosts.rank_at((at_source.start + on_from_source) % size)
        })
    }
}

impl BlockTree {
    pub fn new(team: Team, hosts: Option<&Arc<Hosts>>, root: usize) -> Self {
        let size = team.size;
        let Some(hosts) = hosts else {
            let (tree, places) =
                (Tree::new(team, root), Places { hosts: None, at_source: 0..size, root, size });
            return Self {
                parent: tree.parent(),
                children: tree.children().collect(),
                subtree: tree.subtree,
                places,
            };
        };
        let ((source, root_place), count) = (hosts.locate(team.member(root)), hosts.count());
        let first = |nth: usize| {
            (source + nth) / count * size + hosts.start((source + nth) % count)
                - hosts.start(source)
        };
        let (leader, between) = hosts.led_by(team.member(root));
        let (near, start) =
            (Tree::new(hosts.within(), leader), first((hosts.host + count - source) % count));
        let shifted = |places: Range<usize>| start + places.start..start + places.end;
        let mut children: SmallVec<_> =
            near.children().map(|(child, places)| (child, shifted(places))).collect();
        let (mut parent, mut subtree) = (near.parent(), shifted(near.subtree));
        if let Some(far) = between.map(|(leaders, root)| Tree::new(leaders, root)) {
            children.extend(
                far.children().map(|(child, hosts)| (child, first(hosts.start)..first(hosts.end))),
            );
            (parent, subtree.end) = (far.parent(), first(far.subtree.end));
        }
        let places = Places {
            hosts: Some(hosts.clone()),
            at_source: hosts.positions(source),
            root: root_place,
            size,
        };
        Self { parent, children, subtree, places }
    }
}
