//! The standard's hints for communicators and windows. Keel needs none of them, and keeps them so
//! that a library can ask what its caller has promised.

use crate::abi::*;
use crate::error::Result;
use crate::info::{self, Pairs};
use mpi_runtime::Mutex;

/// Keys, and their values until they are set.
type Defaults = &'static [(&'static str, &'static str)];

const OF_COMMUNICATORS: Defaults = &[
    ("mpi_assert_no_any_tag", "false"),
    ("mpi_assert_no_any_source", "false"),
    ("mpi_assert_exact_length", "false"),
    ("mpi_assert_allow_overtaking", "false"),
    ("mpi_assert_strict_persistent_collective_ordering", "false"),
];

const OF_WINDOWS: Defaults = &[
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
];

pub const MEMORY_KINDS: &str = "mpi_memory_alloc_kinds";
pub const ASSERTED_MEMORY_KINDS: &str = "mpi_assert_memory_alloc_kinds";
/// Keel knows only the host's memory, whoever allocates it (MPI 5.0, section 11.4.3).
pub const HOST_MEMORY: &str = "mpi,system";

/// Whether a kind of memory, such as `mpi:alloc_mem`, is the host's.
pub fn is_host_memory(kind: &[u8]) -> bool {
    let mut words = kind.split(|&byte| byte == b':');
    let restricts =
        |word: &[u8]| matches!(word, b"alloc_mem" | b"win_allocate" | b"win_allocate_shared");
    kind == b"system" || words.next() == Some(b"mpi") && words.all(restricts)
}

/// The kinds that a session has, with those that it asked for as it wrote them.
pub fn memory_kinds(asked: Option<&[u8]>) -> Vec<u8> {
    let mut kinds = Vec::new();
    let lists = [HOST_MEMORY.as_bytes()].into_iter().chain(asked);
    for kind in lists.flat_map(|list| list.split(|&byte| byte == b',')) {
        if is_host_memory(kind) && !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    Some(kinds.join(&b','))
        .filter(|list| list.len() < program::MPI_MAX_INFO_VAL.get() as usize)
        .unwrap_or(HOST_MEMORY.into())
}

pub struct Hints {
    defaults: Defaults,
    given: Mutex<Pairs>,
}

impl Hints {
    pub fn of_communicator() -> Self {
        Self { defaults: OF_COMMUNICATORS, given: Mutex::default() }
    }

    pub fn of_window() -> Self {
        Self { defaults: OF_WINDOWS, given: Mutex::default() }
    }

    /// Takes the hints that it knows from an info object, and leaves its others as they are.
    pub fn update(&self, info: InfoHandle) -> Result {
        let is_flag = |value: &[u8]| matches!(value, b"true" | b"false");
        for (key, value) in info::hints(info)? {
            let known = self.defaults.iter().find(|(known, _)| known.as_bytes() == key);
            let is_taken = match known {
                Some((_, default)) => is_flag(default.as_bytes()) == is_flag(&value),
                None if key == ASSERTED_MEMORY_KINDS.as_bytes() => {
                    value.split(|&byte| byte == b',').all(is_host_memory)
                }
                None => false,
            };
            if is_taken {
                info::put(&mut self.given.held(), &key, &value);
            }
        }
        Ok(())
    }

    /// A new info object with all of them.
    pub fn to_info(&self) -> Result<InfoHandle> {
        let defaults = self.defaults.iter().chain(&[(MEMORY_KINDS, HOST_MEMORY)]);
        let mut pairs = defaults.map(|&(key, value)| (key.into(), value.into())).collect();
        self.given.held().iter().for_each(|(key, value)| info::put(&mut pairs, key, value));
        info::create(pairs)
    }
}
