//! Making a link. The lower rank leads: it alone picks epochs and fabrics, so two ends never race.
//!
//! The leader offers its endpoint over the control channel and the follower accepts with its own.
//! The leader then sends a small and a full-size probe over the link, and the follower echoes
//! them. The leader's first frame after that tells the follower that the link is active.

use super::header::SMALL_PROBE;
use super::reliable::{Cx, Link, Reliable};
use super::rings::RingLink;
use super::route::Way;
use super::send_queue::SendQueue;
use super::sequence::Epoch;
use crate::config::Config;
use crate::event::Cause;
use crate::planted::planted;
use crate::time::Instant;
use fabric_trait::{Endpoint, Fabric, FabricError, FabricKind, Profile, Rank, Transport};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetupMessage {
    /// The follower has no link, and has been offered none newer than `seen`.
    Wanted { seen: Epoch, cause: Option<Cause>, may_connect: bool },
    /// `there` describes the sender's end, for a report, once an attempt has failed.
    Offer { epoch: Epoch, terms: Terms, endpoint: Endpoint, there: Option<String> },
    /// The follower has connected its end. `mtu` suits both. It has `ports` of this kind.
    Accept { epoch: Epoch, mtu: u32, ports: u8, endpoint: Endpoint, there: Option<String> },
    /// The follower could not make its end.
    Refuse { epoch: Epoch, ports: u8, error: FabricError },
    /// The follower has no room for a connection, and would take datagrams.
    Decline { epoch: Epoch },
    /// Either end has closed the link for being idle.
    Closed { epoch: Epoch },
}

/// The link that the leader has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    fabric: FabricKind,
    leaders_port: u8,
    followers_port: u8,
    transport: Transport,
    mtu: u32,
    /// It replaces a link of datagrams that has not failed.
    pub(super) is_promotion: bool,
}

impl Terms {
    /// Whether this is the follower's fabric.
    pub(super) fn is_for(&self, profile: Profile) -> bool {
        (profile.kind, profile.port) == (self.fabric, self.followers_port)
    }
}

/// A deadline of `None` has not started: the next tick or sleep starts it, since they know the time.
#[derive(Default)]
pub(super) enum Setup {
    /// No link is being made.
    #[default]
    Idle,
    /// The follower waits for an offer.
    Asking { cause: Option<Cause>, again: Option<Instant> },
    /// The leader pauses after a failure.
    BackingOff { until: Option<Instant> },
    /// The leader waits for an answer, and repeats its offer.
    Offered { link: Link, offer: Box<SetupMessage>, again: Option<Instant> },
    /// The leader waits for the echoes of its probes.
    Probing {
        link: Link,
        small_passed: bool,
        /// When the probe is repeated, in case only its completion was lost.
        again: Option<Instant>,
        until: Option<Instant>,
    },
    /// The follower echoes probes, and on datagrams the last `again`. It keeps its answer in case
    /// the offer is repeated.
    Accepted {
        link: Link,
        answer: Box<SetupMessage>,
        again: Option<Instant>,
        until: Option<Instant>,
    },
}

impl Setup {
    pub fn link(&self) -> Option<&Link> {
        match self {
            Self::Offered { link, .. }
            | Self::Probing { link, .. }
            | Self::Accepted { link, .. } => Some(link),
            _ => None,
        }
    }

    pub fn link_mut(&mut self) -> Option<&mut Link> {
        match self {
            Self::Offered { link, .. }
            | Self::Probing { link, .. }
            | Self::Accepted { link, .. } => Some(link),
            _ => None,
        }
    }

    /// Leaves `Idle` behind.
    pub fn take_link(&mut self) -> Option<Link> {
        match std::mem::replace(self, Self::Idle) {
            Self::Offered { link, .. }
            | Self::Probing { link, .. }
            | Self::Accepted { link, .. } => Some(link),
            _ => None,
        }
    }

    /// It is the start of time if it has yet to be given one.
    #[inline]
    pub fn deadline(&self) -> Instant {
        if matches!(self, Self::Idle) { Instant::NEVER } else { self.deadline_under_way() }
    }

    #[inline(never)]
    fn deadline_under_way(&self) -> Instant {
        match self {
            Self::Idle => Instant::NEVER,
            Self::Asking { again: at, .. }
            | Self::BackingOff { until: at }
            | Self::Offered { again: at, .. } => at.unwrap_or_default(),
            Self::Probing { again, until, .. } | Self::Accepted { again, until, .. } => {
                (*again).min(*until).unwrap_or_default()
            }
        }
    }
}

