//! From a recording's file to a schedule.

use super::faults::Faults;
use super::stored::{Choices, Conditions, End, FORMAT, Heading, Line, Note, Part, VERSION};
use crate::schedule::{read_text, unreadable};
use crate::{Decision, Forced, Outcome, Paths, Schedule, ScheduleFile};
use fabric_trait::{FabricKind, Rank};
use mpi_core::report::{Report, Verdict, ranks};
use mpi_core::{Decoder, NOBODY, Recorded};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

/// A replay takes about 200 bytes for each.
const MOST_CHOICES: u64 = 32_000_000;
/// The agents of a killed `mpiexec` need a moment to add what they hold.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// No header of a frame is longer.
const HEADERS: usize = 256;
const DAMAGED: &str = "the choices are damaged";

/// What `keel replay` takes.
pub enum Saved {
    Schedule(ScheduleFile),
    Recording(Recording),
}

/// A real job, as `mpiexec --record` wrote it.
pub struct Recording {
    /// It has no digest, and its schedule's matches are yet to be forced.
    pub file: ScheduleFile,
    /// What `mpiexec` exited with, if it got that far.
    pub(super) status: Option<u8>,
    /// What the file lacks.
    pub(super) gaps: Vec<String>,
}

#[derive(Deserialize)]
struct Kind {
    format: String,
    version: u32,
}

impl Saved {
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Report> {
        let path = path.as_ref();
        let read = || {
            let text = read_text(path).map_err(|cause| unreadable(path, &cause))?;
            if !text.trim_start().lines().next().is_some_and(|first| first.contains(FORMAT)) {
                let file = ScheduleFile::parse(&text);
                return file.map(Self::Schedule).map_err(|cause| unreadable(path, &cause));
            }
            Recording::parse(&text).map(Self::Recording).map_err(|cause| {
                let summary = format!("cannot read the recording in {}: {cause}", path.display());
                Report::new(Verdict::Misconfigured, summary)
            })
        };
        match read()? {
            Self::Recording(it) if it.status.is_none() && !it.gaps.is_empty() && path.is_file() => {
                drop(it);
                std::thread::sleep(LAST_WORDS);
                read()
            }
            saved => Ok(saved),
        }
    }

    pub fn file(&self) -> &ScheduleFile {
        match self {
            Self::Schedule(file) | Self::Recording(Recording { file, .. }) => file,
        }
    }

    pub fn file_mut(&mut self) -> &mut ScheduleFile {
        match self {
            Self::Schedule(file) | Self::Recording(Recording { file, .. }) => file,
        }
    }
}

/// How far a rank's parts have been read.
#[derive(Clone, Default)]
struct Place {
    parts: u64,
    decoder: Decoder,
    unfinished: u64,
    hits: u32,
    returns: u32,
    /// In all, and as of the last hit.
    misses: u64,
    misses_at_last_hit: u64,
    has_started: bool,
    is_cut: bool,
}

#[derive(Default)]
struct Reader {
    places: Vec<Place>,
    choices: u64,
    matches: Vec<Forced>,
    eager_bounds: Vec<(Rank, Rank, u32)>,
    conditions: Option<Conditions>,
    kinds: Vec<FabricKind>,
    frame_size: usize,
    faults: Faults,
    closed: BTreeSet<u32>,
    end: Option<End>,
}

