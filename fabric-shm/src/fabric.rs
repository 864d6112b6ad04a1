//! The [`Fabric`] over rings and cross-process copies.

use crate::burst::Burst;
use crate::distance::{self, Distance, SHORTEST_STREAM};
use crate::doorbell::Doorbell;
use crate::remote;
use crate::ring::{INLINE, LINE, Receiver, Sender, is_of_few_lines};
use crate::segment::{Layout, RingMemory, Segment, Shape};
use fabric_trait::bytes::is_before_zen4;
use fabric_trait::{
    Access, Endpoint, Event, Fabric, FabricError, FabricKind, Frame, Full, Label, LinkError,
    PeerMap, Profile, Rank, Region, RemoteAddress, Run, Transfer, Work, WorkId,
};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

/// 16 KiB of payload, and two lines for the engine's headers.
const FRAME_SIZE: usize = FULL_PAYLOAD + 2 * LINE;
const FULL_PAYLOAD: usize = 16 << 10;

/// Few enough that a frame which comes meanwhile is not kept waiting.
const CLAIMED_PER_IDLE_POLL: u32 = 8;
const HINTED_PER_IDLE_POLL: u32 = 32;
const OVERWRITTEN_PER_IDLE_POLL: u32 = 256;

/// On AMD's processors a cell that is asked for ahead crosses once more if no stream follows.
const FRAMES_BEFORE_STREAM: u32 = 3;

/// What a rank's peers need to reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    segment: i32,
    identity: u64,
    pid: i32,
    /// Where the owner sees `identity`.
    identity_address: u64,
}

struct Outlet {
    ring: Sender<RingMemory>,
    segment: Segment,
    card: Card,
    /// Whether the peer's memory can be copied, once that has been tried.
    can_copy: Option<bool>,
    distance: Distance,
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
    /// Where a frame is packed before it is streamed.
    staged: Vec<u8>,
    completions: VecDeque<(Rank, WorkId, Result<(), LinkError>)>,
    segment: Segment,
    doorbell: Doorbell,
    layout: Layout,
    /// The ranks on this host, in order, and the cards of those introduced.
    neighbours: Vec<(Rank, Option<Card>)>,
    place: usize,
    card: Card,
    is_crowded: bool,
    burst: Burst,
    /// The shortest frame that its receiver is to overwrite, unless it goes round the caches.
    shortest_overwritten: usize,
}

impl Shm {
    /// `local_ranks` are the ranks on this host, `me` among them.
    pub fn create(local_ranks: &[Rank], me: Rank) -> Result<Self, FabricError> {
        let mut neighbours: Vec<_> = local_ranks.iter().map(|&rank| (rank, None)).collect();
        neighbours.sort_by_key(|&(rank, _)| rank);
        let place = neighbours.iter().position(|&(rank, _)| rank == me);
        let place =
            place.ok_or_else(|| FabricError::new("placing this rank", "it is not local"))?;
        let layout = Layout::new(neighbours.len(), FRAME_SIZE);
        let is_amd = distance::has_core_complexes();
        let shape = Shape { is_scattered: is_amd, is_long: is_before_zen4() };
        let (segment, id) = Segment::create(layout, shape)?;
        let identity =
            getrandom::u64().map_err(|cause| FabricError::new("getting entropy", cause))?;
        segment.header().identity.store(identity, Release);
        remote::allow_siblings();
        let identity_address = segment.header().identity.as_ptr().addr() as u64;
        Ok(Self {
            outlets: PeerMap::default(),
            inlets: Vec::new(),
            current: 0,
            claiming: None,
            staged: Vec::new(),
            completions: VecDeque::new(),
            segment,
            doorbell: Doorbell::new(identity)?,
            layout,
            neighbours,
            place,
            is_crowded: false,
            burst: Burst::new(if is_amd { FRAMES_BEFORE_STREAM } else { 0 }),
            shortest_overwritten: distance::shortest_overwritten(),
            card: Card { segment: id, identity, pid: std::process::id() as i32, identity_address },
        })
    }

    pub fn card(&self) -> Card {
        self.card
    }

    /// Needed before a link to `rank` can be opened. A rank on another host is ignored.
    pub fn introduce(&mut self, rank: Rank, card: Card) {
        if let Some(place) = self.place_of(rank) {
            self.neighbours[place].1 = Some(card);
        }
    }

