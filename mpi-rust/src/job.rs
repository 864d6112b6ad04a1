//! One rank's life, from start-up to finalize, and the rules that keep its buffers valid.
//!
//! The engine keeps raw pointers to buffers until their requests complete. Four rules make that
//! sound, and each `unsafe` block cites them:
//!
//! 1. A blocking call waits for its requests before it returns.
//! 2. A scope waits for its requests before it returns, whatever became of their handles.
//! 3. Nothing unwinds past a request that is under way: the job is ended first.
//! 4. An epoch of a window completes its accesses before it returns, or the job is ended.

use crate::element::Slice;
use crate::{Communicator, Error, Result, Shape};
use mpi_core::report::{Report, Verdict};
use mpi_core::{Buffer, Datatype, RequestId};
use mpi_runtime::{Call, Process, ThreadLevel};
use rustc_hash::FxHashMap;
use std::any::Any;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What Rust itself exits with after a panic.
const PANICKED: i32 = 101;

/// Joins the job that this process was launched into, or makes a job of one, runs `rank` with
/// `MPI_COMM_WORLD`, and finalizes.
///
/// If `rank` returns an error or panics, Keel reports it and ends the whole job, since the other
/// ranks would wait for this one. The only error returned is [`Error::Start`].
pub fn run<T>(rank: impl FnOnce(&Communicator<'_>) -> Result<T>) -> Result<T> {
    Ok(run_on(start(ThreadLevel::Funneled)?, false, rank))
}

/// As [`run`], for a rank that uses [`Communicator::threads`].
///
/// While the process has any other thread, Keel cannot prove that it is in a deadlock, and reports
/// a stall instead.
pub fn run_threaded<T>(rank: impl FnOnce(&Communicator<'_>) -> Result<T>) -> Result<T> {
    Ok(run_on(start(ThreadLevel::Multiple)?, true, rank))
}

fn start(thread_level: ThreadLevel) -> Result<Arc<Process>> {
    mpi_sim::start(thread_level).map_err(|report| Error::Start(report.summary))
}

pub(crate) fn run_on<T>(
    process: Arc<Process>,
    is_threaded: bool,
    rank: impl FnOnce(&Communicator<'_>) -> Result<T>,
) -> T {
    let (mut rank, mut value) = (Some(rank), None);
    Job::live(process, is_threaded, &mut |world| {
        value = rank.take().map(|rank| rank(world)).transpose()?;
        Ok(())
    });
    value.expect("a rank that fails ends the job")
}

pub(crate) struct Job {
    pub process: Arc<Process>,
    pub is_threaded: bool,
    /// A simulated rank is unwound when its job ends, and the program could catch that.
    has_ended: AtomicBool,
    /// By the address of their shapes.
    datatypes: Mutex<FxHashMap<usize, Datatype>>,
    buffered: Mutex<Buffered>,
}

/// The copies that buffered sends are reading.
#[derive(Default)]
struct Buffered {
    sends: Vec<(RequestId, Vec<MaybeUninit<u8>>)>,
    sweep_at: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Job {
    fn live(
        process: Arc<Process>,
        is_threaded: bool,
        rank: &mut dyn FnMut(&Communicator<'_>) -> Result<()>,
    ) {
        let job = Self {
            process,
            is_threaded,
            has_ended: false.into(),
            datatypes: Mutex::default(),
            buffered: Mutex::default(),
        };
        job.succeed(|| rank(&Communicator::world(&job)));
        let buffered = std::mem::take(&mut lock(&job.buffered).sends);
        for &(request, _) in &buffered {
            job.call("MPI_Buffer_detach", |call| call.wait_for(request));
        }
        job.check_alive();
        job.process.finalize();
    }

    /// Ends the job unless `work` succeeds.
    pub fn succeed<T>(&self, work: impl FnOnce() -> Result<T>) -> T {
        self.guard(work)
            .unwrap_or_else(|error| self.fail(Some(format!("returned an error: {error}")), 1))
    }

    /// Makes one MPI call.
    #[inline(always)]
    pub fn call<T>(&self, name: &'static str, work: impl FnOnce(&mut Call<'_>) -> T) -> T {
        self.check_alive();
        self.guard(|| work(&mut self.process.enter(name)))
    }

    /// Once a job has ended, its engine may hold buffers that are gone.
    #[inline(always)]
    fn check_alive(&self) {
        if self.has_ended.load(Relaxed) {
            self.fail(None, PANICKED);
        }
    }

    /// Rule 3.
    #[inline(always)]
    pub fn guard<T>(&self, work: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| self.on_panic(panic))
    }

    #[cold]
    pub fn on_panic(&self, panic: Box<dyn Any + Send>) -> ! {
        let words = panic.downcast_ref::<&str>().copied();
        let words = words.or(panic.downcast_ref::<String>().map(String::as_str));
        self.fail(words.map(|words| format!("panicked: {words}")), PANICKED)
    }

    fn fail(&self, deed: Option<String>, status: i32) -> ! {
        self.has_ended.store(true, Relaxed);
        if let Some(deed) = deed {
            let mut lines = deed.lines();
            let summary = format!("rank {} {}", self.process.rank(), lines.next().unwrap_or(""));
            let report = Report::new(Verdict::RankFailed, summary);
            self.process.host().report(&lines.fold(report, Report::evidence));
        }
        self.process.host().abort(status)
    }

    /// # Safety
    /// The slice must stay borrowed while the engine uses the buffer, and be exclusive if the
    /// engine writes it.
    #[inline]
    pub unsafe fn buffer(&self, slice: Slice) -> Result<Buffer> {
        let datatype = self.datatype(slice.shape)?;
        // SAFETY: `Element` promises that the shape fits the memory, and the caller the rest.
        Ok(unsafe { Buffer::typed(slice.start, slice.count, &datatype) })
    }

    #[inline]
    pub fn datatype(&self, shape: &'static Shape) -> Result<Datatype> {
        shape.as_number().map_or_else(|| self.derived(shape), |basic| Ok(Datatype::basic(basic)))
    }

    fn derived(&self, shape: &'static Shape) -> Result<Datatype> {
        let (mut known, key) = (lock(&self.datatypes), std::ptr::from_ref(shape).addr());
        if let Some(datatype) = known.get(&key) {
            return Ok(datatype.clone());
        }
        let datatype = shape.datatype().map_err(Error::from_engine)?;
        Ok(known.entry(key).or_insert(datatype).clone())
    }

    /// Keeps `copy` until its send is complete. Those of earlier sends are freed now and then.
    pub fn keep(&self, call: &mut Call<'_>, send: RequestId, copy: Vec<MaybeUninit<u8>>) {
        let mut buffered = lock(&self.buffered);
        buffered.sends.push((send, copy));
        if buffered.sends.len() > buffered.sweep_at {
            buffered.sends.retain(|&(send, _)| call.p2p.take(send).is_none());
            buffered.sweep_at = 2 * buffered.sends.len();
        }
    }
}
