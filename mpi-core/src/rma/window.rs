//! A window's state, and its memory.

use super::Rma;
use super::attachments::Attachments;
use super::control::Control;
use super::locks::Lock;
use super::target::{ActiveMessage, Inbound};
use crate::collective::{CollectiveCall, CollectiveKind, Team, allgather_on};
use crate::communicator::{Communicator, PersistentTag};
use crate::datatype::Buffer;
use crate::error::{Error, ErrorClass, Result, bail};
use crate::group::Group;
use crate::p2p::{Registration, RequestId};
use fabric_trait::{Access, Fabric, FabricKind, Rank};
use rustc_hash::{FxHashMap, FxHashSet};

use std::collections::VecDeque;
use std::sync::Arc;

/// Names a window until it is closed. Calls panic on any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowId(pub(super) u32);

/// One rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Exposed {
    /// Null for a part that is not mapped here.
    pub base: *mut u8,
    pub size: usize,
    /// The bytes in one step of a displacement.
    pub unit: usize,
}

/// What the ranks of a window tell each other.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct WindowInfo {
    pub size: usize,
    pub unit: usize,
    pub window: u32,
    /// Where RDMA finds the rank's part, unless `fabric` is 0.
    pub fabric: u32,
    pub address: u64,
    pub key: u64,
}

/// What this rank is doing to one target.
#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub base: *mut u8,
    /// Null for a part that is not mapped here.
    control: *const Control,
    pub lock: Option<Lock>,
    /// Operations that still use memory here.
    pub unfinished: u32,
    /// Operations have gone that no answer will confirm.
    pub is_unconfirmed: bool,
    /// Those of the unfinished that go by RDMA, and the unlocks that wait for them.
    pub direct: u32,
    pub unlocks_due: u32,
    /// Under `MPI_Win_lock_all`, its lock has been granted.
    pub has_shared_lock: bool,
}

impl Peer {
    /// It may be used until the window is closed.
    #[inline(always)]
    pub fn control<'a>(&self) -> Option<&'a Control> {
        // SAFETY: it is the window's own, or lies in memory that is mapped until the window is closed.
        unsafe { self.control.as_ref() }
    }

    /// Whether every operation that went to it as a message has taken effect.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        self.unfinished == 0 && !self.is_unconfirmed
    }
}

pub(super) struct Window {
    pub comm: Arc<Communicator>,
    pub infos: Vec<WindowInfo>,
    pub peers: Vec<Peer>,
    /// Set for a dynamic window.
    pub attached: Option<Attachments>,

    pub is_fenced: bool,
    pub locks_held: u32,
    pub all_locked: Option<Lock>,
    /// The targets whose locks that has asked for. Two threads may each have asked one.
    pub shared_locks: Vec<u32>,
    /// What its parts are registered with, if they are.
    pub rdma: FabricKind,
    registration: Option<Registration>,
    pub started: Option<Group>,
    /// Completes when the origins that were posted to have.
    pub posted: Option<RequestId>,

    ticket: i32,

    /// The operations since [`Rma::prepare_access`] last made room.
    pub recent_operations: u32,
    pub unfinished: u32,
    /// Holds every target that is unconfirmed, and maybe some that no longer are.
    pub unconfirmed: FxHashSet<u32>,
    /// Requests that wait for the operations to one target, or to all.
    pub settling: Vec<(RequestId, Option<u32>)>,
    /// What a target has refused, for the next synchronisation to return.
    pub error: Option<Box<Error>>,

    /// This rank's, unless others map its part.
    _control: Arc<Control>,
    pub lock_requests: VecDeque<ActiveMessage>,
    /// The origins that have operations under way here.
    pub inbound: FxHashMap<Rank, Inbound>,
    /// Those that have not yet been told of an operation that was out of range.
    pub refused: FxHashSet<Rank>,
}

impl Window {
    pub fn control<'a>(&self) -> &'a Control {
        self.peers[self.comm.rank() as usize].control().expect("a rank reaches its own part")
    }

    pub fn next_ticket(&mut self) -> i32 {
        self.ticket = (self.ticket + 1) & (PersistentTag::MARK - 1);
        self.ticket
    }

    #[inline]
    pub fn check_rank(&self, rank: u32) -> Result<()> {
        if rank >= self.comm.size() {
            bail!(Rank, "rank {} is not among the window's {}", rank as i32, self.comm.size());
        }
        Ok(())
    }

    /// Whether `rank` exposes the bytes of `span` from `offset`, as far as is known here.
    #[inline]
    pub fn holds(&self, rank: u32, offset: i64, (start, end): (isize, isize)) -> bool {
        let from_offset = |at: isize| usize::try_from(offset.checked_add(at as i64)?).ok();
        let (Some(start), Some(end)) = (from_offset(start), from_offset(end)) else { return false };
        match &self.attached {
            None => end <= self.infos[rank as usize].size,
            Some(_) if rank != self.comm.rank() => true,
            // A datatype may reach from one region to another, so only its ends are checked.
            Some(attached) => attached.holds(start) && attached.holds(end - 1),
        }
    }
}

