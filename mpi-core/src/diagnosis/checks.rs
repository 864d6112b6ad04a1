//! Rules of MPI that a fabric lets pass. Those about buffers, requests and point-to-point messages
//! cost too much in production, and are checked only under [`Config::checks`](crate::Config).

use super::capture::Describer;
use super::mismatch::ADVICE;
use crate::composite::Parent;
use crate::protocol::Arrival;
use crate::report::{Report, Verdict, count};
use crate::request::Owner;
use crate::{Buffer, Context, Engine, Envelope, RequestId};
use fabric_trait::Fabric;
use rustc_hash::{FxHashMap, FxHasher};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

/// Overlap is looked for in this many of a buffer's contiguous runs, from its start.
const RUNS: usize = 4096;
/// The most requests or messages that a report lists.
const LISTED: usize = 4;

/// A send or receive as the program asked for it.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub receives: bool,
    pub context: Context,
    pub peer: Option<u32>,
    pub tag: Option<i32>,
}

/// A buffer that the program may not touch until it learns that its request is complete.
struct Loan {
    of: Use,
    buffer: Buffer,
    digest: u64,
    site: u64,
}

#[derive(Default)]
pub(super) struct Loans {
    by_request: FxHashMap<RequestId, Loan>,
    /// The runs that receives own, as start to end. They never overlap.
    written: BTreeMap<usize, (usize, RequestId)>,
    /// The runs that sends read, by the bit length of their size, which bounds a search.
    read: BTreeMap<u32, BTreeMap<(usize, usize), BTreeSet<RequestId>>>,
}

impl Loans {
    /// A request that has some of `start..end` on loan in a way that forbids this use.
    fn conflict(&self, start: usize, end: usize, receives: bool) -> Option<RequestId> {
        let writer = self.written.range(..end).next_back().filter(|(_, (until, _))| *until > start);
        writer.map(|(_, &(_, id))| id).or_else(|| {
            self.read.iter().filter(|_| receives).find_map(|(&bits, runs)| {
                let mut near = runs.range((start.saturating_sub(2 << bits), 0)..(end, 0));
                near.find(|((_, until), _)| *until > start)?.1.first().copied()
            })
        })
    }

    fn insert(&mut self, id: RequestId, loan: Loan) {
        for (start, end) in loan.buffer.runs(RUNS) {
            if loan.of.receives {
                self.written.insert(start, (end, id));
            } else {
                let runs = self.read.entry((end - start).ilog2()).or_default();
                runs.entry((start, end)).or_default().insert(id);
            }
        }
        self.by_request.insert(id, loan);
    }

    fn remove(&mut self, id: RequestId) -> Option<Loan> {
        let loan = self.by_request.remove(&id)?;
        for (start, end) in loan.buffer.runs(RUNS) {
            if loan.of.receives {
                self.written.remove(&start);
            } else if let Some(runs) = self.read.get_mut(&(end - start).ilog2())
                && runs.get_mut(&(start, end)).is_some_and(|ids| ids.remove(&id) && ids.is_empty())
            {
                runs.remove(&(start, end));
            }
        }
        Some(loan)
    }
}

fn digest(buffer: &Buffer) -> u64 {
    const PIECE: usize = 1024;
    let (mut hasher, mut piece) = (FxHasher::default(), [0; PIECE]);
    for offset in (0..buffer.len()).step_by(PIECE) {
        let piece = &mut piece[..PIECE.min(buffer.len() - offset)];
        buffer.pack(offset, piece);
        hasher.write(piece);
    }
    hasher.finish()
}

impl<F: Fabric> Engine<F> {
    /// Notes the buffer of a request that the program has just started.
    #[cold]
    pub(crate) fn begin_loan(&mut self, id: RequestId, of: Use, buffer: Buffer) {
        if !self.config().checks {
            return;
        }
        let digest = if of.receives { 0 } else { digest(&buffer) };
        let loan = Loan { of, digest, buffer, site: self.watch.call_site() };
        let loans = &self.watch.loans;
        let mut runs = loan.buffer.runs(RUNS).into_iter();
        let Some(other) = runs.find_map(|(start, end)| loans.conflict(start, end, of.receives))
        else {
            return self.watch.loans.insert(id, loan);
        };
        let other = &loans.by_request[&other];
        let kinds = match of.receives && other.of.receives {
            true => "two receives",
            false => "a send and a receive",
        };
        let report = self.erroneous(format!("has {kinds} under way whose buffers overlap"));
        let advice = "A receive owns its buffer until a wait or test completes it.";
        self.fail(report.evidence(self.words(other)).evidence(self.words(&loan)).advice(advice));
    }

    /// The program has learnt that a request is complete, so its buffer is its own again.
    #[cold]
    pub(crate) fn end_loan(&mut self, id: RequestId) {
        if let Some(loan) = self.watch.loans.remove(id)
            && !loan.of.receives
            && digest(&loan.buffer) != loan.digest
        {
            let report = self.erroneous("changed the buffer of a send that was under way".into());
            let advice = "Leave a send's buffer alone until a wait or test completes it.";
            self.fail(report.evidence(self.words(&loan)).advice(advice));
        }
    }

