//! An agent's side of a recording: from its ranks' words to lines of the file.

use super::area::{self, Area, RING};
use super::stored::{Choices, Line, Note, Part, to_line};
use mpi_core::{NOBODY, Recorded};
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Owns the memory that one host's ranks record in.
pub struct Collector {
    _file: File,
    address: String,
    host: u32,
    sources: Vec<Source>,
}

struct Source {
    rank: u32,
    area: &'static Area,
    taken: u64,
    notes_read: usize,
    parts: u64,
    next_wildcard: u32,
    /// In all, as of the last test that succeeded.
    misses: u64,
    choices: Choices,
}

impl Collector {
    /// The processes that are started from now on inherit a descriptor of it.
    pub fn new(host: u32, ranks: &[u32]) -> io::Result<Self> {
        let (_file, areas, address) = area::create(ranks.len())?;
        let source = |(&rank, area): (&u32, &'static Area)| {
            area.offered_to.store(u64::from(rank) + 1, Relaxed);
            let choices = Choices::default();
            let (taken, notes_read, parts, next_wildcard, misses) = Default::default();
            Source { rank, area, taken, notes_read, parts, next_wildcard, misses, choices }
        };
        Ok(Self { _file, address, host, sources: ranks.iter().zip(areas).map(source).collect() })
    }

    /// The value of [`super::VARIABLE`].
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Empties the rings. Returns the largest share of one that was full, from 0 to 1.
    pub fn drain(&mut self) -> f64 {
        self.sources.iter_mut().map(Source::drain).max().unwrap_or(0) as f64 / RING as f64
    }

    /// How many items wait for [`Collector::lines`].
    pub fn held(&self) -> usize {
        let held = |it: &Choices| it.sources.len() + it.tests.len() + it.returns.len();
        self.sources.iter().map(|source| held(&source.choices)).sum()
    }

    /// All that is new. They are the last if the ranks have ended.
    pub fn lines(&mut self, are_last: bool) -> String {
        let parts = self.sources.iter_mut().filter_map(|source| source.part(are_last));
        let closed = are_last.then_some(Line::Closed(self.host));
        parts.map(Line::Part).chain(closed).map(|line| to_line(&line)).collect()
    }
}

impl Source {
    fn drain(&mut self) -> usize {
        let (mut count, ring) = (0, &self.area.ring);
        // A rank cannot go round meanwhile, so an empty word ends the loop.
        for place in ring[self.taken as usize % RING..].iter().chain(ring).take(RING) {
            let Some(recorded) = Recorded::from_word(place.load(Acquire)) else { break };
            place.store(0, Relaxed);
            count += 1;
            self.add(recorded);
        }
        self.taken += count as u64;
        self.area.taken.store(self.taken, Release);
        count
    }

    #[inline(always)]
    fn add(&mut self, recorded: Recorded) {
        let choices = &mut self.choices;
        match recorded {
            Recorded::Source { number, source } => {
                let expected = std::mem::replace(&mut self.next_wildcard, number.wrapping_add(1));
                let source = if source == NOBODY { 0 } else { source + 1 };
                add(&mut choices.sources, (number.wrapping_sub(expected) as i32, source));
            }
            Recorded::Hit { misses } => {
                let before = std::mem::replace(&mut self.misses, misses);
                add(&mut choices.tests, misses.saturating_sub(before));
            }
            Recorded::Returned { index, is_first } => add(&mut choices.returns, (index, is_first)),
            Recorded::EagerBound { to, bytes } => choices.eager_bounds.push((to.0, bytes)),
        }
    }

    fn part(&mut self, is_last: bool) -> Option<Part> {
        // Read first, so that every hit before these misses is in the ring.
        let next_hit = Recorded::from_word(self.area.next_hit.load(Acquire));
        self.drain();
        let text = self.area.notes_since(&mut self.notes_read);
        let lines = text.split(|&byte| byte == b'\n');
        let mut notes: Vec<Note> = lines.flat_map(serde_json::from_slice).collect();
        let is_cut = self.area.is_cut.load(Relaxed) != 0;
        notes.extend((is_cut && is_last).then_some(Note::Cut));
        // A rank that only polls does not make the file grow.
        if self.choices == Choices::default() && notes.is_empty() && !is_last {
            return None;
        }
        if let (Some(Recorded::Hit { misses }), false) = (next_hit, is_cut) {
            self.choices.misses = misses.saturating_sub(self.misses);
        }
        let (choices, number) = (self.choices.pack(), self.parts);
        self.choices.clear();
        self.parts += 1;
        Some(Part { rank: self.rank, number, choices, notes })
    }
}

#[inline(always)]
fn add<T: PartialEq>(list: &mut Vec<(T, u32)>, item: T) {
    match list.last_mut() {
        Some((last, more)) if *last == item && *more < u32::MAX => *more += 1,
        _ => list.push((item, 0)),
    }
}
