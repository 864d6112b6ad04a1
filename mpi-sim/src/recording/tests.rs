use super::area::{self, RING};
use super::stored::{Choices, Line, Part, to_line};
use super::tape::record_in;
use super::{Collector, Heading, Recording, last_line};
use crate::{Closure, Decision, Outcome, Record, Schedule, Subject};
use fabric_trait::fault::FaultList;
use mpi_core::report::{Report, Verdict};
use mpi_core::{Answer, Buffer, Communicator, Pattern, SendMode, Wait};
use mpi_runtime::Process;
use proptest::collection::vec;
use proptest::prelude::*;
use std::cell::RefCell;
use std::sync::Arc;

const VERSION_1: &str = include_str!("version-1.jsonl");

fn heading(placement: &[u32]) -> String {
    Heading::line("job", vec!["program".into()], "/".into(), placement)
}

fn finished() -> String {
    last_line(&Report::new(Verdict::Ok, "finished"), 0)
}

/// Rank 0 takes the others' messages by wildcards and tests, and notes every answer.
fn gather(process: &Process, answers: &RefCell<Vec<u32>>) {
    let world = Communicator::world(process.rank(), process.size());
    let any = Pattern::new(world.context(), None, None);
    // SAFETY: it is empty.
    let room = unsafe { Buffer::contiguous(std::ptr::dangling_mut(), 0) };
    let call = || process.enter("MPI_Test");
    for _ in 0..12 {
        if world.rank() > 0 {
            call().blocking_send(&world, 0, 0, &room, SendMode::Standard).unwrap();
            continue;
        }
        let mut heard = vec![call().blocking_receive(any, &room, |status| status.source)];
        let requests = [(); 2].map(|()| call().p2p.receive(any, &room));
        heard.push((0..).take_while(|_| !call().test(Wait::All(&requests[..1]))).count() as u32);
        heard.extend(call().wait_for_any(&requests).map(|place| place as u32));
        heard.extend(requests.map(|request| call().wait_for(request).source));
        answers.borrow_mut().extend(heard);
    }
}

#[test]
fn a_job_that_is_recorded_under_any_timing_and_faults_gets_the_same_answers_again() {
    let (mut distinct, mut faults) = (std::collections::BTreeSet::new(), 0);
    for seed in 0..40 {
        let mut schedule = Schedule::draw(seed, 4, &FaultList::all());
        // As in production.
        (schedule.config.checks, schedule.steering) = (false, None);
        let mut collector = Collector::new(0, &[0, 1, 2, 3]).unwrap();
        let (address, answers) = (collector.address().to_owned(), RefCell::default());
        let job = |is_recorded: bool| {
            let (address, answers) = (&address, &answers);
            Closure::new(move |process: &Arc<Process>| {
                if is_recorded {
                    let area = area::open(address, process.rank().index()).unwrap();
                    record_in(area, &mut process.enter("MPI_Init"));
                }
                gather(process, answers);
                process.finalize();
                Ok(())
            })
        };
        assert_eq!(job(true).run(&schedule, Record::Verdict).verdict(), Verdict::Ok);
        let text = [heading(&[0; 4]), collector.lines(true), finished()].concat();
        let mut recording = Recording::parse(&text).unwrap();
        recording.file.schedule.placement = schedule.placement;
        let recorded = answers.take();
        let Outcome { report, fired, .. } = recording.replay(&mut job(false), true);
        assert_eq!((report.verdict, &answers.take()), (Verdict::Ok, &recorded), "{seed}: {report}");
        distinct.insert(recorded);
        faults += fired.len();
    }
    assert!(distinct.len() > 20 && faults > 0, "{} runs differ, {faults} faults", distinct.len());
}

