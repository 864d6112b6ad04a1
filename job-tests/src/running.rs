//! Runs a command under a time limit, and keeps track of every process it starts.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::outcome::Outcome;

/// Generous, because it only has to tell a hang from a loaded machine.
const LIMIT: Duration = Duration::from_secs(120);

/// Descendants inherit this variable, which tells them from every other process on the machine.
const MARK: &str = "JOB_TESTS_MARK";

pub trait Run {
    /// Starts the command. Dropping the result kills it and all that it started.
    fn start(&mut self) -> Running;

    /// Runs the command to its end. Panics if it hangs or leaves a process behind.
    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.start().finish()
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let mark = format!("{}-{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let command = format!("{self:?}");
        self.env(MARK, &mark).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap_or_else(|error| panic!("{command}: {error}"));
        Running {
            stdin: child.stdin.take(),
            stdout: Capture::new(child.stdout.take().expect("piped")),
            stderr: Capture::new(child.stderr.take().expect("piped")),
            started: Instant::now(),
            child,
            command,
            mark,
        }
    }
}

pub struct Running {
    command: String,
    mark: String,
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
    started: Instant,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("the command has not been reaped");
    }

    /// Writes to the command's standard input, which [`finish`](Self::finish) closes.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.stdin.as_mut().expect("open until the end").write_all(bytes).expect("it reads");
    }

    /// What has been written so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits until `text` shows on standard output or standard error.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let shown = || self.stdout().contains(text) || self.stderr().contains(text);
        let closed = || self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
        eventually(|| closed() || shown());
        assert!(shown(), "no {text:?} from {}\n{}{}", self.command, self.stdout(), self.stderr());
    }

    /// The command and its living descendants.
    pub fn processes(&self) -> Vec<Pid> {
        let all = fs::read_dir("/proc").expect("/proc is mounted").flatten();
        let all = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        all.map(Pid::from_raw).filter(|&pid| has_variable(pid, MARK, &self.mark)).collect()
    }

    /// The process of a rank, once it has started.
    #[track_caller]
    pub fn rank(&self, rank: u32) -> Pid {
        let is_rank = |pid: &Pid| has_variable(*pid, "PMI_RANK", &rank.to_string());
        let find = || self.processes().into_iter().find(is_rank);
        eventually(|| find().is_some());
        find().unwrap_or_else(|| panic!("no rank {rank} in {}\n{}", self.command, self.stderr()))
    }

    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(LIMIT)
    }

    /// Waits for the end. Panics if it does not come in time, or if a process is left behind.
    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Outcome {
        self.stdin = None;
        let ended = within(limit, || self.child.try_wait().expect("it is our child").is_some());
        let elapsed = self.started.elapsed();
        let clean = ended && within(Duration::from_secs(20), || self.processes().is_empty());
        let left = self.kill_all();
        eventually(|| self.stdout.reader.is_finished() && self.stderr.reader.is_finished());
        let outcome = Outcome {
            command: self.command.clone(),
            status: self.child.wait().expect("it is our child"),
            stdout: self.stdout(),
            stderr: self.stderr(),
            elapsed,
        };
        assert!(ended, "still running after {limit:?}\n{outcome}");
        assert!(clean, "processes {left:?} were left behind\n{outcome}");
        outcome
    }

    fn kill_all(&mut self) -> Vec<Pid> {
        let processes = self.processes();
        // An error means that the process has just ended by itself.
        let _ = self.child.kill();
        for &pid in &processes {
            let _ = kill(pid, Signal::SIGKILL);
        }
        processes
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill_all();
        let _ = self.child.wait();
    }
}

/// Waits until `condition` holds, and says whether it did before the time limit.
pub fn eventually(condition: impl FnMut() -> bool) -> bool {
    within(LIMIT, condition)
}

fn within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        let pause = start.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}

fn has_variable(pid: Pid, name: &str, value: &str) -> bool {
    let wanted = format!("{name}={value}");
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|entry| entry == wanted.as_bytes())
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn new(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(count @ 1..) = pipe.read(&mut chunk) {
                shared.lock().unwrap().extend_from_slice(&chunk[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
