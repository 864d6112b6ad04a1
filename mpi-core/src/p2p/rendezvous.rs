//! Moving the payload of a rendezvous message, once it is matched.
//!
//! The receiver reads it from the sender's memory where it can. On one host it has the sender
//! write the second half meanwhile, so that both cores copy. Whatever cannot be read or written
//! is sent in frames. The sender's buffer is its own again at `FIN`, or on one host once
//! the whole payload has left in frames.

use super::P2p;
use super::outbox::Stream;
use super::receive::Arrival;
use super::request::{RequestId, Status};
use super::wire::{self, Piece, Rts};
use crate::datatype::Buffer;
use crate::journal::Journal;
use crate::link::{Ended, Job, Links, TransferPath};
use crate::planted::planted;
use fabric_trait::{
    Access, Direction, Fabric, Rank, Region, RemoteAddress, Step, Transfer, valgrind,
};
use std::ops::Range;

/// What the receiver copies more than half, while the sender is asked for its part and reports it.
const HEAD_START: usize = 4 << 10;

/// Among others, a payload on one host counts for at most so many times its length.
pub(super) const MOST_WEIGHT: usize = 4;

/// Below this, copying a payload through frames is quicker than registering it at both ends.
const WORTH_REGISTERING: usize = 256 << 10;

/// A buffer that one fabric can read or write.
#[derive(Clone, Copy)]
pub(crate) struct Registration {
    pub(super) path: TransferPath,
    pub(super) region: Region,
    pub(super) start: *mut u8,
}

/// A payload on its way into a receive's buffer.
pub(crate) struct Fetch {
    pub from: Rank,
    message: u32,
    send: u32,
    sender_waits: bool,
    missing: usize,
    registration: Option<Registration>,
    status: Status,
}

impl Registration {
    /// Registers the first `len` bytes of a buffer, if a transfer with `peer` would pay. A sender
    /// decides, and the receiver follows its offer. On one host, it counts for `weight` bytes.
    #[inline]
    pub(super) fn new<F: Fabric>(
        links: &mut Links<F>,
        journal: &mut Journal,
        peer: Rank,
        buffer: &Buffer,
        (len, access, weight): (usize, Access, usize),
    ) -> Option<Self> {
        let (path, start) = (links.transfer_path(peer)?, buffer.as_contiguous()?);
        let config = links.config();
        let pays = match (path.lossless, path.caches_registrations) {
            (true, _) => weight >= config.copy_threshold,
            (false, true) => len >= config.read_threshold,
            (false, false) => len >= config.read_threshold.max(WORTH_REGISTERING),
        };
        let fabric = &mut links.fabrics_mut()[path.way.fabric];
        if !pays || len == 0 {
            return None;
        }
        // SAFETY: a buffer's memory is valid until its request completes, and every request ends
        // its registration before it does.
        match unsafe { fabric.register(start, len, access) } {
            Ok(region) => Some(Self { path, region, start }),
            Err(error) => {
                journal.transfer_refused(path.kind, error);
                None
            }
        }
    }

    #[inline]
    pub(super) fn end<F: Fabric>(registration: Option<Self>, links: &mut Links<F>) {
        if let Some(Self { path, region, .. }) = registration {
            links.fabrics_mut()[path.way.fabric].deregister(region.handle);
        }
    }

    /// How a frame tells the peer of it, or of none.
    pub fn offer(registration: Option<&Self>) -> (u32, RemoteAddress) {
        registration.map_or((0, RemoteAddress { address: 0, key: 0 }), |it| {
            (it.path.own_code(), it.region.remote)
        })
    }

    /// The job that moves these `bytes` of the buffer for the request `id`.
    pub(super) fn job(
        &self,
        (id, message): (RequestId, u32),
        direction: Direction,
        bytes: Range<usize>,
        remote: RemoteAddress,
    ) -> Job {
        let (local, handle) = (self.start.wrapping_add(bytes.start), self.region.handle);
        let transfer = Transfer { direction, local, handle, remote, len: bytes.len() };
        Job { request: id.0, message, way: self.path.way, transfer }
    }
}

