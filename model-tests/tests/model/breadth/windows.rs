//! Random one-sided epochs, mutual exclusion, and targets that never call MPI.

use super::communicator_model::{Known, group_of};
use super::data::{Oracle, Words, word_every};
use super::window_model::{Issued, Modelled};
use mpi_core::{Access, Collective, Instant, Lock, Operation, RequestId, Result, Target};
use mpi_runtime::{Call, Process, Window, WindowMemory};
use std::time::Duration;

/// Starts a synchronisation, and waits for it.
pub fn sync(call: &mut Call, start: impl FnOnce(&mut Call) -> Result<RequestId>) {
    let request = start(call).unwrap();
    call.finish(request).unwrap();
}

fn close(call: &mut Call, window: &Window) {
    call.leave_window(window).unwrap();
    // SAFETY: it has been left, and is not used again.
    unsafe { call.release_window(window) };
}

/// # Safety
/// The memory must outlive the window.
pub unsafe fn open(call: &mut Call, world: &Known, memory: &Words) -> Window {
    let (given, len) = (WindowMemory::Given(memory.start()), memory.all().len());
    // SAFETY: as the caller promised.
    unsafe { call.create_window(&world.comm, given, len, 8) }.unwrap()
}

fn epoch(oracle: Oracle, call: &mut Call, world: &Known, model: &mut Modelled) {
    let (id, me, all) = (model.window.id, world.me(), &world.local);
    let touches = |origin: u32, target: u32| oracle.below((origin, target), all.len()) < 2;
    let targets: Vec<_> = all.iter().copied().filter(|&target| touches(me, target)).collect();
    let origins: Vec<_> = all.iter().copied().filter(|&origin| touches(origin, me)).collect();
    for &origin in all.iter().filter(|&&origin| origin != me) {
        for &target in all.iter().filter(|&&target| touches(origin, target)) {
            model.access(oracle, [origin, target], None);
        }
    }
    let mut issue = |call: &mut Call, targets: &[u32]| -> Vec<Issued> {
        targets.iter().flat_map(|&to| model.access(oracle, [me, to], Some(call))).collect()
    };
    let finish = |call: &mut Call, issued: Vec<Issued>| {
        issued.iter().for_each(|access| call.finish(access.request).unwrap());
        issued.iter().for_each(Issued::check);
    };
    let kind = oracle.below("epoch", 4);
    match kind {
        0 => {
            sync(call, |call| call.start_fence(id, true));
            let issued = issue(call, &targets);
            sync(call, |call| call.start_fence(id, false));
            finish(call, issued);
        }
        1 => {
            call.rma().post(id, &group_of(&origins)).unwrap();
            sync(call, |call| call.start_epoch(id, &group_of(&targets)));
            let issued = issue(call, &targets);
            sync(call, |call| call.rma().complete_epoch(id));
            finish(call, issued);
            sync(call, |call| call.rma().exposure(id).inspect(|_| call.rma().end_exposure(id)));
        }
        _ if oracle.says(("all", me)) => {
            sync(call, |call| call.rma().lock_all(id, false));
            let issued = issue(call, &targets);
            if oracle.says("each") {
                for &target in &targets {
                    let flush = call.rma().flush_window(id, Some(target), false).unwrap();
                    call.finish_synchronising(flush).unwrap();
                }
            } else {
                sync(call, |call| call.rma().flush_window(id, None, oracle.says("local")));
            }
            finish(call, issued);
            sync(call, |call| call.rma().unlock_all(id));
        }
        _ => {
            for target in targets {
                let lock = oracle.pick(("lock", me, target), &[Lock::Exclusive, Lock::Shared]);
                sync(call, |call| call.rma().lock(id, target, lock));
                let issued = issue(call, &[target]);
                sync(call, |call| call.rma().unlock(id, target));
                finish(call, issued);
            }
        }
    }
    // A target knows by itself when an active epoch is complete.
    if kind > 1 {
        call.blocking_collective(&world.comm, &Collective::Barrier).unwrap();
    }
    model.check();
    call.blocking_collective(&world.comm, &Collective::Barrier).unwrap();
}

