//! Synchronisation: fences, post-start epochs, locks and flushes (MPI 4.1, section 12.5).
//!
//! Each call that opens an epoch waits until it is open, so an access never has to be held back.
//! Only `MPI_Win_lock_all` leaves the locks of other hosts' ranks to the first access of each.

use super::Rma;
use super::locks::Lock;
use super::window::{Window, WindowId};
use super::wire::{self, RmaHeader, Way};
use crate::collective::{
    CollectiveCall, CollectiveKind as Kind, CollectiveSignature, Collectives, NoSpin, Plan, Step,
    barrier_on,
};
use crate::datatype::Buffer;
use crate::error::{Error, ErrorClass, Result, bail};
use crate::group::Group;
use crate::p2p::{Composite, Outbound, Owner, RequestId, SendMode, SpinBudget, Status};
use fabric_trait::Fabric;

use std::sync::atomic::{Ordering, fence};

/// An operation takes memory until it has left, or has been answered.
const MOST_OPERATIONS: u32 = 1 << 14;

#[inline]
fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorClass::RmaSync, otherwise)) }
}

impl Window {
    #[inline(always)]
    pub fn is_open(&self, target: u32) -> bool {
        match &self.started {
            Some(group) => group.contains(self.comm.peer(target)),
            None if self.is_passive() => self.is_locked(target),
            None => self.is_fenced,
        }
    }

    #[inline]
    pub fn check_epoch(&self, target: u32) -> Result<()> {
        if !self.is_open(target) {
            bail!(RmaSync, "no fence, start or lock has opened an epoch for rank {target}");
        }
        Ok(())
    }

    #[inline(always)]
    fn is_passive(&self) -> bool {
        self.all_locked.is_some() || self.locks_held > 0
    }

    #[inline(always)]
    pub fn is_locked(&self, target: u32) -> bool {
        self.all_locked.is_some() || self.peers[target as usize].lock.is_some()
    }

    fn require_no_access(&self) -> Result<()> {
        require(!self.is_passive(), "the window is locked by this rank")?;
        require(self.started.is_none(), "MPI_Win_start has had no MPI_Win_complete")
    }

    fn require_no_exposure(&self) -> Result<()> {
        require(self.posted.is_none(), "MPI_Win_post has had no MPI_Win_wait")
    }

    fn require_members(&self, group: &Group) -> Result<()> {
        if !group.members().all(|process| self.comm.group().contains(process)) {
            bail!(Group, "the group holds a process that the window lacks");
        }
        Ok(())
    }

    fn is_settled(&self, target: Option<u32>) -> bool {
        target.map_or(self.unfinished, |target| self.peers[target as usize].unfinished) == 0
    }
}

