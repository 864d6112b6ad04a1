//! The model passes the conformance suite, and its faults look as they do on hardware. So do
//! those that `Faulty` makes on top of it.

use fabric_sim::{Agenda, Hardware, Mailbox, Network, Planner, Rig, SimFabric, Timing};
use fabric_trait::fault::{Effect, Fault, Faulty, Origin, Span, Witness};
use fabric_trait::{
    Access, Direction, Event, Fabric, FabricKind, Label, LinkError, Outgoing, Rank, Step, Transfer,
    Transport, Work, WorkId, conformance,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<(u64, Vec<Origin>)>>);

impl Witness for Ledger {
    fn now(&self) -> u64 {
        self.0.lock().unwrap().0
    }

    fn fired(&mut self, _: usize, origin: Origin) {
        self.0.lock().unwrap().1.push(origin);
    }

    fn set_off(&mut self, _: usize, effect: Effect) {
        panic!("{effect} is not in these plans");
    }
}

fn conforms<F: Fabric>(kind: FabricKind, seeds: u64, wrap: impl Fn(SimFabric, Rank) -> F) {
    for seed in 0..seeds {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let hardware = Hardware { cross_process_reads: true, ..Hardware::draw(&mut rng) };
        let timing = Timing::draw(&mut rng);
        let current = RefCell::new(None);
        let make = || {
            let (rig, ends) = Rig::new(kind, 3, hardware, timing, Vec::new());
            current.replace(Some(rig));
            ends.into_iter().zip(0..).map(|(end, rank)| wrap(end, Rank(rank))).collect()
        };
        let idle = || _ = current.borrow_mut().as_mut().unwrap().step();
        assert!(conformance::run_with(make, idle).passed.len() >= 8);
    }
}

#[test]
fn the_shared_memory_profile_conforms() {
    conforms(FabricKind::Shm, 4, |end, _| end);
}

#[test]
fn the_verbs_profile_conforms() {
    conforms(FabricKind::Verbs, 4, |end, _| end);
}

#[test]
fn the_tcp_profile_conforms() {
    conforms(FabricKind::Tcp, 4, |end, _| end);
}

#[test]
fn a_fabric_with_an_empty_plan_still_conforms() {
    for kind in [FabricKind::Shm, FabricKind::Verbs, FabricKind::Tcp] {
        conforms(kind, 1, |end, me| Faulty::new(end, me, Vec::new(), Box::new(Ledger::default())));
    }
}

#[derive(Debug, Default, PartialEq)]
struct Seen {
    frames: Vec<u8>,
    completions: Vec<Result<(), LinkError>>,
    others: Vec<String>,
}

/// Ranks 0 and 1 on verbs, with one fault at rank 0's message 1.
struct Pair {
    rig: Rig,
    ends: Vec<Box<dyn Fabric>>,
    ledger: Ledger,
    seen: [Seen; 2],
}

fn work(message: u32, step: Step) -> Work {
    Work { id: WorkId(message), signalled: true, label: Label { message, step, attempt: 0 } }
}

impl Pair {
    fn new(effect: Effect, step: Step, by_wrapper: bool) -> Self {
        let plan =
            vec![Fault { from: Rank(0), to: Rank(1), at: Some(work(1, step).label), effect }];
        let modelled = if by_wrapper { Vec::new() } else { plan.clone() };
        let (rig, ends) =
            Rig::new(FabricKind::Verbs, 2, Hardware::default(), Timing::default(), modelled);
        let ledger = Ledger::default();
        let wrap = |(end, me)| -> Box<dyn Fabric> {
            match by_wrapper {
                true => {
                    Box::new(Faulty::new(end, Rank(me), plan.clone(), Box::new(ledger.clone())))
                }
                false => Box::new(end),
            }
        };
        let mut ends: Vec<_> = ends.into_iter().zip(0..).map(wrap).collect();
        let endpoints = [
            ends[0].open(Rank(1), Transport::Connected).unwrap(),
            ends[1].open(Rank(0), Transport::Connected).unwrap(),
        ];
        ends[1].connect(Rank(0), &endpoints[0], 4096).unwrap();
        ends[0].connect(Rank(1), &endpoints[1], 4096).unwrap();
        Self { rig, ends, ledger, seen: Default::default() }
    }

    /// Rank 0 sends messages 0, 1 and 2, of 600 bytes each.
    fn after_three(effect: Effect, by_wrapper: bool) -> Self {
        let mut pair = Self::new(effect, Step::Eager, by_wrapper);
        for message in 0..3 {
            let bytes = [message as u8; 600];
            pair.ends[0]
                .send(Rank(1), Outgoing::new(&[], &bytes), work(message, Step::Eager))
                .unwrap();
            if message == 0 {
                pair.settle();
            }
        }
        pair.settle();
        assert!(pair.rig.fired().len() == 1 || !pair.ledger.0.lock().unwrap().1.is_empty());
        pair
    }

