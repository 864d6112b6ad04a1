//! Shares a rank's turns among its threads. Only the one with the baton gets into MPI, and it
//! keeps the baton outside, until it next pauses.

use super::Guest;
use super::tasks::{self, Task};
use crate::rank::turn::Pause;
use crate::rank::{Seat, Station};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Condvar, MutexGuard, PoisonError};
use std::time::Duration;

/// Holds the baton while the rank has no turn, or the usher deals it.
pub(super) const NOBODY: Task = 0;
/// How often threads outside MPI are looked at while another waits for them.
pub(super) const LOOK_EVERY_WITH_THREADS: Duration = Duration::from_micros(50);
/// How many looks a turn's end waits for the other threads to come to MPI or fall asleep.
const LOOKS_TO_SETTLE: u32 = 40;
/// While threads are outside, turns come at virtual times that keep doubling. In the end this
/// much real time stands for each.
const WAIT_FOR_OUTSIDERS: Duration = Duration::from_millis(1);
const VIRTUAL_WAITS: (u64, u64) = (10_000, 20_000_000);
/// After so much virtual time without progress, threads that sleep outside MPI are looked for. For
/// a lone thread it is longer than faults last, so that idle thread pools leave a run exact.
const LONG_WAIT: u64 = 60_000_000_000;
const LONG_WAIT_WITH_THREADS: u64 = 50_000_000;
/// The helper stands in for several threads until traffic stops for this long, or for these turns.
const LULL: u64 = 1_000_000;
const MOST_TURNS_OF_HELP: u32 = 1024;
const AT_ONCE: Pause = Pause::Listens { until: 0 };

pub(super) struct Table {
    pub holder: Task,
    /// The holder has been dealt the baton, and has yet to wake. It is no longer among the parked.
    pub is_waking: bool,
    /// The threads that wait for the baton, in the order of their creation.
    pub parked: BTreeMap<Task, Pause>,
    /// Those that have yet to get it in this turn.
    round: VecDeque<Task>,
    /// Counts the calls and pauses of whoever holds it.
    pub activity: u64,
    /// The first thread to use MPI, until there is a second.
    pub only_thread: Option<Task>,
    pub usher: Option<Task>,
    virtual_wait: u64,
    pub has_left: bool,
}

impl Table {
    pub fn new() -> Self {
        Self {
            holder: tasks::me(),
            is_waking: false,
            parked: BTreeMap::new(),
            round: VecDeque::new(),
            activity: 0,
            only_thread: Some(tasks::me()),
            usher: None,
            virtual_wait: VIRTUAL_WAITS.0,
            has_left: false,
        }
    }

    /// The program's threads that are outside MPI.
    fn outsiders(&self) -> impl Iterator<Item = Task> {
        let is_outside = |task: &Task| {
            *task != tasks::me() && Some(*task) != self.usher && !self.parked.contains_key(task)
        };
        tasks::list("task").into_iter().filter(is_outside)
    }
}

pub(super) type Held<'a> = MutexGuard<'a, Table>;

pub(super) fn wait_at_most<'a>(signal: &Condvar, table: Held<'a>, time: Duration) -> Held<'a> {
    signal.wait_timeout(table, time).unwrap_or_else(PoisonError::into_inner).0
}

impl Guest {
    pub(super) fn table(&self) -> Held<'_> {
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
        let pause = pause.unwrap_or(Pause::Computes { until: 0 });
        if holds && table.only_thread == Some(me) && !self.thread_multiple {
            // Most ranks have one thread, which takes the next turn with no dealing.
            table.holder = NOBODY;
            drop(table);
            self.await_turn(pause);
            table = self.table();
            if table.parked.is_empty() && pause.is_over(self.station.now()) {
                table.holder = me;
                return;
            }
            table.parked.insert(me, pause);
            let (table_after, helped) = self.begin_round(table, AT_ONCE);
            table = self.deal_after(table_after, helped);
        } else if holds {
            table.parked.insert(me, pause);
            table = self.deal(table);
        } else {
            table.parked.insert(me, pause);
            if table.only_thread.take_if(|only| *only != me).is_some() {
                self.station.end_turn_at_each_poll();
            }
            table.virtual_wait = VIRTUAL_WAITS.0;
            self.arrived.notify_all();
        }
        let woken = self.passed.wait_while(table, |table| table.holder != me && !table.has_left);
        woken.unwrap_or_else(PoisonError::into_inner).is_waking = false;
    }

    /// Hands the baton on, through as many turns of the rank as it takes for a thread to want it.
    pub(super) fn deal<'a>(&'a self, mut table: Held<'a>) -> Held<'a> {
        table.holder = NOBODY;
        self.deal_after(table, AT_ONCE)
    }

    /// `helped` is how the helper thread would pause.
    fn deal_after<'a>(&'a self, mut table: Held<'a>, mut helped: Pause) -> Held<'a> {
        loop {
            if let Some(next) = table.round.pop_front() {
                table.parked.remove(&next);
                (table.holder, table.is_waking) = (next, true);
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
            let is_shared = table.only_thread.is_none();
            drop(table);
            self.await_turn(pause);
            if is_shared {
                self.help_while_busy();
            }
            (table, helped) = self.begin_round(self.table(), helped);
        }
    }

    /// Lines up the threads that take part in a new turn. If none does, the helper takes it.
    fn begin_round<'a>(&'a self, mut table: Held<'a>, mut helped: Pause) -> (Held<'a>, Pause) {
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
        (table, helped)
    }

    /// A change of threads costs many times a turn, so a large message moves without any.
    fn help_while_busy(&self) {
        let help = || Station::help(self.process());
        for _ in 0..MOST_TURNS_OF_HELP {
            let mut pause = help();
            if pause != AT_ONCE {
                return;
            }
            while pause == AT_ONCE {
                pause = help();
            }
            self.await_turn(pause.with(Pause::Listens { until: self.station.now() + LULL }));
        }
    }

    fn pause_of_all<'a>(&'a self, mut table: Held<'a>, helped: Pause) -> (Held<'a>, Pause) {
        let is_shared = table.only_thread.is_none();
        let mut has_outsiders = false;
        for _ in 0..if is_shared { LOOKS_TO_SETTLE } else { 0 } {
            has_outsiders = table.outsiders().any(tasks::is_running);
            if !has_outsiders {
                break;
            }
            table = wait_at_most(&self.arrived, table, LOOK_EVERY_WITH_THREADS);
        }
        let long_wait = if is_shared { LONG_WAIT_WITH_THREADS } else { LONG_WAIT };
        if (is_shared || self.thread_multiple) && self.station.time_without_progress() > long_wait {
            has_outsiders = has_outsiders || !table.outsiders().all(tasks::is_dormant);
        }
        let together = |table: &Table| table.parked.values().copied().reduce(Pause::with);
        if !has_outsiders && let Some(pause) = together(&table) {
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
        let outside = table.outsiders().filter(|task| !tasks::is_dormant(*task)).count();
        let is_extra = table.holder == tasks::me();
        Some((table.parked.len() + outside + is_extra as usize) as u32)
    }

    fn is_forked(&self) -> bool {
        std::process::id() != self.pid
    }
}
