//! A living rank on real fabrics: start-up, threads, awkward hosts, floods and its control channel.

mod allocation;
mod containers;
mod control;
mod descriptors;
mod floods;
mod limits;
mod sanitizers;
mod settings;
mod startup;
mod threads;

/// The fabrics that need no card.
const FABRICS: [&str; 2] = ["shm", "tcp"];
