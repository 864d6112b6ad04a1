//! Rules of MPI that a fabric lets pass. Those about buffers, requests and point-to-point messages
//! cost too much in production, and are checked only under [`Config::checks`](crate::Config).

use super::calls::basic_with_signature;
use super::capture::Describer;
use super::mismatch::ADVICE;
use super::watch::Diagnosis;
use super::{About, Objection, SendCall, Written};
use crate::communicator::Context;
use crate::finalize::Stage;
use crate::p2p::{Arrival, BufferUse, Finding, Operation, Owner, SendMode, may_go_unreceived};
use crate::report::{self, Check, Report, Stack, Verdict, count};
use fabric_trait::{Fabric, Rank};

/// The most requests or messages that a report lists.
const LISTED: usize = 4;

impl<F: Fabric> Diagnosis<'_, F> {
    pub(crate) fn on_finding(&mut self, finding: Finding) {
        match finding {
            _ if self.watch.has_failed => {}
            Finding::Overlap(earlier, later) => self.on_overlap(&earlier, &later),
            Finding::ChangedWhileSent(used) => {
                let report =
                    self.erroneous("changed the buffer of a send that was under way".into());
                let advice = "Leave a send's buffer alone until a wait or test completes it.";
                let report = report.evidence(self.words(&used)).advice(advice);
                self.flag(Check::SendBufferChanged, &[used.site], report);
            }
            Finding::Mismatch { arrival, room, .. } if arrival.envelope.context.is_collective() => {
                self.object_to_collective(arrival, room.map(|room| room as u64));
            }
            Finding::Mismatch { arrival, receive, .. } => self.on_wrong_type(arrival, receive),
        }
    }

    fn on_overlap(&mut self, earlier: &BufferUse, later: &BufferUse) {
        let kinds = match earlier.of.receives && later.of.receives {
            true => "two receives",
            false => "a send and a receive",
        };
        let report = self.erroneous(format!("has {kinds} under way whose buffers overlap"));
        let advice = match (earlier.within, later.within) {
            (Some(_), Some(_)) => {
                "A collective's buffers and blocks must lie apart. MPI_IN_PLACE shares one."
            }
            _ => "A receive owns its buffer until a wait or test completes it.",
        };
        let report = report.evidence(self.words(earlier)).evidence(self.words(later));
        self.flag(Check::Overlap, &[later.site, earlier.site], report.advice(advice));
    }

    /// Ends the job, unless a rule silences `check` at one of `sites`.
    pub(super) fn flag(&mut self, check: Check, sites: &[u64], report: Report) {
        if let Some(finding) = self.parts.p2p.finding(check, sites, report) {
            self.fail(finding);
        }
    }

    /// At the start of `MPI_Finalize` (MPI 4.1, section 11.2.2).
    pub(crate) fn check_for_leaks(&mut self) {
        if !self.parts.p2p.config().checks {
            return;
        }
        if self.parts.p2p.probed() > 0 {
            let messages = count(self.parts.p2p.probed(), "message");
            let report = self.erroneous(format!("never received {messages} that a probe matched"));
            let advice = "Give each MPI_Message to MPI_Mrecv or MPI_Imrecv.";
            self.flag(Check::UnreceivedMessage, &[], report.advice(advice));
        }
        let requests = self.parts.p2p.requests().iter();
        let held = requests.filter(|(_, request)| request.owner == Owner::Application);
        let p2p = self.parts.p2p;
        let is_told = |id: &_| !p2p.ignores(Check::LeakedRequest, p2p.site_of(*id));
        let held: Vec<_> = held.map(|(id, _)| id).filter(is_told).collect();
        let Some(&first) = held.first() else { return };
        let requests = count(held.len() as u64, "request");
        let mut report =
            self.erroneous(format!("calls MPI_Finalize with {requests} never completed"));
        report.evidence.extend(held.iter().take(LISTED).map(|id| {
            let used = self.parts.p2p.use_of(*id).map(|used| self.words(used));
            let pending = || self.describer().request(*id).map(|operation| operation.to_string());
            used.unwrap_or_else(|| {
                let words = pending().unwrap_or_else(|| "one that is finished".to_owned());
                Written { words, site: p2p.locate(p2p.site_of(*id)) }.to_string()
            })
        }));
        let advice = "Wait for each request, test it until it completes, or free it.";
        self.flag(Check::LeakedRequest, &[p2p.site_of(first)], report.advice(advice));
    }

    /// Once this rank is in `MPI_Finalize`, no call can take a message that waits here. Returns
    /// whether the job is failing, in which case the rank must stay to say why.
    pub(crate) fn check_for_strays(&mut self) -> bool {
        if self.watch.has_failed || self.parts.p2p.unmatched_count() == 0 {
            return self.watch.has_failed;
        }
        if let Some(stray) =
            self.parts.p2p.unmatched().find(|it| it.envelope.context.is_collective())
        {
            self.object_to_collective(stray, None);
        } else if self.parts.p2p.config().checks && self.parts.stage == Stage::Released {
            self.on_strays();
        }
        self.watch.has_failed
    }

    fn on_strays(&mut self) {
        let strays = self.parts.p2p.unmatched().filter(|it| !may_go_unreceived(it.signature));
        let (mut total, mut listed) = (0, Vec::<Arrival>::new());
        for stray in strays {
            total += 1;
            // Of those with one envelope, the sender remembers the last.
            match listed
                .iter()
                .position(|it| (it.from, it.envelope) == (stray.from, stray.envelope))
            {
                Some(at) => listed[at] = stray,
                None => listed.extend((listed.len() < LISTED).then_some(stray)),
            }
        }
        let Some(first) = listed.first() else { return };
        let mut report = self.erroneous(format!("never received {}", count(total, "message")));
        report.evidence.extend(listed.iter().map(|Arrival { from, envelope, len, .. }| {
            let (bytes, on) = (count(*len as u64, "byte"), self.name_of(envelope.context));
            format!("rank {from} sent tag {}, {bytes}, on {on}", envelope.tag)
        }));
        let report = report.advice("Every message must be received before MPI_Finalize.");
        if let Some(mut report) = self.parts.p2p.finding(Check::UnreceivedMessage, &[], report) {
            report.origin.iter_mut().for_each(|it| it.message = Some((first.from, first.message)));
            self.fail(report);
        }
    }

    fn on_wrong_type(
        &mut self,
        Arrival { envelope, from, message, len, signature }: Arrival,
        receive: Option<BufferUse>,
    ) {
        let rank = self.parts.p2p.config().rank;
        let data = basic_with_signature(signature, len);
        let data = data.unwrap_or_else(|| format!("{} of mixed types", count(len as u64, "byte")));
        let on = self.name_of(envelope.context);
        let summary = format!("rank {rank} receives a message from rank {from} as the wrong type");
        let mut report = Report::new(Verdict::Mismatch, summary)
            .evidence(format!("rank {from} sent tag {}, {data}, on {on}", envelope.tag))
            .advice("A send and its receive must list the same basic types in the same order.");
        let stack = receive.as_ref().map(|used| self.parts.p2p.stack(used.site));
        report = report.found_by(Check::TypeMismatch, stack);
        let receive = receive.map(|used| self.describer().written(&used));
        report
            .evidence
            .extend(receive.iter().map(|receive| format!("rank {rank} has a {receive}")));
        self.object(Objection {
            report,
            from,
            about: About::Message { number: message, receive },
            stack: None,
        });
    }

    pub(super) fn object_to_collective(
        &mut self,
        Arrival { envelope, from, len, .. }: Arrival,
        expected: Option<u64>,
    ) {
        let bytes = len as u64;
        let (rank, on) = (self.parts.p2p.config().rank, self.name_of(envelope.context));
        let own = (self.parts.collectives.recent_calls())
            .find(|(own, _)| (own.context, own.tag) == (envelope.context, envelope.tag));
        let stack = own.as_ref().map(|(_, site)| self.parts.p2p.stack(*site));
        let own = match own {
            Some((own, site)) => {
                let own = self.describer().call(own);
                let words = format!("{}{}", own.call, own.arguments());
                let site = self.parts.p2p.journal().locate(site);
                format!("rank {rank} calls {}", Written { words, site })
            }
            None if self.parts.stage != Stage::Running => format!("rank {rank} is in MPI_Finalize"),
            None => format!("rank {rank} has left its call number {} behind", envelope.tag + 1),
        };
        let pair = report::ranks([rank, from]);
        let summary = format!("{pair} disagree on a collective call on {on}");
        let sent =
            format!("rank {from} sent it {} of a call that does not fit", count(bytes, "byte"));
        let report = Report::new(Verdict::Mismatch, summary).evidence(own).evidence(sent);
        let (context, number) = (envelope.context.0, envelope.tag.cast_unsigned());
        let about = About::Part { context, number, bytes, expected };
        self.object(Objection { report: report.advice(ADVICE), from, about, stack });
    }

    fn name_of(&self, context: Context) -> String {
        self.describer().scope(context).name
    }

    fn erroneous(&self, deed: String) -> Report {
        Report::new(Verdict::Erroneous, format!("rank {} {deed}", self.parts.p2p.config().rank))
    }

    fn words(&self, used: &BufferUse) -> String {
        self.describer().written(used).to_string()
    }
}

