//! What a rank's calls, polls and looks at the time cost, and when they end its turn.

use super::turn::Pause;
use crate::{Pacing, Schedule};
use fabric_trait::Rank;

const CALL_COST: u64 = 50;
/// A rank that never waits still lets others run.
const MOST_CALLS_IN_A_TURN: u32 = 256;
/// On a machine, a rank that has run so far ahead stops to hear what has happened meanwhile.
const LONGEST_TURN: u64 = 20_000;
/// Absences above this are rationed, or a long program would be little else.
const LONG_ABSENCE: u64 = 1_000_000;
const LONG_ABSENCES: u32 = 8;
/// The cost of a poll, or of a look at the time, grows up to this while nothing changes.
const DEAREST_POLL: u64 = 1_000_000;
/// A rank that polls for long takes turns this far apart, and in so many makes all of the polls
/// that its schedule allows it.
const SLOWEST_POLLING: u64 = 250_000_000;
const TURNS_OF_POLLING: u64 = 1000;
/// Until faults have had this long to heal, each poll ends a turn: a program may sleep between two.
const SPARING_POLLS: u64 = 60_000_000_000;
/// The engine itself looks at the time fewer times in a row than this.
const FREE_READINGS: u64 = 16;
const MOST_OVERSLEPT: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Clock {
    rank: Rank,
    pacing: Pacing,
    call_cost: u64,
    pub now: u64,
    /// Time that the program has spent watching the clock, and that the engine has yet to see.
    watched: u64,
    /// How much of it has been taken since the last call.
    taken: u64,
    readings: u64,
    calls: u64,
    calls_this_turn: u32,
    turn_began: u64,
    is_on_a_machine: bool,
    long_absences: u32,
    /// Polls in vain since the program last got further, and since the rank last had news.
    pub futile_polls: u64,
    quiet_polls: u64,
    progress_at: u64,
    pub turns_without_progress: u64,
    news_at: u64,
    polls_this_turn: u64,
    most_polls_in_a_turn: u64,
}

impl Clock {
    pub fn new(rank: Rank, schedule: &Schedule) -> Self {
        let pacing = schedule.pacing;
        let most_polls_in_a_turn = schedule.polls / TURNS_OF_POLLING;
        let call_cost = pacing
            .call_cost(rank, schedule.machine.as_ref().map_or(CALL_COST, |it| it.call_ns.into()));
        let is_on_a_machine = schedule.machine.is_some();
        Self { rank, pacing, call_cost, is_on_a_machine, most_polls_in_a_turn, ..Self::default() }
    }

    pub fn begin_turn(&mut self, now: u64, has_news: bool) {
        self.now = self.now.max(now) + self.call_cost;
        (self.calls_this_turn, self.readings, self.turn_began) = (0, 0, self.now);
        self.turns_without_progress += 1;
        if has_news {
            (self.quiet_polls, self.news_at) = (0, self.now);
        }
    }

    /// A loop that only watches the clock sees it run ever faster.
    pub fn read(&mut self) -> u64 {
        self.readings += 1;
        match self.readings.checked_sub(FREE_READINGS) {
            Some(readings) => self.watched += (100 << (readings / 2).min(20)).min(DEAREST_POLL),
            None => self.now += 1,
        }
        self.now + self.watched
    }

    pub fn spend(&mut self, time: u64) -> u64 {
        self.now += time;
        self.now + self.watched
    }

    /// The readings so far were the engine's.
    pub fn forgive_readings(&mut self) {
        self.readings = 0;
    }

    pub fn note_progress(&mut self) {
        (self.futile_polls, self.quiet_polls, self.progress_at) = (0, 0, self.now);
        self.turns_without_progress = 0;
    }

    pub fn time_without_progress(&self) -> u64 {
        self.now - self.progress_at
    }

    pub fn enter_call(&mut self) -> Option<Pause> {
        self.now += self.call_cost;
        (self.readings, self.taken) = (0, 0);
        self.calls_this_turn += 1;
        let mut absence = None;
        if self.futile_polls == 0 {
            self.calls += 1;
            absence = self.pacing.absence(self.rank, self.calls);
        }
        if absence.is_some_and(|time| time > LONG_ABSENCE) {
            self.long_absences = self.long_absences.saturating_add(1);
            absence = absence.filter(|_| self.long_absences <= LONG_ABSENCES).or(Some(0));
        }
        let must_yield = self.watched > 0
            || self.calls_this_turn >= MOST_CALLS_IN_A_TURN
            || self.is_on_a_machine && self.now > self.turn_began + LONGEST_TURN;
        let absence = absence.or(must_yield.then_some(0))?;
        Some(Pause::Computes { until: self.now + absence + std::mem::take(&mut self.watched) })
    }

    /// When a sleep until `deadline` ends. A rank that keeps waking at once for nothing, as one
    /// does that waits for room in a ring, oversleeps, which saves thousands of turns.
    pub fn wake_time(&self, deadline: u64) -> u64 {
        let slack = self.quiet_time().saturating_mul(2).min(MOST_OVERSLEPT);
        if deadline <= self.now + DEAREST_POLL { deadline + slack } else { deadline }
    }

    /// Whether others should run meanwhile. They do so ever more seldom.
    pub fn has_watched_long(&self) -> bool {
        self.watched > DEAREST_POLL + self.taken / 8
    }

    pub fn take_watched(&mut self) -> u64 {
        self.taken += self.watched;
        std::mem::take(&mut self.watched)
    }

    pub fn has_watched(&self) -> bool {
        self.watched > 0
    }

    /// The longer nothing has happened, the more polls share a turn, and the later is the next.
    pub fn poll_in_vain(&mut self) -> Option<Pause> {
        self.futile_polls += 1;
        self.quiet_polls += 1;
        self.polls_this_turn += 1;
        self.calls_this_turn = 0;
        let least = (500 << (2 * self.quiet_polls).min(20)).min(DEAREST_POLL);
        let until = self.now + (self.quiet_time() / 8).clamp(least, SLOWEST_POLLING);
        if self.time_without_progress() > SPARING_POLLS
            && self.polls_this_turn < (self.quiet_polls / 8).min(self.most_polls_in_a_turn)
        {
            return None;
        }
        self.polls_this_turn = 0;
        Some(Pause::Listens { until })
    }

    /// Whether nothing has happened since the poll before the last.
    pub fn polls_quietly(&self) -> bool {
        self.quiet_polls > 1
    }

    pub fn end_turn_at_each_poll(&mut self) {
        self.most_polls_in_a_turn = 0;
    }

    pub fn stirred_at(&self) -> u64 {
        self.news_at.max(self.progress_at)
    }

    fn quiet_time(&self) -> u64 {
        self.now - self.stirred_at()
    }
}
