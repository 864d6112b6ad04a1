//! Random programs that spawn, connect and disconnect. Each process has a label, and each
//! communicator stands beside the labels that its members must have.

use super::{Comm, disconnect, spawn, view};
use fabric_sim::mix;
use mpi_core::{
    Access, Basic, Collective, Communicator, Pattern, Pending, Result, Root, SendMode, Target, Wait,
};
use mpi_runtime::{Call, Process, Service, WindowMemory};
use std::sync::Arc;

const LENGTHS: [usize; 5] = [0, 1, 9, 700, 9000];

/// The side of a team of one, which meets no other.
const ALONE: u64 = 2;

/// Decides every choice of one part of a program, alike in all that take part.
#[derive(Clone, Copy)]
struct Key(u64);

impl Key {
    fn and(self, more: u64) -> Self {
        Self(mix(self.0, [more]))
    }

    fn below(self, question: u64, bound: usize) -> usize {
        (self.and(question).0 % bound as u64) as usize
    }

    fn says(self, question: u64) -> bool {
        self.below(question, 2) == 1
    }
}

#[derive(Clone)]
struct Team {
    comm: Comm,
    labels: Vec<u64>,
}

struct Player<'a> {
    process: &'a Process,
    label: u64,
    /// The communicators that it never lets go of.
    kept: Vec<Comm>,
}

pub fn play(seed: u64, process: &Process) {
    let comm = Arc::new(Communicator::world(process.rank(), process.size()));
    let labels = |key: Key| (0..process.size()).map(|rank| key.and(rank.into()).0).collect();
    let mut player = Player { process, label: 0, kept: Vec::new() };
    if let Some(parent) = process.take_parent() {
        let mut orders = vec![0; 3 + parent.remote_size() as usize];
        player.collective(
            &parent,
            Collective::Bcast { buffer: view(&mut orders), root: Root::Rank(0) },
        );
        let (key, depth, side) = (Key(orders[0]), orders[1], orders[2]);
        let team = Team { comm, labels: labels(key.and(side)) };
        player.label = team.labels[process.rank().index()];
        let grown = player.unite(key.and(side), parent, [&team.labels, &orders[3..]], true);
        player.meet(key, depth, side, grown, None);
    } else {
        let team = Team { comm, labels: labels(Key(seed)) };
        player.label = team.labels[process.rank().index()];
        (0..=Key(seed).below(100, 2))
            .for_each(|step| player.step(Key(seed).and(101 + step as u64), 1, &team));
    }
    process.finalize();
}

fn made(call: &mut Call, pending: Result<Pending>) -> Comm {
    let pending = pending.unwrap();
    call.finish(pending.request).unwrap();
    pending.take().unwrap()
}

