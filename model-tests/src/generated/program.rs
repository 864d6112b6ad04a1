//! Programs that must finish under every order and buffering that MPI allows.
//!
//! A program is a list of rounds, and each rank plays its part in each. No round can take another's
//! message: tags belong to one round, messages from one source keep their order, and a storm in
//! which anything may match ends with a barrier.

use serde::{Deserialize, Serialize};

/// The tags that one round has.
pub const TAGS: u32 = 3;
pub const LONGEST: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub ranks: u32,
    pub rounds: Vec<Round>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Round {
    /// One message after another. Every rank takes them in this order, so all calls may block.
    Chain(Vec<Message>),
    /// Messages all at once. Rank `r` has habit `r`, counting round and round.
    Storm { messages: Vec<Message>, habits: Vec<Habit> },
    /// A synchronous send that nobody receives, and that must be cancelled.
    Retraction(Message),
    /// An allreduce of this many numbers.
    Sum(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub from: u32,
    pub to: u32,
    pub tag: u32,
    pub len: usize,
    pub send: Send,
    pub take: Take,
    pub wild: Wild,
    /// In a storm, receives that are equally wild are posted in this order.
    pub turn: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Send {
    Standard,
    Synchronous,
    Buffered,
    Started,
    StartedSynchronous,
    /// In a chain it is cancelled at once, and sent again if that succeeds.
    Cancelled,
}

/// How a message is received by a rank that may block.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Take {
    Receive,
    Started,
    Probe,
    PolledProbe,
    MatchedProbe,
    /// In a chain it is cancelled at once, and posted again if that succeeds.
    Cancelled,
    /// In a chain it has half the room that it needs.
    Truncated,
}

/// A rank posts its receives from the least wild to the most, so none takes what another needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wild {
    Exact,
    /// One wildcard. In a storm the rank's habit says which, and in a chain it is the tag.
    Half,
    Both,
}

/// How one rank goes through a storm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Habit {
    /// It posts this many halves of its receives, sends, and takes the rest one by one. A send may
    /// block only if its receiver posts both.
    pub halves_posted: usize,
    pub any_source: bool,
    pub finish: Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finish {
    InOrder,
    Any,
    Polling,
}

impl Round {
    /// The messages that are received.
    pub fn messages(&self) -> &[Message] {
        match self {
            Self::Chain(messages) | Self::Storm { messages, .. } => messages,
            Self::Retraction(_) | Self::Sum(_) => &[],
        }
    }
}

impl Program {
    /// Every message that is received, in the order in which each rank sends its own.
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.rounds.iter().flat_map(Round::messages)
    }
}
