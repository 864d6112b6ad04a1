//! What a partitioned send or receive waits for.

use super::capture::Describer;
use super::{Action, Need, Operation};
use crate::p2p::{PartitionedEnd, PartitionedId};
use crate::report;
use fabric_trait::{Fabric, Rank};
use smallvec::SmallVec;
use std::ops::Range;

impl<F: Fabric> Describer<'_, F> {
    /// The ranks whose programs must act. With none, the engines finish it by themselves.
    pub(super) fn partitioned_needs(&self, end: &PartitionedEnd) -> SmallVec<[Rank; 2]> {
        let sender = if end.receives { end.peer } else { self.p2p.config().rank };
        let awaits_sender = end.sent_partitions().is_none() || !end.unready().is_empty();
        let receiver = end.awaits_clearance().then_some(end.peer);
        awaits_sender.then_some(sender).into_iter().chain(receiver).collect()
    }

    pub(super) fn partitioned(&mut self, id: PartitionedId) -> Option<Operation> {
        let end = self.p2p.partitioned_end(id)?;
        let scope = self.scope(end.envelope.context);
        let (way, role) = if end.receives { ("receive", "source") } else { ("send", "dest") };
        let state = match (end.sent_partitions(), &end.unready()[..]) {
            (None, _) => " that no MPI_Psend_init has matched".to_owned(),
            (Some(_), []) if end.awaits_clearance() => " whose receive has not started".to_owned(),
            (Some(_), []) => String::new(),
            (Some(all), unready) => {
                let whose = if end.receives { "the sender's " } else { "" };
                format!(" with {whose}{} of {all} not ready", partitions(unready))
            }
        };
        let (peer, tag) = (end.peer_rank, end.envelope.tag);
        let words = format!("partitioned {way}({role}={peer}, tag={tag}, {}){state}", scope.name);
        let needs = self.partitioned_needs(end).into_iter().map(Need::Rank).collect();
        Some(Operation { action: Action::Partitioned(words), scope, needs })
    }
}

/// "partition 2", or "partitions 2 and 5-7".
fn partitions(runs: &[Range<u32>]) -> String {
    let name = |run: &Range<u32>| match run.len() {
        1 => run.start.to_string(),
        _ => format!("{}-{}", run.start, run.end - 1),
    };
    let plural = if matches!(runs, [only] if only.len() == 1) { "" } else { "s" };
    format!("partition{plural} {}", report::list(runs.iter().map(name)))
}
