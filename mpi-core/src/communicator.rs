//! Communicators: who may talk, and the context that keeps their messages apart.

use crate::{Comparison, Group};
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::sync::{Mutex, PoisonError};

/// Keeps one communicator's messages from matching another's. It is made of one member's world
/// rank and that member's own counter, so it needs no agreement and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Context(pub u64);

impl Context {
    pub const WORLD: Self = Self(0);
    pub const SELF: Self = Self(1 << Self::USE_BITS);

    /// The low bits say what a communicator uses the context for.
    const USE_BITS: u32 = 2;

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

/// One rank's view of a communicator.
#[derive(Debug)]
pub struct Communicator {
    context: Context,
    rank: u32,
    group: Group,
    /// Whom ranks name in point-to-point calls: the remote group, or else `group` again.
    peers: Group,
    is_inter: bool,
    name: Mutex<String>,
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

    pub(crate) fn intra(context: Context, group: Group, rank: u32) -> Self {
        let peers = group.clone();
        Self { context, rank, group, peers, is_inter: false, name: Mutex::default() }
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    #[inline]
    pub fn collective_context(&self) -> Context {
        Context(self.context.0 | 1)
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
    #[inline]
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

    /// Empty until one is set.
    pub fn name(&self) -> String {
        self.name.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut self.name.lock().unwrap_or_else(PoisonError::into_inner));
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        if self.context == other.context {
            Comparison::Identical
        } else if self.is_inter != other.is_inter {
            Comparison::Unequal
        } else {
            let groups = self.group.compare(&other.group).max(self.peers.compare(&other.peers));
            groups.max(Comparison::Congruent)
        }
    }
}
