//! Each process numbers other jobs in its own way. So snapshots are put into one numbering before
//! they are compared.

use super::{Action, CollectiveCall, Need, Operation, Snapshot};
use crate::jobs::Jobs;
use fabric_trait::Rank;
use std::collections::BTreeMap;

/// The most jobs that a report explains.
const MOST_JOBS: usize = 16;

impl Snapshot {
    /// Notes the jobs whose processes it names, as `jobs` numbers them.
    pub(super) fn list_jobs(&mut self, jobs: &Jobs) {
        let mut named = BTreeMap::new();
        self.visit_ranks(&mut |rank| {
            if rank.is_of_other_job() {
                named.entry(rank.first_in_job()).or_insert_with(|| jobs.job_of(*rank).cloned());
            }
        });
        self.other_jobs = named.into_iter().filter_map(|(at, job)| Some((at, job?))).collect();
    }

    /// In the numbering of `jobs`, which admits those that it lacks, unless it has no room.
    pub fn renamed(mut self, jobs: &mut Jobs) -> Option<Self> {
        if self.other_jobs.is_empty() && self.job.id == jobs.own().id {
            return Some(self);
        }
        let mut moves = BTreeMap::from([(Rank(0), jobs.admit(&self.job)?)]);
        for (first, job) in &mut self.other_jobs {
            moves.insert(*first, jobs.admit(job)?);
            *first = moves[first];
        }
        let mut is_whole = true;
        self.visit_ranks(&mut |rank| match moves.get(&rank.first_in_job()) {
            Some(first) => *rank = Rank(first.0.wrapping_add(rank.in_job())),
            None => is_whole = false,
        });
        self.peers.sort_by_key(|peer| peer.rank);
        is_whole.then_some(self)
    }

    fn visit_ranks(&mut self, visit: &mut impl FnMut(&mut Rank)) {
        visit(&mut self.rank);
        let awaited = self.waits.iter_mut().flat_map(|wait| &mut wait.operations.items);
        awaited.chain(&mut self.pending.items).for_each(|it| it.visit_ranks(visit));
        self.collectives.iter_mut().for_each(|call| call.visit_ranks(visit));
        let arrivals = self.unmatched.items.iter_mut().chain(&mut self.received);
        (arrivals.map(|it| &mut it.from))
            .chain(self.peers.iter_mut().map(|it| &mut it.rank))
            .chain(self.locks.iter_mut().map(|it| &mut it.target))
            .chain(self.sends.iter_mut().map(|it| &mut it.to))
            .chain(self.objection.iter_mut().map(|it| &mut it.from))
            .for_each(visit);
    }
}

impl Operation {
    fn visit_ranks(&mut self, visit: &mut impl FnMut(&mut Rank)) {
        if let Action::Collective(call) = &mut self.action {
            call.visit_ranks(visit);
        }
        self.scope.world_rank.iter_mut().for_each(&mut *visit);
        for need in &mut self.needs {
            match need {
                Need::Rank(rank) => visit(rank),
                Need::AnyOf(members) | Need::Entry { members, .. } => members.rename(visit),
                Need::Release(lock) => visit(&mut lock.target),
            }
        }
    }
}

impl CollectiveCall {
    fn visit_ranks(&mut self, visit: &mut impl FnMut(&mut Rank)) {
        self.place.iter_mut().chain(&mut self.persistent).for_each(|(_, first, _)| visit(first));
    }
}

/// Lines that say which job is which, if the snapshots name several.
pub(super) fn legend(snapshots: &[&Snapshot]) -> Vec<String> {
    let mut jobs = BTreeMap::new();
    for snapshot in snapshots {
        let others = snapshot.other_jobs.iter().map(|(first, job)| (*first, job));
        for (member, job) in others.chain([(snapshot.rank, &snapshot.job)]) {
            jobs.entry(member.job()).or_insert((member, job));
        }
    }
    let several = if jobs.len() > 1 { MOST_JOBS } else { 0 };
    jobs.into_values().take(several).map(|(member, job)| job.legend(member)).collect()
}
