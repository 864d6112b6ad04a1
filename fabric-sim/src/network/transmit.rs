//! A post waits its turn, then crosses the wire or is dropped and tried again. RETRY_EXC and its
//! kin come out of that, as they do on a card. `completion.rs` has the way back.

use super::queue_pair::{Doom, PairId, Post, State};
use super::{Due, Memories, Network};
use crate::exchange::{End, Load, Place, Told};
use crate::hash::{label_word, pair_word};
use fabric_trait::{Access, Direction, FabricKind, LinkError, Rank, Step, Work};
use serde_bytes::ByteBuf;

pub(super) const RETRIES: u32 = 6;
const RNR_WAIT: u64 = 640_000;
const BYTES_PER_NANOSECOND: u64 = 12;
pub(super) const ACK_BYTES: usize = 4;
/// Bounds the memory that a transfer takes on its way.
const LONGEST_PIECE: usize = 1 << 20;
/// `IBV_WC_LOC_PROT_ERR` and `IBV_WC_REM_INV_REQ_ERR`.
const LOCAL_PROTECTION: LinkError = LinkError::Device(4);
const INVALID_REQUEST: LinkError = LinkError::Device(9);

impl Network {
    pub(super) fn post(&mut self, id: PairId, at: u64, serial: u32, work: Work, load: Load) {
        let Some(end) = self.pairs.get(id).map(|pair| pair.end) else { return };
        let len = load.len() as u64;
        self.digest.add([at, pair_word(id.rank, end.peer), label_word(work.label), len]);
        if let (FabricKind::Shm, Load::Frame(_)) = (end.path, &load) {
            *self.rings.entry((id.rank, end.peer)).or_default() += 1;
        }
        let arrives = at + self.timing.latency(end.path, id.rank, end.peer, work.label);
        let mut post =
            Post { serial, work, load, arrives, moved: 0, doom: None, loses_completion: None };
        self.set_off_faults_at(id, &mut post);
        let pair = self.pair(id);
        assert!(pair.state != State::Open, "work was posted to a link that is not connected");
        if pair.state == State::Broken {
            return self.finish(id, post, Err(LinkError::Flushed), None);
        }
        pair.unsent.push_back(post);
        self.send_next(id);
    }

    #[inline]
    pub(super) fn pair(&mut self, id: PairId) -> &mut super::QueuePair {
        self.pairs.get_mut(id).expect("the caller found this queue pair")
    }

    fn piece(&self, post: &Post) -> usize {
        let len = post.load.len();
        if let Load::Frame(_) = post.load {
            return len;
        }
        len.div_ceil(self.hardware.transfer_pieces as usize)
            .min(LONGEST_PIECE)
            .min(len - post.moved)
    }

    pub(super) fn send_next(&mut self, id: PairId) {
        let pair = &self.pairs[id];
        if let (false, Some(post)) = (pair.transmit_is_due, pair.unsent.front()) {
            let at = post.arrives.max(self.now) + self.piece(post) as u64 / BYTES_PER_NANOSECOND;
            self.transmit_at(id, at);
        }
    }

    fn transmit_at(&mut self, id: PairId, at: u64) {
        self.pair(id).transmit_is_due = true;
        self.agenda.add(at, Due::Transmit(id));
    }

    /// The peer's end, if it is there and joined to this one.
    pub(super) fn listener(&self, id: PairId) -> Option<PairId> {
        let remote = self.pairs[id].remote_id()?;
        let pair = self.pairs.get(remote).filter(|_| self.cards[remote.rank.index()].alive)?;
        (pair.state == State::Connected && pair.remote_id() == Some(id)).then_some(remote)
    }

