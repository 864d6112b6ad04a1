//! Calls as the program wrote them, in rows where like ranks share a line.

use super::{Action, Activity, CollectiveCall, Lingering, Need, Operation, Snapshot, Written};
use crate::datatype::{Basic, Datatype};
use crate::report::{self, Inert, count};
use fabric_trait::Rank;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::fmt;

/// The most rows in one table.
const ROWS: usize = 16;
/// The most operations spelt out for one wait.
const OPERATIONS: usize = 3;
/// It takes this many ranks to make a pattern such as `source=rank+1`.
const PATTERN: usize = 4;

/// Part of a call's text.
enum Piece {
    Text(String),
    /// A peer or tag, with its distance from the caller's own rank.
    Number {
        value: i64,
        offset: i64,
    },
}

/// One rank's line, before it is grouped.
pub(super) struct Row<'a> {
    snapshot: &'a Snapshot,
    text: Text,
    site: Option<String>,
}

impl<'a> Row<'a> {
    pub fn plain(snapshot: &'a Snapshot, text: impl Into<String>) -> Self {
        Self { snapshot, text: Text(vec![Piece::Text(text.into())]), site: None }
    }

    /// A row for each of the rank's waits, or one that says why it has none.
    pub fn of_rank(snapshot: &'a Snapshot) -> Vec<Self> {
        match (snapshot.waits.is_empty(), snapshot.activity) {
            (true, Activity::Finalizing) => vec![Self::plain(snapshot, snapshot.last_call())],
            (true, _) => {
                vec![Self::plain(snapshot, "not waiting: it computes, or its MPI calls return")]
            }
            _ => snapshot.waits.iter().map(|wait| Self::of_wait(snapshot, wait)).collect(),
        }
    }

    pub fn written(snapshot: &'a Snapshot, written: &'a Written) -> Self {
        Self::plain(snapshot, &written.words).at(written.site.clone())
    }

    pub fn at(mut self, site: Option<String>) -> Self {
        self.site = site;
        self
    }

    fn of_wait(snapshot: &'a Snapshot, wait: &'a Lingering) -> Self {
        Self { snapshot, text: Text::of_wait(wait), site: wait.site.clone() }
    }
}

/// A call's text, with its numbers kept apart.
struct Text(Vec<Piece>);

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Text(Vec::new());
        text.named(self);
        f.write_str(&text.spell(|_, value, _| value.to_string()))
    }
}

impl fmt::Display for Lingering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Text::of_wait(self).spell(|_, value, _| value.to_string()))?;
        self.site.iter().try_for_each(|site| write!(f, "  {site}"))
    }
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)?;
        self.site.iter().try_for_each(|site| write!(f, "  {site}"))
    }
}

impl Text {
    fn of_wait(wait: &Lingering) -> Self {
        let mut text = Self(vec![Piece::Text(wait.call.clone())]);
        text.operations(wait);
        if wait.polls {
            text.text(", in a loop");
        }
        text
    }

    fn operations(&mut self, wait: &Lingering) {
        match &wait.operations.items[..] {
            [] => {}
            [only] if is_whole_call(&wait.call, &only.action) => self.arguments(only),
            operations => {
                for (at, operation) in operations.iter().take(OPERATIONS).enumerate() {
                    let joint = if wait.any { " or " } else { " and " };
                    self.text(if at == 0 { " for " } else { joint });
                    self.named(operation);
                }
                let shown = operations.len().min(OPERATIONS) as u64;
                if wait.operations.total > shown {
                    self.text(format!(" and {} more", wait.operations.total - shown));
                }
            }
        }
    }

    fn text(&mut self, text: impl Into<String>) {
        self.0.push(Piece::Text(text.into()));
    }

    fn named(&mut self, operation: &Operation) {
        self.text(match &operation.action {
            Action::Send { .. } => "send",
            Action::Receive { .. } => "receive",
            Action::Collective(collective) => &collective.call,
            Action::FileSystem(file) => return self.text(format!("the file system, on {file}")),
            Action::Lock(words)
            | Action::Other(words)
            | Action::Local(words)
            | Action::Partitioned(words) => {
                return self.text(words);
            }
        });
        self.arguments(operation);
    }

