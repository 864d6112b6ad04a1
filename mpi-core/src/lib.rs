//! Keel's engine: links, credits, recovery, matching, datatypes, collectives and diagnosis.
//!
//! It has no I/O, clock, thread or entropy, and uses only `fabric-trait`, so the code that ships
//! is the code that is simulated. Read `engine.rs` first, then `p2p/` and `link/`.

pub mod diagnosis;
pub mod matching;
pub mod report;

mod choice;
mod collective;
mod communicator;
mod config;
mod control;
mod counters;
mod datatype;
mod dynamic;
mod engine;
mod error;
mod event;
mod finalize;
mod group;
mod jobs;
mod journal;
mod link;
mod op;
mod p2p;
mod peers;
mod planted;
mod recorder;
mod rma;
mod surroundings;
mod time;
mod topology;

pub use choice::{Answer, Choice, NOBODY, Schedule};
pub use collective::{
    Collective, CollectiveKind, Collectives, Known, Pending, Root, Start, UserWork,
};
pub use collective::{Next, Round, Script};
pub use communicator::{Communicator, Context, PersistentTag};
pub use config::{Config, RingUse};
pub use control::{ControlMessage, Inward, Outward};
pub use counters::Counters;
pub use datatype::{
    Basic, Buffer, BufferRef, Darray, Datatype, Distribution, NESTING_LIMIT, Order, Recipe,
    Subarray, can_allocate, quotient,
};

pub use datatype::{Field, Representation, Strided, Survey};
pub use dynamic::{Absence, Dynamic, Introduction, Port, Silence};

pub use engine::{Engine, Output};
pub use error::{Error, ErrorClass, Result};
pub use event::{Cause, Event};
pub use finalize::{EXIT, FinalizeMessage};
pub use group::{Comparison, Group};
pub use jobs::{Job, Jobs, Name};
pub use journal::{Incident, Path};
pub use link::Striped;
pub use matching::{Envelope, Pattern};
pub use op::{Op, Operation, UserFunction, in_default_float_mode};
pub use p2p::{Message, P2p, Received, RequestId, SendMode, SpinBudget, Status, Wait};
pub use p2p::{PartitionedId, Testimony, Traffic};
pub use peers::Peers;
#[doc(hidden)]
pub use planted::Bug;
pub use recorder::{Decoder, Mishap, Recorded, Recorder, Tape};
pub use rma::{Access, Control, Exposed, Lock, Rma, Target, WindowId};
pub use time::Instant;
pub use topology::{Cartesian, DistributedGraph, Edge, Graph, Topology, fill_dimensions};
