//! Proves that a thread spins, by single-stepping it.
//!
//! A loop whose registers and stores are the same on two laps can only be ended by another thread
//! or rank. It is stopped at the same instruction whenever the timer found it, so real time has no
//! say. A loop that also counts its laps is stopped too, but then the count depends on real time.

use super::calls::handle;
use super::instruction::{self, Kind};
use super::kernel::Context;
use super::signals::{Action, SHUT, bit};
use super::threads::{LONGEST_BACKOFF, Wait};
use super::{CONTROL, Control, add};
use crate::intercept::LOOK;
use fabric_sim::mix;
use libc::{REG_EFL, REG_RIP, SIGSYS, SIGTRAP, c_int, siginfo_t};
use std::cell::Cell;

const TRAP_FLAG: usize = 0x100;
/// Carry, parity, adjust, zero, sign and overflow.
const ARITHMETIC_FLAGS: usize = 0x8d5;
const STEPS: (usize, usize) = (96, 4096);
/// A probe takes one step for so much of the time between ticks, which bounds its share.
const TIME_PER_STEP: u64 = 20_000;
const SHORTEST_SPIN: u64 = 1000;
/// A loop is taken for one that spins and counts after so many laps and so much processor time.
const LAPS_OF_COUNTING: usize = 16;
const TIME_OF_COUNTING: u64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Step {
    address: usize,
    /// A hash of the registers, and of any word that the instruction changes in place.
    state: u64,
    /// The flags, if it branches on them.
    flags: usize,
    is_pause: bool,
}

/// Apart from the control, so that it takes no memory until it is used.
struct Steps([Cell<Step>; STEPS.1]);

// SAFETY: rules 1 and 2.
unsafe impl Sync for Steps {}

static TAKEN: Steps =
    Steps([const { Cell::new(Step { address: 0, state: 0, flags: 0, is_pause: false }) }; STEPS.1]);

/// What a probe has put aside, and how far it may go.
#[derive(Clone, Copy)]
struct Probing {
    action: Action,
    mask: u64,
    activity: u64,
    most_steps: usize,
    /// Once the loop is known: its length, and the step at which the thread is to stop.
    found: Option<(usize, Step)>,
}

pub(super) struct Probe {
    probing: Cell<Option<Probing>>,
    count: Cell<usize>,
    /// The first address of the last loop that was taken for one that spins and counts.
    counting: Cell<usize>,
}

impl Probe {
    pub const fn new() -> Self {
        Self { probing: Cell::new(None), count: Cell::new(0), counting: Cell::new(0) }
    }

    pub fn is_on(&self) -> bool {
        self.probing.get().is_some()
    }
}

extern "C-unwind" fn on_step(_: c_int, _: &siginfo_t, mut context: Context) {
    if !handle(LOOK, &mut context, Control::step) {
        CONTROL.end_probe(&mut context);
    }
}

/// Whether `steps` are two equal laps and the first step of a third.
fn are_two_laps(steps: &[Cell<Step>]) -> bool {
    let lap = steps.len() / 2;
    lap > 0 && steps.len() % 2 == 1 && steps[..=lap] == steps[lap..]
}

/// The lap of a loop whose branches do not depend on what changes in it, or that says that it spins.
fn counting_lap(steps: &[Cell<Step>]) -> Option<&[Cell<Step>]> {
    let repeats = |lap: usize, of: fn(Step) -> usize| {
        steps.iter().zip(&steps[lap..]).all(|(one, next)| of(one.get()) == of(next.get()))
    };
    let lap = (1..=steps.len() / LAPS_OF_COUNTING).find(|lap| repeats(*lap, |it| it.address))?;
    (steps.iter().any(|step| step.get().is_pause) || repeats(lap, |it| it.flags))
        .then(|| &steps[..lap])
}

impl Control {
    pub(super) fn begin_probe(&self, context: &mut Context) {
        let steps = ((self.ticks.interval() / TIME_PER_STEP) as usize).clamp(STEPS.0, STEPS.1);
        if self.ticks.is_debugged.get() {
            return;
        } else if self.watcher.get().is_some()
            && (context.get(REG_EFL) & TRAP_FLAG != 0
                || self.objects.is_keels(context.get(REG_RIP)))
        {
            // A watcher is handling an access of the loop's.
            return self.ticks.again(true);
        }
        self.threads.running().spin_time.set(0);
        self.probe_for(steps, context);
    }

    fn probe_for(&self, most_steps: usize, context: &mut Context) {
        let action = Action::keels(on_step).install(SIGTRAP);
        let mask = std::mem::replace(context.mask(), SHUT & !bit(SIGSYS));
        let activity = self.activity.get();
        self.probe.probing.set(Some(Probing { action, mask, activity, most_steps, found: None }));
        self.probe.count.set(0);
        context.set(REG_EFL, context.get(REG_EFL) | TRAP_FLAG);
        self.step(context);
    }

    pub(super) fn end_probe(&self, context: &mut Context) {
        context.set(REG_EFL, context.get(REG_EFL) & !TRAP_FLAG);
        if let Some(Probing { action, mask, .. }) = self.probe.probing.take() {
            action.install(SIGTRAP);
            *context.mask() = mask;
            self.ticks.again_as_before();
        }
    }

