//! What is kept of a run as it goes, and the outcome that is made of it.

use super::actor::Role;
use super::judge::Evidence;
use super::strays::Strays;
use crate::rank::turn::{Remarks, Setup, TurnOutput};
use crate::steps::Sampler;
use crate::{Coverage, Decision, Entry, Forced, Outcome, Record, Steering, Trace};
use fabric_sim::{Digest, Network, Phase};
use fabric_trait::Rank;
use mpi_core::diagnosis::Snapshot;
use mpi_core::report::Report;
use mpi_core::{Cause, Counters};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const MOST_NOTICES: usize = 256;

#[derive(Default)]
pub(super) struct Ledger {
    digest: Digest,
    notices: Vec<Report>,
    counters: Vec<Counters>,
    has_started: Vec<bool>,
    rolled: Vec<Forced>,
    rolled_for_all: FxHashSet<Decision>,
    matches: Vec<Forced>,
    /// The tests that have failed since each rank's last that succeeded.
    misses: BTreeMap<Rank, Forced>,
    coverage: Coverage,
    turns: u64,
    progress_turns: u64,
    control_messages: u64,
    startup_control_messages: u64,
    pub faults_seen: usize,
    pub inexact: bool,
    cause_of_inexactness: Option<String>,
    pub strays: Strays,
    entries: VecDeque<Entry>,
    omitted: u64,
    /// One for each rank, if everything is recorded.
    samplers: Vec<Sampler>,
}

impl Ledger {
    pub fn new(setup: &Setup) -> Self {
        let ranks = setup.placement.len();
        let sampled = if setup.record == Record::Everything { ranks } else { 0 };
        Self {
            counters: vec![Counters::default(); ranks],
            has_started: vec![false; ranks],
            samplers: (0..sampled).map(|_| Sampler::new(ranks)).collect(),
            ..Self::default()
        }
    }

    pub fn grow_to(&mut self, ranks: usize) {
        self.counters.resize(ranks, Counters::default());
        self.has_started.resize(ranks, true);
    }

    /// Takes from `done` what is only told, and changes nothing in the run.
    #[inline]
    pub fn note_turn(&mut self, rank: Rank, role: Role, done: &mut TurnOutput) {
        self.digest.add([rank.0.into(), done.clock, done.digest]);
        self.inexact |= std::mem::take(&mut done.inexact);
        self.turns += 1;
        self.progress_turns += (role == Role::ProgressThread) as u64;
        self.control_messages += done.control.len() as u64;
        self.has_started[rank.index()] |= done.phase.is_some();
        if !self.has_started[rank.index()] {
            self.startup_control_messages += done.control.len() as u64;
        }
        if !done.rolled.is_empty() {
            self.note_rolled(rank, &mut done.rolled);
        }
        if let Some(remarks) = &mut done.remarks {
            self.note_remarks(rank, remarks);
        }
    }

    #[inline(never)]
    fn note_rolled(&mut self, rank: Rank, rolled: &mut Vec<Decision>) {
        let is_new = |it: &Decision| !it.is_for_all() || self.rolled_for_all.insert(*it);
        self.rolled.extend(rolled.drain(..).filter(is_new).map(|choice| Forced { rank, choice }));
    }

    #[inline(never)]
    fn note_remarks(&mut self, rank: Rank, remarks: &mut Remarks) {
        if let Some(cause) = remarks.cause_of_inexactness.take() {
            self.cause_of_inexactness.get_or_insert(cause);
        }
        if let Some(counters) = remarks.counters.take() {
            self.counters[rank.index()] = *counters;
        }
        let forced = |choice| Forced { rank, choice };
        for choice in remarks.matches.drain(..) {
            if choice.is_test() {
                self.misses.remove(&rank);
            }
            match choice {
                Decision::Missed { .. } => _ = self.misses.insert(rank, forced(choice)),
                _ => self.matches.push(forced(choice)),
            }
        }
        for cause in remarks.links_lost.drain(..) {
            self.coverage.count(format!("link down: {}", cause_name(cause)), 1);
        }
        for entry in remarks.entries.drain(..) {
            // Those of spawned ranks are not kept.
            self.samplers.get_mut(rank.index()).into_iter().for_each(|it| it.add(&entry.what));
            self.strays.note(&entry);
            if self.entries.len() == Trace::MOST_ENTRIES {
                self.entries.pop_front();
                self.omitted += 1;
            }
            self.entries.push_back(entry);
        }
    }

