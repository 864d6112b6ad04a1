//! The tests that run on the simulator, in one binary.

mod bounds;
mod breadth;
#[cfg(feature = "verbs")]
mod cards;
mod detector;
mod dynamic;
mod field;
mod files;
mod floods;
mod freed;
mod generated;
mod heap;
mod network;
mod one_host;
mod outcomes;
mod peers;
mod protocol;
mod rings;
mod rust_api;
mod segments;
mod striping;