    /// Ranks take turns on cores, so a long payload would wait for a turn at each ring's worth.
    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.is_crowded = is_crowded;
    }

    fn place_of(&self, rank: Rank) -> Option<usize> {
        self.neighbours.binary_search_by_key(&rank, |&(rank, _)| rank).ok()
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
        }
    }

    #[inline(never)]
    fn claim_ahead(&mut self, peer: Rank) {
        let lines = if is_before_zen4() { HINTED_PER_IDLE_POLL } else { CLAIMED_PER_IDLE_POLL };
        if !self.outlets.get_mut(peer).is_some_and(|it| it.ring.claim_ahead(lines)) {
            self.claiming = None;
        }
    }

    /// `fill` is given `room` bytes, of which the frame is the last `len`.
    #[inline(always)]
    fn post_in_place(
        &mut self,
        peer: Rank,
        room: usize,
        len: usize,
        is_cached: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let outlet = self.outlets.get_mut(peer).ok_or(Full)?;
        // SAFETY: reserved bytes are the sender's alone until they are published.
        fill(unsafe { outlet.ring.reserve(room).ok_or(Full)?.as_mut() });
        let overwrite = is_cached && len >= self.shortest_overwritten;
        Self::publish(&self.doorbell, &mut self.burst, outlet, len, overwrite);
        Ok(())
    }

    /// Whether a long payload should go round the caches.
    fn streams(&mut self, peer: Rank, len: usize) -> bool {
        let Some(Outlet { ring, distance, .. }) = self.outlets.get_mut(peer) else { return false };
        distance.sample(|| ring.catch_up());
        distance.streams(len)
    }

    fn stream(&mut self, peer: Rank, head: &[u8], payload: &[u8]) -> Result<(), Full> {
        self.claiming = None;
        let len = head.len() + payload.len();
        let fill = |lines: &mut [u8]| distance::stream(head, payload, lines);
        self.post_in_place(peer, len.next_multiple_of(LINE), len, false, fill)
    }

    /// Packing straight into the ring would take its lines from the receiver one by one.
    #[inline(never)]
    fn stream_staged(
        &mut self,
        peer: Rank,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        self.reserve(peer, len)?;
        let mut staged = std::mem::take(&mut self.staged);
        staged.resize(FRAME_SIZE, 0);
        fill(&mut staged[..len]);
        let posted = self.stream(peer, &[], &staged[..len]);
        self.staged = staged;
        posted
    }

    #[inline(always)]
    fn publish(
        doorbell: &Doorbell,
        burst: &mut Burst,
        outlet: &mut Outlet,
        len: usize,
        overwrite: bool,
    ) {
        outlet.ring.publish_with(len, overwrite);
        burst.add(&outlet.ring);
        // A full fence here would slow every send. Without one, a frame still in the store buffer
        // as the peer arms can miss its wake-up, which costs it one bounded sleep.
        compiler_fence(SeqCst);
        if outlet.segment.header().sleeping.load(Relaxed) != 0 {
            Self::wake(doorbell, outlet);
        }
    }

    #[cold]
    fn wake(doorbell: &Doorbell, outlet: &Outlet) {
        if outlet.segment.header().sleeping.swap(0, Relaxed) != 0 {
            doorbell.ring(outlet.card.identity);
        }
    }
}

impl Fabric for Shm {
    #[inline]
    fn profile(&self) -> Profile {
        Profile {
            kind: FabricKind::Shm,
            lossless: true,
            frame_size: FRAME_SIZE,
            inline_size: INLINE,
            send_queue: u32::MAX,
            receive_slots: u32::MAX,
            max_transfer: remote::MAX_TRANSFER,
            mtu: 0,
        }
    }

    fn reaches(&self, peer: Rank) -> bool {
        self.place_of(peer).is_some()
    }

    fn open(&mut self, peer: Rank) -> Result<Endpoint, FabricError> {
        if self.outlets.get(peer).is_some() {
            return Ok(Endpoint::default());
        }
        let failed =
            |cause| FabricError::new(format!("opening rank {peer}'s shared memory"), cause);
        let card = self.place_of(peer).and_then(|place| self.neighbours[place].1);
        let card = card.ok_or_else(|| failed("it is not on this host"))?;
        let segment = Segment::attach(card.segment, self.layout)?;
        if segment.header().identity.load(Acquire) != card.identity {
            return Err(failed("it has ended, or is in another IPC namespace"));
        }
        let entry = segment.senders().get(segment.header().senders.fetch_add(1, Relaxed) as usize);
        entry
            .ok_or_else(|| failed("its list of senders is full"))?
            .store(self.place as u32 + 1, Release);
        // SAFETY: the outlet holds both, and drops them together.
        let ring = Sender::new(unsafe { segment.ring(self.place) });
        let distance = Distance::default();
        self.outlets.insert(peer, Outlet { ring, segment, card, can_copy: None, distance });
        Ok(Endpoint::default())
    }

