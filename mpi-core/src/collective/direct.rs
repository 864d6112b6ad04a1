//! The fast path of a collective: its messages go and come as the algorithm names them, with no
//! request.

use super::signatures::Signer;
use crate::datatype::Buffer;
use crate::p2p::{P2p, SpinBudget};
use fabric_trait::{Fabric, Rank};

/// What a [`Plan`](super::Plan) needs to take a step at once. The algorithms are the same code for
/// every fabric.
pub(super) trait Port {
    fn try_send(&mut self, to: Rank, data: &Buffer) -> bool;
    fn try_receive(&mut self, from: Rank, room: &Buffer) -> bool;
    fn copy(&mut self, from: &Buffer, to: &Buffer);
    fn note_work(&mut self, bytes: usize);
    fn signer(&mut self) -> &mut Signer;
}

pub(super) struct Direct<'a, F, S> {
    pub p2p: &'a mut P2p<F>,
    pub spin: &'a mut S,
    pub signer: &'a mut Signer,
}

/// For a call that must not wait. It takes only what has come already.
pub(crate) struct NoSpin;

impl SpinBudget for NoSpin {
    #[inline(always)]
    fn lasts(&mut self) -> bool {
        false
    }
}

impl<F: Fabric, S: SpinBudget> Port for Direct<'_, F, S> {
    fn try_send(&mut self, to: Rank, data: &Buffer) -> bool {
        self.p2p.try_eager(self.signer.outbound(to, data), data)
    }

    fn try_receive(&mut self, from: Rank, room: &Buffer) -> bool {
        let (pattern, signature) = (self.signer.pattern(from), self.signer.sign(room));
        self.p2p.receive_in_place(pattern, signature, room, self.spin).is_some()
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) {
        from.copy_to(to);
        self.note_work(from.len());
    }

    fn note_work(&mut self, bytes: usize) {
        self.p2p.journal_mut().note_work(bytes);
    }

    fn signer(&mut self) -> &mut Signer {
        self.signer
    }
}
