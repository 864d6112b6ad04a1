//! Ports, at which two leaders meet.
//!
//! A port queues no call. The client calls again and again, and an accept takes the first call that
//! comes while it waits. So a client that has gone meanwhile is never accepted.

use super::{Dynamic, Introduction, Message, port_error};
use crate::collective::leaders;
use crate::communicator::{Communicator, Context};
use crate::error::Result;
use crate::p2p::{Composite, RequestId};
use crate::time::Instant;
use fabric_trait::{Fabric, Rank};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// What a port's name stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub owner: Introduction,
    pub number: u32,
}

#[derive(Default)]
pub(super) struct Ports {
    open: BTreeMap<u32, OpenPort>,
    opened: u32,
    /// The calls that have been accepted, since an answer may be lost.
    accepted: BTreeMap<(Rank, u32), Context>,
    calls: BTreeMap<u32, Call>,
    calls_made: u32,
    /// What complete requests have made.
    met: FxHashMap<RequestId, Arc<Communicator>>,
}

#[derive(Default)]
struct OpenPort {
    accepts: VecDeque<RequestId>,
    /// The calls that have found no accept.
    callers: BTreeSet<(Rank, u32)>,
}

struct Call {
    request: RequestId,
    to: Rank,
    port: u32,
    timeout: Option<Duration>,
    since: Option<Instant>,
    again: Instant,
    is_withdrawn: bool,
}

impl Ports {
    pub fn forget(&mut self, peer: Rank) {
        self.accepted.retain(|&(caller, _), _| caller != peer);
        self.open.values_mut().for_each(|port| port.callers.retain(|it| it.0 != peer));
    }
}

