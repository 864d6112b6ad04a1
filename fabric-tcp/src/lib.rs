//! Keel's fabric for hosts without RDMA, and the way round a dead RDMA path. It uses only
//! `fabric-trait`.
//!
//! Read `fabric.rs` first. A link is one connection, made in `meeting.rs`, on which `link.rs`
//! imitates a queue pair.

mod addresses;
mod buffer;
mod fabric;
mod link;
mod meeting;
mod outbox;
mod pace;
mod regions;
mod watch;
mod wire;

#[cfg(test)]
mod tests;

pub use addresses::local_addresses;
pub use fabric::{Settings, Tcp};
