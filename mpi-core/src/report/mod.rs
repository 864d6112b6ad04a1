//! What Keel says to its user: what happened, then the evidence, then what to do.

mod check;
mod format;
mod stack;
mod table;
mod verdict;

pub use check::Check;
pub use format::{Inert, count, list, ranks};
pub use stack::{Code, Frame, Stack};
pub use verdict::Verdict;

use fabric_trait::Rank;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};
use std::fmt;

/// A verdict with its reasons. `Display` gives the text for standard error, with no final newline;
/// `Serialize` gives the JSON of `--report`, and also suits a binary format.
///
/// Each string is one line. It may hold any text of the user's: control characters are escaped
/// when it is shown, so a name can neither forge a line nor steer the terminal.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Report {
    version: u32,
    pub verdict: Verdict,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: Vec<String>,
    /// Not part of the text or the JSON.
    #[serde(default)]
    pub origin: Option<Box<Origin>>,
}

/// The check that made a report and the calls at fault, of which a rule to silence it is made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub check: Check,
    pub stacks: Vec<Stack>,
    /// The sender and number of a message whose send is the call at fault.
    pub message: Option<(Rank, u32)>,
}

impl Origin {
    pub fn new(check: Check, stacks: impl IntoIterator<Item = Stack>) -> Self {
        let stacks = stacks.into_iter().filter(|stack| !stack.is_empty()).collect();
        Self { check, stacks, message: None }
    }
}

impl Report {
    /// The version of the JSON format. Adding a field or a verdict does not change it.
    pub const VERSION: u32 = 1;

    pub fn new(verdict: Verdict, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        let (evidence, advice) = (Vec::new(), Vec::new());
        Self { version: Self::VERSION, verdict, summary, evidence, advice, origin: None }
    }

    /// Makes it a finding of `check`. The call that is most at fault comes first.
    #[must_use]
    pub fn found_by(mut self, check: Check, stacks: impl IntoIterator<Item = Stack>) -> Self {
        self.origin = Some(Box::new(Origin::new(check, stacks)));
        self
    }

    /// Adds a line of evidence.
    #[must_use]
    pub fn evidence(mut self, line: impl Into<String>) -> Self {
        self.evidence.push(line.into());
        self
    }

    /// Adds a line that says what to do next.
    #[must_use]
    pub fn advice(mut self, line: impl Into<String>) -> Self {
        self.advice.push(line.into());
        self
    }

    /// Something the user should know although the job goes on. Its verdict is `ok`, and it opens
    /// with `keel: warning:`.
    pub fn warning(summary: impl Into<String>) -> Self {
        Self::new(Verdict::Ok, format!("{WARNING}{}", summary.into()))
    }

    pub fn is_warning(&self) -> bool {
        self.verdict == Verdict::Ok && self.summary.starts_with(WARNING)
    }
}

const WARNING: &str = "warning: ";

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keel: ")?;
        if !self.is_warning() {
            write!(f, "{}: ", self.verdict)?;
        }
        Inert(&self.summary).fmt(f)?;
        let mut lines = self.evidence.iter().chain(&self.advice);
        lines.try_for_each(|line| write!(f, "\n  {}", Inert(line)))
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_origin = !serializer.is_human_readable();
        let mut fields = serializer.serialize_struct("Report", 5 + usize::from(has_origin))?;
        fields.serialize_field("version", &self.version)?;
        fields.serialize_field("verdict", &self.verdict)?;
        fields.serialize_field("summary", &self.summary)?;
        fields.serialize_field("evidence", &self.evidence)?;
        fields.serialize_field("advice", &self.advice)?;
        if has_origin {
            fields.serialize_field("origin", &self.origin)?;
        }
        fields.end()
    }
}

impl std::error::Error for Report {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evidence_comes_before_advice() {
        let report = Report::new(Verdict::RankFailed, "it died").advice("Do.").evidence("fact");
        assert_eq!(report.to_string(), "keel: rank-failed: it died\n  fact\n  Do.");
    }

    #[test]
    fn a_warning_says_so_and_ends_no_job() {
        let report = Report::warning("using TCP");
        assert_eq!(report.to_string(), "keel: warning: using TCP");
        assert!(!report.verdict.ends_job());
    }

    #[test]
    fn a_name_cannot_forge_a_line_or_steer_the_terminal() {
        let report = Report::new(Verdict::Deadlock, "é\nkeel: ok").evidence("\x1b[2J\u{202e}");
        assert_eq!(report.to_string(), "keel: deadlock: é\\nkeel: ok\n  \\u{1b}[2J\\u{202e}");
    }
}
