//! What surrounds an engine: real in production, virtual in the simulator.

use crate::Engine;
use fabric_trait::Rank;
use mpi_core::{ControlMessage, Incident, Instant};
use std::time::Duration;

/// How a rank waits.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Whether the host wants [`Host::take_turn`].
    pub scheduled: bool,
    /// The fruitless polls in a row before the host is asked to yield or sleep.
    pub spins: u32,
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
}

/// What comes from the control channel.
#[derive(Debug)]
pub enum Inbound {
    Message(Rank, ControlMessage),
    PeerLeft(Rank),
    HostLost(Rank),
}

/// `take_turn`, `yield_now`, `sleep`, `finalize` and `abort` are called without the engine's
/// lock, and the others but `now` with it.
pub trait Host: Send + Sync {
    fn pace(&self) -> Pace;

    fn now(&self) -> Instant;

    fn take_turn(&self, turn: Turn);

    fn yield_now(&self);

    /// Returns by `deadline`, or once an armed fabric or the control channel has something.
    fn sleep(&self, deadline: Option<Instant>);

    fn next_control(&self) -> Option<Inbound>;

    fn send_control(&self, to: Rank, message: ControlMessage);

    /// Tells the user, and ends the job if the incident is fatal.
    fn on_incident(&self, engine: &mut Engine, incident: Incident);

    /// The last barrier is over.
    fn finalize(&self);

    fn abort(&self, status: i32) -> !;
}
