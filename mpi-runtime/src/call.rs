//! One MPI call's hold on the engine, and the only wait loop: spin, then yield, then sleep.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mpi_core::{Choice, Event, Instant, Pattern, RequestId, Status, Wait};

use crate::process::{Driven, EVENTS_PER_POLL};
use crate::sleepers::{self, Sleepers, Waiter};
use crate::spin::Spin;
use crate::yields::Yields;
use crate::{Engine, Guard, Process, Ticket, Turn};

/// Shared memory may miss a wake-up, so a sleep lasts only a part of the wait so far.
const SLEEP_SHARE: u32 = 4;
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const SERVICE_BETWEEN_YIELDS: Duration = Duration::from_micros(100);
/// How often a thread that only waits yields while another needs the engine.
const MOST_YIELDS_TO_OTHERS: u32 = 64;
/// So many requests are looked through after every event.
pub const FEW_REQUESTS: usize = 64;
/// A poll that finds nothing takes about as long as a look at so many requests.
const REQUESTS_PER_IDLE_POLL: usize = 16;
/// Of the calls that have nothing to wait for, one in so many polls.
const CALLS_PER_POLL: u32 = 32;
/// Of those polls, one in so many lets other ranks have the core, which takes as long as they all do.
const POLLS_PER_OFFER: u8 = 32;