#[test]
fn one_sided_epochs_agree_with_a_sequential_model() {
    super::check("epochs", 3, |oracle, process| {
        let world = Known::world(process);
        let mut model = Modelled::open(oracle, &mut process.enter("a window"), &world);
        for step in 0..4 {
            epoch(oracle.about(step), &mut process.enter("an epoch"), &world, &mut model);
        }
        close(&mut process.enter("MPI_Win_free"), &model.window);
    });
}

#[test]
fn a_hosts_ranks_read_each_others_stores_in_a_shared_window() {
    super::check("shared window", 3, |_, process| {
        let (world, call) = (Known::world(process), &mut process.enter("a shared window"));
        let pending = call.collectives().split_by_host(&world.comm, true, 0).unwrap();
        call.finish(pending.request).unwrap();
        let host = pending.take().unwrap();
        // SAFETY: no memory is given.
        let window = unsafe { call.create_window(&host, WindowMemory::Shared, 1, 1) }.unwrap();
        // SAFETY: the byte is this rank's part.
        unsafe { window.base.write(host.rank() as u8 + 1) };
        call.blocking_collective(&host, &Collective::Barrier).unwrap();
        for rank in 0..host.size() {
            // SAFETY: the parts lie in a row, and all have been written.
            let found = unsafe { window.base.sub(host.rank() as usize).add(rank as usize).read() };
            assert_eq!(found, rank as u8 + 1);
        }
        close(call, &window);
    });
}

/// Adds one to word 0 of rank 0 by a get and a put, and then to word 1 atomically.
fn count_under_a_lock(process: &Process, window: &Window) {
    let (id, datatype) = (window.id, &word_every(1));
    let word = |displacement| Target { rank: 0, displacement, count: 1, datatype };
    let (mut call, seen, one) =
        (process.enter("MPI_Win_lock"), Words::new(&[0], 1), Words::new(&[1], 1));
    sync(&mut call, |call| call.rma().lock(id, 0, Lock::Exclusive));
    sync(&mut call, |call| call.rma().access(id, word(0), &Access::Get(seen.all()), true));
    let next = Words::new(&[seen.values()[0] + 1], 1);
    sync(&mut call, |call| call.rma().access(id, word(0), &Access::Put(next.all()), false));
    sync(&mut call, |call| call.rma().flush_window(id, Some(0), false));
    let add = Access::Accumulate { data: one.all(), operation: Operation::Sum, result: None };
    sync(&mut call, |call| call.rma().access(id, word(1), &add, false));
    sync(&mut call, |call| call.rma().unlock(id, 0));
}

#[test]
fn a_target_that_makes_no_progress_itself_grants_locks_one_at_a_time() {
    super::check("passive target", 2, |_, process| {
        let (world, memory) = (Known::world(process), Words::new(&[0, 0], 1));
        // SAFETY: the memory outlives the window.
        let window = unsafe { open(&mut process.enter("a window"), &world, &memory) };
        let total = 2 * u64::from(process.size() - 1);
        if world.me() == 0 {
            // Watching the clock lets virtual time pass, and never polls the engine.
            while memory.values()[1] < total {
                let until = process.now() + Duration::from_millis(50);
                assert!(until < Instant(0) + Duration::from_secs(3600), "nobody got through");
                while process.now() < until {}
                drop(process.enter("MPI_Wtime"));
            }
        } else {
            (0..2).for_each(|_| count_under_a_lock(process, &window));
        }
        close(&mut process.enter("MPI_Win_free"), &window);
        assert!(world.me() != 0 || memory.values() == [total; 2]);
    });
}