impl Link {
    fn connect<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        peer: Rank,
        remote: &Endpoint,
    ) -> Result<(), FabricError> {
        let fabric = &mut cx.shared.fabrics[self.fabric];
        let order = fabric.connect(peer, remote, self.mtu)?;
        match self.datagrams {
            Some(_) => self.longest = self.mtu as usize,
            None => self.ring = RingLink::new(&cx.shared.config, fabric.profile(), order),
        }
        Ok(())
    }
}

impl Reliable {
    pub fn leads<F>(&self, cx: &Cx<F>) -> bool {
        cx.shared.config.rank < self.peer
    }

    /// Starts on a link if there is work for one and none is being made.
    #[cold]
    pub fn want_link<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        if matches!(self.setup, Setup::Idle) && self.has_work() {
            self.start_setup(cx, None);
        }
    }

    pub fn start_setup<F: Fabric>(&mut self, cx: &mut Cx<F>, cause: Option<Cause>) {
        if self.leads(cx) {
            let (way, mtu) = self.next_attempt(cx);
            self.offer(cx, way, mtu, false);
        } else if planted!(cx.shared.config, SilentBreak) && self.was_linked {
            self.setup = Setup::Idle;
        } else {
            self.ask(cx, cause);
            self.setup = Setup::Asking { cause, again: None };
        }
    }

    fn ask<F: Fabric>(&self, cx: &mut Cx<F>, cause: Option<Cause>) {
        let may_connect = cx.shared.may_connect(self.paths[0], false);
        self.tell(cx, SetupMessage::Wanted { seen: self.epoch, cause, may_connect });
    }

    pub fn offer<F: Fabric>(&mut self, cx: &mut Cx<F>, way: Way, mtu: u32, is_promotion: bool) {
        self.epoch = self.epoch.next();
        self.last_offered = Some(way);
        let profile = cx.shared.fabrics[way.fabric].profile();
        let has_datagrams = profile.most_connections.is_some();
        let connects = !has_datagrams
            || self.peer_may_connect && cx.shared.may_connect(way.fabric, is_promotion);
        // Other jobs may have taken the device's queue pairs.
        let opened = connects.then(|| self.open(cx, way, mtu, Transport::Connected));
        let (opened, transport) = match opened.filter(|it| it.is_ok() || !has_datagrams) {
            Some(opened) => (opened, Transport::Connected),
            None => (self.open(cx, way, mtu, Transport::Datagram), Transport::Datagram),
        };
        match opened {
            Ok((link, endpoint)) => {
                let there = self.outage.is_some().then(|| cx.shared.fabrics[way.fabric].describe());
                let (fabric, leaders_port, followers_port) =
                    (profile.kind, profile.port, way.far_port);
                let terms = Terms {
                    fabric,
                    leaders_port,
                    followers_port,
                    transport,
                    mtu: link.mtu,
                    is_promotion,
                };
                let offer = SetupMessage::Offer { epoch: self.epoch, terms, endpoint, there };
                self.tell(cx, offer.clone());
                self.setup = Setup::Offered { link, offer: offer.into(), again: None };
            }
            Err(error) => self.on_refusal(cx, way.fabric, error),
        }
    }

    fn open<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        Way { fabric, far_port }: Way,
        mtu: u32,
        transport: Transport,
    ) -> Result<(Link, Endpoint), FabricError> {
        let end = &mut cx.shared.fabrics[fabric];
        let endpoint = end.open(self.peer, transport)?;
        let profile = end.profile();
        cx.shared.open_links[fabric] += 1;
        if transport == Transport::Connected && profile.most_connections.is_some() {
            cx.shared.usage[fabric].connected.push(self.peer);
        }
        let link = Link {
            fabric,
            far_port,
            epoch: self.epoch,
            mtu: mtu.min(profile.mtu),
            queue: SendQueue::new(self.epoch, profile.send_queue),
            ring: RingLink::default(),
            longest: usize::MAX,
            datagrams: (transport == Transport::Datagram).then(Box::default),
            is_blocked: false,
        };
        Ok((link, endpoint))
    }

    pub fn close<F: Fabric>(&mut self, cx: &mut Cx<F>, link: Link) {
        cx.shared.fabrics[link.fabric].close(self.peer);
        cx.shared.open_links[link.fabric] -= 1;
        cx.shared.usage[link.fabric].connected.retain(|&peer| peer != self.peer);
        if link.ring.is_assigned() {
            cx.shared.rings.free(self.peer);
        }
    }

    pub fn on_setup_message<F: Fabric>(&mut self, cx: &mut Cx<F>, message: SetupMessage) {
        if let Some(outage) = &mut self.outage {
            outage.heard_at = Some(cx.shared.now);
        }
        let offered = match &self.setup {
            Setup::Offered { link, .. } => Some((link.epoch, link.fabric)),
            _ => None,
        };
        match (message, offered) {
            (SetupMessage::Wanted { seen, cause, may_connect }, _) if self.leads(cx) => {
                self.peer_may_connect = may_connect;
                self.on_wanted(cx, seen, cause);
            }
            (SetupMessage::Offer { epoch, terms, endpoint, there }, _) if !self.leads(cx) => {
                if epoch.is_after(self.epoch) {
                    self.epoch = epoch;
                    self.on_offer(cx, terms, &endpoint, there);
                } else if let Setup::Accepted { link, answer, .. } = &self.setup
                    && link.epoch == epoch
                {
                    self.tell(cx, (**answer).clone());
                } else if epoch == self.epoch
                    && self.active.as_ref().is_none_or(|l| l.epoch != epoch)
                {
                    let error = FabricError::new("answering an offer", "it was repeated too late");
                    self.refuse(cx, error);
                }
            }
            (
                SetupMessage::Accept { epoch, mtu, ports, endpoint, there },
                Some((offered, fabric)),
            ) if epoch == offered || planted!(cx.shared.config, StaleEpoch) => {
                self.far_ports = ports.max(1);
                self.note_far_end(fabric, there, cx.shared.now);
                self.on_accept(cx, mtu, &endpoint);
            }
            (SetupMessage::Refuse { epoch, ports, error }, Some((offered, fabric)))
                if epoch == offered =>
            {
                self.far_ports = ports.max(1);
                self.on_refusal(cx, fabric, error);
            }
            (SetupMessage::Decline { epoch }, Some((offered, _))) if epoch == offered => {
                self.on_decline(cx)
            }
            (SetupMessage::Closed { epoch }, _) => self.on_closed(cx, epoch),
            _ => {}
        }
    }

    fn on_decline<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let Some(link) = self.setup.take_link() else { return };
        let (way, mtu, fabric) = (link.way(), link.mtu, link.fabric);
        self.close(cx, link);
        self.peer_may_connect = false;
        match cx.shared.fabrics[fabric].profile().most_connections {
            Some(_) => self.offer(cx, way, mtu, false),
            None => {
                self.on_refusal(cx, fabric, FabricError::new("connecting", "the peer has no room"))
            }
        }
    }

    fn on_wanted<F: Fabric>(&mut self, cx: &mut Cx<F>, seen: Epoch, cause: Option<Cause>) {
        let has_seen = |link: &Link| !link.epoch.is_after(seen);
        if self.active.as_ref().is_some_and(has_seen) {
            self.give_up_active(cx, cause.unwrap_or(Cause::Peer));
        }
        match &self.setup {
            Setup::Idle if self.active.is_none() => self.start_setup(cx, None),
            Setup::Probing { link, .. } if has_seen(link) => {
                self.fail_attempt(cx, cause.unwrap_or(Cause::Peer));
            }
            _ => {}
        }
    }

    fn on_offer<F: Fabric>(
        &mut self,
        cx: &mut Cx<F>,
        terms: Terms,
        remote: &Endpoint,
        there: Option<String>,
    ) {
        if let Some(older) = self.setup.take_link() {
            self.close(cx, older);
        }
        let is_offered = |&path: &usize| terms.is_for(cx.shared.fabrics[path].profile());
        let Some(fabric) = self.paths.iter().copied().find(is_offered) else {
            let action = format!("opening {}", terms.fabric);
            return self.refuse(cx, FabricError::new(action, "this rank does not have it"));
        };
        // Only an offer of a better kind of fabric leaves the leader's present link standing.
        let is_worse =
            |link: &Link| link.fabric > fabric && cx.shared.kind(link.fabric) != terms.fabric;
        if terms.is_promotion {
            self.retire_active(cx);
        } else if !self.active.as_ref().is_some_and(is_worse) {
            self.give_up_active(cx, Cause::Peer);
        }
        let end = &cx.shared.fabrics[fabric];
        let here = there.is_some().then(|| end.describe());
        let may_decline =
            terms.transport == Transport::Connected && end.profile().most_connections.is_some();
        self.note_far_end(fabric, there, cx.shared.now);
        let (epoch, way) = (self.epoch, Way { fabric, far_port: terms.leaders_port });
        let has_room = !may_decline || cx.shared.may_connect(fabric, terms.is_promotion);
        let opened = has_room.then(|| self.open(cx, way, terms.mtu, terms.transport));
        let (mut link, endpoint) = match opened {
            Some(Ok(opened)) => opened,
            Some(Err(error)) if !may_decline => return self.refuse(cx, error),
            _ => {
                cx.journal.counters.offers_declined += 1;
                return self.tell(cx, SetupMessage::Decline { epoch });
            }
        };
        if let Err(error) = link.connect(cx, self.peer, remote) {
            self.close(cx, link);
            return self.refuse(cx, error);
        }
        cx.journal.counters.promotions += u64::from(terms.is_promotion && may_decline);
        let (mtu, ports) = (link.mtu, self.own_ports(cx));
        let answer = SetupMessage::Accept { epoch, mtu, ports, endpoint, there: here };
        self.tell(cx, answer.clone());
        self.setup = Setup::Accepted {
            link,
            answer: answer.into(),
            again: Some(Instant::NEVER),
            until: None,
        };
    }

    fn refuse<F: Fabric>(&self, cx: &mut Cx<F>, error: FabricError) {
        self.tell(cx, SetupMessage::Refuse { epoch: self.epoch, ports: self.own_ports(cx), error });
    }

    fn own_ports<F: Fabric>(&self, cx: &Cx<F>) -> u8 {
        self.paths.iter().map(|&path| cx.shared.fabrics[path].profile().port + 1).max().unwrap_or(1)
    }

    fn on_accept<F: Fabric>(&mut self, cx: &mut Cx<F>, mtu: u32, remote: &Endpoint) {
        let Some(mut link) = self.setup.take_link() else { return };
        link.mtu = link.mtu.min(mtu);
        let fabric = link.fabric;
        if let Err(error) = link.connect(cx, self.peer, remote) {
            self.close(cx, link);
            return self.on_refusal(cx, fabric, error);
        }
        // The full probe waits for the small one's echo, so that its failure cannot hide it.
        self.post_probe(cx, &mut link, SMALL_PROBE);
        self.setup = Setup::Probing { link, small_passed: false, again: None, until: None };
    }

    /// Gives the time to each deadline that has none, and returns the state's own and its length.
    #[inline(never)]
    pub fn start_setup_timers(
        &mut self,
        now: Instant,
        config: &Config,
    ) -> Option<(&mut Instant, Duration)> {
        let timeout = match &self.setup {
            Setup::Idle => return None,
            Setup::Asking { .. } | Setup::Offered { .. } => config.control_retry,
            Setup::BackingOff { .. } => self.backoff(config),
            Setup::Probing { .. } => config.probe_timeout,
            // Longer than the leader's, whose verdict on the attempt is the better informed.
            Setup::Accepted { .. } => 2 * config.probe_timeout + config.max_backoff,
        };
        let at = match &mut self.setup {
            Setup::Idle => return None,
            Setup::Asking { again: at, .. }
            | Setup::BackingOff { until: at }
            | Setup::Offered { again: at, .. } => at,
            Setup::Probing { link, again, until, .. }
            | Setup::Accepted { link, again, until, .. } => {
                again.get_or_insert_with(|| link.next_probe(now, config));
                until
            }
        };
        Some((at.get_or_insert(now + timeout), timeout))
    }

    pub fn tick_setup<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        if matches!(self.setup, Setup::Idle) {
            return;
        }
        self.repeat_probe(cx);
        let now = cx.shared.now;
        match self.start_setup_timers(now, &cx.shared.config) {
            Some((at, timeout)) if *at <= now => *at = now + timeout,
            _ => return,
        }
        // A relay may be stopped.
        self.is_called_directly |=
            matches!(self.setup, Setup::Asking { .. } | Setup::Offered { .. });
        match &self.setup {
            &Setup::Asking { cause, .. } => self.ask(cx, cause),
            Setup::Offered { .. } if planted!(cx.shared.config, OfferOnce) => {}
            Setup::Offered { offer, .. } => self.tell(cx, (**offer).clone()),
            Setup::BackingOff { .. } => self.start_setup(cx, None),
            _ => self.fail_attempt(cx, Cause::Silence),
        }
    }

    /// In an outage it takes no relay, since a report says whether TCP between the two passes.
    pub fn tell<F>(&self, cx: &mut Cx<F>, message: SetupMessage) {
        self.tell_by(cx, message, self.is_called_directly || self.outage.is_some());
    }

    pub fn tell_by<F>(&self, cx: &mut Cx<F>, message: SetupMessage, is_direct: bool) {
        cx.shared.outbox.push_back((self.peer, message, is_direct));
        cx.journal.note_output();
    }
}
