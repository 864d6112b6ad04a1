//! Asks a live job on this host what its ranks wait for. Only the job's user and root may ask.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use fabric_trait::Rank;
use mpi_core::diagnosis::{self, Snapshot};
use mpi_core::report::count;
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::control::address::{SocketName, job_name, may_inquire, peer_user};
use crate::control::frame::{self, Decoder, LONGEST_FRAME, LONGEST_GREETING};
use crate::control::handshake::{Greeting, random};
use crate::namespaces;

/// A question and its lines of text have one form in all builds, so any can ask any other.
pub(crate) const INQUIRY_VERSION: u32 = 1;

/// How long a rank has to show that it listens, before the next is tried.
const PING_DEADLINE: Duration = Duration::from_secs(1);
const MOST_PINGS: usize = 4;
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StatusError {
    #[error("cannot list this host's sockets in /proc/net/unix: {0}")]
    CannotList(#[source] io::Error),
    #[error("job {0} does not answer: its ranks on this host are stopped or still in MPI_Init")]
    Silent(String),
    #[error("job {job} has no rank {rank}")]
    NoSuchRank { job: String, rank: u32 },
    #[error("only the launcher of job {0} runs here; ask for one rank on a host with any of them")]
    OnlyLauncher(String),
}

/// What an inquirer asks for. The answer is lines of text.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Topic {
    /// A few words on what the job runs, which any one process can say.
    Name,
    Job,
    Rank(u32),
}

impl Topic {
    pub(crate) fn lines(self, size: u32, snapshots: &[Snapshot]) -> Vec<String> {
        let Self::Rank(rank) = self else { return diagnosis::status(size, snapshots) };
        match snapshots.iter().find(|snapshot| snapshot.rank.0 == rank) {
            Some(snapshot) => diagnosis::rank_status(snapshot),
            None if rank < size => vec![format!("rank {rank} does not answer")],
            None => Vec::new(),
        }
    }
}

/// A job with a rank or its launcher on this host.
#[derive(Clone, Debug)]
pub struct LiveJob {
    name: String,
    /// The ranks in order, then the launcher.
    sockets: Vec<Listener>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Listener {
    name: SocketName,
    /// A process in its network namespace, unless that is this one's.
    beside: Option<u32>,
}

/// The jobs that this user may ask, by name.
pub fn jobs() -> Result<Vec<LiveJob>, StatusError> {
    let mut found = listeners(None)?;
    let names: BTreeSet<_> = found.iter().map(|it| it.name.job.clone()).collect();
    // Only Keel's launcher lets a rank with a network namespace of its own listen outside it.
    for process in namespaces::one_process_of_each_other_network() {
        let theirs = listeners(Some(process)).unwrap_or_default();
        found.extend(theirs.into_iter().filter(|it| !names.contains(&it.name.job)));
    }
    let mut jobs: BTreeMap<String, Vec<Listener>> = BTreeMap::new();
    found.into_iter().for_each(|it| jobs.entry(it.name.job.clone()).or_default().push(it));
    let jobs = jobs.into_iter().map(|(name, sockets)| LiveJob::new(name, sockets));
    Ok(jobs.filter(LiveJob::may_be_asked).collect())
}

/// Those of the network namespace of `beside`, or else of this one.
fn listeners(beside: Option<u32>) -> Result<Vec<Listener>, StatusError> {
    let table = beside.map_or("/proc/net/unix".to_owned(), |it| format!("/proc/{it}/net/unix"));
    let table = std::fs::read(table).map_err(StatusError::CannotList)?;
    let parse =
        |line: &str| Some(Listener { name: SocketName::parse(line.split_once(" @")?.1)?, beside });
    Ok(String::from_utf8_lossy(&table).lines().filter_map(parse).collect())
}

/// The ranks on this host of the job that its launcher calls `name`.
fn ranks_of(name: &str) -> Result<LiveJob, StatusError> {
    let (name, mut sockets) = (job_name(name), listeners(None)?);
    sockets.retain(|it| it.name.job == name && it.name.rank.is_some());
    Ok(LiveJob::new(name, sockets))
}

/// Whether `rank` of the job that its launcher calls `name` listens on this host.
pub fn is_listening(name: &str, rank: Rank) -> Result<bool, StatusError> {
    Ok(ranks_of(name)?.sockets.iter().any(|socket| socket.name.rank == Some(rank)))
}

/// The status of the job that its launcher calls `name`, from one of its ranks on this host.
pub fn ask_job(name: &str) -> Result<Vec<String>, StatusError> {
    ranks_of(name)?.status()
}

impl Listener {
    /// The kernel says whose it is. Its name does not, if the rank is in a user namespace.
    fn connect(&self, timeout: Duration) -> io::Result<Socket> {
        let here = || Socket::new(Domain::UNIX, Type::STREAM, None);
        let socket = self.beside.map_or_else(here, namespaces::socket_beside)?;
        socket.set_write_timeout(Some(timeout))?;
        socket.connect(&self.name.address()?)?;
        let me = geteuid();
        let is_ours = me.is_root() || peer_user(&socket) == Some(me.as_raw());
        is_ours.then_some(socket).ok_or(ErrorKind::PermissionDenied.into())
    }
}

impl LiveJob {
    fn new(name: String, mut sockets: Vec<Listener>) -> Self {
        sockets.sort_by_key(|socket| (socket.name.rank.is_none(), socket.name.rank));
        sockets.dedup();
        Self { name, sockets }
    }

