//! The engine's watch over its own waits, which decides when the detector is asked to look.

use super::capture::{Describer, Parts};
use super::detector::Detector;
use super::polling::Polling;
use super::survey::{Detail, Occasion, Question};
use super::{Activity, Message, Objection, OtherThreads, Snapshot};
use crate::config::Config;
use crate::finalize::Stage;
use crate::matching::Pattern;
use crate::p2p::{P2p, RequestId, Wait};
use crate::report::Report;
use crate::time::Instant;
use fabric_trait::{Fabric, Rank};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// How long a wait lasts before its call site is noted.
const NOTE_SITE_AFTER: Duration = Duration::from_millis(100);
/// How often a rank that waits or polls looks at itself.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a wait lasts before it is suspected.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);
/// The longest pause between inquiries into a wait where nothing changes.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most unmatched messages that a look goes through.
const MANY_MESSAGES: usize = 1024;
/// A wait that has begun or got further within this time is not worth describing to an inquiry.
const MOVING: Duration = Duration::from_millis(400);

/// Names a wait from [`Diagnosis::begin_wait`] to [`Diagnosis::end_wait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitId(u64);

pub(super) struct Waiter {
    pub number: u64,
    pub call: &'static str,
    pub any: bool,
    /// Of a wait for all, those that were unfinished at the last look.
    pub requests: SmallVec<[RequestId; 4]>,
    pub probe: Option<Pattern>,
    /// Its thread is away in the file system, on this file.
    pub file: Option<Arc<str>>,
    pub site: Option<u64>,
    /// Noted with the site.
    thread: Option<i32>,
    /// How often the thread has come round its loop.
    rounds: u64,
    pub since: Instant,
    /// When it began, or was last seen to have fewer requests to wait for.
    moved: Instant,
}

/// Changes whenever the rank does anything that could make or break a deadlock.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Pulse {
    frames: u64,
    waits: u64,
    blocked: bool,
}

/// Diagnosis, with the parts of the engine that it reads.
pub struct Diagnosis<'a, F> {
    pub(super) watch: &'a mut Watch,
    pub(super) parts: Parts<'a, F>,
}

#[derive(Default)]
pub(crate) struct Watch {
    outbox: VecDeque<(Rank, Message)>,
    reports: VecDeque<Report>,
    pub(super) waiters: Vec<Waiter>,
    pub(super) polling: Polling,
    pub(super) objection: Option<Objection>,
    /// When it is next brought before the detector.
    objection_due: Instant,
    /// A report that ends the job is made or on its way.
    pub(super) has_failed: bool,
    /// Taken out while it runs, since it asks the engine for snapshots.
    detector: Option<Box<Detector>>,
    detector_due: Instant,
    /// When the first of the waiters is to note its site.
    note_due: Instant,
    waits_begun: u64,
    next_look: Instant,
    /// No look before this time can lead to anything, while [`P2p::stirrings`] stays as it was.
    idle_until: (Instant, usize),
    pulse: Pulse,
    /// When an inquiry last saw this rank or was asked for, and the pulse then.
    examined: (Instant, Pulse),
    /// The last stall report. Each makes the next wait twice as long.
    stall_told: Option<Instant>,
    stall_after: Duration,
}

impl Watch {
    pub fn new(config: &Config) -> Self {
        let detector = Some(Box::new(Detector::new(config.rank, config.size)));
        let ([objection_due, detector_due, note_due], stall_after) =
            ([Instant::NEVER; 3], config.stall_warning);
        Self { detector, objection_due, detector_due, note_due, stall_after, ..Self::default() }
    }

    #[inline]
    pub fn deadline(&self, stirrings: usize) -> Instant {
        let (idle_until, idle_at) = self.idle_until;
        let look =
            if stirrings == idle_at { self.next_look.max(idle_until) } else { self.next_look };
        let due = self.detector_due.min(self.objection_due);
        if self.waiters.is_empty() { due } else { due.min(self.note_due).min(look) }
    }

