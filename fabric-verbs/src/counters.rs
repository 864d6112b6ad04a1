//! A port's error and congestion counters, which count from the driver's start.

use std::fs;
use std::path::Path;

/// Drivers name their counters freely, so these are how words in their names start.
const TROUBLE: [&str; 15] = [
    "err",
    "discard",
    "drop",
    "down",
    "wait",
    "cnp",
    "ecn",
    "out_of",
    "duplicate",
    "nak",
    "retry",
    "retrans",
    "timeout",
    "slow_restart",
    "overrun",
];

/// The counters of trouble that are not 0, by name.
pub fn trouble(device: &str, port: u8) -> Vec<(String, u64)> {
    trouble_in(&Path::new("/sys/class/infiniband").join(device).join(format!("ports/{port}")))
}

fn trouble_in(port: &Path) -> Vec<(String, u64)> {
    let folders = ["counters", "hw_counters"].map(|folder| fs::read_dir(port.join(folder)));
    let mut counters: Vec<_> = (folders.into_iter().flatten().flatten().flatten())
        .filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            TROUBLE.iter().find(|part| format!("_{name}").contains(&format!("_{part}")))?;
            let count = fs::read_to_string(file.path()).ok()?.trim().parse().ok()?;
            (count > 0).then_some((name, count))
        })
        .collect();
    counters.sort();
    counters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_and_congestion_that_happened_are_listed() {
        let port = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("counters/port_rcv_data", "81234\n"),
            ("counters/symbol_error", "0\n"),
            ("counters/port_xmit_wait", "17\n"),
            ("counters/link_downed", "N/A (no PMA)\n"),
            ("hw_counters/local_ack_timeout_err", "6\n"),
            ("hw_counters/np_cnp_sent", "3\n"),
            ("hw_counters/ack_deferred", "10\n"),
            ("hw_counters/lifespan", "10\n"),
        ] {
            let file = port.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let expected = [("local_ack_timeout_err", 6), ("np_cnp_sent", 3), ("port_xmit_wait", 17)];
        assert_eq!(trouble_in(port.path()), expected.map(|(name, count)| (name.into(), count)));
    }
}
