//! What each rank did, in a form that does not depend on timing, so that a replay can say where it
//! left its schedule. A step is a call that does not poll, or a send of the program's.

use crate::What;
use fabric_sim::{mix, mix_text};
use mpi_core::Event;

/// The steps kept of a whole job: as many again are kept from its start.
const KEPT: usize = 1024;
const LEAST_KEPT_OF_A_RANK: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub number: u64,
    /// A checksum of the text of all steps up to this one. Files hold it, so the text is fixed.
    pub sum: u32,
    pub text: String,
}

/// Keeps a rank's first steps, its last, and an even sample of those between.
pub(crate) struct Sampler {
    pub steps: Vec<Step>,
    room: usize,
    stride: u64,
    count: u64,
    sum: u64,
}

impl Sampler {
    pub fn new(ranks: usize) -> Self {
        let room = (KEPT / ranks).max(LEAST_KEPT_OF_A_RANK);
        Self { steps: Vec::new(), room, stride: 1, count: 0, sum: 0 }
    }

    pub fn add(&mut self, what: &What) {
        let text = match what {
            What::Call(name) if !polls(name) => name.to_string(),
            What::Event(Event::Sent { to, context, tag, len, .. }) if !context.is_collective() => {
                let plural = if *len == 1 { "" } else { "s" };
                format!("sent to rank {}: tag {tag}, {len} byte{plural}", to.0)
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
        self.sum = mix(mix_text(self.sum, &text), [self.count]);
        self.steps.push(Step { number: self.count, sum: self.sum as u32, text });
    }
}

/// How often a program makes such a call depends on timing.
pub(crate) fn polls(call: &str) -> bool {
    const POLLS: &[&str] = &[
        "MPI_Test",
        "MPI_Iprobe",
        "MPI_Improbe",
        "MPI_Request_get_status",
        "MPI_Win_test",
        "MPI_Parrived",
        "MPI_T_",
    ];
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
            let (number, new, was) = (old.number, &now[at].text, &old.text);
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
            Some(Step { number, text, .. }) => format!("step {number}, `{text}`"),
            None => "its start".to_owned(),
        };
        let (rank, (saved, now)) = ranks().find(|(_, (saved, now))| saved.last() != now.last())?;
        Some(format!("rank {rank} ends at {}, and ended at {}", end(now), end(saved)))
    })
}
