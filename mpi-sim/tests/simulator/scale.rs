//! What a rank costs does not grow with the job.

use crate::programs::job;
use mpi_sim::{Record, Schedule, Subject};

#[test]
fn start_up_takes_the_same_few_control_messages_for_each_host() {
    let for_each_host = |hosts: u32| {
        let mut schedule = Schedule::calm(hosts * 4);
        schedule.placement.iter_mut().for_each(|host| *host /= 4);
        let outcome = job(&|_| Ok(())).run(&schedule, Record::Verdict);
        assert!(outcome.is_right(), "{}", outcome.report);
        outcome.startup_control_messages as f64 / hosts as f64
    };
    let (small, large) = (for_each_host(16), for_each_host(256));
    assert!(small > 0.0 && large <= small * 1.1 && large <= 8.0, "{small} and {large}");
}