    pub fn note_notice(&mut self, notice: Report) {
        if self.notices.len() < MOST_NOTICES {
            self.notices.push(notice);
        }
    }

    pub fn close(mut self, mut outcome: Outcome, network: &Network, evidence: Evidence) -> Outcome {
        let fired = network.planner().fired().to_vec();
        evidence.counters.iter().for_each(|(rank, it)| self.counters[rank.index()] = *it);
        let schedule = &mut outcome.schedule;
        schedule.faults = network.planner().plan().to_vec();
        schedule.choices.append(&mut self.rolled);
        schedule.matches = std::mem::take(&mut self.matches);
        schedule.matches.extend(self.misses.values());
        schedule.dice = None;
        schedule.spawned = schedule.spawned.max(self.counters.len() as u32 - schedule.ranks());
        // Steering that rolls nothing still keeps the engine off its fast paths.
        schedule.steering =
            schedule.steering.filter(|_| !schedule.config.checks).map(|_| Steering::default());
        self.digest.add([network.digest().0]);
        self.digest.add_text(outcome.report.verdict.name());
        outcome.fired = fired.clone();
        self.notices.retain(|notice| notice.summary != outcome.report.summary);
        self.cover(&outcome);
        outcome.cycle = evidence.calls_of_cycle();
        let mut entries = Vec::from(self.entries);
        entries.retain(|entry| evidence.finding.is_none() || entry.at <= evidence.at);
        entries.sort_by_key(|entry| entry.at);
        let trace = (!self.samplers.is_empty()).then(|| Trace {
            placement: outcome
                .schedule
                .placement
                .iter()
                .copied()
                .cycle()
                .take(self.counters.len())
                .collect(),
            end: entries.last().map_or(0, |last| last.at).max(evidence.at),
            entries,
            omitted: self.omitted,
            fired,
            snapshots: (evidence.snapshots.into_iter())
                .map(|it| Snapshot { rank: Rank(it.job.name_of(it.rank.in_job()).0 as u32), ..it })
                .collect(),
            finding: evidence.finding,
        });
        Outcome {
            notices: self.notices,
            digest: self.digest.0,
            counters: self.counters,
            coverage: self.coverage,
            elapsed: Duration::from_nanos(evidence.at),
            control_messages: self.control_messages,
            startup_control_messages: self.startup_control_messages,
            inexact: self.inexact,
            cause_of_inexactness: self.cause_of_inexactness,
            trace,
            steps: self.samplers.into_iter().map(|it| it.steps).collect(),
            ..outcome
        }
    }

    fn cover(&mut self, outcome: &Outcome) {
        for fired in &outcome.fired {
            let (kind, phase) = (fired.fault.effect.kind(), phase_name(fired.phase));
            self.coverage.count(["fault ", kind.name(), " in ", phase].concat(), 1);
        }
        let mut choices = BTreeMap::new();
        for forced in &outcome.schedule.choices {
            *choices.entry(forced.choice.kind()).or_default() += 1;
        }
        for (kind, times) in choices {
            self.coverage.count(["choice ", kind].concat(), times);
        }
        let mut sums = Counters::default().values();
        for counters in &self.counters {
            sums.iter_mut().zip(counters.values()).for_each(|(sum, times)| *sum += times);
        }
        for (name, times) in Counters::NAMES.iter().zip(sums).filter(|(_, times)| *times > 0) {
            self.coverage.count(["counter ", name].concat(), times);
        }
        self.coverage.count("turns".to_owned(), self.turns);
        self.coverage.count("turns of the progress thread".to_owned(), self.progress_turns);
        self.coverage.count(format!("verdict {}", outcome.verdict()), 1);
    }
}

fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::StartUp => "start-up",
        Phase::Running => "running",
        Phase::Recovery => "recovery",
        Phase::Finalize => "finalize",
    }
}

fn cause_name(cause: Cause) -> String {
    match cause {
        Cause::Error(error) => format!("{error:?}"),
        cause => format!("{cause:?}"),
    }
}
