//! Every `KEEL_*` setting. This one table makes [`Settings`], `keel info` and `docs/settings.md`.

use std::time::Duration;

use fabric_trait::tuning::Tuning;

use super::value::{
    FabricChoice, Parsed, bytes, deadline, fabric, mtu, name, number, or_auto, or_none, path,
    ring_use, spin, switch,
};
use super::{InitialErrhandler, tuning};

/// A row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub variable: &'static str,
    /// The value when the variable is unset or empty, as a user would write it.
    pub default: &'static str,
    pub topic: &'static str,
    pub meaning: &'static str,
    pub(super) apply: fn(&mut Settings, &str) -> Parsed<()>,
}

macro_rules! settings {
    ($($topic:literal { $(
        $variable:literal = $default:literal, $field:ident: $type:ty = $parse:expr, $meaning:literal
    )* })*) => {
        /// The settings in force for one rank.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[doc = $meaning] pub $field: $type,)*)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($($field: $parse($default).expect("the table's defaults are valid"),)*)* }
            }
        }

        impl Setting {
            pub const ALL: &[Self] = &[$($(Self {
                variable: $variable,
                default: $default,
                topic: $topic,
                meaning: $meaning,
                apply: |settings, text| $parse(text).map(|value| settings.$field = value),
            },)*)*];
        }
    };
}