    /// The program will never ask about the request, so nothing says when its buffer is free.
    #[cold]
    pub(crate) fn forget_loan(&mut self, id: RequestId) {
        self.watch.loans.remove(id);
    }

    /// At the start of `MPI_Finalize` (MPI 4.1, section 11.2.2).
    pub(crate) fn check_for_leaks(&mut self) {
        if !self.config().checks {
            return;
        }
        let held = self.requests.iter().filter(|(_, request)| request.owner == Owner::Application);
        let held: Vec<_> = held.map(|(id, _)| id).collect();
        if held.is_empty() {
            return;
        }
        let requests = count(held.len() as u64, "request");
        let mut report =
            self.erroneous(format!("calls MPI_Finalize with {requests} never completed"));
        report.evidence.extend(held.iter().take(LISTED).map(|id| {
            let loan = self.watch.loans.by_request.get(id).map(|loan| self.words(loan));
            let pending =
                || Describer::new(self).request(*id).map(|operation| operation.to_string());
            loan.or_else(pending).unwrap_or_else(|| "one that is finished".to_owned())
        }));
        self.fail(report.advice("Wait for each request, test it until it completes, or free it."));
    }

    /// Once this rank is in `MPI_Finalize`, no call can take a message that waits here. Returns
    /// whether the job is failing, in which case the rank must stay to say why.
    pub(crate) fn check_for_strays(&mut self) -> bool {
        if self.watch.has_failed || self.unexpected.is_empty() {
            return self.watch.has_failed;
        }
        let rank = self.config().rank;
        let stray = self.unexpected.iter().find(|(envelope, _)| envelope.context.is_collective());
        if let Some((envelope, from)) =
            stray.map(|(envelope, arrived)| (envelope, arrived.arrival.from))
        {
            let on = self.name_of(envelope.context);
            let summary = format!(
                "rank {from} made a collective call on {on} that rank {rank} did not match"
            );
            let evidence = format!("rank {rank} is in MPI_Finalize and still holds its message");
            self.fail_with(
                from,
                Report::new(Verdict::Mismatch, summary).evidence(evidence).advice(ADVICE),
            );
        } else if self.config().checks && self.barrier.is_over() {
            let unmatched = self.unmatched();
            let mut report =
                self.erroneous(format!("never received {}", count(unmatched.total, "message")));
            report.evidence.extend(unmatched.items.iter().take(LISTED).map(|message| {
                let (from, tag, bytes) = (message.from, message.tag, count(message.bytes, "byte"));
                let on = self.name_of(Context(message.context));
                format!("rank {from} sent tag {tag}, {bytes}, on {on}")
            }));
            self.fail(report.advice("Every message must be received before MPI_Finalize."));
        }
        self.watch.has_failed
    }

    /// A message has matched a receive that expects another signature. It is never delivered.
    #[cold]
    pub(crate) fn on_mismatch(&mut self, id: RequestId, envelope: Envelope, arrival: Arrival) {
        let (rank, Arrival { from, len, .. }) = (self.config().rank, arrival);
        let (on, bytes) = (self.name_of(envelope.context), count(len as u64, "byte"));
        if envelope.context.is_collective() {
            let pair = crate::report::ranks([rank, from]);
            let mut report = Report::new(
                Verdict::Mismatch,
                format!("{pair} disagree on a collective call on {on}"),
            )
            .evidence(format!(
                "rank {from} sent {bytes} for another collective, root, operation, type or size"
            ));
            if let Some(Owner::Parent(Parent::Collective(slot))) =
                self.requests.get(id).map(|part| part.owner)
            {
                let own = Describer::new(self).collective(slot);
                report.evidence.extend(own.map(|own| format!("rank {rank} is in {own}")));
            }
            return self.fail_with(from, report.advice(ADVICE));
        }
        let summary = format!(
            "rank {rank} receives a message from rank {from} as another type than it was sent"
        );
        let mut report = Report::new(Verdict::Mismatch, summary)
            .evidence(format!("rank {from} sent tag {}, {bytes}, on {on}", envelope.tag));
        report.evidence.extend(self.watch.loans.by_request.get(&id).map(|loan| self.words(loan)));
        self.fail(
            report
                .advice("A send and its receive must list the same basic types in the same order."),
        );
    }

    fn name_of(&self, context: Context) -> String {
        Describer::new(self).scope(context).name
    }

    fn erroneous(&self, deed: String) -> Report {
        Report::new(Verdict::Erroneous, format!("rank {} {deed}", self.config().rank))
    }

    fn words(&self, Loan { of, buffer, site, .. }: &Loan) -> String {
        let peer = of.peer.map_or("MPI_ANY_SOURCE".to_owned(), |peer| peer.to_string());
        let tag = of.tag.map_or("MPI_ANY_TAG".to_owned(), |tag| tag.to_string());
        format!(
            "{}={peer}, tag={tag}, {}, {}){}",
            if of.receives { "receive(source" } else { "send(dest" },
            count(buffer.len() as u64, "byte"),
            self.name_of(of.context),
            self.watch.locate(*site).map_or(String::new(), |site| format!("  {site}")),
        )
    }
}
