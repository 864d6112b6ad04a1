//! Happens-before among all ranks, in `keel sim`'s own process.
//!
//! Ranks run one at a time, so their acts arrive in an order that agrees with cause and effect. A
//! rank's threads share one clock. Every doubt adds an order, and so can only hide a race.

mod accesses;
mod clock;
mod history;
mod locks;
mod window;

use super::act::{Act, WindowKey};
use super::finding::Finding;
use accesses::Race;
use clock::{Clock, Moment};
use fabric_trait::Rank;
use history::{End, History};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use window::Window;

/// No job has so many, and it still sorts last.
const LAST_RANK: Rank = Rank(1 << 30);

/// What a get or an atomic reads in a passive epoch, where it may be a flag or a lock.
struct Fetch {
    owner: Rank,
    runs: Vec<Range<u64>>,
}

/// What the completion of a request ends, and lets the program see.
type Request = (End, Option<Rc<Fetch>>);

#[derive(Default)]
pub(crate) struct Judge {
    clocks: Vec<Clock>,
    histories: Vec<History>,
    windows: FxHashMap<WindowKey, Window>,
    /// By sender, receiver and number, each with whether its send waits for the receive.
    messages: FxHashMap<(Rank, Rank, u32), (Moment, bool)>,
    requests: FxHashMap<(Rank, u32), Request>,
    /// Each rank with the others whose memory it can load and store.
    reaches: BTreeSet<(Rank, Rank)>,
    accesses: u64,
    suspects: Vec<Race>,
    /// The pairs of call sites whose race has been found.
    told: FxHashSet<[(Rank, u64); 2]>,
    findings: Vec<Finding>,
}

impl Judge {
    /// Takes the acts of one turn, in a job that has `ranks` so far.
    pub fn hear(&mut self, rank: Rank, acts: Vec<Act>, ranks: usize) -> Vec<Finding> {
        self.clocks.extend((self.clocks.len()..ranks).map(|rank| Clock::new(Rank(rank as u32))));
        self.histories.resize_with(ranks, History::default);
        acts.into_iter().for_each(|act| self.on_act(rank, act));
        std::mem::take(&mut self.findings)
    }

    fn on_act(&mut self, rank: Rank, act: Act) {
        let clock = &mut self.clocks[rank.index()];
        match act {
            Act::Sent { to, message, is_synchronous } => {
                self.messages.insert((rank, to, message), (clock.moment(), is_synchronous));
            }
            Act::Probed { from, message } => {
                self.messages.get(&(from, rank, message)).inspect(|(sent, _)| clock.learn(sent));
            }
            Act::Matched { from, message } => {
                let sent = self.messages.remove(&(from, rank, message));
                sent.iter().for_each(|(sent, _)| clock.learn(sent));
                // Of one that was sent before the first window, the mode is not known.
                if sent.is_none_or(|(_, is_synchronous)| is_synchronous) {
                    let matched = clock.moment();
                    self.clocks[from.index()].learn(&matched);
                }
            }
            Act::Opens { window, base, unit } => {
                self.windows.entry(window).or_default().join(rank, base, unit);
            }
            Act::Reaches(owner) => _ = self.reaches.insert((rank, owner)),
            Act::Issues(issue) => self.on_issue(rank, *issue),
            Act::Completes { request } => {
                let Some((end, fetch)) = self.requests.remove(&(rank, request)) else { return };
                end.set(Some(clock.now()));
                fetch.inspect(|fetch| self.on_fetched(rank, fetch));
            }
            Act::Begins { window, call, deed } => {
                let Some(window) = self.windows.get_mut(&window) else { return };
                window.begin(call, deed, clock, &mut self.findings);
            }
            Act::Returns { window: key, call, deed } => {
                let Some(window) = self.windows.get_mut(&key) else { return };
                let fetches = window.end((call, deed), clock, &mut self.findings);
                if window.is_freed() {
                    self.windows.remove(&key);
                }
                fetches.iter().for_each(|fetch| self.on_fetched(rank, fetch));
            }
            Act::Touches(touch) => self.on_touch(rank, *touch),
            Act::RanUnwatched => {
                let others = self.reaches.range((rank, Rank(0))..=(rank, LAST_RANK));
                for owner in others.map(|(_, owner)| *owner).chain([rank]) {
                    self.histories[owner.index()].glimpse(clock);
                    self.suspects.retain(|race| !race.may_be_polled(rank, owner));
                }
            }
            Act::Finalizes => self.convict_suspects(rank),
        }
    }
}
