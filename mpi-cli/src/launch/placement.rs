//! Which host each rank runs on. Ranks fill the slots in order, and then go round again.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::ensure;

use super::hosts::Slots;

pub const MOST_RANKS: u32 = 1 << 20;

#[derive(Default)]
pub struct Placement {
    /// The hosts that have ranks, in the order of their first ranks.
    pub hosts: Vec<String>,
    pub host_of_rank: Vec<u32>,
    index_of_host: HashMap<String, u32>,
    slots: Vec<Slots>,
    /// The entry of `slots` that is being filled, and how many of its slots are taken.
    next: (usize, u32),
}

impl Placement {
    /// Places `ranks` more ranks, or one in each slot. With no `slots`, goes on with the last ones.
    pub fn place(&mut self, slots: Vec<Slots>, ranks: Option<u32>) -> anyhow::Result<Range<u32>> {
        if !slots.is_empty() {
            (self.slots, self.next) = (slots, (0, 0));
        }
        let all_slots = || self.slots.iter().map(|slots| u64::from(slots.count)).sum();
        let first = self.host_of_rank.len() as u32;
        let end = u64::from(first) + ranks.map_or_else(all_slots, u64::from);
        ensure!(end <= MOST_RANKS.into(), "{end} ranks are more than the {MOST_RANKS} of one job");
        for _ in u64::from(first)..end {
            let (entry, taken) = self.next;
            let Slots { host, count } = &self.slots[entry];
            // Host names have no case.
            let index = self.index_of_host.entry(host.to_lowercase()).or_insert_with(|| {
                self.hosts.push(host.clone());
                self.hosts.len() as u32 - 1
            });
            self.host_of_rank.push(*index);
            let is_full = taken + 1 == *count;
            self.next =
                if is_full { ((entry + 1) % self.slots.len(), 0) } else { (entry, taken + 1) };
        }
        Ok(first..end as u32)
    }

    /// For another job, which takes the next slots.
    pub fn sequel(&self) -> Self {
        Self { slots: self.slots.clone(), next: self.next, ..Self::default() }
    }

    pub fn slots(&self) -> u32 {
        self.slots.iter().fold(0, |all: u32, slots| all.saturating_add(slots.count)).min(MOST_RANKS)
    }

    pub fn ranks_by_host(&self) -> Vec<(String, u32)> {
        let mut hosts: Vec<_> = self.hosts.iter().map(|host| (host.clone(), 0)).collect();
        self.host_of_rank.iter().for_each(|&host| hosts[host as usize].1 += 1);
        hosts
    }
}

/// Gives each host `count` slots, however often it is listed.
pub fn evenly(mut slots: Vec<Slots>, count: u32) -> Vec<Slots> {
    let mut seen = HashSet::new();
    slots.retain(|slots| seen.insert(slots.host.to_lowercase()));
    slots.into_iter().map(|slots| Slots { count, ..slots }).collect()
}

/// Reorders the slots so that the hosts take one rank each in turn, while they have slots left.
pub fn in_turns(slots: Vec<Slots>) -> anyhow::Result<Vec<Slots>> {
    let mut filled = Placement::default();
    if !slots.is_empty() {
        filled.place(slots, None)?;
    }
    let hosts = filled.ranks_by_host().into_iter();
    let turns = hosts.flat_map(|(host, count)| (0..count).map(move |turn| (turn, host.clone())));
    let mut turns: Vec<_> = turns.collect();
    turns.sort_by_key(|&(turn, _)| turn);
    Ok(turns.into_iter().map(|(_, host)| Slots { host, count: 1 }).collect())
}

/// The value of `PMI_process_mapping`: blocks of (first host, hosts, ranks on each), which the
/// reader repeats until every rank has a host. It must be short, so one round is written.
pub fn process_mapping(host_of_rank: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in host_of_rank[..period(host_of_rank)].chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, hosts, each)) if *first + *hosts == run[0] && *each == run.len() => {
                *hosts += 1
            }
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks = blocks.iter().map(|(first, hosts, each)| format!(",({first},{hosts},{each})"));
    format!("(vector{})", blocks.collect::<String>())
}

/// The length of the shortest start that gives `items` when repeated, by Knuth, Morris and Pratt.
fn period(items: &[u32]) -> usize {
    let mut borders = vec![0; items.len()];
    for at in 1..items.len() {
        let mut border = borders[at - 1];
        while border > 0 && items[at] != items[border] {
            border = borders[border - 1];
        }
        borders[at] = border + usize::from(items[at] == items[border]);
    }
    items.len() - borders.last().unwrap_or(&0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::hosts::parse_list;

    fn placed(list: &str, ranks: Option<u32>) -> Placement {
        let mut placement = Placement::default();
        placement.place(parse_list(list, &[]).unwrap(), ranks).unwrap();
        placement
    }

    #[test]
    fn ranks_fill_the_slots_and_go_round() {
        assert_eq!(placed("a:2,b", Some(7)).host_of_rank, [0, 0, 1, 0, 0, 1, 0]);
        assert_eq!(placed("a,b,A", None).ranks_by_host(), [("a".into(), 2), ("b".into(), 1)]);
        assert_eq!(placed("a:2,b", Some(2)).hosts, ["a"]);
    }

    #[test]
    fn a_second_program_takes_the_next_slots() {
        let mut placement = placed("a:2,b:2", Some(1));
        assert_eq!(placement.place(Vec::new(), Some(2)).unwrap(), 1..3);
        assert_eq!(placement.host_of_rank, [0, 0, 1]);
    }

    #[test]
    fn the_mapping_is_one_round_of_blocks() {
        let mapping = |list, ranks| process_mapping(&placed(list, Some(ranks)).host_of_rank);
        assert_eq!(mapping("a", 256), "(vector,(0,1,1))");
        assert_eq!(mapping("a:2,b:2", 4), "(vector,(0,2,2))");
        assert_eq!(mapping("a,b,c", 10_000), "(vector,(0,3,1))");
        assert_eq!(mapping("a:4,b:4,c:2", 25), "(vector,(0,2,4),(2,1,2))");
    }
}