/// One MPI call's hold on the engine. Waiting lets go of it now and then.
pub struct Call<'a> {
    pub(crate) process: &'a Process,
    driven: ManuallyDrop<Guard<'a, Driven>>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(process: &'a Process, name: &'static str) -> Self {
        let mut driven = ManuallyDrop::new(process.driven.lock());
        driven.engine.name_call(name);
        Self { process, driven }
    }

    /// Waits for a request and frees it.
    #[inline(always)]
    pub fn wait_for(&mut self, request: RequestId) -> Status {
        if !self.p2p.is_complete(request) {
            self.wait_until(Wait::All(&[request]), |engine| engine.p2p.is_complete(request));
        }
        self.p2p.take(request).unwrap_or_default()
    }

    pub fn wait(&mut self, wait: Wait<'_>) {
        self.widen_choice(wait);
        if let Wait::All(ids) = wait {
            self.wait_until(wait, are_complete(ids));
        } else {
            self.wait_until(wait, |engine| engine.p2p.is_satisfied(wait));
        }
    }

    /// As [`Call::test`], for a step of a call whose answer is noted apart, or is not the program's.
    pub fn look(&mut self, wait: Wait<'_>) -> bool {
        self.widen_choice(wait);
        if !self.poll_once(wait) {
            return false;
        }
        let admitted = self.p2p.choose(Choice::Admit) != Some(0);
        if admitted {
            self.admit(wait)
        } else {
            self.offer_turn()
        }
        admitted
    }

    /// Makes progress without waiting, and says whether `wait` would return now.
    #[inline(always)]
    pub(crate) fn poll_once(&mut self, wait: Wait<'_>) -> bool {
        let is_satisfied = match wait {
            Wait::All(ids) => self.poll_until(ids.len(), are_complete(ids)),
            Wait::Any(ids) if ids.len() > FEW_REQUESTS => {
                self.p2p.is_satisfied(wait)
                    || self.poll_for(ids.len()) && self.p2p.is_satisfied(wait)
            }
            _ => self.poll_until(
                0,
                #[inline(always)]
                |engine| engine.p2p.is_satisfied(wait),
            ),
        };
        if !is_satisfied {
            let name = self.call_name();
            self.diagnosis().note_fruitless(name, wait);
            if self.process.pace.scheduled
                || self.process.pace.spins == 0 && self.driven.yields.is_due()
            {
                self.give_up_turn();
            }
        }
        is_satisfied
    }

    /// A test is about to tell the program that `wait` is over.
    #[inline(always)]
    pub(crate) fn admit(&mut self, wait: Wait<'_>) {
        self.diagnosis().note_fruitful();
        self.driven.yields = Yields::default();
        if let (true, Wait::All(ids)) = (self.p2p.is_observed(), wait) {
            ids.iter().for_each(|&id| self.p2p.end_uses(id));
        }
    }

    /// Waits or tests for a message. Returns a pattern that finds it while the engine is held.
    #[inline(always)]
    pub fn find_message(&mut self, asked: Pattern, waits: bool) -> Option<Pattern> {
        let pattern = self.p2p.steer_probe(asked);
        // Unlike `wait_or_test`, this has the test inlined, for loops that only probe.
        if waits {
            self.wait(Wait::Probe(pattern));
        } else if !self.test(Wait::Probe(pattern)) {
            return None;
        }
        self.p2p.note_probed(asked, pattern);
        Some(pattern)
    }

    /// Waits or tests for any of `ids`, and returns the index of one that is complete.
    pub fn find_complete(&mut self, ids: &[RequestId], waits: bool) -> Option<usize> {
        let only = self.p2p.choose(Choice::Awaited).and_then(|at| ids.get(at as usize));
        let awaited = only.map_or(ids, std::slice::from_ref);
        if self.wait_or_look(Wait::Any(awaited), waits) {
            self.p2p.pick_complete(ids)
        } else {
            None
        }
    }

    /// Returns whether `wait` is satisfied.
    #[inline(never)]
    pub fn wait_or_test(&mut self, wait: Wait<'_>, waits: bool) -> bool {
        if !waits {
            return self.test(wait);
        }
        self.wait(wait);
        true
    }

    /// The same with [`Call::look`].
    #[inline]
    pub fn wait_or_look(&mut self, wait: Wait<'_>, waits: bool) -> bool {
        if !waits {
            return self.look(wait);
        }
        self.wait(wait);
        true
    }

    /// A wait for any request ends at the first event. A schedule is to pick among all that came.
    #[inline(always)]
    fn widen_choice(&mut self, wait: Wait<'_>) {
        if matches!(wait, Wait::Any(_)) && self.process.pace.scheduled {
            self.poll();
        }
    }

    /// Makes progress without waiting.
    pub fn poll(&mut self) {
        for _ in 0..EVENTS_PER_POLL {
            if !self.step() {
                break;
            }
        }
    }

    /// Lets `time` pass, or less if something happens, and then makes progress.
    pub(crate) fn pause(&mut self, time: Duration) {
        let process = self.process;
        self.unlocked(|| process.host.sleep(process.host.ticket(), Some(process.now() + time)));
        self.poll();
    }

    /// The same, in proportion to the `requests` that the caller then looks through. Returns
    /// whether anything happened.
    #[inline(never)]
    pub fn poll_for(&mut self, requests: usize) -> bool {
        let mut looks = 0;
        self.poll_until(requests, |_| {
            looks += 1;
            false
        });
        looks > 1
    }

    /// Polls until `is_over`, about once for each of `requests` at most. Looking through many takes
    /// long, so a stream of messages is followed across short gaps: a loop of such calls would
    /// otherwise look through all of them for every few messages.
    #[inline(always)]
    fn poll_until(
        &mut self,
        requests: usize,
        mut is_over: impl FnMut(&mut Engine) -> bool,
    ) -> bool {
        let process = self.process;
        let follows = requests > FEW_REQUESTS && !process.pace.scheduled;
        let longest_gap = if follows { requests / REQUESTS_PER_IDLE_POLL } else { 0 };
        let (mut polls, mut gap) = (requests.max(EVENTS_PER_POLL as usize), 0);
        while !is_over(self) {
            if polls == 0 {
                return false;
            }
            polls -= 1;
            if self.step() {
                gap = longest_gap;
            } else if gap == 0 || process.driven.is_contended() {
                return false;
            } else if process.pace.spins == 0 {
                gap = 0;
                process.host.yield_now();
            } else {
                gap -= 1;
                std::hint::spin_loop();
            }
        }
        true
    }

    /// Runs `work`, such as a user's callback, without the engine's lock.
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.process.wake_sleepers(&mut self.driven);
        self.let_go(work)
    }

    #[inline(always)]
    fn let_go<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Relock<'c, 'a>(&'static str, &'c mut Call<'a>);
        impl Drop for Relock<'_, '_> {
            fn drop(&mut self) {
                let Self(name, call) = self;
                call.driven = ManuallyDrop::new(call.process.driven.lock());
                call.name_call(name);
            }
        }
        self.send_any_output();
        let name = self.call_name();
        // SAFETY: `Relock` puts a new guard in its place before it is used again, even on a panic.
        unsafe { ManuallyDrop::drop(&mut self.driven) };
        let _relock = Relock(name, self);
        work()
    }

    /// A program that polls lets others run, under a schedule or where cores are short.
    #[inline(always)]
    pub(crate) fn offer_turn(&mut self) {
        if self.process.pace.scheduled | (self.process.pace.spins == 0) {
            self.give_up_turn();
        }
    }

    #[inline(never)]
    fn give_up_turn(&mut self) {
        let process = self.process;
        if process.pace.scheduled {
            self.unlocked(|| process.host.take_turn(Turn::Fruitless));
        } else {
            self.unlocked(|| process.host.yield_now());
        }
    }

    /// For a call that has nothing to wait for, but that a program may repeat until another rank's
    /// operation has been served here.
    #[inline(always)]
    pub(crate) fn poll_now_and_then(&mut self) {
        let polls = self.process.pace.polls_per_service.div_ceil(CALLS_PER_POLL);
        self.driven.polls_until_service = self.driven.polls_until_service.saturating_sub(polls);
        if self.driven.polls_until_service == 0 {
            fabric_trait::hint::unlikely();
            self.poll();
            self.offer_turn_now_and_then();
        }
    }

    #[inline(always)]
    pub(crate) fn offer_turn_now_and_then(&mut self) {
        self.driven.polls_since_offer = (self.driven.polls_since_offer + 1) % POLLS_PER_OFFER;
        if self.process.pace.scheduled || self.driven.polls_since_offer == 0 {
            self.offer_turn();
        }
    }

    /// Runs one of the engine's fast paths that poll.
    #[inline(always)]
    pub(crate) fn spinning<T>(&mut self, work: impl FnOnce(&mut Engine, &mut Spin) -> T) -> T {
        self.process.spin_in(&mut self.driven, work)
    }

    /// Returns whether anything happened.
    #[inline(always)]
    fn step(&mut self) -> bool {
        let Driven { engine, polls_until_service, .. } = &mut **self.driven;
        let mut heard = false;
        if *polls_until_service == 0 {
            *polls_until_service = self.process.pace.polls_per_service;
            heard = self.process.service(engine);
        }
        *polls_until_service = polls_until_service.saturating_sub(1);
        // A poll before it would only take the answer to its result for unexpected.
        if engine.has_user_work() { self.do_user_work() } else { engine.poll() | heard }
    }

    /// Runs a reduction with the user's own operation, which may itself call MPI, or a script.
    #[cold]
    fn do_user_work(&mut self) -> bool {
        let Some(mut work) = self.collectives().next_user_work() else { return false };
        self.unlocked(|| work.run());
        self.collectives().finish_user_work(work);
        true
    }

    #[inline(always)]
    fn wait_until(&mut self, wait: Wait<'_>, mut is_over: impl FnMut(&mut Engine) -> bool) {
        if !self.spin_until(wait, &mut is_over) {
            self.linger(wait, &mut is_over);
        }
    }

    /// Gives up once nothing has happened for a while, or if another thread needs the engine.
    #[inline(always)]
    fn spin_until(
        &mut self,
        wait: Wait<'_>,
        is_over: &mut (impl FnMut(&mut Engine) -> bool + ?Sized),
    ) -> bool {
        while !is_over(self) {
            let mut spins = self.process.pace.spins;
            while !self.step() {
                if spins == 0 || self.process.driven.is_contended() {
                    return false;
                }
                spins -= 1;
                std::hint::spin_loop();
            }
            if let Wait::Any(ids) = wait
                && ids.len() > FEW_REQUESTS
            {
                self.poll_for(ids.len());
            }
        }
        true
    }

    #[inline(never)]
    fn linger(&mut self, wait: Wait<'_>, is_over: &mut dyn FnMut(&mut Engine) -> bool) {
        let process = self.process;
        process.lingerers.store(process.lingerers.load(Relaxed) + 1, Relaxed);
        process.wake_sleepers(&mut self.driven);
        let began = process.now();
        let (name, sleep_after, mut known) = (self.call_name(), process.pace.sleep_after, None);
        let (mut now, mut quiet_since, mut served) = (began, began, began);
        loop {
            // Other ranks' messages may keep a rank busy whose own wait will never end.
            if now >= began + sleep_after {
                let id =
                    *known.get_or_insert_with(|| self.diagnosis().begin_wait(name, wait, began));
                self.diagnosis().keep_waiting(id);
            }
            let yields = now < quiet_since + sleep_after && process.host.is_yield_brief();
            let stirred = if yields {
                self.give_way();
                false
            } else {
                sleepers::sleep(&mut Sleeping { call: self, now, quiet: now - quiet_since })
            };
            if is_over(self) {
                break;
            }
            // Ranks that take turns on a core pay for each other's every instruction.
            if !yields || process.pace.scheduled || now - served >= SERVICE_BETWEEN_YIELDS {
                (self.driven.polls_until_service, served) = (0, now);
            }
            let stirred = stirred || self.step();
            if stirred {
                if self.spin_until(wait, is_over) {
                    break;
                }
                process.wake_sleepers(&mut self.driven);
            }
            now = process.now();
            quiet_since = if stirred { now } else { quiet_since };
        }
        known.into_iter().for_each(|id| self.diagnosis().end_wait(id));
        process.lingerers.store(process.lingerers.load(Relaxed) - 1, Relaxed);
    }

    fn give_way(&mut self) {
        let process = self.process;
        self.let_go(|| {
            for _ in 0..MOST_YIELDS_TO_OTHERS {
                process.host.yield_now();
                if !process.driven.is_contended() {
                    break;
                }
            }
        });
    }

    /// Tells `hear` of every event from now on, on any thread and with the engine held. `deliver`
    /// runs as each of the program's calls ends, and may call MPI.
    pub fn listen(&mut self, hear: impl FnMut(&Event) + Send + 'static, deliver: fn()) {
        if self.process.after_call.set(deliver).is_ok() {
            self.p2p.listen(hear);
        }
    }

    #[inline(always)]
    fn send_any_output(&mut self) {
        if self.has_output() {
            self.process.send_output(self);
        }
    }
}

