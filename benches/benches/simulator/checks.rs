//! What the checks of a C program cost: the same seeds, with one more of them in each row.

use fabric_trait::fault::FaultList;
use mpi_sim::{Launch, Program, Record, Schedule, Subject};
use std::path::Path;
use std::time::Instant;
use xshell::{Shell, cmd};

const SEEDS: u32 = 100;
const TURNS: usize = 5;
const TRAPS: u32 = 8192;

/// A program, what the row adds, and its schedules' `checks`, `traps` and `watches_messages`.
type Row = (&'static str, &'static str, (bool, u32, bool));

const ROWS: [Row; 6] = [
    ("buffers", "no checks", (false, 0, false)),
    ("buffers", "types, overlap, extents, threads and leaks", (true, 0, false)),
    ("buffers", "loads and stores in buffers", (true, TRAPS, true)),
    ("window", "no checks", (false, 0, false)),
    ("window", "races of calls, epochs and assertions", (true, 0, false)),
    ("window", "loads and stores in windows", (true, TRAPS, false)),
];

/// `prefix` is where this commit is installed.
pub fn measure(prefix: &Path) -> anyhow::Result<()> {
    let shell = Shell::new()?;
    let folder = shell.create_temp_dir()?;
    let mut rows = Vec::new();
    for (name, ..) in ROWS {
        let (binary, benches) = (folder.path().join(name), env!("CARGO_MANIFEST_DIR"));
        if !binary.exists() {
            cmd!(shell, "{prefix}/bin/mpicc -O2 -g {benches}/programs/{name}.c -o {binary}")
                .run()?;
        }
        rows.push((Program::new(Launch::new(vec![binary.into()])), Vec::new()));
    }
    for _ in 0..TURNS {
        for ((program, times), (.., settings)) in rows.iter_mut().zip(ROWS) {
            times.push(millis_per_schedule(program, settings));
        }
    }
    println!("| program | with | ms for a schedule |\n|---|---|--:|");
    for ((_, mut times), (name, added, _)) in rows.into_iter().zip(ROWS) {
        times.sort_by(f64::total_cmp);
        println!("| `{name}.c` | {added} | {:.1} |", times[TURNS / 2]);
    }
    Ok(())
}

fn millis_per_schedule(program: &mut Program, (checks, traps, watches): (bool, u32, bool)) -> f64 {
    let began = Instant::now();
    for seed in 0..SEEDS {
        let mut schedule = Schedule::draw(seed.into(), super::RANKS, &FaultList::all());
        (schedule.config.checks, schedule.steering) = (checks, None);
        (schedule.traps, schedule.watches_messages) = (traps, watches);
        let outcome = program.run(&schedule, Record::Verdict);
        assert!(outcome.is_right(), "seed {seed}: {}", outcome.report);
    }
    began.elapsed().as_secs_f64() * 1e3 / f64::from(SEEDS)
}
