//! What a checker of races must know beside the [`Event`](crate::Event)s: when each buffer is the
//! library's, and the messages that order ranks otherwise than by a match.

use super::P2p;
use super::request::RequestId;
use crate::datatype::Buffer;
use fabric_trait::{Fabric, Rank};

pub enum Testimony<'a> {
    /// An operation of `call` has taken a buffer. With no request, it is over already.
    InUse {
        call: &'static str,
        request: Option<RequestId>,
        buffer: &'a Buffer,
        writes: bool,
    },
    /// The program has learnt that a request is complete.
    Returned(RequestId),
    /// The same for some of its buffer.
    PartReturned(RequestId, &'a Buffer),
    /// The program has freed a request, and will not learn when it completes.
    Abandoned(RequestId),
    /// The next send is one that the program asked to be synchronous.
    Synchronous,
    Probed {
        from: Rank,
        message: u32,
    },
}

pub(super) type Witness = Box<dyn FnMut(Testimony<'_>) + Send>;

impl<F: Fabric> P2p<F> {
    /// It hears nothing unless the costly checks are on.
    pub fn set_witness(&mut self, witness: impl FnMut(Testimony<'_>) + Send + 'static) {
        if self.config().checks {
            self.witness = Some(Box::new(witness));
        }
    }

    #[inline(always)]
    pub fn is_witnessed(&self) -> bool {
        self.witness.is_some()
    }

    /// From now on the engine always says that it may have output, so that its driver looks in at
    /// the end of each call.
    pub fn note_every_return(&mut self) {
        self.journal.keep_output_noted();
    }

    #[inline(always)]
    pub(super) fn testify(&mut self, testimony: Testimony<'_>) {
        if let Some(witness) = &mut self.witness {
            fabric_trait::hint::unlikely();
            witness(testimony);
        }
    }

    #[inline(always)]
    pub(super) fn testify_to_use(
        &mut self,
        request: Option<RequestId>,
        buffer: &Buffer,
        writes: bool,
    ) {
        self.testify(Testimony::InUse { call: self.journal.call, request, buffer, writes });
    }
}