impl<F: Fabric> P2p<F> {
    #[inline(never)]
    pub(super) fn start_fetch(
        &mut self,
        id: RequestId,
        arrival: Arrival,
        rts: &Rts,
        carried: &[u8],
        status: Status,
    ) {
        let (Arrival { from, message, .. }, len) = (arrival, status.len);
        let Some(receive) = self.requests.receive_mut(id) else { return };

        let offered = self.links.transfer_path(from).filter(|it| it.far_code() == rts.fabric);
        let (links, journal, wanted) =
            (&mut self.links, &mut self.journal, (len, Access::ReadWrite, usize::MAX));
        let registration =
            offered.and_then(|_| Registration::new(links, journal, from, &receive.buffer, wanted));
        let (send, sender_waits) =
            (rts.send, registration.is_some() || !self.links.is_direct(from));
        let fetch = Fetch { from, message, send, sender_waits, missing: len, registration, status };
        receive.fetch = Some(Box::new(fetch));
        self.drain.fetches += 1;
        let Some(registration) = registration else {
            // The sender goes on while what it has sent so far is unpacked.
            let kind = if sender_waits {
                wire::CTS
            } else if self.accept_pipelined(from, message, id) {
                wire::CTS_REST
            } else {
                wire::CTS_ALL
            };
            self.send_cts(kind, id, carried.len(), len - carried.len(), None);
            if let Some(receive) = self.requests.receive_mut(id) {
                receive.buffer.unpack_frame(0, carried);
            }
            return self.count_fetched(id, carried.len());
        };
        valgrind::mark_defined(registration.start, len);
        // Only a lossless link is sure to have no late write, so only there may the sender write.
        // A rank that offers a payload too is likely in an exchange, where both cores copy anyway.
        // A collective's sender has other work too, and so takes a share only of a longer one.
        let weight = if arrival.envelope.context.is_collective() { 1 } else { MOST_WEIGHT };
        let is_split = registration.path.lossless
            && len
                >= self.config().split_threshold.max(self.config().copy_threshold / weight).max(2)
            && self.offers == 0;
        let own_share = if is_split { len / 2 + HEAD_START.min(len / 16) } else { len };
        if is_split {
            self.send_cts(wire::CTS, id, own_share, len - own_share, Some(&registration));
        }
        if planted!(self.config(), EarlyRelease) && !registration.path.lossless {
            let fin = Piece { kind: wire::FIN, send, ..Piece::default() };
            self.send_piece(from, fin, Step::Fin, message);
        }
        let job = registration.job((id, message), Direction::Read, 0..own_share, rts.remote());
        // SAFETY: the bytes are the buffer's first, registered above, and the receive cannot
        // complete while they are missing.
        unsafe { self.links.transfer(&mut self.journal, from, job) };
    }

    fn send_cts(
        &mut self,
        kind: u32,
        id: RequestId,
        offset: usize,
        len: usize,
        into: Option<&Registration>,
    ) {
        let Some(fetch) = self.fetch_mut(id) else { return };
        let (fabric, RemoteAddress { address, key }) = Registration::offer(into);
        let (from, message, offset, len) = (fetch.from, fetch.message, offset as u64, len as u64);
        let address = address.wrapping_add(offset);
        let cts =
            Piece { kind, send: fetch.send, receive: id.0, fabric, offset, len, address, key };
        self.send_piece(from, cts, Step::Cts, message);
    }

    fn fetch_mut(&mut self, id: RequestId) -> Option<&mut Fetch> {
        self.requests.receive_mut(id)?.fetch.as_deref_mut()
    }

