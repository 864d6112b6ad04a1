//! Taking a snapshot of an engine.

use super::watch::{Waiter, Watch};
use super::{
    Action, Activity, Arrival, Detail, Limit, Lingering, Members, Need, Operation, PeerState,
    Sample, Scope, Snapshot,
};
use crate::collective::{CollectiveKind, CollectiveState};
use crate::communicator::{Communicator, Context};
use crate::dynamic::DynamicState;
use crate::event::Event;
use crate::finalize::{EXIT, Stage};
use crate::matching::Pattern;
use crate::p2p::{
    Budget, Composite, Operation as State, Owner, P2p, Peer, Receive, RequestId, Send, SendMode,
    Throttle,
};
use crate::peers::Peers;
use crate::report::count;
use crate::rma::RmaState;
use fabric_trait::{Fabric, Rank};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::cell::OnceCell;
use std::sync::Arc;

/// The operations or messages that a sample holds, apart from those that a proof needs.
const SAMPLE: usize = 16;
/// How a report begins the name of a communicator that has none.
pub(super) const UNNAMED: &str = "an unnamed communicator";

/// The parts of an engine, which diagnosis only reads.
pub(crate) struct Parts<'a, F> {
    pub p2p: &'a P2p<F>,
    pub collectives: &'a CollectiveState,
    pub rma: &'a RmaState,
    pub peers: &'a Peers,
    pub dynamic: &'a DynamicState,
    pub stage: Stage,
}

/// Describes one engine's operations, remembering what it has worked out.
pub(crate) struct Describer<'a, F> {
    pub(super) p2p: &'a P2p<F>,
    pub(super) collectives: &'a CollectiveState,
    pub(super) rma: &'a RmaState,
    pub(super) watch: &'a Watch,
    peers: &'a Peers,
    dynamic: &'a DynamicState,
    stage: Stage,
    senders: FxHashMap<Context, Members>,
    scopes: FxHashMap<Context, Scope>,
    world: OnceCell<Option<Arc<Communicator>>>,
    pub(super) awaited: Option<Vec<SmallVec<[Rank; 2]>>>,
}

impl<'a, F: Fabric> Describer<'a, F> {
    pub fn new(parts: &Parts<'a, F>, watch: &'a Watch) -> Self {
        let Parts { p2p, collectives, rma, peers, dynamic, stage } = *parts;
        let (senders, scopes, world, awaited) = Default::default();
        Self {
            p2p,
            collectives,
            rma,
            watch,
            peers,
            dynamic,
            stage,
            senders,
            scopes,
            world,
            awaited,
        }
    }

    pub(super) fn communicator(&self, context: Context) -> Option<Arc<Communicator>> {
        let find = || self.collectives.communicator(self.p2p.config(), context);
        let is_world = context.point_to_point() == Context::WORLD;
        if is_world { self.world.get_or_init(find).clone() } else { find() }
    }

    /// This rank's state, with no more than `detail`. It may read debug information.
    pub fn snapshot(mut self, detail: Detail) -> Snapshot {
        let (watch, journal) = (self.watch, self.p2p.journal());
        let host = journal.surroundings.as_ref().map(|around| around.host());
        let mut snapshot = Snapshot::new(self.p2p.config().rank, host.unwrap_or_default());
        snapshot.objection = watch.objection.clone();
        let calls = self.collectives.recent_calls();
        let tags = calls.map(|(call, _)| (call.context.0, call.tag.cast_unsigned()));
        snapshot.collective_tags =
            Sample { items: tags.collect(), total: self.collectives.calls_made() };
        snapshot.is_exiting = self.stage != Stage::Running && journal.call == EXIT;
        snapshot.locks = self.granted_locks();
        // Work that the next poll will do may end any wait.
        let is_settled = self.p2p.is_settled() && !self.collectives.has_user_work();
        if is_settled {
            (snapshot.activity, snapshot.waking_signal) = watch.activity(self.p2p, self.stage);
        }
        let mut waits: Vec<_> = watch.waiters.iter().map(|waiter| self.wait(waiter)).collect();
        let mut origins: Vec<_> =
            watch.waiters.iter().map(|it| (it.site, Some(it.since))).collect();
        if snapshot.activity != Activity::Running || detail == Detail::Everything {
            snapshot.pending = self.pending();
        }
        let polling = &watch.polling;
        let is_polling = polling.is_loop(self.p2p.now());
        if detail == Detail::Everything && is_polling && snapshot.activity == Activity::Running {
            waits.push(self.polling(std::mem::take(&mut snapshot.pending)));
            origins.push((Some(polling.site), polling.since));
        }
        if detail >= Detail::Counts {
            snapshot.peers = self.peer_states();
            snapshot.unmatched = self.unmatched();
            snapshot.received = journal.recent().filter_map(received).collect();
            snapshot.collectives = self.recent_collectives(detail);
        }
        if detail == Detail::Everything {
            for (wait, (site, since)) in waits.iter_mut().zip(origins) {
                wait.age = since.map(|since| self.p2p.now() - since);
                wait.site = site.and_then(|site| journal.locate(site));
            }
            snapshot.process = journal.surroundings.as_ref().and_then(|around| around.process());
            snapshot.sends = self.recent_sends();
            snapshot.standard_send = self.standard_send();
            snapshot.events = journal.recent().map(|event| event.to_string()).collect();
        }
        snapshot.waits = waits;
        snapshot.job = self.peers.jobs().own().clone();
        if self.peers.is_open() {
            snapshot.list_jobs(self.peers.jobs());
        }
        snapshot
    }

