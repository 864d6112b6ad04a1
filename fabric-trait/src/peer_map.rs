//! A table by rank whose memory grows with the peers in use, not with the job.

use crate::Rank;

const PAGE: usize = 32;

type Page<T> = Box<[Option<Box<T>>; PAGE]>;

/// Maps ranks to values without hashing. Iteration is in rank order.
pub struct PeerMap<T> {
    pages: Vec<Option<Page<T>>>,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { pages: Vec::new() }
    }
}

impl<T> PeerMap<T> {
    #[inline]
    pub fn get(&self, rank: Rank) -> Option<&T> {
        self.pages.get(rank.index() / PAGE)?.as_ref()?[rank.index() % PAGE].as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, rank: Rank) -> Option<&mut T> {
        self.pages.get_mut(rank.index() / PAGE)?.as_mut()?[rank.index() % PAGE].as_deref_mut()
    }

    pub fn get_or_insert_with(&mut self, rank: Rank, make: impl FnOnce() -> T) -> &mut T {
        self.slot(rank).get_or_insert_with(|| Box::new(make()))
    }

    pub fn insert(&mut self, rank: Rank, value: T) {
        *self.slot(rank) = Some(Box::new(value));
    }

    pub fn remove(&mut self, rank: Rank) -> Option<T> {
        let page = self.pages.get_mut(rank.index() / PAGE)?.as_mut()?;
        page[rank.index() % PAGE].take().map(|value| *value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        let pages = self.pages.iter().enumerate();
        pages.filter_map(|(number, page)| Some((number, page.as_ref()?))).flat_map(
            |(number, page)| {
                page.iter().enumerate().filter_map(move |(at, value)| {
                    Some((Rank((number * PAGE + at) as u32), value.as_deref()?))
                })
            },
        )
    }

    fn slot(&mut self, rank: Rank) -> &mut Option<Box<T>> {
        let number = rank.index() / PAGE;
        if self.pages.len() <= number {
            self.pages.resize_with(number + 1, || None);
        }
        let page = self.pages[number].get_or_insert_with(|| Box::new([const { None }; PAGE]));
        &mut page[rank.index() % PAGE]
    }
}
