//! Races on windows and buffers under `keel sim`. Each wrong program has a corrected twin.

use std::fs;
use std::process::Command;
use std::time::Duration;

use job_tests::{Run, compile_with, keel, repository, tool};

use super::{case, line_of};
use crate::c_interface::python_with_mpi4py;

/// A file of cases, its ranks, and for each case its name and some words of its report.
type Cases = (&'static str, u32, &'static [(&'static str, &'static str)]);

const RACES: Cases = (
    "races",
    3,
    &[
        ("two_puts", "both reach bytes 0 to 3"),
        ("put_and_get_of_one_origin", "rank 1's MPI_Get races with rank 1's MPI_Put"),
        ("get_and_accumulate", "rank 1  MPI_Accumulate"),
        ("accumulates_of_two_operations", "MPI_PROD"),
        ("accumulates_of_two_types", "MPI_SHORT"),
        ("accumulates_that_do_not_line_up", "elements of MPI_LONG that do not line up"),
        ("interleaved_columns", "both reach bytes 16 to 19"),
        ("shared_locks_do_not_exclude", "MPI_Put races with"),
        ("barrier_without_a_flush", "rank 2's MPI_Get races with rank 1's MPI_Put"),
        ("wait_for_a_put_is_only_local", "rank 2's MPI_Put races with rank 1's MPI_Rput"),
        ("standard_send_orders_one_way", "MPI_Put races with"),
        ("probe_comes_too_late", "MPI_Put races with"),
        ("broadcast_from_the_wrong_root", "MPI_Put races with"),
        ("relay_before_the_unlock", "rank 0's MPI_Put races with rank 1's MPI_Put"),
        ("two_origins_in_one_exposure", "MPI_Put races with"),
        ("flag_overtakes_its_data", "rank 2's MPI_Get races with rank 1's MPI_Put"),
        ("spin_lock_released_too_soon", "both reach bytes 4 to 7"),
        ("puts_to_attached_memory", "both reach addresses 0x"),
        ("puts_through_two_windows", "MPI_Put races with"),
        ("get_into_a_cell_that_is_read", "MPI_Get races with"),
        ("receive_into_a_cell_that_is_put", "rank 0  MPI_Recv"),
    ],
);

const EPOCHS: Cases = (
    "epochs",
    2,
    &[
        ("free_before_the_fence", "calls MPI_Win_free with the epoch of an MPI_Put open"),
        ("lock_before_the_fence", "calls MPI_Win_lock with the epoch of an MPI_Put open"),
        ("finalize_with_a_lock", "calls MPI_Finalize with the epoch of an MPI_Win_lock open"),
        ("lock_of_an_exposed_window", "rank 1 holds the lock of rank 0, which has posted"),
        ("put_after_a_fence_with_noput", "rank 0 asserts MPI_MODE_NOPUT, and rank 1 updates"),
        ("accumulate_after_a_post_with_noput", "rank 0 asserts MPI_MODE_NOPUT, and rank 1 updates"),
        ("noprecede_after_a_put", "asserts MPI_MODE_NOPRECEDE"),
        ("nosucceed_on_one_rank", "rank 0 gives a fence MPI_MODE_NOSUCCEED, and rank 1 does not"),
        ("nostore_after_a_get_into_the_window", "asserts MPI_MODE_NOSTORE"),
        ("nocheck_start_before_the_post", "cannot know that rank 0 has posted"),
        ("nocheck_on_the_post_alone", "only one of rank 1's start and rank 0's post"),
        ("nocheck_on_a_contended_lock", "rank 1 asserts MPI_MODE_NOCHECK, but rank 0 may want"),
        ("two_gets_into_one_buffer", "gives MPI_Get the buffer of an MPI_Get under way"),
        ("put_of_what_is_still_fetched", "gives MPI_Put the buffer of an MPI_Fetch_and_op"),
        ("reduction_of_what_is_still_fetched", "gives MPI_Allreduce the buffer of an MPI_Get"),
        ("put_source_changed", "the buffer of an MPI_Put under way"),
    ],
);

const LOADS: Cases = (
    "loads",
    2,
    &[
        ("get_is_read_before_the_fence", "loads from the buffer of an MPI_Get"),
        ("result_is_read_after_the_wrong_wait", "loads from the buffer of an MPI_Rget_accumulate"),
        ("compared_value_is_stored_again", "stores to the buffer of an MPI_Compare_and_swap"),
        ("load_beside_a_put", "both reach bytes 4 to 7"),
        ("store_beside_a_get", "rank 0  store"),
        ("window_is_cleared_too_late", "both reach bytes 36 to 39"),
        ("load_under_a_shared_lock", "rank 0  load"),
        ("load_before_the_wait", "rank 0's load races with rank 1's MPI_Put"),
        ("check_of_a_put_that_was_not_flushed", "load races with"),
        ("sum_beside_a_put", "both reach bytes 20 to 23"),
        ("data_is_read_before_its_flag", "both reach bytes 4 to 7"),
        ("data_is_stored_after_its_flag", "rank 0  store"),
        ("store_and_nostore", "asserts MPI_MODE_NOSTORE"),
        ("neighbours_store_beside_a_put", "rank 1  store"),
        ("thread_reads_before_the_flush", "loads from the buffer of an MPI_Get"),
    ],
);

