//! Measures the lines that simulated runs reach, with no real job and no unit test.

use std::path::PathBuf;

use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{install, repository, target};

/// Each test binary, and what selects its simulated runs. `breadth::datatypes` simulates nothing.
/// The rest that is skipped repeats other runs at length, which is slow with counters.
const TESTS: [(&str, &str); 3] = [
    ("model", "--skip breadth::datatypes:: --skip a_million_ --skip seeds_use_rings "),
    ("simulator", "--skip scale::"),
    ("jobs", "simulator:: diagnosis::wrong_programs:: --skip 200_seeds --skip 256_processes"),
];

/// One report each.
const MEASURED: [&[&str]; 3] = [
    &["mpi-core/src"],
    &["fabric-verbs/src"],
    &["mpi-capi/src/point_to_point", "mpi-capi/src/request", "mpi-capi/src/collective"],
];

pub fn run(shell: &Shell) -> anyhow::Result<()> {
    let tools = PathBuf::from(cmd!(shell, "rustc --print target-libdir").read()?).join("../bin");
    if !tools.join("llvm-cov").exists() {
        cmd!(shell, "rustup component add llvm-tools").run()?;
    }
    let folder = target().join("coverage");
    let (counts, stage) = (folder.join("counts"), folder.join("stage"));
    shell.set_var("CARGO_TARGET_DIR", &folder);
    shell.set_var("RUSTC_WORKSPACE_WRAPPER", repository().join("xtask/instrument"));
    shell.set_var("LLVM_PROFILE_FILE", counts.join("%m%c.profraw"));
    shell.set_var("JOB_TESTS_PREFIX", &stage);

    let built = cmd!(shell, "cargo build --workspace --lib --bin keel")
        .args(TESTS.map(|(test, _)| format!("--test={test}")))
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let messages = built.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let objects: Vec<_> = messages
        .filter_map(|it| Some(format!("--object={}", it["executable"].as_str()?)))
        .collect();
    install::lay_out(shell, &folder.join("debug"), &stage)?;

    shell.remove_path(&counts)?;
    shell.create_dir(&counts)?;
    for (test, filters) in TESTS {
        let filters = filters.split(' ');
        let mut tests = cmd!(shell, "cargo test --quiet --workspace --test {test} -- {filters...}");
        // Processes wait for each other at the file of counters. That makes a run inexact, which
        // fails some of these tests, but not the lines that they have reached.
        tests.set_ignore_status(test == "jobs");
        tests.run()?;
    }

    let (raw, merged) = (shell.read_dir(&counts)?, folder.join("merged.profdata"));
    cmd!(shell, "{tools}/llvm-profdata merge --sparse -o {merged} {raw...}").quiet().run()?;
    let objects = &objects;
    let llvm_cov = |verb: &str| {
        cmd!(shell, "{tools}/llvm-cov {verb} {stage}/lib/libmpi.so {objects...}")
            .arg("--instr-profile")
            .arg(&merged)
            .quiet()
    };
    let brief = ["--show-region-summary=false", "--show-branch-summary=false", "--sources"];
    for sources in MEASURED {
        llvm_cov("report").args(brief).args(sources).run()?;
    }
    let lines = llvm_cov("show").args(["--show-instantiations=false", "--sources"]);
    let listing = folder.join("lines.txt");
    shell.write_file(&listing, lines.args(MEASURED.concat()).read()?)?;
    eprintln!("Each line's count is in {}", listing.display());
    Ok(())
}
