//! Real jobs on an installed Keel, one module for each area. One binary, because linking is slow.

mod binaries;
mod build_systems;
mod c_interface;
mod cluster;
mod diagnosis;
mod doctor;
mod dynamic;
mod endings;
mod files;
mod lab;
mod launcher;
mod manual;
mod packages;
mod pmix;
mod ranks;
mod recording;
mod rerun;
mod simulator;
mod suspension;
