//! RDMA for the layers above: reads and writes of memory that a peer has registered for long.

use super::request::{Composite, Operation, Owner, Parent};
use super::{P2p, Registration};
use crate::link::{TransferPath, Way};
use fabric_trait::{Access, Direction, Fabric, FabricKind, Rank, RemoteAddress};
use std::ops::Range;

impl<F: Fabric> P2p<F> {
    /// The first port, or CMA. TCP's transfers need the peer's processor.
    fn rdma_path(&self, kind: FabricKind) -> Option<TransferPath> {
        let fabric = self.fabrics().iter().position(|it| it.profile().kind == kind)?;
        TransferPath::on(Way { fabric, far_port: 0 }, &self.fabrics()[fabric])
    }

    /// # Safety
    /// The memory must stay valid for `access` until it is passed to [`P2p::deregister`].
    pub(crate) unsafe fn register(
        &mut self,
        kind: FabricKind,
        (start, len): (*mut u8, usize),
        access: Access,
    ) -> Option<Registration> {
        let path = self.rdma_path(kind)?;
        // SAFETY: the caller's promise.
        let region =
            unsafe { self.links.fabrics_mut()[path.way.fabric].register(start, len, access) };
        self.journal.counters.registrations_refused += u64::from(region.is_err());
        Some(Registration { path, region: region.ok()?, start })
    }

    pub(crate) fn deregister(&mut self, registration: Option<Registration>) {
        Registration::end(registration, &mut self.links);
    }

    /// Whether transfers now reach what `peer` has registered on the fabric that `code` names.
    pub(crate) fn reaches_by_rdma(&mut self, peer: Rank, kind: FabricKind, code: u32) -> bool {
        self.peer(peer);
        let paths = self.links.transfer_path(peer).zip(self.rdma_path(kind));
        paths.is_some_and(|(now, first)| now.way == first.way && now.far_code() == code)
    }

    /// Completes as a part of `parent`. It is `cancelled` if the link changed before it was done.
    ///
    /// # Safety
    /// Nothing else may use these `bytes` of `local` until then.
    pub(crate) unsafe fn start_transfer(
        &mut self,
        (peer, remote): (Rank, RemoteAddress),
        (local, bytes): (&Registration, Range<usize>),
        direction: Direction,
        parent: Parent,
    ) {
        let id =
            self.requests.insert(Operation::Composite(Composite::Access), Owner::Parent(parent));
        let job = local.job((id, self.peer(peer).messages_sent), direction, bytes, remote);
        // SAFETY: the caller's promise.
        unsafe { self.links.transfer(&mut self.journal, peer, job) };
    }
}
