//! Puts and gets by RDMA or CMA, in which the target's processor has no part.
//!
//! A link that is made again repeats them, which is harmless: nothing else may touch those bytes
//! until they are complete. If the new link has no RDMA, they are done again as operations. Atomics
//! are always operations, since they must not be repeated.

use super::Rma;
use super::origin::{Access, Target};
use super::window::WindowId;
use super::wire;
use crate::datatype::{Buffer, Datatype};
use crate::p2p::{Composite, Parent, Registration, RequestId, Status};
use fabric_trait::{Access as Use, Direction, Fabric, FabricKind, RemoteAddress};

/// Up to this length, a copy costs less than finding the buffer's registration.
const LONGEST_BOUNCED: usize = 4 << 10;
const BOUNCE_BYTES: usize = 256 << 10;
/// Older kernels keep a registered page from a forked child, so none may hold anything else.
const MARGIN: usize = 64 << 10;
/// Each run of the target's bytes is a transfer. The target unpacks many short ones sooner.
const FEW_RUNS: usize = 16;
const MOST_RUNS: usize = 4096;
const SHORTEST_RUN: usize = 128;
const SHORTEST_RUN_BY_CMA: usize = 4 << 10;
const FEW_BY_CMA: u32 = 4;

/// Registered memory for short accesses. It is handed out in turn, and taken back once all is free.
#[derive(Default)]
pub(super) struct Bounce {
    bytes: Vec<u8>,
    registration: Option<Registration>,
    taken: usize,
    users: usize,
}

/// The registered bytes that an access moves.
enum Staging {
    Bounced { offset: usize },
    Own(Registration),
    Packed(Registration, Vec<u8>),
}

pub(super) struct Direct {
    window: WindowId,
    target: (u32, i64, usize, Datatype),
    place: Buffer,
    access: Access,
    request: RequestId,
    staging: Staging,
    transfers: usize,
    has_failed: bool,
}

