//! The [`Fabric`] that a simulated rank sees, in the profile of any real one.

use crate::exchange::{
    Asked, Connection, Datagram, End, Load, Place, Registered, Retries, SECOND_QUEUE, SPARE_QUEUE,
    Told,
};
use crate::network::RETRIES;
use crate::packet::Packet;
use crate::{Hardware, Machine, Mailbox, Placement};
use fabric_shm::SharedRegions;
use fabric_trait::{
    Access, Endpoint, Event, Exposed, Fabric, FabricError, FabricKind, Frame, Full, LinkError,
    Outgoing, PeerMap, Profile, Rank, Region, RemoteAddress, Transfer, Transport, Work, WriteOrder,
};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::ptr::NonNull;

const NOT_READY_WAIT: u64 = 640_000;

/// With fewer receive slots, a sender gives up on a peer that has none free, as production's does
/// not. A rank that computes could otherwise keep a link waiting until it counts as silent.
const SLOTS_FOR_ENDLESS_RETRIES: u32 = 64;

struct Link {
    end: End,
    posted: u32,
    /// As on mlx5, room comes back only when a completion is polled.
    freed: u32,
}

/// The one end for all links of datagrams.
struct Datagrams {
    end: End,
    /// Each open link's far end and packet size, once it is connected.
    links: FxHashMap<Rank, Option<(u32, u32)>>,
    /// For each post that is not complete, whether it asked for a completion.
    outstanding: VecDeque<bool>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[allow(dead_code, reason = "the NIC writes it")] [u8; 64]);

pub struct SimFabric {
    me: Rank,
    profile: Profile,
    hardware: Hardware,
    placement: Placement,
    reaches_all: bool,
    mailbox: Mailbox,
    links: PeerMap<Link>,
    connections: u32,
    datagrams: Option<Datagrams>,
    queue: usize,
    /// What shared memory costs the rank's core.
    machine: Option<Box<Machine>>,
    /// By their handles.
    exposed: FxHashMap<u64, Vec<Line>>,
    /// Real, since the ranks that map it may be processes.
    shared: SharedRegions,
    polled: Option<(Rank, Packet)>,
    /// The completion queue overran, and some of its links are still open.
    overrun: bool,
}

impl SimFabric {
    /// Shared memory reaches the ranks on this host, and the other kinds reach the rest.
    pub fn new(
        kind: FabricKind,
        me: Rank,
        hardware: Hardware,
        placement: Placement,
        mailbox: Mailbox,
    ) -> Self {
        Self {
            me,
            profile: hardware.profile(kind),
            hardware,
            placement,
            reaches_all: false,
            mailbox,
            links: PeerMap::default(),
            connections: 0,
            datagrams: None,
            queue: kind as usize,
            machine: None,
            exposed: FxHashMap::default(),
            shared: SharedRegions::default(),
            polled: None,
            overrun: false,
        }
    }

    /// Lets a network fabric reach the ranks on its own host too.
    pub fn with_loopback(mut self) -> Self {
        self.reaches_all = !self.profile.lossless;
        self
    }

    /// Has shared memory take the time that it would on `machine`.
    pub fn on(mut self, machine: Option<&Machine>) -> Self {
        self.machine = machine.filter(|_| self.profile.lossless).cloned().map(Box::new);
        self
    }

    /// The port that shares long reads, if the hardware has one.
    pub fn second_port(&self) -> Option<Self> {
        self.other_port(SECOND_QUEUE).filter(|_| self.hardware.second_port_reads > 0)
    }

    pub fn spare_port(&self) -> Option<Self> {
        self.other_port(SPARE_QUEUE).filter(|_| self.hardware.spare_port)
    }

    fn other_port(&self, queue: usize) -> Option<Self> {
        (self.profile.kind == FabricKind::Verbs).then(|| {
            let (placement, mailbox) = (self.placement.clone(), self.mailbox.clone());
            let mut port = Self::new(FabricKind::Verbs, self.me, self.hardware, placement, mailbox);
            (port.reaches_all, port.queue) = (self.reaches_all, queue);
            port.profile.port = (queue == SPARE_QUEUE).into();
            port
        })
    }

