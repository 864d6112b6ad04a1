//! Which host each rank runs on. Ranks fill the slots in order, and then go round again.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::ensure;

use super::binding::BindTo;
use super::hosts::Slots;

pub const MOST_RANKS: u32 = 1 << 20;

#[derive(Default)]
pub struct Placement {
    /// The hosts that have ranks, in the order of their first ranks.
    pub hosts: Vec<String>,
    pub host_of_rank: Vec<u32>,
    index_of_host: HashMap<String, u32>,
    /// By the name in lower case, since host names have no case.
    rules: HashMap<String, Rules>,
    slots: Vec<Slots>,
    all_slots: u64,
    /// The entry of `slots` that is being filled, and how many of its slots are taken.
    next: (usize, u32),
}

#[derive(Default)]
struct Rules {
    ranks: u32,
    limit: Option<u32>,
    binding: Option<BindTo>,
}

impl Placement {
    /// Places `ranks` more ranks, or one in each slot. With no `slots`, goes on with the last ones.
    pub fn place(&mut self, slots: Vec<Slots>, ranks: Option<u32>) -> anyhow::Result<Range<u32>> {
        if !slots.is_empty() {
            self.all_slots = slots.iter().map(|slots| u64::from(slots.count)).sum();
            (self.slots, self.next) = (slots, (0, 0));
        }
        let first = self.host_of_rank.len() as u32;
        let end = u64::from(first) + ranks.map_or(self.all_slots, u64::from);
        ensure!(end <= MOST_RANKS.into(), "{end} ranks are more than the {MOST_RANKS} of one job");
        while (self.host_of_rank.len() as u64) < end {
            if self.next.0 == self.slots.len() {
                let mut slots = std::mem::take(&mut self.slots);
                slots.retain(|slots| self.room_on(&slots.host) > 0);
                ensure!(
                    !slots.is_empty(),
                    "the hosts may take only {} of the {end} ranks, by their max_slots or by \
                     --nooversubscribe",
                    self.host_of_rank.len()
                );
                (self.slots, self.next) = (slots, (0, 0));
            }
            let (entry, taken) = self.next;
            let Slots { host, count, .. } = &self.slots[entry];
            let has_room = self.room_on(host) > 0;
            self.next =
                if has_room && taken + 1 < *count { (entry, taken + 1) } else { (entry + 1, 0) };
            if has_room {
                let index = self.index_of_host.entry(host.to_lowercase()).or_insert_with(|| {
                    self.hosts.push(host.clone());
                    self.hosts.len() as u32 - 1
                });
                self.host_of_rank.push(*index);
                self.rules.entry(host.to_lowercase()).or_default().ranks += 1;
            }
        }
        Ok(first..end as u32)
    }

    /// Takes in what `slots` say of their hosts. If `is_strict`, none takes more than its slots.
    pub fn limit(&mut self, slots: &[Slots], is_strict: bool) {
        let mut seen = HashSet::new();
        for Slots { host, count, limit, binding } in slots {
            let rules = self.rules.entry(host.to_lowercase()).or_default();
            let before = if seen.insert(host.to_lowercase()) { Some(0) } else { rules.limit };
            let limit = if is_strict { Some(*count) } else { *limit };
            rules.limit = before.zip(limit).map(|(before, more)| before.saturating_add(more));
            rules.binding = binding.clone().or(rules.binding.take());
        }
    }

    pub fn room_on(&self, host: &str) -> u32 {
        let room = |rules: &Rules| Some(rules.limit?.saturating_sub(rules.ranks));
        self.rules.get(&host.to_lowercase()).and_then(room).unwrap_or(u32::MAX)
    }

    pub fn ranks_on(&self, host: &str) -> u32 {
        self.rules.get(&host.to_lowercase()).map_or(0, |rules| rules.ranks)
    }

    /// Moves those of `slots` that earlier programs have filled to the end. Their ranks count first
    /// against what a host has in `named` beyond `slots`, as when `-ppn` takes only a part of it.
    pub fn free_first(&self, slots: Vec<Slots>, named: &[Slots]) -> Vec<Slots> {
        let mut spare: HashMap<String, i64> = HashMap::new();
        for (list, sign) in [(named, 1), (&slots[..], -1)] {
            for Slots { host, count, .. } in list {
                *spare.entry(host.to_lowercase()).or_default() += sign * i64::from(*count);
            }
        }
        let (mut free, mut filled, mut used) = (Vec::new(), Vec::new(), HashMap::new());
        for entry in slots {
            let used = used.entry(entry.host.to_lowercase()).or_insert_with_key(|host| {
                (i64::from(self.ranks_on(host)) - spare[host].max(0)).max(0) as u32
            });
            let taken = entry.count.min(*used);
            *used -= taken;
            for (list, count) in [(&mut free, entry.count - taken), (&mut filled, taken)] {
                list.extend((count > 0).then(|| Slots { count, ..entry.clone() }));
            }
        }
        free.append(&mut filled);
        free
    }

    /// For each host, what its line of a host file says.
    pub fn bindings(&self) -> Vec<Option<BindTo>> {
        self.hosts.iter().map(|host| self.rules[&host.to_lowercase()].binding.clone()).collect()
    }

    /// Gives the numbers `ranks` out again, so that each host's are in a row.
    pub fn number_by_host(&mut self, ranks: Range<u32>) {
        let (hosts, mut firsts) = (self.hosts_of(ranks), HashMap::new());
        hosts.iter().enumerate().for_each(|(at, &host)| _ = firsts.entry(host).or_insert(at));
        hosts.sort_by_key(|host| firsts[host]);
    }

    /// The same, so that the hosts take one each in turn.
    pub fn number_round_hosts(&mut self, ranks: Range<u32>) {
        let (hosts, mut turns) = (self.hosts_of(ranks), HashMap::new());
        let turn =
            |&host: &u32| (*turns.entry(host).and_modify(|turn| *turn += 1).or_insert(0), host);
        let mut order: Vec<(u32, u32)> = hosts.iter().map(turn).collect();
        order.sort_by_key(|&(turn, _)| turn);
        hosts.iter_mut().zip(order).for_each(|(place, (_, host))| *place = host);
    }

    fn hosts_of(&mut self, ranks: Range<u32>) -> &mut [u32] {
        &mut self.host_of_rank[ranks.start as usize..ranks.end as usize]
    }

    /// For another job, which takes the next slots.
    pub fn sequel(&self) -> Self {
        let Self { all_slots, next, .. } = *self;
        Self { slots: self.slots.clone(), all_slots, next, ..Self::default() }
    }

    pub fn slots(&self) -> u32 {
        self.all_slots.min(MOST_RANKS.into()) as u32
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
    Ok(turns.into_iter().map(|(_, host)| Slots::new(host, 1)).collect())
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