impl<F: Fabric> Rma<'_, F> {
    /// `None` if it cannot go by RDMA. The addresses of `place` count from the window's start.
    pub(super) fn access_directly(
        &mut self,
        id: WindowId,
        target: Target,
        place: &Buffer,
        access: &Access,
        wants_request: bool,
    ) -> Option<RequestId> {
        let (data, direction) = match access {
            Access::Put(data) => (data, Direction::Write),
            Access::Get(result) => (result, Direction::Read),
            _ => return None,
        };
        let window = self.window(id);
        let (info, to) = (window.infos[target.rank as usize], window.comm.peer(target.rank));
        let (peer, len) = (window.peers[target.rank as usize], data.len().min(place.len()));
        let kind = window.rdma;
        if info.fabric == 0 || len == 0 || !self.p2p.reaches_by_rdma(to, kind, info.fabric) {
            return None;
        }
        let mut most = (len / SHORTEST_RUN).clamp(FEW_RUNS, MOST_RUNS);
        if kind == FabricKind::Shm {
            // Each run is a system call, which pays only if it is long or spares a round trip.
            let is_one_of_few = peer.unfinished < FEW_BY_CMA && !peer.is_unconfirmed;
            most = (len / SHORTEST_RUN_BY_CMA).min(MOST_RUNS).max(is_one_of_few.into());
        }
        let runs = Some(place.runs(most + 1)).filter(|runs| runs.len() <= most)?;
        let staging = self.stage(kind, (data, len), direction)?;
        let (local, first) = match staging {
            Staging::Bounced { offset } => (self.state.bounce.registration?, offset),
            Staging::Own(registration) | Staging::Packed(registration, _) => (registration, 0),
        };
        let (parent, mut done, mut transfers) =
            (Parent::Direct(self.state.direct.vacant_key() as u32), 0, 0);
        for (start, end) in runs {
            let bytes = first + done..first + len.min(done + end - start);
            let remote =
                RemoteAddress { address: info.address.wrapping_add(start as u64), key: info.key };
            if !bytes.is_empty() {
                (done, transfers) = (done + bytes.len(), transfers + 1);
                // SAFETY: the staging is this access's alone until its last transfer has ended.
                unsafe {
                    self.p2p.start_transfer((to, remote), (&local, bytes), direction, parent)
                };
            }
        }
        let request = if wants_request {
            self.p2p.start_composite(Composite::Access)
        } else {
            RequestId::DONE
        };
        let Target { rank, displacement, count, datatype } = target;
        let (target, place, access) =
            ((rank, displacement, count, datatype.clone()), place.clone(), access.clone());
        self.state.direct.insert(Direct {
            window: id,
            target,
            place,
            access,
            request,
            staging,
            transfers,
            has_failed: false,
        });
        let window = self.window(id);
        window.recent_operations = window.recent_operations.saturating_add(1);
        window.unfinished += 1;
        window.peers[rank as usize].unfinished += 1;
        window.peers[rank as usize].direct += 1;
        Some(request)
    }

    fn stage(
        &mut self,
        kind: FabricKind,
        (data, len): (&Buffer, usize),
        direction: Direction,
    ) -> Option<Staging> {
        let (bounce, is_put) = (&mut self.state.bounce, direction == Direction::Write);
        let is_bounced = len <= LONGEST_BOUNCED && kind == FabricKind::Verbs;
        if is_bounced && bounce.bytes.is_empty() {
            bounce.bytes = vec![0; MARGIN + BOUNCE_BYTES + MARGIN];
            let bytes = (bounce.bytes.as_mut_ptr().wrapping_add(MARGIN), BOUNCE_BYTES);
            // SAFETY: the bytes are kept until they are deregistered.
            bounce.registration = unsafe { self.p2p.register(kind, bytes, Use::ReadWrite) };
        }
        if is_bounced {
            // Without room, an operation costs far less than a registration would.
            let offset = bounce
                .registration
                .and(Some(bounce.taken))
                .filter(|it| it + len <= BOUNCE_BYTES)?;
            (bounce.taken, bounce.users) = (offset + len, bounce.users + 1);
            if is_put {
                data.part(0, len).copy_to(&bounce.part(offset, len));
            }
            return Some(Staging::Bounced { offset });
        }
        let needed = if is_put { Use::Read } else { Use::ReadWrite };
        if let Some(start) = data.as_contiguous() {
            // SAFETY: the buffer is valid until the access is complete, which ends the registration.
            return unsafe { self.p2p.register(kind, (start, len), needed) }.map(Staging::Own);
        }
        let mut packed = if is_put { data.part(0, len).to_vec() } else { vec![0; len] };
        // SAFETY: the staging keeps the bytes.
        Some(Staging::Packed(
            unsafe { self.p2p.register(kind, (packed.as_mut_ptr(), len), needed) }?,
            packed,
        ))
    }

    pub(crate) fn on_transfer(&mut self, key: u32, status: &Status) {
        let direct = &mut self.state.direct[key as usize];
        (direct.transfers, direct.has_failed) =
            (direct.transfers - 1, direct.has_failed | status.cancelled);
        if direct.transfers > 0 {
            return;
        }
        let Direct { window: id, target, place, access, request, staging, has_failed, .. } =
            self.state.direct.remove(key as usize);
        let result = if let (Access::Get(result), false) = (&access, has_failed) {
            Some(result)
        } else {
            None
        };
        self.unstage(staging, result, place.len());
        let (rank, displacement, count, datatype) = target;
        if has_failed {
            let target = Target { rank, displacement, count, datatype: &datatype };
            let error = self.operate(id, target, &place, &access, false).err();
            // A flush may have begun already.
            self.confirm(id, rank, wire::FLUSH);
            let window = self.window(id);
            window.error = window.error.take().or(error.map(Box::new));
            window.settling.extend((request != RequestId::DONE).then_some((request, Some(rank))));
        } else {
            self.p2p.journal_mut().counters.direct_accesses += 1;
            if request != RequestId::DONE {
                self.p2p.complete(request, Status::default());
            }
        }
        let window = self.window(id);
        window.unfinished -= 1;
        let peer = &mut window.peers[rank as usize];
        (peer.unfinished, peer.direct) = (peer.unfinished - 1, peer.direct - 1);
        let unlocks = if peer.direct == 0 { std::mem::take(&mut peer.unlocks_due) } else { 0 };
        (0..unlocks).for_each(|_| self.confirm(id, rank, wire::UNLOCK));
        self.wake_settled(id);
    }

    /// Hands `result` the `len` bytes that a get has read.
    fn unstage(&mut self, staging: Staging, result: Option<&Buffer>, len: usize) {
        let bounce = &mut self.state.bounce;
        match staging {
            Staging::Bounced { offset } => {
                result.into_iter().for_each(|result| bounce.part(offset, len).copy_to(result));
                bounce.users -= 1;
                bounce.taken = if bounce.users == 0 { 0 } else { bounce.taken };
            }
            Staging::Own(registration) => {
                let start = result.and_then(Buffer::as_contiguous);
                start
                    .into_iter()
                    .for_each(|start| fabric_trait::valgrind::mark_defined(start, len));
                self.p2p.deregister(Some(registration));
            }
            Staging::Packed(registration, packed) => {
                result.into_iter().for_each(|result| result.unpack(0, &packed));
                self.p2p.deregister(Some(registration));
            }
        }
    }

    pub(super) fn free_bounce(&mut self) {
        let bounce = std::mem::take(&mut self.state.bounce);
        self.p2p.deregister(bounce.registration);
    }
}

impl Bounce {
    fn part(&mut self, offset: usize, len: usize) -> Buffer {
        assert!(MARGIN + offset + len <= self.bytes.len());
        // SAFETY: it lies in the bytes, of which a NIC may be using others.
        unsafe { Buffer::contiguous(self.bytes.as_mut_ptr().add(MARGIN + offset), len) }
    }
}
