//! An agent's side of a recording: from its ranks' words to lines of the file.

use super::area::{self, Area, RING};
use super::stored::{Choices, Line, Note, Part, to_line};
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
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
    choices: Choices,
}

impl Collector {
    /// The processes that are started from now on inherit a descriptor of it.
    pub fn new(host: u32, ranks: &[u32]) -> io::Result<Self> {
        let (_file, areas, address) = area::create(ranks.len())?;
        let source = |(&rank, area): (&u32, &'static Area)| {
            area.offered_to.store(u64::from(rank) + 1, Relaxed);
            let choices = Choices::default();
            let (taken, notes_read, parts) = Default::default();
            Source { rank, area, taken, notes_read, parts, choices }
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

    /// How many words wait for [`Collector::lines`].
    pub fn held(&self) -> usize {
        self.sources.iter().map(|source| source.choices.words.len()).sum()
    }

    /// All that is new. They are the last if the ranks have ended.
    pub fn lines(&mut self, are_last: bool) -> String {
        let parts = self.sources.iter_mut().filter_map(|source| source.part(are_last));
        let closed = are_last.then_some(Line::Closed(self.host));
        parts.map(Line::Part).chain(closed).map(|line| to_line(&line)).collect()
    }
}

impl Source {
    fn place(&self, ahead: u64) -> &'static AtomicU64 {
        &self.area.ring[(self.taken + ahead) as usize % RING]
    }

    /// Takes every word that another follows.
    fn drain(&mut self) -> usize {
        let before = self.taken;
        // A rank cannot go round meanwhile, so an empty word ends the loop.
        while self.place(1).load(Acquire) != 0 {
            let word = self.place(0).load(Relaxed).to_le_bytes();
            self.place(0).store(0, Relaxed);
            self.taken += 1;
            match self.choices.words.last_mut() {
                Some((last, more)) if *last == word && *more < u32::MAX => *more += 1,
                _ => self.choices.words.push((word, 0)),
            }
        }
        self.area.taken.store(self.taken, Release);
        (self.taken - before) as usize
    }

    fn part(&mut self, is_last: bool) -> Option<Part> {
        // Read first, so that every hit before these misses is in the ring.
        let misses = self.area.misses.load(Acquire);
        self.drain();
        let unfinished = self.place(0).load(Acquire);
        let text = self.area.notes_since(&mut self.notes_read);
        let lines = text.split(|&byte| byte == b'\n');
        let mut notes: Vec<Note> = lines.flat_map(serde_json::from_slice).collect();
        let is_cut = self.area.is_cut.load(Relaxed) != 0;
        notes.extend((is_cut && is_last).then_some(Note::Cut));
        // A rank that only polls does not make the file grow.
        let is_same = self.choices.words.is_empty() && self.choices.unfinished == unfinished;
        if is_same && notes.is_empty() && !is_last {
            return None;
        }
        (self.choices.unfinished, self.choices.misses) =
            (unfinished, if is_cut { 0 } else { misses });
        let (choices, number) = (self.choices.pack(), self.parts);
        self.choices.words.clear();
        self.parts += 1;
        Some(Part { rank: self.rank, number, choices, notes })
    }
}
