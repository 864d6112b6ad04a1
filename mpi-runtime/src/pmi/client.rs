//! A PMI-1 client, for `keel run`, Hydra and Slurm's pmi2 plug-in.
//!
//! It sends one command at a time: Slurm takes whatever one `read` returns for one command.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use fabric_trait::Rank;
use mpi_core::report::Report;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::Socket;

use super::line::{LONGEST_LINE, Line};
use super::{Answer, BARRIER, LONGEST_VALUE, LauncherError, LauncherFault, LongWait, Observer};
use crate::{AwakeClock, StallTimer};

/// The longest that a rank on its way out waits for the launcher to listen.
const LAST_WORDS: Duration = Duration::from_secs(2);

const PIECE: usize = 4096;

struct Pending {
    command: &'static str,
    clock: AwakeClock,
    stall: StallTimer,
}

/// A session with a process manager: a key-value store with a barrier, and a way to end the job.
pub(crate) struct Pmi1 {
    socket: Socket,
    unread: Vec<u8>,
    stall_warning: Duration,
    pub observer: Observer,
    /// Answers still to come for commands that were given up on.
    overdue: u32,
    store: String,
    /// Whether this is `keel run`, which prints reports and notices deaths by itself.
    pub is_keel: bool,
    /// Only a launcher that shares sockets names its network namespace.
    pub network: Option<u32>,
    /// Where a job that `keel run` has spawned finds its parent.
    pub parent_port: Option<String>,
    /// What came with the last answer.
    descriptor: Option<OwnedFd>,
}

impl Pmi1 {
    pub fn new(socket: Socket, stall_warning: Duration) -> Self {
        let observer = Box::new(|_| Ok(()));
        let (unread, store) = Default::default();
        Self {
            socket,
            unread,
            stall_warning,
            observer,
            overdue: 0,
            store,
            is_keel: false,
            network: None,
            parent_port: None,
            descriptor: None,
        }
    }

    /// Sends a command, and returns the answer if it is the `expected` one, failed or not.
    fn ask(&mut self, command: &'static str, arguments: &str, expected: &str) -> Answer<Line> {
        let pending = &mut self.begin(command);
        let mut exchange = || {
            self.send(&format!("cmd={command}{arguments}\n"), pending)?;
            self.overdue += 1;
            loop {
                let line = self.receive(pending)?;
                self.overdue -= 1;
                if self.overdue == 0 {
                    return Ok(line);
                }
            }
        };
        match exchange() {
            Ok(line) if line.get("cmd") == Some(expected) => Ok(line),
            Ok(line) => Err(unexpected(command, &line)),
            Err(fault) => Err(LauncherError { command, fault }),
        }
    }

    fn demand(&mut self, command: &'static str, arguments: &str, expected: &str) -> Answer<Line> {
        let line = self.ask(command, arguments, expected)?;
        if line.succeeded() { Ok(line) } else { Err(unexpected(command, &line)) }
    }

    fn look_up(&mut self, key: &str) -> Answer<Line> {
        self.ask("get", &format!(" kvsname={} key={key}", self.store), "get_result")
    }

    fn send(&mut self, line: &str, pending: &mut Pending) -> Result<(), LauncherFault> {
        let mut unsent = line.as_bytes();
        while !unsent.is_empty() {
            match self.socket.send_with_flags(unsent, libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT) {
                Ok(sent) => unsent = &unsent[sent..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait(PollFlags::POLLOUT, pending)?;
                }
                Err(error) => return Err(fault(error)),
            }
        }
        Ok(())
    }

    fn receive(&mut self, pending: &mut Pending) -> Result<Line, LauncherFault> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                let end = searched + at;

                let line = Line::new(&self.unread[..end]);
                self.unread.drain(..=end);
                return Ok(line);
            }
            searched = self.unread.len();
            let room = PIECE.min(LONGEST_LINE - searched);
            if room == 0 {
                let line = format!("a line of over {LONGEST_LINE} bytes");
                return Err(LauncherFault::Unexpected(line));
            }
            self.wait(PollFlags::POLLIN, pending)?;
            let mut piece = [0; PIECE];
            match crate::fd_passing::receive(&self.socket, &mut piece[..room]).map_err(fault)? {
                (0, _) => return Err(LauncherFault::Gone),
                (len, mut descriptors) => {
                    self.unread.extend_from_slice(&piece[..len]);
                    self.descriptor = descriptors.pop();
                }
            }
        }
    }

    fn wait(&mut self, ready: PollFlags, pending: &mut Pending) -> Result<(), LauncherFault> {
        loop {
            let timeout = PollTimeout::try_from(AwakeClock::TICK).unwrap_or(PollTimeout::MAX);
            match poll(&mut [PollFd::new(self.socket.as_fd(), ready)], timeout) {
                Ok(1..) => return Ok(()),
                Ok(_) | Err(nix::Error::EINTR) => {}
                Err(error) => return Err(LauncherFault::Io(error.into())),
            }
            let (command, waited) = (pending.command, pending.clock.read());
            let wait = LongWait { command, waited, stalled_for: pending.stall.poll(waited) };
            (self.observer)(wait).map_err(|report| LauncherFault::GivenUp(report.into()))?;
        }
    }

    fn begin(&self, command: &'static str) -> Pending {
        Pending { command, clock: AwakeClock::start(), stall: StallTimer::new(self.stall_warning) }
    }

    /// Sends a command that gets no answer.
    fn tell(&mut self, command: &'static str, arguments: &str) -> Answer<()> {
        let sent = self.send(&format!("cmd={command}{arguments}\n"), &mut self.begin(command));
        sent.map_err(|fault| LauncherError { command, fault })
    }
}

