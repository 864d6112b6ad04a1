//! One rank's state machine. It never blocks, and does nothing unless it is called. It owns nothing
//! but its parts, and routes events between them.

use crate::collective::{CollectiveState, Collectives};
use crate::config::Config;
use crate::control::{ControlMessage, Inward, Outward, Relay};
use crate::counters::Counters;
use crate::diagnosis::{Describer, Detail, Diagnosis, Parts, Snapshot, Watch};
use crate::dynamic::{Action, Dynamic, DynamicState};
use crate::finalize::{Barrier, Stage};
use crate::jobs::Name;
use crate::journal::Incident;
use crate::p2p::{Composite, P2p, Parent, RequestId, Status, Upcall};
use crate::peers::Peers;
use crate::planted::planted;
use crate::report::Report;
use crate::rma::{Rma, RmaState};
use crate::surroundings::Surroundings;
use crate::time::Instant;
use fabric_trait::{Fabric, Rank};

/// The driver calls [`Engine::poll`] until it finds nothing, [`Engine::tick`] by
/// [`Engine::next_deadline`], and carries the [`Output`].
pub struct Engine<F> {
    pub p2p: P2p<F>,
    pub peers: Peers,
    collectives: CollectiveState,
    rma: RmaState,
    dynamic: Box<DynamicState>,
    watch: Box<Watch>,
    barrier: Barrier,
    relay: Relay,
}

/// What the driver is to carry.
pub enum Output {
    Control(Rank, ControlMessage),
    OtherJob(Name, Outward),
    Incident(Incident),
}

// SAFETY: the raw pointers within are to buffers that their requests use, whichever thread holds
// the engine. Everything else is `Send`.
unsafe impl<F: Send> Send for Engine<F> {}

impl<F: Fabric> Engine<F> {
    /// `fabrics` are in order of preference. Those of one kind differ in their ports.
    pub fn new(config: Config, fabrics: Vec<F>) -> Self {
        Self {
            peers: Peers::new(config.size),
            collectives: CollectiveState::default(),
            rma: RmaState::default(),
            dynamic: Box::new(DynamicState::new()),
            watch: Box::new(Watch::new(&config)),
            barrier: Barrier::new(&config),
            relay: Relay::default(),
            p2p: P2p::new(config, fabrics),
        }
    }

