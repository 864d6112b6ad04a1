//! The program's calls on windows, as a host that looks for races hears of them.

use crate::Call;
use mpi_core::{Access, Communicator, Exposed, Group, RequestId, Target, WindowId};
use serde::{Deserialize, Serialize};

/// Each is told with the engine held, and only if it was not refused.
pub enum WindowCall<'a> {
    /// Before any rank's call has returned. A dynamic window has no part.
    Opens {
        comm: &'a Communicator,
        own: Option<Exposed>,
    },
    /// The program can load and store a rank's part.
    Reaches {
        rank: u32,
        part: Exposed,
    },
    Attaches {
        base: usize,
        size: usize,
    },
    Detaches {
        base: usize,
    },
    Issues {
        target: Target<'a>,
        access: &'a Access,
        request: Option<RequestId>,
    },
    /// Before the call waits, and before any other rank can learn of it.
    Begins(Synchronisation<u32, &'a Group>),
    Returns(Synchronisation<u32, &'a Group>),
}

/// With no target, a call is for all.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Synchronisation<Target, Group> {
    Fence(Assertions),
    Post(Group, Assertions),
    Start(Group, Assertions),
    Complete,
    Wait,
    Lock { target: Option<Target>, is_exclusive: bool, no_check: bool },
    Unlock(Option<Target>),
    Flush { target: Option<Target>, is_local: bool },
    Sync,
    Free,
}

/// The `MPI_MODE_` constants.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Assertions {
    pub no_check: bool,
    pub no_store: bool,
    pub no_put: bool,
    pub no_precede: bool,
    pub no_succeed: bool,
}

impl<T, G> Synchronisation<T, G> {
    pub fn map<U, H>(
        self,
        rank: impl FnOnce(T) -> U,
        group: impl FnOnce(G) -> H,
    ) -> Synchronisation<U, H> {
        use Synchronisation::*;
        match self {
            Fence(assertions) => Fence(assertions),
            Post(origins, assertions) => Post(group(origins), assertions),
            Start(targets, assertions) => Start(group(targets), assertions),
            Complete => Complete,
            Wait => Wait,
            Lock { target, is_exclusive, no_check } => {
                Lock { target: target.map(rank), is_exclusive, no_check }
            }
            Unlock(target) => Unlock(target.map(rank)),
            Flush { target, is_local } => Flush { target: target.map(rank), is_local },
            Sync => Sync,
            Free => Free,
        }
    }
}

impl Call<'_> {
    /// Whether anything hears what [`Call::tell`] is told.
    #[inline(always)]
    pub fn is_witnessed(&self) -> bool {
        self.p2p.is_witnessed()
    }

    #[inline(always)]
    pub fn tell(&mut self, window: WindowId, what: WindowCall<'_>) {
        if self.is_witnessed() {
            fabric_trait::hint::unlikely();
            let process = self.process;
            process.host.on_window_call(self, window, what);
        }
    }

    /// Tells of a synchronising call that has begun, and that `finish` waits for.
    #[inline(always)]
    pub fn synchronising<T>(
        &mut self,
        window: WindowId,
        what: Synchronisation<u32, &Group>,
        finish: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if !self.is_witnessed() {
            return finish(self);
        }
        fabric_trait::hint::unlikely();
        self.tell(window, WindowCall::Begins(what));
        let outcome = finish(self);
        self.tell(window, WindowCall::Returns(what));
        outcome
    }
}
