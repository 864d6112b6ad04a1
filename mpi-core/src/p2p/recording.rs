//! A recorder around the program's wildcards, and the way to it for the answers of its calls.

use super::P2p;
use super::progress::SpinBudget;
use super::receive::Received;
use super::request::{Owner, RequestId, Status};
use crate::choice::Answer;
use crate::datatype::Buffer;
use crate::matching::Pattern;
use crate::recorder::Recorder;
use fabric_trait::Fabric;

/// Which receives leave the usual path: those whose source is at least this, where a wildcard is
/// the highest. So one comparison serves the observer and the recorder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Watched(u64);

impl Watched {
    pub const ALL: Self = Self(0);
    const WILDCARDS: Self = Self(u32::MAX as u64);
    pub const NONE: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn has(self, pattern: Pattern) -> bool {
        u64::from(pattern.source().unwrap_or(u32::MAX)) >= self.0
    }
}

impl<F: Fabric> P2p<F> {
    /// Records from now on. It is for an engine with no observer, which numbers wildcards itself.
    pub fn set_recorder(&mut self, mut recorder: Recorder) {
        let longest = |peer: &super::Peer| peer.longest_eager(self.config());
        self.peers.iter().for_each(|(to, peer)| recorder.eager_bound(to, longest(peer) + 1));
        self.journal.recorder = Some(recorder);
        self.watched = self.watched.min(Watched::WILDCARDS);
    }

    #[inline(always)]
    pub fn has_schedule(&self) -> bool {
        self.journal.schedule.is_some()
    }

    #[inline(always)]
    pub fn is_recorded(&self) -> bool {
        self.journal.recorder.is_some()
    }

    /// Tells the recorder and the schedule what a call has told the program.
    #[inline]
    pub fn note_answer(&mut self, answer: Answer) {
        self.record_answer(answer);
        self.journal.schedule.iter_mut().for_each(|schedule| schedule.answered(answer));
    }

    /// The same where there is no schedule.
    #[inline(always)]
    pub fn record_answer(&mut self, answer: Answer) {
        if let Some(recorder) = &mut self.journal.recorder {
            recorder.answered(answer);
        }
    }

    #[inline(never)]
    pub(super) fn record_receive(&mut self, pattern: Pattern, room: &Buffer) -> RequestId {
        let wildcard = self.journal.recorder.as_mut().map(Recorder::number_wildcard);
        let id = self.new_wildcard_receive((pattern, wildcard), 0, room, Owner::Application);
        self.match_or_post(id, pattern);
        id
    }

    #[inline(never)]
    pub(super) fn record_blocking_receive(
        &mut self,
        pattern: Pattern,
        room: &Buffer,
        spin: &mut impl SpinBudget,
    ) -> Result<Received, RequestId> {
        let received = self.receive_in_place(pattern, 0, room, spin);
        let received = received.ok_or_else(|| self.record_receive(pattern, room))?;
        self.record_source(pattern, received.source);
        Ok(received)
    }

    /// As [`P2p::probe`], for the message that the program is told of.
    #[inline]
    pub fn probe_for_program(&mut self, pattern: Pattern) -> Option<Status> {
        let found = self.probe(pattern)?;
        self.record_source(pattern, found.source);
        Some(found)
    }

    #[inline(always)]
    pub(super) fn record_source(&mut self, pattern: Pattern, source: u32) {
        if let (Some(recorder), None) = (&mut self.journal.recorder, pattern.source()) {
            recorder.next_wildcard_took(source);
        }
    }
}
