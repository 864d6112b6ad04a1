//! Making communicators. Every rank proposes a context that only it could, and the highest wins.

use super::bcast::bcast;
use super::intra::allgather_on;
use super::plan::{Plan, Step, Team, values};
use super::reduce::allreduce;
use super::{
    CollectiveCall, CollectiveKind as Kind, CollectiveSignature, CollectiveState, Collectives,
};
use crate::communicator::{Communicator, Context};
use crate::config::Config;
use crate::datatype::{Basic, Buffer};
use crate::error::{Error, ErrorClass, Result, bail};
use crate::group::Group;
use crate::op::{Op, Operation};
use crate::p2p::RequestId;
use crate::peers::Peers;
use crate::report::Check;
use crate::topology::Topology;
use fabric_trait::{Fabric, Rank};
use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock, Weak};

/// A communicator in the making.
pub struct Pending {
    pub request: RequestId,
    pub(super) made: Made,
}

pub(super) type Made = Arc<OnceLock<Arc<Communicator>>>;

impl Pending {
    /// Once the request is complete: the communicator, unless this rank is not in one.
    pub fn take(self) -> Option<Arc<Communicator>> {
        self.made.get().cloned()
    }
}

/// This rank's communicators, so that reports can name them.
#[derive(Default)]
pub(super) struct Registry {
    contexts_made: u64,
    known: FxHashMap<Context, Weak<Communicator>>,
    sweep_at: usize,
    /// Those that may span jobs, until the engine has seen them.
    spanning: Vec<Arc<Communicator>>,
}

impl Registry {
    pub fn add(&mut self, comm: &Arc<Communicator>) {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, comm| comm.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        self.known.insert(comm.context(), Arc::downgrade(comm));
        self.spanning.extend(comm.context().may_span_jobs().then(|| comm.clone()));
    }
}

/// What each rank tells the others in a split.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Wish {
    /// 0 for no communicator.
    context: u64,
    colour: i32,
    key: i32,
}

/// What a split makes of the ranks with one colour.
pub(super) enum Shape {
    /// The same kind of communicator.
    Same(Option<Topology>),
    Merged,
    /// As `Same`, of this job's processes alone.
    WithinJob,
}

pub(super) fn deliver(plan: &mut Plan, made: &Made, comm: Communicator) {
    plan.push(Step::Register(made.get_or_init(|| Arc::new(comm)).clone()));
}

/// Scratch memory that will hold the highest of the team's contexts.
pub(super) fn highest(plan: &mut Plan, team: Team, peers: &Peers, proposal: Context) -> Buffer {
    plan.reducer = Op::from(Operation::Max).reducer(&Basic::Uint64.into()).ok();
    let context = plan.constant(&[proposal.0]);
    match team.hosts(peers) {
        Some(hosts) => hosts.allreduce(plan, [&context, &context]),
        None => allreduce(plan, team, &context, &context),
    }
    context
}

pub(super) fn context_in(data: &Buffer) -> Context {
    Context(values::<u64>(data)[0])
}

impl CollectiveState {
    /// A communicator that has been made, and may hold processes of other jobs.
    pub fn next_spanning(&mut self) -> Option<Arc<Communicator>> {
        self.registry.spanning.pop()
    }

    /// The live communicator that a context belongs to. The world and `MPI_COMM_SELF` are made
    /// afresh, to be looked at and not used.
    pub fn communicator(&self, config: &Config, context: Context) -> Option<Arc<Communicator>> {
        let (me, size) = (config.rank, config.size);
        match context.point_to_point() {
            Context::WORLD => Some(Arc::new(Communicator::world(me, size))),
            Context::SELF => Some(Arc::new(Communicator::only(me))),
            context => self.registry.known.get(&context)?.upgrade(),
        }
    }
}

