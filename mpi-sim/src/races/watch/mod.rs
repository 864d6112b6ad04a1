//! Sees the program's own loads and stores, by protecting pages while its code runs.
//!
//! An access to such a page traps, is noted, and is single-stepped with the page open (`traps.rs`).
//! Traps are rationed. When they run out the program runs unwatched, which the judge is told.
//!
//! The rules that make it sound, which `unsafe` blocks cite:
//!
//! 1. The statics are used only where `intercept` is on, so one thread runs at a time.
//! 2. A handler may interrupt `malloc`, and the heap may be protected. So it allocates nothing, and
//!    opens all pages before it touches anything but statics and code.
//! 3. Only pages that the program has lent to MPI are protected, and all are open whenever the
//!    kernel, the engine or the simulator is to use them.

mod code;
mod habit;
mod instruction;
mod lanes;
mod log;
mod objects;
mod pages;
mod traps;

use super::act::{Effect, Habit, Hit, Reader};
use crate::intercept;
use habit::Habits;
use log::LOG;
use mpi_runtime::stacks::Script;
use objects::Frames;
use pages::{PAGES, Span};
use std::ops::Range;
use traps::TRAPS;

/// How often the stack is walked to tell one call from another, and to see whether a get polls.
const MOST_WALKS: [u32; 2] = [64, 256];
/// A load at so many addresses moves along an array.
const SCAN: usize = 4;

#[derive(Default)]
pub(super) struct Watch {
    traps: u32,
    /// Whether pages can be protected, once that has been asked.
    is_possible: Option<bool>,
    has_windows: bool,
    ran_unwatched: bool,
    walks: [u32; 2],
    habits: Habits,
}

/// Runs Keel's own `work` with every page open, and no other thread.
pub(crate) fn opened<T>(work: impl FnOnce() -> T) -> T {
    intercept::untrapped(|| {
        PAGES.open();
        work()
    })
}

impl Watch {
    pub fn new(traps: u32) -> Self {
        Self { traps, ..Self::default() }
    }

    fn is_on(&self) -> bool {
        self.is_possible == Some(true)
    }

    fn start(&mut self) -> bool {
        *self.is_possible.get_or_insert_with(|| objects::survey() && TRAPS.start(self.traps))
    }

    pub fn enter_call(&mut self) {
        if self.is_on() {
            TRAPS.enter_call();
        } else {
            self.ran_unwatched = true;
        }
    }

    /// Watches from when the call returns. Each of `buffers` says whether loads matter there.
    pub fn leave_call(
        &mut self,
        windows: impl Iterator<Item = Range<usize>>,
        buffers: impl Iterator<Item = (Range<usize>, bool)>,
    ) {
        let (mut windows, mut buffers) = (windows.peekable(), buffers.peekable());
        self.has_windows = windows.peek().is_some();
        let is_wanted = self.is_on() || self.has_windows || buffers.peek().is_some();
        if !(is_wanted && self.traps > 0 && self.start()) {
            self.ran_unwatched = true;
            return;
        }
        let has_credit = TRAPS.has_credit();
        if has_credit {
            PAGES.clear();
        }
        let is_whole = has_credit && windows.all(|bytes| PAGES.add(Span::new(bytes, true)));
        if has_credit {
            buffers.all(|(bytes, loads)| PAGES.add(Span::new(bytes, loads)) || !PAGES.is_full());
        }
        TRAPS.leave_call(has_credit, is_whole);
    }

    /// The loads and stores since the last time, and whether any in a window may have been missed.
    pub fn collect(&mut self) -> (Vec<Hit>, bool) {
        let mut hits = Vec::new();
        if self.is_on() {
            self.ran_unwatched |= TRAPS.take_unwatched();
            LOG.drain(|entries, frames, scripts| {
                let mut starts = vec![Vec::new(); frames.len()];
                for entry in entries {
                    let seen = &mut starts[entry.frames];
                    let new = (entry.start..entry.end).step_by(entry.width.max(1));
                    seen.extend(new.take(SCAN));
                }
                starts.iter_mut().for_each(|it| (it.sort_unstable(), it.dedup()).1);
                hits.extend(entries.iter().map(|entry| {
                    let at = entry.frames;
                    self.hit(entry, &frames[at], &scripts[at], starts[at].len() >= SCAN)
                }));
            });
        }
        (hits, std::mem::take(&mut self.ran_unwatched) && self.has_windows)
    }

    fn hit(&mut self, entry: &log::Entry, frames: &Frames, script: &Script, scans: bool) -> Hit {
        let (mut effect, mut reader) = (entry.effect, Reader::default());
        if effect == Effect::Read {
            let habit = self.habits.of_load(frames);
            effect = if habit.is_some() { effect } else { Effect::Glance };
            let habit = match habit {
                Some(Habit::Polls) if scans => Habit::Scans,
                habit => habit.unwrap_or_default(),
            };
            let is_whole = match frames.list() {
                [load, ..] if entry.least > 0 && frames.is_trap => {
                    lanes::are_all_used(load - 1, entry.least) == Some(true)
                }
                _ => false,
            };
            reader = Reader {
                habit,
                code: frames.code(),
                least: if is_whole { 0 } else { entry.least },
            };
        }
        let (stack, script) = (frames.list().to_vec(), script.text().to_owned());
        Hit { bytes: entry.start..entry.end, effect, reader, stack, script }
    }

    fn walk(&mut self, purpose: usize) -> Option<Frames> {
        let has_turn = self.walks[purpose] < MOST_WALKS[purpose] && objects::survey();
        self.walks[purpose] += u32::from(has_turn);
        has_turn.then(|| Frames::walk(None))
    }

    /// A number for the code that made the current call.
    pub fn caller(&mut self) -> Option<usize> {
        self.walk(0).map(|frames| frames.code() as usize)
    }

    /// For the current call, which reads a window. In doubt it polls.
    pub fn reader_of_call(&mut self, is_atomic: bool) -> Reader {
        let Some(frames) = self.walk(1) else {
            return Reader { habit: Habit::Polls, ..Reader::default() };
        };
        let habit = match (self.habits.is_repeated(&frames), is_atomic) {
            (false, _) => Habit::Once,
            (true, false) => Habit::Maybe,
            (true, true) => Habit::Polls,
        };
        Reader { habit, code: frames.code(), least: 0 }
    }

    pub fn stop(&mut self) {
        if self.is_on() {
            TRAPS.stop();
        }
        (self.is_possible, self.has_windows) = (Some(false), false);
    }
}
