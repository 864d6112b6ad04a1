//! A broken rule, and how it becomes a report once its call sites are looked up.

use fabric_trait::Rank;
use mpi_core::report::{Check, Report, Stack, Verdict};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Something that the program did, and where. Only its own rank understands the site.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Deed {
    /// An MPI call, "load" or "store".
    pub name: Cow<'static, str>,
    pub site: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Located {
    pub line: Option<String>,
    pub stack: Stack,
    pub is_silenced: bool,
}

pub(crate) struct Finding {
    pub check: Check,
    pub summary: String,
    /// The one that is most at fault comes first.
    pub deeds: Vec<(Rank, Deed)>,
    pub detail: Option<String>,
    pub advice: &'static str,
}

impl Finding {
    pub fn new(check: Check, summary: String, advice: &'static str) -> Self {
        Self { check, summary, deeds: Vec::new(), detail: None, advice }
    }

    pub fn false_assertion(summary: String) -> Self {
        Self::new(Check::FalseAssertion, summary, "An assertion must be true, and 0 always is.")
    }

    pub fn by(mut self, rank: Rank, deed: &Deed) -> Self {
        self.deeds.push((rank, deed.clone()));
        self
    }

    /// `None` if a rule of the user's silences it.
    pub fn report(self, mut locate: impl FnMut(Rank, Check, u64) -> Located) -> Option<Report> {
        let mut report = Report::new(Verdict::Erroneous, self.summary).advice(self.advice);
        let labels: Vec<_> =
            self.deeds.iter().map(|(rank, deed)| format!("rank {rank}  {}", deed.name)).collect();
        let width = labels.iter().map(String::len).max().unwrap_or(0);
        let mut stacks = Vec::new();
        for ((rank, deed), label) in self.deeds.iter().zip(labels) {
            let Located { line, stack, is_silenced } = locate(*rank, self.check, deed.site);
            if is_silenced {
                return None;
            }
            report.evidence.push(match line {
                Some(line) => format!("{label:width$}  {line}"),
                None => label,
            });
            stacks.push(stack);
        }
        report.evidence.extend(self.detail);
        Some(report.found_by(self.check, stacks))
    }
}
