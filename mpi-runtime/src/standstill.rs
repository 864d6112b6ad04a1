//! Notices a program that waits outside MPI after a call has returned an error to it.
//!
//! The thread that gets an error often ends, and leaves the others waiting for its result. No rank
//! then waits in MPI, so nothing else would be said. A signal could still wake the program, so
//! this is a stall and no proof.

use crate::tsan::Mutex;
use std::fs;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mpi_core::report::{Report, Verdict};

use crate::procfs;
use crate::uplink::Uplink;

const LOOK_EVERY: Duration = Duration::from_secs(3);

struct LastError {
    words: String,
    thread: i32,
    returned: Instant,
    looked: Instant,
    /// How often the program's threads had left their cores, if the main one was blocked then.
    switches: Option<u64>,
}

static LAST_ERROR: Mutex<Option<LastError>> = Mutex::new(None);

/// The thread for other jobs, which wakes by itself as the progress thread does.
static IGNORED: AtomicI32 = AtomicI32::new(0);

pub(crate) fn ignore_this_thread() {
    IGNORED.store(nix::unistd::gettid().as_raw(), Relaxed);
}

/// Notes that the calling thread is about to be given an error.
pub fn note_error(words: String) {
    let (thread, now) = (nix::unistd::gettid().as_raw(), Instant::now());
    *LAST_ERROR.held() =
        Some(LastError { words, thread, returned: now, looked: now, switches: None });
}

/// For the progress thread. An error is reported once at most.
pub(crate) fn look(uplink: &Uplink) {
    let now = Instant::now();
    let stands_still = |error: &mut LastError| {
        if now < error.looked + LOOK_EVERY {
            return false;
        }
        let is_blocked = procfs::is_blocked(std::process::id() as i32).unwrap_or(false);
        let switches = is_blocked.then(switches).flatten();
        error.looked = now;
        std::mem::replace(&mut error.switches, switches) == switches && switches.is_some()
    };
    let Some(error) = LAST_ERROR.held().take_if(stands_still) else { return };
    let summary = format!("{} waits outside MPI since {}", uplink.who(), error.words);
    let has_ended = fs::metadata(format!("/proc/self/task/{}", error.thread)).is_err();
    let (age, fate) =
        ((now - error.returned).as_secs(), if has_ended { ", and has ended" } else { "" });
    uplink.tell(
        &Report::new(Verdict::Stalled, summary)
            .evidence(format!("thread {} got that error {age} s ago{fate}", error.thread))
            .evidence("the main thread waits for another with no time limit, and no thread runs")
            .advice("The program may never go on. Avoid that call, or have it handle the error."),
    );
}

/// The context switches of every thread but those two, or none if any of them is running.
fn switches() -> Option<u64> {
    let own = [nix::unistd::gettid().as_raw(), IGNORED.load(Relaxed)].map(|it| it.to_string());
    let is_own = |task: &fs::DirEntry| own.iter().any(|own| task.file_name() == **own);
    let mut total = 0;
    for task in fs::read_dir("/proc/self/task").ok()?.flatten().filter(|task| !is_own(task)) {
        let status = fs::read(task.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.contains("\nState:\tS").then_some(())?;
        let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:\t"));
        total += counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum::<u64>();
    }
    Some(total)
}