/// Returns what the word held before.
fn draw_a_ticket(process: &Process, window: &Window) -> u64 {
    let (id, datatype) = (window.id, &word_every(1));
    let (mut call, drawn, one) =
        (process.enter("MPI_Win_lock"), Words::new(&[0], 1), Words::new(&[1], 1));
    let add = Access::Accumulate {
        data: one.all(),
        operation: Operation::Sum,
        result: Some(drawn.all()),
    };
    sync(&mut call, |call| call.rma().lock(id, 0, Lock::Shared));
    sync(&mut call, |call| {
        call.rma().access(id, Target { rank: 0, displacement: 2, count: 1, datatype }, &add, false)
    });
    sync(&mut call, |call| call.rma().unlock(id, 0));
    drawn.values()[0]
}

fn count_in_an_allocated_window(process: &Process) {
    let world = Known::world(process);
    // SAFETY: no memory is given.
    let window = unsafe {
        process.enter("a window").create_window(&world.comm, WindowMemory::Allocated, 24, 8)
    }
    .unwrap();
    let words = window.base.cast::<[u64; 3]>();
    let meet = || {
        process.enter("MPI_Barrier").blocking_collective(&world.comm, &Collective::Barrier).unwrap()
    };
    // SAFETY: they are this rank's part, which no other uses yet.
    unsafe { words.write([0; 3]) };
    meet();
    let mut tickets = 0;
    for _ in 0..3 {
        count_under_a_lock(process, &window);
        tickets += draw_a_ticket(process, &window);
    }
    let (sum, total) = (Words::new(&[tickets], 1), 3 * u64::from(process.size()));
    let add = Collective::Allreduce { send: None, receive: sum.all(), op: Operation::Sum.into() };
    process.enter("MPI_Allreduce").blocking_collective(&world.comm, &add).unwrap();
    assert_eq!(sum.values(), [total * (total - 1) / 2]);
    // SAFETY: every access is complete.
    assert!(world.me() != 0 || unsafe { words.read() } == [total; 3]);
    close(&mut process.enter("MPI_Win_free"), &window);
}

#[test]
fn locks_and_atomics_of_one_host_exclude_those_of_another() {
    let (mut lost, faults) = (0, fabric_trait::fault::FaultList::all());
    for seed in 0..60 {
        let outcome = mpi_sim::run(&mpi_sim::Schedule::draw(seed, 5, &faults), |process| {
            count_in_an_allocated_window(process);
            Ok(())
        });
        assert!(outcome.is_right(), "seed {seed}: {}", outcome.report);
        lost += outcome.counters.iter().map(|rank| rank.lost_contentions).sum::<u64>();
    }
    assert!(lost > 100, "only {lost} accesses found another in their way");
}

#[test]
fn a_target_that_loses_contentions_works_off_a_long_backlog() {
    const EACH: u64 = 4096;
    let mut schedule = mpi_sim::Schedule::calm(2);
    schedule.config.lost_contentions = 2;
    let outcome = mpi_sim::run(&schedule, |process| {
        let (world, sum, one) = (Known::world(process), Words::new(&[0], 1), Words::new(&[1], 1));
        let call = &mut process.enter("a window");
        // SAFETY: the memory outlives the window.
        let window = unsafe { open(call, &world, &sum) };
        let (data, datatype) = (one.all(), &one.all().datatype());
        let add = Access::Accumulate { data, operation: Operation::Sum, result: None };
        let target = Target { rank: 0, displacement: 0, count: 1, datatype };
        sync(call, |call| call.start_fence(window.id, true));
        (0..EACH)
            .for_each(|_| sync(call, |call| call.rma().access(window.id, target, &add, false)));
        sync(call, |call| call.start_fence(window.id, false));
        assert_eq!(sum.values(), [if world.me() == 0 { 2 * EACH } else { 0 }]);
        close(call, &window);
        Ok(())
    });
    assert!(outcome.is_right(), "{}", outcome.report);
    assert!(outcome.counters[0].lost_contentions > 0);
}

