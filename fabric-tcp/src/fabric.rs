//! The [`Fabric`] that ties links, their meeting and registered memory together.

use crate::buffer::Buffer;
use crate::link::{Link, Shared};
use crate::meeting::Meeting;
use crate::pace::{Look, Pace};
use crate::watch::{Source, Watch};
use crate::wire::{FRAME_SIZE, MAX_TRANSFER, SEND_QUEUE};
use fabric_trait::*;
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::os::fd::RawFd;

/// Where a rank listens.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The whole job is on this host, so no other may connect.
    pub loopback_only: bool,
    /// Listens on this interface alone, not on all.
    pub interface: Option<String>,
}

/// A rank's TCP links. It opens no port until a link needs one.
pub struct Tcp {
    me: Rank,
    is_for_other_jobs: bool,
    links: PeerMap<Link>,
    open_links: usize,
    pub(crate) meeting: Meeting,
    shared: Shared,
    pace: Pace,
    /// Links whose bytes have been read and not yet served.
    unserved: VecDeque<Rank>,
    /// The link that the frame last polled lies in, and its memory once it has closed.
    polled_from: Option<Rank>,
    orphan: Buffer,
}

// SAFETY: its pointers name registered memory and its own buffers, which belong to no thread.
unsafe impl Send for Tcp {}

impl Tcp {
    pub fn new(me: Rank, settings: Settings) -> Result<Self, FabricError> {
        let mut addresses = match settings.loopback_only {
            true => vec![Ipv4Addr::LOCALHOST.into()],
            false => crate::local_addresses(settings.interface.as_deref())?,
        };
        let everywhere = settings.interface.is_none() && !addresses[0].is_loopback();
        if !everywhere {
            addresses.truncate(1);
        }
        let watch = Watch::new().map_err(|error| FabricError::new("starting TCP", error))?;
        let (regions, spares, events) = Default::default();
        Ok(Self {
            me,
            is_for_other_jobs: false,
            links: PeerMap::default(),
            open_links: 0,
            meeting: Meeting::new(addresses, everywhere),
            shared: Shared { watch, regions, spares, events },
            pace: Pace::new(),
            unserved: VecDeque::new(),
            polled_from: None,
            orphan: Buffer::default(),
        })
    }

    /// Has it reach the processes of other jobs, in place of this job's.
    #[must_use]
    pub fn for_other_jobs(self) -> Self {
        Self { is_for_other_jobs: true, ..self }
    }

    /// The next event that needs no more reading.
    fn next_event(&mut self) -> Option<Event> {
        while let Some(&peer) = self.unserved.front() {
            let link = self.links.get_mut(peer);
            if let Some(frame) = link.and_then(|link| link.next_frame(&mut self.shared)) {
                self.polled_from = Some(peer);
                return Some(Event::Received { peer, frame });
            }
            self.unserved.pop_front();
        }
        self.shared.events.pop_front()
    }

    fn attend(&mut self, peer: Rank) {
        let Some(link) = self.links.get_mut(peer) else { return };
        if link.read(&mut self.shared) {
            self.unserved.push_back(peer);
            self.pace.heard(peer);
        } else {
            link.flush(&mut self.shared);
        }
    }

    fn sweep(&mut self) {
        let mut met = Vec::new();
        for source in self.shared.watch.ready() {
            let watch = &self.shared.watch;
            match source {
                Source::Listener => self.meeting.accept(watch, &mut met),
                Source::Stranger => self.meeting.hear_strangers(watch, &mut met),
                Source::Dial(peer) => self.meeting.advance_dialling(peer, watch, &mut met),
                Source::Link(peer) => self.attend(peer),
            }
        }
        for (peer, socket) in met {
            if let Some(link) = self.links.get_mut(peer) {
                link.meet(socket, &mut self.shared);
            }
        }
    }
}

// SAFETY: a frame lies in its link's inbox, which is kept and left alone until the release.
unsafe impl Fabric for Tcp {
    fn profile(&self) -> Profile {
        Profile {
            kind: FabricKind::Tcp,
            port: 0,
            lossless: false,
            frame_size: FRAME_SIZE,
            inline_size: 0,
            rdma_writes: false,
            shares_memory: false,
            send_queue: SEND_QUEUE as u32,
            // A full socket holds the sender back, so slots never run out.
            receive_slots: 1 << 20,
            max_transfer: MAX_TRANSFER,
            mtu: 0,
            most_connections: None,
            retry_millis: 0,
            caches_registrations: true,
            needs_arming: true,
        }
    }

