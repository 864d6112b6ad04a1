//! Random collectives on random communicators.

use super::collective_model::{Case, KINDS};
use super::communicator_model::Known;
use super::data::Oracle;
use fabric_trait::fault::FaultList;
use mpi_core::report::Verdict;
use mpi_core::{Basic, Buffer, Collective, Event, Operation, Root};
use mpi_runtime::Process;
use mpi_sim::{Record, Schedule, Subject, What};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

/// Runs some collectives in one of the three forms, and checks them.
fn play(oracle: Oracle, process: &Process, known: &Known, cases: &[Case]) {
    let (comm, mut call) = (&*known.comm, process.enter("a collective"));
    let mut requests = Vec::new();
    match oracle.below("form", 3) {
        0 => cases.iter().for_each(|case| call.blocking_collective(comm, &case.call).unwrap()),
        1 => requests.extend(
            cases.iter().map(|case| call.start_collective(comm, &case.call, None).unwrap()),
        ),
        _ => {
            // Each rank may start persistent collectives in an order of its own.
            let mut made: Vec<_> = cases.iter().map(|it| (it, comm.reserve_persistent())).collect();
            made.rotate_left(oracle.below(known.me(), cases.len()));
            let start =
                |(case, tag): (&Case, _)| call.start_collective(comm, &case.call, Some(tag));
            requests.extend(made.into_iter().map(start).map(Result::unwrap));
        }
    }
    requests.into_iter().rev().for_each(|request| call.finish(request).unwrap());
    cases.iter().for_each(Case::check);
}

#[test]
fn collectives_on_random_communicators_agree_with_a_sequential_model() {
    let seen = Mutex::new(HashSet::new());
    super::check("collectives", 6, |oracle, process| {
        let mut known = Known::world(process);
        for step in (0..4).map(|step| oracle.about(step)) {
            let draw = |index| Case::draw(step.about(("case", index)), &known);
            let cases: Vec<_> = (0..=step.below("cases", 3)).map(draw).collect();
            play(step, process, &known, &cases);
            seen.lock().unwrap().extend(cases.iter().map(|it| (it.kind, known.comm.is_inter())));
            let Some(next) = known.derive(step, &mut process.enter("a constructor")) else { break };
            known = next;
        }
    });
    let seen = seen.into_inner().unwrap();
    let intra = KINDS.iter().map(|&kind| (kind, false));
    let mut all = intra.chain(KINDS[..14].iter().map(|&kind| (kind, true)));
    assert_eq!(all.find(|case| !seen.contains(case)), None, "it was never drawn");
}

#[test]
fn collectives_agree_with_the_model_on_many_hosts_of_unequal_size() {
    let draw = |seed| {
        let (oracle, mut placement) = (Oracle(seed), Vec::new());
        let most = oracle.pick("most", &[2, 5, 12]);
        for host in 0..2 + oracle.below("hosts", 44 / most) {
            let ranks = if oracle.says("even") { most } else { 1 + oracle.below(host, most) };
            placement.extend(vec![host as u32; ranks]);
        }
        if oracle.says("mixed") {
            (1..placement.len()).for_each(|at| placement.swap(at, oracle.below(("swap", at), at)));
        }
        let mut schedule = Schedule::draw(seed, placement.len() as u32, &FaultList::none());
        schedule.placement = placement;
        schedule
    };
    let rank = |oracle: Oracle, process: &Process| {
        let known = Known::world(process);
        for step in (0..6).map(|step| oracle.about(step)) {
            play(step, process, &known, &[Case::draw(step, &known)]);
        }
    };
    let seeds = std::env::var("MODEL_ROUNDS").map_or(16, |more| more.parse().unwrap());
    mpi_sim::Search::new(0..seeds).check("hosts", draw, || super::Drawn(&rank));
}

#[test]
fn a_long_reduce_scatter_across_hosts_gives_each_rank_its_uneven_share() {
    let draw = |seed| {
        let mut schedule = Schedule::draw(seed, 7, &FaultList::none());
        schedule.placement =
            (0..7).map(|rank| if seed % 2 == 0 { rank / 3 } else { rank % 3 }).collect();
        schedule
    };
    let rank = |oracle: Oracle, process: &Process| {
        let (known, datatype) = (Known::world(process), &Basic::Uint64.into());
        let mut counts: Vec<_> =
            (0..7).map(|rank| oracle.pick(rank, &[0, 1, 3000, 8000])).collect();
        counts[oracle.below("longest", 7)] = 20_000;
        let (me, len) = (known.me() as usize, counts.iter().sum());
        let (first, own) = (counts[..me].iter().sum::<usize>(), counts[me]);
        let mut data: Vec<_> = (0..len).map(|at| (at << me) as u64).collect();
        // SAFETY: the data outlives the collective.
        let receive = unsafe { Buffer::typed(data.as_mut_ptr().cast(), len, datatype) };
        let sum =
            Collective::ReduceScatter { send: None, receive, counts, op: Operation::Sum.into() };
        process.enter("a reduction").blocking_collective(&known.comm, &sum).unwrap();
        assert!((0..own).all(|at| data[at] == 127 * (first + at) as u64));
    };
    mpi_sim::Search::new(0..12).check("shares", draw, || super::Drawn(&rank));
}

