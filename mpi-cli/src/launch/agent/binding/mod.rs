//! Which processors each of a host's ranks may use.
//!
//! By default the cores are shared out evenly. Ranks then never compete for a core, a rank's
//! threads have its whole share, and two small jobs on one large host do not both land on core 0.

use mpi_core::report::{Report, Verdict, count};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::launch::binding::{Binding, CpuList, Deal, Seat, Target};
use crate::launch::protocol::Plan;
use crate::launch::topology::{self, Processor, Unit};

/// The kernel's numbers of a rank's processors, if it is bound.
pub type Share = Option<Vec<usize>>;

/// The error says what the host lacks.
type Found<T> = Result<T, String>;

/// The shares of the `ranks` of `host`, which have `threads` threads each.
pub fn bind(plan: &Plan, host: u32, ranks: &[u32], threads: usize) -> Result<Vec<Share>, Report> {
    let (mut binding, all) = (plan.binding.clone(), topology::allowed());
    if let Some(to) = plan.host_bindings[host as usize].clone() {
        binding.to = to;
    }
    let refusal = |cause: String| {
        let summary =
            format!("the ranks on {} cannot be bound as asked", plan.hosts[host as usize]);
        Report::new(Verdict::Misconfigured, summary).evidence(cause)
    };
    let mut shares = binding.shares(&all, ranks.len(), threads).map_err(refusal)?;
    for (share, &rank) in shares.iter_mut().zip(ranks) {
        // A line of a rank file that names no cores leaves the rank to the flags.
        if let Some(seats) = plan.seats.get(rank as usize).filter(|seats| !seats.is_empty()) {
            let seated = binding.seated(&all, seats);
            *share = seated.map_err(|lack| refusal(format!("for rank {rank}, {lack}")))?;
        }
    }
    if (binding.is_demanded() || !plan.seats.is_empty()) && shares.iter().any(Option::is_some) {
        let me = Pid::from_raw(0);
        sched_getaffinity(me).and_then(|set| sched_setaffinity(me, &set)).map_err(|error| {
            refusal(format!("sched_setaffinity: {error}")).advice("Use -bind-to none there.")
        })?;
    }
    Ok(shares)
}

impl Binding {
    /// For `ranks` ranks with `threads` threads each.
    fn shares(&self, all: &[Processor], ranks: usize, threads: usize) -> Found<Vec<Share>> {
        let unbound = || Ok(vec![None; ranks]);
        let each =
            |share: &dyn Fn(usize) -> Vec<usize>| Ok((0..ranks).map(share).map(Some).collect());
        if all.is_empty() {
            return unbound();
        }
        let listed = self.cpu_set.as_ref().map(|set| pick(all, self.element(), set)).transpose()?;
        let mut usable = self.usable(all)?;
        if let Some(((unit, _), expected)) = self.map.zip(self.expected_units)
            && unit.split(&usable).len() != expected
        {
            return Err(format!(
                "the job may use {}, and mpiexec counted {expected} on its own host; use \
                 --map-by ppr:N:node",
                how_many(&usable, unit)
            ));
        }
        match (&self.to.target, self.elements, self.map) {
            (Target::User(lists), ..) => (0..ranks)
                .map(|rank| lists.get(rank).map(|list| by_number(&usable, list)).transpose())
                .collect(),
            (Target::Ordered, elements, _) => {
                let (listed, wanted) = (listed.unwrap_or_default(), elements.unwrap_or(1));
                self.check_room(&usable, ranks, wanted)?;
                each(&|rank| in_turn(&listed, rank * wanted, wanted))
            }
            (Target::RoundRobin, ..) => {
                usable.sort_by_key(|processor| processor.number);
                each(&|rank| vec![usable[rank % usable.len()].number])
            }
            (Target::Auto | Target::Units(..), Some(elements), _) => {
                self.deal(&usable, ranks, (self.element(), elements))
            }
            (&Target::Units(unit, wanted), None, _) => self.deal(&usable, ranks, (unit, wanted)),
            (Target::Auto, None, Some(map)) if ranks <= usable.len() => {
                self.deal(&usable, ranks, map)
            }
            _ if listed.is_some() => each(&|_| numbers(&usable)),
            (Target::Auto, ..) if ranks > 1 && ranks.saturating_mul(threads) <= all.len() => {
                let cores = Unit::Core.split(all);
                let units =
                    if ranks * threads <= cores.len() { cores } else { Unit::Thread.split(all) };
                let edge = |rank| rank * units.len() / ranks;
                each(&|rank| numbers(&units[edge(rank)..edge(rank + 1)].concat()))
            }
            _ => unbound(),
        }
    }

    /// Those of `all` that are in the CPU set.
    pub fn usable(&self, all: &[Processor]) -> Found<Vec<Processor>> {
        let listed = self.cpu_set.as_ref().map(|set| pick(all, self.element(), set)).transpose()?;
        let mut usable = listed.map_or(all.to_vec(), |elements| elements.concat());
        usable.sort_unstable();
        Ok(usable)
    }

