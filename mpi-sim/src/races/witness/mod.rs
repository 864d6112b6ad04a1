//! A rank's side of the search for races. It sleeps until the job has a window, unless the
//! schedule watches the buffers of messages too.

mod accesses;
mod buffer_uses;
mod buffers;
mod epochs;
mod windows;

use super::act::{Act, Effect, Reader, Touch};
use super::finding::{Deed, Finding, Located};
use super::watch::{self, Watch};
use crate::Record;
use crate::rank::turn::{Setup, TurnOutput};
use buffer_uses::{BufferUses, Runs};
use fabric_sim::Numbering;
use fabric_trait::Rank;
use mpi_core::diagnosis::Surroundings;
use mpi_core::report::{Check, Report};
use mpi_core::{Event, Testimony, WindowId};
use mpi_runtime::{Engine, WindowCall};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use windows::Windows;

/// In a run that is reported, buffers have other neighbours than in the one that found the fault.
const TRAPS_TO_REPEAT: u32 = 4;

#[derive(Default)]
pub(crate) struct Witness {
    /// It has buffers or windows to look after.
    is_awake: AtomicBool,
    /// The job has made a window.
    is_traced: AtomicBool,
    state: Mutex<Option<Box<State>>>,
}

struct State {
    rank: Rank,
    numbering: Numbering,
    surroundings: Box<dyn Surroundings>,
    watch: Watch,
    watches_messages: bool,
    uses: BufferUses,
    windows: Windows,
    is_next_send_synchronous: bool,
    acts: Vec<Act>,
    reports: Vec<Report>,
}

impl Witness {
    /// For a rank that has a process to itself, under the checks.
    pub fn begin(
        &self,
        (rank, numbering, setup): (Rank, Numbering, &Setup),
        surroundings: Box<dyn Surroundings>,
        engine: &mut Engine,
    ) {
        let watches_messages = setup.schedule.watches_messages;
        let factor = if setup.record == Record::Everything { TRAPS_TO_REPEAT } else { 1 };
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(State {
            rank,
            numbering,
            surroundings,
            watch: Watch::new(setup.schedule.traps.saturating_mul(factor)),
            watches_messages,
            uses: BufferUses::default(),
            windows: Windows::default(),
            is_next_send_synchronous: false,
            acts: Vec::new(),
            reports: Vec::new(),
        }));
        if watches_messages {
            self.wake(engine);
        }
    }

    fn wake(&self, engine: &mut Engine) {
        self.is_awake.store(true, Relaxed);
        engine.p2p.note_every_return();
    }

    /// What the program has done since it was last heard comes before `work`.
    #[inline(never)]
    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        watch::opened(|| {
            let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
            let state = state.as_mut()?;
            state.hear_watch();
            Some(work(state))
        })
    }

    #[inline(always)]
    fn is_busy(&self) -> bool {
        self.is_awake.load(Relaxed) || self.is_traced.load(Relaxed)
    }

    pub fn trace(&self) {
        self.is_traced.store(true, Relaxed);
    }

    /// Returns whether the rank has a finding, for which its turn should end.
    #[inline(always)]
    pub fn on_call(&self) -> bool {
        let enter = |state: &mut State| {
            state.watch.enter_call();
            state.hear_watch();
            !state.reports.is_empty()
        };
        self.is_awake.load(Relaxed) && self.with(enter) == Some(true)
    }

    pub fn on_return(&self) {
        if self.is_awake.load(Relaxed) {
            self.with(|State { watch, uses, windows, surroundings, watches_messages, .. }| {
                uses.settle(watches_messages.then_some(&mut *watch), &**surroundings);
                watch.leave_call(windows.spans(), uses.spans());
            });
        }
    }

    #[inline(always)]
    pub fn on_event(&self, event: &Event) {
        if self.is_traced.load(Relaxed) {
            self.with(|state| state.on_event(event));
        }
    }

    #[inline(always)]
    pub fn on_testimony(&self, testimony: Testimony<'_>) {
        let is_wanted = match testimony {
            Testimony::Synchronous | Testimony::Probed { .. } => &self.is_traced,
            _ => &self.is_awake,
        };
        if is_wanted.load(Relaxed) {
            self.with(|state| state.on_testimony(testimony));
        }
    }

    pub fn on_window_call(&self, engine: &mut Engine, id: WindowId, what: WindowCall<'_>) {
        let name = engine.call_name();
        if matches!(what, WindowCall::Opens { .. }) {
            // A file's shared pointer lies in a window too.
            if !name.starts_with("MPI_Win_") {
                return;
            }
            self.wake(engine);
            self.trace();
        }
        self.with(|state| state.on_window_call(name, id, what));
    }

    pub fn on_finalize(&self) {
        if self.is_busy() {
            self.with(|state| {
                state.check_epochs_at_finalize();
                state.acts.extend(self.is_traced.load(Relaxed).then_some(Act::Finalizes));
                state.watch.stop();
            });
            self.is_awake.store(false, Relaxed);
        }
    }

    /// Whether the judge has yet to hear of the rank's `MPI_Finalize`, and so of what came before.
    pub fn has_last_words(&self) -> bool {
        let has_any = |state: &mut State| state.acts.iter().any(|it| matches!(it, Act::Finalizes));
        self.is_busy() && self.with(has_any) == Some(true)
    }

    #[inline(always)]
    pub fn end_turn(&self, output: &mut TurnOutput) {
        if self.is_busy() {
            self.with(|state| {
                if !state.acts.is_empty() || !state.reports.is_empty() {
                    output.remark().acts.append(&mut state.acts);
                    output.remark().reports.append(&mut state.reports);
                }
            });
        }
    }

    pub fn locate(&self, check: Check, site: u64) -> Located {
        self.with(|state| state.locate(check, site)).unwrap_or_default()
    }
}

