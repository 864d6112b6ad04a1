//! What the machine itself allows, measured in the same run.

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;
use xshell::{Shell, cmd};

const CROSSINGS: u32 = 200_000;
const THIS_THREAD: Pid = Pid::from_raw(0);

#[repr(align(128))]
#[derive(Default)]
struct Line(AtomicU32);

pub fn on_this_host() -> Result<()> {
    println!("One cache line crosses between cores in {:.3} µs.", line_crossing()?);
    let copies = [(64 << 10, "64 KiB"), (4 << 20, "4 MiB"), (64 << 20, "64 MiB")];
    let copies = copies.map(|(bytes, label)| format!("{label} in {:.1} µs", copy(bytes)));
    println!("One core copies {}.", copies.join(", "));
    Ok(())
}

/// Each core writes a line of its own and polls the other's, as two rings do.
fn line_crossing() -> Result<f64> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let cores = cores.next().zip(cores.next()).context("this needs two cores")?;
    let lines = [Line::default(), Line::default()];
    let play = |side: usize, core: usize| {
        let mut only = CpuSet::new();
        let bound = only.set(core).and_then(|()| sched_setaffinity(THIS_THREAD, &only));
        let began = Instant::now();
        for round in 1..=CROSSINGS / 2 {
            if side == 0 {
                lines[0].0.store(round, Ordering::Release);
            }
            while lines[1 - side].0.load(Ordering::Acquire) != round {
                std::hint::spin_loop();
            }
            lines[side].0.store(round, Ordering::Release);
        }
        bound.map(|()| began.elapsed().as_secs_f64() * 1e6 / f64::from(CROSSINGS))
    };
    let time = std::thread::scope(|scope| {
        scope.spawn(|| play(1, cores.1));
        scope.spawn(|| play(0, cores.0)).join()
    });
    Ok(time.ok().context("the measuring thread panicked")??)
}

fn copy(bytes: usize) -> f64 {
    let (from, mut to) = (vec![1_u8; bytes], vec![2_u8; bytes]);
    let mut once = || {
        let began = Instant::now();
        black_box(&mut to).copy_from_slice(black_box(&from));
        began.elapsed().as_secs_f64() * 1e6
    };
    (0..15).map(|_| once()).fold(f64::INFINITY, f64::min)
}

/// Prints perftest's own table, or why there is none.
pub fn between_hosts(a: &str, b: &str) {
    let on = |host: &str, script: &str, argument: &str| -> Result<String> {
        let (shell, script) = (Shell::new()?, format!("{script} {}", shell_words::quote(argument)));
        Ok(cmd!(shell, "ssh -o BatchMode=yes -- {host} {script}").quiet().read()?)
    };
    let table = std::thread::scope(|scope| {
        scope.spawn(|| on(a, "timeout 60 ib_send_lat -s", "8"));
        on(b, "sleep 2; timeout 60 ib_send_lat -s 8 --", a)
    });
    match table {
        Ok(table) => println!("The cards alone, by ib_send_lat:\n{table}"),
        Err(error) => println!("ib_send_lat (package perftest) did not run: {error:#}"),
    }
}