    fn connect(&mut self, _peer: Rank, _remote: &Endpoint, _mtu: u32) -> Result<(), FabricError> {
        Ok(())
    }

    /// Nothing here works by itself, so there is nothing to stop. The ring keeps its position.
    fn close(&mut self, _peer: Rank) {}

    #[inline(always)]
    fn reserve(&mut self, peer: Rank, len: usize) -> Result<&mut [u8], Full> {
        let mut bytes =
            self.outlets.get_mut(peer).and_then(|it| it.ring.reserve(len)).ok_or(Full)?;
        // SAFETY: reserved bytes are the sender's alone until they are published.
        Ok(unsafe { bytes.as_mut() })
    }

    #[inline(always)]
    fn post(&mut self, peer: Rank, len: usize, _work: Work) {
        if let Some(outlet) = self.outlets.get_mut(peer) {
            Self::publish(&self.doorbell, &mut self.burst, outlet, len, false);
        }
    }

    #[inline(always)]
    fn post_with(
        &mut self,
        peer: Rank,
        len: usize,
        _work: Work,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        if len >= SHORTEST_STREAM && self.streams(peer, len) {
            return self.stream_staged(peer, len, fill);
        }
        self.post_in_place(peer, len, len, true, fill)
    }

    #[inline]
    fn post_gathered(
        &mut self,
        peer: Rank,
        head: &[u8],
        payload: &[u8],
        _work: Work,
    ) -> Result<(), Full> {
        let len = head.len() + payload.len();
        let is_long = payload.len() >= SHORTEST_STREAM && head.len() <= LINE;
        if is_long && self.streams(peer, payload.len()) {
            return self.stream(peer, head, payload);
        }
        self.post_in_place(peer, len, len, true, |frame| {
            let (front, rest) = frame.split_at_mut(head.len());
            front.copy_from_slice(head);
            distance::copy(payload, rest);
        })?;
        // AMD's processors write a full frame by whole lines, which need not be fetched.
        let is_whole = payload.len() >= FULL_PAYLOAD && distance::has_core_complexes();
        let gains = !is_of_few_lines(len) && !is_whole;
        self.claiming = gains.then_some(peer);
        Ok(())
    }

    fn prefers_frames(&mut self, peer: Rank, len: usize) -> bool {
        if self.is_crowded {
            return len < distance::SHORTEST_COPIED;
        }
        let Some(Outlet { ring, distance, .. }) = self.outlets.get_mut(peer) else { return false };
        distance.sample(|| ring.catch_up());
        len < distance.shortest_copied()
    }

    fn prefers_frames_if_fresh(&mut self, peer: Rank, len: usize) -> bool {
        let is_short = |it: &Outlet| len < it.distance.shortest_copied_if_fresh();
        !self.is_crowded && self.outlets.get(peer).is_some_and(is_short)
            || self.prefers_frames(peer, len)
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        _len: usize,
        _access: Access,
    ) -> Result<Region, FabricError> {
        let address = start.expose_provenance() as u64;
        Ok(Region { handle: 0, remote: RemoteAddress { address, key: self.card.identity } })
    }

    fn deregister(&mut self, _handle: u64) {}

    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full> {
        self.outlets.get(peer).ok_or(Full)?;
        // SAFETY: the caller vouches for the local bytes.
        let is_done = unsafe { self.transfer_at_once(peer, transfer, work.label) };
        let result = if is_done { Ok(()) } else { Err(LinkError::AccessDenied) };
        self.completions.push_back((peer, work.id, result));
        Ok(())
    }