impl<F: Fabric> Rma<'_, F> {
    /// Makes a window, which may be used once the request completes. `None` makes a dynamic one.
    /// `comm` must be an intra-communicator that is used for nothing else.
    ///
    /// # Safety
    /// The memory must be valid for reads and writes, from any thread, until the window is closed.
    pub unsafe fn open_window(
        &mut self,
        comm: Arc<Communicator>,
        memory: Option<Exposed>,
    ) -> (WindowId, RequestId) {
        let Exposed { base, size, unit } =
            memory.unwrap_or(Exposed { base: std::ptr::null_mut(), size: 0, unit: 1 });
        let (id, me, ranks) =
            (self.state.all.vacant_key(), comm.rank() as usize, comm.size() as usize);
        let peer = Peer {
            base: std::ptr::null_mut(),
            control: std::ptr::null(),
            lock: None,
            unfinished: 0,
            is_unconfirmed: false,
            direct: 0,
            unlocks_due: 0,
            has_shared_lock: false,
        };
        let is_far =
            |process| self.peers.host_of(process) != self.peers.host_of(comm.peer(me as u32));
        let spans_hosts = comm.group().members().any(is_far);
        let rdma = if spans_hosts { FabricKind::Verbs } else { FabricKind::Shm };
        // A target that runs answers sooner than CMA does.
        let is_reached = size > 0 && (spans_hosts || self.peers.is_oversubscribed());
        // SAFETY: the caller's promise.
        let register = || unsafe { self.p2p.register(rdma, (base, size), Access::Window) };
        let registration = is_reached.then(register).flatten();
        let (fabric, remote) = Registration::offer(registration.as_ref());
        let (mut infos, mut peers) = (vec![WindowInfo::default(); ranks], vec![peer; ranks]);
        (infos[me], peers[me].base) = (
            WindowInfo {
                size,
                unit,
                window: id as u32,
                fabric,
                address: remote.address,
                key: remote.key,
            },
            base,
        );
        let control = Arc::new(Control::default());
        peers[me].control = Arc::as_ptr(&control);
        // SAFETY: the `infos` stay where they are, and only this rank's own is read meanwhile.
        let all = unsafe { Buffer::contiguous(infos.as_mut_ptr().cast(), size_of_val(&infos[..])) };
        self.state.all.insert(Window {
            comm: comm.clone(),
            infos,
            peers,
            attached: memory.is_none().then(Attachments::default),
            is_fenced: false,
            locks_held: 0,
            all_locked: None,
            shared_locks: Vec::new(),
            rdma,
            registration,
            started: None,
            posted: None,
            ticket: 0,

            recent_operations: 0,
            unfinished: 0,
            unconfirmed: FxHashSet::default(),
            settling: Vec::new(),
            error: None,
            _control: control,
            lock_requests: VecDeque::new(),
            inbound: FxHashMap::default(),
            refused: FxHashSet::default(),
        });
        let mut call = CollectiveCall::next(&comm, CollectiveKind::CreateWindow);
        call.signature.details = memory.is_none().into();
        let team = Team::new(comm.group(), comm.rank());
        let request = self
            .collectives()
            .launch(call, |plan, peers| allgather_on(plan, team, peers, None, &all));
        (WindowId(id as u32), request)
    }

    /// Says where a rank's part is mapped here, so that accesses need no help from that rank. Each
    /// rank that maps it must do so before the window is first used, and so must its own.
    ///
    /// # Safety
    /// As for [`Rma::open_window`], for both. `control` must have been zeros, and be used for nothing
    /// else.
    pub unsafe fn map_window(
        &mut self,
        id: WindowId,
        rank: u32,
        base: *mut u8,
        control: *const Control,
    ) {
        let peer = &mut self.window(id).peers[rank as usize];
        (peer.base, peer.control) = (base, control);
    }

    pub fn exposed(&mut self, id: WindowId, rank: u32) -> Result<Exposed> {
        let window = self.window(id);
        window.check_rank(rank)?;
        let WindowInfo { size, unit, .. } = window.infos[rank as usize];
        Ok(Exposed { base: window.peers[rank as usize].base, size, unit })
    }

    /// # Safety
    /// The memory must be valid for reads and writes, from any thread, until it is detached.
    pub unsafe fn attach_memory(&mut self, id: WindowId, base: *mut u8, size: usize) -> Result<()> {
        self.attachments(id)?.attach(base.expose_provenance(), size)
    }

    pub fn detach_memory(&mut self, id: WindowId, base: *const u8) -> Result<()> {
        self.attachments(id)?.detach(base.addr())
    }

    /// No peer reaches its memory from here on, so that may be freed before the window is closed.
    pub fn withdraw_window(&mut self, id: WindowId) {
        let registration = self.window(id).registration.take();
        self.p2p.deregister(registration);
    }

    /// Forgets the window, once the request from [`Rma::start_closing`] is complete.
    pub fn close_window(&mut self, id: WindowId) {
        let window = self.state.all.remove(id.0 as usize);
        self.p2p.deregister(window.registration);
        if self.state.all.is_empty() {
            self.free_bounce();
        }
        self.state.spare = Vec::new();
    }

    #[inline]
    pub(super) fn window(&mut self, id: WindowId) -> &mut Window {
        &mut self.state.all[id.0 as usize]
    }

    fn attachments(&mut self, id: WindowId) -> Result<&mut Attachments> {
        let fixed = || Error::new(ErrorClass::RmaFlavor, "the window is not dynamic");
        self.window(id).attached.as_mut().ok_or_else(fixed)
    }
}
