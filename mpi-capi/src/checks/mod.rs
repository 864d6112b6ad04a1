//! The checks of `keel sim` that look at the program itself: its variables, heap blocks, threads and
//! handles. They give no rank a turn unless they end the job, so they leave a run as it was.
//!
//! Read `buffers.rs` first. In production each costs one branch at most.

mod allocator_hooks;
mod buffers;
mod concurrency;
mod heap;
pub mod leaks;
pub mod misuse;
mod one_sided;
mod passed;
mod stack;
mod statics;
mod threads;
mod types;
mod variables;
pub mod windows;

pub use buffers::{blocks, buffer, bytes, collective};
pub use heap::{note_allocated, note_freed};
pub use one_sided::access;

use crate::error::Scope;
use crate::state::{self, process};
use mpi_core::report::{Check, Report, Verdict};
use mpi_runtime::{Engine, Mutex};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static ARE_ON: AtomicBool = AtomicBool::new(false);

static DEFERRED: Mutex<Option<Report>> = Mutex::new(None);
/// The sites and the summary of each warning so far.
static WARNED: Mutex<BTreeSet<(Vec<u64>, String)>> = Mutex::new(BTreeSet::new());

thread_local! {
    static CALL: Cell<&'static str> = const { Cell::new("MPI") };
}

#[inline(always)]
pub fn are_on() -> bool {
    ARE_ON.load(Relaxed)
}

/// As the library is loaded, since a program may allocate before it calls `MPI_Init`.
pub fn on_load() {
    if mpi_sim::is_simulated() {
        heap::watch();
    }
}

/// Does before the process is forked what each schedule would otherwise repeat.
pub fn prepare() {
    if mpi_sim::is_simulated() {
        heap::watch_new_libraries();
        statics::remember();
        passed::prepare();
        threads::prepare();
    }
}

/// The process has joined its job.
pub fn begin() {
    let are_wanted = process().peek(|engine| engine.p2p.config().checks) == Some(true);
    ARE_ON.store(are_wanted && passed::is_prepared(), Relaxed);
    if !are_on() {
        heap::stop();
    }
}

/// The process is about to leave its job, in `call`.
pub fn end(call: &'static str) {
    if are_on() && !process().host().is_forked() {
        CALL.set(call);
        leaks::report();
    }
    ARE_ON.store(false, Relaxed);
    heap::stop();
}

/// At the start of each call that needs MPI to be running.
pub fn on_call(name: &'static str, scope: Scope) {
    CALL.set(name);
    threads::check(name, scope);
    windows::check_frames();
}

/// The name of the current call, if the checks are on.
pub fn current_call() -> Option<&'static str> {
    are_on().then(|| CALL.get())
}

/// The number of the current call's site, or 0.
fn site() -> u64 {
    process().peek(|engine| engine.p2p.call_site()).unwrap_or(0)
}

/// A line of evidence: `words`, and the source line of `site`.
fn at(words: impl Into<String>, site: u64) -> String {
    let (words, line) = (words.into(), process().peek(|engine| engine.p2p.locate(site)).flatten());
    line.map_or_else(|| words.clone(), |line| format!("{words}  {line}"))
}

/// `deed` follows the rank's name.
fn erroneous(deed: String) -> Report {
    Report::new(Verdict::Erroneous, format!("rank {} {deed}", process().rank()))
}

fn warning(deed: String) -> Report {
    Report::warning(format!("rank {} {deed}", process().rank()))
}

fn finding(check: Check, sites: &[u64], report: Report) -> Option<Report> {
    let finding = process().peek(|engine| engine.p2p.finding(check, sites, report))?;
    finding.filter(|_| !process().host().is_forked())
}

/// For a finding that does no harm yet. If ranks disagree because of it, their report says more.
fn flag_at_the_end(check: Check, sites: &[u64], report: impl FnOnce() -> Report) {
    if DEFERRED.held().is_none() {
        let finding = finding(check, sites, report());
        *DEFERRED.held() = finding;
    }
}

pub fn after_last_barrier() {
    tell_deferred();
    let unmatched = |engine: &mut Engine| {
        engine.p2p.config().checks.then(|| engine.p2p.unmatched_freed_receive())?
    };
    let report = process().peek(unmatched).flatten();
    let finding = report.and_then(|report| finding(Check::LeakedRequest, &[], report));
    finding.inspect(|finding| process().host().report(finding));
}

/// The job has come to its end, or this rank is about to end it.
pub fn tell_deferred() {
    DEFERRED.held().take().inspect(|finding| process().host().report(finding));
}

/// Returns only for a warning, or if a rule silences the finding.
fn flag(check: Check, sites: &[u64], report: Report) {
    if report.is_warning() && !WARNED.held().insert((sites.to_vec(), report.summary.clone())) {
        return;
    }
    let Some(finding) = finding(check, sites, report) else { return };
    process().host().report(&finding);
    if !finding.is_warning() {
        // The job ends as this call would begin, so it does no harm.
        drop(state::enter(CALL.get()));
    }
}
