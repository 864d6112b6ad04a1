//! What a search finds, and how small it makes it.

use crate::programs::{draw, hunt, job, race, run, traffic};
use fabric_trait::Rank;
use fabric_trait::fault::FaultKind;
use keel::{Communicator, Request};
use mpi_core::report::Verdict;
use mpi_sim::{Decision, Forced, Outcome, Schedule, Search};

/// The program passes when all is calm, and `failure` is calm but for one choice.
#[track_caller]
fn only_choice(failure: &Outcome, rank: fn(&Communicator<'_>) -> keel::Result<()>) -> Decision {
    let mut calm = Schedule::calm(failure.schedule.ranks());
    assert_eq!(run(&calm, rank).verdict(), Verdict::Ok);
    let Schedule { seed, choices, matches, .. } = failure.schedule.clone();
    (calm.seed, calm.choices, calm.matches) = (seed, choices, matches);
    assert_eq!(failure.schedule, calm, "{}", failure.report);
    let [Forced { choice, .. }] = calm.choices[..] else { panic!("{:?}", calm.choices) };
    choice
}

#[test]
fn a_race_of_wildcards_shrinks_to_one_match() {
    let failure = hunt(3, race);
    assert_eq!(failure.verdict(), Verdict::Deadlock);
    assert_eq!(only_choice(&failure, race), Decision::Source { number: 0, source: 2 });
    assert_eq!(failure.trace.unwrap().finding.unwrap().cycle, [Rank(0), Rank(2)]);
}

#[test]
fn small_sends_that_rely_on_buffering_are_found() {
    fn head_to_head(world: &Communicator<'_>) -> keel::Result<()> {
        world.send(&[0u8], 1 - world.rank(), 0)?;
        world.receive(&mut [0u8], 1 - world.rank(), 0).map(drop)
    }
    assert_eq!(run(&Schedule::calm(2), head_to_head).verdict(), Verdict::Ok);
    let failure = hunt(2, head_to_head);
    assert_eq!(failure.verdict(), Verdict::Deadlock);
    assert!(failure.report.to_string().contains("MPI promises no buffering"));
    assert_eq!(failure.schedule.faults, []);
}

#[test]
fn a_broadcast_that_must_not_synchronise_is_found() {
    fn early_root(world: &Communicator<'_>) -> keel::Result<()> {
        if world.rank() == 1 {
            world.receive(&mut [0u8; 0], 0, 0)?;
        }
        world.broadcast(&mut [0u8; 0], 0)?;
        if world.rank() == 0 { world.send_buffered(&[0u8; 0], 1, 0) } else { Ok(()) }
    }
    let failure = hunt(2, early_root);
    assert_eq!(failure.verdict(), Verdict::Deadlock);
    assert!(matches!(only_choice(&failure, early_root), Decision::Synchronised { .. }));
}

#[test]
fn a_wait_for_any_that_must_return_the_first_is_found() {
    fn takes_the_first(world: &Communicator<'_>) -> keel::Result<()> {
        let mut words = [[0u8]; 2];
        world.scope(|scope| {
            let start = |(word, tag)| world.start_receive(scope, word, 0, tag);
            let words = words.iter_mut().map(|word| &mut word[..]);
            let requests = words.zip(0..).map(start).collect::<keel::Result<Vec<_>>>()?;
            (0..2).try_for_each(|tag| world.send(&[0u8], 0, tag))?;
            assert_eq!(Request::wait_any(&requests), Some(0));
            Ok(())
        })
    }
    let failure = hunt(1, takes_the_first);
    assert_eq!(only_choice(&failure, takes_the_first), Decision::Any { number: 0, index: 1 });
}

#[test]
fn a_test_that_must_succeed_at_once_is_found() {
    fn trusts_one_probe(world: &Communicator<'_>) -> keel::Result<()> {
        world.send_buffered(&[0u8], 0, 0)?;
        world.probe(0, 0)?;
        assert!(world.try_probe(0, 0)?.is_some());
        world.receive(&mut [0u8], 0, 0).map(drop)
    }
    let failure = hunt(1, trusts_one_probe);
    assert_eq!(only_choice(&failure, trusts_one_probe), Decision::Withheld { number: 0 });
}

#[test]
fn a_failure_that_needs_a_fault_keeps_only_one() {
    let failure = hunt(2, |world| {
        traffic(world)?;
        assert_eq!(world.counters().retry_exceeded, 0);
        Ok(())
    });
    assert_eq!((failure.schedule.faults.len(), failure.fired.len()), (1, 1));
}

#[test]
fn a_source_that_never_sends_is_no_deadlock() {
    let mut schedule = Schedule::calm(3);
    let choice = Decision::Source { number: 0, source: 0 };
    schedule.choices.push(Forced { rank: Rank(0), choice });
    let report = run(&schedule, race).report;
    assert_eq!(report.verdict, Verdict::Diverged, "{report}");
}

#[test]
fn a_correct_program_survives_every_fault_and_choice() {
    let findings = Search::new(0..1500).check(
        "traffic",
        |seed| draw(2 + seed as u32 % 5)(seed),
        || job(&traffic),
    );
    if std::env::var_os("KEEL_SEED").is_some() {
        return;
    }
    for kind in FaultKind::ALL {
        assert_eq!(findings.faults.contains_key(kind), kind.survivable(), "{kind}");
    }
    let phases = ["start-up", "running", "recovery", "finalize"];
    let faults = phases.map(|phase| format!("fault retry-exc in {phase}"));
    let others = [
        "turns of the progress",
        "choice wildcard",
        "choice send",
        "choice test",
        "choice collective",
    ];
    for name in faults.iter().map(String::as_str).chain(others) {
        assert!(findings.coverage.times(name) > 0, "{name}\n{}", findings.coverage);
    }
}

#[test]
fn a_spent_budget_ends_a_search_after_its_first_seed() {
    let mut search = Search::new(0..u64::MAX);
    search.budget = Some(std::time::Duration::ZERO);
    assert_eq!(search.run(draw(2), || job(&traffic)).schedules, 1);
}
