//! The safe Rust API of Keel, an MPI library that never hangs in silence.
//!
//! A rank is a function of a [`Communicator`]. [`run`] runs it in a real job, under `mpiexec`, and
//! a [`Simulation`] runs the same function under many schedules and faults, in a test.
//!
//! ```
//! use keel::{Communicator, Op, Simulation};
//!
//! fn ring(world: &Communicator) -> keel::Result<()> {
//!     let (me, size) = (world.rank(), world.size());
//!     let (left, right) = ((me + size - 1) % size, (me + 1) % size);
//!     let (mine, mut theirs) = ([me; 4], [0; 4]);
//!     world.scope(|scope| {
//!         world.start_receive(scope, &mut theirs, left, 0)?;
//!         world.start_send(scope, &mine, right, 0)?;
//!         Ok(())
//!     })?;
//!     world.all_reduce_in_place(&mut theirs, &Op::SUM)?;
//!     assert_eq!(theirs, [(0..size).sum::<u32>(); 4]);
//!     Ok(())
//! }
//!
//! keel::run(ring)?;
//! Simulation::new(4).seeds(0..20).search(ring)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Structs travel by a derive, and any associative function can reduce them:
//!
//! ```
//! use keel::{Element, Op, Simulation};
//!
//! #[derive(Clone, Copy, Element)]
//! struct Best {
//!     cost: f64,
//!     rank: u32,
//! }
//!
//! Simulation::new(5).seeds(0..20).search(|world| {
//!     let Some(half) = world.split(Some(world.rank() % 2), 0)? else { return Ok(()) };
//!     let mut best = [Best { cost: 10.0 - f64::from(world.rank()), rank: world.rank() }];
//!     let cheaper = Op::new(|a: Best, b: Best| if b.cost < a.cost { b } else { a });
//!     half.all_reduce_in_place(&mut best, &cheaper)?;
//!     assert_eq!(best[0].rank, 4 - world.rank() % 2);
//!     Ok(())
//! })?;
//! # Ok::<(), keel::Failure>(())
//! ```
//!
//! It uses `mpi-runtime` and `mpi-sim`. Read `job.rs` first, for why it is sound.

mod collective;
mod communicator;
mod element;
mod error;
mod file;
mod job;
mod messages;
mod op;
mod persistent;
mod request;
mod scope;
mod section;
mod simulation;
mod status;
mod threads;
mod topology;
mod window;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;

pub use communicator::Communicator;
pub use element::{Element, Integer, Number, Shape};
pub use error::{Error, Result};
pub use file::{File, Open, View};
pub use job::{run, run_threaded};
pub use keel_derive::Element;
pub use messages::{ANY, MAX_TAG};
pub use mpi_core::Counters;
pub use mpi_core::report::Verdict;
pub use op::Op;
pub use persistent::Persistent;
pub use request::Request;
pub use scope::Scope;
pub use section::Section;
pub use simulation::{Failure, Simulation, Summary, subject};
pub use status::Status;
pub use window::{Epoch, Window};