    fn arguments(&mut self, Operation { action, scope, needs }: &Operation) {
        let (own, size) = (i64::from(scope.rank), i64::from(scope.size.max(1)));
        let peer = |peer: u32| {
            let value = i64::from(peer);
            Piece::Number { value, offset: (value - own + size / 2).rem_euclid(size) - size / 2 }
        };
        let tag = |tag: i32| Piece::Number { value: tag.into(), offset: i64::from(tag) - own };
        let text = |text: &str| Piece::Text(text.to_owned());
        // Rows and cycles name ranks of the world.
        let in_world = match (scope.world_rank, &needs[..]) {
            (Some(own), &[Need::Rank(peer)]) if own.is_of_other_job() || peer.is_of_other_job() => {
                [" [rank ", &peer.to_string(), "]"].map(text)
            }
            (Some(Rank(own)), &[Need::Rank(Rank(peer))]) => {
                let (value, offset) = (peer.into(), i64::from(peer) - i64::from(own));
                [text(" [world "), Piece::Number { value, offset }, text("]")]
            }
            _ => [""; 3].map(text),
        };
        let (end, other, tag, size) = match *action {
            Action::Send { dest, tag: value, bytes, .. } => {
                ("(dest=", peer(dest), tag(value), format!(", {}", count(bytes, "byte")))
            }
            Action::Receive { source, tag: value } => {
                let source = source.map_or_else(|| text("MPI_ANY_SOURCE"), peer);
                ("(source=", source, value.map_or_else(|| text("MPI_ANY_TAG"), tag), String::new())
            }
            Action::Collective(ref collective) => return self.text(collective.arguments()),
            Action::FileSystem(_) => return,
            Action::Lock(_) | Action::Other(_) | Action::Local(_) | Action::Partitioned(_) => {
                return;
            }
        };
        self.0.extend([text(end), other].into_iter().chain(in_world).chain([text(", tag="), tag]));
        self.text(format!("{size}, {})", scope.name));
    }

    /// The text with each number, or its offset, put in by `number`, which is also told its place.
    fn spell(&self, mut number: impl FnMut(usize, i64, i64) -> String) -> String {
        let spell = |(at, piece): (usize, &Piece)| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Number { value, offset } => number(at, *value, *offset),
        };
        self.0.iter().enumerate().map(spell).collect()
    }
}

/// Whether the call's name says what its one operation is.
fn is_whole_call(call: &str, action: &Action) -> bool {
    let call = call.to_ascii_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| call.contains(word));
    match action {
        _ if has_any(&["wait", "test", "request", "sendrecv"]) => false,
        Action::Collective(_) => true,
        Action::FileSystem(_) => false,
        Action::Send { .. } | Action::Receive { .. } => has_any(&["send", "recv", "probe"]),
        Action::Lock(_) | Action::Other(_) | Action::Local(_) | Action::Partitioned(_) => false,
    }
}

