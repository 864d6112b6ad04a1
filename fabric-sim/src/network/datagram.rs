//! A datagram leaves, and then lands or is dropped. Its sender is not told which.

use super::ports::Flow;
use super::queue_pair::{PairId, State};
use super::transmit::BYTES_PER_NANOSECOND;
use super::{Due, Network};
use crate::exchange::{Datagram, End, Told};
use crate::hash::{label_word, pair_word};
use fabric_trait::fault::Effect;
use fabric_trait::{FabricKind, Rank};

pub(super) struct InFlight {
    from: Rank,
    datagram: Datagram,
    has_left: bool,
    /// The fault that drops it, or with a time holds it until then, while later ones pass.
    fate: Option<(usize, Option<u64>)>,
}

impl Network {
    pub(super) fn post_datagram(&mut self, from: Rank, datagram: Datagram) {
        let Datagram { end, work, .. } = datagram;
        let (at, len) = (datagram.at.max(self.now), datagram.packet.len() as u64);
        self.digest.add([at, pair_word(from, end.peer), label_word(work.label), len]);
        let mut fate = None;
        for fault in self.faults_at(from, end, work.label) {
            match self.planner.plan()[fault].effect {
                Effect::LateCompletion { span } | Effect::CreditStarvation { span } => {
                    fate = Some((fault, Some(span.end(self.now))));
                }
                effect if effect.needs_a_post() => fate = Some((fault, None)),
                _ => self.set_off(fault),
            }
        }
        let lane = self.timing.lane(self.machine.as_ref(), FabricKind::Verbs, from, end.peer);
        let wire = if self.machine.is_some() { 0 } else { len / BYTES_PER_NANOSECOND };
        let Some(pair) = self.pairs.get_mut(PairId { rank: from, number: end.number }) else {
            return;
        };
        pair.last_receive = pair.last_receive.max(at + lane.latency(work.label)) + wire;
        let flight = InFlight { from, datagram, has_left: false, fate };
        self.agenda.add(pair.last_receive, Due::Datagram(flight.into()));
    }

    #[inline(never)]
    pub(super) fn move_datagram(&mut self, mut flight: Box<InFlight>) {
        let (from, Datagram { end, remote, serial, work, .. }) = (flight.from, &flight.datagram);
        let (id, len) = (PairId { rank: from, number: end.number }, flight.datagram.packet.len());
        let to = remote.map(|number| PairId { rank: end.peer, number });
        if !std::mem::replace(&mut flight.has_left, true) {
            let left = self.occupy(id, Flow::Out, len);
            let sent = Told::Completed { end: *end, serial: *serial, id: work.id, result: Ok(()) };
            match work.signalled {
                true => self.complete_at(left, id, sent, None),
                false => self.agenda.add(left, Due::Unsignalled { pair: id, told: sent.into() }),
            }
            let mut lands = to.map_or(left, |to| self.occupy(to, Flow::In, len).max(left));
            if let Some((fault, until)) = flight.fate {
                self.planner.fire(fault, self.now);
                lands = until.map_or(u64::MAX, |until| until.max(lands));
            }
            return self.agenda.add(lands, Due::Datagram(flight));
        }
        let listener =
            to.and_then(|to| self.pairs.get(to)).filter(|it| it.state == State::Listening);
        let Some(there) = listener.map(|pair| End { peer: from, ..pair.end }) else { return };
        if self.drops(FabricKind::Verbs, (from, end.port), (end.peer, there.port), len).is_none()
            && self.lack_of_slots(end.peer, there).is_none()
        {
            self.nics[end.peer.index()].free_slots[usize::from(there.pool)] -= 1;
            let to = end.peer;
            self.tell(to, Told::Received { end: there, packet: flight.datagram.packet });
        }
    }
}