impl Player<'_> {
    fn collective(&self, comm: &Communicator, collective: Collective) {
        self.process.enter("MPI_Collective").blocking_collective(comm, &collective).unwrap();
    }

    /// The labels of the remote group, which in an intra-communicator is the only one.
    fn labels_in(&self, comm: &Communicator) -> Vec<u64> {
        let (mut own, mut all) = ([self.label], vec![0; comm.remote_size() as usize]);
        self.collective(
            comm,
            Collective::Allgather { send: Some(view(&mut own)), receive: view(&mut all) },
        );
        all
    }

    /// The team splits into two sides. Each may spawn more members, and then the sides meet.
    fn step(&mut self, key: Key, depth: u64, team: &Team) {
        let side_of =
            |rank: usize| if rank < 2 { rank as u64 } else { key.says(rank as u64).into() };
        let (me, mut call) = (team.comm.rank() as usize, self.process.enter("MPI_Comm_split"));
        let side = if team.labels.len() == 1 { ALONE } else { side_of(me) };
        let pending = call.collectives().split(&team.comm, Some(side as i32), 0);
        let comm = made(&mut call, pending);
        drop(call);
        let labels = team.labels.iter().enumerate().filter(|it| side_of(it.0) == side_of(me));
        let mut half = Team { comm, labels: labels.map(|it| *it.1).collect() };
        if side == ALONE || key.and(side).below(200, 3) > 0 {
            let (ranks, root) =
                (1 + key.and(side).below(201, 3), key.below(202, half.labels.len()));
            let children = spawn(self.process, &half.comm, root as u32, ranks as u32);
            let mut orders = [&[key.0, depth, side], &half.labels[..]].concat();
            let root = if half.comm.rank() == 0 { Root::Here } else { Root::Elsewhere };
            self.collective(&children, Collective::Bcast { buffer: view(&mut orders), root });
            let theirs: Vec<_> = (0..ranks as u64).map(|rank| key.and(side).and(rank).0).collect();
            half = self.unite(key.and(side), children, [&half.labels, &theirs], false);
        }
        self.meet(key, depth, side, half, Some(&team.comm));
    }

    /// Joins the two sides, whose first members are ranks 0 and 1 of `bridge`.
    fn meet(&mut self, key: Key, depth: u64, side: u64, own: Team, bridge: Option<&Comm>) {
        let whole = if side == ALONE {
            own
        } else {
            let inter = if key.says(300) {
                let bridge = bridge.map(|bridge| (&**bridge, 1 - side as u32));
                self.process
                    .enter("MPI_Intercomm_create")
                    .create_inter((&own.comm, 0), bridge, 7)
                    .unwrap()
            } else {
                self.connect(key, side, &own)
            };
            let theirs = self.labels_in(&inter);
            self.unite(key, inter, [&own.labels, &theirs], side == 1)
        };
        if depth > 0 && whole.labels.len() < 8 && key.says(301) {
            self.step(key.and(302), depth - 1, &whole);
        }
        self.let_go(key.and(303), whole.comm);
    }

    fn connect(&self, key: Key, side: u64, own: &Team) -> Comm {
        let root = key.and(side).below(400, own.labels.len()) as u32;
        let (name, is_root) = (key.0.to_le_bytes().to_vec(), own.comm.rank() == root);
        let ask = |service| self.process.enter("MPI_Publish_name").ask_launcher(service);
        if side == 1 {
            let mut tries = (0..1_000_000).map(|_| ask(Service::Lookup { name: name.clone() }));
            let port = is_root.then(|| tries.find_map(Result::ok).unwrap());
            let port = || Ok((port.unwrap(), None));
            return self
                .process
                .enter("MPI_Comm_connect")
                .connect((&own.comm, root), port)
                .unwrap();
        }
        let port =
            is_root.then(|| self.process.enter("MPI_Open_port").open_port().unwrap().into_bytes());
        if let Some(port) = port.clone() {
            ask(Service::Publish { name: name.clone(), port }).unwrap();
        }
        let mut call = self.process.enter("MPI_Comm_accept");
        let inter = call.accept((&own.comm, root), || Ok(port.clone().unwrap())).unwrap();
        port.iter().for_each(|port| call.close_port(port).unwrap());
        drop(call);
        if let Some(port) = port {
            ask(Service::Unpublish { name, port }).unwrap();
        }
        inter
    }

    /// Tries an inter-communicator, merges it, and tries that.
    fn unite(&mut self, key: Key, inter: Comm, [ours, theirs]: [&[u64]; 2], high: bool) -> Team {
        assert_eq!(self.labels_in(&inter), theirs);
        self.exchange(key, &inter, theirs);
        // Where both sides say the same, they must still agree on an order.
        let mut call = self.process.enter("MPI_Intercomm_merge");
        let pending = call.collectives().merge(&inter, false);
        let tied = made(&mut call, pending);
        let pending = call.collectives().merge(&inter, high);
        let comm = made(&mut call, pending);
        drop(call);
        let either = [[ours, theirs].concat(), [theirs, ours].concat()];
        assert!(either.contains(&self.labels_in(&tied)));
        let team = Team { comm, labels: either[usize::from(high)].clone() };
        assert_eq!(self.labels_in(&team.comm), team.labels);
        if key.says(500) {
            self.put_to_next(key, &team);
        }
        self.let_go(key.and(501), inter);
        team
    }

    fn exchange(&self, key: Key, inter: &Communicator, theirs: &[u64]) {
        let payload = |from: u64, to: u64| -> Vec<u64> {
            let key = key.and(from).and(to);
            (0..LENGTHS[key.below(0, LENGTHS.len())] as u64).map(|at| key.0 ^ at).collect()
        };
        let mut sent: Vec<_> = theirs.iter().map(|&to| payload(self.label, to)).collect();
        let mut call = self.process.enter("MPI_Isend");
        let start = |(to, data): (u32, &mut Vec<u64>)| {
            call.start_send(inter, to, 0, &view(data), SendMode::Standard)
        };
        let sends: Vec<_> = (0..).zip(&mut sent).map(start).collect();
        for _ in theirs {
            let (mut room, any) = (vec![0; LENGTHS[4]], Pattern::new(inter.context(), None, None));
            let status = call.blocking_receive(any, &view(&mut room), |status| status);
            assert!(room[..status.len / 8] == payload(theirs[status.source as usize], self.label));
        }
        call.wait(Wait::All(&sends));
        sends.into_iter().for_each(|send| call.finish(send).unwrap());
    }

    fn put_to_next(&self, key: Key, Team { comm, labels }: &Team) {
        let (len, me) = (LENGTHS[1 + key.below(600, 4)], comm.rank() as usize);
        let mut call = self.process.enter("MPI_Win_allocate");
        // SAFETY: Keel allocates the memory.
        let window =
            unsafe { call.create_window(comm, WindowMemory::Allocated, 8 * len, 8) }.unwrap();
        let fence = |call: &mut Call, opens| {
            let request = call.start_fence(window.id, opens).unwrap();
            call.finish(request).unwrap();
        };
        fence(&mut call, true);
        let (mut data, datatype) = (vec![self.label; len], &Basic::Uint64.into());
        let target = Target {
            rank: ((me + 1) % labels.len()) as u32,
            displacement: 0,
            count: len,
            datatype,
        };
        call.rma().access(window.id, target, &Access::Put(view(&mut data)), false).unwrap();
        fence(&mut call, false);
        // SAFETY: the window has these words, and no access is under way.
        let held = unsafe { std::slice::from_raw_parts(window.base.cast::<u64>(), len) };
        assert!(held.iter().all(|&word| word == labels[(me + labels.len() - 1) % labels.len()]));
        call.leave_window(&window).unwrap();
        // SAFETY: it has been left.
        unsafe { call.release_window(&window) };
    }

    /// All disconnect, or else each process either frees it or keeps it.
    fn let_go(&mut self, key: Key, comm: Comm) {
        if key.says(0) {
            disconnect(self.process, comm);
        } else if key.says(self.label) {
            self.kept.push(comm);
        }
    }
}
