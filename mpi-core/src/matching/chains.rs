//! For each pattern, its values from the oldest to the newest.
//!
//! Tags that follow each other get buckets that do, which a general hash table cannot offer. A run
//! of matches then reads memory in order.

use super::Pattern;
use slab::Slab;

/// An index that no node has.
const NONE: u32 = u32::MAX;
const FEWEST_BUCKETS: usize = 64;

struct Node<T> {
    pattern: Pattern,
    value: T,
    order: u64,
    /// The first of a chain names the last.
    before: u32,
    next: u32,
    /// In the first of a chain: the first of the bucket's next chain.
    neighbour: u32,
}

pub(super) struct Chains<T> {
    buckets: Vec<u32>,
    nodes: Slab<Node<T>>,
    next_order: u64,
}

impl<T> Default for Chains<T> {
    fn default() -> Self {
        Self { buckets: Vec::new(), nodes: Slab::new(), next_order: 0 }
    }
}

/// Where a chain is in its bucket.
struct Found {
    bucket: usize,
    previous: u32,
    first: u32,
}

impl<T: Copy> Chains<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Each value with its node.
    pub fn iter(&self) -> impl Iterator<Item = (T, u32)> {
        self.nodes.iter().map(|(at, node)| (node.value, at as u32))
    }

    /// Older values have lower numbers.
    pub fn order_of_oldest(&self, pattern: Pattern) -> Option<u64> {
        self.nodes.get(self.find(pattern).first as usize).map(|node| node.order)
    }

    /// Returns the value's node.
    #[inline]
    pub fn push(&mut self, pattern: Pattern, value: T) -> u32 {
        if self.len() >= self.buckets.len() {
            self.grow();
        }
        let (found, new) = (self.find(pattern), self.nodes.vacant_key() as u32);
        let mut before = new;
        if found.first == NONE {
            self.relink(&found, new);
        } else {
            before = std::mem::replace(&mut self.node(found.first).before, new);
            self.node(before).next = new;
        }
        let order = self.next_order;
        self.next_order += 1;
        self.nodes.insert(Node { pattern, value, order, before, next: NONE, neighbour: NONE });
        new
    }

    /// Removes a node of `pattern`, or else its oldest.
    #[inline(always)]
    pub fn remove(&mut self, pattern: Pattern, node: Option<u32>) -> Option<T> {
        let found = self.find(pattern);
        let at = node.unwrap_or(found.first);
        let Node { value, before, next, neighbour, .. } = self.nodes.try_remove(at as usize)?;
        if at != found.first {
            self.node(before).next = next;
            self.node(if next == NONE { found.first } else { next }).before = before;
        } else if next == NONE {
            self.relink(&found, neighbour);
        } else {
            let heir = self.node(next);
            (heir.before, heir.neighbour) = (before, neighbour);
            self.relink(&found, next);
        }
        Some(value)
    }

    #[inline(always)]
    fn node(&mut self, at: u32) -> &mut Node<T> {
        &mut self.nodes[at as usize]
    }

    #[inline(always)]
    fn find(&self, pattern: Pattern) -> Found {
        let bucket = pattern.bucket(self.buckets.len());
        let (mut previous, mut first) = (NONE, self.buckets.get(bucket).map_or(NONE, |&it| it));
        while let Some(other) = self.nodes.get(first as usize).filter(|it| it.pattern != pattern) {
            (previous, first) = (first, other.neighbour);
        }
        Found { bucket, previous, first }
    }

    #[inline(always)]
    fn relink(&mut self, found: &Found, first: u32) {
        match found.previous {
            NONE => self.buckets[found.bucket] = first,
            previous => self.node(previous).neighbour = first,
        }
    }

    #[cold]
    fn grow(&mut self) {
        let count = (2 * self.buckets.len()).max(FEWEST_BUCKETS);
        for mut first in std::mem::replace(&mut self.buckets, vec![NONE; count]) {
            while let Some(node) = self.nodes.get_mut(first as usize) {
                let front = std::mem::replace(&mut self.buckets[node.pattern.bucket(count)], first);
                first = std::mem::replace(&mut node.neighbour, front);
            }
        }
    }
}
