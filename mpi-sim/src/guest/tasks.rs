//! What the kernel says of this process's threads.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};

pub(super) type Task = libc::pid_t;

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

/// The start of one of a thread's files, unless the thread has ended.
fn read(task: Task, file: &str) -> io::Result<String> {
    let mut bytes = [0; 128];
    let len = File::open(format!("/proc/self/task/{task}/{file}"))?.read(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[..len]).into_owned())
}

/// Whether it has a core, or waits only for one or for the disk.
pub(super) fn is_running(task: Task) -> bool {
    // The state follows the name, which may itself hold brackets.
    let stat = read(task, "stat").unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['R', 'D']))
}

/// Whether it has ended, or waits with no time limit for another thread, as in `pthread_join`.
/// The kernel may take a tick to say.
pub(super) fn is_dormant(task: Task) -> bool {
    let Ok(call) = read(task, "syscall") else { return !list("task").contains(&task) };
    // The call's number and its arguments, of which a futex's fourth is its time limit.
    let mut words = call.split_whitespace();
    words.next().is_some_and(|number| number.parse() == Ok(libc::SYS_futex))
        && words.nth(3) == Some("0x0")
}
