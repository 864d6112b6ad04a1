//! One attempt to reach a peer at one of its addresses, and the connection that it becomes.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mio::{Registry, Token};
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use super::connection::Connection;
use super::frame::{LONGEST_GREETING, encode};
use super::handshake::{Greeting, Hello};
use super::{Identity, Party};

/// The kernel gives up on a connection that is not acknowledged for this long. A new one then
/// notices a healed network at once, where TCP's own back-off could take a minute.
const TCP_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Connecting,
    /// The peer's kernel has answered. The peer itself may be stopped, so this has no deadline.
    Greeted,
    Proved,
}

pub(super) struct Call<P> {
    pub connection: Connection,
    pub stage: Stage,
    pub began: Instant,
    hello: Hello<P>,
}

impl<P: Party> Call<P> {
    pub fn dial(
        address: &SockAddr,
        (identity, to): (&Identity<P>, P),
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let socket = match identity.relay.filter(|_| address.is_unix()) {
            Some(relay) => super::relay::connect(relay, address)?,
            None => connect(address)?,
        };
        let from = identity.rank;
        let connection = Connection::new(socket, registry, token)?;
        let (began, hello) = (Instant::now(), Hello::new(from, to));
        Ok(Self { connection, stage: Stage::Connecting, began, hello })
    }

    /// Goes as far as the socket allows.
    pub fn advance(&mut self, identity: &Identity<P>) -> io::Result<()> {
        if self.stage == Stage::Connecting {
            if let Some(error) = self.connection.socket.take_error()? {
                return Err(error);
            }
            if self.connection.socket.peer_addr().is_err() {
                return Ok(());
            }
            self.connection.send(&encode(&Greeting::Rank(self.hello)))?;
            self.stage = Stage::Greeted;
        }
        // Reading also notices a hang-up, for after its challenge the listener sends nothing.
        while let Some(challenge) = self.connection.receive(LONGEST_GREETING)? {
            let proof = identity.secret.respond(&self.hello, &challenge);
            let proof = proof.filter(|_| self.stage == Stage::Greeted).ok_or_else(|| {
                io::Error::new(ErrorKind::PermissionDenied, "it does not know the job's secret")
            })?;
            self.connection.send(&encode(&proof))?;
            self.stage = Stage::Proved;
        }
        Ok(())
    }
}

/// Does not wait for the connection to be made.
fn connect(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_user_timeout(Some(TCP_TIMEOUT))?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
        socket.set_tcp_keepalive(&keepalive)?;
    }
    match socket.connect(address) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}
