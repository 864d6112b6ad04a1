//! The simulator's speed, with start-up, faults and finalize counted.
//!
//! With the argument `scale` it measures large jobs instead, and with `checks PREFIX` what the checks
//! of C programs cost. With `rank` it is one rank of a real job that does the same exchange, to be
//! timed under `mpiexec`.

mod checks;
mod scale;

use criterion::{BenchmarkId, Criterion, Throughput};
use fabric_trait::fault::FaultList;
use keel::Communicator;
use mpi_sim::{Outcome, Record, Schedule, Subject};

const RANKS: u32 = 4;
/// Seeds differ in cost, so every sample runs the same ones.
const SEEDS: u64 = 200;

/// The same as `examples/exchange.c`.
fn exchange(world: &Communicator<'_>, messages: u32) -> keel::Result<()> {
    let (me, size) = (world.rank(), world.size());
    for round in 0..u64::from(messages / size) {
        let mut got = [0];
        world.send_receive(&[round], (me + 1) % size, &mut got, (me + size - 1) % size, 0)?;
        assert_eq!(got, [round]);
    }
    Ok(())
}

fn simulate(schedule: &Schedule, rank: impl Fn(&Communicator<'_>) -> keel::Result<()>) -> Outcome {
    let outcome = keel::subject(&rank).run(schedule, Record::Verdict);
    assert!(outcome.is_right(), "seed {}: {}", schedule.seed, outcome.report);
    outcome
}

fn schedules(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("schedules");
    group.throughput(Throughput::Elements(SEEDS)).sample_size(10);
    group.sampling_mode(criterion::SamplingMode::Flat);
    for messages in [100, 1000, 10_000] {
        group.bench_function(BenchmarkId::new("messages", messages), |bencher| {
            bencher.iter(|| {
                for seed in 0..SEEDS {
                    let schedule = Schedule::draw(seed, RANKS, &FaultList::all());
                    simulate(&schedule, |world| exchange(world, messages));
                }
            });
        });
    }
}

fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("rank") => keel::run(|world| exchange(world, 100))?,
        Some("scale") => scale::measure(),
        Some("checks") => checks::measure(std::env::args().nth(2).unwrap_or_default().as_ref())?,
        _ => {
            let mut criterion = Criterion::default().configure_from_args();
            schedules(&mut criterion);
            criterion.final_summary();
        }
    }
    Ok(())
}
