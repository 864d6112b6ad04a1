//! Ordered frames and transfers to every peer, over whichever fabric reaches it.
//!
//! Above this module nothing is lost, repeated or reordered, and no link has a name. Read
//! `send.rs` and `poll.rs` first, then `reliable.rs`.

mod connections;
mod credits;
mod datagram;
mod direct;

mod header;
mod notices;
mod other_jobs;
mod poll;
mod probes;
mod recovery;
mod reliable;
mod retransmit;
mod rings;
mod route;
mod send;
mod send_queue;
mod sequence;
mod setup;
mod state;
mod striping;
mod timers;
mod transfers;
mod watchdog;

pub(crate) use poll::{Polled, Slot};
pub(crate) use route::{TransferPath, Way};
pub use setup::SetupMessage;
pub(crate) use state::LinkState;
pub use striping::Striped;
pub(crate) use transfers::{Ended, Job};

use crate::config::Config;
use crate::journal::Journal;
use crate::time::Instant;
use direct::Direct;
use fabric_trait::{Fabric, PeerMap, Rank};
use reliable::{Cx, Reliable};
use retransmit::Spares;
use rings::{Rings, Staging};
use std::collections::VecDeque;

/// The way to one peer, chosen on first use. A plain tag is the quickest to test.
#[repr(u8)]
enum Route {
    /// The rank itself.
    Local,
    Direct(Direct),
    Reliable(Box<Reliable>),
    /// Nothing reaches it, and the job is ending.
    None,
}

struct Channel {
    route: Route,
    /// The longest frame for the protocol above: the same on every fabric that reaches the peer.
    frame_size: usize,
    watched: bool,
}

/// What the peers have in common.
struct Shared<F> {
    config: Config,
    fabrics: Vec<F>,
    /// For each fabric: its open links, counting one for good where it is lossless.
    open_links: Vec<u32>,
    /// For each fabric.
    usage: Vec<connections::Usage>,
    /// The peers that have sent a stream since the last tick, and before that one.
    busy_peers: [u32; 2],
    /// Peers whose posts found the fabric full, though their links had room.
    blocked: VecDeque<Rank>,
    /// Peers on datagrams that have earned a connection.
    deserving: Vec<Rank>,
    /// The frame last put together from datagrams, and whether it is yet to be handed on.
    assembled: (Vec<u8>, bool),
    /// As of the last tick.
    now: Instant,
    leaving: bool,
    notices: notices::Notices,
    spares: Spares,
    /// Where a short frame for a link that can fail is put together.
    staging: Staging,
    rings: Rings,
    /// With each, whether it must take no relay.
    outbox: VecDeque<(Rank, SetupMessage, bool)>,
    ended: VecDeque<Ended>,
    proved: Vec<u32>,
}

/// With less, nearly every frame would be answered by an update.
const LEAST_WINDOW: u32 = 4;

impl Channel {
    #[inline(always)]
    fn with_reliable<F, T>(
        &mut self,
        (watched, soonest_timer): (&mut Vec<Rank>, &mut Instant),
        mut cx: Cx<F>,
        step: impl FnOnce(&mut Reliable, &mut Cx<F>) -> T,
    ) -> Option<T> {
        let Route::Reliable(reliable) = &mut self.route else { return None };
        if !self.watched {
            fabric_trait::hint::unlikely();
            self.watched = true;
            watched.push(reliable.peer);
        }
        let outcome = step(reliable, &mut cx);
        if !matches!(reliable.setup, setup::Setup::Idle) {
            *soonest_timer = reliable.setup.deadline().min(*soonest_timer);
        }
        Some(outcome)
    }
}

impl<F: Fabric> Shared<F> {
    /// One of `peers`' share of half the receive slots. Updates use the rest.
    fn credit_share(&self, fabric: usize, peers: u32) -> u32 {
        let slots = self.fabrics[fabric].profile().receive_slots / 2;
        (slots / peers.max(1)).max(LEAST_WINDOW.min(slots)).min(self.config.window).max(1)
    }
}

pub(crate) struct Links<F> {
    shared: Shared<F>,
    channels: PeerMap<Channel>,
    /// One bit for each fabric.
    lossless: u32,
    /// The fabrics that are armed before a sleep.
    to_arm: Vec<usize>,
    /// Peers that may have a timer running.
    watched: Vec<Rank>,
    /// None of their timers runs out before this.
    soonest_timer: Instant,
    /// Since the last tick.
    are_timers_started: bool,
    soon: Instant,
    local: VecDeque<Vec<u8>>,
    /// The fabric to poll first, so that a busy one starves no other.
    cursor: usize,
    /// Peers that get no transfers on a lossless fabric.
    pub without_cma: Vec<Rank>,
}