    /// What a line of a rank file asks for.
    fn seated(&self, all: &[Processor], seats: &[Seat]) -> Found<Share> {
        let mut share = Vec::new();
        for Seat { sockets, elements } in seats {
            let sockets = sockets.as_ref().map(|list| pick(all, Unit::Socket, list)).transpose()?;
            let place = if sockets.is_some() { " in that socket" } else { "" };
            for socket in sockets.unwrap_or(vec![all]) {
                let picked = elements.as_ref().map(|list| pick(socket, self.element(), list));
                let picked = picked.transpose().map_err(|lack| lack + place)?;
                share.extend(numbers(&picked.unwrap_or(vec![socket]).concat()));
            }
        }
        Ok(Some(share).filter(|share| !share.is_empty()))
    }

    /// Whether a rank must not run unbound.
    fn is_demanded(&self) -> bool {
        !self.to.is_optional
            && (self.elements.is_some() || self.cpu_set.is_some() || self.to.target != Target::Auto)
    }

    /// What `PE=`, a CPU set and a rank file count.
    pub fn element(&self) -> Unit {
        let binds_threads = matches!(self.to.target, Target::Units(Unit::Thread, _));
        if self.counts_threads || binds_threads && self.elements.is_some() {
            Unit::Thread
        } else {
            Unit::Core
        }
    }

    fn check_room(&self, processors: &[Processor], ranks: usize, each: usize) -> Found<()> {
        let (element, room) = (self.element(), self.element().split(processors).len());
        if each <= room && (ranks * each <= room || self.to.may_overload) {
            return Ok(());
        }
        let within = self.map.map_or(String::new(), |(unit, _)| format!(" in a {}", unit.noun()));
        Err(format!(
            "there is no room for {} with {} each: the job may use {room}{within}{}",
            count(ranks as u64, "rank"),
            count(each as u64, element.noun()),
            if each <= room { "; --oversubscribe lets ranks share them" } else { "" }
        ))
    }

    /// Gives each rank `wanted` of `unit`, starting in the group that it is mapped to.
    fn deal(
        &self,
        all: &[Processor],
        ranks: usize,
        (unit, wanted): (Unit, usize),
    ) -> Found<Vec<Share>> {
        let (mapped, width) = self.map.unwrap_or((Unit::Machine, 1));
        let (mapped, units) = (mapped.split(all), unit.split(all));
        let width = width.min(mapped.len());
        // Groups go round the host until one would start where the first does.
        let groups =
            (1..=mapped.len()).find(|groups| groups * width % mapped.len() == 0).unwrap_or(1);
        let mut group_of: Vec<_> = (0..ranks).map(|rank| rank % groups).collect();
        match self.deal {
            Deal::InTurn => {}
            Deal::InBlocks => group_of.sort_unstable(),
            Deal::Each(each) => group_of = (0..ranks).map(|rank| rank / each % groups).collect(),
        }
        let mut shares = vec![None; ranks];
        for group in 0..groups {
            let members = mapped.iter().cycle().skip(group * width).take(width);
            let processors: Vec<_> = members.copied().flatten().copied().collect();
            let mut inside: Vec<_> = processors
                .iter()
                .map(|it| units.partition_point(|unit| unit[0] <= *it) - 1)
                .collect();
            inside.dedup();
            let members: Vec<_> = (0..ranks).filter(|&rank| group_of[rank] == group).collect();
            if self.elements.is_some() && !members.is_empty() {
                self.check_room(&processors, members.len(), wanted)?;
            }
            let own: Vec<_> = inside.iter().map(|&index| units[index]).collect();
            for (turn, rank) in members.into_iter().enumerate() {
                shares[rank] = Some(match wanted <= own.len() {
                    true => in_turn(&own, turn * wanted, wanted),
                    false => in_turn(&units, inside[0], wanted),
                });
            }
        }
        Ok(shares)
    }
}

fn how_many(processors: &[Processor], unit: Unit) -> String {
    count(unit.split(processors).len() as u64, unit.noun())
}

/// By logical numbers: a unit's place among those that the job may use.
fn pick<'a>(all: &'a [Processor], unit: Unit, list: &CpuList) -> Found<Vec<&'a [Processor]>> {
    let units = unit.split(all);
    let lack = |index| {
        format!("there is no {} {index}: the job may use {}", unit.noun(), how_many(all, unit))
    };
    list.0.iter().map(|&index| units.get(index).copied().ok_or_else(|| lack(index))).collect()
}

fn by_number(all: &[Processor], list: &CpuList) -> Found<Vec<usize>> {
    match list.0.iter().find(|&&number| !all.iter().any(|it| it.number == number)) {
        Some(number) => Err(format!("the job may not use CPU {number}, or there is none")),
        None => Ok(list.0.clone()),
    }
}

fn in_turn(units: &[&[Processor]], first: usize, wanted: usize) -> Vec<usize> {
    let taken = units.iter().cycle().skip(first % units.len()).take(wanted.min(units.len()));
    taken.flat_map(|unit| numbers(unit)).collect()
}

fn numbers(processors: &[Processor]) -> Vec<usize> {
    processors.iter().map(|processor| processor.number).collect()
}

#[cfg(test)]
mod tests;
