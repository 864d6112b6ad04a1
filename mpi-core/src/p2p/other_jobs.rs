//! Peers of other jobs, which need a fabric of their own, and may leave while this job goes on.

use super::P2p;
use super::request::Operation;
use crate::communicator::Context;
use fabric_trait::{Fabric, Rank};

impl<F: Fabric> P2p<F> {
    pub(crate) fn add_fabric(&mut self, fabric: F) {
        self.links.add_fabric(fabric);
    }

    /// The contexts of the communicators on which a send or a receive is under way.
    pub(crate) fn contexts_in_use(&self) -> impl Iterator<Item = Context> {
        let contexts = self.requests.iter().filter_map(|(_, request)| match &request.operation {
            Operation::Send(send) => Some(send.outbound.envelope.context),
            Operation::Receive(receive) => Some(receive.pattern.context()),
            _ => None,
        });
        contexts.map(Context::point_to_point)
    }

    /// Whether `peer` has acknowledged every frame for it.
    pub(crate) fn is_flushed_to(&self, peer: Rank) -> bool {
        self.peers.get(peer).is_none_or(|it| it.outbox.len() == 0) && !self.links.has_work(peer)
    }

    /// Closes the link to a peer that no request waits for, and drops what is known of it.
    pub(crate) fn forget(&mut self, peer: Rank) {
        self.links.forget(&mut self.journal, peer);
        self.backlogged.retain(|&other| other != peer);
        self.drain.forget(peer);
        self.peers.remove(peer);
    }
}
