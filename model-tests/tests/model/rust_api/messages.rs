//! Bad arguments, and requests that are dropped, forgotten or unwound past.

use super::passes;
use keel::{ANY, Error, MAX_TAG, Op, Simulation, Verdict};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn bad_arguments_are_errors_that_name_the_cause() {
    passes(2, |world| {
        let words = |result: keel::Result<()>| result.unwrap_err().to_string();
        assert_eq!(words(world.send(&[0], 2, 0)), "there is no rank 2 in a communicator of 2");
        assert!(matches!(world.receive(&mut [0], 9, ANY), Err(Error::NoSuchRank { rank: 9, .. })));
        assert!(matches!(world.probe(ANY, MAX_TAG + 1), Err(Error::TagTooLarge { .. })));
        assert!(matches!(world.broadcast(&mut [0], 2), Err(Error::NoSuchRank { .. })));
        assert!(matches!(world.all_reduce(&[0], &mut [0; 2], &Op::SUM), Err(Error::Count(_))));
        assert!(matches!(world.all_gather(&[0], &mut [0; 3]), Err(Error::Count(_))));
        let too_many = world.all_gather_varied(&[0], &mut [0; 2], &[usize::MAX, 3]);
        assert!(words(too_many).contains("but their buffer has 2"));
        assert!(words(world.neighbour_gather(&[0], &mut [])).contains("no topology"));
        assert!(world.split(Some(u32::MAX), 0).is_err() && world.subset(&[0, 0]).is_err());
        assert!(world.grid(&[3], &[true]).is_err() && world.graph(&[5], &[]).is_err());
        world.barrier()
    });
}

#[test]
#[expect(clippy::forget_non_drop, reason = "soundness must never come to rest on a destructor")]
fn a_scope_waits_for_requests_that_were_forgotten() {
    passes(2, |world| {
        let (other, mine) = (1 - world.rank(), vec![world.rank(); 50_000]);
        let mut theirs = vec![9; 50_000];
        world.scope(|scope| {
            std::mem::forget(world.start_receive(scope, &mut theirs, other, 0)?);
            std::mem::forget(world.start_send(scope, &mine, other, 0)?);
            Ok(())
        })?;
        assert_eq!(theirs, vec![other; 50_000]);
        Ok(())
    });
}

#[test]
fn a_request_gives_its_buffer_back_for_the_next() {
    passes(2, |world| {
        if world.rank() == 0 {
            return (0..3).try_for_each(|number| world.send(&[number], 1, 0));
        }
        let mut slot = [9];
        world.scope(|scope| {
            (0..3).try_fold(&mut slot[..], |slot, number| {
                let (slot, _) = world.start_receive(scope, slot, 0, 0)?.wait_for_buffer()?;
                assert_eq!(slot, [number]);
                Ok(slot)
            })?;
            Ok(())
        })
    });
}

#[test]
fn a_scope_that_fails_cancels_its_requests_and_one_that_ends_tells_of_their_errors() {
    passes(2, |world| {
        let (other, mut small) = (1 - world.rank(), [0]);
        let given_up = world.scope(|scope| {
            world.start_receive(scope, &mut small, other, 1)?;
            Err::<(), _>(Error::other("given up"))
        });
        assert_eq!(given_up.unwrap_err().to_string(), "given up");
        let truncated = world.scope(|scope| {
            world.start_receive(scope, &mut small, other, 0)?;
            world.start_send(scope, &[7, 8], other, 0).map(drop)
        });
        assert!(matches!(truncated, Err(Error::Truncated(_))));
        assert_eq!(small, [7]);
        Ok(())
    });
}

#[test]
fn a_panic_cannot_unwind_past_a_request_even_if_it_would_be_caught() {
    let went_on = AtomicBool::new(false);
    let failure = Simulation::new(1).search(|world| {
        let mut buffer = [0];
        let _ = catch_unwind(AssertUnwindSafe(|| {
            world.scope::<()>(|scope| {
                world.start_receive(scope, &mut buffer, ANY, ANY)?;
                panic!("in a scope")
            })
        }));
        // Only the simulator's own unwinding of a job that has ended gets here.
        world.barrier()?;
        went_on.store(true, Relaxed);
        Ok(())
    });
    assert!(failure.unwrap_err().to_string().contains("rank 0 panicked: in a scope"));
    assert!(!went_on.into_inner());
}

#[test]
fn a_panic_with_nothing_under_way_can_be_caught() {
    passes(1, |world| {
        let body = AssertUnwindSafe(|| world.scope::<()>(|_| panic!("harmless")));
        assert!(catch_unwind(body).is_err());
        Ok(())
    });
}

#[test]
fn a_panic_in_an_operation_ends_the_job() {
    let failure = Simulation::new(3)
        .search(|world| world.all_reduce_in_place(&mut [0], &Op::new(|_, _| panic!("in an op"))));
    let failure = failure.unwrap_err();
    assert_eq!(failure.verdict(), Verdict::RankFailed);
    assert!(failure.to_string().contains("panicked: in an op"), "{failure}");
}

#[test]
fn threads_of_one_rank_block_without_holding_each_other_up() {
    passes(2, |world| {
        world.threads(4, &|world, number| {
            let (other, tag) = (1 - world.rank(), number / 2);
            if number % 2 == 0 {
                assert_eq!(world.receive_vec::<u32>(other, tag)?.0, [other, tag]);
                return Ok(());
            }
            world.send_synchronous(&[world.rank(), tag], other, tag)
        })
    });
}
