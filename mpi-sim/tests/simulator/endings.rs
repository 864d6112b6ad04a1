//! However a job goes wrong, the simulator ends it, and cleans up.

use crate::programs::{draw, job, run};
use fabric_trait::Rank;
use fabric_trait::fault::{Effect, Fault, Span};
use mpi_core::report::{Report, Verdict};
use mpi_sim::{Schedule, Search};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

#[test]
fn a_panic_fails_its_rank_and_unwinds_the_others() {
    let held = Rc::new(());
    let outcome = run(&Schedule::calm(3), |world| {
        let _held = held.clone();
        world.barrier()?;
        assert!(world.rank() != 1, "on purpose");
        world.barrier()
    });
    assert_eq!((outcome.verdict(), outcome.status), (Verdict::RankFailed, 101));
    assert!(outcome.report.summary.contains("on purpose"), "{}", outcome.report);
    assert_eq!(Rc::strong_count(&held), 1);
    assert!(!std::thread::panicking());
}

#[test]
fn a_deadlock_names_the_source_lines() {
    let outcome =
        run(&Schedule::calm(2), |world| world.receive(&mut [0u8], 1 - world.rank(), 0).map(drop));
    assert_eq!(outcome.verdict(), Verdict::Deadlock);
    assert!(outcome.report.to_string().contains("endings.rs:"), "{}", outcome.report);
}

#[test]
fn polling_that_can_never_succeed_is_a_stall() {
    let outcome = run(&Schedule::calm(2), |world| {
        while world.rank() == 0 && world.try_probe(1, 0)?.is_none() {}
        Ok(())
    });
    assert_eq!(outcome.verdict(), Verdict::Stalled, "{}", outcome.report);
    assert!(outcome.report.summary.contains("can never succeed"), "{}", outcome.report);
}

#[test]
fn polling_that_gives_up_is_no_stall() {
    let outcome = run(&Schedule::calm(2), |world| {
        for _ in 0..300_000 * world.rank() {
            assert!(world.try_probe(0, 0)?.is_none());
        }
        world.barrier()
    });
    assert_eq!(outcome.verdict(), Verdict::Ok, "{}", outcome.report);
}

#[test]
fn watching_the_clock_takes_virtual_time_while_the_progress_thread_answers() {
    const LONG: Duration = Duration::from_secs(400);
    let outcome = run(&Schedule::calm(3), |world| {
        if world.rank() == 1 {
            while world.time() < LONG {}
            return world.receive(&mut [0u8], 0, 0).map(drop);
        }
        while world.time() < Duration::from_secs(1) {}
        if world.rank() == 0 { world.send(&[0u8], 1, 0) } else { Ok(()) }
    });
    assert_eq!(outcome.verdict(), Verdict::Ok, "{}", outcome.report);
    assert!(outcome.elapsed > LONG && outcome.coverage.times("turns of the progress") > 0);
}

#[test]
fn threads_of_a_rank_take_turns_and_deadlock_only_together() {
    let threads = |second_tag: u32| {
        move |world: &keel::Communicator<'_>| {
            let peer = 1 - world.rank();
            world.threads(2, &|world, thread| match thread {
                0 => world.receive(&mut [0u8], peer, 0).map(drop),
                _ => world.send_synchronous(&[0u8], peer, second_tag),
            })
        }
    };
    let right = threads(0);
    Search::new(0..100).check("threads", draw(2), || job(&right));
    assert_eq!(run(&Schedule::calm(2), threads(1)).verdict(), Verdict::Deadlock);
}

#[test]
fn a_schedule_that_no_run_could_have_is_refused() {
    let mut no_queue = Schedule::calm(2);
    no_queue.hardware.send_queue = 0;
    for (schedule, cause) in [(Schedule::calm(0), "ranks"), (no_queue, "send-queue")] {
        let report = run(&schedule, |_| Ok(())).report;
        assert!(report.verdict == Verdict::Misconfigured && report.summary.contains(cause));
    }
}

#[test]
fn a_deadlock_that_is_reported_and_is_not_there_is_keels_fault() {
    let outcome = mpi_sim::run(&Schedule::calm(2), |process| {
        process.host().report(&Report::new(Verdict::Deadlock, "a false alarm"));
        Ok(())
    });
    assert_eq!(outcome.verdict(), Verdict::Internal, "{}", outcome.report);
}

#[test]
fn a_rank_that_is_stopped_for_good_is_a_stall() {
    let mut schedule = Schedule::calm(2);
    // On one host, so that start-up waits for no path.
    schedule.placement.fill(0);
    let effect = Effect::PausedRank { span: Span::Forever };
    schedule.faults.push(Fault { from: Rank(1), to: Rank(0), at: None, effect });
    let report = run(&schedule, |world| world.barrier()).report;
    assert_eq!(report.verdict, Verdict::Stalled, "{report}");
}

/// Returning instead would free what the rank's scoped threads still borrow.
#[test]
fn a_rank_that_cannot_be_unwound_aborts_the_process_with_the_report() {
    struct Leave<'a, 'job>(&'a keel::Communicator<'job>);
    impl Drop for Leave<'_, '_> {
        fn drop(&mut self) {
            let _ = self.0.barrier();
        }
    }
    const CHILD: &str = "IS_THE_CHILD";
    if std::env::var_os(CHILD).is_some() {
        run(&Schedule::calm(2), |world| {
            let _leave = Leave(world);
            world.receive(&mut [0u8], 1 - world.rank(), 0).map(drop)
        });
        return;
    }
    let mut child = Command::new("sh");
    child.args(["-c", "ulimit -c 0; exec \"$0\" cannot_be_unwound"]);
    let output = child.arg(std::env::current_exe().unwrap()).env(CHILD, "1").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{stderr}");
    assert!(stderr.contains("keel: deadlock") && stderr.contains("A destructor"), "{stderr}");
}
