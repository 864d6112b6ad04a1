//! The calls made last. A rank that has gone on can so still say what it called, and tell a message
//! that it has left behind.

use super::Collectives;
use super::call::{CollectiveCall, CollectiveSignature, is_nonblocking};
use super::run::CollectiveState;
use crate::communicator::{Context, PersistentTag};
use crate::p2p::{Arrival, Finding, P2p};
use fabric_trait::Fabric;

const RECENT: usize = 16;
/// The most unmatched messages that are looked through after a few collectives.
const FEW_MESSAGES: usize = 4;

/// Whether one collective's number is a little short of another's. The numbers wrap.
pub(crate) fn comes_before(one: u32, other: u32) -> bool {
    let distance = other.wrapping_sub(one) & (PersistentTag::MARK.cast_unsigned() - 1);
    (1..1 << 20).contains(&distance)
}

/// Whether a tag counts the calls on its communicator. Others are the program's own, or are used
/// again at each start.
pub(crate) fn is_numbered(context: Context, tag: i32) -> bool {
    context == context.point_to_point().for_collectives() && tag & PersistentTag::MARK == 0
}

pub(super) struct RecentCalls {
    calls: [CollectiveCall; RECENT],
    /// Noted only under an observer.
    sites: [u64; RECENT],
    made: usize,
}

impl Default for RecentCalls {
    fn default() -> Self {
        Self { calls: [CollectiveCall::BLANK; RECENT], sites: [0; RECENT], made: 0 }
    }
}

impl RecentCalls {
    #[inline(always)]
    pub fn latest(&self) -> &CollectiveCall {
        &self.calls[self.made.wrapping_sub(1) % RECENT]
    }
}

impl<F: Fabric> Collectives<'_, F> {
    /// Notes a call that is about to begin, and returns it with the name that the program used.
    #[inline]
    pub(super) fn record(&mut self, call: CollectiveCall) -> CollectiveCall {
        let (CollectiveCall { context, tag, mut signature, .. }, called_as) =
            (call, self.p2p.journal().call);
        if !signature.kind.is_collective() {
            return CollectiveCall { called_as, ..call };
        }
        signature.is_nonblocking = is_nonblocking(called_as);
        self.record_collective(context, tag, signature)
    }

    #[inline(always)]
    pub(super) fn record_collective(
        &mut self,
        context: Context,
        tag: i32,
        signature: CollectiveSignature,
    ) -> CollectiveCall {
        let call = CollectiveCall { context, tag, signature, called_as: self.p2p.journal().call };
        let recent = &mut self.state.recent;
        let slot = recent.made % RECENT;
        (recent.calls[slot], recent.made) = (call, recent.made + 1);
        if self.p2p.is_observed() {
            recent.sites[slot] = self.p2p.journal().call_site();
        }
        // Often enough that the call which a stray message belongs to is still known.
        if slot.is_multiple_of(RECENT / 2) && self.p2p.unmatched_count() > 0 {
            self.check_for_late_parts();
        }
        call
    }

    #[cold]
    fn check_for_late_parts(&mut self) {
        if let Some(arrival) = self.state.late_part(self.p2p, FEW_MESSAGES) {
            self.p2p.find(Finding::Mismatch { arrival, room: None, receive: None });
        }
    }
}

impl CollectiveState {
    #[inline(always)]
    pub(super) fn latest_call(&self) -> &CollectiveCall {
        self.recent.latest()
    }

    pub fn calls_made(&self) -> u64 {
        self.recent.made as u64
    }

    /// Oldest first, each with its site.
    pub fn recent_calls(&self) -> impl Iterator<Item = (CollectiveCall, u64)> {
        let RecentCalls { calls, sites, made } = &*self.recent;
        (made.saturating_sub(RECENT)..*made).map(|at| (calls[at % RECENT], sites[at % RECENT]))
    }

    /// A message of a collective that this rank has left behind, unless there are more than `most`
    /// to look through.
    pub fn late_part<F: Fabric>(&self, p2p: &P2p<F>, most: usize) -> Option<Arrival> {
        if !(1..=most).contains(&p2p.unmatched_count()) || !self.is_idle() {
            return None;
        }
        p2p.unmatched().find(|Arrival { envelope: part, .. }| {
            is_numbered(part.context, part.tag)
                && self.recent_calls().any(|(own, _)| {
                    own.context == part.context
                        && is_numbered(own.context, own.tag)
                        && comes_before(part.tag.cast_unsigned(), own.tag.cast_unsigned())
                })
        })
    }
}
