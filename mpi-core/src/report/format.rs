//! Lists and counts in English, and text made safe for a terminal.

use fabric_trait::Rank;
use std::fmt::{self, Write};

/// A list names at most this many items, and counts the rest.
const LISTED: usize = 12;

/// "rank 3", "ranks 0 and 1", "ranks 0-3, 7" or "ranks 0, 2, ..., 998", in order and each once.
/// Those of other jobs follow, as in "rank 0 and ranks 0-3 of job 1".
pub fn ranks(ranks: impl IntoIterator<Item = Rank>) -> String {
    let mut ranks: Vec<_> = ranks.into_iter().map(|rank| (rank.job(), rank.in_job())).collect();
    ranks.sort_unstable();
    ranks.dedup();
    if ranks.is_empty() {
        return "no rank".to_owned();
    }
    list(ranks.chunk_by(|one, other| one.0 == other.0).map(|of_job| {
        let named = of_one_job(&of_job.iter().map(|it| it.1).collect::<Vec<_>>());
        match of_job[0].0 {
            0 => named,
            job => format!("{named} of job {job}"),
        }
    }))
}

fn of_one_job(numbers: &[u32]) -> String {
    match numbers {
        [only] => format!("rank {only}"),
        [first, second] => format!("ranks {first} and {second}"),
        _ => format!("ranks {}", runs(numbers)),
    }
}

/// Folds rising numbers into runs with an even step.
fn runs(numbers: &[u32]) -> String {
    let mut parts = Vec::new();
    let mut rest = numbers;
    while let [first, others @ ..] = rest {
        if parts.len() == LISTED {
            return format!("{} and {} more", parts.join(", "), rest.len());
        }
        let step = others.first().map_or(0, |second| second - first);
        let len = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let (part, used) = match (step, len) {
            (1, 2..) => (format!("{first}-{}", rest[len - 1]), len),
            (_, 5..) => (format!("{first}, {}, ..., {}", rest[1], rest[len - 1]), len),
            _ => (first.to_string(), 1),
        };
        parts.push(part);
        rest = &rest[used..];
    }
    parts.join(", ")
}

/// "a", "a and b", "a, b and c", or the first few "and 30 more".
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let mut named: Vec<_> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    let last = match items.count() {
        0 => named.pop().unwrap_or_default(),
        more => format!("{more} more"),
    };
    if named.is_empty() { last } else { format!("{} and {last}", named.join(", ")) }
}

/// "1 message" or "3 messages", for a noun whose plural adds an s.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Shows text on one line, with anything that would steer a terminal written as an escape.
pub struct Inert<'a>(pub &'a str);

impl fmt::Display for Inert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            let reorders_or_breaks =
                matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders_or_breaks {
                write!(f, "{}", character.escape_default())
            } else {
                f.write_char(character)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(numbers: impl IntoIterator<Item = u32>) -> String {
        ranks(numbers.into_iter().map(Rank))
    }

    #[test]
    fn ranks_fold_into_runs() {
        assert_eq!(named([]), "no rank");
        assert_eq!(named([3, 3]), "rank 3");
        assert_eq!(named([1, 0]), "ranks 0 and 1");
        assert_eq!(named([7, 0, 1, 2, 3]), "ranks 0-3, 7");
        assert_eq!(named([0, 2, 4]), "ranks 0, 2, 4");
        assert_eq!(named((0..1000).step_by(2)), "ranks 0, 2, ..., 998");
    }

    #[test]
    fn long_lists_count_what_they_leave_out() {
        assert!(named((2..102).map(|root| root * root)).ends_with("144, 169 and 88 more"));
        assert_eq!(list(["a"]), "a");
        assert_eq!(list(["a", "b", "c"]), "a, b and c");
        assert!(list(1..=20).ends_with("11, 12 and 8 more"));
    }
}
