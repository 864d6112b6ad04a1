//! What is due when. Things due at the same time keep the order in which they were added.

use fabric_trait::hint::out_of_line;
use slab::Slab;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Most things are due before nearly all others, so a short sorted list takes them in a step or
/// two. A heap takes what a large job has beyond that.
const MOST_NEAR: usize = 32;

struct Entry<T> {
    at: u64,
    number: u64,
    item: T,
}

pub struct Agenda<T> {
    /// The soonest last. All come before any in `far`.
    near: Vec<Entry<T>>,
    far: BinaryHeap<Reverse<(u64, u64, usize)>>,
    far_items: Slab<T>,
    /// When the first of `far` is due, or `u64::MAX`.
    far_at: u64,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self {
            near: Vec::with_capacity(MOST_NEAR),
            far: BinaryHeap::new(),
            far_items: Slab::new(),
            far_at: u64::MAX,
            added: 0,
        }
    }
}

impl<T> Agenda<T> {
    /// An item that is due at `u64::MAX` is never due, and is dropped.
    #[inline(always)]
    pub fn add(&mut self, at: u64, item: T) {
        let Some(place) = self.place_for(at) else {
            return out_of_line(move || self.put_far(Entry { at, number: self.added, item }));
        };
        self.near.insert(place, Entry { at, number: self.added, item });
    }

    /// Where in `near` an entry goes, if there.
    #[inline]
    fn place_for(&mut self, at: u64) -> Option<usize> {
        self.added += 1;
        if self.near.len() == MOST_NEAR {
            self.spill();
        }
        let later = || self.near.iter().rposition(|it| it.at > at).map_or(0, |last| last + 1);
        (at < self.far_at).then(later)
    }

    #[cold]
    #[inline(never)]
    fn spill(&mut self) {
        let latest = self.near.remove(0);
        self.put_far(latest);
    }

    #[cold]
    fn put_far(&mut self, Entry { at, number, item }: Entry<T>) {
        if at != u64::MAX {
            self.far.push(Reverse((at, number, self.far_items.insert(item))));
            self.far_at = self.far_at.min(at);
        }
    }

    #[inline]
    pub fn next_time(&self) -> Option<u64> {
        self.near.last().map_or((self.far_at != u64::MAX).then_some(self.far_at), |it| Some(it.at))
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(u64, T)> {
        if self.near.is_empty() {
            self.draw_near();
        }
        self.near.pop().map(|entry| (entry.at, entry.item))
    }

    #[cold]
    fn draw_near(&mut self) {
        let Some(Reverse((at, number, key))) = self.far.pop() else { return };
        self.far_at = self.far.peek().map_or(u64::MAX, |Reverse((at, ..))| *at);
        self.near.push(Entry { at, number, item: self.far_items.remove(key) });
    }
}
