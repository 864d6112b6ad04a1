//! Partitioned sends, the tools interface, and the smaller additions of MPI 4.0 to 5.0.

use job_tests::{Outcome, Run, compile, fake_ssh, keel, mpiexec, scratch};

use super::{job, passes, source};

fn simulated(flags: &str, name: &str, arguments: &[&str]) -> Outcome {
    let (mut command, folder) = (keel(), scratch());
    command.args(["sim", "--no-shrink"]).args(flags.split(' ')).arg(compile(source(name)));
    command.args(arguments).env("KEEL_INITIAL_ERRHANDLER", "mpi_errors_return");
    command.current_dir(folder.path()).run()
}

#[test]
fn partitions_arrive_however_the_two_ends_cut_them() {
    let program = compile(source("partitioned.c"));
    for (ranks, fabric) in [(1, "shm"), (2, "shm"), (3, "tcp")] {
        passes(&mut job(ranks, fabric, &program));
    }
}

#[test]
fn a_partition_that_is_never_ready_and_a_send_that_matches_nothing_are_named() {
    let mistakes = [
        ("unready", "send(dest=1, tag=7, MPI_COMM_WORLD) with partition 5 of 8 not ready"),
        ("tag", "receive(source=0, tag=8, MPI_COMM_WORLD) that no MPI_Psend_init has matched"),
    ];
    let program = compile(source("partitioned.c"));
    let live = mistakes.map(|(case, _)| job(2, "shm", &program).arg(case).start());
    for (live, (case, words)) in live.into_iter().zip(mistakes) {
        for outcome in [live.finish(), simulated("-n 2 --seed 1", "partitioned.c", &[case])] {
            outcome.fails().stderr_has("keel: deadlock: ").stderr_has(words);
        }
    }
}

#[test]
fn the_simulator_checks_the_types_and_buffers_of_partitions() {
    for (case, words) in [("type", "as the wrong type"), ("changed", "changed the buffer")] {
        simulated("-n 2 --seeds 4", "partitioned.c", &[case]).fails().stderr_has(words);
    }
}

#[test]
fn tools_change_settings_read_counters_and_hear_of_events() {
    for fabric in ["shm", "tcp"] {
        let outcome = job(2, fabric, &compile(source("tools.c"))).arg("real").run().succeeds();
        outcome.stdout_has("ok\n").stderr_has("KEEL_EAGER_LIMIT=large is not valid");
    }
    simulated("-n 2 --seeds 6", "tools.c", &[]).succeeds().stderr_has("keel: ok: ");
}

#[test]
fn the_smaller_additions_of_mpi_4_and_5_work() {
    for flags in ["-n 2", "-n 3 -hosts a:2,b:1"] {
        let mut job = mpiexec();
        job.arg("-launcher-exec").arg(fake_ssh()).args(flags.split(' '));
        passes(
            job.args(["-initial-errhandler", "mpi_errors_return"])
                .arg(compile(source("additions.c"))),
        );
    }
}
