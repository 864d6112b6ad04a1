//! The [`Fabric`] over rings and CMA.

mod post;
#[cfg(test)]
mod tests;

use crate::burst::Burst;
use crate::ccx::{Distance, SHORTEST_NON_TEMPORAL};
use crate::cma;
use crate::doorbell::Doorbell;
use crate::file::SharedFile;
use crate::memory::RingMemory;
use crate::regions::SharedRegions;
use crate::ring::{INLINE, LINE, Receiver, Sender};
use crate::segment::{Layout, Segment};
use fabric_trait::tuning::Tuning;
use fabric_trait::{
    Access, Endpoint, Event, Exposed, Fabric, FabricError, FabricKind, Frame, Full, LinkError,
    Outgoing, PeerMap, Profile, Rank, Region, RemoteAddress, Transfer, Transport, Work, WorkId,
    WriteOrder,
};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

/// 16 KiB of payload, and two lines for the engine's headers.
const FRAME_SIZE: usize = FULL_PAYLOAD + 2 * LINE;
const FULL_PAYLOAD: usize = 16 << 10;

/// Few enough that a frame which comes meanwhile is not kept waiting.
const OVERWRITTEN_PER_IDLE_POLL: u32 = 256;
const CLAIMED_PER_IDLE_POLL: u32 = 8;

/// With scattered cells, one that is prefetched crosses once more if no stream follows.
const FRAMES_BEFORE_STREAM: u32 = 3;

/// So that one busy sender starves no other.
const LONGEST_RUN: u32 = 64;

/// What a rank's peers need to reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointAddress {
    segment: i32,
    identity: u64,
    pid: i32,
    /// Where the owner has its mark.
    mark_address: u64,
}

struct Outlet {
    ring: Sender<RingMemory>,
    segment: Segment,
    address: EndpointAddress,
    /// Whether the peer's memory can be copied, once that has been tried.
    can_copy: Option<bool>,
    distance: Distance,
    /// The inlet from the same peer, once the two share blocks.
    back: Option<usize>,
}

struct Inlet {
    ring: Receiver<RingMemory>,
    from: Rank,
}

pub struct Shm {
    outlets: PeerMap<Outlet>,
    /// Only the rings of ranks that have opened a link are polled.
    inlets: Vec<Inlet>,
    /// The inlet that last had a frame.
    current: usize,
    /// The peer last sent a long frame, while its ring has lines to claim.
    claiming: Option<Rank>,
    /// How many more frames that inlet may give before anything else is looked at.
    run: u32,
    completions: VecDeque<(Rank, WorkId, Result<(), LinkError>)>,
    /// Frames and completions take turns, since a loop of transfers has one ready at every poll.
    is_frames_turn: bool,
    segment: Segment,
    regions: SharedRegions,
    /// The complement of the identity, which no other process holds. In another PID namespace this
    /// rank's number names a stranger, or a rank that has mapped its segment.
    _mark: Box<u64>,
    doorbell: Doorbell,
    layout: Layout,
    /// The ranks on this host, in order, and the addresses of those introduced.
    neighbours: Vec<(Rank, Option<EndpointAddress>)>,
    place: usize,
    address: EndpointAddress,
    burst: Burst,
    tuning: Tuning,
}

impl Shm {
    /// `local_ranks` are the ranks on this host, `me` among them.
    pub fn create(local_ranks: &[Rank], me: Rank) -> Result<Self, FabricError> {
        Self::with_tuning(local_ranks, me, Tuning::detect())
    }

    pub fn with_tuning(
        local_ranks: &[Rank],
        me: Rank,
        mut tuning: Tuning,
    ) -> Result<Self, FabricError> {
        tuning.non_temporal_from = tuning.non_temporal_from.max(SHORTEST_NON_TEMPORAL);
        let mut neighbours: Vec<_> = local_ranks.iter().map(|&rank| (rank, None)).collect();
        neighbours.sort_by_key(|&(rank, _)| rank);
        let place = neighbours.iter().position(|&(rank, _)| rank == me);
        let place =
            place.ok_or_else(|| FabricError::new("placing this rank", "it is not local"))?;
        let layout = Layout::new(neighbours.len(), FRAME_SIZE);
        let (segment, id) = Segment::create(layout, &tuning)?;
        let identity =
            getrandom::u64().map_err(|cause| FabricError::new("getting entropy", cause))?;
        segment.header().identity.store(identity, Release);

        let mark = Box::new(!identity);
        let mark_address = std::ptr::from_ref(&*mark).expose_provenance() as u64;
        Ok(Self {
            outlets: PeerMap::default(),
            inlets: Vec::new(),
            current: 0,
            claiming: None,
            run: 0,
            completions: VecDeque::new(),
            is_frames_turn: false,
            segment,
            regions: SharedRegions::default(),
            _mark: mark,
            doorbell: Doorbell::new(identity)?,
            layout,
            neighbours,
            place,
            burst: Burst::new(if tuning.scatter_cells { FRAMES_BEFORE_STREAM } else { 0 }),
            tuning,
            address: EndpointAddress {
                segment: id,
                identity,
                pid: std::process::id() as i32,
                mark_address,
            },
        })
    }

