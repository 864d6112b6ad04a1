//! One rank's part in a rerun: the faults of the rank itself, and reporting what has happened.

use super::Mark;
use crate::schedule::Chooser;
use crate::{Decision, Schedule};
use fabric_trait::Rank;
use fabric_trait::fault::{Effect, Fault, Origin, Witness};
use mpi_core::{Answer, Choice, Config, ControlMessage, Event};
use mpi_runtime::{Host, Inbound};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// For a mark to reach the launcher before the rank that sent it is killed.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// Well short of the wait after which a deadlock can be proved.
const LONG_HOLD: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Monitor {
    pub host: Arc<dyn Host>,
    path_deadline: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each rank's fabrics all set off the same faults, and each must happen once.
    begun: BTreeSet<usize>,
    told: BTreeSet<Mark>,
    /// Faults of the rank and its control channel, each with its end.
    pub lasting: Vec<(usize, Effect, u64)>,
    pub unsent: Vec<(Rank, ControlMessage)>,
    pub unread: VecDeque<Inbound>,
    /// When the kernel would give up on a peer, had this host really been cut off.
    pub loses: Option<(u64, Rank)>,
    plan: Vec<Fault>,
    /// The forced matches whose calls wait, each with the time at which it is told.
    holds: BTreeMap<usize, u64>,
}

impl Monitor {
    pub fn new(host: Box<dyn Host>, config: &Config, plan: &[Fault]) -> Self {
        let state = Arc::new(Mutex::new(State { plan: plan.into(), ..State::default() }));
        Self { host: host.into(), path_deadline: config.path_deadline, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tell(&self, mark: Mark) {
        if self.state().told.insert(mark) {
            self.host.report(&mark.report());
        }
    }

    /// Only those that last are told, since a job may have millions.
    pub fn tell_long_holds(&self) {
        let now = self.host.now().0;
        let is_long = |(&at, &due): (&usize, &u64)| (due <= now).then_some(at);
        let long: Vec<_> = self.state().holds.iter().filter_map(is_long).collect();
        long.into_iter().for_each(|at| self.tell(Mark::Held(at)));
    }

    fn hold(&self, at: usize) {
        let due = self.host.now().0 + LONG_HOLD.as_nanos() as u64;
        self.state().holds.entry(at).or_insert(due);
    }

    fn release(&self, at: usize) {
        let due = self.state().holds.remove(&at);
        if due.is_some_and(|due| due <= self.host.now().0) {
            self.tell(Mark::Released(at));
        }
    }
}

impl Witness for Monitor {
    fn now(&self) -> u64 {
        self.host.now().0
    }

    fn fired(&mut self, fault: usize, origin: Origin) {
        self.tell(Mark::Fired(fault, origin));
    }

    fn set_off(&mut self, fault: usize, effect: Effect) {
        if !self.state().begun.insert(fault) {
            return;
        }
        let now = self.now();
        let until = effect.span().map_or(now, |span| span.end(now));
        match effect {
            Effect::DeadRank => {
                self.fired(fault, Origin::Emulated);
                thread::sleep(LAST_WORDS);
                let _ = nix::sys::signal::raise(nix::sys::signal::SIGKILL);
            }
            // The engine's lock is held, so the progress thread cannot move messages either.
            Effect::PausedRank { .. } => {
                self.fired(fault, Origin::Emulated);
                thread::sleep(Duration::from_nanos(until - now));
            }
            Effect::DeadHost | Effect::PulledCable { .. } => {
                self.fired(fault, Origin::Emulated);
                let (mut state, deadline) =
                    (self.state(), now + self.path_deadline.as_nanos() as u64);
                state.lasting.push((fault, effect, until));
                if until > deadline {
                    state.loses = Some((deadline, state.plan[fault].to));
                }
            }
            _ => self.state().lasting.push((fault, effect, until)),
        }
    }
}

/// Forces a schedule's choices and matches, and marks the choices that came up.
pub struct Forcer {
    inner: Chooser,
    places: FxHashMap<Decision, usize>,
    matches: FxHashMap<Decision, usize>,
    /// For each wait for any request that is still to come, its index and its place in `matches`.
    /// Files of Keel 0.5 and before name their waits so.
    picks: VecDeque<(u32, usize)>,
    /// The places in `matches` that the present call is held to.
    held: Vec<usize>,
    /// The thread that tests, and whether another has: then their order is not the saved one.
    tester: Option<ThreadId>,
    has_other_testers: bool,
    steers: bool,
    monitor: Monitor,
}

impl Forcer {
    pub fn new(schedule: &Schedule, rank: Rank, monitor: Monitor) -> Self {
        let forced = schedule.choices.iter().chain(&schedule.matches);
        let choices = schedule.choices.iter().enumerate();
        let own = choices.filter(|(_, it)| it.rank == rank || it.choice.is_for_all());
        let matches = schedule.matches.iter().enumerate().filter(|(_, it)| it.rank == rank);
        let picks = matches.clone().filter_map(|(at, forced)| match forced.choice {
            Decision::Any { index, .. } => Some((index, at)),
            _ => None,
        });
        Self {
            picks: picks.collect(),
            matches: matches.map(|(at, forced)| (forced.choice, at)).collect(),
            inner: Chooser::new(rank, forced, schedule.steering),
            places: own.map(|(at, forced)| (forced.choice, at)).collect(),
            steers: schedule.steers() || !schedule.matches.is_empty(),
            held: Vec::new(),
            tester: None,
            has_other_testers: false,
            monitor,
        }
    }
}

impl mpi_core::Schedule for Forcer {
    fn choose(&mut self, choice: Choice<'_>) -> Option<u32> {
        match (choice, self.picks.front()) {
            (Choice::Awaited, Some(&(index, at))) => {
                self.monitor.hold(at);
                return Some(index);
            }
            (Choice::Any { .. }, Some(&(_, at))) => {
                self.picks.pop_front();
                self.monitor.release(at);
            }
            (Choice::Test, _) => {
                let thread = thread::current().id();
                self.has_other_testers |= *self.tester.get_or_insert(thread) != thread;
                if self.has_other_testers {
                    return None;
                }
            }
            _ => {}
        }
        let answer = self.inner.choose(choice)?;
        let decision = match choice {
            Choice::Source { number, .. } => Decision::wildcard(number, answer),
            Choice::Buffer { to, message, .. } => Decision::Unbuffered { to, message },
            Choice::Synchronise { context, number } => Decision::Synchronised { context, number },
            Choice::Write => self.inner.last_write(answer),
            Choice::Test | Choice::Returned { .. } => {
                let at = self.inner.held().and_then(|held| self.matches.get(&held));
                self.held.extend(at.inspect(|&&at| self.monitor.hold(at)));
                return Some(answer);
            }
            _ => return Some(answer),
        };
        self.matches.get(&decision).inspect(|&&at| self.monitor.hold(at));
        self.places.get(&decision).inspect(|&&at| self.monitor.tell(Mark::Forced(at)));
        Some(answer)
    }

    fn answered(&mut self, answer: Answer) {
        if let cancelled @ Decision::Cancelled { .. } = self.inner.note(answer) {
            self.held.extend(self.matches.get(&cancelled));
        }
        self.held.drain(..).for_each(|at| self.monitor.release(at));
    }

    fn steers(&self) -> bool {
        self.steers
    }

    fn observe(&mut self, event: &Event) {
        self.inner.observe(event);
        if let Event::WildcardMatched { number, source } | Event::WildcardProbed { number, source } =
            *event
            && let Some(&at) = self.matches.get(&Decision::Source { number, source })
        {
            self.monitor.release(at);
        }
    }
}
