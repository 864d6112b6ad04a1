//! A table by rank whose memory grows with the peers in use, not with the job.

use crate::Rank;
use crate::hint::{out_of_line, unlikely};
use std::collections::BTreeMap;

const PAGE: usize = 32;
/// Ranks below this are found in one step, at a cost of 2 KiB at most.
const LOW: usize = 256;

type Page<T> = Box<[Option<Box<T>>; PAGE]>;

/// Maps ranks to values without hashing. Iteration is in rank order.
pub struct PeerMap<T> {
    low: Vec<Option<Box<T>>>,
    pages: Vec<Option<Page<T>>>,
    of_other_jobs: BTreeMap<Rank, Option<Box<T>>>,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { low: Vec::new(), pages: Vec::new(), of_other_jobs: BTreeMap::new() }
    }
}

impl<T> PeerMap<T> {
    #[inline(always)]
    pub fn get(&self, rank: Rank) -> Option<&T> {
        if let Some(Some(value)) = self.low.get(rank.index()) {
            return Some(value);
        }
        unlikely();
        match self.pages.get(rank.index() / PAGE) {
            Some(page) => page.as_ref()?[rank.index() % PAGE].as_deref(),
            None => out_of_line(move || self.of_other_jobs.get(&rank)?.as_deref()),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, rank: Rank) -> Option<&mut T> {
        if let Some(Some(value)) = self.low.get_mut(rank.index()) {
            return Some(value);
        }
        unlikely();
        let of_other_jobs = &mut self.of_other_jobs;
        match self.pages.get_mut(rank.index() / PAGE) {
            Some(page) => page.as_mut()?[rank.index() % PAGE].as_deref_mut(),
            None => out_of_line(move || of_other_jobs.get_mut(&rank)?.as_deref_mut()),
        }
    }

    pub fn get_or_insert_with(&mut self, rank: Rank, make: impl FnOnce() -> T) -> &mut T {
        self.slot(rank).get_or_insert_with(|| Box::new(make()))
    }

    pub fn insert(&mut self, rank: Rank, value: T) {
        *self.slot(rank) = Some(Box::new(value));
    }

    pub fn remove(&mut self, rank: Rank) -> Option<T> {
        self.get(rank)?;
        let value = self.slot(rank).take();
        self.of_other_jobs.remove(&rank);
        value.map(|value| *value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        let pages = self.pages.iter().enumerate();
        let pages = pages.filter_map(|(number, page)| Some((number * PAGE, &page.as_ref()?[..])));
        let own = [(0, &self.low[..])].into_iter().chain(pages).flat_map(|(first, slots)| {
            let slots = (first as u32..).map(Rank).zip(slots);
            slots.filter_map(|(rank, value)| Some((rank, value.as_deref()?)))
        });
        let [earlier, later] =
            [self.of_other_jobs.range(..Rank(0)), self.of_other_jobs.range(Rank(0)..)]
                .map(|others| others.filter_map(|(&rank, value)| Some((rank, value.as_deref()?))));
        earlier.chain(own).chain(later)
    }

    fn slot(&mut self, rank: Rank) -> &mut Option<Box<T>> {
        if rank.is_of_other_job() {
            return self.of_other_jobs.entry(rank).or_default();
        }
        if rank.index() < LOW {
            let len = (rank.index() + 1).next_power_of_two().max(8).max(self.low.len());
            self.low.resize_with(len, || None);
            return &mut self.low[rank.index()];
        }
        let number = rank.index() / PAGE;
        if self.pages.len() <= number {
            self.pages.resize_with(number + 1, || None);
        }
        let page = self.pages[number].get_or_insert_with(|| Box::new([const { None }; PAGE]));
        &mut page[rank.index() % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_and_high_ranks_are_found_listed_in_order_and_removed() {
        let (mut map, ranks) = (PeerMap::default(), [0, 7, 8, 255, 256, 287, 288, 9999]);
        for at in [4, 1, 7, 0, 3, 6, 2, 5] {
            assert_eq!(map.get(Rank(ranks[at])), None);
            map.insert(Rank(ranks[at]), ranks[at]);
        }
        assert!(map.iter().map(|(rank, value)| (rank.0, *value)).eq(ranks.map(|it| (it, it))));
        for rank in (0..10_100).map(Rank) {
            let expected = ranks.contains(&rank.0).then_some(rank.0);
            assert_eq!(map.get_mut(rank).copied(), expected);
            assert_eq!(map.remove(rank), expected);
        }
        assert_eq!(map.iter().count(), 0);
    }

    #[test]
    fn ranks_of_other_jobs_lie_on_either_side_and_take_no_pages() {
        let [earlier, later] = [true, false].map(|it| Rank::first_of_job(7, 1, it).unwrap());
        let mut map = PeerMap::default();
        [later, Rank(3), earlier].into_iter().for_each(|rank| map.insert(rank, rank));
        assert!(map.iter().map(|(_, &rank)| rank).eq([earlier, Rank(3), later]));
        assert_eq!((map.remove(later), map.get(earlier)), (Some(later), Some(&earlier)));
        assert_eq!((map.pages.len(), map.of_other_jobs.len()), (0, 1));
    }
}
