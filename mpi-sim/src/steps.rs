//! What each rank did, in a form that does not depend on timing, so that a replay can say where it
//! left its schedule. A step is a call that does not poll, or a send of the program's.

use crate::What;
use fabric_sim::Digest;
use mpi_core::Event;
use serde::{Deserialize, Serialize};

/// The steps kept of a whole job: as many again are kept from its start.
const KEPT: usize = 1024;
const LEAST_KEPT_OF_A_RANK: usize = 4;

/// Written as its number, a checksum of all steps up to it, and its words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Step {
    number: u64,
    sum: u32,
    words: String,
}

impl From<Step> for String {
    fn from(Step { number, sum, words }: Step) -> Self {
        format!("{number} {sum:08x} {words}")
    }
}

impl TryFrom<String> for Step {
    type Error = String;

    fn try_from(line: String) -> Result<Self, String> {
        let parse = || {
            let (number, rest) = line.trim().split_once(' ')?;
            let (sum, words) = rest.split_once(' ')?;
            let (number, sum) = (number.parse().ok()?, u32::from_str_radix(sum, 16).ok()?);
            Some(Self { number, sum, words: words.to_owned() })
        };
        parse().ok_or_else(|| format!("{line:?} is not a step's number, checksum and words"))
    }
}

/// Keeps a rank's first steps, its last, and an even sample of those between.
pub(crate) struct Sampler {
    steps: Vec<Step>,
    room: usize,
    stride: u64,
    count: u64,
    sum: Digest,
}

impl Sampler {
    pub fn new(ranks: usize) -> Self {
        let room = (KEPT / ranks).max(LEAST_KEPT_OF_A_RANK);
        Self { steps: Vec::new(), room, stride: 1, count: 0, sum: Digest::default() }
    }

    pub fn add(&mut self, what: &What) {
        let words = match what {
            What::Call(name) if !polls(name) => name.to_string(),
            What::Event(event @ Event::Sent { context, .. }) if !context.is_collective() => {
                event.to_string()
            }
            _ => return,
        };
        self.stride <<= (self.steps.len() > 2 * self.room) as u32;
        let (first, stride) = (self.room as u64, self.stride);
        let is_kept = |step: &Step| step.number <= first || step.number.is_multiple_of(stride);
        if self.steps.len() > 2 * self.room {
            self.steps.retain(is_kept);
        }
        self.steps.pop_if(|last| !is_kept(last));
        self.count += 1;
        self.sum.add_text(&words);
        self.sum.add([self.count]);
        self.steps.push(Step { number: self.count, sum: self.sum.0 as u32, words });
    }

    pub fn finish(self) -> Vec<Step> {
        self.steps
    }
}

/// How often a program makes such a call depends on timing.
pub(crate) fn polls(call: &str) -> bool {
    const POLLS: &[&str] =
        &["MPI_Test", "MPI_Iprobe", "MPI_Improbe", "MPI_Request_get_status", "MPI_Win_test"];
    POLLS.iter().any(|start| call.starts_with(start)) || call == "MPI_Waitsome"
}

/// Says where a rank first does something else. Ranks that only do more or less come last, since
/// that is mostly the effect of another's change.
pub(crate) fn first_difference(saved: &[Vec<Step>], now: &[Vec<Step>]) -> Option<String> {
    let ranks = || saved.iter().zip(now).enumerate();
    let changed = ranks().filter_map(|(rank, (saved, now))| {
        let mut agreed = 0;
        for old in saved {
            let Ok(at) = now.binary_search_by_key(&old.number, |it| it.number) else { continue };
            let (number, new, was) = (old.number, &now[at].words, &old.words);
            if now[at].sum == old.sum {
                agreed = number;
            } else if number == agreed + 1 {
                let place = format!("rank {rank}'s step {number} is `{new}`, and was `{was}`");
                return Some((number, place));
            } else {
                let steps = format!("steps {} to {number}", agreed + 1);
                return Some((number, format!("rank {rank} differs in {steps}, before `{was}`")));
            }
        }
        None
    });
    changed.min().map(|(_, place)| place).or_else(|| {
        let end = |steps: &[Step]| match steps.last() {
            Some(Step { number, words, .. }) => format!("step {number}, `{words}`"),
            None => "its start".to_owned(),
        };
        let (rank, (saved, now)) = ranks().find(|(_, (saved, now))| saved.last() != now.last())?;
        Some(format!("rank {rank} ends at {}, and ended at {}", end(now), end(saved)))
    })
}