    fn new_end(&self, peer: Rank) -> End {
        let mut contents = self.mailbox.lock();
        contents.last_end += 1;
        let (Profile { kind: path, port, .. }, number) = (self.profile, contents.last_end);
        let (pool, domain, is_second) =
            (self.queue as u16, self.queue as u8, self.queue == SECOND_QUEUE);
        End { path, peer, number, is_second, port, pool, domain }
    }

    fn add_region(&mut self, start: *mut u8, len: usize, access: Access) -> Region {
        let region = Registered {
            base: 0,
            len,
            access,
            domain: self.queue as u8,
            has_relaxed_ordering: false,
        };
        let key = self.mailbox.lock().register(start, region);
        Region { handle: key, remote: RemoteAddress { address: 0, key } }
    }

    fn has_links(&self) -> bool {
        self.connections > 0 || self.datagrams.is_some()
    }

    #[inline]
    fn spend(&self, cost: impl Fn(&Machine) -> u64) {
        self.machine.iter().for_each(|machine| self.mailbox.spend(cost(machine)));
    }

    #[inline(never)]
    fn send_datagram(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full> {
        let datagrams = self.datagrams.as_mut().expect("work is only posted to an open link");
        let (remote, mtu) =
            datagrams.links[&peer].expect("work is only posted to a connected link");
        assert!(frame.size() <= mtu as usize && frame.place.is_none(), "no such datagram");
        if datagrams.outstanding.len() >= self.profile.send_queue as usize {
            return Err(Full);
        }
        datagrams.outstanding.push_back(work.signalled);
        let (end, remote, at) = (End { peer, ..datagrams.end }, Some(remote), self.mailbox.now());
        let packet = Packet::new(frame.size(), |bytes| frame.gather(bytes));
        self.mailbox
            .lock()
            .ask(Asked::Datagram(Datagram { end, remote, at, serial: 0, work, packet }.into()));
        Ok(())
    }

    fn link(&mut self, peer: Rank) -> &mut Link {
        self.links.get_mut(peer).expect("work is only posted to an open link")
    }

    fn open_link(&mut self, end: End) -> Option<&mut Link> {
        self.links.get_mut(end.peer).filter(|link| link.end.number == end.number)
    }

    fn queue_is_full(&mut self, peer: Rank) -> bool {
        let link = self.link(peer);
        link.posted.wrapping_sub(link.freed) >= self.profile.send_queue
    }

    #[inline(never)]
    fn next_event(&mut self) -> Option<Event> {
        loop {
            let told = self.mailbox.next_unpolled(self.queue)?;
            return Some(match told {
                Told::Received { end, packet } => {
                    self.spend(|it| u64::from(it.shm_frame_ns) + it.copy_nanos(packet.len()));
                    let (peer, packet) = self.polled.insert((end.peer, packet));
                    Event::Received { peer: *peer, frame: Frame(NonNull::from(packet.bytes_mut())) }
                }
                Told::Completed { end, serial, id, result } => {
                    if let Some(link) = self.open_link(end) {
                        link.freed = serial;
                    } else if let Some(datagrams) =
                        self.datagrams.as_mut().filter(|it| it.end.number == end.number)
                        && datagrams.outstanding.pop_front() == Some(false)
                    {
                        continue;
                    }
                    Event::Completed { peer: end.peer, id, result }
                }
                Told::Broken { end, error } if self.open_link(end).is_some() => {
                    Event::Broken { peer: end.peer, error }
                }
                Told::Overrun => {
                    self.overrun = self.has_links();
                    Event::Reset { error: LinkError::Overrun }
                }
                Told::Port { up, .. } => Event::Port { up },
                _ => continue,
            });
        }
    }

    fn load_of(&self, Transfer { direction, local, handle, remote, len }: Transfer) -> Load {
        let start = self.mailbox.lock().regions.get(&handle).map_or(0, |region| region.0);
        let local = Place { key: handle, offset: (local as usize).wrapping_sub(start) as u64 };
        let remote = Place { key: remote.key, offset: remote.address };
        Load::Transfer { direction, local, remote, len }
    }

    #[inline(always)]
    fn submit(&mut self, peer: Rank, work: Work, load: Load) {
        let in_ring = self.profile.lossless && matches!(load, Load::Frame(_));

        let link = self.link(peer);
        link.posted = link.posted.wrapping_add(u32::from(!in_ring));
        let (end, serial, at) = (link.end, link.posted, self.mailbox.now());
        let mut contents = self.mailbox.lock();
        if in_ring {
            *contents.in_ring.entry(peer).or_default() += 1;
        }
        contents.ask(Asked::Post { end, at, serial, work, load });
    }
}

// SAFETY: a frame is boxed until its release, and exposed memory kept until it is deregistered.
unsafe impl Fabric for SimFabric {
    fn profile(&self) -> Profile {
        self.profile
    }

