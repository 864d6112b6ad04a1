//! Everything that decides one run, as plain data.

mod answers;
mod choices;
mod describe;
mod draw;
mod file;
mod machine_file;
mod pacing;
pub(crate) mod stored;

pub(crate) use choices::Chooser;
pub use choices::{Decision, Forced, Steering};
pub(crate) use draw::FEW_TRAPS;
pub use file::ScheduleFile;
pub(crate) use file::{read_text, unreadable};
pub use machine_file::{MACHINES, machine};
pub use pacing::Pacing;

use crate::ignore::{self, Rule};
use fabric_sim::{Dice, Hardware, Machine, Timing};
use fabric_trait::Rank;
use fabric_trait::fault::Fault;
use fabric_trait::tuning::Tuning;
use mpi_core::Config;
use mpi_core::report::Check;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A rank polls each of its RDMA rings in turn, and pins 16 KiB for each.
const MOST_RINGS: u32 = 1024;

/// Decides one run. Start from [`Schedule::calm`] or [`Schedule::draw`], and change any field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schedule {
    /// The seed that it was drawn from. It has no effect on the run.
    pub seed: u64,
    /// Faults at places that are known beforehand.
    pub faults: Vec<Fault>,
    /// Choices that MPI leaves open, and that do not go the usual way.
    pub choices: Vec<Forced>,
    /// The host of each rank.
    pub placement: Vec<u32>,
    /// How many ranks the run went on to spawn. Faults and choices number them on from the rest.
    pub spawned: u32,
    /// Hosts have more ranks than cores, which changes how some collectives go.
    pub oversubscribed: bool,
    pub paths: Paths,
    /// Every rank's thresholds and timers. Its rank and size are not used.
    pub config: Config,
    pub hardware: Hardware,
    /// With this, verbs is the real fabric on a modelled card, and `hardware` says little of it.
    pub machine: Option<Machine>,
    /// Whether the machine's time is to be believed. See `fabric_sim::Seat`.
    pub is_timed: bool,
    pub timing: Timing,
    pub pacing: Pacing,
    /// A program may give up polling, so it is only taken to be stalled after this many polls in
    /// a row have found nothing.
    pub polls: u64,
    /// Under the checks, how many of its loads and stores each rank may trap, to look for races.
    pub traps: u32,
    /// Whether those are sought in the buffers of messages too, and not only of one-sided calls.
    pub watches_messages: bool,
    /// Rolls for more faults as the job runs.
    pub dice: Option<Dice>,
    /// Rolls for more choices as the job runs.
    pub steering: Option<Steering>,
    /// The source that each wildcard took. For a run that was recorded in full, also the answers
    /// of tests and of waits for any or some. The simulator's timing repeats them by itself; on a
    /// real fabric or another Keel they are forced.
    pub matches: Vec<Forced>,
    /// The checks that are silenced, and where buffering is assumed.
    pub ignored: Vec<Rule>,
}

/// The fabrics that every rank has. Without shared memory, a host's ranks use the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Paths {
    pub shm: bool,
    pub verbs: bool,
    pub tcp: bool,
}

impl Paths {
    /// As under `--fabric auto` on hosts with RDMA.
    pub const AUTO: Self = Self { shm: true, verbs: true, tcp: true };
    /// As under `--fabric verbs`: there is nothing to fall back to.
    pub const VERBS: Self = Self { shm: true, verbs: true, tcp: false };
    /// As under `--fabric tcp`.
    pub const TCP: Self = Self { shm: false, verbs: false, tcp: true };
}

impl Schedule {
    /// The most ranks. Each takes two of the 65,530 mappings that Linux allows a process.
    pub const MOST_RANKS: u32 = 30_000;

    /// One rank on each host, production's thresholds, even timing and no faults. The costly
    /// checks are on.
    pub fn calm(ranks: u32) -> Self {
        Self {
            seed: 0,
            faults: Vec::new(),
            choices: Vec::new(),
            placement: (0..ranks).collect(),
            spawned: 0,
            oversubscribed: false,
            paths: Paths::AUTO,
            config: Config { checks: true, ..Config::default() },
            hardware: Hardware::default(),
            machine: None,
            is_timed: false,
            timing: Timing::default(),
            pacing: Pacing::default(),
            polls: 1_000_000,
            traps: draw::MANY_TRAPS,
            watches_messages: true,
            dice: None,
            steering: None,
            matches: Vec::new(),
            ignored: Vec::new(),
        }
    }