impl State {
    fn deed(&self, name: &'static str) -> Deed {
        Deed { name: name.into(), site: self.surroundings.call_site() }
    }

    fn locate(&self, check: Check, site: u64) -> Located {
        let around = &self.surroundings;
        let is_silenced = around.ignores(check, 0) || around.ignores(check, site);
        if is_silenced || site == 0 {
            return Located { is_silenced, ..Located::default() };
        }
        Located { line: around.locate(site), stack: around.stack(site), is_silenced }
    }

    /// One is enough to end the run.
    fn find(&mut self, finding: Finding) {
        if self.reports.is_empty() {
            let report = finding.report(|_, check, site| self.locate(check, site));
            self.reports.extend(report);
        }
    }

    fn on_event(&mut self, event: &Event) {
        let act = match *event {
            // A window's own messages order nothing: its calls say what does.
            Event::Sent { context, .. } | Event::Matched { context, .. }
                if self.windows.carry(context) =>
            {
                return;
            }
            Event::Sent { to, message, .. } => {
                let is_synchronous = std::mem::take(&mut self.is_next_send_synchronous);
                Act::Sent { to: self.numbering.in_network(to), message, is_synchronous }
            }
            Event::Matched { from, message, .. } => {
                Act::Matched { from: self.numbering.in_network(from), message }
            }
            _ => return,
        };
        self.acts.push(act);
    }

    fn on_testimony(&mut self, testimony: Testimony<'_>) {
        match testimony {
            Testimony::InUse { call, request, buffer, writes } => {
                self.on_lent(call, request, buffer, writes);
            }
            Testimony::Returned(request) => self.on_returned(request),
            Testimony::PartReturned(request, part) => self.uses.return_part(request, part),
            Testimony::Abandoned(request) => self.uses.abandon(request),
            Testimony::Synchronous => self.is_next_send_synchronous = true,
            Testimony::Probed { from, message } => {
                self.acts.push(Act::Probed { from: self.numbering.in_network(from), message });
            }
        }
    }

    fn hear_watch(&mut self) {
        let (hits, ran_unwatched) = self.watch.collect();
        for hit in hits {
            let name = if hit.effect == Effect::Write { "store" } else { "load" };
            let deed = Deed {
                name: name.into(),
                site: self.surroundings.site_of(&hit.stack, &hit.script),
            };
            let runs = Runs::from_iter([hit.bytes]);
            if hit.effect != Effect::Glance {
                let by = buffers::By::Program { least: hit.reader.least };
                self.check_uses(&runs, hit.effect == Effect::Write, by, &deed);
            }
            self.touch_windows(&runs, hit.effect, hit.reader, deed);
        }
        self.acts.extend(ran_unwatched.then_some(Act::RanUnwatched));
    }

    fn touch_windows(&mut self, runs: &Runs, effect: Effect, reader: Reader, deed: Deed) {
        let places = self.windows.places(runs, effect, &deed);
        if !places.is_empty() {
            self.acts.push(Act::Touches(Box::new(Touch { places, effect, reader, deed })));
        }
    }
}
