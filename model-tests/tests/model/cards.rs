//! The real verbs fabric on a modelled card.

use crate::outcomes::{assert_says, assert_warnings, run, total};
use fabric_sim::{Card, Machine, Modelled, Rig, Seat};
use fabric_trait::fault::{Effect, FaultKind, Span};
use fabric_trait::{Access, Fabric, Rank, Step, Transport, conformance};
use fabric_verbs::{OpenError, Settings};
use model_tests::generated::Generator;
use mpi_scenarios::{Scenario, Traffic, bounds};
use mpi_sim::{MACHINES, Record, Schedule, Search, Subject};
use std::cell::RefCell;

fn infiniband() -> Machine {
    mpi_sim::machine("connectx-6").unwrap()
}

fn roce() -> Machine {
    mpi_sim::machine("connectx-6-roce").unwrap()
}

type Ports = (Modelled, Option<Modelled>, Option<Modelled>);

fn ports(machine: &Machine, settings: &Settings) -> (Rig, Result<Vec<Ports>, OpenError>) {
    let (rig, mailboxes) = Rig::on(machine, 3, Vec::new());
    let open = |(rank, mailbox)| {
        let (machine, me, placement) = (machine.clone(), Rank(rank), (0..3).collect());
        let seat =
            Seat { machine, me, placement, mailbox, is_timed: true, key: 0, is_process: false };
        Modelled::ports(&Card::new(seat), settings)
    };
    (rig, (0..).zip(mailboxes).map(open).collect())
}

fn ends(machine: &Machine, settings: &Settings) -> (Rig, Result<Vec<Modelled>, OpenError>) {
    let (rig, ports) = ports(machine, settings);
    (rig, ports.map(|all| all.into_iter().map(|ports| ports.0).collect()))
}

/// The scenario with its own hosts, faults and settings.
fn on(machine: Machine, mut scenario: Scenario) -> Scenario {
    scenario.schedule.put_on(machine);
    scenario.schedule.is_timed = true;
    scenario
}

#[test]
fn the_modelled_cards_pass_the_conformance_suite_of_real_ones() {
    for machine in MACHINES.map(|(name, _)| mpi_sim::machine(name).unwrap()) {
        let current = RefCell::new(None);
        let make = || {
            let (rig, ends) = ends(&machine, &Settings::default());
            current.replace(Some(rig));
            ends.unwrap()
        };
        let report =
            conformance::run_with(make, || _ = current.borrow_mut().as_mut().unwrap().step());
        assert_eq!(report.skipped.len(), 2, "it is not lossless, and shares no memory");
    }
}

#[test]
fn a_card_refuses_queue_pairs_keys_and_memory_beyond_its_limits() {
    let first = |machine| ends(&machine, &Settings::default()).1.unwrap().remove(0);
    let mut end = first(Machine { max_qp: 1, ..infiniband() });
    end.open(Rank(1), Transport::Connected).unwrap();
    assert_says(&end.open(Rank(2), Transport::Connected).unwrap_err(), &["opening a link"]);

    let mut memory = vec![0_u8; 64 << 20];
    let mut registered = |machine| {
        let mut end = first(machine);
        // SAFETY: the memory outlives the end.
        let fits =
            |it: &mut [u8]| unsafe { end.register(it.as_mut_ptr(), 1 << 20, Access::Read) }.is_ok();
        memory.chunks_mut(2 << 20).map(fits).take_while(|&fits| fits).count()
    };
    assert_eq!(registered(infiniband()), 32);
    assert!((1..8).contains(&registered(Machine { max_mr: 8, ..infiniband() })));
    assert!((1..8).contains(&registered(Machine { lock_limit_kib: 32 << 10, ..infiniband() })));
}

#[test]
fn buffers_never_take_the_locked_memory_that_a_link_needs() {
    for lock_limit_kib in [256, 1024, 8 << 10, 22 << 10, 64 << 10] {
        let mut memory = vec![0_u8; 64 << 20];
        let mut end = ends(&Machine { lock_limit_kib, ..infiniband() }, &Settings::default())
            .1
            .unwrap()
            .remove(0);
        let fits = |it: &mut [u8]| {
            // SAFETY: the memory outlives the end.
            unsafe { end.register(it.as_mut_ptr(), it.len(), Access::Read) }.is_ok()
        };
        assert!(
            (1..8192).contains(&memory.chunks_mut(8192).map(fits).take_while(|&fits| fits).count())
        );
        for peer in 1..=end.profile().most_connections.unwrap() {
            end.open(Rank(peer), Transport::Connected).unwrap();
        }
        end.open(Rank(0), Transport::Datagram).unwrap();
    }
}