    fn step(&self, context: &mut Context) {
        let (probe, address) = (&self.probe, context.get(REG_RIP));
        let (kind, count) = (instruction::kind(context), probe.count.get());
        let is_undisturbed = |it: &Probing| it.activity == self.activity.get();
        let Some(mut probing) =
            probe.probing.get().filter(is_undisturbed).filter(|_| kind != Kind::Unsteppable)
        else {
            return self.end_probe(context);
        };
        let flags = context.get(REG_EFL) & ARITHMETIC_FLAGS;
        let operand = if let Kind::Updates(word) = kind { word } else { 0 };
        let step = Step {
            address,
            state: mix(instruction::hash_of_registers(context), [flags as u64, operand]),
            flags: if kind == Kind::Branches { flags } else { 0 },
            is_pause: kind == Kind::Pause,
        };
        probe.count.set(count + 1);
        if probing.found.is_none() {
            TAKEN.0[count].set(step);
            let steps = &TAKEN.0[..=count];
            if are_two_laps(steps) {
                probing.found = self.place_to_stop(&steps[..count / 2]).map(|it| (count / 2, it));
                probe.probing.set(Some(probing));
            }
        }
        match probing.found {
            Some((lap, stop)) if step == stop => self.stop_spinning(lap, context),
            // A child process may have ended the loop.
            Some((lap, _)) if count > 3 * lap => self.end_probe(context),
            None if count + 1 >= probing.most_steps => {
                self.end_probe(context);
                self.stop_if_counting(&TAKEN.0[..=count], address);
            }
            _ => {}
        }
    }

    /// The C library may hold a lock in a loop that merely calls it, but not in one of its own.
    fn place_to_stop(&self, lap: &[Cell<Step>]) -> Option<Step> {
        let order = |it: &Step| (!self.objects.may_stop_at(it.address), it.address, it.state);
        lap.iter().map(Cell::get).min_by_key(order)
    }

    fn stop_spinning(&self, lap: usize, context: &mut Context) {
        self.end_probe(context);
        if !self.is_keels() {
            // A walk of the stack takes each address for one to return to, and looks a byte back.
            let address = context.get(REG_RIP);
            context.set(REG_RIP, address + 1);
            std::hint::black_box(&mut *context);
            self.spin();
            context.set(REG_RIP, address);
            self.probe_for((2 * lap + 1).min(STEPS.1), context);
        }
    }

    fn stop_if_counting(&self, steps: &[Cell<Step>], address: usize) {
        let Some(lap) = counting_lap(steps) else { return };
        let first = lap.iter().map(|step| step.get().address).min().unwrap_or(0);
        let is_known = self.probe.counting.get() == first;
        if (is_known || self.ticks.computed(self.activity.get()) > TIME_OF_COUNTING)
            && (self.objects.may_stop_at(address) || lap.iter().any(|step| step.get().is_pause))
            && !self.is_keels()
        {
            self.probe.counting.set(first);
            self.note_inexact("a thread spun in a loop that counts its laps");
            self.ticks.has_seen_spins.set(true);
            // Each turn costs a tick and a probe, so few must pass much time.
            let yields = &self.threads.running().yields;
            add(yields, yields.get());
            self.give_way();
            add(&self.activity, 1);
            self.ticks.again(true);
        }
    }

    fn spin(&self) {
        let time = &self.threads.running().spin_time;
        time.set((time.get() * 2).clamp(SHORTEST_SPIN, LONGEST_BACKOFF));
        if time.get() == LONGEST_BACKOFF && (self.job().is_none() || self.has_real_time()) {
            self.stand_aside();
            super::kernel::nap(SHORTEST_SPIN * 1000);
        }
        if self.has_real_time() {
            self.note_inexact("a thread spun while a child process of the program's ran");
        }
        self.ticks.has_seen_spins.set(true);
        self.wait(Wait::Spin, self.now() + time.get());
        add(&self.activity, 1);
        self.ticks.again(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(count: usize, of: impl Fn(usize) -> (usize, u64, usize)) -> Vec<Cell<Step>> {
        let step = |(address, state, flags)| Step { address, state, flags, is_pause: false };
        (0..count).map(of).map(step).map(Cell::new).collect()
    }

    #[test]
    fn a_loop_spins_only_if_whole_laps_are_equal() {
        assert!(are_two_laps(&steps(7, |at| (at % 3, 0, 0))));
        assert!(!are_two_laps(&steps(7, |at| (at % 3, (at % 3 * at) as u64, 0))));
        assert!(!are_two_laps(&steps(1, |_| (0, 0, 0))));
    }

    #[test]
    fn a_loop_that_branches_on_its_count_is_computing() {
        assert_eq!(counting_lap(&steps(96, |at| (at % 3, at as u64, 0))).map(<[_]>::len), Some(3));
        assert!(counting_lap(&steps(96, |at| (at % 3, at as u64, at / 3 % 2))).is_none());
    }
}
