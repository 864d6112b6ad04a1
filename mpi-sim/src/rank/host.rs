//! What the runtime and the engine see of the simulator.

use super::turn::{NEVER, Pause};
use super::{Executor, SimRank};
use crate::{Decision, Record, What};
use fabric_sim::Phase;
use fabric_trait::Rank;
use mpi_core::WindowId;
use mpi_core::report::Report;
use mpi_core::{Answer, Choice, ControlMessage, Event, Incident, Instant, Name, Outward};
use mpi_runtime::WindowCall;
use mpi_runtime::variables::{Question, Variable};
use mpi_runtime::{Backend, Engine, Host, Inbound, Pace, Service, Ticket, Turn};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(super) struct SimHost {
    pub sim_rank: Arc<SimRank>,
    pub executor: Arc<dyn Executor>,
    pub hears_of_parking: OnceLock<fn(bool)>,
}

impl SimHost {
    #[inline(always)]
    fn parked(&self, wait: impl FnOnce()) {
        let hear = self.hears_of_parking.get();
        hear.into_iter().for_each(|hear| hear(true));
        wait();
        hear.into_iter().for_each(|hear| hear(false));
    }

    #[inline(always)]
    fn pause(&self, pause: Pause) {
        self.parked(|| self.executor.pause(pause));
    }

    fn stay_away(&self, time: Duration) {
        self.parked(|| self.executor.arrive());
        if !time.is_zero() {
            self.sim_rank.note(|done| done.moved = true);
            self.pause(Pause::Computes { until: self.sim_rank.now() + time.as_nanos() as u64 });
        }
    }

    fn enter(&self, name: &'static str) {
        self.parked(|| self.executor.arrive());
        let sim_rank = &self.sim_rank;
        let has_finding = sim_rank.witness.on_call();
        let mut state = sim_rank.lock();
        let is_polling = state.clock.futile_polls > 0;
        state.done.moved |= !is_polling || state.clock.has_watched();
        let has_failed = state.done.reports().iter().any(|report| report.verdict.ends_job());
        let pause = state.clock.enter_call();
        if let Some(pause) =
            pause.or((has_failed || has_finding).then_some(Pause::Computes { until: 0 }))
        {
            drop(state);
            self.pause(pause);
            state = sim_rank.lock();
        }
        sim_rank.mailbox.set_now(state.clock.now);
        state.done.called = true;
        state.digest.add_text(name);
        // A thread that polls on must not make another's wait seem new.
        state.has_slept = state.has_slept && crate::steps::polls(name);
        if !(is_polling || state.chooser.is_missing()) || !crate::steps::polls(name) {
            sim_rank.trace(&mut state, || What::Call(name.into()));
        }
    }
}

impl Host for SimHost {
    fn pace(&self) -> Pace {
        Pace {
            scheduled: true,
            spins: 0,
            slow_polls: false,
            polls_per_service: 1,
            sleep_after: Duration::ZERO,
        }
    }

    fn now(&self) -> Instant {
        let (now, is_long) =
            self.sim_rank.briefly(|it| (it.clock.read(), it.clock.has_watched_long()));
        if is_long {
            self.executor.watches_the_clock();
        }
        Instant(now)
    }

    fn glance(&self) -> (Instant, bool) {
        self.sim_rank.briefly(|state| {
            let now = Instant(state.clock.read());
            state.clock.forgive_readings();
            (now, !state.inbox.is_empty())
        })
    }

    fn take_turn(&self, turn: Turn) {
        match turn {
            Turn::Enter(name) => self.enter(name),
            Turn::Fruitless => self.yield_now(),
            Turn::Away(time) => self.stay_away(time),
        }
    }

    fn yield_now(&self) {
        let pause = self.sim_rank.briefly(|state| {
            // Polls that change nothing would otherwise wake the rank's sleepers at every turn.
            state.must_wake &= !state.clock.polls_quietly();
            state.clock.poll_in_vain()
        });
        pause.into_iter().for_each(|pause| self.parked(|| self.executor.pause_after_poll(pause)));
    }

    #[inline(always)]
    fn sleep(&self, _: Ticket, deadline: Option<Instant>) {
        let mut state = self.sim_rank.lock();
        if !std::mem::replace(&mut state.has_slept, true) {
            state.clock.note_progress();
            self.sim_rank.trace(&mut state, || What::Waits);
        }
        let until = deadline.map_or(NEVER, |deadline| state.clock.wake_time(deadline.0));
        drop(state);
        self.pause(Pause::Listens { until });
    }

    fn wake_sleepers(&self) {
        self.sim_rank.lock().must_wake = true;
    }

    fn next_control(&self) -> Option<Inbound> {
        self.sim_rank.lock().inbox.pop_front()
    }

    fn send_control(&self, to: Rank, message: ControlMessage) {
        let to = self.sim_rank.numbering.in_network(to);
        self.sim_rank.note(|done| done.control.push((to, message)));
    }

    /// A process's name is all that it takes to reach it.
    fn open_to_other_jobs(&self) -> Result<(Vec<u8>, Option<Backend>), String> {
        Ok((Vec::new(), self.sim_rank.open_for_other_jobs()))
    }

