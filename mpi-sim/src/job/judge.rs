//! When a run ends, and with what verdict.
//!
//! Ranks find deadlocks as they do in production. The simulator, which sees all ranks at one
//! instant, checks them both ways: a deadlock that is reported must be real, and stay so while the
//! job runs on, and one that is real must be reported.

use super::{Job, Ranks};
use crate::rank::turn::{Examination, Pause, World};
use crate::{Decision, Forced, Outcome};
use fabric_trait::Rank;
use fabric_trait::fault::{Fault, Span};
use mpi_core::diagnosis::{self, Activity, Finding, Snapshot};
use mpi_core::report::{Report, Verdict, count};
use mpi_core::{Counters, Jobs, Name};
use rustc_hash::FxHashSet;
use std::time::{Duration, Instant};

/// How much longer than a path's deadline no rank may get further, once faults have healed.
const STANDSTILL: u64 = 80_000_000_000;
/// Turns in which no rank gets further: for the job, and more for each rank.
const IDLE_TURNS: (u64, u64) = (4_000_000, 100_000);
/// How long a job runs on after a deadlock is reported: in time, and in turns.
const TRIAL: (u64, u64) = (5_000_000_000, 10_000);
const TURNS_PER_LOOK_AT_REAL_TIME: u64 = 16;
/// A program that sleeps or works between polls takes minutes over as many as it is allowed.
const LONG_POLLING: Duration = Duration::from_secs(3);
const KEELS_FAULT: &str =
    "This is a fault in Keel, not in the program. Please report it with the schedule.";

pub(super) struct Judge {
    failure: Option<(Report, u8)>,
    pub running: u32,
    began: Instant,
    turns: u64,
    /// When a rank last got further, and in which turn.
    moved: (u64, u64),
    /// Since when, in real time, no rank has got further. It is noted at the next look.
    still_since: Option<Instant>,
    has_told_of_polling: bool,
    /// The turns since then in which a thread slept or polled outside MPI.
    turns_outside: u64,
    /// The time and turn until which a reported deadlock is tried.
    trial: Option<(u64, u64)>,
    /// Why the run failed, as it stood then.
    evidence: Option<Evidence>,
}

#[derive(Default)]
pub(super) struct Evidence {
    /// As the engines of the first job would number them, if they had met all others in order.
    pub snapshots: Vec<Snapshot>,
    pub finding: Option<Finding>,
    pub counters: Vec<(Rank, Counters)>,
    narrowed: Vec<Forced>,
    /// The lines about threads that wait outside MPI, by rank.
    threads: Vec<(Rank, Vec<String>)>,
    pub at: u64,
}

impl Evidence {
    pub fn calls_of_cycle(&self) -> Vec<String> {
        let cycle: FxHashSet<_> = self.finding.iter().flat_map(|it| &it.cycle).collect();
        let is_stuck = |it: &&Snapshot| {
            let rank = Rank(it.job.name_of(it.rank.in_job()).0 as u32);
            cycle.contains(&rank) && it.activity != Activity::Finalizing
        };
        let waits = self.snapshots.iter().filter(is_stuck).flat_map(|it| &it.waits);
        waits.map(|it| format!("{} {}", it.call, it.site.as_deref().unwrap_or_default())).collect()
    }
}

impl Judge {
    pub fn new(ranks: u32) -> Self {
        Self {
            failure: None,
            running: ranks,
            began: Instant::now(),
            turns: 0,
            moved: (0, 0),
            still_since: None,
            has_told_of_polling: false,
            turns_outside: 0,
            trial: None,
            evidence: None,
        }
    }

    /// Ends the run. The first cause stands.
    pub fn fail(&mut self, report: Report, status: u8) {
        self.failure.get_or_insert((report, status.max(1)));
        self.trial = None;
    }

    fn overrule(&mut self, summary: String, about: Report) {
        let mut report = Report::new(Verdict::Internal, summary).advice(KEELS_FAULT);
        report.evidence = [vec![about.summary], about.evidence].concat();
        (self.failure, self.trial) = (Some((report, 1)), None);
    }
}

