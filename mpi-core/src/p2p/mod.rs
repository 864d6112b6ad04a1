//! Point to point: requests, matching, eager and rendezvous, over links that lose nothing.
//!
//! A small message travels whole (`send.rs`, `receive.rs`). Any other starts with an RTS, and its
//! payload moves once it is matched (`rendezvous.rs`). What finds no room waits in `outbox.rs`, and
//! `progress.rs` takes what arrives. The layers above start sends and receives of their own, and
//! hear of them through [`Upcall`]s.

mod buffers_in_use;
mod cancel;
mod checking;
mod completion;
mod drain;
mod echo;
mod listener;
mod misuse;
mod observer;
mod other_jobs;
mod outbox;
mod partitioned;
mod pipeline;
mod progress;
mod receive;
mod recording;
mod rendezvous;
mod request;
mod send;
mod throttle;
mod transfer;
mod wire;
mod witness;

pub(crate) use buffers_in_use::{BufferUse, Purpose};
pub(crate) use checking::may_go_unreceived;
pub use listener::Traffic;
pub(crate) use observer::{Finding, TYPE_BITS};
pub(crate) use partitioned::End as PartitionedEnd;
pub use partitioned::PartitionedId;
pub use progress::SpinBudget;
pub(crate) use receive::LONGEST_IN_PLACE;
pub(crate) use receive::{Arrival, Receive};
pub use receive::{Message, Received};
pub(crate) use rendezvous::Registration;
pub(crate) use request::{Composite, Operation, Owner, Parent, Requests};
pub use request::{RequestId, Status, Wait};
pub use send::SendMode;
pub(crate) use send::{Outbound, Send};
pub(crate) use throttle::{Budget, Throttle};
pub use witness::Testimony;

use crate::config::Config;
use crate::journal::Journal;
use crate::link::{LinkState, Links, SetupMessage};
use crate::matching::{Posted, Unexpected};
use crate::time::Instant;
use drain::Drain;
use fabric_trait::{Fabric, PeerMap, Rank};
use observer::Observer;
use outbox::{Outbox, Packed};
use pipeline::Pipeline;
use receive::Arrived;
use recording::Watched;
use std::collections::VecDeque;
use throttle::Budgets;

pub struct P2p<F> {
    links: Links<F>,
    journal: Journal,
    peers: PeerMap<Peer>,
    requests: Requests,
    posted: Posted<RequestId>,
    unexpected: Unexpected<Arrived>,
    budgets: Budgets,
    /// Peers whose outbox may hold frames.
    backlogged: Vec<Rank>,
    packed: Packed,
    /// The sends whose buffers are registered for their receivers to read.
    offers: u32,
    /// The bytes of all sends that have not ended.
    sending: usize,
    drain: Drain,
    partitioned: Box<partitioned::State>,
    /// Present under the costly checks, and where a schedule steers.
    observer: Option<Box<Observer>>,
    witness: Option<witness::Witness>,
    watched: Watched,
    upcalls: VecDeque<Upcall>,
    /// Those to be told at the next tick.
    reminders: Vec<Parent>,
    findings: VecDeque<Finding>,
    served: u32,
    events: u32,
}

/// What a layer above is to hear of. No frame is being handled by then, so it may start more.
pub(crate) enum Upcall {
    /// A part has completed, and has been freed.
    PartComplete(Parent, Status),
    /// From [`P2p::send_active_message`], exactly once and in order.
    ActiveMessage(Rank, smallvec::SmallVec<[u8; 56]>),
    /// The same from the other end of a partitioned operation.
    Partitioned(Rank, smallvec::SmallVec<[u8; 56]>),
}

/// What this rank knows of one other.
#[derive(Default)]
pub(crate) struct Peer {
    frame_size: usize,
    /// A standard send that is shorter than this completes as it leaves.
    eager_bound: usize,
    /// Messages started for the peer and received from it, which number them.
    pub messages_sent: u32,
    pub messages_received: u32,
    /// Frames of any kind handed to the link and handled. Equal counts at the two ends, and an
    /// empty outbox, mean that nothing is in flight.
    pub frames_sent: u64,
    pub frames_handled: u64,
    pub outbox: Outbox,
    pipelined: Pipeline,
    /// Since the last RTS, the peer has said that it keeps what was pipelined.
    keeps_pipelined: bool,
    /// What the peer has asked of this rank, and this rank of the peer.
    pub throttled: Throttle,
    throttling: Throttle,
}

