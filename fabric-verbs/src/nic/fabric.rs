//! The [`Fabric`]: an RC queue pair for each connected peer and one UD queue pair for the rest, on
//! one shared receive queue and one completion queue.
//! `start.rs` builds it, `posts.rs` feeds it and `progress.rs` polls it.

use super::alarms::Alarms;
use super::datagram::Datagrams;
use super::device::Device;
use super::library::*;
use super::link::{Link, Room};
use super::memory::Registrations;
use super::owned::Owned;
use super::path::{self, Address, Recipe};
use super::pool::{Pinned, Pool};
use super::posts::Request;
use super::queues::Queues;
use super::system::System;
use crate::budget::{self, Budget, FRAME_SIZE};

use crate::discovery::{Gid, LinkLayer, Port, offered_gids};
use fabric_trait::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;

/// With a work request's own header, this fills two of a ConnectX's 64-byte blocks.
pub const MAX_INLINE: usize = 92;

/// A queue pair's number has 24 bits.
pub const NO_SENDER: (u32, Rank) = (u32::MAX, Rank(0));

/// A rank's links through one port. Its fields are in the order that rule 1 needs.
pub struct Verbs {
    pub(super) links: PeerMap<Link>,
    /// Made when the first such link is opened.
    pub(super) datagrams: Option<Box<Datagrams>>,
    pub(super) peers_by_queue_pair: FxHashMap<u32, Rank>,
    /// The entry of that table that was last looked up, or [`NO_SENDER`].
    pub(super) last_sender: (u32, Rank),
    pub(super) room: Room,
    pub(super) request: Request,
    /// The slot of the frame last polled. The next poll gives it back, off the fast path.
    pub(super) held: Option<u16>,
    /// Events that did not come from the completion queue.
    pub(super) events: VecDeque<Event>,
    /// Links closed since a frame last came, each of which may have taken a slot with it.
    pub(super) unchecked_closes: usize,
    /// The engine was told to close every link, so that the queues can be made anew.
    pub(super) resetting: bool,
    pub(super) profile: Profile,
    pub(super) recipe: Recipe,
    pub(super) budget: Budget,
    pub(super) port: Port,
    pub(super) needs_global_route: bool,
    pub(super) gid_in_use: Option<Gid>,
    pub(super) warnings: Vec<String>,
    pub(super) queues: Queues,
    pub(super) registrations: Registrations,
    /// By their handles, which count down from the last that fits in 32 bits.
    pub(super) exposed: FxHashMap<u64, Pinned>,
    pub(super) pool: Pool,
    pub(super) alarms: Alarms,
    pub(super) domain: Owned<ibv_pd>,
    pub(super) device: Device,
}

// SAFETY: libibverbs' objects and registered memory belong to no thread, and every clone of an `Rc`
// in it moves with it.
unsafe impl Send for Verbs {}

impl Verbs {
    /// What the user should know about this host, though the fabric works.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The port that was chosen, as it was when a link last opened.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The queue pairs that the device has, for all of its users.
    pub fn queue_pairs(&self) -> u32 {
        self.device.limits.max_qp as u32
    }

    /// How often the device was asked to register a user's buffer.
    pub fn registrations_made(&self) -> u64 {
        self.registrations.made
    }

    fn open_link(&mut self, peer: Rank, transport: Transport) -> io::Result<Endpoint> {
        self.port = self.device.ports()?.swap_remove(usize::from(self.port.number) - 1);
        if let Some(defect) = self.port.defect() {
            return Err(io::Error::other(format!("it {defect}")));
        }
        self.renew_queues_if_due()?;
        let open = |this: &mut Self| match transport {
            Transport::Connected => this.open_connection(peer),
            Transport::Datagram => this.open_datagrams(peer),
        };
        let opened = open(self).or_else(|error| {
            // Some NICs count a queue against the lock limit.
            if self.registrations.release_idle() { open(self) } else { Err(error) }
        });
        let address = opened.map_err(|error| blame_lock_limit(self.device.system(), error))?;
        Ok(Endpoint(postcard::to_stdvec(&address).expect("plain data").into()))
    }

