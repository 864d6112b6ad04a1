//! Every NIC and cable of a job. `transmit.rs` moves one post; `faults.rs` sets faults off.

mod completion;
mod conditions;
mod datagram;
mod faults;
mod moderation;
mod ports;
mod queue_pair;
mod transmit;

pub(crate) use transmit::RETRIES;

use crate::exchange::{Asked, Command, End, Notice, Place, QUEUES, Registered, Told};
use crate::{Agenda, Digest, Hardware, Machine, Phase, Placement, Planner, Timing};
use conditions::Conditions;
use fabric_trait::{FabricKind, LinkError, Rank, WorkId};
use moderation::Moderation;
use ports::Host;
use queue_pair::{PairId, Pairs, QueuePair, State, Ticket};
use rustc_hash::FxHashMap;

/// How the network reads the ranks' memory. Its writes travel as notices.
pub trait Memories {
    /// What [`Mailbox::read`](crate::Mailbox::read) gives at `rank`, once `unread` is delivered.
    fn read(
        &mut self,
        rank: Rank,
        unread: &mut Vec<Notice>,
        place: Place,
        len: usize,
    ) -> Option<Vec<u8>>;
}

#[repr(u32)]
enum Due {
    /// The oldest unsent post reaches the peer's NIC, or fails to.
    Transmit(PairId),
    /// Acknowledgements are overdue.
    AckTimeout(PairId),
    Fail {
        pair: PairId,
        error: LinkError,
    },
    /// The completion of a send reaches the completion queue.
    Sent {
        pair: PairId,
        serial: u32,
        id: WorkId,
        is_transfer: bool,
    },
    /// The same for an error, or a receive that was held back.
    Complete {
        pair: PairId,
        told: Box<(Told, Option<usize>)>,
    },
    /// The time is up for which a rank's interrupt was held back.
    Interrupt(Rank),
    PortUp {
        host: u32,
        ports: u8,
    },
    Datagram(Box<datagram::InFlight>),
    /// A datagram has left that asked for no completion, so it wakes nobody.
    Unsignalled {
        pair: PairId,
        told: Box<Told>,
    },
}

/// What the network knows of one rank.
#[derive(Default)]
struct Nic {
    notices: Vec<Notice>,
    phase: Phase,
    alive: bool,
    awake: bool,
    moderation: Moderation,
    /// The receive slots that are free, by pool.
    free_slots: Vec<u32>,
    regions: FxHashMap<u64, Registered>,
    queue_pairs: [u32; Machine::MOST_CARDS],
}

impl Nic {
    fn new(hardware: &Hardware, phase: Phase) -> Self {
        Self {
            alive: true,
            phase,
            free_slots: vec![hardware.receive_slots; QUEUES],
            ..Self::default()
        }
    }
}

pub struct Network {
    now: u64,
    hardware: Hardware,
    machine: Option<Machine>,
    /// By their numbers, on a machine.
    hosts: Vec<Host>,
    most_queue_pairs: u32,
    timing: Timing,
    placement: Placement,
    planner: Planner,
    conditions: Conditions,
    agenda: Agenda<Due>,
    nics: Vec<Nic>,
    pairs: Pairs,
    /// The frames in each shared-memory ring, by sender and receiver.
    rings: FxHashMap<(Rank, Rank), u32>,
    starting: usize,
    woken: Vec<Rank>,
    killed: Vec<Rank>,
    digest: Digest,
}

impl Network {
    pub fn new(
        hardware: Hardware,
        machine: Option<&Machine>,
        timing: Timing,
        placement: Placement,
        planner: Planner,
    ) -> Self {
        let nic = |_| Nic::new(&hardware, Phase::StartUp);
        let hosts = machine.and(placement.iter().max()).map_or(0, |last| last + 1);
        let mut network = Self {
            now: 0,
            hardware,
            machine: machine.cloned(),
            hosts: (0..hosts).map(|_| Host::default()).collect(),
            most_queue_pairs: 0,
            timing,
            nics: placement.iter().map(nic).collect(),
            pairs: Pairs::new(placement.len()),
            starting: placement.len(),
            placement,
            planner,
            conditions: Conditions::default(),
            agenda: Agenda::default(),
            rings: FxHashMap::default(),
            woken: Vec::new(),
            killed: Vec::new(),
            digest: Digest::default(),
        };
        network.set_off_standing_faults();
        network
    }

