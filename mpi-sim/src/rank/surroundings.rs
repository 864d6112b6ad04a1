//! What a simulated rank's reports know of its process, and which checks its rules silence.

use super::turn::Setup;
use super::{Executor, SimRank};
use crate::{Record, ignore};
use mpi_core::diagnosis::Surroundings;
use mpi_core::report::{Check, Stack};
use mpi_runtime::ThisProcess;
use mpi_runtime::stacks::Depth;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::Arc;

/// Walking the stack at each call would take most of a search's time, so that is done only where
/// lines are recorded or a rule names a place.
pub(super) struct SimSurroundings {
    process: ThisProcess,
    has_sites: bool,
    setup: Arc<Setup>,
    silenced: RefCell<FxHashMap<(Check, u64), bool>>,
    executor: Arc<dyn Executor>,
}

impl SimSurroundings {
    pub fn new(SimRank { setup, rank, .. }: &SimRank, executor: Arc<dyn Executor>) -> Self {
        let has_places = setup.schedule.ignored.iter().any(|rule| rule.depth().is_some());
        Self {
            process: ThisProcess::new(setup.host_name(*rank), false),
            has_sites: setup.record != Record::Verdict || has_places,
            setup: setup.clone(),
            silenced: RefCell::default(),
            executor,
        }
    }

    fn has_lines(&self) -> bool {
        self.setup.record != Record::Verdict
    }
}

impl Surroundings for SimSurroundings {
    fn host(&self) -> String {
        self.process.host()
    }

    fn call_site(&self) -> u64 {
        if self.has_sites { self.process.call_site() } else { 0 }
    }

    fn site_of(&self, frames: &[usize], script: &str) -> u64 {
        if self.has_sites { self.process.site_of(frames, script) } else { 0 }
    }

    fn locate(&self, call_site: u64) -> Option<String> {
        self.has_lines().then(|| self.process.locate(call_site))?
    }

    fn stack(&self, call_site: u64) -> Stack {
        if self.has_lines() { self.process.frames(call_site, Depth::Lines) } else { Stack::new() }
    }

    fn ignores(&self, check: Check, call_site: u64) -> bool {
        let (rules, stack) =
            (&self.setup.schedule.ignored, |it| self.process.frames(call_site, it));
        let work_out = || ignore::silences(rules, check, stack);
        !rules.is_empty()
            && *self.silenced.borrow_mut().entry((check, call_site)).or_insert_with(work_out)
    }

    fn threads(&self) -> Option<u32> {
        self.executor.threads()
    }

    fn allow_threads(&mut self) {
        self.executor.allow_threads();
    }
}
