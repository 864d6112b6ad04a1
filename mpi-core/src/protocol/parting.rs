//! Taking leave of the peers that may still need this rank, in `MPI_Finalize`.
//!
//! A freed request has nobody waiting for it. So a sender stays until its peer, in `MPI_Finalize`
//! too, has handled every frame and fetched every payload that a receive matched.

use super::wire::{self, Piece};
use crate::Engine;
use crate::request::Operation;
use fabric_trait::{Fabric, Rank, Step};
use std::collections::BTreeSet;

#[derive(Default)]
pub(crate) struct Partings {
    /// The peers that have yet to answer this rank.
    awaited: BTreeSet<Rank>,
    /// The peers that wait for this rank's answer.
    owed: Vec<Rank>,
    /// The payloads on their way here.
    pub fetches: u32,
}

impl Partings {
    pub fn are_answered(&self) -> bool {
        self.awaited.is_empty()
    }
}

impl<F: Fabric> Engine<F> {
    /// Asks each peer that a send waits for, and each on this host, where no frame is acknowledged.
    pub(crate) fn take_leave(&mut self) {
        let of_sends = self.requests.iter().filter_map(|(_, request)| match &request.operation {
            Operation::Send(send) => Some(send.outbound.to),
            _ => None,
        });
        let written_to = self.peers.iter().filter(|(_, peer)| peer.frames_sent > 0);
        let on_this_host = written_to.map(|(rank, _)| rank).filter(|&it| self.links.is_direct(it));
        self.partings.awaited = of_sends.chain(on_this_host).collect();
        for peer in self.partings.awaited.clone() {
            self.say(peer, wire::PARTING);
        }
    }

    /// For a rank that will post no more receives. Returns whether it answered any.
    pub(crate) fn answer_partings(&mut self) -> bool {
        if self.partings.owed.is_empty() || self.partings.fetches > 0 {
            return false;
        }
        for peer in std::mem::take(&mut self.partings.owed) {
            self.say(peer, wire::PARTED);
        }
        true
    }

    pub(super) fn on_parting(&mut self, from: Rank) {
        self.partings.owed.push(from);
    }

    pub(super) fn on_parted(&mut self, from: Rank) -> Option<()> {
        self.partings.awaited.remove(&from).then_some(())
    }

    fn say(&mut self, to: Rank, kind: u32) {
        let message = self.peer(to).messages_sent;
        self.send_piece(to, Piece { kind, ..Piece::default() }, Step::Notice, message);
    }
}