impl<F: Fabric> Collectives<'_, F> {
    /// The copy may be used once the request is complete.
    pub fn duplicate(&mut self, comm: &Communicator) -> (Arc<Communicator>, RequestId) {
        self.duplicate_as(Kind::Duplicate, comm)
    }

    /// The same as the first step in making a window, which `MPI_Comm_dup` does not match.
    pub fn duplicate_for_window(&mut self, comm: &Communicator) -> (Arc<Communicator>, RequestId) {
        self.duplicate_as(Kind::CreateWindow, comm)
    }

    /// Likewise for a file.
    pub fn duplicate_for_file(&mut self, comm: &Communicator) -> (Arc<Communicator>, RequestId) {
        self.duplicate_as(Kind::OpenFile, comm)
    }

    fn duplicate_as(&mut self, kind: Kind, comm: &Communicator) -> (Arc<Communicator>, RequestId) {
        let proposal = self.fresh_context();
        let copy = Arc::new(comm.duplicate(proposal));
        let ((group, me), made) = (comm.everyone(), copy.clone());
        let request = self.launch(CollectiveCall::next(comm, kind), |plan, peers| {
            let context = highest(plan, Team::new(&group, me), peers, proposal);
            plan.then(move |plan| {
                made.settle(context_in(&context));
                plan.push(Step::Register(made));
            });
        });
        (copy, request)
    }

    /// A colour of `None` is `MPI_UNDEFINED`. MPI forbids negative ones, but MPICH takes them
    /// as any other, so only the costly checks refuse them.
    pub fn split(&mut self, comm: &Communicator, colour: Option<i32>, key: i32) -> Result<Pending> {
        if let Some(colour @ ..0) = colour
            && self.p2p.config().checks
            && !self.p2p.ignores_here(Check::Forbidden)
        {
            let error = Error::new(ErrorClass::Arg, format!("the colour {colour} is negative"));
            return Err(error.found_by(Check::Forbidden));
        }
        Ok(self.split_as(Kind::Split, comm, colour, key, Shape::Same(None)))
    }

    /// One communicator for the ranks of each host that take part.
    pub fn split_by_host(
        &mut self,
        comm: &Communicator,
        takes_part: bool,
        key: i32,
    ) -> Result<Pending> {
        let host = self.peers.memory_domain(self.p2p.config().rank);
        Ok(self.split_as(Kind::SplitType, comm, takes_part.then_some(host), key, Shape::WithinJob))
    }

    /// The same call for the ranks of each process set, which is named by its first member.
    pub fn split_by_set(&mut self, comm: &Communicator, first: Rank, key: i32) -> Pending {
        // No host has a negative number.
        self.split_as(Kind::SplitType, comm, Some(!first.0 as i32), key, Shape::WithinJob)
    }

    /// Ranks may give different groups, if those are disjoint.
    pub fn create(&mut self, comm: &Communicator, group: &Group) -> Result<Pending> {
        require_subset(comm, group)?;
        let rank = group.rank_of(self.p2p.config().rank);
        let first = || comm.group().rank_of(group.member(0)).unwrap_or(0) as i32;
        let colour = rank.map(|_| if comm.is_inter() { 0 } else { first() });
        Ok(self.split_as(Kind::Create, comm, colour, rank.unwrap_or(0) as i32, Shape::Same(None)))
    }

    /// Only the members of `group` take part.
    pub fn create_group(
        &mut self,
        comm: &Communicator,
        group: &Group,
        tag: i32,
    ) -> Result<Pending> {
        comm.require_intra("MPI_Comm_create_group")?;
        require_subset(comm, group)?;
        self.create_from_group(comm, group, tag)
    }

    /// The same for a group that may reach beyond `comm`, which must be alike in all its members.
    pub fn create_from_group(
        &mut self,
        comm: &Communicator,
        group: &Group,
        tag: i32,
    ) -> Result<Pending> {
        require_tag(tag)?;
        let Some(me) = group.rank_of(self.p2p.config().rank) else {
            return Ok(Pending { request: RequestId::DONE, made: Made::default() });
        };
        let signature = CollectiveSignature::on(Kind::CreateGroup);
        let call = CollectiveCall::new(comm.context().for_subgroups(), tag, signature);
        let (team, group) = (Team::new(group, me), group.clone());
        Ok(self.agree(call, team, move |context| Some(Communicator::intra(context, group, me))))
    }

    /// Joins `local` to another group. The rank `leader` must give `bridge`: a communicator that
    /// holds both leaders, and the other's rank in it.
    ///
    /// Where the groups span jobs, their members must first be introduced. Then this makes only an
    /// inter-communicator of the two leaders, whose context says so.
    pub fn create_inter(
        &mut self,
        local: &Communicator,
        leader: u32,
        bridge: Option<(&Communicator, u32)>,
        tag: i32,
    ) -> Result<Pending> {
        local.require_intra("MPI_Intercomm_create")?;
        let bridge = check_bridge(local, leader, bridge, tag)?;
        let call = CollectiveCall::next(local, Kind::CreateInter);
        let (group, me) = (local.group().clone(), local.rank());
        let known = || local.group().members().chain(bridge.map(|(_, other)| other));
        let proposal = self.propose(self.peers.is_open() && known().any(Rank::is_of_other_job));
        // The leaders swap `ours` for `theirs`, which each then hands to its own group.
        let swap = move |plan: &mut Plan, team: Team, ours: Buffer, theirs: &Buffer| {
            if let Some((context, other)) = bridge {
                plan.switch(context, tag);
                plan.send(other, &ours);
                plan.receive(other, theirs);
                plan.wait();
                plan.switch(call.context, call.tag);
            }
            bcast(plan, team, theirs, leader as usize);
        };
        Ok(self.make(call, |plan, peers, made| {
            let context = highest(plan, Team::new(&group, me), peers, proposal);
            let (ours, theirs) = (plan.constant(&[0, u64::from(group.size())]), plan.scratch(16));
            plan.copy(&context, &ours);
            swap(plan, Team::new(&group, me), ours, &theirs);
            plan.then(move |plan| {
                let context = context_in(&context).max(context_in(&theirs));
                if context.may_span_jobs() {
                    let leaders = |(_, other)| leaders(context, group.member(me), other);
                    return bridge.map(leaders).into_iter().for_each(|it| deliver(plan, &made, it));
                }
                let members: Vec<u32> = group.members().map(|member| member.0).collect();
                let ours = plan.constant(&members);
                let theirs = plan.scratch(values::<u64>(&theirs)[1] as usize * size_of::<u32>());
                swap(plan, Team::new(&group, me), ours, &theirs);
                plan.then(move |plan| {
                    let remote = values(&theirs).into_iter().map(Rank).collect();
                    deliver(plan, &made, Communicator::inter(context, group, me, remote));
                });
            });
        }))
    }

    /// The group that says `high` comes second.
    pub fn merge(&mut self, comm: &Communicator, high: bool) -> Result<Pending> {
        if !comm.is_inter() {
            bail!(Comm, "only an inter-communicator can be merged");
        }
        Ok(self.split_as(Kind::Merge, comm, Some(0), high.into(), Shape::Merged))
    }

    pub(crate) fn fresh_context(&mut self) -> Context {
        self.propose(self.peers.is_open())
    }

    fn propose(&mut self, may_span_jobs: bool) -> Context {
        self.state.registry.contexts_made += 1;
        let (me, count) = (self.p2p.config().rank, self.state.registry.contexts_made);
        match may_span_jobs {
            true => Context::proposed_among_jobs(self.peers.jobs().name_of(me), count),
            false => Context::proposed(me, count),
        }
    }

    /// Tells the engine of a communicator whose members have agreed on it.
    pub(crate) fn register(&mut self, comm: &Arc<Communicator>) {
        self.state.registry.add(comm);
        if comm.context().may_span_jobs() {
            self.p2p.journal_mut().note_output();
        }
    }

    pub(super) fn make(
        &mut self,
        call: CollectiveCall,
        write: impl FnOnce(&mut Plan, &Peers, Made),
    ) -> Pending {
        let made = Made::default();
        Pending { request: self.launch(call, |plan, peers| write(plan, peers, made.clone())), made }
    }

    /// For a communicator whose members are known, and that is the only one this call makes.
    pub(super) fn agree(
        &mut self,
        call: CollectiveCall,
        team: Team,
        make: impl FnOnce(Context) -> Option<Communicator> + Send + 'static,
    ) -> Pending {
        let proposal = self.fresh_context();
        self.make(call, |plan, peers, made| {
            let context = highest(plan, team, peers, proposal);
            plan.then(move |plan| {
                if let Some(comm) = make(context_in(&context)) {
                    deliver(plan, &made, comm);
                }
            });
        })
    }

    pub(super) fn split_as(
        &mut self,
        kind: Kind,
        comm: &Communicator,
        colour: Option<i32>,
        key: i32,
        shape: Shape,
    ) -> Pending {
        let proposal = self.fresh_context().0;
        let wish =
            Wish { context: colour.map_or(0, |_| proposal), colour: colour.unwrap_or(0), key };
        let (everyone, me) = comm.everyone();
        let stays_inter = comm.is_inter() && !matches!(shape, Shape::Merged);
        let remote = stays_inter.then(|| (comm.remote_group().clone(), comm.is_first()));
        let is_within_job = matches!(shape, Shape::WithinJob);
        self.make(CollectiveCall::next(comm, kind), |plan, peers, made| {
            let team = Team::new(&everyone, me);
            let (mine, wishes) =
                (plan.constant(&[wish]), plan.scratch(team.size * size_of::<Wish>()));
            allgather_on(plan, team, peers, Some(&mine), &wishes);
            plan.then(move |plan| {
                let alike = values::<Wish>(&wishes).into_iter().zip(everyone.members());
                let is_alike = |other: &Wish| other.context != 0 && Some(other.colour) == colour;
                let is_near = |process: &Rank| !(is_within_job && process.is_of_other_job());
                let alike = alike.filter(|(other, it)| is_alike(other) && is_near(it)).collect();
                if let Some(comm) = assemble(alike, everyone.member(me), remote, shape) {
                    deliver(plan, &made, comm);
                }
            });
        })
    }
}

