//! What the job knows of one rank between its turns: when its program, or its progress thread,
//! wants the next.

use crate::rank::turn::{NEVER, Pause, TurnOutput};
use mpi_runtime::Inbound;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Program,
    ProgressThread,
}

#[derive(Default)]
pub(super) struct Actor {
    pub pause: Pause,
    /// When the progress thread next runs, if the program is still computing then.
    progress_at: u64,
    /// Its own clock, which ran ahead in its last turn, or the end of a fault that holds it.
    pub not_before: u64,
    /// The faults that slow ranks have had their say about the next turn.
    pub has_queued: bool,
    pub is_ready: bool,
    pub priority: i64,
    pub turns: u64,
    pub futile_polls: u64,
    /// The times of its alarms in the agenda, the soonest last.
    pub alarms: Vec<u64>,
    pub inbox: Vec<Inbound>,
}

impl Actor {
    pub fn new(priority: i64) -> Self {
        Self {
            pause: Pause::Computes { until: 0 },
            progress_at: NEVER,
            priority,
            ..Self::default()
        }
    }

    #[inline]
    pub fn wants_turn_at(&self) -> u64 {
        let at = match self.pause {
            Pause::Computes { until } => until.min(self.progress_at),
            Pause::Listens { until } => until,
            Pause::Finalized | Pause::Fails { .. } => NEVER,
        };
        at.max(self.not_before)
    }

    #[inline]
    pub fn hear_news(&mut self, now: u64, progress_delay: u64) {
        match &mut self.pause {
            Pause::Listens { until } => *until = now.min(*until),
            _ => self.progress_at = self.progress_at.min(now + progress_delay),
        }
    }

    #[inline]
    pub fn begin_turn(&mut self, now: u64) -> Option<Role> {
        (self.is_ready, self.has_queued) = (false, false);
        self.turns += 1;
        match self.pause {
            Pause::Computes { until } if until > now => Some(Role::ProgressThread),
            Pause::Computes { .. } | Pause::Listens { .. } => Some(Role::Program),
            Pause::Finalized | Pause::Fails { .. } => None,
        }
    }

    #[inline]
    pub fn end_turn(&mut self, role: Role, done: &TurnOutput, progress_delay: u64) {
        (self.not_before, self.futile_polls) = (done.clock, done.futile_polls);
        match (role, done.pause) {
            (Role::ProgressThread, Pause::Listens { until }) => self.progress_at = until,
            (_, pause) => (self.pause, self.progress_at) = (pause, done.clock + progress_delay),
        }
    }
}