    fn reaches(&self, peer: Rank) -> bool {
        peer != self.me && peer.is_of_other_job() == self.is_for_other_jobs
    }

    fn open(&mut self, peer: Rank, _: Transport) -> Result<Endpoint, FabricError> {
        let mut endpoint = Endpoint::default();
        if self.me < peer {
            let invitation = self.meeting.invite(peer, &self.shared.watch);
            let invitation =
                invitation.map_err(|error| FabricError::new("listening for TCP", error))?;
            endpoint.0 = postcard::to_stdvec(&invitation).expect("plain data").into();
        }
        self.open_links += 1;
        self.links.insert(peer, Link::new(peer));
        Ok(endpoint)
    }

    fn connect(
        &mut self,
        peer: Rank,
        remote: &Endpoint,
        _mtu: u32,
    ) -> Result<WriteOrder, FabricError> {
        if self.me < peer {
            return Ok(WriteOrder::Any);
        }
        let invitation = postcard::from_bytes(&remote.0)
            .map_err(|error| FabricError::new("reading the peer's TCP endpoint", error))?;
        let dialled = self.meeting.dial(peer, &invitation, &self.shared.watch);
        dialled.map_err(|error| FabricError::new("connecting over TCP", error))?;
        Ok(WriteOrder::Any)
    }

    fn close(&mut self, peer: Rank) {
        let Some(link) = self.links.remove(peer) else { return };
        self.open_links -= 1;
        self.meeting.cancel(peer, &self.shared.watch);
        let inbox = link.close(&self.shared);
        if self.polled_from.take_if(|polled_from| *polled_from == peer).is_some() {
            self.orphan = inbox;
        }
        self.shared.events.retain(|event| {
            !matches!(event, Event::Completed { peer: of, .. } | Event::Broken { peer: of, .. }
                if *of == peer)
        });
    }

    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full> {
        self.links.get_mut(peer).ok_or(Full)?.send(frame, work, &mut self.shared)?;
        self.pace.posted();
        Ok(())
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError> {
        Ok(self.shared.regions.add(start, len, access))
    }

    fn deregister(&mut self, handle: u64) {
        if self.shared.regions.remove(handle) {
            let users = self.links.iter().filter(|(_, link)| link.uses(handle));
            for peer in users.map(|(peer, _)| peer).collect::<Vec<_>>() {
                let link = self.links.get_mut(peer).expect("just listed");
                link.fail(LinkError::AccessDenied, &mut self.shared);
            }
        }
    }

    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full> {
        self.pace.posted();
        let link = self.links.get_mut(peer).ok_or(Full)?;
        // SAFETY: the caller makes the same promises.
        unsafe { link.transfer(transfer, work, &mut self.shared) }
    }

    #[inline]
    fn poll(&mut self) -> Option<Event> {
        if self.open_links == 0 {
            return None;
        }
        self.next_event().or_else(|| {
            match self.pace.look() {
                Look::Nowhere => return None,
                Look::At(peer) => self.attend(peer),
                Look::Everywhere => self.sweep(),
            }
            self.next_event()
        })
    }

    fn release(&mut self) {
        self.polled_from = None;
        self.orphan = Buffer::default();
    }

    fn set_armed(&mut self, is_armed: bool) {
        if !is_armed {
            return;
        }
        self.pace.arm();
        // With no link, no poll would turn a stranger away, and it would wake this rank for ever.
        if self.open_links == 0 && self.meeting.port().is_some() {
            self.sweep();
        }
    }

    fn wake_fds(&self) -> Vec<RawFd> {
        vec![self.shared.watch.fd()]
    }

    fn describe(&self) -> String {
        let addresses: Vec<_> = self.meeting.addresses.iter().map(ToString::to_string).collect();
        let port = self.meeting.port().map(|port| format!(", port {port}")).unwrap_or_default();
        format!("TCP at {}{port}", addresses.join(" or "))
    }

    fn sabotage(&mut self, peer: Rank) -> bool {
        self.meeting.cancel(peer, &self.shared.watch);
        let link = self.links.get_mut(peer);
        link.map(|link| link.disconnect(LinkError::Flushed, &mut self.shared)).is_some()
    }
}
