//! The types of a schedule file, and their conversion to and from those that run.
//!
//! A quoted name is in users' files and never changes. The name after it is the live type's, so a
//! field that is renamed or added there fails to compile here. A new field goes under `or`, with
//! the value that keeps the run of an older file as it was.

use fabric_trait::fault::{self, FaultKind};
use mpi_core::report::Verdict;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

/// What a Keel with no segments, and no budget for envelopes, had in effect.
pub(super) const UNSEGMENTED: usize = 1 << 30;
pub(super) const UNLIMITED: usize = usize::MAX;

pub(crate) trait Stores<Live> {
    fn store(live: &Live) -> Self;
    fn load(self) -> Result<Live, String>;
}

macro_rules! as_they_are {
    ($($type:ty),*) => {$(
        impl Stores<Self> for $type {
            fn store(live: &Self) -> Self { live.to_owned() }
            fn load(self) -> Result<Self, String> { Ok(self) }
        }
    )*};
}

// The names of verdicts and of kinds of fault are fixed by the user docs, in tables of their own.
as_they_are!(bool, u8, u16, u32, u64, usize, String, PathBuf, Duration, Verdict, FaultKind);

macro_rules! structs {
    ($(struct $stored:ident = $live:path { $($name:literal $field:ident: $type:ty),* $(,)? }
        $(or { $($late_name:literal $late:ident: $late_type:ty = $absent:expr),* $(,)? })?
    )*) => {$(
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $stored {
            $(#[serde(rename = $name)] $field: $type,)*
            $($(#[serde(rename = $late_name)] $late: Option<$late_type>,)*)?
        }

        impl Stores<$live> for $stored {
            fn store(live: &$live) -> Self {
                Self {
                    $($field: Stores::store(&live.$field),)*
                    $($($late: Some(Stores::store(&live.$late)),)*)?
                }
            }

            fn load(self) -> Result<$live, String> {
                type Live = $live;
                Ok(Live {
                    $($field: self.$field.load()?,)*
                    $($($late: self.$late.unwrap_or($absent).load()?,)*)?
                })
            }
        }
    )*};
}

macro_rules! enums {
    ($(enum $stored:ident = $live:path {
        $($name:literal $variant:ident $(($only:ident: $only_type:ty))?
        $({ $($field_name:literal $field:ident: $type:ty),* })?),* $(,)?
    })*) => {$(
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        enum $stored {$(
            #[serde(rename = $name)]
            $variant $(($only_type))? $({ $(#[serde(rename = $field_name)] $field: $type),* })?,
        )*}

        impl Stores<$live> for $stored {
            fn store(live: &$live) -> Self {
                type Live = $live;
                match live {$(
                    Live::$variant $(($only))? $({ $($field),* })? => Self::$variant
                        $((Stores::store($only)))? $({ $($field: Stores::store($field)),* })?,
                )*}
            }

            fn load(self) -> Result<$live, String> {
                type Live = $live;
                Ok(match self {$(
                    Self::$variant $(($only))? $({ $($field),* })? => Live::$variant
                        $(($only.load()?))? $({ $($field: $field.load()?),* })?,
                )*})
            }
        }
    )*};
}

structs! {
    struct File = super::ScheduleFile {
        "format" format: String, "version" version: u32, "keel" keel: String,
        "command" command: Vec<String>, "folder" folder: PathBuf, "input" input: Option<PathBuf>,
        "verdict" verdict: Verdict, "summary" summary: String, "digest" digest: String,
        "inexact" inexact: bool, "schedule" schedule: Schedule, "steps" steps: Vec<Vec<String>>,
    }
    struct Schedule = super::Schedule {
        "seed" seed: u64, "faults" faults: Vec<Fault>, "choices" choices: Vec<Forced>,
        "placement" placement: Vec<u32>, "paths" paths: Paths, "config" config: Config,
        "hardware" hardware: Hardware, "timing" timing: Timing, "pacing" pacing: Pacing,
        "dice" dice: Option<Dice>, "steering" steering: Option<Steering>,
    } or {
        "crowded" oversubscribed: bool = false,
        "polls" polls: u64 = 1_000_000,
        "matches" matches: Vec<Forced> = Vec::new(),
        "machine" machine: Option<Machine> = None,
        "timed" is_timed: bool = false,
        "spawned" spawned: u32 = 0,
        "traps" traps: u32 = 0,
        "watches_messages" watches_messages: bool = false,
        "ignored" ignored: Vec<String> = Vec::new(),
    }
    struct Config = mpi_core::Config { "planted" planted: Option<String> } or {
        "rank" rank: u32 = 0,
        "size" size: u32 = 1,
        "eager_limit" eager_limit: usize = 64 << 10,
        "read_threshold" read_threshold: usize = 4 << 10,
        "copy_threshold" copy_threshold: usize = 32 << 10,
        "split_threshold" split_threshold: usize = 32 << 10,
        "transfer_chunk" transfer_chunk: usize = 1 << 20,
        "stripe_threshold" stripe_threshold: usize = 128 << 10,
        "segment_size" segment_size: usize = UNSEGMENTED,
        "unexpected_budget" unexpected_budget: usize = 64 << 20,
        "envelope_budget" envelope_budget: usize = UNLIMITED,
        "send_budget" send_budget: usize = 64 << 20,
        "window" window: u32 = 64,
        "first_sequence" first_sequence: u32 = 0,
        "first_epoch" first_epoch: u16 = 0,
        "rdma_rings" rdma_rings: RingUse = RingUse::WhereSafe,
        "rings" rings: u32 = 16,
        "ring_after" ring_after: u32 = 32,
        "recall_after" recall_after: u32 = 8,
        "promote_after" promote_after: u32 = 128,
        "idle_after" idle_after: Duration = Duration::from_secs(1),
        "relay_radix" relay_radix: u32 = 16,
        "lost_contentions" lost_contentions: u32 = 0,
        "ack_delay" ack_delay: Duration = Duration::from_millis(1),
        "nudge_after" nudge_after: Duration = Duration::from_millis(100),
        "silence" silence: Duration = Duration::from_secs(4),
        "probe_timeout" probe_timeout: Duration = Duration::from_millis(2500),
        "control_retry" control_retry: Duration = Duration::from_millis(500),
        "max_backoff" max_backoff: Duration = Duration::from_secs(1),
        "fallback_after" fallback_after: Duration = Duration::from_secs(4),
        "return_interval" return_interval: Duration = Duration::from_secs(5),
        "startup_deadline" startup_deadline: Duration = Duration::from_secs(7),
        "path_deadline" path_deadline: Duration = Duration::from_secs(120),
        "proof_deadline" proof_deadline: Duration = Duration::from_secs(60),
        "stall_warning" stall_warning: Duration = Duration::from_secs(60),
        "checks" checks: bool = false,
    }
    struct Hardware = fabric_sim::Hardware {
        "frame-size" frame_size: usize, "inline-size" inline_size: usize,
        "send-queue" send_queue: u32, "receive-slots" receive_slots: u32,
        "max-transfer" max_transfer: usize, "mtu" mtu: u32, "ring-slots" ring_slots: u32,
        "cross-process-reads" cross_process_reads: bool,
        "retry-timeout-micros" retry_timeout_micros: u32, "slow-to-fail" slow_to_fail: bool,
        "keeps-completions" keeps_completions: bool, "transfer-pieces" transfer_pieces: u32,
    } or {
        "rdma-writes" rdma_writes: bool = false,
        "writes-in-order" writes_in_order: bool = false,
        "second-port-reads" second_port_reads: u32 = 0,
        "connections" connections: Option<u32> = None,
        "spare-port" spare_port: bool = false,
    }
    struct Machine = fabric_sim::Machine {
        "link-layer" link_layer: LinkLayer, "cards" cards: u8, "bond-members" bond_members: u8,
        "mtu" mtu: u32, "max-qp" max_qp: u32, "max-mr" max_mr: u32,
        "partition-keys" partition_keys: Vec<u16>, "writes-in-order" writes_in_order: bool,
        "lock-limit-kib" lock_limit_kib: u32, "userfaultfd" userfaultfd: bool,
        "gigabits" gigabits: u32, "million-messages" million_messages: u32,
        "packet-overhead" packet_overhead: u32, "latency-ns" latency_ns: u32,
        "post-ns" post_ns: u32, "completion-ns" completion_ns: u32,
        "queue-pair-ns" queue_pair_ns: u32, "register-ns" register_ns: u32,
        "register-ps-per-byte" register_ps_per_byte: u32, "call-ns" call_ns: u32,
        "copy-megabytes" copy_megabytes: u32, "shm-latency-ns" shm_latency_ns: u32,
        "shm-frame-ns" shm_frame_ns: u32, "cma-ns" cma_ns: u32,
    }
    struct Paths = super::Paths { "shm" shm: bool, "verbs" verbs: bool, "tcp" tcp: bool }
    struct Timing = fabric_sim::Timing {
        "key" key: u32, "link-spread" link_spread: u8, "post-spread" post_spread: u8,
    } or {
        "moderates" moderates: bool = false,
    }
    struct Pacing = super::Pacing {
        "key" key: u32, "speed-spread" speed_spread: u8, "yields" yields: u32,
        "computes" computes: u32, "demotions" demotions: u32, "horizon-micros" horizon_micros: u32,
        "helper-micros" progress_micros: u32,
    }
    struct Dice = fabric_sim::Dice {
        "key" key: u64, "kinds" kinds: Vec<FaultKind>, "odds" odds: u32,
        "favours-edges" favours_edges: bool, "budget" budget: u32,
    }
    struct Steering = super::Steering {
        "key" key: u32, "reordered" reordered: u8, "unbuffered" unbuffered: u8,
        "withheld" withheld: u8, "synchronised" synchronised: u8,
    } or {
        "odd-writes" odd_writes: u8 = 0,
        "failed-writes" failed_writes: u8 = 0,
    }
    struct Forced = super::Forced { "rank" rank: u32, "choice" choice: Decision }
    struct Fault = fault::Fault {
        "from" from: u32, "to" to: u32, "at" at: Option<Label>, "effect" effect: Effect,
    }
    struct Label = fabric_trait::Label {
        "message" message: u32, "step" step: Step, "attempt" attempt: u16,
    }
}

enums! {
    enum LinkLayer = fabric_sim::LinkLayer { "infiniband" InfiniBand, "roce" Roce }
    enum RingUse = mpi_core::RingUse { "never" Never, "where-safe" WhereSafe, "always" Always }
    enum Decision = super::Decision {
        "source" Source { "number" number: u32, "source" source: u32 },
        "unbuffered" Unbuffered { "to" to: u32, "message" message: u32 },
        "any" Any { "number" number: u32, "index" index: u32 },
        "withheld" Withheld { "number" number: u32 },
        "synchronised" Synchronised { "context" context: u64, "number" number: u32 },
        "failed-write" FailedWrite { "number" number: u32 },
        "short-write" ShortWrite { "number" number: u32 },
        "slow-write" SlowWrite { "number" number: u32, "micros" micros: u32 },
        "cancelled" Cancelled { "number" number: u32 },
        "tested" Tested { "number" number: u32, "misses" misses: u64 },
        "missed" Missed { "number" number: u32, "misses" misses: u64 },
        "returned" Returned { "number" number: u32, "index" index: u32 },
        "eager-bound" EagerBound { "to" to: u32, "bytes" bytes: u32 },
    }
    enum Step = fabric_trait::Step {
        "eager" Eager, "announce" Rts, "pull" Cts, "data" Data, "read" Read, "write" Write,
        "finished" Fin, "notice" Notice, "update" Update, "probe" Probe,
    }
    enum Span = fault::Span { "micros" Micros(micros: u64), "forever" Forever }
    enum Effect = fault::Effect {
        "retry-exceeded" RetryExceeded { "delivered" delivered: bool, "both-told" both_told: bool },
        "lost-completion" LostCompletion,
        "lost-receive" LostReceive,
        "late-completion" LateCompletion { "span" span: Span },
        "overrun" Overrun,
        "credit-starvation" CreditStarvation { "span" span: Span },
        "receiver-not-ready" ReceiverNotReady { "span" span: Span },
        "port-flap" PortFlap { "span" span: Span },
        "outage" Outage { "span" span: Span },
        "partition" Partition { "span" span: Span },
        "loss" Loss { "percent" percent: u8, "span" span: Span },
        "large-frames-dropped" LargeFramesDropped { "above" above: u32, "span" span: Span },
        "pulled-cable" PulledCable { "span" span: Span },
        "connection-reset" ConnectionReset,
        "failed-registration" FailedRegistration { "count" count: u32 },
        "slow-rank" SlowRank { "span" span: Span },
        "paused-rank" PausedRank { "span" span: Span },
        "dead-rank" DeadRank,
        "dead-host" DeadHost,
        "slow-control" SlowControl { "span" span: Span },
        "broken-control" BrokenControl { "span" span: Span },
    }
}

impl<Live, T: Stores<Live>> Stores<Vec<Live>> for Vec<T> {
    fn store(live: &Vec<Live>) -> Self {
        live.iter().map(T::store).collect()
    }

    fn load(self) -> Result<Vec<Live>, String> {
        self.into_iter().map(T::load).collect()
    }
}

impl<Live, T: Stores<Live>> Stores<Option<Live>> for Option<T> {
    fn store(live: &Option<Live>) -> Self {
        live.as_ref().map(T::store)
    }

    fn load(self) -> Result<Option<Live>, String> {
        self.map(T::load).transpose()
    }
}

impl Stores<fabric_trait::Rank> for u32 {
    fn store(rank: &fabric_trait::Rank) -> Self {
        rank.0
    }

    fn load(self) -> Result<fabric_trait::Rank, String> {
        Ok(fabric_trait::Rank(self))
    }
}

impl Stores<crate::Rule> for String {
    fn store(rule: &crate::Rule) -> Self {
        rule.to_string()
    }

    fn load(self) -> Result<crate::Rule, String> {
        self.parse()
    }
}

impl Stores<mpi_core::Bug> for String {
    fn store(bug: &mpi_core::Bug) -> Self {
        bug.name().to_owned()
    }

    fn load(self) -> Result<mpi_core::Bug, String> {
        self.replace("short-way-", "fast-path-").parse()
    }
}

impl Stores<crate::steps::Step> for String {
    fn store(step: &crate::steps::Step) -> Self {
        format!("{} {:08x} {}", step.number, step.sum, step.text)
    }

    fn load(self) -> Result<crate::steps::Step, String> {
        let parse = || {
            let (number, rest) = self.trim().split_once(' ')?;
            let (sum, text) = rest.split_once(' ')?;
            let (number, sum) = (number.parse().ok()?, u32::from_str_radix(sum, 16).ok()?);
            Some(crate::steps::Step { number, sum, text: text.to_owned() })
        };
        parse().ok_or_else(|| format!("{self:?} is not a step's number, checksum and words"))
    }
}
