//! This host's processors, and the caches, cores and sockets that they share.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::binding::keyword;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    Thread,
    Core,
    L2Cache,
    L3Cache,
    Numa,
    Socket,
    Machine,
}

impl Unit {
    pub const NAMES: &str = "hwthread, core, l1cache, l2cache, l3cache, numa, socket, board";

    pub fn named(name: &str) -> Option<Self> {
        // Hydra tells caches of data, instructions and both apart. They serve the same threads.
        let name = ["dcache", "icache", "ucache"]
            .iter()
            .fold(name.to_lowercase(), |name, kind| name.replace(kind, "cache"));
        let known = "hwthread core l1cache l2cache l3cache numa socket package board machine";
        Some(match keyword(&name, known)? {
            "hwthread" => Self::Thread,
            "core" | "l1cache" => Self::Core,
            "l2cache" => Self::L2Cache,
            "l3cache" => Self::L3Cache,
            "numa" => Self::Numa,
            "socket" | "package" => Self::Socket,
            _ => Self::Machine,
        })
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Thread => "hardware thread",
            Self::Core => "core",
            Self::L2Cache => "L2 cache",
            Self::L3Cache => "L3 cache",
            Self::Numa => "NUMA node",
            Self::Socket => "socket",
            Self::Machine => "board",
        }
    }

    /// Each of these units among `processors`, which are in order.
    pub fn split(self, processors: &[Processor]) -> Vec<&[Processor]> {
        let key = |processor: &Processor| match self {
            Self::Thread => processor.number,
            Self::Core => processor.core,
            Self::L2Cache => processor.l2_cache,
            Self::L3Cache => processor.l3_cache,
            Self::Numa => processor.numa,
            Self::Socket => processor.socket,
            Self::Machine => 0,
        };
        processors.chunk_by(|a, b| key(a) == key(b)).collect()
    }
}

/// A hardware thread. The fields are in the order that puts neighbours together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Processor {
    pub socket: usize,
    pub numa: usize,
    /// This and the next two are the lowest number among the threads that share one.
    pub l3_cache: usize,
    pub l2_cache: usize,
    pub core: usize,
    pub number: usize,
}

/// The processors that this process may use, which Slurm or `taskset` may have narrowed.
pub fn allowed() -> Vec<Processor> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let numbers = (0..CpuSet::count()).filter(|&number| set.is_set(number) == Ok(true));
    let mut processors: Vec<_> = numbers.map(describe).collect();
    processors.sort_unstable();
    processors
}

fn describe(number: usize) -> Processor {
    let folder = format!("/sys/devices/system/cpu/cpu{number}");
    let first_in = |file| {
        let text = fs::read_to_string(format!("{folder}/{file}")).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    let numa = entries.find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    let socket = first_in("topology/physical_package_id").unwrap_or(0);
    let core = first_in("topology/thread_siblings_list").unwrap_or(number);
    Processor {
        socket,
        numa: numa.unwrap_or(0),
        l3_cache: first_in("cache/index3/shared_cpu_list").unwrap_or(socket),
        l2_cache: first_in("cache/index2/shared_cpu_list").unwrap_or(core),
        core,
        number,
    }
}
