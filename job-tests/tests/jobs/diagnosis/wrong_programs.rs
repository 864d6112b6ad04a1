//! Small wrong programs under `keel sim`, each with its corrected twin, and two right ones.

use std::env;
use std::fs;
use std::process::Command;
use std::time::Duration;

use job_tests::{Run, compile, keel, repository};

use super::case;

const SEEDS_TO_CATCH: u32 = 100;

/// `TWIN_SEEDS=1000` asks for the full run.
fn twin_seeds() -> u32 {
    env::var("TWIN_SEEDS").map_or(10, |seeds| seeds.parse().expect("TWIN_SEEDS is a number"))
}

fn simulate(ranks: u32, seeds: u32) -> Command {
    let mut command = keel();
    command.args(["sim", "-n", &ranks.to_string(), "--seeds", &seeds.to_string()]);
    command
}

/// Takes every case of a file: its name, its ranks, its verdict and some words of its report.
fn check(file: &str, cases: &[(&str, u32, &str, &str)]) {
    let source = repository().join(format!("job-tests/programs/wrong/{file}.c"));
    assert_eq!(fs::read_to_string(source).unwrap().matches("CASE(").count(), cases.len());
    let folder = job_tests::scratch();
    for &(name, ranks, verdict, words) in cases {
        let run = |seeds: u32, twin| {
            let program = case(&format!("{file}/{name}"), twin);
            let job = simulate(ranks, seeds).args(program).current_dir(folder.path()).start();
            job.finish_within(Duration::from_secs(120 + u64::from(seeds)))
        };
        run(SEEDS_TO_CATCH, "wrong")
            .fails()
            .stderr_has(&format!("keel: {verdict}: "))
            .stderr_has(words);
        run(twin_seeds(), "right").succeeds();
    }
}

#[test]
fn waits_that_never_end_are_caught_and_their_twins_pass() {
    check(
        "waits",
        &[
            ("both_receive_first", 2, "deadlock", "ranks 0 and 1 wait for each other"),
            ("both_send_first", 2, "deadlock", "MPI promises no buffering"),
            ("ring_of_large_sends", 4, "deadlock", "MPI_Send(dest=rank+1"),
            ("synchronous_send_to_self", 1, "deadlock", "rank 0 waits for itself"),
            ("tags_received_in_reverse", 2, "deadlock", "MPI promises no buffering"),
            ("wrong_tag", 2, "deadlock", "Is tag 8 meant to be 7?"),
            ("wrong_source", 3, "deadlock", "Is the source right?"),
            ("wrong_destination", 3, "deadlock", "Is the destination right?"),
            ("wrong_communicator", 2, "deadlock", "on another communicator"),
            ("cycle_in_half_of_the_world", 4, "deadlock", "source=1 [world 3]"),
            ("one_receive_too_many", 3, "deadlock", "source=MPI_ANY_SOURCE"),
            ("wildcard_takes_a_later_receives_message", 3, "deadlock", "Did MPI_ANY_SOURCE take"),
            ("wildcards_mix_two_phases", 3, "deadlock", "tag=1"),
            ("waitany_order_is_assumed", 3, "deadlock", "MPI_Recv(source=0"),
            ("one_probe_is_trusted", 2, "deadlock", "MPI_Wait for send(dest=0"),
            ("probe_for_a_message_already_taken", 2, "deadlock", "MPI_Probe(source=1"),
            ("wait_before_the_send", 3, "deadlock", "MPI_Waitall for receive"),
            ("test_loop_on_a_wrong_tag", 2, "stalled", "polling by rank 0 can never succeed"),
            ("both_probe_in_a_loop", 2, "stalled", "polling by ranks 0 and 1 can never succeed"),
        ],
    );
}

