//! The one hook through which a schedule forces what MPI leaves open, and watches what happens.

use crate::event::Event;
use fabric_trait::Rank;

/// The source of a wildcard receive that is cancelled before anything matches it.
pub const NOBODY: u32 = (1 << 29) - 1;

/// A choice that MPI leaves to the library. Every answer that a variant allows is legal MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice<'a> {
    /// The only source that this rank's wildcard receive or probe `number` will accept. `waiting`
    /// lists the sources whose messages a receive could match at once, in order of arrival. To
    /// answer with another is legal only if that source is known to send, as in a replay.
    Source { number: u32, waiting: &'a [u32] },
    /// Whether a standard-mode send may complete before it is matched: 0 for no.
    Buffer { to: Rank, message: u32, len: usize },
    /// Which of `complete`, indices into the call's requests, a call that takes any one returns.
    Any { complete: &'a [u32] },
    /// The only one of its requests that such a call waits for. To answer is legal only if that
    /// request is known to complete, as in a replay.
    Awaited,
    /// Whether a test or probe admits to what is ready: 0 for no. It must do so in the end.
    Admit,
    /// Whether a collective waits for every rank to enter it: 0 for no.
    Synchronise { context: u64, number: u32 },
    /// How a write to a file goes: 0 to fail, 1 to be short, and more to take so many microseconds.
    Write,
    /// Whether a test of the program's fails, with 0, or waits until it succeeds. The latter is
    /// legal only if it is known to, as in a replay.
    Test,
    /// The lowest place in its array, of `from` or more, that a call for any or some requests is to
    /// wait for and return. That too is only for a replay.
    Returned { from: u32 },
}

/// What a call has told the program, where timing had a say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A test or probe has found nothing.
    Missed,
    /// It has succeeded.
    Hit,
    /// A place in the array of a call for any or some requests. The call's others follow its first.
    Returned { index: u32, is_first: bool },
    /// This wildcard receive has been cancelled.
    Cancelled { number: u32 },
}

/// Steers and watches one rank.
pub trait Schedule: Send {
    /// `None` leaves the choice to the engine.
    fn choose(&mut self, choice: Choice<'_>) -> Option<u32>;

    /// If not, and the costly checks are off, the engine has no observer, as in production.
    fn steers(&self) -> bool {
        true
    }

    fn observe(&mut self, event: &Event);

    fn answered(&mut self, _answer: Answer) {}

    /// A collective has copied or reduced so many bytes by itself.
    fn worked_on(&mut self, _bytes: usize) {}
}