impl<F: Fabric> Links<F> {
    pub fn new(config: Config, fabrics: Vec<F>) -> Self {
        let open_links: Vec<_> = fabrics.iter().map(|end| end.profile().lossless.into()).collect();
        Self {
            lossless: open_links.iter().enumerate().map(|(at, is): (_, &u32)| is << at).sum(),
            to_arm: (0..fabrics.len()).filter(|&at| fabrics[at].profile().needs_arming).collect(),
            soonest_timer: Instant::NEVER,
            are_timers_started: false,
            soon: Instant(0) + config.ack_delay,
            shared: Shared {
                config: Config { window: config.window.max(1), ..config },
                open_links,
                usage: fabrics.iter().map(|_| Default::default()).collect(),
                busy_peers: [0; 2],
                blocked: VecDeque::new(),
                deserving: Vec::new(),
                assembled: Default::default(),
                fabrics,
                now: Instant(0),
                leaving: false,
                notices: Default::default(),
                spares: Spares::default(),
                staging: Staging::default(),
                rings: Rings::default(),
                outbox: VecDeque::new(),
                ended: VecDeque::new(),
                proved: Vec::new(),
            },
            channels: PeerMap::default(),
            watched: Vec::new(),
            local: VecDeque::new(),
            cursor: 0,
            without_cma: Vec::new(),
        }
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    pub fn fabrics(&self) -> &[F] {
        &self.shared.fabrics
    }

    pub fn fabrics_mut(&mut self) -> &mut [F] {
        &mut self.shared.fabrics
    }

    #[inline]
    pub fn set_armed(&mut self, is_armed: bool) {
        self.to_arm.iter().for_each(|&at| self.shared.fabrics[at].set_armed(is_armed));
    }

    /// Runs `step` if `peer` is on fabrics that can fail, and keeps an eye on it afterwards.
    #[inline(always)]
    fn with_reliable<T>(
        &mut self,
        journal: &mut Journal,
        peer: Rank,
        step: impl FnOnce(&mut Reliable, &mut Cx<F>) -> T,
    ) -> Option<T> {
        let (watch, cx) = (
            (&mut self.watched, &mut self.soonest_timer),
            Cx { shared: &mut self.shared, journal },
        );
        self.channels.get_mut(peer)?.with_reliable(watch, cx, step)
    }

    #[inline]
    pub fn has_results(&self) -> bool {
        !self.shared.ended.is_empty() || !self.shared.proved.is_empty()
    }

    pub fn next_ended(&mut self) -> Option<Ended> {
        self.shared.ended.pop_front()
    }

    pub fn next_proved(&mut self) -> Option<u32> {
        self.shared.proved.pop()
    }

    /// Has [`Links::next_proved`] return `request` once a link to `peer` has passed its probes.
    pub fn prove(&mut self, journal: &mut Journal, peer: Rank, request: u32) {
        self.route(journal, peer);
        let started = self.with_reliable(journal, peer, |peer, cx| {
            let is_needed = peer.active.is_none() && peer.proof.is_none();
            if is_needed {
                peer.proof = Some(watchdog::Proof { request, overdue_at: None });
                // A rank proves a few links, and every rank waits for them.
                peer.is_called_directly = true;
                peer.want_link(cx);
            }
            is_needed
        });
        if started != Some(true) {
            self.shared.proved.push(request);
        }
    }

    pub fn on_setup_message(
        &mut self,
        journal: &mut Journal,
        from: Rank,
        message: SetupMessage,
        is_direct: bool,
    ) {
        self.route(journal, from);
        if let SetupMessage::Offer { terms, .. } = message
            && terms.is_promotion
            && let Some(fabric) =
                self.shared.fabrics.iter().position(|it| terms.is_for(it.profile()))
        {
            self.make_room(journal, fabric);
        }
        self.with_reliable(journal, from, |peer, cx| {
            peer.is_called_directly |= is_direct;
            peer.on_setup_message(cx, message);
        });
    }

    pub fn next_setup_message(&mut self) -> Option<(Rank, SetupMessage, bool)> {
        self.shared.outbox.pop_front()
    }
}
