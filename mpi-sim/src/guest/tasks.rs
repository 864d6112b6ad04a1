//! What the kernel says of this process's threads.

use mpi_runtime::procfs;
use std::cell::Cell;
use std::fs::File;
use std::io::Read;

pub(crate) type Task = libc::pid_t;

/// The calling thread. It must not be asked for before the last fork.
pub(super) fn me() -> Task {
    thread_local!(static ME: Cell<Task> = const { Cell::new(0) });
    if ME.get() == 0 {
        ME.set(nix::unistd::gettid().as_raw());
    }
    ME.get()
}

pub(crate) fn all() -> Vec<Task> {
    procfs::numbers("/proc/self/task")
}

/// Whether it has a core, or waits only for one or for the disk.
pub(crate) fn is_running(task: Task) -> bool {
    has_state(task, &['R', 'D'])
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn is_zombie(task: Task) -> bool {
    !has_state(task, &['R', 'D', 'S', 'T', 't'])
}

fn has_state(task: Task, states: &[char]) -> bool {
    let mut stat = [0; 128];
    let _ =
        File::open(format!("/proc/self/task/{task}/stat")).and_then(|mut it| it.read(&mut stat));
    // The state follows the name, which may itself hold brackets.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(states))
}

/// Whether it has ended, or waits with no time limit for another thread, as in `pthread_join`.
pub(super) fn is_dormant(task: Task) -> bool {
    procfs::is_blocked(task).unwrap_or_else(|_| !all().contains(&task))
}
