//! RDMA rings: a busy peer writes its small frames into memory that this rank polls. They cost the
//! receiver no completion and no receive slot.
//!
//! - A frame's number picks its slot, and its acknowledgement frees the slot. Other frames go on as
//!   sends. A send proves that the writes before it have landed, so it waits while they are read.
//! - Every update says which ring its receiver may write, and what its sender has heard of that.
//!   So a lost offer or recall is mended by the next.
//! - A write wakes nobody, so a rank that has assigned a ring only naps. It recalls an idle one.

mod slot;

pub(super) use slot::Staging;

use super::header::{HEADER, Header, NUDGE, NUMBERED};
use super::poll::NO_FABRIC;
use super::reliable::{Cx, Reliable};
use super::sequence::Sequence;
use super::{Channel, Links, Route};
use crate::config::{Config, RingUse};
use crate::journal::Journal;
use crate::planted::planted;
use crate::time::Instant;
use bytemuck::{Pod, Zeroable};
use fabric_trait::{
    Event, Exposed, Fabric, Frame, Outgoing, Profile, Rank, RemoteAddress, WriteOrder,
};
use slot::{LONGEST_FRAME, SLOT_WORDS};
use std::sync::atomic::{AtomicU64, Ordering};

/// The longest frame that is put together before it is posted.
pub(super) const LONGEST_STAGED: usize = size_of::<Staging>();
/// Twice the usual window, so that a stream does not fill a ring before it is answered.
const SLOTS: usize = 128;
/// The frames that rings may give before the completion queue has its turn.
const LONGEST_RUN: u32 = 16;
/// How often a nap between two looks at an idle ring doubles.
const MOST_DOUBLINGS: u32 = 9;

type Slot = [AtomicU64; SLOT_WORDS];
type Ring = [Slot; SLOTS];

/// What an update says of rings.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RingUpdate {
    /// Counts the sender's offers and recalls, so it is odd while a ring is on offer.
    generation: u16,
    /// The receiver's generation, as the sender last heard it.
    heard: u16,
    is_checked: u32,
    address: u64,
    key: u64,
}

/// One link's use of rings, in both directions.
#[derive(Default)]
pub(super) struct RingLink {
    ours: RingUpdate,
    theirs: RingUpdate,
    /// The longest frame that can be written to a ring from here, and that may be now.
    longest_possible: usize,
    longest_written: usize,
    /// The small frames that the peer must still send to be offered a ring. With 0 it never is.
    until_offer: u32,
    /// From its offer until the peer has heard of its recall.
    is_assigned: bool,
}

struct Assignment {
    peer: Rank,
    ring: usize,
    idle_ticks: u32,
}

/// This rank's rings.
#[derive(Default)]
pub(super) struct Rings {
    /// Exposed on first use, on this fabric. After a refusal it is not asked for again.
    memory: Option<Option<(usize, Exposed)>>,
    assignments: Vec<Assignment>,
    /// The fabric that is polled together with rings, plus 1.
    polled_with: usize,
    /// The assignment to poll first, so that a busy one starves no other.
    cursor: usize,
    run: u32,
    /// A send that waits for the frames before it.
    held: Option<(Rank, Frame)>,
    /// The frame last taken. It is a copy, so it outlives its ring and its link.
    frame: Staging,
}

impl RingLink {
    pub fn new(config: &Config, profile: Profile, order: WriteOrder) -> Self {
        let is_checked = order != WriteOrder::Ascending;
        let may_offer = match config.rdma_rings {
            RingUse::Never => false,
            RingUse::WhereSafe => !is_checked,
            RingUse::Always => true,
        };
        let room = if profile.rdma_writes { profile.inline_size / 8 * 8 } else { 0 };
        Self {
            ours: RingUpdate { is_checked: is_checked.into(), ..RingUpdate::default() },
            longest_possible: room.saturating_sub(8).min(LONGEST_FRAME),
            until_offer: if may_offer && profile.rdma_writes { config.ring_after } else { 0 },
            ..Self::default()
        }
    }

    pub fn is_assigned(&self) -> bool {
        self.is_assigned
    }

    /// What follows the header of an update.
    pub fn update(&self) -> Option<RingUpdate> {
        let says_nothing =
            (self.ours.key | self.theirs.key | self.ours.address | self.theirs.address) == 0;
        (!says_nothing).then_some(RingUpdate { heard: self.theirs.generation, ..self.ours })
    }

    /// Counts a frame that has come with a body of `len` bytes.
    #[inline(always)]
    pub fn has_earned_one(&mut self, len: usize) -> bool {
        if self.until_offer == 0 || HEADER + len > LONGEST_FRAME {
            return false;
        }
        self.until_offer -= 1;
        self.until_offer == 0
    }

