//! The contract between Keel's engine and its fabrics. It uses no other Keel crate.
//!
//! Read `contract.rs` first: [`Fabric`] stands at the level of a reliable-connected queue pair.

pub mod bytes;
pub mod conformance;
mod contract;
pub mod descriptor;
pub mod fault;
pub mod hint;
pub mod own_threads;
mod peer_map;
mod rank;
pub mod tuning;
pub mod valgrind;
mod work;

pub use contract::*;
pub use peer_map::PeerMap;
pub use rank::Rank;
pub use work::*;
