//! A set of ranks that stays small for the groups that programs really make.

use fabric_trait::Rank;
use serde::{Deserialize, Serialize};

/// Ranks of the world, as rising runs with an even step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Members(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Run {
    first: u32,
    last: u32,
    step: u32,
}

impl Members {
    /// Ranks 0 to `size - 1`.
    pub fn all(size: u32) -> Self {
        Self(size.checked_sub(1).map(|last| Run { first: 0, last, step: 1 }).into_iter().collect())
    }

    pub fn contains(&self, Rank(rank): Rank) -> bool {
        let at = self.0.partition_point(|run| run.last < rank);
        self.0.get(at).is_some_and(|run| {
            run.first <= rank && (rank - run.first).checked_rem(run.step) == Some(0)
        })
    }

    /// With each run's ranks moved as `rename` moves its ends, which keeps a job's ranks in order.
    pub(super) fn rename(&mut self, rename: &mut impl FnMut(&mut Rank)) {
        let mut runs = Vec::new();
        for run in &self.0 {
            let mut moved = |first, last| {
                let mut ends = [Rank(first), Rank(last)];
                ends.iter_mut().for_each(&mut *rename);
                Run { first: ends[0].0, last: ends[1].0, step: run.step }
            };
            if Rank(run.first).first_in_job() == Rank(run.last).first_in_job() {
                runs.push(moved(run.first, run.last));
            } else {
                let ranks = (run.first..=run.last).step_by(run.step.max(1) as usize);
                runs.extend(ranks.map(|rank| moved(rank, rank)));
            }
        }
        runs.sort_unstable_by_key(|run| run.first);
        self.0 = runs;
    }

    /// The first rank of each run. Once it has been renamed, no run spans two jobs.
    pub(super) fn firsts(&self) -> impl Iterator<Item = Rank> {
        self.0.iter().map(|run| Rank(run.first))
    }

    pub fn iter(&self) -> impl Iterator<Item = Rank> + '_ {
        let ranks = |run: &Run| (run.first..=run.last).step_by(run.step.max(1) as usize);
        self.0.iter().flat_map(ranks).map(Rank)
    }
}

impl FromIterator<Rank> for Members {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let mut ranks: Vec<u32> = ranks.into_iter().map(|rank| rank.0).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let mut runs: Vec<Run> = Vec::new();
        for rank in ranks {
            match runs.last_mut() {
                Some(run) if run.first == run.last || rank - run.last == run.step => {
                    run.step = rank - run.last;
                    run.last = rank;
                }
                _ => runs.push(Run { first: rank, last: rank, step: 1 }),
            }
        }
        Self(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_small_set_keeps_exactly_its_ranks() {
        for bits in 0..1u32 << 10 {
            let inside = |rank: &Rank| bits >> rank.0 & 1 == 1;
            let members: Members = (0..10).rev().map(Rank).filter(inside).collect();
            assert!(members.iter().eq((0..10).map(Rank).filter(inside)));
            assert!((0..12).map(Rank).all(|rank| members.contains(rank) == inside(&rank)));
        }
    }
}