impl Recording {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut lines = (1..).zip(text.split('\n')).filter(|(_, line)| !line.trim().is_empty());
        let (_, first): (u64, _) = lines.next().ok_or("it is empty")?;
        let damaged = |error| format!("its first line is damaged: {error}");
        let Kind { format, version } = serde_json::from_str(first).map_err(damaged)?;
        if format != FORMAT || version != VERSION {
            return Err(format!(
                "it is {format:?} {version}, and this Keel reads version {VERSION}"
            ));
        }
        let heading: Heading = serde_json::from_str(first).map_err(damaged)?;
        let schedule = Schedule { placement: heading.placement.clone(), ..Schedule::calm(0) };
        schedule.check()?;
        let places = vec![Place::default(); heading.placement.len()];
        let (mut reader, mut torn) = (Reader { places, ..Reader::default() }, None);
        for (number, line) in lines {
            match serde_json::from_str(line) {
                Ok(Line::Part(part)) => {
                    reader.add(part).map_err(|cause| match torn {
                        Some(torn) => {
                            format!("line {torn} is cut short, and at line {number} {cause}")
                        }
                        None => format!("at line {number}, {cause}"),
                    })?;
                }
                Ok(Line::Closed(host)) => _ = reader.closed.insert(host),
                Ok(Line::End(end)) => reader.end = Some(end),
                // `mpiexec` can be killed in the middle of one line, and then writes no end.
                Err(error) if error.is_eof() && torn.is_none() => torn = Some(number),
                Err(error) => return Err(format!("line {number} is damaged: {error}")),
            }
        }
        match (torn, &reader.end) {
            (Some(number), Some(_)) => Err(format!("line {number} is cut short")),
            _ => reader.finish(heading, schedule),
        }
    }
}

impl Reader {
    fn add(&mut self, Part { rank, number, choices, notes }: Part) -> Result<(), String> {
        let place = self.places.get_mut(rank as usize).ok_or(format!("rank {rank} is unknown"))?;
        if number > place.parts {
            return Err(format!("part {} of rank {rank} is missing", place.parts));
        } else if number < place.parts {
            return Ok(());
        }
        let Choices { words, unfinished, misses } = Choices::unpack(&choices).ok_or(DAMAGED)?;
        (place.unfinished, place.misses, place.parts) = (unfinished, misses, number + 1);
        for (word, more) in words {
            self.add_word(Rank(rank), u64::from_le_bytes(word), u64::from(more) + 1)?;
        }
        let place = &mut self.places[rank as usize];
        for note in notes {
            match note {
                Note::Started(conditions) => {
                    place.has_started = true;
                    self.frame_size = self.frame_size.max(conditions.longest_frame());
                    self.kinds.extend(conditions.frame_sizes.iter().map(|it| it.0));
                    self.conditions =
                        self.conditions.take().filter(|_| rank > 0).or(Some(conditions));
                }
                Note::Cut => place.is_cut = true,
                note => self.faults.add(rank, note),
            }
        }
        Ok(())
    }

    fn add_word(&mut self, rank: Rank, word: u64, times: u64) -> Result<(), String> {
        let mut count = 0;
        Decoder::default().read(word, |_| count += 1).ok_or(DAMAGED)?;
        self.choices += count.max(1) * times;
        if self.choices > MOST_CHOICES {
            return Err(format!(
                "it has more than the {MOST_CHOICES} choices that can be replayed"
            ));
        }
        let Place { decoder, hits, returns, misses_at_last_hit, .. } =
            &mut self.places[rank.index()];
        let mut is_sound = true;
        let mut add = |recorded| {
            let choice = match recorded {
                Recorded::Source { number, source: NOBODY } => Decision::Cancelled { number },
                Recorded::Source { number, source } => {
                    is_sound &= source < NOBODY;
                    Decision::Source { number, source }
                }
                Recorded::Hit { misses } => {
                    (*hits, *misses_at_last_hit) =
                        (*hits + 1, misses_at_last_hit.saturating_add(misses));
                    Decision::Tested { number: *hits - 1, misses }
                }
                Recorded::Returned { index, is_first } => {
                    *returns += u32::from(is_first);
                    Decision::Returned { number: returns.saturating_sub(1), index }
                }
                Recorded::EagerBound { to, bytes } => {
                    return self.eager_bounds.push((rank, to, bytes));
                }
            };
            self.matches.push(Forced { rank, choice });
        };
        (0..times).try_for_each(|_| decoder.read(word, &mut add)).ok_or(DAMAGED)?;
        if is_sound { Ok(()) } else { Err(format!("a source of rank {rank} is no rank")) }
    }

