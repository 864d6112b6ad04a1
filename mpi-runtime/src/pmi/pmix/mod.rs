//! A PMIx client, for `srun --mpi=pmix` and Open MPI's `mpirun`, through the site's libpmix.
//!
//! That library's calls block, so a thread makes them while the caller keeps the time. The thread
//! that libpmix starts inherits this one's signal mask, and so takes none of the program's signals.

mod abi;
mod calls;
mod library;

use std::ffi::CString;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{env, fs, io};

use fabric_trait::{Rank, descriptor};
use mpi_core::report::{Report, Verdict};

use super::{Answer, FENCE, Launcher, LauncherError, LauncherFault, Observer, Pending, last_words};
use crate::control::address::LONGEST_JOB_NAME;
use crate::placement::Placement;
use crate::procfs::{ancestors, variable_of};
use crate::{AwakeClock, Settings};
use calls::{Client, Outcome};

const THREAD: &str = "keel-pmix";
const WHAT_ELSE_WORKS: &str = "Keel's `mpiexec` and `srun --mpi=pmi2` need no libpmix.";

/// The thread that calls libpmix. It ends once this is dropped and its call has returned.
struct Caller {
    calls: Sender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
}

impl Caller {
    fn start() -> io::Result<Self> {
        let (calls, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = crate::unsignalled::spawn(THREAD, || queue.into_iter().for_each(|it| it()))?;
        Ok(Self { calls, thread })
    }
}

pub(crate) struct Pmix {
    client: Client,
    /// None after a call that was given up on, which still holds its thread.
    caller: Option<Caller>,
    lifeline: UnixStream,
    observer: Observer,
    stall_warning: Duration,
    library: String,
    pub size: u32,
}

impl Pmix {
    /// Opens the session of `rank`, who is `who` in reports.
    pub fn connect(
        rank: Rank,
        who: &str,
        settings: &Settings,
        observer: Observer,
    ) -> Result<Self, Report> {
        let failure = |what: &str| {
            let summary = format!("{who} was started through PMIx, and {what}");
            Report::new(Verdict::Misconfigured, summary)
        };
        if is_below_a_rank() {
            return Err(failure("is a child of the process that is that rank").advice(
                "To run it alone, unset the launcher's PMIX_, OMPI_ and SLURM_ variables.",
            ));
        }
        let loaded = library::load(settings.pmix_library.as_deref()).map_err(|failures| {
            let report = failures.into_iter().fold(failure("finds no libpmix"), Report::evidence);
            report
                .advice("Set KEEL_PMIX_LIBRARY to the site's libpmix.so.2.")
                .advice(WHAT_ELSE_WORKS)
        })?;
        let library = loaded.description;
        let unheard = |cause: String| {
            failure("cannot join its job")
                .evidence(cause)
                .evidence(format!("it uses {library}"))
                .advice("Set KEEL_PMIX_LIBRARY to the libpmix that the launcher uses.")
                .advice(
                    "In a container, share the host's network and the folder PMIX_SERVER_TMPDIR.",
                )
                .advice(WHAT_ELSE_WORKS)
        };
        let (lifeline, other_end) = UnixStream::pair().map_err(|it| unheard(it.to_string()))?;
        let mut this = Self {
            client: Client::new(loaded.functions),
            caller: None,
            lifeline,
            observer,
            stall_warning: settings.stall_warning,
            library: library.clone(),
            size: 0,
        };
        let joined = this.call("PMIx_Init", move |client| {
            let client = client.init(other_end)?;
            Ok((client, client.number(abi::WILDCARD, c"pmix.job.size")))
        });
        let (client, size) = joined.map_err(|error| match error.fault {
            LauncherFault::GivenUp(report) => *report,
            _ => unheard(error.to_string()),
        })?;
        // A libpmix that finds no launcher may make up a job of one.
        let namespace = env::var("PMIX_NAMESPACE").unwrap_or_default();
        if (client.rank(), client.namespace()) != (rank.0, namespace) {
            return Err(unheard(format!("libpmix has put it in the job {}", client.namespace())));
        }
        let size = size.filter(|size| (rank.0 + 1..=i32::MAX as u32).contains(size));
        this.size = size.ok_or_else(|| unheard("the launcher gives no size of the job".into()))?;
        this.client = client;
        Ok(this)
    }

