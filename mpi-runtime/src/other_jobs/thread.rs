//! The thread that carries control messages between jobs, and watches whomever they go to.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fabric_trait::descriptor;
use mpi_core::report::{Report, Verdict};
use mpi_core::{Absence, ControlMessage, Inward, Name, Outward, Silence};

use super::{Contact, OtherJobs};
use crate::control::handshake::Secret;
use crate::control::{ControlChannel, ControlEvent, Health};
use crate::progress_thread::ControlQueues;
use crate::startup::address::tcp_addresses;
use crate::{AwakeClock, Inbound};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Lets a launcher, which knows the signal, be the one to report a death.
const DEATH_GRACE: Duration = Duration::from_secs(1);
/// How long the last messages may take to go.
const LAST_WORDS: Duration = Duration::from_secs(2);

struct Thread {
    channel: ControlChannel<Name>,
    queues: Arc<ControlQueues>,
    /// Those that have been met, and that nothing has been sent to yet.
    contacts: HashMap<Name, Contact>,
    /// The rest, each with the time from which calls to it have failed.
    watched: HashMap<Name, Option<Duration>>,
    clock: AwakeClock,
    path_deadline: Duration,
}

pub(super) fn start(
    jobs: &OtherJobs,
    channel: ControlChannel<Name>,
    orders: Receiver<Option<(Name, Outward)>>,
) -> io::Result<JoinHandle<()>> {
    let mut thread = Thread {
        channel,
        queues: jobs.queues.clone(),
        contacts: HashMap::new(),
        watched: HashMap::new(),
        clock: AwakeClock::start(),
        path_deadline: jobs.settings.path_deadline,
    };
    let uplink = jobs.uplink.clone();
    crate::unsignalled::spawn("keel-other-jobs", move || {
        crate::standstill::ignore_this_thread();
        if catch_unwind(AssertUnwindSafe(|| thread.serve(&orders))).is_err() {
            let summary = format!("the thread of {} for other jobs panicked", uplink.who());
            uplink.fail(&Report::new(Verdict::Internal, summary));
        }
        if !descriptor::are_intact() {
            // The numbers of its sockets may be the program's by now.
            std::mem::forget(thread);
        }
    })
}

impl Thread {
    fn serve(&mut self, orders: &Receiver<Option<(Name, Outward)>>) {
        let (mut heard, mut next_look) =
            (Vec::<ControlEvent<ControlMessage, _>>::new(), Instant::now());
        let mut leave_by = None;
        loop {
            for order in orders.try_iter() {
                match order {
                    Some((peer, outward)) => self.obey(peer, outward),
                    None => leave_by = Some(Instant::now() + LAST_WORDS),
                }
            }
            let now = Instant::now();
            if leave_by.is_some_and(|time| now >= time || self.channel.is_flushed()) {
                return;
            } else if now >= next_look {
                self.look();
                next_look = now + LOOK_EVERY;
            }
            if !self.channel.turn(LOOK_EVERY, &mut heard) {
                return;
            }
            for event in heard.drain(..) {
                if let ControlEvent::Message { from, message } = event {
                    self.queues.deliver_and_wake(Inbound::OtherJob(from, Inward::Message(message)));
                }
            }
        }
    }

    fn obey(&mut self, peer: Name, outward: Outward) {
        match outward {
            Outward::Meet { contact, .. } => {
                // With no address, it is soon found absent.
                let unreadable = |_| Contact { key: [0; 16], port: 0, addresses: Vec::new() };
                self.contacts
                    .insert(peer, postcard::from_bytes(&contact).unwrap_or_else(unreadable));
            }
            Outward::Message(message) => {
                if let Some(Contact { key, port, addresses }) = self.contacts.remove(&peer) {
                    self.channel.meet(peer, tcp_addresses(&addresses, port), Secret::from_key(key));
                    self.watched.insert(peer, None);
                }
                self.channel.send(peer, &message);
            }
            Outward::Forget => {
                self.contacts.remove(&peer);
                self.watched.remove(&peer);
                self.channel.forget(peer);
            }
        }
    }

    /// An absence is told at each look, until the engine has the process forgotten.
    fn look(&mut self) {
        let now = self.clock.read();
        for (&peer, failing_since) in &mut self.watched {
            let (silence, evidence) = match self.channel.watch(peer) {
                Some(Health::Alive) | None => {
                    *failing_since = None;
                    continue;
                }
                Some(Health::Gone) => {
                    let is_over = now >= *failing_since.get_or_insert(now) + DEATH_GRACE;
                    let evidence = "it has closed its connections, and no longer listens";
                    (if is_over { Silence::Ended } else { Silence::Refuses }, vec![evidence.into()])
                }
                Some(Health::Failing(failure)) => {
                    let is_over = now >= *failing_since.get_or_insert(now) + self.path_deadline;
                    match (is_over, self.channel.is_denied(peer)) {
                        (true, _) => (Silence::Overdue, failure.attempts),
                        (false, true) => (Silence::Refuses, failure.attempts),
                        (false, false) => continue,
                    }
                }
            };
            let absence = Inward::Absent(Absence { silence, evidence });
            self.queues.deliver_and_wake(Inbound::OtherJob(peer, absence));
        }
    }
}
