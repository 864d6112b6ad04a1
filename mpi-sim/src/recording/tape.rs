//! A rank's side of a recording.

use super::area::{self, Area, BLOCK, RING, VARIABLE};
use super::stored::{Breakage, Conditions, Note};
use crate::schedule::stored::Stores;
use fabric_trait::{Fabric, FabricKind, LinkError, Rank};
use mpi_core::report::Report;
use mpi_core::{Cause, Mishap, Recorder, Tape};
use mpi_runtime::{Engine, Process};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

const PAUSE: Duration = Duration::from_micros(500);
/// A minute's worth. They are counted, so that a job that is suspended loses nothing.
const MOST_PAUSES: u32 = 120_000;

struct Ring {
    area: &'static Area,
    /// How many words it has been given, in all.
    given: u64,
    /// Takes the words once the agent has failed to.
    bin: Option<&'static [AtomicU64]>,
}

/// Starts to record, if `mpiexec` has asked this rank to.
pub(crate) fn attach(process: &Process) {
    let variable = |name| std::env::var(name).ok();
    let (Some(address), Some(place)) = (variable(VARIABLE), variable("MPI_LOCALRANKID")) else {
        return;
    };
    match area::open(&address, place.parse().unwrap_or(usize::MAX)) {
        Ok(area) => record_in(area, &mut process.enter("MPI_Init")),
        Err(error) => {
            let summary = format!("rank {} is not recorded: {error}", process.rank());
            process.host().report(&Report::warning(summary));
        }
    }
}

pub(super) fn record_in(area: &'static Area, engine: &mut Engine) {
    // A program that a rank starts has the rank's variables too.
    let rank = u64::from(engine.p2p.config().rank.0) + 1;
    if area.offered_to.compare_exchange(rank, 0, Relaxed, Relaxed).is_ok() {
        let ring = Ring { area, given: 0, bin: None };
        ring.add(&Note::Started(conditions(engine)));
        engine.p2p.set_recorder(Recorder::new(Box::new(ring), &area.misses));
    }
}

fn conditions(engine: &Engine) -> Conditions {
    let config = engine.p2p.config();
    let profiles = engine.p2p.fabrics().iter().map(Fabric::profile).enumerate();
    // Behind the network, shared memory serves only windows.
    let used = profiles.filter(|(at, it)| *at == 0 || it.kind != FabricKind::Shm);
    Conditions {
        frame_sizes: used.map(|(_, it)| (it.kind, it.frame_size)).collect(),
        oversubscribed: engine.peers.is_oversubscribed(),
        eager_limit: config.eager_limit,
        copy_threshold: config.copy_threshold,
        split_threshold: config.split_threshold,
        unexpected_budget: config.unexpected_budget,
        envelope_budget: config.envelope_budget,
        send_budget: config.send_budget,
    }
}

impl Ring {
    fn add(&self, note: &Note) {
        serde_json::to_string(note).into_iter().for_each(|line| _ = self.area.add_note(&line));
    }

    fn wait_for_room(&self) -> bool {
        let has_room = || self.given + BLOCK as u64 <= self.area.taken.load(Acquire) + RING as u64;
        (0..MOST_PAUSES).any(|_| {
            has_room() || {
                std::thread::sleep(PAUSE);
                false
            }
        })
    }
}

impl Tape for Ring {
    fn more_room(&mut self) -> &'static [AtomicU64] {
        if self.bin.is_none() && !self.wait_for_room() {
            self.area.is_cut.store(1, Relaxed);
            self.bin = Some(Vec::from_iter((0..BLOCK).map(|_| AtomicU64::new(0))).leak());
        }
        let start = self.given as usize % RING;
        self.given += BLOCK as u64;
        self.bin.unwrap_or(&self.area.ring[start..][..BLOCK])
    }

    fn note(&mut self, peer: Rank, fabric: FabricKind, mishap: Mishap) {
        if peer.is_of_other_job() {
            return;
        }
        let peer = peer.0;
        self.add(&match mishap {
            Mishap::LinkLost { cause, epoch, unanswered } => {
                let (cause, unanswered) = (breakage(cause), Stores::store(&unanswered));
                Note::LinkLost { peer, fabric, epoch, cause, unanswered }
            }
            Mishap::Recovered(micros) => Note::Recovered { peer, micros },
            Mishap::Abandoned => Note::Abandoned { peer },
            Mishap::Returned => Note::Returned { peer },
            Mishap::SmallMtu(passes) => Note::SmallMtu { peer, passes },
        });
    }
}

fn breakage(cause: Cause) -> Breakage {
    match cause {
        Cause::Error(LinkError::RetryExceeded) | Cause::Silence => Breakage::Silence,
        Cause::Error(LinkError::ReceiverNotReady) => Breakage::ReceiverNotReady,
        Cause::Error(LinkError::Overrun) => Breakage::Overrun,
        Cause::LostCompletion => Breakage::LostCompletion,
        _ => Breakage::Other,
    }
}
