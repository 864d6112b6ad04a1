//! What happens at a protected page, and when pages are closed at all.
//!
//! A buffer on the stack shares its page with the frames of whatever the program calls, and every
//! push there would trap. So while Keel, the loader or the C library runs, the watch rests: the
//! stack is open, and the code to which the call returns is what traps.

use super::instruction::{self, Decoded, Registers};
use super::log::LOG;
use super::objects::{self, Frames, Owner};
use super::pages::{self, PAGES, page_of};
use crate::intercept::{self, Watcher};
use crate::races::act::Effect;
use libc::{REG_EFL, REG_ERR, REG_RIP, REG_RSP, mcontext_t};
use std::cell::Cell;

const TRAP_FLAG: usize = 1 << 8;
/// Bits of a page fault's error code.
const WRITE: usize = 1 << 1;
const FETCH: usize = 1 << 4;
/// So many calls earn a trap, so that a long run is still watched now and then.
const CALLS_PER_TRAP: usize = 16;
/// With fewer traps left, the watch is not worth setting.
const LEAST_TRAPS: usize = 64;
/// The part of all traps that the code between two calls may use.
const SHARE: usize = 3;
/// Enough for `memcpy` and its like, which have no frame.
const TRAPS_IN_LIBC: u32 = 4;
const MOST_THREADS: usize = 1024;

pub(super) struct Traps {
    most: Cell<usize>,
    /// In calls, of which some make a trap.
    credit: Cell<usize>,
    /// Until the next call.
    allowance: Cell<usize>,
    /// The pages are to be closed whenever the program's code runs.
    is_set: Cell<bool>,
    /// They then cover every window.
    is_whole: Cell<bool>,
    has_stopped: Cell<bool>,
    ran_unwatched: Cell<bool>,
    /// The one page that is open for a single step. Otherwise all may be.
    stepped: Cell<Option<usize>>,
    in_libc: Cell<u32>,
    is_looked_at: Cell<bool>,
    /// How many calls each thread is in.
    depths: [Cell<u8>; MOST_THREADS],
}

// SAFETY: rule 1.
unsafe impl Sync for Traps {}

pub(super) static TRAPS: Traps = Traps {
    most: Cell::new(0),
    credit: Cell::new(0),
    allowance: Cell::new(0),
    is_set: Cell::new(false),
    is_whole: Cell::new(false),
    has_stopped: Cell::new(false),
    ran_unwatched: Cell::new(false),
    stepped: Cell::new(None),
    in_libc: Cell::new(0),
    is_looked_at: Cell::new(false),
    depths: [const { Cell::new(0) }; MOST_THREADS],
};

impl Traps {
    /// Returns whether pages can be protected in this process.
    pub fn start(&'static self, most: u32) -> bool {
        self.most.set(most as usize);
        self.credit.set(most as usize * CALLS_PER_TRAP);
        intercept::watch(self)
    }

    pub fn stop(&self) {
        self.has_stopped.set(true);
        self.is_set.set(false);
    }

    fn depth(&self) -> &Cell<u8> {
        &self.depths[intercept::thread() as usize % MOST_THREADS]
    }

    pub fn has_credit(&self) -> bool {
        !self.has_stopped.get() && self.credit.get() >= LEAST_TRAPS * CALLS_PER_TRAP
    }

    pub fn take_unwatched(&self) -> bool {
        self.ran_unwatched.take()
    }

    pub fn enter_call(&self) {
        self.depth().set(self.depth().get().saturating_add(1));
        self.credit.set((self.credit.get() + 1).min(self.most.get() * CALLS_PER_TRAP));
    }

    pub fn leave_call(&self, is_set: bool, is_whole: bool) {
        self.depth().set(self.depth().get().saturating_sub(1));
        self.is_set.set(is_set);
        self.is_whole.set(is_whole);
        self.allowance.set(self.most.get() / SHARE);
        // A callback of the program's may use the buffers of the call that it is in.
        if self.depth().get() == 0 && self.is_due() {
            let caller = Frames::walk(None).list().first().copied();
            if !caller.is_some_and(|caller| PAGES.set_tripwire(caller)) {
                self.give_up();
            }
        }
    }

    /// The program's code is about to run. Returns whether there are pages to close.
    fn is_due(&self) -> bool {
        self.ran_unwatched
            .set(self.ran_unwatched.get() || !self.is_set.get() || !self.is_whole.get());
        self.is_set.get() && !PAGES.is_empty() && intercept::is_on()
    }

    /// Until the next call returns.
    fn give_up(&self) {
        PAGES.open();
        self.is_set.set(false);
        self.ran_unwatched.set(true);
    }

    fn spend(&self, traps: usize) -> bool {
        let credit = self.credit.get().checked_sub(traps * CALLS_PER_TRAP);
        let Some((credit, allowance)) = credit.zip(self.allowance.get().checked_sub(traps)) else {
            // Or a window that is too large to protect would be tried after every call.
            self.credit.set(self.credit.get().saturating_sub(LEAST_TRAPS * CALLS_PER_TRAP));
            return false;
        };
        self.credit.set(credit);
        self.allowance.set(allowance);
        true
    }

    /// Closes the pages, but for those of the `stack`.
    fn close(&self, stack: Option<usize>) {
        self.close_for(PAGES.cost(), stack);
    }

    fn close_for(&self, traps: usize, stack: Option<usize>) {
        if self.is_due() && !(self.spend(traps) && PAGES.close(stack)) {
            self.give_up();
        }
    }

