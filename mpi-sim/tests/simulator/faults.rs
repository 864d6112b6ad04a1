//! Faults that no job survives get the verdict that is theirs.

use crate::programs::{job, traffic};
use fabric_trait::fault::FaultKind;
use mpi_sim::{Findings, Paths, Schedule, Search};

fn search(kind: FaultKind, paths: Paths) -> Findings {
    let faults = format!("{kind},retry-exc,paused-rank").parse().unwrap();
    let draw = |seed| {
        let mut schedule = Schedule::draw(seed, 2 + seed as u32 % 4, &faults);
        schedule.paths = paths;
        schedule
    };
    let mut search = Search::new(0..100);
    search.expect_fatal = true;
    let findings = search.check(&format!("{kind}-{}", paths.tcp), draw, || job(&traffic));
    assert!(findings.faults[&kind] > 10, "{}", findings.coverage);
    findings
}

#[test]
fn a_dead_rank_has_failed() {
    let findings = search(FaultKind::DeadRank, Paths::AUTO);
    assert!(findings.coverage.times("verdict rank-failed") > 10);
}

#[test]
fn a_dead_host_is_unreachable() {
    let findings = search(FaultKind::DeadHost, Paths::AUTO);
    assert!(findings.coverage.times("verdict unreachable") > 10);
}

#[test]
fn a_dead_path_is_unreachable_where_there_is_no_other() {
    let findings = search(FaultKind::DeadPath, Paths::VERBS);
    assert!(findings.coverage.times("verdict unreachable") > 10);
}

#[test]
fn a_dead_path_gives_way_to_tcp() {
    let findings = search(FaultKind::DeadPath, Paths::AUTO);
    assert_eq!(findings.coverage.times("verdict ok"), 100);
    assert!(findings.coverage.times("counter fallbacks") > 10);
}
