//! `keel sim --html` in Chromium, and `--perfetto`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use job_tests::{Run, have, keel, scratch};
use serde_json::{Value, json};

use super::{build, case};

/// What `keel sim` writes for `flag` when the program fails.
fn picture(flags: &str, program: &[impl AsRef<OsStr>]) -> String {
    let folder = scratch();
    let mut command = keel();
    command.arg("sim").args(flags.split(' ')).arg("picture").args(program);
    command.current_dir(&folder).run().fails();
    fs::read_to_string(folder.path().join("picture")).unwrap()
}

/// What `probe.js` sees of the page in a window of a laptop's size.
fn look_at(page: &str) -> Value {
    let folder = scratch();
    let probed = page.replace("</body>", &format!("<script>{}</script>", include_str!("probe.js")));
    fs::write(folder.path().join("page.html"), probed).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--window-size=1440,1200", "--dump-dom"]);
    // Its sandbox does not start for root.
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}/profile", folder.path().display()));
    let outcome = chromium.arg(folder.path().join("page.html")).run().succeeds();
    let seen = outcome.stdout.split("PROBE").nth(1).and_then(|it| serde_json::from_str(it).ok());
    seen.unwrap_or_else(|| panic!("the page's script failed\n{outcome}"))
}

#[track_caller]
fn has(seen: &Value, key: &str, text: &str) {
    assert!(seen[key].as_str().unwrap().contains(text), "no {text:?} in {key}: {seen:#}");
}

#[test]
fn sixty_four_ranks_fit_in_a_window_with_their_cycle_messages_and_faults() {
    if !have(&["chromium"]) {
        return;
    }
    let program = [build("job-tests/programs/halo.c")];
    let flags =
        |seed| format!("-n 64 --seed {seed} --no-shrink --faults retry-exc --fabric verbs --html");
    let mut pages = (0..20).map(|seed| picture(&flags(seed), &program));
    let seen = look_at(&pages.find(|page| page.contains("retry-exc (")).expect("no fault fired"));
    has(&seen, "headline", "keel: deadlock: ranks 40 and 41 wait for each other");
    assert_eq!(seen["lanesInView"], 64, "{seen:#}");
    let [lane, text] = ["laneHeight", "textSize"].map(|key| seen[key].as_f64().unwrap());
    assert!(10.0 <= text && text < lane, "{seen:#}");
    assert_eq!(seen["highlighted"], json!(["rank 40", "rank 41"]));
    assert_eq!((&seen["waitArrows"], &seen["loaded"]), (&json!(2), &json!(0)));
    has(&seen, "message", ", received at ");
    has(&seen, "lost", "rank 41 to rank 40: tag 9");
    has(&seen, "fault", "retry-exc");
    has(&seen, "ending", "unmatched    from rank 41: tag 9");
}

#[test]
fn names_from_the_program_stay_text() {
    if !have(&["chromium"]) {
        return;
    }
    let seen = look_at(&picture("-n 4 --html", &case("waits/cycle_in_half_of_the_world", "wrong")));
    has(&seen, "ending", r"tag=0, </script><img src=x>\u{1b}[2J)");
    assert_eq!(seen["images"], 0);
}

#[test]
fn the_perfetto_trace_has_a_thread_for_each_rank_and_a_flow_for_each_message() {
    let trace = picture("-n 3 --perfetto", &[build("examples/wildcard_race.c")]);
    let trace: Value = serde_json::from_str(&trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
    let threads: Vec<_> = named("thread_name").map(|event| &event["args"]["name"]).collect();
    assert_eq!(threads, ["rank 0", "rank 1", "rank 2"]);
    assert!(named("MPI_Recv").any(|call| call["args"].to_string().contains("MPI_Recv(source=2")));

    let sends: BTreeMap<_, _> =
        named("send").map(|send| (send["bind_id"].as_u64(), send)).collect();
    assert!(named("receive").count() > 20);
    for receive in named("receive") {
        let send = sends[&receive["bind_id"].as_u64()];
        assert!(send["flow_out"] == true && receive["flow_in"] == true, "{send} {receive}");
        assert!(send["ts"].as_f64() <= receive["ts"].as_f64(), "{send} {receive}");
    }

    // Perfetto drops slices of one thread that overlap without nesting.
    let nanos = |micros: &Value| (micros.as_f64().unwrap() * 1000.0).round() as u64;
    let mut ends = BTreeMap::new();
    for call in events.iter().filter(|event| event["cat"] == "call") {
        let start = nanos(&call["ts"]);
        let before = ends.insert(call["tid"].as_u64(), start + nanos(&call["dur"]));
        assert!(before.is_none_or(|end| end <= start), "{call}");
    }
}
