//! The buffers that operations own, and which of them are watched.

use crate::races::finding::Deed;
use crate::races::watch::Watch;
use fabric_trait::Rank;
use mpi_core::diagnosis::Surroundings;
use mpi_core::{Buffer, RequestId, WindowId};
use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use smallvec::SmallVec;
use std::hash::Hasher;
use std::ops::Range;

/// The most buffers that are followed at once.
const MOST_USES: usize = 1024;
/// How many contiguous runs of buffers are followed: at first, and then for each further buffer.
const RUNS: (usize, usize) = (1 << 16, 64);
/// The longest origin buffer whose bytes are compared at its end.
const MOST_DIGESTED: usize = 1 << 16;
const MOST_COUNTED: usize = 4096;
/// No page fits in a shorter gap.
const BRIDGED_GAP: usize = 4096;

pub(super) type Runs = RangeSet<usize>;

pub(super) struct BufferUse {
    pub runs: Runs,
    /// From its first byte to its last.
    pub span: Range<usize>,
    pub writes: bool,
    pub name: &'static str,
    pub request: Option<RequestId>,
    /// The window and target of a one-sided call.
    pub epoch: Option<(WindowId, Rank)>,
    /// A call that completes it has begun.
    pub is_ending: bool,
    /// A message's has none until its call returns, since most are over by then.
    site: Option<u64>,
    /// Its runs with short gaps bridged, if it is watched.
    watched: SmallVec<[Range<usize>; 1]>,
    digest: Option<(Buffer, u64)>,
}

#[derive(Default)]
pub(super) struct BufferUses {
    pub all: Vec<BufferUse>,
    /// The requests of one-sided calls.
    pub accesses: FxHashSet<RequestId>,
    runs_spent: usize,
    /// How often each call has left a buffer under way.
    counts: FxHashMap<(&'static str, usize), u32>,
}

fn digest(buffer: &Buffer) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(&buffer.to_vec());
    hasher.finish()
}

impl BufferUse {
    pub fn new(runs: Runs, writes: bool, name: &'static str, request: Option<RequestId>) -> Self {
        let span =
            runs.first().zip(runs.last()).map_or(0..0, |(first, last)| first.start..last.end);
        let (epoch, site, watched, digest) = Default::default();
        Self { runs, span, writes, name, request, epoch, is_ending: false, site, watched, digest }
    }

    /// `source` is its buffer, if that must stay as it is.
    pub fn of_access(
        mut self,
        source: Option<&Buffer>,
        site: u64,
        epoch: (WindowId, Rank),
    ) -> Self {
        let source = source.filter(|buffer| buffer.len() <= MOST_DIGESTED);
        self.digest = source.map(|buffer| (buffer.clone(), digest(buffer)));
        (self.site, self.epoch) = (Some(site), Some(epoch));
        self.watch();
        self
    }

    fn watch(&mut self) {
        for run in self.runs.iter() {
            match self.watched.last_mut() {
                Some(last) if run.start - last.end < BRIDGED_GAP => last.end = run.end,
                _ => self.watched.push(run.clone()),
            }
        }
    }

    pub fn deed(&self, surroundings: &dyn Surroundings) -> Deed {
        Deed { name: self.name.into(), site: self.site.unwrap_or_else(|| surroundings.call_site()) }
    }

    /// Whether it has `least` bytes in a row of `run`.
    pub fn shares(&self, run: &Range<usize>, least: usize) -> bool {
        let shared = |own: &Range<usize>| own.end.min(run.end) - own.start.max(run.start);
        self.runs.overlapping(run).any(|own| shared(own) >= least)
    }

    pub fn has_changed(&self) -> bool {
        self.digest.as_ref().is_some_and(|(buffer, before)| digest(buffer) != *before)
    }
}

impl BufferUses {
    /// As many of a buffer's runs as can be afforded.
    pub fn runs_of(&mut self, buffer: &Buffer) -> Runs {
        self.runs_spent = self.runs_spent.saturating_sub(RUNS.1);
        let runs = buffer.runs(RUNS.0.saturating_sub(self.runs_spent).max(1));
        self.runs_spent += runs.len();
        runs.into_iter().filter(|(start, end)| start < end).map(|(start, end)| start..end).collect()
    }

    pub fn add(&mut self, used: BufferUse) {
        if self.all.len() < MOST_USES && !used.runs.is_empty() {
            self.all.push(used);
        }
    }

    pub fn return_part(&mut self, request: RequestId, part: &Buffer) {
        // With so many runs, the buffer may have any of those that are not listed.
        let runs = part.runs(RUNS.0);
        self.all.retain(|used| used.request != Some(request) || runs.len() < RUNS.0);
        for used in self.all.iter_mut().filter(|used| used.request == Some(request)) {
            runs.iter().filter(|run| run.0 < run.1).for_each(|run| used.runs.remove(run.0..run.1));
        }
    }

    /// A one-sided call keeps its buffers until its epoch says otherwise.
    pub fn abandon(&mut self, request: RequestId) {
        self.accesses.remove(&request);
        self.all.retain_mut(|used| {
            used.request.take_if(|own| *own == request).is_none() || used.epoch.is_some()
        });
    }

    /// A call returns, and leaves messages under way. A loop would take long if all were watched,
    /// so those of one call are the first two times, and then at each power of 32.
    pub fn settle(&mut self, mut watch: Option<&mut Watch>, surroundings: &dyn Surroundings) {
        let (mut site, mut is_watched) = (None, None);
        for used in self.all.iter_mut().rev().take_while(|used| used.site.is_none()) {
            used.site = Some(*site.get_or_insert_with(|| surroundings.call_site()));
            // What a buffered send lends is Keel's own copy.
            let is_copy = used.name.starts_with("MPI_Bsend") || used.name.starts_with("MPI_Ibsend");
            let Some(watch) = watch.as_mut().filter(|_| !is_copy) else { continue };
            let is_due = || {
                self.counts.len() < MOST_COUNTED && {
                    let key = (used.name, watch.caller().unwrap_or(used.span.start));
                    let count = self.counts.entry(key).or_default();
                    *count = count.saturating_add(1);
                    *count <= 2 || count.is_power_of_two() && count.ilog2().is_multiple_of(5)
                }
            };
            if *is_watched.get_or_insert_with(is_due) {
                used.watch();
            }
        }
    }

    /// The newest first, each with whether loads matter there.
    pub fn spans(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        let uses = self.all.iter().rev();
        uses.flat_map(|used| used.watched.iter().map(|span| (span.clone(), used.writes)))
    }
}