/// A wait in which nothing has happened for `quiet`.
struct Sleeping<'c, 'a> {
    call: &'c mut Call<'a>,
    now: Instant,
    quiet: Duration,
}

impl Waiter for Sleeping<'_, '_> {
    fn sleepers(&mut self) -> &mut Sleepers {
        &mut self.call.driven.sleepers
    }

    fn ticket(&self) -> Ticket {
        self.call.process.host.ticket()
    }

    #[inline(always)]
    fn arm_and_poll(&mut self) -> bool {
        self.call.p2p.set_armed(true);
        self.call.driven.polls_until_service = 0;
        // Where nothing comes unless the rank sleeps, the last poll still holds.
        !self.call.process.pace.scheduled && self.call.step()
    }

    #[inline(always)]
    fn sleep_unlocked(&mut self, ticket: Ticket) {
        let process = self.call.process;
        let soon = || process.now() + (self.quiet / SLEEP_SHARE).max(SHORTEST_SLEEP);
        let soon = (!process.pace.scheduled).then(soon);
        // What goes out may start a timer.
        self.call.send_any_output();
        let deadline = self.call.start_timers(self.now).into_iter().chain(soon).min();
        self.call.let_go(|| process.host.sleep(ticket, deadline));
    }

    fn disarm(&mut self) {
        self.call.p2p.set_armed(false);
    }
}

/// Requests never become incomplete, so each is looked at only until it is complete.
#[inline(always)]
fn are_complete(mut rest: &[RequestId]) -> impl FnMut(&mut Engine) -> bool {
    move |engine| {
        while let [first, others @ ..] = rest
            && engine.p2p.is_complete(*first)
        {
            rest = others;
        }
        rest.is_empty()
    }
}

impl Drop for Call<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let driven = unsafe { ManuallyDrop::take(&mut self.driven) };
        // One branch, or the compiler would not inline the drop.
        if driven.engine.has_output() | driven.sleepers.must_wake() | !driven.is_by_bias() {
            self.process.end_call(driven);
        }
    }
}

impl Deref for Call<'_> {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.driven.engine
    }
}

impl DerefMut for Call<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.driven.engine
    }
}
