//! The choices that MPI leaves open: forcing them, and rolling for them.

use super::answers::Answers;
use fabric_sim::{mix, pick};
use fabric_trait::Rank;
use mpi_core::report::count;
use mpi_core::{Answer, Choice, Event, NOBODY};
use rand::Rng;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// MPI demands that a loop of tests succeed in the end.
const MOST_WITHHELD_IN_A_ROW: u32 = 3;
/// The dice disturb no more of a rank's writes, which keeps a schedule short.
const MOST_ODD_WRITES: u32 = 16;

/// One choice of one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Forced {
    pub rank: Rank,
    pub choice: Decision,
}

/// Each `number` counts, from 0, the rank's choices of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Decision {
    /// A receive or probe for any source takes only this one, a rank of its communicator.
    Source { number: u32, source: u32 },
    /// A standard send waits for its receive.
    Unbuffered { to: Rank, message: u32 },
    /// A call such as `MPI_Waitany` returns this request, if it is complete.
    Any { number: u32, index: u32 },
    /// A test or probe that could succeed does not.
    Withheld { number: u32 },
    /// A collective waits for every rank to enter it. This holds for all ranks.
    Synchronised { context: u64, number: u32 },
    /// A write to a file fails, as on a full disk.
    FailedWrite { number: u32 },
    /// It writes only half of its bytes.
    ShortWrite { number: u32 },
    /// It takes this long.
    SlowWrite { number: u32, micros: u32 },
    /// A receive for any source takes nothing until it is cancelled.
    Cancelled { number: u32 },
    /// So many tests and probes fail, and the next waits until it succeeds. Only those that
    /// succeed are numbered.
    Tested { number: u32, misses: u64 },
    /// The same, but the next is left open.
    Missed { number: u32, misses: u64 },
    /// A call for any or some requests waits for this place in its array, and returns it.
    Returned { number: u32, index: u32 },
    /// Standard sends of this many bytes or more wait for their receives.
    EagerBound { to: Rank, bytes: u32 },
}

impl Decision {
    /// Splits it into what was asked, with the answer left blank, and the answer.
    fn split(self) -> (Self, u32) {
        match self {
            Self::Source { number, source } => (Self::Source { number, source: 0 }, source),
            Self::Any { number, index } => (Self::Any { number, index: 0 }, index),
            Self::Cancelled { number } => (Self::Source { number, source: 0 }, NOBODY),
            Self::Unbuffered { .. }
            | Self::Withheld { .. }
            | Self::Tested { .. }
            | Self::Missed { .. }
            | Self::Returned { .. }
            | Self::EagerBound { .. } => (self, 0),
            Self::Synchronised { .. } => (self, 1),
            Self::FailedWrite { .. } => (self, 0),
            Self::ShortWrite { number } => (Self::FailedWrite { number }, 1),
            Self::SlowWrite { number, micros } => (Self::FailedWrite { number }, micros.max(2)),
        }
    }

    /// What a wildcard that is held to `source` does.
    pub(crate) fn wildcard(number: u32, source: u32) -> Self {
        if source == NOBODY { Self::Cancelled { number } } else { Self::Source { number, source } }
    }

    pub(crate) fn is_test(self) -> bool {
        matches!(self, Self::Tested { .. } | Self::Missed { .. })
    }

    pub(crate) fn is_for_all(self) -> bool {
        matches!(self, Self::Synchronised { .. })
    }

    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Source { .. } => "wildcard source",
            Self::Unbuffered { .. } => "send not buffered",
            Self::Any { .. } => "request out of order",
            Self::Withheld { .. } => "test withheld",
            Self::Synchronised { .. } => "collective synchronised",
            Self::FailedWrite { .. } => "failed write",
            Self::ShortWrite { .. } => "short write",
            Self::SlowWrite { .. } => "slow write",
            Self::Cancelled { .. } => "wildcard cancelled",
            Self::Tested { .. } | Self::Missed { .. } => "test answered",
            Self::Returned { .. } => "request returned",
            Self::EagerBound { .. } => "long sends not buffered",
        }
    }
}

