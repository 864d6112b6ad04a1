//! A trace as calls, messages and marks, each with a time and a column.
//!
//! Virtual time runs from nanoseconds to minutes within one run, so the page goes by columns: each
//! moment takes the first that comes after its causes.

use crate::{Entry, Trace, What};
use fabric_sim::Fired;
use fabric_trait::Rank;
use mpi_core::Event;
use mpi_core::diagnosis::message_words;
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

/// The columns that a call takes at least, so that its name can be read.
const CALL_COLUMNS: u32 = 3;

#[derive(Clone, Copy, Default)]
pub(super) struct Point {
    pub time: u64,
    pub column: u32,
}

/// It is drawn up to the rank's next call.
pub(super) struct Call<'a> {
    pub rank: Rank,
    pub name: &'a str,
    /// How often it was made in a row with nothing passing to or from other ranks.
    pub times: u64,
    pub start: Point,
    /// `None` if the rank still waits in it.
    pub end: Option<Point>,
}

pub(super) struct Message {
    pub from: Rank,
    pub to: Rank,
    pub words: String,
    pub collective: bool,
    pub sent: Point,
    /// When it came, if that was before its receive.
    pub early: Option<Point>,
    pub received: Option<Point>,
    pub by_wildcard: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum MarkKind {
    Fault,
    Down,
    Up,
}

pub(super) struct Mark {
    pub rank: Rank,
    pub kind: MarkKind,
    pub words: String,
    pub at: Point,
}

#[derive(Default)]
pub(super) struct History<'a> {
    pub calls: Vec<Call<'a>>,
    pub messages: Vec<Message>,
    pub marks: Vec<Mark>,
    /// After everything else.
    pub end: Point,
    lanes: Vec<Lane>,
    /// Messages not yet received, by sender, receiver and number.
    under_way: FxHashMap<(Rank, Rank, u32), usize>,
    broken_links: FxHashSet<(Rank, Rank)>,
}

#[derive(Clone, Default)]
struct Lane {
    last: Point,
    call: Option<usize>,
    last_received: Option<usize>,
    has_finished: bool,
}

impl<'a> History<'a> {
    /// Leaves out the first `skipped` entries.
    pub fn of(trace: &'a Trace, skipped: usize) -> Self {
        let lanes = vec![Lane::default(); trace.placement.len()];
        let mut history =
            Self { lanes, end: Point { time: trace.end, column: 0 }, ..Self::default() };
        let mut faults = trace.fired.iter().peekable();
        for &Entry { at, rank, ref what } in &trace.entries[skipped..] {
            while let Some(fired) = faults.next_if(|fired| fired.at < at) {
                history.fault(fired);
            }
            match what {
                What::Call(name) => history.call(rank, at, name),
                What::Event(event) => history.event(rank, at, *event),
                What::Waits => {}
                What::Finalized => history.finish(rank, at),
            }
        }
        faults.for_each(|fired| history.fault(fired));
        let waiting = trace.snapshots.iter().filter(|snapshot| !snapshot.waits.is_empty());
        let waiting: FxHashSet<_> = waiting.map(|snapshot| snapshot.rank).collect();
        for (rank, at) in (0..).map(Rank).zip(0..history.lanes.len()) {
            let end = history.end_call(rank, history.end.time);
            history.end.column = history.end.column.max(end.column + 1);
            if let Some(call) = history.lanes[at].call.filter(|_| waiting.contains(&rank)) {
                history.calls[call].end = None;
            }
        }
        history
    }

    /// The rank's next point, which comes after the column `cause` too.
    fn advance(&mut self, rank: Rank, time: u64, cause: u32) -> Point {
        let last = &mut self.lanes[rank.index()].last;
        *last = Point { time, column: last.column.max(cause) + 1 };
        *last
    }

    /// The same for one end of a message. One to the rank itself takes no room, so that a loop of
    /// them folds into one call.
    fn message_end(&mut self, rank: Rank, peer: Rank, time: u64, cause: u32) -> Point {
        if peer == rank {
            return Point { time, column: self.last_column(rank).max(cause) + 1 };
        }
        self.advance(rank, time, cause)
    }

    pub fn last_column(&self, rank: Rank) -> u32 {
        self.lanes[rank.index()].last.column
    }

    fn end_call(&mut self, rank: Rank, time: u64) -> Point {
        let Lane { call, last, .. } = self.lanes[rank.index()];
        let Some(call) = call else { return Point { time, ..last } };
        let end = self.advance(rank, time, self.calls[call].start.column + CALL_COLUMNS - 1);
        self.calls[call].end = Some(end);
        end
    }