    /// Ranks that fill `hosts` of `machine` in order, as in production and with no faults.
    pub fn timed(machine: &Machine, hosts: u32, ranks: u32) -> Self {
        let each = ranks.div_ceil(hosts.max(1));
        Self {
            placement: (0..ranks).map(|rank| rank / each).collect(),
            // The tuning of no processor in particular, so that every host models the same.
            config: Config { copy_threshold: Tuning::GENERIC.cma_from, ..Config::default() },
            hardware: machine.hardware(),
            machine: Some(machine.clone()),
            is_timed: true,
            ..Self::calm(0)
        }
    }

    /// Moves the job to `machine`. What the seed has drawn for the fabric's own ways stays.
    pub fn put_on(&mut self, machine: Machine) {
        let Hardware { connections, slow_to_fail, transfer_pieces, .. } = self.hardware;
        self.hardware =
            Hardware { connections, slow_to_fail, transfer_pieces, ..machine.hardware() };
        (self.paths.verbs, self.machine) = (true, Some(machine));
    }

    /// The calm schedule for the same job, on the same machine if there is one.
    pub(crate) fn calmed(&self) -> Self {
        match &self.machine {
            Some(machine) => {
                Self { placement: self.placement.clone(), ..Self::timed(machine, 1, 1) }
            }
            None => Self::calm(self.ranks()),
        }
    }

    pub fn ranks(&self) -> u32 {
        self.placement.len() as u32
    }

    pub fn config_of(&self, rank: Rank) -> Config {
        Config { rank, size: self.ranks(), ..self.config.clone() }
    }

    /// Makes choices of the matches that are `wanted`, so that they no longer rest on timing.
    pub(crate) fn force_matches(&mut self, wanted: impl Fn(Decision) -> bool) {
        let matches = self.matches.iter().filter(|it| wanted(it.choice));
        let forced: FxHashSet<_> = matches.clone().collect();
        self.choices.retain(|choice| !forced.contains(choice));
        self.choices.extend(matches);
    }

    /// Whether any choice may be forced. Every rank must agree on it, or their collectives differ.
    pub(crate) fn steers(&self) -> bool {
        self.config.checks
            || self.steering.is_some()
            || !self.choices.is_empty()
            || ignore::mentions(&self.ignored, Check::Buffering)
    }

    /// Names the first value that no run could have.
    pub fn check(&self) -> Result<(), String> {
        let (ranks, config) = (self.ranks(), &self.config);
        if !(1..=Self::MOST_RANKS).contains(&ranks) {
            return Err(format!("a job has 1 to {} ranks, not {ranks}", Self::MOST_RANKS));
        }
        if let Some(host) = self.placement.iter().find(|&&host| host >= Self::MOST_RANKS) {
            return Err(format!("hosts are numbered below {}, not {host}", Self::MOST_RANKS));
        }
        // A fault with no place of its own is there from the start.
        let all = ranks.saturating_add(self.spawned);
        let faulted = self.faults.iter().flat_map(|fault| {
            [fault.from, fault.to].map(|rank| (rank, if fault.at.is_some() { all } else { ranks }))
        });
        let forced = self.choices.iter().chain(&self.matches).map(|forced| (forced.rank, all));
        if let Some((rank, ranks)) = faulted.chain(forced).find(|(rank, end)| rank.0 >= *end) {
            return Err(format!("a fault or choice names rank {rank}, in a job of {ranks}"));
        }
        let timers = [
            ("ack_delay", config.ack_delay),
            ("nudge_after", config.nudge_after),
            ("silence", config.silence),
            ("probe_timeout", config.probe_timeout),
            ("control_retry", config.control_retry),
            ("max_backoff", config.max_backoff),
            ("return_interval", config.return_interval),
            ("path_deadline", config.path_deadline),
            ("stall_warning", config.stall_warning),
        ];
        let allowed = Duration::from_micros(1)..=Duration::from_secs(86_400);
        if let Some((name, time)) = timers.iter().find(|(_, time)| !allowed.contains(time)) {
            return Err(format!("{name} is {time:?}, and must be from a microsecond to a day"));
        }
        if config.rings > MOST_RINGS {
            return Err(format!("rings is {}, and must be from 0 to {MOST_RINGS}", config.rings));
        }
        if config.relay_radix < 2 {
            return Err(format!("relay_radix is {}, and must be 2 or more", config.relay_radix));
        }
        if self.machine.is_some() && !cfg!(feature = "verbs") {
            return Err(
                "a modelled card needs a Keel that was built with its `verbs` feature".into()
            );
        }
        self.machine.iter().try_for_each(Machine::check).and(self.hardware.check())
    }
}
