//! The engine's thresholds and timers. Production sets a few; the simulator draws them all.

use crate::planted::Bug;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// `segment_size`, `first_sequence` and `first_epoch` must be the same on every rank. The rest may
/// differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub rank: Rank,
    pub size: u32,

    /// The longest message sent before it is matched, where a frame holds that much.
    pub eager_limit: usize,
    /// The shortest payload read from a sender over the network, rather than sent in frames.
    pub read_threshold: usize,
    /// The same on one host, where frames are cheaper and reading costs a system call. A payload of
    /// a quarter of it is read too, if all that the rank is sending has as many bytes.
    pub copy_threshold: usize,
    /// The shortest payload on one host of which each end copies half, outside an exchange.
    pub split_threshold: usize,
    /// The longest single read over the network: what a reconnect may have to repeat.
    pub transfer_chunk: usize,
    /// The shortest read that two ports share. Below it, a second post costs more than it saves.
    pub stripe_threshold: usize,
    /// The bytes of an accumulate, a scan or a block of a reduce-scatter that are worked on at
    /// once.
    pub segment_size: usize,
    /// The payload bytes that a rank holds for unmatched messages before it throttles senders.
    pub unexpected_budget: usize,
    /// The unmatched messages that a rank holds before each send to it waits for its match.
    pub envelope_budget: usize,
    /// The bytes of small messages that a throttled sender copies before its sends wait.
    pub send_budget: usize,
    /// The frames that may be unacknowledged, and the most credit granted, for each peer.
    pub window: u32,
    pub first_sequence: u32,
    pub first_epoch: u16,
    pub rdma_rings: RingUse,
    /// How many peers can have an RDMA ring at once, and how many small frames earn one.
    pub rings: u32,
    pub ring_after: u32,
    /// The ticks for which a ring is idle before it is recalled.
    pub recall_after: u32,
    /// The frames that earn a peer on datagrams a connection. Each attempt doubles it.
    pub promote_after: u32,
    /// A connection that has been unused for this long may be closed to make room for another.
    pub idle_after: Duration,
    /// In a job of more ranks than its square, set-up messages are relayed (`control.rs`).
    pub relay_radix: u32,
    /// One attempt in this many on a shared window's words fails as if another rank held them, for a
    /// while, or none for 0. Simulated ranks take turns, so none of theirs would fail by itself.
    pub lost_contentions: u32,

    /// How long an acknowledgement waits for traffic to ride on.
    pub ack_delay: Duration,
    /// How long work goes unanswered before the peer is asked to answer.
    pub nudge_after: Duration,
    /// How long work goes unanswered before the link is torn down.
    pub silence: Duration,
    /// How long a new link has to prove itself.
    pub probe_timeout: Duration,
    /// How long an unanswered control message waits to be sent again.
    pub control_retry: Duration,
    /// The longest pause between attempts to reconnect.
    pub max_backoff: Duration,
    /// How long a fabric fails before the next is tried.
    pub fallback_after: Duration,
    /// How often a busy link that fell back tries the preferred fabric.
    pub return_interval: Duration,
    /// How long a path fails during start-up before it is unreachable.
    pub startup_deadline: Duration,
    /// The same after start-up.
    pub path_deadline: Duration,
    /// How long start-up waits for a path to be proved, even if the peer never answers.
    pub proof_deadline: Duration,
    /// How long a wait that is no proved deadlock lasts before it is reported as a stall.
    pub stall_warning: Duration,

    /// Makes the checks that cost too much in production.
    pub checks: bool,
    /// For Keel's own tests. In a release build it can only be `None`.
    pub planted: Option<Bug>,
}

pub(crate) const SHORTEST_SEGMENT: usize = 4 << 10;

/// Whether busy peers may write small frames into rings that this rank polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RingUse {
    Never,
    /// Where the NIC says that it places each write in order.
    WhereSafe,
    /// On other NICs too, with a checksum on each frame.
    Always,
}

impl Config {
    pub fn new(rank: Rank, size: u32) -> Self {
        Self { rank, size, ..Self::default() }
    }

    /// For a job that was spawned. Its parent's work is at stake, so it waits out a fault at start-up
    /// as it would later.
    #[must_use]
    pub fn spawned(self) -> Self {
        let proof_deadline = self.proof_deadline.saturating_add(self.path_deadline);
        Self { startup_deadline: self.path_deadline, proof_deadline, ..self }
    }

    /// `segment_size`, as a multiple of every predefined type's size. Short collectives need none.
    pub(crate) fn segment(&self) -> usize {
        Self::whole_segment(self.segment_size)
    }

    pub(crate) fn whole_segment(size: usize) -> usize {
        size.clamp(SHORTEST_SEGMENT, 1 << 30).next_multiple_of(crate::op::WHOLE_ELEMENTS)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            rank: Rank(0),
            size: 1,
            eager_limit: 64 << 10,
            read_threshold: 4 << 10,
            copy_threshold: 32 << 10,
            split_threshold: 32 << 10,
            transfer_chunk: 1 << 20,
            stripe_threshold: 128 << 10,
            segment_size: 512 << 10,
            unexpected_budget: 64 << 20,
            envelope_budget: 1 << 20,
            send_budget: 64 << 20,
            window: 64,
            first_sequence: 0,
            first_epoch: 0,
            rdma_rings: RingUse::WhereSafe,
            rings: 16,
            ring_after: 32,
            recall_after: 8,
            promote_after: 128,
            idle_after: Duration::from_secs(1),
            relay_radix: 16,
            lost_contentions: 0,
            ack_delay: Duration::from_millis(1),
            nudge_after: Duration::from_millis(100),
            silence: Duration::from_secs(4),
            probe_timeout: Duration::from_millis(2500),
            control_retry: Duration::from_millis(500),
            max_backoff: Duration::from_secs(1),
            fallback_after: Duration::from_secs(4),
            return_interval: Duration::from_secs(5),
            startup_deadline: Duration::from_secs(7),
            path_deadline: Duration::from_secs(120),
            proof_deadline: Duration::from_secs(60),
            stall_warning: Duration::from_secs(60),
            checks: false,
            planted: None,
        }
    }
}