    /// Runs for 2 s of the wrapper's clock, and until the model has nothing more to do.
    fn settle(&mut self) {
        self.run_for(2000);
    }

    fn run_for(&mut self, millis: u32) {
        for _ in 0..millis {
            self.rig.step();
            self.ledger.0.lock().unwrap().0 += 1_000_000;
            for (end, seen) in self.ends.iter_mut().zip(&mut self.seen) {
                while let Some(event) = end.poll() {
                    match event {
                        Event::Received { frame, .. } => {
                            // SAFETY: it has not been released.
                            seen.frames.push(unsafe { frame.0.as_ref() }[0]);
                            end.release();
                        }
                        Event::Completed { result, .. } => seen.completions.push(result),
                        other => seen.others.push(format!("{other:?}")),
                    }
                }
            }
        }
    }
}

const RETRY_EXC: [Result<(), LinkError>; 3] =
    [Ok(()), Err(LinkError::RetryExceeded), Err(LinkError::Flushed)];

/// Checks what each rank saw of three sends, in the model and under the wrapper.
#[track_caller]
fn both_see(effect: Effect, completions: &[Result<(), LinkError>], frames: &[u8]) {
    for by_wrapper in [false, true] {
        let [sender, receiver] = Pair::after_three(effect, by_wrapper).seen;
        assert_eq!(sender.completions, completions, "{effect}, by the wrapper: {by_wrapper}");
        assert_eq!(receiver.frames, frames, "{effect}, by the wrapper: {by_wrapper}");
    }
}

#[test]
fn retry_exc_flushes_the_rest_and_the_peer_sees_no_error() {
    let effect = Effect::RetryExceeded { delivered: false, both_told: false };
    both_see(effect, &RETRY_EXC, &[0]);
    assert!(Pair::after_three(effect, false).seen[1].others.is_empty());
}

#[test]
fn a_send_that_ends_in_retry_exc_may_have_been_delivered() {
    for by_wrapper in [false, true] {
        let effect = Effect::RetryExceeded { delivered: true, both_told: false };
        let [sender, receiver] = Pair::after_three(effect, by_wrapper).seen;
        assert_eq!(sender.completions, RETRY_EXC);
        assert_eq!(receiver.frames[..2], [0, 1]);
    }
}

#[test]
fn the_wrapper_gets_retry_exc_from_the_device_itself() {
    let pair = Pair::after_three(Effect::RetryExceeded { delivered: true, both_told: false }, true);
    assert_eq!(pair.ledger.0.lock().unwrap().1, [Origin::Device]);
}

#[test]
fn both_ends_can_be_told_of_retry_exc() {
    let pair =
        Pair::after_three(Effect::RetryExceeded { delivered: false, both_told: true }, false);
    assert!(pair.seen[1].others[0].starts_with("Broken"));
}

#[test]
fn one_completion_is_lost_at_either_end() {
    both_see(Effect::LostCompletion, &[Ok(()); 2], &[0, 1, 2]);
    both_see(Effect::LostReceive, &[Ok(()); 3], &[0, 2]);
}

#[test]
fn held_completions_come_in_the_end_or_never() {
    both_see(Effect::LateCompletion { span: Span::seconds(1) }, &[Ok(()); 3], &[0, 1, 2]);
    both_see(Effect::LateCompletion { span: Span::Forever }, &[Ok(())], &[0, 1, 2]);
    both_see(Effect::CreditStarvation { span: Span::seconds(1) }, &[Ok(()); 3], &[0, 1, 2]);
    both_see(Effect::CreditStarvation { span: Span::Forever }, &[Ok(()); 3], &[0]);
}

#[test]
fn the_wrappers_loss_meets_the_post_that_sets_it_off_and_lasts_its_share() {
    let mut pair =
        Pair::new(Effect::Loss { percent: 10, span: Span::seconds(1) }, Step::Eager, true);
    pair.ends[0].send(Rank(1), Outgoing::new(&[], &[1]), work(1, Step::Eager)).unwrap();
    pair.run_for(9);
    assert_eq!(
        (pair.seen[1].frames.len(), pair.ledger.0.lock().unwrap().1[0]),
        (0, Origin::Emulated)
    );
    pair.run_for(9);
    assert_eq!(pair.seen[1].frames, [1]);
}

#[test]
fn a_nic_rides_out_a_short_outage_and_not_a_long_one() {
    both_see(Effect::Outage { span: Span::millis(100) }, &[Ok(()); 3], &[0, 1, 2]);
    both_see(Effect::Outage { span: Span::seconds(1) }, &RETRY_EXC, &[0]);
    both_see(Effect::LargeFramesDropped { above: 512, span: Span::Forever }, &RETRY_EXC, &[0]);
}

#[test]
fn a_dry_pool_ends_in_rnr_retry_exc() {
    let completions = [Ok(()), Err(LinkError::ReceiverNotReady), Err(LinkError::Flushed)];
    both_see(Effect::ReceiverNotReady { span: Span::seconds(1) }, &completions, &[0]);
}

