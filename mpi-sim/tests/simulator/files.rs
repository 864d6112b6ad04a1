//! Schedule files, and replays that do not follow them.

use crate::programs::{hunt, job, race, run};
use keel::Communicator;
use mpi_core::report::{Report, Verdict};
use mpi_sim::{Record, Schedule, ScheduleFile, Subject};
use serde_json::{Value, json};
use std::fs;

/// Written by Keel 0.1.0 for `examples/wildcard_race.c`, with a fault added. It must never be
/// changed.
const VERSION_1: &str = include_str!("version-1.json");
/// Has every field, effect, step and choice that the format knows.
const VERSION_3: &str = include_str!("version-3.json");
/// Written by Keel 0.4.1. They must never be changed.
const VERSION_2: [&str; 3] = [
    include_str!("released/schedule-2-faults-a.json"),
    include_str!("released/schedule-2-faults-b.json"),
    include_str!("released/schedule-2-wildcard-race.json"),
];

fn read(bytes: impl AsRef<[u8]>) -> Result<ScheduleFile, Report> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    ScheduleFile::read(file)
}

fn replay(file: &ScheduleFile, rank: impl Fn(&Communicator<'_>) -> keel::Result<()>) -> Report {
    let mut outcome = run(&file.to_replay(), rank);
    file.judge(&mut outcome);
    outcome.report
}

#[test]
fn a_saved_failure_is_read_back_and_fails_the_same_way() {
    let (failure, path) = (hunt(3, race), tempfile::NamedTempFile::new().unwrap());
    ScheduleFile::new(&failure).write(&path).unwrap();
    let file = ScheduleFile::read(&path).unwrap();
    assert_eq!(file, ScheduleFile::new(&failure));
    let mut again = run(&file.schedule, race);
    file.judge(&mut again);
    assert_eq!((again.digest, again.report), (failure.digest, failure.report));
}

#[test]
fn a_file_of_version_1_is_still_read() {
    let schedule = read(VERSION_1).unwrap().schedule;
    assert!(!schedule.faults.is_empty() && !schedule.choices.is_empty());
    assert_eq!(run(&schedule, race).verdict(), Verdict::Deadlock);
}

fn rewritten(text: &str) -> Value {
    let path = tempfile::NamedTempFile::new().unwrap();
    read(text).unwrap().write(&path).unwrap();
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Every value that holds no others, with its JSON pointer.
fn leaves(pointer: &str, value: &Value) -> Vec<(String, Value)> {
    let under = |name: &dyn std::fmt::Display, it| leaves(&format!("{pointer}/{name}"), it);
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(name, it)| under(name, it)).collect(),
        Value::Array(items) => (0..).zip(items).flat_map(|(at, it)| under(&at, it)).collect(),
        _ => vec![(pointer.to_owned(), value.clone())],
    }
}

#[test]
fn version_3_is_written_as_it_is_read() {
    assert_eq!(rewritten(VERSION_3), serde_json::from_str::<Value>(VERSION_3).unwrap());
}

#[test]
fn an_older_file_is_read_whole_and_gains_nothing_that_its_run_lacked() {
    for text in VERSION_2.into_iter().chain([VERSION_1]) {
        let (mut old, new) = (serde_json::from_str::<Value>(text).unwrap(), rewritten(text));
        old["version"] = 3.into();
        for (pointer, value) in leaves("", &old) {
            assert_eq!(new.pointer(&pointer), Some(&value), "{pointer}");
        }
        let Schedule { config, hardware, timing, .. } = read(text).unwrap().schedule;
        assert!(!timing.moderates);
        assert_eq!((hardware.rdma_writes, hardware.second_port_reads), (false, 0));
        assert_eq!((config.segment_size, config.envelope_budget), (1 << 30, usize::MAX));
    }
}

#[test]
fn an_extreme_number_in_a_file_is_refused_by_name_or_runs() {
    let exchange = |world: &Communicator<'_>| {
        let peer = 1 - world.rank();
        [1; 8].into_iter().chain([9000]).try_for_each(|len| {
            world.send_receive(&vec![0u8; len], peer, &mut vec![0u8; len], peer, 0).map(drop)
        })
    };
    let mut usual: Value = serde_json::from_str(VERSION_3).unwrap();
    for list in ["faults", "choices", "matches"] {
        usual["schedule"][list] = json!([]);
    }
    let mut refused = Vec::new();
    for (pointer, _) in leaves("/schedule", &usual["schedule"]).iter().filter(|it| it.1.is_u64()) {
        for extreme in [0, u8::MAX.into(), u32::MAX.into(), u64::MAX] {
            let mut file = usual.clone();
            *file.pointer_mut(pointer).unwrap() = extreme.into();
            match read(file.to_string()) {
                Err(report) => refused.push(report.summary),
                Ok(file) => {
                    let report = job(&exchange).run(&file.schedule, Record::Verdict).report;
                    // A deadline may be too short for any path.
                    let is_sound = matches!(report.verdict, Verdict::Ok | Verdict::Unreachable);
                    assert!(is_sound, "{pointer} is {extreme}: {report}");
                }
            }
        }
    }
    for cause in ["rings is 4294967295, and must be", "mtu is 0, and", "expected u32 at line"] {
        assert!(refused.iter().any(|summary| summary.contains(cause)), "{cause}: {refused:#?}");
    }
}

