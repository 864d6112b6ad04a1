use super::*;
use fabric_trait::Transport;
use rand::{Rng, SeedableRng};

/// Ranks 0 and 1 of so many on a host, with a link from the first to the second.
fn linked_among(ranks: u32) -> [Shm; 2] {
    let ranks: Vec<_> = (0..ranks).map(Rank).collect();
    let [mut sender, receiver] = [0, 1].map(|me| Shm::create(&ranks, Rank(me)).unwrap());
    sender.introduce(Rank(1), receiver.address());
    sender.open(Rank(1), Transport::Connected).unwrap();
    [sender, receiver]
}

fn numbered(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((number + at) % 251) as u8).collect()
}

/// Checks and releases the next frame, and returns its address.
fn take_frame(end: &mut Shm, expected: &[u8]) -> usize {
    let Some(Event::Received { frame, .. }) = end.poll() else { panic!("no frame") };
    // SAFETY: it is not yet released.
    assert!(unsafe { frame.0.as_ref() } == expected, "{} bytes", expected.len());
    end.release();
    frame.0.addr().get()
}

/// Their use depends on the cores, so the contract's suite may never reach them.
#[test]
fn non_temporal_frames_arrive_whole_at_any_length_and_across_the_rings_end() {
    let [mut sender, mut receiver] = linked_among(2);
    let bytes = numbered(0, FRAME_SIZE);
    for len in (SHORTEST_NON_TEMPORAL + LINE..=FRAME_SIZE).rev().step_by(61) {
        let frame = &bytes[FRAME_SIZE - len..];
        let (head, payload) = frame.split_at(len % LINE);
        sender.post_non_temporal(Rank(1), head, payload).unwrap();
        sender.post_non_temporal(Rank(1), &[], frame).unwrap();
        for _ in 0..2 {
            take_frame(&mut receiver, frame);
        }
    }
}

#[test]
fn a_sender_that_never_stops_starves_no_other() {
    let ranks = [0, 1, 2].map(Rank);
    let [mut receiver, mut busy, mut other] = ranks.map(|me| Shm::create(&ranks, me).unwrap());
    for (sender, frames) in [(&mut busy, 3 * LONGEST_RUN), (&mut other, 2)] {
        sender.introduce(Rank(0), receiver.address());
        sender.open(Rank(0), Transport::Connected).unwrap();
        (0..frames).for_each(|_| sender.post_in_ring(Rank(0), 1, 1, true, |_| ()).unwrap());
    }
    let mut senders = std::iter::from_fn(|| {
        let Event::Received { peer, .. } = receiver.poll()? else { panic!() };
        receiver.release();
        Some(peer)
    });
    assert!(senders.position(|peer| peer == Rank(2)).unwrap() <= LONGEST_RUN as usize + 1);
}

#[test]
fn a_rank_that_has_a_completion_at_every_poll_still_gets_its_frames() {
    let [mut sender, mut receiver] = linked_among(2);
    sender.post_in_ring(Rank(1), 1, 1, true, |_| ()).unwrap();
    let are_frames = [0, 1, 2].map(|id| {
        receiver.completions.push_back((Rank(0), WorkId(id), Ok(())));
        let is_frame = matches!(receiver.poll().unwrap(), Event::Received { .. });
        if is_frame {
            receiver.release();
        }
        is_frame
    });
    assert_eq!(are_frames, [false, true, false]);
}

#[test]
fn a_receiver_that_overwrites_never_keeps_the_room_for_a_frame() {
    // So many ranks have the smallest rings.
    let [mut sender, mut receiver] = linked_among(256);
    sender.tuning.overwrite_from = 0;
    let bytes: Vec<u8> = (0..FRAME_SIZE).map(|at| (at % 251) as u8 + 1).collect();
    for len in (0..=FRAME_SIZE).rev().step_by(61).flat_map(|len| [len, len % 100]) {
        let fill = |room: &mut [u8]| room.copy_from_slice(&bytes[..len]);
        sender.post_in_ring(Rank(1), len, len, true, fill).unwrap();
        take_frame(&mut receiver, &bytes[..len]);
    }
}

/// Ranks 0 and 1, with or without block pools whatever the processor.
fn introduced(ranks: u32, have_blocks: [bool; 2]) -> [Shm; 2] {
    let ranks: Vec<_> = (0..ranks).map(Rank).collect();
    let tuning = |me: u32| Tuning {
        scatter_cells: true,
        block_pool: have_blocks[me as usize],
        ..Tuning::GENERIC
    };
    let mut ends = [0, 1].map(|me| Shm::with_tuning(&ranks, Rank(me), tuning(me)).unwrap());
    for (me, peer) in [(0, 1), (1, 0)] {
        let address = ends[peer].address();
        ends[me].introduce(Rank(peer as u32), address);
    }
    ends
}

/// Checks the next frame, and returns whose segment it lay in, and where.
fn receive(ends: &mut [Shm; 2], me: usize, expected: &[u8]) -> (usize, usize) {
    let address = take_frame(&mut ends[me], expected);
    let offset_in =
        |segment: &Segment| address.wrapping_sub(std::ptr::from_ref(segment.header()).addr());
    let own = offset_in(&ends[me].segment);
    match ends[me].outlets.get(Rank(1 - me as u32)).map(|it| offset_in(&it.segment)) {
        Some(peers) if peers < own => (1 - me, peers),
        _ => (me, own),
    }
}

#[test]
fn an_answer_goes_back_in_its_questions_lines_if_the_higher_rank_has_blocks() {
    let pairs = [[true, true], [false, true], [true, false], [false, false]];
    for (have_blocks, first) in pairs.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let mut ends = introduced(2, have_blocks);
        let places = [0, 1, 2, 3, 4].map(|number| {
            let (from, to) = ((first + number) % 2, (first + number + 1) % 2);
            // One rank opens its link before it has heard from the other, and one after.
            ends[from].open(Rank(to as u32), Transport::Connected).unwrap();
            let frame = numbered(number, 5000);
            ends[from].post_long(Rank(to as u32), &[], &frame).unwrap();
            receive(&mut ends, to, &frame)
        });
        assert_ne!(places[0], places[1]);
        assert_eq!(places[1..] == [places[1]; 4], have_blocks[1], "{have_blocks:?}, from {first}");
    }
}

#[test]
fn frames_stay_whole_and_in_order_as_blocks_change_owners_and_run_out() {
    for ranks in [2, 256] {
        let (mut ends, mut flying) =
            (introduced(ranks, [true; 2]), [VecDeque::new(), VecDeque::new()]);
        for (end, peer) in ends.iter_mut().zip([1, 0]) {
            end.open(Rank(peer), Transport::Connected).unwrap();
        }
        let (mut rng, mut abroad, mut refused) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), 0, 0);
        let mut below = |bound: usize| rng.random_range(0..bound);
        for number in 0..1500 {
            let (me, sends, count) = (below(2), below(2) == 0, 1 << below(6));
            let len = [8, 100, 200, 5000, FRAME_SIZE][below(5)] - below(9);
            for frame in (0..count).map(|at| numbered(number + at, len)) {
                if !sends {
                    let Some(expected): Option<Vec<u8>> = flying[me].pop_front() else { break };
                    abroad += usize::from(receive(&mut ends, me, &expected).0 != me);
                    continue;
                }
                match ends[me].post_long(Rank(1 - me as u32), &[], &frame) {
                    Ok(()) => flying[1 - me].push_back(frame),
                    Err(Full) => refused += 1,
                }
            }
        }
        assert!(abroad > 50 && refused > 50, "{abroad} in the peer's segment, {refused} refused");
    }
}
