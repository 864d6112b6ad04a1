//! Makes a link's connection: the lower rank listens, the higher dials every address at once, and
//! the first connection on which both prove the invitation's tokens wins.

use crate::addresses::worth_dialling;
use crate::watch::{Source, Watch};
use crate::wire::{Invitation, Token, same_token};
use fabric_trait::Rank;
use fabric_trait::descriptor::relocate;
use socket2::{Domain, Socket, Type};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Connections that have proved nothing yet, beyond those expected. The oldest gives way.
pub const MAX_STRANGERS: usize = 32;

/// A rank's number and its password.
type Greeting = [u8; 20];

/// A peer's proved connection, or none when there will not be one.
pub type Met = (Rank, Option<Socket>);

pub struct Meeting {
    pub addresses: Vec<IpAddr>,
    /// Listens on every address, not only the first.
    everywhere: bool,
    listener: Option<(Socket, u16)>,
    invited: BTreeMap<Rank, Invitation>,
    strangers: VecDeque<Unproved<20>>,
    dialling: BTreeMap<Rank, Dialling>,
}

struct Dialling {
    greeting: Greeting,
    countersign: Token,
    /// Each with whether it has sent the greeting.
    attempts: Vec<(Unproved<16>, bool)>,
}

/// A connection that owes `N` bytes of proof.
struct Unproved<const N: usize> {
    socket: Socket,
    proof: [u8; N],
    len: usize,
}

impl<const N: usize> Unproved<N> {
    fn new(socket: Socket) -> Self {
        Self { socket, proof: [0; N], len: 0 }
    }

