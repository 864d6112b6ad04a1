//! Reports a program that closes Keel's descriptors, as a loop over all numbers does.
//!
//! The way to the launcher is among them. So a thread with a descriptor table of its own keeps a
//! copy of that socket and of standard error, and sleeps until it is needed.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use fabric_trait::descriptor;
use mpi_core::report::{Report, Verdict};

use crate::uplink::{Uplink, exit_now, print};

/// Without `close_range`, descriptors are closed one by one up to here.
const MOST_CLOSED: u64 = 1 << 16;

/// Opened before Keel's other descriptors, so that a loop closes it first.
pub(crate) struct Sentinel(UnixDatagram);

/// A thread that is told which descriptor was lost, or nothing at the end.
type Reporter = (Sender<Option<RawFd>>, JoinHandle<()>);

struct Guard {
    sentinel: Sentinel,
    reporter: Option<Reporter>,
}

static GUARD: Mutex<Option<Guard>> = Mutex::new(None);

impl Sentinel {
    pub fn open() -> io::Result<Self> {
        // Growing the table takes milliseconds once there are threads.
        descriptor::relocate(UnixDatagram::unbound()?)?;
        UnixDatagram::unbound().map(Self)
    }

    /// A job of one that nothing launched needs no descriptor, and goes on without them.
    pub fn guard(self, uplink: &Arc<Uplink>) -> io::Result<()> {
        let lifeline = uplink.lifeline();
        let watched: Vec<_> = [self.0.as_raw_fd()].into_iter().chain(lifeline).collect();
        let reporter = lifeline.map(|_| spawn_reporter(uplink.clone(), &watched)).transpose()?;
        let (uplink, reporter) = (uplink.clone(), reporter.flatten());
        let losses = reporter.as_ref().map(|(losses, _)| losses.clone());
        descriptor::watch(&watched, move |lost| {
            if lifeline.is_none() || uplink.is_forked() {
                return;
            }
            crate::streams::flush();
            if losses.as_ref().is_some_and(|losses| losses.send(Some(lost)).is_ok()) {
                // The reporter ends the process.
                loop {
                    std::thread::park();
                }
            }
            print(&report(&uplink, lost));
            exit_now(1)
        });
        let mut guard = GUARD.lock().unwrap_or_else(PoisonError::into_inner);
        guard.get_or_insert(Guard { sentinel: self, reporter });
        Ok(())
    }
}

/// After `MPI_Finalize` the program may close what it likes.
pub(crate) fn release() {
    let guard = GUARD.lock().unwrap_or_else(PoisonError::into_inner).take();
    let Some(Guard { sentinel, reporter }) = guard else { return };
    if !descriptor::are_intact() {
        return std::mem::forget(sentinel);
    }
    descriptor::stop_watching();
    if let Some((losses, thread)) = reporter {
        let _ = (losses.send(None), thread.join());
    }
}

/// `None` where a thread may not have its own table.
fn spawn_reporter(uplink: Arc<Uplink>, watched: &[RawFd]) -> io::Result<Option<Reporter>> {
    let mut kept = [watched, &[libc::STDERR_FILENO]].concat();
    kept.sort_unstable();
    // To wait on a channel would leave memory in the program's thread, which Valgrind reports.
    let ((losses, lost), has_table) = (mpsc::channel(), Arc::new(std::sync::OnceLock::new()));
    let answer = has_table.clone();
    let thread = crate::unsignalled::spawn("keel-guard", move || {
        let _ = answer.set(keep_only(&kept));
        if let Ok(Some(lost)) = lost.recv() {
            uplink.fail(&report(&uplink, lost));
        }
    })?;
    Ok(has_table.wait().then_some((losses, thread)))
}

/// Gives the calling thread a table that holds only `kept`, which is in order. These are bare
/// system calls, since a sanitizer would take `close` to act on the program's table.
fn keep_only(kept: &[RawFd]) -> bool {
    let close_range = |first: RawFd, last: RawFd| {
        // SAFETY: the table is made this thread's own first, and the thread owns no descriptor.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE) == 0 }
    };
    // SAFETY: it takes no pointer.
    let is_own = unsafe { libc::unshare(libc::CLONE_FILES) } == 0;
    let firsts = [0].into_iter().chain(kept.iter().map(|fd| fd + 1));
    let mut gaps = firsts.zip(kept.iter().map(|fd| fd - 1).chain([RawFd::MAX]));
    if gaps.all(|(first, last)| first > last || close_range(first, last)) {
        return true;
    }
    let end = if is_own { crate::descriptors::limit().min(MOST_CLOSED) as RawFd } else { 0 };
    for fd in (0..end).filter(|fd| !kept.contains(fd)) {
        // SAFETY: as above.
        unsafe { libc::syscall(libc::SYS_close, fd) };
    }
    is_own
}

fn report(uplink: &Uplink, lost: RawFd) -> Report {
    let summary = format!("{} closed file descriptors that belong to MPI", uplink.who());
    Report::new(Verdict::Erroneous, summary)
        .evidence(format!("descriptor {lost} was one of Keel's sockets, and no longer is"))
        .advice(
            "Look for close_range, closefrom or a loop over close. Do that only after \
             MPI_Finalize, or in a forked child. Keel's descriptors close on exec by themselves.",
        )
}