impl CollectiveCall {
    pub(super) fn arguments(&self) -> String {
        let data = |bytes: u64| {
            let typed = self.types.and_then(|types| basic_with_signature(types, bytes as usize));
            typed.unwrap_or_else(|| count(bytes, "byte"))
        };
        let bytes = self.bytes.filter(|&bytes| bytes > 0).map(data);
        let root = self.root.map(|root| format!("root={root}"));
        let in_place = self.is_in_place.then(|| "MPI_IN_PLACE".to_owned());
        let parts =
            [in_place, bytes, self.operation.clone(), root, Some(self.communicator.clone())];
        format!("({})", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// "4 MPI_INT", if `bytes` of one predefined type have this signature.
pub(super) fn basic_with_signature(signature: u32, bytes: usize) -> Option<String> {
    let fits = |basic: &&Basic| Datatype::basic(**basic).signature(bytes) | 1 == signature | 1;
    let basic = Basic::ALL.iter().find(fits)?;
    Some(format!("{} {}", bytes.checked_div(basic.size())?, basic.name()))
}

/// Lays rows out in columns. Those of the ranks in `first` lead, and so are kept if there are too
/// many.
pub(super) fn table(rows: &[Row], first: &[Rank]) -> Vec<String> {
    let mut groups: Vec<(String, Option<&str>, Vec<&Snapshot>)> = Vec::new();
    let mut places = FxHashMap::default();
    for (row, text) in rows.iter().zip(spell_alike(rows)) {
        let place = *places.entry((text.clone(), &row.site)).or_insert(groups.len());
        if place == groups.len() {
            groups.push((text, row.site.as_deref(), Vec::new()));
        }
        groups[place].2.push(row.snapshot);
    }
    let first: FxHashSet<_> = first.iter().collect();
    groups.sort_by_cached_key(|group| !group.2.iter().any(|one| first.contains(&one.rank)));
    let left_out = groups.drain(ROWS.min(groups.len())..).flat_map(|group| group.2);
    let left_out: Vec<_> = left_out.map(|one| one.rank).collect();
    let who: Vec<_> = groups.iter().map(|group| whereabouts(&group.2)).collect();
    let who_width = who.iter().map(|who| who.chars().count()).max().unwrap_or(0).min(40);
    let sited = groups.iter().filter(|group| group.1.is_some());
    let width = |call: &str| Inert(call).to_string().chars().count();
    let call_width = sited.map(|group| width(&group.0)).max().unwrap_or(0).min(72);
    let mut lines: Vec<_> = (who.iter().zip(&groups))
        .map(|(who, (call, site, _))| match site {
            Some(site) => {
                let gap = " ".repeat(call_width.saturating_sub(width(call)));
                format!("{who:who_width$}  {call}{gap}  {site}")
            }
            None => format!("{who:who_width$}  {call}"),
        })
        .collect();
    if !left_out.is_empty() {
        lines.push(format!("not shown: {}", report::ranks(left_out)));
    }
    lines
}

/// Writes each number plainly or as an offset, whichever more ranks at the same call share. So a
/// ring takes one line, and the one rank that breaks the pattern keeps its own.
fn spell_alike(rows: &[Row]) -> Vec<String> {
    let mut shapes = FxHashMap::default();
    let mut values = FxHashMap::<_, usize>::default();
    let mut offsets = FxHashMap::<_, usize>::default();
    let tally = |row: &Row| {
        let next = shapes.len();
        let key = (row.text.spell(|_, _, _| String::new()), row.site.clone());
        let shape = *shapes.entry(key).or_insert(next);
        for (at, piece) in row.text.0.iter().enumerate() {
            if let Piece::Number { value, offset } = *piece {
                *values.entry((shape, at, value)).or_default() += 1;
                *offsets.entry((shape, at, offset)).or_default() += 1;
            }
        }
        shape
    };
    let shapes: Vec<usize> = rows.iter().map(tally).collect();
    let spell = |(row, shape): (&Row, usize)| {
        row.text.spell(|at, value, offset| {
            let sharing = offsets[&(shape, at, offset)];
            match offset {
                _ if sharing < PATTERN || sharing <= values[&(shape, at, value)] => {
                    value.to_string()
                }
                0 => "rank".to_owned(),
                _ => format!("rank{offset:+}"),
            }
        })
    };
    rows.iter().zip(shapes).map(spell).collect()
}

/// "rank 0 on node0", or "ranks 0-63 on 4 hosts".
pub(super) fn whereabouts(snapshots: &[&Snapshot]) -> String {
    let ranks = report::ranks(snapshots.iter().map(|snapshot| snapshot.rank));
    let mut hosts: BTreeSet<_> = snapshots.iter().map(|snapshot| &*snapshot.host).collect();
    hosts.remove("");
    match hosts.len() {
        0 => ranks,
        1 | 2 => format!("{ranks} on {}", report::list(hosts)),
        many => format!("{ranks} on {many} hosts"),
    }
}
