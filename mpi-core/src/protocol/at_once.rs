//! Receiving a small message with no request: it is copied from where it lands, by the call that
//! waits for it.

use super::receive::status_of;
use super::wire::{self, Header};
use crate::link::Polled;
use crate::{Buffer, Communicator, Engine, Envelope, Event, Pattern, Status};
use fabric_trait::{Fabric, Rank};

const LONGEST: usize = 16 << 10;

/// Whether to poll once more. The driver's answer bounds every loop here.
pub trait Patience: FnMut() -> bool {}

impl<P: FnMut() -> bool> Patience for P {}

impl<F: Fabric> Engine<F> {
    /// Does all of a blocking receive, if its message comes whole while the driver is patient.
    /// After `None` the receive has not begun.
    #[inline(always)]
    pub fn receive_at_once(
        &mut self,
        communicator: &Communicator,
        source: Option<u32>,
        tag: Option<i32>,
        buffer: &Buffer,
        mut patience: impl Patience,
    ) -> Option<Status> {
        if self.observed {
            return None;
        }
        self.poll_for(Pattern::new(communicator.context(), source, tag), 0, buffer, &mut patience)
    }

    #[inline(always)]
    pub(crate) fn poll_for(
        &mut self,
        pattern: Pattern,
        signature: u32,
        buffer: &Buffer,
        patience: &mut impl Patience,
    ) -> Option<Status> {
        // A long message is announced, and an announcement is best met by a posted receive.
        if buffer.len() > LONGEST || self.must_post(pattern) {
            return None;
        }
        loop {
            match self.links.poll(&mut self.journal) {
                Polled::Nothing => {}
                polled => {
                    if let Polled::Frame { from, bytes, slot } = polled {
                        // SAFETY: the frame is valid until it is released.
                        let frame = unsafe { bytes.as_ref() };
                        if let Some(status) = self.claim(from, frame, pattern, signature, buffer) {
                            self.release(from, slot);
                            return Some(status);
                        }
                    }
                    self.handle_aside(polled);
                    if self.must_post(pattern) {
                        return None;
                    }
                }
            }
            if !patience() {
                return None;
            }
        }
    }

    /// Whether the message is here already, or the engine has more to do than poll.
    #[inline(always)]
    fn must_post(&mut self, pattern: Pattern) -> bool {
        self.has_chores()
            || self.has_output()
            || !self.unexpected.is_empty() && self.unexpected.peek(pattern).is_some()
    }

    /// Takes a frame that is the message awaited, with nothing unusual about it.
    #[inline(always)]
    fn claim(
        &mut self,
        from: Rank,
        frame: &[u8],
        pattern: Pattern,
        signature: u32,
        buffer: &Buffer,
    ) -> Option<Status> {
        let (header, payload) = wire::read::<Header>(frame)?;
        let (envelope, len) = (header.envelope(), payload.len());
        let is_awaited = header.kind == wire::EAGER
            && header.signature == signature
            && pattern.matches(envelope)
            && len <= buffer.len()
            // A receive that was posted is older than this one.
            && (self.posted.is_empty() || !self.posted.would_take(envelope));
        let peer = self.peers.get_mut(from).filter(|_| is_awaited)?;
        buffer.unpack(0, payload);
        let message = peer.count_message();
        let Envelope { context, tag, .. } = envelope;
        self.journal.record(Event::Matched { from, message, context, tag, len });
        Some(status_of(envelope, len))
    }
}
