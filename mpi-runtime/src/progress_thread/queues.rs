//! What the application's threads and the progress thread share.

use crate::tsan::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use fabric_trait::Rank;
use mio::Waker;
use mpi_core::ControlMessage;
use mpi_core::report::Report;

use crate::Inbound;
use crate::alarm::Alarm;
use crate::control::ControlChannel;

/// Past this many unread messages new ones are dropped, and their senders ask again.
const MOST_UNREAD: usize = 1 << 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Running,
    /// In `MPI_Finalize`, where peers may leave.
    Leaving,
    Over,
}

/// Start-up has waited too long for `peer`.
pub(super) struct Overdue {
    pub peer: Rank,
    pub report: Report,
}

#[derive(Default)]
pub(super) struct Commands {
    pub stage: Stage,
    pub outbox: Vec<(Rank, ControlMessage)>,
    pub overdue: Option<Overdue>,
    pub thread: Option<JoinHandle<()>>,
}

pub(crate) struct ControlQueues {
    pub alarm: Alarm,
    /// Those of the fabric for other jobs, once there is one.
    pub added_wake_fds: OnceLock<Vec<RawFd>>,
    commands: Mutex<Commands>,
    inbox: Mutex<VecDeque<Inbound>>,
    has_inbound: AtomicBool,
    /// Changes whenever someone who holds the engine looks for control messages.
    visits: AtomicUsize,
    waker: Waker,
}

impl ControlQueues {
    pub fn new(channel: &ControlChannel) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            alarm: Alarm::default(),
            added_wake_fds: OnceLock::new(),
            commands: Mutex::default(),
            inbox: Mutex::default(),
            has_inbound: AtomicBool::new(false),
            visits: AtomicUsize::new(0),
            waker: Waker::new(channel.registry(), super::WAKER)?,
        }))
    }

    pub(super) fn commands(&self) -> MutexGuard<'_, Commands> {
        self.commands.held()
    }

    fn wake_thread(&self) {
        // The progress thread looks for commands several times a second in any case.
        let _ = fabric_trait::descriptor::are_intact().then(|| self.waker.wake());
    }

    pub fn send(&self, to: Rank, message: ControlMessage) {
        let mut commands = self.commands();
        commands.outbox.push((to, message));
        if commands.outbox.len() == 1 {
            drop(commands);
            self.wake_thread();
        }
    }

    /// Called with the engine's lock.
    pub fn next_inbound(&self) -> Option<Inbound> {
        self.visits.store(self.visits.load(Relaxed).wrapping_add(1), Relaxed);
        if !self.has_inbound() {
            return None;
        }
        let mut inbox = self.inbox.held();
        self.has_inbound.store(inbox.len() > 1, Release);
        inbox.pop_front()
    }

    pub(super) fn deliver(&self, inbound: Inbound) {
        let mut inbox = self.inbox.held();
        if inbox.len() < MOST_UNREAD {
            inbox.push_back(inbound);
        }
        self.has_inbound.store(true, Release);
    }

    /// The same from any other thread.
    pub fn deliver_and_wake(&self, inbound: Inbound) {
        self.deliver(inbound);
        self.wake_thread();
    }

    pub(super) fn has_inbound(&self) -> bool {
        self.has_inbound.load(Acquire)
    }

    pub(super) fn visits(&self) -> usize {
        self.visits.load(Relaxed)
    }

    /// Has the progress thread end the job with `report`, and add what it knows of `peer`'s host.
    pub fn give_up_on(&self, peer: Rank, report: Report) {
        self.commands().overdue = Some(Overdue { peer, report });
        self.wake_thread();
    }

    pub fn begin_leaving(&self) {
        self.commands().stage = Stage::Leaving;
    }

    /// Returns once the progress thread has sent what waits and closed the control channel.
    pub fn stop_thread(&self) {
        let mut commands = self.commands();
        commands.stage = Stage::Over;
        let thread = commands.thread.take();
        drop(commands);
        self.wake_thread();
        // A progress thread that panics ends the process itself.
        let _ = thread.map(JoinHandle::join);
    }
}
