//! Races on windows, and buffers that a program touches while an operation owns them.
//!
//! Each rank has a `witness`, which hears its calls and finds what one rank can. It has `watch`
//! protect pages, to see the program's own loads and stores. From a job's first window on, each
//! rank also passes its acts to the `judge` in `keel sim`, which keeps the vector clocks.

mod act;
mod finding;
mod judge;
#[cfg_attr(not(target_arch = "x86_64"), path = "watch/absent.rs")]
mod watch;
mod witness;

pub(crate) use act::Act;
pub(crate) use finding::Located;
pub(crate) use judge::Judge;
pub(crate) use watch::opened;
pub(crate) use witness::Witness;
