//! The sender's part: faults are set off by its posts, and hold them back or fail them.

use super::link::{Lasting, Load, OWN_WORK, Post, Prefix, Ready, State};
use super::{Faulty, Origin};
use crate::fault::{Effect, Fault};
use crate::{Fabric, FabricKind, Full, LinkError, Outgoing, Rank, Work};

/// How long a NIC retries before RNR_RETRY_EXC.
const RETRYING_NOT_READY: u64 = 4_480_000;
/// How long a device gets to notice that the peer's end is broken.
const KNOCKING: u64 = 20_000_000_000;

impl<F: Fabric> Faulty<F> {
    pub(super) fn make_room(&mut self, peer: Rank) -> Result<(), Full> {
        self.flush(peer);
        if self.link(peer).backlog.len() < self.profile.send_queue as usize {
            Ok(())
        } else {
            Err(Full)
        }
    }

    /// Sets off the faults at this post, and returns one that dooms it.
    pub(super) fn set_off_faults(&mut self, peer: Rank, work: Work) -> Option<usize> {
        let plan = &self.plan;
        let here = |fault: &mut usize| {
            plan[*fault].to == peer && plan[*fault].at.is_none_or(|at| at == work.label)
        };
        let faults: Vec<_> = self.waiting.extract_if(.., here).collect();
        faults.into_iter().filter(|&fault| self.set_off(fault)).last()
    }

    /// Returns whether the fault dooms the post that it is at.
    pub(super) fn set_off(&mut self, fault: usize) -> bool {
        let Fault { to: peer, effect, .. } = self.plan[fault];
        match effect {
            Effect::RetryExceeded { .. } | Effect::ConnectionReset => return true,
            Effect::LostCompletion => self.link(peer).losing.push((fault, None)),
            Effect::LostReceive | Effect::CreditStarvation { .. } => {
                self.link(peer).backlog.push_back(Post::own(Prefix::Play(fault)));
            }
            Effect::Overrun => self.overrun(fault),
            Effect::FailedRegistration { count } => self.refusals = (count, fault),
            Effect::LateCompletion { .. }
            | Effect::ReceiverNotReady { .. }
            | Effect::PortFlap { .. }
            | Effect::Outage { .. }
            | Effect::Partition { .. }
            | Effect::Loss { .. }
            | Effect::LargeFramesDropped { .. } => self.begin(fault, peer),
            Effect::PulledCable { .. } | Effect::DeadHost => {
                self.begin(fault, peer);
                self.witness.set_off(fault, effect);
            }
            Effect::SlowRank { .. }
            | Effect::PausedRank { .. }
            | Effect::DeadRank
            | Effect::SlowControl { .. }
            | Effect::BrokenControl { .. } => self.witness.set_off(fault, effect),
        }
        false
    }

    pub(super) fn begin(&mut self, fault: usize, peer: Rank) {
        let effect = self.plan[fault].effect;
        let since = self.witness.now();
        let until = effect.span().map_or(0, |span| span.end(since));
        self.lasting.push(Lasting { fault, peer, effect, since, until });
        if let Effect::PortFlap { .. } = effect {
            self.ready.push_back(Ready::Port(false));
        }
    }

