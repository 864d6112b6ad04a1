//! Who can still act, and who never will.
//!
//! Every doubt counts for the program: a rank with no snapshot runs, a rank that runs may do
//! whatever another needs, and so may any frame in flight. What still cannot go on is stuck.

use super::circuit::{Circuit, Gate};
use super::{Activity, Members, Need, Operation, Snapshot, WindowLock};
use fabric_trait::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

/// The solved wait graph of some snapshots.
#[derive(Default)]
pub(super) struct WaitGraph<'a> {
    /// In rank order, job by job.
    pub snapshots: Vec<&'a Snapshot>,
    nodes: FxHashMap<Rank, Node<'a>>,
    circuit: Circuit,
    certain: Gate,
    /// One gate for each set of possible senders, so that n wildcards cost n edges and not n².
    sets: FxHashMap<&'a Members, Gate>,
    /// Likewise for each collective that needs everyone.
    entries: FxHashMap<&'a Need, (Gate, Vec<Rank>)>,
    /// The locks held, by window, each with its holder.
    locks: FxHashMap<u64, Vec<(WindowLock, Rank)>>,
    /// Pairs with something in flight between them, both ways round.
    restless: FxHashSet<(Rank, Rank)>,
    restless_with: FxHashMap<Rank, Vec<Rank>>,
}

struct Node<'a> {
    snapshot: &'a Snapshot,
    /// The program can make another call.
    program: Gate,
    /// The engine can send something, as for a collective that goes on behind a stuck program.
    engine: Gate,
    /// Each operation that a wait names, with a gate for each of its needs.
    awaited: Vec<(&'a Operation, Vec<Gate>)>,
}

