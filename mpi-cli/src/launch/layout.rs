//! Puts each program's ranks on hosts, as the flags and the scheduler say.

use std::env;
use std::ops::Range;

use anyhow::{Context, bail, ensure};

use super::binding::{Binding, Seat};
use super::flags::{Flags, Scheduler, Section};
use super::hosts::{self, Slots};
use super::map_by::{Policy, RankBy};
use super::mapping::Mapping;
use super::placement::{self, Placement};
use super::topology::{self, Unit};
use super::{rank_file, slurm};

/// Variables that name a host file: Hydra's own, and those that PBS and LSF set for a job.
const FILE_VARIABLES: [(&str, Option<Scheduler>); 3] = [
    ("HYDRA_HOST_FILE", None),
    ("PBS_NODEFILE", Some(Scheduler::Pbs)),
    ("LSB_DJOB_HOSTFILE", Some(Scheduler::Lsf)),
];

#[derive(Default)]
pub struct Layout {
    pub mapping: Mapping,
    pub placement: Placement,
    /// Whether the hosts are those of a Slurm allocation.
    pub allocated: bool,
    /// If not, it runs on this host.
    pub has_named_hosts: bool,
    /// For each rank of a rank file.
    pub seats: Vec<Vec<Seat>>,
    /// The hosts that were last named, and the last `-ppn`.
    named: Vec<Slots>,
    ppn: Option<u32>,
    /// The host of each rank, where a file lists them.
    listed: Vec<Slots>,
}

impl Layout {
    pub fn new(flags: &Flags) -> anyhow::Result<Self> {
        let mapping = flags.mapping.resolve(flags.section.ppn.is_some())?;
        let mut this = Self { mapping, has_named_hosts: true, ..Self::default() };
        let mut slots = flags.section.slots()?;
        let heeds = |scheduler: Option<_>| scheduler.zip(flags.rmk).is_none_or(|(a, b)| a == b);
        let files = FILE_VARIABLES.iter().filter(|(_, scheduler)| heeds(*scheduler));
        let mut files = files.filter_map(|(name, _)| env::var_os(name));
        if let Some(file) = files.find(|file| slots.is_empty() && !file.is_empty()) {
            slots = hosts::read_file(file.as_ref())?;
        }
        if slots.is_empty() && slurm::in_allocation() && heeds(Some(Scheduler::Slurm)) {
            (slots, this.allocated) = (slurm::slots()?, true);
        }
        if slots.is_empty() {
            slots = flags.default_slots()?;
        }
        if slots.is_empty() {
            this.has_named_hosts = false;
            slots.push(Slots::new(hosts::own_name(), this.own_slots()));
        }
        this.named = slots;
        this.read_list()?;
        Ok(this)
    }

    /// One, as under Hydra, unless flags that only Open MPI has say how to count the cores.
    fn own_slots(&self) -> u32 {
        let Binding { elements, counts_threads, cpu_set, map, .. } = &self.mapping.binding;
        let is_counted =
            elements.is_some() || cpu_set.is_some() || *counts_threads && map.is_none();
        let slots = || self.units_here(self.mapping.binding.element()) / elements.unwrap_or(1);
        if is_counted { slots().max(1) as u32 } else { 1 }
    }

    /// For a job that a rank spawns, which goes on from `placement`.
    pub fn for_spawned(&self, placement: Placement) -> Self {
        Self {
            mapping: self.mapping.for_spawned(),
            placement,
            allocated: self.allocated,
            ..Self::default()
        }
    }

    fn read_list(&mut self) -> anyhow::Result<()> {
        let one_on = |slots: Slots| Slots { count: 1, limit: None, ..slots };
        match (&self.mapping.policy, &self.mapping.file) {
            (Policy::RankFile, Some(file)) => {
                let names = placement::evenly(self.named.clone(), 1).into_iter().map(|it| it.host);
                for line in rank_file::read(file, &names.collect::<Vec<_>>())? {
                    self.listed.push(Slots::new(line.host, 1));
                    self.seats.push(line.seats);
                }
            }
            (Policy::Sequence, Some(file)) => {
                self.listed = hosts::read_file(file)?.into_iter().map(one_on).collect();
            }
            (Policy::Sequence, None) => {
                self.listed = self.named.iter().cloned().map(one_on).collect()
            }
            _ => return Ok(()),
        }
        self.has_named_hosts = true;
        Ok(())
    }

