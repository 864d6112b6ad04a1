//! How a rank talks to whatever started it.

mod client;
mod detect;
mod line;
mod pmix;
#[cfg(test)]
mod tests;

use std::os::fd::{OwnedFd, RawFd};
use std::time::Duration;

use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict};
use socket2::Socket;

use crate::placement::Placement;
use crate::{AwakeClock, StallTimer};
pub(crate) use client::Pmi1;
pub(crate) use detect::{Launch, OPEN_MPI_SIZE, detect, lone_rank};
pub(crate) use pmix::Pmix;

/// The longest value that [`Launcher::put`] takes. It travels as hexadecimal, in a line of 1 KiB.
pub(crate) const LONGEST_VALUE: usize = 460;

const BARRIER: &str = "barrier_in";
const FENCE: &str = "PMIx_Fence";

/// The longest that a rank on its way out waits for the launcher to listen.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub(crate) fn is_barrier(command: &str) -> bool {
    [BARRIER, FENCE].contains(&command)
}

pub(crate) type Answer<T> = Result<T, LauncherError>;

/// A session with a process manager: a key-value store with a barrier, and a way to end the job.
/// The methods that have a default are for what only `keel run` offers.
pub(crate) trait Launcher: Send {
    fn observe_with(&mut self, observer: Observer);

    /// The protocol, for `-verbose`.
    fn describe(&self) -> String;

    /// Comes first, and returns the job's name.
    fn greet(&mut self) -> Answer<String>;

    /// Where the job's `size` ranks are, if the launcher says.
    fn placement(&mut self, size: u32) -> Answer<Option<Placement>>;

    /// The place of this rank's program on the command line, if the launcher knows.
    fn application_number(&mut self) -> Answer<Option<u32>>;

    fn universe_size(&mut self) -> Answer<Option<u32>>;

    /// Publishes a value, which others can get after the next barrier. No two ranks use one key.
    fn put(&mut self, key: &str, value: &[u8]) -> Answer<()>;

    fn barrier(&mut self) -> Answer<()>;

    /// What `owner` has put.
    fn get(&mut self, owner: Rank, key: &str) -> Answer<Vec<u8>>;

    /// Asks the launcher to end the whole job.
    fn abort(&mut self, status: i32);

    fn finalize(&mut self) -> Answer<()>;

    /// A socket that hangs up when the launcher dies.
    fn lifeline(&self) -> RawFd;

    /// Whether this is `keel run`, which prints reports and notices deaths by itself.
    fn is_keel(&self) -> bool {
        false
    }

    /// Only a launcher that shares sockets names its network namespace.
    fn network(&self) -> Option<u32> {
        None
    }

    /// Where a job that was spawned finds its parent.
    fn parent_port(&self) -> Option<String> {
        None
    }

    /// Hands over a request, and returns the socket on which its answer will come.
    fn call(&mut self, _request: &[u8]) -> Answer<Option<OwnedFd>> {
        Ok(None)
    }

    /// A new Unix stream socket of the launcher's network namespace, if it gives any.
    fn share_socket(&mut self) -> Answer<Option<Socket>> {
        Ok(None)
    }

    /// Hands over a report, and returns whether it will be printed there.
    fn report(&mut self, _report: &Report) -> bool {
        false
    }

    /// Says that a rank seems no longer to listen. The launcher finds out whether and why.
    fn report_gone(&mut self, _rank: Rank) {}
}

/// Times a command.
struct Pending {
    command: &'static str,
    clock: AwakeClock,
    stall: StallTimer,
}

impl Pending {
    fn begin(command: &'static str, stall_warning: Duration) -> Self {
        Self { command, clock: AwakeClock::start(), stall: StallTimer::new(stall_warning) }
    }

    fn observe(&mut self, observer: &mut Observer) -> Result<(), LauncherFault> {
        let (command, waited) = (self.command, self.clock.read());
        let wait = LongWait { command, waited, stalled_for: self.stall.poll(waited) };
        observer(wait).map_err(|report| LauncherFault::GivenUp(report.into()))
    }
}

fn last_words() -> Observer {
    Box::new(|wait| match wait.waited < LAST_WORDS {
        true => Ok(()),
        false => Err(Report::warning("the launcher does not listen")),
    })
}

/// A command that the launcher has yet to take or answer.
pub(crate) struct LongWait {
    pub command: &'static str,
    /// Leaves out the time for which this process was suspended.
    pub waited: Duration,
    /// Set when a report of the stall is due.
    pub stalled_for: Option<Duration>,
}

/// Is told of a [`LongWait`] several times a second. Its error ends the wait.
pub(crate) type Observer = Box<dyn FnMut(LongWait) -> Result<(), Report> + Send>;

/// Waits for as long as the launcher lives: it may only be stopped.
pub(crate) fn report_stalls(who: String) -> Observer {
    Box::new(move |LongWait { command, stalled_for, .. }| {
        if let Some(waited) = stalled_for.map(humantime::format_duration) {
            let summary = format!("{who} has waited {waited} for its launcher");
            let report = Report::new(Verdict::Stalled, summary);
            crate::uplink::print(&report.evidence(format!("pending PMI command: {command}")));
        }
        Ok(())
    })
}

/// What went wrong with `command`, the one that was pending.
#[derive(Debug, thiserror::Error)]
#[error("PMI command `{command}`: {fault}")]
pub(crate) struct LauncherError {
    pub command: &'static str,
    pub fault: LauncherFault,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LauncherFault {
    #[error("{}", .0.summary)]
    GivenUp(Box<Report>),
    #[error("the launcher closed the connection")]
    Gone,
    #[error("the launcher, or a rank that it waited for, cannot be reached")]
    Unreachable,
    #[error("the launcher answered {0}")]
    Unexpected(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
