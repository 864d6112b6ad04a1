//! Frames that wait for room on their link.

use super::P2p;
use super::request::RequestId;
use super::wire::{self, Piece};
use crate::datatype::Buffer;
use crate::journal::Journal;
use crate::link::Links;
use fabric_trait::{Fabric, Label, Rank, Step};
use std::collections::VecDeque;

pub(crate) enum Queued {
    Message(RequestId),
    Frame(Box<(Label, Vec<u8>)>),
}

/// What is left of a payload that the receiver has asked for.
pub(super) struct Stream {
    pub send: RequestId,
    pub receive: u32,
    pub offset: usize,
    pub end: usize,
    /// The send is complete with the last frame.
    pub ends_send: bool,
}

#[derive(Default)]
pub(crate) struct Outbox {
    pub(super) ordered: VecDeque<Queued>,
    /// These come after `ordered`, so that a long payload delays no envelope.
    streams: VecDeque<Stream>,
    is_listed: bool,
}

/// Where a payload with gaps is packed, on its way to a frame.
#[derive(Default)]
pub(super) struct Packed {
    bytes: Vec<u8>,
    /// The peer, message, offset and length of what found no room, so that it is packed only once.
    kept: Option<(Rank, u32, usize, usize)>,
}

impl Packed {
    /// Sends a frame of `head` and then some of a buffer's bytes, unless there is no room for now.
    #[inline]
    pub fn try_send<F: Fabric, const N: usize>(
        &mut self,
        (links, journal): (&mut Links<F>, &mut Journal),
        (to, label): (Rank, Label),
        head: [u64; N],
        (buffer, offset, len): (&Buffer, usize, usize),
    ) -> bool {
        if let Some(bytes) = buffer.as_bytes() {
            return links.try_send(journal, to, label, head, &bytes[offset..][..len]);
        }
        let part = Some((to, label.message, offset, len));
        if self.kept != part {
            self.bytes.resize(len, 0);
            buffer.pack(offset, &mut self.bytes);
        }
        let is_sent = links.try_send(journal, to, label, head, &self.bytes);
        self.kept = part.filter(|_| !is_sent);
        is_sent
    }
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.ordered.len() + self.streams.len()
    }
}

impl<F: Fabric> P2p<F> {
    pub(super) fn enqueue(&mut self, to: Rank, queued: Queued) {
        self.peer(to).outbox.ordered.push_back(queued);
        self.flush_and_list(to);
    }

    pub(super) fn start_stream(&mut self, to: Rank, stream: Stream) {
        self.peer(to).outbox.streams.push_back(stream);
        self.flush_and_list(to);
    }

    /// Sends a frame that is no message, now or as soon as there is room.
    #[inline(never)]
    pub(super) fn send_piece(&mut self, to: Rank, piece: Piece, step: Step, message: u32) {
        self.send_frame(to, piece.words(), Label { message, step, attempt: 0 }, &[]);
    }

    /// The same for one that is about no message.
    pub(super) fn send_notice(&mut self, to: Rank, piece: Piece) {
        let message = self.peer(to).messages_sent;
        self.send_piece(to, piece, Step::Notice, message);
    }

    /// The most bytes that one [`P2p::send_active_message`] carries to `to`: at least 64.
    pub(crate) fn longest_active_message(&mut self, to: Rank) -> usize {
        self.peer(to).frame_size - size_of::<u64>()
    }

    /// Passes bytes to the layer above at the peer, in order with messages.
    pub(crate) fn send_active_message(&mut self, to: Rank, bytes: &[u8]) {
        self.send_bytes(to, wire::ACTIVE_MESSAGE, bytes);
    }

    #[inline(always)]
    pub(super) fn send_bytes(&mut self, to: Rank, kind: u32, bytes: &[u8]) {
        let label = Label { message: self.peer(to).messages_sent, step: Step::Notice, attempt: 0 };
        self.send_frame(to, [kind.into()], label, bytes);
    }

