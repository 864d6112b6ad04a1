//! Corners of the protocol that generated programs once found wrong.

use crate::outcomes::{assert_says, run};
use fabric_trait::fault::{Effect, Fault, Span};
use fabric_trait::{Label, Rank, Step};
use keel::Verdict;
use mpi_scenarios::{Scenario, Traffic};

#[test]
fn a_throttled_send_that_is_cancelled_is_either_delivered_or_says_so() {
    let mut scenario = Scenario::new("cancel-under-a-throttle", 2, |world| {
        let (data, mut cancelled) = ([7u8; 100], [0]);
        if world.rank() == 1 {
            world.probe(0, 0)?;
            world.barrier()?;
            world.receive(&mut cancelled, 0, 2)?;
            (0..2).try_for_each(|_| world.receive(&mut [0u8; 100], 0, 0).map(drop))?;
            assert_eq!(world.try_probe(0, 1)?.is_none(), cancelled == [1]);
            return if cancelled == [1] { Ok(()) } else { world.receive_vec::<u8>(0, 1).map(drop) };
        }
        // The first message brings the throttle on, and the second fills the window.
        world.send(&data, 1, 0)?;
        world.barrier()?;
        world.scope(|scope| {
            world.start_send(scope, &data, 1, 0)?;
            let request = world.start_send(scope, &data, 1, 1)?;
            request.cancel();
            cancelled = [request.wait()?.cancelled.into()];
            world.send::<u8>(&cancelled, 1, 2)
        })
    });
    (scenario.schedule.config.unexpected_budget, scenario.schedule.config.window) = (0, 1);
    assert!(run(&scenario).counters[1].throttles > 0);
}

#[test]
fn a_host_that_dies_late_in_an_outage_gets_its_own_deadline() {
    let scenario = Scenario::new("dead-path-then-host", 2, Traffic::MIXED.rank())
        .at(10, Step::Eager, Effect::Outage { span: Span::Forever })
        .with_fault(Some(Label { message: 0, step: Step::Probe, attempt: 85 }), Effect::DeadHost);
    let outcome = run(&scenario.ending_in(Verdict::Unreachable));
    assert!(outcome.elapsed.as_secs() > 200, "{:?}", outcome.elapsed);
    assert_says(&outcome.report, &["node0", "silent"]);
}

#[test]
fn start_up_is_not_given_up_when_the_completions_of_probes_are_lost() {
    let probe = |attempt| Some(Label { message: 0, step: Step::Probe, attempt });
    let scenario = Scenario::new("lost-probes", 2, Traffic::MIXED.rank());
    let outcome = run(&scenario.with_fault(probe(0), Effect::LostReceive));
    // The probe was repeated on its link, which was not waited out and made again.
    assert!(outcome.elapsed < outcome.schedule.config.probe_timeout / 2, "{:?}", outcome.elapsed);
    assert_eq!(outcome.notices, []);
}

#[test]
fn the_last_barrier_outlasts_a_long_silence_of_the_control_channel() {
    // Rank 1 is long in the barrier when it answers a cancellation, which sets the fault off.
    let mut scenario = Scenario::new("silent-last-barrier", 2, |world| {
        if world.rank() == 1 {
            return Ok(());
        }
        let until = world.time() + std::time::Duration::from_secs(1);
        while world.time() < until {}
        world.scope(|scope| {
            world.start_send_synchronous(scope, &[0], 1, 0).map(|request| request.cancel())
        })
    });
    let at = Some(Label { message: 0, step: Step::Fin, attempt: 0 });
    let effect = Effect::BrokenControl { span: Span::seconds(40) };
    scenario.schedule.faults.push(Fault { from: Rank(1), to: Rank(0), at, effect });
    assert!(run(&scenario).elapsed.as_secs() > 40);
}

#[test]
fn among_many_posted_receives_each_message_meets_the_oldest_that_fits() {
    const TAGS: u32 = 400;
    const TOO_LONG: u32 = 70;
    let mut scenario = Scenario::new("many-posted", 2, |world| {
        if world.rank() == 0 {
            world.barrier()?;
            let len = |tag| 1 + usize::from(tag == TOO_LONG);
            world.send(&[TAGS], 1, TAGS - 1)?;
            return (0..TAGS).rev().try_for_each(|tag| world.send(&vec![tag; len(tag)], 1, tag));
        }
        let (mut first, mut got) = ([0], vec![[0]; TAGS as usize]);
        world.scope(|scope| {
            let wildcard = world.start_receive(scope, &mut first, keel::ANY, keel::ANY)?;
            let post = |(tag, got): (u32, _)| world.start_receive(scope, got, 0, tag);
            let buffers = got.iter_mut().map(|it| &mut it[..]);
            let requests: Vec<_> = (0..).zip(buffers).map(post).collect::<keel::Result<_>>()?;
            world.barrier()?;
            for (tag, request) in (0..).zip(requests) {
                assert_eq!(request.wait().is_err(), tag == TOO_LONG);
            }
            wildcard.wait()
        })?;
        assert_eq!(first, [TAGS]);
        assert!((0..).zip(got).all(|(tag, got): (u32, _)| got == [tag]));
        Ok(())
    });
    scenario.schedule.placement = vec![0, 0];
    run(&scenario);
}

