//! A saved schedule on real fabrics: the same faults at the same logical places, the same
//! thresholds and the same choices. The timing is the machine's own.
//!
//! `keel replay` puts [`variables`] in each rank's environment. Ranks send [`Mark`]s back through
//! the launcher as things happen, and [`judge`] holds those against the schedule.

mod host;
mod marks;
mod witness;

pub use marks::{Judgement, Mark, judge};

use crate::Schedule;
use crate::recording::Saved;
use fabric_trait::fault::Faulty;
use fabric_trait::{Fabric, FabricKind};
use host::FaultyHost;
use mpi_core::report::{Report, Verdict};
use mpi_runtime::{Backend, Parts, Process, ThreadLevel};
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::Arc;
use witness::{Forcer, Monitor};

const FABRIC: &str = "KEEL_INTERNAL_REPLAY_FABRIC";
/// The schedule as JSON, or else the path of its file.
const SCHEDULE: &str = "KEEL_INTERNAL_REPLAY";
/// Linux allows a variable 128 KiB.
const LONGEST_VARIABLE: usize = 100_000;

/// What makes a rank follow `schedule`, which was read from `path`. Only for a very long one must
/// the other hosts be able to read that file.
pub fn variables(
    schedule: &Schedule,
    path: &Path,
    fabric: FabricKind,
) -> [(&'static str, String); 4] {
    let json = serde_json::to_string(schedule).ok().filter(|json| json.len() <= LONGEST_VARIABLE);
    let path = std::path::absolute(path).unwrap_or(path.into()).to_string_lossy().into_owned();
    let may_fall_back = fabric == FabricKind::Verbs && schedule.paths.verbs && schedule.paths.tcp;
    [
        (SCHEDULE, json.unwrap_or(path)),
        (FABRIC, fabric.to_string()),
        // So that a probe can meet the device's own RETRY_EXC before its time is up.
        ("KEEL_ACK_TIMEOUT", std::env::var("KEEL_ACK_TIMEOUT").unwrap_or("16".into())),
        ("KEEL_FABRIC", if may_fall_back { "auto".into() } else { fabric.to_string() }),
    ]
}

/// The host of each rank, numbered in order of appearance. Several may share a real host, and
/// their ranks then use the network between them all the same.
pub fn hosts(schedule: &Schedule, fabric: FabricKind) -> Vec<u32> {
    let mut numbers = FxHashMap::default();
    let is_one_host = schedule.placement.iter().all(|&host| host == schedule.placement[0]);
    let number = |(rank, &host): (u32, &u32)| {
        let next = numbers.len() as u32;
        match fabric {
            FabricKind::Shm => 0,
            // A real job on one host would open no NIC.
            FabricKind::Verbs if is_one_host && !schedule.paths.shm => rank,
            _ => *numbers.entry(host).or_insert(next),
        }
    };
    (0..).zip(&schedule.placement).map(number).collect()
}

/// Starts this rank under its schedule, if it was launched by `keel replay`.
pub(crate) fn start(level: ThreadLevel) -> Option<Result<Arc<Process>, Report>> {
    let fabric = serde_json::from_value(std::env::var(FABRIC).ok()?.into()).ok()?;
    let text = std::env::var(SCHEDULE).ok()?;
    let read =
        serde_json::from_str(&text).or_else(|_| Ok(Saved::read(&text)?.file().schedule.clone()));
    Some(match read {
        Ok(schedule) => follow(level, &schedule, fabric),
        Err(report) => Process::start_with(level, None, |_| Err(report)),
    })
}

fn follow(
    level: ThreadLevel,
    schedule: &Schedule,
    fabric: FabricKind,
) -> Result<Arc<Process>, Report> {
    let (hosts, mut kept) = (hosts(schedule, fabric), None);
    let process = Process::start_with(level, Some(&hosts), |Parts { config, fabrics, host }| {
        let kind = |backend: &Backend| backend.profile().kind;
        if hosts.iter().any(|&host| host > 0) && !fabrics.iter().any(|it| kind(it) == fabric) {
            let summary = format!("{} has no {fabric} fabric to replay on", host.name());
            return Err(Report::new(Verdict::Misconfigured, summary)
                .advice("`keel doctor` checks the host, and `--fabric tcp` needs no card."));
        }
        let config = schedule.config_of(config.rank);
        let monitor = kept.insert(Monitor::new(host, &config, &schedule.faults));
        let is_used = |it: &Backend| {
            kind(it) != FabricKind::Shm || fabric == FabricKind::Shm || schedule.paths.shm
        };
        let wrap = |backend: Backend| {
            // The fabric that was asked for stands in for the NIC too.
            let (own, witness) = (kind(&backend), Box::new(monitor.clone()));
            let imitated =
                if own == fabric && own == FabricKind::Tcp { FabricKind::Verbs } else { own };
            let faulty = Faulty::new(backend, config.rank, schedule.faults.clone(), witness)
                .only(|fault| fault.can_hit(own) || fault.can_hit(imitated))
                .limited_to(schedule.hardware.profile(own))
                .retrying_every(schedule.hardware.retry_timeout_micros);
            Backend::Boxed(Box::new(faulty.started()))
        };
        // Behind the network, shared memory serves only windows. A spare port would evade the faults.
        let firsts = fabrics.into_iter().filter(|it| it.profile().port == 0);
        let (used, unused): (Vec<_>, Vec<_>) = firsts.partition(is_used);
        let fabrics = used.into_iter().map(wrap).chain(unused).collect();
        Ok(Parts { config, fabrics, host: Box::new(FaultyHost(monitor.clone())) })
    })?;
    let forcer = Forcer::new(schedule, process.rank(), kept.expect("the parts were adjusted"));
    let mut call = process.enter("MPI_Init");
    call.peers.set_oversubscribed(schedule.oversubscribed);
    call.p2p.set_schedule(Box::new(forcer));
    drop(call);
    Ok(process)
}