    fn finish(mut self, heading: Heading, mut schedule: Schedule) -> Result<Recording, String> {
        let gaps = self.gaps(&schedule.placement);
        for rank in (0..self.places.len() as u32).map(Rank) {
            if let word @ 1.. = self.places[rank.index()].unfinished {
                self.add_word(rank, word, 1)?;
            }
            let Place { hits: number, misses, misses_at_last_hit, .. } = self.places[rank.index()];
            let misses = misses.saturating_sub(misses_at_last_hit);
            let choice = Decision::Missed { number, misses };
            self.matches.extend((misses > 0).then_some(Forced { rank, choice }));
        }
        self.conditions.iter().for_each(|conditions| conditions.apply(&mut schedule));
        if self.frame_size > 0 {
            let [shm, verbs, tcp] = [FabricKind::Shm, FabricKind::Verbs, FabricKind::Tcp]
                .map(|kind| self.kinds.contains(&kind));
            schedule.paths = Paths { shm, verbs, tcp: tcp || !verbs };
            schedule.hardware.frame_size = self.frame_size;
        }
        // The simulator's fabrics have one size of frame, so a path with shorter ones is forced.
        let usual = self.frame_size.saturating_sub(HEADERS).min(schedule.config.eager_limit);
        for (rank, to, bytes) in self.eager_bounds {
            let forced = Forced { rank, choice: Decision::EagerBound { to, bytes } };
            self.matches.extend((to != rank && (bytes as usize) < usual).then_some(forced));
        }
        let ended = match &self.end {
            Some(end) => Report::new(end.verdict, &end.summary),
            None => Report::new(Verdict::RankFailed, "mpiexec did not see the job end"),
        };
        schedule.faults = self.faults.finish(ended.verdict != Verdict::RankFailed);
        let mut file = ScheduleFile::new(&Outcome::new(&schedule, ended));
        (file.keel, file.command, file.folder) = (heading.keel, heading.command, heading.folder);
        file.schedule.matches = self.matches;
        file.schedule.check()?;
        Ok(Recording { file, status: self.end.map(|end| end.status), gaps })
    }

    fn gaps(&self, placement: &[u32]) -> Vec<String> {
        let has_run = self.end.as_ref().is_some_and(|end| end.verdict == Verdict::Ok);
        let gap = |what: &str, has_it: &dyn Fn(&Place, &u32) -> bool| {
            let all = (0..).map(Rank).zip(self.places.iter().zip(placement));
            let some: Vec<_> = all.filter(|(_, it)| has_it(it.0, it.1)).map(|it| it.0).collect();
            (!some.is_empty()).then(|| format!("the recording lacks {what} of {}", ranks(some)))
        };
        let gaps = [
            gap("the last choices", &|place, host| place.is_cut || !self.closed.contains(host)),
            gap("all choices", &|place, _| has_run && !place.has_started),
        ];
        gaps.into_iter().flatten().collect()
    }
}

impl Conditions {
    /// On any path of the rank's. Frames on the network are cut to fit each of its fabrics.
    fn longest_frame(&self) -> usize {
        let of = |is_shm| {
            let sizes = self.frame_sizes.iter().filter(|it| (it.0 == FabricKind::Shm) == is_shm);
            sizes.map(|it| it.1).min().unwrap_or(0)
        };
        of(true).max(of(false))
    }

    fn apply(&self, schedule: &mut Schedule) {
        let config = &mut schedule.config;
        config.eager_limit = self.eager_limit;
        config.copy_threshold = self.copy_threshold;
        config.split_threshold = self.split_threshold;
        config.unexpected_budget = self.unexpected_budget;
        config.envelope_budget = self.envelope_budget;
        config.send_budget = self.send_budget;
        schedule.oversubscribed = self.oversubscribed;
    }
}