    fn call(&mut self, rank: Rank, time: u64, name: &'a str) {
        let lane = &self.lanes[rank.index()];
        if let Some(call) = lane.call.map(|call| &mut self.calls[call])
            && (call.name, call.start.column) == (name, lane.last.column)
        {
            call.times += 1;
            return;
        }
        let start = self.end_call(rank, time);
        let lane = &mut self.lanes[rank.index()];
        (lane.last, lane.call) = (start, Some(self.calls.len()));
        self.calls.push(Call { rank, name, times: 1, start, end: None });
    }

    fn finish(&mut self, rank: Rank, time: u64) {
        self.end_call(rank, time);
        let lane = &mut self.lanes[rank.index()];
        (lane.call, lane.has_finished) = (None, true);
    }

    pub fn has_finished(&self, rank: Rank) -> bool {
        self.lanes[rank.index()].has_finished
    }

    fn fault(&mut self, &Fired { fault, at, .. }: &Fired) {
        self.mark(fault.from, at, MarkKind::Fault, fault.to_string());
    }

    fn mark(&mut self, rank: Rank, time: u64, kind: MarkKind, words: String) {
        let at = self.advance(rank, time, 0);
        self.end.time = self.end.time.max(time);
        self.marks.push(Mark { rank, kind, words, at });
    }

    fn event(&mut self, rank: Rank, time: u64, event: Event) {
        match event {
            Event::Sent { to, message, context, tag, len } => {
                self.under_way.insert((rank, to, message), self.messages.len());
                let sent = self.message_end(rank, to, time, 0);
                self.messages.push(Message {
                    from: rank,
                    to,
                    words: message_words(context, tag, len),
                    collective: context.is_collective(),
                    sent,
                    early: None,
                    received: None,
                    by_wildcard: false,
                });
            }
            Event::Unexpected { from, message, .. } => {
                // Arriving is not the program's doing, so it moves the lane on by no column.
                if let Some(&at) = self.under_way.get(&(from, rank, message)) {
                    let message = &mut self.messages[at];
                    message.early = Some(Point { time, column: message.sent.column + 1 });
                }
            }
            Event::Matched { from, message, .. } => {
                let at = self.under_way.remove(&(from, rank, message));
                self.lanes[rank.index()].last_received = at;
                if let Some(at) = at {
                    let received =
                        self.message_end(rank, from, time, self.messages[at].sent.column);
                    self.messages[at].received = Some(received);
                }
            }
            Event::WildcardMatched { .. } => {
                if let Some(at) = self.lanes[rank.index()].last_received {
                    self.messages[at].by_wildcard = true;
                }
            }
            Event::WildcardProbed { .. } => {}
            Event::LinkUp { peer, .. } => {
                if self.broken_links.remove(&(rank, peer)) {
                    self.mark(rank, time, MarkKind::Up, event.to_string());
                }
            }
            Event::LinkDown { peer, .. } => {
                self.broken_links.insert((rank, peer));
                self.mark(rank, time, MarkKind::Down, event.to_string());
            }
            Event::Port { up, .. } => {
                let kind = if up { MarkKind::Up } else { MarkKind::Down };
                self.mark(rank, time, kind, event.to_string());
            }
        }
    }
}

impl Point {
    pub fn when(self) -> String {
        format!("at {:?}", Duration::from_nanos(self.time))
    }
}

impl Call<'_> {
    pub fn title(&self) -> String {
        if self.times > 1 {
            format!("{} ×{}", self.name, self.times)
        } else {
            self.name.to_owned()
        }
    }
}

impl Message {
    pub fn title(&self) -> String {
        format!("rank {} to rank {}: {}", self.from, self.to, self.words)
    }

    /// What became of it.
    pub fn fate(&self) -> String {
        let receive = if self.by_wildcard { " by MPI_ANY_SOURCE" } else { "" };
        let end = match (self.early.map(Point::when), self.received.map(Point::when)) {
            (None, None) => "not arrived".to_owned(),
            (Some(early), None) => format!("arrived {early}, and not received"),
            (None, Some(received)) => format!("received{receive} {received}"),
            (Some(early), Some(received)) => {
                format!("arrived {early}, received{receive} {received}")
            }
        };
        format!("sent {}, {end}", self.sent.when())
    }
}