#[test]
fn a_file_of_another_keel_keeps_its_matches_though_the_timing_has_changed() {
    fn answer_in_turn(slow: u32) -> impl Fn(&Communicator<'_>) -> keel::Result<()> {
        move |world| {
            world.barrier()?;
            if world.rank() == 0 {
                return (1..3).try_for_each(|_| {
                    let source = world.receive(&mut [0u8], keel::ANY, 0)?.source;
                    world.send(&[0u8], source, 0)
                });
            }
            for _ in 0..if world.rank() == slow { 200 } else { 1 } {
                world.try_probe(0, 1)?;
            }
            world.send_receive(&[0u8], 0, &mut [0u8], 0, 0).map(drop)
        }
    }
    let mut file = ScheduleFile::new(&run(&Schedule::calm(3), answer_in_turn(1)));
    assert_eq!(replay(&file, answer_in_turn(2)).verdict, Verdict::Diverged);
    file.keel = "0.1.0".into();
    assert_eq!(replay(&file, answer_in_turn(2)).verdict, Verdict::Ok);
}

#[test]
fn a_file_reads_the_same_as_editors_save_it() {
    let windows = format!("\u{feff}{}\r\n\r\n", VERSION_1.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), wide] {
        assert_eq!(read(bytes), read(VERSION_1));
    }
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let changed = |from, to| VERSION_1.replacen(from, to, 1).into_bytes();
    let cases = [
        (Vec::new(), "it is empty"),
        (VERSION_1[..VERSION_1.len() / 2].into(), "cut short"),
        (b"\x7fELF\xff\xff".into(), "not UTF-8"),
        (b"{\"verdict\": \"ok\"}".into(), "keel-schedule"),
        ("[".repeat(100_000).into(), "damaged"),
        (changed("\"version\": 1", "\"version\": 4"), "version 4"),
        (changed("\"faults\"", "\"fault\""), "unknown field `fault`"),
        (changed("\"rank\": 0", "\"rank\": 7"), "names rank 7"),
        (changed("\"planted\": null", "\"planted\": \"moth\""), "bug"),
        (changed("\"1 2", "\"one 2"), "is not a step"),
        (changed("\"rank\": 0", "\"rank\": -1"), "at line"),
    ];
    for (bytes, cause) in cases {
        let report = read(bytes).unwrap_err();
        assert!(report.summary.contains(cause), "{cause}: {report}");
    }
}

fn chatter(odd_one: u32) -> impl Fn(&Communicator<'_>) -> keel::Result<()> {
    move |world| {
        for round in 0..2000 {
            match world.rank() {
                0 => world.send(&[0u8], 1, (round == odd_one).into())?,
                _ => drop(world.receive(&mut [0u8], 0, keel::ANY)?),
            }
        }
        Ok(())
    }
}

#[test]
fn a_replay_of_a_changed_program_says_where_it_diverges() {
    let file = ScheduleFile::new(&run(&Schedule::calm(2), chatter(u32::MAX)));
    assert_eq!(replay(&file, chatter(u32::MAX)).verdict, Verdict::Ok);
    let early = replay(&file, chatter(2));
    assert_eq!(early.verdict, Verdict::Diverged);
    let place =
        "rank 0's step 7 is `sent to rank 1: tag 1, 1 byte`, and was `sent to rank 1: tag 0";
    assert!(early.summary.contains(place), "{early}");
    let late = replay(&file, chatter(1500));
    assert!(late.summary.contains("rank 0 differs in steps 3001 to 3008"), "{late}");
}

#[test]
fn a_replay_of_a_mended_program_does_not_pass() {
    let file = ScheduleFile::new(&hunt(3, race));
    assert_eq!(replay(&file, |world| world.barrier()).verdict, Verdict::Diverged);
}

#[test]
fn a_replay_whose_collective_has_changed_does_not_pass() {
    fn sum(len: usize) -> impl Fn(&Communicator<'_>) -> keel::Result<()> {
        move |world| world.all_reduce_in_place(&mut vec![0u32; len][..], &keel::Op::SUM)
    }
    let file = ScheduleFile::new(&run(&Schedule::calm(2), sum(1)));
    assert_eq!(replay(&file, sum(1)).verdict, Verdict::Ok);
    assert_eq!(replay(&file, sum(500)).verdict, Verdict::Diverged);
}
