//! A rank's engine behind its lock, and the only wait loop.

use crate::{Backend, BiasedLock, Guard, Host, Inbound, Pace, Turn};
use fabric_trait::{Fabric, Rank};
use mpi_core::{Instant, RequestId, Status, Wait};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

pub type Engine = mpi_core::Engine<Backend>;

/// The events that a call which must not wait handles at most.
const EVENTS_PER_POLL: u32 = 64;

struct Driven {
    engine: Engine,
    polls_until_service: u32,
}

pub struct Process {
    driven: BiasedLock<Driven>,
    host: Box<dyn Host>,
    pace: Pace,
    rank: Rank,
    size: u32,
}

/// One MPI call's hold on the engine. Waiting lets go of it now and then.
pub struct Call<'a> {
    process: &'a Process,
    name: &'static str,
    driven: ManuallyDrop<Guard<'a, Driven>>,
}

/// What one turn of the helper thread came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helped {
    /// The application has the engine.
    NotNeeded,
    /// There may be more to do at once.
    Progress,
    Idle {
        deadline: Option<Instant>,
    },
}

impl Process {
    pub fn new(engine: Engine, host: Box<dyn Host>) -> Arc<Self> {
        let (rank, size, pace) = (engine.config().rank, engine.config().size, host.pace());
        let driven = BiasedLock::new(Driven { engine, polls_until_service: 0 });
        Arc::new(Self { driven, host, pace, rank, size })
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn now(&self) -> Instant {
        self.host.now()
    }

    #[inline(always)]
    pub fn enter(&self, name: &'static str) -> Call<'_> {
        if self.pace.scheduled {
            self.host.take_turn(Turn::Enter(name));
        }
        Call { process: self, name, driven: ManuallyDrop::new(self.driven.lock()) }
    }

    /// Answers the control channel and moves messages, unless the application is doing so.
    pub fn help(&self) -> Helped {
        let Some(mut driven) = self.driven.try_lock_as_helper() else { return Helped::NotNeeded };
        let engine = &mut driven.engine;
        let mut progress = self.service(engine);
        for _ in 0..EVENTS_PER_POLL {
            if !engine.poll() {
                break;
            }
            progress = true;
        }
        self.send_output(engine);
        if progress { Helped::Progress } else { Helped::Idle { deadline: engine.next_deadline() } }
    }

    /// Waits until every rank has called this.
    pub fn finalize(&self) {
        let mut call = self.enter("MPI_Finalize");
        let request = call.start_finalize();
        call.wait_for(request);
        drop(call);
        self.host.finalize();
    }

    pub fn abort(&self, status: i32) -> ! {
        self.host.abort(status)
    }

    /// Hands the engine the time and its control messages. Returns whether there were any.
    #[inline(never)]
    fn service(&self, engine: &mut Engine) -> bool {
        let mut heard = false;
        engine.tick(self.host.now());
        while let Some(inbound) = self.host.next_control() {
            heard = true;
            match inbound {
                Inbound::Message(from, message) => engine.on_control(from, message),
                Inbound::PeerLeft(peer) => engine.on_peer_left(peer),
                Inbound::HostLost(peer) => engine.on_host_lost(peer),
            }
        }
        self.send_output(engine);
        heard
    }

    #[inline(never)]
    fn send_output(&self, engine: &mut Engine) {
        while let Some((to, message)) = engine.next_control() {
            self.host.send_control(to, message);
        }
        while let Some(incident) = engine.next_incident() {
            self.host.on_incident(engine, incident);
        }
    }
}

impl Call<'_> {
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Waits for a request and frees it.
    #[inline(always)]
    pub fn wait_for(&mut self, request: RequestId) -> Status {
        if !self.is_complete(request) {
            self.wait_until(Wait::All(&[request]), |engine| engine.is_complete(request));
        }
        self.take(request).unwrap_or_default()
    }

    pub fn wait(&mut self, wait: Wait<'_>) {
        if let Wait::All(mut rest) = wait {
            // Requests never become incomplete, so each is looked at only until it is complete.
            self.wait_until(wait, |engine| {
                while let [first, others @ ..] = rest
                    && engine.is_complete(*first)
                {
                    rest = others;
                }
                rest.is_empty()
            });
        } else {
            self.wait_until(wait, |engine| engine.is_satisfied(wait));
        }
    }

    /// Makes progress without waiting, and says whether `wait` would return now.
    pub fn test(&mut self, wait: Wait<'_>) -> bool {
        let mut events = 0;
        while !self.is_satisfied(wait) {
            events += 1;
            if events > EVENTS_PER_POLL || !self.step() {
                let name = self.name;
                self.driven.engine.note_fruitless(name, wait);
                self.note_fruitless();
                return false;
            }
        }
        let admitted = self.choose(mpi_core::Choice::Admit) != Some(0);
        if admitted {
            self.note_fruitful(wait);
        } else {
            self.note_fruitless();
        }
        admitted
    }

    /// Makes progress without waiting.
    pub fn poll(&mut self) {
        for _ in 0..EVENTS_PER_POLL {
            if !self.step() {
                break;
            }
        }
    }

    /// Runs `work`, such as a user's callback, without the engine's lock.
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Relock<'c, 'a>(&'c mut Call<'a>);
        impl Drop for Relock<'_, '_> {
            fn drop(&mut self) {
                self.0.driven = ManuallyDrop::new(self.0.process.driven.lock());
            }
        }
        self.send_any_output();
        // SAFETY: `Relock` puts a new guard in its place before it is used again, even on a panic.
        unsafe { ManuallyDrop::drop(&mut self.driven) };
        let _relock = Relock(self);
        work()
    }

