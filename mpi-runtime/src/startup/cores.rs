//! Whether a waiting rank has a core to itself.

use std::hash::{DefaultHasher, Hash, Hasher};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// The cores that this rank may run on.
pub(super) struct Cores {
    count: usize,
    pub hash: u32,
}

impl Cores {
    pub fn allowed() -> Self {
        // The call fails only on a host with more cores than the set can name.
        let Ok(set) = sched_getaffinity(Pid::from_raw(0)) else {
            return Self { count: CpuSet::count(), hash: 0 };
        };
        let mut hasher = DefaultHasher::new();
        set.hash(&mut hasher);
        let count = (0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).count();
        Self { count, hash: hasher.finish() as u32 }
    }

    /// Whether more of a host's ranks have just these cores than there are of them.
    pub fn are_outnumbered(&self, hashes_on_host: impl Iterator<Item = u32>) -> bool {
        hashes_on_host.filter(|&hash| hash == self.hash).count() > self.count
    }
}
