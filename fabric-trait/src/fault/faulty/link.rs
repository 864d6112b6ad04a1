//! What [`Faulty`](super::Faulty) keeps for each link, and the prefix of its frames.

use crate::fault::Effect;
use crate::{Label, LinkError, Rank, Step, Transfer, Work, WorkId};
use std::collections::VecDeque;

pub const PREFIX: usize = 8;

/// The work of the wrapper's own frames, whose completions it keeps to itself.
/// Its id is one that no counter reaches soon.
pub const OWN_WORK: Work = Work {
    id: WorkId(0xfa17_ed00),
    signalled: true,
    label: Label { message: u32::MAX, step: Step::Probe, attempt: u16::MAX },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Frame,
    Update,
    /// Stands alone: the receiver is to play its part in this fault of the plan.
    Play(usize),
    /// Stands alone, and only asks the peer's NIC for an answer.
    Knock,
}

impl Prefix {
    pub fn of(step: Step) -> Self {
        if step == Step::Update { Self::Update } else { Self::Frame }
    }

    pub fn bytes(self) -> [u8; PREFIX] {
        u64::to_le_bytes(match self {
            Self::Frame => 0,
            Self::Update => 1,
            Self::Knock => 2,
            Self::Play(fault) => 3 + fault as u64,
        })
    }

    pub fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (prefix, rest) = frame.split_first_chunk()?;
        let prefix = match u64::from_le_bytes(*prefix) {
            0 => Self::Frame,
            1 => Self::Update,
            2 => Self::Knock,
            play => Self::Play(play as usize - 3),
        };
        Some((prefix, rest))
    }
}

pub enum Load {
    Frame(Vec<u8>),
    Transfer(Transfer),
}

// SAFETY: a transfer's memory is lent to the fabric until it completes, whichever thread drives it.
unsafe impl Send for Load {}

pub struct Post {
    pub work: Work,
    pub load: Load,
}

impl Post {
    pub fn own(prefix: Prefix) -> Self {
        Self { work: OWN_WORK, load: Load::Frame(prefix.bytes().to_vec()) }
    }

    pub fn len(&self) -> usize {
        match &self.load {
            Load::Frame(bytes) => bytes.len() - PREFIX,
            Load::Transfer(transfer) => transfer.len,
        }
    }
}

/// An event that owns its frame.
pub enum Ready {
    Received(Rank, Vec<u8>),
    Completed(Rank, WorkId, Result<(), LinkError>),
    Broken(Rank, LinkError),
    Reset(LinkError),
    Port(bool),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Whole,
    /// The peer was asked to break its end, and this end posts until its device notices.
    Knocking { fault: usize, give_up: u64 },
    /// This end is broken, and the engine must find that out by itself.
    Silenced,
    /// The engine was given an error, and later posts are flushed.
    Failed,
}

#[derive(Default)]
pub struct Link {
    pub state: State,
    pub mtu: usize,
    /// Posts that the fabric has yet to take.
    pub backlog: VecDeque<Post>,
    /// The engine's posts that will fail when the knocking ends.
    pub doomed: Vec<WorkId>,
    pub own_posts_out: u32,
    /// Since when a lasting fault has kept the backlog from moving.
    pub stalled_since: Option<u64>,
    pub held_frames: VecDeque<Ready>,
    pub held_completions: VecDeque<Ready>,
    /// A fault that loses a completion, and the work that it will hit once that is known.
    pub losing: Vec<(usize, Option<WorkId>)>,
    pub losing_receive: Option<usize>,
}

/// A fault with a span, at the end that plays it. It outlives links.
#[derive(Clone, Copy)]
pub struct Lasting {
    pub fault: usize,
    pub peer: Rank,
    pub effect: Effect,
    pub since: u64,
    pub until: u64,
}
