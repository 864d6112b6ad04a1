//! A schedule on disk, with all that a replay needs and all that it is checked against.

use super::Schedule;
use super::stored::{self, Stores};
use crate::Outcome;
use crate::steps::{self, Step};
use mpi_core::report::{Report, Verdict};
use serde::Deserialize;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const FORMAT: &str = "keel-schedule";
const LARGEST: u64 = 256 << 20;
/// The answers of later tests are left out, or a file could grow too long to read.
const MOST_TESTS: usize = 250_000;

/// A saved run. Every later Keel reads the files of every earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleFile {
    pub(super) format: String,
    pub(super) version: u32,
    /// The version of Keel that wrote it.
    pub keel: String,
    /// The program and its arguments. A Rust closure has none.
    pub command: Vec<String>,
    /// Where the program was run.
    pub folder: PathBuf,
    /// What rank 0 read as its standard input.
    pub input: Option<PathBuf>,
    pub verdict: Verdict,
    pub summary: String,
    /// In hexadecimal.
    pub digest: String,
    pub inexact: bool,
    pub schedule: Schedule,
    /// For each rank, some of the calls and sends that it made.
    pub(super) steps: Vec<Vec<Step>>,
}

/// What must be read before the rest can be judged.
#[derive(Deserialize)]
struct Heading {
    format: Option<String>,
    version: Option<u32>,
}

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(LARGEST + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > LARGEST {
        return Err(format!("it is longer than {} MiB", LARGEST >> 20));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(format!("it is not {} text", encoding.name()));
    } else if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    Ok(text.into_owned())
}

pub(crate) fn unreadable(path: &Path, cause: &str) -> Report {
    let summary = format!("cannot read the schedule in {}: {cause}", path.display());
    Report::new(Verdict::Misconfigured, summary)
        .advice("`keel sim --save FILE` and `mpiexec --record FILE` write such files.")
}

impl ScheduleFile {
    /// What is written, whichever was read.
    pub const VERSION: u32 = 3;

    /// For a replay to say where it diverges, `outcome` must have a trace.
    pub fn new(outcome: &Outcome) -> Self {
        let (mut schedule, mut tests) = (outcome.schedule.clone(), 0);
        schedule.matches.retain(|forced| {
            tests += usize::from(forced.choice.is_test());
            !forced.choice.is_test() || tests <= MOST_TESTS
        });
        Self {
            format: FORMAT.to_owned(),
            version: Self::VERSION,
            keel: env!("CARGO_PKG_VERSION").to_owned(),
            command: Vec::new(),
            folder: PathBuf::new(),
            input: None,
            verdict: outcome.verdict(),
            summary: outcome.report.summary.clone(),
            digest: format!("{:016x}", outcome.digest),
            inexact: outcome.inexact,
            schedule,
            steps: outcome.steps.clone(),
        }
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self, Report> {
        let path = path.as_ref();
        read_text(path).and_then(|text| Self::parse(&text)).map_err(|it| unreadable(path, &it))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let damaged = |error: serde_json::Error| match error.is_eof() {
            true => format!("it is cut short, at line {}", error.line()),
            false => format!("it is damaged: {error}"),
        };
        match serde_json::from_str::<Heading>(text).map_err(damaged)? {
            Heading { format, .. } if format.as_deref() != Some(FORMAT) => {
                return Err(format!("it lacks the line \"format\": \"{FORMAT}\""));
            }
            Heading { version: Some(version), .. } if !(1..=Self::VERSION).contains(&version) => {
                let known = Self::VERSION;
                return Err(format!("it has version {version}, and this Keel reads 1 to {known}"));
            }
            Heading { .. } => {}
        }
        let file: stored::File = serde_json::from_str(text).map_err(damaged)?;
        let file = Self { version: Self::VERSION, ..file.load()? };
        file.schedule.check()?;
        let (ranks, listed) = (file.schedule.placement.len(), file.steps.len());
        if listed != 0 && listed != ranks {
            return Err(format!("it places {ranks} ranks, and has the steps of {listed}"));
        }
        Ok(file)
    }

    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Report> {
        let path = path.as_ref();
        let text =
            serde_json::to_string_pretty(&stored::File::store(self)).map_err(std::io::Error::other);
        let fits = |text: String| match (text.len() as u64) < LARGEST {
            true => Ok(text),
            false => Err(std::io::Error::other(format!("it is over {} MiB", LARGEST >> 20))),
        };
        text.and_then(fits)
            .and_then(|text| crate::files::write(path, (text + "\n").as_bytes()))
            .map_err(|error| crate::files::failure("the schedule", path, &error))
    }

    /// The schedule that repeats the saved run. Another Keel's timing would not bring its matches
    /// about by itself, so they are forced.
    pub fn to_replay(&self) -> Schedule {
        let mut schedule = self.schedule.clone();
        if !self.is_by_this_keel() {
            schedule.force_matches(|_| true);
        }
        schedule
    }

    fn is_by_this_keel(&self) -> bool {
        self.keel == env!("CARGO_PKG_VERSION")
    }

    /// Holds a replay, recorded in full, against this file. If it took another course, its verdict
    /// becomes `diverged`. If only its timing differs, as under another Keel, it gets a warning.
    pub fn judge(&self, replay: &mut Outcome) {
        if replay.verdict() == Verdict::Misconfigured && self.verdict != Verdict::Misconfigured {
            return;
        }
        let same_digest = format!("{:016x}", replay.digest).eq_ignore_ascii_case(&self.digest);
        let same_verdict = replay.verdict() == self.verdict;
        if same_digest && same_verdict {
            return;
        }
        // Steps leave out the arguments of receives, collectives and one-sided calls.
        let must_repeat = replay.verdict() == Verdict::Ok
            && self.is_by_this_keel()
            && !(self.inexact || replay.inexact);
        let missed = (self.schedule.faults.iter())
            .find(|fault| !replay.fired.iter().any(|fired| fired.fault == **fault));
        let place = steps::first_difference(&self.steps, &replay.steps)
            .or_else(|| missed.map(|fault| format!("a fault never fired: {fault}")))
            .or_else(|| (!same_verdict).then(|| "the ranks did the same, to another end".into()))
            .or_else(|| {
                must_repeat
                    .then(|| "the ranks made the same calls, with other arguments or timing".into())
            });
        let Some(place) = place else {
            return replay.notices.push(Report::warning(format!(
                "the calls, sends, faults and verdict are those that Keel {} saved, but the \
                 timing is not: the digest was {}",
                self.keel, self.digest
            )));
        };
        let Report { verdict, summary, .. } = &replay.report;
        let cause = match self.inexact || replay.inexact {
            true => "The run is inexact: real time had a say in it.",
            false => {
                "The program, its input or Keel has changed, or the program depends on \
                 something outside the simulation, such as a file or its process id."
            }
        };
        replay.report = Report::new(Verdict::Diverged, place)
            .evidence(format!("the saved run: {}: {}", self.verdict, self.summary))
            .evidence(format!("this run: {verdict}: {summary}"))
            .advice(cause)
            .advice("To test a program that was mended, search again with `keel sim`.");
        replay.status = 1;
    }
}
