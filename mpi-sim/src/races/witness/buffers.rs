//! What touches a buffer while an operation owns it.

use super::State;
use super::buffer_uses::{BufferUse, Runs};
use crate::races::act::{Act, Effect, Reader};
use crate::races::finding::{Deed, Finding};
use fabric_trait::Rank;
use mpi_core::report::Check;
use mpi_core::{Buffer, RequestId, WindowId};

const ADVICE_ON_ACCESSES: &str =
    "A one-sided call owns its buffers until a fence, complete, unlock, flush or wait ends it.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum By {
    /// A load or store, which must share `least` bytes in a row with the buffer.
    Program {
        least: u8,
    },
    Access,
    /// The engine compares the buffers of messages and collectives with each other.
    Message,
}

impl State {
    pub(super) fn on_lent(
        &mut self,
        call: &'static str,
        request: Option<RequestId>,
        buffer: &Buffer,
        writes: bool,
    ) {
        let used = BufferUse::new(self.uses.runs_of(buffer), writes, call, request);
        if self.uses.all.iter().any(|it| it.epoch.is_some()) || self.windows.hold(&used.span) {
            let deed = used.deed(&*self.surroundings);
            self.check_uses(&used.runs, writes, By::Message, &deed);
            // For a window, a send counts as it starts and a receive as it ends.
            if !writes || request.is_none() {
                let effect = if writes { Effect::Write } else { Effect::Read };
                self.touch_windows(&used.runs, effect, Reader::default(), deed);
            }
        }
        if request.is_some() {
            self.uses.add(used);
        }
    }

    pub(super) fn on_returned(&mut self, request: RequestId) {
        self.end_uses(|used| used.request == Some(request));
        if self.uses.accesses.remove(&request) {
            self.acts.push(Act::Completes { request: request.0 });
        }
    }

    /// A call begins that completes the accesses to one target, or to all.
    pub(super) fn settle_accesses(&mut self, window: WindowId, target: Option<Rank>) {
        let is_ended = |(id, rank)| id == window && target.is_none_or(|target| target == rank);
        self.uses.all.iter_mut().for_each(|it| it.is_ending |= it.epoch.is_some_and(is_ended));
    }

    /// It returns. Until now another thread had no right to the buffers.
    pub(super) fn end_accesses(&mut self, window: WindowId) {
        self.end_uses(|used| used.is_ending && used.epoch.is_some_and(|(id, _)| id == window));
    }

    fn end_uses(&mut self, is_ended: impl Fn(&BufferUse) -> bool) {
        let ended: Vec<_> = self.uses.all.extract_if(.., |used| is_ended(used)).collect();
        for used in ended {
            if used.has_changed() {
                let (rank, name) = (self.rank, used.name);
                let summary = format!("rank {rank} changed the buffer of an {name} under way");
                let finding = Finding::new(Check::OriginBuffer, summary, ADVICE_ON_ACCESSES);
                self.find(finding.by(rank, &used.deed(&*self.surroundings)));
            } else if used.writes && used.epoch.is_none() && self.windows.hold(&used.span) {
                let deed = used.deed(&*self.surroundings);
                self.touch_windows(&used.runs, Effect::Write, Reader::default(), deed);
            }
        }
    }

    /// `deed` reads or writes `runs`.
    pub(super) fn check_uses(&mut self, runs: &Runs, writes: bool, by: By, deed: &Deed) {
        let Some((first, last)) = runs.first().zip(runs.last()) else { return };
        let least = if let By::Program { least } = by { least.into() } else { 1 };
        let is_broken = |used: &&BufferUse| {
            (used.span.start < last.end && first.start < used.span.end)
                && (writes || used.writes)
                && (used.epoch.is_some() || by != By::Message)
                && runs.overlapping(&used.span).any(|run| used.shares(run, least))
        };
        let Some(used) = self.uses.all.iter().find(is_broken) else { return };
        let (rank, owner) = (self.rank, used.name);
        let verb = match by {
            By::Program { .. } if writes => "stores to".to_owned(),
            By::Program { .. } => "loads from".to_owned(),
            _ => format!("gives {}", deed.name),
        };
        let summary = format!("rank {rank} {verb} the buffer of an {owner} under way");
        let advice = "A receive owns its buffer until a wait or test completes it.";
        let finding = match used.epoch {
            Some(_) => Finding::new(Check::OriginBuffer, summary, ADVICE_ON_ACCESSES),
            None if used.writes => Finding::new(Check::ReceiveBufferTouched, summary, advice),
            None => Finding::new(
                Check::SendBufferChanged,
                format!("rank {rank} changed the buffer of a send that was under way"),
                "Leave a send's buffer alone until a wait or test completes it.",
            ),
        };
        self.find(finding.by(rank, deed).by(rank, &used.deed(&*self.surroundings)));
    }
}
