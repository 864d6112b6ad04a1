//! Deadlines, signals, and the ways in which a job ends.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use mpi_core::report::Report;
use signal_hook::consts::{SIGCONT, SIGPIPE, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};

use super::console::Print;
use super::rank_table::Stage;
use super::{Route, Supervisor, reports};
use crate::launch::protocol::{BEATS, Directive, Exit, GRACE};

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    /// A rank has said that the job must end, and its status or a better reason may follow.
    Accused,
    /// The time is up, and the ranks are being asked what they wait for.
    TimedOut,
    /// The ranks have been passed a signal, and may clean up.
    Interrupted {
        signal: i32,
        since: Instant,
    },
    /// The agents have been told to leave.
    Closing,
    Flushing,
    Over,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Beat,
    Launch,
    Barrier,
    Timeout,
    Status,
    Accusation,
    Grace,
    Hangup,
}

impl Timer {
    pub const HEARING: Duration = Duration::from_millis(250);
    const STATUS: Duration = Duration::from_secs(8);
    /// For a remote agent to confirm that its ranks are dead.
    const HANGUP: Duration = Duration::from_secs(3);
}

pub struct Failure {
    pub report: Report,
    pub status: Option<u8>,
}

impl Supervisor {
    pub(super) fn start_timers(&mut self) {
        self.set_timer(Timer::Beat, self.plan.silence / BEATS);
        self.begin_wait(Timer::Launch);
        let left = self.options.timeout.map(|limit| self.options.universe.time_left(limit));
        // The first job speaks first, since its report also shows the jobs that it waits for.
        let lag = self.options.origin.as_ref().map_or(Duration::ZERO, |_| 2 * Timer::HEARING);
        left.inspect(|left| self.set_timer(Timer::Timeout, left.saturating_add(lag)));
    }

    /// Never puts off a timer that is running.
    pub(super) fn set_timer(&mut self, timer: Timer, after: Duration) {
        if let Some(time) = self.clock.read().checked_add(after) {
            self.timers.entry(timer).and_modify(|set| *set = time.min(*set)).or_insert(time);
        }
    }

    pub(super) fn on_timer(&mut self, timer: Timer) {
        match (timer, self.phase) {
            (Timer::Beat, _) => self.beat(),
            (Timer::Launch | Timer::Barrier, Phase::Running) => self.look_at_wait(timer),
            (Timer::Timeout, Phase::Running) => {
                self.phase = Phase::TimedOut;
                self.ask_for_status();
            }
            (Timer::Status, _) => self.on_status(Vec::new()),
            (Timer::Accusation, Phase::Accused) => self.kill(),
            (Timer::Grace, Phase::Interrupted { signal, .. }) => {
                self.fail(reports::interrupted(signal), Exit::Signal(signal).status());
            }
            (Timer::Hangup, _) => {
                self.hang_up(|this, index| this.connections[index].route != Route::Direct)
            }
            _ => {}
        }
    }

    /// Asks through a host that has a rank inside MPI, if there is one.
    pub(super) fn ask_for_status(&mut self) {
        let mut ranks = self.rank_table.ranks.iter().zip(&self.plan.host_of_rank);
        // A job of one needs no barrier.
        let inside = if ranks.len() == 1 { Stage::Initializing } else { Stage::PastBarrier };
        let asked = ranks.find(|(entry, _)| entry.stage == inside && entry.exit.is_none());
        let Some((_, &host)) = asked else { return self.on_status(Vec::new()) };
        self.direct(host, &Directive::Status { host });
        self.set_timer(Timer::Status, Timer::STATUS);
    }

    pub(super) fn on_status(&mut self, mut lines: Vec<String>) {
        if lines.is_empty() {
            lines = reports::stages(&self.plan, &self.rank_table);
        }
        self.timers.remove(&Timer::Status);
        self.inquirers.drain(..).for_each(|inquirer| drop(inquirer.send(lines.clone())));
        if let Some(limit) = self.options.timeout.filter(|_| self.phase == Phase::TimedOut) {
            let report = reports::timed_out(limit, lines);
            if self.rank_table.living == 0 {
                return self.fail(report, TIMED_OUT);
            }
            self.failure = Some(Failure { report, status: Some(TIMED_OUT) });
            self.interrupt(SIGTERM);
        }
    }

