//! Where the messages were sent that nobody receives.
//!
//! Their receiver finds them at the end of `MPI_Finalize`, by when their senders may have gone. So
//! in a run that is recorded in full, those are asked as the last rank enters it.

use super::Ranks;
use crate::{Entry, What};
use fabric_trait::Rank;
use mpi_core::Event;
use mpi_core::diagnosis::SendCall;
use mpi_core::report::Report;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Strays {
    /// Each by its sender, receiver and number.
    unmatched: FxHashSet<(Rank, Rank, u32)>,
    finalizing: u32,
    sends: FxHashMap<(Rank, Rank, u32), SendCall>,
}

impl Strays {
    pub fn note(&mut self, &Entry { rank, ref what, .. }: &Entry) {
        match *what {
            What::Event(Event::Sent { to, message, context, .. }) if !context.is_collective() => {
                self.unmatched.insert((rank, to, message));
            }
            What::Event(Event::Matched { from, message, .. }) => {
                self.unmatched.remove(&(from, rank, message));
            }
            _ => {}
        }
    }

    /// Only the `size` ranks that were launched are followed.
    pub fn on_finalize(&mut self, rank: Rank, size: u32, ranks: &mut impl Ranks) {
        self.finalizing += u32::from(rank.0 < size);
        if rank.0 >= size || self.finalizing != size {
            return;
        }
        let senders: BTreeSet<_> = self.unmatched.iter().map(|it| it.0).collect();
        for from in senders.into_iter().filter(|from| from.0 < size) {
            let sends = ranks.examine(from).into_iter().flat_map(|it| it.snapshot.sends);
            let sends = sends.map(|send| ((from, send.to, send.message), send));
            self.sends.extend(sends.filter(|(key, _)| self.unmatched.contains(key)));
        }
    }

    /// Adds the send to what `receiver` tells, if that is about such a message.
    pub fn add_sender(&self, report: &mut Report, receiver: Rank) {
        if let Some(origin) = &mut report.origin
            && let Some((from, message)) = origin.message
            && let Some(SendCall { written, stack, .. }) =
                self.sends.get(&(from, receiver, message))
        {
            origin.stacks.push(stack.clone());
            let line = written.site.iter().map(|site| format!("  it was sent at {site}"));
            report.evidence.splice(1..1, line);
        }
    }
}