    /// Returns false if the way back to the program is not known.
    fn rest(&self, owner: Owner, code: usize, stack: usize) -> bool {
        PAGES.open();
        let frames = Frames::walk(Some(code));
        // The loader goes on to the function that it has looked up, which may be `memcpy`.
        let back = match frames.list().first() {
            _ if owner == Owner::Loader && !frames.is_in_keel => frames.loader,
            first => first.copied().unwrap_or(code),
        };
        let rests = page_of(back) != page_of(code) && PAGES.set_tripwire(back);
        if rests && !frames.is_in_keel {
            self.close(Some(stack));
        }
        rests
    }

    /// Notes what an instruction does to watched bytes, and returns whether it does anything.
    fn note(&self, decoded: &Decoded, registers: &Registers, fault: usize) -> bool {
        let place @ (code, _) = (registers.get(REG_RIP), registers.get(REG_RSP));
        let operands = decoded.operands(registers, fault, registers.get(REG_ERR) & WRITE != 0);
        let mut has_hit = false;
        for mut operand in operands.into_iter().flatten() {
            if !PAGES.watches(&operand.bytes, operand.effect == Effect::Write) {
                continue;
            }
            has_hit = true;
            let is_libc = objects::owner(code) == Owner::Libc;
            // One function of the C library's has many callers at one depth.
            let known = LOG.find(place).filter(|_| !is_libc);
            if known.is_none() {
                PAGES.open();
            }
            if is_libc {
                operand = decoded.discount(registers, operand);
            }
            match known.ok_or_else(|| Frames::walk(Some(code))) {
                Ok(frames) => LOG.add(operand, frames),
                Err(frames) if frames.is_in_keel || !LOG.has_room() => {}
                Err(frames) => LOG.add(operand, LOG.learn(place, frames)),
            }
        }
        has_hit
    }

    fn on_access(&self, registers: &mut Registers, fault: usize) {
        let (code, stack) = (registers.get(REG_RIP), registers.get(REG_RSP));
        // Code on the stack cannot even be read.
        if !self.spend(1) || !LOG.has_room() || PAGES.guards(&(code..code + instruction::LONGEST)) {
            return self.give_up();
        }
        let owner = objects::owner(code);
        // SAFETY: the processor has just fetched it.
        let Some(decoded) = (unsafe { instruction::decode(code, instruction::LONGEST) }) else {
            return self.give_up();
        };
        let has_hit = owner != Owner::Keel && self.note(&decoded, registers, fault);
        let is_idle = !has_hit && pages::is_on_stack(fault, stack);
        self.in_libc.set(if is_idle && owner == Owner::Libc { self.in_libc.get() + 1 } else { 0 });
        let is_tired = is_idle && owner == Owner::Loader || self.in_libc.get() > TRAPS_IN_LIBC;
        let is_stepping = registers.get(REG_EFL) & TRAP_FLAG != 0;
        if (owner == Owner::Keel || is_tired) && !is_stepping && self.rest(owner, code, stack) {
            return self.in_libc.set(0);
        }
        if decoded.is_repeated(registers) {
            PAGES.open();
            decoded.carry_out(registers);
            return self.close(None);
        }
        // An instruction may need several pages.
        if is_stepping {
            PAGES.open();
        }
        self.stepped.set(PAGES.is_closed().then(|| page_of(fault)));
        self.stepped.get().into_iter().for_each(|page| PAGES.open_page(page));
        registers.set(REG_EFL, registers.get(REG_EFL) | TRAP_FLAG);
    }
}

impl Watcher for Traps {
    fn before_call(&self, number: i64, arguments: &[usize; 6]) {
        PAGES.open();
        self.is_looked_at.set(number == intercept::LOOK);
        // Memory that the program takes back may become anything.
        let remaps = matches!(number, libc::SYS_munmap | libc::SYS_mremap | libc::SYS_mprotect);
        let bytes = arguments[0]..arguments[0].saturating_add(arguments[1]);
        if remaps && self.is_set.get() && self.depth().get() == 0 && PAGES.guards(&bytes) {
            self.stop();
        }
    }

    fn after_call(&self) {
        if self.depth().get() == 0 {
            // Real time decides when the simulator looks at a thread, so that costs nothing.
            self.close_for(if self.is_looked_at.take() { 0 } else { PAGES.cost() }, None);
        }
    }

    fn switch(&self, _: u32) {
        self.after_call();
    }

    fn on_fault(&self, fault: usize, context: &mut mcontext_t) -> bool {
        let registers = &mut Registers(context);
        if registers.get(REG_ERR) & FETCH != 0 && PAGES.is_tripwire(fault) {
            PAGES.open();
            self.close_for(PAGES.cost() + 1, None);
        } else if self.is_set.get() && PAGES.guards(&(fault..fault.saturating_add(1))) {
            PAGES.note_closed();
            self.on_access(registers, fault);
        } else {
            // The program's handler, or the report of its crash, is not watched.
            self.give_up();
            return false;
        }
        true
    }

    fn on_step(&self, context: &mut mcontext_t) {
        let registers = &mut Registers(context);
        registers.set(REG_EFL, registers.get(REG_EFL) & !TRAP_FLAG);
        match self.stepped.take().filter(|_| PAGES.is_closed()) {
            Some(page) if PAGES.close_page(page) => {}
            Some(_) => self.give_up(),
            None => self.close(None),
        }
    }
}
