//! The phases of start-up, and the words for a failure in one.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fabric_trait::Rank;
use mpi_core::report::{Inert, Report, Verdict};

use super::address::{AddressError, Build};
use super::waiting::Waiting;
use crate::pmi::{Answer, Launcher, LauncherError, LauncherFault, report_stalls};
use crate::uplink::{Uplink, print};
use crate::{AwakeClock, Settings, StallTimer};

/// Set in the ranks by a launcher that itself ends the job at `KEEL_STARTUP_DEADLINE`.
pub const LAUNCHER_KEEPS_DEADLINE: &str = "KEEL_INTERNAL_LAUNCHER_KEEPS_DEADLINE";

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Launcher,
    Placement,
    Fabrics,
    Exchange,
    Paths,
    Running,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Launcher => "launcher",
            Self::Placement => "placement",
            Self::Fabrics => "fabrics",
            Self::Exchange => "exchange",
            Self::Paths => "paths",
            Self::Running => "running",
        }
    }
}

pub(super) struct Phases<'a> {
    pub uplink: &'a Arc<Uplink>,
    waiting: RefCell<Waiting>,
    stall_warning: Duration,
    /// When start-up began, if it is to be narrated.
    narrated_from: Option<Instant>,
}

impl<'a> Phases<'a> {
    pub fn begin(uplink: &'a Arc<Uplink>, settings: &Settings) -> Self {
        let waiting = RefCell::new(Waiting::for_launcher(uplink, settings));
        let narrated_from = settings.verbose.then(Instant::now);
        let phases = Self { uplink, waiting, stall_warning: settings.stall_warning, narrated_from };
        phases.enter(Phase::Launcher);
        phases
    }

    /// Lets reports from the next phase on say which of this host's ranks are missing.
    pub fn set_host(&self, job: &str, neighbours: &[Rank]) {
        self.waiting.borrow_mut().host = Some(Arc::new((job.to_owned(), neighbours.to_vec())));
    }

    pub fn enter(&self, phase: Phase) {
        self.waiting.borrow_mut().phase = phase;
        let mut waiting = self.waiting.borrow().clone();
        // A launcher that keeps the deadline knows when it was itself suspended.
        waiting.deadline.take_if(|_| std::env::var_os(LAUNCHER_KEEPS_DEADLINE).is_some());
        let _ = self.uplink.ask(|launcher| {
            launcher.observe_with(match phase {
                Phase::Running => report_stalls(waiting.who),
                _ => waiting.observer(launcher.is_keel()),
            });
            Ok(())
        });
        self.narrate(|| format!("phase {}", phase.name()));
    }

    pub fn narrate(&self, line: impl FnOnce() -> String) {
        if let Some(began) = self.narrated_from {
            let line = format!("{}: {} at {:.1?}", self.uplink.who(), line(), began.elapsed());
            print(&format_args!("keel: {}", Inert(&line)));
        }
    }

    /// Runs `work`, which may hang in the kernel, while another thread reports a stall with
    /// `evidence`. At the deadline that thread hands `give_up` the report that ends the job.
    pub fn watch<T>(
        &self,
        evidence: String,
        give_up: impl FnOnce(Report) + Send + 'static,
        work: impl FnOnce() -> Result<T, Report>,
    ) -> Result<T, Report> {
        let (uplink, (working, ended)) = (self.uplink.clone(), mpsc::channel::<()>());
        let waiting = self.waiting.borrow().clone();
        let (mut clock, mut stall) = (AwakeClock::start(), StallTimer::new(self.stall_warning));
        let watch = move || {
            while ended.recv_timeout(AwakeClock::TICK) == Err(RecvTimeoutError::Timeout) {
                let waited = clock.read();
                if let Some(report) = waiting.overdue(waited) {
                    return give_up(report.evidence(evidence));
                }
                if let Some(waited) = stall.poll(waited) {
                    uplink.tell(&waiting.stalled(waited).evidence(evidence.clone()));
                }
            }
        };
        let watcher = crate::unsignalled::spawn("keel-startup", watch);
        let watcher =
            watcher.map_err(|error| self.failed(format!("starting a thread: {error}")))?;
        let outcome = work();
        drop(working);
        let _ = watcher.join();
        outcome
    }

    /// [`Phases::watch`] for work that only a driver can hold up.
    pub fn watch_driver<T>(&self, work: impl FnOnce() -> Result<T, Report>) -> Result<T, Report> {
        let cause = "a call into the kernel or a driver has not returned; see `dmesg` there";
        let uplink = self.uplink.clone();
        self.watch(cause.to_owned(), move |report| uplink.fail(&report), work)
    }

    /// As [`Uplink::ask`].
    pub fn ask<T: Default>(
        &self,
        question: impl FnOnce(&mut dyn Launcher) -> Answer<T>,
    ) -> Result<T, Report> {
        self.uplink.ask(question).map_err(|error| self.launcher_failed(error))
    }

    fn launcher_failed(&self, error: LauncherError) -> Report {
        match error.fault {
            LauncherFault::GivenUp(report) => *report,
            _ => self.failed(error),
        }
    }

    pub fn address_failed(&self, of: Rank, error: AddressError) -> Report {
        let theirs = match error {
            AddressError::Launcher(error) => return self.launcher_failed(error),
            AddressError::Foreign(build) => build,
        };
        let name = |build: Build| format!("Keel {}, protocol {}", build.version, build.protocol);
        let theirs = theirs.map_or("something else".to_owned(), name);
        Report::new(Verdict::Misconfigured, "the ranks do not all run the same Keel")
            .evidence(format!("{} runs {}", self.uplink.who(), name(Build::this())))
            .evidence(format!("rank {of} runs {theirs}"))
            .advice("Install the same version on every host; `keel doctor` compares them.")
    }

    /// The report for something that this host would not do.
    pub fn failed(&self, cause: impl Display) -> Report {
        let (who, cause) = (self.uplink.who(), cause.to_string());
        let phase = self.waiting.borrow().phase.name();
        // Fabrics give their causes as text.
        let is = |code| cause.contains(&std::io::Error::from_raw_os_error(code).to_string());
        if is(libc::EMFILE) {
            return crate::descriptors::exhausted(&who).evidence(cause);
        } else if is(libc::ENOMEM) {
            return crate::allocator::exhausted(&who).evidence(cause);
        } else if is(libc::EAGAIN) && cause.contains("thread") {
            return Report::new(Verdict::Exhausted, format!("{who} cannot start a thread"))
                .evidence(cause)
                .advice("Raise `ulimit -u`, the job's limit on tasks, or its memory.");
        }
        let summary = format!("{who} failed in start-up phase `{phase}`");
        Report::new(Verdict::Misconfigured, summary).evidence(cause)
    }
}
