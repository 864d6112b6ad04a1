//! The simulator's checks of variables, matching, threads and handles, on small wrong programs and
//! their corrected twins.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use job_tests::{Outcome, Run, compile_with, have, keel, mpiexec, repository, scratch, tool};

use super::line_of;

const SEEDS_TO_CATCH: u32 = 100;
const TWIN_SEEDS: u32 = 2;

/// A case's name, its verdict and some words of its report.
type Case = (&'static str, &'static str, &'static str);

/// A file of cases, and the flags that it is built with.
struct Cases(&'static str, &'static [&'static str], &'static [Case]);

const PAST_THE_HEAP: &str = "past the end of its heap block";
const FORM: &str = "whether a collective is blocking, non-blocking or persistent";

#[rustfmt::skip]
const EXTENTS: Cases = Cases("extents.c", &["-O0"], &[
    ("global_array_too_short", "erroneous", "MPI_Send a buffer that goes 4 bytes past the end of `global`"),
    ("local_array_too_short", "erroneous", "spans 10 bytes from byte 2 of `row`, which has 10 bytes"),
    ("scalar_taken_for_an_array", "erroneous", "8 bytes past the end of `value`"),
    ("array_of_variable_length_too_short", "erroneous", "4 bytes past the end of `all`"),
    ("heap_block_one_byte_short", "erroneous", "1 byte past the end of its heap block"),
    ("block_shrunk_by_realloc", "erroneous", PAST_THE_HEAP),
    ("memory_from_mpi_too_short", "erroneous", PAST_THE_HEAP),
    ("receive_has_less_room_than_it_says", "erroneous", "MPI_Irecv(16 MPI_INT)"),
    ("gather_into_room_for_one", "erroneous", "rank 0 gives MPI_Gather a buffer"),
    ("last_block_lies_past_the_array", "erroneous", "4 bytes past the end of `all`"),
    ("column_has_a_row_too_many", "erroneous", "32 bytes past the end of `grid`"),
    ("member_of_a_struct_type_too_long", "erroneous", PAST_THE_HEAP),
    ("packed_buffer_smaller_than_said", "erroneous", "past the end of `packed`"),
    ("more_requests_than_the_array_has", "erroneous", "past the end of `requests`"),
    ("window_larger_than_its_memory", "erroneous", "MPI_Win_create(40 bytes)"),
    ("get_into_too_little", "erroneous", "past the end of `got`"),
    ("window_memory_freed_first", "erroneous", "frees memory that a window still exposes"),
    ("window_outlives_its_function", "erroneous", "a function that has returned"),
    ("floats_sent_as_ints", "erroneous", "`values` as MPI_INT, but it holds float"),
    ("long_reduced_as_an_int", "erroneous", "`total` as MPI_INT, but it holds long"),
    ("address_of_the_pointer_sent", "erroneous", "but it holds a pointer"),
    ("members_described_in_another_order", "erroneous", "`parts` as MPI_FLOAT, but it holds int"),
    ("count_runs_into_another_member", "erroneous", "`point` as MPI_DOUBLE, but it holds long"),
]);

#[rustfmt::skip]
const ARRAYS: Cases = Cases("arrays.f90", &["-O0"], &[
    ("module_array_too_short", "erroneous", "4 bytes past the end of `shared`"),
    ("local_array_too_short", "erroneous", "4 bytes past the end of `grid`"),
    ("integers_sent_as_reals", "erroneous", "`grid` as MPI_REAL, but it holds integer"),
    ("allocatable_too_short", "erroneous", PAST_THE_HEAP),
    ("doubles_sent_as_reals", "erroneous", "`field` as MPI_REAL, but it holds real(kind=8)"),
]);

#[rustfmt::skip]
const RULES: Cases = Cases("rules.c", &["-O0"], &[
    ("blocking_meets_nonblocking", "mismatch", FORM),
    ("blocking_meets_persistent", "mismatch", FORM),
    ("persistent_calls_have_other_roots", "mismatch", "the root of MPI_Reduce_init"),
    ("dup_meets_idup", "mismatch", FORM),
    ("allgatherv_of_other_types", "mismatch", "the type of MPI_Allgatherv"),
    ("own_block_of_another_type", "erroneous", "buffers list different basic types"),
    ("alltoallw_of_other_types", "mismatch", "the type of MPI_Alltoallw"),
    ("neighbours_give_other_types", "mismatch", "the type of MPI_Neighbor_alltoallv"),
    ("other_group_takes_another_type", "mismatch", "the type of MPI_Bcast"),
    ("own_operation_on_other_types", "mismatch", "the type of MPI_Allreduce"),
    ("own_operation_meets_a_sum", "mismatch", "the operation of MPI_Allreduce"),
    ("sum_of_a_derived_type", "erroneous", "reduces a derived datatype with MPI_SUM"),
    ("only_one_rank_reduces_in_place", "mismatch", "the in-place option of MPI_Allreduce"),
    ("put_of_another_type", "mismatch", "2 MPI_FLOAT at the origin, 2 MPI_INT at the target"),
    ("grids_wrap_differently", "mismatch", "the arguments of MPI_Cart_create"),
    ("groups_in_another_order", "erroneous", "a group that not all of its members give"),
    ("request_of_a_collective_freed", "erroneous", "the active request of a collective"),
    ("ready_send_before_its_receive", "erroneous", "before its receive was posted"),
    ("freed_receive_never_matched", "erroneous", "freed a receive that no message matched"),
    ("receive_type_names_a_place_twice", "erroneous", "names some bytes twice"),
]);

#[rustfmt::skip]
const THREADS: Cases = Cases("threads.c", &["-O0", "-fopenmp"], &[
    ("second_thread_under_single", "erroneous", "MPI_Comm_size from a second thread, under MPI_THREAD_SINGLE"),
    ("any_thread_under_funneled", "erroneous", "from a second thread, under MPI_THREAD_FUNNELED"),
    ("parallel_region_under_single", "erroneous", "among OpenMP's threads"),
    ("overlap_under_serialized", "erroneous", "two threads in MPI at once"),
    ("finalize_in_a_second_thread", "erroneous", "MPI_Finalize from another thread"),
    ("finalize_before_the_join", "erroneous", "MPI_Finalize while another thread is in an MPI call"),
    ("collectives_on_one_communicator", "erroneous", "collective calls on one communicator"),
    ("fences_on_one_window", "erroneous", "collective calls on one window"),
    ("collectives_on_one_file", "erroneous", "collective calls on one file"),
    ("two_waits_on_one_request", "erroneous", "another thread is waiting for the same request"),
]);

fn source(file: &str) -> String {
    format!("job-tests/programs/wrong/{file}")
}

fn build(file: &str, flags: &[&str]) -> PathBuf {
    let compiler = if file.ends_with(".c") { "mpicc" } else { "mpifort" };
    compile_with(tool(compiler), source(file), flags)
}

fn search(seeds: u32, flags: &[&str], program: &Path, arguments: &[&str]) -> Outcome {
    let (folder, mut command) = (scratch(), keel());
    command.args(["sim", "--no-shrink", "-n", "2", "--seeds", &seeds.to_string()]).args(flags);
    let job = command.arg(program).args(arguments).current_dir(folder.path()).start();
    job.finish_within(Duration::from_secs(120 + u64::from(seeds)))
}

impl Cases {
    fn are_caught(&self) {
        let Self(file, flags, cases) = *self;
        let text = fs::read_to_string(repository().join(source(file))).unwrap();
        let names = text.lines().filter(|line| !line.starts_with('#'));
        let listed = names.map(|it| it.matches("CASE(").count() + it.matches("case ('").count());
        assert_eq!(listed.sum::<usize>(), cases.len());
        for (name, verdict, words) in cases {
            let outcome = search(SEEDS_TO_CATCH, &[], &build(file, flags), &[name, "wrong"]);
            outcome.fails().stderr_has(&format!("keel: {verdict}: ")).stderr_has(words);
        }
        self.twins_pass(flags, TWIN_SEEDS);
    }

    fn twins_pass(&self, flags: &[&str], seeds: u32) {
        for (name, ..) in self.2 {
            let outcome = search(seeds, &[], &build(self.0, flags), &[name, "right"]);
            outcome.succeeds().stderr_lacks("warning: rank");
        }
    }
}

#[test]
fn buffers_that_do_not_fit_their_variables_are_caught_and_their_twins_pass() {
    EXTENTS.are_caught();
    EXTENTS.twins_pass(&["-O2"], TWIN_SEEDS);
}

#[test]
fn fortran_arrays_that_do_not_fit_are_caught_and_their_twins_pass() {
    if have(&["gfortran"]) {
        ARRAYS.are_caught();
        ARRAYS.twins_pass(&["-O2"], TWIN_SEEDS);
    }
}

#[test]
fn calls_that_do_not_match_or_are_forbidden_are_caught_and_their_twins_pass() {
    RULES.are_caught();
}

#[test]
fn threads_that_break_their_level_are_caught_and_their_twins_pass() {
    THREADS.are_caught();
}

#[test]
fn a_lone_rank_may_finalize_in_the_turn_in_which_its_thread_woke_it() {
    let program = compile_with(tool("mpicc"), "job-tests/programs/woken.c", &[]);
    keel().args(["sim", "-n", "1", "--seeds", "8"]).arg(program).run().succeeds();
}

#[test]
#[ignore = "it takes minutes"]
fn the_twins_pass_a_thousand_seeds() {
    let fortran = have(&["gfortran"]).then_some(ARRAYS);
    for cases in [EXTENTS, RULES, THREADS].into_iter().chain(fortran) {
        cases.twins_pass(cases.1, 1000);
    }
}

#[test]
fn globals_and_heap_blocks_are_checked_without_debug_information() {
    let program = build("extents.c", &["-O2", "-g0"]);
    for name in ["global_array_too_short", "heap_block_one_byte_short"] {
        search(SEEDS_TO_CATCH, &[], &program, &[name, "wrong"]).fails().stderr_has("past the end");
    }
}

#[test]
fn a_blocking_collective_does_not_match_a_nonblocking_one_in_production() {
    let (program, mut job) = (build(RULES.0, RULES.1), mpiexec());
    job.args(["-n", "2"]).arg(program).args(["blocking_meets_nonblocking", "wrong"]);
    job.run().fails().stderr_has("keel: mismatch: ").stderr_has(FORM);
}

#[test]
fn a_silenced_check_lets_the_run_go_on() {
    let program = build(EXTENTS.0, EXTENTS.1);
    let rules =
        [("buffer-extent", "local_array_too_short"), ("buffer-type", "floats_sent_as_ints")];
    for (rule, name) in rules {
        search(TWIN_SEEDS, &["--ignore", rule], &program, &[name, "wrong"]).succeeds();
    }
}

#[test]
fn each_leaked_handle_is_told_once_with_the_line_that_made_it() {
    let leaks = [
        ("3 communicators", "MPI_Comm_dup"),
        ("1 datatype", "MPI_Type_contiguous"),
        ("1 group", "MPI_Comm_group"),
        ("1 operation", "MPI_Op_create"),
        ("1 info object", "MPI_Info_create"),
        ("1 error handler", "MPI_Comm_create_errhandler"),
        ("1 attribute key", "MPI_Comm_create_keyval"),
        ("1 request", "MPI_Recv_init"),
        ("1 window", "MPI_Win_create_dynamic"),
        ("1 file", "MPI_File_open"),
        ("1 memory block", "MPI_Alloc_mem"),
    ];
    let program = build("leaks.c", &["-O0"]);
    let mut outcome = search(4, &[], &program, &[]).succeeds();
    assert_eq!(outcome.stderr.matches("never freed").count(), leaks.len(), "{}", outcome.stderr);
    for (what, call) in leaks {
        let line = line_of(&source("leaks.c"), call);
        outcome = outcome.stderr_has(&format!("never freed {what}\n")).stderr_has(&line);
    }
    search(4, &[], &program, &["right"]).succeeds().stderr_lacks("never freed");
}