#[test]
fn a_free_lock_and_an_atomic_on_one_host_take_no_message() {
    let mut schedule = mpi_sim::Schedule::calm(2);
    schedule.placement = vec![0; 2];
    let outcome = mpi_sim::run(&schedule, |process| {
        let world = Known::world(process);
        // SAFETY: no memory is given.
        let window = unsafe {
            process.enter("a window").create_window(&world.comm, WindowMemory::Allocated, 24, 8)
        }
        .unwrap();
        if world.me() == 1 {
            let sent =
                || process.enter("a look").snapshot().peers.iter().map(|it| it.sent).sum::<u64>();
            let before = sent();
            count_under_a_lock(process, &window);
            assert_eq!([0, 1].map(|_| draw_a_ticket(process, &window)), [0, 1]);
            assert_eq!(sent(), before);
        }
        close(&mut process.enter("MPI_Win_free"), &window);
        Ok(())
    });
    assert!(outcome.is_right(), "{}", outcome.report);
}

#[test]
fn on_an_oversubscribed_host_long_accesses_and_a_few_short_ones_go_by_cma() {
    for (oversubscribed, by_cma) in [(false, 0), (true, 5)] {
        let mut schedule = mpi_sim::Schedule::calm(2);
        (schedule.placement, schedule.oversubscribed) = (vec![0; 2], oversubscribed);
        schedule.config.checks = false;
        let outcome = mpi_sim::run(&schedule, |process| {
            let (world, memory) = (Known::world(process), Words::new(&[0; 1010], 1));
            let call = &mut process.enter("a window");
            // SAFETY: the memory outlives the window.
            let window = unsafe { open(call, &world, &memory) };
            let (id, rank) = (window.id, 1 - world.me());
            let [short, long] = [1, 1000].map(|count| Words::new(&vec![7; count], 1));
            sync(call, |call| call.rma().lock_all(id, false));
            for displacement in 0..=10 {
                let (count, data) = if displacement < 10 { (1, &short) } else { (1000, &long) };
                let target = Target { rank, displacement, count, datatype: &word_every(1) };
                call.rma().access(id, target, &Access::Put(data.all()), false).unwrap();
            }
            sync(call, |call| call.rma().unlock_all(id));
            close(call, &window);
            assert_eq!(memory.values(), [7; 1010]);
            Ok(())
        });
        assert!(outcome.is_right(), "{}", outcome.report);
        assert!(outcome.counters.iter().all(|rank| rank.direct_accesses == by_cma));
    }
}

#[test]
fn lock_all_connects_only_the_targets_that_are_used_and_they_serve_no_put_or_get() {
    let mut schedule = mpi_sim::Schedule::calm(32);
    schedule.config.checks = false;
    let outcome = mpi_sim::run(&schedule, |process| {
        let (world, memory) = (Known::world(process), Words::new(&[0; 1000], 1));
        let call = &mut process.enter("a window");
        // SAFETY: the memory outlives the window.
        let window = unsafe { open(call, &world, &memory) };
        let (id, rank, posted) = (window.id, (world.me() + 1) % 32, call.counters().frames_posted);
        sync(call, |call| call.rma().lock_all(id, false));
        assert_eq!(call.counters().frames_posted, posted);
        sync(call, |call| call.rma().prepare_access(id, rank));
        let [sent, got] = [rank.into(), 0].map(|word| Words::new(&[word; 1000], 1));
        for access in [Access::Put(sent.all()), Access::Get(got.all())] {
            let target = Target { rank, displacement: 0, count: 1000, datatype: &word_every(1) };
            call.rma().access(id, target, &access, false).unwrap();
            let flush = call.rma().flush_window(id, Some(rank), false).unwrap();
            call.finish_synchronising(flush).unwrap();
        }
        sync(call, |call| call.rma().unlock_all(id));
        close(call, &window);
        assert_eq!(
            [got.values(), memory.values()],
            [rank, world.me()].map(|it| vec![u64::from(it); 1000])
        );
        Ok(())
    });
    assert!(outcome.is_right(), "{}", outcome.report);
    assert!(
        outcome.counters.iter().all(|rank| rank.direct_accesses == 2 && rank.frames_posted < 64)
    );
}
