//! Receives that wait for a message.

use super::{Envelope, Pattern, SHORT};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hash;

/// Past this many, receives are hashed as they are posted, so that no message waits for that.
const LONG: usize = 256;

struct Node<T> {
    value: T,
    order: u64,
    before: Option<u32>,
    next: Option<u32>,
}

/// Every hashed entry is older than every entry in `fresh`.
pub struct Posted<T> {
    fresh: VecDeque<(Pattern, T)>,
    /// The first and last node for each pattern.
    chains: FxHashMap<Pattern, (u32, u32)>,
    nodes: Slab<Node<T>>,
    hashed_by_shape: [usize; 4],
    next_order: u64,
    /// The node of each value, kept from the first withdrawal on.
    places: Option<FxHashMap<T, u32>>,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            fresh: VecDeque::new(),
            chains: FxHashMap::default(),
            nodes: Slab::new(),
            hashed_by_shape: [0; 4],
            next_order: 0,
            places: None,
        }
    }
}

impl<T: Copy + Eq + Hash> Posted<T> {
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, value: T) {
        self.fresh.push_back((pattern, value));
        if self.fresh.len() > LONG {
            self.hash_oldest(1);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.nodes.is_empty()
    }

    #[inline]
    pub fn has_hashed(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Whether any receive matches.
    #[inline(never)]
    pub fn would_take(&mut self, envelope: Envelope) -> bool {
        self.hash_oldest(self.fresh.len().saturating_sub(SHORT));
        let mut shapes = (0..4).filter(|&shape| self.hashed_by_shape[shape] > 0);
        shapes.any(|shape| self.chains.contains_key(&Pattern::of_shape(envelope, shape)))
            || self.fresh.iter().any(|(pattern, _)| pattern.matches(envelope))
    }

    #[inline(never)]
    fn hash_oldest(&mut self, count: usize) {
        for _ in 0..count {
            let Some((pattern, value)) = self.fresh.pop_front() else { return };
            self.hash(pattern, value);
        }
    }

    /// Removes the oldest receive that matches.
    #[inline(always)]
    pub fn take(&mut self, envelope: Envelope) -> Option<T> {
        match self.oldest_if_it_matches(envelope) {
            Some(_) => self.remove_oldest(),
            None => self.search(envelope),
        }
    }

    /// `None` too if finding the oldest would take a search.
    #[inline(always)]
    pub fn oldest_if_it_matches(&self, envelope: Envelope) -> Option<T> {
        let &(pattern, value) = self.fresh.front()?;
        (self.nodes.is_empty() && pattern.matches(envelope)).then_some(value)
    }

    /// Follows a [`Posted::oldest_if_it_matches`] that found it.
    #[inline(always)]
    pub fn remove_oldest(&mut self) -> Option<T> {
        self.fresh.pop_front().map(|(_, value)| value)
    }

    #[inline(never)]
    fn search(&mut self, envelope: Envelope) -> Option<T> {
        if self.has_hashed()
            && let Some(value) = self.take_hashed(envelope)
        {
            return Some(value);
        }
        while self.fresh.len() > SHORT {
            let (pattern, value) = self.fresh.pop_front()?;
            if pattern.matches(envelope) {
                return Some(value);
            }
            self.hash(pattern, value);
        }
        let at = self.fresh.iter().position(|(pattern, _)| pattern.matches(envelope))?;
        self.fresh.remove(at).map(|(_, value)| value)
    }

    /// As [`Posted::take`], among the hashed receives alone, which are the oldest.
    #[inline(always)]
    pub fn take_hashed(&mut self, envelope: Envelope) -> Option<T> {
        let has_wildcards = self.hashed_by_shape[0] != self.nodes.len();
        let exact = Pattern::of_shape(envelope, 0);
        self.unhash(if has_wildcards { self.oldest_pattern(envelope)? } else { exact }, None)
    }

    #[inline(never)]
    fn oldest_pattern(&self, envelope: Envelope) -> Option<Pattern> {
        let mut shapes = (0..4).filter(|&shape| self.hashed_by_shape[shape] > 0);
        let mut pattern = Pattern::of_shape(envelope, shapes.next()?);
        let order =
            |pattern| self.chains.get(&pattern).map(|&(first, _)| self.nodes[first as usize].order);
        for other in shapes.map(|shape| Pattern::of_shape(envelope, shape)) {
            if order(other).is_some_and(|other| order(pattern).is_none_or(|best| other < best)) {
                pattern = other;
            }
        }
        Some(pattern)
    }

    fn hash(&mut self, pattern: Pattern, value: T) {
        let node = self.nodes.vacant_key() as u32;
        let (_, last) = self.chains.entry(pattern).or_insert((node, node));
        let before = Some(std::mem::replace(last, node)).filter(|&before| before != node);
        if let Some(before) = before {
            self.nodes[before as usize].next = Some(node);
        }
        self.nodes.insert(Node { value, order: self.next_order, before, next: None });
        self.next_order += 1;
        self.hashed_by_shape[pattern.shape()] += 1;
        if let Some(places) = &mut self.places {
            places.insert(value, node);
        }
    }

    /// Removes a node of `pattern`, or else its first.
    #[inline(always)]
    fn unhash(&mut self, pattern: Pattern, node: Option<u32>) -> Option<T> {
        let Entry::Occupied(mut chain) = self.chains.entry(pattern) else { return None };
        let Node { value, before, next, .. } =
            self.nodes.remove(node.unwrap_or(chain.get().0) as usize);
        match (before, next) {
            (None, None) => drop(chain.remove()),
            (None, Some(next)) => chain.get_mut().0 = next,
            (Some(before), None) => chain.get_mut().1 = before,
            (Some(_), Some(_)) => {}
        }
        if let Some(before) = before {
            self.nodes[before as usize].next = next;
        }
        if let Some(next) = next {
            self.nodes[next as usize].before = before;
        }
        self.hashed_by_shape[pattern.shape()] -= 1;
        if let Some(places) = &mut self.places {
            places.remove(&value);
        }
        Some(value)
    }

    /// Takes a receive back. Returns whether it was still here.
    pub fn withdraw(&mut self, pattern: Pattern, value: T) -> bool {
        self.hash_oldest(self.fresh.len());
        let all = || self.nodes.iter().map(|(at, node)| (node.value, at as u32)).collect();
        let node = self.places.get_or_insert_with(all).get(&value).copied();
        node.is_some() && self.unhash(pattern, node).is_some()
    }
}
