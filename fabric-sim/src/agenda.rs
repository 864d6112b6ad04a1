//! What is due when. Things due at the same time keep the order in which they were added.

use slab::Slab;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Agenda<T> {
    due: BinaryHeap<Reverse<(u64, u64, usize)>>,
    items: Slab<T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { due: BinaryHeap::new(), items: Slab::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    /// An item that is due at `u64::MAX` is never due, and is dropped.
    #[inline]
    pub fn add(&mut self, at: u64, item: T) {
        if at != u64::MAX {
            self.added += 1;
            self.due.push(Reverse((at, self.added, self.items.insert(item))));
        }
    }

    #[inline]
    pub fn next_time(&self) -> Option<u64> {
        self.due.peek().map(|Reverse((at, ..))| *at)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(u64, T)> {
        self.due.pop().map(|Reverse((at, _, key))| (at, self.items.remove(key)))
    }
}
