//! What the kernel says of a process on this host. Unlike a socket that refuses, it is proof.

use std::fs;
use std::os::unix::fs::MetadataExt;

use procfs_core::process::Stat;
use procfs_core::{FromRead, ProcError, ProcResult};
use serde::{Deserialize, Serialize};

/// `process` is an id, or `self`.
pub(crate) fn stat(process: impl std::fmt::Display) -> ProcResult<Stat> {
    Stat::from_file(format!("/proc/{process}/stat"))
}

/// The entries of a folder of `/proc` that are numbers: processes, threads or descriptors.
pub fn numbers(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Whether one of this process's threads waits on a futex with no timeout, as for a lock, a
/// condition or a thread's end. The kernel may take a tick to say.
pub fn is_blocked(thread: i32) -> std::io::Result<bool> {
    // The call's number and its arguments, of which a futex's fourth is its timeout.
    let call = fs::read_to_string(format!("/proc/self/task/{thread}/syscall"))?;
    let words: Vec<_> = call.split(' ').collect();
    Ok(matches!(words[..], [number, _, _, _, "0x0", ..] if number.parse() == Ok(libc::SYS_futex)))
}

/// A main thread that has exited is counted by the kernel until the process is reaped.
pub(crate) fn living_threads(stat: &Stat) -> u32 {
    (stat.num_threads as u32).saturating_sub((stat.state == 'Z').into())
}

/// Tells one run of a program from any other on its host.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    /// The device of `/proc`. Under another, `pid` may mean another process.
    table: u64,
    pid: i32,
    /// Where the stack begins, which `exec` changes. 0 if the kernel does not tell.
    stack: u64,
}

impl ProcessId {
    pub fn this() -> Option<Self> {
        let Stat { pid, startstack: stack, .. } = stat("self").ok()?;
        Some(Self { table: table()?, pid, stack })
    }

    /// Whether it has exited or called `exec`, if that can be seen from here.
    pub fn has_ended(&self) -> Option<bool> {
        table().filter(|&table| table == self.table)?;
        match stat(self.pid) {
            Ok(stat) => {
                let (threads, stack) = (living_threads(&stat), stat.startstack);
                Some(threads == 0 || (stack != self.stack && stack != 0 && self.stack != 0))
            }
            Err(error) => matches!(error, ProcError::NotFound(_)).then_some(true),
        }
    }
}

fn table() -> Option<u64> {
    fs::metadata("/proc/self").ok().map(|folder| folder.dev())
}

/// The value that a process had for a variable when it started, if this user may read that.
pub(crate) fn variable_of(process: impl std::fmt::Display, name: &str) -> Option<String> {
    let variables = std::fs::read(format!("/proc/{process}/environ")).ok()?;
    let mut variables = variables.split(|&byte| byte == 0);
    let value = variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// This process's parent, and so on, as far as a rank is looked for below its launcher.
pub(crate) fn ancestors() -> impl Iterator<Item = Stat> {
    std::iter::successors(stat("self").ok(), |child| stat(child.ppid).ok()).skip(1).take(64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_process_has_ended_once_it_exits_or_runs_another_program() {
        let this = ProcessId::this().unwrap();
        assert_eq!(this.has_ended(), Some(false));
        assert_eq!(ProcessId { stack: this.stack + 16, ..this }.has_ended(), Some(true));
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let gone = ProcessId { pid: child.id() as i32, ..this };
        assert_eq!(gone.has_ended(), Some(true));
        assert_eq!(ProcessId { table: !this.table, ..gone }.has_ended(), None);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(500))]

        #[test]
        fn no_name_changes_what_is_read(name in "[() Z0-9\n]{0,15}") {
            let zeroes = |count| " 0".repeat(count);
            let line = format!("7 ({name}) Z 5{} 3{} 99{}", zeroes(15), zeroes(7), zeroes(24));
            let stat = Stat::from_read(line.as_bytes()).unwrap();
            prop_assert_eq!((stat.pid, stat.ppid, living_threads(&stat), stat.startstack), (7, 5, 2, 99));
        }
    }
}