impl<R: Ranks> Job<'_, R> {
    pub(super) fn is_over(&self) -> bool {
        match (&self.judge.failure, self.judge.trial) {
            (None, _) => self.judge.running == 0,
            (_, Some((time, turn))) => self.network.now() >= time || self.judge.turns >= turn,
            (_, None) => true,
        }
    }

    pub(super) fn judge_turn(&mut self, rank: Rank) {
        let (judge, done, now) = (&mut self.judge, &mut self.output, self.network.now());
        judge.turns += 1;
        let (pause, moved) = (done.pause, std::mem::take(&mut done.moved));
        let is_outside = std::mem::take(&mut done.is_outside);
        judge.still_since.take_if(|_| moved);
        // A loop of sleeps may give up, as one of polls may, and gets as many tries.
        judge.turns_outside = if moved { 0 } else { judge.turns_outside + is_outside as u64 };
        let may_come_back = is_outside && judge.turns_outside <= self.setup.schedule.polls;
        if moved || may_come_back || pause == Pause::Finalized {
            let until = if let Pause::Computes { until } = pause { until } else { now };
            judge.moved = (judge.moved.0.max(until), judge.turns);
        }
        let has_gone_on = std::mem::take(&mut done.called) | (pause == Pause::Finalized);
        if judge.trial.is_some() && has_gone_on {
            self.try_deadlock(rank);
        }
        let status = if let Pause::Fails { status } = pause { Some(status) } else { None };
        if !self.output.reports().is_empty() {
            self.hear_reports(rank, status.unwrap_or(1));
        }
        if let Some(status) = status {
            self.on_abort(rank, status);
        }
        self.judge.running -= (pause == Pause::Finalized) as u32;
        if self.judge.failure.is_none() {
            self.watch_progress(is_outside);
        }
    }

    #[cold]
    #[inline(never)]
    fn on_abort(&mut self, rank: Rank, status: u8) {
        if let Some(report) = self.output.remark().deadlock_of_threads.take() {
            self.judge.fail(report, status);
        }
        let summary = format!("{} aborted the job with code {status}", self.who(rank));
        self.judge.fail(Report::new(Verdict::RankFailed, summary), status);
    }

    #[cold]
    #[inline(never)]
    fn hear_reports(&mut self, rank: Rank, status: u8) {
        for mut report in std::mem::take(&mut self.output.remark().reports) {
            if self.world_of(rank).number > 0 {
                report
                    .evidence
                    .push(format!("this is told by {}, which was spawned", self.who(rank)));
            }
            if self.world_of(rank).number == 0 {
                self.ledger.strays.add_sender(&mut report, rank);
            }
            match report.verdict {
                Verdict::Deadlock if self.judge.failure.is_none() => self.check_deadlock(report),
                Verdict::Deadlock => {}
                verdict if verdict.ends_job() => self.judge.fail(report, status),
                _ => self.ledger.note_notice(report),
            }
        }
    }

    fn watch_progress(&mut self, is_outside: bool) {
        let (judge, now) = (&mut self.judge, self.network.now());
        let limit = STANDSTILL + self.setup.schedule.config.path_deadline.as_nanos() as u64;
        let polls = self.setup.schedule.polls;
        let idle_turns = judge.turns - judge.moved.1;
        if idle_turns > IDLE_TURNS.0 + IDLE_TURNS.1 * self.actors.len() as u64 {
            return self.judge_standstill();
        }
        if now > judge.moved.0.saturating_add(limit)
            && now > self.network.healed_at().saturating_add(limit)
            // A host may die while a path is already dead, and then has its own deadline.
            && self.network.planner().fired().last().is_none_or(|last| now > last.at + limit)
            && !self.actors.iter().any(|actor| (1..polls).contains(&actor.futile_polls))
        {
            return self.judge_standstill();
        }
        if is_outside || judge.turns.is_multiple_of(TURNS_PER_LOOK_AT_REAL_TIME) {
            self.watch_real_time();
        }
    }

    #[inline(never)]
    fn watch_real_time(&mut self) {
        let (patience, time_limit) = (self.ranks.patience(), self.ranks.time_limit());
        let (judge, now) = (&mut self.judge, Instant::now());
        let still = now - *judge.still_since.get_or_insert(now);
        let cause = if still > patience {
            format!("no rank got further in {patience:?} of real time")
        } else if now - judge.began > time_limit {
            format!("the ranks were still busy after --time-limit, {time_limit:?}")
        } else {
            if still > LONG_POLLING && !judge.has_told_of_polling {
                self.tell_of_polling();
            }
            return;
        };
        self.ledger.inexact = true;
        self.fail_as_stalled(cause);
    }

    #[cold]
    #[inline(never)]
    fn tell_of_polling(&mut self) {
        let polls = (0..).map(Rank).zip(self.actors.iter().map(|actor| actor.futile_polls));
        let Some((rank, polls @ 1..)) = polls.max_by_key(|it| it.1) else { return };
        self.judge.has_told_of_polling = true;
        let (who, polls) = (self.who(rank), count(polls, "time"));
        let (most, patience) = (self.setup.schedule.polls, self.ranks.patience());
        let summary = format!(
            "no rank has got further in {LONG_POLLING:?}, and {who} has polled in vain {polls}"
        );
        self.ranks.warn(Report::warning(summary).advice(format!(
            "The run is stalled after {most} such polls or {patience:?}. \
             For a verdict sooner, lower --polls or --patience."
        )));
    }

    fn gather_evidence(&mut self) -> &Evidence {
        let (actors, ranks, at) = (&self.actors, &mut *self.ranks, self.network.now());
        self.judge.evidence.get_or_insert_with(|| {
            let mut evidence = Evidence { at, ..Evidence::default() };
            let job = |world: &World| mpi_core::Job {
                id: Name(world.ranks.start.into()),
                size: world.size(),
                program: String::new(),
            };
            let mut jobs = Jobs::new(job(&self.setup.first));
            self.worlds.iter().for_each(|world| _ = jobs.admit(&job(world)));
            let started = (0..).map(Rank).zip(actors).filter(|(_, actor)| actor.turns > 0);
            for (rank, _) in started.filter(|(_, actor)| actor.pause != Pause::Finalized) {
                let Some(Examination { snapshot, counters, narrowed, threads }) =
                    ranks.examine(rank)
                else {
                    continue;
                };
                evidence.snapshots.extend(snapshot.renamed(&mut jobs));
                evidence.counters.push((rank, counters));
                evidence.threads.extend((!threads.is_empty()).then_some((rank, threads)));
                evidence.narrowed.extend(narrowed.iter().map(|&choice| Forced { rank, choice }));
            }
            evidence.finding = diagnosis::prove(&evidence.snapshots);
            let named =
                evidence.finding.iter_mut().flat_map(|it| it.stuck.iter_mut().chain(&mut it.cycle));
            named.for_each(|rank| *rank = Rank(jobs.name_of(*rank).0 as u32));
            evidence
        })
    }

    fn check_deadlock(&mut self, report: Report) {
        let Some(finding) = self.gather_evidence().finding.clone() else {
            let summary = "a deadlock was reported that the whole job's state does not show";
            return self.judge.overrule(summary.to_owned(), report);
        };
        self.judge.fail(finding.report, 1);
        let healed = self.network.now().max(self.network.healed_at());
        self.judge.trial = Some((healed.saturating_add(TRIAL.0), self.judge.turns + TRIAL.1));
    }

    /// `rank` has got further, which it must not if it was said to be stuck.
    #[cold]
    #[inline(never)]
    fn try_deadlock(&mut self, rank: Rank) {
        let Judge { trial: Some(_), evidence: Some(evidence), .. } = &self.judge else { return };
        if let Some(finding) = evidence.finding.clone().filter(|it| it.stuck.contains(&rank)) {
            let summary = format!("a deadlock was reported, and then rank {rank} went on");
            self.judge.overrule(summary, finding.report);
        }
    }

    /// Nothing more will happen, and no rank has said why.
    #[cold]
    #[inline(never)]
    pub(super) fn judge_standstill(&mut self) {
        if self.judge.failure.is_some() {
            return;
        }
        let polls = self.actors.iter().map(|actor| actor.futile_polls).max().unwrap_or(0);
        let mut fired = self.network.planner().fired().iter().map(|fired| fired.fault);
        // Those that end a job have verdicts of their own, which the ranks must reach.
        let lasting = fired.find(|Fault { effect, .. }| {
            effect.span() == Some(Span::Forever) && effect.kind().survivable()
        });
        let size = self.setup.first.size();
        let Evidence { finding, snapshots, threads, .. } = self.gather_evidence();
        let accepts =
            snapshots.iter().flat_map(|it| &it.waits).any(|it| it.call == "MPI_Comm_accept");
        match (finding.clone(), lasting) {
            (Some(finding), Some(_)) => self.judge.fail(finding.report, 1),
            (Some(finding), None) => {
                let summary = "ranks wait for ever, and the detector did not say so";
                self.judge.overrule(summary.to_owned(), finding.report);
            }
            (None, Some(fault)) => self.fail_as_stalled(format!("a fault never ends: {fault}")),
            (None, None) if accepts => self.fail_as_stalled("no client comes".to_owned()),
            (None, None) if polls > 0 => {
                self.fail_as_stalled(format!("{} in a row found nothing", count(polls, "poll")));
            }
            (None, None) if !threads.is_empty() => {
                self.fail_as_stalled("threads wait outside MPI, and nothing else moves".to_owned());
            }
            (None, None) => {
                let stall = diagnosis::stall(size, snapshots);
                let summary = "the job stands still, with no deadlock and no fault that lasts";
                self.judge.overrule(summary.to_owned(), stall);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn fail_as_stalled(&mut self, cause: String) {
        let size = self.setup.first.size();
        let report = diagnosis::stall(size, &self.gather_evidence().snapshots);
        self.judge.fail(report.evidence(format!("the simulator gave up: {cause}")), 1);
    }

    pub(super) fn conclude(mut self) -> Outcome {
        let failure = self.judge.failure.take().or_else(|| self.ranks.late_failure());
        let ranks = count(self.actors.len() as u64, "rank");
        let finished = || (Report::new(Verdict::Ok, format!("{ranks} finished")), 0);
        let (mut report, status) = failure.unwrap_or_else(finished);
        self.gather_evidence();
        let evidence = self.judge.evidence.take().unwrap_or_default();
        // A receive that is held to a source which never sends is no order that MPI allows.
        let is_stuck = |rank| evidence.finding.as_ref().is_none_or(|it| it.stuck.contains(rank));
        if let (Some(forced), Verdict::Deadlock | Verdict::Stalled) =
            (evidence.narrowed.iter().find(|it| is_stuck(&it.rank)), report.verdict)
        {
            let summary = match forced.choice {
                Decision::Source { .. } => {
                    format!("no message comes to let {forced}").replace(" takes ", " take ")
                }
                _ => format!("a forced choice never comes about: {forced}"),
            };
            report = Report::new(Verdict::Diverged, summary).evidence(report.summary);
        }
        if matches!(report.verdict, Verdict::Deadlock | Verdict::Stalled) {
            super::threads::add_lines(&mut report, &evidence.threads);
        }
        let mut sockets = vec![0; self.actors.len()];
        self.control_tails
            .keys()
            .flat_map(|&(from, to)| [from, to])
            .for_each(|it| sockets[it.index()] += 1);
        let control_sockets = sockets.into_iter().max().unwrap_or(0);
        let queue_pairs =
            self.setup.schedule.machine.as_ref().map(|_| self.network.most_queue_pairs());
        let outcome = Outcome {
            status,
            control_sockets,
            queue_pairs,
            ..Outcome::new(&self.setup.schedule, report)
        };
        self.ledger.close(outcome, &self.network, evidence)
    }
}