/// The inter-communicator of two processes.
pub(crate) fn leaders(context: Context, me: Rank, other: Rank) -> Communicator {
    let [local, remote] = [me, other].map(|it| Group::consecutive(it, 1));
    let leaders = Communicator::inter(context, local, 0, remote);
    leaders.set_name("the two groups' leaders");
    leaders
}

/// The communicator of the ranks with this one's colour, if there is one. `remote` has the other
/// group of an inter-communicator, and whether this one comes first.
fn assemble(
    mut alike: Vec<(Wish, Rank)>,
    me: Rank,
    remote: Option<(Group, bool)>,
    shape: Shape,
) -> Option<Communicator> {
    let context = Context(alike.iter().map(|(wish, _)| wish.context).max()?);
    alike.sort_by_key(|(wish, _)| wish.key);
    let side = |is_remote: bool| -> Group {
        let is_there = |process| remote.as_ref().is_some_and(|it| it.0.contains(process));
        alike.iter().map(|&(_, process)| process).filter(|&it| is_there(it) == is_remote).collect()
    };
    let group = side(false);
    let rank = group.rank_of(me)?;
    if let Some((_, is_first)) = remote {
        let remote = Some(side(true)).filter(|remote| remote.size() > 0)?;
        let comm = Communicator::inter(context, group, rank, remote);
        return Some(if context.may_span_jobs() { comm.with_order(is_first) } else { comm });
    }
    let comm = Communicator::intra(context, group, rank);
    Some(if let Shape::Same(Some(topology)) = shape { comm.with_topology(topology) } else { comm })
}

