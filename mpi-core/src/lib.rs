//! Keel's engine.

pub mod diagnosis;
pub mod report;

mod buffer;
mod communicator;
mod datatype;
mod error;
mod group;
#[allow(dead_code)]
mod op;

pub use buffer::Buffer;
pub use communicator::{Communicator, Context};
pub use datatype::{Basic, Darray, Datatype, Distribution, NESTING_LIMIT, Order, Recipe, Subarray};
pub use error::{Error, ErrorClass, Result};
pub use group::{Comparison, Group};
pub use op::{Op, Operation, UserFunction};
