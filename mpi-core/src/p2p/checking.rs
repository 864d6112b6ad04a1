//! How a check tells of what it found, unless the user has silenced it there.
//!
//! A call site is a number that only its own rank understands. It is 0 in the runs of a search that
//! has no rules, and the run that is reported is made again with them. So nothing but the words of a
//! report may depend on it.

use super::P2p;
use super::misuse::READY;
use super::request::{Owner, RequestId};
use super::send::{Outbound, SendMode};
use crate::datatype::Buffer;
use crate::journal::Incident;
use crate::report::{Check, Report, Stack};
use fabric_trait::Fabric;

/// The signature of an untyped message that [`may_go_unreceived`].
pub(super) const UNTYPED_AND_EXCUSED: u32 = 2;

/// Only a sender knows where a message was sent, so the lowest bit of its signature says whether a
/// rule excuses it.
pub(crate) fn may_go_unreceived(signature: u32) -> bool {
    signature & !READY != 0 && signature & 1 == 0
}

impl<F: Fabric> P2p<F> {
    /// The place in the program that made the current call. Ask on the calling thread.
    pub fn call_site(&self) -> u64 {
        self.journal.call_site()
    }

    /// A call site in a report's words, as in `halo.c:12, from solver.c:80`.
    pub fn locate(&self, site: u64) -> Option<String> {
        self.journal.locate(site)
    }

    /// A call site as another process can read it. It may be slow.
    pub fn stack(&self, site: u64) -> Stack {
        self.journal.stack(site)
    }

    /// Whether a rule silences `check` at `site`. The answer is remembered.
    pub fn ignores(&self, check: Check, site: u64) -> bool {
        self.journal.ignores(check, site)
    }

    /// The same for the current call.
    #[cold]
    pub fn ignores_here(&self, check: Check) -> bool {
        self.ignores(check, self.call_site())
    }

    /// `report` as a finding of `check`, unless a rule silences that at one of `sites`. The first
    /// site is the call most at fault, and gives the rule that the report prints.
    pub fn finding(&self, check: Check, sites: &[u64], report: Report) -> Option<Report> {
        let is_silenced = [0].iter().chain(sites).any(|&site| self.ignores(check, site));
        (!is_silenced).then(|| report.found_by(check, sites.iter().map(|&site| self.stack(site))))
    }

    /// Tells of a [`P2p::finding`], which ends the job unless it is a [`Report::warning`]. Returns
    /// false if it is silenced, and the caller must then go on as production would.
    #[cold]
    pub fn flag(&mut self, check: Check, sites: &[u64], report: Report) -> bool {
        let finding = self.finding(check, sites, report);
        finding.map(|report| self.journal.tell(Incident::Diagnosed(Box::new(report)))).is_some()
    }

    /// Remembers where the program made a request that has no buffer in use.
    pub(crate) fn note_site(&mut self, id: RequestId, site: u64) {
        if let (Some(observer), 1..) = (&mut self.observer, site) {
            observer.sites.insert(id, site);
        }
    }

    /// Where the program made a request, or 0.
    pub(crate) fn site_of(&self, id: RequestId) -> u64 {
        let noted = || self.observer.as_ref()?.sites.get(&id).copied();
        self.use_of(id).map(|used| used.site).or_else(noted).unwrap_or(0)
    }

    /// The signature of a message that the program sends at `site`.
    pub(super) fn sign(&self, data: &Buffer, site: u64) -> u32 {
        let types = Some(data.signature(data.len()))
            .filter(|&types| types != 0 && !self.ignores(Check::TypeMismatch, site));
        match self.ignores(Check::UnreceivedMessage, site) {
            true => types.map_or(UNTYPED_AND_EXCUSED, |types| types & !1),
            false => types.map_or(0, |types| types | 1),
        }
    }

    /// Sends a copy of `data`, whatever the limits on buffering are.
    pub(super) fn send_copy(&mut self, outbound: Outbound, data: &Buffer) -> RequestId {
        let mut copy = data.to_vec();
        // SAFETY: the bytes never move, and a send that does not complete at once gets to own them.
        let buffer = unsafe { Buffer::contiguous(copy.as_mut_ptr(), copy.len()) };
        let id = self.start_send(outbound, &buffer, SendMode::Standard, Owner::Application);
        if let Some(send) = self.requests.send_mut(id) {
            self.budgets.charge_copy(&copy);
            send.copy = Some(copy);
        }
        self.detach(id);
        RequestId::DONE
    }
}
