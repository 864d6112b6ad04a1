//! Decides when the progress thread drives the engine in the application's place.
//!
//! An application that keeps making progress by itself is left alone: the progress thread reads two
//! counters now and then, and takes neither the lock nor the fabrics' wake-ups.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use fabric_trait::Fabric;
use mio::unix::SourceFd;
use mio::{Interest, Registry};

use super::ControlQueues;
use crate::{Process, Progress};

/// Looks grow rarer while nothing changes, up to the delay with which this thread may take over.
const SOONEST_LOOK: Duration = Duration::from_millis(1);
const LATEST_LOOK_WHILE_BUSY: Duration = Duration::from_millis(8);
const LATEST_LOOK_WHILE_QUIET: Duration = Duration::from_millis(32);

/// An application may make calls that never poll. Once it has left a peer waiting, the progress
/// thread listens for this long after each such frame, and soon tries again if the engine is taken.
const SERVE_FOR: Duration = Duration::from_millis(20);
const RETRY_WHILE_SERVING: Duration = Duration::from_micros(50);

pub(super) struct AsyncProgress {
    wake_fds: Vec<RawFd>,
    listening: bool,
    /// The application's entries into MPI, and its looks for control messages, as last seen.
    turns: usize,
    visits: usize,
    next_look: Instant,
    interval: Duration,
    serve_until: Instant,
}

impl AsyncProgress {
    pub fn new(process: &Process) -> Self {
        let call = process.enter("MPI_Init");
        Self {
            wake_fds: call.p2p.fabrics().iter().flat_map(Fabric::wake_fds).collect(),
            listening: false,
            turns: 0,
            visits: 0,
            next_look: Instant::now() + SOONEST_LOOK,
            interval: SOONEST_LOOK,
            serve_until: Instant::now(),
        }
    }

    /// Drives the engine if need be, and returns how long the progress thread may sleep.
    pub fn turn(
        &mut self,
        process: &Process,
        queues: &ControlQueues,
        registry: &Registry,
    ) -> Duration {
        if let Some(added) = queues.added_wake_fds.get().filter(|it| !self.wake_fds.ends_with(it)) {
            self.listen(false, registry);
            self.wake_fds.extend(added);
        }
        let now = Instant::now();
        let is_time = now >= self.next_look;
        if !is_time && !self.listening && !queues.has_inbound() {
            return self.next_look - now;
        }
        let entered = process.application_turns() != self.turns;
        let attending = queues.visits() != self.visits || process.is_waiting();
        let is_serving = now < self.serve_until && !attending;
        let is_away = (is_serving || !entered && !attending) && (is_time || self.listening);
        let progress = if attending && !queues.has_inbound() {
            Progress::NotNeeded
        } else if is_away {
            process.progress_and_arm()
        } else {
            process.progress()
        };
        if queues.has_inbound() {
            queues.alarm.ring();
        }
        (self.turns, self.visits) = (process.application_turns(), queues.visits());
        let was_listening = self.listening;
        self.listen(is_away && progress != Progress::NotNeeded, registry);
        if progress == (Progress::Made { served: true }) {
            self.serve_until = now + SERVE_FOR;
        }
        self.interval = if is_serving && progress == Progress::NotNeeded {
            RETRY_WHILE_SERVING
        } else if matches!(progress, Progress::Made { .. }) || was_listening != self.listening {
            SOONEST_LOOK
        } else if entered && !process.is_waiting() {
            (self.interval * 2).min(LATEST_LOOK_WHILE_BUSY)
        } else {
            (self.interval * 2).min(LATEST_LOOK_WHILE_QUIET)
        };
        self.next_look = now + self.interval;
        match progress {
            Progress::Made { .. } if self.listening => Duration::ZERO,
            Progress::Idle { deadline: Some(deadline) } if self.listening => {
                self.interval.min(deadline - process.now())
            }
            _ => self.interval,
        }
    }

    fn listen(&mut self, wanted: bool, registry: &Registry) {
        if std::mem::replace(&mut self.listening, wanted) == wanted {
            return;
        }
        for fd in &self.wake_fds {
            // Without the wake-up, messages move at each look.
            let _ = match wanted {
                true => registry.register(&mut SourceFd(fd), super::FABRIC, Interest::READABLE),
                false => registry.deregister(&mut SourceFd(fd)),
            };
        }
    }
}