    fn peer_states(&self) -> Vec<PeerState> {
        let fetching =
            self.p2p.requests().iter().filter_map(|(_, request)| match &request.operation {
                State::Receive(receive) => Some(receive.fetch.as_ref()?.from),
                _ => None,
            });
        let fetching: FxHashSet<Rank> = fetching.collect();
        let state = |(rank, peer): (Rank, &Peer)| {
            let link = self.p2p.link_state(rank);
            let trouble = link.and_then(|link| link.trouble).map(str::to_owned);
            let transfers = fetching.contains(&rank) || link.is_some_and(|link| link.has_transfers);
            PeerState {
                rank,
                sent: peer.frames_sent,
                processed: peer.frames_handled,
                busy: peer.outbox.len() > 0 || transfers || trouble.is_some(),
                fabric: link.map(|link| link.fabric),
                trouble,
                credits: link.and_then(|link| link.credits),
                limit: self.limit(peer.throttled),
            }
        };
        self.p2p.peers().iter().map(state).collect()
    }

    fn limit(&self, throttle: Throttle) -> Option<Limit> {
        Some(match throttle.cause()? {
            Budget::Envelopes => Limit::Envelopes(self.p2p.config().envelope_budget as u64),
            Budget::Payloads => Limit::Unexpected(self.p2p.config().unexpected_budget as u64),
        })
    }

    /// The oldest few with different envelopes.
    pub(super) fn unmatched(&self) -> Sample<Arrival> {
        let mut sample = Sample::<Arrival>::default();
        for it in self.p2p.unmatched().filter(|it| !it.envelope.context.is_collective()) {
            let (from, context, tag) = (it.from, it.envelope.context.0, it.envelope.tag);
            let is_alike =
                |seen: &Arrival| (seen.from, seen.context, seen.tag) == (from, context, tag);
            if sample.items.len() < SAMPLE && !sample.items.iter().any(is_alike) {
                let (message, bytes) = (it.message, it.len as u64);
                sample.items.push(Arrival { from, message, context, tag, bytes });
            }
            sample.total += 1;
        }
        sample
    }
}

fn received(event: Event) -> Option<Arrival> {
    let Event::Matched { from, message, context, tag, len } = event else { return None };
    Some(Arrival { from, message, context: context.0, tag, bytes: len as u64 })
}

/// Requests that are alike in this wait for the same ranks. It is cheap to work out.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Send(Option<Rank>),
    Receive(Option<(Context, Option<u32>)>),
    Collective(Context, CollectiveKind, Option<u32>, SmallVec<[Rank; 2]>),
    Partitioned(SmallVec<[Rank; 2]>),
    Local,
}