impl Peer {
    /// Counts a frame that is a message, and returns the message's number.
    #[inline(always)]
    fn count_message(&mut self) -> u32 {
        let message = self.messages_received;
        self.frames_handled += 1;
        self.messages_received = message.wrapping_add(1);
        message
    }

    /// The longest payload that travels with its envelope when there is no throttle.
    pub fn longest_eager(&self, config: &Config) -> usize {
        config.eager_limit.min(self.frame_size - wire::HEADER)
    }
}

impl<F: Fabric> P2p<F> {
    pub(crate) fn new(config: Config, fabrics: Vec<F>) -> Self {
        Self {
            observer: config.checks.then(Box::default),
            witness: None,
            watched: if config.checks { Watched::ALL } else { Watched::NONE },
            links: Links::new(config, fabrics),
            journal: Journal::default(),
            peers: PeerMap::default(),
            requests: Requests::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            budgets: Budgets::default(),
            backlogged: Vec::new(),
            packed: Packed::default(),
            offers: 0,
            sending: 0,
            drain: Drain::default(),
            partitioned: Box::default(),
            upcalls: VecDeque::new(),
            reminders: Vec::new(),
            findings: VecDeque::new(),
            served: 0,
            events: 0,
        }
    }

    #[inline]
    pub fn config(&self) -> &Config {
        self.links.config()
    }

    pub fn fabrics(&self) -> &[F] {
        self.links.fabrics()
    }

    /// The fabric through which the ranks of this host share memory.
    pub fn shared_memory(&mut self) -> Option<&mut F> {
        self.links.fabrics_mut().iter_mut().find(|fabric| fabric.profile().shares_memory)
    }

    /// Keeps payloads for `peers` in frames, where CMA is known to fail. None may have been met.
    pub fn bar_cma(&mut self, peers: Vec<Rank>) {
        self.links.without_cma = peers;
    }

    /// See [`Fabric::set_armed`].
    #[inline]
    pub fn set_armed(&mut self, is_armed: bool) {
        self.links.set_armed(is_armed);
    }

    /// The time as of the last tick.
    pub fn now(&self) -> Instant {
        self.links.now()
    }

    /// Counts the frames of rendezvous and one-sided calls, whose senders wait for this rank.
    pub fn served(&self) -> u32 {
        self.served
    }

    /// Changes with every frame that is handled, and every message that is sent.
    #[inline]
    pub(crate) fn stirrings(&self) -> usize {
        self.journal.recorded().wrapping_add(self.served as usize)
    }

    /// Whether no frame waits for room.
    pub(crate) fn is_idle(&self) -> bool {
        self.backlogged.is_empty()
    }

    #[inline(always)]
    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }

    #[inline(always)]
    pub(crate) fn journal_mut(&mut self) -> &mut Journal {
        &mut self.journal
    }

    pub(crate) fn requests(&self) -> &Requests {
        &self.requests
    }

    pub(crate) fn peers(&self) -> &PeerMap<Peer> {
        &self.peers
    }

    pub(crate) fn link_state(&self, peer: Rank) -> Option<LinkState> {
        self.links.state(peer)
    }

    pub(crate) fn on_setup_message(&mut self, from: Rank, message: SetupMessage, is_direct: bool) {
        self.links.on_setup_message(&mut self.journal, from, message, is_direct);
    }

    pub(crate) fn next_setup_message(&mut self) -> Option<(Rank, SetupMessage, bool)> {
        self.links.next_setup_message()
    }

    #[inline]
    fn peer(&mut self, rank: Rank) -> &mut Peer {
        if self.peers.get(rank).is_none() {
            self.meet(rank);
        }
        self.peers.get_mut(rank).expect("the peer has just been met")
    }

    #[cold]
    fn meet(&mut self, rank: Rank) {
        let frame_size = self.links.route(&mut self.journal, rank);
        let mut peer = Peer { frame_size, ..Peer::default() };
        peer.eager_bound = peer.longest_eager(self.config()) + 1;
        self.journal.recorder.iter_mut().for_each(|it| it.eager_bound(rank, peer.eager_bound));
        self.peers.insert(rank, peer);
    }
}
