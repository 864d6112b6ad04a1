//! Long accumulates and reductions go in segments, and take memory that does not grow with them.

use crate::heap::peak;
use mpi_core::{
    Access, Basic, Buffer, Collective, Communicator, Datatype, Operation, Recipe, Root, Target,
};
use mpi_runtime::{Call, WindowMemory};
use mpi_sim::{Closure, Record, Schedule, Subject};
use std::sync::Arc;

const RANKS: u32 = 3;

/// One element that holds every other word of `words`.
fn strided(words: &[u64]) -> Datatype {
    let old = Basic::Uint64.into();
    Datatype::new(Recipe::Vector { count: words.len() as i64 / 2, block: 1, stride: 2, old })
        .unwrap()
}

fn buffer(words: &mut [u64], count: usize, datatype: &Datatype) -> Buffer {
    // SAFETY: each test keeps its words until its calls are complete.
    unsafe { Buffer::typed(words.as_mut_ptr().cast(), count, datatype) }
}

/// Each rank has two arrays, of ones and of zeroes, whose length is then ten times as much.
fn assert_bounded(rank: impl Fn(&mut Call, &Communicator, [&mut [u64]; 2])) {
    let [short, long] = [240_000, 2_400_000].map(|words| {
        let mut schedule = Schedule::calm(RANKS);
        (schedule.config.segment_size, schedule.config.checks) = (128 << 10, false);
        let mut job = Closure::new(|process: &Arc<mpi_runtime::Process>| {
            let world = Communicator::world(process.rank(), RANKS);
            rank(&mut process.enter("a call"), &world, [&mut vec![1; words], &mut vec![0; words]]);
            Ok(())
        });
        let (outcome, bytes) = peak(|| job.run(&schedule, Record::Verdict));
        assert!(outcome.is_right(), "{}", outcome.report);
        bytes - RANKS as usize * 2 * 8 * words
    });
    assert!(long < short + (1 << 20), "{short} and {long}");
}

#[test]
fn the_target_of_an_accumulate_holds_one_segment_of_it() {
    assert_bounded(|call, world, [ones, memory]| {
        let (datatype, mut result) = (strided(ones), Buffer::empty());
        let given = WindowMemory::Given(memory.as_mut_ptr().cast());
        // SAFETY: the memory outlives the window.
        let window = unsafe { call.create_window(world, given, size_of_val(memory), 8) }.unwrap();
        let data = buffer(ones, 1, &datatype);
        let target = Target { rank: 1, displacement: 0, count: 1, datatype: &datatype };
        for fetches in [false, true] {
            call.start_fence(window.id, true).and_then(|it| call.finish(it)).unwrap();
            if fetches {
                result = buffer(&mut ones[1..], 1, &datatype);
            }
            if world.rank() == 0 || !fetches {
                let (data, result) = (data.clone(), fetches.then(|| result.clone()));
                let access = Access::Accumulate { data, operation: Operation::Sum, result };
                call.rma().access(window.id, target, &access, false).unwrap();
            }
        }
        call.leave_window(&window).unwrap();
        assert!(world.rank() != 0 || ones.chunks(2).all(|pair| pair == [1, 3]));
        assert!(world.rank() != 1 || memory.chunks(2).all(|pair| pair == [4, 0]));
    });
}

#[test]
fn reductions_hold_one_segment() {
    assert_bounded(|call, world, [ones, sums]| {
        let (word, words, me) = (Basic::Uint64.into(), ones.len(), u64::from(world.rank()));
        let (send, op) = (Some(buffer(ones, words, &word)), mpi_core::Op::from(Operation::Sum));
        let (receive, share) = (buffer(sums, words, &word), words / RANKS as usize);
        let (sent, done) = (|| send.clone(), || receive.clone());
        let calls = [
            (Collective::Scan { send: sent(), receive: done(), op: op.clone() }, words, me + 1),
            (
                Collective::Exscan { send: sent(), receive: done(), op: op.clone() },
                words,
                me.max(1),
            ),
            (
                Collective::Reduce {
                    send: sent(),
                    receive: done(),
                    op: op.clone(),
                    root: Root::Rank(0),
                },
                words,
                if me == 0 { 3 } else { me },
            ),
            (
                Collective::ReduceScatterBlock {
                    send: sent(),
                    receive: buffer(sums, share, &word),
                    op: op.clone(),
                },
                share,
                3,
            ),
            (Collective::Allreduce { send: sent(), receive: done(), op }, words, 3),
        ];
        for (collective, len, sum) in calls {
            call.blocking_collective(world, &collective).unwrap();
            assert!(sums[..len].iter().all(|&got| got == sum), "{collective:?}");
        }
    });
}
