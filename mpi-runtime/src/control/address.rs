//! Where a rank listens.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fabric_trait::Rank;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::{Domain, SockAddr, Socket, Type};

/// The kernel lowers this to its own limit. Many ranks may call one that is stopped.
pub(crate) const BACKLOG: i32 = 1 << 16;
/// The kernel's default for `overflowuid`.
const UNMAPPED: u32 = 65534;
/// A Unix socket's name has room for 107 bytes.
pub(crate) const LONGEST_JOB_NAME: usize = 56;

/// The name of a rank's Unix socket. It is in the abstract namespace, so it needs no folder,
/// goes when the rank does, and is listed in `/proc/net/unix` for `keel status` to find.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SocketName {
    /// As the rank's own user namespace has it.
    pub user: u32,
    pub job: String,
    /// `None` for a launcher that answers `keel status`.
    pub rank: Option<Rank>,
    /// Keeps others on the host from taking the name first.
    pub salt: u32,
}

impl SocketName {
    pub fn new(job: &str, rank: Option<Rank>, salt: u32) -> Self {
        Self { user: nix::unistd::geteuid().as_raw(), job: job_name(job), rank, salt }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let ["keel", user, job, rank, salt] = name.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let rank = if rank == "launcher" { None } else { Some(Rank(rank.parse().ok()?)) };
        let (user, salt) = (user.parse().ok()?, u32::from_str_radix(salt, 16).ok()?);
        Some(Self { user, job: job_name(job), rank, salt })
    }

    pub fn address(&self) -> io::Result<SockAddr> {
        SockAddr::unix(format!("\0{self}"))
    }

    pub fn listen(&self) -> io::Result<Socket> {
        self.listen_with(Socket::new(Domain::UNIX, Type::STREAM, None)?)
    }

    /// In the network namespace where `socket` was made.
    pub fn listen_with(&self, socket: Socket) -> io::Result<Socket> {
        socket.bind(&self.address()?)?;
        socket.listen(BACKLOG)?;
        Ok(socket)
    }
}

impl fmt::Display for SocketName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, job, rank, salt } = self;
        let rank = rank.map_or("launcher".to_owned(), |rank| rank.0.to_string());
        write!(f, "keel/{user}/{job}/{rank}/{salt:x}")
    }
}

/// The launcher's name for a job, cut down to what a socket's name can hold.
pub(crate) fn job_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    name.chars().map(plain).take(LONGEST_JOB_NAME).collect()
}

/// Listens on a free port of `only`, or else of every address.
pub(crate) fn listen_on_tcp(only: Option<IpAddr>) -> io::Result<(Socket, u16)> {
    let listen = |address: IpAddr| {
        let address = SocketAddr::new(address, 0);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let port = socket.local_addr()?.as_socket().map_or(0, |bound| bound.port());
        Ok((socket, port))
    };
    match only {
        Some(address) => listen(address),
        None => {
            listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()))
        }
    }
}

/// The user id of the process at the other end of a Unix socket.
pub(crate) fn peer_user(socket: &Socket) -> Option<u32> {
    let is_unix = socket.local_addr().is_ok_and(|address| address.is_unix());
    getsockopt(socket, PeerCredentials).ok().filter(|_| is_unix).map(|peer| peer.uid())
}

/// Whether the peer may see this job's state: it is the same user, or root.
pub(crate) fn may_inquire(socket: &Socket) -> bool {
    // A user namespace shows all users that it does not map as one, but signals still tell them
    // apart.
    let may_signal = || {
        let process = getsockopt(socket, PeerCredentials).map_or(0, |peer| peer.pid());
        process > 0 && nix::sys::signal::kill(nix::unistd::Pid::from_raw(process), None).is_ok()
    };
    let me = nix::unistd::geteuid().as_raw();
    peer_user(socket)
        .is_some_and(|user| user == 0 || user == me && (me != UNMAPPED || may_signal()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_job_name_fits_a_socket_and_reads_back() {
        let long = format!("kvs/1 é{}", "x".repeat(300));
        let name = SocketName { user: u32::MAX, ..SocketName::new(&long, Some(Rank(!0)), !0) };
        assert!(name.address().is_ok());
        assert_eq!(SocketName::parse(&name.to_string()), Some(name));
    }
}
