//! The types of a recording's file. Their names, and the order of [`Choices`], never change.
//!
//! The file is lines of JSON: a [`Heading`], and then a [`Line`] each. It is only appended to.

use crate::schedule::stored::Label;
use base64::prelude::{BASE64_STANDARD, Engine};
use fabric_trait::FabricKind;
use mpi_core::report::{Report, Verdict};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

pub(super) const FORMAT: &str = "keel-recording";
pub(super) const VERSION: u32 = 1;

/// The first line.
#[derive(Serialize, Deserialize)]
pub struct Heading {
    format: String,
    version: u32,
    pub(super) keel: String,
    /// Tells the file from that of another job, under the same name.
    job: String,
    pub(super) command: Vec<String>,
    pub(super) folder: PathBuf,
    /// The host of each rank.
    pub(super) placement: Vec<u32>,
}

impl Heading {
    /// The line, with its end.
    pub fn line(job: &str, command: Vec<String>, folder: String, placement: &[u32]) -> String {
        let (format, keel) = (FORMAT.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        let (job, folder, placement) = (job.to_owned(), folder.into(), placement.to_vec());
        to_line(&Self { format, version: VERSION, keel, job, command, folder, placement })
    }

    /// Whether a file that starts so is empty, or holds a recording.
    pub fn may_start(start: &[u8]) -> bool {
        let own = format!("{{\"format\":\"{FORMAT}\"");
        start.iter().zip(own.as_bytes()).all(|(one, other)| one == other)
    }

    /// Whether `line` begins the recording of `job`.
    pub fn is_of(line: &str, job: &str) -> bool {
        serde_json::from_str::<Self>(line).is_ok_and(|heading| heading.job == job)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) enum Line {
    Part(Part),
    /// All parts of this host's ranks have been written.
    Closed(u32),
    End(End),
}

/// What a rank has recorded since its last part. One may be in the file twice.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    pub rank: u32,
    pub number: u64,
    /// [`Choices`], by postcard and then base64.
    pub choices: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
}

/// In the words that [`mpi_core::Decoder`] reads.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Choices {
    /// Each as its bytes, lowest first, and how many more times it comes.
    pub words: Vec<([u8; 8], u32)>,
    /// The word after them so far, or 0. The next part has it again.
    pub unfinished: u64,
    /// How many of the rank's tests have failed, in all.
    pub misses: u64,
}

impl Choices {
    pub fn pack(&self) -> String {
        BASE64_STANDARD.encode(postcard::to_stdvec(self).expect("it is plain data"))
    }

    pub fn unpack(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        let (choices, rest) = postcard::take_from_bytes(&bytes).ok()?;
        rest.is_empty().then_some(choices)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) enum Note {
    Started(Conditions),
    LinkLost {
        peer: u32,
        fabric: FabricKind,
        epoch: u16,
        cause: Breakage,
        unanswered: Option<Label>,
    },
    Recovered {
        peer: u32,
        micros: u64,
    },
    Abandoned {
        peer: u32,
    },
    Returned {
        peer: u32,
    },
    SmallMtu {
        peer: u32,
        passes: u32,
    },
    /// The rank went on, and recorded no more.
    Cut,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Breakage {
    Silence,
    ReceiverNotReady,
    Overrun,
    LostCompletion,
    Other,
}

/// What decides how a rank buffers its sends and runs its collectives.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Conditions {
    pub frame_sizes: Vec<(FabricKind, usize)>,
    pub oversubscribed: bool,
    pub eager_limit: usize,
    pub copy_threshold: usize,
    pub split_threshold: usize,
    pub unexpected_budget: usize,
    pub envelope_budget: usize,
    pub send_budget: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct End {
    pub verdict: Verdict,
    pub summary: String,
    pub status: u8,
}

/// The line that says how the job ended.
pub fn last_line(report: &Report, status: u8) -> String {
    to_line(&Line::End(End { verdict: report.verdict, summary: report.summary.clone(), status }))
}

pub(super) fn to_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data") + "\n"
}
