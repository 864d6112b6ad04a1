//! Which processors ranks are to have, as flags and files say it. `agent/binding.rs` finds them.

use std::str::FromStr;

use nix::sched::CpuSet;
use serde::{Deserialize, Serialize};

use super::topology::Unit;

/// All that the agents are told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub to: BindTo,
    /// Ranks are dealt out to groups of this many of a unit, and are bound within their group.
    pub map: Option<(Unit, usize)>,
    pub deal: Deal,
    /// How many processing elements each rank gets.
    pub elements: Option<usize>,
    /// Whether those are hardware threads, and not cores.
    pub counts_threads: bool,
    /// The only elements to use.
    pub cpu_set: Option<CpuList>,
    /// How many of the mapped unit each host was taken to have.
    pub expected_units: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Deal {
    #[default]
    InTurn,
    /// As many to each group as that would give it, but with numbers in a row.
    InBlocks,
    /// This many in a row to each.
    Each(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BindTo {
    pub target: Target,
    pub may_overload: bool,
    /// Whether ranks may run unbound where the system forbids binding.
    pub is_optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Target {
    #[default]
    Auto,
    None,
    /// Each rank takes this many units in turn.
    Units(Unit, usize),
    /// Each takes one processor, in the order of the kernel's numbers.
    RoundRobin,
    /// The processors of a host's first ranks, by the kernel's numbers.
    User(Vec<CpuList>),
    /// Each takes the next element of the CPU set.
    Ordered,
}

/// The word of `known` that `text` is, or else the only one that it begins, as Open MPI 5 allows.
pub fn keyword(text: &str, known: &'static str) -> Option<&'static str> {
    let text = text.to_lowercase();
    let fits: Vec<_> = known.split(' ').filter(|word| word.starts_with(&text)).collect();
    fits.iter().find(|word| **word == text).or(fits.first().filter(|_| fits.len() == 1)).copied()
}

pub fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=CpuSet::count()).contains(count));
    count.ok_or_else(|| format!("`{text:.40}` is not a count from 1 to {}", CpuSet::count()))
}

impl FromStr for BindTo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once(':').unwrap_or((text, ""));
        let target = match (Unit::named(name), keyword(name, "auto none rr user cpu-list cpulist"))
        {
            (_, Some("user")) => return Ok(Self { target: user(rest)?, ..Self::default() }),
            (Some(unit), None) => Target::Units(unit, 1),
            (None, Some("auto" | "cpu-list" | "cpulist")) => Target::Auto,
            (None, Some("none")) => Target::None,
            (None, Some("rr")) => Target::RoundRobin,
            _ => return Err(format!("use auto, none, {}, or user:0+1,2+3", Unit::NAMES)),
        };
        let mut this = Self { target, ..Self::default() };
        for word in rest.split([':', ',']).filter(|word| !word.is_empty()) {
            match (
                keyword(word, "overload-allowed no-overload if-supported ordered"),
                &mut this.target,
            ) {
                (Some("overload-allowed"), _) => this.may_overload = true,
                (Some("no-overload"), _) => this.may_overload = false,
                (Some("if-supported"), _) => this.is_optional = true,
                (Some(_), Target::Auto) => this.target = Target::Ordered,
                (None, Target::Units(_, each)) => *each = count(word)?,
                _ => return Err(format!("`{word:.40}` means nothing after {name}")),
            }
        }
        Ok(this)
    }
}

/// Reads `0+2,4-7,3x2`: one entry for each rank, where `x` repeats it.
fn user(text: &str) -> Result<Target, String> {
    let mut lists = Vec::new();
    for entry in text.split(',') {
        let (list, times) = entry.split_once('x').unwrap_or((entry, "1"));
        lists
            .extend(std::iter::repeat_n(list.replace('+', ",").parse::<CpuList>()?, count(times)?));
        if lists.len() > 1 << 16 {
            return Err("it binds more than 65536 ranks of a host".to_owned());
        }
    }
    Ok(Target::User(lists))
}

/// Such as `0,2,4-7`, in the order given, with no number twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuList(pub Vec<usize>);

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut numbers, mut seen) = (Vec::new(), CpuSet::new());
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let [first, last] = [first, last].map(|it| it.trim().parse::<usize>().ok());
            let ends =
                first.zip(last).filter(|&(first, last)| first <= last && last < CpuSet::count());
            let most = CpuSet::count() - 1;
            let wrong = || format!("`{range:.40}` is not a number or a range from 0 to {most}");
            let (first, last) = ends.ok_or_else(wrong)?;
            for number in first..=last {
                if seen.is_set(number) == Ok(false) && seen.set(number).is_ok() {
                    numbers.push(number);
                }
            }
        }
        Ok(Self(numbers))
    }
}

/// A part of what follows `slot=` in a rank file. None stands for `*`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    /// If sockets are named, the elements are counted within each.
    pub sockets: Option<CpuList>,
    pub elements: Option<CpuList>,
}