impl<F: Fabric> Rma<'_, F> {
    /// `opens` is false for `MPI_MODE_NOSUCCEED`.
    pub fn fence(
        &mut self,
        id: WindowId,
        opens: bool,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        let request = self.meet_all(id, Kind::Fence, spin)?;
        self.window(id).is_fenced = opens;
        Ok(request)
    }

    /// Completes once no rank uses the window any more. Then call [`Rma::close_window`].
    pub fn start_closing(&mut self, id: WindowId) -> Result<RequestId> {
        self.meet_all(id, Kind::FreeWindow, &mut NoSpin)
    }

    pub fn post(&mut self, id: WindowId, origins: &Group) -> Result<()> {
        let me = self.p2p.config().rank;
        let window = self.window(id);
        window.require_no_exposure().and(window.require_members(origins))?;
        let envelope = Way::Back.envelope(window.comm.context(), me, wire::POSTED);
        for to in origins.members() {
            let outbound = Outbound { to, envelope, signature: 0 };
            self.p2p.start_send(outbound, &Buffer::empty(), SendMode::Standard, Owner::Detached);
        }
        let request = self.synchronise(id, Kind::WindowWait, None, wire::COMPLETED, |plan| {
            origins.members().for_each(|origin| plan.receive(origin, &Buffer::empty()))
        });
        self.window(id).posted = Some(request);
        Ok(())
    }

    /// The request that completes when every origin of the last post has.
    pub fn exposure(&mut self, id: WindowId) -> Result<RequestId> {
        let missing = || Error::new(ErrorClass::RmaSync, "there is no MPI_Win_post to wait for");
        self.window(id).posted.ok_or_else(missing)
    }

    /// Ends the exposure epoch, whose request the caller has taken.
    pub fn end_exposure(&mut self, id: WindowId) {
        self.window(id).posted = None;
    }

    pub fn start_epoch(
        &mut self,
        id: WindowId,
        targets: &Group,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        let window = self.window(id);
        window.require_no_access().and(window.require_members(targets))?;
        (window.started, window.is_fenced) = (Some(targets.clone()), false);
        let call = self.call_on(id, Kind::WindowStart, None, wire::POSTED);
        Ok(self.collectives().launch_spinning(call, spin, |plan, _| {
            targets.members().for_each(|target| plan.receive(target, &Buffer::empty()))
        }))
    }

    pub fn complete_epoch(&mut self, id: WindowId) -> Result<RequestId> {
        let missing = || Error::new(ErrorClass::RmaSync, "there is no MPI_Win_start to complete");
        let targets = self.window(id).started.take().ok_or_else(missing)?;
        self.confirm_all(id);
        let settled = self.until_settled(id, None);
        Ok(self.synchronise(id, Kind::WindowComplete, None, wire::COMPLETED, |plan| {
            settled.into_iter().for_each(|step| plan.push(step));
            targets.members().for_each(|target| plan.send(target, &Buffer::empty()))
        }))
    }

    #[inline]
    pub fn lock(&mut self, id: WindowId, target: u32, lock: Lock) -> Result<RequestId> {
        let window = self.window(id);
        window.check_rank(target)?;
        require(window.started.is_none(), "MPI_Win_start has had no MPI_Win_complete")?;
        require(!window.is_locked(target), "this rank has locked that target already")?;
        window.peers[target as usize].lock = Some(lock);
        window.locks_held += 1;
        window.is_fenced = false;
        let kind = if lock == Lock::Exclusive { wire::LOCK_EXCLUSIVE } else { wire::LOCK_SHARED };
        if lock == Lock::Assumed || self.lock_here(id, target, kind) {
            return Ok(RequestId::DONE);
        }
        Ok(self.acquire(id, kind, &[target], Some(target)))
    }

    /// `is_assumed` is `MPI_MODE_NOCHECK`.
    pub fn lock_all(&mut self, id: WindowId, is_assumed: bool) -> Result<RequestId> {
        let window = self.window(id);
        window.require_no_access()?;
        window.all_locked = Some(if is_assumed { Lock::Assumed } else { Lock::Shared });
        window.is_fenced = false;
        if is_assumed {
            return Ok(RequestId::DONE);
        }
        // The program may load and store what is mapped here, with no call.
        let (comm, here) = (window.comm.clone(), self.peers.host_of(self.p2p.config().rank));
        let mut near: Vec<_> =
            (0..comm.size()).filter(|&it| self.peers.host_of(comm.peer(it)) == here).collect();
        let window = self.window(id);
        near.iter().for_each(|&target| window.peers[target as usize].has_shared_lock = true);
        window.shared_locks.extend(&near);
        near.retain(|&target| !self.lock_here(id, target, wire::LOCK_ALL));
        Ok(self.acquire(id, wire::LOCK_ALL, &near, None))
    }

    #[inline]
    pub fn unlock(&mut self, id: WindowId, target: u32) -> Result<RequestId> {
        let window = self.window(id);
        window.check_rank(target)?;
        let lock = window.peers[target as usize].lock.take();
        require(lock.is_some(), "this rank has not locked that target with MPI_Win_lock")?;
        window.locks_held -= 1;
        if lock == Some(Lock::Assumed) {
            self.confirm_one(id, target);
        } else {
            self.release_lock(id, target);
        }
        self.settle(id, Some(target))
    }

    pub fn unlock_all(&mut self, id: WindowId) -> Result<RequestId> {
        let window = self.window(id);
        let lock = window.all_locked.take();
        require(lock.is_some(), "there is no MPI_Win_lock_all to end")?;
        for target in std::mem::take(&mut window.shared_locks) {
            self.window(id).peers[target as usize].has_shared_lock = false;
            self.release_lock(id, target);
        }
        self.confirm_all(id);
        self.settle(id, None)
    }

    /// Completes the accesses to one target or all: here, and unless `is_local` there too.
    #[inline(always)]
    pub fn flush_window(
        &mut self,
        id: WindowId,
        target: Option<u32>,
        is_local: bool,
    ) -> Result<RequestId> {
        let window = self.window(id);
        target.map_or(Ok(()), |target| window.check_rank(target))?;
        let is_locked = target.map_or(window.is_passive(), |target| window.is_locked(target));
        require(is_locked, "a flush needs a lock on its target")?;
        match target {
            _ if is_local => {}
            Some(target) => self.confirm_one(id, target),
            None => self.confirm_all(id),
        }
        self.settle(id, target)
    }

    /// What to wait for before an access to `target`: its lock, and room, so that a long epoch takes
    /// bounded memory.
    #[inline(always)]
    pub fn prepare_access(&mut self, id: WindowId, target: u32) -> Result<RequestId> {
        let window = self.window(id);
        let lacks_lock = window.all_locked == Some(Lock::Shared)
            && window.peers.get(target as usize).is_some_and(|peer| !peer.has_shared_lock);
        if lacks_lock || window.recent_operations >= MOST_OPERATIONS {
            return self.lock_or_make_room(id, target, lacks_lock);
        }
        Ok(RequestId::DONE)
    }

    #[inline(never)]
    fn lock_or_make_room(
        &mut self,
        id: WindowId,
        target: u32,
        lacks_lock: bool,
    ) -> Result<RequestId> {
        let window = self.window(id);
        if lacks_lock {
            window.shared_locks.push(target);
            return Ok(self.acquire(id, wire::LOCK_ALL, &[target], Some(target)));
        }
        window.recent_operations = 0;
        self.confirm_all(id);
        self.settle(id, None)
    }

    fn meet_all(
        &mut self,
        id: WindowId,
        kind: Kind,
        spin: &mut impl SpinBudget,
    ) -> Result<RequestId> {
        let window = self.window(id);
        window.require_no_access().and(window.require_no_exposure())?;
        self.confirm_all(id);
        let settled = self.until_settled(id, None);
        let comm = &self.state.all[id.0 as usize].comm;
        let mut collectives = Collectives::new(self.collectives, self.p2p, self.peers);
        Ok(collectives.launch_spinning(CollectiveCall::next(comm, kind), spin, |plan, peers| {
            settled.into_iter().for_each(|step| plan.push(step));
            barrier_on(plan, comm, peers);
        }))
    }

    /// `only` is the target, unless this is `MPI_Win_lock_all` itself.
    #[inline(never)]
    fn acquire(&mut self, id: WindowId, kind: u8, targets: &[u32], only: Option<u32>) -> RequestId {
        let window = self.window(id);
        let (ticket, comm) = (window.next_ticket(), window.comm.clone());
        for &target in targets {
            let window = self.window(id).infos[target as usize].window;
            let header = RmaHeader { kind, window, ticket, ..RmaHeader::default() };
            self.p2p.send_active_message(comm.peer(target), bytemuck::bytes_of(&header));
        }
        let kind = if only.is_some() { Kind::WindowLock } else { Kind::WindowLockAll };
        self.synchronise(id, kind, only, ticket, |plan| {
            targets.iter().for_each(|&target| plan.receive(comm.peer(target), &Buffer::empty()))
        })
    }

    #[inline]
    fn confirm_one(&mut self, id: WindowId, target: u32) {
        if self.window(id).peers[target as usize].is_unconfirmed {
            self.confirm(id, target, wire::FLUSH);
        }
    }

    #[inline]
    fn confirm_all(&mut self, id: WindowId) {
        if self.window(id).unconfirmed.is_empty() {
            return;
        }
        for target in std::mem::take(&mut self.window(id).unconfirmed) {
            self.confirm_one(id, target);
        }
    }

    /// Completes once no operation to `target`, or to anyone, uses memory here.
    #[inline(always)]
    fn settle(&mut self, id: WindowId, target: Option<u32>) -> Result<RequestId> {
        // Copies into mapped memory are complete once other processors can see them.
        fence(Ordering::SeqCst);
        let window = self.window(id);
        if window.is_settled(target) && window.error.is_none() {
            return Ok(RequestId::DONE);
        }
        self.settle_slowly(id, target)
    }

    #[inline(never)]
    fn settle_slowly(&mut self, id: WindowId, target: Option<u32>) -> Result<RequestId> {
        let window = self.window(id);
        if window.is_settled(target) {
            return window.error.take().map_or(Ok(RequestId::DONE), |error| Err(*error));
        }
        let step = self.until_settled(id, target);
        Ok(self.synchronise(id, Kind::WindowFlush, target, 0, |plan| {
            step.into_iter().for_each(|step| plan.push(step))
        }))
    }

    /// A step that waits until no operation on `target`, or on any, uses memory here, if one does.
    fn until_settled(&mut self, id: WindowId, target: Option<u32>) -> Option<Step> {
        let window = self.window(id);
        if window.is_settled(target) && window.error.is_none() {
            return None;
        }
        let request = self.p2p.start_composite(Composite::Access);
        self.window(id).settling.push((request, target));
        self.wake_settled(id);
        Some(Step::Await(request))
    }

    pub(super) fn wake_settled(&mut self, id: WindowId) {
        loop {
            let window = self.window(id);
            let Some(at) =
                window.settling.iter().position(|&(_, target)| window.is_settled(target))
            else {
                return;
            };
            let ((request, _), error) = (window.settling.swap_remove(at), window.error.take());
            self.p2p.complete(request, Status { error, ..Status::default() });
        }
    }

    fn synchronise(
        &mut self,
        id: WindowId,
        kind: Kind,
        target: Option<u32>,
        tag: i32,
        write: impl FnOnce(&mut Plan),
    ) -> RequestId {
        let call = self.call_on(id, kind, target, tag);
        self.collectives().launch(call, |plan, _| write(plan))
    }

    fn call_on(
        &mut self,
        id: WindowId,
        kind: Kind,
        target: Option<u32>,
        tag: i32,
    ) -> CollectiveCall {
        let context = Way::Back.context(self.window(id).comm.context());
        let signature = CollectiveSignature { root: target, ..CollectiveSignature::on(kind) };
        CollectiveCall::new(context, tag, signature)
    }
}
