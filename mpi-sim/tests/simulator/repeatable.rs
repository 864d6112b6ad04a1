//! One schedule gives one run.

use crate::programs::{draw, job, traffic};
use mpi_sim::{Record, Search, Subject};
use std::collections::BTreeSet;

#[test]
fn a_seed_gives_the_same_digest_however_it_is_recorded_or_written_out() {
    let mut digests = BTreeSet::new();
    for seed in 0..150 {
        let schedule = draw(2 + seed as u32 % 4)(seed);
        let first = job(&traffic).run(&schedule, Record::Verdict);
        let record = if seed % 10 == 0 { Record::Everything } else { Record::Verdict };
        assert_eq!(job(&traffic).run(&schedule, record).digest, first.digest, "seed {seed}");
        assert!(first.schedule.dice.is_none());
        let replay = job(&traffic).run(&first.schedule, Record::Verdict);
        assert_eq!((replay.digest, &replay.fired), (first.digest, &first.fired), "seed {seed}");
        digests.insert(first.digest);
    }
    assert_eq!(digests.len(), 150, "each seed gives another run");
}

#[test]
fn a_search_gives_the_same_digest_with_any_number_of_jobs() {
    let digest = |jobs| {
        let mut search = Search::new(0..40);
        search.jobs = jobs;
        search.run(draw(3), || job(&traffic)).digest
    };
    assert_eq!(digest(1), digest(3));
}