#[test]
fn the_cache_registers_a_buffer_once_and_keeps_no_more_than_its_bound() {
    let (mut memory, mut end) =
        (vec![0_u8; 2048 << 13], ends(&infiniband(), &Settings::default()).1.unwrap().remove(0));
    let mut made_for = |buffers: usize| {
        for buffer in memory.chunks_mut(1 << 13).take(buffers) {
            // SAFETY: the memory outlives the end.
            let region = unsafe { end.register(buffer.as_mut_ptr(), 4096, Access::Read) }.unwrap();
            end.deregister(region.handle);
        }
        end.verbs().registrations_made()
    };
    assert_eq!([1000, 1000, 2048, 1].map(&mut made_for), [1000, 1000, 2048, 2049]);
}

#[test]
fn a_port_has_the_machines_figures_and_cannot_join_another_kind() {
    let [mut ours, mut theirs] =
        [infiniband(), roce()].map(|it| ends(&it, &Settings::default()).1.unwrap().remove(0));
    assert_eq!((ours.verbs().port().gigabits, ours.verbs().queue_pairs()), (200, 262_144));
    let [_, remote] =
        [&mut ours, &mut theirs].map(|end| end.open(Rank(1), Transport::Connected).unwrap());
    assert_says(
        &ours.connect(Rank(1), &remote, 4096).unwrap_err(),
        &["share no kind of GID", "InfiniBand", "RoCE"],
    );
}

#[test]
fn a_dead_path_is_reported_with_the_cards_error_counters() {
    let outcome = run(&on(roce(), mpi_scenarios::network::dead_path()));
    assert_says(&outcome.report, &["modelled mlx5_0 port 1", "counters: req_cqe_error"]);
}

#[test]
fn settings_that_the_host_cannot_meet_are_named() {
    let usual = Settings::default;
    for (machine, settings, words) in [
        (infiniband(), Settings { device: Some("mlx5_7".into()), ..usual() }, "mlx5_7"),
        (infiniband(), Settings { port: Some(2), ..usual() }, "port 2"),
        (infiniband(), Settings { partition_key: Some(0x8123), ..usual() }, "8123"),
        (roce(), Settings { gid_index: Some(200), ..usual() }, "200"),
        (roce(), Settings { timeout: 0, ..usual() }, "timeout is 0"),
        (roce(), Settings { mtu: Some(1500), ..usual() }, "MTU is 1500"),
        (roce(), Settings { service_level: 16, ..usual() }, "level is 16"),
        (
            roce(),
            Settings { device: Some("mlx5_0".into()), port: Some(2), ..usual() },
            "mlx5_0 port 2",
        ),
        (Machine { lock_limit_kib: 16, ..roce() }, usual(), "(ulimit -l) is 16 KiB"),
    ] {
        assert_says(&ends(&machine, &settings).1.err().expect(words), &[words]);
    }
}

#[test]
fn generated_programs_end_rightly_on_every_kind_of_card() {
    let (mut search, generator) = (Search::new(0..1000), || Generator::new(None).with_cards(true));
    search.expect_fatal = true;
    let draw = |seed| generator().schedule(&generator().case(seed));
    let findings = search.check("cards", draw, generator);
    let missed: Vec<_> =
        FaultKind::ALL.iter().filter(|kind| !findings.faults.contains_key(kind)).collect();
    assert!(findings.schedules == 1 || missed.is_empty(), "{missed:?} never fired");
}

#[test]
#[cfg(debug_assertions)]
fn a_failure_on_a_card_shrinks_and_replays_from_its_file() {
    let generator = Generator::new(Some(mpi_core::Bug::NoRetransmit)).with_cards(true);
    let seed = (0..100).find(|&seed| !generator.run_seed(seed).is_right()).unwrap();
    let ((mut program, outcome), file) =
        (generator.shrink(seed), tempfile::NamedTempFile::new().unwrap());
    assert!(outcome.schedule.machine.is_some() && outcome.schedule.faults.len() <= 2);
    mpi_sim::ScheduleFile::new(&outcome).write(file.path()).unwrap();
    let again =
        program.run(&mpi_sim::ScheduleFile::read(file.path()).unwrap().schedule, Record::Verdict);
    assert!(!again.is_right() && again.digest == outcome.digest);
}

#[test]
fn every_scenario_ends_on_a_card_as_it_must() {
    for scenario in
        mpi_scenarios::all().into_iter().filter(|it| !it.name.starts_with("flood-of-100000"))
    {
        run(&on(roce(), scenario));
    }
}