    fn reaches(&self, peer: Rank) -> bool {
        let Some(host) = self.placement.get(peer.index()) else { return false };
        let near = *host == self.placement[self.me.index()];
        peer != self.me && (self.reaches_all || near == self.profile.lossless)
    }

    fn open(&mut self, peer: Rank, transport: Transport) -> Result<Endpoint, FabricError> {
        let has_datagrams = self.datagrams.as_ref().is_some_and(|it| it.links.contains_key(&peer));
        assert!(
            self.links.get(peer).is_none() && !has_datagrams,
            "a link to rank {peer} is already open"
        );
        let is_verbs = self.profile.kind == FabricKind::Verbs;
        if self.overrun {
            return Err(FabricError::new("opening a link", LinkError::Overrun));
        } else if is_verbs && self.mailbox.lock().ports_down[usize::from(self.profile.port)] {
            return Err(FabricError::new("opening a link", "the port is down"));
        }
        let number = match (transport, self.profile.most_connections) {
            (Transport::Connected, most) => {
                assert!(most.is_none_or(|most| self.connections < most), "too many connections");
                let end = self.new_end(peer);
                self.mailbox.lock().ask(Asked::Open(end));
                self.links.insert(peer, Link { end, posted: 0, freed: 0 });
                self.connections += 1;
                end.number
            }
            (Transport::Datagram, Some(_)) => {
                let datagrams = self.datagrams.take().unwrap_or_else(|| {
                    let end = self.new_end(self.me);
                    self.mailbox.lock().ask(Asked::Listen(end));
                    Datagrams { end, links: FxHashMap::default(), outstanding: VecDeque::new() }
                });
                let datagrams = self.datagrams.insert(datagrams);
                datagrams.links.insert(peer, None);
                datagrams.end.number
            }
            (Transport::Datagram, None) => {
                return Err(FabricError::new("opening a link", "there are no datagrams"));
            }
        };
        Ok(Endpoint(number.to_le_bytes()[..].into()))
    }

    fn connect(
        &mut self,
        peer: Rank,
        remote: &Endpoint,
        mtu: u32,
    ) -> Result<WriteOrder, FabricError> {
        let failed = |cause| FabricError::new("connecting a link", cause);
        let number = remote.0[..].try_into().map_err(|_| failed("the endpoint is malformed"))?;
        let remote = u32::from_le_bytes(number);
        if let Some(link) = self.datagrams.as_mut().and_then(|it| it.links.get_mut(&peer)) {
            *link = Some((remote, mtu));
            return Ok(WriteOrder::Any);
        }
        let end = self.links.get(peer).ok_or_else(|| failed("it is not open"))?.end;
        let is_patient = self.hardware.receive_slots >= SLOTS_FOR_ENDLESS_RETRIES;
        let retries = Retries {
            timeout: u64::from(self.hardware.retry_timeout_micros) * 1000,
            count: RETRIES,
            not_ready_wait: NOT_READY_WAIT,
            not_ready_count: if is_patient { u32::MAX } else { RETRIES },
        };
        let connection = Connection { remote: Some(remote), mtu, first_packets: [0; 2], retries };
        self.mailbox.lock().ask(Asked::Connect(end, connection));
        Ok(if self.hardware.writes_in_order { WriteOrder::Ascending } else { WriteOrder::Any })
    }