impl<'a, F: Fabric> Describer<'a, F> {
    pub fn scope(&mut self, context: Context) -> Scope {
        if let Some(known) = self.scopes.get(&context) {
            return known.clone();
        }
        let describe = || {
            let Some(known) = self.communicator(context) else {
                let name = "a freed communicator".to_owned();
                return Scope { name, context: context.0, ..Scope::default() };
            };
            let (rank, size) = (known.rank(), known.remote_size());
            let name = Some(known.name()).filter(|name| !name.is_empty());
            let name =
                name.unwrap_or_else(|| format!("{UNNAMED} of {}", count(size.into(), "rank")));
            let mut places = known.remote_group().members().zip(0..);
            let is_renumbered =
                context.point_to_point() != Context::WORLD && places.any(|(peer, at)| peer.0 != at);
            let world_rank = is_renumbered.then_some(self.p2p.config().rank);
            Scope { name, context: context.0, rank, size, world_rank }
        };
        let scope = describe();
        self.scopes.entry(context).or_insert(scope).clone()
    }

    fn wait(&mut self, waiter: &Waiter) -> Lingering {
        let &Waiter { number, call, any, ref requests, probe, .. } = waiter;
        let is_over = any && requests.iter().any(|&id| self.p2p.is_complete(id));
        let mut operations = self.sample(requests.iter().copied().filter(|_| !is_over), true);
        operations.items.extend(probe.map(|pattern| self.probe(pattern)));
        operations.items.extend(waiter.file.iter().map(|file| Operation {
            action: Action::FileSystem(file.to_string()),
            scope: Scope::default(),
            needs: Vec::new(),
        }));
        operations.total += u64::from(probe.is_some() || waiter.file.is_some());
        if self.dynamic.awaits_leave() {
            let action = Action::Local("another job to disconnect or to finalize".to_owned());
            operations = [Operation { action, scope: Scope::default(), needs: Vec::new() }]
                .into_iter()
                .collect();
        }
        let call = call.to_owned();
        Lingering { number, call, site: None, age: None, any, polls: false, operations }
    }

    /// A loop that polls may be after any pending request, or any message that it probed for.
    fn polling(&mut self, mut operations: Sample<Operation>) -> Lingering {
        let polling = &self.watch.polling;
        operations.items.extend(polling.probes.iter().map(|&pattern| self.probe(pattern)));
        operations.total += polling.probes.len() as u64;
        let call = polling.call.to_owned();
        Lingering { number: 0, call, site: None, age: None, any: true, polls: true, operations }
    }

    fn pending(&mut self) -> Sample<Operation> {
        let p2p = self.p2p;
        let mut is_awaited = vec![false; p2p.requests().capacity()];
        for id in self.watch.waiters.iter().flat_map(|it| &it.requests) {
            is_awaited[id.0 as usize] = true;
        }
        let requests = p2p.requests().iter().filter(|(id, request)| {
            !matches!(request.owner, Owner::Parent(_)) && !is_awaited[id.0 as usize]
        });
        self.sample(requests.map(|(id, _)| id), false)
    }

    /// Describes the first few requests, and after them one of each likeness that adds to the wait
    /// graph. Where they are not `awaited`, only collectives do.
    fn sample(&mut self, ids: impl Iterator<Item = RequestId>, awaited: bool) -> Sample<Operation> {
        let (mut sample, mut seen) = (Sample::default(), FxHashSet::default());
        let is_entry = |need: &Need| matches!(need, Need::Entry { .. });
        for id in ids {
            let Some(likeness) = self.likeness(id) else { continue };
            sample.total += 1;
            let is_among_first = sample.items.len() < SAMPLE;
            let matters = awaited || matches!(likeness, Likeness::Collective(..));
            if (is_among_first || matters && !seen.contains(&likeness))
                && let Some(mut operation) = self.request(id)
            {
                // One that stands for others must need no more than any of them.
                operation.needs.retain(|need| is_among_first || !is_entry(need));
                if !operation.needs.iter().any(is_entry) {
                    seen.insert(likeness);
                }
                sample.items.push(operation);
            }
        }
        sample
    }

    /// `None` where [`Describer::request`] is.
    fn likeness(&mut self, id: RequestId) -> Option<Likeness> {
        Some(match &self.p2p.requests().get(id)?.operation {
            State::Free(_) | State::Complete(_) | State::Composite(Composite::Finalize) => {
                return None;
            }
            State::Send(send) => Likeness::Send(send.awaited()),
            State::Receive(Receive { pattern, fetch, .. }) => {
                Likeness::Receive(fetch.is_none().then(|| (pattern.context(), pattern.source())))
            }
            &State::Composite(Composite::Collective(slot)) => {
                let crate::collective::CollectiveCall { context, signature, .. } =
                    self.collectives.running(slot)?.call;
                Likeness::Collective(context, signature.kind, signature.root, self.awaited_by(slot))
            }
            &State::Composite(Composite::Partitioned(id)) => {
                Likeness::Partitioned(self.partitioned_needs(self.p2p.partitioned_end(id)?))
            }
            State::Composite(_) => Likeness::Local,
        })
    }