impl fmt::Display for Forced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.rank;
        match self.choice {
            Decision::Source { number, source } => {
                write!(f, "rank {rank}'s MPI_ANY_SOURCE receive {number} takes source {source}")
            }
            Decision::Unbuffered { to, message } => {
                write!(f, "rank {rank}'s message {message} to rank {to} is not buffered")
            }
            Decision::Any { number, index } => {
                write!(f, "rank {rank}'s wait {number} for any request returns index {index}")
            }
            Decision::Withheld { number } => {
                write!(f, "rank {rank}'s test {number} of those that could succeed does not")
            }
            Decision::Synchronised { context, number } => {
                write!(f, "collective {number} of context {context} waits for all of its ranks")
            }
            Decision::FailedWrite { number } => {
                write!(f, "rank {rank}'s write {number} to a file fails")
            }
            Decision::ShortWrite { number } => {
                write!(f, "rank {rank}'s write {number} to a file is short")
            }
            Decision::SlowWrite { number, micros } => {
                write!(f, "rank {rank}'s write {number} to a file takes {micros} µs")
            }
            Decision::Cancelled { number } => {
                write!(f, "rank {rank}'s MPI_ANY_SOURCE receive {number} is cancelled in time")
            }
            Decision::Tested { number, misses } => {
                let misses = count(misses, "time");
                write!(f, "rank {rank}'s test {number} succeeds, after failing {misses}")
            }
            Decision::Missed { number, misses } => {
                write!(f, "rank {rank}'s test {number} fails {}", count(misses, "time"))
            }
            Decision::Returned { number, index } => {
                write!(f, "rank {rank}'s wait {number} for any or some returns index {index}")
            }
            Decision::EagerBound { to, bytes } => {
                write!(f, "rank {rank}'s sends to rank {to} are not buffered from {bytes} bytes")
            }
        }
    }
}

/// How often, in percent, each kind of choice goes the unusual way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steering {
    pub key: u32,
    /// A wildcard, or a wait for any request, takes one at random of those that are ready.
    pub reordered: u8,
    pub unbuffered: u8,
    pub withheld: u8,
    pub synchronised: u8,
    /// A write to a file is slow or short, which no program should notice.
    pub odd_writes: u8,
    /// It fails. No seed asks for this by itself, since a program need not survive it.
    pub failed_writes: u8,
}

impl Steering {
    pub(super) fn draw(rng: &mut impl Rng) -> Self {
        Self {
            key: rng.random(),
            reordered: pick(rng, &[0, 50, 100, 100]),
            unbuffered: pick(rng, &[0, 0, 0, 10, 50, 100]),
            withheld: pick(rng, &[0, 0, 10, 50]),
            synchronised: pick(rng, &[0, 0, 30, 100]),
            ..Self::default()
        }
    }
}

/// Answers one rank's choices.
#[derive(Default)]
pub(crate) struct Chooser {
    rank: Rank,
    forced: FxHashMap<Decision, u32>,
    steering: Steering,
    anys: u32,
    admissions: u32,
    withheld_in_a_row: u32,
    writes: u32,
    odd_writes: u32,
    /// What was rolled and went the unusual way, since this was last emptied.
    pub rolled: Vec<Decision>,
    /// Receives that were narrowed to a source by force, and have not matched.
    narrowed: BTreeMap<u32, u32>,
    answers: Answers,
}

