//! Passes each turn's acts to the judge of races, and ends the run at what that finds.

use super::{Job, Ranks};
use fabric_trait::Rank;

impl<R: Ranks> Job<'_, R> {
    #[cold]
    #[inline(never)]
    pub(super) fn judge_races(&mut self, rank: Rank) {
        let Some(remarks) = self.output.remarks.as_mut().filter(|it| !it.acts.is_empty()) else {
            return;
        };
        let acts = std::mem::take(&mut remarks.acts);
        let findings = self.races.get_or_insert_default().hear(rank, acts, self.actors.len());
        // What the rank found by itself says more, as when it has stored to a get's buffer.
        if remarks.reports.iter().any(|report| report.verdict.ends_job()) {
            return;
        }
        let mut locate = |rank, check, site| self.ranks.locate(rank, check, site);
        if let Some(report) = findings.into_iter().find_map(|it| it.report(&mut locate)) {
            self.judge.fail(report, 1);
        }
    }
}
