//! Floods stay within the memory that `docs/settings.md` states. At these sizes, time that grew
//! with the square of the messages would be hours.

use job_tests::{Run, compile};

use super::FABRICS;
use crate::launcher::launch;

const MIB: u64 = 1 << 20;
/// Rings, sockets' buffers and frames kept for replay.
const FIXED: u64 = 24 * MIB;
/// What a message that waits costs at either end, beside its payload.
const PER_MESSAGE: u64 = 400;

/// By how many bytes the peak memory of each rank grew.
fn flood(flags: &str, case: &str, count: u64, bytes: u64) -> Vec<u64> {
    let mut job = launch(flags);
    job.arg(compile("job-tests/programs/flood.c"));
    let outcome = job.args([case, &count.to_string(), &bytes.to_string()]).run().succeeds();
    let kib = |line: &&str| line.split(' ').nth(1).unwrap().parse::<u64>().unwrap();
    outcome.sorted_lines().iter().map(|line| kib(line) << 10).collect()
}

#[test]
fn a_million_unexpected_messages_are_held_and_then_matched() {
    // Over TCP each message costs a system call, so fewer are sent.
    for (fabric, case, count) in [
        ("shm", "unexpected", 1_000_000),
        ("shm", "reversed", 1_000_000),
        ("tcp", "reversed", 100_000),
    ] {
        let grown = flood(&format!("-n 2 --fabric {fabric}"), case, count, 8);
        let most = FIXED + count * (8 + PER_MESSAGE);
        assert!(grown.iter().all(|&bytes| bytes < most), "{fabric} {case}: {grown:?}");
    }
}

#[test]
fn many_senders_cannot_push_a_slow_receiver_past_its_limit() {
    // 131 MB in all.
    const SENDERS: u64 = 8;
    const COUNT: u64 = 2000;
    let limits = "-genv KEEL_UNEXPECTED_LIMIT 4MiB -genv KEEL_SEND_COPY_LIMIT 4MiB";
    for fabric in FABRICS {
        let flags = format!("-n {} --fabric {fabric} {limits}", SENDERS + 1);
        let grown = flood(&flags, "slow", COUNT, 8192);
        let most = FIXED + 4 * MIB + SENDERS * COUNT * PER_MESSAGE;
        assert!(grown[0] > 4 * MIB, "the limit was never reached on {fabric}: {grown:?}");
        assert!(grown.iter().all(|&bytes| bytes < most), "{fabric}: {grown:?}");
    }
}
