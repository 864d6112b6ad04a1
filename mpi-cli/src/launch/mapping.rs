//! `--map-by`, `--rank-by` and their kin: how ranks are dealt out to hosts, and within each.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::binding::{BindTo, Binding, CpuList, Deal, Target};
use super::map_by::{MapBy, Policy, Qualifier, RankBy};
use super::topology::Unit;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Mapping and binding")]
pub struct MappingFlags {
    /// slot, node, seq, a unit such as socket, or ppr:N:UNIT for N ranks in each. Then any of
    /// :PE=N for N cores each, :nolocal, :nooversubscribe and :hwtcpus
    #[arg(long, value_name = "POLICY")]
    pub map_by: Vec<MapBy>,

    /// From a variable. Any flag overrules it.
    #[arg(long, hide = true)]
    default_map_by: Vec<MapBy>,

    /// Numbers the ranks host by host (slot), round the hosts (node), or unit by unit (fill)
    #[arg(long, value_name = "ORDER")]
    rank_by: Option<RankBy>,

    /// A file with each rank's host and cores, as `rank 0=host slot=0:0-3`
    #[arg(long, value_name = "FILE")]
    rankfile: Option<PathBuf>,

    /// auto, none, hwthread, core, l2cache, l3cache, numa or socket; core:4 gives each rank four
    /// cores, and user:0+1,2+3 names them. auto shares out the cores evenly if the ranks fit
    #[arg(long, value_name = "WHAT", default_value = "auto")]
    bind_to: BindTo,

    /// The only cores to use on each host, such as 0-3,8
    #[arg(long, value_name = "LIST")]
    cpu_set: Option<CpuList>,
}

/// What all those flags come to.
#[derive(Clone, Default)]
pub struct Mapping {
    pub policy: Policy,
    /// For a sequence or a rank file.
    pub file: Option<PathBuf>,
    pub order: Option<RankBy>,
    pub avoids_this_host: bool,
    pub keeps_to_slots: bool,
    pub binding: Binding,
}

impl MappingFlags {
    pub fn resolve(&self, has_ppn: bool) -> anyhow::Result<Mapping> {
        let by_file = self.rankfile.iter().map(|file| MapBy {
            policy: Some(Policy::RankFile),
            qualifiers: vec![Qualifier::File(file.clone())],
        });
        let given: Vec<_> = self.map_by.iter().cloned().chain(by_file).collect();
        let mut policies: Vec<_> = given.iter().filter_map(|it| it.policy.as_ref()).collect();
        policies.dedup();
        ensure!(
            policies.len() < 2,
            "the flags ask for two mappings; give one --map-by or --rankfile"
        );
        let takes_defaults = policies.is_empty() && !has_ppn;
        let defaults =
            self.default_map_by.iter().filter(|it| takes_defaults || it.policy.is_none());

        let binding = Binding {
            to: self.bind_to.clone(),
            cpu_set: self.cpu_set.clone(),
            ..Binding::default()
        };
        let mut mapping = Mapping { order: self.rank_by, binding, ..Mapping::default() };
        for MapBy { policy, qualifiers } in defaults.chain(&given) {
            mapping.policy = policy.clone().unwrap_or(mapping.policy);
            qualifiers.iter().for_each(|qualifier| mapping.qualify(qualifier.clone()));
        }
        mapping.settle()?;
        Ok(mapping)
    }
}

impl Mapping {
    fn qualify(&mut self, qualifier: Qualifier) {
        let binding = &mut self.binding;
        match qualifier {
            Qualifier::Elements(elements) => binding.elements = Some(elements),
            Qualifier::Oversubscribe(may) => {
                (self.keeps_to_slots, binding.to.may_overload) =
                    (!may, may || binding.to.may_overload)
            }
            Qualifier::NoLocal => self.avoids_this_host = true,
            Qualifier::CountThreads(counts) => binding.counts_threads = counts,
            Qualifier::File(file) => self.file = Some(file),
            Qualifier::CpuSet(list) => binding.cpu_set = Some(list),
            Qualifier::Ordered => binding.to.target = Target::Ordered,
        }
    }

    /// Works out the binding, and refuses what could be only half obeyed.
    fn settle(&mut self) -> anyhow::Result<()> {
        let binding = &mut self.binding;
        (binding.map, binding.deal) = match self.policy {
            // One core cannot hold several, so this is taken to mean the next ones.
            Policy::Units(Unit::Core | Unit::Thread, 1) if binding.elements.is_some() => {
                (None, Deal::InTurn)
            }
            Policy::Units(unit, width) => (Some((unit, width)), Deal::InTurn),
            Policy::PerUnit(ranks, unit) => (Some((unit, 1)), Deal::Each(ranks as usize)),
            _ => (None, Deal::InTurn),
        };
        binding.counts_threads |= matches!(self.policy, Policy::Units(Unit::Thread, _));
        match self.order {
            Some(RankBy::Fill) if binding.deal == Deal::InTurn => binding.deal = Deal::InBlocks,
            Some(RankBy::Units(unit)) if binding.map == Some((unit, 1)) => {
                binding.deal = Deal::InTurn
            }
            Some(RankBy::Units(_)) => {
                bail!("--rank-by must name the unit of --map-by; or use --rankfile")
            }
            _ => {}
        }
        let target = &binding.to.target;
        ensure!(
            binding.elements.is_none()
                || matches!(
                    target,
                    Target::Auto
                        | Target::None
                        | Target::Ordered
                        | Target::Units(Unit::Core | Unit::Thread, 1)
                ),
            "PE=N gives each rank N cores, so --bind-to can only be core, hwthread or none"
        );
        ensure!(
            *target != Target::Ordered || binding.cpu_set.is_some(),
            "`ordered` needs a list of cores: add --cpu-set"
        );
        ensure!(
            binding.map.is_none()
                || !matches!(target, Target::User(_) | Target::RoundRobin | Target::Ordered),
            "that -bind-to names each rank's processors itself; leave out --map-by"
        );
        let is_listed = matches!(self.policy, Policy::RankFile | Policy::Sequence);
        ensure!(self.file.is_none() || is_listed, "file= is for --map-by seq and rankfile");
        if self.policy == Policy::RankFile {
            ensure!(
                !matches!(target, Target::User(_) | Target::RoundRobin),
                "a rank file names each rank's cores; leave out -bind-to"
            );
            ensure!(self.file.is_some(), "the rank file is not named: use --rankfile FILE");
            ensure!(
                binding.elements.is_none() && binding.cpu_set.is_none() && !self.avoids_this_host,
                "a rank file names each rank's host and cores; leave out PE=, --cpu-set and \
                 --nolocal"
            );
        }
        ensure!(
            !is_listed || matches!(self.order, None | Some(RankBy::Slot)),
            "the file gives the order of the ranks; leave out --rank-by"
        );
        Ok(())
    }

    /// For a job that a rank spawns. Its parents have the cores that it would be bound to.
    pub fn for_spawned(&self) -> Self {
        let to = BindTo { target: Target::None, ..BindTo::default() };
        let Binding { cpu_set, counts_threads, .. } = self.binding.clone();
        Self {
            binding: Binding { to, cpu_set, counts_threads, ..Binding::default() },
            ..Self::default()
        }
    }
}
