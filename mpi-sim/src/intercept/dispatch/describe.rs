//! What a report says of the threads that wait outside MPI.

use super::kernel::{self, given};
use super::threads::{ASKED, CLOSED, Thread, Wait};
use super::{Control, Stage};
use crate::intercept::deadlock_report;
use crate::rank::turn::NEVER;
use std::sync::atomic::Ordering::Acquire;

/// In glibc's mutex, the owner's id follows the futex and a count.
const OWNER: usize = 8;

impl Control {
    pub(super) fn describe(&self) -> Vec<String> {
        let all = self.threads.all.borrow().clone();
        let line = |thread: &'static Thread| {
            let doing = self.doing(thread)?;
            let place = self.place_of(thread).map_or(String::new(), |place| format!("  {place}"));
            Some((thread.number, doing + &place))
        };
        let lines: Vec<_> = all.into_iter().filter_map(line).collect();
        // A pool's threads wait alike.
        let pools = lines.chunk_by(|one, next| next.0 == one.0 + 1 && next.1 == one.1);
        let line = |pool: &[(u32, String)]| match pool {
            [(first, words), .., (last, _)] => format!("each of threads {first}-{last} {words}"),
            _ => format!("thread {} {}", pool[0].0, pool[0].1),
        };
        pools.map(line).collect()
    }

    fn doing(&self, thread: &Thread) -> Option<String> {
        let (address, value) = match thread.wait.get() {
            Wait::Nothing | Wait::Mpi(_) => return None,
            Wait::Sleep => return Some("sleeps".to_owned()),
            Wait::Call(name) => return Some(format!("waits in {name}")),
            Wait::Yield => return Some("computes or polls".to_owned()),
            Wait::Spin => return Some("spins until another stores to memory".to_owned()),
            Wait::Futex { address, value, .. } => (address, value),
        };
        let owner = || {
            // Whatever has a mutex's alignment lies within a page with the word that follows.
            let is_mutex = address.is_multiple_of(OWNER) && !(address + OWNER).is_multiple_of(4096);
            self.threads.with_task(given(is_mutex.then_some(address + OWNER)?)?)
        };
        let limit = if thread.until.get() == NEVER { "" } else { ", for a time" };
        let what = match (self.threads.with_task(value), owner()) {
            (Some(other), _) => format!("thread {} to end", other.number),
            (_, Some(owner)) => {
                let is_in_mpi = matches!(owner.wait.get(), Wait::Mpi(_));
                let during = if is_in_mpi { " in its MPI call" } else { "" };
                format!("a mutex that thread {} holds{during}", owner.number)
            }
            _ => "a lock, a condition or a barrier".to_owned(),
        };
        Some(format!("waits for {what}{limit}"))
    }

    /// Only a thread itself can walk its stack, so it is woken for that alone.
    fn place_of(&self, thread: &Thread) -> Option<String> {
        let turns = self.turns.get().filter(|_| self.terms.get().is_thorough)?;
        if thread.number == self.threads.running().number {
            return turns.place();
        }
        thread.set_gate(ASKED);
        while thread.gate.load(Acquire) == ASKED {
            kernel::futex_wait(&thread.gate, ASKED);
        }
        thread.place.take()
    }

    pub(super) fn tell_place(&self, me: &Thread) {
        me.place.set(self.turns.get().and_then(|turns| turns.place()));
        me.set_gate(CLOSED);
    }

    pub(super) fn report_deadlock(&self) -> ! {
        let threads = self.describe();
        if let Some(job) = self.job() {
            job.deadlock(threads);
        }
        let when = match self.stage.get() {
            Stage::Early => "before MPI_Init",
            _ => "after MPI_Finalize",
        };
        let mut report = deadlock_report(&format!("rank {}", self.terms.get().rank), threads);
        report.summary += &format!(" and {when}");
        mpi_runtime::side_channel::join(true);
        mpi_runtime::side_channel::report_failure(&report, 1);
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(1) }
    }
}
