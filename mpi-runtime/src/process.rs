//! A rank's engine behind its lock, and what the progress thread may do with it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fabric_trait::Rank;
use mpi_core::diagnosis::Snapshot;
use mpi_core::{Communicator, Instant, Output};

use crate::sleepers::Sleepers;
use crate::yields::Yields;
use crate::{Backend, BiasedLock, Call, Guard, Host, Inbound, Mutex, Pace, Turn};

pub type Engine = mpi_core::Engine<Backend>;

/// The events that a call which must not wait handles at most.
pub(crate) const EVENTS_PER_POLL: u32 = 64;

/// What the lock guards.
pub(crate) struct Driven {
    pub engine: Engine,
    pub polls_until_service: u32,
    pub polls_since_offer: u8,
    pub yields: Yields,
    pub sleepers: Sleepers,
}

pub struct Process {
    pub(crate) driven: BiasedLock<Driven>,
    pub(crate) host: Box<dyn Host>,
    pub(crate) pace: Pace,
    /// Application threads in a wait that has outlasted its spin. Written only with the lock.
    pub(crate) lingerers: AtomicU32,
    /// Application threads in the file system, which make no progress even within a wait.
    pub(crate) in_file_system: AtomicU32,
    pub(crate) own: OnceLock<std::sync::Weak<Self>>,
    /// Runs without the engine as each call ends, once a tool listens.
    pub(crate) after_call: OnceLock<fn()>,
    pub(crate) parent: Mutex<Option<Arc<Communicator>>>,
    rank: Rank,
    size: u32,
}

/// What one turn of the progress thread came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The application has the engine.
    NotNeeded,
    /// There may be more to do at once. With `served`, a peer had been waiting for this rank.
    Made {
        served: bool,
    },
    Idle {
        deadline: Option<Instant>,
    },
}

