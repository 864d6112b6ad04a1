//! What surrounds an engine: real in production, virtual in the simulator.

use crate::variables::{Question, Variable};
use crate::{Backend, Engine, Service, Ticket, WindowCall};
use fabric_trait::Rank;
use mpi_core::report::Report;
use mpi_core::{ControlMessage, Incident, Instant, Inward, Name, Outward, WindowId};
use std::time::Duration;

/// How a rank waits.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Whether the host wants [`Host::take_turn`]. Nothing arrives during a rank's turn then.
    pub scheduled: bool,
    /// The fruitless polls in a row before the host is asked to yield or sleep.
    pub spins: u32,
    /// Whether the fast paths pause twice between polls, and count each poll twice.
    pub slow_polls: bool,
    /// The polls between looks at the clock and the control channel.
    pub polls_per_service: u32,
    /// How long a wait yields before it sleeps and is made known to diagnosis.
    pub sleep_after: Duration,
}

/// A point at which a schedule may run someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Enter(&'static str),
    /// A call that polls has found nothing.
    Fruitless,
    /// A thread has been away in the file system, and is to stay for this much longer.
    Away(Duration),
}

/// What comes from the control channel.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Inbound {
    Message(Rank, ControlMessage),
    PeerLeft(Rank),
    HostLost(Rank),
    OtherJob(Name, Inward),
    /// To [`Host::ask_launcher`], with its ticket.
    Answer(u32, mpi_core::Result<Vec<u8>>),
}

/// Whatever may wait or run someone else is called without the engine's lock: `take_turn`,
/// `yield_now`, `sleep`, `ask_launcher`, `finalize` and `abort`.
pub trait Host: Send + Sync {
    fn pace(&self) -> Pace;

    fn now(&self) -> Instant;

    /// The time, and whether `next_control` is worth a call.
    fn glance(&self) -> (Instant, bool) {
        (self.now(), true)
    }

    fn take_turn(&self, turn: Turn);

    fn yield_now(&self);

    /// Whether a yield can be expected to return soon. If not, a wait sleeps at once.
    fn is_yield_brief(&self) -> bool {
        true
    }

    /// Returns by `deadline`, or once an armed fabric or the control channel has something, or
    /// if `wake_sleepers` has been called since `ticket`.
    fn sleep(&self, ticket: Ticket, deadline: Option<Instant>);

    /// Taken before a thread's last look for a reason to stay awake.
    fn ticket(&self) -> Ticket {
        Ticket::default()
    }

    /// One thread has changed the engine while others sleep.
    fn wake_sleepers(&self) {}

    fn next_control(&self) -> Option<Inbound>;

    fn send_control(&self, to: Rank, message: ControlMessage);

    /// Starts to take calls from other jobs. Returns the contact at which they reach this process, and
    /// a fabric for them if the engine has none.
    fn open_to_other_jobs(&self) -> Result<(Vec<u8>, Option<Backend>), String>;

    fn send_to_other_job(&self, to: Name, outward: Outward);

    /// The answer comes as an [`Inbound`].
    fn ask_launcher(&self, ticket: u32, service: Service);

    /// How long a connect waits for its accept, unless the call says otherwise.
    fn connect_timeout(&self) -> Option<Duration>;

    /// How many processes it is worth running in all, if that is known.
    fn universe_size(&self) -> Option<u32> {
        None
    }

    /// Tells the user, and ends the job if the incident is fatal.
    fn on_incident(&self, engine: &mut Engine, incident: Incident);

    /// Tells the user, through the launcher where that keeps reports.
    fn report(&self, report: &Report) {
        crate::uplink::print(report);
    }

    fn name(&self) -> String {
        "simulated".to_owned()
    }

    /// The place of this rank's program on the launcher's command line, if that is known.
    fn application_number(&self) -> Option<u32> {
        None
    }

    /// What debug information says of the program's variables. Only the simulator knows.
    fn ask(&self, _question: Question) -> Vec<Variable> {
        Vec::new()
    }

    /// From now on, a thread that gives up its turn within a call tells `hear` as it stops, and as it
    /// goes on.
    fn tell_of_parking(&self, _hear: fn(bool)) {}

    /// Whether this process is only a child that the rank forked.
    fn is_forked(&self) -> bool {
        false
    }

    /// Only if the engine has a witness.
    fn on_window_call(&self, _engine: &mut Engine, _window: WindowId, _call: WindowCall<'_>) {}

    /// A call lets go of the engine for good, and that has said that it may have output.
    fn on_return(&self) {}

    fn on_finalize_begun(&self) {}

    fn on_finalize_ended(&self, _engine: &mut Engine) {}

    /// The last barrier is over.
    fn finalize(&self);

    /// Ends the job with no word of its own, so [`Host::report`] the cause first.
    fn abort(&self, status: i32) -> !;
}
