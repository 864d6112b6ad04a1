//! Finding, reporting and repeating a failure.

use keel::{ANY, Communicator, Result, Simulation, Verdict};
use std::path::Path;
use std::process::Command;

/// It hangs if the wildcard takes rank 2's message.
fn race(world: &Communicator) -> Result<()> {
    if world.rank() > 0 {
        return world.send(&[1], 0, 0);
    }
    world.receive(&mut [0], ANY, 0)?;
    world.receive(&mut [0], 2, 0).map(drop)
}

#[test]
fn a_race_is_found_and_its_seed_fails_again() {
    let failure = Simulation::new(3).search(race).unwrap_err();
    assert_eq!(failure.verdict(), Verdict::Deadlock);
    assert!(failure.to_string().contains("simulation.rs:13"), "{failure}");
    let again = Simulation::new(3).seeds(failure.seed()..failure.seed() + 1).search(race);
    assert_eq!(again.unwrap_err().to_string(), failure.to_string());
}

#[test]
fn the_same_seeds_give_the_same_digest_and_only_the_faults_asked_for() {
    let barriers = |world: &Communicator| (0..20).try_for_each(|_| world.barrier());
    let simulation = Simulation::new(4).seeds(0..20).faults("retry-exc").unwrap();
    let summary = simulation.search(barriers).unwrap();
    assert_eq!(simulation.search(barriers).unwrap(), summary);
    assert!(matches!(summary.faults[..], [("retry-exc", 1..)]), "{summary:?}");
    assert!(simulation.faults("lost").unwrap_err().to_string().contains("lost-completion"));
}

#[test]
fn a_job_of_no_ranks_or_too_many_is_refused() {
    for ranks in [0, u32::MAX] {
        let failure = Simulation::new(ranks).search(race).unwrap_err();
        assert_eq!(failure.verdict(), Verdict::Misconfigured);
    }
}

#[test]
#[ignore = "it fails, as the next test needs it to"]
fn racing() {
    Simulation::new(3).check("racing", race);
}

#[test]
fn a_failing_schedule_is_kept_and_keel_seed_runs_one_alone() {
    let package = tempfile::tempdir().unwrap();
    let run = |seed: &str| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--ignored", "--exact", "rust_api::simulation::racing"]);
        test.env("CARGO_MANIFEST_DIR", package.path()).env("KEEL_SEED", seed).output().unwrap()
    };
    let fails = |seed: &u64| Simulation::new(3).seeds(*seed..seed + 1).search(race).is_err();
    let (bad, good) = ((0..100).find(fails).unwrap(), (0..100).find(|it| !fails(it)).unwrap());
    assert!(String::from_utf8_lossy(&run("").stdout).contains(&format!("KEEL_SEED={bad}.")));
    let kept = package.path().join(Path::new("keel-regressions/racing"));
    let kept = std::fs::read_dir(kept).unwrap().next().unwrap().unwrap().path();
    assert_eq!(mpi_sim::ScheduleFile::read(&kept).unwrap().schedule.seed, bad);
    assert!(String::from_utf8_lossy(&run("").stdout).contains("This schedule is kept in"));
    assert!(run(&good.to_string()).status.success());
    assert!(!run(&bad.to_string()).status.success());
}