    fn may_be_asked(&self) -> bool {
        let me = geteuid();
        me.is_root()
            || self.sockets.iter().any(|socket| socket.name.user == me.as_raw())
            || self.sockets[0].connect(PING_DEADLINE).is_ok()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A few words on what the job runs.
    pub fn description(&self) -> Result<String, StatusError> {
        self.listener().map(|(_, description)| description)
    }

    /// What each rank waits for, as lines of text. Ranks that do not answer are named.
    pub fn status(&self) -> Result<Vec<String>, StatusError> {
        let (socket, _) = self.listener()?;
        self.ask(socket, Topic::Job)
    }

    /// The same for one rank, on any host, with more of its operations, links and events.
    pub fn rank_status(&self, rank: u32) -> Result<Vec<String>, StatusError> {
        let (socket, _) = self.listener()?;
        socket.name.rank.ok_or_else(|| StatusError::OnlyLauncher(self.name.clone()))?;
        let lines = Some(self.ask(socket, Topic::Rank(rank))?).filter(|lines| !lines.is_empty());
        lines.ok_or_else(|| StatusError::NoSuchRank { job: self.name.clone(), rank })
    }

    fn ask(&self, socket: &Listener, topic: Topic) -> Result<Vec<String>, StatusError> {
        inquire(socket, topic, ANSWER_DEADLINE).map_err(|_| StatusError::Silent(self.name.clone()))
    }

    fn listener(&self) -> Result<(&Listener, String), StatusError> {
        let ping =
            |socket| Some((socket, inquire(socket, Topic::Name, PING_DEADLINE).ok()?.concat()));
        let (ranks, launcher) =
            self.sockets.split_at(self.sockets.partition_point(|s| s.name.rank.is_some()));
        let mut candidates = ranks.iter().take(MOST_PINGS).chain(launcher.first());
        candidates.find_map(ping).ok_or_else(|| StatusError::Silent(self.name.clone()))
    }
}

fn inquire(listener: &Listener, topic: Topic, timeout: Duration) -> io::Result<Vec<String>> {
    let socket = listener.connect(timeout)?;
    write_frame(&socket, &Greeting::<Rank>::Inquiry { version: INQUIRY_VERSION, topic })?;
    read_frame(&socket, LONGEST_FRAME, timeout)
}

/// Lets `keel status` find a job of `size` ranks on a host that runs only its launcher. A thread
/// answers with what `status` returns, until the process ends.
pub fn serve(
    job: &str,
    size: u32,
    mut status: impl FnMut() -> Vec<String> + Send + 'static,
) -> io::Result<()> {
    let listener = SocketName::new(job, None, u32::from_ne_bytes(random())).listen()?;
    let description = format!("{} on other hosts", count(size.into(), "rank"));
    let mut answer = move |socket: Socket| {
        socket.set_write_timeout(Some(PING_DEADLINE))?;
        match read_frame(&socket, LONGEST_GREETING, PING_DEADLINE)? {
            Greeting::<Rank>::Inquiry { version: INQUIRY_VERSION, topic } => match topic {
                Topic::Name => write_frame(&socket, &vec![description.clone()]),
                Topic::Job | Topic::Rank(_) => write_frame(&socket, &status()),
            },
            _ => Ok(()),
        }
    };
    let serve = move || {
        loop {
            match listener.accept() {
                // An inquirer that goes wrong harms only itself.
                Ok((socket, _)) if may_inquire(&socket) => drop(answer(socket)),
                Ok(_) => {}
                Err(_) => std::thread::sleep(PING_DEADLINE),
            }
        }
    };
    std::thread::Builder::new().name("keel-status".to_owned()).spawn(serve).map(drop)
}

fn write_frame(socket: &Socket, value: &impl Serialize) -> io::Result<()> {
    let frame = frame::encode(value);
    let mut unsent = &frame[..];
    while !unsent.is_empty() {
        unsent = &unsent[socket.send_with_flags(unsent, libc::MSG_NOSIGNAL)?..];
    }
    Ok(())
}

fn read_frame<T: DeserializeOwned>(
    mut socket: &Socket,
    longest: usize,
    timeout: Duration,
) -> io::Result<T> {
    let deadline = Instant::now() + timeout;
    let (mut decoder, mut piece) = (Decoder::default(), [0; 4096]);
    loop {
        if let Some(value) = decoder.next(longest).map_err(|_| ErrorKind::InvalidData)? {
            return Ok(value);
        }
        let left = deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
        socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        match socket.read(&mut piece) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => decoder.push(&piece[..len]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inquiry_keeps_the_form_that_other_builds_know() {
        let ask =
            |topic| frame::encode(&Greeting::<Rank>::Inquiry { version: INQUIRY_VERSION, topic });
        assert_eq!(ask(Topic::Name), [3, 0, 0, 0, 0, 1, 0]);
        assert_eq!(ask(Topic::Job), [3, 0, 0, 0, 0, 1, 1]);
        assert_eq!(ask(Topic::Rank(7)), [4, 0, 0, 0, 0, 1, 2, 7]);
    }

    #[test]
    fn a_launcher_with_no_rank_beside_it_is_found_and_answers() {
        let name = format!("served-{}", std::process::id());
        serve(&name, 3, || vec!["all is well".to_owned()]).unwrap();
        let job = jobs().unwrap().into_iter().find(|job| job.name() == name).unwrap();
        assert_eq!(job.description().unwrap(), "3 ranks on other hosts");
        assert_eq!(job.status().unwrap(), ["all is well"]);
        assert!(matches!(ask_job(&name), Err(StatusError::Silent(_))));
    }
}
