//! Seeds that failed are kept, and `KEEL_SEED` picks one. Both depend on a process's environment,
//! so the test runs itself as a child.

use crate::programs::{job, race};
use mpi_sim::{Schedule, Search};
use std::process::Command;
use std::{env, fs};

const NAME: &str = "regressions::a_failing_seed_is_kept_and_tried_first";
/// Tells the child how many seeds to search.
const SEEDS: &str = "SEEDS_OF_THE_CHILD";

/// Only seed 7 hangs.
fn draw(seed: u64) -> Schedule {
    let mut schedule = Schedule::calm(3);
    let choice = mpi_sim::Decision::Source { number: 0, source: if seed == 7 { 2 } else { 1 } };
    schedule.choices.push(mpi_sim::Forced { rank: fabric_trait::Rank(0), choice });
    schedule
}

#[test]
fn a_failing_seed_is_kept_and_tried_first() {
    if let Ok(seeds) = env::var(SEEDS) {
        Search::new(0..seeds.parse().unwrap()).check("a race", draw, || job(&race));
        return;
    }
    let package = tempfile::tempdir().unwrap();
    let failure = |seeds: &str, only: &str| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", NAME]).env("CARGO_MANIFEST_DIR", package.path());
        let output = child.env(SEEDS, seeds).env("KEEL_SEED", only).output().unwrap();
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    assert_eq!(failure("5", ""), None);
    assert!(failure("5", "7").unwrap().contains("keel: deadlock"));
    assert!(failure("10", "").unwrap().contains("KEEL_SEED=7"));
    let kept = fs::read_to_string(package.path().join("keel-regressions/a-race.txt")).unwrap();
    assert!(kept.ends_with("\n7\n"), "{kept}");
    assert!(failure("5", "").unwrap().contains("KEEL_SEED=7"));
    assert_eq!(failure("10", "3"), None);
    assert!(failure("5", "seven").unwrap().contains("is not a seed"));
}