#[test]
fn a_thousand_senders_to_a_rank_that_computes_break_no_link() {
    let mut scenario =
        on(Machine { lock_limit_kib: 8192, ..infiniband() }, bounds::incast(1000, 12));
    scenario.schedule.placement = (0..=1000_u32).map(|rank| rank.div_ceil(50)).collect();
    let outcome = run(&scenario);
    assert_eq!(total(&outcome, |it| it.reconnects + it.receiver_not_ready + it.fallbacks), 0);
    assert!(outcome.counters[0].datagram_links > 500);
}

#[test]
fn a_second_card_stands_by_also_without_striping() {
    for striping in [false, true] {
        let settings = Settings { striping, ..Settings::default() };
        let (_, second, spare) =
            ports(&Machine { cards: 2, ..roce() }, &settings).1.unwrap().remove(0);
        assert_eq!((second.is_some(), spare.is_some()), (striping, true));
    }
}

#[test]
fn a_dead_port_gives_way_to_the_other_card_and_not_to_tcp() {
    let scenario = Scenario::new("dead-port", 2, Traffic::MIXED.rank()).with_tcp();
    let scenario = scenario.at(10, Step::Eager, Effect::PortFlap { span: Span::Forever });
    let outcome = run(&on(Machine { cards: 2, ..infiniband() }, scenario));
    assert!(total(&outcome, |it| it.port_changes) > 0 && total(&outcome, |it| it.fallbacks) == 0);
}

#[test]
fn a_limited_member_key_in_the_first_place_is_passed_over() {
    let machine = Machine { partition_keys: vec![0x7fff, 0x8001], ..infiniband() };
    assert_warnings(&run(&on(machine, Scenario::new("keys", 2, Traffic::MIXED.rank()))), &[]);
}

#[test]
fn a_bond_carries_twice_what_one_of_its_cables_does() {
    let time = |bond_members| {
        let (schedule, took) =
            (Schedule::timed(&Machine { bond_members, ..roce() }, 2, 8), RefCell::default());
        let rank = |world: &keel::Communicator<'_>| {
            let (sent, mut received, peer) =
                (vec![0_u8; 4 << 20], vec![0_u8; 4 << 20], world.rank() ^ 4);
            for _ in 0..2 {
                world.barrier()?;
                let began = world.time();
                world.send_receive(&sent, peer, &mut received, peer, 0)?;
                world.barrier()?;
                took.replace(world.time() - began);
            }
            Ok(())
        };
        assert!(keel::subject(&rank).run(&schedule, Record::Verdict).is_right());
        took.take()
    };
    let ratio = time(1).div_duration_f64(time(2));
    assert!((1.8..2.1).contains(&ratio), "{ratio}");
}

#[test]
fn all_pairs_talk_within_the_cards_queue_pairs() {
    let schedule = Schedule::timed(&Machine { max_qp: 64, ..infiniband() }, 6, 48);
    let rank = |world: &keel::Communicator<'_>| {
        let (me, size) = (world.rank(), world.size());
        (1..size).try_for_each(|shift| {
            let (from, mut got) = ((me + size - shift) % size, [0; 3000]);
            world.send_receive(&[me; 3000], (me + shift) % size, &mut got, from, 0)?;
            assert_eq!(got, [from; 3000]);
            Ok(())
        })
    };
    let outcome = keel::subject(&rank).run(&schedule, Record::Verdict);
    assert!(outcome.is_right(), "{}", outcome.report);
    assert_eq!(total(&outcome, |it| it.reconnects + it.fallbacks), 0);
    assert!(
        outcome.queue_pairs.is_some_and(|most| (16..=32).contains(&most)),
        "{:?}",
        outcome.queue_pairs
    );
}

#[test]
fn reads_overlap_the_registering_of_later_buffers() {
    let (machine, took) = (infiniband(), RefCell::default());
    let rank = |world: &keel::Communicator<'_>| {
        let mut memory = vec![0_u8; 64 << 20];
        (0..100).try_for_each(|_| world.barrier())?;
        let began = world.time();
        world.scope(|scope| {
            memory.chunks_mut(1 << 20).try_for_each(|buffer| match world.rank() {
                0 => world.start_send(scope, buffer, 1, 0).map(drop),
                _ => world.start_receive(scope, buffer, 0, 0).map(drop),
            })
        })?;
        took.replace(world.time() - began);
        Ok(())
    };
    let outcome = keel::subject(&rank).run(&Schedule::timed(&machine, 2, 2), Record::Verdict);
    assert!(outcome.is_right());
    let ratio = took.take().as_nanos() as f64 / (64 * machine.register_nanos(1 << 20)) as f64;
    assert!((1.0..1.15).contains(&ratio), "{ratio}");
}
