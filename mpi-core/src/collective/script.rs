//! Collectives that a layer above writes as they go, as `mpi-io` does.
//!
//! A script is one collective call, with one tag and one request. Between its rounds of messages it
//! runs as a user's operation does: on a thread of the application's, with the engine unlocked.

use super::plan::{Plan, Step, Team};
use super::{CollectiveCall, CollectiveKind, Collectives, allgather, reduce};
use crate::communicator::Communicator;
use crate::datatype::{Basic, Buffer};
use crate::error::Result;
use crate::op::{Op, Operation};
use crate::p2p::RequestId;
use crate::peers::Peers;
use fabric_trait::Fabric;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Messages that a script waits for. Their buffers must stay valid until it is next resumed.
pub enum Round {
    /// Every rank takes part. The buffer has a block for each, with this rank's in place.
    Allgather(Buffer),
    /// Every rank takes part, and each `u64` becomes the highest that any has there.
    Maximum(Buffer),
    /// With other ranks of the communicator. A send and its receive must be of one length.
    Exchange { sends: Vec<(u32, Buffer)>, receives: Vec<(u32, Buffer)> },
}

pub enum Next {
    Round(Round),
    /// With the length for the request's status.
    Done(Result<usize>),
}

pub type Script = Box<dyn FnMut() -> Next + Send>;

/// A script between two rounds.
pub(crate) struct Scripted {
    comm: Arc<Communicator>,
    script: Script,
    next: Option<Next>,
}

impl Scripted {
    pub(super) fn resume(&mut self) {
        self.next = Some((self.script)());
    }

    /// Adds the steps that it has asked for, or says how it ended.
    pub(super) fn plan(
        mut self: Box<Self>,
        plan: &mut Plan,
        peers: &Peers,
    ) -> Option<Result<usize>> {
        let round = match self.next.take().expect("it has been resumed") {
            Next::Round(round) => round,
            Next::Done(outcome) => return Some(outcome),
        };
        let comm = &self.comm;
        let (team, hosts) = (Team::new(comm.group(), comm.rank()), comm.hosts(peers));
        match round {
            Round::Allgather(all) => {
                allgather::allgather(plan, team, (hosts.map(Arc::as_ref), false), None, &all)
            }
            Round::Maximum(values) => {
                plan.reducer = Op::from(Operation::Max).reducer(&Basic::Uint64.into()).ok();
                match hosts {
                    Some(hosts) => hosts.allreduce(plan, [&values, &values]),
                    None => reduce::allreduce(plan, team, &values, &values),
                }
            }
            Round::Exchange { sends, receives } => {
                receives.iter().for_each(|(from, room)| plan.receive(comm.peer(*from), room));
                sends.iter().for_each(|(to, data)| plan.send(comm.peer(*to), data));
            }
        }
        plan.push(Step::Join);
        plan.push(Step::Resume(self));
        None
    }
}

impl<F: Fabric> Collectives<'_, F> {
    /// Starts a collective call on an intra-communicator, with what its script gave `first`. That
    /// must be a round in which every rank takes part.
    pub fn start_script(
        &mut self,
        kind: CollectiveKind,
        comm: Arc<Communicator>,
        first: Round,
        script: Script,
    ) -> RequestId {
        let mut call = CollectiveCall::next(&comm, kind);
        // Its messages fit any type.
        call.signature.bytes = Some(0);
        let scripted = Box::new(Scripted { comm, script, next: Some(Next::Round(first)) });
        self.launch(call, |plan, peers| drop(scripted.plan(plan, peers)))
    }

    /// Every host's first rank, then every host's second, and so on; and the number of hosts.
    pub fn ranks_across_hosts(&self, comm: &Communicator) -> (Vec<u32>, usize) {
        let mut seen = FxHashMap::<u32, u32>::default();
        let mut place = |process| {
            let count = seen.entry(self.peers.host_of(process)).or_default();
            std::mem::replace(count, *count + 1)
        };
        let places: Vec<_> = comm.group().members().map(&mut place).collect();
        let mut ranks: Vec<_> = (0..comm.size()).collect();
        ranks.sort_by_key(|&rank| places[rank as usize]);
        (ranks, seen.len())
    }
}
