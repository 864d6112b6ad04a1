//! Decides which system call a poll makes, if any.
//!
//! Reading the socket that a message will come from is quicker than asking which sockets are
//! ready and then reading. And a rank that is busy on shared memory should pay for neither.

use fabric_trait::Rank;
use std::time::{Duration, Instant};

/// For this long after any traffic, every poll looks.
const BUSY: Duration = Duration::from_micros(500);
/// Otherwise sweeps of all sockets are this far apart.
const BETWEEN_SWEEPS: Duration = Duration::from_micros(10);

pub enum Look {
    Nowhere,
    At(Rank),
    Everywhere,
}

pub struct Pace {
    busy_until: Instant,
    next_sweep: Instant,
    traffic: bool,
    last_heard: Option<Rank>,
    /// The peer that was heard twice in a row.
    favourite: Option<Rank>,
    armed: bool,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        let (last_heard, favourite) = (None, None);
        Self {
            busy_until: now,
            next_sweep: now,
            traffic: false,
            last_heard,
            favourite,
            armed: false,
        }
    }

    pub fn posted(&mut self) {
        self.traffic = true;
    }

    pub fn heard(&mut self, peer: Rank) {
        self.traffic = true;
        self.favourite = self.last_heard.replace(peer).filter(|last| *last == peer);
    }

    pub fn arm(&mut self) {
        self.armed = true;
    }

    pub fn look(&mut self) -> Look {
        let now = Instant::now();
        if std::mem::take(&mut self.traffic) {
            self.busy_until = now + BUSY;
        }
        let must_sweep = std::mem::take(&mut self.armed) || now >= self.next_sweep;
        match self.favourite {
            _ if !must_sweep && now >= self.busy_until => Look::Nowhere,
            Some(peer) if !must_sweep => Look::At(peer),
            _ => {
                self.next_sweep = now + BETWEEN_SWEEPS;
                Look::Everywhere
            }
        }
    }
}
