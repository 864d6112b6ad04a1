//! A real host whose control channel, and whose share of the processor, suffer a plan's faults.

use super::Mark;
use super::witness::Monitor;
use fabric_trait::Rank;
use fabric_trait::fault::{Effect, Origin};
use mpi_core::report::Report;
use mpi_core::{ControlMessage, Incident, Instant, Name, Outward};
use mpi_runtime::{Backend, Engine, Host, Inbound, Pace, Service, Ticket, Turn};
use std::time::Duration;

/// How long a slow rank waits for its core, each time that it looks at the control channel.
const SLOWNESS: Duration = Duration::from_millis(20);
/// What a fault holds back wakes nobody when it is let go.
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

pub struct FaultyHost(pub Monitor);

impl FaultyHost {
    fn lasting(&self, is_it: fn(Effect) -> bool) -> Option<usize> {
        let (now, state) = (self.now().0, self.0.state());
        state
            .lasting
            .iter()
            .find(|&&(_, effect, until)| now < until && is_it(effect))
            .map(|it| it.0)
    }

    /// Whether such a fault lasts, which has thereby fired.
    fn meets(&self, is_it: fn(Effect) -> bool) -> bool {
        let fire = |&fault: &usize| self.0.tell(Mark::Fired(fault, Origin::Emulated));
        self.lasting(is_it).inspect(fire).is_some()
    }
}

fn loses(effect: Effect) -> bool {
    matches!(effect, Effect::BrokenControl { .. })
}

fn delays(effect: Effect) -> bool {
    matches!(effect, Effect::SlowControl { .. } | Effect::PulledCable { .. } | Effect::DeadHost)
}

/// The methods that no fault touches.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $name(&self, $($argument: $type),*) $(-> $result)? {
            self.0.host.$name($($argument),*)
        }
    )*};
}

impl Host for FaultyHost {
    fn next_control(&self) -> Option<Inbound> {
        self.0.tell_long_holds();
        if self.meets(|effect| matches!(effect, Effect::SlowRank { .. })) {
            std::thread::sleep(SLOWNESS);
        }
        while let Some(inbound) = self.0.host.next_control() {
            if !(matches!(inbound, Inbound::Message(..)) && self.meets(loses)) {
                self.meets(delays);
                self.0.state().unread.push_back(inbound);
            }
        }
        let (is_held, mut state) = (self.lasting(delays).is_some(), self.0.state());
        if is_held {
            let lost = state.loses.take_if(|(deadline, _)| *deadline <= self.now().0);
            return lost.map(|(_, peer)| Inbound::HostLost(peer));
        }
        state.unsent.drain(..).for_each(|(to, message)| self.0.host.send_control(to, message));
        state.unread.pop_front()
    }

    fn send_control(&self, to: Rank, message: ControlMessage) {
        if self.meets(loses) {
            return;
        }
        let (is_held, mut state) = (self.meets(delays), self.0.state());
        match is_held || !state.unsent.is_empty() {
            true => state.unsent.push((to, message)),
            false => self.0.host.send_control(to, message),
        }
    }

    fn sleep(&self, ticket: Ticket, deadline: Option<Instant>) {
        self.0.host.sleep(ticket, deadline.into_iter().chain([self.now() + LONGEST_SLEEP]).min());
    }

    fn finalize(&self) {
        let unsent = std::mem::take(&mut self.0.state().unsent);
        unsent.into_iter().for_each(|(to, message)| self.0.host.send_control(to, message));
        self.0.host.finalize();
    }

    forward! {
        fn pace() -> Pace;
        fn open_to_other_jobs() -> Result<(Vec<u8>, Option<Backend>), String>;
        fn send_to_other_job(to: Name, outward: Outward);
        fn ask_launcher(ticket: u32, service: Service);
        fn connect_timeout() -> Option<Duration>;
        fn universe_size() -> Option<u32>;
        fn now() -> Instant;
        fn take_turn(turn: Turn);
        fn yield_now();
        fn is_yield_brief() -> bool;
        fn ticket() -> Ticket;
        fn wake_sleepers();
        fn on_incident(engine: &mut Engine, incident: Incident);
        fn report(report: &Report);
        fn name() -> String;
        fn application_number() -> Option<u32>;
        fn is_forked() -> bool;
        fn on_finalize_begun();
        fn on_finalize_ended(engine: &mut Engine);
        fn abort(status: i32) -> !;
    }
}
