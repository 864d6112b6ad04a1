//! A way to `keel run` or `keel sim` for a process that has no session with it: one before
//! `MPI_Init` or after `MPI_Finalize`, one whose wrapper closed `PMI_FD`, or one that has crashed.
//!
//! It is a file in memory, to which ranks append lines of JSON. A writer never waits, and what it
//! wrote outlives it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, process};

use mpi_core::report::Report;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

pub const VARIABLE: &str = "KEEL_INTERNAL_SIDE_CHANNEL";
/// The file takes no more than this.
const CAPACITY: u64 = 64 << 20;

/// The process that joined the job, if that is this one or the one that forked it.
static MEMBER: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// The rank has failed, and leaves the report to its launcher.
    Failure { report: Report, status: u8 },
    /// A process that may be only a child of the rank has printed this.
    Printed(Report),
    /// Lines of evidence on a crash.
    Backtrace(Vec<String>),
}

/// The launcher's end.
pub struct SideChannel {
    file: File,
    inode: u64,
    read: u64,
}

impl SideChannel {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("keel-side-channel", MFdFlags::MFD_CLOEXEC)?);
        Ok(Self { inode: file.metadata()?.ino(), file, read: 0 })
    }

    /// A rank that inherits this finds the channel even from a PID namespace of its own.
    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// The value of [`VARIABLE`] for `rank`.
    pub fn address(&self, rank: u32) -> String {
        format!("{rank}:{}:{}:{}", process::id(), self.descriptor(), self.inode)
    }

    /// The notes since the last call, each with its rank.
    pub fn take(&mut self) -> Vec<(u32, Note)> {
        let end = self.file.metadata().map_or(0, |facts| facts.len().min(CAPACITY));
        let mut bytes = vec![0; end.saturating_sub(self.read) as usize];
        if self.file.read_exact_at(&mut bytes, self.read).is_err() {
            return Vec::new();
        }
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.read += whole as u64;
        let lines = bytes[..whole].split(|&byte| byte == b'\n');
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }
}

/// The rank that the launcher started this process as.
pub fn rank() -> Option<u32> {
    let address =
        [VARIABLE, "PMI_RANK", "PMIX_RANK"].into_iter().find_map(|it| env::var(it).ok())?;
    address.split(':').next()?.parse().ok()
}

/// Returns whether a launcher has the note.
pub fn send(note: &Note) -> bool {
    env::var(VARIABLE).is_ok_and(|address| send_to(&address, note).is_some())
}

fn send_to(address: &str, note: &Note) -> Option<()> {
    let numbers: Vec<u64> =
        address.split(':').map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let [rank, launcher, descriptor, inode] = numbers[..] else { return None };
    let is_channel = |path: &String| {
        fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains("keel-side-channel"))
            && fs::metadata(path).is_ok_and(|facts| facts.ino() == inode)
    };
    let paths =
        [format!("/proc/self/fd/{descriptor}"), format!("/proc/{launcher}/fd/{descriptor}")];
    let mut file = File::options().append(true).open(paths.into_iter().find(is_channel)?).ok()?;
    let line = serde_json::to_string(&(rank, note)).ok()? + "\n";
    // Past `ulimit -f`, a write would kill the process.
    let room = getrlimit(Resource::RLIMIT_FSIZE).ok()?.0.min(CAPACITY);
    (file.metadata().ok()?.len() + line.len() as u64 <= room).then_some(())?;
    file.write_all(line.as_bytes()).ok()
}

/// Notes that this process is about to become a rank, if a launcher started it as one.
pub fn join(is_simulated: bool) {
    if is_simulated || holds_pmi_socket() {
        MEMBER.store(process::id(), Relaxed);
    }
}

fn holds_pmi_socket() -> bool {
    let name =
        env::var("PMI_FD").ok().and_then(|it| fs::read_link(format!("/proc/self/fd/{it}")).ok());
    name.is_some_and(|name| name.to_string_lossy().starts_with("socket:"))
}

/// Tells the user of a failure, through the launcher if there is one to hear it.
pub fn report_failure(report: &Report, status: i32) {
    crate::streams::flush();
    let is_rank = match MEMBER.load(Relaxed) {
        0 => holds_pmi_socket(),
        member => member == process::id(),
    };
    let status = (status as u8).max(1);
    if !(is_rank && send(&Note::Failure { report: report.clone(), status })) {
        crate::uplink::print(report);
        send(&Note::Printed(report.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn a_note_arrives_once_whatever_lines_came_before(garbage: Vec<u8>, text: String) {
            let mut channel = SideChannel::new().unwrap();
            channel.file.write_all(&[&garbage[..], b"\n"].concat()).unwrap();
            let note = Note::Backtrace(vec![text]);
            send_to(&channel.address(7), &note).unwrap();
            prop_assert_eq!(channel.take(), [(7, note)]);
            prop_assert_eq!(channel.take(), []);
        }

        #[test]
        fn no_other_file_is_written(address in "([0-9]{0,2}:){0,4}[0-9]{0,30}") {
            prop_assert!(send_to(&address, &Note::Backtrace(Vec::new())).is_none());
        }
    }
}
