//! What happened in one run, for a reader.

use fabric_sim::Fired;
use fabric_trait::Rank;
use mpi_core::Event;
use mpi_core::diagnosis::{Finding, Snapshot};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The story of a run. It holds no address and no payload.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// The host of each rank.
    pub placement: Vec<u32>,
    /// In order of time.
    pub entries: Vec<Entry>,
    /// How many earlier entries were dropped, to keep at most [`Trace::MOST_ENTRIES`].
    pub omitted: u64,
    pub fired: Vec<Fired>,
    /// The state in which a failed run left each rank that was still there.
    pub snapshots: Vec<Snapshot>,
    /// The proof, if ranks wait for ever.
    pub finding: Option<Finding>,
    pub end: u64,
}

impl Trace {
    pub const MOST_ENTRIES: usize = 1 << 20;

    pub(crate) fn host_name(&self, rank: Rank) -> String {
        host_name(self.placement[rank.index()])
    }
}

pub(crate) fn host_name(host: u32) -> String {
    format!("node{host}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: u64,
    pub rank: Rank,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum What {
    /// The rank enters a call. A loop that polls in vain shows only its first call.
    Call(Cow<'static, str>),
    /// The call cannot return yet.
    Waits,
    Event(Event),
    Finalized,
}