    /// One that reaches no rank, and only shares memory: by System V, or else in `file`.
    pub fn without_links(me: Rank, file: Option<Arc<SharedFile>>) -> Result<Self, FabricError> {
        let mut shm = Self::with_tuning(&[me], me, Tuning::GENERIC)?;
        shm.regions.file = file;
        Ok(shm)
    }

    pub fn address(&self) -> EndpointAddress {
        self.address
    }

    /// What the host's segments take of a [`SharedFile`].
    pub fn size_in_file(&self) -> u64 {
        self.layout.size_in_file(self.neighbours.len())
    }

    /// Moves into `file`, before any link is open. All ranks that are introduced must do so too,
    /// each with an unbound datagram socket of one network namespace for its `doorbell`.
    pub fn move_to(&mut self, file: Arc<SharedFile>, doorbell: OwnedFd) -> Result<(), FabricError> {
        assert!(self.inlets.is_empty(), "a ring of the old segment is in use");
        let segment = Segment::map(&file, self.place, self.layout)?;
        segment.copy_header(&self.segment);
        (self.segment, self.regions.file) = (segment, Some(file));
        self.doorbell.replace(self.address.identity, doorbell)
    }

    /// Needed before a link to `rank` can be opened. A rank on another host is ignored.
    pub fn introduce(&mut self, rank: Rank, address: EndpointAddress) {
        if let Some(place) = self.place_of(rank) {
            self.neighbours[place].1 = Some(address);
        }
    }

    fn place_of(&self, rank: Rank) -> Option<usize> {
        self.neighbours.binary_search_by_key(&rank, |&(rank, _)| rank).ok()
    }

    #[inline(never)]
    fn lets_a_frame_pass(&mut self) -> bool {
        self.admit_senders();
        let passes =
            self.is_frames_turn && self.inlets.iter_mut().any(|it| it.ring.peek().is_some());
        self.is_frames_turn = !passes;
        passes
    }

    #[cold]
    fn admit_senders(&mut self) {
        while let Some(entry) = self.segment.senders().get(self.inlets.len())
            && let Some(place) = (entry.load(Acquire) as usize).checked_sub(1)
            && let Some(&(from, _)) = self.neighbours.get(place)
        {
            // SAFETY: inlets and the segment are dropped together.
            let ring = Receiver::new(unsafe { self.segment.ring(place) });
            self.inlets.push(Inlet { ring, from });
            self.fill_block_pool(from);
        }
    }

    /// Takes this rank's half of the blocks that it shares with `peer`, once both rings are open.
    /// No block comes before that, since the first answers a frame that came through the ring.
    fn fill_block_pool(&mut self, peer: Rank) {
        let (Some(theirs), mine) = (self.place_of(peer), self.place) else { return };
        let Some(outlet) = self.outlets.get_mut(peer) else { return };
        let Some(back) = self.inlets.iter().position(|it| it.from == peer) else { return };
        let home = if mine < theirs { &outlet.segment } else { &self.segment };
        // SAFETY: inlets, outlets and the segment are dropped together.
        let blocks = unsafe { home.blocks(mine.min(theirs)) };
        let (ring, count) = (&mut self.inlets[back].ring, blocks.count());
        ring.memory_mut().share(blocks);
        ring.add_blocks(if mine < theirs { 0..count / 2 } else { count / 2..count });
        outlet.back = (count > 0).then_some(back);
    }

    #[inline(never)]
    fn claim_ahead(&mut self, peer: Rank) {
        if !self.outlets.get_mut(peer).is_some_and(|it| it.ring.claim_ahead(CLAIMED_PER_IDLE_POLL))
        {
            self.claiming = None;
        }
    }
}

// SAFETY: a frame lies in a segment that stays mapped, and its sender waits for its release.
// The regions keep their mappings until they are released.
unsafe impl Fabric for Shm {
    #[inline]
    fn profile(&self) -> Profile {
        Profile {
            kind: FabricKind::Shm,
            port: 0,
            lossless: true,
            frame_size: FRAME_SIZE,
            inline_size: INLINE,
            rdma_writes: false,
            shares_memory: true,
            send_queue: u32::MAX,
            receive_slots: u32::MAX,
            max_transfer: cma::MAX_TRANSFER,
            mtu: 0,
            most_connections: None,
            retry_millis: 0,
            caches_registrations: true,
            needs_arming: true,
        }
    }

    fn reaches(&self, peer: Rank) -> bool {
        self.place_of(peer).is_some_and(|place| self.neighbours[place].1.is_some())
    }

