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

pub use call::{Collective, CollectiveCall, CollectiveKind, CollectiveSignature, Root};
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
use crate::communicator::{Communicator, PersistentTag};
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

    /// Starts a collective, or a `persistent` one once more, whose last start must be complete. Its
    /// buffers must stay valid and unused until the request completes.
    #[inline(always)]
    pub fn start(
        &mut self,
        comm: &Communicator,
        collective: &Collective,
        persistent: Option<PersistentTag>,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        let is_nonblocking = persistent.is_none() && call::is_nonblocking(self.p2p.journal().call);
        self.start_spinning(comm, collective, (persistent, is_nonblocking), spin)
    }

    /// The same for a caller that would wait. It may be done by the time that this returns.
    #[inline(always)]
    pub fn run(
        &mut self,
        comm: &Communicator,
        collective: &Collective,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        self.start_spinning(comm, collective, (None, false), spin)
    }

    #[inline(always)]
    fn start_spinning(
        &mut self,
        comm: &Communicator,
        collective: &Collective,
        (persistent, is_nonblocking): (Option<PersistentTag>, bool),
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        let begun = self.begin(comm, collective, persistent, is_nonblocking);
        let synchronises = begun.inspect_err(|_| self.state.drop_draft())?;
        let request = self.start_plan(
            None,
            spin,
            #[inline(always)]
            |plan, peers| {
                if synchronises {
                    barrier::barrier(plan, Team::new(comm.group(), comm.rank()));
                }
                if comm.is_inter() {
                    inter::plan(plan, comm, collective)
                } else {
                    intra::plan(plan, comm, collective, peers)
                }
            },
        );
        if self.p2p.config().checks {
            self.begin_uses(request, comm, collective);
        }
        Ok(request)
    }

    /// Checks, numbers and records a call. Returns whether a schedule has it wait for every rank
    /// to enter.
    #[inline(always)]
    fn begin(
        &mut self,
        comm: &Communicator,
        collective: &Collective,
        persistent: Option<PersistentTag>,
        is_nonblocking: bool,
    ) -> Result<bool> {
        let (checks, context) = (self.p2p.config().checks, comm.collective_context());
        let (call, reducer) = self.state.draft();
        (call.context, call.signature.is_nonblocking) = (context, is_nonblocking);
        // Ranks must agree on it, so only a rule for everywhere counts.
        let is_exact = checks && !self.p2p.ignores(Check::SpareRoom, 0);
        collective.check_into(comm, (checks, is_exact), &mut call.signature, reducer)?;
        if let (Collective::Alltoall { .. }, Some(len)) = (collective, call.signature.bytes) {
            // Blocks that travel together must be of one length.
            call.signature.has_slack &=
                !comm.hosts(self.peers).is_some_and(|it| it.bundles(len as usize));
        }
        if checks {
            call.signature.is_untyped =
                call.signature.has_slack || self.p2p.ignores_here(Check::CollectiveTypes);
            call.signature = call.signature.with_types(collective, comm)?;
        }
        if checks && collective.is_in_place_for_all() {
            call.signature.is_in_place = !self.p2p.ignores(Check::InPlace, 0);
        }
        call.tag = persistent.map_or_else(|| comm.next_tag(), |tag| tag.0);
        let choice = Choice::Synchronise { context: context.0, number: call.tag as u32 };
        let synchronises = self.p2p.is_observed()
            && !comm.is_inter()
            && self.p2p.choose(choice).is_some_and(|answer| answer != 0);
        self.record_draft();
        Ok(synchronises)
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
