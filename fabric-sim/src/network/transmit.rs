//! A post waits its turn, then crosses the wire or is dropped and tried again. RETRY_EXC and its
//! kin come out of that, as they do on a NIC. `completion.rs` has the way back.

use super::ports::Flow;
use super::queue_pair::{Doom, PairId, Post, State, Ticket};
use super::{Due, Memories, Network};
use crate::exchange::{End, Load, Place, Registered, Told};
use crate::hash::{label_word, pair_word};
use fabric_trait::{Access, Direction, FabricKind, LinkError, Rank, Step};
use serde_bytes::ByteBuf;

pub(crate) const RETRIES: u32 = 6;
/// Bounds the memory that a transfer takes on its way.
const LONGEST_PIECE: usize = 1 << 20;
/// On a machine, queue pairs take turns on a cable with so many bytes each.
const LONGEST_TURN: usize = 32 << 10;
/// The time between the parts of a torn write.
const TEAR: u64 = 2_000;
pub(super) const BYTES_PER_NANOSECOND: u64 = 12;
pub(super) const ACK_BYTES: usize = 4;
/// `IBV_WC_LOC_PROT_ERR` and `IBV_WC_REM_INV_REQ_ERR`.
const LOCAL_PROTECTION: LinkError = LinkError::Device(4);
const INVALID_REQUEST: LinkError = LinkError::Device(9);

impl Network {
    #[inline(always)]
    pub(super) fn post(&mut self, id: PairId, at: u64, mut ticket: Ticket, load: Load) {
        let Some(pair) = self.pairs.get(id) else { return };
        let (end, label) = (pair.end, ticket.work.label);
        let arrives = at + pair.out.latency(label);
        self.digest.add([at, pair_word(id.rank, end.peer), label_word(label), load.len() as u64]);
        if let (FabricKind::Shm, Load::Frame(_)) = (end.path, &load) {
            *self.rings.entry((id.rank, end.peer)).or_default() += 1;
        }
        let doom = self.set_off_faults_at(id, end, &mut ticket);
        let pair = self.pair(id);
        assert!(pair.state != State::Open, "work was posted to a link that is not connected");
        pair.posted = ticket.serial;
        if pair.state == State::Broken {
            return self.finish_with(id, ticket, LinkError::Flushed, None);
        }
        pair.unsent.push_back(Post { ticket, load, arrives, moved: 0, doom, has_crossed: false });
        self.send_next(id);
    }

    #[inline]
    pub(super) fn pair(&mut self, id: PairId) -> &mut super::QueuePair {
        &mut self.pairs[id]
    }

    #[inline]
    pub(super) fn send_next(&mut self, id: PairId) {
        let cut = self.cut();
        let pair = &mut self.pairs[id];
        if let (false, Some(post)) = (pair.transmit_is_due, pair.unsent.front()) {
            // A machine's cables and cores take that time by themselves.
            let is_free = self.machine.is_some() && pair.end.path != FabricKind::Tcp;
            let piece = if is_free { 0 } else { post.piece(cut) as u64 };
            let at = post.arrives.max(self.now) + piece / BYTES_PER_NANOSECOND;
            pair.transmit_is_due = true;
            self.agenda.add(at, Due::Transmit(id));
        }
    }

    /// Into how many pieces a transfer is cut, and the longest.
    #[inline]
    fn cut(&self) -> (u32, usize) {
        (
            self.hardware.transfer_pieces,
            if self.machine.is_some() { LONGEST_TURN } else { LONGEST_PIECE },
        )
    }

    /// Gives the oldest post's next piece its turn on both cables. Returns false if it has had it.
    #[inline(never)]
    fn crosses(&mut self, id: PairId, remote: PairId, reads: bool) -> bool {
        let cut = self.cut();
        let post = &mut self.pairs[id].unsent[0];
        post.has_crossed = !post.has_crossed;
        if !post.has_crossed {
            return false;
        }
        let (len, (from, to)) = (post.piece(cut), if reads { (remote, id) } else { (id, remote) });
        let at = self.occupy(from, Flow::Out, len).max(self.occupy(to, Flow::In, len));
        self.transmit_at(id, at);
        true
    }

