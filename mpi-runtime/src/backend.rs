//! The one fabric type that engines are built with. Real fabrics cost no dynamic call.

use fabric_shm::Shm;
use fabric_trait::hint::out_of_line;
use fabric_trait::{
    Access, Endpoint, Event, Exposed, Fabric, FabricError, Full, Outgoing, Profile, Rank, Region,
    RemoteAddress, Transfer, Transport, Work, WriteOrder,
};
use std::os::fd::RawFd;

pub enum Backend {
    Shm(Box<Shm>),
    #[cfg(feature = "verbs")]
    Verbs(Box<mpi_core::Striped<fabric_verbs::Verbs>>),
    Tcp(Box<fabric_tcp::Tcp>),

    /// The simulator, or a real fabric under a fault plan.
    Boxed(Box<dyn Fabric + Send>),
}

macro_rules! each {
    ($backend:expr, $fabric:ident => $call:expr) => {
        match $backend {
            Backend::Shm($fabric) => $call,
            #[cfg(feature = "verbs")]
            Backend::Verbs($fabric) => $call,
            Backend::Tcp($fabric) => $call,
            Backend::Boxed($fabric) => $call,
        }
    };
}

/// A call out of a fast path. A simulated fabric's is spared the registers that the others save.
macro_rules! slow_path {
    ($backend:expr, $fabric:ident => $call:expr) => {
        out_of_line(move || match $backend {
            Backend::Boxed($fabric) => $call,
            real => out_of_line(move || each!(real, $fabric => $call)),
        })
    };
}

// SAFETY: each call goes to one fabric.
unsafe impl Fabric for Backend {
    #[inline]
    fn profile(&self) -> Profile {
        each!(self, fabric => fabric.profile())
    }

    fn reaches(&self, peer: Rank) -> bool {
        each!(self, fabric => fabric.reaches(peer))
    }

    fn open(&mut self, peer: Rank, transport: Transport) -> Result<Endpoint, FabricError> {
        each!(self, fabric => fabric.open(peer, transport))
    }

    fn connect(
        &mut self,
        peer: Rank,
        remote: &Endpoint,
        mtu: u32,
    ) -> Result<WriteOrder, FabricError> {
        each!(self, fabric => fabric.connect(peer, remote, mtu))
    }

    fn close(&mut self, peer: Rank) {
        each!(self, fabric => fabric.close(peer));
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full> {
        match self {
            Self::Shm(shm) => shm.send(peer, frame, work),
            // That is how the link layer posts a short frame. For other callers this folds away.
            #[cfg(feature = "verbs")]
            Self::Verbs(verbs) if frame.head.is_empty() => verbs.send(peer, frame, work),
            _ => out_of_line(move || each!(self, fabric => fabric.send(peer, frame, work))),
        }
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { each!(self, fabric => fabric.register(start, len, access)) }
    }

    fn expose(&mut self, len: usize) -> Result<Exposed, FabricError> {
        each!(self, fabric => fabric.expose(len))
    }

    fn map(&mut self, remote: RemoteAddress, len: usize) -> Result<Exposed, FabricError> {
        each!(self, fabric => fabric.map(remote, len))
    }

    fn deregister(&mut self, handle: u64) {
        each!(self, fabric => fabric.deregister(handle));
    }

    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full> {
        // SAFETY: the caller's promise is passed on.
        unsafe { each!(self, fabric => fabric.transfer(peer, transfer, work)) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(&mut self) -> Option<Event> {
        match self {
            Self::Shm(shm) => shm.poll(),
            #[cfg(feature = "verbs")]
            Self::Verbs(verbs) => verbs.poll(),
            _ => slow_path!(self, fabric => fabric.poll()),
        }
    }

    #[inline(always)]
    fn release(&mut self) {
        match self {
            Self::Shm(shm) => shm.release(),
            #[cfg(feature = "verbs")]
            Self::Verbs(verbs) => verbs.release(),
            _ => slow_path!(self, fabric => fabric.release()),
        }
    }

    #[inline]
    fn set_armed(&mut self, is_armed: bool) {
        each!(self, fabric => fabric.set_armed(is_armed));
    }

    fn wake_fds(&self) -> Vec<RawFd> {
        each!(self, fabric => fabric.wake_fds())
    }

    fn describe(&self) -> String {
        each!(self, fabric => fabric.describe())
    }

    fn sabotage(&mut self, peer: Rank) -> bool {
        each!(self, fabric => fabric.sabotage(peer))
    }
}