    #[inline(always)]
    fn send_frame<const N: usize>(&mut self, to: Rank, head: [u64; N], label: Label, rest: &[u8]) {
        if self.peer(to).outbox.ordered.is_empty()
            && self.links.try_send(&mut self.journal, to, label, head, rest)
        {
            self.peer(to).frames_sent += 1;
        } else {
            self.queue_frame(to, &head, label, rest);
        }
    }

    #[cold]
    fn queue_frame(&mut self, to: Rank, head: &[u64], label: Label, rest: &[u8]) {
        let frame = Box::new((label, [bytemuck::cast_slice(head), rest].concat()));
        self.peer(to).outbox.ordered.push_back(Queued::Frame(frame));
        self.list(to);
    }

    fn flush_and_list(&mut self, to: Rank) {
        self.flush(to);
        if self.peer(to).outbox.len() > 0 {
            self.list(to);
        }
    }

    fn list(&mut self, to: Rank) {
        if !std::mem::replace(&mut self.peer(to).outbox.is_listed, true) {
            self.backlogged.push(to);
        }
    }

    /// Tries every peer that has frames waiting. Returns whether any went.
    pub(super) fn flush_all(&mut self) -> bool {
        let mut any = false;
        let mut at = 0;
        while let Some(&to) = self.backlogged.get(at) {
            any |= self.flush(to);
            let outbox = &mut self.peer(to).outbox;
            outbox.is_listed = outbox.len() > 0;
            if outbox.is_listed {
                at += 1;
            } else {
                self.backlogged.swap_remove(at);
            }
        }
        any
    }

    pub(super) fn flush(&mut self, to: Rank) -> bool {
        let mut frames = 0;
        while let Some(queued) = self.peer(to).outbox.ordered.front_mut() {
            let sent = match queued {
                &mut Queued::Message(id) => self.post_message(to, id),
                Queued::Frame(frame) => {
                    let (label, bytes) = (frame.0, std::mem::take(&mut frame.1));
                    let sent = self.links.try_send(&mut self.journal, to, label, [], &bytes);
                    if let Some(Queued::Frame(frame)) = self.peer(to).outbox.ordered.front_mut() {
                        frame.1 = bytes;
                    }
                    sent
                }
            };
            if !sent {
                break;
            }
            self.peer(to).outbox.ordered.pop_front();
            frames += 1;
        }
        frames += self.post_streams(to);
        self.peer(to).frames_sent += frames;
        frames > 0
    }

    fn post_streams(&mut self, to: Rank) -> u64 {
        let mut frames = 0;
        while frames < BURST
            && let Some(peer) = self.peers.get_mut(to)
            && peer.outbox.ordered.is_empty()
            && let Some(stream) = peer.outbox.streams.front_mut()
        {
            if let Some(send) = self.requests.send_mut(stream.send) {
                let room = wire::whole_lines(peer.frame_size - wire::PIECE);
                let (offset, len) = (stream.offset, room.min(stream.end - stream.offset));
                let piece = Piece {
                    kind: wire::DATA,
                    receive: stream.receive,
                    offset: offset as u64,
                    len: len as u64,
                    ..Piece::default()
                };
                let label = Label { message: send.message, step: Step::Data, attempt: 0 };
                let (way, payload) =
                    ((&mut self.links, &mut self.journal), (&send.buffer, offset, len));
                if !self.packed.try_send(way, (to, label), piece.words(), payload) {
                    break;
                }
                frames += 1;
                stream.offset += len;
                if stream.offset < stream.end {
                    continue;
                }
            }
            if let Some(Stream { send, ends_send: true, .. }) = peer.outbox.streams.pop_front() {
                self.end_send(to, send, false);
            }
        }
        frames
    }
}

/// The frames of payload sent at one go, so that no call runs for as long as a message is.
const BURST: u64 = 64;
