//! A real process's side of dynamic processes. None of it exists until the program needs it.
//!
//! Between jobs there is a control channel of its own, on TCP, with a thread that serves and
//! watches it (`thread.rs`). Callers prove a key that is derived from the job's secret, and that
//! they have from the name of a port or from an introduction. `launcher.rs` starts jobs, and
//! `names.rs` keeps published names where other jobs find them.

mod launcher;
mod names;
mod thread;

pub use launcher::{read_service, write_answer};

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use fabric_tcp::Tcp;
use fabric_trait::Fabric;
use mio::{Token, Waker};
use mpi_core::{Name, Outward};
use serde::{Deserialize, Serialize};

use crate::control::handshake::Secret;
use crate::control::{ControlChannel, Identity};
use crate::dynamic::LONGEST_CONTACT;
use crate::progress_thread::ControlQueues;
use crate::startup::listeners::Listeners;
use crate::uplink::Uplink;
use crate::{Backend, Mutex, Settings};

/// With a rank added, a name is still short enough for the control channel.
pub(crate) const ID_BITS: u32 = 59;

/// How another job reaches a process.
#[derive(Serialize, Deserialize)]
struct Contact {
    key: [u8; 16],
    port: u16,
    addresses: Vec<IpAddr>,
}

pub(crate) struct OtherJobs {
    uplink: Arc<Uplink>,
    queues: Arc<ControlQueues>,
    settings: Settings,
    secret: Secret,
    line: OnceLock<Line>,
    /// The names that this process has published.
    published: Mutex<HashMap<Vec<u8>, names::Published>>,
}

/// The way to the thread, which `None` ends.
struct Line {
    orders: Sender<Option<(Name, Outward)>>,
    waker: Waker,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl OtherJobs {
    pub fn new(
        uplink: Arc<Uplink>,
        queues: Arc<ControlQueues>,
        settings: Settings,
        secret: Secret,
    ) -> Self {
        Self {
            uplink,
            queues,
            settings,
            secret,
            line: OnceLock::new(),
            published: Mutex::default(),
        }
    }

    pub fn job_id(&self) -> Name {
        Name(u64::from_le_bytes(self.secret.derive("job id")) >> (u64::BITS - ID_BITS))
    }

    /// Starts to listen. Returns the contact, and the fabric for other jobs.
    pub fn open(&self) -> Result<(Vec<u8>, Backend), Box<dyn std::error::Error>> {
        let me = self.uplink.rank;
        let interface = self.settings.tcp_interface.clone();
        let tcp = Tcp::new(me, fabric_tcp::Settings { loopback_only: false, interface })?;
        let Listeners { sockets, port, addresses, .. } = Listeners::for_other_jobs(&self.settings)?;
        let mut contact = Contact { key: self.secret.derive("other jobs"), port, addresses };
        while postcard::to_stdvec(&contact)?.len() > LONGEST_CONTACT {
            contact.addresses.pop();
        }
        let (rank, secret) =
            (Name(self.job_id().0 + u64::from(me.0)), Secret::from_key(contact.key));
        let identity = Identity { rank, size: 2 << ID_BITS, secret, relay: None };
        let channel = ControlChannel::new(identity, sockets, Box::new(|_| None))?;
        let (waker, (orders, taken)) = (Waker::new(channel.registry(), Token(0))?, mpsc::channel());
        let thread = thread::start(self, channel, taken)?;
        self.line.get_or_init(|| Line { orders, waker, thread: Mutex::new(Some(thread)) });
        self.queues.added_wake_fds.get_or_init(|| tcp.wake_fds());
        Ok((postcard::to_stdvec(&contact)?, Backend::Tcp(Box::new(tcp.for_other_jobs()))))
    }

    pub fn send(&self, to: Name, outward: Outward) {
        self.order(Some((to, outward)));
    }

    /// Returns once the last messages have gone.
    pub fn close(&self) {
        self.published.held().clear();
        self.order(None);
        let thread = self.line.get().and_then(|line| line.thread.held().take());
        // One that panics ends the process itself.
        let _ = thread.map(JoinHandle::join);
    }

    fn order(&self, order: Option<(Name, Outward)>) {
        if let Some(line) = self.line.get().filter(|_| fabric_trait::descriptor::are_intact()) {
            // Both fail only once the thread has ended.
            let _ = (line.orders.send(order), line.waker.wake());
        }
    }
}
