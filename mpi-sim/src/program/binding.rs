//! Keeps a job on one core. Its processes run one at a time, and a turn that has to wake another
//! core takes several times as long.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Holds the calling thread, and the processes that it starts, to a core until it is dropped.
pub(super) struct Binding(CpuSet);

/// A number for [`Binding::to`]. They start at the core that the kernel chose, and go round.
pub(super) fn next_place() -> usize {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| sched_getcpu().unwrap_or(0).into());
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Binding {
    pub fn to(place: usize) -> Option<Self> {
        let allowed = sched_getaffinity(THIS_THREAD).ok()?;
        let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        let cores: Vec<_> = cores.collect();
        let mut one = CpuSet::new();
        one.set(cores[place.checked_rem(cores.len())?]).ok()?;
        sched_setaffinity(THIS_THREAD, &one).ok().map(|()| Self(allowed))
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // It only fails if those cores have all been taken away.
        let _ = sched_setaffinity(THIS_THREAD, &self.0);
    }
}
