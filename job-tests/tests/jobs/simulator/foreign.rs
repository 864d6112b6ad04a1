//! Searching past what a library does wrong: `--ignore` and `--keep-going`.

use std::fs;
use std::process::Command;

use job_tests::{Run, compile_with, keel, repository, scratch, shell, tool};
use serde_json::Value;

use super::{reported, sim};
use crate::diagnosis::line_of;

const LIBRARY: &str = "job-tests/programs/foreign/library.c";
const USER: &str = "job-tests/programs/foreign/user.c";
/// Each is broken by the library's function of that name.
const CHECKS: [&str; 9] = [
    "buffering",
    "type-mismatch",
    "collective-types",
    "spare-room",
    "forbidden",
    "overlap",
    "send-buffer-changed",
    "leaked-request",
    "unreceived-message",
];

/// A search of the program that takes these `steps`. The library has `lines` or only symbols.
fn search(flags: &str, lines: bool, steps: &str) -> Command {
    let debug = if lines { "-g" } else { "-g0" };
    let library = compile_with(tool("mpicc"), LIBRARY, &["-O0", "-w", "-shared", "-fPIC", debug]);
    let user = compile_with(tool("mpicc"), USER, &["-O0", "-ldl"]);
    let mut command = sim(&format!("-n 2 --seeds 12 --faults none {flags}"), &user);
    command.arg(library).args(steps.replace('-', "_").split(' '));
    command
}

fn findings(report: &Value) -> Vec<&Value> {
    report["findings"].as_array().unwrap().iter().filter(|it| it["verdict"] != "ok").collect()
}

#[test]
fn the_rule_that_a_report_prints_silences_it() {
    for check in CHECKS {
        let (outcome, report) =
            reported(&search("--no-shrink", false, &format!("{check} chatter")));
        let everywhere = check == "spare-room";
        let rule = format!("{check}{}", if everywhere { "" } else { ":library=library" });
        assert_eq!(findings(&report)[0]["rule"], rule, "{outcome}");
        let outcome = outcome.fails().stderr_has(&format!(": --ignore {rule}\n"));
        outcome.stderr_has(&format!("from {}", line_of(USER, "into the library")));
        search(&format!("--ignore {rule}"), false, check).run().succeeds();
    }
}

#[test]
fn a_rule_silences_only_its_own_check_in_its_own_place() {
    for place in ["library=library", "function=type_mismatch", "file=foreign/library.c"] {
        let flags = format!("--no-shrink --ignore type-mismatch:{place}");
        let outcome = search(&flags, true, "type-mismatch own_types").run().fails();
        let rule = format!("--ignore type-mismatch:file={}\n", line_of(USER, "own types"));
        outcome.stderr_has(&rule).stderr_lacks("MPI_UNSIGNED");
        search(&flags, true, "overlap").run().fails().stderr_has("buffers overlap");
    }
    let caller = format!("--ignore all:file={}", line_of(USER, "into the library"));
    search(&caller, false, "overlap type-mismatch buffering").run().succeeds();
}

#[test]
fn a_search_that_keeps_going_finds_the_users_hang_behind_the_librarys_faults() {
    let steps = "buffering type-mismatch overlap type-mismatch hang";
    for (lines, jobs) in [(false, 1), (true, 2)] {
        let (outcome, report) = reported(&search(&format!("--keep-going -j {jobs}"), lines, steps));
        let mut found: Vec<_> = findings(&report).iter().map(|it| it["check"].as_str()).collect();
        found.sort();
        assert_eq!(
            found,
            [None, Some("buffering"), Some("overlap"), Some("type-mismatch")],
            "{outcome}"
        );
        assert!(jobs > 1 || report["schedules"] == 12, "{outcome}");
        outcome.fails().stderr_has("4 distinct findings").stderr_has(&line_of(USER, "the hang"));
    }
    search("--keep-going", true, "chatter")
        .run()
        .succeeds()
        .stderr_has("12 schedules of 2 ranks passed");
}

#[test]
fn a_search_that_passes_gives_a_warning_once_with_its_rule() {
    let rule = "--ignore leaked-handle:library=library";
    let (outcome, report) = reported(&search("", true, "leaked-handle"));
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{outcome}");
    outcome.succeeds().stderr_has(&line_of(LIBRARY, "MPI_Comm_dup")).stderr_has(rule);
    search(rule, true, "leaked-handle").run().succeeds().stderr_lacks("warning");
}

#[test]
fn a_mismatch_that_every_seed_meets_is_listed_once() {
    let outcome = search("--keep-going --no-shrink", true, "forms").run().fails();
    outcome.stderr_has("1 distinct finding in 12 schedules");
}

#[test]
fn each_finding_replays_with_the_rules_that_led_to_it() {
    let (folder, steps) = (scratch(), "type-mismatch overlap hang");
    fs::write(folder.path().join("rules"), "\u{feff}# theirs\r\nOverlap:library=library\r\n")
        .unwrap();
    let mut saving = search("--keep-going --ignore-file rules --save f.json", false, steps);
    let (outcome, report) = reported(saving.current_dir(folder.path()));
    assert_eq!(findings(&report).len(), 2, "{outcome}");
    for (file, finding) in ["f.json", "f-2.json"].into_iter().zip(findings(&report)) {
        let replay = keel().args(["replay", file]).current_dir(folder.path()).run().fails();
        replay.stderr_has(finding["summary"].as_str().unwrap()).stderr_lacks("diverged");
    }
    let mut unsaved = search("--keep-going --ignore-file rules", false, steps);
    let (_, report) = reported(unsaved.current_dir(folder.path()));
    for finding in findings(&report) {
        let advice = finding["advice"].as_array().unwrap().last().unwrap().as_str().unwrap();
        let mut again = shell(job_tests::prefix(), advice.strip_prefix("To replay it: ").unwrap());
        again.current_dir(folder.path()).run().stderr_has(finding["summary"].as_str().unwrap());
    }
}

#[test]
fn a_rule_that_cannot_be_read_ends_the_search_before_it_starts() {
    for (flags, cause) in [
        ("--ignore overlaps", "no check is called \"overlaps\""),
        ("--ignore overlap:libfoo", "CHECK:library=NAME"),
        ("--ignore-file absent", "cannot read the rules in absent"),
    ] {
        let (outcome, report) = reported(&search(flags, false, "chatter"));
        assert!(report["verdict"] == "misconfigured" && report["schedules"] == 0, "{outcome}");
        outcome.fails().stderr_has(cause);
    }
}

#[test]
fn the_manual_names_every_check() {
    let page = fs::read_to_string(repository().join("docs/checks.md")).unwrap();
    for check in mpi_core::report::Check::ALL {
        assert!(page.contains(&format!("`{check}`")), "{check}");
    }
}
