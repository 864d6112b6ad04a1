//! What `keel sim` and `keel replay` say and write when they are done.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use fabric_trait::fault::FaultKind;
use mpi_core::report::{Check, Report, Verdict, count};
use mpi_sim::{Findings, Outcome, Rule, files, picture};
use serde::Serialize;

use super::ignoring::{offered_rule, with_rule};
use crate::report_file;

const NOTICES_SHOWN: usize = 20;
const PAGE: &str = "the page";
const TRACE: &str = "the trace";
const USUAL_PATIENCE: &str = "5m";
const USUAL_TIME_LIMIT: &str = "10m";

/// The flags that the two share.
#[derive(clap::Args)]
pub struct Reporting {
    /// Also writes the verdict to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// Draws the run, or the one that failed, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Writes it as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,

    /// Lists the faults, choices and states of recovery that were reached
    #[arg(long)]
    coverage: bool,

    /// Gives a run up once no rank has got further for this much real time
    #[arg(long, value_name = "TIME", default_value = USUAL_PATIENCE, value_parser = humantime::parse_duration)]
    pub patience: Duration,

    /// Gives a run up after this much real time, even if its ranks still communicate
    #[arg(long, value_name = "TIME", default_value = USUAL_TIME_LIMIT, value_parser = humantime::parse_duration)]
    pub time_limit: Duration,
}

/// The JSON of `--report`.
#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    report: &'a Report,
    status: u8,
    notices: &'a [Report],
    findings: &'a [Listed],
    /// The seed that failed, or else the first.
    seed: u64,
    schedules: u64,
    digest: String,
    faults: BTreeMap<FaultKind, u64>,
    inexact: bool,
    coverage: BTreeMap<&'a str, u64>,
    /// On a machine, the most that any card has held.
    #[serde(skip_serializing_if = "Option::is_none")]
    queue_pairs: Option<u32>,
}

/// A failure, or a check's warning.
#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub report: Report,
    check: Option<Check>,
    rule: Option<String>,
    seed: u64,
}

/// What a command has to show beside its verdict.
pub struct Shown<'a> {
    /// The first run that failed, or the only one.
    pub outcome: Option<&'a Outcome>,
    pub listed: Vec<Listed>,
    /// The failures have been told one by one, and the report only sums them up.
    pub is_overview: bool,
}

impl Listed {
    pub fn new(report: Report, seed: u64) -> Self {
        let check = report.origin.as_ref().map(|origin| origin.check);
        Self { check, rule: offered_rule(&report).as_ref().map(Rule::to_string), report, seed }
    }

    pub fn warnings_of(run: &Outcome) -> Vec<Self> {
        let warnings = run.notices.iter().filter(|notice| notice.origin.is_some());
        warnings.map(|it| Self::new(with_rule(it.clone()), run.schedule.seed)).collect()
    }

    /// The same for each rank and seed that gives a warning at one call.
    fn call(&self) -> Option<String> {
        let origin = self.report.origin.as_deref().filter(|_| self.report.is_warning())?;
        Some(Rule::for_call(origin).to_string())
    }
}

/// The report of a run that failed, with what it took.
pub fn explain(failure: &Outcome) -> Report {
    let mut report = failure.report.clone();
    if !matches!(report.verdict, Verdict::Misconfigured | Verdict::Diverged) {
        report.evidence.extend(failure.schedule.describe());
    }
    with_rule(report)
}

/// Tells of a file that could not be written. What was found is worth more, and keeps its verdict.
pub fn add_unwritten(report: &mut Report, mut failure: Report) {
    if report.verdict == Verdict::Ok {
        std::mem::swap(report, &mut failure);
    }
    report.evidence.push(failure.summary);
    report.evidence.extend(failure.evidence);
}

impl Reporting {
    /// The words that give a replay these limits on real time.
    pub fn limit_flags(&self) -> impl Iterator<Item = String> {
        let limits = [
            ("--patience", self.patience, USUAL_PATIENCE),
            ("--time-limit", self.time_limit, USUAL_TIME_LIMIT),
        ];
        let words = limits.into_iter().filter_map(|(flag, limit, usual)| {
            let limit = humantime::format_duration(limit).to_string();
            (limit != usual).then(|| [flag.to_owned(), limit])
        });
        words.flatten()
    }

    pub fn needs_the_simulator(&self) -> bool {
        self.html.is_some() || self.perfetto.is_some() || self.coverage
    }

    /// Does `work`, but first makes sure of the files' folders, since a bad path must not come to
    /// light after hours. An error becomes the verdict `misconfigured`.
    pub fn guard(
        &self,
        save: Option<&Path>,
        work: impl FnOnce() -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        let own = [(&self.report, "the report"), (&self.html, PAGE), (&self.perfetto, TRACE)];
        let all = own.map(|(path, what)| (path.as_deref(), what)).into_iter();
        let check = |(path, what): (Option<&Path>, _)| match path {
            Some(path) => files::check(path).map_err(|error| files::failure(what, path, &error)),
            None => Ok(()),
        };
        let mut checks = all.chain([(save, "the schedule")]).map(check);
        checks.next().transpose()?;
        checks.collect::<Result<(), _>>().map_err(Into::into).and_then(|()| work()).or_else(
            |error| self.finish(&[], crate::report_of(error), 0, &Findings::default(), None),
        )
    }

