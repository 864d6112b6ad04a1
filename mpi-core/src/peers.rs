//! The processes that this one may talk to, and where they run.

use crate::group::Group;
use crate::jobs::{Job, Jobs, Name};
use fabric_trait::Rank;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// It starts as this job's processes, and grows by those of other jobs.
pub struct Peers {
    launched: u32,
    /// A function, so that the table takes no memory for each of those.
    host_of_launched: Box<dyn Fn(Rank) -> u32 + Send>,
    /// Each with the first process of its job on its host. Jobs share no memory, so to the
    /// collectives they share no host.
    added: FxHashMap<Rank, Rank>,
    jobs: Jobs,
    /// It takes calls from other jobs.
    is_open: bool,
    /// This host has more ranks than cores.
    is_oversubscribed: bool,
    /// The first rank that this one shares memory with, where that is not its host's first.
    first_sharer: Option<Rank>,
}

impl Peers {
    /// Until they are placed, all share one host.
    pub(crate) fn new(launched: u32) -> Self {
        let host_of_launched = Box::new(|_| 0);
        Self {
            launched,
            host_of_launched,
            added: FxHashMap::default(),
            jobs: Jobs::new(Job { size: launched, ..Job::default() }),
            is_open: false,
            is_oversubscribed: false,
            first_sharer: None,
        }
    }

    /// Says which host each launched process is on, the same in all of them.
    pub fn place(&mut self, host_of: impl Fn(Rank) -> u32 + Send + 'static) {
        self.host_of_launched = Box::new(host_of);
    }

    /// Names this job to others, before it has met any.
    pub fn set_job(&mut self, id: Name, program: String) {
        self.jobs = Jobs::new(Job { id, size: self.launched, program });
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    /// Returns the rank that a process has here, and whether it is new.
    pub(crate) fn add(&mut self, job: &Job, rank: u32, first_on_host: u32) -> Option<(Rank, bool)> {
        let first = self.jobs.admit(job).filter(|_| rank.max(first_on_host) < job.size)?;
        let (process, host) = (Rank(first.0 + rank), Rank(first.0 + first_on_host));
        Some((process, process.is_of_other_job() && self.added.insert(process, host).is_none()))
    }

    pub(crate) fn remove(&mut self, process: Rank) {
        self.added.remove(&process);
    }

    pub(crate) fn open(&mut self) {
        self.is_open = true;
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    /// The lowest of this job's ranks on the host of `me`.
    pub(crate) fn first_on_host(&self, me: Rank) -> u32 {
        let host = self.host_of(me);
        (0..me.0).find(|&rank| self.host_of(Rank(rank)) == host).unwrap_or(me.0)
    }

    /// Says so on all of a host's ranks or on none.
    pub fn set_oversubscribed(&mut self, is_oversubscribed: bool) {
        self.is_oversubscribed = is_oversubscribed;
    }

    /// Says that this rank can share memory only with those that name the same `first` rank.
    pub fn set_apart_from_host(&mut self, first: Rank) {
        self.first_sharer = Some(first);
    }

    pub fn contains(&self, process: Rank) -> bool {
        process.0 < self.launched || self.added.contains_key(&process)
    }

    pub(crate) fn host_of(&self, process: Rank) -> u32 {
        match process.is_of_other_job() {
            true => self.added.get(&process).unwrap_or(&process).0,
            false => (self.host_of_launched)(process),
        }
    }

    #[inline(always)]
    pub fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    /// Alike in the processes that can share memory with `me`. Hosts count up from 0, and parts of
    /// hosts down from the top.
    pub(crate) fn memory_domain(&self, me: Rank) -> i32 {
        self.first_sharer.map_or(self.host_of(me) as i32, |first| i32::MAX - first.0 as i32)
    }
}

/// How a group lies across hosts, which are numbered in the order of their first members.
#[derive(Debug)]
pub(crate) struct Hosts {
    pub me: Rank,
    pub neighbours: Group,
    /// Each host's first member.
    pub leaders: Group,
    /// This host's number, and this process's place on it.
    pub host: usize,
    pub place: usize,
    /// The members, host by host. A place in this is a position.
    pub order: Group,
    /// The rank at each position, unless the two are the same.
    ranks: Option<Vec<u32>>,
    /// Each host's first position, and then the size.
    starts: Vec<u32>,
    /// The members on the smallest host, and on the largest.
    pub fewest: usize,
    pub most: usize,
}

impl Hosts {
    /// `None` if either level would have nothing to do.
    pub fn new(group: &Group, me: Rank, peers: &Peers) -> Option<Arc<Self>> {
        let (mut numbers, mut sizes) = (FxHashMap::default(), Vec::<u32>::new());
        let (mut last, mut is_in_order) = (None, true);
        for host in group.members().map(|process| peers.host_of(process)) {
            let number = match last {
                Some((known, number)) if known == host => number,
                _ => {
                    *numbers.entry(host).and_modify(|_| is_in_order = false).or_insert(sizes.len())
                }
            };
            sizes.resize(sizes.len().max(number + 1), 0);
            sizes[number] += 1;
            last = Some((host, number));
        }
        if !(2..group.size() as usize).contains(&sizes.len()) {
            return None;
        }
        let ranks = (!is_in_order).then(|| {
            let mut ranks: Vec<_> = (0..group.size()).collect();
            ranks.sort_by_cached_key(|&rank| numbers[&peers.host_of(group.member(rank))]);
            ranks
        });
        let order = match &ranks {
            Some(ranks) => ranks.iter().map(|&rank| group.member(rank)).collect(),
            None => group.clone(),
        };
        let ends = sizes.iter().scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        let (starts, host): (Vec<_>, _) =
            ([0].into_iter().chain(ends).collect(), numbers[&peers.host_of(me)]);
        Some(Arc::new(Self {
            me,
            neighbours: (starts[host]..starts[host + 1]).map(|at| order.member(at)).collect(),
            leaders: starts[..sizes.len()].iter().map(|&at| order.member(at)).collect(),
            host,
            place: (order.rank_of(me)? - starts[host]) as usize,
            fewest: *sizes.iter().min()? as usize,
            most: *sizes.iter().max()? as usize,
            order,
            ranks,
            starts,
        }))
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// `host` may be the count, for the size.
    pub fn start(&self, host: usize) -> usize {
        self.starts[host] as usize
    }

    pub fn positions(&self, host: usize) -> Range<usize> {
        self.start(host)..self.start(host + 1)
    }

    pub fn is_in_order(&self) -> bool {
        self.ranks.is_none()
    }

    pub fn rank_at(&self, position: usize) -> usize {
        self.ranks.as_ref().map_or(position, |ranks| ranks[position] as usize)
    }

    /// A member's host, and its place there.
    pub fn locate(&self, process: Rank) -> (usize, usize) {
        let position = self.order.rank_of(process).expect("it is a member");
        let host = self.starts.partition_point(|&start| start <= position) - 1;
        (host, position as usize - self.start(host))
    }
}
