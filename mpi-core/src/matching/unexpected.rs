//! Messages that wait for a receive.

use super::{Envelope, Pattern, SHORT};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Neighbours {
    before: u32,
    after: u32,
}

struct Node<T> {
    envelope: Envelope,
    value: T,
    order: u64,
    /// Its place in the chain for each shape of pattern that is in use.
    neighbours: [Neighbours; 4],
}

/// Every hashed message is older than every message in `fresh`.
pub struct Unexpected<T> {
    nodes: Slab<Node<T>>,
    fresh: VecDeque<u32>,
    /// The first and last message that each pattern matches.
    chains: FxHashMap<Pattern, (u32, u32)>,
    /// Chains are kept only for the shapes that have been searched for.
    shapes_in_use: [bool; 4],
    next_order: u64,
    /// Kept from the first search by name on.
    names: Option<Names<T>>,
}

struct Names<T> {
    name_of: fn(&T) -> u64,
    nodes: FxHashMap<u64, u32>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            nodes: Slab::new(),
            fresh: VecDeque::new(),
            chains: FxHashMap::default(),
            shapes_in_use: [false; 4],
            next_order: 0,
            names: None,
        }
    }
}

impl<T> Unexpected<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn push(&mut self, envelope: Envelope, value: T) {
        let neighbours = [Neighbours { before: NONE, after: NONE }; 4];
        if let Some(Names { name_of, nodes }) = &mut self.names {
            nodes.insert(name_of(&value), self.nodes.vacant_key() as u32);
        }
        let node = self.nodes.insert(Node { envelope, value, order: self.next_order, neighbours });
        self.next_order += 1;
        self.fresh.push_back(node as u32);
    }

    /// The oldest message that matches.
    #[inline(always)]
    pub fn peek(&mut self, pattern: Pattern) -> Option<(Envelope, &T)> {
        let at = self.find(pattern)?;
        let node = &self.nodes[at as usize];
        Some((node.envelope, &node.value))
    }

    /// Removes the oldest message that matches.
    pub fn take(&mut self, pattern: Pattern) -> Option<(Envelope, T)> {
        let at = self.find(pattern)?;
        Some(self.remove(at))
    }

    /// Removes the message with this name, if it `may_go`. `name_of` is the same in every call,
    /// and gives no two messages one name.
    pub fn take_named(
        &mut self,
        name: u64,
        name_of: fn(&T) -> u64,
        may_go: impl FnOnce(&T) -> bool,
    ) -> Option<(Envelope, T)> {
        let all = || self.nodes.iter().map(|(at, node)| (name_of(&node.value), at as u32));
        let names = self.names.get_or_insert_with(|| Names { name_of, nodes: all().collect() });
        let at = *names.nodes.get(&name).filter(|&&at| may_go(&self.nodes[at as usize].value))?;
        (0..self.fresh.len()).for_each(|_| self.hash_oldest());
        Some(self.remove(at))
    }

    /// Every message, oldest first, in time that grows with the queue.
    pub fn iter(&self) -> impl Iterator<Item = (Envelope, &T)> {
        self.in_order().into_iter().map(|at| {
            let node = &self.nodes[at as usize];
            (node.envelope, &node.value)
        })
    }

    fn in_order(&self) -> Vec<u32> {
        let mut all: Vec<_> = self.nodes.iter().map(|(at, _)| at as u32).collect();
        all.sort_by_key(|&at| self.nodes[at as usize].order);
        all
    }

    #[inline(always)]
    fn find(&mut self, pattern: Pattern) -> Option<u32> {
        match (self.nodes.len(), self.fresh.front()) {
            (0, _) => None,
            (1, Some(&only)) => pattern.matches(self.nodes[only as usize].envelope).then_some(only),
            _ => self.search(pattern),
        }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        if self.nodes.len() > self.fresh.len() {
            self.use_shape(pattern.shape());
            if let Some(&(first, _)) = self.chains.get(&pattern) {
                return Some(first);
            }
        }
        while self.fresh.len() > SHORT {
            let at = self.fresh[0];
            if pattern.matches(self.nodes[at as usize].envelope) {
                return Some(at);
            }
            self.hash_oldest();
        }
        (0..self.fresh.len())
            .map(|place| self.fresh[place])
            .find(|&at| pattern.matches(self.nodes[at as usize].envelope))
    }

    fn hash_oldest(&mut self) {
        let Some(at) = self.fresh.pop_front() else { return };
        for shape in 0..4 {
            if self.shapes_in_use[shape] {
                self.link(at, shape);
            }
        }
    }

    fn use_shape(&mut self, shape: usize) {
        if !std::mem::replace(&mut self.shapes_in_use[shape], true) {
            let hashed = self.nodes.len() - self.fresh.len();
            self.in_order().into_iter().take(hashed).for_each(|at| self.link(at, shape));
        }
    }

    fn link(&mut self, at: u32, shape: usize) {
        let pattern = Pattern::of_shape(self.nodes[at as usize].envelope, shape);
        let (_, last) = self.chains.entry(pattern).or_insert((at, NONE));
        let before = std::mem::replace(last, at);
        self.nodes[at as usize].neighbours[shape] = Neighbours { before, after: NONE };
        if before != NONE {
            self.nodes[before as usize].neighbours[shape].after = at;
        }
    }

    fn remove(&mut self, at: u32) -> (Envelope, T) {
        let order = |at: u32| self.nodes[at as usize].order;
        let is_fresh = self.fresh.front().is_some_and(|&first| order(first) <= order(at));
        let node = self.nodes.remove(at as usize);
        if let Some(Names { name_of, nodes }) = &mut self.names {
            nodes.remove(&name_of(&node.value));
        }
        if self.fresh.front() == Some(&at) {
            self.fresh.pop_front();
        } else if is_fresh {
            let place = self.fresh.iter().position(|&other| other == at);
            place.and_then(|place| self.fresh.remove(place));
        } else {
            for shape in 0..4 {
                if self.shapes_in_use[shape] {
                    self.unlink(&node, shape);
                }
            }
        }
        (node.envelope, node.value)
    }

    fn unlink(&mut self, node: &Node<T>, shape: usize) {
        let Neighbours { before, after } = node.neighbours[shape];
        if before != NONE {
            self.nodes[before as usize].neighbours[shape].after = after;
        }
        if after != NONE {
            self.nodes[after as usize].neighbours[shape].before = before;
        }
        if let Entry::Occupied(mut chain) =
            self.chains.entry(Pattern::of_shape(node.envelope, shape))
        {
            match (before, after) {
                (NONE, NONE) => drop(chain.remove()),
                (NONE, _) => chain.get_mut().0 = after,
                (_, NONE) => chain.get_mut().1 = before,
                _ => {}
            }
        }
    }
}