    /// `outcome` is the run that failed, or the only one.
    pub fn finish(
        &self,
        command: &[String],
        report: Report,
        first_seed: u64,
        findings: &Findings,
        outcome: Option<&Outcome>,
    ) -> anyhow::Result<ExitCode> {
        let failure = outcome.filter(|_| report.verdict != Verdict::Ok);
        let listed =
            Vec::from_iter(failure.map(|it| Listed::new(report.clone(), it.schedule.seed)));
        let shown = Shown { outcome, listed, is_overview: false };
        self.finish_with(command, report, first_seed, findings, shown)
    }

    pub fn finish_with(
        &self,
        command: &[String],
        mut report: Report,
        first_seed: u64,
        findings: &Findings,
        Shown { outcome, mut listed, is_overview }: Shown<'_>,
    ) -> anyhow::Result<ExitCode> {
        listed.extend(outcome.into_iter().flat_map(Listed::warnings_of));
        let mut calls = BTreeSet::new();
        listed.retain(|finding| finding.call().is_none_or(|call| calls.insert(call)));
        let notices = outcome.iter().flat_map(|it| &it.notices).filter(|it| it.origin.is_none());
        let warnings = listed.iter().map(|it| &it.report).filter(|it| it.is_warning());
        let notices: Vec<_> = notices.chain(warnings).cloned().collect();
        notices.iter().take(NOTICES_SHOWN).for_each(say);
        if let left_out @ 1.. = notices.len().saturating_sub(NOTICES_SHOWN) {
            say(Report::warning(format!("--report lists {left_out} more")));
        }
        let digest = format!("{:016x}", outcome.map_or(findings.digest, |it| it.digest));
        let inexact = outcome.map_or(findings.inexact > 0, |outcome| outcome.inexact);
        if report.verdict == Verdict::Ok {
            let fired = findings.faults.iter().map(|(kind, times)| format!("{kind} {times}"));
            let fired = Some(fired.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty());
            report.evidence.push(format!("faults fired: {}", fired.as_deref().unwrap_or("none")));
        }
        if let Some(most) =
            findings.queue_pairs.filter(|_| report.verdict != Verdict::Misconfigured)
        {
            let time = outcome
                .filter(|it| it.schedule.is_timed)
                .map(|it| format!(", and {:.3?} of modelled time", it.elapsed));
            let most = count(most.into(), "queue pair");
            report
                .evidence
                .push(format!("modelled cards: at most {most} on one{}", time.unwrap_or_default()));
        }
        if report.verdict != Verdict::Misconfigured {
            let searched = match findings.schedules {
                2.. if report.verdict != Verdict::Ok && !is_overview => {
                    format!(", found after {}", count(findings.schedules, "schedule"))
                }
                _ => String::new(),
            };
            report.evidence.push(format!("digest: {digest}{searched}"));
        }
        if inexact {
            let cause =
                outcome.map_or(&findings.cause_of_inexactness, |it| &it.cause_of_inexactness);
            let cause = cause.as_deref().unwrap_or("real time had a say");
            report.evidence.push(format!("inexact: {cause}. The same seed may run differently"));
        }
        if self.coverage {
            say(findings.coverage.to_string().trim_end());
        }
        let trace = outcome.and_then(|outcome| outcome.trace.as_ref());
        if trace.is_none() && (self.html.is_some() || self.perfetto.is_some()) {
            report.advice.push("There is no one run to draw. Pick one with --seed.".to_owned());
        }
        let title = shell_words::join(command);
        let drawn =
            listed.first().map(|it| &it.report).filter(|it| is_overview && !it.is_warning());
        let html: fn(&_, &_, &_) -> String = picture::html;
        let pictures = [(&self.html, PAGE, html), (&self.perfetto, TRACE, picture::perfetto)];
        for (path, what, draw) in pictures {
            if let (Some(path), Some(trace)) = (path, trace)
                && let Err(error) =
                    files::write(path, draw(&title, drawn.unwrap_or(&report), trace).as_bytes())
            {
                add_unwritten(&mut report, files::failure(what, path, &error));
            }
        }
        let status = match report.verdict {
            Verdict::Ok => 0,
            _ => outcome.map_or(1, |outcome| outcome.status.max(1)),
        };
        let mut faults: BTreeMap<_, _> = FaultKind::ALL.iter().map(|kind| (*kind, 0)).collect();
        faults.extend(&findings.faults);
        let json = Json {
            report: &report,
            seed: outcome.map_or(first_seed, |outcome| outcome.schedule.seed),
            schedules: findings.schedules,
            coverage: findings.coverage.iter().collect(),
            queue_pairs: findings.queue_pairs,
            status,
            notices: &notices,
            findings: &listed,
            digest,
            faults,
            inexact,
        };
        say(&report);
        Ok(report_file::write_last(self.report.as_deref(), &json, status).into())
    }
}

/// The files are still to be written if nobody reads standard error.
pub fn say(words: impl Display) {
    let _ = writeln!(io::stderr(), "{words}");
}