    fn note_fruitless(&mut self) {
        let process = self.process;
        if process.pace.scheduled {
            self.unlocked(|| process.host.take_turn(Turn::Fruitless));
        } else if process.pace.spins == 0 {
            self.unlocked(|| process.host.yield_now());
        }
    }

    /// Returns whether anything happened.
    #[inline(always)]
    fn step(&mut self) -> bool {
        let Driven { engine, polls_until_service } = &mut **self.driven;
        let mut heard = false;
        if *polls_until_service == 0 {
            *polls_until_service = self.process.pace.polls_per_service;
            heard = self.process.service(engine);
        }
        *polls_until_service = polls_until_service.saturating_sub(1);
        engine.poll() | heard
    }

    #[inline(always)]
    fn wait_until(&mut self, wait: Wait<'_>, mut is_over: impl FnMut(&mut Engine) -> bool) {
        if !self.spin_until(&mut is_over) {
            self.linger(wait, &mut is_over);
        }
    }

    /// Gives up, and returns false, once nothing has happened for a while.
    #[inline(always)]
    fn spin_until(&mut self, is_over: &mut (impl FnMut(&mut Engine) -> bool + ?Sized)) -> bool {
        while !is_over(self) {
            let mut spins = self.process.pace.spins;
            while !self.step() {
                let Some(left) = spins.checked_sub(1) else { return false };
                spins = left;
                std::hint::spin_loop();
            }
        }
        true
    }

    #[inline(never)]
    fn linger(&mut self, wait: Wait<'_>, is_over: &mut dyn FnMut(&mut Engine) -> bool) {
        let process = self.process;
        let began = process.now();
        let (name, mut known) = (self.name, None);
        loop {
            if process.now() - began < process.pace.sleep_after {
                self.unlocked(|| process.host.yield_now());
            } else {
                let id = *known.get_or_insert_with(|| self.begin_wait(name, wait, began));
                self.keep_waiting(id);
                self.sleep();
            }
            if self.spin_until(is_over) {
                return known.into_iter().for_each(|id| self.end_wait(id));
            }
        }
    }

    /// Arms, polls once more and only then sleeps, or a wake-up could be missed.
    fn sleep(&mut self) {
        let process = self.process;
        self.fabrics_mut().iter_mut().for_each(Fabric::arm);
        self.driven.polls_until_service = 0;
        if !self.step() {
            let deadline = self.next_deadline();
            self.unlocked(|| process.host.sleep(deadline));
            self.driven.polls_until_service = 0;
        }
        self.fabrics_mut().iter_mut().for_each(Fabric::disarm);
    }

    #[inline(always)]
    fn send_any_output(&mut self) {
        if self.has_output() {
            self.process.send_output(self);
        }
    }
}

impl Drop for Call<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.send_any_output();
        // SAFETY: the guard is not used again.
        unsafe { ManuallyDrop::drop(&mut self.driven) };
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