    fn transmit_at(&mut self, id: PairId, at: u64) {
        self.pair(id).transmit_is_due = true;
        self.agenda.add(at, Due::Transmit(id));
    }

    /// The peer's end, if it is there and joined to this one.
    #[inline]
    pub(super) fn listener(&self, id: PairId) -> Option<PairId> {
        let remote = self.pairs[id].remote_id()?;
        let pair = self.pairs.get(remote).filter(|_| self.nics[remote.rank.index()].alive)?;
        let is_in_step = pair.first_packets[1] == self.pairs[id].first_packets[0];
        (pair.state == State::Connected && pair.remote_id() == Some(id) && is_in_step)
            .then_some(remote)
    }

    pub(super) fn transmit(&mut self, id: PairId, memories: &mut impl Memories) {
        let Some(pair) = self.pairs.get_mut(id) else { return };
        pair.transmit_is_due = false;
        let End { path, peer, .. } = pair.end;
        let Some(post) = pair.unsent.front().filter(|_| pair.state == State::Connected) else {
            return;
        };
        let (doom, mtu, limits) = (post.doom, pair.mtu as usize, pair.limits);
        let packet = post.load.len().min(if mtu > 0 { mtu } else { usize::MAX });
        let is_worn_out = pair.end.is_second
            && self.machine.is_none()
            && post.ticket.serial > self.hardware.second_port_reads;
        let is_write = matches!(post.load, Load::Write(..));
        let (is_frame, reads) = match post.load {
            Load::Frame(_) | Load::Write(..) => (true, false),
            Load::Transfer { direction, .. } => (false, direction == Direction::Read),
        };
        if path == FabricKind::Shm {
            return if is_frame { self.land(id, None) } else { self.move_piece(id, memories) };
        }
        if !self.nics[id.rank.index()].alive {
            return self.destroy(id);
        }
        let dropped = match reads {
            true => self
                .drops_on(id, Flow::Out, ACK_BYTES)
                .or_else(|| self.drops_on(id, Flow::In, packet)),
            false => self.drops_on(id, Flow::Out, packet),
        };
        let remote = match (path, dropped, self.listener(id)) {
            (_, None, Some(remote)) if !is_worn_out => remote,
            (FabricKind::Tcp, Some(until), _) => return self.transmit_at(id, until),
            (FabricKind::Tcp, None, None) => return self.fail(id, LinkError::Disconnected),
            _ => return self.retry(id, limits.timeout, limits.count, LinkError::RetryExceeded),
        };
        if path == FabricKind::Verbs && packet > self.pairs[remote].mtu as usize {
            return self.fail_both(id, INVALID_REQUEST);
        } else if path == FabricKind::Verbs
            && self.machine.is_some()
            && self.crosses(id, remote, reads)
        {
            return;
        }
        match doom {
            Some(Doom::Reset { fault }) => {
                self.planner.fire(fault, self.now);
                return self.fail_both(id, LinkError::Disconnected);
            }
            Some(Doom::RetryExceeded { fault, delivered, both_told }) => {
                self.cut_off(id, fault, both_told);
                if !delivered {
                    // A transfer of several pieces is left torn.
                    let post = &self.pairs[id].unsent[0];
                    if post.moved == 0 && post.piece(self.cut()) < post.load.len() {
                        self.move_piece(id, memories);
                    }
                    return;
                }
            }
            Some(Doom::LostReceive { .. }) | None => {}
        }
        if !is_frame {
            return self.move_piece(id, memories);
        } else if is_write {
            return self.land_write(id);
        }
        let (wait, error) = (limits.not_ready_wait, LinkError::ReceiverNotReady);
        match self.lack_of_slots(peer, self.pairs[remote].end) {
            None => self.land(id, Some(remote)),
            Some(_) if path == FabricKind::Tcp => self.transmit_at(id, self.now + wait),
            // So that the error is met too, which only a card can be told never to give.
            Some(true) if self.machine.is_none() => self.retry(id, wait, RETRIES, error),
            Some(_) if limits.not_ready_count == u32::MAX => self.transmit_at(id, self.now + wait),
            Some(_) => self.retry(id, wait, limits.not_ready_count, error),
        }
    }