    /// Follows each change to the waiters.
    #[inline]
    fn plan_notes(&mut self) {
        let unnoted = self.waiters.iter().filter(|waiter| waiter.site.is_none());
        // A thread in the file system cannot note the site of the wait that it is in.
        let first = unnoted.map(|waiter| waiter.since).min().filter(|_| !self.has_file_wait());
        self.note_due = first.map_or(Instant::NEVER, |since| since + NOTE_SITE_AFTER);
    }

    #[inline]
    fn has_file_wait(&self) -> bool {
        self.waiters.iter().any(|waiter| waiter.file.is_some())
    }

    pub fn has_output(&self) -> bool {
        !self.outbox.is_empty() | !self.reports.is_empty()
    }

    pub fn next_message(&mut self) -> Option<(Rank, Message)> {
        self.outbox.pop_front()
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// With the signal that puts it in doubt, if one does.
    pub(super) fn activity<F: Fabric>(
        &self,
        p2p: &P2p<F>,
        stage: Stage,
    ) -> (Activity, Option<String>) {
        if stage != Stage::Running {
            return (Activity::Finalizing, None);
        } else if self.waiters.is_empty() || self.has_file_wait() {
            return (Activity::Running, None);
        }
        let is_enough = |threads| threads as usize <= self.waiters.len();
        let around = p2p.journal().surroundings.as_ref();
        let Some(around) = around.filter(|it| !it.threads().is_some_and(is_enough)) else {
            return (Activity::Blocked, None);
        };
        let waiting: Option<Vec<_>> =
            self.waiters.iter().map(|waiter| Some((waiter.thread?, waiter.rounds))).collect();
        match waiting.map_or(OtherThreads::MayAct, |waiting| around.other_threads(&waiting)) {
            OtherThreads::MayAct => (Activity::Running, None),
            OtherThreads::Asleep => (Activity::Blocked, None),
            OtherThreads::AsleepUntil(signal) => (Activity::Blocked, Some(signal)),
        }
    }
}

impl<'a, F: Fabric> Diagnosis<'a, F> {
    #[inline(always)]
    pub(crate) fn new(watch: &'a mut Watch, parts: Parts<'a, F>) -> Self {
        Self { watch, parts }
    }

    pub(super) fn describer(&self) -> Describer<'_, F> {
        Describer::new(&self.parts, self.watch)
    }

    /// Says that the calling thread will not leave `call` until `wait` is satisfied.
    pub fn begin_wait(&mut self, call: &'static str, wait: Wait<'_>, now: Instant) -> WaitId {
        let site = self.parts.p2p.config().checks.then(|| self.parts.p2p.journal().call_site());
        let watch = &mut self.watch;
        watch.waits_begun += 1;
        watch.idle_until = Default::default();
        if watch.waiters.is_empty() {
            watch.next_look = now + LOOK_EVERY;
            watch.polling = Polling::default();
        }
        let (number, any, since) = (watch.waits_begun, matches!(wait, Wait::Any(_)), now);
        // A waiter is long, so it is written in place.
        watch.waiters.extend(std::iter::once_with(|| Waiter {
            number,
            call,
            any,
            requests: SmallVec::new(),
            probe: if let Wait::Probe(pattern) = wait { Some(pattern) } else { None },
            file: None,
            site,
            thread: None,
            rounds: 0,
            since,
            moved: now,
        }));
        if let (Wait::All(ids) | Wait::Any(ids), Some(waiter)) = (wait, watch.waiters.last_mut()) {
            for &id in ids.iter().filter(|&&id| any || !self.parts.p2p.is_complete(id)) {
                waiter.requests.push(id);
            }
        }
        watch.plan_notes();
        WaitId(number)
    }

    /// Says that the calling thread goes to the file system. That can be a stall, but no deadlock.
    pub fn begin_file_wait(&mut self, call: &'static str, file: Arc<str>, now: Instant) -> WaitId {
        let id = self.begin_wait(call, Wait::All(&[]), now);
        self.watch.waiters.last_mut().expect("it has just begun").file = Some(file);
        self.watch.plan_notes();
        id
    }

