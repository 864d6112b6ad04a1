//! Choosing the way to a peer, and handing it transfers.

use super::direct::Direct;
use super::header::HEADER;
use super::reliable::Reliable;
use super::{Channel, Job, Links, Route, Shared};
use crate::journal::{Incident, Journal};
use fabric_trait::{Fabric, FabricKind, Profile, Rank, Transport};
use smallvec::SmallVec;

const LOCAL_FRAME_SIZE: usize = 16 << 10;

/// The two ends of a link: one of this rank's fabrics, and a port of the peer's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Way {
    pub fabric: usize,
    pub far_port: u8,
}

/// What transfers with a peer would use now.
#[derive(Clone, Copy)]
pub(crate) struct TransferPath {
    pub way: Way,
    pub kind: FabricKind,
    port: u8,
    pub lossless: bool,
    pub caches_registrations: bool,
}

impl TransferPath {
    #[inline(never)]
    pub fn on(way: Way, fabric: &impl Fabric) -> Option<Self> {
        let Profile { kind, port, lossless, max_transfer, caches_registrations, .. } =
            fabric.profile();
        (max_transfer > 0).then_some(Self { way, kind, port, lossless, caches_registrations })
    }

    /// A key is of use only on the fabric that made it. This names that fabric, and is never 0.
    pub fn own_code(&self) -> u32 {
        self.code(self.port)
    }

    /// The same for the peer's keys.
    pub fn far_code(&self) -> u32 {
        self.code(self.way.far_port)
    }

    fn code(&self, port: u8) -> u32 {
        u32::from(port) << 8 | (self.kind as u32 + 1)
    }
}

impl<F: Fabric> Shared<F> {
    pub fn kind(&self, fabric: usize) -> FabricKind {
        self.fabrics[fabric].profile().kind
    }
}

impl Reliable {
    /// The ways to the peer, best first. Ports of one number are the likelier to share a network.
    pub fn ways<F: Fabric>(&self, shared: &Shared<F>) -> SmallVec<[Way; 5]> {
        let is_preferred = |fabric| shared.kind(fabric) == shared.kind(self.paths[0]);
        let mut ways = SmallVec::<[Way; 5]>::new();
        for &fabric in &self.paths {
            let far_ports = if is_preferred(fabric) { self.far_ports } else { 1 };
            ways.extend((0..far_ports).map(|far_port| Way { fabric, far_port }));
        }
        let is_crossed = |way: &Way| shared.fabrics[way.fabric].profile().port != way.far_port;
        ways.sort_by_key(|way| (!is_preferred(way.fabric), is_crossed(way)));
        ways
    }
}

impl<F: Fabric> Links<F> {
    /// Chooses the way to `peer` if that is still to do, and returns the longest frame for it.
    pub fn route(&mut self, journal: &mut Journal, peer: Rank) -> usize {
        if let Some(channel) = self.channels.get(peer) {
            return channel.frame_size;
        }
        let Shared { config, fabrics, .. } = &mut self.shared;
        let mut paths: SmallVec<[usize; 2]> = (0..fabrics.len())
            .filter(|&at| peer != config.rank && fabrics[at].reaches(peer))
            .collect();
        let mut no_path = |error| {
            journal.tell(Incident::NoPath { peer, error });
            (Route::None, LOCAL_FRAME_SIZE)
        };
        let (route, frame_size) = match paths.first().copied() {
            _ if peer == config.rank => (Route::Local, LOCAL_FRAME_SIZE),
            None => no_path(None),
            Some(fabric) if fabrics[fabric].profile().lossless => {
                match fabrics[fabric].open(peer, Transport::Connected) {
                    Ok(_) => {
                        let path = TransferPath::on(Way { fabric, far_port: 0 }, &fabrics[fabric])
                            .filter(|_| !self.without_cma.contains(&peer));
                        let direct = Direct { fabric, transfers: Default::default(), path };
                        (Route::Direct(direct), fabrics[fabric].profile().frame_size)
                    }
                    Err(error) => no_path(Some(error)),
                }
            }
            Some(_) => {
                paths.retain(|&mut at| !fabrics[at].profile().lossless);
                let sizes = paths.iter().map(|&at| fabrics[at].profile().frame_size - HEADER);
                let frame_size = sizes.min().unwrap_or_default();
                (Route::Reliable(Box::new(Reliable::new(peer, paths, &self.shared))), frame_size)
            }
        };
        self.channels.insert(peer, Channel { route, frame_size, watched: false });
        frame_size
    }

    #[inline]
    pub fn transfer_path(&self, peer: Rank) -> Option<TransferPath> {
        let way = match &self.channels.get(peer)?.route {
            Route::Direct(direct) => return direct.path,
            Route::Reliable(peer) if peer.datagrams().is_none() => peer.way,
            _ => return None,
        };
        TransferPath::on(way, &self.shared.fabrics[way.fabric])
    }

    /// Starts a job on the fabric that [`Links::transfer_path`] has just given.
    ///
    /// # Safety
    /// The local memory must stay registered, valid and otherwise unused until
    /// [`Links::next_ended`] returns the job.
    #[inline]
    pub unsafe fn transfer(&mut self, journal: &mut Journal, peer: Rank, job: Job) {
        if let Some(Channel { route: Route::Direct(direct), .. }) = self.channels.get_mut(peer) {
            direct.transfers.push(job);
            direct.pump(peer, &mut self.shared.fabrics[direct.fabric]);
        } else {
            self.with_reliable(journal, peer, |peer, cx| {
                peer.transfers.push(job);
                peer.pump(cx);
            });
        }
    }

    /// Whether room to send to `peer` appears with no event to say so.
    pub fn is_direct(&self, peer: Rank) -> bool {
        matches!(self.channels.get(peer), Some(Channel { route: Route::Direct(_), .. }))
    }
}