    fn close(&mut self, peer: Rank) {
        let is_last = |it: &mut Datagrams| it.links.remove(&peer).is_some() && it.links.is_empty();
        let datagrams = self.datagrams.take_if(is_last).map(|it| it.end);
        let connection = self.links.remove(peer).map(|link| link.end);
        self.connections -= u32::from(connection.is_some());
        let Some(end) = connection.or(datagrams) else { return };
        let mut contents = self.mailbox.lock();
        contents.ask(Asked::Close(end));
        if !self.hardware.keeps_completions && !self.profile.lossless {
            contents.discard(end.queue(), |other| other.number == end.number);
        }
        self.overrun &= self.has_links();
    }

    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full> {
        if self.datagrams.is_some() && self.links.get(peer).is_none() {
            return self.send_datagram(peer, frame, work);
        }
        let len = frame.size();
        assert!(len <= self.profile.frame_size, "a frame of {len} bytes is too long");
        let full = if self.profile.lossless {
            self.mailbox.lock().in_ring.get(&peer).is_some_and(|n| *n >= self.hardware.ring_slots)
        } else {
            self.queue_is_full(peer)
        };
        if full {
            return Err(Full);
        }
        let packet = Packet::new(len, |bytes| frame.gather(bytes));
        let load = match frame.place {
            None => Load::Frame(packet),
            Some(RemoteAddress { address, key }) => {
                assert!(
                    self.profile.rdma_writes && len <= self.profile.inline_size,
                    "no such write"
                );
                Load::Write(packet, Place { key, offset: address })
            }
        };
        self.spend(|it| u64::from(it.shm_frame_ns) + it.copy_nanos(len));
        self.submit(peer, work, load);
        Ok(())
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError> {
        if self.profile.kind == FabricKind::Verbs && self.mailbox.lock().refuses_registration() {
            return Err(FabricError::new("registering memory", "the lock limit is reached"));
        }
        Ok(self.add_region(start, len, access))
    }

    fn expose(&mut self, len: usize) -> Result<Exposed, FabricError> {
        if self.profile.shares_memory {
            return self.shared.expose(len);
        }
        let mut lines = vec![Line([0; 64]); len.div_ceil(size_of::<Line>())];
        let start = NonNull::new(lines.as_mut_ptr().cast()).expect("no vector is at null");
        let region = self.add_region(start.as_ptr(), len, Access::ReadWrite);
        self.exposed.insert(region.handle, lines);
        Ok(Exposed { start, region })
    }

    fn map(&mut self, remote: RemoteAddress, len: usize) -> Result<Exposed, FabricError> {
        assert!(self.profile.shares_memory, "this fabric maps no memory");
        self.shared.map(remote, len)
    }

    fn deregister(&mut self, key: u64) {
        if self.shared.release(key) {
            return;
        }
        self.mailbox.lock().deregister(key);
        self.exposed.remove(&key);
    }

    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full> {
        let len = transfer.len;
        assert!(len <= self.profile.max_transfer, "a transfer of {len} bytes is too long");
        if self.queue_is_full(peer) {
            return Err(Full);
        }
        self.spend(|it| u64::from(it.cma_ns) + it.copy_nanos(len));
        self.submit(peer, Work { signalled: true, ..work }, self.load_of(transfer));
        Ok(())
    }

    #[inline]
    fn poll(&mut self) -> Option<Event> {
        assert!(self.polled.is_none(), "a frame must be released before the next poll");
        if self.mailbox.has_news(self.queue) { self.next_event() } else { None }
    }

    fn release(&mut self) {
        let (peer, _) = self.polled.take().expect("only a polled frame is released");
        self.mailbox.lock().ask(Asked::Release { pool: self.queue as u16, peer });
    }

    #[inline]
    fn set_armed(&mut self, _: bool) {}

    fn wake_fds(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn describe(&self) -> String {
        format!("simulated {} on node{}", self.profile.kind, self.placement[self.me.index()])
    }

    fn sabotage(&mut self, peer: Rank) -> bool {
        let link = self.links.get(peer).filter(|_| !self.profile.lossless);
        link.inspect(|link| self.mailbox.lock().ask(Asked::Sabotage(link.end))).is_some()
    }
}

impl Drop for SimFabric {
    fn drop(&mut self) {
        // A write may still be on its way.
        self.mailbox.lock().regions.retain(|key, _| !self.exposed.contains_key(key));
    }
}
