//! The costly check of the types in a collective.
//!
//! Every message of a collective carries a hash of what its ranks must agree on. Types cannot go
//! into that hash, since packed or untyped data may meet any type. So they get bits of their own,
//! where 0 fits everything.

use crate::{Agreement, Buffer, Collective, Communicator, Error, ErrorClass, Result};

const TYPE_BITS: u32 = 0xfff0_0000;

impl Agreement {
    /// Notes the type signature of one rank's block, in the calls that only move data.
    #[cold]
    pub(crate) fn note_types(&mut self, call: &Collective, comm: &Communicator) -> Result<()> {
        let Some(bytes) = self.bytes.filter(|_| !comm.is_inter()) else { return Ok(()) };
        let is_root = self.root == Some(comm.rank());
        let (own, all) = match call {
            Collective::Bcast { buffer, .. } => (Some(buffer), None),
            Collective::Gather { send: own, receive: all, .. }
            | Collective::Scatter { send: all, receive: own, .. } => {
                (own.as_ref(), is_root.then_some(all))
            }
            Collective::Allgather { send, receive } | Collective::Alltoall { send, receive } => {
                (send.as_ref(), Some(receive))
            }
            _ => return Ok(()),
        };
        let [own, all] =
            [own, all].map(|data| data.map_or(0, |data| data.signature(bytes as usize)));
        if own != 0 && all != 0 && own != all {
            let words = "the send and receive buffers list different basic types";
            return Err(Error::new(ErrorClass::Type, words));
        }
        self.details = own.max(all);
        Ok(())
    }

    /// The `signature` of a message with `data`, with its types. Where blocks differ from rank to
    /// rank, as in the v forms, each message speaks for itself.
    #[cold]
    pub(crate) fn with_types(&self, signature: u32, data: &Buffer) -> u32 {
        let types = if self.bytes.is_some() { self.details } else { data.signature(data.len()) };
        signature & !TYPE_BITS | types & TYPE_BITS
    }
}

/// Whether two signatures from [`Agreement::with_types`] differ only in that one is untyped.
pub(crate) fn one_is_untyped(one: u32, other: u32) -> bool {
    one == other & !TYPE_BITS || other == one & !TYPE_BITS
}