impl<'a> WaitGraph<'a> {
    pub fn new(snapshots: &'a [Snapshot]) -> Self {
        let mut snapshots: Vec<_> = snapshots.iter().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.rank.job(), snapshot.rank));
        snapshots.dedup_by_key(|snapshot| snapshot.rank);
        let mut circuit = Circuit::default();
        let certain = circuit.gate(0);
        let mut node = |snapshot: &'a Snapshot| {
            let program = circuit.gate(usize::from(snapshot.activity != Activity::Running));
            let engine = circuit.gate(1);
            circuit.wire(program, engine);
            (snapshot.rank, Node { snapshot, program, engine, awaited: Vec::new() })
        };
        let mut graph = Self {
            nodes: snapshots.iter().map(|snapshot| node(snapshot)).collect(),
            snapshots: snapshots.clone(),
            circuit,
            certain,
            ..Self::default()
        };
        for snapshot in &snapshots {
            graph.find_traffic(snapshot);
            for &lock in &snapshot.locks {
                graph.locks.entry(lock.window).or_default().push((lock, snapshot.rank));
            }
        }
        snapshots.iter().for_each(|snapshot| graph.wire_rank(snapshot));
        graph.circuit.solve();
        graph
    }

    fn find_traffic(&mut self, here: &Snapshot) {
        for near in &here.peers {
            let Some(there) = self.snapshot(near.rank) else { continue };
            let far = there.peer(here.rank).map_or((0, 0), |far| (far.processed, far.sent));
            if near.busy || (near.sent, near.processed) != far {
                for (one, other) in [(here.rank, near.rank), (near.rank, here.rank)] {
                    if self.restless.insert((one, other)) {
                        self.restless_with.entry(one).or_default().push(other);
                    }
                }
            }
        }
    }

    fn wire_rank(&mut self, snapshot: &'a Snapshot) {
        let rank = snapshot.rank;
        let program = self.nodes[&rank].program;
        let mut awaited = Vec::new();
        for wait in &snapshot.waits {
            let operations = &wait.operations.items;
            let enough = if wait.any { operations.len().min(1) } else { operations.len() };
            let returns = self.circuit.gate(enough);
            for operation in operations {
                let needs = self.wire_needs(rank, operation);
                let finishes = self.circuit.gate(needs.len());
                needs.iter().for_each(|&need| self.circuit.wire(need, finishes));
                self.circuit.wire(finishes, returns);
                awaited.push((operation, needs));
            }
            if snapshot.activity == Activity::Blocked {
                self.circuit.wire(returns, program);
            }
        }
        for operation in snapshot.pending.items.iter().filter(|item| item.action.has_steps()) {
            self.wire_needs(rank, operation);
        }
        self.nodes.entry(rank).and_modify(|node| node.awaited = awaited);
    }

    fn wire_needs(&mut self, rank: Rank, operation: &'a Operation) -> Vec<Gate> {
        let has_steps = operation.action.has_steps();
        let needs: Vec<_> =
            operation.needs.iter().map(|need| self.supplier(rank, need, has_steps)).collect();
        if has_steps {
            // Any one step may set off the next.
            let engine = self.nodes[&rank].engine;
            let needed = operation.needs.iter().zip(&needs);
            let steps = needed.filter(|(need, _)| !matches!(need, Need::Entry { .. }));
            let steps: Vec<_> = steps.map(|(_, &gate)| gate).collect();
            steps.iter().for_each(|&step| self.circuit.wire(step, engine));
            if steps.is_empty() {
                self.circuit.wire(self.certain, engine);
            }
        }
        needs
    }

    /// The gate that holds if `rank` may yet get what it needs.
    fn supplier(&mut self, rank: Rank, need: &'a Need, engine_will_do: bool) -> Gate {
        match need {
            Need::Rank(peer) => match self.nodes.get(peer) {
                Some(node) if !self.in_flight(rank, *peer) => {
                    if engine_will_do {
                        node.engine
                    } else {
                        node.program
                    }
                }
                _ => self.certain,
            },
            Need::AnyOf(members) => {
                let mut restless = self.restless_with.get(&rank).into_iter().flatten();
                if restless.any(|&peer| members.contains(peer)) {
                    return self.certain;
                }
                *self.sets.entry(members).or_insert_with(|| {
                    let any = self.circuit.gate(1);
                    for member in members.iter() {
                        let Some(node) = self.nodes.get(&member) else { return self.certain };
                        self.circuit.wire(node.program, any);
                    }
                    any
                })
            }
            Need::Entry { members, context, number } => {
                let wire = || {
                    let nodes = members.iter().filter_map(|member| self.nodes.get(&member));
                    let absent: Vec<_> =
                        nodes.filter(|node| node.snapshot.is_short_of(*context, *number)).collect();
                    let all = self.circuit.gate(absent.len());
                    absent.iter().for_each(|node| self.circuit.wire(node.program, all));
                    (all, absent.iter().map(|node| node.snapshot.rank).collect())
                };
                self.entries.entry(need).or_insert_with(wire).0
            }
            Need::Release(wanted) => {
                let holders: Vec<_> =
                    self.holders(*wanted).map(|holder| self.nodes[&holder].program).collect();
                let all = self.circuit.gate(holders.len());
                holders.into_iter().for_each(|holder| self.circuit.wire(holder, all));
                all
            }
        }
    }

    /// The ranks whose locks exclude `wanted`.
    fn holders(&self, wanted: WindowLock) -> impl Iterator<Item = Rank> {
        let excludes = move |held: &WindowLock| {
            held.target == wanted.target && (held.exclusive || wanted.exclusive)
        };
        let locks = self.locks.get(&wanted.window).into_iter().flatten();
        locks.filter(move |(held, _)| excludes(held)).map(|&(_, holder)| holder)
    }

    pub fn snapshot(&self, rank: Rank) -> Option<&'a Snapshot> {
        self.nodes.get(&rank).map(|node| node.snapshot)
    }

    pub fn in_flight(&self, one: Rank, other: Rank) -> bool {
        self.restless.contains(&(one, other))
    }

    /// Whether `rank` waits for something that will never come. `MPI_Finalize` waits for every
    /// other rank too, but that alone does not count: it is never the cause.
    pub fn is_stuck(&self, rank: Rank) -> bool {
        self.nodes.get(&rank).is_some_and(|node| !self.circuit.holds(node.program))
            && self.hopeless(rank).next().is_some()
    }

    /// The needs of `rank`'s waits that will never be met, each with its operation.
    pub fn hopeless(&self, rank: Rank) -> impl Iterator<Item = (&'a Operation, &'a Need)> {
        let awaited = self.nodes.get(&rank).into_iter().flat_map(|node| &node.awaited);
        awaited.flat_map(move |(operation, gates)| {
            let operation: &'a Operation = operation;
            let needs = operation.needs.iter().zip(gates);
            needs
                .filter(|&(_, &gate)| !self.circuit.holds(gate))
                .map(move |(need, _)| (operation, need))
        })
    }

    /// Follows hopeless needs from the stuck rank `start` until they come round. Each rank of the
    /// answer waits for the next, and the last for the first.
    pub fn cycle_from(&self, start: Rank) -> Vec<Rank> {
        let mut path = vec![start];
        let mut places = FxHashMap::from_iter([(start, 0)]);
        loop {
            let rank = path[path.len() - 1];
            let Some(next) = self.blames(rank) else {
                // It is in MPI_Finalize, and so waits for the rank that waits for it.
                return path.split_off(path.len().saturating_sub(2));
            };
            if let Some(&place) = places.get(&next) {
                let mut cycle = self.without_relays(&path[place..]);
                let lowest =
                    (0..cycle.len()).min_by_key(|&at| (cycle[at].job(), cycle[at])).unwrap_or(0);
                cycle.rotate_left(lowest);
                return cycle;
            }
            places.insert(next, path.len());
            path.push(next);
        }
    }

    /// A rank that only passes a collective on is Keel's detail, and not the program's.
    fn without_relays(&self, cycle: &[Rank]) -> Vec<Rank> {
        let place = |rank: Rank| self.stuck_in(rank)?.action.collective()?.place;
        let before = cycle.iter().cycle().skip(cycle.len() - 1);
        let is_relay =
            |before: Rank, rank: Rank| place(rank).is_some() && place(rank) == place(before);
        let kept = before.zip(cycle).filter(|&(&before, &rank)| !is_relay(before, rank));
        let kept: Vec<_> = kept.map(|(_, &rank)| rank).collect();
        if kept.len() < 2 { cycle.to_vec() } else { kept }
    }

    /// The operation that a cycle through `rank` follows.
    pub fn stuck_in(&self, rank: Rank) -> Option<&'a Operation> {
        Some(self.hopeless(rank).next()?.0)
    }

    fn blames(&self, rank: Rank) -> Option<Rank> {
        let cannot_act = |other: &Rank| !self.circuit.holds(self.nodes[other].program);
        match self.hopeless(rank).next()?.1 {
            Need::Rank(peer) => Some(*peer),
            need @ Need::Entry { .. } => self.entries[need].1.iter().copied().find(cannot_act),
            Need::Release(wanted) => self.holders(*wanted).find(cannot_act),
            Need::AnyOf(members) => {
                let others = || members.iter().filter(|&member| member != rank);
                others().find(|&other| self.is_stuck(other)).or(others().next()).or(Some(rank))
            }
        }
    }
}
