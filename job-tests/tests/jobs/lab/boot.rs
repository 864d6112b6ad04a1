//! Runs tests inside the lab.
//!
//! A boot is slow, so the first test that needs the lab boots it for all that were selected. There
//! this same binary runs each of them in a process of its own, and they report back.

use job_tests::{Run, compile, have, prefix, repository, scratch, skip};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

/// Set inside the lab, to the folder of compiled programs.
const INSIDE: &str = "JOB_TESTS_INSIDE_LAB";
const PROGRAMS: [&str; 6] = [
    "job-tests/programs/recorded.c",
    "job-tests/programs/puts.c",
    "job-tests/programs/confined.c",
    "examples/checked_traffic.c",
    "examples/threads_large.c",
    "job-tests/programs/steady.c",
];
const SECONDS_PER_TEST: usize = 800;
const MARK: &str = "@lab ";

/// Runs `test` on the lab's first host.
pub fn in_lab(test: impl FnOnce()) {
    static RESULTS: LazyLock<Results> = LazyLock::new(boot);
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    if !lab().is_file() {
        return skip("there is no RoCE lab; JOB_TESTS_LAB names its command");
    }
    if have(&["qemu-system-x86_64", "dropbear", "busybox", "cpio", "ssh"]) {
        let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
        let Some((passed, output)) = RESULTS.tests.get(&name) else {
            panic!("the lab did not finish this test\n{}", RESULTS.console)
        };
        println!("{output}");
        assert!(passed, "failed in the lab");
    }
}

/// Runs `test` on this host's own RDMA device, or in the lab if it has none.
pub fn on_a_device(test: impl FnOnce()) {
    if has_device() { test() } else { in_lab(test) }
}

/// One of [`PROGRAMS`]. Nothing can be compiled inside the lab.
pub fn program(name: &str) -> PathBuf {
    Path::new(&env::var_os(INSIDE).expect("this runs in the lab")).join(name)
}

fn has_device() -> bool {
    fabric_verbs::survey().ports.iter().any(|port| port.defect().is_none())
}

fn lab() -> PathBuf {
    let beside_checkout = || repository().join("../shared/tools/roce-lab");
    env::var_os("JOB_TESTS_LAB").map_or_else(beside_checkout, PathBuf::from)
}

struct Results {
    /// Whether each test passed, and what it wrote.
    tests: BTreeMap<String, (bool, String)>,
    console: String,
}

fn boot() -> Results {
    let (binary, folder) = (env::current_exe().unwrap(), scratch());
    let tests = selected_tests(&binary);
    for program in PROGRAMS.map(compile) {
        fs::copy(&program, folder.path().join(program.file_name().unwrap())).unwrap();
    }
    if tests.iter().any(|name| name.contains("planted_bugs")) {
        super::replay::hunt_planted_bugs(folder.path());
    }
    let script = folder.path().join("script");
    let body = r#"
        for test in $tests; do
          echo "@lab begin"
          "$binary" --exact "$test" --include-ignored --nocapture 2>&1 | cat
          echo "@lab ${PIPESTATUS[0]} $test"
          # A test that failed may have left its fault in place.
          tc qdisc del dev eth0 clsact 2>/dev/null
        done"#;
    let quoted = |path: &Path| shell_words::quote(path.to_str().unwrap()).into_owned();
    let (binary, programs, names) = (quoted(&binary), quoted(folder.path()), tests.join(" "));
    let exports = format!("export {INSIDE}={programs} JOB_TESTS_PREFIX={}", quoted(prefix()));
    fs::write(&script, format!("{exports}\nbinary={binary} tests='{names}'{body}")).unwrap();

    let seconds = SECONDS_PER_TEST * (tests.len() + 1);
    let running = Command::new(lab()).arg(script).arg(seconds.to_string()).start();
    let outcome = running.finish_within(Duration::from_secs(seconds as u64 + 60));
    let mut results = Results { tests: BTreeMap::new(), console: outcome.to_string() };
    for section in outcome.stdout.split(&format!("{MARK}begin\n")) {
        if let Some((output, end)) = section.rsplit_once(MARK)
            && let Some((status, name)) = end.lines().next().and_then(|line| line.split_once(' '))
        {
            let passed = status == "0" && output.contains("1 passed");
            results.tests.insert(name.into(), (passed, output.into()));
        }
    }
    results
}

/// The lab's tests among those that this process was asked to run.
fn selected_tests(binary: &Path) -> Vec<String> {
    let list = |arguments: &[String]| {
        let listing = Command::new(binary).arg("--list").args(arguments).run().succeeds().stdout;
        let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
        names.filter(|name| name.starts_with("lab::")).map(String::from).collect::<Vec<_>>()
    };
    let arguments: Vec<_> = env::args().skip(1).collect();
    let mut tests = list(&arguments);
    if !arguments.iter().any(|it| it == "--ignored" || it == "--include-ignored") {
        let ignored = list(&["--ignored".into()]);
        tests.retain(|name| !ignored.contains(name));
    }
    tests
}
