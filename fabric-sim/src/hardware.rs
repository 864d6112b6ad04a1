//! What a seed decides about the machines: their queues, their delays and who runs where.

use crate::Machine;
use crate::hash::{label_word, mix, pair_word};
use fabric_trait::{FabricKind, Label, MIN_FRAME_SIZE, Profile, Rank};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The host of each rank.
pub type Placement = Arc<[u32]>;

pub fn pick<T: Copy>(rng: &mut impl Rng, values: &[T]) -> T {
    *values.choose(rng).expect("the list is not empty")
}

/// The NICs and queues of every host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub frame_size: usize,
    pub inline_size: usize,
    pub send_queue: u32,
    pub receive_slots: u32,
    pub max_transfer: usize,
    pub mtu: u32,
    /// The frames that a shared-memory ring holds.
    pub ring_slots: u32,
    /// Whether one process may read another's memory.
    pub cross_process_reads: bool,
    /// How long a NIC waits before each of its retries.
    pub retry_timeout_micros: u32,
    /// Whether a planned RETRY_EXC waits out those retries, or is the end of earlier ones.
    pub slow_to_fail: bool,
    /// Soft-RoCE keeps the unpolled completions of a destroyed queue pair; mlx5 deletes them.
    pub keeps_completions: bool,
    /// The moments at which a transfer touches its buffers. More than one lets it tear.
    pub transfer_pieces: u32,
    /// Whether verbs can write a frame to memory that the peer polls.
    pub rdma_writes: bool,
    /// If not, the end of such a write may land first.
    pub writes_in_order: bool,
    /// The reads that each link of a second port carries before it fails. With 0 there is no such
    /// port, and with 1 only its probe passes.
    pub second_port_reads: u32,
    /// The most connections of a rank that has datagrams too. With `None` it has no datagrams.
    pub connections: Option<u32>,
    /// Whether each host has another port, which does not flap with the first.
    pub spare_port: bool,
}

impl Default for Hardware {
    fn default() -> Self {
        Self {
            frame_size: 8256,
            inline_size: 220,
            send_queue: 128,
            receive_slots: 512,
            max_transfer: 1 << 30,
            mtu: 4096,
            ring_slots: 64,
            cross_process_reads: true,
            retry_timeout_micros: 67_000,
            slow_to_fail: false,
            keeps_completions: false,
            transfer_pieces: 2,
            rdma_writes: false,
            writes_in_order: false,
            second_port_reads: 0,
            connections: None,
            spare_port: false,
        }
    }
}

impl Hardware {
    pub fn draw(rng: &mut impl Rng) -> Self {
        Self {
            frame_size: pick(rng, &[512, 2048, 4096, 8256, 8256, 8256]),
            inline_size: pick(rng, &[0, 64, 220]),
            send_queue: pick(rng, &[4, 5, 8, 32, 128]),
            receive_slots: pick(rng, &[4, 16, 64, 512, 512]),
            max_transfer: pick(rng, &[1 << 14, 1 << 16, 1 << 20, 1 << 30, 1 << 30]),
            mtu: pick(rng, &[1024, 2048, 4096]),
            ring_slots: pick(rng, &[1, 2, 8, 64, 64]),
            cross_process_reads: rng.random_ratio(7, 8),
            retry_timeout_micros: pick(rng, &[50, 1_000, 67_000, 268_000]),
            slow_to_fail: rng.random_ratio(1, 3),
            keeps_completions: rng.random(),
            transfer_pieces: pick(rng, &[1, 1, 2, 3]),
            ..Self::default()
        }
    }

    /// Adds what only some NICs can do. A second port fails only if it `may_fail`.
    pub fn with_abilities(self, rng: &mut impl Rng, may_fail: bool) -> Self {
        let lasts = if may_fail && rng.random() { rng.random_range(1..4) } else { u32::MAX };
        Self {
            rdma_writes: rng.random_ratio(2, 3),
            writes_in_order: rng.random(),
            second_port_reads: if rng.random_ratio(1, 3) { lasts } else { 0 },
            ..self
        }
    }