    fn send_to_other_job(&self, to: Name, outward: Outward) {
        let to = Rank(to.0.try_into().unwrap_or(u32::MAX));
        match outward {
            Outward::Meet { rank, .. } => self.sim_rank.numbering.meet(rank, to),
            Outward::Message(message) => {
                self.sim_rank.note(|done| done.control.push((to, message)))
            }
            Outward::Forget => {}
        }
    }

    fn ask_launcher(&self, ticket: u32, service: Service) {
        self.sim_rank.note(|done| done.remark().services.push((ticket, service)));
    }

    fn connect_timeout(&self) -> Option<Duration> {
        mpi_runtime::Settings::default().connect_timeout
    }

    fn application_number(&self) -> Option<u32> {
        let ends = &self.sim_rank.world.command_ends;
        ends.iter().position(|&end| self.sim_rank.rank.0 < end).map(|at| at as u32)
    }

    fn on_incident(&self, engine: &mut Engine, incident: Incident) {
        let SimRank { setup, numbering, .. } = &*self.sim_rank;
        self.report(
            &engine.report(&incident, |rank| Some(setup.host_name(numbering.in_network(rank)))),
        );
    }

    fn report(&self, report: &Report) {
        self.sim_rank.note(|done| done.remark().reports.push(report.clone()));
    }

    fn name(&self) -> String {
        self.sim_rank.setup.host_name(self.sim_rank.rank)
    }

    fn tell_of_parking(&self, hear: fn(bool)) {
        self.hears_of_parking.get_or_init(|| hear);
    }

    fn ask(&self, question: Question) -> Vec<Variable> {
        self.executor.ask(question)
    }

    fn is_forked(&self) -> bool {
        self.executor.is_forked()
    }

    fn on_window_call(&self, engine: &mut Engine, window: WindowId, call: WindowCall<'_>) {
        self.sim_rank.witness.on_window_call(engine, window, call);
    }

    fn on_return(&self) {
        self.sim_rank.witness.on_return();
    }

    fn on_finalize_begun(&self) {
        self.sim_rank.witness.on_finalize();
        self.sim_rank.note(|done| done.phase = Some(Phase::Finalize));
    }

    fn on_finalize_ended(&self, engine: &mut Engine) {
        self.sim_rank.note(|done| done.remark().counters = Some(Box::new(engine.counters())));
    }

    fn finalize(&self) {
        // Once it has left, it can no longer be asked for source lines.
        if self.sim_rank.witness.has_last_words() {
            self.executor.pause(Pause::Computes { until: 0 });
        }
        let mut state = self.sim_rank.lock();
        state.has_finalized = true;
        self.sim_rank.trace(&mut state, || What::Finalized);
        drop(state);
        self.executor.leave();
    }

    fn abort(&self, status: i32) -> ! {
        self.executor.arrive();
        loop {
            self.executor.pause(Pause::Fails { status: status as u8 });
        }
    }
}

/// Steers the engine's choices and watches its events.
pub(super) struct Observer(pub Arc<SimRank>);

impl mpi_core::Schedule for Observer {
    fn choose(&mut self, choice: Choice<'_>) -> Option<u32> {
        self.0.lock().chooser.choose(choice)
    }

    /// A run that steers nothing keeps no sources, and its other answers would not fit without.
    fn answered(&mut self, answer: Answer) {
        let state = &mut *self.0.lock();
        let decision = state.chooser.note(answer);
        if self.0.setup.record == Record::Everything && self.steers() {
            let matches = &mut state.done.remark().matches;
            matches.pop_if(|last| matches!(last, Decision::Missed { .. }) && decision.is_test());
            matches.push(decision);
        }
    }

    fn steers(&self) -> bool {
        self.0.setup.schedule.steers()
    }

    fn worked_on(&mut self, bytes: usize) {
        self.0.note(|done| done.moved = true);
        let machine = self.0.setup.schedule.machine.iter();
        machine.for_each(|machine| self.0.mailbox.spend(machine.copy_nanos(bytes)));
    }

    fn observe(&mut self, event: &Event) {
        self.0.witness.on_event(event);
        let state = &mut *self.0.lock();
        state.chooser.observe(event);
        match *event {
            Event::Sent { to: peer, message, tag, len, .. }
            | Event::Matched { from: peer, message, tag, len, .. } => {
                state.digest.add([(peer.0 as u64) << 32 | message as u64, tag as u64, len as u64]);
                state.clock.note_progress();
                state.done.moved = true;
            }
            Event::WildcardMatched { number, source }
            | Event::WildcardProbed { number, source } => {
                state.done.remark().matches.push(Decision::Source { number, source });
            }
            Event::LinkDown { cause, .. } => state.done.remark().links_lost.push(cause),
            _ => {}
        }
        self.0.trace(state, || {
            let mut event = *event;
            if let Event::Sent { to: peer, .. }
            | Event::Unexpected { from: peer, .. }
            | Event::Matched { from: peer, .. }
            | Event::LinkUp { peer, .. }
            | Event::LinkDown { peer, .. } = &mut event
            {
                *peer = self.0.numbering.in_network(*peer);
            }
            What::Event(event)
        });
    }
}
