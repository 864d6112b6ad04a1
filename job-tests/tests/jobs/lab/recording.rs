//! A job that is recorded on real verbs, and replayed in the simulator.

use super::boot::in_lab;
use super::job::{Fault, job, shown};
use crate::recording::{DEADLOCK, repeats_the_race};
use job_tests::{Run, eventually};
use std::fs;
use std::path::Path;

#[test]
#[ignore = "long"]
fn a_wildcard_race_that_was_lost_in_an_outage_replays_to_the_same_deadlock() {
    in_lab(|| {
        let (file, go, end) = ("/var/tmp/race", "/run/go", "/run/end");
        let flags =
            format!("KEEL_ACK_TIMEOUT=14 GO={go} END={end} --fabric verbs -n 3 --record {file}");
        let counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/retry_exceeded_err";
        let given_up = || fs::read_to_string(counter).unwrap();
        let (before, running) = (given_up(), job(&flags, "recorded", "race").start());
        running.wait_for("ready");
        let fault = Fault::start("roce", 600);
        fs::write(go, "").unwrap();
        running.wait_for("rank 2 was first");
        // Until the card has given the link up, which an outage must last to be seen at all.
        assert!(eventually(|| given_up() != before));
        fault.lift();
        running.wait_for("with nothing lost");
        fs::write(end, "").unwrap();
        shown(running.finish()).fails().stderr_has(DEADLOCK);
        repeats_the_race(Path::new(file), "outage");
    });
}