    pub(super) fn on_signal(&mut self, signal: i32) {
        match (signal, self.phase) {
            (SIGUSR1 | SIGUSR2, _) => self.broadcast(&Directive::Signal(signal)),
            (SIGTSTP, _) => self.suspend(),
            (_, Phase::Running) => self.interrupt(signal),
            // `timeout` signals its child and then its group, which is not a second Ctrl-C.
            (_, Phase::Interrupted { since, .. })
                if since.elapsed() < Duration::from_millis(500) => {}
            (_, Phase::Flushing) => {
                let status = Some(Exit::Signal(signal).status());
                self.failure
                    .get_or_insert(Failure { report: reports::interrupted(signal), status });
                self.phase = Phase::Over;
            }
            _ => self.fail(reports::interrupted(signal), Exit::Signal(signal).status()),
        }
    }

    /// One rank's end does not cut the others' time short: they may be writing a checkpoint.
    fn interrupt(&mut self, signal: i32) {
        self.phase = Phase::Interrupted { signal, since: Instant::now() };
        self.broadcast(&Directive::Signal(signal));
        let has_launched = self.hosts.iter().all(|host| host.greeted);
        self.set_timer(Timer::Grace, if has_launched { GRACE } else { Duration::ZERO });
    }

    pub(super) fn on_interrupted_exit(&mut self, signal: i32, status: u8) {
        self.failure
            .get_or_insert(Failure { report: reports::interrupted(signal), status: Some(status) });
    }

    /// Ctrl-Z stops the whole job, and its deadlines with it.
    fn suspend(&mut self) {
        self.broadcast(&Directive::Suspend);
        // Lets the writing threads send the order before they stop too.
        thread::sleep(Duration::from_millis(200));
        match self.options.origin {
            None => signal_hook::low_level::raise(SIGSTOP).expect("the signal exists"),
            // The first job's supervisor stops the process meanwhile.
            Some(_) => thread::sleep(Duration::from_millis(200)),
        }
        self.broadcast(&Directive::Signal(SIGCONT));
    }

    pub(super) fn on_print_error(&mut self, error: &io::Error) {
        // As after `| head`.
        let is_closed = error.kind() == io::ErrorKind::BrokenPipe;
        self.fail(
            reports::unprintable(error),
            if is_closed { Exit::Signal(SIGPIPE).status() } else { 1 },
        );
    }

    /// Ends the job now. The first reason stands, except a mere exit status while the job ran on.
    pub(super) fn fail(&mut self, report: Report, status: u8) {
        let is_ending = matches!(self.phase, Phase::Closing | Phase::Flushing | Phase::Over);
        if is_ending && self.failure.is_some() {
            return;
        }
        if self.failure.is_none() || matches!(self.phase, Phase::Running | Phase::TimedOut) {
            self.failure = Some(Failure { report, status: Some(status) });
        }
        self.kill();
    }

    pub(super) fn kill(&mut self) {
        self.close(&Directive::Kill);
        self.hang_up(|this, index| {
            this.connections[index].route != Route::Direct && !this.is_greeted(index)
        });
        self.set_timer(Timer::Hangup, Timer::HANGUP);
    }

    fn close(&mut self, directive: &Directive) {
        self.phase = Phase::Closing;
        self.broadcast(directive);
        let Some(Failure { report, status }) = &mut self.failure else { return };
        if let Some(origin) = &self.options.origin {
            // Its parent is told, in an error that the program may handle.
            if self.rank_table.ranks.iter().any(|entry| entry.stage < Stage::Initializing) {
                return;
            }
            report.evidence.push(origin.clone());
        }
        let (failure, is_fatal) =
            ((&*report, status.unwrap_or(1)), matches!(directive, Directive::Kill));
        if self.options.universe.fail(&self.plan.job, failure, is_fatal) {
            let words = report.to_string();
            self.print(Print::Words(words));
        }
    }

    pub(super) fn hang_up(&mut self, chosen: impl Fn(&Self, usize) -> bool) {
        for index in 0..self.connections.len() {
            if chosen(self, index) {
                self.connections[index].close(Duration::ZERO);
            }
        }
    }

    /// Takes the steps that wait on no single input.
    pub(super) fn advance(&mut self) {
        match self.phase {
            Phase::Closing if self.connections.iter().all(|connection| !connection.is_open()) => {
                self.phase = Phase::Flushing;
                self.owed_flushes += 1;
                self.print(Print::Flush);
            }
            Phase::Closing | Phase::Flushing | Phase::Over => {}
            Phase::TimedOut if self.rank_table.living == 0 => self.on_status(Vec::new()),
            _ if self.rank_table.living == 0 => self.close(&Directive::Finish),
            _ => {}
        }
    }
}
