//! One rank's state at one instant, as plain data that can travel.

use super::Members;
use crate::collective::{CollectiveKind, comes_before};
use crate::communicator::PersistentTag;
use crate::finalize::EXIT;
use crate::jobs::Job;
use crate::report::{Report, Stack};
use fabric_trait::{FabricKind, Rank};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What a rank waits for, holds and has done lately. Its size grows with the rank's peers, but
/// not with its requests or messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub rank: Rank,
    pub job: Job,
    /// The other jobs whose processes it names, each with the rank that its first has here.
    pub other_jobs: Vec<(Rank, Job)>,
    pub host: String,
    /// For a debugger to attach to.
    pub process: Option<u32>,
    pub activity: Activity,
    /// It is not blocked after all if the handler of this signal wakes a thread outside MPI.
    pub waking_signal: Option<String>,
    /// It finalizes because its process exits, having ended its sessions.
    pub is_exiting: bool,
    /// One for each thread whose wait has lingered.
    pub waits: Vec<Lingering>,
    /// Unfinished operations that no wait names.
    pub pending: Sample<Operation>,
    /// Messages that arrived and that no receive has taken.
    pub unmatched: Sample<Arrival>,
    /// The messages that receives took last.
    pub received: Vec<Arrival>,
    /// In rank order. A rank that is not here has exchanged nothing with this one.
    pub peers: Vec<PeerState>,
    /// The collective calls made last, oldest first.
    pub collectives: Vec<CollectiveCall>,
    /// The contexts and tags of the same, and how many calls there have been in all.
    pub collective_tags: Sample<(u64, u32)>,
    /// The window locks that it has been granted.
    pub locks: Vec<WindowLock>,
    /// The sends made last, where the costly checks have noted them.
    pub sends: Vec<SendCall>,
    /// Where it made a standard send that it waits for, which buffering would have ended.
    pub standard_send: Option<Stack>,
    pub objection: Option<Objection>,
    /// What happened last, oldest first.
    pub events: Vec<String>,
}

/// A message has come that does not fit what this rank called, which is proof enough.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objection {
    /// What the rank can say without the others' help.
    pub report: Report,
    pub from: Rank,
    pub about: About,
    /// Of its own collective call.
    pub stack: Option<Stack>,
}

/// The message that a rank objects to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum About {
    /// One of the program's, by its number, and the receive that it met.
    Message { number: u32, receive: Option<Written> },
    /// Part of a collective, of `bytes` where `expected` were, if any were.
    Part { context: u64, number: u32, bytes: u64, expected: Option<u64> },
}

/// A call in words, and its source line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub words: String,
    pub site: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendCall {
    pub to: Rank,
    pub message: u32,
    pub written: Written,
    pub stack: Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WindowLock {
    /// The context of the window's communicator.
    pub window: u64,
    pub target: Rank,
    pub exclusive: bool,
}

/// Whether the program can still make an MPI call without help.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// It computes or polls, or it has a thread that does not wait.
    #[default]
    Running,
    /// Every thread that could call MPI is in one of the waits.
    Blocked,
    /// It is in `MPI_Finalize` or past it, so it will start nothing more.
    Finalizing,
}

/// Some of a list that may be long.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample<T> {
    pub items: Vec<T>,
    pub total: u64,
}

/// A call that has not returned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lingering {
    /// No other wait of this rank has had this number.
    pub number: u64,
    pub call: String,
    /// The caller's source line, as in `solver.c:41`.
    pub site: Option<String>,
    /// How long it has lasted, if everything was asked for.
    pub age: Option<Duration>,
    /// One finished operation ends the wait. Otherwise it takes all of them.
    pub any: bool,
    /// It is no wait but a loop of calls that poll, which the program may leave at any time.
    pub polls: bool,
    /// Those that are unfinished. Each that is left out needs at least what one that is here needs.
    pub operations: Sample<Operation>,
}

/// An unfinished request or probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub action: Action,
    pub scope: Scope,
    /// It cannot finish before all of these act. With none, it may finish at any time.
    pub needs: Vec<Need>,
}

/// Peers are ranks of the communicator, as the program wrote them. `None` is a wildcard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// `limit` is what keeps it from being buffered.
    Send { dest: u32, tag: i32, bytes: u64, limit: Option<Limit> },
    /// A probe too.
    Receive { source: Option<u32>, tag: Option<i32> },
    /// Blocking or not.
    Collective(CollectiveCall),
    /// The taking of a window's lock, in words.
    Lock(String),
    /// Anything else, such as a window's synchronisation, in words.
    Other(String),
    /// What needs no other rank's program, in words.
    Local(String),
    /// A call to the file system, on this file.
    FileSystem(String),
    /// A round of a partitioned send or receive, in words.
    Partitioned(String),
}

impl Action {
    pub(super) fn collective(&self) -> Option<&CollectiveCall> {
        if let Self::Collective(call) = self { Some(call) } else { None }
    }

