//! The limit on open files, which sockets to many peers can reach.

use mpi_core::report::{Report, Verdict};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

/// One for messages over TCP, and one each way for control.
const PER_PEER: u64 = 3;
/// For Keel's own few, and for the program.
const OTHERS: u64 = 256;

pub(crate) fn limit() -> u64 {
    getrlimit(RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
}

/// Raises the soft limit as far as `peers` could need, if the hard limit allows.
pub(crate) fn make_room_for(peers: u32) {
    let wanted = OTHERS + PER_PEER * u64::from(peers);
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE)
        && soft < wanted.min(hard)
    {
        // The job may well fit as it is, and a real shortage gets its report.
        let _ = setrlimit(RLIMIT_NOFILE, wanted.min(hard), hard);
    }
}

pub(crate) fn exhausted(who: &str) -> Report {
    Report::new(Verdict::Exhausted, format!("{who} has run out of file descriptors"))
        .evidence(format!("its limit, `ulimit -n`, is {}", limit()))
        .advice(format!(
            "Raise the limit. Keel needs about 16, and up to {PER_PEER} more for each peer that \
             it reaches over the network."
        ))
}
