//! The number by which one process knows another.

use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::fmt;

/// The top two bits of a process of another job, which is ordered after this one or before it.
const LATER: u32 = 1 << 30;
const EARLIER: u32 = 1 << 31;
/// The next says how many of the rest hold the rank in that job. The others hold the job's number.
const IS_LARGE: u32 = 1 << 29;
const SMALL_BITS: u32 = 8;
const LARGE_BITS: u32 = 20;

/// Names a process. Those of this job are numbered as in `MPI_COMM_WORLD`. Those of another job
/// have numbers that only this process knows, and that never travel.
///
/// Two processes always agree on which of them is the lower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

impl Rank {
    /// A job of more ranks than this needs a number below [`Rank::LARGE_JOBS`].
    pub const SMALL_JOB: u32 = 1 << SMALL_BITS;
    pub const LARGE_JOBS: u32 = IS_LARGE >> LARGE_BITS;

    /// Rank 0 of another job of `size` ranks, if its `number` has room. The rest follow it.
    pub fn first_of_job(number: u32, size: u32, is_earlier: bool) -> Option<Self> {
        let (class, bits) =
            if size > Self::SMALL_JOB { (IS_LARGE, LARGE_BITS) } else { (0, SMALL_BITS) };
        let side = if is_earlier { EARLIER } else { LATER };
        (number < IS_LARGE >> bits && size <= 1 << bits)
            .then(|| Self(side | class | number << bits))
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    #[inline(always)]
    pub fn is_of_other_job(self) -> bool {
        self.0 >= LATER
    }

    fn rank_bits(self) -> u32 {
        match self.0 & IS_LARGE {
            _ if !self.is_of_other_job() => LATER.ilog2(),
            0 => SMALL_BITS,
            _ => LARGE_BITS,
        }
    }

    /// The number of its job, which is 0 for this one.
    pub fn job(self) -> u32 {
        (self.0 & (IS_LARGE - 1)) >> self.rank_bits()
    }

    /// Its rank in its own `MPI_COMM_WORLD`.
    pub fn in_job(self) -> u32 {
        self.0 & ((1 << self.rank_bits()) - 1)
    }

    /// Rank 0 of its job.
    pub fn first_in_job(self) -> Self {
        Self(self.0 - self.in_job())
    }
}

impl Ord for Rank {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cast_signed().cmp(&other.0.cast_signed())
    }
}

impl PartialOrd for Rank {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// "3", or "3 of job 1".
impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_of_other_job() {
            true => write!(f, "{} of job {}", self.in_job(), self.job()),
            false => self.0.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_of_another_job_keeps_its_job_its_place_and_its_side() {
        for (number, size) in [(1, 1), ((1 << 21) - 1, 256), (1, 257), (511, 1 << 20)] {
            for is_earlier in [false, true] {
                let first = Rank::first_of_job(number, size, is_earlier).unwrap();
                let last = Rank(first.0 + size - 1);
                assert_eq!((last.job(), last.in_job()), (number, size - 1));
                assert!(last.is_of_other_job() && last.first_in_job() == first);
                assert_eq!([last < Rank(0), last < Rank(1 << 26)], [is_earlier; 2]);
            }
        }
        assert_eq!((Rank(70_000).job(), Rank(70_000).in_job()), (0, 70_000));
        for (number, size) in [(1 << 21, 1), (512, 257), (1, (1 << 20) + 1)] {
            assert_eq!(Rank::first_of_job(number, size, false), None);
        }
    }
}
