//! Vector clocks.

use fabric_trait::Rank;
use std::rc::Rc;

/// A point in one rank's life. Ticks start at 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub rank: Rank,
    pub tick: u64,
}

/// The last tick of each rank that is known to be past.
#[derive(Clone, Default)]
pub(super) struct Past(Vec<u64>);

/// A point, with all that happened before it.
#[derive(Clone)]
pub(super) struct Moment {
    pub stamp: Stamp,
    past: Rc<Past>,
}

/// One rank's clock. Its past is shared with its moments until it learns something.
pub(super) struct Clock(Moment);

impl Past {
    pub fn tick_of(&self, rank: Rank) -> u64 {
        self.0.get(rank.index()).copied().unwrap_or(0)
    }

    pub fn add(&mut self, Moment { stamp, past }: &Moment) {
        if self.tick_of(stamp.rank) < stamp.tick {
            self.merge(past);
            self.0.resize(self.0.len().max(stamp.rank.index() + 1), 0);
            self.0[stamp.rank.index()] = stamp.tick;
        }
    }

    fn merge(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }
}

impl Clock {
    pub fn new(rank: Rank) -> Self {
        Self(Moment { stamp: Stamp { rank, tick: 1 }, past: Rc::default() })
    }

    /// No other rank knows of it before the next [`Clock::moment`].
    pub fn now(&self) -> Stamp {
        self.0.stamp
    }

    /// Ends the present tick, for others to learn of.
    pub fn moment(&mut self) -> Moment {
        let moment = self.0.clone();
        self.0.stamp.tick += 1;
        moment
    }

    pub fn knows(&self, stamp: Stamp) -> bool {
        stamp.rank == self.0.stamp.rank || stamp.tick <= self.0.past.tick_of(stamp.rank)
    }

    pub fn learn(&mut self, moment: &Moment) {
        if !self.knows(moment.stamp) {
            Rc::make_mut(&mut self.0.past).add(moment);
        }
    }

    pub fn learn_all(&mut self, past: &Past) {
        Rc::make_mut(&mut self.0.past).merge(past);
    }
}
