//! One end of a link, as its NIC sees it.

use crate::exchange::{Connection, End, Load, Retries};
use crate::hardware::Lane;
use crate::{Machine, Timing};
use fabric_trait::{FabricKind, Rank, Work};
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PairId {
    pub rank: Rank,
    pub number: u32,
}

/// Every rank's queue pairs, by number. A post looks its own up many times, so none is hashed.
pub(super) struct Pairs(Vec<Vec<Option<Box<QueuePair>>>>);

impl Pairs {
    pub fn new(ranks: usize) -> Self {
        Self((0..ranks).map(|_| Vec::new()).collect())
    }

    pub fn grow_to(&mut self, ranks: usize) {
        self.0.resize_with(ranks, Vec::new);
    }

    #[inline]
    pub fn get(&self, id: PairId) -> Option<&QueuePair> {
        self.0.get(id.rank.index())?.get(id.number as usize)?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, id: PairId) -> Option<&mut QueuePair> {
        self.0.get_mut(id.rank.index())?.get_mut(id.number as usize)?.as_deref_mut()
    }

    pub fn of(&self, rank: Rank) -> impl Iterator<Item = &QueuePair> {
        self.0[rank.index()].iter().filter_map(Option::as_deref)
    }

    pub fn set(&mut self, id: PairId, pair: Option<QueuePair>) {
        let (own, at) = (&mut self.0[id.rank.index()], id.number as usize);
        own.resize_with(own.len().max(at + 1), || None);
        own[at] = pair.map(Box::new);
    }
}

impl Index<PairId> for Pairs {
    type Output = QueuePair;

    #[inline]
    fn index(&self, id: PairId) -> &QueuePair {
        self.get(id).expect("the caller found this queue pair")
    }
}

impl IndexMut<PairId> for Pairs {
    #[inline]
    fn index_mut(&mut self, id: PairId) -> &mut QueuePair {
        self.get_mut(id).expect("the caller found this queue pair")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    Connected,
    /// For datagrams.
    Listening,
    Broken,
}

/// A fault that waits for one post's turn on the wire, with its place in the plan.
#[derive(Clone, Copy)]
pub(super) enum Doom {
    RetryExceeded { fault: usize, delivered: bool, both_told: bool },
    LostReceive { fault: usize },
    Reset { fault: usize },
}

/// What is left of a post once it is delivered.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub serial: u32,
    pub work: Work,
    /// The fault that loses the first send completion from this post on.
    pub loses_completion: Option<usize>,
}

pub(super) struct Post {
    pub ticket: Ticket,
    pub load: Load,
    /// The earliest that it can reach the peer.
    pub arrives: u64,
    /// The bytes of a transfer that have moved. A write has 1 here once it is torn.
    pub moved: usize,
    pub doom: Option<Doom>,
    /// On a machine, the next piece has had its turn on the cables.
    pub has_crossed: bool,
}

impl Post {
    /// The bytes that move next, where a transfer takes `pieces` of at most `longest`.
    #[inline]
    pub fn piece(&self, (pieces, longest): (u32, usize)) -> usize {
        match self.load {
            Load::Frame(ref packet) | Load::Write(ref packet, _) => packet.len(),
            Load::Transfer { len, .. } => {
                len.div_ceil(pieces as usize).min(longest).min(len - self.moved)
            }
        }
    }
}

/// A fault that holds completions back until some time.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub fault: usize,
    pub until: u64,
}

pub(super) struct QueuePair {
    pub end: End,
    pub state: State,
    remote: Option<u32>,
    pub mtu: u32,
    pub first_packets: [u32; 2],
    pub limits: Retries,
    /// Of its port's bond.
    pub member: u8,
    pub out: Lane,
    pub back: Lane,
    /// The serials of the last post, and of the last that has completed.
    pub posted: u32,
    pub completed: u32,
    pub unsent: VecDeque<Post>,
    /// Delivered, with no acknowledgement yet.
    pub unacknowledged: VecDeque<Ticket>,
    pub transmit_is_due: bool,
    pub timeout_is_due: bool,
    pub retries: u32,
    pub ack_retries: u32,
    /// The planned RETRY_EXC that has cut this end off, and whether the peer hears of it.
    pub cut_off: Option<(usize, bool)>,
    /// It makes no more completions.
    pub muted: bool,
    pub losing_completions: VecDeque<usize>,
    pub late: Option<Hold>,
    /// Holds back the peer's receive completions for what this end sends.
    pub starving: Option<Hold>,
    /// When the last send and the last receive completion are due, so that none overtakes them.
    pub last_completion: u64,
    pub last_receive: u64,
}

impl QueuePair {
    pub fn new(rank: Rank, end: End, timing: &Timing, machine: Option<&Machine>) -> Self {
        // With the first port's delays, the second would never be the last to finish a read.
        let timing =
            Timing { key: if end.is_second { !timing.key } else { timing.key }, ..*timing };
        Self {
            end,
            state: if end.path == FabricKind::Shm { State::Connected } else { State::Open },
            remote: None,
            mtu: 0,
            first_packets: [0; 2],
            limits: Retries::default(),
            member: end.number as u8,
            out: timing.lane(machine, end.path, rank, end.peer),
            back: timing.lane(machine, end.path, end.peer, rank),
            posted: 0,
            completed: 0,
            unsent: VecDeque::new(),
            unacknowledged: VecDeque::new(),
            transmit_is_due: false,
            timeout_is_due: false,
            retries: 0,
            ack_retries: 0,
            cut_off: None,
            muted: false,
            losing_completions: VecDeque::new(),
            late: None,
            starving: None,
            last_completion: 0,
            last_receive: 0,
        }
    }

    pub fn connect(&mut self, Connection { remote, mtu, first_packets, retries }: Connection) {
        if self.state == State::Open {
            (self.state, self.remote, self.mtu) = (State::Connected, remote, mtu);
            (self.first_packets, self.limits) = (first_packets, retries);
        }
    }

    #[inline]
    pub fn remote_id(&self) -> Option<PairId> {
        Some(PairId { rank: self.end.peer, number: self.remote? })
    }
}
