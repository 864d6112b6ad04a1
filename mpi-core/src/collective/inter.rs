//! Checked collectives on an inter-communicator (MPI 4.1, section 6.2.2). Mostly each group works
//! by itself, and its rank 0 deals with the other.

use super::alltoall::PEERS_IN_FLIGHT;
use super::bcast::bcast;
use super::bruck::{Cuts, starts};
use super::gather::{self, block_of};
use super::plan::{Plan, Team};
use super::reduce::reduce;
use super::{Collective, Root};
use crate::communicator::Communicator;
use crate::datatype::Buffer;
use crate::group::Group;

struct Side<'a, 'p> {
    plan: &'a mut Plan<'p>,
    comm: &'a Communicator,
    team: Team<'a>,
}

pub(super) fn plan(plan: &mut Plan, comm: &Communicator, collective: &Collective) {
    use Collective::*;
    let mut side = Side { plan, comm, team: Team::new(comm.group(), comm.rank()) };
    let (team, leader, empty) = (side.team, comm.peer(0), Buffer::empty());
    let remote = || (0..comm.remote_size()).map(|rank| comm.peer(rank));
    match collective {
        Barrier => side.allreduce(&empty, &empty),
        Bcast { buffer, root: Root::Here } => side.plan.send(leader, buffer),
        Reduce { receive, root: Root::Here, .. } => side.plan.receive(leader, receive),
        Gather { send, receive, root } => with_root(comm, *root, |team| {
            let mine = send.as_ref().filter(|_| team.me > 0);
            gather::gather(side.plan, team, None, mine, (receive, 1), 0)
        }),
        Scatter { send, receive, root } => with_root(comm, *root, |team| {
            let mine = receive.as_ref().filter(|_| team.me > 0);
            gather::scatter(side.plan, team, None, (send, 1), mine, 0)
        }),
        Gatherv { receive, root: Root::Here, .. } => {
            remote().zip(receive).for_each(|(from, to)| side.plan.receive_block(from, to))
        }
        Scatterv { send, root: Root::Here, .. } => {
            remote().zip(send).for_each(|(to, from)| side.plan.send_block(to, from))
        }
        Bcast { buffer, root: Root::Rank(root) } => {
            side.lead(None, Some(buffer), *root);
            bcast(side.plan, team, buffer, 0);
        }

        Gatherv { send: Some(send), root: Root::Rank(root), .. } => {
            side.plan.send_block(comm.peer(*root), send)
        }
        Scatterv { receive: Some(receive), root: Root::Rank(root), .. } => {
            side.plan.receive_block(comm.peer(*root), receive)
        }
        Reduce { send: Some(send), root: Root::Rank(root), .. } => {
            let result = side.reduce(send);
            side.lead(Some(&result), None, *root);
        }
        Allreduce { send: Some(send), receive, .. } => side.allreduce(send, receive),
        Allgather { send: Some(send), receive } => {
            let all = side.gather(send);
            side.lead(Some(&all), Some(receive), 0);
            bcast(side.plan, team, receive, 0);
        }
        Allgatherv { send: Some(send), receive } => side.allgatherv(send, receive),
        Alltoall { send: Some(send), receive } => {
            let block = |all: &Buffer, rank| block_of(all, all.len() / remote().len(), rank);
            side.alltoall(|rank| [block(send, rank), block(receive, rank)])
        }
        Alltoallv { send: Some(send), receive } => {
            side.alltoall(|rank| [send[rank].clone(), receive[rank].clone()])
        }
        ReduceScatterBlock { send: Some(send), receive, .. } => {
            let theirs = side.swap_reductions(send);
            gather::scatter(side.plan, team, None, (&theirs, 0), Some(receive), 0);
        }
        ReduceScatter { send: Some(send), receive, counts, .. } => {
            let theirs = side.swap_reductions(send);
            let starts = starts(counts.iter().map(|count| count * send.datatype().size()));
            let block = |rank| Cuts::At(&starts).block(&theirs, rank);
            gather::scatter_directly(side.plan, team, block, Some(receive), 0);
        }
        // What is left is a bystander in the root's group, or was refused.
        _ => {}
    }
}

/// Runs `algorithm` on the team of the root and the other group, unless this rank is in neither.
fn with_root(comm: &Communicator, root: Root, algorithm: impl FnOnce(Team)) {
    let (root, others, me) = match root {
        Root::Here => (comm.group().member(comm.rank()), comm.remote_group(), 0),
        Root::Rank(root) => (comm.peer(root), comm.group(), comm.rank() + 1),
        Root::Elsewhere => return,
    };
    let group: Group = std::iter::once(root).chain(others.members()).collect();
    algorithm(Team::new(&group, me))
}

impl Side<'_, '_> {
    fn at_leader(&mut self, len: usize) -> Buffer {
        self.plan.scratch(if self.team.me == 0 { len } else { 0 })
    }

    /// Rank 0's messages to and from `remote`.
    fn lead(&mut self, send: Option<&Buffer>, receive: Option<&Buffer>, remote: u32) {
        if self.team.me == 0 {
            send.inspect(|&send| self.plan.send(self.comm.peer(remote), send));
            receive.inspect(|&receive| self.plan.receive(self.comm.peer(remote), receive));
            self.plan.wait();
        }
    }

    fn gather(&mut self, send: &Buffer) -> Buffer {
        let all = self.at_leader(send.len() * self.team.size);
        gather::gather(self.plan, self.team, None, Some(send), (&all, 0), 0);
        all
    }

    fn reduce(&mut self, send: &Buffer) -> Buffer {
        let (input, result) = (self.plan.packed(send), self.at_leader(send.len()));
        reduce(self.plan, self.team, &input, &result, 0);
        result
    }

    fn swap_reductions(&mut self, send: &Buffer) -> Buffer {
        let (ours, theirs) = (self.reduce(send), self.at_leader(send.len()));
        self.lead(Some(&ours), Some(&theirs), 0);
        theirs
    }

    fn allreduce(&mut self, send: &Buffer, receive: &Buffer) {
        let ours = self.reduce(send);
        self.lead(Some(&ours), Some(receive), 0);
        bcast(self.plan, self.team, receive, 0);
    }

    /// Only the other group knows this one's lengths, so its leader does the gathering.
    fn allgatherv(&mut self, send: &Buffer, receive: &[Buffer]) {
        let starts = starts(receive.iter().map(Buffer::len));
        let (all, cuts) = (self.plan.scratch(starts[receive.len()]), Cuts::At(&starts));
        self.plan.send_block(self.comm.peer(0), send);
        for rank in (0..receive.len()).filter(|_| self.team.me == 0) {
            self.plan.receive_block(self.comm.peer(rank as u32), &cuts.block(&all, rank));
        }
        self.plan.wait();
        bcast(self.plan, self.team, &all, 0);
        for (rank, block) in receive.iter().enumerate() {
            self.plan.copy(&cuts.block(&all, rank), block);
        }
    }

    fn alltoall(&mut self, blocks: impl Fn(usize) -> [Buffer; 2]) {
        let rounds = self.team.size.max(self.comm.remote_size() as usize);
        for round in 0..rounds {
            let peer = (round + rounds - self.team.me) % rounds;
            if peer < self.comm.remote_size() as usize {
                let [send, receive] = blocks(peer);
                self.plan.send_block(self.comm.peer(peer as u32), &send);
                self.plan.receive_block(self.comm.peer(peer as u32), &receive);
            }
            if (round + 1).is_multiple_of(PEERS_IN_FLIGHT) {
                self.plan.wait();
            }
        }
    }
}
