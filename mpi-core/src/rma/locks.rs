//! A part's lock. A rank that maps the part takes and frees it by itself. Any other, and one that
//! finds it held, asks the part's own rank, which takes it in their stead.

use super::Rma;
use super::control::Control;
use super::target::ActiveMessage;
use super::window::WindowId;
use super::wire::{self, RmaHeader};
use fabric_trait::Fabric;
use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Exclusive,
    Shared,
    /// `MPI_MODE_NOCHECK`: the program knows that nothing conflicts, so the target is not asked.
    Assumed,
}

/// The next request that can be granted. They take turns, so that none starves. Only
/// `MPI_Win_lock_all` may pass others: it holds some locks while it waits for the rest.
fn grant(waiting: &mut VecDeque<ActiveMessage>, control: &Control) -> Option<ActiveMessage> {
    if control.try_lock(waiting.front()?.header.kind == wire::LOCK_EXCLUSIVE, true) {
        return waiting.pop_front();
    }
    let at = waiting.iter().position(|it| it.header.kind == wire::LOCK_ALL)?;
    control.try_lock(false, true).then(|| waiting.remove(at))?
}

impl<F: Fabric> Rma<'_, F> {
    /// Returns whether it has the lock now. `kind` is what it would otherwise ask for.
    #[inline]
    pub(super) fn lock_here(&mut self, id: WindowId, target: u32, kind: u8) -> bool {
        let (is_exclusive, passes) = (kind == wire::LOCK_EXCLUSIVE, kind == wire::LOCK_ALL);
        let Some(control) = self.window(id).peers[target as usize].control() else { return false };
        self.contend(|| control.try_lock(is_exclusive, passes).then_some(())).is_some()
    }

    /// An unlock must wait for transfers, since the target does not see them.
    #[inline(always)]
    pub(super) fn release_lock(&mut self, id: WindowId, target: u32) {
        let window = self.window(id);
        let peer = &mut window.peers[target as usize];
        match peer.control().filter(|_| peer.is_settled()) {
            Some(control) if control.unlock() == Some(true) => {
                let (to, window) = (window.comm.peer(target), window.infos[target as usize].window);
                let header = RmaHeader { kind: wire::RELEASED, window, ..RmaHeader::default() };
                self.p2p.send_active_message(to, bytemuck::bytes_of(&header));
            }
            Some(_) => {}
            None if peer.direct > 0 => peer.unlocks_due += 1,
            None => self.confirm(id, target, wire::UNLOCK),
        }
    }

    pub(super) fn on_lock(&mut self, message: ActiveMessage) -> Option<()> {
        let window = self.window_of(message)?;
        window.lock_requests.push_back(message);
        window.control().set_queued(true);
        self.grant_locks(message)
    }

    pub(super) fn on_unlock(&mut self, message: ActiveMessage) -> Option<()> {
        self.window_of(message)?.control().unlock()?;
        self.grant_locks(message)
    }

    pub(super) fn grant_locks(&mut self, cause: ActiveMessage) -> Option<()> {
        loop {
            let window = self.window_of(cause)?;
            let control = window.control();
            let Some(granted) = grant(&mut window.lock_requests, control) else { return Some(()) };
            if window.lock_requests.is_empty() {
                control.set_queued(false);
            }
            self.answer_with(granted, Vec::new());
        }
    }
}