/// The process must be open to other jobs for all of these.
impl<F: Fabric> Dynamic<'_, F> {
    pub fn open_port(&mut self) -> Port {
        let ports = &mut self.state.ports;
        ports.opened = ports.opened.wrapping_add(1);
        let number = ports.opened;
        ports.open.insert(number, OpenPort::default());
        Port { owner: self.own_introduction(), number }
    }

    /// Whoever waits at it fails.
    pub fn close_port(&mut self, port: &Port) -> Result<()> {
        let OpenPort { accepts, callers } = std::mem::take(self.own_port(port)?);
        self.state.ports.open.remove(&port.number);
        for request in accepts {
            self.complete(request, Err(port_error("the port was closed while this call waited")));
        }
        callers.into_iter().for_each(|(to, call)| self.send(to, Message::Ready { call }));
        Ok(())
    }

    pub(crate) fn close_ports(&mut self) {
        let callers = std::mem::take(&mut self.state.ports.open).into_values();
        let callers = callers.flat_map(|port| port.callers);
        callers.for_each(|(to, call)| self.send(to, Message::Ready { call }));
    }

    /// `awaited` says in a report who is to come.
    pub fn start_accept(&mut self, port: &Port, awaited: &'static str) -> Result<RequestId> {
        let callers = std::mem::take(&mut self.own_port(port)?.callers);
        let request = self.p2p.start_composite(Composite::Outside(awaited));
        self.own_port(port)?.accepts.push_back(request);
        callers.into_iter().for_each(|(to, call)| self.send(to, Message::Ready { call }));
        Ok(request)
    }

    pub fn start_connect(&mut self, port: &Port, timeout: Option<Duration>) -> Result<RequestId> {
        let known = self.peers.jobs().rank_of(port.owner.job.name_of(port.owner.rank));
        let to = match known.filter(|&it| self.peers.contains(it)) {
            Some(to) => to,
            None => self.admit(&port.owner).map_err(|error| port_error(error.message))?,
        };
        if to == self.p2p.config().rank {
            return Err(port_error("a process cannot connect to a port of its own"));
        }
        let request = self.p2p.start_composite(Composite::Outside("the port's owner to accept"));
        let (ports, port, again) = (&mut self.state.ports, port.number, Instant(0));
        let call = Call { request, to, port, timeout, since: None, again, is_withdrawn: false };
        ports.calls_made = ports.calls_made.wrapping_add(1);
        ports.calls.insert(ports.calls_made, call);
        self.want_tick();
        Ok(request)
    }

    /// Frees a complete accept or connect, and returns the inter-communicator of the two leaders.
    pub fn take_leaders(&mut self, request: RequestId) -> Result<Arc<Communicator>> {
        let error = self.p2p.take(request).and_then(|status| status.error);
        self.state.ports.met.remove(&request).ok_or_else(|| *error.expect("it has failed"))
    }

    fn own_introduction(&self) -> Introduction {
        self.state.introduction.clone().expect("the process is open")
    }

    fn own_port(&mut self, Port { owner, number }: &Port) -> Result<&mut OpenPort> {
        if owner.job.name_of(owner.rank) != self.peers.jobs().name_of(self.p2p.config().rank) {
            return Err(port_error("the port was opened by another process"));
        }
        self.state.ports.open.get_mut(number).ok_or_else(|| port_error("the port has been closed"))
    }

    /// A call that is withdrawn has no port.
    pub(super) fn on_call(&mut self, from: Rank, port: Option<u32>, call: u32) {
        let Ports { open, accepted, .. } = &mut self.state.ports;
        if let Some(&context) = accepted.get(&(from, call)) {
            return self.send(from, Message::Accepted { call, context });
        }
        let Some(port) = port.and_then(|port| open.get_mut(&port)) else {
            open.values_mut().for_each(|port| _ = port.callers.remove(&(from, call)));
            return self.send(from, Message::Refused { call });
        };
        let Some(request) = port.accepts.pop_front() else {
            port.callers.insert((from, call));
            return;
        };
        let context = self.fresh_context();
        self.state.ports.accepted.insert((from, call), context);
        self.send(from, Message::Accepted { call, context });
        self.meet(request, from, context);
    }

    pub(super) fn on_ready(&mut self, call: u32) {
        self.state.ports.calls.entry(call).and_modify(|call| call.again = Instant(0));
        self.want_tick();
    }

    pub(super) fn on_reply(&mut self, from: Rank, call: u32, context: Option<Context>) {
        let calls = &mut self.state.ports.calls;
        let is_asked = calls.get(&call).is_some_and(|call| call.to == from);
        let Some(call) = is_asked.then(|| calls.remove(&call)).flatten() else { return };
        let cause = match (context, call.timeout.filter(|_| call.is_withdrawn)) {
            (Some(context), _) => return self.meet(call.request, from, context),
            (None, Some(timeout)) => format!("the port's owner has not accepted in {timeout:?}"),
            (None, None) => "the port has been closed".to_owned(),
        };
        self.complete(call.request, Err(port_error(cause)));
    }

    fn meet(&mut self, request: RequestId, other: Rank, context: Context) {
        let leaders = self.register(leaders(context, self.p2p.config().rank, other));
        self.state.ports.met.insert(request, leaders);
        self.complete(request, Ok(()));
    }

    pub(super) fn fail_calls_to(&mut self, peer: Rank, cause: &str) {
        let calls = std::mem::take(&mut self.state.ports.calls).into_iter();
        let (failed, kept): (BTreeMap<_, _>, _) = calls.partition(|(_, call)| call.to == peer);
        self.state.ports.calls = kept;
        failed.into_values().for_each(|call| self.complete(call.request, Err(port_error(cause))));
    }

    /// Returns when that is next needed.
    pub(super) fn repeat_calls(&mut self, now: Instant) -> Instant {
        let (mut calls, mut next) = (std::mem::take(&mut self.state.ports.calls), Instant::NEVER);
        for (&number, call) in &mut calls {
            if now >= call.again {
                let waited = now - *call.since.get_or_insert(now);
                // Even a timeout of 0 allows one try.
                call.is_withdrawn = call.timeout.is_some_and(|timeout| waited > timeout);
                call.again = now + self.p2p.config().control_retry;
                let caller = self.own_introduction();
                self.send(
                    call.to,
                    match call.is_withdrawn {
                        true => Message::Withdraw { call: number, caller },
                        false => Message::Call { port: call.port, call: number, caller },
                    },
                );
            }
            next = next.min(call.again);
        }
        self.state.ports.calls = calls;
        next
    }
}