    pub(super) fn on_cts(&mut self, from: Rank, cts: &Piece) -> Option<()> {
        let (id, offset, len) = (RequestId(cts.send), cts.offset as usize, cts.len as usize);
        let send = self.requests.send_mut(id).filter(|send| send.outbound.to == from)?;
        let end = offset.checked_add(len).filter(|&end| len > 0 && end <= send.buffer.len())?;
        send.is_cleared = true;
        match send.registration {
            Some(registration)
                if registration.path.lossless
                    && registration.path.far_code() == cts.fabric
                    && self.links.transfer_path(from).is_some() =>
            {
                send.writing = (cts.receive, offset);
                let remote = RemoteAddress { address: cts.address, key: cts.key };
                let job =
                    registration.job((id, send.message), Direction::Write, offset..end, remote);
                // SAFETY: the bytes lie in the registered buffer, as checked above, and the
                // receiver cannot finish the send before it hears that they are written.
                unsafe { self.links.transfer(&mut self.journal, from, job) };
            }
            _ => {
                let (pipelined, is_kept) = (send.pipelined, cts.kind == wire::CTS_REST);
                if pipelined > 0 {
                    self.peer(from).keeps_pipelined = is_kept;
                }
                let offset = offset + if is_kept { pipelined } else { 0 };
                let ends_send = cts.kind != wire::CTS;
                if offset < end {
                    let stream = Stream { send: id, receive: cts.receive, offset, end, ends_send };
                    self.start_stream(from, stream);
                } else if ends_send {
                    self.end_send(from, id, false)?;
                }
            }
        }
        Some(())
    }

    /// Part of a payload has come, in `bytes` or in place.
    pub(super) fn on_data(
        &mut self,
        from: Rank,
        piece: &Piece,
        bytes: Option<&[u8]>,
    ) -> Option<()> {
        let (id, offset, len) =
            (RequestId(piece.receive), piece.offset as usize, piece.len as usize);
        let receive = self.requests.receive_mut(id)?;
        let fetch =
            receive.fetch.as_ref().filter(|fetch| fetch.from == from && len <= fetch.missing)?;
        offset.checked_add(len).filter(|&end| end <= fetch.status.len)?;
        if let Some(bytes) = bytes {
            receive.buffer.unpack_frame(offset, bytes.get(..len)?);
        }
        self.count_fetched(id, len);
        Some(())
    }

    /// Whatever a transfer did not move goes in frames.
    pub(super) fn on_transfer_ended(&mut self, Ended { request, moved, len }: Ended) {
        let id = RequestId(request);
        if let Some(send) = self.requests.send_mut(id) {
            let (to, message, (receive, offset)) = (send.outbound.to, send.message, send.writing);
            if moved > 0 {
                let (offset, len) = (offset as u64, moved as u64);
                let written =
                    Piece { kind: wire::WRITTEN, receive, offset, len, ..Piece::default() };
                self.send_piece(to, written, Step::Fin, message);
            }
            if moved < len {
                let (offset, end) = (offset + moved, offset + len);
                self.start_stream(to, Stream { send: id, receive, offset, end, ends_send: false });
            }
        } else if self.requests.receive_mut(id).is_none() {
            self.complete(id, Status { cancelled: moved < len, ..Status::default() });
        } else {
            if moved < len {
                let slip = usize::from(planted!(self.config(), WrongResumption) && moved > 0);
                self.send_cts(wire::CTS, id, moved - slip, len - moved, None);
            }
            self.count_fetched(id, moved);
        }
    }

    fn count_fetched(&mut self, id: RequestId, len: usize) {
        let Some(fetch) = self.fetch_mut(id) else { return };
        fetch.missing -= len;
        if fetch.missing == 0 {
            let (from, message, registration) = (fetch.from, fetch.message, fetch.registration);
            let fin = Piece { kind: wire::FIN, send: fetch.send, ..Piece::default() };
            let status = std::mem::take(&mut fetch.status);
            let was_read = registration.is_some_and(|it| !it.path.lossless);
            if fetch.sender_waits && !(planted!(self.config(), EarlyRelease) && was_read) {
                self.send_piece(from, fin, Step::Fin, message);
            }
            Registration::end(registration, &mut self.links);
            self.drain.fetches -= 1;
            self.complete(id, status);
        }
    }
}
