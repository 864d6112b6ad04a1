//! What hang reports need to know of this process: its host, its threads and its source lines.

use crate::idle_threads::IdleThreads;
use crate::procfs;
use crate::stacks::{self, CallSites, Depth};
use fabric_trait::own_threads;
use mpi_core::diagnosis::{OtherThreads, Surroundings};
use mpi_core::report::Stack;
use std::cell::RefCell;

/// The [`Surroundings`] of a real process. Noting a call site only walks the stack; debug
/// information is not read until a report needs it.
pub struct ThisProcess {
    host: String,
    thread_multiple: bool,
    sites: RefCell<CallSites>,
    idle: RefCell<IdleThreads>,
}

impl ThisProcess {
    pub fn new(host: String, thread_multiple: bool) -> Self {
        stacks::find_interpreter();
        Self { host, thread_multiple, sites: RefCell::default(), idle: RefCell::default() }
    }

    pub fn frames(&self, call_site: u64, depth: Depth) -> Stack {
        self.sites.borrow_mut().stack(call_site, depth)
    }
}

impl Surroundings for ThisProcess {
    fn host(&self) -> String {
        self.host.clone()
    }

    fn process(&self) -> Option<u32> {
        Some(std::process::id())
    }

    fn call_site(&self) -> u64 {
        self.sites.borrow_mut().note()
    }

    fn site_of(&self, frames: &[usize], script: &str) -> u64 {
        self.sites.borrow_mut().note_earlier(frames, script)
    }

    fn locate(&self, call_site: u64) -> Option<String> {
        stacks::place(&self.frames(call_site, Depth::Lines))
    }

    fn threads(&self) -> Option<u32> {
        if self.thread_multiple { program_threads() } else { Some(1) }
    }

    fn this_thread(&self) -> Option<i32> {
        own_threads::this_thread()
    }

    fn other_threads(&self, waiting: &[(i32, u64)]) -> OtherThreads {
        self.idle.borrow_mut().look(waiting)
    }

    fn allow_threads(&mut self) {
        self.thread_multiple = true;
    }
}

/// The kernel's count holds at one instant, whereas a listing may miss threads that come and go.
pub(crate) fn program_threads() -> Option<u32> {
    own_threads::others(|| Some(procfs::living_threads(&procfs::stat("self").ok()?)))
}

/// Finds out once what each copy of this process would, as it became a rank.
pub fn prepare_to_fork() {
    stacks::find_interpreter();
    crate::sync::has_heavy_barrier();
    // The first use of a predefined type lays them all out.
    std::hint::black_box(mpi_core::Datatype::from(mpi_core::Basic::Byte).lower_bound());
    fabric_trait::bytes::tune(&fabric_trait::tuning::Tuning::detect());
}

/// The name that this process was started by, without its folder.
pub fn program() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