    fn open(&mut self, peer: Rank, _: Transport) -> Result<Endpoint, FabricError> {
        if self.outlets.get(peer).is_some() {
            return Ok(Endpoint::default());
        }
        cma::allow_siblings();
        let failed =
            |cause| FabricError::new(format!("opening rank {peer}'s shared memory"), cause);
        let known = self.place_of(peer).and_then(|place| Some((place, self.neighbours[place].1?)));
        let (place, address) = known.ok_or_else(|| failed("it is not on this host"))?;
        let segment = match &self.regions.file {
            Some(file) => Segment::map(file, place, self.layout)?,
            None => Segment::attach(address.segment, self.layout)?,
        };
        if segment.header().identity.load(Acquire) != address.identity {
            return Err(failed("it has ended, or one of the two has left its IPC namespace"));
        }
        let entry = segment.senders().get(segment.header().senders.fetch_add(1, Relaxed) as usize);
        entry
            .ok_or_else(|| failed("its list of senders is full"))?
            .store(self.place as u32 + 1, Release);
        // SAFETY: the outlet holds both, and drops them together.
        let ring = Sender::new(unsafe { segment.ring(self.place) });
        let (can_copy, distance, back) = (None, Distance::default(), None);
        self.outlets.insert(peer, Outlet { ring, segment, address, can_copy, distance, back });
        self.fill_block_pool(peer);
        Ok(Endpoint::default())
    }

    fn connect(&mut self, _: Rank, _: &Endpoint, _: u32) -> Result<WriteOrder, FabricError> {
        Ok(WriteOrder::Any)
    }

    /// Nothing here works by itself, so there is nothing to stop. The ring keeps its position.
    fn close(&mut self, _peer: Rank) {}

    #[inline(always)]
    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, _work: Work) -> Result<(), Full> {
        self.run = 0;
        if frame.size() > INLINE {
            return self.post_long(peer, frame.head, frame.payload);
        }
        self.post_in_ring(
            peer,
            frame.size(),
            frame.size(),
            true,
            #[inline(always)]
            |cell| frame.gather(cell),
        )
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError> {
        if access == Access::Window {
            fabric_trait::valgrind::mark_defined(start, len);
        }
        let address = start.expose_provenance() as u64;
        Ok(Region { handle: 0, remote: RemoteAddress { address, key: self.address.identity } })
    }

    fn expose(&mut self, len: usize) -> Result<Exposed, FabricError> {
        self.regions.expose(len)
    }

    fn map(&mut self, remote: RemoteAddress, len: usize) -> Result<Exposed, FabricError> {
        self.regions.map(remote, len)
    }

    fn deregister(&mut self, handle: u64) {
        self.regions.release(handle);
    }

    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full> {
        let Outlet { address, can_copy, .. } = self.outlets.get_mut(peer).ok_or(Full)?;
        let can_copy = *can_copy.get_or_insert_with(|| {
            cma::holds(address.pid, address.mark_address, !address.identity)
        });
        let result = if can_copy && transfer.remote.key == address.identity {
            // SAFETY: the caller vouches for the local bytes.
            unsafe { cma::copy(address.pid, transfer) }
        } else {
            Err(LinkError::AccessDenied)
        };
        self.completions.push_back((peer, work.id, result));
        self.run = 0;
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        if self.run > 0 {
            if let Some(inlet) = self.inlets.get_mut(self.current)
                && let Some(bytes) = inlet.ring.peek()
            {
                self.run -= 1;
                return Some(Event::Received { peer: inlet.from, frame: Frame(bytes) });
            }
            self.run = 0;
        }
        self.burst.end();
        if !self.completions.is_empty()
            && !self.lets_a_frame_pass()
            && let Some((peer, id, result)) = self.completions.pop_front()
        {
            return Some(Event::Completed { peer, id, result });
        }
        if self.segment.header().senders.load(Relaxed) as usize != self.inlets.len() {
            self.admit_senders();
        }
        let (count, mut at) = (self.inlets.len(), self.current);
        for _ in 0..count {
            at = if at + 1 < count { at + 1 } else { 0 };
            let inlet = &mut self.inlets[at];
            if let Some(bytes) = inlet.ring.peek() {
                (self.current, self.run) = (at, LONGEST_RUN);
                // An answer often follows, and its line's crossing then overlaps the work on it.
                if let Some(outlet) = self.outlets.get(inlet.from) {
                    outlet.ring.expect_to_answer(bytes.len());
                }
                return Some(Event::Received { peer: inlet.from, frame: Frame(bytes) });
            }
        }
        if let Some(peer) = self.claiming {
            self.claim_ahead(peer);
        }
        if let Some(inlet) = self.inlets.get_mut(self.current) {
            inlet.ring.overwrite_behind(OVERWRITTEN_PER_IDLE_POLL);
        }
        None
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(inlet) = self.inlets.get_mut(self.current) {
            inlet.ring.release();
        }
    }

    fn set_armed(&mut self, is_armed: bool) {
        self.segment.header().sleeping.store(0, Relaxed);
        if is_armed {
            // A sender that has claimed the flag may ring after the clearing: an early wake-up.
            self.doorbell.clear();
            self.segment.header().sleeping.store(1, Relaxed);
            fence(SeqCst);
        }
    }

    fn wake_fds(&self) -> Vec<RawFd> {
        vec![self.doorbell.fd()]
    }

    fn describe(&self) -> String {
        match self.neighbours.len() {
            1 => "shared memory for windows only".to_owned(),
            ranks => format!("shared memory among {ranks} ranks"),
        }
    }
}
