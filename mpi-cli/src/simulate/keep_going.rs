//! `--keep-going`: each distinct finding once.
//!
//! A finding that a rule can silence is silenced at its call, and its seed runs again, so that what
//! lies behind it is found. Any other ends its run, and is known again by its [`Mark`].

use std::time::Instant;

use mpi_core::report::{Report, Verdict, count};
use mpi_sim::{Findings, Launch, Outcome, Program, Record, Rule, Schedule, Search, Subject};

use super::distinct::{Mark, Only};
use super::{Args, Listed, scan};

/// The most findings, and the most calls that are silenced to get past them.
const MOST: usize = 100;

/// Tells `list` of each finding, recorded in full and with the rules that were added to reach it.
/// Returns the counts, and why the search ended early if it did.
pub fn search(
    args: &Args,
    draw: &(impl Fn(u64) -> Schedule + Sync),
    mut search: Search,
    launch: &mut Launch,
    mut list: impl FnMut(Outcome, &[Rule]),
) -> (Findings, Option<String>) {
    let (began, budget) = (Instant::now(), search.budget);
    let (mut total, mut added, mut known) = (Findings::default(), Vec::new(), Vec::<Mark>::new());
    search.record = Record::Lines;
    while !search.seeds.is_empty() {
        let draw = |seed| {
            let mut schedule = draw(seed);
            schedule.ignored.extend(added.iter().cloned());
            schedule
        };
        let is_known = |outcome: &Outcome| {
            let mark = Mark::of(outcome);
            known
                .iter()
                .any(|it| it.is_like(&mark) && (mark.rule.is_none() || it.rule == mark.rule))
        };
        let mut findings = scan(args, &draw, &search, launch, &is_known);
        let failure = findings.failure.take();
        total.add(findings);
        let Some(failure) = failure else { break };
        let (seed, mark) = (failure.schedule.seed, Mark::of(&failure));
        let cause = cause_to_end(&failure);
        let is_echo = !failure.inexact && is_echo(&mark, &draw(seed), launch);
        let mut rule = mark.rule.clone();
        if !is_echo {
            let failure = search.refine(&mut Only(&mark, Program::new(launch.clone())), failure);
            // Only a run that is recorded in full knows who sent a message that nobody received.
            rule = Mark::of(&failure).rule.or(rule);
            if rule.as_ref().is_none_or(|rule| !added.contains(rule)) {
                list(failure, &added);
            }
        }
        match rule.filter(|rule| !added.contains(rule)) {
            Some(rule) => {
                added.push(rule);
                // The seed is counted once.
                (search.seeds.start, total.schedules) = (seed, total.schedules - 1);
            }
            None => {
                known.push(mark);
                search.seeds.start = seed + 1;
            }
        }
        search.budget = budget.map(|budget| budget.saturating_sub(began.elapsed()));
        let is_full = added.len() + known.len() >= MOST;
        let cause = cause.or(is_full.then(|| format!("{MOST} findings are the most")));
        if !is_echo && (cause.is_some() || search.budget.is_some_and(|left| left.is_zero())) {
            total.schedules += u64::from(search.seeds.start == seed);
            return (total, cause.filter(|_| !search.seeds.is_empty()));
        }
    }
    (total, None)
}

/// Why no seed is worth trying after this one.
fn cause_to_end(failure: &Outcome) -> Option<String> {
    match failure.verdict() {
        Verdict::Misconfigured => Some("every seed would fail so".to_owned()),
        Verdict::Stalled if failure.inexact => Some("each seed could take as long".to_owned()),
        _ => None,
    }
}

/// Whether an unbuffered send is stuck only because of a hang that the search will meet next.
fn is_echo(mark: &Mark, schedule: &Schedule, launch: &Launch) -> bool {
    mark.is_of_buffering() && {
        let mut buffered = schedule.clone();
        buffered.ignored.extend(mark.rule.clone());
        mark.only_precedes(&Mark::of(&Program::new(launch.clone()).run(&buffered, Record::Lines)))
    }
}

/// The last report, which has the verdict of the first finding.
pub fn overview(found: &[Listed], searched: &str, early_end: Option<String>) -> Report {
    let found: Vec<_> = found.iter().map(|it| &it.report).collect();
    let summary = format!("{} in {searched}", count(found.len() as u64, "distinct finding"));
    let mut report = Report::new(found.first().map_or(Verdict::Ok, |it| it.verdict), summary);
    let line = |(number, it): (u32, &Report)| format!("{number}. {}: {}", it.verdict, it.summary);
    report.evidence.extend((1..).zip(found).map(line));
    report.evidence.extend(early_end.map(|cause| format!("the search ended early: {cause}")));
    report
}
