//! Windows and their epochs.

use super::passes;
use keel::{Error, Op, Simulation, Verdict};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[test]
fn each_kind_of_epoch_completes_its_accesses() {
    const LEN: usize = 20_000;
    passes(3, |world| {
        let (me, left, right) = (world.rank(), (world.rank() + 2) % 3, (world.rank() + 1) % 3);
        let (mine, mut seen) = (vec![me; LEN], vec![9; LEN]);
        world.window(&vec![me + 10; 2 * LEN], |window| {
            window.fence(|epoch| {
                epoch.start_get(&mut seen, left, LEN)?;
                epoch.start_put(&mine, right, 0)
            })?;
            assert_eq!(seen, vec![left + 10; LEN]);
            window.expose(&[left], || {
                window.access(&[right], |epoch| epoch.start_accumulate(&mine, right, 0, &Op::SUM))
            })?;
            window.read(&mut seen, 0)?;
            assert_eq!(seen, vec![2 * left; LEN]);
            window.write(&mine, LEN)?;
            world.barrier()?;
            window.lock_all(|epoch| epoch.get(&mut seen, right, LEN).and(epoch.flush()))?;
            assert_eq!(seen, vec![right; LEN]);
            Ok(())
        })
    });
}

#[test]
fn locks_exclude_and_atomics_count_once() {
    passes(4, |world| {
        world.window(&[0_i64; 4], |window| {
            window.lock(0, |epoch| {
                let mut count = [0];
                epoch.get(&mut count, 0, 0)?;
                epoch.put(&[count[0] + 1], 0, 0)
            })?;
            let mut wins = window.lock_shared(0, |epoch| {
                epoch.fetch_and_op(5, 0, 1, &Op::SUM)?;
                let before = [epoch.compare_and_swap(0, 7, 0, 2)?, epoch.swap(8, 0, 3)?];
                Ok(before.map(|it| u32::from(it == 0)))
            })?;
            world.all_reduce_in_place(&mut wins, &Op::SUM)?;
            let mut all = [0; 4];
            window.lock_shared(0, |epoch| epoch.start_get(&mut all, 0, 0))?;
            assert_eq!((all, wins), ([4, 20, 7, 8], [1, 1]));
            Ok(())
        })
    });
}

#[test]
fn an_access_outside_its_window_or_its_lock_is_an_error() {
    passes(2, |world| {
        world.window(&[0_u64; 4], |window| {
            window.lock_shared(1, |epoch| {
                for at in [3, 1 << 61, usize::MAX] {
                    assert!(epoch.put(&[1, 2], 1, at).is_err(), "{at}");
                }
                assert!(epoch.put(&[1], 0, 0).is_err());
                // Its unlock would not wait for an access to the other rank.
                assert!(window.lock_shared(0, |inner| inner.start_put(&[1], 1, 0)).is_err());
                assert!(matches!(epoch.put(&[1], 2, 0), Err(Error::NoSuchRank { .. })));
                assert!(epoch.fetch_and_op(1, 1, 0, &Op::new(|a, b| a ^ b)).is_err());
                assert!(window.fence(|_| Ok(())).is_err() && window.lock(1, |_| Ok(())).is_err());
                Ok(())
            })
        })
    });
}

#[test]
fn a_panic_in_an_epoch_ends_the_job_though_the_program_would_catch_it() {
    let failure = Simulation::new(2).seeds(0..1).search(|world| {
        world.window(&[0_u8; 4], |window| {
            let body = || window.fence::<()>(|_| panic!("in the epoch"));
            assert!(catch_unwind(AssertUnwindSafe(body)).is_err());
            world.barrier()
        })
    });
    let failure = failure.unwrap_err();
    assert_eq!(failure.verdict(), Verdict::RankFailed);
    assert!(failure.to_string().contains("panicked: in the epoch"), "{failure}");
}

#[test]
fn an_error_in_a_window_is_reported_though_the_others_wait_elsewhere() {
    let failure = Simulation::new(2).seeds(0..1).search(|world| {
        world.window(&[0_u8; 4], |_| match world.rank() {
            0 => Err(Error::other("no input")),
            _ => world.receive(&mut [0_u8], 0, 0).map(drop),
        })
    });
    let failure = failure.unwrap_err().to_string();
    assert!(failure.contains("rank 0 returned an error: no input"), "{failure}");
}