    /// The waiting thread calls this now and then, so that a long wait gets its source line.
    #[inline]
    pub fn keep_waiting(&mut self, WaitId(number): WaitId) {
        let now = self.parts.p2p.now();
        let Some(waiter) = self.watch.waiters.iter_mut().find(|it| it.number == number) else {
            return;
        };
        waiter.rounds += 1;
        if waiter.site.is_none() && now - waiter.since >= NOTE_SITE_AFTER {
            fabric_trait::hint::unlikely();
            let journal = self.parts.p2p.journal();
            waiter.site = Some(journal.call_site());
            waiter.thread = journal.surroundings.as_ref().and_then(|around| around.this_thread());
            self.watch.plan_notes();
        }
    }

    pub fn end_wait(&mut self, WaitId(number): WaitId) {
        self.watch.waiters.retain(|waiter| waiter.number != number);
        self.watch.plan_notes();
    }

    /// Says that `call` looked for `wait` and returns without it.
    #[inline]
    pub fn note_fruitless(&mut self, call: &'static str, wait: Wait<'_>) {
        // The site is noted once for each look, and only in a loop that has lasted.
        let lasted = self.watch.polling.since.is_some();
        if self.watch.polling.count == u32::from(!lasted)
            && (lasted || self.parts.p2p.config().checks)
        {
            self.watch.polling.site = self.parts.p2p.journal().call_site();
        }
        let probe = if let Wait::Probe(pattern) = wait { Some(pattern) } else { None };
        self.watch.polling.add(call, probe);
    }

    /// Says that a call which polls has found what it looked for, and tells the program so.
    #[inline]
    pub fn note_fruitful(&mut self) {
        self.watch.polling.end();
    }

    /// Ends the job.
    pub(super) fn fail(&mut self, report: Report) {
        if !std::mem::replace(&mut self.watch.has_failed, true) {
            self.watch.reports.push_back(report);
        }
    }

    /// Ends the job, once the other ranks have had the chance to say what they called.
    pub(super) fn object(&mut self, objection: Objection) {
        if !std::mem::replace(&mut self.watch.has_failed, true) {
            self.watch.objection = Some(objection);
            // By then the ranks have noted where they wait.
            self.watch.objection_due = self.parts.p2p.now() + 2 * NOTE_SITE_AFTER;
        }
    }

    /// The snapshots of all ranks that answer, for `keel status`. The first call asks for them, and
    /// a later one has them.
    pub(crate) fn canvass(&mut self) -> Option<Vec<Snapshot>> {
        let mut snapshots = None;
        self.with_detector(|detector, now, witness| snapshots = detector.canvass(now, witness));
        snapshots
    }

    pub(crate) fn on_message(&mut self, from: Rank, message: Message) {
        self.with_detector(|detector, now, witness| detector.receive(from, message, now, witness));
    }

    #[inline]
    pub(crate) fn tick(&mut self, now: Instant) {
        if now >= self.watch.next_look {
            self.look(now);
        }
        if now >= self.watch.objection_due {
            self.watch.objection_due = now + SUSPECT_AFTER;
            self.with_detector(|detector, now, _| detector.suspect(false, now));
        }
        if now >= self.watch.detector_due {
            self.with_detector(|detector, now, witness| detector.tick(now, witness));
        }
    }

    fn read_pulse(&self) -> Pulse {
        let peers = self.parts.p2p.peers().iter();
        Pulse {
            frames: peers.map(|(_, peer)| peer.frames_sent + peer.frames_handled).sum(),
            waits: self.watch.waits_begun,
            blocked: self.watch.activity(self.parts.p2p, self.parts.stage).0 != Activity::Running,
        }
    }

