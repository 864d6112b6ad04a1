//! Feeds standard input to the ranks that read it, without ever waiting for one.
//!
//! The next piece is asked for once any of them has taken the last. So a rank that does not read
//! holds up no other, and what it has yet to take is kept for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};

use mpi_core::report::{Report, Verdict};

use super::Uplink;
use crate::launch::protocol::Event;

const MOST_KEPT: usize = 256 << 20;

struct Reader {
    rank: u32,
    pipe: File,
    /// How much of the input it has taken.
    taken: usize,
}

pub struct Input {
    uplink: Uplink,
    /// Each until either end has closed.
    readers: Vec<Reader>,
    /// The end of the input so far, from where the slowest reader is.
    kept: VecDeque<u8>,
    given: usize,
    has_ended: bool,
}

impl Input {
    pub fn new(uplink: Uplink) -> Self {
        Self { uplink, readers: Vec::new(), kept: VecDeque::new(), given: 0, has_ended: false }
    }

    pub fn connect(&mut self, rank: u32, pipe: File) {
        self.readers.push(Reader { rank, pipe, taken: 0 });
    }

    /// No bytes are the end.
    pub fn give(&mut self, bytes: Vec<u8>) {
        self.has_ended |= bytes.is_empty();
        self.given += bytes.len();
        self.kept.extend(bytes);
        self.pump();
        let slowest = self.readers.iter().min_by_key(|reader| reader.taken);
        if let Some(Reader { rank, .. }) = slowest.filter(|_| self.kept.len() > MOST_KEPT) {
            let summary =
                format!("rank {rank} is {} MiB behind on standard input", MOST_KEPT >> 20);
            let advice = "With --stdin all, every rank must read it or close it.";
            self.uplink
                .send(Event::Failed(Report::new(Verdict::Exhausted, summary).advice(advice)));
            self.readers.clear();
        }
    }

    pub fn pump(&mut self) {
        let (start, mut is_taken) = (self.given - self.kept.len(), false);
        let (front, back) = self.kept.as_slices();
        self.readers.retain_mut(|reader| {
            while reader.taken < self.given {
                let at = reader.taken - start;
                let piece = if at < front.len() { &front[at..] } else { &back[at - front.len()..] };
                match reader.pipe.write(piece) {
                    Ok(count) => reader.taken += count,
                    Err(error) => return error.kind() == ErrorKind::WouldBlock,
                }
                is_taken |= reader.taken == self.given;
            }
            !self.has_ended
        });
        let slowest = self.readers.iter().map(|reader| reader.taken).min().unwrap_or(self.given);
        self.kept.drain(..slowest - start);
        if is_taken {
            self.uplink.send(Event::InputTaken(self.given));
        }
    }
}