    /// Adds the ranks by which `placement` is longer, on hosts that have ranks already.
    pub fn grow(&mut self, placement: Placement) {
        self.nics.resize_with(placement.len(), || Nic::new(&self.hardware, Phase::Running));
        self.pairs.grow_to(placement.len());
        self.placement = placement;
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Moves the clock on, which must not pass [`Network::next_time`].
    #[inline]
    pub fn advance_to(&mut self, now: u64) {
        self.now = self.now.max(now);
    }

    #[inline]
    pub fn next_time(&self) -> Option<u64> {
        self.agenda.next_time()
    }

    #[inline]
    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Does the next thing that is due.
    pub fn step(&mut self, memories: &mut impl Memories) {
        let Some((at, due)) = self.agenda.pop() else { return };
        self.advance_to(at);
        match due {
            Due::Transmit(pair) => self.transmit(pair, memories),
            Due::AckTimeout(pair) => self.ack_timed_out(pair),
            Due::Fail { pair, error } => self.fail(pair, error),
            Due::Sent { pair, serial, id, is_transfer } => self.sent(pair, serial, id, is_transfer),
            Due::Interrupt(rank) => self.interrupt(rank),
            Due::Complete { pair, told } => self.complete(pair, told.0, told.1),
            Due::PortUp { host, ports } => self.tell_ports(host, ports, true),
            Due::Datagram(datagram) => self.move_datagram(datagram),
            Due::Unsignalled { pair, told } if self.pairs.get(pair).is_some_and(|it| !it.muted) => {
                self.leave(pair.rank, *told)
            }
            Due::Unsignalled { .. } => {}
        }
    }

    /// Carries out what `rank` asked of its NIC.
    pub fn apply(&mut self, rank: Rank, commands: impl IntoIterator<Item = Command>) {
        for Command(asked) in commands {
            if !self.nics[rank.index()].alive {
                return;
            }
            match asked {
                Asked::Post { end, at, serial, work, load } => {
                    let ticket = Ticket { serial, work, loses_completion: None };
                    self.post(PairId { rank, number: end.number }, at.max(self.now), ticket, load);
                }
                Asked::Release { pool, peer } => self.release(rank, pool, peer),
                asked => self.arrange(rank, asked),
            }
        }
    }

    /// Carries out anything but traffic.
    #[inline(never)]
    fn arrange(&mut self, rank: Rank, asked: Asked) {
        let id = |end: End| PairId { rank, number: end.number };
        match asked {
            Asked::Open(end) | Asked::Listen(end) => {
                let mut pair = QueuePair::new(rank, end, &self.timing, self.machine.as_ref());
                pair.state =
                    if matches!(asked, Asked::Listen(_)) { State::Listening } else { pair.state };
                self.pairs.set(id(end), Some(pair));
            }
            Asked::Connect(end, connection) => {
                if let Some(pair) = self.pairs.get_mut(id(end)) {
                    pair.connect(connection);
                }
            }
            Asked::Datagram(datagram) => self.post_datagram(rank, *datagram),
            Asked::UseBondMember(end, member) => {
                self.pairs.get_mut(id(end)).into_iter().for_each(|pair| pair.member = member);
            }
            Asked::CountPairs { port, change } => self.count_pairs(rank, port.into(), change),
            Asked::Supply { pool, slots } => {
                let pools = &mut self.nics[rank.index()].free_slots;
                pools.resize(pools.len().max(usize::from(pool) + 1), 0);
                pools[usize::from(pool)] += slots;
            }
            Asked::Close(end) => self.destroy(id(end)),
            Asked::Sabotage(end) => self.silence(id(end)),
            Asked::Register { key, region } => {
                self.nics[rank.index()].regions.insert(key, region);
            }
            Asked::Deregister { key } => {
                self.nics[rank.index()].regions.remove(&key);
            }
            Asked::RegistrationRefused { fault } => self.planner.fire(fault, self.now),
            Asked::Post { .. } | Asked::Release { .. } => unreachable!("that is traffic"),
        }
    }

    /// What has happened to `rank` since its last turn. The caller empties it.
    #[inline]
    pub fn notices(&mut self, rank: Rank) -> &mut Vec<Notice> {
        let nic = &mut self.nics[rank.index()];
        (nic.awake, nic.moderation.holds_news) = (false, false);
        &mut nic.notices
    }

    /// A rank that would have been woken if it slept.
    #[inline]
    pub fn next_woken(&mut self) -> Option<Rank> {
        self.woken.pop()
    }

    /// A rank that a fault has killed.
    #[inline]
    pub fn next_killed(&mut self) -> Option<Rank> {
        self.killed.pop()
    }

    pub fn set_phase(&mut self, rank: Rank, phase: Phase) {
        let before = std::mem::replace(&mut self.nics[rank.index()].phase, phase);
        self.starting -= (before == Phase::StartUp && phase != before) as usize;
    }

    /// The process has ended, and its queue pairs with it. What it left in shared memory stays.
    pub fn retire(&mut self, rank: Rank) {
        let nic = &mut self.nics[rank.index()];
        nic.alive = false;
        nic.regions.clear();
        nic.notices.clear();
        for (port, count) in nic.queue_pairs.into_iter().enumerate().filter(|it| it.1 > 0) {
            self.count_pairs(rank, port, -count.cast_signed());
        }
    }

    fn destroy(&mut self, id: PairId) {
        let Some(pair) = self.pairs.get_mut(id) else { return };
        if pair.end.path == FabricKind::Shm {
            // Frames that are in the ring stay there.
            pair.unsent.retain(|post| matches!(post.load, crate::exchange::Load::Frame(_)));
            pair.muted = true;
            return;
        }
        let remote = pair.remote_id().filter(|_| pair.end.path == FabricKind::Tcp);
        self.pairs.set(id, None);
        if let Some(pair) = remote {
            self.agenda.add(self.now + 20_000, Due::Fail { pair, error: LinkError::Disconnected });
        }
    }

    /// Breaks one end so that it neither answers nor says so.
    fn silence(&mut self, id: PairId) {
        if let Some(pair) = self.pairs.get_mut(id) {
            pair.state = State::Broken;
            pair.muted = true;
        }
    }

    #[inline]
    fn release(&mut self, rank: Rank, pool: u16, peer: Rank) {
        if pool != FabricKind::Shm as u16 {
            self.nics[rank.index()].free_slots[usize::from(pool)] += 1;
            return;
        }
        let frames = self.rings.entry((peer, rank)).or_default();
        let was_full = *frames >= self.hardware.ring_slots;
        *frames -= 1;
        self.leave(peer, Told::Room { peer: rank });
        if was_full {
            self.wake(peer);
        }
    }

    #[inline(always)]
    fn leave(&mut self, rank: Rank, told: Told) {
        let nic = &mut self.nics[rank.index()];
        if nic.alive {
            nic.notices.reserve(1);
            nic.notices.extend(std::iter::once(Notice(told)));
        }
    }

    #[inline(always)]
    fn tell(&mut self, rank: Rank, told: Told) {
        self.leave(rank, told);
        self.wake(rank);
    }

    #[inline]
    fn wake(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.nics[rank.index()].awake, true) {
            self.woken.push(rank);
        }
    }

    fn host(&self, rank: Rank) -> u32 {
        self.placement[rank.index()]
    }
}
