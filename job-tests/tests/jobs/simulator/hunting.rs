//! Searching, saving and replaying.

use std::fs;
use std::os::unix::fs::symlink;

use job_tests::{Run, compile, compile_for_mpich, have, keel, prefix, scratch, shell, skip};
use serde_json::Value;

use super::{reported, sim};

#[test]
fn checked_traffic_passes_200_seeds_in_which_the_three_faults_fire() {
    let program = compile("examples/checked_traffic.c");
    let (outcome, report) = reported(sim("-n 4 --seeds 200 -j 2", &program).args(["18", "70000"]));
    assert_eq!(outcome.succeeds().stderr_has("keel: ok: 200 schedules").stdout, "");
    assert_eq!((&report["verdict"], &report["schedules"]), (&"ok".into(), &200.into()));
    for fault in ["retry-exc", "lost-completion", "credit-starvation"] {
        assert!(report["faults"][fault].as_u64() > Some(0), "{fault}: {report}");
    }
}

#[test]
fn a_seed_gives_one_digest_under_load_and_however_the_program_is_started() {
    let program = compile("examples/checked_traffic.c");
    let digest = |flags: &str| {
        let (outcome, report) = reported(sim(flags, &program).args(["9", "70000"]));
        assert_eq!(report["inexact"], false, "{}", outcome.succeeds());
        u64::from_str_radix(report["digest"].as_str().unwrap(), 16).unwrap()
    };
    // More jobs at once than there are cores.
    let digests: Vec<_> = std::thread::scope(|scope| {
        let start = |seed| scope.spawn(move || digest(&format!("-n 4 --seed {seed}")));
        [5, 6, 5, 6, 5, 6].map(start).map(|job| job.join().unwrap()).into()
    });
    assert_eq!(digests, digests[..2].repeat(3));
    assert_ne!(digests[0], digests[1]);
    for flags in ["", "--no-fork", "--jobs 2"] {
        let sum = digest(&format!("-n 4 --first-seed 5 --seeds 2 {flags}"));
        assert_eq!(sum, digests[0].wrapping_add(digests[1]), "{flags}");
    }
}

#[test]
fn seeds_give_the_same_digests_in_debug_and_release_builds() {
    let Some(release) = std::env::var_os("JOB_TESTS_RELEASE_PREFIX") else {
        return skip("JOB_TESTS_RELEASE_PREFIX names no release install of this commit");
    };
    let program = compile("examples/checked_traffic.c");
    let script = "keel sim -n 4 --seeds 50 \"$1\" 18 70000 2>&1 | grep digest:";
    let digest = |prefix| shell(prefix, script).arg(&program).run().succeeds().stdout;
    assert_eq!(digest(prefix()), digest(release.as_ref()));
}

#[test]
fn a_race_is_found_and_the_command_that_is_printed_fails_the_same_way() {
    let (program, folder) = (compile("examples/wildcard_race.c"), scratch());
    for flags in ["-n 3", "-n 3 --save hang.json"] {
        let (found, report) = reported(sim(flags, &program).current_dir(folder.path()));
        let found = found.fails().stderr_has("keel: deadlock: ").stderr_has("wildcard_race.c:14");
        let found = found.stderr_has("cycle: rank 0 -> rank 2 -> rank 0").stderr_has("0 faults");
        let line = found.stderr.lines().find_map(|line| line.split_once("To replay it: "));
        let again = shell(prefix(), line.unwrap().1).current_dir(folder.path()).run().fails();
        assert_eq!(again.stderr.lines().next(), found.stderr.lines().next());
        again.stderr_has(report["digest"].as_str().unwrap());
    }
}

#[test]
fn a_race_that_faults_brought_about_shrinks_to_its_match() {
    let (program, mut faulty) = (compile("examples/wildcard_race.c"), 0);
    for seed in [30, 37, 41, 101, 108] {
        let search = |flags| sim(&format!("-n 3 --first-seed {seed} {flags}"), &program).run();
        faulty += u32::from(!search("--no-shrink").fails().stderr.contains("with 0 faults"));
        search("").fails().stderr_has("with 0 faults");
    }
    assert!(faulty > 0, "none of these seeds has a fault to lose");
}

#[test]
fn a_binary_built_for_mpich_runs_and_shows_its_output() {
    if have(&["mpicc.mpich"]) {
        let program = compile_for_mpich("examples/checked_traffic.c");
        let outcome = sim("-n 3 --seed 1", &program).arg("4").run().succeeds();
        assert_eq!(outcome.stdout, "started\nok\n");
    }
}

#[test]
fn a_replay_that_takes_another_course_says_where() {
    let (program, folder) = (compile("job-tests/programs/simulated.c"), scratch());
    let mut save = sim("-n 2 --seed 3 --save run.json", &program);
    save.arg("tag").env("TAG", "1").current_dir(folder.path()).run().succeeds();
    let replay =
        |tag| keel().arg("replay").arg(folder.path().join("run.json")).env("TAG", tag).run();
    replay("1").succeeds().stderr_has("keel: ok: ").stderr_lacks("the timing is not");
    replay("2").fails().stderr_has("keel: diverged: rank 0's step").stderr_has("tag 2");
}

#[test]
fn a_file_of_version_1_replays() {
    let file = job_tests::repository().join("mpi-sim/tests/simulator/version-1.json");
    let program = compile("examples/wildcard_race.c");
    keel()
        .arg("replay")
        .arg(file)
        .arg("--")
        .arg(program)
        .run()
        .fails()
        .stderr_has("keel: deadlock");
}

