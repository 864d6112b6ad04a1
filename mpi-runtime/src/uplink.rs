//! A rank's way to its launcher and its user: reports, and the end of the job.

use crate::tsan::{Mutex, MutexGuard};
use std::io::Write;
use std::os::fd::RawFd;
use std::time::Duration;

use fabric_trait::Rank;
use mpi_core::report::Report;

use crate::pmi::{Answer, Launcher};
use crate::{side_channel, streams};

/// Other launchers kill at once on an abort, and may lose what a rank has only just written.
const TIME_TO_FORWARD_OUTPUT: Duration = Duration::from_millis(100);

pub(crate) struct Uplink {
    pub rank: Rank,
    pub size: u32,
    pub host: String,
    /// `None` for a job of one that nothing launched, and after `MPI_Finalize`.
    launcher: Mutex<Option<Box<dyn Launcher>>>,
    process: u32,
}

impl Uplink {
    pub fn new(rank: Rank, size: u32, launcher: Option<Box<dyn Launcher>>) -> Self {
        let host = this_host();
        Self { rank, size, host, launcher: Mutex::new(launcher), process: std::process::id() }
    }

    /// "rank 3 on node1".
    pub fn who(&self) -> String {
        format!("rank {} on {}", self.rank, self.host)
    }

    /// Whether this is a child that the rank forked. It has no progress thread, shares the rank's
    /// sockets, and may have been born with a lock held, so it must leave the job alone.
    pub fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }

    fn lock(&self) -> MutexGuard<'_, Option<Box<dyn Launcher>>> {
        // If the launcher's socket has been closed, the rank ends here.
        fabric_trait::descriptor::are_intact();
        self.launcher.held()
    }

    /// Without a launcher, the answer is the default.
    pub fn ask<T: Default>(
        &self,
        question: impl FnOnce(&mut dyn Launcher) -> Answer<T>,
    ) -> Answer<T> {
        self.lock().as_mut().map_or_else(|| Ok(T::default()), |it| question(it.as_mut()))
    }

    /// Hangs up when the launcher dies.
    pub fn lifeline(&self) -> Option<RawFd> {
        self.lock().as_ref().map(|launcher| launcher.lifeline())
    }

    /// Whether a launcher still expects this process to finalize.
    pub fn is_in_a_job(&self) -> bool {
        !self.is_forked() && self.lock().is_some()
    }

    pub fn is_under_keel_run(&self) -> bool {
        self.lock().as_ref().is_some_and(|launcher| launcher.is_keel())
    }

    pub fn tell(&self, report: &Report) {
        if self.is_forked() || !self.lock().as_mut().is_some_and(|to| to.report(report)) {
            match report.verdict.ends_job() {
                true => side_channel::report_failure(report, 1),
                false => print(report),
            }
        }
    }

    /// Asks the launcher to end every rank.
    pub fn end_job(&self, status: i32) {
        streams::flush();
        if !self.is_forked()
            && let Some(launcher) = self.lock().as_mut()
        {
            if !launcher.is_keel() {
                std::thread::sleep(TIME_TO_FORWARD_OUTPUT);
            }
            launcher.abort(status);
        }
    }

    /// Ends the job and this process.
    pub fn abort(&self, status: i32) -> ! {
        // Only eight bits of a status survive, and a failure must not turn into a success.
        let status = if status != 0 && status & 0xff == 0 { 1 } else { status };
        self.end_job(status);
        exit_now(status)
    }

    pub fn fail(&self, report: &Report) -> ! {
        streams::flush();
        self.tell(report);
        self.abort(1)
    }

    pub fn finalize(&self) {
        let launcher = self.lock().take();
        crate::descriptor_guard::release();
        if let Some(mut launcher) = launcher {
            // The job is complete, so a launcher that has gone costs nothing now.
            let _ = launcher.finalize();
        }
    }
}

/// Writes to standard error in one piece, so that ranks' lines do not mix.
pub(crate) fn print(text: &impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Runs no exit handler, which could call MPI. It asks the kernel, since ThreadSanitizer's `_exit`
/// complains of a thread that is hidden from it.
pub(crate) fn exit_now(status: i32) -> ! {
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_exit_group, status) };
    std::process::abort()
}

pub(crate) fn this_host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