#[test]
fn long_reductions_across_hosts_cut_no_pair_in_two() {
    const EACH: usize = 12_000;
    let mut schedule = Schedule::calm(4);
    schedule.placement = vec![0, 0, 1, 1];
    let outcome = mpi_sim::run(&schedule, |process| {
        let (known, datatype) = (Known::world(process), &Basic::DoubleInt.into());
        let pair = |rank: usize, at: usize| [(((at + rank) % 4) as f64).to_bits(), rank as u64];
        let best = |at: usize| pair((7 - at % 4) % 4, at);
        for scatters in [true, false] {
            let mut data: Vec<_> = (0..4 * EACH).map(|at| pair(known.me() as usize, at)).collect();
            // SAFETY: the data outlives the collective.
            let receive = unsafe { Buffer::typed(data.as_mut_ptr().cast(), data.len(), datatype) };
            let (send, op) = (None, Operation::MaxLoc.into());
            let collective = match scatters {
                true => Collective::ReduceScatterBlock { send, receive, op },
                false => Collective::Allreduce { send, receive, op },
            };
            process.enter("a reduction").blocking_collective(&known.comm, &collective).unwrap();
            assert!((0..if scatters { EACH } else { 4 * EACH }).all(|at| data[at] == best(at)));
        }
        Ok(())
    });
    assert_eq!(outcome.verdict(), Verdict::Ok, "{}", outcome.report);
}

/// The bits of each kind of sum over numbers whose sum depends on their order.
fn sums(process: &Process) -> Vec<u64> {
    let (known, mut bits) = (Known::world(process), Vec::new());
    let ranks = known.local.len();
    for count in [ranks, 4200 * ranks] {
        let values = Oracle(1).values(known.me(), count).into_iter();
        let input: Vec<f64> = values.map(|it| it as i32 as f64 / (it >> 32 | 1) as f64).collect();
        for kind in 0..4 {
            let mut data = input.clone();
            // SAFETY: the data outlives the collective.
            let receive =
                unsafe { Buffer::typed(data.as_mut_ptr().cast(), count, &Basic::Double.into()) };
            let (send, op) = (None, Operation::Sum.into());
            let collective = match kind {
                0 => Collective::Allreduce { send, receive, op },
                1 => Collective::Scan { send, receive, op },
                2 => Collective::ReduceScatterBlock { send, receive, op },
                _ => {
                    let send = (known.me() != 1).then(|| receive.clone());
                    Collective::Reduce { send, receive, op, root: Root::Rank(1) }
                }
            };
            process.enter("a reduction").blocking_collective(&known.comm, &collective).unwrap();
            bits.push(Oracle(0).about(data.iter().map(|it| it.to_bits()).collect::<Vec<_>>()).0);
        }
    }
    bits
}

#[test]
fn floating_point_sums_have_the_same_bits_whatever_the_timing_cores_and_faults() {
    let mut faults = 0;
    let on_one_host = [3, 6, 8, 11].map(|ranks| vec![0; ranks]).into_iter();
    for placement in on_one_host.chain([vec![0, 1, 2, 3, 4], vec![0, 0, 0, 1, 1, 2, 2]]) {
        let first = RefCell::new(BTreeMap::new());
        for seed in 0..8 {
            let mut schedule = Schedule::draw(seed, placement.len() as u32, &FaultList::all());
            schedule.placement.clone_from(&placement);
            schedule.oversubscribed = seed % 2 == 1;
            let outcome = mpi_sim::run(&schedule, |process| {
                let bits = sums(process);
                let mut first = first.borrow_mut();
                assert_eq!(*first.entry(process.rank()).or_insert(bits.clone()), bits);
                assert!(first.values().all(|other| other[0] == bits[0] && other[4] == bits[4]));
                Ok(())
            });
            assert_eq!(outcome.verdict(), Verdict::Ok, "seed {seed}: {}", outcome.report);
            faults += outcome.fired.len();
        }
    }
    assert!(faults > 0);
}

#[test]
fn an_oversubscribed_hosts_barriers_short_sums_and_short_allgathers_go_through_one_rank() {
    const ROUNDS: u64 = 6;
    for seed in 0..48 {
        let ranks = 5 + seed % 4;
        let mut schedule = Schedule::draw(seed, ranks as u32, &FaultList::all());
        (schedule.placement, schedule.oversubscribed) = (vec![0; ranks as usize], true);
        // Steering would put barriers of its own before some.
        schedule.steering = None;
        let (arrivals, mut sent) = (Cell::new(0), BTreeMap::new());
        let rank = |world: &keel::Communicator<'_>| {
            for round in 1..=ROUNDS {
                arrivals.set(arrivals.get() + 1);
                world.barrier()?;
                assert_eq!(arrivals.get(), round * ranks);
                let mut sum = [0];
                world.all_reduce(&[round << world.rank()], &mut sum, &keel::Op::SUM)?;
                assert_eq!(sum, [round * ((1 << ranks) - 1)]);
                let (me, mut all) = (u64::from(world.rank()), vec![0; ranks as usize]);
                world.all_gather(&[round + me], &mut all)?;
                assert!(all.iter().copied().eq(round..round + ranks));
                let counts: Vec<_> = (0..ranks as usize).map(|rank| rank % 3).collect();
                let block = |rank: u64| vec![round + rank; counts[rank as usize]];
                all.resize(counts.iter().sum(), 0);
                world.all_gather_varied(&block(me), &mut all, &counts)?;
                assert!(all.iter().copied().eq((0..ranks).flat_map(block)));
            }
            Ok(())
        };
        let outcome = keel::subject(&rank).run(&schedule, Record::Everything);
        assert_eq!(outcome.verdict(), Verdict::Ok, "seed {seed}: {}", outcome.report);
        for entry in &outcome.trace.unwrap().entries {
            if let What::Event(Event::Sent { .. }) = entry.what {
                *sent.entry(entry.rank.0).or_insert(0) += 1;
            }
        }
        let expected = |rank| (rank as u32, 4 * ROUNDS * if rank == 0 { ranks - 1 } else { 1 });
        assert_eq!(sent, (0..ranks).map(expected).collect(), "seed {seed}");
    }
}
