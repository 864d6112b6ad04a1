//! How a check tells of what it found, unless the user has silenced it there.
//!
//! A call site is a number that only its own rank understands. It is 0 in the runs of a search that
//! has no rules, and the run that is reported is made again with them. So nothing but the words of a
//! report may depend on it.

use super::P2p;
use crate::journal::Incident;
use crate::report::{Check, Report, Stack};
use fabric_trait::Fabric;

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
}