    /// Whether engines carry it forward step by step, with no further call by the program.
    pub(super) fn has_steps(&self) -> bool {
        matches!(self, Self::Collective(_) | Self::Other(_))
    }
}

/// What keeps a standard send from being buffered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    /// The message is longer than this many bytes.
    Eager(u64),
    /// The receiver holds this many bytes of unmatched messages, and the sender all that it may.
    Unexpected(u64),
    /// The receiver holds this many unmatched messages.
    Envelopes(u64),
    /// A schedule chose not to buffer it.
    Schedule,
}

/// The communicator of an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub name: String,
    pub context: u64,
    /// This rank's place in it.
    pub rank: u32,
    pub size: u32,
    /// This rank's place in the world, if the communicator numbers its ranks otherwise.
    pub world_rank: Option<Rank>,
}

/// Who must act for an operation to go on, in ranks of the world.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Need {
    /// This one.
    Rank(Rank),
    /// Any one of these, as for a wildcard.
    AnyOf(Members),
    /// Every member that has yet to make the collective call with this context and number.
    Entry { members: Members, context: u64, number: u32 },
    /// Every rank that holds a lock which excludes this one.
    Release(WindowLock),
}

/// What every rank of a communicator must agree on in one collective call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CollectiveCall {
    /// As the program made it. Calls of one kind and form match each other.
    pub call: String,
    pub kind: CollectiveKind,
    pub communicator: String,
    /// The same on all ranks that must agree, if known: the context, the first rank of the group
    /// (the parts of a split may share a context), and how many calls came before.
    pub place: Option<(u64, Rank, u32)>,
    /// The same for a persistent one, which has its tag for a number.
    pub persistent: Option<(u64, Rank, u32)>,
    pub is_nonblocking: bool,
    pub is_in_place: bool,
    pub root: Option<u32>,
    pub operation: Option<String>,
    pub bytes: Option<u64>,
    /// Whether ranks may differ in `bytes`, as long as each message fits its receive.
    pub has_slack: bool,
    /// A hash of the data's type signature, where the costly checks have made one.
    pub types: Option<u32>,
    /// Its source line, where the costly checks have noted it.
    pub site: Option<String>,
}

/// The envelope of a point-to-point message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub from: Rank,
    pub message: u32,
    pub context: u64,
    pub tag: i32,
    pub bytes: u64,
}

/// This rank's end of its traffic with one peer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerState {
    pub rank: Rank,
    /// Frames handed to the link.
    pub sent: u64,
    /// Frames from the peer that have been acted on.
    pub processed: u64,
    /// Something waits to be sent, or a transfer is under way.
    pub busy: bool,
    pub fabric: Option<FabricKind>,
    /// What the link is doing if it is not up, such as "reconnecting".
    pub trouble: Option<String>,
    /// The frames that may still be sent, on a link that counts them.
    pub credits: Option<u32>,
    /// The budget of the peer's that keeps sends to it from being buffered.
    pub limit: Option<Limit>,
}

impl<T> Default for Sample<T> {
    fn default() -> Self {
        Self { items: Vec::new(), total: 0 }
    }
}

impl<T> FromIterator<T> for Sample<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items: Vec<T> = items.into_iter().collect();
        Self { total: items.len() as u64, items }
    }
}

impl Snapshot {
    /// A rank that runs and has nothing pending.
    pub fn new(rank: Rank, host: impl Into<String>) -> Self {
        Self { rank, host: host.into(), ..Self::default() }
    }

    /// The call in which it finalizes.
    pub(super) fn last_call(&self) -> &'static str {
        if self.is_exiting { EXIT } else { "MPI_Finalize" }
    }

    pub fn peer(&self, rank: Rank) -> Option<&PeerState> {
        let at = self.peers.binary_search_by_key(&rank, |peer| peer.rank).ok()?;
        Some(&self.peers[at])
    }

    /// Whether it is certain that the rank has not made this call on a communicator of its own.
    pub fn is_short_of(&self, context: u64, number: u32) -> bool {
        let Sample { items, total } = &self.collective_tags;
        let is_numbered = |tag: u32| tag & PersistentTag::MARK.cast_unsigned() == 0;
        match items.iter().rfind(|&&(own, tag)| own == context && is_numbered(tag)) {
            Some(&(_, last)) => comes_before(last, number),
            None => *total == items.len() as u64,
        }
    }

    /// The call that sent a message, if it is still known.
    pub fn send(&self, to: Rank, message: u32) -> Option<&Written> {
        let send = self.sends.iter().find(|send| (send.to, send.message) == (to, message))?;
        Some(&send.written)
    }

    /// The operations that some wait names.
    pub fn awaited(&self) -> impl Iterator<Item = &Operation> {
        self.waits.iter().flat_map(|wait| &wait.operations.items)
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.awaited().chain(&self.pending.items)
    }

    /// The collective calls made last, then those that still run, which may be the same.
    pub fn collective_calls(&self) -> impl Iterator<Item = &CollectiveCall> {
        let running = self.operations().filter_map(|operation| operation.action.collective());
        self.collectives.iter().chain(running)
    }
}
