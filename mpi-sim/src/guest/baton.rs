//! Shares a rank's turns among its threads. Only the one with the baton gets into MPI, and it
//! keeps the baton outside, until it next pauses.
//!
//! If it stays outside, as when it waits for a lock, a file or another thread, the *usher* thread
//! takes the baton from it. Real time then has a say in the run, which is marked inexact.

use super::Guest;
use super::tasks::{self, State, Task};
use crate::rank::turn::Pause;
use crate::rank::{Seat, Station};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::time::ClockId;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::time::Duration;

const USHER: &str = "keel-usher";
/// Holds the baton while the rank has no turn, or the usher deals it.
const NOBODY: Task = 0;
/// How often the usher looks, without and with several threads that use MPI.
const LOOK_EVERY: Duration = Duration::from_millis(50);
const LOOK_EVERY_WITH_THREADS: Duration = Duration::from_micros(50);
/// How long a rank may sleep outside MPI, or compute there, before it loses its turn. A loaded
/// machine brings it no nearer to either.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
const LONGEST_COMPUTATION: Duration = Duration::from_secs(20);
/// How long a thread may compute while another of its rank waits for the baton.
const LONGEST_COMPUTATION_WITH_THREADS: Duration = Duration::from_millis(200);
/// How many looks a turn's end waits for the other threads to come to MPI or fall asleep.
const LOOKS_TO_SETTLE: u32 = 40;
/// While threads are outside, turns come at virtual times that keep doubling. In the end this
/// much real time stands for each.
const WAIT_FOR_OUTSIDERS: Duration = Duration::from_millis(1);
const VIRTUAL_WAITS: (u64, u64) = (10_000, 20_000_000);

pub(super) struct Table {
    holder: Task,
    /// The threads that wait for the baton, in the order of their creation.
    parked: BTreeMap<Task, Pause>,
    /// Those that have yet to get it in this turn.
    round: VecDeque<Task>,
    /// Counts the calls and pauses of whoever holds it.
    activity: u64,
    /// The first thread to use MPI, until there is a second.
    only_thread: Option<Task>,
    usher: Option<Task>,
    virtual_wait: u64,
    has_left: bool,
}

impl Table {
    pub fn new() -> Self {
        Self {
            holder: tasks::me(),
            parked: BTreeMap::new(),
            round: VecDeque::new(),
            activity: 0,
            only_thread: Some(tasks::me()),
            usher: None,
            virtual_wait: VIRTUAL_WAITS.0,
            has_left: false,
        }
    }

    /// The states of the program's threads that are outside MPI.
    fn outsiders(&self) -> impl Iterator<Item = State> {
        let is_outside = |task: &Task| {
            *task != tasks::me() && Some(*task) != self.usher && !self.parked.contains_key(task)
        };
        tasks::list("task").into_iter().filter(is_outside).map(tasks::state)
    }
}

type Held<'a> = MutexGuard<'a, Table>;

fn wait_at_most<'a>(signal: &Condvar, table: Held<'a>, time: Duration) -> Held<'a> {
    signal.wait_timeout(table, time).unwrap_or_else(PoisonError::into_inner).0
}

impl Guest {
    fn table(&self) -> Held<'_> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once the calling thread has the baton. With a `pause` it first gives it up.
    fn take_baton(&self, pause: Option<Pause>) {
        let (mut table, me) = (self.table(), tasks::me());
        let holds = table.holder == me;
        table.activity += holds as u64;
        if table.has_left || holds && pause.is_none() {
            return;
        }
        table.parked.insert(me, pause.unwrap_or(Pause::Computes { until: 0 }));
        if holds {
            table = self.deal(table);
        } else {
            table.only_thread.take_if(|only| *only != me);
            table.virtual_wait = VIRTUAL_WAITS.0;
            self.arrived.notify_all();
        }
        drop(self.passed.wait_while(table, |table| table.holder != me && !table.has_left));
    }

    /// Hands the baton on, through as many turns of the rank as it takes for a thread to want it.
    fn deal<'a>(&'a self, mut table: Held<'a>) -> Held<'a> {
        table.holder = NOBODY;
        let mut helped = Pause::Listens { until: 0 };
        loop {
            if let Some(next) = table.round.pop_front() {
                table.parked.remove(&next);
                table.holder = next;
                if next != tasks::me() {
                    self.passed.notify_all();
                }
                if !table.parked.is_empty() {
                    self.arrived.notify_all();
                }
                return table;
            }
            let pause;
            (table, pause) = self.pause_of_all(table, helped);
            drop(table);
            self.await_turn(pause);
            table = self.table();
            let now = self.station.now();
            let mut round = std::mem::take(&mut table.round);
            round.extend(table.parked.iter().filter(|it| it.1.is_over(now)).map(|it| it.0));
            match round.len() {
                0 => {
                    drop(table);
                    helped = Station::help(self.process());
                    table = self.table();
                }
                threads => round.rotate_left(self.station.first_thread(threads)),
            }
            table.round = round;
        }
    }

