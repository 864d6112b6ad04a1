//! Operations in progress, and how they end.

use super::partitioned::PartitionedId;
use super::receive::Receive;
use super::send::Send;
use crate::error::Error;
use crate::matching::Pattern;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};

/// Names an operation until it is taken or detached. Ids are small and are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId(pub u32);

impl RequestId {
    /// Always complete, and may be taken any number of times. It stands for every send that
    /// completes as it starts.
    pub const DONE: Self = Self(0);
}

/// How an operation ended. Only a receive or probe sets `source`, `tag` and `len`.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub source: u32,
    pub tag: i32,
    /// The packed bytes received.
    pub len: usize,
    pub cancelled: bool,
    pub error: Option<Box<Error>>,
}

/// What a blocking call waits for.
#[derive(Clone, Copy, Debug)]
pub enum Wait<'a> {
    All(&'a [RequestId]),
    /// Satisfied by an empty list too.
    Any(&'a [RequestId]),
    Probe(Pattern),
}

/// What a request that is no send or receive stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Composite {
    /// The caller completes it, as with a generalised request.
    External,
    /// A round trip to a peer, such as start-up's proof of the path.
    Proof(Rank),
    Finalize,
    /// The plan in this slot of the collectives.
    Collective(u32),
    /// A wait for what lies outside the connected jobs, in words.
    Outside(&'static str),
    /// One or more one-sided accesses.
    Access,
    /// One round of a partitioned send or receive.
    Partitioned(PartitionedId),
}

/// The operation that a request is a part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parent {
    Collective(u32),
    /// The same, for a message that the plan's next wait is not for.
    Background(u32),
    /// An RMA operation, at its origin and at its target, or by RDMA.
    Issued(u32),
    Service(u32),
    Direct(u32),
    /// A run of partitions.
    Partitions(u32),
}

/// Who learns that a request is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Application,
    /// Nobody: it is freed as it completes.
    Detached,
    Parent(Parent),
}

pub(crate) enum Operation {
    /// Names the request that is used after this one.
    Free(RequestId),
    Complete(Status),
    Send(Box<Send>),
    Receive(Receive),
    Composite(Composite),
}

pub(crate) struct Request {
    pub operation: Operation,
    pub owner: Owner,
}

const NONE_FREE: RequestId = RequestId(u32::MAX);

pub(crate) struct Requests {
    all: Vec<Request>,
    /// The request freed last, or [`NONE_FREE`].
    free: RequestId,
}

impl Default for Requests {
    fn default() -> Self {
        let operation = Operation::Complete(Status::default());
        Self { all: vec![Request { operation, owner: Owner::Application }], free: NONE_FREE }
    }
}

impl Requests {
    #[inline(always)]
    pub fn insert(&mut self, operation: Operation, owner: Owner) -> RequestId {
        self.insert_with(|| operation, owner)
    }

    /// Makes the operation only once it has its place, so that it is written straight there.
    #[inline(always)]
    pub fn insert_with(
        &mut self,
        operation: impl FnOnce() -> Operation,
        owner: Owner,
    ) -> RequestId {
        if self.free == NONE_FREE {
            self.grow();
        }
        let request = &mut self.all[self.free.0 as usize];
        let Operation::Free(next) = request.operation else {
            unreachable!("only free requests are listed")
        };
        request.owner = owner;
        // A free request owns nothing, which the compiler cannot see.
        std::mem::forget(std::mem::replace(&mut request.operation, operation()));
        std::mem::replace(&mut self.free, next)
    }

    #[cold]
    fn grow(&mut self) {
        self.free = RequestId(self.all.len() as u32);
        self.all.push(Request { operation: Operation::Free(NONE_FREE), owner: Owner::Detached });
    }

    #[inline(always)]
    pub fn remove(&mut self, id: RequestId) -> Operation {
        // Its place comes first, as in `insert_with`.
        let operation = &mut self.all[id.0 as usize].operation;
        std::mem::replace(operation, Operation::Free(std::mem::replace(&mut self.free, id)))
    }

    /// Frees a request and returns how it ended, if it has.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Status> {
        let Operation::Complete(status) = &mut self.get_mut(id)?.operation else { return None };
        let status = Status { error: status.error.take(), ..*status };
        // It now owns nothing, which the compiler cannot see.
        std::mem::forget(self.remove(id));
        Some(status)
    }

    #[inline(always)]
    pub fn free_if_well(&mut self, id: RequestId) -> bool {
        let Some(Request { operation, owner: Owner::Application }) = self.get_mut(id) else {
            return false;
        };
        if !matches!(operation, Operation::Complete(Status { error: None, .. })) {
            return false;
        }
        // It owns nothing, which the compiler cannot see.
        std::mem::forget(self.remove(id));
        true
    }

    #[inline]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.all.get(id.0 as usize)
    }

    #[inline]
    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Request> {
        self.all.get_mut(id.0 as usize)
    }

    #[inline]
    pub fn send_mut(&mut self, id: RequestId) -> Option<&mut Send> {
        match &mut self.get_mut(id)?.operation {
            Operation::Send(send) => Some(send),
            _ => None,
        }
    }

    #[inline]
    pub fn receive_mut(&mut self, id: RequestId) -> Option<&mut Receive> {
        match &mut self.get_mut(id)?.operation {
            Operation::Receive(receive) => Some(receive),
            _ => None,
        }
    }

    /// Every id is below this.
    pub fn capacity(&self) -> usize {
        self.all.len()
    }

    /// Every request that has not been freed, but for [`RequestId::DONE`].
    pub fn iter(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        let all = (0..).map(RequestId).zip(&self.all).skip(1);
        all.filter(|(_, request)| !matches!(request.operation, Operation::Free(_)))
    }
}
