//! From one seed to a whole schedule.

use super::{Pacing, Paths, Schedule, Steering};
use fabric_sim::{Dice, Hardware, Timing, pick};
use fabric_trait::fault::FaultList;
use mpi_core::{Config, RingUse};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::time::Duration;

const MOST_ON_A_HOST: u32 = 64;
/// A trap takes as long as some tens of calls, so few seeds get many, or watch messages at all.
pub(super) const MANY_TRAPS: u32 = 8192;
pub(crate) const FEW_TRAPS: u32 = 512;
const SEEDS_PER_MANY_TRAPS: u64 = 8;
const SEEDS_PER_WATCH_OF_MESSAGES: u64 = 128;
/// So that a short search has more than one.
const EARLY_WATCHES: [u64; 2] = [8, 64];

impl Schedule {
    /// Lets `seed` decide everything, and switch on some of `faults`.
    pub fn draw(seed: u64, ranks: u32, faults: &FaultList) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        // The rest have no observer, as in production.
        let checks = rng.random_ratio(3, 4);
        let steering = Steering::draw(rng);
        let mut schedule = Self {
            seed,
            placement: placement(rng, ranks),
            paths: paths(rng),
            config: config(rng, checks),
            hardware: Hardware::draw(rng),
            timing: Timing::draw(rng),
            pacing: Pacing::draw(rng),
            steering: checks.then_some(steering),
            dice: Dice::draw(rng, faults),
            oversubscribed: rng.random(),
            traps: if seed.is_multiple_of(SEEDS_PER_MANY_TRAPS) { MANY_TRAPS } else { FEW_TRAPS },
            watches_messages: seed.is_multiple_of(SEEDS_PER_WATCH_OF_MESSAGES)
                || EARLY_WATCHES.contains(&seed),
            ..Self::calm(0)
        };
        let config = &mut schedule.config;
        config.envelope_budget = often(rng, config.envelope_budget, &[0, 2, 16]);
        config.segment_size = often(rng, config.segment_size, &[4096, 30_000]);
        config.stripe_threshold = often(rng, config.stripe_threshold, &[8192]);
        config.rdma_rings = pick(rng, &[RingUse::WhereSafe, RingUse::Always, RingUse::Always]);
        config.rings = often(rng, config.rings as usize, &[1, 2]) as u32;
        config.ring_after = pick(rng, &[1, 4, 16, 32, 32, 32]);
        schedule.hardware = schedule.hardware.with_abilities(rng, schedule.dice.is_some());
        schedule.hardware = schedule.hardware.with_bounds(rng);
        schedule.config.promote_after = pick(rng, &[1, 1, 4, 128]);
        schedule.config.idle_after = Duration::from_micros(pick(rng, &[0, 0, 2_000, 1_000_000]));
        schedule.config.relay_radix = pick(rng, &[2, 16, 16]);
        schedule.config.recall_after = pick(rng, &[1, 2, 2, 8]);
        let odd_writes = pick(rng, &[0, 5, 50]);
        if let (Some(steering), [_, ..]) = (&mut schedule.steering, faults.kinds()) {
            steering.odd_writes = odd_writes;
        }
        schedule.config.lost_contentions = [0, 2, 0, 3, 7][seed as usize % 5];
        schedule
    }

    /// Lets some writes to files fail too, as on a full disk. The seed decides how many.
    pub fn fail_writes(&mut self) {
        let usual = Steering { key: self.seed as u32, ..Steering::default() };
        self.steering.get_or_insert(usual).failed_writes = [50, 10, 1][self.seed as usize % 3];
    }

    /// Lets `seed` decide the timing, the choices and some of `faults`, on the same machine with
    /// the same settings.
    pub fn varied(&self, seed: u64, faults: &FaultList) -> Self {
        let Self {
            timing, pacing, dice, steering, config, hardware, traps, watches_messages, ..
        } = Self::draw(seed, 1, faults);
        let Hardware { slow_to_fail, transfer_pieces, .. } = hardware;
        Self {
            seed,
            config: Config { checks: config.checks, ..self.config.clone() },
            hardware: Hardware { slow_to_fail, transfer_pieces, ..self.hardware },
            is_timed: false,
            timing,
            pacing,
            dice,
            traps,
            watches_messages,
            steering,
            ..self.clone()
        }
    }
}

fn placement(rng: &mut impl Rng, ranks: u32) -> Vec<u32> {
    // Most faults need a network, so one host is rare.
    let most = if rng.random_ratio(1, 8) { ranks } else { ranks.div_ceil(2) };
    let least = if most == ranks { most } else { 1 };
    let on_a_host = rng.random_range(least..=most).clamp(1, MOST_ON_A_HOST);
    let (hosts, in_blocks) = (ranks.div_ceil(on_a_host), rng.random_ratio(2, 3));
    (0..ranks).map(|rank| if in_blocks { rank / on_a_host } else { rank % hosts }).collect()
}

fn paths(rng: &mut impl Rng) -> Paths {
    let shm = rng.random_ratio(7, 8);
    match rng.random_range(0..10) {
        0 => Paths { shm, ..Paths::TCP },
        1..5 => Paths { shm, ..Paths::VERBS },
        _ => Paths { shm, ..Paths::AUTO },
    }
}

fn often(rng: &mut impl Rng, usual: usize, others: &[usize]) -> usize {
    if rng.random() { usual } else { pick(rng, others) }
}

fn config(rng: &mut impl Rng, checks: bool) -> Config {
    let usual = Config::default();
    let mut often = |usual, others: &[usize]| often(rng, usual, others);
    Config {
        eager_limit: often(usual.eager_limit, &[0, 64, 1024, 4096]),
        read_threshold: often(usual.read_threshold, &[1, 256, 1 << 16]),
        copy_threshold: often(usual.copy_threshold, &[1, 256, 4096]),
        split_threshold: often(usual.split_threshold, &[2, 1024, 1 << 20]),
        transfer_chunk: often(usual.transfer_chunk, &[4096, 30_000, 1 << 16, 1 << 18]),
        unexpected_budget: often(usual.unexpected_budget, &[0, 256, 8192, 1 << 20]),
        send_budget: often(usual.send_budget, &[0, 256, 8192, 1 << 20]),
        window: often(usual.window as usize, &[1, 2, 4, 16]) as u32,
        first_sequence: near_wrap(rng, 64),
        first_epoch: near_wrap(rng, 4) as u16,
        checks,
        ..usual
    }
}

/// A counter's first value, which is often a few short of wrapping, with a sign or without.
fn near_wrap(rng: &mut impl Rng, within: u32) -> u32 {
    let short = rng.random_range(1..=within);
    pick(rng, &[0, short.wrapping_neg(), short.wrapping_neg(), (1 << 31) - short])
}
