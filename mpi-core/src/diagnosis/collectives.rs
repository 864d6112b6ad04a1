//! Collective calls, running and recent, as snapshots describe them.

use super::capture::Describer;
use super::{Action, CollectiveCall, Need, Operation};
use crate::composite::Parent;
use crate::request::{Operation as State, Owner};
use crate::{CollectiveKind, Context, Engine, PersistentTag};
use fabric_trait::{Fabric, Rank};
use rustc_hash::FxHashMap;

const RECENT: usize = 16;

/// The calls made last. A rank that has gone on can so still say what it called.
#[derive(Default)]
pub(crate) struct RecentCalls {
    calls: [Option<crate::CollectiveCall>; RECENT],
    made: usize,
}

impl RecentCalls {
    #[inline]
    pub fn record(&mut self, call: crate::CollectiveCall) {
        self.calls[self.made % RECENT] = Some(call);
        self.made = self.made.wrapping_add(1);
    }
}

/// For each running collective, the ranks that its present step waits for.
pub(super) fn awaited_ranks<F: Fabric>(engine: &Engine<F>) -> FxHashMap<u32, Vec<Rank>> {
    let mut awaited = FxHashMap::<_, Vec<_>>::default();
    for (_, request) in engine.requests.iter() {
        let Owner::Parent(Parent::Collective(slot)) = request.owner else { continue };
        // A part that is under way is listed too: its link is busy, which the graph will see.
        awaited.entry(slot).or_default().extend(match &request.operation {
            State::Send(send) => Some(send.outbound.to),
            State::Receive(receive) => receive.pattern.source().map(Rank),
            _ => None,
        });
    }
    awaited.values_mut().for_each(|ranks| ranks.sort_unstable());
    awaited
}

impl<F: Fabric> Describer<'_, F> {
    pub(super) fn collective(&mut self, slot: u32) -> Option<Operation> {
        let call = self.engine.collectives.running(slot)?.call;
        let awaited = self.awaited.get_or_insert_with(|| awaited_ranks(self.engine));
        let mut ranks = awaited.get(&slot).cloned().unwrap_or_default();
        ranks.dedup();
        let mut needs: Vec<_> = ranks.iter().map(|&rank| Need::Rank(rank)).collect();
        let scope = self.scope(call.context);
        if call.agreement.kind.is_collective() {
            return Some(Operation { action: Action::Collective(self.call(call)), scope, needs });
        }
        let words = self.engine.describe_synchronisation(call, &ranks);
        // A lock's target grants it unasked. It is the holder who must act, and that may be anyone.
        if matches!(call.agreement.kind, CollectiveKind::WindowLock | CollectiveKind::WindowLockAll)
        {
            let members = self.engine.communicator(call.context)?.group().members().collect();
            needs = vec![Need::AnyOf(members)];
        }
        Some(Operation { action: Action::Other(words), scope, needs })
    }

    pub(super) fn recent_collectives(&self) -> Vec<CollectiveCall> {
        let RecentCalls { calls, made } = &self.engine.watch.recent_calls;
        let calls = (0..RECENT).filter_map(|age| calls[made.wrapping_add(age) % RECENT]);
        calls.map(|call| self.call(call)).collect()
    }

    pub(super) fn call(&self, call: crate::CollectiveCall) -> CollectiveCall {
        let crate::CollectiveCall { context, tag, agreement } = call;
        let communicator = self.engine.communicator(context);
        // Other tags are the program's own, or are used again at each start.
        let is_numbered =
            context == Context(context.point_to_point().0 | 1) && tag & PersistentTag::MARK == 0;
        let place = communicator.as_ref().filter(|_| is_numbered).map(|known| {
            (context.0, known.group().member(0).min(known.peer(0)), tag.cast_unsigned())
        });
        // The two sides of an inter-communicator give different arguments.
        let shared = communicator.is_some_and(|known| !known.is_inter()).then_some(agreement);
        CollectiveCall {
            call: agreement.kind.name().to_owned(),
            communicator: self.scope(context).name,
            place,
            root: shared.and_then(|shared| shared.root),
            operation: shared
                .and_then(|shared| shared.operation)
                .map(|operation| operation.name().to_owned()),
            bytes: shared.and_then(|shared| shared.bytes),
        }
    }
}
