//! Calls that return any or some of their requests, under a schedule or a recorder.

use super::awaiting::{Any, claim_all};
use super::{Completion, Request};
use crate::abi::*;
use crate::error::Result;
use mpi_core::{Answer, Wait};
use mpi_runtime::{Call, Ordained};
use std::cell::Cell;

type Handles = [Cell<RequestHandle>];

impl Completion {
    /// The places that a schedule has the call return, which are then complete: none for a test
    /// that is to fail. With `None` the call is to look for itself.
    #[cold]
    pub(super) fn as_ordained(
        self,
        call: &mut Call,
        handles: &Handles,
        ends_requests: bool,
    ) -> Result<Option<Vec<usize>>> {
        let request =
            |call: &Call, place: usize| Request::new(call, handles.get(place)?.get()).ok();
        let active = |call: &Call, place| request(call, place).and_then(|it| it.awaited(call));
        let is_active = |call: &Call, place| active(call, place).is_some();
        let has_active = |call: &Call| (0..handles.len()).any(|place| is_active(call, place));
        let (waits, places) = match call.ordained(self == Self::Wait, is_active) {
            Ordained::Miss => return Ok(has_active(call).then(Vec::new)),
            Ordained::Places { waits, places } => (waits, places),
        };
        if places.is_empty() {
            if waits && self == Self::Test {
                let ids: Vec<_> = (0..handles.len()).filter_map(|at| active(call, at)).collect();
                call.wait(Wait::Any(&ids));
            }
            return Ok(None);
        }
        let mut ids = Vec::new();
        for &place in &places {
            match request(call, place) {
                Some(Request::Special(special)) => ids.extend(special.parts()),
                _ => ids.extend(active(call, place)),
            }
        }
        let is_over = |call: &mut Call| call.wait_or_look(Wait::All(&ids), waits);
        let is_over = match ends_requests {
            // A loop of calls over a long array must not look at all of it each time.
            true => {
                let chosen: Vec<_> = places.iter().map(|&place| handles[place].clone()).collect();
                self.under(claim_all(call, &chosen, drop)?, call, is_over)
            }
            false => is_over(call),
        };
        Ok(Some(if is_over { places } else { Vec::new() }))
    }

    /// As [`Completion::for_any`], as the answer of a whole call.
    #[inline(always)]
    pub(super) fn answer_any(self, call: &mut Call, handles: &Handles) -> Result<Any> {
        if call.p2p.has_schedule() {
            return self.answer_any_by_schedule(call, handles);
        }
        let found = self.for_any(call, handles)?;
        if call.p2p.is_recorded() {
            self.tell(found, |answer| call.p2p.record_answer(answer));
        }
        Ok(found)
    }

    #[cold]
    fn answer_any_by_schedule(self, call: &mut Call, handles: &Handles) -> Result<Any> {
        let found = match self.as_ordained(call, handles, true)? {
            Some(places) => places.first().map_or(Any::AllPending, |&place| Any::Complete(place)),
            None => self.for_any(call, handles)?,
        };
        self.tell(found, |answer| call.p2p.note_answer(answer));
        Ok(found)
    }

    /// With no active request, nothing was left open.
    #[inline(always)]
    fn tell(self, found: Any, mut tell: impl FnMut(Answer)) {
        match found {
            Any::NoneActive => {}
            Any::AllPending => tell(Answer::Missed),
            Any::Complete(place) => {
                if self == Self::Test {
                    tell(Answer::Hit);
                }
                tell(Answer::Returned { index: place as u32, is_first: true });
            }
        }
    }
}
