//! What a rank tells the judge of races, in the order in which it happened.

use super::finding::Deed;
use fabric_trait::Rank;
use mpi_core::{Basic, Operation};
use mpi_runtime::Synchronisation;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A window's context, and its first member, since contexts repeat from job to job.
pub(crate) type WindowKey = (u64, Rank);

/// Ranks are numbered as the network numbers them.
#[derive(Serialize, Deserialize)]
pub(crate) enum Act {
    Sent {
        to: Rank,
        message: u32,
        is_synchronous: bool,
    },
    Probed {
        from: Rank,
        message: u32,
    },
    Matched {
        from: Rank,
        message: u32,
    },
    Opens {
        window: WindowKey,
        base: u64,
        unit: u64,
    },
    /// The rank can load and store another's part of a window.
    Reaches(Rank),
    Issues(Box<Issue>),
    /// The program has learnt that the request of an access is complete.
    Completes {
        request: u32,
    },
    Begins {
        window: WindowKey,
        call: Synchronisation<Rank, Vec<Rank>>,
        deed: Deed,
    },
    Returns {
        window: WindowKey,
        call: Synchronisation<Rank, Vec<Rank>>,
        deed: Deed,
    },
    Touches(Box<Touch>),
    /// The program ran unwatched, so it may have loaded or stored anything that it can reach.
    RanUnwatched,
    Finalizes,
}

/// A put, get or accumulate.
#[derive(Serialize, Deserialize)]
pub(crate) struct Issue {
    pub window: WindowKey,
    pub target: Rank,
    pub displacement: i64,
    /// From the displacement.
    pub runs: Vec<Range<i64>>,
    pub effect: Effect,
    pub fetches: bool,
    pub reader: Reader,
    pub request: Option<u32>,
    /// Where its own buffers lie in windows.
    pub buffers: Vec<(Effect, Vec<Place>)>,
    pub deed: Deed,
}

/// A load or a store in a window, or a call that has its buffer there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Touch {
    pub places: Vec<Place>,
    pub effect: Effect,
    pub reader: Reader,
    pub deed: Deed,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    /// With this, `bytes` count from the start of that rank's part. Without, they are addresses.
    pub part: Option<(WindowKey, Rank)>,
    pub bytes: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Effect {
    /// A load that the program may not have asked for. It can only learn, never race.
    Glance,
    Read,
    Write,
    /// With no operation, it is a compare-and-swap.
    Atomic {
        operation: Option<Operation>,
        element: Option<Basic>,
    },
}

impl Effect {
    pub fn writes(self) -> bool {
        match self {
            Self::Glance | Self::Read => false,
            Self::Write => true,
            Self::Atomic { operation, .. } => operation != Some(Operation::NoOp),
        }
    }
}

/// What the code around a read says of it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Reader {
    pub habit: Habit,
    /// The address of its instruction.
    pub code: u64,
    /// A vector load may span bytes that it does not use. It races only where it shares this many.
    pub least: u8,
}

/// Whether a read may be polling, which MPI allows in a passive epoch (MPI 4.1, section 12.7).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Habit {
    /// No loop repeats it, and no branch tests its value.
    #[default]
    Once,
    /// One of those holds.
    Maybe,
    /// Both hold, but it moves along an array.
    Scans,
    Polls,
}

/// A load or store that the watch has seen.
pub(super) struct Hit {
    pub bytes: Range<usize>,
    pub effect: Effect,
    pub reader: Reader,
    /// The program's frames, innermost first, as return addresses.
    pub stack: Vec<usize>,
    /// The text of a [`mpi_runtime::stacks::Script`].
    pub script: String,
}