const READS_A_RECEIVE: &str = "loads from the buffer of an MPI_Irecv";
const TOUCHES: Cases = (
    "touches",
    2,
    &[
        ("receive_on_the_stack_is_read", READS_A_RECEIVE),
        ("receive_in_a_global_is_written", "stores to the buffer of an MPI_Irecv"),
        ("long_receive_is_cleared", "stores to the buffer of an MPI_Irecv"),
        ("receive_is_copied", READS_A_RECEIVE),
        ("receive_is_measured", READS_A_RECEIVE),
        ("column_is_read", READS_A_RECEIVE),
        ("send_is_changed_and_changed_back", "changed the buffer of a send"),
        ("persistent_receive_is_read", "loads from the buffer of an MPI_Start"),
        ("matched_receive_is_read", "loads from the buffer of an MPI_Imrecv"),
        ("broadcast_is_read_off_the_root", "rank 1 loads from the buffer of an MPI_Ibcast"),
        ("persistent_sum_is_read", "loads from the buffer of an MPI_Allreduce_init"),
        ("neighbours_block_is_read", "loads from the buffer of an MPI_Ineighbor_alltoall"),
        ("other_partition_is_read", "rank 0 loads from the buffer of an MPI_Start"),
        ("receive_is_read_after_system_calls", READS_A_RECEIVE),
        ("receive_is_read_after_a_long_loop", READS_A_RECEIVE),
    ],
);

const ALL: [Cases; 4] = [RACES, EPOCHS, LOADS, TOUCHES];

fn simulate(ranks: u32, seeds: u32) -> Command {
    let mut command = keel();
    command.args(["sim", "--no-shrink", "-n", &ranks.to_string(), "--seeds", &seeds.to_string()]);
    command
}

fn twins_pass((file, ranks, cases): Cases, seeds: u32) {
    for (name, _) in cases {
        let job = simulate(ranks, seeds).args(case(&format!("{file}/{name}"), "right")).start();
        job.finish_within(Duration::from_secs(120 + u64::from(seeds))).succeeds();
    }
}

fn check(all @ (file, ranks, cases): Cases) {
    let source = repository().join(format!("job-tests/programs/wrong/{file}.c"));
    assert_eq!(fs::read_to_string(source).unwrap().matches("CASE(").count(), cases.len());
    for (name, words) in cases {
        let job = simulate(ranks, 100).args(case(&format!("{file}/{name}"), "wrong")).start();
        job.finish()
            .fails()
            .stderr_has("keel: erroneous: ")
            .stderr_has(words)
            .stderr_has(&format!("{file}.c:"));
    }
    twins_pass(all, 4);
}

#[test]
fn accesses_that_conflict_are_caught_and_their_twins_pass() {
    check(RACES);
}

#[test]
fn open_epochs_and_false_assertions_are_caught_and_their_twins_pass() {
    check(EPOCHS);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn loads_and_stores_that_race_are_caught_and_their_twins_pass() {
    check(LOADS);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn buffers_that_are_touched_too_soon_are_caught_and_their_twins_pass() {
    check(TOUCHES);
}

/// The store may land while the first get of a poll is under way, so that no second one follows.
#[test]
fn a_poll_that_succeeds_with_its_first_get_is_no_race() {
    simulate(2, 300).args(case("loads/data_is_stored_after_its_flag", "right")).run().succeeds();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_vector_load_races_with_the_elements_that_are_used() {
    let program = compile_with(tool("mpicc"), "job-tests/programs/wrong/vectors.c", &["-g", "-O3"]);
    for name in ["scaled_beside_a_put", "summed_beside_a_put"] {
        let run = |twin| simulate(2, 4).arg(&program).args([name, twin]).run();
        run("wrong").fails().stderr_has("rank 0  load").stderr_has("both reach bytes 20 to 23");
        run("right").succeeds();
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_load_that_python_makes_has_its_line() {
    const SCRIPT: &str = "job-tests/programs/foreign/racing.py";
    let Some(python) = python_with_mpi4py() else { return };
    let [load, put] = ["cells[5]", "window.Put"].map(|code| line_of(SCRIPT, code));
    let run =
        |more: &[&str]| simulate(2, 1).args(more).arg(&python).arg(repository().join(SCRIPT)).run();
    run(&[]).fails().stderr_has(&load).stderr_has(&put);
    run(&["--ignore", &format!("window-race:file={load}")]).succeeds();
}

#[test]
#[ignore = "it takes minutes"]
fn race_twins_pass_a_thousand_seeds() {
    ALL.into_iter().for_each(|cases| twins_pass(cases, 1000));
}