impl<F: Fabric> Describer<'_, F> {
    pub(super) fn recent_sends(&mut self) -> Vec<SendCall> {
        let p2p = self.p2p;
        let describe = |&(to, message, ref used): &(Rank, u32, BufferUse)| SendCall {
            to,
            message,
            written: self.written(used),
            stack: p2p.stack(used.site),
        };
        p2p.recent_sends().map(describe).collect()
    }

    pub(super) fn standard_send(&self) -> Option<Stack> {
        let waiters = self.watch.waiters.iter();
        let mut awaited = waiters.flat_map(|it| it.requests.iter().map(|&id| (id, it.site)));
        let (id, wait) =
            awaited.find(|(id, _)| match self.p2p.requests().get(*id).map(|it| &it.operation) {
                Some(Operation::Send(send)) => send.mode == SendMode::Standard || send.unbuffered,
                _ => false,
            })?;
        Some(self.p2p.stack(Some(self.p2p.site_of(id)).filter(|&site| site != 0).or(wait)?))
    }

    fn written(&mut self, BufferUse { of, within, buffer, site, .. }: &BufferUse) -> Written {
        let (way, end) = if of.receives { ("receive", "source") } else { ("send", "dest") };
        let peer = of.peer.map_or("MPI_ANY_SOURCE".to_owned(), |peer| peer.to_string());
        let tag = of.tag.map_or("MPI_ANY_TAG".to_owned(), |tag| tag.to_string());
        let call = match within {
            Some(name) => format!("{way} in {name}("),
            None => format!("{way}({end}={peer}, tag={tag}, "),
        };
        let (types, on) = (buffer.datatype(), self.scope(of.context).name);
        let words = format!("{call}{} {types}, {on})", buffer.count());
        Written { words, site: self.p2p.journal().locate(*site) }
    }
}
