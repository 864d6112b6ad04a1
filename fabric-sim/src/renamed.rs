//! The network numbers all processes in one row, and an engine numbers them from its own job. This
//! stands between the two.

use fabric_trait::{
    Access, Endpoint, Event, Exposed, Fabric, FabricError, Full, Outgoing, Profile, Rank, Region,
    RemoteAddress, Transfer, Transport, Work, WriteOrder,
};
use rustc_hash::FxHashMap;
use spin::mutex::SpinMutex;
use spin::relax::Yield;
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::Arc;

/// How one process's ranks stand to the network's. Clones share what they learn.
#[derive(Clone)]
pub struct Numbering {
    /// Its job, in the network's numbers.
    job: Range<u32>,
    /// For processes of other jobs: outwards, and inwards.
    others: Arc<SpinMutex<[FxHashMap<Rank, Rank>; 2], Yield>>,
}

impl Numbering {
    pub fn new(job: Range<u32>) -> Self {
        Self { job, others: Arc::default() }
    }

    pub fn meet(&self, in_engine: Rank, in_network: Rank) {
        let [outwards, inwards] = &mut *self.others.lock();
        outwards.insert(in_engine, in_network);
        inwards.insert(in_network, in_engine);
    }

    #[inline]
    pub fn in_network(&self, rank: Rank) -> Rank {
        match rank.is_of_other_job() {
            true => self.other(0, rank),
            false => Rank(self.job.start + rank.0),
        }
    }

    #[inline]
    fn in_engine(&self, rank: Rank) -> Rank {
        match self.job.contains(&rank.0) {
            true => Rank(rank.0 - self.job.start),
            false => self.other(1, rank),
        }
    }

    #[cold]
    #[inline(never)]
    fn other(&self, direction: usize, rank: Rank) -> Rank {
        self.others.lock()[direction][&rank]
    }
}

// A rank that panics leaves the maps whole.
impl std::panic::RefUnwindSafe for Numbering {}
impl std::panic::UnwindSafe for Numbering {}

pub struct Renamed<F> {
    pub fabric: F,
    pub numbering: Numbering,
    pub reaches_own_job: bool,
    pub reaches_other_jobs: bool,
}

// SAFETY: each call goes to the fabric within.
unsafe impl<F: Fabric> Fabric for Renamed<F> {
    fn profile(&self) -> Profile {
        self.fabric.profile()
    }

    fn reaches(&self, peer: Rank) -> bool {
        match peer.is_of_other_job() {
            true => self.reaches_other_jobs,
            false => self.reaches_own_job && self.fabric.reaches(self.numbering.in_network(peer)),
        }
    }

    fn open(&mut self, peer: Rank, transport: Transport) -> Result<Endpoint, FabricError> {
        self.fabric.open(self.numbering.in_network(peer), transport)
    }

    fn connect(
        &mut self,
        peer: Rank,
        remote: &Endpoint,
        mtu: u32,
    ) -> Result<WriteOrder, FabricError> {
        self.fabric.connect(self.numbering.in_network(peer), remote, mtu)
    }

    fn close(&mut self, peer: Rank) {
        self.fabric.close(self.numbering.in_network(peer));
    }

    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full> {
        self.fabric.send(self.numbering.in_network(peer), frame, work)
    }

    fn poll(&mut self) -> Option<Event> {
        let mut event = self.fabric.poll();
        if let Some(
            Event::Received { peer, .. }
            | Event::Completed { peer, .. }
            | Event::Broken { peer, .. },
        ) = &mut event
        {
            *peer = self.numbering.in_engine(*peer);
        }
        event
    }

    fn release(&mut self) {
        self.fabric.release();
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.fabric.register(start, len, access) }
    }

    fn expose(&mut self, len: usize) -> Result<Exposed, FabricError> {
        self.fabric.expose(len)
    }

    fn map(&mut self, remote: RemoteAddress, len: usize) -> Result<Exposed, FabricError> {
        self.fabric.map(remote, len)
    }

    fn deregister(&mut self, handle: u64) {
        self.fabric.deregister(handle);
    }

    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.fabric.transfer(self.numbering.in_network(peer), transfer, work) }
    }

    fn set_armed(&mut self, is_armed: bool) {
        self.fabric.set_armed(is_armed);
    }

    fn wake_fds(&self) -> Vec<RawFd> {
        self.fabric.wake_fds()
    }

    fn describe(&self) -> String {
        self.fabric.describe()
    }

    fn sabotage(&mut self, peer: Rank) -> bool {
        self.fabric.sabotage(self.numbering.in_network(peer))
    }
}
