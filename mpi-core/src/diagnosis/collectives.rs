//! Collective calls, running and recent, as snapshots describe them.

use super::capture::Describer;
use super::{Action, CollectiveCall, Detail, Need, Operation, WindowLock};
use crate::collective::{CollectiveKind, CollectiveSignature, is_numbered};
use crate::communicator::Context;
use crate::p2p::{Composite, Operation as State, Owner, P2p, Parent};
use crate::rma::Lock;
use fabric_trait::{Fabric, Rank};
use smallvec::SmallVec;

const MADE_OF_OTHERS: [&str; 6] = [
    "MPI_Win_",
    "MPI_Comm_accept",
    "MPI_Comm_connect",
    "MPI_Comm_spawn",
    "MPI_Intercomm_",
    "MPI_Init",
];

/// Whether no rank can finish the call before every rank has made it.
fn needs_everyone(signature: CollectiveSignature) -> bool {
    use CollectiveKind::*;
    match signature.kind {
        Barrier | Fence | FreeWindow => true,
        Allreduce | Allgather | Alltoall => signature.bytes.is_some_and(|bytes| bytes > 0),
        kind => kind.is_on_file(),
    }
}

/// For each running collective, the ranks that its present step waits for.
fn awaited_ranks<F: Fabric>(p2p: &P2p<F>) -> Vec<SmallVec<[Rank; 2]>> {
    let mut awaited = Vec::<SmallVec<_>>::new();
    for (_, request) in p2p.requests().iter() {
        let Owner::Parent(Parent::Collective(slot) | Parent::Background(slot)) = request.owner
        else {
            continue;
        };
        // A part that is under way is listed too: its link is busy, which the graph will see.
        awaited.resize(awaited.len().max(slot as usize + 1), SmallVec::new());
        awaited[slot as usize].extend(match &request.operation {
            State::Send(send) => Some(send.outbound.to),
            State::Receive(receive) => receive.pattern.source().map(Rank),
            _ => None,
        });
    }
    for ranks in &mut awaited {
        ranks.sort_unstable();
        ranks.dedup();
    }
    awaited
}

impl<F: Fabric> Describer<'_, F> {
    pub(super) fn granted_locks(&self) -> Vec<WindowLock> {
        let running =
            self.p2p.requests().iter().filter_map(|(_, request)| match request.operation {
                State::Composite(Composite::Collective(slot)) => self.collectives.running(slot),
                _ => None,
            });
        let mut locks: Vec<_> = self.rma.locks_asked_for().collect();
        if !locks.is_empty() {
            for call in running.map(|running| running.call).filter(is_lock) {
                // `MPI_Win_lock_all` has no root, and may lack any.
                let is_awaited = |target| call.signature.root.is_none_or(|root| root == target);
                locks.retain(|&(window, target, _)| {
                    window != call.context.point_to_point() || !is_awaited(target)
                });
            }
        }
        locks.into_iter().filter_map(|lock| self.window_lock(lock)).collect()
    }

    fn window_lock(&self, (window, target, lock): (Context, u32, Lock)) -> Option<WindowLock> {
        let communicator = self.communicator(window).filter(|_| lock != Lock::Assumed)?;
        let target = communicator.peer(target);
        Some(WindowLock { window: window.0, target, exclusive: lock == Lock::Exclusive })
    }

    pub(super) fn awaited_by(&mut self, slot: u32) -> SmallVec<[Rank; 2]> {
        let awaited = self.awaited.get_or_insert_with(|| awaited_ranks(self.p2p));
        awaited.get(slot as usize).cloned().unwrap_or_default()
    }

    pub(super) fn collective(&mut self, slot: u32) -> Option<Operation> {
        let call = self.collectives.running(slot)?.call;
        let ranks = self.awaited_by(slot);
        let mut needs: Vec<_> = ranks.iter().map(|&rank| Need::Rank(rank)).collect();
        let scope = self.scope(call.context);
        if call.signature.kind.is_collective() {
            if needs_everyone(call.signature)
                && is_numbered(call.context, call.tag)
                && self.communicator(call.context).is_some_and(|known| !known.is_inter())
            {
                let members = self.peers_in(call.context.point_to_point());
                let (context, number) = (call.context.0, call.tag.cast_unsigned());
                needs.insert(0, Need::Entry { members, context, number });
            }
            return Some(Operation { action: Action::Collective(self.call(call)), scope, needs });
        }
        let words = self.rma.describe_synchronisation(call, &ranks);
        if !is_lock(&call) {
            return Some(Operation { action: Action::Other(words), scope, needs });
        }
        // A lock's target grants it unasked. It is the holders who must act, and since requests
        // take turns, a rank that waits for the lock too may stand in the way.
        let window = call.context.point_to_point();
        let asked = self
            .rma
            .locks_asked_for()
            .filter(|it| it.0 == window)
            .filter_map(|it| self.window_lock(it));
        let mut needs: Vec<_> =
            asked.filter(|lock| ranks.contains(&lock.target)).map(Need::Release).collect();
        needs.extend(self.any_peer(window));
        Some(Operation { action: Action::Lock(words), scope, needs })
    }

    pub(super) fn recent_collectives(&mut self, detail: Detail) -> Vec<CollectiveCall> {
        let (journal, collectives) = (self.p2p.journal(), self.collectives);
        let describe = |(call, site)| {
            let site = (detail == Detail::Everything).then(|| journal.locate(site)).flatten();
            CollectiveCall { site, ..self.call(call) }
        };
        collectives.recent_calls().map(describe).collect()
    }

    pub(super) fn call(&mut self, call: crate::collective::CollectiveCall) -> CollectiveCall {
        let crate::collective::CollectiveCall { context, tag, signature, .. } = call;
        let communicator = self.communicator(context);
        let place = communicator.as_ref().filter(|_| is_numbered(context, 0)).map(|known| {
            let first = if known.is_first() { known.group() } else { known.remote_group() };
            (context.0, first.member(0), tag.cast_unsigned())
        });
        // The two sides of an inter-communicator give different arguments.
        let shared = communicator.is_some_and(|known| !known.is_inter()).then_some(signature);
        // The arguments of the collectives that make a window or join groups are Keel's own.
        let shared =
            shared.filter(|_| !MADE_OF_OTHERS.iter().any(|it| call.name().starts_with(it)));
        // The world only lends its context to a call that is made from a group.
        let has_parent = !call.name().contains("_from_group");
        CollectiveCall {
            call: call.name().to_owned(),
            kind: signature.kind,
            has_slack: signature.has_slack,
            communicator: if has_parent { self.scope(context).name } else { "a group".into() },
            place: place.filter(|_| is_numbered(context, tag)),
            persistent: place.filter(|_| !is_numbered(context, tag)),
            is_nonblocking: signature.is_nonblocking,
            is_in_place: signature.is_in_place,
            root: shared.and_then(|shared| shared.root),
            operation: shared.and_then(|shared| Some(shared.operation?.name().to_owned())),
            bytes: shared.and_then(|shared| shared.bytes),
            types: shared.and_then(|it| it.bytes.and(Some(it.details))).filter(|&it| it != 0),
            site: None,
        }
    }
}

fn is_lock(call: &crate::collective::CollectiveCall) -> bool {
    matches!(call.signature.kind, CollectiveKind::WindowLock | CollectiveKind::WindowLockAll)
}
