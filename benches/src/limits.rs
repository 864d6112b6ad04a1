//! What the machine itself allows, measured in the same run. `measure.c` times the cache line.

use anyhow::Result;
use std::hint::black_box;
use std::time::Instant;
use xshell::{Shell, cmd};

pub fn on_this_host() {
    let copies = [(64 << 10, "64 KiB"), (4 << 20, "4 MiB"), (64 << 20, "64 MiB")];
    let copies = copies.map(|(bytes, label)| format!("{label} in {:.1} µs", copy(bytes)));
    println!("One core copies {}.", copies.join(", "));
}

fn copy(bytes: usize) -> f64 {
    // Both start at one place in their pages: some other distances slow AMD's older cores.
    let mut both = vec![1_u8; 2 * bytes];
    let (from, to) = both.split_at_mut(bytes);
    let mut once = || {
        let began = Instant::now();
        black_box(&mut *to).copy_from_slice(black_box(from));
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
