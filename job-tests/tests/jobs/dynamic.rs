//! Jobs that spawn, and jobs that meet. `programs/dynamic.c` has the cases.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use job_tests::{Cluster, Run, Running, compile, have, keel, prefix, scratch};

use crate::c_interface::python_with_mpi4py;
use crate::launcher::launch;

const LOOPBACK: [(&str, &str); 2] =
    [("KEEL_CONTROL_INTERFACE", "lo"), ("KEEL_TCP_INTERFACE", "lo")];

fn program() -> PathBuf {
    compile("job-tests/programs/dynamic.c")
}

/// Under `mpiexec` with these flags, or with no launcher if there are none.
fn job(flags: &str, words: &str, names: &Path) -> Command {
    let mut command = if flags.is_empty() { Command::new(program()) } else { launch(flags) };
    command.args((!flags.is_empty()).then(program)).args(words.split(' '));
    command.envs(LOOPBACK).env("KEEL_NAME_FOLDER", names.join("names")).current_dir(names);
    command
}

/// A server that has published its port, and the port's name.
fn server(flags: &str, words: &str, names: &Path) -> (Running, String) {
    let server = job(flags, &format!("serve {words}"), names).start();
    server.wait_for(" is open\n");
    let port = server.stdout().split(' ').next().unwrap().to_owned();
    (server, port)
}

#[test]
fn three_generations_work_as_one_communicator_with_any_launcher_or_none() {
    for (flags, all) in [("", 4), ("-n 2", 5), ("-hosts a,b", 5), ("-n 2 --fabric tcp", 5)] {
        let outcome = job(flags, "generations", scratch().path()).run().succeeds();
        assert_eq!((&*outcome.stdout, &*outcome.stderr), (&*format!("{all} in all\n"), ""));
    }
}

#[test]
fn children_take_the_next_slots_or_the_hosts_folder_and_variables_that_they_are_given() {
    let folder = scratch();
    let here = folder.path().join("here");
    std::fs::create_dir_all(here.join("below")).unwrap();
    for (words, last) in [("places", "a"), ("places z", "z")] {
        let outcome = job("-n 1 -hosts a,b,c", words, &here).run().succeeds();
        let last = format!("2/3 program 1 on {last} in /below with two words a=b of 4");
        let first = [
            "0/3 program 0 on b in /here with one - of 4",
            "1/3 program 0 on c in /here with one - of 4",
        ];
        assert_eq!(outcome.sorted_lines(), [first[0], first[1], &last]);
    }
    job("-n 1 -usize 9", "places", &here).run().succeeds().stdout_has("a=b of 9\n");
}

#[test]
fn bad_commands_ports_and_names_are_errors_that_the_job_survives() {
    job("-n 2", "errors", scratch().path())
        .run()
        .succeeds()
        .stdout_has("ok\nok")
        .stderr_lacks("keel");
}

#[test]
fn fortran_passes_its_arrays_of_strings() {
    if have(&["gfortran"]) {
        let outcome =
            launch("-n 2").arg(compile("job-tests/programs/spawning.f90")).run().succeeds();
        assert_eq!(outcome.sorted_lines(), ["0 [] []", "1 [d] []", "2 [a b] [c]"]);
    }
}

#[test]
fn pythons_pool_works_under_mpiexec_and_with_no_launcher() {
    let Some(python) = python_with_mpi4py() else { return };
    let script = "from mpi4py.futures import MPIPoolExecutor as Pool; \
                  print(sum(Pool(2).map(abs, range(-4, 0))))";
    let (mut launched, mut alone) = (launch("-n 1"), Command::new(&python));
    alone.envs(LOOPBACK).env("LD_LIBRARY_PATH", prefix().join("lib"));
    for command in [launched.arg(&python), &mut alone] {
        command.args(["-c", script]).run().succeeds().stdout_has("10\n").stderr_lacks("keel");
    }
}

#[test]
fn a_deadlock_of_parent_and_child_is_named_once() {
    let outcome = job("-n 2", "spawn deadlock", scratch().path()).run().fails();
    assert_eq!(outcome.stderr.matches("keel: ").count(), 1, "{outcome}");
    outcome
        .stderr_has("keel: deadlock: rank 0 and rank 0 of job 1 wait for each other")
        .stderr_has("Is tag 8 meant to be 7?")
        .stderr_has("job 1 is 2 ranks of dynamic")
        .stderr_has("dynamic.c:");
}

#[test]
fn a_child_that_fails_ends_its_launcher_with_its_status_even_after_its_parent() {
    let death = job("-n 1", "spawn death", scratch().path()).run().exits_with(137);
    death.stderr_has("rank 1 on").stderr_has("SIGKILL").stderr_has("was spawned by rank 0");
    let late = job("-n 1", "spawn late-status", scratch().path()).run().exits_with(3);
    late.stdout_has("met").stderr_has("after MPI_Finalize");
}

#[test]
fn a_timeout_ends_parent_and_children_with_one_report() {
    let outcome = job("-n 1 -timeout 3", "spawn slow", scratch().path()).run().exits_with(124);
    assert_eq!(outcome.stderr.matches("keel: ").count(), 1, "{outcome}");
    outcome.stderr_lacks("short of the PMI barrier");
}