    fn overrun(&mut self, fault: usize) {
        for peer in self.links.iter().map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.silence(peer);
        }
        self.ready.clear();
        self.ready.push_back(Ready::Reset(LinkError::Overrun));
        self.witness.fired(fault, Origin::Emulated);
    }

    pub(super) fn silence(&mut self, peer: Rank) {
        self.inner.sabotage(peer);
        let link = self.link(peer);
        link.state = State::Silenced;
        link.backlog.clear();
    }

    pub(super) fn submit(&mut self, peer: Rank, post: Post) {
        let (work, doom) = (post.work, self.set_off_faults(peer, post.work));
        let link = self.link(peer);
        match (link.state, doom) {
            (State::Silenced, _) => {}
            (State::Knocking { .. }, _) => link.doomed.push(work.id),
            (State::Failed, _) => {
                self.ready.push_back(Ready::Completed(peer, work.id, Err(LinkError::Flushed)));
            }
            (State::Whole, Some(fault)) => self.doom(peer, post, fault),
            (State::Whole, None) => {
                let unaimed = link.losing.iter_mut().find(|(_, aim)| aim.is_none());
                if let (Some((_, aim)), true) = (unaimed, work.signalled) {
                    *aim = Some(work.id);
                }
                link.backlog.push_back(post);
            }
        }
        self.flush(peer);
    }

    fn doom(&mut self, peer: Rank, post: Post, fault: usize) {
        let (effect, give_up) = (self.plan[fault].effect, self.witness.now() + KNOCKING);
        let link = self.link(peer);
        link.doomed.push(post.work.id);
        let Effect::RetryExceeded { delivered, .. } = effect else {
            self.inner.sabotage(peer);
            self.witness.fired(fault, Origin::Emulated);
            return self.fail(peer, LinkError::Disconnected);
        };
        if delivered {
            link.backlog.push_back(Post { work: OWN_WORK, ..post });
        }
        link.backlog.push_back(Post::own(Prefix::Play(fault)));
        link.state = State::Knocking { fault, give_up };
    }

    /// The knocking met `error`, or was given up.
    pub(super) fn end_knocking(&mut self, peer: Rank, fault: usize, error: Option<LinkError>) {
        let by_device =
            self.profile.kind == FabricKind::Verbs && error == Some(LinkError::RetryExceeded);
        self.witness.fired(fault, if by_device { Origin::Device } else { Origin::Emulated });
        self.fail(peer, LinkError::RetryExceeded);
    }

    /// Gives the engine's oldest unfinished post `error`, and flushes the rest.
    fn fail(&mut self, peer: Rank, error: LinkError) {
        let link = self.links.get_or_insert_with(peer, Default::default);
        link.state = State::Failed;
        self.ready.extend(link.held_frames.drain(..).chain(link.held_completions.drain(..)));
        let unsent =
            link.backlog.drain(..).map(|post| post.work.id).filter(|id| *id != OWN_WORK.id);
        let errors = std::iter::once(error).chain(std::iter::repeat(LinkError::Flushed));
        let before = self.ready.len();
        let failed = unsent.chain(link.doomed.drain(..)).zip(errors);
        self.ready.extend(failed.map(|(id, error)| Ready::Completed(peer, id, Err(error))));
        if self.ready.len() == before {
            self.ready.push_back(Ready::Broken(peer, error));
        }
    }

    /// The lasting fault that drops a packet of `len` bytes to `peer` now.
    fn obstacle(&self, peer: Rank, len: usize, now: u64) -> Option<Lasting> {
        self.lasting.iter().copied().filter(|it| it.until > now).find(|it| match it.effect {
            Effect::PortFlap { .. } | Effect::PulledCable { .. } | Effect::DeadHost => true,
            _ if it.peer != peer => false,
            Effect::Outage { .. } | Effect::Partition { .. } | Effect::ReceiverNotReady { .. } => {
                true
            }
            Effect::LargeFramesDropped { above, .. } => len > above as usize,
            // The path is out for that share of each tenth of a second. It comes first, or a quick
            // job would end before it.
            Effect::Loss { percent, .. } => {
                now.saturating_sub(it.since) / 1_000_000 % 100 < percent.into()
            }
            _ => false,
        })
    }

    /// Hands the fabric as much of the backlog as it takes and the faults let through.
    pub(super) fn flush(&mut self, peer: Rank) {
        let now = self.witness.now();
        let link = self.link(peer);
        if let State::Knocking { fault, give_up } = link.state {
            if now > give_up {
                return self.end_knocking(peer, fault, None);
            } else if link.backlog.is_empty() && link.own_posts_out == 0 {
                link.backlog.push_back(Post::own(Prefix::Knock));
            }
        }
        while let Some(len) = self.link(peer).backlog.front().map(Post::len) {
            let mtu = self.link(peer).mtu;
            if let Some(obstacle) =
                self.obstacle(peer, if mtu > 0 { len.min(mtu) } else { len }, now)
            {
                self.stall(peer, obstacle, now);
                break;
            }
            let link = self.links.get_or_insert_with(peer, Default::default);
            link.stalled_since = None;
            let Post { work, load } = &link.backlog[0];
            let taken = match load {
                Load::Frame(bytes) => self.inner.send(peer, Outgoing::new(&[], bytes), *work),
                // SAFETY: whoever asked for the transfer lends its memory until it completes or
                // the link is closed, which empties the backlog.
                Load::Transfer(transfer) => unsafe { self.inner.transfer(peer, *transfer, *work) },
            };
            if taken.is_err() {
                break;
            }
            link.own_posts_out += (work.id == OWN_WORK.id) as u32;
            link.backlog.pop_front();
        }
        self.watch(peer);
    }

    fn stall(&mut self, peer: Rank, obstacle: Lasting, now: u64) {
        self.witness.fired(obstacle.fault, Origin::Emulated);
        let (timeout, error) = match obstacle.effect {
            Effect::ReceiverNotReady { .. } => (RETRYING_NOT_READY, LinkError::ReceiverNotReady),
            _ => (self.retrying, LinkError::RetryExceeded),
        };
        if now - *self.link(peer).stalled_since.get_or_insert(now) > timeout {
            self.fail(peer, error);
        }
    }
}