settings! {
    "Fabrics" {
        "KEEL_FABRIC" = "auto", fabric: FabricChoice = fabric,
        "The same as `--fabric`. `auto` uses shared memory within a host, and between hosts RDMA \
         where it works and TCP where it does not. `verbs` allows only RDMA between hosts. `tcp` \
         uses TCP between all ranks. `shm` refuses a job on several hosts."
        "KEEL_FALLBACK" = "on", fallback: bool = switch,
        "Whether, under `auto`, TCP takes over from an RDMA path that stays dead."
        "KEEL_TCP_INTERFACE" = "auto", tcp_interface: Option<String> = or_auto(name),
        "The network interface for messages over TCP, such as `eth0`."
        "KEEL_CONTROL_INTERFACE" = "auto", control_interface: Option<String> = or_auto(name),
        "The network interface for link set-up, recovery and diagnosis between hosts. `auto` \
         tries all of a host's addresses, and keeps the first that answers with the job's secret."
    }
    "Launchers" {
        "KEEL_PMIX_LIBRARY" = "auto", pmix_library: Option<String> = or_auto(path),
        "The libpmix to load under a [PMIx launcher](cluster.md#pmix). `auto` is the launcher's \
         own where Keel can see which that is, and else the `libpmix.so.2` that the loader finds."
    }
    "Deadlines" {
        "KEEL_STARTUP_DEADLINE" = "none", startup_deadline: Option<Duration> = or_none(deadline),
        "How long each phase of start-up may take before the job ends with a report. With `none`, \
         a long phase is only reported as `stalled`."
        "KEEL_PATH_DEADLINE" = "120s", path_deadline: Duration = deadline,
        "How long attempts to reach a rank or a host may fail before it is `unreachable`. A \
         process that is only stopped fails none, and time spent suspended does not count."
        "KEEL_STALL_WARNING" = "60s", stall_warning: Duration = deadline,
        "How long a wait lasts before it is reported as `stalled`. The job goes on, and each \
         later report waits twice as long."
    }
    "Messages and waiting" {
        "KEEL_EAGER_LIMIT" = "auto", eager_limit: Option<usize> = or_auto(bytes),
        "The longest message that is sent before its receive is posted. `auto` suits each fabric."
        "KEEL_UNEXPECTED_LIMIT" = "64MiB", unexpected_limit: usize = bytes,
        "The payload that a rank holds for messages that no receive has matched. It also \
         bounds their number. Past it, senders are slowed."
        "KEEL_SEND_COPY_LIMIT" = "64MiB", send_copy_limit: usize = bytes,
        "The small messages that a sender copies for receivers that are past that limit. Past \
         this one, its sends wait for their receives."
        "KEEL_SPIN" = "auto", spin: Option<Duration> = or_auto(spin),
        "How long a waiting rank spins before it offers its core to others, up to 100 ms. `auto` \
         is 50 µs, or 0 where ranks outnumber cores."
        "KEEL_OVERSUBSCRIBED" = "auto", oversubscribed: Option<bool> = or_auto(switch),
        "Whether this host's ranks outnumber its cores. Keel's `mpiexec` sets it; under other \
         launchers, ranks compare the cores that they may use."
        "KEEL_TUNING" = "auto", tuning: Option<Tuning> = or_auto(tuning::parse),
        "The [processor tuning](#processor-tuning): a processor, fields, or both, such as \
         `zen4,cma-from=1MiB`. `auto` goes by CPUID."
    }
    "RDMA" {
        "KEEL_DEVICE" = "auto", device: Option<String> = or_auto(name),
        "The HCA, such as `mlx5_0`. `auto` takes the nearest one with an active port."
        "KEEL_PORT" = "auto", port: Option<u8> = or_auto(number(1..=255)),
        "The HCA's port, counted from 1."
        "KEEL_GID_INDEX" = "auto", gid_index: Option<u32> = or_auto(number(0..=255)),
        "The port's GID. `auto` picks by type, RoCE v2 with an IPv4 address first."
        "KEEL_SERVICE_LEVEL" = "0", service_level: u8 = number(0..=15),
        "The InfiniBand service level."
        "KEEL_PARTITION_KEY" = "auto", partition_key: Option<u16> = or_auto(number(1..=0xffff)),
        "The InfiniBand partition, such as `0x8001`. `auto` takes the first with full membership."
        "KEEL_TRAFFIC_CLASS" = "auto", traffic_class: Option<u8> = or_auto(number(0..=255)),
        "The RoCE traffic class: four times the DSCP that a lossless network asks for. \
         `auto` takes the port's global class, or else 106."
        "KEEL_ACK_TIMEOUT" = "18", ack_timeout: u8 = number(1..=31),
        "The HCA waits 4.096 µs × 2 to this power for an acknowledgement, seven times. With 18 \
         that is 7.5 s in all."
        "KEEL_CONNECTIONS" = "auto", connections: Option<u32> = or_auto(number(0..=512)),
        "The most peers that a rank has an RC queue pair for. It reaches the rest by datagrams. \
         `auto` is its share of the HCA's queue pairs, which is also the limit."

        "KEEL_RELAY_RADIX" = "16", relay_radix: u32 = number(2..=65535),
        "In a job of more ranks than its square, links are set up through relays. A rank then calls \
         fewer than this many others for each digit of the job's size in this base."
        "KEEL_MTU" = "auto", mtu: Option<u32> = or_auto(mtu),
        "The largest RDMA packet. `auto` is the port's, lowered if a path drops large packets."
        "KEEL_REGISTRATION_CACHE" = "on", registration_cache: bool = switch,
        "Whether a buffer stays registered with the HCA between messages, where that is safe."
        "KEEL_RDMA_RINGS" = "auto", rdma_rings: mpi_core::RingUse = ring_use,
        "Whether busy peers write small messages into rings that the receiver polls. `auto` does so \
         where the HCA promises to place writes in order, `off` never, and `force` on any HCA, \
         with checksums."
        "KEEL_STRIPING" = "on", striping: bool = switch,
        "Whether large messages also use a second port that is as fast as the first."
    }
    "Dynamic processes" {
        "KEEL_CONNECT_TIMEOUT" = "180s", connect_timeout: Option<Duration> = or_none(deadline),
        "How long `MPI_Comm_connect` waits for the port's owner to accept, before it fails with \
         `MPI_ERR_PORT`. The info key `timeout` overrules it."
        "KEEL_NAME_FOLDER" = "auto", name_folder: Option<String> = or_auto(path),
        "Where [published names](dynamic-processes.md#published-names) are kept for jobs of other \
         launchers. `auto` is `keel-names-UID` in the host's temporary folder."
    }
    "Errors" {
        "KEEL_INITIAL_ERRHANDLER" = "mpi_errors_are_fatal",
        initial_errhandler: InitialErrhandler = InitialErrhandler::parse,
        "The same as `-initial-errhandler`: the error handler of the predefined communicators, and \
         of calls made outside them. It may also be `mpi_errors_abort` or `mpi_errors_return`."
    }
    "Looking inside" {
        "KEEL_VERBOSE" = "off", verbose: bool = switch,
        "The same as `-verbose`: each rank prints the phases of its start-up and the fabrics it \
         chose, and its counters at the end."
        "KEEL_SEED" = "auto", seed: Option<u64> = or_auto(number(0..=u64::MAX)),
        "The one seed that a Rust test on the simulator runs, in place of its search."
    }
}