#[test]
fn a_parent_with_no_launcher_is_told_of_its_childs_death() {
    let outcome = job("", "spawn death", scratch().path()).run().fails();
    outcome.stderr_has("SIGKILL").stderr_has("rank 0 of job 1 ended while rank 0 was connected");
}

#[test]
fn a_parent_that_is_in_finalize_is_told_of_its_childs_death_too() {
    let outcome = job("", "spawn unawaited-death", scratch().path()).run().fails();
    outcome.stderr_has("of job 1 ended while rank 0 was connected");
}

#[test]
fn a_parent_that_blocks_signals_or_ignores_its_children_can_spawn() {
    for flag in ["--block-signal=CHLD", "--ignore-signal=CHLD"] {
        let mut parent = Command::new("env");
        parent.arg(flag).arg(program()).args(["spawn", "meet"]).envs(LOOPBACK);
        parent.run().succeeds().stdout_has("met").stderr_lacks("keel");
    }
}

#[test]
fn a_name_ends_with_the_job_that_published_it() {
    job("-n 1", "republish", scratch().path()).run().succeeds().stderr_lacks("keel");
}

#[test]
fn a_server_turns_outsiders_away_and_outlives_a_client_that_has_disconnected() {
    let names = scratch();
    let (server, port) = server("-n 2", "meet 2", names.path());
    // The key is followed by a TCP port of two or three bytes, one address and the port's number.
    let at = port.len() - 2 * (3 + 6 + 1) - 8;
    let forged =
        format!("{}{}{}", &port[..at], if &port[at..=at] == "0" { 1 } else { 0 }, &port[at + 1..]);
    let outsider = job("", &format!("call meet {forged}"), names.path()).run().fails();
    outsider.stderr_has("MPI_ERR_PORT").stderr_has("does not know the job's secret");
    job("-hosts a,b", "call late-death", names.path()).run().exits_with(137);
    job("", "call meet", names.path()).run().succeeds().stdout_has("met");
    server.finish().succeeds().stdout_has("met\nmet\n").stderr_lacks("keel");
    job("", "call meet", names.path()).run().fails().stderr_has("`service` is not published");
    job("", &format!("call meet {port}"), names.path())
        .run()
        .fails()
        .stderr_has("cannot be reached");
}

#[test]
fn the_name_of_a_server_that_was_killed_is_not_found() {
    let names = scratch();
    let (server, _) = server("", "meet", names.path());
    server.signal(nix::sys::signal::SIGKILL);
    server.finish();
    job("", "call meet", names.path()).run().fails().stderr_has("`service` is not published");
}

#[test]
fn a_deadlock_and_a_death_are_named_between_jobs_that_were_started_apart() {
    let names = scratch();
    let (waiting, _) = server("-n 2", "deadlock", names.path());
    let ends = [job("", "call deadlock", names.path()).run().fails(), waiting.finish().fails()];
    // The job that finds it second may see the other's end first.
    assert!(
        ends.iter().any(|it| it.stderr.contains("rank 0 and rank 0 of job 1 wait for each other")),
        "{ends:?}"
    );
    let (bereaved, _) = server("-n 2", "death", names.path());
    job("-n 2", "call death", names.path()).run().exits_with(137);
    bereaved
        .finish()
        .fails()
        .stderr_has("of job 1 ended while rank")
        .stderr_has("job 1 is 2 ranks");
}

#[test]
fn a_server_with_no_client_is_stalled_and_goes_on() {
    let names = scratch();
    let server = job("-n 2 -genv KEEL_STALL_WARNING 1s", "serve meet", names.path()).start();
    server.wait_for("MPI_Comm_accept for a client");
    job("", "call meet", names.path()).run().succeeds();
    server.finish().succeeds().stderr_has("keel: stalled: ");
}

#[test]
fn the_two_ends_of_a_socket_join() {
    let (names, (one, other)) = (scratch(), UnixStream::pair().unwrap());
    let start = |words, end| {
        job("", words, names.path())
            .stdin(OwnedFd::from(end))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for end in [start("join meet", one), start("join meet second", other)] {
        let outcome = end.wait_with_output().unwrap();
        assert!(outcome.status.success() && outcome.stdout == b"met\n", "{outcome:?}");
    }
}

#[test]
fn the_simulator_runs_what_a_program_spawns_and_finds_its_deadlock() {
    let folder = scratch();
    let simulate = |words: &[&str]| {
        keel()
            .args(["sim", "-n", "2", "--seeds", "6"])
            .arg(program())
            .args(words)
            .current_dir(&folder)
            .run()
    };
    simulate(&["generations"]).succeeds();
    simulate(&["spawn", "deadlock"])
        .fails()
        .stderr_has("rank 0 and rank 0 of job 1 wait for each other");
}

#[test]
fn children_are_started_on_another_host_through_ssh() {
    let Some(cluster) = Cluster::with_ssh() else { return };
    let line = r#"mpiexec -n 1 -hosts n0,n1 "$1" generations && mpiexec -n 1 -hosts n0,n1:2 "$1" spawn death"#;
    let (line, folder) = (format!(r#"cd "$2" && {line}"#), scratch());
    let outcome =
        cluster.shell("n0", &line).arg(program()).arg(folder.path()).run().exits_with(137);
    outcome.stdout_has("4 in all").stderr_has("rank 1 on n1 was killed");
}
