//! Puts, gets and accumulates, at their origin.

use super::State;
use super::buffer_uses::BufferUse;
use super::buffers::By;
use crate::races::act::{Act, Effect, Issue, Reader};
use fabric_trait::Rank;
use mpi_core::{Access, Buffer, RequestId, Target};
use std::ptr::without_provenance_mut;

/// Where a target's datatype is laid out, so that no address in it is negative.
const MIDDLE: usize = 1 << 62;

impl State {
    pub(super) fn on_issue(
        &mut self,
        name: &'static str,
        (at, target): (usize, Rank),
        Target { displacement, count, datatype, .. }: Target<'_>,
        access: &Access,
        request: Option<RequestId>,
    ) {
        let atomic = |operation| Effect::Atomic { operation, element: datatype.element() };
        let (effect, sources, result) = match access {
            Access::Put(data) => (Effect::Write, [Some(data), None], None),
            Access::Get(result) => (Effect::Read, [None, None], Some(result)),
            Access::Accumulate { data, operation, result } => {
                (atomic(Some(*operation)), [Some(data), None], result.as_ref())
            }
            Access::CompareAndSwap { data, compare, result } => {
                (atomic(None), [Some(data), Some(compare)], Some(result))
            }
        };
        let (deed, window) = (self.deed(name), &mut self.windows.all[at]);
        let (id, key, is_passive) = (window.id, window.key, window.epochs.note_access(&deed));

        // SAFETY: only its addresses are used.
        let place = unsafe { Buffer::typed(without_provenance_mut(MIDDLE), count, datatype) };
        let len = sources[0].filter(|_| result.is_none()).map_or(place.len(), Buffer::len);
        let offset = |address: usize| address.wrapping_sub(MIDDLE) as i64;
        let runs = self.uses.runs_of(&place.part(0, len.min(place.len())));
        let runs = runs.iter().map(|run| offset(run.start)..offset(run.end)).collect();

        let (mut uses, mut buffers) = (Vec::new(), Vec::new());
        let read = sources.into_iter().flatten().map(|buffer| (buffer, Effect::Read));
        for (buffer, effect) in read.chain(result.map(|buffer| (buffer, Effect::Write))) {
            let used = BufferUse::new(self.uses.runs_of(buffer), effect.writes(), name, request);
            self.check_uses(&used.runs, used.writes, By::Access, &deed);
            let places = self.windows.places(&used.runs, effect, &deed);
            buffers.extend((!places.is_empty()).then_some((effect, places)));
            uses.push((used, buffer));
        }
        // A compare-and-swap may fetch into the value that it compares.
        let fetched = result.and(uses.last()).map_or(0..0, |(used, _)| used.span.clone());
        for (used, buffer) in uses {
            let stays = used.span.end <= fetched.start || fetched.end <= used.span.start;
            self.uses.add(used.of_access(stays.then_some(buffer), deed.site, (id, target)));
        }
        self.uses.accesses.extend(request);

        let reader = match is_passive && !effect.writes() {
            true => self.watch.reader_of_call(effect != Effect::Read),
            false => Reader::default(),
        };
        self.acts.push(Act::Issues(Box::new(Issue {
            window: key,
            target,
            displacement,
            runs,
            effect,
            fetches: result.is_some(),
            reader,
            request: request.map(|request| request.0),
            buffers,
            deed,
        })));
    }
}
