//! What engines say to each other over the control channel, which does not depend on RDMA.
//!
//! Each rank that another calls costs the two a socket, and the caller a question to the launcher.
//! Diagnosis and finalize keep to trees. In a large job, links are set up through relays.

use crate::config::Config;
use crate::finalize::FinalizeMessage;
use crate::link::SetupMessage;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// The driver carries these in order. It may lose some: whoever needs an answer asks again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControlMessage {
    Setup(SetupMessage),
    Relayed { from: Rank, to: Rank, message: SetupMessage },
    Finalize(FinalizeMessage),
    Diagnosis(crate::diagnosis::Message),
    Dynamic(crate::dynamic::Message),
}

/// What the driver is to do about a process of another job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outward {
    /// It has this contact, and this rank in the engine.
    Meet {
        rank: Rank,
        contact: Vec<u8>,
    },
    /// From the first on, the driver watches the process, and tells of its absence.
    Message(ControlMessage),
    Forget,
}

/// What the driver has from a process of another job, or has found of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inward {
    Message(ControlMessage),
    Absent(crate::dynamic::Absence),
}

/// Set-up messages on their way to the driver.
#[derive(Default)]
pub(crate) struct Relay(VecDeque<(Rank, ControlMessage)>);

impl Relay {
    pub fn send(&mut self, config: &Config, to: Rank, message: SetupMessage, is_direct: bool) {
        let is_small = config.size <= config.relay_radix.saturating_pow(2);
        if is_direct || is_small || to.is_of_other_job() {
            self.0.push_back((to, ControlMessage::Setup(message)));
        } else {
            self.pass_on(config, config.rank, to, message);
        }
    }

    /// Each hop covers the first digit of the distance that is left. So a rank calls at most
    /// `relay_radix - 1` others for each digit of the job's size.
    pub fn pass_on(&mut self, config: &Config, from: Rank, to: Rank, message: SetupMessage) {
        let [me, size, radix] = [config.rank.0, config.size, config.relay_radix].map(u64::from);
        let distance = (u64::from(to.0) + size - me) % size;
        let unit = radix.pow(distance.max(1).ilog(radix));
        let hop = Rank(((me + distance / unit * unit) % size) as u32);
        self.0.push_back((hop, ControlMessage::Relayed { from, to, message }));
    }

    pub fn next_message(&mut self) -> Option<(Rank, ControlMessage)> {
        self.0.pop_front()
    }
}
