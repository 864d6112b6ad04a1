//! Keel's engine.

pub mod diagnosis;
pub mod report;

mod buffer;
mod communicator;
mod datatype;
mod error;
mod group;

pub use buffer::Buffer;
pub use communicator::{Communicator, Context};
pub use datatype::{Basic, Datatype};
pub use error::{Error, ErrorClass, Result};
pub use group::{Comparison, Group};
