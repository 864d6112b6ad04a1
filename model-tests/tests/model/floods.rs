//! Floods finish, with work that grows with the messages and with the memory that the manual states.

use crate::heap::peak;
use crate::outcomes::{run, total};
use model_tests::scenarios::floods;

/// What an unexpected small message may cost, with the room that its queue keeps in hand.
const BYTES_PER_MESSAGE: usize = 256;

#[test]
fn a_million_unexpected_messages_take_linear_work_and_memory() {
    let [few, many] = [10_000, 1_000_000].map(|count| {
        let (outcome, bytes) = peak(|| run(&floods::unexpected(count)));
        assert!(bytes <= count as usize * BYTES_PER_MESSAGE + (1 << 20), "{bytes} for {count}");
        outcome
    });
    let posts = |outcome| total(outcome, |it| it.frames_posted + it.updates_posted);
    assert!(posts(&many) <= 101 * posts(&few), "{} and {}", posts(&few), posts(&many));
    assert!(many.elapsed <= 101 * few.elapsed, "{:?} and {:?}", few.elapsed, many.elapsed);
}

#[test]
fn a_slow_receiver_throttles_its_senders_and_memory_stops_growing() {
    let [few, many] = [500, 2000].map(|count| {
        let (outcome, bytes) = peak(|| run(&floods::slow_receiver(count)));
        assert!(outcome.counters[0].throttles > 0);
        bytes
    });
    assert!(many < few + few / 10, "{few} and {many}");
    // Each rank's budget, and for each sender a window of frames that were on their way.
    let stated = 8 * floods::BUDGET + 7 * 2 * 64 * floods::PIECE;
    assert!(many < stated + (2 << 20), "{many}");
}
