//! The costly checks and a schedule's steering, around the program's sends and receives.
//!
//! Each wraps the same steps that run without it, fast paths included.

use super::P2p;
use super::buffers_in_use::{BufferUse, BuffersInUse, Purpose};
use super::checking::UNTYPED_AND_EXCUSED;
use super::misuse::READY;
use super::progress::SpinBudget;
use super::receive::{Arrival, Received};
use super::recording::Watched;
use super::request::{Owner, RequestId};
use super::send::{Outbound, SendMode};
use super::witness::Testimony;
use crate::choice::{Choice, NOBODY, Schedule};
use crate::communicator::Context;
use crate::datatype::Buffer;
use crate::event::Event;
use crate::matching::{Envelope, Pattern};
use crate::report::Check;
use fabric_trait::{Fabric, Rank};
use rustc_hash::FxHashMap;

/// Under the checks, these bits of a collective's signature are for its types, where 0 fits any.
pub(crate) const TYPE_BITS: u32 = 0xfff0_0000;
const MOST_STEERED: usize = 256;

#[derive(Default)]
pub(super) struct Observer {
    pub buffers: BuffersInUse,
    /// Where requests that are not in `buffers` were made.
    pub sites: FxHashMap<RequestId, u64>,
    /// The messages that a matched probe has taken and no receive has.
    pub probed: u64,
    /// The receives and probes for any source so far, under a schedule.
    wildcards: u32,
}

/// A broken rule of MPI, for diagnosis to put in words.
pub(crate) enum Finding {
    /// The earlier use, and the later.
    Overlap(BufferUse, BufferUse),
    /// A send's buffer changed before the program learnt that the send was complete.
    ChangedWhileSent(BufferUse),
    /// A message fits no call here: not the receive with `room` bytes that matched it, or none.
    Mismatch { arrival: Arrival, room: Option<usize>, receive: Option<BufferUse> },
}

/// Whether a message of `len` bytes may go to a receive that expects the signature `expected`.
#[inline(never)]
pub(super) fn signatures_agree(
    context: Context,
    len: usize,
    sent: u32,
    expected: u32,
    room: &Buffer,
) -> bool {
    let sent = if context.is_collective() || sent == u32::MAX { sent } else { sent & !READY };
    match context.is_collective() {
        _ if sent == 0 => true,
        false if len > room.len() || sent == UNTYPED_AND_EXCUSED => true,
        false => [0, sent | 1, sent & !1].contains(&room.signature(len)),
        true => {
            let is_untyped = |one: u32, other: u32| one == other & !TYPE_BITS;
            let is_alike =
                sent == expected || is_untyped(sent, expected) || is_untyped(expected, sent);
            len <= room.len() && (expected == 0 || is_alike)
        }
    }
}

fn narrowed(pattern: Pattern, source: Option<u32>) -> Pattern {
    match source {
        // No message has a negative tag.
        Some(NOBODY) => Pattern::new(pattern.context(), None, Some(i32::MIN)),
        _ => Pattern::new(pattern.context(), source, pattern.tag()),
    }
}

impl<F: Fabric> P2p<F> {
    pub fn set_schedule(&mut self, schedule: Box<dyn Schedule>) {
        if schedule.steers() {
            self.observer.get_or_insert_default();
            self.watched = Watched::ALL;
        }
        self.journal.schedule = Some(schedule);
    }

    /// Puts a choice to the schedule, if there is one.
    #[inline]
    pub fn choose(&mut self, choice: Choice<'_>) -> Option<u32> {
        self.journal.choose(choice)
    }

    /// Whether a schedule steers or the costly checks are on.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    #[cold]
    pub(super) fn observe_send(
        &mut self,
        mut outbound: Outbound,
        dest: u32,
        data: &Buffer,
        mode: SendMode,
    ) -> RequestId {
        let site = self.call_site();
        if self.config().checks {
            outbound.signature = self.sign(data, site);
        }
        if mode == SendMode::Synchronous {
            self.testify(Testimony::Synchronous);
        }
        if self.config().checks {
            outbound.signature |= self.mark_of_mode();
        }
        let (to, message) = (outbound.to, self.peer(outbound.to).messages_sent);
        let is_buffered = mode == SendMode::Standard && self.ignores(Check::Buffering, site);
        let unbuffered = mode == SendMode::Standard
            && !is_buffered
            && self.choose(Choice::Buffer { to, message, len: data.len() }) == Some(0);
        let mode = if unbuffered { SendMode::Synchronous } else { mode };
        let mut id = match is_buffered {
            true => self.send_copy(outbound, data),
            false => self.start_send(outbound, data, mode, Owner::Application),
        };
        if id == RequestId::DONE {
            id = self.start_complete();
        } else if let Some(send) = self.requests.send_mut(id) {
            send.unbuffered = unbuffered;
        }
        let Envelope { context, tag, .. } = outbound.envelope;
        let purpose = Purpose { receives: false, context, peer: Some(dest), tag: Some(tag) };
        if self.config().checks {
            let used = BufferUse::new(purpose, None, data.clone(), site);
            if let (Some(observer), 1..) = (&mut self.observer, used.site) {
                observer.buffers.remember_send(to, message, used.clone());
            }
            self.begin_use(Some(id), used);
        } else {
            self.note_site(id, site);
        }
        id
    }

    #[cold]
    pub(super) fn observe_receive(
        &mut self,
        asked: Pattern,
        (pattern, wildcard): (Pattern, Option<u32>),
        room: &Buffer,
    ) -> RequestId {
        let id = self.new_receive(pattern, 0, room, Owner::Application);
        self.requests.receive_mut(id).into_iter().for_each(|receive| receive.wildcard = wildcard);
        self.begin_receiving(Some(id), asked, room);
        self.match_or_post(id, pattern);
        id
    }

