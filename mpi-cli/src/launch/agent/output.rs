//! Sends the ranks' output on in whole lines, no faster than it is printed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use super::Uplink;
use crate::launch::protocol::{Event, OUTPUT_WINDOW, Output, Stream};

/// A longer line is sent in parts.
const LONGEST_LINE: usize = 1 << 20;
const READ: usize = 1 << 16;
/// The most that a pipe can hold, unless an administrator has raised the limit.
const FULLEST_PIPE: usize = 1 << 20;
/// An unfinished line that may be a prompt is shown after this long.
const PROMPT: Duration = Duration::from_millis(100);

struct Pipe {
    rank: u32,
    stream: Stream,
    file: Option<File>,
    unfinished: Vec<u8>,
    prompts: bool,
    is_ready: bool,
}

pub struct Outputs {
    uplink: Uplink,
    /// Two for each place.
    pipes: Vec<Pipe>,
    /// The pipes that may have something to read. They take turns.
    ready: VecDeque<usize>,
    unprinted: usize,
    show_prompts_at: Option<Instant>,
    buffer: Vec<u8>,
}

impl Outputs {
    pub fn new(uplink: Uplink) -> Self {
        let (pipes, ready, buffer) = (Vec::new(), VecDeque::new(), vec![0; READ]);
        Self { uplink, pipes, ready, unprinted: 0, show_prompts_at: None, buffer }
    }

    pub fn add(&mut self, rank: u32, stdout: File, stderr: File, prompts: bool) {
        for (stream, file) in [(Stream::Out, Some(stdout)), (Stream::Err, Some(stderr))] {
            let unfinished = Vec::new();
            self.pipes.push(Pipe { rank, stream, file, unfinished, prompts, is_ready: false });
        }
    }

    pub fn mark_ready(&mut self, place: usize, stream: Stream) {
        let index = place * 2 + stream as usize;
        if !std::mem::replace(&mut self.pipes[index].is_ready, true) {
            self.ready.push_back(index);
        }
    }

    pub fn printed(&mut self, bytes: usize) {
        self.unprinted -= bytes;
    }

    pub fn are_closed(&self) -> bool {
        self.pipes.iter().all(|pipe| pipe.file.is_none())
    }

    /// When [`pump`](Self::pump) has work even if nothing happens.
    pub fn next_work(&self, now: Instant) -> Option<Instant> {
        let can_read = !self.ready.is_empty() && self.unprinted < OUTPUT_WINDOW;
        if can_read { Some(now) } else { self.show_prompts_at }
    }

    /// Reads once from each ready pipe, as far as the window allows.
    pub fn pump(&mut self) {
        for _ in 0..self.ready.len() {
            if self.unprinted >= OUTPUT_WINDOW {
                break;
            }
            let Some(index) = self.ready.pop_front() else { break };
            self.pipes[index].is_ready = self.read(index) > 0;
            if self.pipes[index].is_ready {
                self.ready.push_back(index);
            }
        }
        if self.show_prompts_at.take_if(|time| *time <= Instant::now()).is_some() {
            for index in 0..self.pipes.len() {
                // With more to read, it has not paused.
                if self.pipes[index].prompts && !self.pipes[index].is_ready {
                    self.flush(index);
                }
            }
        }
    }

    /// Sends what a rank has written so far, whatever the window.
    pub fn drain(&mut self, place: usize) {
        for index in (place * 2..self.pipes.len()).take(2) {
            let mut total = 0;
            while let count @ 1.. = self.read(index) {
                total += count;
                if total > FULLEST_PIPE {
                    break;
                }
            }
        }
    }

    pub fn flush_all(&mut self) {
        (0..self.pipes.len()).for_each(|index| self.flush(index));
    }

    /// Returns how many bytes there were.
    fn read(&mut self, index: usize) -> usize {
        let pipe = &mut self.pipes[index];
        let Some(file) = &mut pipe.file else { return 0 };
        let fresh = match file.read(&mut self.buffer) {
            Ok(count @ 1..) => &self.buffer[..count],
            Err(error) if error.kind() == ErrorKind::WouldBlock => return 0,
            Ok(0) | Err(_) => {
                pipe.file = None;
                self.flush(index);
                return 0;
            }
        };
        let count = fresh.len();
        let whole = fresh.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let rest = fresh[whole..].to_vec();
        pipe.unfinished.extend_from_slice(&fresh[..whole]);
        if pipe.prompts && !rest.is_empty() {
            self.show_prompts_at.get_or_insert_with(|| Instant::now() + PROMPT);
        }
        if whole > 0 || pipe.unfinished.len() >= LONGEST_LINE {
            self.flush(index);
        }
        self.pipes[index].unfinished.extend(rest);
        count
    }

    fn flush(&mut self, index: usize) {
        let Pipe { rank, stream, ref mut unfinished, .. } = self.pipes[index];
        if !unfinished.is_empty() {
            self.unprinted += unfinished.len();
            let bytes = std::mem::take(unfinished);
            self.uplink.send(Event::Output(Output { rank, stream, bytes }));
        }
    }
}
