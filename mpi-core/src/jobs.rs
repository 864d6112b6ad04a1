//! The jobs that this process has heard of, and how their processes are named.
//!
//! Every job numbers its own ranks from 0. So what travels between jobs is a [`Name`], and each
//! process gives the other job's processes [`Rank`]s of its own choosing.

use crate::report::count;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

/// The numbers that are kept for large jobs, which can have no higher ones.
const FOR_LARGE_JOBS: Range<u32> = Rank::LARGE_JOBS / 2..Rank::LARGE_JOBS;

/// Names a process alike in every job: its job's id plus its rank there.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Name(pub u64);

/// The processes of one `MPI_COMM_WORLD`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// The name of its rank 0. No other job's names are near it.
    pub id: Name,
    pub size: u32,
    /// For reports.
    pub program: String,
}

impl Job {
    pub fn name_of(&self, rank: u32) -> Name {
        Name(self.id.0.wrapping_add(rank.into()))
    }

    pub fn rank_of(&self, name: Name) -> Option<u32> {
        u32::try_from(name.0.checked_sub(self.id.0)?).ok().filter(|&rank| rank < self.size)
    }

    /// The line that tells a report's reader which job `member` is of.
    pub(crate) fn legend(&self, member: Rank) -> String {
        let runs = format!("{} of {}", count(self.size.into(), "rank"), self.program);
        match member.job() {
            0 => format!("ranks with no job named are of this one, {runs}"),
            number => format!("job {number} is {runs}"),
        }
    }
}

/// One numbering of jobs. Each is known by the rank that its first process has here.
#[derive(Clone, Debug, Default)]
pub struct Jobs {
    own: Job,
    others: BTreeMap<Rank, Job>,
    by_id: BTreeMap<Name, Rank>,
    small: u32,
    large: u32,
}

impl Jobs {
    pub fn new(own: Job) -> Self {
        Self { own, ..Self::default() }
    }

    pub fn own(&self) -> &Job {
        &self.own
    }

    /// The rank of the job's first process, unless there is no number left for it.
    pub fn admit(&mut self, job: &Job) -> Option<Rank> {
        if job.id == self.own.id {
            return Some(Rank(0));
        }
        if let Some(first) = self.by_id.get(&job.id) {
            let known = self.others.get_mut(first).filter(|known| known.size == job.size)?;
            if known.program.is_empty() {
                known.program.clone_from(&job.program);
            }
            return Some(*first);
        }
        let is_large = job.size > Rank::SMALL_JOB;
        let number = match self.small + 1 {
            _ if is_large => FOR_LARGE_JOBS.start + self.large,
            next if next < FOR_LARGE_JOBS.start => next,
            next => next + FOR_LARGE_JOBS.len() as u32,
        };
        let first = Rank::first_of_job(number, job.size, job.id < self.own.id)?;
        *if is_large { &mut self.large } else { &mut self.small } += 1;
        self.others.insert(first, job.clone());
        self.by_id.insert(job.id, first);
        Some(first)
    }

    pub fn job_of(&self, process: Rank) -> Option<&Job> {
        match process.is_of_other_job() {
            true => self.others.get(&process.first_in_job()),
            false => Some(&self.own),
        }
    }

    /// # Panics
    /// If its job has not been admitted.
    pub fn name_of(&self, process: Rank) -> Name {
        self.job_of(process).expect("ranks come from admitted jobs").name_of(process.in_job())
    }

    pub fn rank_of(&self, name: Name) -> Option<Rank> {
        self.own.rank_of(name).map(Rank).or_else(|| {
            let (_, first) = self.by_id.range(..=name).next_back()?;
            Some(Rank(first.0 + self.others[first].rank_of(name)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(id: u64, size: u32) -> Job {
        Job { id: Name(id), size, program: String::new() }
    }

    #[test]
    fn two_jobs_agree_on_names_and_on_which_comes_first() {
        let (one, other) = (job(100, 3), job(5000, 1000));
        let (mut here, mut there) = (Jobs::new(one.clone()), Jobs::new(other.clone()));
        let far = Rank(here.admit(&other).unwrap().0 + 999);
        let near = Rank(there.admit(&one).unwrap().0 + 2);
        assert_eq!(there.rank_of(here.name_of(far)), Some(Rank(999)));
        assert_eq!(here.rank_of(there.name_of(near)), Some(Rank(2)));
        assert!(Rank(2) < far && near < Rank(999));
        assert_eq!([99, 103, 6000].map(|name| here.rank_of(Name(name))), [None; 3]);
    }

    #[test]
    fn small_and_large_jobs_never_share_a_number_and_large_ones_run_out() {
        let mut jobs = Jobs::new(job(0, 1));
        let mut admit = |at: u64, size| jobs.admit(&job(at << 20, size)).map(Rank::job);
        let small: Vec<_> = (1..1000).filter_map(|at| admit(at, 2)).collect();
        let large: Vec<_> = (1000..2000).filter_map(|at| admit(at, 300)).collect();
        assert_eq!((small.len(), large.len(), admit(1, 2), admit(1, 3)), (999, 256, Some(1), None));
        assert!(large.iter().all(|number| !small.contains(number)));
    }
}
