//! What the engine tells of itself: events, counters and incidents. `diagnosis` has the words.

use crate::choice::{Choice, Schedule};
use crate::counters::Counters;
use crate::event::{Cause, Event};
use crate::recorder::{Mishap, Recorder};
use crate::report::{Check, Report, Stack};
use crate::surroundings::Surroundings;
use fabric_trait::{FabricError, FabricKind, Rank};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::Duration;

/// One path to a peer, as its two ends describe themselves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    pub peer: Rank,
    pub fabric: FabricKind,
    pub here: String,
    /// Empty unless the peer said, over the control channel, while the path failed.
    pub there: String,
}

/// Something that the user should hear of. [`Incident::is_fatal`] ones end the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Incident {
    /// A link failed and traffic flows again. Only the lower rank tells of it.
    Recovered { path: Path, cause: Cause, lasted: Duration },
    /// Traffic goes on over a slower fabric, or through another port of the same.
    FellBack { path: Path, cause: Cause, to: FabricKind },
    /// Traffic is back on the preferred fabric.
    Returned { peer: Rank, to: FabricKind },
    /// Packets of `mtu` bytes are dropped, and the link now uses packets of `passes`.
    MtuFault { path: Path, mtu: u32, passes: u32 },
    /// Memory could not be registered or read, so large messages are copied. Told once.
    TransfersRefused { fabric: FabricKind, error: FabricError },
    /// Attempts on the path failed for `lasted`.
    Unreachable {
        path: Path,
        cause: Cause,
        /// The last, with its age.
        refusal: Option<(FabricError, Duration)>,
        lasted: Duration,
        during_startup: bool,
        small_packets_pass: bool,
        /// How long ago the peer last answered on the control channel, if it has in this outage.
        last_heard: Option<Duration>,
        /// The age of `path.there`.
        described: Duration,
        /// The fabric that was to take over, and failed too.
        fallback: Option<FabricKind>,
    },
    /// Start-up has waited `lasted` for a path to the peer.
    Unproved { peer: Rank, lasted: Duration },
    /// No fabric reaches the peer, or its shared memory cannot be opened.
    NoPath { peer: Rank, error: Option<FabricError> },
    /// The peer's kernel stopped acknowledging the control channel.
    HostLost { peer: Rank },
    /// A deadlock, a stall, a mismatch or a broken rule of MPI, already in words.
    Diagnosed(Box<Report>),
    /// The peer sent what the protocol does not allow, which is Keel's own fault.
    Protocol { peer: Rank, what: String },
}

impl Incident {
    fn mishap(&self) -> Option<(Rank, FabricKind, Mishap)> {
        let (path, mishap) = match self {
            Self::Recovered { path, lasted, .. } => {
                (path, Mishap::Recovered(lasted.as_micros() as u64))
            }
            Self::FellBack { path, .. } | Self::Unreachable { path, .. } => {
                (path, Mishap::Abandoned)
            }
            Self::MtuFault { path, passes, .. } => (path, Mishap::SmallMtu(*passes)),
            Self::Returned { peer, to } => return Some((*peer, *to, Mishap::Returned)),
            _ => return None,
        };
        Some((path.peer, path.fabric, mishap))
    }

    pub fn is_fatal(&self) -> bool {
        if let Self::Diagnosed(report) = self {
            return report.verdict.ends_job();
        }
        !matches!(
            self,
            Self::Recovered { .. }
                | Self::FellBack { .. }
                | Self::Returned { .. }
                | Self::MtuFault { .. }
                | Self::TransfersRefused { .. }
        )
    }
}

const RECENT: usize = 16;

#[derive(Default)]
pub(crate) struct Journal {
    pub counters: Counters,
    pub schedule: Option<Box<dyn Schedule>>,
    pub recorder: Option<Recorder>,
    pub surroundings: Option<Box<dyn Surroundings>>,
    /// The program's call that holds the engine.
    pub call: &'static str,
    incidents: VecDeque<Incident>,
    has_output: bool,
    is_always_noted: bool,
    recent: [Option<Event>; RECENT],
    recorded: usize,
}

impl Journal {
    #[inline(always)]
    pub fn record(&mut self, event: Event) {
        let slot = self.recent[self.recorded % RECENT].insert(event);
        self.recorded = self.recorded.wrapping_add(1);
        if let Some(schedule) = &mut self.schedule {
            schedule.observe(slot);
        }
    }

    #[inline(always)]
    pub fn note_work(&mut self, bytes: usize) {
        self.schedule.iter_mut().for_each(|schedule| schedule.worked_on(bytes));
    }

    /// A receive for any source, which had been given a number, has matched.
    #[inline(always)]
    pub fn note_wildcard(&mut self, number: u32, source: u32) {
        match &mut self.recorder {
            Some(recorder) => recorder.wildcard_took(number, source),
            None => self.record(Event::WildcardMatched { number, source }),
        }
    }

    #[cold]
    pub fn note_mishap(&mut self, peer: Rank, fabric: FabricKind, mishap: Mishap) {
        self.recorder.iter_mut().for_each(|recorder| recorder.tape.note(peer, fabric, mishap));
    }

    pub fn tell(&mut self, incident: Incident) {
        if let Some((peer, fabric, mishap)) = incident.mishap() {
            self.note_mishap(peer, fabric, mishap);
        }
        self.incidents.push_back(incident);
        self.note_output();
    }

    /// Whoever queues anything for the driver says so here, so that a call looks at one flag.
    pub fn note_output(&mut self) {
        self.has_output = true;
    }

    pub fn keep_output_noted(&mut self) {
        (self.has_output, self.is_always_noted) = (true, true);
    }

    #[inline(always)]
    pub fn has_output(&self) -> bool {
        self.has_output
    }

    /// Incidents are the last output that the driver takes.
    pub fn next_incident(&mut self) -> Option<Incident> {
        self.has_output = !self.incidents.is_empty() || self.is_always_noted;
        self.incidents.pop_front()
    }

    /// A number for the place in the program that made the current call, or 0.
    pub fn call_site(&self) -> u64 {
        self.surroundings.as_ref().map_or(0, |around| around.call_site())
    }

    /// The source line of a call site.
    pub fn locate(&self, site: u64) -> Option<String> {
        self.surroundings.as_ref().filter(|_| site != 0)?.locate(site)
    }

    pub fn stack(&self, site: u64) -> Stack {
        self.surroundings.as_ref().map_or_else(Stack::new, |around| around.stack(site))
    }

    pub fn ignores(&self, check: Check, site: u64) -> bool {
        self.surroundings.as_ref().is_some_and(|around| around.ignores(check, site))
    }

    /// How many events there have been.
    #[inline]
    pub fn recorded(&self) -> usize {
        self.recorded
    }

    /// Oldest first.
    pub fn recent(&self) -> impl Iterator<Item = Event> {
        (0..RECENT).filter_map(|age| self.recent[self.recorded.wrapping_add(age) % RECENT])
    }

    #[inline]
    pub fn choose(&mut self, choice: Choice<'_>) -> Option<u32> {
        self.schedule.as_mut()?.choose(choice)
    }

    #[cold]
    pub fn violation(&mut self, peer: Rank, what: &str) {
        self.tell(Incident::Protocol { peer, what: what.into() });
    }

    #[cold]
    pub fn transfer_refused(&mut self, fabric: FabricKind, error: FabricError) {
        self.counters.transfers_refused += 1;
        if self.counters.transfers_refused == 1 {
            self.tell(Incident::TransfersRefused { fabric, error });
        }
    }
}