    #[inline(always)]
    pub fn collectives(&mut self) -> Collectives<'_, F> {
        Collectives::new(&mut self.collectives, &mut self.p2p, &self.peers)
    }

    #[inline(always)]
    pub fn rma(&mut self) -> Rma<'_, F> {
        Rma::new(&mut self.rma, &mut self.collectives, &mut self.p2p, &self.peers)
    }

    pub fn dynamic(&mut self) -> Dynamic<'_, F> {
        let Self { dynamic: state, collectives, p2p, peers, .. } = self;
        Dynamic { state, collectives, p2p, peers }
    }

    #[inline(always)]
    pub fn diagnosis(&mut self) -> Diagnosis<'_, F> {
        let Self { p2p, peers, collectives, rma, dynamic, watch, barrier, .. } = self;
        Diagnosis::new(
            watch,
            Parts { p2p, peers, collectives, rma, dynamic, stage: barrier.stage() },
        )
    }

    fn describer(&self) -> Describer<'_, F> {
        let Self { p2p, peers, collectives, rma, dynamic, watch, barrier, .. } = self;
        Describer::new(
            &Parts { p2p, peers, collectives, rma, dynamic, stage: barrier.stage() },
            watch,
        )
    }

    /// Without them reports name no host or source line, and the rank has one thread.
    pub fn set_surroundings(&mut self, surroundings: Box<dyn Surroundings>) {
        self.p2p.journal_mut().surroundings = Some(surroundings);
    }

    /// The program may call MPI from many threads at once from now on.
    pub fn allow_threads(&mut self) {
        self.p2p.journal_mut().surroundings.iter_mut().for_each(|around| around.allow_threads());
    }

    /// Names the program's call that holds the engine from now on.
    #[inline(always)]
    pub fn name_call(&mut self, name: &'static str) {
        self.p2p.journal_mut().call = name;
    }

    #[inline(always)]
    pub fn call_name(&self) -> &'static str {
        self.p2p.journal().call
    }

    pub fn counters(&self) -> Counters {
        self.p2p.journal().counters
    }

    /// This rank's state, for proofs, stalls and `keel status`. It may read debug information.
    pub fn snapshot(&self) -> Snapshot {
        self.describer().snapshot(Detail::Everything)
    }

    /// The snapshots of all ranks that answer. The first call asks for them, and a later one has
    /// them.
    pub fn canvass(&mut self) -> Option<Vec<Snapshot>> {
        let snapshots = self.diagnosis().canvass();
        self.note_output();
        snapshots
    }

    /// What to tell the user of an incident. `host_of` names another rank's host, if it can.
    pub fn report(&self, incident: &Incident, host_of: impl Fn(Rank) -> Option<String>) -> Report {
        self.describer().report(incident, host_of)
    }

    /// Handles what has arrived, or sends what waits. Once it returns false, only an event, a
    /// control message or the next deadline gives it more to do.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        let any = self.p2p.poll();
        ((self.p2p.has_upcalls() | self.barrier.request().is_some()) && self.route()) | any
    }

    /// Whether a reduction waits for one of the application's threads.
    #[inline(always)]
    pub fn has_user_work(&self) -> bool {
        self.collectives.has_user_work()
    }

    #[inline(never)]
    fn route(&mut self) -> bool {
        let any = self.p2p.has_upcalls();
        while let Some(upcall) = self.p2p.next_upcall() {
            match upcall {
                Upcall::PartComplete(Parent::Collective(slot), status) => {
                    self.collectives().on_part(slot, status)
                }
                Upcall::PartComplete(Parent::Background(slot), status) => {
                    self.collectives().on_background_part(slot, status)
                }
                Upcall::PartComplete(Parent::Direct(key), status) => {
                    self.rma().on_transfer(key, &status)
                }
                Upcall::PartComplete(Parent::Issued(key), status) => {
                    self.rma().on_issued_part(key, &status)
                }
                Upcall::PartComplete(Parent::Service(key), _) => self.rma().on_service_part(key),
                Upcall::PartComplete(Parent::Partitions(key), _) => {
                    self.p2p.on_partitions_moved(key)
                }
                Upcall::Partitioned(from, bytes) => self.p2p.on_partitioned_notice(from, &bytes),
                Upcall::ActiveMessage(from, bytes) => self.rma().on_active_message(from, &bytes),
            }
        }
        self.barrier.request().is_some_and(|request| self.advance_finalize(request)) | any
    }

    pub fn tick(&mut self, now: Instant) {
        self.p2p.tick(now);
        self.barrier.tick(self.p2p.config(), now);
        if now >= self.dynamic.deadline() {
            self.dynamic().tick(now);
        }
        self.diagnosis().tick(now);
        self.note_output();
    }

    /// Whether to [`Engine::tick`] at `now`.
    #[inline]
    pub fn wants_tick(&self, now: Instant) -> bool {
        self.p2p.wants_tick(now) || self.own_deadline() <= now
    }

    /// When [`Engine::tick`] and [`Engine::poll`] are next needed, even if nothing happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.p2p.deadline().min(self.own_deadline()).if_ever()
    }

    /// The same for a driver that is about to sleep, which then need not wake only to give the
    /// time to work that has just begun.
    #[inline]
    pub fn start_timers(&mut self, now: Instant) -> Option<Instant> {
        self.p2p.start_timers(now).min(self.own_deadline()).if_ever()
    }

    #[inline]
    fn own_deadline(&self) -> Instant {
        self.barrier
            .deadline()
            .min(self.watch.deadline(self.p2p.stirrings()))
            .min(self.dynamic.deadline())
    }

    pub fn on_control(&mut self, from: Rank, message: ControlMessage) {
        if !self.peers.contains(from) || from == self.p2p.config().rank {
            return;
        }
        match message {
            ControlMessage::Setup(message) => self.p2p.on_setup_message(from, message, true),
            ControlMessage::Relayed { from, to, message } if to == self.p2p.config().rank => {
                self.p2p.on_setup_message(from, message, false)
            }
            ControlMessage::Relayed { from, to, message } => {
                self.relay.pass_on(self.p2p.config(), from, to, message);
                self.p2p.journal_mut().counters.relayed += 1;
                self.p2p.journal_mut().note_output();
            }
            ControlMessage::Finalize(message) => {
                self.barrier.on_message(from, message);
                self.barrier.tick(self.p2p.config(), self.p2p.now());
            }
            ControlMessage::Diagnosis(message) => self.diagnosis().on_message(from, message),
            ControlMessage::Dynamic(message) => {
                let from = self.peers.jobs().name_of(from);
                self.dynamic().on_message(from, message);
            }
        }
        self.note_output();
    }

    pub fn on_other_job(&mut self, from: Name, inward: Inward) {
        use crate::diagnosis::Message::Routed;
        self.note_communicators();
        let known = self.peers.jobs().rank_of(from).filter(|&it| self.peers.contains(it));
        match (inward, known) {
            (_, Some(peer)) if !peer.is_of_other_job() => {}
            (Inward::Absent(absence), Some(peer)) => self.dynamic().on_absence(peer, absence),
            (Inward::Message(ControlMessage::Dynamic(it)), _) => {
                self.dynamic().on_message(from, it)
            }
            // The rest are a job's own business.
            (
                Inward::Message(
                    it @ (ControlMessage::Setup(_) | ControlMessage::Diagnosis(Routed(_))),
                ),
                Some(peer),
            ) if !self.dynamic.has_departed(peer) => self.on_control(peer, it),
            _ => {}
        }
    }

    fn note_communicators(&mut self) {
        while let Some(comm) = self.collectives.next_spanning() {
            self.dynamic().on_communicator(&comm);
        }
    }

    /// `peer` has finalized and closed its control connection.
    pub fn on_peer_left(&mut self, peer: Rank) {
        self.barrier.on_peer_left(peer);
    }

    pub fn on_host_lost(&mut self, peer: Rank) {
        self.p2p.journal_mut().tell(Incident::HostLost { peer });
    }

    /// Whether [`Engine::next_output`] may have anything.
    #[inline(always)]
    pub fn has_output(&self) -> bool {
        self.p2p.journal().has_output()
    }

    fn note_output(&mut self) {
        if self.barrier.has_output() | self.watch.has_output() {
            self.p2p.journal_mut().note_output();
        }
    }

    pub fn next_output(&mut self) -> Option<Output> {
        while let Some(finding) = self.p2p.next_finding() {
            self.diagnosis().on_finding(finding);
        }
        while let Some((to, message, is_direct)) = self.p2p.next_setup_message() {
            self.relay.send(self.p2p.config(), to, message, is_direct);
        }
        self.note_communicators();
        // A process is met before anything is sent to it.
        let (to, message) = if let Some((rank, action)) = self.dynamic.next_action() {
            let about = |outward| Some(Output::OtherJob(self.peers.jobs().name_of(rank), outward));
            match action {
                Action::Meet(contact) => return about(Outward::Meet { rank, contact }),
                Action::Forget => return about(Outward::Forget),
                Action::Send(message) => (rank, ControlMessage::Dynamic(message)),
            }
        } else if let Some(next) = self.relay.next_message() {
            next
        } else if let Some((to, message)) = self.watch.next_message() {
            (to, ControlMessage::Diagnosis(message))
        } else if let Some((to, message)) = self.barrier.next_message() {
            (to, ControlMessage::Finalize(message))
        } else {
            let diagnosed = self.watch.next_report().map(|it| Incident::Diagnosed(Box::new(it)));
            return diagnosed
                .or_else(|| self.p2p.journal_mut().next_incident())
                .map(Output::Incident);
        };
        Some(match to.is_of_other_job() {
            true => Output::OtherJob(self.peers.jobs().name_of(to), Outward::Message(message)),
            false => Output::Control(to, message),
        })
    }

    /// Completes once every rank has called this and has had all of its frames taken, and no other
    /// job needs this one.
    pub fn start_finalize(&mut self) -> RequestId {
        self.diagnosis().check_for_leaks();
        self.dynamic().close_ports();
        self.note_output();
        let request = self.p2p.start_composite(Composite::Finalize);
        self.barrier.set_request(Some(request));
        self.p2p.start_drain();
        request
    }

    fn advance_finalize(&mut self, request: RequestId) -> bool {
        if self.p2p.answer_drains() {
            return true;
        }
        let stage = self.barrier.stage();
        let may_leave = stage == Stage::Released
            || planted!(self.p2p.config(), NoLastBarrier) && stage == Stage::InBarrier;
        if stage == Stage::Draining
            && self.p2p.is_flushed()
            && !self.has_strays()
            && self.p2p.is_drained()
            && self.dynamic().take_leave()
        {
            self.barrier.enter();
            self.barrier.tick(self.p2p.config(), self.p2p.now());
            self.note_output();
        } else if may_leave && !self.has_strays() {
            self.barrier.set_request(None);
            self.p2p.complete(request, Status::default());
        } else {
            return false;
        }
        true
    }

    fn has_strays(&mut self) -> bool {
        let has_strays = self.diagnosis().check_for_strays();
        self.note_output();
        has_strays
    }
}
