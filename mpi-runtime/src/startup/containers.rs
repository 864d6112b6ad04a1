//! Joins the ranks of a host that are in different namespaces, where System V ids and the names of
//! sockets mean different things.
//!
//! Those that reach the host's first rank get memory and sockets from it (`rendezvous.rs`). The
//! others share memory with ranks of their own namespaces, and use the network for the rest.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use fabric_shm::SharedFile;
use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict, ranks};
use serde::de::DeserializeOwned;
use socket2::{SockAddr, Socket};

use super::address::{Neighbourly, tcp_addresses};
use super::fabrics::Fabrics;
use super::listeners::Listeners;
use super::phases::Phases;
use super::rendezvous::{Invitation, Rendezvous, Share};
use crate::namespaces::Namespaces;
use crate::{FabricChoice, Settings};

const SHARE_A_FOLDER: &str = "Let the containers share /dev/shm, /tmp or the working folder, or \
                              start them with Keel's `mpiexec` and keep PMI_FD open.";

/// How this rank reaches the others on its host.
#[derive(Default)]
pub(super) struct Neighbourhood {
    /// The ranks that can share memory with this one, itself among them, in order.
    pub sharers: Vec<Rank>,
    /// The memory of the sharers, unless it is System V's.
    pub file: Option<Arc<SharedFile>>,
    pub relay: Option<RawFd>,
    /// Each neighbour's control channel, in order.
    pub addresses: Vec<(Rank, Vec<SockAddr>)>,
    /// A neighbour behind a network that this rank is to prove.
    pub unproved: Option<Rank>,
}

/// What there is to go by, and to fit to the namespaces.
pub(super) struct Local<'a> {
    pub job: &'a str,
    pub settings: &'a Settings,
    pub on_host: &'a [(Rank, Neighbourly)],
    pub most_on_a_host: u32,
    pub fabrics: &'a mut Fabrics,
    pub listeners: &'a mut Listeners,
}

