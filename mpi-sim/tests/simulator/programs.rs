//! Small jobs that the tests share.

use fabric_trait::fault::FaultList;
use keel::{ANY, Communicator, Op};
use mpi_sim::{Outcome, Record, Schedule, Search, Subject};

pub type RankFunction<'a> = &'a dyn Fn(&Communicator<'_>) -> keel::Result<()>;

pub fn job(rank: RankFunction<'_>) -> impl Subject {
    keel::subject(rank)
}

pub fn run(schedule: &Schedule, rank: impl Fn(&Communicator<'_>) -> keel::Result<()>) -> Outcome {
    job(&rank).run(schedule, Record::Everything)
}

pub fn draw(ranks: u32) -> impl Fn(u64) -> Schedule + Sync {
    move |seed| Schedule::draw(seed, ranks, &FaultList::all())
}

/// The shrunk failure that a hundred seeds must find.
pub fn hunt(ranks: u32, rank: fn(&Communicator<'_>) -> keel::Result<()>) -> Outcome {
    Search::new(0..100).run(draw(ranks), || job(&rank)).failure.expect("a seed fails")
}

/// Correct, with messages of every protocol, wildcards, polling and a collective.
pub fn traffic(world: &Communicator<'_>) -> keel::Result<()> {
    let (me, size) = (world.rank(), world.size());
    for (tag, len) in (0..).zip([0, 3, 200, 1500, 9000, 1]) {
        for shift in 1..size {
            let (to, from) = ((me + shift) % size, (me + size - shift) % size);
            let (sent, mut received) = (vec![me * 100 + tag; len], vec![0; len]);
            world.send_receive(&sent, to, &mut received, from, tag)?;
            assert_eq!(received, vec![from * 100 + tag; len]);
        }
    }
    let mut sum = [me];
    if me == 0 {
        for _ in 1..size {
            while world.try_probe(ANY, 9)?.is_none() {}
            world.receive(&mut [0u32], ANY, 9)?;
        }
    } else {
        world.send(&[me], 0, 9)?;
    }
    world.all_reduce_in_place(&mut sum, &Op::SUM)?;
    assert_eq!(sum, [size * (size - 1) / 2]);
    Ok(())
}

/// Hangs if rank 2, which is slower, comes first.
pub fn race(world: &Communicator<'_>) -> keel::Result<()> {
    world.barrier()?;
    if world.rank() == 0 {
        world.receive(&mut [0u32], ANY, 0)?;
        return world.receive(&mut [0u32], 2, 0).map(drop);
    }
    for _ in 0..(world.rank() - 1) * 200 {
        world.send_receive(&[0u32], 2, &mut [0u32], 2, 1)?;
    }
    world.send_buffered(&[0u32], 0, 0)
}
