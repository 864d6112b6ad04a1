//! What the supervisor and the agents say to each other. Both are the same version of Keel.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::time::Duration;

use mpi_core::report::Report;
use mpi_runtime::Service;
use mpi_runtime::side_channel::Note;
use serde::{Deserialize, Serialize};

use super::binding::{BindTo, Binding, Seat};
use super::heartbeat::Ends;
use super::output::Readers;
use super::universe::Answer;

pub const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION"), " (protocol ", env!("FINGERPRINT"), ")");

/// How many bytes of output an agent may send that have not been printed. Past that its ranks
/// wait, while news of a death still gets through.
pub const OUTPUT_WINDOW: usize = 1 << 20;

/// Each side beats this often within [`Plan::silence`], and gives up after as many beats that the
/// other's host did not acknowledge.
pub const BEATS: u32 = 32;

/// How long ranks have to end after a signal that asks them to.
pub const GRACE: Duration = Duration::from_secs(10);

pub type Variables = BTreeMap<OsString, OsString>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The job's name, which is also that of its PMI key space.
    pub job: String,
    pub hosts: Vec<String>,
    /// The hosts whose agents are the supervisor's own children.
    pub direct: Vec<u32>,
    pub host_of_rank: Vec<u32>,
    pub programs: Vec<Program>,
    pub variables: Variables,
    pub binding: Binding,
    /// For each host, in place of the binding's own.
    pub host_bindings: Vec<Option<BindTo>>,
    /// For each rank, if there is a rank file.
    pub seats: Vec<Vec<Seat>>,
    pub readers: Readers,
    pub merges_streams: bool,
    pub preload: bool,
    /// Someone watches, so an unfinished line of the rank that reads may be a prompt.
    pub interactive: bool,
    pub silence: Duration,
    pub universe_size: u32,
    /// Where a job that was spawned finds its parent.
    pub parent_port: Option<String>,
    pub recording: Option<super::recording::Target>,
}

impl Plan {
    pub fn ranks_on(&self, host: u32) -> impl Iterator<Item = u32> {
        (0..).zip(&self.host_of_rank).filter(move |&(_, &on)| on == host).map(|(rank, _)| rank)
    }

    pub fn host_name(&self, rank: u32) -> &str {
        &self.hosts[self.host_of_rank[rank as usize] as usize]
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub ranks: Range<u32>,
    pub command: Vec<OsString>,
    pub folder: OsString,
    /// The folders that are looked in for the program before those of `PATH`.
    pub search_first: Vec<OsString>,
    pub variables: Variables,
}

/// From the supervisor. Under srun, every agent hears every directive.
#[derive(Serialize, Deserialize)]
pub enum Directive {
    Start(Box<Plan>),
    /// All ranks are in the barrier, and this is what they have put since the last one.
    Release(Vec<(String, String)>),
    /// For the plan's readers. Nothing means the end.
    Input(Vec<u8>),
    Printed {
        host: u32,
        bytes: usize,
    },
    /// The oldest [`Event::Recorded`] of this host has been written.
    Recorded {
        host: u32,
    },
    Signal(i32),
    /// Stop the ranks, and expect no beats until the next directive.
    Suspend,
    Status {
        host: u32,
    },
    /// Say so if this rank no longer listens.
    LookFor {
        rank: u32,
    },
    Beat,
    /// To a [`News::Called`].
    Answer {
        host: u32,
        call: u32,
        answer: Answer,
    },
    /// Every rank has exited. Send the rest of the output, clean up and exit.
    Finish,
    /// Kill the ranks first.
    Kill,
}

/// From an agent.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// Stays first and as it is, so that any two versions can tell that they differ.
    Hello {
        version: String,
    },
    Failed(Report),
    Rank(u32, News),
    Output(Output),
    /// A rank has taken all the input so far, which is this many bytes.
    InputTaken(usize),
    Status(Vec<String>),
    Beat,
    /// The agent was started through this TCP connection.
    CameBy(Ends),
    /// Lines for the recording.
    Recorded(String),
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Started {
        pid: i32,
        cpus: Option<Vec<usize>>,
    },
    Initializing,
    InBarrier {
        puts: Vec<(String, String)>,
        on_keel: bool,
    },
    Finalized,
    Reported(Report),
    /// It asks for a service. Its agent numbers the calls.
    Called {
        call: u32,
        service: Service,
    },
    /// Through the side channel.
    Noted(Note),
    /// Another rank, which this one watches, seems no longer to listen.
    FoundGone {
        rank: u32,
    },
    /// Its own host finds that it does not.
    Deaf,
    Aborted {
        code: i32,
    },
    Stopped {
        signal: i32,
    },
    /// It was killed just as the kernel there killed for lack of memory. `Ended` follows.
    OomKill,
    Ended(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Status(u8),
    Signal(i32),
}

impl Exit {
    /// As a shell gives it.
    pub fn status(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub rank: u32,
    pub stream: Stream,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}
