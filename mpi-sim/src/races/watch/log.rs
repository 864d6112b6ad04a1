//! The accesses to watched bytes, in order, where a signal handler can note them.

use super::instruction::Operand;
use super::objects::Frames;
use super::pages::PAGES;
use crate::races::act::Effect;
use mpi_runtime::stacks::Script;
use std::cell::Cell;

const MOST_ENTRIES: usize = 2048;
const MOST_PLACES: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub start: usize,
    pub end: usize,
    /// Of each of the accesses that it stands for.
    pub width: usize,
    pub effect: Effect,
    pub least: u8,
    /// An index into the log's frames.
    pub frames: usize,
}

/// An instruction's address and the stack pointer, which stand for its frames.
type Place = (usize, usize);

pub(super) struct Log {
    entries: [Cell<Entry>; MOST_ENTRIES],
    len: Cell<usize>,
    places: [Cell<Place>; MOST_PLACES],
    frames: [Cell<Frames>; MOST_PLACES],
    scripts: [Cell<Script>; MOST_PLACES],
    known: Cell<usize>,
}

// SAFETY: rule 1.
unsafe impl Sync for Log {}

const BLANK: Entry =
    Entry { start: 0, end: 0, width: 0, effect: Effect::Glance, least: 0, frames: 0 };

pub(super) static LOG: Log = Log {
    entries: [const { Cell::new(BLANK) }; MOST_ENTRIES],
    len: Cell::new(0),
    places: [const { Cell::new((0, 0)) }; MOST_PLACES],
    frames: [const { Cell::new(Frames::NONE) }; MOST_PLACES],
    scripts: [const { Cell::new(Script::NONE) }; MOST_PLACES],
    known: Cell::new(0),
};

impl Log {
    /// Whether it can take another instruction's accesses.
    pub fn has_room(&self) -> bool {
        self.len.get() + 2 <= MOST_ENTRIES && self.known.get() < MOST_PLACES
    }

    /// In Python, this opens every page: one place serves many lines of a script.
    pub fn find(&self, place: Place) -> Option<usize> {
        let script = Script::can_run().then(|| (PAGES.open(), Script::current()).1);
        (0..self.known.get()).rfind(|&at| {
            self.places[at].get() == place
                && script.as_ref().is_none_or(|it| self.scripts[at].get().text() == it.text())
        })
    }

    /// Every page must be open.
    pub fn learn(&self, place: Place, frames: Frames) -> usize {
        let at = self.known.replace(self.known.get() + 1);
        self.places[at].set(place);
        self.frames[at].set(frames);
        self.scripts[at].set(Script::current());
        at
    }

    /// Only the last entry grows, since a flag must stay behind the data that it announces.
    pub fn add(&self, Operand { bytes, effect, least }: Operand, frames: usize) {
        let new =
            Entry { start: bytes.start, end: bytes.end, width: bytes.len(), effect, least, frames };
        let continues = |old: Entry| {
            (old.frames, old.effect) == (frames, effect)
                && old.start <= new.end
                && new.start <= old.end
        };
        match self.entries[..self.len.get()].last().filter(|last| continues(last.get())) {
            Some(last) => {
                let old = last.get();
                last.set(Entry {
                    start: old.start.min(new.start),
                    end: old.end.max(new.end),
                    ..old
                });
            }
            None => self.entries[self.len.replace(self.len.get() + 1)].set(new),
        }
    }

    pub fn drain(&self, take: impl FnOnce(&[Entry], &[Frames], &[Script])) {
        if self.known.get() > 0 {
            let entries: Vec<_> = self.entries[..self.len.take()].iter().map(Cell::get).collect();
            let scripts: Vec<_> = self.scripts[..self.known.get()].iter().map(Cell::get).collect();
            let frames: Vec<_> = self.frames[..self.known.take()].iter().map(Cell::get).collect();
            take(&entries, &frames, &scripts);
        }
    }
}