impl Process {
    #[inline(always)]
    pub fn new(engine: Engine, host: Box<dyn Host>) -> Arc<Self> {
        let (rank, size, pace) = (engine.p2p.config().rank, engine.p2p.config().size, host.pace());
        // An engine is a page long, and `Arc::new` would copy it along the stack.
        let mut process = Arc::new_uninit();
        Arc::get_mut(&mut process).expect("it is new").write(Self {
            own: OnceLock::new(),
            in_file_system: AtomicU32::new(0),
            driven: BiasedLock::new(Driven {
                engine,
                polls_until_service: 0,
                polls_since_offer: 0,
                yields: Yields::default(),
                sleepers: Sleepers::default(),
            }),
            host,
            pace,
            lingerers: AtomicU32::new(0),
            after_call: OnceLock::new(),
            parent: Mutex::default(),
            rank,
            size,
        });
        // SAFETY: it has just been written.
        let process = unsafe { process.assume_init() };
        process.own.get_or_init(|| Arc::downgrade(&process));
        process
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

    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    #[inline(always)]
    pub fn enter(&self, name: &'static str) -> Call<'_> {
        if self.pace.scheduled {
            self.host.take_turn(Turn::Enter(name));
        }
        Call::new(self, name)
    }

    /// Whether a schedule gives this rank its turns.
    #[inline(always)]
    pub fn is_scheduled(&self) -> bool {
        self.pace.scheduled
    }

    /// Looks at the engine with no turn taken and no thread woken, unless this thread holds it.
    pub fn peek<T>(&self, look: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        (!self.driven.is_held_by_this_thread()).then(|| look(&mut self.driven.lock().engine))
    }

    /// For a look at an engine that has finalized, and that no schedule runs any more.
    pub fn enter_after_leaving(&self, name: &'static str) -> Call<'_> {
        Call::new(self, name)
    }

    /// Whether the calling thread has the engine.
    pub fn is_held(&self) -> bool {
        self.driven.is_held_by_this_thread()
    }

    /// Waits until every rank has called this. In a child that a rank forked it does nothing.
    pub fn finalize(&self) {
        self.finalize_in("MPI_Finalize", || {});
    }

    /// The same for a call with another name. `last` runs once all ranks have made theirs.
    pub fn finalize_in(&self, name: &'static str, last: impl FnOnce()) {
        if self.host.is_forked() {
            return;
        }
        let mut call = self.enter(name);
        self.host.on_finalize_begun();
        let request = call.start_finalize();
        call.wait_for(request);
        self.host.on_finalize_ended(&mut call);
        drop(call);
        last();
        self.host.finalize();
    }

    /// Hands the engine the time and its control messages. Returns whether there were any.
    #[inline(never)]
    pub(crate) fn service(&self, engine: &mut Engine) -> bool {
        let (now, may_have_control) = self.host.glance();
        let heard = may_have_control && self.read_control(engine, now);
        if !heard && engine.wants_tick(now) {
            engine.tick(now);
        }
        if engine.has_output() {
            self.send_output(engine);
        }
        heard
    }

    #[inline(never)]
    fn read_control(&self, engine: &mut Engine, now: Instant) -> bool {
        let Some(first) = self.host.next_control() else { return false };
        engine.tick(now);
        for inbound in [first].into_iter().chain(std::iter::from_fn(|| self.host.next_control())) {
            match inbound {
                Inbound::Message(from, message) => engine.on_control(from, message),
                Inbound::PeerLeft(peer) => engine.on_peer_left(peer),
                Inbound::HostLost(peer) => engine.on_host_lost(peer),
                Inbound::OtherJob(from, inward) => engine.on_other_job(from, inward),
                Inbound::Answer(ticket, answer) => engine.dynamic().on_answer(ticket, answer),
            }
        }
        true
    }

    #[inline(never)]
    pub(crate) fn send_output(&self, engine: &mut Engine) {
        while let Some(output) = engine.next_output() {
            match output {
                Output::Control(to, message) => self.host.send_control(to, message),
                Output::OtherJob(to, outward) => self.host.send_to_other_job(to, outward),
                Output::Incident(incident) => self.host.on_incident(engine, incident),
            }
        }
    }

    /// Lets go of the engine, where that takes more than one store.
    #[cold]
    #[inline(never)]
    pub(crate) fn end_call(&self, mut driven: Guard<'_, Driven>) {
        let has_output = driven.engine.has_output();
        has_output.then(|| self.send_output(&mut driven.engine));
        self.wake_sleepers(&mut driven);
        drop(driven);
        if has_output {
            self.after_call.get().into_iter().for_each(|deliver| deliver());
            self.host.on_return();
        }
    }

    #[inline(always)]
    pub(crate) fn wake_sleepers(&self, driven: &mut Driven) {
        driven.sleepers.wake(|| {
            fabric_trait::hint::unlikely();
            self.host.wake_sleepers();
        });
    }
}

/// The progress thread's side.
impl Process {
    /// Answers the control channel and moves messages, unless the application is doing so.
    pub fn progress(&self) -> Progress {
        self.driven.try_borrow().map_or(Progress::NotNeeded, |mut it| self.drive(&mut it))
    }

    /// Looks at the engine, unless the application has it.
    pub fn inspect<T>(&self, look: impl FnOnce(&Engine) -> T) -> Option<T> {
        self.driven.try_borrow().map(|driven| look(&driven.engine))
    }

    /// As [`Process::progress`]. After `Idle` the fabrics are armed, for the caller to sleep on.
    pub(crate) fn progress_and_arm(&self) -> Progress {
        let Some(mut driven) = self.driven.try_borrow() else {
            return Progress::NotNeeded;
        };
        if let progress @ Progress::Made { .. } = self.drive(&mut driven) {
            return progress;
        }
        driven.engine.p2p.set_armed(true);
        self.drive(&mut driven)
    }

    fn drive(&self, driven: &mut Driven) -> Progress {
        let engine = &mut driven.engine;
        let served = engine.p2p.served();
        let heard = self.service(engine);
        let events = (0..EVENTS_PER_POLL).take_while(|_| engine.poll()).count();
        self.send_output(engine);
        if !heard && events == 0 {
            return Progress::Idle { deadline: engine.next_deadline() };
        }
        let served = engine.p2p.served() != served;
        self.wake_sleepers(driven);
        Progress::Made { served }
    }

    /// Changes whenever the application takes the engine.
    pub(crate) fn application_turns(&self) -> usize {
        self.driven.application_turns()
    }

    /// Whether an application thread is in a wait, and so makes progress by itself.
    pub(crate) fn is_waiting(&self) -> bool {
        self.lingerers.load(Relaxed) > self.in_file_system.load(Relaxed)
    }

    /// [`Engine::canvass`], if the engine can be had within `timeout`.
    pub(crate) fn canvass_within(&self, timeout: Duration) -> Option<Vec<Snapshot>> {
        let deadline = self.now() + timeout;
        let mut driven = self.driven.borrow_while(|| self.now() < deadline)?;
        self.service(&mut driven.engine);
        let snapshots = driven.engine.canvass();
        self.send_output(&mut driven.engine);
        self.wake_sleepers(&mut driven);
        snapshots
    }
}