#[test]
fn an_overrun_takes_the_completions_and_comes_as_an_event() {
    both_see(Effect::Overrun, &[Ok(())], &[0]);
    assert!(Pair::after_three(Effect::Overrun, false).seen[0].others[0].starts_with("Reset"));
}

#[test]
fn a_fault_that_hits_nothing_has_not_fired() {
    let mut pair = Pair::new(
        Effect::LargeFramesDropped { above: 512, span: Span::Forever },
        Step::Eager,
        false,
    );
    pair.ends[0].send(Rank(1), Outgoing::new(&[], &[1; 8]), work(1, Step::Eager)).unwrap();
    pair.settle();
    assert_eq!((pair.rig.fired().len(), &pair.seen[1].frames[..]), (0, &[1][..]));
}

#[test]
fn a_write_touches_memory_after_its_post_and_can_tear() {
    let effect = Effect::RetryExceeded { delivered: false, both_told: false };
    let mut pair = Pair::new(effect, Step::Write, false);
    let (mut source, mut target) = ([1u8; 8], [0u8; 8]);
    let local = source.as_mut_ptr();
    // SAFETY: both arrays outlive the last step of the model, and only it writes `target`.
    unsafe {
        let handle = pair.ends[0].register(local, 8, Access::Read).unwrap().handle;
        let remote =
            pair.ends[1].register(target.as_mut_ptr(), 8, Access::ReadWrite).unwrap().remote;
        let transfer = Transfer { direction: Direction::Write, local, handle, remote, len: 8 };
        pair.ends[0].transfer(Rank(1), transfer, work(1, Step::Write)).unwrap();
        local.write(7);
    }
    pair.settle();
    assert_eq!(target, [7, 1, 1, 1, 0, 0, 0, 0]);
}

#[test]
fn the_agenda_keeps_its_order_whether_it_is_short_or_long() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for spread in [3, 50, 100_000] {
        let (mut agenda, mut expected) = (Agenda::default(), BTreeSet::new());
        agenda.add(u64::MAX, 0);
        for number in 0..20_000 {
            // It grows and shrinks by turns.
            if rng.random_ratio(if number / 500 % 2 == 0 { 3 } else { 1 }, 4) {
                let at = rng.random_range(0..spread);
                agenda.add(at, number);
                expected.insert((at, number));
            } else {
                assert_eq!(agenda.next_time(), expected.first().map(|(at, _)| *at));
                assert_eq!(agenda.pop(), expected.pop_first());
            }
        }
    }
}

/// When rank 0, asleep after so many sends into a queue of 8, is first woken, and what it finds.
fn first_wake_up(moderates: bool, sends: u32) -> (u64, Option<Event>) {
    let (hardware, hosts) = (Hardware { send_queue: 8, ..Hardware::default() }, Arc::from([0, 1]));
    let mut mailboxes = vec![Mailbox::default(), Mailbox::default()];
    let [mut sender, mut receiver] = [0, 1].map(|rank| {
        let mailbox = mailboxes[rank as usize].clone();
        SimFabric::new(FabricKind::Verbs, Rank(rank), hardware, Arc::clone(&hosts), mailbox)
    });
    let near = sender.open(Rank(1), Transport::Connected).unwrap();
    let far = receiver.open(Rank(0), Transport::Connected).unwrap();
    sender.connect(Rank(1), &far, 4096).unwrap();
    receiver.connect(Rank(0), &near, 4096).unwrap();
    for message in 0..sends {
        sender.send(Rank(1), Outgoing::new(&[], &[7]), work(message, Step::Eager)).unwrap();
    }
    let timing = Timing { moderates, ..Timing::default() };
    let mut network = Network::new(hardware, None, timing, hosts, Planner::default());
    for rank in [1, 0] {
        let mut commands = Vec::new();
        mailboxes[rank as usize].collect(&mut commands);
        network.apply(Rank(rank), commands);
    }
    while !std::iter::from_fn(|| network.next_woken()).any(|rank| rank == Rank(0)) {
        assert!(network.next_time().is_some(), "the sender is never woken");
        network.step(&mut mailboxes);
    }
    mailboxes[0].deliver(network.notices(Rank(0)).drain(..));
    (network.now(), sender.poll())
}

#[test]
fn a_moderated_completion_wakes_its_rank_later_unless_the_queue_is_full() {
    for (moderates, sends, times) in
        [(false, 1, 1..10_000), (true, 1, 4_000_000..4_010_000), (true, 7, 1..10_000)]
    {
        let (at, event) = first_wake_up(moderates, sends);
        assert!(times.contains(&at), "{moderates}, {sends} sends: at {at}");
        assert!(matches!(event, Some(Event::Completed { id: WorkId(0), result: Ok(()), .. })));
    }
}
