//! The signatures of a collective's messages.
//!
//! Every message of a collective carries a hash of what its ranks must agree on. Types cannot go
//! into that hash, since packed or untyped data may meet any type. So the costly checks give them
//! bits of their own, where 0 fits everything.

use crate::collective::{Collective, CollectiveCall, CollectiveSignature, Root};
use crate::communicator::Communicator;
use crate::datatype::Buffer;
use crate::error::{Error, ErrorClass, Result};
use crate::matching::{Envelope, Pattern};
use crate::p2p::{Outbound, TYPE_BITS};
use crate::report::Check;
use fabric_trait::Rank;

impl CollectiveSignature {
    /// With the type signature of one rank's block, in the calls that only move data.
    #[cold]
    pub(super) fn with_types(self, call: &Collective, comm: &Communicator) -> Result<Self> {
        let agreed = |types| if self.is_untyped { Ok(0) } else { agreed(types) };
        if let Some((own, all)) = call.own_block(comm) {
            agreed([own, all].map(|data| data.signature(own.len().min(all.len()))))?;
        }
        if let (Collective::Allgatherv { receive, .. }, false) = (call, comm.is_inter()) {
            // Its blocks are forwarded together, so no message can speak for itself.
            let bytes: usize = receive.iter().map(Buffer::len).sum();
            let details =
                receive.iter().find(|it| !it.is_empty()).map_or(0, |it| it.signature(bytes));
            return Ok(Self { bytes: Some(bytes as u64), details: agreed([details; 2])?, ..self });
        }
        let Some(bytes) = self.bytes else { return Ok(self) };
        let is_root =
            |root: &Root| *root == Root::Here || !comm.is_inter() && self.root == Some(comm.rank());
        let (own, all) = match call {
            Collective::Bcast { buffer, .. } => (Some(buffer), None),
            Collective::Gather { send: own, receive: all, root }
            | Collective::Scatter { send: all, receive: own, root } => {
                (own.as_ref(), is_root(root).then_some(all))
            }
            Collective::Allgather { send, receive } | Collective::Alltoall { send, receive } => {
                (send.as_ref(), Some(receive))
            }
            _ => return Ok(self),
        };
        let types = [own, all].map(|data| data.map_or(0, |data| data.signature(bytes as usize)));
        Ok(Self { details: agreed(types)?, ..self })
    }
}

/// The one signature of two that must be alike, where 0 fits any.
fn agreed([own, all]: [u32; 2]) -> Result<u32> {
    if own != 0 && all != 0 && own != all {
        let words = "the send and receive buffers list different basic types";
        return Err(Error::new(ErrorClass::Type, words).found_by(Check::CollectiveTypes));
    }
    Ok(own.max(all))
}

impl Collective {
    /// In the v and w forms, the two ends of the copy that a rank makes for itself.
    fn own_block(&self, comm: &Communicator) -> Option<(&Buffer, &Buffer)> {
        let me = Some(comm.rank() as usize).filter(|_| !comm.is_inter())?;
        match self {
            Self::Gatherv { send: own, receive: all, .. }
            | Self::Scatterv { send: all, receive: own, .. }
            | Self::Allgatherv { send: own, receive: all } => own.as_ref().zip(all.get(me)),
            Self::Alltoallv { send, receive } => send.as_ref()?.get(me).zip(receive.get(me)),
            _ => None,
        }
    }

    /// Whether it has `MPI_IN_PLACE` where all ranks must agree on that (MPI 4.1, chapter 6).
    pub(super) fn is_in_place_for_all(&self) -> bool {
        matches!(
            self,
            Self::Allgather { send: None, .. }
                | Self::Allgatherv { send: None, .. }
                | Self::Alltoall { send: None, .. }
                | Self::Alltoallv { send: None, .. }
                | Self::Allreduce { send: None, .. }
                | Self::ReduceScatterBlock { send: None, .. }
        )
    }
}

/// What addresses and signs the messages of one call.
#[derive(Clone, Copy)]
pub(super) struct Signer {
    /// Of the messages that it sends.
    pub envelope: Envelope,
    pub signature: u32,
    /// A message's length is in its signature, so that the v forms are checked too.
    pub checks_lengths: bool,
    checks_types: bool,
    /// Where blocks differ from rank to rank, as in the v forms, each message speaks for itself.
    types: Option<u32>,
}

impl Signer {
    #[inline(always)]
    pub fn new(call: &CollectiveCall, me: Rank, checks_types: bool) -> Self {
        let CollectiveCall { context, tag, ref signature, .. } = *call;
        Self {
            envelope: Envelope { context, source: me.0, tag },
            signature: if signature.kind.is_collective() { signature.digest() } else { 0 },
            checks_lengths: !signature.has_slack,
            checks_types,
            types: (signature.bytes.is_some() || signature.is_untyped).then_some(signature.details),
        }
    }

    #[inline(always)]
    pub fn sign(&self, data: &Buffer) -> u32 {
        let signature =
            self.signature ^ if self.checks_lengths { (data.len() as u32) << 1 } else { 0 };
        if !self.checks_types {
            return signature;
        }
        fabric_trait::hint::unlikely();
        signature & !TYPE_BITS
            | self.types.unwrap_or_else(|| data.signature(data.len())) & TYPE_BITS
    }

    #[inline(always)]
    pub fn outbound(&self, to: Rank, data: &Buffer) -> Outbound {
        Outbound { to, envelope: self.envelope, signature: self.sign(data) }
    }

    #[inline(always)]
    pub fn pattern(&self, from: Rank) -> Pattern {
        Pattern::new(self.envelope.context, Some(from.0), Some(self.envelope.tag))
    }
}
