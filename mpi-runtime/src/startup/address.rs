//! The endpoint address: what each rank publishes about itself.

use std::net::{IpAddr, SocketAddr};

use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use socket2::SockAddr;

use super::cores::Cores;
use crate::control::address::SocketName;
use crate::control::handshake::Secret;
use crate::namespaces::Namespaces;
use crate::pmi::LauncherError;
use crate::procfs::ProcessId;
use crate::uplink::Uplink;

/// Leads every address, and never changes its form, so that any two builds can tell they differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Build {
    pub protocol: u32,
    pub version: String,
}

impl Build {
    pub fn this() -> Self {
        Self { protocol: crate::PROTOCOL_VERSION, version: env!("CARGO_PKG_VERSION").to_owned() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EndpointAddress {
    pub build: Build,
    pub host: String,
    pub process: Option<ProcessId>,
    pub neighbourly: Neighbourly,
    /// The control channel's TCP port, in a job on several hosts.
    pub port: u16,
    pub addresses: Vec<IpAddr>,
    /// Only rank 0's address has this.
    pub terms: Option<Terms>,
}

/// The part that every rank on the same host needs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Neighbourly {
    /// Completes the name of its Unix socket.
    pub salt: u32,
    pub cores: Cores,
    pub namespaces: Namespaces,
    pub shm: Option<fabric_shm::EndpointAddress>,
}

/// What all ranks must share.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub secret: Secret,
    pub fabric: String,
}

pub(crate) enum AddressError {
    Launcher(LauncherError),
    /// It comes from another build, which is named if even that much could be read.
    Foreign(Option<Build>),
}

impl EndpointAddress {
    /// The same in every build, so that any two can tell that they differ.
    pub fn key(rank: Rank) -> String {
        // Every release has this key, so that a job which mixes them is told so.
        format!("keel-card-{rank}")
    }

    pub fn fetch(uplink: &Uplink, rank: Rank) -> Result<Self, AddressError> {
        let bytes = uplink.ask(|launcher| launcher.get(rank, &Self::key(rank)));
        let bytes = bytes.map_err(AddressError::Launcher)?;
        let address = postcard::from_bytes::<Self>(&bytes).ok();
        address
            .filter(|address| address.build == Build::this())
            .ok_or_else(|| AddressError::Foreign(postcard::from_bytes(&bytes).ok()))
    }
}

pub(crate) fn tcp_addresses(hosts: &[IpAddr], port: u16) -> Vec<SockAddr> {
    hosts.iter().map(|&host| SocketAddr::new(host, port).into()).collect()
}

impl Neighbourly {
    pub fn unix_address(&self, job: &str, rank: Rank) -> Vec<SockAddr> {
        SocketName::new(job, Some(rank), self.salt).address().into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;
    use crate::control::MOST_ADDRESSES;
    use crate::pmi::LONGEST_VALUE;
    use crate::startup::exchange::ADDRESSES_PER_BUNDLE;

    #[test]
    fn the_largest_address_and_bundle_fit_a_value() {
        let largest_shm = postcard::to_stdvec(&(i32::MIN, u64::MAX, i32::MIN, u64::MAX)).unwrap();
        let shm = Some(postcard::from_bytes(&largest_shm).unwrap());
        let cores = Cores { hash: u32::MAX, room: u16::MAX };
        let most = Some(u32::MAX);
        let namespaces = Namespaces { network: most, others: most, processes: most };
        let neighbourly = Neighbourly { salt: u32::MAX, cores, namespaces, shm };
        let address = EndpointAddress {
            build: Build::this(),
            host: "h".repeat(64),
            process: ProcessId::this(),
            neighbourly,
            port: u16::MAX,
            addresses: vec![Ipv6Addr::LOCALHOST.into(); MOST_ADDRESSES],
            terms: Some(Terms { secret: Secret::new(), fabric: "verbs".to_owned() }),
        };
        assert!(postcard::to_stdvec(&address).unwrap().len() <= LONGEST_VALUE);
        let bundle = vec![neighbourly; ADDRESSES_PER_BUNDLE];
        assert!(postcard::to_stdvec(&bundle).unwrap().len() <= LONGEST_VALUE);
    }
}