    #[cold]
    fn retry(&mut self, id: PairId, wait: u64, most: u32, error: LinkError) {
        let at = self.now.saturating_add(wait);
        let pair = self.pair(id);
        pair.retries += 1;
        if pair.retries > most {
            pair.transmit_is_due = true;
            self.agenda.add(at, Due::Fail { pair: id, error });
        } else {
            self.transmit_at(id, at);
        }
    }

    /// From now on no acknowledgement reaches this end, until it gives up.
    #[cold]
    fn cut_off(&mut self, id: PairId, fault: usize, both_told: bool) {
        let wait = match self.hardware.slow_to_fail {
            true => self.pairs[id].limits.timeout * (u64::from(self.pairs[id].limits.count) + 1),
            false => self.pairs[id].unsent[0].load.len() as u64 / BYTES_PER_NANOSECOND + 100,
        };
        if self.pair(id).cut_off.is_none() {
            self.pair(id).cut_off = Some((fault, both_told));
            self.agenda
                .add(self.now + wait, Due::Fail { pair: id, error: LinkError::RetryExceeded });
        }
    }

    /// Puts the oldest unsent frame in the peer's pool, or its ring.
    #[inline]
    fn land(&mut self, id: PairId, remote: Option<PairId>) {
        let now = self.now;
        let pair = self.pair(id);
        let (end, starving) = (pair.end, pair.starving.filter(|hold| hold.until > now));
        let Some(Post { ticket, load: Load::Frame(packet), doom, .. }) = pair.unsent.pop_front()
        else {
            unreachable!("only frames land")
        };
        let there = remote.map_or(End { peer: id.rank, number: 0, ..end }, |it| self.pairs[it].end);
        let told = Told::Received { end: there, packet };
        let lost = match (doom, starving) {
            (Some(Doom::LostReceive { fault }), _) => Some(fault),
            (_, Some(hold)) if ticket.work.label.step == Step::Update => Some(hold.fault),
            _ => None,
        };
        match (remote, lost) {
            (None, _) => self.tell(end.peer, told),
            (_, Some(fault)) => self.planner.fire(fault, now),
            (Some(remote), None) => {
                self.nics[end.peer.index()].free_slots[usize::from(there.pool)] -= 1;
                if let Some(hold) = starving {
                    self.planner.fire(hold.fault, now);
                    self.pair(remote).last_receive = self.pair(remote).last_receive.max(hold.until);
                }
                match self.pair(remote).last_receive {
                    at if at >= now => self.complete_at(at, remote, told, None),
                    _ => self.tell(end.peer, told),
                }
            }
        }
        // A frame in a ring never completes.
        self.delivered(id, remote.and(Some(ticket)));
    }

