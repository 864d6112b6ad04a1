//! Which faults, choices and states of recovery runs have reached.

use std::collections::BTreeMap;
use std::fmt;

/// How often each thing happened, by a name such as `fault retry-exc in recovery`,
/// `link down: silence`, `counter reconnects` or `choice send not buffered`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<String, u64>);

impl Coverage {
    pub(crate) fn count(&mut self, name: String, times: u64) {
        if times > 0 {
            *self.0.entry(name).or_default() += times;
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (name, times) in other.iter() {
            match self.0.get_mut(name) {
                Some(sum) => *sum += times,
                None => self.count(name.to_owned(), times),
            }
        }
    }

    /// The sum of all whose names start with `prefix`.
    pub fn times(&self, prefix: &str) -> u64 {
        self.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, times)| times).sum()
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, times)| (name.as_str(), *times))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|(name, times)| writeln!(f, "{times:>12}  {name}"))
    }
}
