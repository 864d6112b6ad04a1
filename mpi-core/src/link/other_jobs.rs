//! Links to other jobs: a fabric that is added for them, and the end of a peer that has left.

use super::{Channel, Links, Route};
use crate::journal::Journal;
use fabric_trait::{Fabric, Rank};

impl<F: Fabric> Links<F> {
    /// Its links must be of the kind that can fail.
    pub fn add_fabric(&mut self, fabric: F) {
        self.to_arm.extend(fabric.profile().needs_arming.then_some(self.shared.fabrics.len()));
        self.shared.fabrics.push(fabric);
        self.shared.open_links.push(0);
        self.shared.usage.push(Default::default());
    }

    pub fn has_work(&self, peer: Rank) -> bool {
        let channel = self.channels.get(peer);
        matches!(channel, Some(Channel { route: Route::Reliable(it), .. }) if it.has_work())
    }

    pub fn forget(&mut self, journal: &mut Journal, peer: Rank) {
        self.with_reliable(journal, peer, |peer, cx| {
            peer.retire_active(cx);
            peer.setup.take_link().into_iter().for_each(|link| peer.close(cx, link));
        });
        self.channels.remove(peer);
        self.watched.retain(|&other| other != peer);
    }
}
