//! How the way to a peer stands, for diagnosis.

use super::setup::Setup;
use super::{Links, Route};
use fabric_trait::{Fabric, FabricKind, Rank};

#[derive(Clone, Copy)]
pub(crate) struct LinkState {
    pub fabric: FabricKind,
    /// What a link that is needed does instead of being up.
    pub trouble: Option<&'static str>,
    /// `None` where the fabric needs none.
    pub credits: Option<u32>,
    /// Whether any read or write has yet to end.
    pub has_transfers: bool,
}

impl<F: Fabric> Links<F> {
    /// `None` for the rank itself, and for a peer with no route.
    pub fn state(&self, peer: Rank) -> Option<LinkState> {
        let (fabric, trouble, credits, transfers) = match &self.channels.get(peer)?.route {
            Route::Local | Route::None => return None,
            Route::Direct(direct) => (direct.fabric, None, None, &direct.transfers),
            Route::Reliable(peer) => {
                let link = peer.active.as_ref().or(peer.setup.link());
                let fabric = link.map_or(peer.paths[0], |link| link.fabric);
                let trouble = match (&peer.active, &peer.setup) {
                    (Some(_), _) | (None, Setup::Idle) => None,
                    _ if peer.outage.is_some() => Some("recovering"),
                    _ => Some("connecting"),
                };
                (fabric, trouble, Some(peer.retransmit.credits()), &peer.transfers)
            }
        };
        let fabric = self.shared.kind(fabric);
        Some(LinkState { fabric, trouble, credits, has_transfers: !transfers.is_empty() })
    }
}
