//! Tests on real verbs, in a lab of two emulated hosts with Soft-RoCE. Read `boot.rs` first.

mod boot;
mod cache;
mod card;
mod field;
mod job;
mod network;
mod recording;
pub mod replay;
mod rings_and_stripes;
mod settings;