    pub(super) fn transmit(&mut self, id: PairId, memories: &mut impl Memories) {
        let Some(pair) = self.pairs.get_mut(id) else { return };
        pair.transmit_is_due = false;
        let End { path, peer, .. } = pair.end;
        let Some(post) = pair.unsent.front().filter(|_| pair.state == State::Connected) else {
            return;
        };
        let (doom, mtu) = (post.doom, pair.mtu as usize);
        let packet = post.load.len().min(if mtu > 0 { mtu } else { usize::MAX });
        let (is_frame, reads) = match post.load {
            Load::Frame(_) => (true, false),
            Load::Transfer { direction, .. } => (false, direction == Direction::Read),
        };
        if path == FabricKind::Shm {
            return if is_frame { self.land(id, None) } else { self.move_piece(id, memories) };
        }
        if !self.cards[id.rank.index()].alive {
            return self.destroy(id);
        }
        let dropped = match reads {
            true => self
                .drops(path, id.rank, peer, ACK_BYTES)
                .or_else(|| self.drops(path, peer, id.rank, packet)),
            false => self.drops(path, id.rank, peer, packet),
        };
        let remote = match (path, dropped, self.listener(id)) {
            (_, None, Some(remote)) => remote,
            (FabricKind::Tcp, Some(until), _) => return self.transmit_at(id, until),
            (FabricKind::Tcp, None, None) => return self.fail(id, LinkError::Disconnected),
            _ => return self.retry(id, self.retry_timeout(), LinkError::RetryExceeded),
        };
        if path == FabricKind::Verbs && packet > self.pairs[remote].mtu as usize {
            return self.fail_both(id, INVALID_REQUEST);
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
                    if post.moved == 0 && self.piece(post) < post.load.len() {
                        self.move_piece(id, memories);
                    }
                    return;
                }
            }
            Some(Doom::LostReceive { .. }) | None => {}
        }
        match (is_frame, path) {
            (false, _) => self.move_piece(id, memories),
            _ if !self.pool_is_dry(path, peer) => self.land(id, Some(remote)),
            (_, FabricKind::Tcp) => self.transmit_at(id, self.now + RNR_WAIT),
            _ => self.retry(id, RNR_WAIT, LinkError::ReceiverNotReady),
        }
    }

    pub(super) fn retry_timeout(&self) -> u64 {
        self.hardware.retry_timeout_micros as u64 * 1000
    }

    fn retry(&mut self, id: PairId, wait: u64, error: LinkError) {
        let pair = self.pair(id);
        pair.retries += 1;
        if pair.retries > RETRIES {
            pair.transmit_is_due = true;
            self.agenda.add(self.now + wait, Due::Fail { pair: id, error });
        } else {
            self.transmit_at(id, self.now + wait);
        }
    }

    /// From now on no acknowledgement reaches this end, until it gives up.
    fn cut_off(&mut self, id: PairId, fault: usize, both_told: bool) {
        let wait = match self.hardware.slow_to_fail {
            true => self.retry_timeout() * (RETRIES as u64 + 1),
            false => self.pairs[id].unsent[0].load.len() as u64 / BYTES_PER_NANOSECOND + 100,
        };
        if self.pair(id).cut_off.is_none() {
            self.pair(id).cut_off = Some((fault, both_told));
            self.agenda
                .add(self.now + wait, Due::Fail { pair: id, error: LinkError::RetryExceeded });
        }
    }

    /// Puts the oldest unsent frame in the peer's pool, or its ring.
    fn land(&mut self, id: PairId, remote: Option<PairId>) {
        let now = self.now;
        let pair = self.pair(id);
        let (end, starving) = (pair.end, pair.starving.filter(|hold| hold.until > now));
        let post = &mut pair.unsent[0];
        let Load::Frame(bytes) = &mut post.load else { unreachable!("only frames land") };
        let there = End { peer: id.rank, number: remote.map_or(0, |remote| remote.number), ..end };
        let told = Told::Received { end: there, bytes: std::mem::take(bytes) };
        let lost = match (post.doom, starving) {
            (Some(Doom::LostReceive { fault }), _) => Some(fault),
            (_, Some(hold)) if post.work.label.step == Step::Update => Some(hold.fault),
            _ => None,
        };
        match (remote, lost) {
            (None, _) => self.tell(end.peer, told),
            (_, Some(fault)) => self.planner.fire(fault, now),
            (Some(remote), None) => {
                self.cards[end.peer.index()].slots_used[end.path as usize] += 1;
                if let Some(hold) = starving {
                    self.planner.fire(hold.fault, now);
                    self.pair(remote).last_receive = self.pair(remote).last_receive.max(hold.until);
                }
                match self.pair(remote).last_receive {
                    at if at >= now => {
                        self.agenda.add(at, Due::Complete { pair: remote, told, fault: None })
                    }
                    _ => self.tell(end.peer, told),
                }
            }
        }
        self.delivered(id);
    }

    /// Moves the next piece of the oldest unsent transfer. Only now are its buffers touched.
    fn move_piece(&mut self, id: PairId, memories: &mut impl Memories) {
        let pair = &self.pairs[id];
        let (end, post) = (pair.end, &pair.unsent[0]);
        let Load::Transfer { direction, local, remote, len } = post.load else {
            unreachable!("only transfers move in pieces")
        };
        let (moved, piece, reads) = (post.moved, self.piece(post), direction == Direction::Read);
        let denied = end.path == FabricKind::Shm && !self.hardware.cross_process_reads;
        if !self.allows(id.rank, local, len, reads) {
            return self.refuse(id, LOCAL_PROTECTION);
        }
        if denied || !self.allows(end.peer, remote, len, !reads) {
            return self.refuse(id, LinkError::AccessDenied);
        }
        let (here, there) = ((id.rank, local.plus(moved)), (end.peer, remote.plus(moved)));
        let ((reader, source), (writer, place)) = if reads { (there, here) } else { (here, there) };
        let unread = &mut self.cards[reader.index()].notices;
        let Some(bytes) = memories.read(reader, unread, source, piece) else {
            return self.refuse(id, LinkError::AccessDenied);
        };
        self.leave(writer, Told::Written { place, bytes: ByteBuf::from(bytes) });
        self.pair(id).unsent[0].moved += piece;
        if moved + piece == len { self.delivered(id) } else { self.send_next(id) }
    }

    fn allows(&self, rank: Rank, place: Place, len: usize, writes: bool) -> bool {
        self.cards[rank.index()].regions.get(&place.key).is_some_and(|(size, access)| {
            place.plus(len).offset <= *size as u64 && (!writes || *access == Access::ReadWrite)
        })
    }

    fn refuse(&mut self, id: PairId, error: LinkError) {
        let pair = self.pair(id);
        if pair.end.path != FabricKind::Shm {
            return self.fail_both(id, error);
        }
        let post = pair.unsent.pop_front().expect("a transfer was refused");
        self.finish(id, post, Err(error), None);
        self.send_next(id);
    }
}
