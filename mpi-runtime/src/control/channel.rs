//! All of a rank's control sockets behind one `epoll`.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use fabric_trait::{Rank, descriptor, own_threads};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockAddr, Socket};

use super::frame::encode;
use super::handshake::Secret;
use super::incoming::Incoming;
use super::route::{self, Route};
use super::{ControlEvent, Directory, Health, Identity, Party, is_descriptor_shortage};

/// Tokens below this are the owner's.
const LISTENER: Token = Token(64);
/// Callers taken in one turn, so that a flood of them cannot hold up anything else.
const ACCEPTS_PER_TURN: usize = 16;
/// A connection is closed after this long unused, so descriptors follow the peers in use.
const IDLE: Duration = Duration::from_secs(5);
/// Frames for a peer that cannot be reached are dropped after this long.
const STALE: Duration = Duration::from_secs(60);
const BUSY_SWEEP: Duration = Duration::from_millis(10);
const QUIET_SWEEP: Duration = Duration::from_secs(1);

pub(crate) struct ControlChannel<P = Rank> {
    identity: Identity<P>,
    directory: Directory<P>,
    poll: Poll,
    events: Events,
    listeners: Vec<Socket>,
    callers_wait: bool,
    incoming: Incoming<P>,
    routes: HashMap<P, Route<P>>,
    next_sweep: Instant,
    lacks_descriptors: bool,
}

