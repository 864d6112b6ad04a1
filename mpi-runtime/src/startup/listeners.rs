//! Where this rank's control channel listens, and how it finds where others do.

use std::collections::hash_map::{Entry, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use fabric_trait::{FabricError, Rank};
use socket2::{SockAddr, Socket};

use super::address::{EndpointAddress, tcp_addresses};
use crate::control::address::{SocketName, listen_on_tcp};
use crate::control::handshake::random;
use crate::control::{Directory, MOST_ADDRESSES};
use crate::uplink::Uplink;
use crate::{Settings, namespaces};

pub(crate) struct Listeners {
    pub sockets: Vec<Socket>,
    pub salt: u32,
    pub port: u16,
    pub addresses: Vec<IpAddr>,
}

impl Listeners {
    /// A job on one host opens no network port.
    pub fn open(
        job: &str,
        uplink: &Uplink,
        settings: &Settings,
        several_hosts: bool,
    ) -> Result<Self, FabricError> {
        let salt = u32::from_ne_bytes(random());
        let name = SocketName::new(job, Some(uplink.rank), salt);
        let sockets = vec![name.listen().map_err(failed)?];
        let mut listeners = Self { sockets, salt, port: 0, addresses: Vec::new() };
        // The launcher and `keel status` look in the launcher's network namespace.
        let shared_socket =
            uplink.ask(|launcher| match launcher.network() == namespaces::network() {
                true => Ok(None),
                false => launcher.share_socket(),
            });
        // Where `/proc` hides that the two are one, the name is taken already.
        listeners
            .sockets
            .extend(shared_socket.ok().flatten().and_then(|it| name.listen_with(it).ok()));
        if several_hosts {
            listeners.listen_on_tcp(settings, false)?;
        }
        Ok(listeners)
    }

    pub fn for_other_jobs(settings: &Settings) -> Result<Self, FabricError> {
        let mut listeners = Self { sockets: Vec::new(), salt: 0, port: 0, addresses: Vec::new() };
        listeners.listen_on_tcp(settings, false)?;
        Ok(listeners)
    }

    pub fn listen_on_tcp(
        &mut self,
        settings: &Settings,
        loopback_only: bool,
    ) -> Result<(), FabricError> {
        let interface = settings.control_interface.as_deref();
        let mut addresses = match (loopback_only, interface) {
            (true, _) => vec![Ipv4Addr::LOCALHOST.into()],
            (false, None) => fabric_tcp::local_addresses(None)?,
            (false, Some(_)) => fabric_tcp::local_addresses(interface).map_err(|error| {
                FabricError::new("finding an address for KEEL_CONTROL_INTERFACE", error.cause)
            })?,
        };
        let has_one = loopback_only || interface.is_some();
        addresses.truncate(if has_one { 1 } else { MOST_ADDRESSES });
        let only = addresses.first().copied().filter(|_| has_one);
        let (tcp, port) = listen_on_tcp(only).map_err(failed)?;
        self.sockets.push(tcp);
        (self.port, self.addresses) = (port, addresses);
        Ok(())
    }
}

fn failed(cause: std::io::Error) -> FabricError {
    FabricError::new("opening the control channel", cause)
}

/// Ranks on this host are known. The launcher is asked about any other once, when it is first called.
pub(super) fn directory(uplink: Arc<Uplink>, neighbours: Vec<(Rank, Vec<SockAddr>)>) -> Directory {
    let mut known = HashMap::<_, _>::from_iter(neighbours);
    Box::new(move |rank| match known.entry(rank) {
        Entry::Occupied(addresses) => Some(addresses.get().clone()),
        Entry::Vacant(place) => {
            let EndpointAddress { addresses, port, .. } =
                EndpointAddress::fetch(&uplink, rank).ok()?;
            Some(place.insert(tcp_addresses(&addresses, port)).clone())
        }
    })
}
