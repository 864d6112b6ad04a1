//! A rank's side of the model: what it has asked for, what it has yet to poll, and its DMA.

use crate::Machine;
use crate::exchange::{
    Asked, Command, End, Notice, Place, QUEUES, Registered, SPARE_QUEUE, Told, VERBS_QUEUE,
};
use fabric_trait::Rank;
use rustc_hash::FxHashMap;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use spin::relax::Yield;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// Shared by one rank's fabrics and by whatever drives that rank.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    now: AtomicU64,
    /// Time that the rank has spent on its fabrics, and that its clock has yet to take.
    spent: AtomicU64,
    /// Clear while a queue has nothing to poll, which spares most polls the lock.
    has_news: [AtomicBool; QUEUES],
    /// One thread runs at a time, so the lock is all but never contended.
    contents: SpinMutex<Contents, Yield>,
}

// A rank that panics leaves the contents whole.
impl std::panic::RefUnwindSafe for Shared {}

#[derive(Default)]
pub(crate) struct Contents {
    pub commands: Vec<Command>,
    /// What each completion queue holds.
    pub unpolled: [VecDeque<Told>; QUEUES],
    /// The frames in the ring to each peer on this host.
    pub in_ring: FxHashMap<Rank, u32>,
    /// The address of each registration.
    pub regions: FxHashMap<u64, (usize, Registered)>,
    /// How many registrations are yet to fail, and by which fault.
    pub refusals: (u32, usize),
    pub ports_down: [bool; Machine::MOST_CARDS],
    /// The queue pairs on each of the host's cards.
    pub queue_pairs: [u32; Machine::MOST_CARDS],
    /// The last numbers given to an end and to a region.
    pub last_end: u32,
    pub last_key: u32,
    pub has_card: bool,
}

impl Contents {
    #[inline(always)]
    pub fn ask(&mut self, asked: Asked) {
        // With room at hand, it is written in place.
        self.commands.reserve(1);
        self.commands.extend(std::iter::once(Command(asked)));
    }

    /// Returns the key.
    pub fn register(&mut self, start: *mut u8, region: Registered) -> u64 {
        self.last_key += 1;
        let key = self.last_key.into();
        self.regions.insert(key, (start.expose_provenance(), region));
        self.ask(Asked::Register { key, region });
        key
    }

    pub fn deregister(&mut self, key: u64) {
        self.regions.remove(&key);
        self.ask(Asked::Deregister { key });
    }

    /// Whether a fault has this registration fail.
    pub fn refuses_registration(&mut self) -> bool {
        let (1.., fault) = self.refusals else { return false };
        self.refusals.0 -= 1;
        self.ask(Asked::RegistrationRefused { fault });
        true
    }

    /// Deletes the unpolled completions of some ends. Their receive slots are posted again.
    pub fn discard(&mut self, queue: usize, doomed: impl Fn(End) -> bool) {
        let Self { unpolled, commands, .. } = self;
        unpolled[queue].retain(|told| {
            let Some(end) = told.end().filter(|end| doomed(*end)) else { return true };
            if let Told::Received { .. } = told {
                commands.push(Command(Asked::Release { pool: end.pool, peer: end.peer }));
            }
            false
        });
    }

    /// Returns the queue that is to hold it, if any.
    #[inline(never)]
    fn take_in_unusual(&mut self, told: &Told) -> Option<usize> {
        match *told {
            Told::Written { place, ref bytes } => {
                let start = self.address(place, bytes.len())?;
                // SAFETY: the bytes lie in a live region that the network found writable, and
                // whoever registered it keeps it valid until it is deregistered.
                unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
                return None;
            }
            Told::RefuseRegistrations { count, fault } => {
                self.refusals = (count, fault);
                return None;
            }
            Told::Port { port, up } => {
                self.ports_down[usize::from(port)] = !up;
                return Some(if port == 0 || self.has_card { VERBS_QUEUE } else { SPARE_QUEUE });
            }
            Told::Overrun => self.discard(VERBS_QUEUE, |_| true),
            _ => {}
        }
        Some(told.end().map_or(VERBS_QUEUE, End::queue))
    }

    fn address(&self, place: Place, len: usize) -> Option<*mut u8> {
        let (start, region) = *self.regions.get(&place.key)?;
        let offset = usize::try_from(place.offset.checked_sub(region.base)?).ok()?;
        (offset.checked_add(len)? <= region.len).then(|| (start + offset) as *mut u8)
    }
}

impl Mailbox {
    #[inline]
    pub(crate) fn lock(&self) -> SpinMutexGuard<'_, Contents> {
        self.0.contents.lock()
    }

    /// The rank's own clock, which runs ahead of the network's during its turn.
    #[inline]
    pub fn now(&self) -> u64 {
        self.0.now.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set_now(&self, now: u64) {
        self.0.now.store(now, Ordering::Relaxed);
    }

    /// Keeps the rank's core busy.
    #[inline]
    pub fn spend(&self, nanos: u64) {
        self.set_now(self.now() + nanos);
        self.0.spent.store(self.0.spent.load(Ordering::Relaxed) + nanos, Ordering::Relaxed);
    }

    /// What has been spent since the last call.
    #[inline]
    pub fn take_spent(&self) -> u64 {
        let spent = self.0.spent.load(Ordering::Relaxed);
        self.0.spent.store(0, Ordering::Relaxed);
        spent
    }

    /// Tells the rank what its host's cards hold as its turn begins.
    pub fn set_queue_pairs(&self, counts: [u32; Machine::MOST_CARDS]) {
        self.lock().queue_pairs = counts;
    }

    /// Moves what the rank has asked for to the end of `commands`.
    #[inline]
    pub fn collect(&self, commands: &mut Vec<Command>) {
        let asked = &mut self.lock().commands;
        if commands.is_empty() { std::mem::swap(commands, asked) } else { commands.append(asked) }
    }

    #[inline]
    pub(crate) fn has_news(&self, queue: usize) -> bool {
        self.0.has_news[queue].load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn next_unpolled(&self, queue: usize) -> Option<Told> {
        let has_news = &self.0.has_news[queue];
        let unpolled = &mut self.lock().unpolled[queue];
        has_news.store(unpolled.len() > 1, Ordering::Relaxed);
        unpolled.pop_front()
    }

    /// Takes in what the network did, and writes the memory that the NIC wrote.
    #[inline]
    pub fn deliver(&self, notices: impl IntoIterator<Item = Notice>) {
        let mut contents = self.lock();
        for Notice(told) in notices {
            let queue = match told {
                Told::Received { end, .. } | Told::Completed { end, .. } => end.queue(),
                Told::Room { peer } => {
                    contents.in_ring.entry(peer).and_modify(|frames| *frames -= 1);
                    continue;
                }
                _ => match contents.take_in_unusual(&told) {
                    Some(queue) => queue,
                    None => continue,
                },
            };
            contents.unpolled[queue].push_back(told);
            self.0.has_news[queue].store(true, Ordering::Relaxed);
        }
    }

    /// Reads registered memory, as the NIC would.
    pub fn read(&self, place: Place, len: usize) -> Option<Vec<u8>> {
        let start = self.lock().address(place, len)?;
        // SAFETY: the bytes lie in a live region, which is valid until it is deregistered.
        Some(unsafe { std::slice::from_raw_parts(start, len) }.to_vec())
    }
}
