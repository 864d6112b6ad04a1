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
use super::{
    Answer, BARRIER, LONGEST_VALUE, Launcher, LauncherError, LauncherFault, Observer, Pending,
    last_words,
};
use crate::AwakeClock;
use crate::placement::Placement;

const PIECE: usize = 4096;

pub(crate) struct Pmi1 {
    socket: Socket,
    unread: Vec<u8>,
    stall_warning: Duration,
    observer: Observer,
    /// Answers still to come for commands that were given up on.
    overdue: u32,
    store: String,
    is_keel: bool,
    network: Option<u32>,
    parent_port: Option<String>,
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
            pending.observe(&mut self.observer)?;
        }
    }

    fn begin(&self, command: &'static str) -> Pending {
        Pending::begin(command, self.stall_warning)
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

impl Launcher for Pmi1 {
    fn observe_with(&mut self, observer: Observer) {
        self.observer = observer;
    }

    fn describe(&self) -> String {
        "PMI-1".to_owned()
    }

    fn is_keel(&self) -> bool {
        self.is_keel
    }

    fn network(&self) -> Option<u32> {
        self.network
    }

    fn parent_port(&self) -> Option<String> {
        self.parent_port.clone()
    }

    fn greet(&mut self) -> Answer<String> {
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

    fn placement(&mut self, size: u32) -> Answer<Option<Placement>> {
        let line = self.look_up("PMI_process_mapping")?;
        let mapping = line.get("value").filter(|_| line.succeeded());
        Ok(mapping.and_then(|mapping| Placement::from_mapping(size, mapping)))
    }

    fn application_number(&mut self) -> Answer<Option<u32>> {
        let line = self.ask("get_appnum", "", "appnum")?;
        Ok(line.get("appnum").and_then(|number| number.parse().ok()))
    }

    fn universe_size(&mut self) -> Answer<Option<u32>> {
        let line = self.ask("get_universe_size", "", "universe_size")?;
        Ok(line.get("size").and_then(|size| size.parse().ok()))
    }

    fn call(&mut self, request: &[u8]) -> Answer<Option<OwnedFd>> {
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

    fn put(&mut self, key: &str, value: &[u8]) -> Answer<()> {
        debug_assert!(value.len() <= LONGEST_VALUE);
        let arguments = format!(" kvsname={} key={key} value={}", self.store, hex::encode(value));
        self.demand("put", &arguments, "put_result").map(drop)
    }

    fn barrier(&mut self) -> Answer<()> {
        self.demand(BARRIER, "", "barrier_out").map(drop)
    }

    fn get(&mut self, _: Rank, key: &str) -> Answer<Vec<u8>> {
        let line = self.look_up(key)?;
        let value = line.get("value").filter(|_| line.succeeded());
        value.and_then(|value| hex::decode(value).ok()).ok_or_else(|| {
            let answer = format!("{} for the key {key}", line.quoted());
            LauncherError { command: "get", fault: LauncherFault::Unexpected(answer) }
        })
    }

    fn share_socket(&mut self) -> Answer<Option<Socket>> {
        if self.network.is_some() {
            self.ask("keel_socket", "", "keel_socket_result")?;
        }
        Ok(self.descriptor.take().map(Socket::from))
    }

    fn report(&mut self, report: &Report) -> bool {
        self.is_keel
            && serde_json::to_vec(report).is_ok_and(|json| {
                self.tell("keel_report", &format!(" value={}", hex::encode(json))).is_ok()
            })
    }

    fn report_gone(&mut self, rank: Rank) {
        // If this fails, the launcher is gone, and the lifeline says so.
        let _ = self.tell("keel_gone", &format!(" rank={rank}"));
    }

    fn abort(&mut self, status: i32) {
        self.observer = last_words();
        // If this fails, the launcher is gone or will see this rank exit.
        let _ = self.tell("abort", &format!(" exitcode={status}"));
    }

    fn finalize(&mut self) -> Answer<()> {
        self.demand("finalize", "", "finalize_ack").map(drop)
    }

    fn lifeline(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
