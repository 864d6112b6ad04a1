//! A file of rules, one on each line.

use super::Rule;
use mpi_core::report::{Report, Verdict};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const LARGEST: u64 = 1 << 20;

pub fn read_rules(path: &Path) -> Result<Vec<Rule>, Report> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(LARGEST + 1).read_to_end(&mut bytes));
    read.map_err(|error| error.to_string()).and_then(|_| parse(&bytes)).map_err(|cause| {
        let summary = format!("cannot read the rules in {}: {cause}", path.display());
        Report::new(Verdict::Misconfigured, summary)
            .advice("Each line has one rule, as a report prints it. A # starts a comment.")
    })
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Rule>, String> {
    if bytes.len() as u64 > LARGEST {
        return Err(format!("it is longer than {} MiB", LARGEST >> 20));
    }
    // A byte order mark picks the encoding. A comment may be in any.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let rule = |(line, number): (&str, u32)| {
        let rule = match bare(line) {
            "" => return None,
            rule if rule.contains(['\0', char::REPLACEMENT_CHARACTER]) => {
                Err("it is not UTF-8 text".to_owned())
            }
            rule => rule.parse(),
        };
        Some(rule.map_err(|cause| format!("line {number}: {cause}")))
    };
    text.split(['\n', '\r']).zip(1..).filter_map(rule).collect()
}

/// Without its comment, and the flag and quotes that it was copied with.
fn bare(line: &str) -> &str {
    // A lambda's name has a `#` inside it.
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(is_blank);
    let comment = line.match_indices('#').map(|(at, _)| at).find(starts_word);
    let line = line[..comment.unwrap_or(line.len())].trim_matches(is_blank);
    let line = line.strip_prefix("--ignore").map_or(line, |it| it.trim_start_matches([' ', '=']));
    let unquoted = |quote| line.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('\'').or_else(|| unquoted('"')).unwrap_or(line)
}

/// Files that were joined have byte order marks inside.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}