    /// `None` if it is complete, or is `MPI_Finalize`, which a rank's activity stands for.
    pub fn request(&mut self, id: RequestId) -> Option<Operation> {
        let alone = |words: String| Operation {
            action: Action::Local(words),
            scope: Scope::default(),
            needs: Vec::new(),
        };
        match &self.p2p.requests().get(id)?.operation {
            State::Free(_) | State::Complete(_) | State::Composite(Composite::Finalize) => None,
            State::Send(send) => Some(self.send(send)),
            State::Receive(receive) => Some(self.receive(receive)),
            State::Composite(Composite::Proof(peer)) => {
                Some(alone(format!("the path to rank {peer}")))
            }
            State::Composite(Composite::Collective(slot)) => self.collective(*slot),
            State::Composite(Composite::Partitioned(id)) => self.partitioned(*id),
            State::Composite(Composite::Outside(words)) => Some(alone((*words).to_owned())),
            State::Composite(Composite::Access) => Some(alone("a one-sided access".to_owned())),
            State::Composite(Composite::External) => {
                Some(alone("a request that the program completes".to_owned()))
            }
        }
    }

    fn send(&mut self, send: &Send) -> Operation {
        let (to, envelope) = (send.outbound.to, send.outbound.envelope);
        let communicator = self.communicator(envelope.context);
        let dest = communicator.and_then(|known| known.remote_group().rank_of(to)).unwrap_or(to.0);
        let (bytes, config) = (send.buffer.len() as u64, self.p2p.config());
        let eager_limit =
            self.p2p.peers().get(to).map_or(0, |peer| peer.longest_eager(config)) as u64;
        let limit = match send.mode {
            SendMode::Synchronous if send.unbuffered => Some(Limit::Schedule),
            SendMode::Synchronous => None,
            SendMode::Standard if bytes > eager_limit => Some(Limit::Eager(eager_limit)),
            SendMode::Standard => self.limit(send.throttled),
        };
        Operation {
            action: Action::Send { dest, tag: envelope.tag, bytes, limit },
            scope: self.scope(envelope.context),
            needs: send.awaited().map(Need::Rank).into_iter().collect(),
        }
    }

    fn receive(&mut self, receive: &Receive) -> Operation {
        let mut operation = self.awaiting(receive.pattern, receive.fetch.is_some());
        if let (Some(_), Action::Receive { source, .. }) = (receive.wildcard, &mut operation.action)
        {
            // A schedule may have narrowed it, but the program wrote a wildcard.
            *source = None;
        }
        operation
    }

    fn probe(&mut self, pattern: Pattern) -> Operation {
        let is_there = self.p2p.unmatched().any(|it| pattern.matches(it.envelope));
        self.awaiting(pattern, is_there)
    }

    /// `None` if the communicator has been freed, and may have held processes of other jobs.
    pub fn any_peer(&mut self, context: Context) -> Option<Need> {
        let is_known = !context.may_span_jobs() || self.communicator(context).is_some();
        is_known.then(|| Need::AnyOf(self.peers_in(context)))
    }

    pub fn peers_in(&mut self, context: Context) -> Members {
        if let Some(known) = self.senders.get(&context) {
            return known.clone();
        }
        let members = match self.communicator(context) {
            Some(known) if context != Context::WORLD => known.remote_group().members().collect(),
            _ => Members::all(self.p2p.config().size),
        };
        self.senders.entry(context).or_insert(members).clone()
    }

    fn awaiting(&mut self, pattern: Pattern, has_matched: bool) -> Operation {
        let context = pattern.context();
        let need = match (self.communicator(context), pattern.source()) {
            (Some(known), Some(source)) if source < known.remote_size() => {
                Some(Need::Rank(known.peer(source)))
            }
            _ => self.any_peer(context),
        };
        Operation {
            action: Action::Receive { source: pattern.source(), tag: pattern.tag() },
            scope: self.scope(context),
            needs: need.filter(|_| !has_matched).into_iter().collect(),
        }
    }
}
