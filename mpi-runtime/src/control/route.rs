//! The way to one peer: its addresses, the calls under way, and the frames that wait for them.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mio::{Registry, Token};
use socket2::SockAddr;

use super::call::{Call, Stage};
use super::frame::encode;
use super::handshake::Secret;
use super::{Failure, Identity, Party};

/// Past this many waiting frames the oldest is dropped. The engine sends again what matters.
const MOST_WAITING: usize = 4096;
const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// The addresses of a peer that are tried.
pub(crate) const MOST_ADDRESSES: usize = 8;
const ROUTE_TOKEN: usize = 1 << (usize::BITS - 1);

struct Path<P> {
    address: SockAddr,
    call: Option<Call<P>>,
    last_error: Option<io::Error>,
    /// When the last call began, if it failed with no connection made.
    tried_at: Option<Instant>,
}

pub(super) struct Route<P> {
    peer: P,
    /// That of the peer's job.
    secret: Secret,
    paths: Vec<Path<P>>,
    /// The path on which the peer last proved the secret.
    proved_path: Option<usize>,
    waiting: VecDeque<Vec<u8>>,
    retry_at: Instant,
    retry_delay: Duration,
    /// The peer's own end closed the last connection. A reset, which anyone may send, is not that.
    pub was_closed: bool,
    pub last_used: Instant,
    pub watched: bool,
}

/// The peer and path that `token` stands for, if it belongs to a route.
pub(super) fn split<P: Party>(token: Token) -> Option<(P, usize)> {
    let place = token.0.checked_sub(ROUTE_TOKEN)?;
    Some((P::from_number((place / MOST_ADDRESSES) as u64), place % MOST_ADDRESSES))
}

impl<P: Party> Route<P> {
    pub fn new(peer: P, addresses: Vec<SockAddr>, secret: Secret, now: Instant) -> Self {
        let paths = addresses.into_iter().take(MOST_ADDRESSES);
        Self {
            peer,
            secret,
            paths: paths
                .map(|address| Path { address, call: None, last_error: None, tried_at: None })
                .collect(),
            proved_path: None,
            waiting: VecDeque::new(),
            retry_at: now,
            retry_delay: FIRST_RETRY,
            was_closed: false,
            last_used: now,
            watched: false,
        }
    }

    pub fn send(&mut self, frame: Vec<u8>, now: Instant) {
        if self.waiting.len() == MOST_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back(frame);
        self.last_used = now;
        self.flush();
    }

    /// Calls every address at once, as some may lead nowhere, if it is time to.
    pub fn dial(&mut self, identity: &Identity<P>, registry: &Registry, now: Instant) {
        if !self.needs_a_call() || now < self.retry_at {
            return;
        }
        self.retry_at = now + self.retry_delay;
        self.retry_delay = (self.retry_delay * 2).min(SLOWEST_RETRY);
        for (number, path) in self.paths.iter_mut().enumerate().filter(|p| p.1.call.is_none()) {
            let token = Token(ROUTE_TOKEN + self.peer.number() as usize * MOST_ADDRESSES + number);
            match Call::dial(&path.address, (identity, self.peer), registry, token) {
                Ok(call) => path.call = Some(call),
                Err(error) => (path.last_error, path.tried_at) = (Some(error), Some(now)),
            }
        }
    }

    pub fn serve(&mut self, number: usize, identity: &Identity<P>) {
        let Some(path) = self.paths.get_mut(number) else { return };
        let Some(call) = &mut path.call else { return };
        let was_proved = call.stage == Stage::Proved;
        if let Err(error) = call.advance(&Identity { secret: self.secret, ..*identity }) {
            let is_orderly = error.kind() == ErrorKind::UnexpectedEof || path.address.is_unix();
            self.was_closed |= was_proved && is_orderly;
            return self.hang_up(number, error);
        }
        if call.stage == Stage::Proved {
            (path.last_error, self.was_closed) = (None, false);
            self.proved_path = Some(number);
            self.retry_delay = FIRST_RETRY;
            let others = self.paths.iter_mut().enumerate().filter(|path| path.0 != number);
            others.for_each(|(_, other)| (other.call, other.last_error) = (None, None));
            self.flush();
        }
    }