    /// Adds what only large jobs and large hosts meet.
    pub fn with_bounds(self, rng: &mut impl Rng) -> Self {
        let connections = Some(pick(rng, &[0, 1, 1, 2, 2, 4])).filter(|_| rng.random_ratio(1, 6));
        Self { connections, spare_port: rng.random_ratio(1, 6), ..self }
    }

    /// Names the first value that no fabric could have.
    pub fn check(&self) -> Result<(), String> {
        let limits = [
            ("frame-size", self.frame_size as u64, MIN_FRAME_SIZE as u64, 1 << 20),
            ("send-queue", self.send_queue.into(), 4, 1 << 16),
            ("receive-slots", self.receive_slots.into(), 1, 1 << 20),
            ("mtu", self.mtu.into(), 256, 4096),
            ("ring-slots", self.ring_slots.into(), 1, 1 << 20),
            ("retry-timeout-micros", self.retry_timeout_micros.into(), 1, 10_000_000),
            ("transfer-pieces", self.transfer_pieces.into(), 1, 64),
        ];
        match limits.iter().find(|(_, value, least, most)| value < least || value > most) {
            Some((name, value, least, most)) => {
                Err(format!("{name} is {value}, and must be from {least} to {most}"))
            }
            None => Ok(()),
        }
    }

    pub fn profile(&self, kind: FabricKind) -> Profile {
        let verbs = kind == FabricKind::Verbs;
        Profile {
            kind,
            port: 0,
            lossless: kind == FabricKind::Shm,
            frame_size: self.frame_size,
            inline_size: if verbs { self.inline_size } else { self.frame_size },
            rdma_writes: verbs && self.rdma_writes && self.inline_size > 0,
            shares_memory: kind == FabricKind::Shm,
            send_queue: self.send_queue,
            receive_slots: self.receive_slots,
            max_transfer: if kind == FabricKind::Tcp { 0 } else { self.max_transfer },
            mtu: if verbs { self.mtu } else { 0 },
            most_connections: self.connections.filter(|_| verbs),
            retry_millis: 0,
            caches_registrations: true,
            needs_arming: false,
        }
    }
}

/// How far delays stray from the usual. The default is calm: they do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub key: u32,
    /// One link may be up to 2 to this power slower than another, all the time.
    pub link_spread: u8,
    /// One post may be up to 2 to this power slower than another.
    pub post_spread: u8,
    /// Whether a send's completion, on any fabric, may wake its rank only after a while.
    pub moderates: bool,
}

impl Timing {
    const WIDEST: u8 = 8;

    pub fn draw(rng: &mut impl Rng) -> Self {
        let key: u32 = rng.random();
        Self {
            key,
            moderates: !key.is_multiple_of(8),
            link_spread: rng.random_range(0..=Self::WIDEST),
            post_spread: rng.random_range(0..=Self::WIDEST),
        }
    }

    /// One direction of a link.
    pub(crate) fn lane(
        &self,
        machine: Option<&Machine>,
        kind: FabricKind,
        from: Rank,
        to: Rank,
    ) -> Lane {
        let usual: u64 = match kind {
            FabricKind::Shm => machine.map_or(150, |it| it.shm_latency_ns.into()),
            FabricKind::Verbs => machine.map_or(1_000, |it| it.latency_ns.into()),
            FabricKind::Tcp => 10_000,
        };
        let stretches = |spread: u8| spread.min(Self::WIDEST) as u64 + 1;
        let key = mix(self.key.into(), [pair_word(from, to)]);
        let own = usual << (key % stretches(self.link_spread));
        Lane { key, usual, own, stretches: stretches(self.post_spread) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Lane {
    key: u64,
    usual: u64,
    own: u64,
    stretches: u64,
}

impl Lane {
    /// The time that a post takes to cross from one NIC to another, whatever its size.
    #[inline]
    pub fn latency(&self, label: Label) -> u64 {
        (self.own + (self.usual << (mix(self.key, [label_word(label)]) % self.stretches))) / 2
    }
}