impl Chooser {
    pub fn new<'a>(
        rank: Rank,
        forced: impl IntoIterator<Item = &'a Forced>,
        steering: Option<Steering>,
    ) -> Self {
        let own = forced.into_iter().filter(|it| it.rank == rank || it.choice.is_for_all());
        let mut answers = Answers::default();
        let forced =
            own.filter(|it| !answers.force(it.choice)).map(|it| it.choice.split()).collect();
        Self { rank, forced, answers, steering: steering.unwrap_or_default(), ..Self::default() }
    }

    /// What the rank waits for only because it is forced to, which may never come.
    pub fn holds(&self) -> Vec<Decision> {
        let narrowed = self.narrowed.iter().map(|(&it, &source)| Decision::wildcard(it, source));
        self.answers.held.into_iter().chain(narrowed).collect()
    }

    /// The same for the present test, or wait for any or some.
    pub fn held(&self) -> Option<Decision> {
        self.answers.held
    }

    /// Whether the last test was forced to fail.
    pub fn is_missing(&self) -> bool {
        self.answers.is_missing
    }

    /// Counts an answer, and returns what would force it.
    pub fn note(&mut self, answer: Answer) -> Decision {
        if let Answer::Cancelled { number } = answer {
            self.narrowed.remove(&number);
        }
        self.answers.note(answer)
    }

    /// A random number, in `percent` of places.
    fn roll(&self, percent: u8, place: [u64; 3]) -> Option<usize> {
        let roll = mix(self.steering.key.into(), place);
        (roll % 100 < percent.into()).then_some((roll >> 32) as usize)
    }

    /// One of `ready` that is not the first.
    fn reorder(&self, ready: &[u32], place: [u64; 3]) -> Option<u32> {
        let at = self.roll(self.steering.reordered, place)?.checked_rem(ready.len())?;
        (at > 0).then(|| ready[at])
    }

    /// What is asked, and what the dice answer.
    fn consider(&mut self, choice: Choice<'_>) -> Option<(Decision, Option<Decision>)> {
        let (rank, steering) = (self.rank.0 as u64, self.steering);
        let next = |counter: &mut u32| std::mem::replace(counter, counter.wrapping_add(1));
        Some(match choice {
            Choice::Awaited | Choice::Test | Choice::Returned { .. } => return None,
            Choice::Source { number, waiting } => {
                let source = self.reorder(waiting, [0, rank, number.into()]);
                let with = |source| Decision::Source { number, source };
                (with(0), source.map(with))
            }
            Choice::Any { complete } => {
                let number = next(&mut self.anys);
                let index = self.reorder(complete, [1, rank, number.into()]);
                let with = |index| Decision::Any { number, index };
                (with(0), index.map(with))
            }
            Choice::Buffer { to, message, .. } => {
                let asked = Decision::Unbuffered { to, message };
                let place = [2, rank << 32 | to.0 as u64, message.into()];
                (asked, self.roll(steering.unbuffered, place).and(Some(asked)))
            }
            Choice::Admit => {
                let number = next(&mut self.admissions);
                let roll = self.roll(steering.withheld, [3, rank, number.into()]);
                let withholds = roll.is_some() && self.withheld_in_a_row < MOST_WITHHELD_IN_A_ROW;
                self.withheld_in_a_row = if withholds { self.withheld_in_a_row + 1 } else { 0 };
                let asked = Decision::Withheld { number };
                (asked, withholds.then_some(asked))
            }
            Choice::Synchronise { context, number } => {
                let asked = Decision::Synchronised { context, number };
                let roll = self.roll(steering.synchronised, [4, context, number.into()]);
                (asked, roll.and(Some(asked)))
            }
            Choice::Write => {
                let number = next(&mut self.writes);
                let asked = Decision::FailedWrite { number };
                let odd = |roll: usize| match roll % 2 {
                    0 => Decision::ShortWrite { number },
                    _ => Decision::SlowWrite { number, micros: 10 << (roll / 2 % 19) },
                };
                let failed =
                    self.roll(steering.failed_writes, [5, rank, number.into()]).and(Some(asked));
                let rolled =
                    failed.or(self.roll(steering.odd_writes, [6, rank, number.into()]).map(odd));
                let rolled = rolled.filter(|_| self.odd_writes < MOST_ODD_WRITES);
                self.odd_writes += u32::from(rolled.is_some());
                (asked, rolled)
            }
        })
    }

    /// What became of the last write, given the answer to it.
    pub fn last_write(&self, answer: u32) -> Decision {
        let number = self.writes.wrapping_sub(1);
        match answer {
            0 => Decision::FailedWrite { number },
            1 => Decision::ShortWrite { number },
            micros => Decision::SlowWrite { number, micros },
        }
    }
}

impl mpi_core::Schedule for Chooser {
    fn choose(&mut self, choice: Choice<'_>) -> Option<u32> {
        match choice {
            Choice::Test => return self.answers.test().map(u32::from),
            Choice::Returned { from } => return self.answers.returned(from),
            Choice::Buffer { to, len, .. } if self.answers.is_unbuffered(to, len) => {
                return Some(0);
            }
            _ => {}
        }
        let (asked, rolled) = self.consider(choice)?;
        let Some(&answer) = self.forced.get(&asked) else {
            self.rolled.extend(rolled);
            return rolled.map(|decision| decision.split().1);
        };
        if let Decision::Source { number, .. } = asked {
            self.narrowed.insert(number, answer);
        }
        Some(answer)
    }

    fn observe(&mut self, event: &Event) {
        if let Event::WildcardMatched { number, .. } | Event::WildcardProbed { number, .. } = event
        {
            self.narrowed.remove(number);
        }
    }
}