fn require_subset(comm: &Communicator, group: &Group) -> Result<()> {
    group.members().find(|&process| !comm.group().contains(process)).map_or(Ok(()), |stranger| {
        bail!(Group, "the group holds world rank {stranger}, which the communicator lacks")
    })
}

fn require_tag(tag: i32) -> Result<()> {
    if tag < 0 {
        bail!(Tag, "the tag {tag} is negative");
    }
    Ok(())
}

/// At the leader, the context and process that reach the other leader.
fn check_bridge(
    local: &Communicator,
    leader: u32,
    bridge: Option<(&Communicator, u32)>,
    tag: i32,
) -> Result<Option<(Context, Rank)>> {
    let wrong_rank = |message: String| Err(Error::new(ErrorClass::Rank, message));
    match bridge {
        _ if leader >= local.size() => {
            wrong_rank(format!("the leader {} is not among {} ranks", leader as i32, local.size()))
        }
        _ if leader != local.rank() => Ok(None),
        None => Err(Error::new(ErrorClass::Comm, "the leader must give a peer communicator")),
        Some((peers, other)) if other >= peers.remote_size() => wrong_rank(format!(
            "the remote leader {} is not among {} ranks",
            other as i32,
            peers.remote_size()
        )),
        Some((peers, other)) if local.group().contains(peers.peer(other)) => {
            wrong_rank(format!("the remote leader {other} is in the local group"))
        }
        Some((peers, other)) => {
            require_tag(tag).and(Ok(Some((peers.context().for_bridges(), peers.peer(other)))))
        }
    }
}
