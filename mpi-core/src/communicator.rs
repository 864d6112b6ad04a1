//! Communicators: who may talk, and the context that keeps their messages apart.

use crate::error::{Error, ErrorClass, Result, bail};
use crate::group::{Comparison, Group};
use crate::jobs::Name;
use crate::peers::{Hosts, Peers};
use crate::topology::{Neighbours, Topology};
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// Keeps one communicator's messages from matching another's. It is made of one member's world
/// rank and that member's own counter, so it needs no agreement and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Context(pub u64);

impl Context {
    pub const WORLD: Self = Self(0);
    pub const SELF: Self = Self(1 << Self::USE_BITS);
    /// The world again, for what start-up does before the program has that.
    pub(crate) const START_UP: Self = Self(2 << Self::USE_BITS);

    /// The low bits say what a communicator uses the context for.
    const USE_BITS: u32 = 2;
    /// The next bits hold the proposer's rank. The 35 above them count its proposals.
    const RANK_BITS: u32 = 26;
    /// Ranks and counts repeat from job to job. So a process that knows other jobs proposes a hash
    /// of its name and its count, with this bit, which makes it higher than the rest.
    const SPANS_JOBS: u64 = 1 << 63;

    /// `count` is above 0.
    pub(crate) fn proposed(by: Rank, count: u64) -> Self {
        Self((count << Self::RANK_BITS | u64::from(by.0)) << Self::USE_BITS)
    }

    pub(crate) fn proposed_among_jobs(by: Name, count: u64) -> Self {
        // SplitMix64's finalizer.
        let mix = |mut word: u64| {
            word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            word ^ word >> 31
        };
        Self(mix(mix(!by.0).wrapping_add(count)) << Self::USE_BITS | Self::SPANS_JOBS)
    }

    /// True for every communicator that holds a process of another job, and for some others.
    pub fn may_span_jobs(self) -> bool {
        self.0 & Self::SPANS_JOBS != 0
    }

    #[inline]
    pub(crate) fn for_collectives(self) -> Self {
        Self(self.0 | 1)
    }

    /// For `MPI_Comm_create_group`, whose tags are the program's.
    pub(crate) fn for_subgroups(self) -> Self {
        Self(self.0 | 2)
    }

    /// For the leaders in `MPI_Intercomm_create`, whose tags are the program's.
    pub(crate) fn for_bridges(self) -> Self {
        Self(self.0 | 3)
    }

    /// Whether it is for neither the messages nor the collectives of its communicator.
    pub fn is_auxiliary(self) -> bool {
        self.0 & 2 != 0
    }

    /// Whether it carries Keel's own messages, which the program never sees.
    #[inline]
    pub fn is_collective(self) -> bool {
        self != self.point_to_point()
    }

    /// The context that names the communicator this one belongs to.
    #[inline]
    pub fn point_to_point(self) -> Self {
        Self(self.0 >> Self::USE_BITS << Self::USE_BITS)
    }
}

/// Names a persistent collective. Ranks make these in one order, but may start them in any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PersistentTag(pub(crate) i32);

impl PersistentTag {
    /// Set in these tags, and in no other collective's.
    pub(crate) const MARK: i32 = 1 << 30;
}

/// One rank's view of a communicator.
#[derive(Debug)]
pub struct Communicator {
    /// It changes only once, as a duplicate's ranks come to agree, and before it may be used.
    context: AtomicU64,
    rank: u32,
    group: Group,
    /// Whom ranks name in point-to-point calls: the remote group, or else `group` again.
    peers: Group,
    is_inter: bool,
    /// Whether `group` comes before `peers`, in an order that both agree on.
    is_first: bool,
    name: Mutex<Vec<u8>>,
    topology: Option<Arc<Topology>>,
    /// The collectives started, and the persistent ones made. Programs order these calls.
    collectives: AtomicI32,
    persistent_collectives: AtomicI32,
    hosts: OnceLock<Option<Arc<Hosts>>>,
    neighbours: OnceLock<Neighbours>,
}

impl Communicator {
    pub fn world(me: Rank, size: u32) -> Self {
        let world = Self::intra(Context::WORLD, Group::consecutive(Rank(0), size), me.0);
        world.set_name("MPI_COMM_WORLD");
        world
    }

    /// `MPI_COMM_SELF`.
    pub fn only(me: Rank) -> Self {
        let only = Self::intra(Context::SELF, Group::consecutive(me, 1), 0);
        only.set_name("MPI_COMM_SELF");
        only
    }

    /// The way to another group's leader, for groups that have no communicator in common.
    pub fn bridge_to(remote: &Group) -> Self {
        Self::intra(Context::WORLD, remote.clone(), 0)
    }

    pub(crate) fn intra(context: Context, group: Group, rank: u32) -> Self {
        Self {
            context: AtomicU64::new(context.0),
            rank,
            peers: group.clone(),
            group,
            is_inter: false,
            is_first: true,
            name: Mutex::default(),
            topology: None,
            collectives: AtomicI32::new(0),
            persistent_collectives: AtomicI32::new(0),
            hosts: OnceLock::new(),
            neighbours: OnceLock::new(),
        }
    }

