//! What the job and a rank tell each other at the start and the end of a turn. Times are long
//! numbers, so between processes they have a fixed width.

use crate::races::Act;
use crate::{Decision, Entry, Record, Schedule};
use fabric_sim::{Command, Machine, Notice, Phase, Placement};
use fabric_trait::Rank;
use mpi_core::diagnosis::Snapshot;
use mpi_core::report::Report;
use mpi_core::{Cause, ControlMessage, Counters};
use mpi_runtime::{Inbound, Service};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

pub(crate) const NEVER: u64 = u64::MAX;
const FEW_CHOICES: usize = 4096;

/// What all ranks of a run share.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub schedule: Schedule,
    pub record: Record,
    pub placement: Placement,
    /// The job that was launched.
    pub first: Arc<World>,
    /// The schedule with no choices, if it has many.
    #[serde(skip)]
    bare: Option<Schedule>,
}

impl Setup {
    pub fn new(schedule: &Schedule, record: Record) -> Self {
        let placement: Placement = schedule.placement.as_slice().into();
        let first = Arc::new(World::new(0, 0, placement.clone()));
        let bare = (schedule.choices.len() + schedule.matches.len() > FEW_CHOICES).then(|| {
            let steering = schedule.steers().then(|| schedule.steering.unwrap_or_default());
            Schedule { choices: Vec::new(), matches: Vec::new(), steering, ..schedule.clone() }
        });
        Self { placement, first, schedule: schedule.clone(), record, bare }
    }

    /// What is sent to a rank's process, which needs no other rank's choices.
    pub fn for_rank(self: &Arc<Self>, rank: Rank) -> Arc<Self> {
        let Some(bare) = &self.bare else { return self.clone() };
        let all = self.schedule.choices.iter().copied();
        let choices = all.filter(|it| it.rank == rank || it.choice.is_for_all()).collect();
        let mut setup = Self::new(bare, self.record);
        setup.schedule.choices = choices;
        Arc::new(setup)
    }

    /// Ranks that are spawned go round the hosts as those that were launched do.
    pub fn host_of(&self, rank: Rank) -> u32 {
        self.placement[rank.index() % self.placement.len()]
    }

    pub fn host_name(&self, rank: Rank) -> String {
        crate::trace::host_name(self.host_of(rank))
    }
}

/// One `MPI_COMM_WORLD`. Outside an engine, the ranks of all worlds are numbered in one row, and
/// those numbers are their names.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct World {
    /// 0 for the one that was launched.
    pub number: u32,
    pub ranks: Range<u32>,
    /// Of all ranks so far, which its own end.
    pub placement: Placement,
    /// Each host's first rank, in order.
    pub leaders: Vec<Rank>,
    pub parent_port: Option<String>,
    /// Where the ranks of each of its commands end.
    pub command_ends: Vec<u32>,
}

impl World {
    pub fn new(number: u32, first: u32, placement: Placement) -> Self {
        let (mut hosts, ranks) = (rustc_hash::FxHashSet::default(), first..placement.len() as u32);
        let leaders = ranks.clone().map(Rank).filter(|rank| hosts.insert(placement[rank.index()]));
        Self { number, leaders: leaders.collect(), ranks, placement, ..Self::default() }
    }

    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// What its own engines call one of its ranks.
    pub fn own(&self, rank: Rank) -> Rank {
        Rank(rank.0 - self.ranks.start)
    }

    pub fn who(&self, rank: Rank) -> String {
        let (own, host) = (self.own(rank), crate::trace::host_name(self.placement[rank.index()]));
        match self.number {
            0 => format!("rank {own} on {host}"),
            job => format!("rank {own} of job {job} on {host}"),
        }
    }
}

/// What has happened to a rank since its last turn.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TurnInput {
    #[serde(with = "postcard::fixint::le")]
    pub now: u64,
    /// Between processes these are a message's tail.
    #[serde(skip)]
    pub notices: Vec<Notice>,
    pub control: Vec<Inbound>,
    /// What the host's cards hold, on a machine.
    pub queue_pairs: Option<[u32; Machine::MOST_CARDS]>,
    /// A rank has made a window, so all must tell what orders them.
    pub is_traced: bool,
}

