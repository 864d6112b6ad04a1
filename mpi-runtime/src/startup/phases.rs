//! The phases of start-up, and the words for a failure in one.

use std::cell::Cell;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fabric_trait::Rank;
use mpi_core::report::{Inert, Report, Verdict};

use super::card::{Build, CardError};
use crate::pmi::{LauncherError, LauncherFault};
use crate::uplink::{Uplink, print};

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
    fn name(self) -> &'static str {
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
    current: Cell<Phase>,
    /// When start-up began, if it is to be narrated.
    narrated_from: Option<Instant>,
}

impl<'a> Phases<'a> {
    pub fn begin(uplink: &'a Arc<Uplink>, verbose: bool) -> Self {
        let narrated_from = verbose.then(Instant::now);
        let phases = Self { uplink, current: Cell::new(Phase::Launcher), narrated_from };
        phases.enter(Phase::Launcher);
        phases
    }

    pub fn enter(&self, phase: Phase) {
        self.current.set(phase);
        self.narrate(|| format!("phase {}", phase.name()));
    }

    pub fn narrate(&self, line: impl FnOnce() -> String) {
        if let Some(began) = self.narrated_from {
            let line = format!("{}: {} at {:.1?}", self.uplink.who(), line(), began.elapsed());
            print(&format_args!("keel: {}", Inert(&line)));
        }
    }

    /// The report for a phase that has outlasted `deadline`.
    pub fn overdue(&self, deadline: Duration) -> Report {
        let (who, phase) = (self.uplink.who(), self.current.get().name());
        let deadline = humantime::format_duration(deadline);
        let summary = format!("{who} has waited {deadline} in start-up phase `{phase}`");
        Report::new(Verdict::Unreachable, summary)
            .advice("If the job is only slow to start, raise KEEL_STARTUP_DEADLINE.")
    }

    /// Runs `work`, which may hang in the kernel, while another thread keeps the deadline.
    pub fn within<T>(
        &self,
        deadline: Duration,
        work: impl FnOnce() -> Result<T, Report>,
    ) -> Result<T, Report> {
        let (uplink, (working, ended)) = (self.uplink.clone(), mpsc::channel::<()>());
        let report = self.overdue(deadline);
        let watch = move || {
            if ended.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout) {
                let cause =
                    "a call into the kernel or a driver has not returned; see `dmesg` there";
                uplink.fail(&report.evidence(cause));
            }
        };
        let watcher = crate::unsignalled::spawn("keel-deadline", watch);
        let watcher =
            watcher.map_err(|error| self.failed(format!("starting a thread: {error}")))?;
        let outcome = work();
        drop(working);
        let _ = watcher.join();
        outcome
    }

    pub fn launcher_failed(&self, error: LauncherError) -> Report {
        let LauncherFault::Silent(deadline) = error.fault else {
            return self.failed(error);
        };
        let report =
            self.overdue(deadline).evidence(format!("pending PMI command: {}", error.command));
        if error.command != "barrier_in" {
            return report.evidence("the launcher does not answer");
        }
        report.evidence(format!(
            "not all {} ranks have come this far; those that print no such report are missing",
            self.uplink.size
        ))
    }

    pub fn card_failed(&self, of: Rank, error: CardError) -> Report {
        let theirs = match error {
            CardError::Launcher(error) => return self.launcher_failed(error),
            CardError::Foreign(build) => build,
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
        let (who, phase, cause) = (self.uplink.who(), self.current.get().name(), cause.to_string());
        // Fabrics give their causes as text.
        if cause.contains(&std::io::Error::from_raw_os_error(libc::EMFILE).to_string()) {
            return crate::descriptors::exhausted(&who).evidence(cause);
        }
        let summary = format!("{who} failed in start-up phase `{phase}`");
        Report::new(Verdict::Misconfigured, summary).evidence(cause)
    }
}