    #[inline]
    unsafe fn transfer_at_once(&mut self, peer: Rank, transfer: Transfer, _: Label) -> bool {
        let Some(Outlet { card, can_copy, .. }) = self.outlets.get_mut(peer) else { return false };
        let can_copy = *can_copy
            .get_or_insert_with(|| remote::holds(card.pid, card.identity_address, card.identity));
        can_copy
            && transfer.len <= remote::MAX_TRANSFER
            && transfer.remote.key == card.identity
            // SAFETY: the caller vouches for the local bytes.
            && unsafe { remote::copy(card.pid, transfer) }.is_ok()
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        self.burst.end();
        if let Some((peer, id, result)) = self.completions.pop_front() {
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
                self.current = at;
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
    fn poll_again(&mut self) -> Option<Frame> {
        self.inlets.get_mut(self.current)?.ring.peek().map(Frame)
    }

    #[inline(always)]
    fn take_run(&mut self, first: Frame, take: impl FnMut(Frame) -> Option<bool>) -> Run {
        let Some(Inlet { ring, .. }) = self.inlets.get_mut(self.current) else {
            return Run::Left(first);
        };
        Run::of(
            ring,
            first,
            take,
            Receiver::release,
            #[inline(always)]
            |ring| ring.peek().map(Frame),
        )
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(inlet) = self.inlets.get_mut(self.current) {
            inlet.ring.release();
        }
    }

    fn arm(&mut self) {
        // A sender that has claimed the flag may ring after the clearing: an early wake-up.
        self.segment.header().sleeping.store(0, Relaxed);
        self.doorbell.clear();
        self.segment.header().sleeping.store(1, Relaxed);
        fence(SeqCst);
    }

    fn disarm(&mut self) {
        self.segment.header().sleeping.store(0, Relaxed);
    }

    fn wake_fd(&self) -> Option<RawFd> {
        Some(self.doorbell.fd())
    }

    fn describe(&self) -> String {
        format!("shared memory among {} ranks", self.neighbours.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ranks 0 and 1 of so many on a host, with a link from the first to the second.
    fn linked_among(ranks: u32) -> [Shm; 2] {
        let ranks: Vec<_> = (0..ranks).map(Rank).collect();
        let [mut sender, receiver] = [0, 1].map(|me| Shm::create(&ranks, Rank(me)).unwrap());
        sender.introduce(Rank(1), receiver.card());
        sender.open(Rank(1)).unwrap();
        [sender, receiver]
    }

    /// Whether frames are streamed depends on the cores, so the contract's suite may never do it.
    #[test]
    fn streamed_frames_arrive_whole_at_any_length_and_across_the_rings_end() {
        let [mut sender, mut receiver] = linked_among(2);
        let bytes: Vec<u8> = (0..FRAME_SIZE).map(|at| (at % 251) as u8).collect();
        for len in (SHORTEST_STREAM..=FRAME_SIZE).rev().step_by(61) {
            let frame = &bytes[FRAME_SIZE - len..];
            let (head, payload) = frame.split_at(len % LINE);
            sender.stream(Rank(1), head, payload).unwrap();
            sender.stream_staged(Rank(1), len, |room| room.copy_from_slice(frame)).unwrap();
            for _ in 0..2 {
                let Some(Event::Received { frame: got, .. }) = receiver.poll() else { panic!() };
                // SAFETY: it is not yet released.
                assert!(unsafe { got.0.as_ref() } == frame, "{len} bytes");
                receiver.release();
            }
        }
    }

    #[test]
    fn a_run_releases_the_frames_that_are_taken_and_no_other() {
        let [mut sender, mut receiver] = linked_among(2);
        for len in [1, 200, 3, 4, 5000, 6] {
            sender.post_in_place(Rank(1), len, len, true, |room| room.fill(0)).unwrap();
        }
        let mut offered = Vec::new();
        let mut run = |answer: fn(usize) -> Option<bool>| {
            let Some(Event::Received { frame, .. }) = receiver.poll() else { panic!() };
            receiver.take_run(frame, |frame| {
                offered.push(frame.0.len());
                answer(frame.0.len())
            })
        };
        assert!(matches!(run(|len| Some(len != 200)), Run::Enough));
        assert!(matches!(run(|len| (len != 4).then_some(true)), Run::Left(it) if it.0.len() == 4));
        assert!(matches!(run(|_| Some(true)), Run::Dry));
        assert_eq!(offered, [1, 200, 3, 4, 4, 5000, 6]);
        assert!(receiver.poll().is_none());
    }

    #[test]
    fn a_receiver_that_overwrites_never_keeps_the_room_for_a_frame() {
        // So many ranks have the smallest rings.
        let [mut sender, mut receiver] = linked_among(256);
        sender.shortest_overwritten = 0;
        let bytes: Vec<u8> = (0..FRAME_SIZE).map(|at| (at % 251) as u8 + 1).collect();
        for len in (0..=FRAME_SIZE).rev().step_by(61).flat_map(|len| [len, len % 100]) {
            let fill = |room: &mut [u8]| room.copy_from_slice(&bytes[..len]);
            sender.post_in_place(Rank(1), len, len, true, fill).unwrap();
            let Some(Event::Received { frame, .. }) = receiver.poll() else { panic!() };
            // SAFETY: it is not yet released.
            assert!(unsafe { frame.0.as_ref() } == &bytes[..len], "{len} bytes");
            receiver.release();
        }
    }
}
