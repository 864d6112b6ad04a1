//! The flags that silence checks, and the rules that reports offer.

use std::path::PathBuf;

use mpi_core::report::{Check, Report};
use mpi_sim::{Rule, read_rules};

#[derive(clap::Args)]
pub struct Ignoring {
    /// Silences a check in some code: CHECK, or CHECK:library=, :function= or :file=NAME
    #[arg(long, value_name = "RULE")]
    ignore: Vec<String>,

    /// Reads such rules from a file, one on each line
    #[arg(long, value_name = "FILE")]
    ignore_file: Vec<PathBuf>,
}

impl Ignoring {
    pub fn rules(&self) -> anyhow::Result<Vec<Rule>> {
        let mut rules = Vec::new();
        for rule in &self.ignore {
            let misread = |cause| anyhow::anyhow!("cannot read --ignore {rule:?}: {cause}");
            rules.push(rule.parse().map_err(misread)?);
        }
        for path in &self.ignore_file {
            rules.extend(read_rules(path)?);
        }
        Ok(rules)
    }

    /// The words that give another command these rules, and then those that were `added`.
    pub fn flags(&self, added: &[Rule]) -> impl Iterator<Item = String> {
        let files = self.ignore_file.iter().map(|it| ("--ignore-file", it.display().to_string()));
        let rules = self.ignore.iter().cloned().chain(added.iter().map(Rule::to_string));
        let flags = files.chain(rules.map(|rule| ("--ignore", rule)));
        flags.flat_map(|(flag, value)| [flag.to_owned(), value])
    }
}

pub fn check_table() -> String {
    let row = |check: &Check| format!("\n  {check:21} {}", check.meaning());
    format!("Checks, for --ignore:{}", Check::ALL.iter().map(row).collect::<String>())
}

pub fn offered_rule(report: &Report) -> Option<Rule> {
    report.origin.as_deref().map(Rule::to_offer)
}

/// Adds the rule that silences it, if one can.
pub fn with_rule(mut report: Report) -> Report {
    if let Some(origin) = &report.origin {
        let rule = Rule::to_offer(origin).to_string();
        let is_plain = rule.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:=+".contains(it));
        let rule = if is_plain { rule.clone() } else { shell_words::quote(&rule).into_owned() };
        let aim = match origin.check {
            Check::Buffering => "assume buffering there",
            _ => "silence it",
        };
        report.advice.push(format!("To {aim}: --ignore {rule}"));
    }
    report
}