#[test]
fn collectives_that_disagree_are_caught_and_their_twins_pass() {
    check(
        "collectives",
        &[
            ("bcast_against_barrier", 3, "mismatch", "which collective comes next"),
            ("collectives_in_another_order", 3, "mismatch", "which collective comes next"),
            ("each_thinks_it_is_the_root", 2, "mismatch", "the root of MPI_Bcast"),
            ("each_thinks_the_other_is_the_root", 2, "mismatch", "the root of MPI_Bcast"),
            ("reduce_to_different_roots", 3, "mismatch", "the root of MPI_Reduce"),
            ("different_operations", 3, "mismatch", "the operation of MPI_Allreduce"),
            ("different_counts", 3, "mismatch", "the size of MPI_Bcast"),
            ("different_types", 3, "mismatch", "MPI_Bcast(4 MPI_FLOAT, root=0"),
            ("gather_of_a_short_piece", 3, "mismatch", "the size of MPI_Gather"),
            ("gatherv_of_a_long_piece", 3, "mismatch", "12 bytes"),
            ("gatherv_of_an_empty_piece", 3, "mismatch", "the size of MPI_Gatherv"),
            ("scatter_to_another_type", 3, "mismatch", "the type of MPI_Scatter"),
            ("packed_bcast_of_another_size", 3, "mismatch", "the size of MPI_Bcast"),
            ("one_rank_skips_the_barrier", 3, "mismatch", "has not called MPI_Barrier"),
            (
                "receive_before_the_barrier",
                3,
                "deadlock",
                "Rank 0 has not reached this MPI_Barrier",
            ),
            (
                "bcast_is_assumed_not_to_wait",
                2,
                "deadlock",
                "Rank 1 has not reached this MPI_Bcast",
            ),
            ("communicators_in_another_order", 2, "deadlock", "an unnamed communicator of 2 ranks"),
            ("ibarrier_that_one_never_starts", 2, "mismatch", "has not called MPI_Ibarrier"),
        ],
    );
}

#[test]
fn misused_types_buffers_and_requests_are_caught_and_their_twins_pass() {
    check(
        "buffers",
        &[
            ("ints_received_as_floats", 2, "mismatch", "send(dest=1, tag=0, 4 MPI_INT"),
            ("buffered_column_received_as_floats", 2, "mismatch", "tag=0, 1 {4 MPI_INT}"),
            ("ints_replaced_by_floats", 2, "mismatch", "as the wrong type"),
            ("struct_fields_in_another_order", 2, "mismatch", "5 {MPI_DOUBLE, MPI_INT}"),
            ("small_send_buffer_changed", 2, "erroneous", "changed the buffer of a send"),
            ("large_send_buffer_changed", 2, "erroneous", "changed the buffer of a send"),
            ("persistent_send_buffer_changed", 2, "erroneous", "changed the buffer of a send"),
            ("receives_overlap", 2, "erroneous", "two receives under way whose buffers overlap"),
            (
                "strided_receives_overlap",
                2,
                "erroneous",
                "two receives under way whose buffers overlap",
            ),
            ("receive_into_a_buffer_being_sent", 2, "erroneous", "a send and a receive under way"),
            ("buffer_of_a_reduction_changed", 2, "erroneous", "changed the buffer of a send"),
            ("gathered_blocks_overlap", 2, "erroneous", "receive in MPI_Gatherv(4 MPI_INT"),
            ("send_request_leaked", 2, "erroneous", "1 request never completed"),
            ("receive_request_leaked", 2, "erroneous", "1 request never completed"),
            ("buffered_request_leaked", 2, "erroneous", "1 request never completed"),
            ("probed_message_never_received", 2, "erroneous", "1 message that a probe matched"),
            ("buffered_message_never_received", 2, "erroneous", "rank 1 never received 1 message"),
            ("last_message_never_received", 2, "erroneous", "rank 0 sent tag 2"),
        ],
    );
}

#[test]
fn window_synchronisation_that_never_ends_is_caught_and_its_twins_pass() {
    check(
        "windows",
        &[
            ("receive_before_the_fence", 2, "deadlock", "MPI_Win_fence"),
            ("both_start_before_they_post", 2, "deadlock", "MPI_Win_post by rank 1"),
            ("both_wait_before_they_complete", 2, "deadlock", "MPI_Win_complete by rank 1"),
            ("lock_held_across_a_receive", 3, "deadlock", "the lock of rank 2"),
            ("locks_taken_in_another_order", 2, "deadlock", "holding that of rank 0"),
        ],
    );
}

#[test]
fn threads_that_poll_and_a_slow_rank_raise_no_false_alarm() {
    let jobs = [("examples/threads_large.c", 2), ("examples/slow_but_right.c", 3)];
    for job in jobs.map(|(source, ranks)| simulate(ranks, 2).arg(compile(source)).arg("1").start())
    {
        job.finish().succeeds();
    }
}