    /// A deadlock begins with a change at one of its ranks, so each change that lasts is looked
    /// into at once. Otherwise inquiries thin out as the wait grows.
    #[cold]
    fn look(&mut self, now: Instant) {
        self.watch.next_look = now + LOOK_EVERY;
        self.watch.idle_until = Default::default();
        if !self.watch.has_failed
            && let Some(late) = self.parts.collectives.late_part(self.parts.p2p, MANY_MESSAGES)
        {
            self.object_to_collective(late, None);
        }
        if self.watch.waiters.is_empty() && !self.watch.polling.has_begun() {
            return self.watch.polling.end();
        }
        let moved = self.follow_waits(now);
        let pulse = self.read_pulse();
        let watch = &mut *self.watch;
        let is_steady = std::mem::replace(&mut watch.pulse, pulse) == pulse;
        let polling_since = watch.polling.look(now, is_steady);
        let began = watch.waiters.iter().map(|waiter| waiter.since);
        let untold = began
            .chain(polling_since)
            .filter(|&since| watch.stall_told.is_none_or(|told| told < since));
        let stall_due = Instant::or_never(untold.map(|since| since + watch.stall_after).min());
        let (examined_at, examined) = watch.examined;
        let age = moved.map_or(Duration::ZERO, |since| now - since);
        let pause = (age / 2).clamp(SUSPECT_AFTER, LONGEST_PAUSE);
        let is_news = is_steady && pulse != examined;
        let is_due = is_news || now >= examined_at + pause;
        let suspected = pulse.blocked && age >= SUSPECT_AFTER && is_due;
        if now >= stall_due || suspected {
            watch.examined = (now, pulse);
            self.with_detector(|detector, now, _| detector.suspect(now >= stall_due, now));
        }
        let watch = &mut *self.watch;
        let (examined_at, examined) = watch.examined;
        if pulse.blocked
            && pulse == examined
            && !watch.polling.has_begun()
            && self.parts.p2p.is_idle()
        {
            watch.idle_until = ((examined_at + pause).min(stall_due), self.parts.p2p.stirrings());
        }
    }

    /// Returns when the waits last moved.
    fn follow_waits(&mut self, now: Instant) -> Option<Instant> {
        for waiter in self.watch.waiters.iter_mut().filter(|waiter| !waiter.any) {
            let before = waiter.requests.len();
            waiter.requests.retain(|id| !self.parts.p2p.is_complete(*id));
            if waiter.requests.len() < before {
                waiter.moved = now;
            }
        }
        self.watch.waiters.iter().map(|waiter| waiter.moved).max()
    }

    fn testify(&mut self, question: &Question) -> Snapshot {
        let now = self.parts.p2p.now();
        // Every doubt counts for the program, and the rank asks by itself if its wait lasts.
        if question.detail == Detail::Waits
            && self.watch.objection.is_none()
            && self.follow_waits(now).is_some_and(|moved| now - moved < MOVING)
        {
            let job = self.parts.peers.jobs().own().clone();
            return Snapshot { job, ..Snapshot::new(self.parts.p2p.config().rank, "") };
        }
        if question.occasion != Occasion::Status {
            self.watch.examined = (now, self.read_pulse());
        }
        if question.occasion == Occasion::Stall {
            self.watch.stall_told = Some(now);
            self.watch.stall_after = self.watch.stall_after.saturating_mul(2);
        }
        self.describer().snapshot(question.detail)
    }

    #[cold]
    fn with_detector(
        &mut self,
        step: impl FnOnce(&mut Detector, Instant, &mut dyn FnMut(&Question) -> Snapshot),
    ) {
        let Some(mut detector) = self.watch.detector.take() else { return };
        step(&mut detector, self.parts.p2p.now(), &mut |question| self.testify(question));
        self.watch.outbox.extend(detector.outbox.drain(..));
        let peers = self.parts.peers;
        self.watch.outbox.extend(detector.post.drain(..).filter_map(|(to, routed)| {
            let to = peers.jobs().rank_of(to).filter(|&to| peers.contains(to))?;
            Some((to, Message::Routed(routed)))
        }));
        self.watch.reports.extend(detector.reports.drain(..));
        self.watch.detector_due = Instant::or_never(detector.next_deadline());
        self.watch.detector = Some(detector);
    }
}
