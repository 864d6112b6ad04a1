//! Rules that silence a check in some code, or assume buffering there.

mod file;
mod rule;
#[cfg(test)]
mod tests;

pub use file::read_rules;
pub use rule::Rule;

use mpi_core::report::{Check, Stack};
use mpi_runtime::stacks::Depth;

/// Whether one of `rules` silences `check` at a call. Its `stack` is worked out only if a rule
/// needs it, and no deeper.
pub(crate) fn silences(rules: &[Rule], check: Check, stack: impl FnOnce(Depth) -> Stack) -> bool {
    let mut rules = rules.iter().filter(|rule| rule.is_for(check));
    let stack = rules.clone().filter_map(Rule::depth).max().map(stack).unwrap_or_default();
    rules.any(|rule| rule.holds(&stack))
}

/// Whether `check` is silenced anywhere.
pub(crate) fn mentions(rules: &[Rule], check: Check) -> bool {
    rules.iter().any(|rule| rule.is_for(check))
}
