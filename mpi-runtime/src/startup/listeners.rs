//! Where this rank's control channel listens, and how it finds where others do.

use std::net::IpAddr;
use std::sync::Arc;

use fabric_trait::{FabricError, Rank};
use socket2::Socket;

use super::card::{Card, Neighbourly};
use crate::Settings;
use crate::control::address::{SocketName, listen_on_tcp};
use crate::control::handshake::random;
use crate::control::{Directory, MOST_ADDRESSES};
use crate::uplink::Uplink;

pub(super) struct Listeners {
    pub sockets: Vec<Socket>,
    pub salt: u32,
    pub port: u16,
    pub addresses: Vec<IpAddr>,
}

impl Listeners {
    /// A job on one host opens no network port.
    pub fn open(
        job: &str,
        rank: Rank,
        settings: &Settings,
        several_hosts: bool,
    ) -> Result<Self, FabricError> {
        let failed = |cause| FabricError::new("opening the control channel", cause);
        let salt = u32::from_ne_bytes(random());
        let unix = SocketName::new(job, Some(rank), salt).listen().map_err(failed)?;
        let mut listeners = Self { sockets: vec![unix], salt, port: 0, addresses: Vec::new() };
        if several_hosts {
            let interface = settings.control_interface.as_deref();
            let mut addresses = fabric_tcp::local_addresses(interface).map_err(|error| {
                FabricError::new("finding an address for KEEL_CONTROL_INTERFACE", error.cause)
            })?;
            addresses.truncate(if interface.is_some() { 1 } else { MOST_ADDRESSES });
            let only = interface.and(addresses.first().copied());
            let (tcp, port) = listen_on_tcp(only).map_err(failed)?;
            listeners.sockets.push(tcp);
            (listeners.port, listeners.addresses) = (port, addresses);
        }
        Ok(listeners)
    }
}

/// Ranks on this host are known. The launcher is asked about any other when it is first called.
pub(super) fn directory(
    uplink: Arc<Uplink>,
    job: String,
    neighbours: Vec<(Rank, Neighbourly)>,
) -> Directory {
    Box::new(move |rank| match neighbours.binary_search_by_key(&rank, |&(rank, _)| rank) {
        Ok(place) => Some(vec![neighbours[place].1.unix_address(&job, rank)?]),
        Err(_) => Card::fetch(&uplink, rank).ok().map(|card| card.tcp_addresses()),
    })
}
