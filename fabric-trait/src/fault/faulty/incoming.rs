//! What the fabric reports, and which of it the engine gets to see, and when.

use super::link::{OWN_WORK, Prefix, Ready, State};
use super::{Faulty, Origin};
use crate::fault::Effect;
use crate::{Event, Fabric, LinkError, Rank, WorkId};

impl<F: Fabric> Faulty<F> {
    pub(super) fn take_in(&mut self, event: Event) {
        match event {
            Event::Received { peer, frame } => {
                // SAFETY: a frame is valid until it is released.
                let split = Prefix::split(unsafe { frame.0.as_ref() });
                let split = split.map(|(prefix, bytes)| (prefix, bytes.to_vec()));
                self.inner.release();
                if let Some((prefix, bytes)) = split {
                    self.receive(peer, prefix, bytes);
                }
            }
            Event::Completed { peer, id, result } => self.complete(peer, id, result),
            Event::Broken { peer, error } => match self.link(peer).state {
                State::Whole => self.ready.push_back(Ready::Broken(peer, error)),
                State::Knocking { fault, .. } => self.end_knocking(peer, fault, Some(error)),
                State::Silenced | State::Failed => {}
            },
            Event::Reset { error } => self.ready.push_back(Ready::Reset(error)),
            Event::Port { up } => self.ready.push_back(Ready::Port(up)),
        }
    }

    fn receive(&mut self, peer: Rank, prefix: Prefix, bytes: Vec<u8>) {
        match prefix {
            _ if self.link(peer).state == State::Silenced => {}
            Prefix::Knock => {}
            Prefix::Play(fault) => self.play(peer, fault),
            Prefix::Frame | Prefix::Update => {
                let starved =
                    self.lasts(peer, |effect| matches!(effect, Effect::CreditStarvation { .. }));
                let lost = self.link(peer).losing_receive.take();
                if let Some(fault) = lost.or(starved.filter(|_| prefix == Prefix::Update)) {
                    return self.witness.fired(fault, Origin::Emulated);
                }
                self.link(peer).held_frames.push_back(Ready::Received(peer, bytes));
                self.let_through(peer);
            }
        }
    }

    fn play(&mut self, peer: Rank, fault: usize) {
        let leads = self.me < peer;
        match self.plan.get(fault).map(|fault| fault.effect) {
            Some(Effect::LostReceive) => self.link(peer).losing_receive = Some(fault),
            Some(Effect::CreditStarvation { .. }) => self.begin(fault, peer),
            // When both ends knock, one must stay whole to hear its device.
            Some(Effect::RetryExceeded { .. }) => match self.link(peer).state {
                State::Knocking { .. } if leads => {}
                State::Knocking { fault, .. } => {
                    self.witness.fired(fault, Origin::Emulated);
                    self.silence(peer);
                }
                _ => self.silence(peer),
            },
            _ => {}
        }
    }

    fn complete(&mut self, peer: Rank, id: WorkId, result: Result<(), LinkError>) {
        let link = self.link(peer);
        let own = id == OWN_WORK.id;
        link.own_posts_out = link.own_posts_out.saturating_sub(own as u32);
        let lost = link.losing.iter().position(|(_, aim)| *aim == Some(id) && result.is_ok());
        match (link.state, result, lost) {
            (State::Silenced | State::Failed, ..) => {}
            (State::Knocking { fault, .. }, Err(error), _) => {
                self.end_knocking(peer, fault, Some(error))
            }
            (_, Err(error), _) if own => self.ready.push_back(Ready::Broken(peer, error)),
            _ if own => {}
            (.., Some(at)) => {
                let (fault, _) = link.losing.remove(at);
                self.witness.fired(fault, Origin::Emulated);
            }
            _ => link.held_completions.push_back(Ready::Completed(peer, id, result)),
        }
        self.flush(peer);
        self.let_through(peer);
    }

    /// A lasting fault on the link to `peer` that `is_it`.
    fn lasts(&self, peer: Rank, is_it: impl Fn(Effect) -> bool) -> Option<usize> {
        let now = self.witness.now();
        let mut live = self.lasting.iter().filter(|it| it.until > now && it.peer == peer);
        live.find(|it| is_it(it.effect)).map(|it| it.fault)
    }

    fn let_through(&mut self, peer: Rank) {
        let holds_frames = self.lasts(peer, |effect| {
            use Effect::{CreditStarvation, DeadHost, Outage, PortFlap, PulledCable};
            matches!(
                effect,
                CreditStarvation { .. }
                    | Outage { .. }
                    | PortFlap { .. }
                    | PulledCable { .. }
                    | DeadHost
            )
        });
        let holds_completions =
            self.lasts(peer, |effect| matches!(effect, Effect::LateCompletion { .. }));
        let link = self.links.get_or_insert_with(peer, Default::default);
        // An acknowledgement in a frame could let the job end before the device has spoken.
        let knocking = matches!(link.state, State::Knocking { .. });
        for (held, fault, waits) in [
            (&mut link.held_completions, holds_completions, false),
            (&mut link.held_frames, holds_frames, knocking),
        ] {
            match fault {
                Some(fault) if !held.is_empty() => self.witness.fired(fault, Origin::Emulated),
                None if !waits => self.ready.append(held),
                _ => {}
            }
        }
        self.watch(peer);
    }

    /// Remembers to come back to a link that holds something.
    pub(super) fn watch(&mut self, peer: Rank) {
        let link = self.link(peer);
        let idle = link.backlog.is_empty()
            && link.held_frames.is_empty()
            && link.held_completions.is_empty()
            && !matches!(link.state, State::Knocking { .. });
        if !idle && !self.busy.contains(&peer) {
            self.busy.push(peer);
        }
    }

    /// Ends the faults whose time is up, and moves what they held.
    pub(super) fn tend_links(&mut self) {
        let now = self.witness.now();
        for ended in self.lasting.extract_if(.., |it| it.until <= now) {
            if let Effect::PortFlap { .. } = ended.effect {
                self.witness.fired(ended.fault, Origin::Emulated);
                self.ready.push_back(Ready::Port(true));
            }
        }
        for peer in std::mem::take(&mut self.busy) {
            self.flush(peer);
            self.let_through(peer);
        }
    }
}