/// The bytes of payload that travel with an RTS.
const CARRIED: usize = 1024;

fn in_frames_on_one_host(mut scenario: Scenario) -> Scenario {
    scenario.schedule.placement = vec![0, 0];
    let config = &mut scenario.schedule.config;
    (config.eager_limit, config.copy_threshold) = (CARRIED, usize::MAX);
    scenario
}

#[test]
fn a_payload_that_fits_in_the_frames_sent_ahead_saves_a_round_trip() {
    let lengths = [3 * CARRIED, 3 * CARRIED + 1, 4 * CARRIED, 4 * CARRIED + 1];
    let [three, into_fourth, four, into_fifth] = lengths.map(|len| {
        let scenario = Scenario::new("round-trips", 2, move |world| {
            let (mut data, peer) = (vec![0u8; len], 1 - world.rank());
            (0..1000).try_for_each(|turn| match turn % 2 == world.rank() {
                true => world.send(&data, peer, 0),
                false => world.receive(&mut data, peer, 0).map(drop),
            })
        });
        run(&in_frames_on_one_host(scenario)).elapsed
    });
    let (sent_ahead, pulled) = (into_fourth.abs_diff(three), into_fifth - four);
    assert!(sent_ahead < pulled / 2, "{sent_ahead:?} against {pulled:?} of virtual time");
}

#[test]
fn payloads_too_short_for_cma_alone_take_it_when_many_are_under_way() {
    const LEN: usize = 200 * CARRIED;
    let took = |at_once: usize, copy_threshold: usize| {
        let mut scenario = in_frames_on_one_host(Scenario::new("under-way", 2, move |world| {
            let data: Vec<u8> = (0..LEN).map(|at| (at % 251) as u8).collect();
            (0..16 / at_once).try_for_each(|_| match world.rank() {
                0 => world.scope(|scope| {
                    let start = |_| world.start_send(scope, &data, 1, 0);
                    let requests: Vec<_> = (0..at_once).map(start).collect::<keel::Result<_>>()?;
                    requests.into_iter().try_for_each(|it| it.wait().map(drop))
                }),
                _ => (0..at_once).try_for_each(|_| {
                    let mut got = vec![0u8; LEN];
                    world.receive(&mut got, 0, 0).map(|_| assert!(got == data))
                }),
            })
        }));
        scenario.schedule.config.copy_threshold = copy_threshold;
        run(&scenario).elapsed
    };
    assert!(took(16, 4 * LEN) < took(16, usize::MAX));
    assert_eq!(took(16, 4 * LEN + 1), took(16, usize::MAX));
    assert_eq!(took(2, 4 * LEN), took(2, usize::MAX));
}

#[test]
fn a_send_in_frames_on_one_host_is_over_before_its_receive() {
    let scenario = Scenario::new("no-finished", 2, |world| {
        let mut data = vec![0u8; 400_000];
        if world.rank() == 0 {
            world.send(&data, 1, 0)?;
            return world.send(&[world.time().as_secs_f64()], 1, 1);
        }
        world.receive(&mut data, 0, 0)?;
        let (received, mut sent) = (world.time().as_secs_f64(), [0.0]);
        world.receive(&mut sent, 0, 1)?;
        assert!(sent[0] < received, "sent at {sent:?} and received at {received}");
        Ok(())
    });
    run(&in_frames_on_one_host(scenario));
}

