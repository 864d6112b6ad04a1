//! The bytes that are watched, and the protection of their pages.

use super::objects;
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE, c_int};
use std::cell::Cell;
use std::ops::Range;

const PAGE: usize = 4096;
const MOST_SPANS: usize = 64;
/// A change of protection for so many pages takes as long as a trap.
const PAGES_PER_TRAP: usize = 64;
/// The room from `pthread_self` on, which the kernel writes to whenever it switches threads.
const THREAD_BLOCK: usize = 2560;
/// How far below and above the stack pointer a page counts as the stack's.
const STACK: (usize, usize) = (64 << 10, 1 << 20);

#[derive(Clone, Copy)]
pub(super) struct Span {
    start: usize,
    end: usize,
    /// Whether loads matter, and not only stores.
    loads: bool,
}

struct Spans {
    list: [Cell<Span>; MOST_SPANS],
    len: Cell<usize>,
}

pub(super) struct Pages {
    bytes: Spans,
    /// The pages that hold them.
    guards: Spans,
    is_closed: Cell<bool>,
    /// A page of code that cannot be run, so that it traps when the program gets back there.
    tripwire: Cell<Option<usize>>,
}

// SAFETY: rule 1. Elsewhere `open` only reads.
unsafe impl Sync for Pages {}

pub(super) static PAGES: Pages = Pages {
    bytes: Spans::new(),
    guards: Spans::new(),
    is_closed: Cell::new(false),
    tripwire: Cell::new(None),
};

pub(super) fn page_of(address: usize) -> usize {
    address & !(PAGE - 1)
}

pub(super) fn is_on_stack(address: usize, stack: usize) -> bool {
    Span::new(address..address + 1, true).is_on_stack(stack)
}

fn protect(pages: Range<usize>, access: c_int) -> bool {
    // SAFETY: rule 3.
    unsafe { libc::mprotect(pages.start as *mut _, pages.len(), access) == 0 }
}

/// What the pages allowed is not known, so they get the most that the kernel grants.
fn unprotect(pages: Range<usize>) {
    let widest = [PROT_READ | PROT_WRITE | PROT_EXEC, PROT_READ | PROT_WRITE, PROT_READ];
    let mut tries = widest.into_iter().skip(usize::from(!objects::has_executable_stack()));
    tries.any(|access| protect(pages.clone(), access));
}

impl Span {
    pub const fn new(bytes: Range<usize>, loads: bool) -> Self {
        Self { start: bytes.start, end: bytes.end, loads }
    }

    fn overlaps(self, bytes: &Range<usize>) -> bool {
        self.start < bytes.end && bytes.start < self.end
    }

    fn is_on_stack(self, stack: usize) -> bool {
        self.overlaps(&(stack.saturating_sub(STACK.0)..stack.saturating_add(STACK.1)))
    }
}

impl Spans {
    const fn new() -> Self {
        Self { list: [const { Cell::new(Span::new(0..0, false)) }; MOST_SPANS], len: Cell::new(0) }
    }

    fn iter(&self) -> impl Iterator<Item = Span> {
        self.list[..self.len.get()].iter().map(Cell::get)
    }

    /// Joins it to one of its kind that it touches, if there is one.
    fn add(&self, new: Span) {
        let touches =
            |old: Span| old.loads == new.loads && old.start <= new.end && new.start <= old.end;
        match self.list[..self.len.get()].iter().find(|old| touches(old.get())) {
            Some(old) => {
                let Span { start, end, loads } = old.get();
                old.set(Span::new(start.min(new.start)..end.max(new.end), loads));
            }
            None => self.list[self.len.replace(self.len.get() + 1)].set(new),
        }
    }
}

impl Pages {
    /// They must be open.
    pub fn clear(&self) {
        self.bytes.len.set(0);
        self.guards.len.set(0);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len.get() == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len.get().max(self.guards.len.get()) == MOST_SPANS
    }

    /// Returns whether it can be watched.
    pub fn add(&self, span: Span) -> bool {
        let pages = Span::new(page_of(span.start)..page_of(span.end - 1) + PAGE, span.loads);
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::pthread_self() } as usize;
        let is_possible = !self.is_full()
            && !pages.overlaps(&(thread..thread + THREAD_BLOCK))
            && !objects::is_off_limits(&(span.start..span.end));
        if is_possible {
            self.bytes.add(span);
            self.guards.add(pages);
        }
        is_possible
    }

    pub fn watches(&self, bytes: &Range<usize>, writes: bool) -> bool {
        self.bytes.iter().any(|span| span.overlaps(bytes) && (writes || span.loads))
    }

    pub fn guards(&self, bytes: &Range<usize>) -> bool {
        self.guards.iter().any(|guard| guard.overlaps(bytes))
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    pub fn is_tripwire(&self, address: usize) -> bool {
        self.tripwire.get() == Some(page_of(address))
    }

    /// Of closing and opening them, in traps.
    pub fn cost(&self) -> usize {
        self.guards.iter().map(|guard| (guard.end - guard.start) / PAGE).sum::<usize>()
            / PAGES_PER_TRAP
            + self.guards.len.get() / 2
    }

    #[inline]
    pub fn open(&self) {
        if let Some(code) = self.tripwire.get() {
            self.tripwire.set(None);
            protect(code..code + PAGE, PROT_READ | PROT_EXEC);
        }
        if self.is_closed.get() {
            self.guards.iter().for_each(|guard| unprotect(guard.start..guard.end));
            self.is_closed.set(false);
        }
    }

    /// Closes all but those of the `stack`, if one is given. Returns whether the kernel agreed.
    pub fn close(&self, stack: Option<usize>) -> bool {
        self.note_closed();
        let is_wanted = |guard: &Span| !stack.is_some_and(|stack| guard.is_on_stack(stack));
        // Two kinds may share a page, and the stricter comes last.
        let is_done = [(false, PROT_READ), (true, PROT_NONE)].into_iter().all(|(loads, access)| {
            let mut guards = self.guards.iter().filter(|it| it.loads == loads).filter(is_wanted);
            guards.all(|guard| protect(guard.start..guard.end, access))
        });
        // On the program's stack this may itself have trapped, which opens those so far.
        self.note_closed();
        is_done
    }

    pub fn note_closed(&self) {
        self.is_closed.set(true);
    }

    pub fn open_page(&self, page: usize) {
        unprotect(page..page + PAGE);
    }

    pub fn close_page(&self, page: usize) -> bool {
        let loads = self.guards.iter().any(|it| it.loads && it.overlaps(&(page..page + PAGE)));
        protect(page..page + PAGE, if loads { PROT_NONE } else { PROT_READ })
    }

    /// Makes the code at `address` trap when it is next run. Every page must be open.
    pub fn set_tripwire(&self, address: usize) -> bool {
        let page = page_of(address);
        let is_set =
            objects::code_around(address).is_some() && protect(page..page + PAGE, PROT_READ);
        self.tripwire.set(is_set.then_some(page));
        is_set
    }
}
