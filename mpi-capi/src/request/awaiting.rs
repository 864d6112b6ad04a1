//! Waiting or testing for all or any of an array of requests, which are left for the caller to end.

use super::{Claim, DONE, Request};
use crate::abi::*;
use crate::error::{Result, fail};
use crate::state::WithEngine;
use mpi_core::{RequestId, Wait};
use mpi_runtime::{Call, FEW_REQUESTS};
use std::cell::Cell;

/// Retained from call to call, so that none allocates.
static IDS: WithEngine<Vec<RequestId>> = WithEngine::new(Vec::new());
static PLACES: WithEngine<Vec<u32>> = WithEngine::new(Vec::new());

/// The place after the one that was last found complete, in a long array.
static NEXT_PLACE: WithEngine<usize> = WithEngine::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    Wait,
    Test,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Any {
    NoneActive,
    AllPending,
    Complete(usize),
}

/// Checks and claims requests that may all be ended, and gives `each` their operations.
#[inline(always)]
pub(super) fn claim_all(
    call: &mut Call,
    handles: &[Cell<RequestHandle>],
    mut each: impl FnMut(RequestId),
) -> Result<Claim> {
    let claim = Claim::new(call);
    let claimed = claim.add_first(call, handles.iter().map(|it| it.get().id()), &mut each);
    for (place, handle) in handles.iter().map(Cell::get).enumerate().skip(claimed) {
        if handle == DONE || handle == MPI_REQUEST_NULL {
            continue;
        }
        let mut is_repeated = false;
        match Request::new(call, handle)? {
            Request::Null => {}
            Request::Engine(id) => {
                is_repeated = !claim.add(call, id)?;
                each(id);
            }
            Request::Special(special) => {
                for id in special.parts() {
                    // The second time, a persistent request is merely inactive.
                    is_repeated |=
                        !claim.add(call, id)? && !special.is_persistent() && special.owns_parts();
                }
                // If the program knows that it is complete, no schedule may say otherwise.
                if !special.is_completed_by_program(call) {
                    special.parts().for_each(&mut each);
                }
            }
        }
        if is_repeated {
            return fail!(Request, "request {place} of the array is the same as an earlier one");
        }
    }
    Ok(claim)
}

#[inline(always)]
fn with_spare<T, R>(
    spare: &'static WithEngine<Vec<T>>,
    call: &mut Call,
    work: impl FnOnce(&mut Call, &mut Vec<T>) -> R,
) -> R {
    let mut list = std::mem::take(spare.get(call));
    let outcome = work(call, &mut list);
    list.clear();
    *spare.get(call) = list;
    outcome
}

impl Completion {
    /// Returns whether none of the requests is pending.
    #[inline(always)]
    pub fn for_all(self, call: &mut Call, handles: &[Cell<RequestHandle>]) -> Result<bool> {
        with_spare(&IDS, call, |call, ids| {
            let claim = claim_all(call, handles, |id| ids.push(id))?;
            let waits = self == Self::Wait;
            if ids.is_empty() {
                // A send that was complete at once here need not be in a replay, so it counts.
                if !waits && call.has_audience() {
                    call.note_test(true);
                }
                return Ok(true);
            }
            Ok(self.under(claim, call, |call| call.wait_or_test(Wait::All(ids), waits)))
        })
    }

    /// The same for one, whose operation needs no list if it is the engine's own.
    #[inline(always)]
    pub(super) fn for_one(self, call: &mut Call, handle: &Cell<RequestHandle>) -> Result<bool> {
        let id = handle.get().id().filter(|&id| id != RequestId::DONE && call.p2p.is_request(id));
        let Some(id) = id else {
            let is_done = self == Self::Wait && handle.get() == DONE;
            return Ok(is_done
                || fabric_trait::hint::out_of_line(|| {
                    self.for_all(call, std::slice::from_ref(handle))
                })?);
        };
        let claim = Claim::new(call);
        claim.add(call, id)?;
        Ok(match self {
            Self::Wait => {
                call.p2p.is_complete(id)
                    || claim.hold(call, |call| call.wait_or_test(Wait::All(&[id]), true))
            }
            Self::Test => call.test(Wait::All(&[id])),
        })
    }

    pub(super) fn for_any(self, call: &mut Call, handles: &[Cell<RequestHandle>]) -> Result<Any> {
        // It goes round again only when one part of an exchange or a flush has ended.
        loop {
            let found = with_spare(&IDS, call, |call, ids| {
                with_spare(&PLACES, call, |call, places| {
                    self.for_a_part(call, handles, ids, places)
                })
            })?;
            match found {
                Any::Complete(at) if Request::new(call, handles[at].get())?.is_pending(call) => {}
                _ => return Ok(found),
            }
        }
    }

    /// It stops at the first that is complete, and in a long array goes on from where the last call
    /// stopped. So a loop of calls passes over the array once for all that have completed.
    fn for_a_part(
        self,
        call: &mut Call,
        handles: &[Cell<RequestHandle>],
        ids: &mut Vec<RequestId>,
        places: &mut Vec<u32>,
    ) -> Result<Any> {
        let resumes = handles.len() > FEW_REQUESTS && !call.p2p.is_observed();
        let first = match resumes {
            true => *NEXT_PLACE.get(call) % handles.len(),
            false => handles.iter().take_while(|it| it.get() == MPI_REQUEST_NULL).count(),
        };
        let found_at = |call: &mut Call, place| {
            if resumes {
                *NEXT_PLACE.get(call) = place + 1;
            }
            Ok(Any::Complete(place))
        };
        let claim = Claim::new(call);
        for place in (first..handles.len()).chain(0..first) {
            let handle = handles[place].get();
            if handle == MPI_REQUEST_NULL {
                continue;
            }
            let Some(id) = Request::new(call, handle)?.awaited(call) else { continue };
            claim.add(call, id)?;
            let is_found = !call.p2p.is_observed() && call.p2p.is_complete(id);
            if is_found && self == Self::Wait {
                return found_at(call, place);
            }
            if is_found {
                ids.clear();
                places.clear();
            }
            ids.push(id);
            places.push(place as u32);
            if is_found {
                break;
            }
        }
        if ids.is_empty() {
            return Ok(Any::NoneActive);
        }
        let found = self.under(claim, call, |call| call.find_complete(ids, self == Self::Wait));
        found.map_or(Ok(Any::AllPending), |at| found_at(call, places[at] as usize))
    }

    /// A test that lets go of the engine finds nothing, so it needs no hold.
    #[inline(always)]
    pub(super) fn under<T>(
        self,
        claim: Claim,
        call: &mut Call,
        work: impl FnOnce(&mut Call) -> T,
    ) -> T {
        if self == Self::Wait { claim.hold(call, work) } else { work(call) }
    }
}
