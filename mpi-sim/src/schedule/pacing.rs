//! Who runs next, and how long ranks compute between calls.

use fabric_sim::{mix, pick};
use fabric_trait::Rank;
use rand::Rng;
use serde::{Deserialize, Serialize};

const WIDEST_SPREAD: u8 = 8;
/// With rarer demotions a rank could be kept from running until its peers took it for dead.
const RAREST_DEMOTION: u32 = 256;
const LONGEST_HORIZON_MICROS: u32 = 1000;

/// The default is calm: ranks are equally fast and run in the order in which they became ready.
///
/// Otherwise, as in probabilistic concurrency testing, each rank has a priority, the highest that
/// is ready runs, and now and then the running rank drops below all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pacing {
    pub key: u32,
    /// One rank may be up to 2 to this power slower than another.
    pub speed_spread: u8,
    /// One call in this many ends the rank's turn. With 0, none does.
    pub yields: u32,
    /// After one of those in this many the rank computes, for up to two seconds.
    pub computes: u32,
    /// One turn in this many drops the rank's priority. With 0, every turn does.
    pub demotions: u32,
    /// Whatever is due within this time happens before the next rank is picked, so that a rank of
    /// low priority waits while those above it exchange messages.
    pub horizon_micros: u32,
    /// How much later than after 1 ms the progress thread runs for a rank that computes.
    pub progress_micros: u32,
}

impl Pacing {
    pub(super) fn draw(rng: &mut impl Rng) -> Self {
        Self {
            key: rng.random(),
            speed_spread: rng.random_range(0..=WIDEST_SPREAD),
            yields: pick(rng, &[1, 3, 8, 16, 64]),
            computes: pick(rng, &[0, 2, 8, 32]),
            demotions: pick(rng, &[4, 16, 64, RAREST_DEMOTION]),
            horizon_micros: pick(rng, &[0, 0, 5, 100, LONGEST_HORIZON_MICROS]),
            progress_micros: pick(rng, &[0, 7_000, 31_000]),
        }
    }

    #[inline]
    fn roll(&self, purpose: u64, rank: Rank, number: u64) -> u64 {
        mix(self.key.into(), [purpose << 32 | rank.0 as u64, number])
    }

    /// What an MPI call costs `rank`, if it costs the fastest `least`.
    pub(crate) fn call_cost(&self, rank: Rank, least: u64) -> u64 {
        least << (self.roll(0, rank, 0) % (self.speed_spread.min(WIDEST_SPREAD) as u64 + 1))
    }

    /// How long the rank is away before its call `number`, if it gives up its turn there.
    pub(crate) fn absence(&self, rank: Rank, number: u64) -> Option<u64> {
        let roll = self.roll(1, rank, number);
        let hits = |bits: u64, odds: u32| (bits & 0xf_ffff).checked_rem(odds.into()) == Some(0);
        // The lesser of two rolls, since long absences are many turns of work to simulate.
        let scale = ((roll >> 40) % 21).min((roll >> 52) % 21);
        let time = if hits(roll >> 20, self.computes) { 2000 << scale } else { 0 };
        hits(roll, self.yields).then_some(time)
    }

    /// Every first priority is above every one that a demotion gives.
    pub(crate) fn first_priority(&self, rank: Rank) -> i64 {
        if self.demotions == 0 { 0 } else { (self.roll(2, rank, 0) >> 1) as i64 }
    }

    #[inline]
    pub(crate) fn demotes(&self, rank: Rank, turn: u64) -> bool {
        let (roll, one_in) = (self.roll(3, rank, turn), self.demotions.clamp(1, RAREST_DEMOTION));
        // Seeds draw powers of two, which need no division.
        if one_in.is_power_of_two() {
            roll.trailing_zeros() >= one_in.ilog2()
        } else {
            roll.is_multiple_of(one_in.into())
        }
    }

    /// Which of a rank's `threads` runs first in a turn that starts at `now`.
    pub(crate) fn first_thread(&self, rank: Rank, now: u64, threads: usize) -> usize {
        if self.yields == 0 { 0 } else { (self.roll(4, rank, now) % threads as u64) as usize }
    }

    #[inline]
    pub(crate) fn horizon(&self) -> u64 {
        self.horizon_micros.min(LONGEST_HORIZON_MICROS) as u64 * 1000
    }

    #[inline]
    pub(crate) fn progress_delay(&self) -> u64 {
        (1000 + self.progress_micros as u64) * 1000
    }
}