    pub fn place(&mut self, section: &Section) -> anyhow::Result<Range<u32>> {
        // The first program's hosts have been read.
        let is_first = self.placement.slots() == 0;
        let own = if is_first { Vec::new() } else { section.slots()? };
        if !self.listed.is_empty() {
            let is_free = own.is_empty() && section.ppn.is_none();
            ensure!(
                is_free,
                "a file lists each rank's host; leave out -ppn, and -host after a `:`"
            );
            return self.place_listed(section.ranks);
        }
        let starts_anew = is_first || !own.is_empty() || section.ppn.is_some();
        if !own.is_empty() {
            (self.named, self.has_named_hosts) = (own, true);
        }
        self.ppn = section.ppn.or(self.ppn);
        let slots = if starts_anew { self.mapped_slots(section.ranks)? } else { Vec::new() };
        let ranks = self.placement.place(slots, section.ranks)?;
        let is_pattern = matches!(self.mapping.policy, Policy::PerHost(_) | Policy::PerUnit(..));
        let (wanted, total) = (ranks.end - ranks.start, self.placement.slots());
        ensure!(
            !is_pattern || wanted <= total,
            "-n {wanted} is more than the {total} that the ppr pattern puts on these hosts; \
             lower -n, add hosts, or use -ppn, which goes round again"
        );
        match self.mapping.order {
            Some(RankBy::Node) => self.placement.number_round_hosts(ranks.clone()),
            Some(_) => self.placement.number_by_host(ranks.clone()),
            None => {}
        }
        if self.mapping.keeps_to_slots && !self.has_named_hosts {
            let cores = self.units_here(self.mapping.binding.element());
            ensure!(
                ranks.end as usize <= cores,
                "{} ranks would oversubscribe the {cores} slots of this host, which the flags \
                 forbid",
                ranks.end
            );
        }
        Ok(ranks)
    }

    fn place_listed(&mut self, ranks: Option<u32>) -> anyhow::Result<Range<u32>> {
        let (placed, lines) = (self.placement.host_of_rank.len(), self.listed.len());
        let end = ranks.map_or(lines.max(placed + 1), |ranks| placed + ranks as usize);
        let mut slots = self.listed.get(placed..end).map(<[_]>::to_vec).with_context(|| {
            format!("the job has {end} ranks, and the file of their places has {lines}")
        })?;
        self.name_this_host(&mut slots);
        self.placement.limit(&slots, false);
        self.placement.place(slots, None)
    }

    /// Gives this host one name, which in an allocation is Slurm's.
    fn name_this_host(&self, slots: &mut [Slots]) {
        let own = hosts::own_name();
        let allocated =
            self.named.iter().find(|it| self.allocated && hosts::is_local(&it.host, &own));
        let name = allocated.map(|slots| &slots.host).or(Some(&own).filter(|_| !self.allocated));
        for slots in slots.iter_mut().filter(|slots| hosts::is_local(&slots.host, &own)) {
            name.inspect(|name| slots.host.clone_from(name));
        }
    }

