//! `mpiexec --record`: agents collect their ranks' lines, and the supervisor appends them.
//!
//! An agent keeps lines until they are acknowledged. If the supervisor is killed, the agent appends
//! them itself, where it can see the file.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mpi_core::report::{Report, Verdict};
use mpi_sim::files;
use mpi_sim::recording::{self, Collector, Heading};
use nix::fcntl::{Flock, FlockArg};
use nix::sys::resource::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::protocol::{Plan, Program};

const WHAT: &str = "the recording";
/// How often an agent empties the rings, and how often if one was a quarter full.
const DRAIN_EVERY: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(1)];
/// What it holds is sent after this long, or at this many words.
const SEND_AFTER: Duration = Duration::from_millis(500);
const MOST_HELD: usize = 1 << 14;
/// With so many sends unacknowledged it stops, and then its ranks wait.
const MOST_UNACKNOWLEDGED: usize = 4;
/// Far more than a heading with a host for each rank and the longest command line.
const LONGEST_HEADING: u64 = 64 << 20;

/// What agents are told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    path: OsString,
    job: String,
}

/// The supervisor's end.
pub struct Writer {
    pub target: Target,
    /// `None` once a write has failed.
    file: Mutex<Option<File>>,
}

impl Writer {
    pub fn create(path: &Path, programs: &[Program], placement: &[u32]) -> anyhow::Result<Self> {
        let [program] = programs else {
            anyhow::bail!("--record takes one program, since the simulator cannot run `A : B`")
        };
        let text = |word: &OsString| {
            let text = word.to_str().map(str::to_owned);
            text.with_context(|| format!("--record needs words in UTF-8, and {word:?} is not"))
        };
        let command = program.command.iter().map(text).collect::<Result<_, _>>()?;
        let job = format!("{:016x}", getrandom::u64().map_err(anyhow::Error::msg)?);
        let heading = Heading::line(&job, command, text(&program.folder)?, placement);
        ensure!(
            path.is_file() || !path.exists(),
            "--record must name a plain file, and {path:?} is none"
        );
        let failure = |error| files::failure(WHAT, path, &error);
        // As in `mpiexec --record ./app input`, where the file's name was left out.
        let mut start = Vec::new();
        let _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
        ensure!(
            Heading::may_start(&start),
            "--record would overwrite {path:?}, which is no recording"
        );
        files::write(path, heading.as_bytes()).map_err(failure)?;
        let file = File::options().append(true).open(path).map_err(failure)?;
        let target = Target { path: std::path::absolute(path)?.into(), job };
        Ok(Self { target, file: Mutex::new(Some(file)) })
    }

    /// The first failure is a warning: the job is worth more than its recording.
    pub fn append(&self, lines: &str) -> Result<(), Report> {
        self.with_file(|file| append(file, lines))
    }

    /// Says how the job ended.
    pub fn finish(&self, report: &Report, status: u8) -> Result<(), Report> {
        let line = recording::last_line(report, status);
        self.with_file(|file| append(file, &line).and_then(|()| file.sync_data()))
    }

    fn with_file(&self, work: impl FnOnce(&File) -> io::Result<()>) -> Result<(), Report> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.as_ref().map_or(Ok(()), work).map_err(|error| {
            *file = None;
            let path = &self.target.path;
            Report::warning(format!("{WHAT} in {path:?} ends here, and the job does not: {error}"))
        })
    }
}

fn append(mut file: &File, lines: &str) -> io::Result<()> {
    // Past `ulimit -f`, a write would kill the process.
    if file.metadata()?.len() + lines.len() as u64 > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    file.write_all(lines.as_bytes())
}

enum Word {
    Acknowledged,
    /// The ranks have ended.
    Finish {
        is_abandoned: bool,
    },
}

/// An agent's end, which is a thread.
pub struct Gatherer {
    words: Sender<Word>,
    thread: JoinHandle<()>,
}

impl Gatherer {
    /// Adds to the plan what makes the ranks of `host` record, if they are to.
    pub fn start(
        plan: &mut Plan,
        host: u32,
        send: impl Fn(String) + Send + 'static,
    ) -> Result<Option<Self>, Report> {
        let Some(target) = plan.recording.clone() else { return Ok(None) };
        let collector = Collector::new(host, &plan.ranks_on(host).collect::<Vec<_>>());
        let collector = collector.map_err(|error| {
            let summary = format!("cannot record on {}: {error}", plan.hosts[host as usize]);
            Report::new(Verdict::Exhausted, summary)
        })?;
        plan.variables.insert(recording::VARIABLE.into(), collector.address().into());
        let (words, heard) = mpsc::channel();
        let thread = thread::spawn(move || gather(collector, &heard, &target, send));
        Ok(Some(Self { words, thread }))
    }

    pub fn acknowledge(&self) {
        let _ = self.words.send(Word::Acknowledged);
    }

    /// Sends the rest, once the ranks have ended.
    pub fn finish(self, is_abandoned: bool) {
        let _ = (self.words.send(Word::Finish { is_abandoned }), self.thread.join());
    }
}

fn gather(
    mut collector: Collector,
    heard: &Receiver<Word>,
    target: &Target,
    send: impl Fn(String),
) {
    let (mut unacknowledged, mut sent_at, mut is_busy) = (VecDeque::new(), Instant::now(), false);
    let is_abandoned = loop {
        match heard.recv_timeout(DRAIN_EVERY[usize::from(is_busy)]) {
            Ok(Word::Acknowledged) => drop(unacknowledged.pop_front()),
            Ok(Word::Finish { is_abandoned }) => break is_abandoned,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
        is_busy = collector.held() < MOST_HELD && collector.drain() >= 0.25;
        let is_due = collector.held() >= MOST_HELD || sent_at.elapsed() >= SEND_AFTER;
        if is_due && unacknowledged.len() < MOST_UNACKNOWLEDGED {
            let lines = Some(collector.lines(false)).filter(|lines| !lines.is_empty());
            unacknowledged.extend(lines.inspect(|lines| send(lines.clone())));
            sent_at = Instant::now();
        }
    };
    let last = collector.lines(true);
    if !is_abandoned {
        return send(last);
    }
    // The supervisor may have been killed in the middle of a line. Nobody is left to hear of a
    // failure, and a replay says what the file lacks.
    let lines: String = ["\n".to_owned()].into_iter().chain(unacknowledged).chain([last]).collect();
    let _ = target.rescue(&lines);
}

impl Target {
    fn rescue(&self, lines: &str) -> io::Result<()> {
        let file = File::options().read(true).append(true).open(&self.path)?;
        let mut heading = String::new();
        BufReader::new(&file).take(LONGEST_HEADING).read_line(&mut heading)?;
        if !Heading::is_of(&heading, &self.job) {
            return Ok(());
        }
        // Over NFS, appends from two hosts would overwrite each other.
        match Flock::lock(file, FlockArg::LockExclusive) {
            Ok(file) => append(&file, lines),
            Err((file, _)) => append(&file, lines),
        }
    }
}