impl<P: Party> ControlChannel<P> {
    pub fn new(
        identity: Identity<P>,
        listeners: Vec<Socket>,
        directory: Directory<P>,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        for listener in &listeners {
            listener.set_nonblocking(true)?;
            let mut source = SourceFd(&listener.as_raw_fd());
            poll.registry().register(&mut source, LISTENER, Interest::READABLE)?;
        }
        Ok(Self {
            identity,
            directory,
            poll,
            events: Events::with_capacity(64),
            listeners,
            callers_wait: false,
            incoming: Incoming::new(identity, LISTENER.0 + 1),
            routes: HashMap::new(),
            next_sweep: Instant::now() + QUIET_SWEEP,
            lacks_descriptors: false,
        })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub fn send(&mut self, to: P, message: &impl Serialize) {
        self.with_route(to, |route, now| route.send(encode(&Some(message)), now));
    }

    /// Gives the way to a peer that has a secret of its own, and watches it until it is forgotten.
    pub fn meet(&mut self, peer: P, addresses: Vec<SockAddr>, secret: Secret) {
        if peer.number() < self.identity.size {
            self.routes.insert(peer, Route::new(peer, addresses, secret, Instant::now()));
            self.watch(peer);
        }
    }

    pub fn forget(&mut self, peer: P) {
        self.routes.remove(&peer).as_mut().map(Route::retire);
        self.incoming.forget(peer);
    }

    /// Keeps a connection to `peer` from now on, and says how it is doing.
    pub fn watch(&mut self, peer: P) -> Option<Health> {
        self.with_route(peer, |route, _| route.watched = true);
        let route = self.routes.get(&peer).filter(|route| !route.lacks_descriptors())?;
        Some(if route.is_alive() {
            Health::Alive
        } else if route.is_refused() && self.has_closed(peer) {
            Health::Gone
        } else {
            Health::Failing(route.failure())
        })
    }

    /// Whether each of `peer`'s addresses refuses, or answers without knowing the secret.
    pub fn is_denied(&self, peer: P) -> bool {
        self.routes.get(&peer).is_some_and(Route::is_denied)
    }

    /// Whether `peer` has closed a connection in good order, and not for being idle.
    pub fn has_closed(&self, peer: P) -> bool {
        self.incoming.has_closed(peer) || self.routes.get(&peer).is_some_and(|it| it.was_closed)
    }

    #[cfg(test)]
    pub fn is_called_by(&self, peer: P) -> bool {
        self.incoming.has_member(peer)
    }

    fn with_route(&mut self, peer: P, change: impl FnOnce(&mut Route<P>, Instant)) {
        if !self.routes.contains_key(&peer)
            && peer.number() < self.identity.size
            && let Some(addresses) = (self.directory)(peer)
        {
            self.routes
                .insert(peer, Route::new(peer, addresses, self.identity.secret, Instant::now()));
        }
        let Some(route) = self.routes.get_mut(&peer) else { return };
        let now = Instant::now();
        change(route, now);
        route.dial(&self.identity, self.poll.registry(), now);
        if route.needs_a_call() {
            self.next_sweep = self.next_sweep.min(now + BUSY_SWEEP);
        }
    }

    pub fn answer(&mut self, inquirer: Token, answer: &impl Serialize) {
        self.incoming.answer(inquirer, &encode(answer));
    }

    /// Whether the kernel holds every frame whose peer takes calls.
    pub fn is_flushed(&self) -> bool {
        self.routes.values().all(|route| route.is_flushed() || route.is_refused())
    }

    /// Whether a peer is out of reach for want of a file descriptor.
    pub fn lacks_descriptors(&self) -> bool {
        self.lacks_descriptors
    }

    /// Sleeps until something happens or `timeout` passes, and deals with it. Returns false if
    /// the program has closed the sockets.
    pub fn turn<M: DeserializeOwned>(
        &mut self,
        timeout: Duration,
        heard: &mut Vec<ControlEvent<M, P>>,
    ) -> bool {
        let until_sweep = self.next_sweep.saturating_duration_since(Instant::now());
        let busy = self.callers_wait && !self.lacks_descriptors;
        let timeout = if busy { Duration::ZERO } else { timeout.min(until_sweep) };
        // The one error to expect is EINTR, after a debugger or SIGCONT.
        let mut sleep = || self.poll.poll(&mut self.events, Some(timeout));
        let _ = if P::IS_OF_THIS_JOB { own_threads::asleep(sleep) } else { sleep() };
        if !descriptor::are_intact() {
            return false;
        }
        let now = Instant::now();
        for token in self.events.iter().map(|event| event.token()) {
            if let Some((peer, path)) = route::split(token) {
                let Some(route) = self.routes.get_mut(&peer) else { continue };
                route.serve(path, &self.identity);
                if route.needs_a_call() {
                    self.next_sweep = self.next_sweep.min(now + BUSY_SWEEP);
                }
            } else if token > LISTENER {
                self.incoming.serve(token, heard);
            } else if token == LISTENER {
                self.callers_wait = true;
            } else {
                heard.push(ControlEvent::Ready(token));
            }
        }
        let cannot_accept = self.callers_wait && !self.accept(heard);
        if cannot_accept {
            self.lacks_descriptors = true;
            self.next_sweep = self.next_sweep.min(now + BUSY_SWEEP);
        }
        if now >= self.next_sweep {
            self.sweep(now, cannot_accept);
        }
        true
    }

    fn next_caller(&self, listener: &Socket) -> io::Result<Socket> {
        if self.identity.relay == Some(listener.as_raw_fd()) {
            return super::relay::accept(listener);
        }
        Ok(listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?.0)
    }

    /// Returns false if there is no descriptor for a caller.
    fn accept<M: DeserializeOwned>(&mut self, heard: &mut Vec<ControlEvent<M, P>>) -> bool {
        self.callers_wait = false;
        for number in 0..self.listeners.len() {
            let fd = self.listeners[number].as_raw_fd();
            let mut drained = false;
            for _ in 0..ACCEPTS_PER_TURN {
                match self.next_caller(&self.listeners[number]) {
                    Ok(socket) => self.incoming.admit(socket, self.poll.registry(), heard),
                    // With no descriptor free, `accept` fails even when nobody calls.
                    Err(error)
                        if is_descriptor_shortage(&error)
                            && descriptor::is_ready(fd, libc::POLLIN) =>
                    {
                        if !self.free_a_descriptor() {
                            self.callers_wait = true;
                            return false;
                        }
                    }
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(_) => {
                        drained = true;
                        break;
                    }
                }
            }
            self.callers_wait |= !drained;
        }
        true
    }

    pub(super) fn free_a_descriptor(&mut self) -> bool {
        let idle = self.routes.iter().filter(|(_, route)| route.is_flushed() && !route.watched);
        match idle.map(|(&peer, route)| (route.last_used, peer)).min() {
            Some((_, peer)) => self.routes.remove(&peer).as_mut().map(Route::retire).is_some(),
            None => self.incoming.evict(),
        }
    }

    fn sweep(&mut self, now: Instant, cannot_accept: bool) {
        self.incoming.expire(now);
        self.routes.retain(|_, route| {
            let lifetime = if route.is_flushed() { IDLE } else { STALE };
            let alive_and_behind = !route.is_flushed() && route.is_alive();
            let is_kept = route.watched || alive_and_behind || now < route.last_used + lifetime;
            if !is_kept {
                route.retire();
            }
            is_kept
        });
        let cannot_call = self.routes.values().any(Route::lacks_descriptors);
        if cannot_call {
            self.free_a_descriptor();
        }
        self.lacks_descriptors = cannot_call || cannot_accept;
        let mut busy = self.lacks_descriptors;
        for route in self.routes.values_mut() {
            route.dial(&self.identity, self.poll.registry(), now);
            busy |= route.needs_a_call();
        }
        self.next_sweep = now + if busy { BUSY_SWEEP } else { QUIET_SWEEP };
    }
}