#[test]
fn the_files_of_earlier_releases_replay_with_their_saved_verdicts() {
    let folder = scratch();
    for name in ["checked_traffic", "wildcard_race"] {
        symlink(compile(format!("examples/{name}.c")), folder.path().join(name)).unwrap();
    }
    let released = job_tests::repository().join("mpi-sim/tests/simulator/released");
    let files: Vec<_> = fs::read_dir(released).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(files.len() >= 3);
    for file in files {
        let saved: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let (outcome, report) = reported(keel().arg("replay").arg(file).current_dir(folder.path()));
        for field in ["verdict", "summary"] {
            assert_eq!(report[field], saved[field], "{outcome}");
        }
        let fired = report["faults"].as_object().unwrap().values().filter_map(Value::as_u64);
        assert_eq!(
            fired.sum::<u64>(),
            saved["schedule"]["faults"].as_array().unwrap().len() as u64
        );
    }
}

#[test]
fn seeds_catch_bugs_that_are_planted_in_the_fast_paths_of_c_calls() {
    let program = compile("job-tests/programs/simulated.c");
    let cases = [
        ("fast-path-overtakes", "receive-behind-another", "code 9"),
        ("skips-wait", "sums", "code 10"),
    ];
    for (bug, case, sign) in cases {
        let search = |flags| sim(&format!("-n 2 --seeds 20 {flags}"), &program).arg(case).run();
        let planted = search(format!("--plant {bug} --no-shrink")).fails();
        if planted.stderr.contains("a release build has no bugs") {
            return skip("a release build has no bugs to plant");
        }
        planted.stderr_has(sign).stderr_has(&format!("--plant {bug}"));
        search(String::new()).succeeds();
    }
}

#[test]
fn a_rank_under_gdb_stops_where_it_hangs() {
    if have(&["gdb"]) {
        let (program, folder) = (compile("examples/wildcard_race.c"), scratch());
        sim("-n 3 --save hang.json", &program).current_dir(folder.path()).run().fails();
        let mut replay = keel();
        replay.args(["replay", "hang.json", "--gdb", "0", "--debugger"]);
        replay.arg("gdb -batch -nx -iex 'set debuginfod enabled off' -ex run -ex bt --args");
        let outcome = replay.current_dir(folder.path()).run().fails();
        outcome.stdout_has("wildcard_race.c:14").stderr_has("keel: deadlock");
    }
}

#[test]
fn a_budget_ends_a_search_and_a_fatal_fault_can_be_expected() {
    let program = compile("examples/checked_traffic.c");
    sim("-n 2 --budget 200ms", &program).arg("2").run().succeeds();
    let deaths = |flag| sim(&format!("-n 3 --seeds 20 --faults dead-rank {flag}"), &program);
    deaths("").arg("4").run().exits_with(137).stderr_has("keel: rank-failed: ");
    deaths("--expect-fatal").arg("4").run().succeeds().stderr_has("fired: dead-rank");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let (program, folder) = (compile("examples/wildcard_race.c"), scratch());
    let refused = |flags, cause| sim(flags, &program).run().fails().stderr_has(cause);
    refused("-n 0", "0 is not in 1..");
    refused("-n 2 --faults retry", "no fault is called \"retry\"");
    refused("-n 2 --seed 1 --seeds 2", "cannot be used with");
    refused(
        "-n 2 --save /no/such/folder/file",
        "cannot write the schedule to \"/no/such/folder/file\"",
    );
    refused("-np 2 true : -n 2", "cannot simulate `A : B`");
    refused("-n 3 --save /dev/full", "keel: deadlock: ");
    refused("-n 2 --input /no/such/file", "cannot read the input");
    sim("-n 2", "./missing".as_ref()).run().fails().stderr_has("there is no program");
    sim("-n 2", "true".as_ref()).run().fails().stderr_has("never called Keel's MPI_Init");
    let file = folder.path().join("cut.json");
    fs::write(&file, "{\"format\": \"keel-sch").unwrap();
    let (outcome, report) = reported(keel().arg("replay").arg(file));
    outcome.fails().stderr_has("cut short");
    assert_eq!(report["verdict"], "misconfigured");
}

#[test]
fn a_program_runs_on_a_modelled_cluster_timed_and_under_faults() {
    let (program, cluster) = (compile("examples/checked_traffic.c"), "--hosts 3 -n 6 --machine");
    let timed = format!("{cluster} connectx-6 --seed 0 --faults none");
    let (outcome, report) = reported(sim(&timed, &program).args(["18", "700000"]));
    outcome.succeeds().stderr_has("modelled");
    assert!(
        report["queue_pairs"].as_u64().is_some_and(|most| (2..=10).contains(&most)),
        "{report}"
    );

    let file = prefix().join("share/keel/machines/connectx-6-roce.toml");
    let faulty = format!("{cluster} {} --seeds 30", file.display());
    let (outcome, report) = reported(sim(&faulty, &compile("job-tests/programs/puts.c")).arg("9"));
    outcome.succeeds().stderr_has("keel: ok: 30 schedules");
    assert!(report["faults"]["retry-exc"].as_u64() > Some(0), "{report}");
}

#[test]
fn on_a_modelled_cluster_a_buffer_is_registered_again_once_its_pages_change() {
    let flags = "-n 2 --machine connectx-6 --seed 0 --faults none";
    let outcome = sim(flags, &compile("job-tests/programs/remapped.c")).run().succeeds();
    let is_slow: Vec<_> =
        outcome.stdout.lines().map(|micros| micros.parse::<u32>().unwrap() > 100).collect();
    const USER_MODE_ONLY: i32 = 1;
    // SAFETY: it only makes a descriptor, which goes at the next exec or with this process.
    if unsafe { libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | USER_MODE_ONLY) } < 0 {
        return skip("this kernel refuses userfaultfd");
    }
    assert_eq!(is_slow, [true, false, true, true], "{outcome}");
}
