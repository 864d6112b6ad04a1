//! Schedules that failed are kept, and `KEEL_SEED` picks a seed. Both depend on a process's
//! environment, so the tests run one of themselves as a child.

use crate::programs::{job, race};
use keel::Communicator;
use mpi_sim::{Schedule, Search};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const NAME: &str =
    "regressions::a_failing_schedule_is_kept_and_fails_whatever_its_seed_means_later";
/// Tells the child how many seeds to search, which of them hangs, and whether it is mended.
const ORDERS: &str = "ORDERS_OF_THE_CHILD";

fn be_the_child(orders: &str) {
    let words: Vec<_> = orders.split(' ').collect();
    let draw = |seed: u64| {
        let mut schedule = Schedule::calm(3);
        let source = if seed.to_string() == words[1] { 2 } else { 1 };
        let choice = mpi_sim::Decision::Source { number: 0, source };
        schedule.choices.push(mpi_sim::Forced { rank: fabric_trait::Rank(0), choice });
        schedule
    };
    // Rank 2's message has a tag of its own now, so the wildcard cannot take it.
    let mended = |world: &Communicator<'_>| match world.rank() {
        0 => world.receive(&mut [0u8], keel::ANY, 1).and(world.receive(&mut [0u8], 2, 2)).map(drop),
        rank => world.send(&[0u8], 0, rank),
    };
    let search = Search::new(0..words[0].parse().unwrap());
    match words.contains(&"mended") {
        true => search.check("a race", draw, || job(&mended)),
        false => search.check("a race", draw, || job(&race)),
    };
}

fn failure(package: &Path, orders: &str, only: &str) -> Option<String> {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", NAME]).env("CARGO_MANIFEST_DIR", package);
    let output = child.env(ORDERS, orders).env("KEEL_SEED", only).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn kept(package: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(package.join("keel-regressions/a-race")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_failing_schedule_is_kept_and_fails_whatever_its_seed_means_later() {
    if let Ok(orders) = env::var(ORDERS) {
        return be_the_child(&orders);
    }
    let package = tempfile::tempdir().unwrap();
    let failure = |orders, only| failure(package.path(), orders, only);
    assert_eq!(failure("5 7", ""), None);
    assert!(failure("5 7", "7").unwrap().contains("keel: deadlock"));
    assert!(failure("10 7", "").unwrap().contains("KEEL_SEED=7"));
    let [file] = &kept(package.path())[..] else { panic!("one schedule is to be kept") };

    let again = failure("5 none", "").unwrap();
    assert!(again.contains("keel: deadlock") && again.contains(file.to_str().unwrap()), "{again}");
    assert_eq!(kept(package.path()).len(), 1);
    assert_eq!(failure("5 none mended", ""), None);
    assert_eq!(failure("10 7", "3"), None);
    assert!(failure("5 7", "seven").unwrap().contains("is not a seed"));
    fs::write(file, "{").unwrap();
    assert!(failure("5 none", "").unwrap().contains("cut short"));
}

#[test]
fn a_list_of_seeds_from_an_earlier_release_is_still_run_first() {
    let package = tempfile::tempdir().unwrap();
    let list = package.path().join("keel-regressions/a-race.txt");
    let text = "# Seeds that once failed. They run first, so commit this file.\n3\n70\n";
    fs::create_dir(list.parent().unwrap()).and_then(|()| fs::write(&list, text)).unwrap();
    assert_eq!(failure(package.path(), "5 7", ""), None);
    assert!(failure(package.path(), "5 70", "").unwrap().contains("KEEL_SEED=70"));
    assert_eq!((kept(package.path()).len(), fs::read_to_string(list).unwrap()), (1, text.into()));
}
