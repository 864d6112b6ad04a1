//! Flags in Hydra's and Open MPI's spellings, variables, binding, and bad command lines.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::thread::available_parallelism;

use job_tests::{Run, keel, mpiexec, scratch, skip, tool};
use serde_json::Value;

use super::{fate_program, launch, script};

#[test]
fn every_name_of_the_launcher_takes_every_spelling() {
    for flags in
        ["-n 2", "-np 2", "--np 2", "--n 2", "-n2", "--np=2", "--oversubscribe -genvall -n 2"]
    {
        assert_eq!(
            script(flags, "echo $PMI_RANK/$PMI_SIZE").run().succeeds().sorted_lines(),
            ["0/2", "1/2"]
        );
    }
    let words = ["-np", "1", "echo", "-np", "--help"];
    assert_eq!(tool("mpirun").args(words).run().succeeds().stdout, "-np --help\n");
    assert_eq!(keel().arg("run").args(words).run().succeeds().stdout, "-np --help\n");
}

#[test]
fn a_bad_flag_is_named() {
    for (flags, message) in [
        ("-frobnicate -n 2 true", "'--frobnicate'"),
        ("-n 0 true", "invalid value '0'"),
        ("-n -3 true", "invalid value '-3'"),
        ("-n two true", "invalid value 'two'"),
        ("--fabric pigeon true", "auto, shm, tcp, verbs"),
        ("-bind-to moon true", "use auto, none"),
        ("-n 2", "PROGRAM"),
        ("-n 1 true : -n 1", "PROGRAM"),
        ("-wdir /no/such/folder true", "the folder /no/such/folder does not exist"),
        ("-f /no/such/file true", "host file /no/such/file: No such file"),
        ("-genv KEEL_PATH_DEADLINE soon true", "KEEL_PATH_DEADLINE=soon is not valid"),
        ("--report /no/such/folder/report true", "cannot write the report"),
    ] {
        launch(flags).run().fails().stderr_has(message);
    }
}

#[test]
fn a_program_that_cannot_run_is_named_once() {
    let missing = launch("-n 4 ./no-such-program").run().fails();
    assert_eq!(missing.stderr.matches("keel:").count(), 1, "{missing}");
    missing.stderr_has("keel: misconfigured: the program ./no-such-program was not found on");
    launch("-n 2 /etc/passwd")
        .run()
        .fails()
        .stderr_has("/etc/passwd")
        .stderr_has("Permission denied");
}

#[test]
fn a_program_in_the_current_folder_needs_no_path() {
    let program = fate_program();
    launch("-n 2 fate none")
        .current_dir(program.parent().unwrap())
        .run()
        .succeeds()
        .stdout_has("1/2");
}

#[test]
fn programs_joined_by_a_colon_are_one_job() {
    let program = fate_program();
    let mut job = launch("-hosts a:2,b -n 1");
    job.arg(&program)
        .args(["none", ":", "-n", "2"])
        .arg(&program)
        .args(["none", ":", "-host", "c"]);
    let outcome = job.arg(&program).arg("none").run().succeeds();
    let programs: Vec<_> =
        outcome.sorted_lines().iter().map(|line| line.split_once(": ").unwrap().1).collect();
    assert_eq!(programs, [0, 1, 1, 2].map(|program| format!("sum 6, program {program}, Keel")));
}

#[test]
fn each_program_has_its_own_variables_folder_and_hosts() {
    let show = "echo $PMI_RANK $FAKE_HOST $ALL $OWN $(pwd -P)";
    let mut job = script("-genv ALL 1 -genv OWN=no -host a -env OWN first -wdir /usr", show);
    job.args(": -n 2 -host b -x OWN=second -wdir /etc sh -c".split(' ')).arg(show);
    let expected = ["0 a 1 first /usr", "1 b 1 second /etc", "2 b 1 second /etc"];
    assert_eq!(job.run().succeeds().sorted_lines(), expected);
}