    fn flush(&mut self) {
        let Some(number) = self.proved_path else { return };
        let call = self.paths[number].call.as_mut().filter(|call| call.stage == Stage::Proved);
        let Some(Call { connection, .. }) = call else { return };
        let mut write = || {
            while connection.flush()?
                && let Some(frame) = self.waiting.pop_front()
            {
                connection.send(&frame)?;
            }
            Ok(())
        };
        if let Err(error) = write() {
            self.hang_up(number, error);
        }
    }

    fn hang_up(&mut self, number: usize, error: io::Error) {
        let path = &mut self.paths[number];
        let call = path.call.take();
        path.tried_at = call.filter(|call| call.stage == Stage::Connecting).map(|call| call.began);
        path.last_error = Some(error);
    }

    /// Tells the peer that the connection is closed only for being idle.
    pub fn retire(&mut self) {
        self.waiting.push_back(encode(&None::<()>));
        self.flush();
    }

    /// Once the peer is known at one address, strangers at its others say nothing about it.
    fn trusted_paths(&self) -> &[Path<P>] {
        self.proved_path.map_or(&self.paths, |number| &self.paths[number..=number])
    }

    /// Whether the peer's kernel holds a connection.
    pub fn is_alive(&self) -> bool {
        let mut calls = self.trusted_paths().iter().flat_map(|path| &path.call);
        calls.any(|call| call.stage != Stage::Connecting)
    }

    pub fn is_refused(&self) -> bool {
        self.fails_with(&[ErrorKind::ConnectionRefused])
    }

    pub fn is_denied(&self) -> bool {
        self.paths.is_empty()
            || self.fails_with(&[ErrorKind::ConnectionRefused, ErrorKind::PermissionDenied])
    }

    fn fails_with(&self, kinds: &[ErrorKind]) -> bool {
        let refused =
            |path: &Path<P>| path.last_error.as_ref().is_some_and(|e| kinds.contains(&e.kind()));
        !self.is_alive() && !self.paths.is_empty() && self.trusted_paths().iter().all(refused)
    }

    pub fn failure(&self) -> Failure {
        Failure {
            refused: self.is_refused(),

            ever_reached: self.proved_path.is_some(),
            tried_at: self.trusted_paths().iter().map(|path| path.tried_at).min().flatten(),
            attempts: self.attempts(),
        }
    }

    pub fn needs_a_call(&self) -> bool {
        (self.watched || !self.waiting.is_empty())
            && !self.calls().any(|c| c.stage == Stage::Proved)
    }

    pub fn is_flushed(&self) -> bool {
        self.waiting.is_empty() && self.calls().all(|call| call.connection.is_flushed())
    }

    /// Whether the last attempt found this process out of file descriptors.
    pub fn lacks_descriptors(&self) -> bool {
        let failed = self.paths.iter().filter(|path| path.call.is_none());
        failed.flat_map(|path| &path.last_error).any(super::is_descriptor_shortage)
    }

    fn calls(&self) -> impl Iterator<Item = &Call<P>> {
        self.paths.iter().flat_map(|path| &path.call)
    }

    /// Each address and what became of the last call to it, for a report.
    fn attempts(&self) -> Vec<String> {
        let describe = |path: &Path<P>| {
            let address = path.address.as_socket();
            let address = address.map_or("its Unix socket".to_owned(), |at| at.to_string());
            let outcome = path.last_error.as_ref().map(io::Error::to_string);
            format!("{address}: {}", outcome.as_deref().unwrap_or("no answer"))
        };
        self.paths.iter().map(describe).collect()
    }
}
