//! A seeded model of NICs, cables and time, with faults. It uses `fabric-trait`, and
//! `fabric-shm` for the memory that ranks share, which is real.
//!
//! A rank's [`SimFabric`]s only fill and empty its [`Mailbox`], so the rank can live in another
//! process. Between the rank's turns the one [`Network`] takes the mailbox's [`Command`]s, moves
//! packets and leaves [`Notice`]s. Read `network/mod.rs` first, then `network/transmit.rs`.
//! A `Card` fills the mailbox in their place, for the real `fabric-verbs` on a [`Machine`].
//! Times are virtual nanoseconds since the start of the job.

mod agenda;
#[cfg(feature = "verbs")]
mod card;
mod exchange;
mod fabric;
mod hardware;
mod hash;
mod machine;
mod mailbox;
mod network;
mod packet;
mod planner;
mod renamed;
mod rig;

pub use agenda::Agenda;
#[cfg(feature = "verbs")]
pub use card::{Card, Modelled, Seat};
pub use exchange::{Command, Notice, Place};
pub use fabric::SimFabric;
pub use hardware::{Hardware, Placement, Timing, pick};
pub use hash::{Digest, mix, mix_text};
pub use machine::{LinkLayer, Machine};
pub use mailbox::Mailbox;
pub use network::{Memories, Network};
pub use planner::{Dice, Fired, Phase, Planner};
pub use renamed::{Numbering, Renamed};
pub use rig::Rig;
