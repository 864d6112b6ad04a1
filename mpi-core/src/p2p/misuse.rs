//! Rules about receives and ready sends, whose breach does no harm in production.

use super::P2p;
use super::buffers_in_use::BufferUse;
use super::receive::Arrival;
use super::request::{Operation, Owner};
use crate::datatype::SPARE_BIT;
use crate::report::{Check, Report, Verdict, count};
use fabric_trait::Fabric;

/// Under the checks, it marks the signature of a send in ready mode.
pub(super) const READY: u32 = SPARE_BIT;
/// So many of a buffer's contiguous runs are compared.
const RUNS: usize = 4096;

impl<F: Fabric> P2p<F> {
    fn erroneous(&self, deed: String) -> Report {
        Report::new(Verdict::Erroneous, format!("rank {} {deed}", self.config().rank))
    }

    /// What the current call adds to its message's signature. Only its name tells a ready send.
    pub(super) fn mark_of_mode(&self) -> u32 {
        let is_ready =
            ["MPI_Rsend", "MPI_Irsend"].iter().any(|it| self.journal.call.starts_with(it));
        if is_ready && !self.ignores(Check::EarlyReadySend, self.call_site()) { READY } else { 0 }
    }

    /// For a message that no receive is posted for (MPI 4.1, section 3.4).
    #[cold]
    pub(super) fn check_ready(&mut self, Arrival { envelope, from, len, signature, .. }: Arrival) {
        let is_marked = signature & READY != 0 && signature != u32::MAX;
        // A schedule may have narrowed the receive that was meant for it.
        let is_steered = |operation: &Operation| matches!(operation, Operation::Receive(receive) if receive.wildcard.is_some());
        if is_marked
            && envelope.context == envelope.context.point_to_point()
            && !self.requests.iter().any(|(_, request)| is_steered(&request.operation))
        {
            let sent =
                format!("rank {from} sent tag {}, {}", envelope.tag, count(len as u64, "byte"));
            let report = self
                .erroneous(format!(
                    "gets a ready send from rank {from} before its receive was posted"
                ))
                .evidence(sent)
                .advice("Use MPI_Send, or have the receiver say when it has posted the receive.");
            self.flag(Check::EarlyReadySend, &[], report);
        }
    }

    /// MPI 4.1, section 5.1.11.
    pub(super) fn check_distinct_bytes(&mut self, used: &BufferUse) {
        if !used.of.receives || used.buffer.as_contiguous().is_some() {
            return;
        }
        let mut runs = used.buffer.runs(RUNS);
        runs.sort_unstable();
        if runs.windows(2).any(|pair| pair[1].0 < pair[0].1) {
            let (buffer, line) = (&used.buffer, self.locate(used.site).unwrap_or_default());
            let call =
                format!("{}({} {})  {line}", self.journal.call, buffer.count(), buffer.datatype());
            let report = self
                .erroneous("receives into a datatype that names some bytes twice".to_owned())
                .evidence(call.trim_end())
                .advice("Check its block lengths, strides and extent.");
            self.flag(Check::Overlap, &[used.site], report);
        }
    }

    /// Once all ranks are in `MPI_Finalize` (MPI 4.1, section 11.2.2).
    pub fn unmatched_freed_receive(&self) -> Option<Report> {
        let freed = self.requests.iter().filter(|(_, request)| request.owner == Owner::Detached);
        let pattern = freed.into_iter().find_map(|(_, request)| match &request.operation {
            Operation::Receive(receive) if receive.fetch.is_none() => Some(receive.pattern),
            _ => None,
        })?;
        let source = pattern.source().map_or("MPI_ANY_SOURCE".to_owned(), |it| it.to_string());
        let tag = pattern.tag().map_or("MPI_ANY_TAG".to_owned(), |it| it.to_string());
        let report = self.erroneous("has freed a receive that no message matched".to_owned());
        let advice = "Freeing a request does not take it back. Give it to MPI_Cancel first.";
        Some(report.evidence(format!("receive(source={source}, tag={tag})")).advice(advice))
    }
}
