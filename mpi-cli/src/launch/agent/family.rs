//! The agent's descendants. Orphans become its children, so none can slip away.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::launch::protocol::{Exit, News};

/// A process that outlives SIGKILL this long is stuck in the kernel.
const DYING: Duration = Duration::from_secs(30);

pub fn adopt_orphans() -> nix::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)
}

/// Signals a rank and what it started. `leader` must not have been reaped, or its id may be reused.
pub fn signal_group(leader: i32, signal: i32) {
    let Ok(signal) = Signal::try_from(signal) else { return };
    let leader = Pid::from_raw(leader);
    // The rank may have moved to another group. If both fail, it has just died.
    let _ = killpg(leader, signal).or_else(|_| kill(leader, signal));
}

/// The children that have ended or stopped since the last call.
pub fn changes() -> impl Iterator<Item = (i32, News)> {
    std::iter::from_fn(|| wait().ok().flatten())
}

/// An error means that no child is left. Not nix's, which fails on a real-time signal.
fn wait() -> nix::Result<Option<(i32, News)>> {
    let mut status = 0;
    // SAFETY: `status` is a place for the one integer that the call writes.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    let news = if libc::WIFSTOPPED(status) {
        News::Stopped { signal: libc::WSTOPSIG(status) }
    } else if libc::WIFSIGNALED(status) {
        News::Ended(Exit::Signal(libc::WTERMSIG(status)))
    } else {
        News::Ended(Exit::Status(libc::WEXITSTATUS(status) as u8))
    };
    Ok((nix::errno::Errno::result(pid)? > 0).then_some((pid, news)))
}

/// Kills and reaps every descendant, a generation at a time. Returns those that would not die.
pub fn end_all() -> Vec<i32> {
    let start = Instant::now();
    loop {
        match wait() {
            Err(_) => return Vec::new(),
            Ok(Some(_)) => continue,
            Ok(None) if start.elapsed() > DYING => return children(),
            Ok(None) => {}
        }
        for child in children() {
            // Its id is safe to use, since only this thread reaps.
            let _ = kill(Pid::from_raw(child), Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(1).max(start.elapsed() / 4));
    }
}

fn children() -> Vec<i32> {
    let own = std::process::id().to_string();
    let is_child = |pid: &i32| {
        // The name, in brackets, may hold anything. The state and the parent follow it.
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1)) == Some(&own)
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(is_child)
        .collect()
}