#[test]
fn variables_are_passed_on_unless_refused() {
    for (flags, expected) in [
        ("-hosts a", "1 2 \n"),
        ("-hosts a -genvnone -x ONE", "1  \n"),
        ("-hosts a -genvnone -genvlist ONE,TWO", "1 2 \n"),
        ("-genvnone -x TWO=3", " 3 \n"),
    ] {
        let mut job = script(flags, r#"echo "$ONE $TWO $SSH_TTY""#);
        job.envs([("ONE", "1"), ("TWO", "2"), ("SSH_TTY", "/dev/pts/1")]);
        assert_eq!(job.run().succeeds().stdout, expected, "{flags}");
    }
}

#[test]
fn words_reach_a_remote_rank_as_typed() {
    let awkward = "a  b 'c' \"d\" $HOME `id` $(id) ; \\ * é\n-x";
    let mut job = launch("-hosts a -genv GIVEN");
    job.arg(awkward).args([
        "sh",
        "-c",
        r#"printf '[%s]' "$GIVEN" "$INHERITED" "$@""#,
        "sh",
        awkward,
        "",
    ]);
    assert_eq!(
        job.env("INHERITED", awkward).run().succeeds().stdout,
        format!("[{awkward}]").repeat(3) + "[]"
    );

    let mut job = script("-hosts a", r#"printf %s "$0" | od -An -tx1"#);
    job.arg(OsStr::from_bytes(b"\xff\xfe")).run().succeeds().stdout_has("ff fe");
}

#[test]
fn a_setting_of_another_mpi_gets_one_line() {
    let mut job =
        launch("-n 3 --mca btl self,vader --mca coll_hcoll_enable 0 -genv MV2_IBA_HCA mlx5_0 true");
    let outcome = job.env("MV2_USE_RoCE", "1").run().succeeds();
    let lines: Vec<_> = outcome.stderr.lines().collect();
    let expected = [
        ("--mca btl ", "--fabric"),
        ("--mca coll_hcoll_enable ", "needs none"),
        ("MV2_IBA_HCA ", "KEEL_DEVICE"),
        ("MV2_USE_RoCE ", "needs no switch"),
    ];
    assert_eq!(lines.len(), expected.len(), "{outcome}");
    for (line, (setting, answer)) in lines.iter().zip(expected) {
        assert!(line.contains(setting) && line.contains(answer), "{outcome}");
    }
}

#[test]
fn ranks_that_fit_get_cores_of_their_own() {
    let processors = available_parallelism().unwrap().get();
    if processors < 2 {
        return skip("binding needs two processors");
    }
    let masks = |flags: &str| {
        let mut job = script(flags, "grep Cpus_allowed: /proc/self/status");
        let outcome = job.env_remove("OMP_NUM_THREADS").run().succeeds();
        let mut masks: Vec<String> = outcome.sorted_lines().into_iter().map(String::from).collect();
        masks.dedup();
        masks
    };
    let unbound = masks("-n 1");
    let bound = masks("-n 2");
    assert!(bound.len() == 2 && !bound.contains(&unbound[0]), "{bound:?}");
    assert_eq!(masks("-n 2 -bind-to hwthread").len(), 2);
    assert_eq!(masks("-n 2 -bind-to none"), unbound);
    assert_eq!(masks("-n 2 -genv OMP_NUM_THREADS 1024"), unbound);
    script(&format!("-n {}", processors + 1), "[ $KEEL_OVERSUBSCRIBED = 1 ]").run().succeeds();
    script("-n 2", "[ $KEEL_OVERSUBSCRIBED = 0 ]").run().succeeds();
}

#[test]
fn verbose_shows_the_phases_of_start_up() {
    let outcome = launch("-verbose -hosts a,b").arg(fate_program()).arg("none").run().succeeds();
    let outcome =
        outcome.stderr_has("phase launch: b answers").stderr_has("phase PMI init: rank 1 on b");
    outcome.stderr_has("phase PMI barrier 1").stderr_has("phase finalize: rank 0 on a");
}

#[test]
fn the_report_file_holds_the_verdict() {
    let folder = scratch();
    let file = folder.path().join("report.json");
    for (words, verdict, status) in [
        ("-n 2 true", "ok", 0),
        ("-n 2 false", "rank-failed", 1),
        ("-f /no/such/file true", "misconfigured", 1),
    ] {
        mpiexec().arg("--report").arg(&file).args(words.split(' ')).run().exits_with(status);
        let report: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        assert!(
            report["version"] == 1 && report["verdict"] == verdict && report["status"] == status,
            "{report}"
        );
    }
}
