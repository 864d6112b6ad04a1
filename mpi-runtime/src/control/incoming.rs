//! The listening side: it lets in those who prove the secret, and bounds what others can cost.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mio::{Registry, Token};
use serde::de::DeserializeOwned;
use socket2::Socket;

use super::address::may_inquire;
use super::connection::Connection;
use super::frame::{LONGEST_FRAME, LONGEST_GREETING, encode};
use super::handshake::{Greeting, Proof};
use super::{ControlEvent, Identity, Party};

/// How long a caller has to prove the secret, and `keel status` to take its answer.
const STRANGER_DEADLINE: Duration = Duration::from_secs(10);
/// How many may be at it at once. One more pushes out the least promising.
const MOST_STRANGERS: u64 = 64;

enum Stage<P> {
    Silent,
    Challenged { from: P, expected: Proof },
    Inquiring,
    Answered,
}

struct Stranger<P> {
    connection: Connection,
    stage: Stage<P>,
    since: Instant,
}

pub(super) struct Incoming<P> {
    identity: Identity<P>,
    most_strangers: usize,
    /// Tokens are never used twice, so an answer cannot reach a later caller.
    next_token: usize,
    strangers: HashMap<Token, Stranger<P>>,
    members: HashMap<Token, (P, Connection)>,
    token_of_member: HashMap<P, Token>,
    /// The ranks whose last connection ended in good order, and not for being idle.
    closed: HashSet<P>,
}

impl<P: Party> Incoming<P> {
    pub fn new(identity: Identity<P>, first_token: usize) -> Self {
        Self {
            identity,
            most_strangers: (crate::descriptors::limit() / 8).clamp(2, MOST_STRANGERS) as usize,
            next_token: first_token,
            strangers: HashMap::new(),
            members: HashMap::new(),
            token_of_member: HashMap::new(),
            closed: HashSet::new(),
        }
    }

    pub fn admit<M: DeserializeOwned>(
        &mut self,
        socket: Socket,
        registry: &Registry,
        heard: &mut Vec<ControlEvent<M, P>>,
    ) {
        if self.strangers.len() >= self.most_strangers {
            self.evict();
        }
        let token = Token(self.next_token);
        self.next_token += 1;
        if let Ok(connection) = Connection::new(socket, registry, token) {
            let stranger = Stranger { connection, stage: Stage::Silent, since: Instant::now() };
            self.strangers.insert(token, stranger);
            self.serve(token, heard);
        }
    }

    /// Closes the oldest stranger, a silent one if there is any. Returns whether there was one.
    pub fn evict(&mut self) -> bool {
        let strangers = self.strangers.iter();
        let least = strangers.map(|(&token, it)| (!matches!(it.stage, Stage::Silent), token)).min();
        least.is_some_and(|(_, token)| self.strangers.remove(&token).is_some())
    }

    pub fn serve<M: DeserializeOwned>(
        &mut self,
        token: Token,
        heard: &mut Vec<ControlEvent<M, P>>,
    ) {
        if let Some(mut stranger) = self.strangers.remove(&token) {
            match stranger.advance(&self.identity, token, heard) {
                Ok(Some(rank)) => self.welcome(rank, token, stranger.connection, heard),
                Ok(None) => drop(self.strangers.insert(token, stranger)),
                Err(_) => {}
            }
        }
        self.hear_member(token, heard);
    }

    /// A rank has one connection. What is left on its last comes first, which keeps the order.
    fn welcome<M: DeserializeOwned>(
        &mut self,
        rank: P,
        token: Token,
        connection: Connection,
        heard: &mut Vec<ControlEvent<M, P>>,
    ) {
        if let Some(&last) = self.token_of_member.get(&rank) {
            self.hear_member(last, heard);
            self.members.remove(&last);
        }
        self.closed.remove(&rank);
        self.token_of_member.insert(rank, token);
        self.members.insert(token, (rank, connection));
    }

    fn hear_member<M: DeserializeOwned>(
        &mut self,
        token: Token,
        heard: &mut Vec<ControlEvent<M, P>>,
    ) {
        let Some(&mut (from, ref mut connection)) = self.members.get_mut(&token) else { return };
        loop {
            match connection.receive(LONGEST_FRAME) {
                Ok(Some(Some(message))) => heard.push(ControlEvent::Message { from, message }),
                Ok(None) => return,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.closed.insert(from);
                    break;
                }
                Ok(Some(None)) | Err(_) => break,
            }
        }
        self.members.remove(&token);
        self.token_of_member.remove(&from);
    }

    pub fn forget(&mut self, rank: P) {
        self.closed.remove(&rank);
    }

    pub fn has_closed(&self, rank: P) -> bool {
        self.closed.contains(&rank)
    }

    #[cfg(test)]
    pub fn has_member(&self, rank: P) -> bool {
        self.token_of_member.contains_key(&rank)
    }

    /// Sends an inquirer its one frame, and hangs up once that is out.
    pub fn answer(&mut self, token: Token, frame: &[u8]) {
        let Some(stranger) = self.strangers.get_mut(&token) else { return };
        stranger.stage = Stage::Answered;
        if stranger.connection.send(frame).is_err() || stranger.connection.is_flushed() {
            self.strangers.remove(&token);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.strangers.retain(|_, stranger| now < stranger.since + STRANGER_DEADLINE);
    }
}

impl<P: Party> Stranger<P> {
    /// Returns the caller's rank once it is proved. An error hangs up.
    fn advance<M>(
        &mut self,
        identity: &Identity<P>,
        token: Token,
        heard: &mut Vec<ControlEvent<M, P>>,
    ) -> io::Result<Option<P>> {
        let refused = || Err(ErrorKind::PermissionDenied.into());
        let flushed = self.connection.flush()?;
        match self.stage {
            Stage::Silent => match self.connection.receive::<Greeting<P>>(LONGEST_GREETING)? {
                None => Ok(None),
                Some(Greeting::Rank(hello))
                    if (hello.to == identity.rank || !P::IS_OF_THIS_JOB)
                        && hello.from.number() < identity.size =>
                {
                    // A caller with the name of an old port so learns that another listens here now.
                    let (challenge, expected) =
                        identity.secret.challenge(&hello.meant_for(identity.rank));
                    self.connection.send(&encode(&challenge))?;
                    self.stage = Stage::Challenged { from: hello.from, expected };
                    self.advance(identity, token, heard)
                }
                Some(Greeting::Inquiry { version: crate::status::INQUIRY_VERSION, topic })
                    if may_inquire(&self.connection.socket) =>
                {
                    self.stage = Stage::Inquiring;
                    heard.push(ControlEvent::Inquiry { inquirer: token, topic });
                    Ok(None)
                }
                Some(_) => refused(),
            },
            Stage::Challenged { from, expected } => {
                match self.connection.receive(LONGEST_GREETING)? {
                    None => Ok(None),
                    Some(proof) if expected.matches(&proof) => Ok(Some(from)),
                    Some(_) => refused(),
                }
            }
            Stage::Answered if flushed => refused(),
            Stage::Inquiring | Stage::Answered => Ok(None),
        }
    }
}
