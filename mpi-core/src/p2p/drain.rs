//! The drain at finalize: staying for the peers that may still need this rank.
//!
//! A freed request has nobody waiting for it. So a sender stays until its peer, in `MPI_Finalize`
//! too, has handled every frame and fetched every payload that a receive matched.

use super::P2p;
use super::request::Operation;
use super::wire::{self, Piece};
use fabric_trait::{Fabric, Rank};
use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Drain {
    /// The peers that have yet to answer this rank.
    awaited: BTreeSet<Rank>,
    /// The peers that wait for this rank's answer.
    owed: Vec<Rank>,
    /// The payloads on their way here.
    pub fetches: u32,
}

impl Drain {
    pub fn forget(&mut self, peer: Rank) {
        self.awaited.remove(&peer);
        self.owed.retain(|&other| other != peer);
    }
}

impl<F: Fabric> P2p<F> {
    /// Asks each peer that a send waits for, and each on this host, where no frame is acknowledged.
    pub(crate) fn start_drain(&mut self) {
        let of_sends = self.requests.iter().filter_map(|(_, request)| match &request.operation {
            Operation::Send(send) => Some(send.outbound.to),
            _ => None,
        });
        let written_to = self.peers.iter().filter(|(_, peer)| peer.frames_sent > 0);
        let on_this_host = written_to.map(|(rank, _)| rank).filter(|&it| self.links.is_direct(it));
        self.drain.awaited = of_sends.chain(on_this_host).collect();
        for peer in self.drain.awaited.clone() {
            self.send_notice(peer, Piece { kind: wire::DRAIN, ..Piece::default() });
        }
        self.links.leave(&mut self.journal);
    }

    /// Whether every frame has been taken, and no peer needs this rank any more.
    pub(crate) fn is_drained(&self) -> bool {
        self.is_flushed() && self.drain.awaited.is_empty()
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.backlogged.is_empty() && self.links.is_flushed()
    }

    /// For a rank that will post no more receives. Returns whether it answered any.
    pub(crate) fn answer_drains(&mut self) -> bool {
        if self.drain.owed.is_empty() || self.drain.fetches > 0 {
            return false;
        }
        for peer in std::mem::take(&mut self.drain.owed) {
            self.send_notice(peer, Piece { kind: wire::DRAINED, ..Piece::default() });
        }
        true
    }

    pub(super) fn on_drain(&mut self, from: Rank) {
        self.drain.owed.push(from);
    }

    pub(super) fn on_drained(&mut self, from: Rank) -> Option<()> {
        self.drain.awaited.remove(&from).then_some(())
    }
}
