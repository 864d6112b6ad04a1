//! One-sided communication (MPI 4.1, chapter 12).
//!
//! An access to memory that is mapped here is carried out here, under the words of `control`. A put
//! or get on another host's is RDMA (`direct`). Anything else is an operation (`wire`) that the
//! origin sends as a numbered frame (`origin`), and that the target's engine carries out once,
//! whichever thread holds it (`target`). Long data follows as ordinary messages. Epochs are in
//! `epochs`, and locks in `locks`.

mod atomics;
mod attachments;
mod control;
mod describe;
mod direct;
mod epochs;
mod locks;
mod origin;
mod target;
mod window;
mod wire;

pub use control::Control;
pub use locks::Lock;
pub use origin::{Access, Target};
pub use window::{Exposed, WindowId};

use crate::collective::{CollectiveState, Collectives};
use crate::p2p::P2p;
use crate::peers::Peers;
use fabric_trait::Fabric;
use slab::Slab;

/// A rank's windows, with the layers that they use.
pub struct Rma<'a, F> {
    state: &'a mut RmaState,
    collectives: &'a mut CollectiveState,
    p2p: &'a mut P2p<F>,
    peers: &'a Peers,
}

impl<'a, F: Fabric> Rma<'a, F> {
    #[inline(always)]
    pub(crate) fn new(
        state: &'a mut RmaState,
        collectives: &'a mut CollectiveState,
        p2p: &'a mut P2p<F>,
        peers: &'a Peers,
    ) -> Self {
        Self { state, collectives, p2p, peers }
    }

    fn collectives(&mut self) -> Collectives<'_, F> {
        Collectives::new(self.collectives, self.p2p, self.peers)
    }
}

#[derive(Default)]
pub(crate) struct RmaState {
    all: Slab<window::Window>,
    /// Operations from here that wait for messages. One is taken out while it starts more.
    issued: Slab<Option<origin::Issued>>,
    /// Operations from elsewhere that do.
    services: Slab<target::Service>,
    /// Puts and gets that wait for transfers.
    direct: Slab<direct::Direct>,
    bounce: direct::Bounce,
    /// Where the next operation is put together.
    frame: Vec<u8>,
    /// The room of an earlier accumulate, since fresh memory costs more than the arithmetic.
    spare: Vec<u8>,
    /// The attempts on words that other ranks use too.
    contentions: u64,
}