    fn open_connection(&mut self, peer: Rank) -> io::Result<Address> {
        let (pair, _) = self.recipe.create(&self.domain, &self.queues)?;
        let address = self.address(peer, pair.qp_num, self.new_secret());
        self.peers_by_queue_pair.insert(address.queue_pair, peer);
        self.links.insert(peer, self.new_link(peer, pair, address.clone()));
        Ok(address)
    }

    pub(super) fn new_link(&self, peer: Rank, pair: Owned<ibv_qp>, address: Address) -> Link {
        Link::new(
            peer,
            pair,
            address,
            self.device.context.ops.post_send.expect("every provider has it"),
        )
    }

    pub(super) fn new_secret(&self) -> u32 {
        self.device.system().random() & 0xff_ffff
    }

    pub(super) fn address(&self, peer: Rank, queue_pair: u32, secret: u32) -> Address {
        let limits = &self.device.limits;
        Address {
            queue_pair,
            secret,
            peers_name: peer.0,
            link_layer: self.port.link_layer,
            lid: self.port.lid,
            gids: offered_gids(&self.port.gids, self.recipe.settings.gid_index),
            needs_global_route: self.needs_global_route,
            mtu: self.port.mtu.min(self.profile.mtu),
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).min(16) as u8,
        }
    }

    fn connect_link(&mut self, peer: Rank, remote: &Endpoint, mtu: u32) -> io::Result<WriteOrder> {
        let theirs = postcard::from_bytes(&remote.0).map_err(io::Error::other)?;
        let Some(link) = self.links.get_mut(peer) else {
            return self.connect_datagrams(peer, &theirs).and(Ok(WriteOrder::Any));
        };
        self.gid_in_use = Some(self.recipe.connect(&link.pair, &link.address, &theirs, mtu)?);
        link.capacity = self.profile.send_queue;
        Ok(if path::writes_in_order(&link.pair) { WriteOrder::Ascending } else { WriteOrder::Any })
    }

    fn memory_error(&self, action: String, error: io::Error) -> FabricError {
        FabricError::new(action, blame_lock_limit(self.device.system(), error))
    }
}

/// Adds the likely cause to a failure to lock memory.
pub fn blame_lock_limit(system: &dyn System, error: io::Error) -> io::Error {
    match (error.raw_os_error(), system.lock_limit()) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => {
            io::Error::other(format!("{error}: {}", budget::limit_advice(limit)))
        }
        _ => error,
    }
}

// SAFETY: by rule 2 the NIC leaves a slot alone until it is posted again, at the next poll.
unsafe impl Fabric for Verbs {
    #[inline]
    fn profile(&self) -> Profile {
        self.profile
    }

    fn reaches(&self, peer: Rank) -> bool {
        !peer.is_of_other_job()
    }

    fn open(&mut self, peer: Rank, transport: Transport) -> Result<Endpoint, FabricError> {
        let opened = self.open_link(peer, transport);
        opened.map_err(|error| FabricError::new(format!("opening a link on {}", self.port), error))
    }

    fn connect(
        &mut self,
        peer: Rank,
        remote: &Endpoint,
        mtu: u32,
    ) -> Result<WriteOrder, FabricError> {
        let connected = self.connect_link(peer, remote, mtu);
        connected.map_err(|error| FabricError::new(format!("connecting {}", self.port), error))
    }