fn fault(error: std::io::Error) -> LauncherFault {
    match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => LauncherFault::Gone,
        _ => LauncherFault::Io(error),
    }
}

fn unexpected(command: &'static str, line: &Line) -> LauncherError {
    LauncherError { command, fault: LauncherFault::Unexpected(line.quoted()) }
}

impl Pmi1 {
    /// Opens the session, and returns the job's name.
    pub fn greet(&mut self) -> Answer<String> {
        let line = self.demand("init", " pmi_version=1 pmi_subversion=1", "response_to_init")?;
        self.is_keel = line.get("keel").is_some();
        self.network = line.get("keel_netns").and_then(|number| number.parse().ok());
        self.parent_port = line.get("keel_parent").map(str::to_owned);
        if self.is_keel {
            // This tells `keel run` that the program runs on Keel, and not on another MPI.
            self.tell("keel_hello", "")?;
        }
        let line = self.demand("get_my_kvsname", "", "my_kvsname")?;
        let name = line.get("kvsname").ok_or_else(|| unexpected("get_my_kvsname", &line))?;
        self.store = name.to_owned();
        Ok(self.store.clone())
    }

    /// The launcher's `PMI_process_mapping`, if it has one.
    pub fn process_mapping(&mut self) -> Answer<Option<String>> {
        let line = self.look_up("PMI_process_mapping")?;
        Ok(line.get("value").filter(|_| line.succeeded()).map(str::to_owned))
    }

    /// The place of this rank's program on the command line, if the launcher knows.
    pub fn application_number(&mut self) -> Answer<Option<u32>> {
        let line = self.ask("get_appnum", "", "appnum")?;
        Ok(line.get("appnum").and_then(|number| number.parse().ok()))
    }

    pub fn universe_size(&mut self) -> Answer<Option<u32>> {
        let line = self.ask("get_universe_size", "", "universe_size")?;
        Ok(line.get("size").and_then(|size| size.parse().ok()))
    }

    /// Hands `keel run` a request, and returns the socket on which its answer will come.
    pub fn call(&mut self, request: &[u8]) -> Answer<Option<OwnedFd>> {
        if !self.is_keel {
            return Ok(None);
        }
        let line = self.demand(
            "keel_call",
            &format!(" value={}", hex::encode(request)),
            "keel_call_result",
        )?;
        self.descriptor.take().map(Some).ok_or_else(|| unexpected("keel_call", &line))
    }

    /// Publishes a value, which others can get after the next barrier.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Answer<()> {
        debug_assert!(value.len() <= LONGEST_VALUE);
        let arguments = format!(" kvsname={} key={key} value={}", self.store, hex::encode(value));
        self.demand("put", &arguments, "put_result").map(drop)
    }

    pub fn barrier(&mut self) -> Answer<()> {
        self.demand(BARRIER, "", "barrier_out").map(drop)
    }

    pub fn get(&mut self, key: &str) -> Answer<Vec<u8>> {
        let line = self.look_up(key)?;
        let value = line.get("value").filter(|_| line.succeeded());
        value.and_then(|value| hex::decode(value).ok()).ok_or_else(|| {
            let answer = format!("{} for the key {key}", line.quoted());
            LauncherError { command: "get", fault: LauncherFault::Unexpected(answer) }
        })
    }

    /// A new Unix stream socket of the launcher's network namespace, if it gives any.
    pub fn share_socket(&mut self) -> Answer<Option<Socket>> {
        if self.network.is_some() {
            self.ask("keel_socket", "", "keel_socket_result")?;
        }
        Ok(self.descriptor.take().map(Socket::from))
    }

    /// Hands a report to the launcher, and returns whether it will be printed there.
    pub fn report(&mut self, report: &Report) -> bool {
        self.is_keel
            && serde_json::to_vec(report).is_ok_and(|json| {
                self.tell("keel_report", &format!(" value={}", hex::encode(json))).is_ok()
            })
    }

    /// Tells `keel run` that `rank` seems no longer to listen. It finds out whether and why.
    pub fn report_gone(&mut self, rank: Rank) {
        // If this fails, the launcher is gone, and the lifeline says so.
        let _ = self.tell("keel_gone", &format!(" rank={rank}"));
    }

    /// Asks the launcher to end the whole job.
    pub fn abort(&mut self, status: i32) {
        self.observer = Box::new(|wait| match wait.waited < LAST_WORDS {
            true => Ok(()),
            false => Err(Report::warning("the launcher does not listen")),
        });
        // If this fails, the launcher is gone or will see this rank exit.
        let _ = self.tell("abort", &format!(" exitcode={status}"));
    }

    pub fn finalize(&mut self) -> Answer<()> {
        self.demand("finalize", "", "finalize_ack").map(drop)
    }

    pub fn lifeline(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