    fn mapped_slots(&mut self, wanted: Option<u32>) -> anyhow::Result<Vec<Slots>> {
        let (mut slots, own) = (self.named.clone(), hosts::own_name());
        self.name_this_host(&mut slots);
        if self.mapping.avoids_this_host {
            slots.retain(|slots| !hosts::is_local(&slots.host, &own));
            ensure!(!slots.is_empty(), "the flags keep ranks off this host, and no other is named");
        }
        self.placement.limit(&slots, self.mapping.keeps_to_slots && self.has_named_hosts);
        let by_policy = match self.mapping.policy {
            Policy::PerHost(ranks) => Some(ranks),
            Policy::PerUnit(ranks, unit) => {
                // Each agent checks that its host has as many.
                let units = self.units_here(unit);
                self.mapping.binding.expected_units = Some(units);
                Some(ranks.saturating_mul(units as u32))
            }
            _ => None,
        };
        let agree = by_policy.zip(self.ppn).is_none_or(|(a, b)| a == b);
        ensure!(agree, "-ppn and --map-by ppr give each host different numbers of ranks; use one");
        let named = slots.clone();
        if let Some(ranks) = by_policy.or(self.ppn) {
            slots = placement::evenly(slots, ranks);
            let room = |it: &Slots| self.placement.room_on(&it.host).min(ranks);
            let all_room: u64 = slots.iter().map(|it| u64::from(room(it))).sum();
            // A host that earlier programs have filled does no harm if the others suffice.
            let fits = wanted.is_some_and(|wanted| u64::from(wanted) <= all_room);
            let is_spared = |it: &Slots| fits && self.placement.ranks_on(&it.host) > 0;
            if let Some(Slots { host, .. }) =
                slots.iter().find(|it| room(it) < ranks && !is_spared(it))
            {
                bail!(
                    "{host} may not take {ranks} more ranks: see its max_slots, or \
                     --nooversubscribe"
                );
            }
        }
        if self.mapping.policy == Policy::Node {
            slots = placement::in_turns(slots)?;
        }
        Ok(self.placement.free_first(slots, &named))
    }

    fn units_here(&self, unit: Unit) -> usize {
        let all = topology::allowed();
        unit.split(&self.mapping.binding.usable(&all).unwrap_or(all)).len().max(1)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: Flags,
    }

    /// Each rank's host, or the error. `line` has each program's flags.
    fn placed(line: &str) -> String {
        let parse =
            |part: &str| Line::parse_from(["keel"].into_iter().chain(part.split(' '))).flags;
        let programs: Vec<_> = line.split(" : ").map(parse).collect();
        let mut layout = Layout::new(&programs[0]).unwrap();
        if let Err(error) = programs.iter().try_for_each(|it| layout.place(&it.section).map(drop)) {
            return error.to_string();
        }
        let Placement { hosts, host_of_rank, .. } = &layout.placement;
        host_of_rank.iter().map(|&host| &*hosts[host as usize]).collect()
    }

    #[test]
    fn a_program_that_restarts_the_list_takes_free_slots_first() {
        for (line, hosts) in [
            ("-H a:2,b:2 -N 2 -n 2 : -N 2 -n 2", "aabb"),
            ("-H a:2,b:2 -N 2 -n 2 --map-by :nooversubscribe : -N 2 -n 2", "aabb"),
            ("-H a:2,b:2 -n 2 : -H a:2,b:2 -n 2", "aabb"),
            ("-H a:2,b:2 -n 1 : -H A:2,b:2 -n 2 : -n 1", "aabb"),
            ("-H a:2,b:2 -n 2 : -H a:2,b:2 -n 4", "aabbaa"),
            ("-H a:2,b:2 --map-by node -n 1 : -H a:2,b:2 -n 3", "abab"),
            ("-H a,b -N 2 -n 1 : -N 2 -n 3", "aabb"),
            ("-H a:4,b:4 -n 1 -N 1 : -n 4 -N 2", "aaabb"),
        ] {
            assert_eq!(placed(line), hosts, "{line}");
        }
    }

    #[test]
    fn more_ranks_than_a_pattern_holds_are_refused_but_ppn_goes_round() {
        for line in [
            "-H a --map-by ppr:1:node -n 2",
            "-H a --map-by ppr:1:package -n 2000",
            "-H a:2,b:2 --map-by ppr:1:node -n 4",
            "-H a,b --map-by ppr:1:node -n 1 : -n 3",
        ] {
            assert!(placed(line).contains("that the ppr pattern puts"), "{line}");
        }
        assert_eq!(placed("-H a,b --map-by ppr:2:node -n 4"), "aabb");
        assert_eq!(placed("-H a,b --ppn 2 -n 5"), "aabba");
    }
}
