//! Which bytes of an aggregator's window the ranks have given. Only those are written.
//!
//! Counting them would not do, since overlaps could make up for holes.

use mpi_core::Strided;
use std::ops::Range;

const BITS: usize = u64::BITS as usize;

/// A bit for each granule: the largest power of two that divides every start, length and stride.
pub(crate) struct Coverage {
    words: Vec<u64>,
    origin: usize,
    shift: u32,
}

/// `count` must be from 1 to 64.
fn ones(count: usize) -> u64 {
    u64::MAX >> (BITS - count)
}

impl Coverage {
    /// The runs must lie within `bounds`, and those of one [`Strided`] must not overlap.
    pub fn new<'a>(bounds: &Range<usize>, list: impl Iterator<Item = &'a Strided> + Clone) -> Self {
        let origin = bounds.start;
        let all = list.clone().fold(0, |all, it| all | (it.start - origin) | it.len | it.stride);
        let shift = all.trailing_zeros().min(usize::BITS - 1);
        let mut coverage =
            Self { words: vec![0; (bounds.len() >> shift) / BITS + 2], origin, shift };
        list.for_each(|strided| coverage.add(strided));
        coverage
    }

    fn add(&mut self, strided: &Strided) {
        let Strided { start, len, stride, mut count } = *strided;
        let [mut start, len, stride] =
            [start - self.origin, len, stride].map(|it| it >> self.shift);
        if count > 1 && stride <= BITS / 2 {
            let together = BITS / stride;
            let pattern = (0..together).fold(0, |pattern, at| pattern | ones(len) << (at * stride));
            while count >= together {
                self.set(start, pattern);
                (start, count) = (start + together * stride, count - together);
            }
        }
        for start in (0..count).map(|at| start + at * stride) {
            (0..len).step_by(BITS).for_each(|at| self.set(start + at, ones(BITS.min(len - at))));
        }
    }

    fn set(&mut self, bit: usize, pattern: u64) {
        let wide = u128::from(pattern) << (bit % BITS);
        self.words[bit / BITS] |= wide as u64;
        self.words[bit / BITS + 1] |= (wide >> BITS) as u64;
    }

    /// The first bit from `from` on that is set, once each word is `flipped`.
    fn find(&self, from: usize, flipped: u64) -> Option<usize> {
        let mut mask = u64::MAX << (from % BITS);
        self.words.iter().enumerate().skip(from / BITS).find_map(|(at, word)| {
            let word = (word ^ flipped) & std::mem::replace(&mut mask, u64::MAX);
            (word != 0).then(|| at * BITS + word.trailing_zeros() as usize)
        })
    }

    /// The longest runs that are covered, in order.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let (mut end, offset) = (0, |bit: usize| self.origin + (bit << self.shift));
        std::iter::from_fn(move || {
            let start = self.find(end, 0)?;
            end = self.find(start, u64::MAX)?;
            Some(offset(start)..offset(end))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    #[test]
    fn the_runs_are_just_the_bytes_that_were_given() {
        let rng = &mut rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..2000 {
            let (granule, longest) = (1 << rng.random_range(0..4), 1 << rng.random_range(1..8));
            let strided = |_| {
                let len = rng.random_range(1..longest);
                let [start, len, stride] =
                    [rng.random_range(0..200), len, len + rng.random_range(0..longest)]
                        .map(|it| it * granule);
                Strided { start: 77 + start, len, stride, count: rng.random_range(1..70) }
            };
            let list: Vec<_> = (0..3).map(strided).collect();
            let bounds = 77..list.iter().map(|it| it.end()).max().unwrap();
            let [mut given, mut found] = [(); 2].map(|()| vec![false; bounds.end + 1]);
            list.iter().flat_map(|it| it.runs()).for_each(|run| given[run].fill(true));
            for run in Coverage::new(&bounds, list.iter()).runs() {
                assert!(!given[run.start - 1] && !given[run.end], "{list:?}");
                found[run].fill(true);
            }
            assert!(given == found, "{list:?}");
        }
    }
}
