//! Ordered sets of processes.

use crate::error::{Error, ErrorClass, Result, bail};
use fabric_trait::Rank;
use std::sync::Arc;

/// An ordered set of processes. Evenly spaced ranks take no memory, and clones share a list.
#[derive(Clone, Debug)]
pub struct Group {
    size: u32,
    members: Members,
}

#[derive(Clone, Debug)]
enum Members {
    /// `stride` is never 0.
    Spaced {
        first: u32,
        stride: i32,
    },
    Listed(Arc<List>),
}

#[derive(Debug)]
struct List {
    members: Box<[Rank]>,
    /// Places in `members`, sorted by the process in each.
    sorted: Box<[u32]>,
}

/// How alike two groups or communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    Identical,
    /// Different communicators with identical groups.
    Congruent,
    /// The same members in another order.
    Similar,
    Unequal,
}

impl Group {
    pub const fn empty() -> Self {
        Self::consecutive(Rank(0), 0)
    }

    pub const fn consecutive(first: Rank, size: u32) -> Self {
        Self { size, members: Members::Spaced { first: first.0, stride: 1 } }
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The process with this rank in the group, which must be below its size.
    #[inline(always)]
    pub fn member(&self, rank: u32) -> Rank {
        debug_assert!(rank < self.size);
        match &self.members {
            Members::Spaced { first, stride } => {
                Rank(first.wrapping_add(rank.wrapping_mul(*stride as u32)))
            }
            Members::Listed(list) => list.members[rank as usize],
        }
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = Rank> + Clone + '_ {
        (0..self.size).map(|rank| self.member(rank))
    }

    /// The rank of `process` in the group, if it is a member.
    #[inline]
    pub fn rank_of(&self, process: Rank) -> Option<u32> {
        match &self.members {
            Members::Spaced { first, stride: 1 } => {
                process.0.checked_sub(*first).filter(|&rank| rank < self.size)
            }
            Members::Spaced { first, stride } => {
                let (distance, stride) = (process.0 as i64 - *first as i64, *stride as i64);
                let rank = u32::try_from(distance / stride).ok()?;
                (distance % stride == 0 && rank < self.size).then_some(rank)
            }
            Members::Listed(list) => {
                let key = |&rank: &u32| list.members[rank as usize];
                Some(list.sorted[list.sorted.binary_search_by_key(&process, key).ok()?])
            }
        }
    }

    pub fn contains(&self, process: Rank) -> bool {
        self.rank_of(process).is_some()
    }

    /// Its first `size` members.
    pub(crate) fn first(&self, size: u32) -> Self {
        match self.members {
            Members::Listed(_) if size < self.size => self.members().take(size as usize).collect(),
            _ => Self { size, members: self.members.clone() },
        }
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        if self.size != other.size {
            Comparison::Unequal
        } else if self.members().eq(other.members()) {
            Comparison::Identical
        } else if self.members().all(|process| other.contains(process)) {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        self.members().chain(other.members().filter(|&process| !self.contains(process))).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.members().filter(|&process| other.contains(process)).collect()
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.members().filter(|&process| !other.contains(process)).collect()
    }

    /// The members with these ranks, in this order.
    pub fn include(&self, ranks: &[i32]) -> Result<Self> {
        self.mark(ranks)?;
        Ok(ranks.iter().map(|&rank| self.member(rank as u32)).collect())
    }

    pub fn exclude(&self, ranks: &[i32]) -> Result<Self> {
        let marked = self.mark(ranks)?;
        let kept = self.members().zip(marked).filter(|(_, marked)| !marked);
        Ok(kept.map(|(process, _)| process).collect())
    }

    /// Each range is a first rank, a last rank and a stride.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        self.include(&self.expand(ranges)?)
    }

    pub fn exclude_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        self.exclude(&self.expand(ranges)?)
    }

    /// The rank in `other` of this group's member `rank`.
    pub fn translate(&self, rank: i32, other: &Self) -> Result<Option<u32>> {
        Ok(other.rank_of(self.member(self.check(rank.into(), ErrorClass::Rank)?)))
    }

    fn check(&self, rank: i64, class: ErrorClass) -> Result<u32> {
        u32::try_from(rank).ok().filter(|&rank| rank < self.size).ok_or_else(|| {
            Error::new(class, format!("rank {rank} is not in a group of {}", self.size))
        })
    }

    fn mark(&self, ranks: &[i32]) -> Result<Vec<bool>> {
        let mut marked = vec![false; self.size as usize];
        for &rank in ranks {
            let rank = self.check(rank.into(), ErrorClass::Rank)?;
            if std::mem::replace(&mut marked[rank as usize], true) {
                bail!(Rank, "rank {rank} is listed twice");
            }
        }
        Ok(marked)
    }

    fn expand(&self, ranges: &[[i32; 3]]) -> Result<Vec<i32>> {
        let mut ranks = Vec::new();
        for range in ranges {
            let [first, last, stride] = range.map(i64::from);
            if stride == 0 || (last - first) * stride.signum() < 0 {
                bail!(Arg, "a stride of {stride} does not lead from {first} to {last}");
            }
            let steps = (last - first) / stride;
            self.check(first, ErrorClass::Arg)?;
            self.check(first + steps * stride, ErrorClass::Arg)?;
            ranks.extend((0..=steps).map(|step| (first + step * stride) as i32));
            if ranks.len() > self.size as usize {
                bail!(Arg, "the ranges overlap");
            }
        }
        Ok(ranks)
    }
}

/// The processes must be distinct.
impl FromIterator<Rank> for Group {
    fn from_iter<I: IntoIterator<Item = Rank>>(processes: I) -> Self {
        let members: Box<[Rank]> = processes.into_iter().collect();
        let size = members.len() as u32;
        let gap =
            |pair: &[Rank]| i32::try_from(i64::from(pair[1].0) - i64::from(pair[0].0)).unwrap_or(0);
        let stride = members.get(..2).map_or(1, gap);
        if stride != 0 && members.windows(2).all(|pair| gap(pair) == stride) {
            let first = members.first().map_or(0, |first| first.0);
            return Self { size, members: Members::Spaced { first, stride } };
        }
        let mut sorted: Box<[u32]> = (0..size).collect();
        sorted.sort_unstable_by_key(|&rank| members[rank as usize]);
        Self { size, members: Members::Listed(Arc::new(List { members, sorted })) }
    }
}