impl Phases<'_> {
    pub fn join_neighbours(&self, mut local: Local) -> Result<Neighbourhood, Report> {
        let (me, on_host, job) = (self.uplink.rank, local.on_host, local.job);
        let (first, one_host) = (on_host[0].0, on_host.len() == self.uplink.size as usize);
        let own = on_host.iter().find(|(rank, _)| *rank == me).expect("it is its own neighbour");
        let own = own.1.namespaces;
        let is_like =
            |(rank, it): &&(Rank, Neighbourly)| *rank == me || own.are_like(it.namespaces);
        let mut found = Neighbourhood {
            sharers: on_host.iter().filter(is_like).map(|&(rank, _)| rank).collect(),
            addresses: on_host
                .iter()
                .map(|(rank, it)| (*rank, it.unix_address(job, *rank)))
                .collect(),
            ..Neighbourhood::default()
        };
        if found.sharers.len() == on_host.len() {
            // Another host may need the barriers.
            if !one_host && local.most_on_a_host > 1 {
                self.barrier()?;
                self.barrier()?;
            }
            return Ok(found);
        }

        let members = self.meet(&mut local, own, &mut found)?;
        match members.contains(&me) {
            true => found.sharers = members.clone(),
            false => found.sharers.retain(|rank| !members.contains(rank)),
        }
        let is_split = members.len() < on_host.len();
        let is_apart =
            |(_, address): &(Rank, Neighbourly)| own.has_other_network_than(address.namespaces);
        let is_tcp = local.settings.fabric == FabricChoice::Tcp;
        let needs_network =
            on_host.iter().any(|it| is_apart(it) && (is_tcp || !found.sharers.contains(&it.0)));
        if is_split {
            let outsiders =
                on_host.iter().map(|&(rank, _)| rank).filter(|it| !members.contains(it));
            let cause = format!(
                "no socket or folder leads from the namespaces of {} to those of rank {first} on {}",
                ranks(outsiders),
                self.uplink.host
            );
            self.use_network(&mut local, one_host, needs_network, &cause, &mut found)?;
        } else if needs_network && one_host {
            self.require_network(local.settings.tcp_interface.as_deref()).map_err(|report| {
                report.advice("Leave out `--fabric tcp` or KEEL_FABRIC=tcp: they can share memory.")
            })?;
        }
        if one_host && (is_split || needs_network) {
            local.fabrics.network = vec![self.open_tcp(local.settings, !needs_network)?];
        }
        let leads_outsiders = found.sharers[0] == me && me != first;
        found.unproved = (leads_outsiders || is_tcp && is_apart(&on_host[0])).then_some(first);
        Ok(found)
    }

    /// Returns the ranks that have got the first rank's memory.
    fn meet(
        &self,
        local: &mut Local,
        own: Namespaces,
        found: &mut Neighbourhood,
    ) -> Result<Vec<Rank>, Report> {
        let (me, on_host) = (self.uplink.rank, local.on_host);
        let failed =
            |cause: io::Error| self.failed(format!("sharing memory across namespaces: {cause}"));
        let invitation_key = format!("keel-invitation-{}", on_host[0].0);
        let shared_socket = self.ask(|launcher| launcher.share_socket())?;
        let reserved = local.fabrics.shm.as_ref().map_or(0, |shm| shm.size_in_file());
        let mut take = |invitation: &Invitation, share: Option<Share>| {
            if let Some(Share { file, doorbell, relay }) = share {
                let file = found.file.insert(Arc::new(file));
                if let Some(shm) = &mut local.fabrics.shm {
                    shm.move_to(file.clone(), doorbell.into())
                        .map_err(|error| self.failed(error))?;
                }
                relay.bind(&invitation.relay_address(me)).map_err(failed)?;
                found.relay = Some(relay.as_raw_fd());
                local.listeners.sockets.push(relay);
            }
            self.publish(&format!("keel-member-{me}"), &found.file.is_some())?;
            self.publish_ports("keel-ports", local.listeners)?;
            Ok::<_, Report>(found.file.clone())
        };
        let invitation = if me == on_host[0].0 {
            let (invitation, share) = (Invitation::new(), SharedFile::create(reserved));
            let file = take(&invitation, Some(share.and_then(Share::own).map_err(failed)?))?;
            let in_folders = shared_socket.is_none()
                && !on_host.iter().all(|(_, it)| own.has_network_of(it.namespaces));
            self.publish(&invitation_key, &invitation)?;
            self.hand_out(invitation, shared_socket, in_folders, file.expect("it made the file"))?;
            invitation
        } else {
            self.barrier()?;
            let invitation: Invitation = self.read_value(on_host[0].0, &invitation_key)?;
            take(&invitation, invitation.accept(shared_socket).map_err(failed)?)?;
            self.barrier()?;
            invitation
        };

        let have_all_come = found.file.as_ref().is_some_and(|file| file.users() == on_host.len());
        let mut members = Vec::new();
        for (rank, addresses) in &mut found.addresses {
            if have_all_come || self.read_value(*rank, &format!("keel-member-{rank}"))? {
                members.push(*rank);
                *addresses = vec![invitation.relay_address(*rank)];
            }
        }
        Ok(members)
    }

    /// The others come between two barriers.
    fn hand_out(
        &self,
        invitation: Invitation,
        shared_socket: Option<Socket>,
        in_folders: bool,
        file: Arc<SharedFile>,
    ) -> Result<(), Report> {
        let failed = |cause| format!("handing shared memory to other namespaces: {cause}");
        let rendezvous = Rendezvous::open(invitation, shared_socket, in_folders);
        let rendezvous = Arc::new(rendezvous.map_err(|cause| self.failed(failed(cause)))?);
        let (served, (tell, told)) = (rendezvous.clone(), std::sync::mpsc::channel());
        let thread = crate::unsignalled::spawn("keel-handout", move || {
            let _ = tell.send(served.serve(&file));
            served.close();
        });
        let thread = thread.map_err(|cause| self.failed(failed(cause)))?;
        let passed = self.barrier().and_then(|()| self.barrier());
        rendezvous.close();
        let _ = thread.join();
        passed?;
        told.recv().unwrap_or(Ok(())).map_err(|cause| self.failed(failed(cause)))
    }

    /// Points the control channel at the network, for neighbours that share no memory.
    fn use_network(
        &self,
        local: &mut Local,
        one_host: bool,
        needs_network: bool,
        cause: &str,
        found: &mut Neighbourhood,
    ) -> Result<(), Report> {
        let explain = |report: Report| report.evidence(cause).advice(SHARE_A_FOLDER);
        if local.settings.fabric == FabricChoice::Shm {
            let summary = "shared memory was asked for, but the ranks have no way to share any";
            return Err(explain(Report::new(Verdict::Misconfigured, summary)));
        }
        if needs_network {
            self.require_network(local.settings.control_interface.as_deref()).map_err(explain)?;
        }
        if one_host {
            let listening = local.listeners.listen_on_tcp(local.settings, !needs_network);
            listening.map_err(|error| self.failed(error))?;
            self.publish_ports("keel-late-ports", local.listeners)?;
            self.barrier()?;
        }
        if self.uplink.rank == local.on_host[0].0 {
            let summary = "some ranks of one host share no memory, so they use the network";
            self.uplink.tell(&explain(Report::warning(summary)));
        }
        let key = if one_host { "keel-late-ports" } else { "keel-ports" };
        for (rank, addresses) in &mut found.addresses {
            if !found.sharers.contains(rank) {
                let (port, hosts): (u16, Vec<IpAddr>) =
                    self.read_value(*rank, &format!("{key}-{rank}"))?;
                *addresses = tcp_addresses(&hosts, port);
            }
        }
        Ok(())
    }

    /// Loopback does not lead out of a network namespace.
    fn require_network(&self, interface: Option<&str>) -> Result<(), Report> {
        let addresses = fabric_tcp::local_addresses(interface).unwrap_or_default();
        if addresses.iter().any(|address| !address.is_loopback()) {
            return Ok(());
        }
        let who = self.uplink.who();
        let summary = format!("{who} cannot reach the ranks in other network namespaces");
        let place =
            interface.map_or("its namespace".to_owned(), |name| format!("interface {name}"));
        Err(Report::new(Verdict::Misconfigured, summary)
            .evidence(format!("{place} has no address that leads out, so TCP cannot")))
    }

    fn publish_ports(&self, key: &str, listeners: &Listeners) -> Result<(), Report> {
        let key = format!("{key}-{}", self.uplink.rank);
        self.publish(&key, &(listeners.port, &listeners.addresses))
    }

    fn read_value<T: DeserializeOwned>(&self, owner: Rank, key: &str) -> Result<T, Report> {
        postcard::from_bytes(&self.read(owner, key)?)
            .map_err(|error| self.failed(format!("{key}: {error}")))
    }
}