    /// Puts the oldest unsent write in the peer's memory. Where transfers tear, it lands in two
    /// parts, and the peer gets a turn between them.
    #[inline(never)]
    fn land_write(&mut self, id: PairId) {
        let pair = &self.pairs[id];
        let (peer, post) = (pair.end.peer, &pair.unsent[0]);
        let Load::Write(packet, place) = &post.load else { unreachable!("it is a write") };
        let len = packet.len();
        let Some(region) = self.far_region(id, *place, len, true) else {
            return self.refuse(id, LinkError::AccessDenied);
        };
        // What lands last: the end, or else the word before the last.
        let late = if self.hardware.writes_in_order && !region.has_relaxed_ordering {
            len / 2..len
        } else {
            len.saturating_sub(16)..len.saturating_sub(8)
        };
        let is_torn = self.hardware.transfer_pieces > 1 && post.moved == 0;
        let parts = match (is_torn, post.moved) {
            (true, _) => [0..late.start, late.end..len],
            (false, 0) => [0..len, 0..0],
            (false, _) => [late, 0..0],
        };
        let written = parts.map(|part| Told::Written {
            place: place.plus(part.start),
            bytes: ByteBuf::from(&packet.bytes()[part]),
        });
        match post.doom {
            // No NIC drops a write in silence, but the frame must be missed as any other would.
            Some(Doom::LostReceive { fault }) => self.planner.fire(fault, self.now),
            _ => written.into_iter().for_each(|told| self.leave(peer, told)),
        }
        if is_torn {
            self.pair(id).unsent[0].moved = 1;
            self.wake(peer);
            return self.transmit_at(id, self.now + TEAR);
        }
        // On a machine a rank that waits is taken to poll.
        if self.machine.is_some() {
            self.wake(peer);
        }
        let post = self.pair(id).unsent.pop_front().expect("the write was the oldest");
        self.delivered(id, Some(post.ticket));
    }

    /// Moves the next piece of the oldest unsent transfer. Only now are its buffers touched.
    #[inline(never)]
    fn move_piece(&mut self, id: PairId, memories: &mut impl Memories) {
        let pair = &self.pairs[id];
        let (end, post) = (pair.end, &pair.unsent[0]);
        let Load::Transfer { direction, local, remote, len } = post.load else {
            unreachable!("only transfers move in pieces")
        };
        let (moved, piece, reads) =
            (post.moved, post.piece(self.cut()), direction == Direction::Read);
        let denied = end.path == FabricKind::Shm && !self.hardware.cross_process_reads;
        if self.region((id.rank, end.domain), local, len, reads).is_none() {
            return self.refuse(id, LOCAL_PROTECTION);
        }
        if denied || self.far_region(id, remote, len, !reads).is_none() {
            return self.refuse(id, LinkError::AccessDenied);
        }
        let (here, there) = ((id.rank, local.plus(moved)), (end.peer, remote.plus(moved)));
        let ((reader, source), (writer, place)) = if reads { (there, here) } else { (here, there) };
        let unread = &mut self.nics[reader.index()].notices;
        let Some(bytes) = memories.read(reader, unread, source, piece) else {
            return self.refuse(id, LinkError::AccessDenied);
        };
        self.leave(writer, Told::Written { place, bytes: ByteBuf::from(bytes) });
        if !reads && end.path != FabricKind::Shm {
            // The host's other ranks may map that memory, and look before its own has a turn.
            memories.read(writer, &mut self.nics[writer.index()].notices, place, 0);
        }
        self.pair(id).unsent[0].moved += piece;
        if moved + piece < len {
            return self.send_next(id);
        }
        let post = self.pair(id).unsent.pop_front().expect("the transfer was the oldest");
        self.delivered(id, Some(post.ticket));
    }

    /// The region that allows this access through a protection domain of a rank's.
    fn region(
        &self,
        (rank, domain): (Rank, u8),
        place: Place,
        len: usize,
        writes: bool,
    ) -> Option<Registered> {
        self.nics[rank.index()].regions.get(&place.key).copied().filter(|it| {
            let is_inside =
                place.offset >= it.base && place.plus(len).offset - it.base <= it.len as u64;
            is_inside && it.domain == domain && (!writes || it.access != Access::Read)
        })
    }

    fn far_region(&self, id: PairId, place: Place, len: usize, writes: bool) -> Option<Registered> {
        let pair = &self.pairs[id];
        let far = pair.remote_id().and_then(|it| self.pairs.get(it)).unwrap_or(pair);
        self.region((pair.end.peer, far.end.domain), place, len, writes)
    }

    #[cold]
    fn refuse(&mut self, id: PairId, error: LinkError) {
        let pair = self.pair(id);
        if pair.end.path != FabricKind::Shm {
            return self.fail_both(id, error);
        }
        let post = pair.unsent.pop_front().expect("a transfer was refused");
        self.finish_with(id, post.ticket, error, None);
        self.send_next(id);
    }
}