    fn call<T: Send + 'static>(
        &mut self,
        command: &'static str,
        call: impl FnOnce(Client) -> Outcome<T> + Send + 'static,
    ) -> Answer<T> {
        let (client, (answer, answered)) = (self.client, mpsc::channel());
        let mut pending = Pending::begin(command, self.stall_warning);
        let wait = || {
            let caller = self.caller.take().map_or_else(Caller::start, Ok)?;
            // If the thread has gone, so has the sender of the answer.
            let _ = caller.calls.send(Box::new(move || drop(answer.send(call(client)))));
            loop {
                match answered.recv_timeout(AwakeClock::TICK) {
                    Ok(outcome) => {
                        self.caller = Some(caller);
                        return outcome;
                    }
                    Err(RecvTimeoutError::Timeout) if !self.has_gone() => {
                        pending.observe(&mut self.observer)?;
                    }
                    Err(_) => return Err(LauncherFault::Gone),
                }
            }
        };
        wait().map_err(|fault| LauncherError { command, fault })
    }

    fn has_gone(&self) -> bool {
        descriptor::is_ready(self.lifeline.as_raw_fd(), libc::POLLRDHUP)
    }
}

/// A rank's children inherit its variables, and a launcher may let one join in its name.
fn is_below_a_rank() -> bool {
    let has_our_name = |process: &i32| {
        let is_same = |name| variable_of(process, name) == env::var(name).ok();
        ["PMIX_NAMESPACE", "PMIX_RANK"].into_iter().all(is_same)
    };
    let processes = ancestors().map(|it| it.pid).take_while(has_our_name);
    let threads = processes.flat_map(|it| fs::read_dir(format!("/proc/{it}/task"))).flatten();
    threads
        .flatten()
        .any(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.trim() == THREAD))
}

fn c_key(key: &str) -> CString {
    CString::new(key).expect("Keel's keys are plain words")
}

impl Launcher for Pmix {
    fn observe_with(&mut self, observer: Observer) {
        self.observer = observer;
    }

    fn describe(&self) -> String {
        format!("PMIx through {}", self.library)
    }

    fn greet(&mut self) -> Answer<String> {
        // It ends with what tells one job from another.
        let name: Vec<_> = self.client.namespace().chars().collect();
        Ok(name[name.len().saturating_sub(LONGEST_JOB_NAME)..].iter().collect())
    }

    fn placement(&mut self, size: u32) -> Answer<Option<Placement>> {
        self.call("PMIx_Get", move |client| Ok(client.placement(size)))
    }

    fn application_number(&mut self) -> Answer<Option<u32>> {
        self.call("PMIx_Get", |client| {
            let of = |rank| client.number(rank, c"pmix.appnum");
            Ok(of(client.rank()).or_else(|| of(abi::WILDCARD)))
        })
    }

    fn universe_size(&mut self) -> Answer<Option<u32>> {
        self.call("PMIx_Get", |client| Ok(client.number(abi::WILDCARD, c"pmix.univ.size")))
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Answer<()> {
        let (key, mut value) = (c_key(key), value.to_vec());
        self.call("PMIx_Put", move |client| client.put(&key, &mut value))
    }

    fn barrier(&mut self) -> Answer<()> {
        self.call(FENCE, |client| client.fence())
    }

    fn get(&mut self, owner: Rank, key: &str) -> Answer<Vec<u8>> {
        let key = c_key(key);
        self.call("PMIx_Get", move |client| client.read(owner.0, &key))
    }

    fn abort(&mut self, status: i32) {
        self.observer = last_words();
        if !self.has_gone() && descriptor::are_intact() {
            // If this fails, the launcher will see this rank exit.
            let _ = self.call("PMIx_Abort", move |client| client.abort(status));
        }
    }

    fn finalize(&mut self) -> Answer<()> {
        let outcome = self.call("PMIx_Finalize", |client| client.finalize());
        if let Some(Caller { calls, thread }) = self.caller.take() {
            drop(calls);
            let _ = thread.join();
        }
        outcome
    }

    fn lifeline(&self) -> RawFd {
        self.lifeline.as_raw_fd()
    }
}