    /// Returns whether all of the proof is here.
    fn read(&mut self) -> io::Result<bool> {
        match self.socket.read(&mut self.proof[self.len..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => self.len += len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(self.len == N)
    }
}

impl Meeting {
    pub fn new(addresses: Vec<IpAddr>, everywhere: bool) -> Self {
        let (invited, strangers, dialling) = Default::default();
        Self { addresses, everywhere, listener: None, invited, strangers, dialling }
    }

    pub fn port(&self) -> Option<u16> {
        self.listener.as_ref().map(|(_, port)| *port)
    }

    pub fn invite(&mut self, peer: Rank, watch: &Watch) -> io::Result<Invitation> {
        let port = self.port().map_or_else(|| self.listen(watch), Ok)?;
        let mut tokens = [Token::default(); 2];
        getrandom::fill(tokens.as_flattened_mut())
            .map_err(|error| io::Error::other(error.to_string()))?;
        let [password, countersign] = tokens;
        let invitation = Invitation {
            addresses: self.addresses.clone(),
            port,
            guest: peer,
            password,
            countersign,
        };
        self.invited.insert(peer, invitation.clone());
        Ok(invitation)
    }

    pub fn dial(&mut self, peer: Rank, invitation: &Invitation, watch: &Watch) -> io::Result<()> {
        let mut attempts = Vec::new();
        let mut failure = io::Error::other("the peer offered no address");
        for address in worth_dialling(&invitation.addresses, &self.addresses) {
            match start_dialling((address, invitation.port).into(), peer, watch) {
                Ok(socket) => attempts.push((Unproved::new(socket), false)),
                Err(error) => failure = io::Error::other(format!("{address}: {error}")),
            }
        }
        if attempts.is_empty() {
            return Err(failure);
        }
        let mut greeting = Greeting::default();
        greeting[..4].copy_from_slice(&invitation.guest.0.to_le_bytes());
        greeting[4..].copy_from_slice(&invitation.password);
        let countersign = invitation.countersign;
        self.dialling.insert(peer, Dialling { greeting, countersign, attempts });
        Ok(())
    }

    pub fn cancel(&mut self, peer: Rank, watch: &Watch) {
        self.invited.remove(&peer);
        for (attempt, _) in self.dialling.remove(&peer).into_iter().flat_map(|all| all.attempts) {
            watch.remove(&attempt.socket);
        }
    }

    /// Takes a bounded number of new connections, so that a flood cannot hold up the links.
    pub fn accept(&mut self, watch: &Watch, met: &mut Vec<Met>) {
        for _ in 0..MAX_STRANGERS {
            let Some((listener, _)) = &self.listener else { return };
            let accepted = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
            match accepted.and_then(|(socket, _)| relocate(socket)) {
                Ok(socket) => {
                    if watch.add(&socket, Source::Stranger, false).is_ok() {
                        self.hear(Unproved::new(socket), watch, met);
                    }
                    while self.strangers.len() > MAX_STRANGERS + self.invited.len() {
                        self.evict(watch);
                    }
                }
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    if !self.evict(watch) {
                        self.stop_listening(watch, met);
                    }
                }
                Err(_) => return,
            }
        }
    }

    pub fn hear_strangers(&mut self, watch: &Watch, met: &mut Vec<Met>) {
        for stranger in std::mem::take(&mut self.strangers) {
            self.hear(stranger, watch, met);
        }
    }

    pub fn advance_dialling(&mut self, peer: Rank, watch: &Watch, met: &mut Vec<Met>) {
        let Some(dialling) = self.dialling.get_mut(&peer) else { return };
        let mut proved = None;
        for (mut attempt, mut greeted) in std::mem::take(&mut dialling.attempts) {
            let mut advance = || {
                if !greeted && send_whole(&attempt.socket, &dialling.greeting)? {
                    greeted = true;
                    watch.change(&attempt.socket, Source::Dial(peer), false)?;
                }
                Ok::<_, io::Error>(greeted && attempt.read()?)
            };
            match advance() {
                Ok(false) => dialling.attempts.push((attempt, greeted)),
                Ok(true) if same_token(&attempt.proof, &dialling.countersign) => {
                    proved = Some(attempt.socket);
                }
                _ => watch.remove(&attempt.socket),
            }
        }
        if proved.is_some() || dialling.attempts.is_empty() {
            self.cancel(peer, watch);
            met.push((peer, proved));
        }
    }

    fn hear(&mut self, mut stranger: Unproved<20>, watch: &Watch, met: &mut Vec<Met>) {
        match stranger.read() {
            Ok(false) if !self.invited.is_empty() => return self.strangers.push_back(stranger),
            Ok(true) => {
                let [a, b, c, d, password @ ..] = stranger.proof;
                let peer = Rank(u32::from_le_bytes([a, b, c, d]));
                if let Some(invitation) = self.invited.get(&peer)
                    && same_token(&password, &invitation.password)
                    && matches!(send_whole(&stranger.socket, &invitation.countersign), Ok(true))
                {
                    self.invited.remove(&peer);
                    return met.push((peer, Some(stranger.socket)));
                }
            }
            _ => {}
        }
        watch.remove(&stranger.socket);
    }

    fn evict(&mut self, watch: &Watch) -> bool {
        self.strangers.pop_front().map(|stranger| watch.remove(&stranger.socket)).is_some()
    }

    /// With no descriptor to accept into, the listener would stay readable for ever.
    fn stop_listening(&mut self, watch: &Watch, met: &mut Vec<Met>) {
        if let Some((listener, _)) = self.listener.take() {
            watch.remove(&listener);
        }
        met.extend(std::mem::take(&mut self.invited).into_keys().map(|peer| (peer, None)));
    }

    fn listen(&mut self, watch: &Watch) -> io::Result<u16> {
        let address = match (self.everywhere, self.addresses.iter().any(IpAddr::is_ipv6)) {
            (false, _) => self.addresses[0],
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (true, true) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let address = SocketAddr::new(address, 0);
        let socket = stream_socket(address)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(libc::SOMAXCONN)?;
        let port = socket.local_addr()?.as_socket().map_or(0, |bound| bound.port());
        watch.add(&socket, Source::Listener, false)?;
        self.listener = Some((socket, port));
        Ok(port)
    }
}

/// An accepted connection inherits `TCP_NODELAY` from its listener.
fn stream_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    let socket = relocate(socket)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

fn start_dialling(address: SocketAddr, peer: Rank, watch: &Watch) -> io::Result<Socket> {
    let socket = stream_socket(address)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => watch.add(&socket, Source::Dial(peer), true).map(|()| socket),
    }
}

/// A connection's first few bytes always fit. Returns false while it is still being made.
fn send_whole(socket: &Socket, bytes: &[u8]) -> io::Result<bool> {
    match socket.send_with_flags(bytes, libc::MSG_NOSIGNAL) {
        Ok(len) if len == bytes.len() => Ok(true),
        Ok(_) => Err(ErrorKind::WriteZero.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}