impl TurnInput {
    /// Takes out the head of a message, and lends its tail.
    pub fn split(&mut self) -> (Self, &mut Vec<Notice>) {
        let control = std::mem::take(&mut self.control);
        (Self { notices: Vec::new(), control, ..*self }, &mut self.notices)
    }
}

/// Why a turn ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u64)]
pub(crate) enum Pause {
    /// The rank is outside MPI, where only its progress thread hears news.
    Computes {
        #[serde(with = "postcard::fixint::le")]
        until: u64,
    },
    /// The rank polls or sleeps, and news wakes it sooner.
    Listens {
        #[serde(with = "postcard::fixint::le")]
        until: u64,
    },
    #[default]
    Finalized,
    /// The rank ends the job.
    Fails { status: u8 },
}

impl Pause {
    /// The pause of a rank with two threads that pause so.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Fails { .. }, _) | (_, Self::Finalized) => self,
            (_, Self::Fails { .. }) | (Self::Finalized, _) => other,
            (Self::Computes { until }, Self::Computes { until: other }) => {
                Self::Computes { until: until.min(other) }
            }
            (
                Self::Computes { until } | Self::Listens { until },
                Self::Computes { until: other } | Self::Listens { until: other },
            ) => Self::Listens { until: until.min(other) },
        }
    }

    /// Whether a thread that paused so takes part in its rank's turn at `now`.
    pub fn is_over(self, now: u64) -> bool {
        !matches!(self, Self::Computes { until } if until > now)
    }
}

/// What a rank did in a turn.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TurnOutput {
    pub pause: Pause,
    #[serde(with = "postcard::fixint::le")]
    pub clock: u64,
    /// Set when the rank enters another.
    pub phase: Option<Phase>,
    /// Between processes these are a message's tail.
    #[serde(skip)]
    pub commands: Vec<Command>,
    pub control: Vec<(Rank, ControlMessage)>,
    /// The choices that the seed made.
    pub rolled: Vec<Decision>,
    /// Most turns have none.
    pub remarks: Option<Box<Remarks>>,
    #[serde(with = "postcard::fixint::le")]
    pub digest: u64,
    /// The program got further, or may have: it did more than wait or poll in vain.
    pub moved: bool,
    /// The program made a new call, so an earlier one has returned.
    pub called: bool,
    /// The program's polls in a row that have found nothing.
    #[serde(with = "postcard::fixint::le")]
    pub futile_polls: u64,
    /// A thread waits outside MPI, and may come back by itself.
    pub is_outside: bool,
    pub inexact: bool,
}

impl TurnOutput {
    pub fn remark(&mut self) -> &mut Remarks {
        self.remarks.get_or_insert_default()
    }

    /// `cause` has given real time a say.
    pub fn note_inexact(&mut self, cause: &str) {
        self.inexact = true;
        self.remark().cause_of_inexactness.get_or_insert_with(|| cause.to_owned());
    }

    pub fn reports(&self) -> &[Report] {
        self.remarks.as_ref().map_or(&[], |remarks| &remarks.reports)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Remarks {
    pub reports: Vec<Report>,
    pub matches: Vec<Decision>,
    pub links_lost: Vec<Cause>,
    pub entries: Vec<Entry>,
    pub acts: Vec<Act>,
    /// What it asks of its launcher, each with its ticket.
    pub services: Vec<(u32, Service)>,
    pub cause_of_inexactness: Option<String>,
    /// All of its threads wait for each other, outside MPI.
    pub deadlock_of_threads: Option<Report>,
    /// Set when the rank finalizes.
    pub counters: Option<Box<Counters>>,
}

/// A rank's state at the end of a run that failed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Examination {
    pub snapshot: Snapshot,
    pub counters: Counters,
    /// Receives that wait for the source that the schedule forced on them.
    pub narrowed: Vec<Decision>,
    /// A line for each thread that waits outside MPI.
    pub threads: Vec<String>,
}