#[test]
fn a_rank_that_fills_its_ring_waits_for_its_agent_and_loses_nothing() {
    let mut collector = Collector::new(0, &[0]).unwrap();
    let (area, hits) = (area::open(collector.address(), 0).unwrap(), 3 * RING as u64);
    let rank = std::thread::spawn(move || {
        let mut engine = mpi_runtime::Engine::new(mpi_core::Config::default(), Vec::new());
        record_in(area, &mut engine);
        for hit in 0..hits {
            engine.p2p.note_answer(Answer::Hit);
            // It leaves no room in its word for another.
            engine
                .p2p
                .note_answer(Answer::Returned { index: 1 << 24 | hit as u32, is_first: true });
            (0..hit % 3).for_each(|_| engine.p2p.note_answer(Answer::Missed));
        }
    });
    let mut text = heading(&[0]);
    while !rank.is_finished() {
        std::thread::sleep(std::time::Duration::from_millis(20));
        text += &collector.lines(false);
    }
    let matches = Recording::parse(&(text + &collector.lines(true))).unwrap().file.schedule.matches;
    let misses = |number: u64| number.saturating_sub(1) % 3;
    let expected = (0..hits as u32).flat_map(|number| {
        let returned = Decision::Returned { number, index: 1 << 24 | number };
        [Decision::Tested { number, misses: misses(number.into()) }, returned]
    });
    let last = Decision::Missed { number: hits as u32, misses: misses(hits) };
    assert!(matches.iter().map(|it| it.choice).eq(expected.chain([last])));
}

#[test]
fn version_1_reads_the_same_as_editors_save_it_and_as_a_killed_mpiexec_leaves_it() {
    let read = |text: &str| Recording::parse(text).map(|it| (it.file.schedule, it.gaps));
    let (schedule, gaps) = read(VERSION_1).unwrap();
    let choices: Vec<_> = schedule.matches.iter().map(|it| it.choice).collect();
    assert_eq!((choices, gaps.len()), (vec![Decision::Source { number: 0, source: 2 }], 0));
    assert!(schedule.faults[0].to_string().starts_with("connection-reset, rank 0 to rank 1"));
    assert_eq!(read(&VERSION_1.replace('\n', "\r\n\r\n")), read(VERSION_1));

    let lines: Vec<_> = VERSION_1.lines().collect();
    let (but_the_end, torn) = (&lines[..lines.len() - 1], &lines[2][..40]);
    let rescued = [&lines[..2], &[torn], &but_the_end[1..]].concat().join("\n");
    assert_eq!(read(&rescued), read(VERSION_1));
    let (_, gaps) = read(&[&lines[..2], &[torn]].concat().join("\n")).unwrap();
    assert!(gaps[0].contains("lacks the last choices"), "{gaps:?}");
}

#[test]
fn a_damaged_recording_is_refused_with_its_cause() {
    let with = |choices: Choices, number| {
        let part = Part { rank: 0, number, choices: choices.pack(), notes: Vec::new() };
        heading(&[0]) + &to_line(&Line::Part(part))
    };
    let changed = |from, to| VERSION_1.replacen(from, to, 1);
    for (text, cause) in [
        (changed("\"version\":1", "\"version\":2"), "reads version 1"),
        (changed("\"rank\":0", "\"rank\":7"), "rank 7 is unknown"),
        (changed("\"choices\":\"", "\"choices\":\"!"), "the choices are damaged"),
        (changed("\"part\"", "\"pert\""), "line 2 is damaged"),
        (changed("}}\n", "\n"), "line 2 is cut short"),
        (with(Choices::default(), 1), "part 0 of rank 0 is missing"),
        (
            with(Choices { words: vec![([255; 8], 1 << 20)], ..Choices::default() }, 0),
            "more than the",
        ),
        (with(Choices { unfinished: 0b100, ..Choices::default() }, 0), "the choices are damaged"),
        (heading(&[]), "a job has 1 to"),
    ] {
        let error = Recording::parse(&text).err().expect(cause);
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_edit_makes_the_reader_panic_or_give_a_schedule_that_cannot_run(
        edits in vec((0..VERSION_1.len(), "[0-9]{0,21}|[-\"{}:,\n]"), 0..4),
        bytes in vec(prop_oneof![6 => 0..4u8, 1 => any::<u8>()], 0..24),
        word in (any::<u64>(), any::<u64>(), 0..64_u32).prop_map(|(a, b, less)| (a | b) >> less),
    ) {
        use base64::Engine;
        let mut text = VERSION_1.to_owned();
        for (at, new) in edits {
            let at = at % text.len();
            text.replace_range(at..=at, &new);
        }
        let coded = Choices { words: vec![(u64::to_le_bytes(word), 2)], unfinished: word, misses: word };
        let parts = [base64::prelude::BASE64_STANDARD.encode(bytes), coded.pack()].map(|choices| {
            heading(&[0]) + &to_line(&Line::Part(Part { rank: 0, number: 0, choices, notes: Vec::new() }))
        });
        for recording in parts.iter().chain([&text]).flat_map(|it| Recording::parse(it)) {
            prop_assert_eq!(recording.file.schedule.check(), Ok(()));
        }
    }
}