    /// The `len` staged bytes: as a write to the peer's ring if they can be, or else as a send.
    #[inline(always)]
    pub fn frame<'a>(
        &self,
        staging: &'a mut Staging,
        len: usize,
        header: Header,
        in_flight: u32,
    ) -> Outgoing<'a> {
        if len > self.longest_written || header.kind != NUMBERED || in_flight as usize >= SLOTS {
            return Outgoing::new(&[], &bytemuck::bytes_of(staging)[..len]);
        }
        let words = slot::seal(staging, len, self.theirs.is_checked != 0);
        let end = (slot_of(header.sequence) + 1) * size_of::<Slot>();
        let address = self.theirs.address.wrapping_add((end - size_of_val(words)) as u64);
        let place = Some(RemoteAddress { address, key: self.theirs.key });
        Outgoing { head: &[], payload: bytemuck::cast_slice(words), place }
    }
}

#[inline(always)]
fn slot_of(sequence: Sequence) -> usize {
    sequence.0 as usize % SLOTS
}

impl Rings {
    #[inline(always)]
    pub fn are_on(&self, fabric: usize) -> bool {
        self.polled_with == fabric + 1
    }

    /// The completion queue has the next turn: a transfer's end lets the next one start.
    #[inline]
    pub fn yield_to_completions(&mut self) {
        self.run = LONGEST_RUN;
    }

    /// `number` must be below the count that [`Rings::assign`] exposed, which never changes.
    #[inline(always)]
    fn ring<'a>(&self, number: usize) -> Option<&'a Ring> {
        let (_, exposed) = self.memory??;
        // SAFETY: so many rings were exposed, aligned, for as long as the fabric lives, which is
        // as long as these do. This process uses them only through atomics.
        Some(unsafe { exposed.start.cast::<Ring>().add(number).as_ref() })
    }

    /// Gives `peer` a free ring, cleared, and returns how it reaches that.
    fn assign(
        &mut self,
        peer: Rank,
        count: usize,
        (at, fabric): (usize, &mut impl Fabric),
    ) -> Option<RemoteAddress> {
        let ring = (0..count).find(|&ring| self.assignments.iter().all(|it| it.ring != ring))?;
        let expose = || Some((at, fabric.expose(count * size_of::<Ring>()).ok()?));
        let (_, exposed) = self.memory.get_or_insert_with(expose).filter(|it| it.0 == at)?;
        self.ring(ring)?.iter().for_each(|slot| slot[SLOT_WORDS - 1].store(0, Ordering::Release));
        self.assignments.push(Assignment { peer, ring, idle_ticks: 0 });
        self.polled_with = at + 1;
        let start = exposed.region.remote;
        Some(RemoteAddress { address: start.address + (ring * size_of::<Ring>()) as u64, ..start })
    }

    /// No more of the peer's writes can land.
    pub fn free(&mut self, peer: Rank) {
        self.assignments.retain(|it| it.peer != peer);
    }

    /// When to look at the rings again, given the next tick. Naps grow while a recall goes
    /// unanswered, as when the peer is stopped.
    #[inline]
    pub fn deadline(&self, soon: Instant, config: &Config) -> Instant {
        let busiest = self.assignments.iter().map(|it| it.idle_ticks).min();
        let Some(ticks) = busiest else { return Instant::NEVER };
        match ticks.saturating_sub(config.recall_after.saturating_mul(2)) {
            0 => soon,
            doublings => soon.after_doubled(config.ack_delay, doublings.min(MOST_DOUBLINGS)),
        }
    }
}

impl Reliable {
    #[cold]
    pub fn offer_ring<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let Some(link) = &mut self.active else { return };
        let (shared, ring) = (&mut *cx.shared, &mut link.ring);
        let fabric = (link.fabric, &mut shared.fabrics[link.fabric]);
        match shared.rings.assign(
            self.peer,
            shared.config.rings.min(shared.config.size - 1) as usize,
            fabric,
        ) {
            Some(RemoteAddress { address, key }) => {
                let generation = ring.ours.generation.wrapping_add(1);
                (ring.ours, ring.is_assigned) =
                    (RingUpdate { generation, address, key, ..ring.ours }, true);
                self.credits.ask();
            }
            None => ring.until_offer = shared.config.ring_after,
        }
    }

    fn recall_ring<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let Some(link) = &mut self.active else { return };
        link.ring.ours.generation =
            link.ring.ours.generation.wrapping_add(link.ring.ours.generation % 2);
        self.post_update(cx, NUDGE);
    }

    /// Takes the body of an update, which has come after every frame that was posted before it.
    pub fn hear_of_rings<F>(&mut self, cx: &mut Cx<F>, body: &[u8]) {
        let (Some(link), Ok(theirs)) =
            (&mut self.active, bytemuck::try_pod_read_unaligned::<RingUpdate>(body))
        else {
            return;
        };
        let ring = &mut link.ring;
        ring.longest_written = if theirs.generation % 2 == 1 { ring.longest_possible } else { 0 };
        ring.theirs = theirs;
        if ring.is_assigned && ring.ours.generation % 2 == 0 && theirs.heard == ring.ours.generation
        {
            (ring.is_assigned, ring.until_offer) = (false, cx.shared.config.ring_after);
            cx.shared.rings.free(self.peer);
            cx.journal.counters.rings_recalled += 1;
        }
    }
}