    fn close(&mut self, peer: Rank) {
        self.datagrams.iter_mut().for_each(|it| it.close(peer));
        let Some(link) = self.links.remove(peer) else { return };
        let queue_pair = link.address.queue_pair;
        self.peers_by_queue_pair.remove(&queue_pair);
        self.last_sender = NO_SENDER;
        self.unchecked_closes += usize::from(link.has_received);
        self.held.iter().for_each(|&slot| self.queues.mark_filled(slot));
        // Destroying a queue pair makes mlx5 delete its completions, and their slots with them.
        let _ = path::halt(&link.pair);
        self.queues.drain();
        link.destroy(&mut self.room);
        self.queues.forget(queue_pair, &self.pool);
        self.events.retain(|event| !matches!(event, Event::Broken { peer: of, .. } if *of == peer));
        self.reset_if_slots_run_out();
    }

    #[inline(always)]
    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full> {
        match frame {
            Outgoing { head: [], payload, place } if payload.len() <= self.profile.inline_size => {
                self.post_inline(peer, payload, place, work)
            }
            _ => fabric_trait::hint::out_of_line(move || self.post_copy(peer, frame, work)),
        }
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError> {
        // A window lasts, and whatever shares its pages would be missing from every child meanwhile.
        // SAFETY: it has no precondition.
        let page = || unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        if access == Access::Window
            && !(start.addr() | len).is_multiple_of(page())
            && !super::start::make_fork_safe(self.device.system())
        {
            return Err(FabricError::new(
                "registering a window",
                "this kernel would keep its pages from a child",
            ));
        }
        // SAFETY: the caller's promise.
        let region = unsafe { self.registrations.acquire(&self.domain, start, len, access) };
        region.map_err(|error| self.memory_error(format!("registering {len} bytes"), error))
    }

    fn expose(&mut self, len: usize) -> Result<Exposed, FabricError> {
        // Without relaxed ordering, under which no NIC promises to place a write in order.
        let pinned = Pinned::new(&self.domain, len, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE);
        let pinned =
            pinned.map_err(|error| self.memory_error(format!("exposing {len} bytes"), error))?;
        let handle = (0..u64::from(u32::MAX)).rfind(|it| !self.exposed.contains_key(it));
        let exposed = pinned.as_exposed(handle.expect("no NIC has so many keys"));
        self.exposed.insert(exposed.region.handle, pinned);
        Ok(exposed)
    }

    fn deregister(&mut self, handle: u64) {
        if self.exposed.remove(&handle).is_none() {
            self.registrations.release(handle);
        }
    }

    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full> {
        // SAFETY: the caller's promise.
        unsafe { self.post_transfer(peer, transfer, work.id) }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        self.next_event()
    }

    #[inline]
    fn release(&mut self) {}

    fn set_armed(&mut self, is_armed: bool) {
        if is_armed {
            self.registrations.drop_unmapped();
            self.hear_alarms();
            self.queues.arm();
        }
    }

    fn wake_fds(&self) -> Vec<RawFd> {
        self.alarms.fd().into_iter().collect()
    }

    fn describe(&self) -> String {
        let mut words = format!("{}, MTU {}", self.port, self.profile.mtu);
        if self.port.link_layer == LinkLayer::InfiniBand {
            words += &format!(", LID {}", self.port.lid);
        }
        let best = offered_gids(&self.port.gids, self.recipe.settings.gid_index).first().copied();
        if let Some(gid) = self.gid_in_use.or(best) {
            words += &format!(", {gid}");
        }
        let (system, Port { device, number, .. }) = (self.device.system(), &self.port);
        let path = |name: &str| format!("class/infiniband/{device}/ports/{number}/{name}");
        let counters =
            crate::counters::trouble(|it| system.list(&path(it)), |it| system.read(&path(it)));
        let counters: Vec<_> =
            counters.iter().map(|(name, count)| format!("{name} {count}")).collect();
        match counters.is_empty() {
            true => words + "; no errors or congestion counted",
            false => words + "; counters: " + &counters.join(", "),
        }
    }

    fn sabotage(&mut self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| path::halt(&link.pair).is_ok())
    }
}

const _: () = assert!(FRAME_SIZE.is_multiple_of(64), "slots start on cache lines");