    #[cold]
    pub(super) fn observe_blocking_receive(
        &mut self,
        asked: Pattern,
        room: &Buffer,
        spin: &mut impl SpinBudget,
    ) -> Result<Received, RequestId> {
        let steered @ (pattern, wildcard) = self.steer(asked);
        let received = self.receive_in_place(pattern, 0, room, spin);
        let received = received.ok_or_else(|| self.observe_receive(asked, steered, room))?;
        if let Some(number) = wildcard {
            self.journal.record(Event::WildcardMatched { number, source: received.source });
        }
        self.begin_receiving(None, asked, room);
        Ok(received)
    }

    pub(super) fn begin_receiving(&mut self, id: Option<RequestId>, asked: Pattern, room: &Buffer) {
        let (context, peer, tag) = (asked.context(), asked.source(), asked.tag());
        let purpose = Purpose { receives: true, context, peer, tag };
        self.buffer_use(purpose, None, room).into_iter().for_each(|used| self.begin_use(id, used));
    }

    /// `None` without the checks.
    pub(crate) fn buffer_use(
        &self,
        of: Purpose,
        within: Option<&'static str>,
        buffer: &Buffer,
    ) -> Option<BufferUse> {
        self.config()
            .checks
            .then(|| BufferUse::new(of, within, buffer.clone(), self.journal.call_site()))
    }

    /// With no request, the use is over already.
    pub(crate) fn begin_use(&mut self, id: Option<RequestId>, used: BufferUse) {
        self.check_distinct_bytes(&used);
        self.testify_to_use(id, &used.buffer, used.of.receives);
        let Some(observer) = &mut self.observer else { return };
        match (observer.buffers.conflict_with(&used).cloned(), id) {
            (Some(earlier), _) => {
                id.into_iter().for_each(|id| self.note_site(id, used.site));
                self.find(Finding::Overlap(earlier, used));
            }
            (None, Some(id)) => observer.buffers.insert(id, used),
            (None, None) => {}
        }
    }

    /// The program has learnt that a request is complete, so its buffers are its own again.
    #[inline(always)]
    pub fn end_uses(&mut self, id: RequestId) {
        #[cold]
        fn check<F: Fabric>(p2p: &mut P2p<F>, id: RequestId) {
            p2p.testify(Testimony::Returned(id));
            let Some(observer) = &mut p2p.observer else { return };
            if !observer.sites.is_empty() {
                observer.sites.remove(&id);
            }
            if let Some(used) = observer.buffers.remove(id, BufferUse::is_broken) {
                p2p.find(Finding::ChangedWhileSent(*used));
            }
        }
        if self.observer.is_some() {
            check(self, id);
        }
    }

    pub(crate) fn use_of(&self, id: RequestId) -> Option<&BufferUse> {
        self.observer.as_ref()?.buffers.of(id)
    }

    /// The sends made last, each with its receiver and number.
    pub(crate) fn recent_sends(&self) -> impl Iterator<Item = &(Rank, u32, BufferUse)> {
        self.observer.iter().flat_map(|observer| observer.buffers.sends())
    }

    /// The messages that a matched probe has taken and no receive has, under the checks.
    pub(crate) fn probed(&self) -> u64 {
        self.observer.as_ref().map_or(0, |observer| observer.probed)
    }

    #[cold]
    pub(crate) fn find(&mut self, finding: Finding) {
        self.findings.push_back(finding);
        self.journal.note_output();
    }

    pub(crate) fn next_finding(&mut self) -> Option<Finding> {
        self.findings.pop_front()
    }

    /// Lets the schedule narrow a pattern for any source to one source, and numbers the choice.
    #[cold]
    pub(super) fn steer(&mut self, pattern: Pattern) -> (Pattern, Option<u32>) {
        let is_open = pattern.source().is_none() && self.journal.schedule.is_some();
        let Some(observer) = self.observer.as_mut().filter(|_| is_open) else {
            return (pattern, None);
        };
        let number = observer.wildcards;
        observer.wildcards += 1;
        let mut waiting = Vec::new();
        // A long queue would make every choice cost as much as the queue.
        if self.unexpected.len() <= MOST_STEERED {
            for (envelope, _) in self.unexpected.iter().filter(|(it, _)| pattern.matches(*it)) {
                if !waiting.contains(&envelope.source) {
                    waiting.push(envelope.source);
                }
            }
        }
        let source = self.journal.choose(Choice::Source { number, waiting: &waiting });
        (narrowed(pattern, source), Some(number))
    }

    /// What a probe is to look for. Only one that succeeds uses its number up, since timing
    /// decides how many fail.
    pub fn steer_probe(&mut self, asked: Pattern) -> Pattern {
        let Some(observer) = self.observer.as_ref().filter(|_| asked.source().is_none()) else {
            return asked;
        };
        let source =
            self.journal.choose(Choice::Source { number: observer.wildcards, waiting: &[] });
        narrowed(asked, source)
    }

    /// The program is about to learn of the message that `steered` finds.
    pub fn note_probed(&mut self, asked: Pattern, steered: Pattern) {
        if asked.source().is_none()
            && self.journal.schedule.is_some()
            && let Some(found) = self.probe(steered)
            && let Some(observer) = &mut self.observer
        {
            self.journal
                .record(Event::WildcardProbed { number: observer.wildcards, source: found.source });
            observer.wildcards += 1;
        }
    }
}
