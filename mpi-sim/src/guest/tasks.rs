//! What the kernel says of this process's threads.

use std::cell::Cell;
use std::fs;

pub(super) type Task = libc::pid_t;

/// The liveliest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Running,
    /// Time, or another process, may wake it.
    Asleep,
    /// It has ended, or waits with no time limit for another thread, as in `pthread_join`.
    Dormant,
}

/// The calling thread. It must not be asked for before the last fork.
pub(super) fn me() -> Task {
    thread_local!(static ME: Cell<Task> = const { Cell::new(0) });
    if ME.get() == 0 {
        ME.set(nix::unistd::gettid().as_raw());
    }
    ME.get()
}

/// The numbers in one of this process's folders: `task` for threads, `fd` for descriptors.
pub(super) fn list(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(format!("/proc/self/{folder}")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(super) fn state(task: Task) -> State {
    let call = match fs::read_to_string(format!("/proc/self/task/{task}/syscall")) {
        Ok(call) => call,
        Err(_) if list("task").contains(&task) => return State::Asleep,
        Err(_) => return State::Dormant,
    };
    // The call's number and its arguments, of which a futex's fourth is its time limit.
    let mut words = call.split_whitespace();
    match words.next().and_then(|number| number.parse::<libc::c_long>().ok()) {
        None | Some(..0) => State::Running,
        Some(libc::SYS_futex) if words.nth(3) == Some("0x0") => State::Dormant,
        Some(_) => State::Asleep,
    }
}