    /// `helped` is how the helper thread would pause.
    fn pause_of_all<'a>(&'a self, mut table: Held<'a>, helped: Pause) -> (Held<'a>, Pause) {
        // A lone thread in MPI need not look for others until its rank has long been waiting.
        let is_shared = table.only_thread.is_none();
        let mut liveliest = State::Dormant;
        if is_shared || self.thread_multiple && self.station.is_waiting_long() {
            for _ in 0..LOOKS_TO_SETTLE {
                liveliest = table.outsiders().min().unwrap_or(State::Dormant);
                if liveliest != State::Running {
                    break;
                }
                table = wait_at_most(&self.arrived, table, LOOK_EVERY_WITH_THREADS);
            }
        }
        let together = |table: &Table| table.parked.values().copied().reduce(Pause::with);
        if liveliest == State::Dormant
            && let Some(pause) = together(&table)
        {
            return (table, pause);
        }
        let until = self.station.now() + table.virtual_wait;
        table.virtual_wait = (table.virtual_wait * 2).min(VIRTUAL_WAITS.1);
        let pause =
            |table: &Table| together(table).unwrap_or(helped).with(Pause::Listens { until });
        if table.virtual_wait == VIRTUAL_WAITS.1 && pause(&table) == (Pause::Listens { until }) {
            table = wait_at_most(&self.arrived, table, WAIT_FOR_OUTSIDERS);
        }
        self.station.note(|done| (done.is_outside, done.inexact) = (true, true));
        let pause = pause(&table);
        (table, pause)
    }

    pub(super) fn spawn_usher(self: &Arc<Self>) -> io::Result<()> {
        let guest = self.clone();
        // The thread inherits the mask, so there is no moment at which it could take a signal.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread =
            std::thread::Builder::new().name(USHER.to_owned()).spawn(move || guest.usher());
        mask.thread_set_mask()?;
        thread.map(drop)
    }

    fn usher(&self) {
        let computed =
            || ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(Duration::ZERO, Into::into);
        let mut table = self.table();
        table.usher = Some(tasks::me());
        self.passed.notify_all();
        let (mut seen, mut slept, mut computed_before) = (None, Duration::ZERO, Duration::ZERO);
        while !table.has_left {
            let is_wanted = table.holder != NOBODY && !table.parked.is_empty();
            let interval = if is_wanted { LOOK_EVERY_WITH_THREADS } else { LOOK_EVERY };
            table = wait_at_most(&self.arrived, table, interval);
            let (holder, activity) = (table.holder, table.activity);
            let is_shared = table.only_thread.is_none();
            let is_new = seen.replace((holder, activity)) != Some((holder, activity));
            if is_new {
                (slept, computed_before) = (Duration::ZERO, computed());
            }
            if holder == NOBODY || is_new && table.parked.is_empty() {
                continue;
            }
            // It may be waiting for the table.
            drop(table);
            let is_asleep = tasks::state(holder) != State::Running;
            table = self.table();
            slept += if is_asleep { interval } else { Duration::ZERO };
            let has_overstayed = match is_shared {
                true => {
                    is_asleep || computed() - computed_before > LONGEST_COMPUTATION_WITH_THREADS
                }
                false => {
                    slept > LONGEST_SLEEP || computed() - computed_before > LONGEST_COMPUTATION
                }
            };
            if has_overstayed && seen == Some((table.holder, table.activity)) && !table.has_left {
                self.station.note(|done| done.inexact = true);
                table = self.deal(table);
                seen = None;
            }
        }
    }
}

impl Seat for Guest {
    fn arrive(&self) {
        self.take_baton(None);
    }

    fn pause(&self, pause: Pause) {
        // No turn will come after the rank has left, nor to a child that it forked.
        if let Pause::Fails { status } = pause
            && (self.table().has_left || self.is_forked())
        {
            super::exit(status.max(1).into());
        }
        self.take_baton(Some(pause));
    }

    fn leave(&self) {
        self.take_baton(None);
        self.table().has_left = true;
        self.await_turn(Pause::Finalized);
        self.passed.notify_all();
    }

    fn threads(&self) -> Option<u32> {
        if !self.thread_multiple {
            return Some(1);
        }
        let table = self.passed.wait_while(self.table(), |it| it.usher.is_none()).ok()?;
        let outside = table.outsiders().filter(|state| *state != State::Dormant).count();
        let is_extra = table.holder == tasks::me();
        Some((table.parked.len() + outside + is_extra as usize) as u32)
    }

    fn is_forked(&self) -> bool {
        std::process::id() != self.pid
    }
}
