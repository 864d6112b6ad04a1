//! Collectives. A call is checked (`check`), an algorithm writes this rank's steps (`plan`), and
//! they are taken at once or as messages complete (`run`). So each algorithm is written once, for its
//! blocking, non-blocking and persistent forms.
//!
//! The source in the envelope of a collective's message is the sending process.

mod allgather;
mod alltoall;
mod barrier;
mod bcast;
mod bruck;
mod buffers;
mod call;
mod check;
mod creation;
mod direct;
mod flat_tree;
mod gather;
mod inter;
mod intra;
mod lanes;
mod plan;
mod recent;
mod reduce;
mod run;
mod scan;
mod scratch;
mod script;
mod signatures;
mod topologies;
mod tree;
mod two_level;
mod two_level_blocks;
mod two_level_vectors;

pub use call::{
    Collective, CollectiveCall, CollectiveKind, CollectiveSignature, Known, Root, Start,
};
pub use creation::Pending;
pub(crate) use creation::leaders;
pub(crate) use direct::NoSpin;
pub(crate) use intra::{allgather_on, barrier_on};
pub(crate) use plan::{Plan, Step, Team};
pub(crate) use recent::{comes_before, is_numbered};
pub(crate) use run::CollectiveState;
pub use run::UserWork;
pub use script::{Next, Round, Script};

use crate::choice::Choice;
use crate::communicator::Communicator;
use crate::error::Result;
use crate::p2p::{BufferUse, P2p, Purpose, RequestId, SpinBudget};
use crate::peers::Peers;
use crate::report::Check;
use fabric_trait::Fabric;

/// A rank's collectives, with the layers that they use.
pub struct Collectives<'a, F> {
    state: &'a mut CollectiveState,
    p2p: &'a mut P2p<F>,
    peers: &'a Peers,
}

impl<'a, F: Fabric> Collectives<'a, F> {
    #[inline(always)]
    pub(crate) fn new(
        state: &'a mut CollectiveState,
        p2p: &'a mut P2p<F>,
        peers: &'a Peers,
    ) -> Self {
        Self { state, p2p, peers }
    }

    /// Starts a collective. Its buffers must stay valid and unused until the request completes,
    /// which it may have by the time that this returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn start(
        &mut self,
        comm: &Communicator,
        collective: Known,
        how: Start,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        // The same code, compiled apart for the usual call.
        if self.p2p.config().checks | self.p2p.is_observed() | comm.is_inter() {
            return self.start_any(comm, collective, how, spin);
        }
        self.check_and_start::<true>(comm, collective, how, spin)
    }

    #[cold]
    #[inline(never)]
    fn start_any(
        &mut self,
        comm: &Communicator,
        collective: Known,
        how: Start,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        self.check_and_start::<false>(comm, collective, how, spin)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn check_and_start<const IS_USUAL: bool>(
        &mut self,
        comm: &Communicator,
        collective: Known,
        how: Start,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        let (checks, is_inter) = (!IS_USUAL && self.p2p.config().checks, comm.is_inter());
        let signed = self.sign(comm, collective.get(), checks);
        let mut signature = signed.inspect_err(|_| *self.state.next_reducer() = None)?;
        signature.is_nonblocking =
            matches!(how, Start::Immediate) && call::is_nonblocking(self.p2p.journal().call);
        let tag = if let Start::Persistent(tag) = how { tag.0 } else { comm.next_tag() };
        let call = self.record_collective(comm.collective_context(), tag, signature);
        // A schedule may have it wait for every rank to enter.
        let choice = Choice::Synchronise { context: call.context.0, number: tag as u32 };
        let synchronises = !IS_USUAL
            && self.p2p.is_observed()
            && !is_inter
            && self.p2p.choose(choice).is_some_and(|answer| answer != 0);
        let request = self.start_plan(
            (call, checks),
            spin,
            #[inline(always)]
            |plan, peers| {
                if synchronises {
                    barrier::barrier(plan, Team::new(comm.group(), comm.rank()));
                }
                if !IS_USUAL && is_inter {
                    inter::plan(plan, comm, collective.get())
                } else {
                    intra::plan(plan, comm, collective, peers)
                }
            },
        );
        if checks {
            self.begin_uses(request, comm, collective.get());
        }
        Ok(request)
    }

    /// Checks a call, and leaves its operation for the plan.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn sign(
        &mut self,
        comm: &Communicator,
        collective: &Collective,
        checks: bool,
    ) -> Result<CollectiveSignature> {
        // Ranks must agree on it, so only a rule for everywhere counts.
        let is_exact = checks && !self.p2p.ignores(Check::SpareRoom, 0);
        let mut signature =
            collective.signature(comm, (checks, is_exact), self.state.next_reducer())?;
        if let (CollectiveKind::Alltoall, Some(len)) = (signature.kind, signature.bytes) {
            // Blocks that travel together must be of one length.
            signature.has_slack &=
                !comm.hosts(self.peers).is_some_and(|it| it.bundles(len as usize));
        }
        if checks {
            signature.is_untyped =
                signature.has_slack || self.p2p.ignores_here(Check::CollectiveTypes);
            signature = signature.with_types(collective, comm)?;
        }
        if checks && collective.is_in_place_for_all() {
            signature.is_in_place = !self.p2p.ignores(Check::InPlace, 0);
        }
        Ok(signature)
    }

    #[cold]
    fn begin_uses(&mut self, id: RequestId, comm: &Communicator, collective: &Collective) {
        let (name, site) = (self.state.latest_call().name(), self.p2p.call_site());
        self.p2p.note_site(id, site);
        let neighbours = collective.neighbour_buffers(comm);
        let all = neighbours.as_ref().map_or_else(|| collective.buffers(comm), |[a, b]| [a, b]);
        for (buffers, receives) in all.into_iter().zip([false, true]) {
            let of = Purpose { receives, context: comm.context(), peer: None, tag: None };
            for buffer in buffers.iter().filter(|buffer| !buffer.is_empty()) {
                self.p2p.begin_use(Some(id), BufferUse::new(of, Some(name), buffer.clone(), site));
            }
        }
    }
}
