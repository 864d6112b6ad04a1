//! What a tool in the program's own process may see of this rank's messages and links.

use super::P2p;
use crate::choice::{Answer, Choice, Schedule};
use crate::event::Event;
use fabric_trait::Fabric;

/// Takes the schedule's place, so that a rank with no tool pays for no second branch.
struct Listener<L> {
    hear: L,
    schedule: Option<Box<dyn Schedule>>,
}

impl<L: FnMut(&Event) + Send> Schedule for Listener<L> {
    fn choose(&mut self, choice: Choice<'_>) -> Option<u32> {
        self.schedule.as_mut()?.choose(choice)
    }

    fn steers(&self) -> bool {
        self.schedule.as_ref().is_some_and(|schedule| schedule.steers())
    }

    fn observe(&mut self, event: &Event) {
        self.schedule.iter_mut().for_each(|schedule| schedule.observe(event));
        (self.hear)(event);
    }

    fn answered(&mut self, answer: Answer) {
        self.schedule.iter_mut().for_each(|schedule| schedule.answered(answer));
    }

    fn worked_on(&mut self, bytes: usize) {
        self.schedule.iter_mut().for_each(|schedule| schedule.worked_on(bytes));
    }
}

/// A rank's traffic as it stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub frames_sent: u64,
    pub frames_received: u64,
    pub unexpected_messages: u64,
    /// The ranks that it has sent to or heard from.
    pub peers: u64,
}

impl<F: Fabric> P2p<F> {
    /// Tells `hear` of every event from now on. The engine then always says that it may have
    /// output, so that its driver looks in at the end of each call.
    pub fn listen(&mut self, hear: impl FnMut(&Event) + Send + 'static) {
        let schedule = self.journal.schedule.take();
        self.journal.schedule = Some(Box::new(Listener { hear, schedule }));
        self.journal.keep_output_noted();
    }

    /// It takes time for each peer that has been met.
    pub fn traffic(&self) -> Traffic {
        let unexpected_messages = self.unexpected.len() as u64;
        let mut traffic = Traffic { unexpected_messages, ..Traffic::default() };
        for (_, peer) in self.peers.iter() {
            traffic.frames_sent += peer.frames_sent;
            traffic.frames_received += peer.frames_handled;
            traffic.peers += 1;
        }
        traffic
    }
}
