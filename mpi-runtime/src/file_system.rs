//! A thread that is in an MPI call, but away from the engine, in the file system.

use crate::{Call, Process, Turn};
use mpi_core::Choice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

impl Process {
    /// For what the engine itself may come to hold.
    pub fn downgrade(&self) -> std::sync::Weak<Self> {
        self.own.get().cloned().unwrap_or_default()
    }
}

/// Each is called without the engine, by a thread that is in `call` or is working for it.
impl Process {
    /// Runs `work`. If that lasts, the progress thread takes over, and reports name the `file`.
    pub fn in_file_system<T>(
        &self,
        call: &'static str,
        file: &Arc<str>,
        work: impl FnOnce() -> T,
    ) -> T {
        let wait = self.rejoin(call).diagnosis().begin_file_wait(call, file.clone(), self.now());
        self.in_file_system.fetch_add(1, Relaxed);
        let outcome = work();
        self.in_file_system.fetch_sub(1, Relaxed);
        self.rejoin(call).diagnosis().end_wait(wait);
        outcome
    }

    /// The schedule's answer to [`Choice::Write`].
    pub fn choose_for_write(&self, call: &'static str) -> Option<u32> {
        self.rejoin(call).p2p.choose(Choice::Write)
    }

    pub fn stay_away(&self, time: Duration) {
        match self.pace.scheduled {
            true => self.host.take_turn(Turn::Away(time)),
            false => std::thread::sleep(time),
        }
    }

    fn rejoin(&self, call: &'static str) -> Call<'_> {
        if self.pace.scheduled {
            self.host.take_turn(Turn::Away(Duration::ZERO));
        }
        Call::new(self, call)
    }
}