#[test]
fn a_payload_sent_ahead_of_its_pull_arrives_once_whenever_and_however_short_its_receive_is() {
    let [two, three, four] = [2, 3, 4].map(|frames| frames * CARRIED);
    let lengths = [CARRIED + 1, two - 1, two, two + 1, three, four, four + 1, 40_000];
    let scenario = Scenario::new("sent-ahead", 2, move |world| {
        let data: Vec<u8> = (0..40_000).map(|at| (at % 251) as u8).collect();
        let rooms = |len| lengths.into_iter().chain([CARRIED]).map(move |room| (len, room));
        let cases = lengths.into_iter().flat_map(rooms);
        // Each comes after a prompt receive, which earns more frames, and after a late one.
        let delays = |case| [0, 0, 1, 0, 2, 2, 1].map(|delay| (delay, case));
        for (delay, (len, room)) in cases.flat_map(delays) {
            world.barrier()?;
            if world.rank() == 0 {
                let mut sent = data[..len].to_vec();
                world.send(&sent, 1, 0)?;
                std::hint::black_box(&mut sent).fill(0);
                continue;
            }
            // The receive comes before the RTS, just after it, or after all that follows.
            if delay > 0 {
                world.probe(0, 0)?;
            }
            for _ in 0..if delay == 2 { 20 } else { 0 } {
                world.try_probe(0, 1)?;
            }
            let mut got = vec![255; room];
            assert_eq!(world.receive(&mut got, 0, 0).is_err(), room < len);
            let (filled, rest) = got.split_at(len.min(room));
            assert!(data.starts_with(filled) && rest.iter().all(|&byte| byte == 255));
        }
        Ok(())
    });
    run(&in_frames_on_one_host(scenario));
}

#[test]
fn a_peer_that_dropped_the_frames_sent_ahead_is_sent_only_one_next_time() {
    let scenario = Scenario::new("fewer-ahead", 2, |world| {
        let (mut data, mut took) = ([0u8; 4 * CARRIED], [std::time::Duration::ZERO; 2]);
        for is_late in [false, true].repeat(200) {
            if world.rank() == 0 {
                for _ in 0..2 {
                    world.barrier()?;
                    world.send(&data, 1, 0)?;
                }
                continue;
            }
            world.barrier()?;
            if is_late {
                world.probe(0, 0)?;
                (0..20).try_for_each(|_| world.try_probe(0, 1).map(drop))?;
            }
            world.receive(&mut data, 0, 0)?;
            world.barrier()?;
            let began = world.time();
            world.receive(&mut data, 0, 0)?;
            took[usize::from(is_late)] += world.time() - began;
        }
        assert!(world.rank() == 0 || took[1] > took[0] * 5 / 4, "{took:?} of virtual time");
        Ok(())
    });
    run(&in_frames_on_one_host(scenario));
}

#[test]
fn a_cancel_that_crosses_a_pull_leaves_the_message_whole_and_the_next_send_alone() {
    let scenario = Scenario::new("cancel-crosses-pull", 2, |world| {
        let data: Vec<u8> = (0..40_000).map(|at| (at % 251) as u8).collect();
        let mut outcomes = [0; 2];
        let cases = |len| (0..8).flat_map(move |polls| [(len, polls, false), (len, polls, true)]);
        for (len, polls, probes) in [2 * CARRIED, 4 * CARRIED, 40_000].into_iter().flat_map(cases) {
            world.barrier()?;
            if world.rank() == 0 {
                let cancelled = world.scope(|scope| {
                    let request = world.start_send(scope, &data[..len], 1, 0)?;
                    (0..polls).try_for_each(|_| world.try_probe(1, 9).map(drop))?;
                    request.cancel();
                    Ok(request.wait()?.cancelled)
                })?;
                outcomes[usize::from(cancelled)] += 1;
                // This one takes the first's place among the requests.
                world.send(&data[1..len], 1, u32::from(!cancelled))?;
                continue;
            }
            if probes {
                (0..4).try_for_each(|_| world.try_probe(0, 9).map(drop))?;
            }
            let mut got = vec![255; len];
            if world.receive(&mut got, 0, 0).map(|_| got[0])? == 0 {
                assert!(got == data[..len]);
                world.receive(&mut got, 0, 1)?;
            }
            assert!(got[..len - 1] == data[1..len]);
        }
        assert!(world.rank() == 1 || outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
        Ok(())
    });
    run(&in_frames_on_one_host(scenario));
}

#[test]
fn a_second_port_that_passes_each_probe_and_loses_each_share_is_given_up() {
    let mut scenario = Scenario::new("second-port-loses-shares", 2, |world| {
        let sent: Vec<u8> = (0..4 << 20).map(|at| (at % 251) as u8).collect();
        if world.rank() == 0 {
            return world.send(&sent, 1, 0);
        }
        assert!(world.receive_vec::<u8>(0, 0)?.0 == sent);
        Ok(())
    });
    let schedule = &mut scenario.schedule;
    (schedule.hardware.second_port_reads, schedule.hardware.max_transfer) = (1, 16 << 10);
    schedule.config.stripe_threshold = 8 << 10;
    assert_eq!(run(&scenario).counters[1].reconnects, 3);
}
