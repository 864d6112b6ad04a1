//! Collectives in two levels: within each host, and between one leader from each. Data then
//! crosses the network once for a host, not once for a rank.

use super::plan::{Plan, Team};
use super::{barrier, bcast, reduce};
use crate::{Buffer, Group};
use fabric_trait::Rank;

pub(crate) type HostOf<'a> = &'a dyn Fn(Rank) -> u32;

/// How a communicator lies across hosts.
#[derive(Clone, Debug)]
pub(crate) struct Hosts {
    me: Rank,
    neighbours: Group,
    /// Each host's first rank, in the order of the hosts' numbers.
    leaders: Group,
    /// The place of this host's among those.
    host: u32,
}

impl Hosts {
    /// `None` if either level would have nothing to do.
    pub fn new(group: &Group, me: Rank, host_of: HostOf) -> Option<Self> {
        let (my_host, mut neighbours, mut leaders) = (host_of(me), Vec::new(), Vec::new());
        for (host, process) in group.members().map(|process| (host_of(process), process)) {
            if host == my_host {
                neighbours.push(process);
            }
            if leaders.last().is_none_or(|&(last, _)| last != host) {
                leaders.push((host, process));
            }
        }
        leaders.sort_by_key(|&(host, _)| host);
        leaders.dedup_by_key(|&mut (host, _)| host);
        (1 < leaders.len() && leaders.len() < group.size() as usize).then(|| Self {
            me,
            neighbours: neighbours.into_iter().collect(),
            host: leaders.partition_point(|&(host, _)| host < my_host) as u32,
            leaders: leaders.into_iter().map(|(_, process)| process).collect(),
        })
    }

    fn within(&self) -> Team<'_> {
        Team::new(
            &self.neighbours,
            self.neighbours.rank_of(self.me).expect("it is on its own host"),
        )
    }

    /// The leaders' team, if this rank is one.
    fn between(&self) -> Option<Team<'_>> {
        (self.neighbours.member(0) == self.me).then(|| Team::new(&self.leaders, self.host))
    }

    /// With `root` leading its host: the place of this host's leader, and if that is this rank,
    /// the leaders' team and the root's place in it.
    fn led_by(&self, root: Rank, host_of: HostOf) -> (usize, Option<(Team<'_>, usize)>) {
        let leader = self.neighbours.rank_of(root).unwrap_or(0);
        let between = (self.neighbours.member(leader) == self.me).then(|| {
            let (mut low, mut high, host) = (0, self.leaders.size(), host_of(root));
            while high - low > 1 {
                let middle = low.midpoint(high);
                *if host_of(self.leaders.member(middle)) > host { &mut high } else { &mut low } =
                    middle;
            }
            (Team::new(&self.leaders, self.host).with_stand_in(low as usize, root), low as usize)
        });
        (leader as usize, between)
    }

    pub fn barrier(&self, plan: &mut Plan) {
        reduce::reduce(plan, self.within(), &Buffer::empty(), &Buffer::empty(), 0);
        if let Some(leaders) = self.between() {
            barrier::barrier(plan, leaders);
        }
        bcast::bcast(plan, self.within(), &Buffer::empty(), 0);
    }

    pub fn bcast(&self, plan: &mut Plan, data: &Buffer, root: Rank, host_of: HostOf) {
        let (leader, between) = self.led_by(root, host_of);
        if let Some((leaders, root)) = between {
            bcast::bcast(plan, leaders, data, root);
        }
        bcast::bcast(plan, self.within(), data, leader);
    }

    /// The operation must commute.
    pub fn reduce(
        &self,
        plan: &mut Plan,
        [input, output]: [&Buffer; 2],
        root: Rank,
        host_of: HostOf,
    ) {
        let (leader, between) = self.led_by(root, host_of);
        let is_between = between.is_some() && self.me != root;
        let partial = if is_between { plan.scratch(input.len()) } else { output.clone() };
        reduce::reduce(plan, self.within(), input, &partial, leader);
        if let Some((leaders, root)) = between {
            reduce::reduce(plan, leaders, &partial, output, root);
        }
    }

    /// The operation must commute.
    pub fn allreduce(&self, plan: &mut Plan, input: &Buffer, output: &Buffer) {
        reduce::reduce(plan, self.within(), input, output, 0);
        if let Some(leaders) = self.between() {
            reduce::allreduce(plan, leaders, output, output);
        }
        bcast::bcast(plan, self.within(), output, 0);
    }
}
