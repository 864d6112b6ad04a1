//! What a short collective costs among the ranks of one large host, counted and not timed.

use mpi_core::{Basic, Buffer, Collective, Communicator, Operation, Root};
use mpi_sim::Schedule;
use std::cell::Cell;

/// All else is nearly free, so the time of a collective counts the crossings that follow each other.
const CROSSING: u32 = 10_000;

/// `one` is a rank's word, and `all` has one for each rank.
type Make = fn(one: Buffer, other: Buffer, all: Buffer, others: Buffer) -> Collective;

/// The longest chain of crossings, and the frames that the busiest rank copies in or out.
fn count(ranks: u32, make: Make) -> (u64, u64) {
    let mut machine = mpi_sim::machine("connectx-6").unwrap();
    (machine.call_ns, machine.shm_frame_ns, machine.shm_latency_ns) = (1, 0, CROSSING);
    machine.copy_megabytes = 10_000_000;
    let (last, frames) = (Cell::new(0), Cell::new(0));
    let outcome = mpi_sim::run(&Schedule::timed(&machine, 1, ranks), |process| {
        let mut memory = [1, 1, ranks, ranks].map(|words| vec![0_u64; words as usize]);
        // SAFETY: the memory outlives the collective.
        let [one, other, all, others] = memory.each_mut().map(|words| unsafe {
            Buffer::typed(words.as_mut_ptr().cast(), words.len(), &Basic::Uint64.into())
        });
        let (world, mut call) =
            (Communicator::world(process.rank(), ranks), process.enter("a collective"));
        call.blocking_collective(&world, &make(one, other, all, others)).unwrap();
        last.set(last.get().max(process.now().0));
        frames.set(
            frames.get().max(call.snapshot().peers.iter().map(|it| it.sent + it.processed).sum()),
        );
        drop(call);
        // The first to finish must not send the frames of finalize to those that still count.
        process.host().take_turn(mpi_runtime::Turn::Away(std::time::Duration::from_millis(10)));
        Ok(())
    });
    assert!(outcome.is_right(), "{}", outcome.report);
    (last.get() / u64::from(CROSSING), frames.get())
}

#[test]
fn crossings_and_copies_grow_with_the_logarithm_of_a_hosts_ranks() {
    use Collective::*;
    const ROOT: Root = Root::Rank(0);
    fn sum() -> mpi_core::Op {
        Operation::Sum.into()
    }
    let collectives: [(&str, Make); 11] = [
        ("barrier", |_, _, _, _| Barrier),
        ("bcast", |buffer, _, _, _| Bcast { buffer, root: ROOT }),
        ("gather", |one, _, receive, _| Gather { send: Some(one), receive, root: ROOT }),
        ("scatter", |one, _, send, _| Scatter { send, receive: Some(one), root: ROOT }),
        ("allgather", |one, _, receive, _| Allgather { send: Some(one), receive }),
        ("alltoall", |_, _, all, receive| Alltoall { send: Some(all), receive }),
        ("reduce", |one, receive, _, _| Reduce { send: Some(one), receive, op: sum(), root: ROOT }),
        ("allreduce", |one, receive, _, _| Allreduce { send: Some(one), receive, op: sum() }),
        ("reduce-scatter", |receive, _, all, _| ReduceScatterBlock {
            send: Some(all),
            receive,
            op: sum(),
        }),
        ("scan", |one, receive, _, _| Scan { send: Some(one), receive, op: sum() }),
        ("exscan", |one, receive, _, _| Exscan { send: Some(one), receive, op: sum() }),
    ];
    for (name, make) in collectives {
        for ranks in [16_u32, 128] {
            let ((crossings, frames), levels) = (count(ranks, make), u64::from(ranks.ilog2()));
            println!("{name} among {ranks}: {crossings} crossings in a row, {frames} frames");
            assert_eq!(crossings, levels, "{name} among {ranks}");
            assert!(
                (levels..=4 * levels).contains(&frames),
                "{name} among {ranks}: {frames} frames"
            );
        }
    }
}