impl<F: Fabric> Links<F> {
    /// The next event of a fabric or its rings, and the fabric again if a slot there holds it.
    #[inline(never)]
    pub(super) fn poll_with_rings(&mut self, at: usize) -> (Option<Event>, u32) {
        let rings = &mut self.shared.rings;
        let mut event = rings.held.take().map(|(peer, frame)| Event::Received { peer, frame });
        if rings.assignments.is_empty() {
            rings.polled_with = 0;
        }
        rings.run += 1;
        if event.is_none()
            && rings.run <= LONGEST_RUN
            && let written @ Some(_) = self.poll_rings()
        {
            return (written, NO_FABRIC);
        }
        let was_cut_short = std::mem::take(&mut self.shared.rings.run) > LONGEST_RUN;
        event = event.or_else(|| self.shared.fabrics[at].poll());
        if let Some(Event::Completed { .. }) = event {
            self.shared.rings.yield_to_completions();
        }
        if let Some(Event::Received { peer, frame }) = event
            && let written @ Some(_) = self.take_written_before(peer, frame)
        {
            self.shared.rings.held = Some((peer, frame));
            return (written, NO_FABRIC);
        }
        if event.is_none() && was_cut_short {
            (self.poll_rings(), NO_FABRIC)
        } else {
            (event, at as u32)
        }
    }

    #[inline(always)]
    fn poll_rings(&mut self) -> Option<Event> {
        (0..self.shared.rings.assignments.len()).find_map(|_| {
            let Rings { cursor, assignments, .. } = &mut self.shared.rings;
            *cursor = if *cursor + 1 < assignments.len() { *cursor + 1 } else { 0 };
            self.take_written(self.shared.rings.cursor, None)
        })
    }

    fn take_written_before(&mut self, peer: Rank, send: Frame) -> Option<Event> {
        let place = self.shared.rings.assignments.iter().position(|it| it.peer == peer)?;
        // SAFETY: it has not been released.
        let header: Header =
            bytemuck::pod_read_unaligned(unsafe { send.0.as_ref() }.get(..HEADER)?);
        self.take_written(place, Some(header.sequence))
    }

    /// The next frame of an assignment's peer, if it lies in the ring and comes `before` another.
    #[inline(always)]
    fn take_written(&mut self, place: usize, before: Option<Sequence>) -> Option<Event> {
        let rings = &mut self.shared.rings;
        let Assignment { peer, ring, .. } = rings.assignments[place];
        let Channel { route: Route::Reliable(reliable), .. } = self.channels.get(peer)? else {
            return None;
        };
        if before.is_some_and(|send| !reliable.credits.has_missed(send)) {
            return None;
        }
        let slot = &rings.ring(ring)?[slot_of(reliable.credits.expected())];
        let is_checked = reliable.active.as_ref()?.ring.ours.is_checked != 0
            && !planted!(self.shared.config, TornRingFrame);
        let len = slot::open(|at| slot[at].load(Ordering::Acquire), is_checked, &mut rings.frame)?;
        slot[SLOT_WORDS - 1].store(0, Ordering::Release);
        rings.assignments[place].idle_ticks = 0;
        Some(Event::Received { peer, frame: Frame(bytemuck::bytes_of(&rings.frame)[..len].into()) })
    }

    /// Recalls the rings that are idle, and asks again ever more seldom.
    pub(super) fn tick_rings(&mut self, journal: &mut Journal) {
        for place in 0..self.shared.rings.assignments.len() {
            let Assignment { peer, idle_ticks, .. } = &mut self.shared.rings.assignments[place];
            *idle_ticks = idle_ticks.saturating_add(1);
            if *idle_ticks >= self.shared.config.recall_after
                && idle_ticks.is_power_of_two()
                && !self.shared.leaving
            {
                let peer = *peer;
                self.with_reliable(journal, peer, Reliable::recall_ring);
            }
        }
    }
}
