//! Requests that are not one send or receive, and the calls that tell them of their parts.

use crate::{Engine, Status};
use fabric_trait::{Fabric, Rank};

/// What a request that is no send or receive stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Composite {
    /// The caller completes it, as with a generalised request.
    External,
    /// Start-up's proof of the path to a peer.
    Proof(Rank),
    Finalize,
    /// The plan in this slot of the engine's collectives.
    Collective(u32),
}

/// The operation that a send or receive is a part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parent {
    Collective(u32),
}

impl<F: Fabric> Engine<F> {
    /// A part has completed and has been freed. No frame is being handled, so more may start.
    pub(crate) fn on_part_complete(&mut self, parent: Parent, status: Status) {
        match parent {
            Parent::Collective(slot) => self.on_collective_part(slot, status),
        }
    }

    /// Bytes that `from` passed to [`Engine::notify`], exactly once and in order with its messages.
    pub(crate) fn on_notice(&mut self, from: Rank, _bytes: &[u8]) {
        self.journal.violation(from, "a notice that nothing expects");
    }
}