    pub(crate) fn inter(context: Context, group: Group, rank: u32, remote: Group) -> Self {
        let is_first = group.member(0) < remote.member(0);
        Self { peers: remote, is_inter: true, is_first, ..Self::intra(context, group, rank) }
    }

    /// Processes disagree on the order of two others that are not of their own jobs.
    pub(crate) fn with_order(self, is_first: bool) -> Self {
        Self { is_first, ..self }
    }

    pub(crate) fn is_first(&self) -> bool {
        self.is_first
    }

    pub(crate) fn with_topology(self, topology: Topology) -> Self {
        Self { topology: Some(Arc::new(topology)), ..self }
    }

    pub(crate) fn duplicate(&self, context: Context) -> Self {
        Self {
            peers: self.peers.clone(),
            is_inter: self.is_inter,
            is_first: self.is_first,
            topology: self.topology.clone(),
            hosts: self.hosts.clone(),
            ..Self::intra(context, self.group.clone(), self.rank)
        }
    }

    pub(crate) fn settle(&self, context: Context) {
        self.context.store(context.0, Relaxed);
    }

    #[inline]
    pub fn context(&self) -> Context {
        Context(self.context.load(Relaxed))
    }

    #[inline]
    pub fn collective_context(&self) -> Context {
        self.context().for_collectives()
    }

    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.group.size()
    }

    /// How many ranks point-to-point calls can name: `size`, except in an inter-communicator.
    #[inline]
    pub fn remote_size(&self) -> u32 {
        self.peers.size()
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.is_inter
    }

    /// The process that a point-to-point call means by `rank`.
    #[inline(always)]
    pub fn peer(&self, rank: u32) -> Rank {
        self.peers.member(rank)
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The processes that point-to-point calls can name: `group`, except in an inter-communicator.
    #[inline]
    pub fn remote_group(&self) -> &Group {
        &self.peers
    }

    /// The ranks of both groups, in an order that both agree on, and this one's place there.
    pub(crate) fn everyone(&self) -> (Group, u32) {
        if !self.is_inter {
            (self.group.clone(), self.rank)
        } else if self.is_first {
            (self.group.union(&self.peers), self.rank)
        } else {
            (self.peers.union(&self.group), self.peers.size() + self.rank)
        }
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    #[inline]
    pub fn require_topology(&self) -> Result<&Topology> {
        let missing = || Error::new(ErrorClass::Topology, "the communicator has no topology");
        self.topology().ok_or_else(missing)
    }

    pub(crate) fn require_intra(&self, for_what: &str) -> Result<()> {
        if self.is_inter {
            bail!(Comm, "{for_what} is not defined for an inter-communicator");
        }
        Ok(())
    }

    /// Every rank must call this in the same order, as it makes a persistent collective.
    pub fn reserve_persistent(&self) -> PersistentTag {
        let made = self.persistent_collectives.fetch_add(1, Relaxed);
        PersistentTag(made & (PersistentTag::MARK - 1) | PersistentTag::MARK)
    }

    /// Only the engine calls this, so it needs no atomic addition.
    #[inline]
    pub(crate) fn next_tag(&self) -> i32 {
        let tag = self.collectives.load(Relaxed);
        self.collectives.store((tag + 1) & (PersistentTag::MARK - 1), Relaxed);
        tag
    }

    #[inline]
    pub(crate) fn hosts(&self, peers: &Peers) -> Option<&Arc<Hosts>> {
        self.hosts.get().unwrap_or_else(|| self.find_hosts(peers)).as_ref()
    }

    #[cold]
    fn find_hosts(&self, peers: &Peers) -> &Option<Arc<Hosts>> {
        self.hosts.get_or_init(|| Hosts::new(&self.group, self.group.member(self.rank), peers))
    }

    /// It must have a topology.
    #[inline]
    pub(crate) fn neighbours(&self) -> &Neighbours {
        let topology = || self.topology().expect("the call was checked");
        self.neighbours.get_or_init(|| topology().neighbours(self.rank, &self.group))
    }

    /// The name for reports, with bytes that are not UTF-8 escaped. Empty until one is set.
    pub fn name(&self) -> String {
        String::from_utf8(self.name_bytes()).unwrap_or_else(|error| {
            let chunks = error.as_bytes().utf8_chunks();
            chunks.map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
        })
    }

    /// The name as it was set.
    pub fn name_bytes(&self) -> Vec<u8> {
        self.name.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_name(&self, name: impl AsRef<[u8]>) {
        name.as_ref().clone_into(&mut self.name.lock().unwrap_or_else(PoisonError::into_inner));
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        if self.context() == other.context() {
            Comparison::Identical
        } else if self.is_inter != other.is_inter {
            Comparison::Unequal
        } else {
            let groups = self.group.compare(&other.group).max(self.peers.compare(&other.peers));
            groups.max(Comparison::Congruent)
        }
    }
}
