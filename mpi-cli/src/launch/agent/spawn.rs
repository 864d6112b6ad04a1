//! Starts a rank: its program, folder, variables, processors and descriptors.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict, ranks};
use mpi_runtime::open_mpi::Trap;
use mpi_runtime::rank_variables::{Place, rank_variables};
use mpi_runtime::side_channel::{self, SideChannel};
use mpi_runtime::streams;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::binding::{self, Share};
use crate::installation::{Installation, find_program};
use crate::launch::protocol::{Plan, Program, Variables};

/// The agent's ends of a rank's descriptors, none of which blocks.
pub struct Child {
    pub pid: i32,
    pub program: usize,
    pub cpus: Option<Vec<usize>>,
    pub pmi: UnixStream,
    pub stdin: Option<File>,
    pub stdout: File,
    pub stderr: File,
}

/// A program as it is on this host.
struct Found {
    index: usize,
    path: PathBuf,
    variables: Variables,
}

pub struct Spawner<'a> {
    plan: &'a Plan,
    host: &'a str,
    ranks: &'a [u32],
    programs: Vec<Found>,
    shares: Vec<Share>,
    /// The limits on open files as the agent found them.
    open_files: (u64, u64),
}

impl<'a> Spawner<'a> {
    /// Checks every program of this host's `ranks` before any of them starts.
    pub fn new(plan: &'a Plan, host: u32, ranks: &'a [u32]) -> Result<Self, Report> {
        let open_files = getrlimit(Resource::RLIMIT_NOFILE).expect("the resource exists");
        // The agent holds three for each rank. If this fails, running out is reported.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1);
        let (place_of_host, host) = (host, &plan.hosts[host as usize]);
        let mut spawner =
            Self { plan, host, ranks, programs: Vec::new(), shares: Vec::new(), open_files };
        for (index, program) in plan.programs.iter().enumerate() {
            if ranks.iter().any(|rank| program.ranks.contains(rank)) {
                spawner.programs.push(spawner.find(index, program)?);
            }
        }
        let threads = spawner.programs.iter().filter_map(|program| {
            let threads = program.variables.get(OsStr::new("OMP_NUM_THREADS"))?.to_str()?;
            threads.split(',').next()?.trim().parse().ok()
        });
        let threads = threads.fold(1, usize::max);
        spawner.shares = binding::bind(plan, place_of_host, ranks, threads)?;
        Ok(spawner)
    }

    fn find(&self, index: usize, program: &Program) -> Result<Found, Report> {
        let host = self.host;
        let affected = self.ranks.iter().filter(|rank| program.ranks.contains(rank));
        let failure = |summary: String| {
            let evidence =
                format!("{} cannot start", ranks(affected.clone().map(|&rank| Rank(rank))));
            Report::new(Verdict::Misconfigured, summary).evidence(evidence)
        };
        let folder = Path::new(&program.folder);
        if !folder.is_dir() {
            return Err(failure(format!(
                "the folder {} does not exist on {host}",
                folder.display()
            ))
            .advice("Start from a folder that every host has, or name one with -wdir."));
        }
        let mut variables: Variables =
            streams::UNBUFFERED.map(|(name, value)| (name.into(), value.into())).into();
        variables.extend(env::vars_os());
        variables.extend(self.plan.variables.clone());
        variables.extend(program.variables.clone());
        variables.insert("PWD".into(), folder.into());

        let name = &program.command[0];
        let search_path = variables.get(OsStr::new("PATH")).cloned();
        let mut preferred = program.search_first.iter().map(|it| Path::new(it).join(name));
        let preferred = preferred.find(|path| path.is_file());
        let Some(path) = preferred.or_else(|| find_program(name, search_path.as_deref(), folder))
        else {
            return Err(failure(format!("the program {} was not found on {host}", name.display()))
                .evidence(format!("the current folder is {}", folder.display()))
                .advice("Check its name, and that every host has it at the same path."));
        };
        let installation =
            Installation::find().map_err(|error| failure(format!("on {host}, {error}")))?;
        let command = [&[path.clone().into()], &program.command[1..]].concat();
        let inherited = |name: &str| variables.get(OsStr::new(name)).cloned();
        let loader = crate::loader::variables(
            &installation,
            &command,
            folder,
            self.plan.preload,
            inherited,
        )?;
        variables.extend(loader);

        // A bound rank cannot tell from its own share. This count heeds a container's quota too.
        let processors = thread::available_parallelism().map_or(1, usize::from);
        let oversubscribed = if self.ranks.len() > processors { "1" } else { "0" };
        variables.entry("KEEL_OVERSUBSCRIBED".into()).or_insert(oversubscribed.into());
        Ok(Found { index, path, variables })
    }

    fn program_at(&self, place: usize) -> (&Found, &Program) {
        let mut programs =
            self.programs.iter().map(|found| (found, &self.plan.programs[found.index]));
        let found = programs.find(|(_, program)| program.ranks.contains(&self.ranks[place]));
        found.expect("every rank has a program")
    }

    pub fn spawn(&self, place: usize, channel: &SideChannel, trap: &Trap) -> Result<Child, Report> {
        self.try_spawn(place, channel, trap).map_err(|error| self.failure(place, &error))
    }

    fn try_spawn(&self, place: usize, channel: &SideChannel, trap: &Trap) -> io::Result<Child> {
        let (rank, (found, program)) = (self.ranks[place], self.program_at(place));
        let (pmi, theirs) = UnixStream::pair()?;
        let (pmi_fd, channel_fd) = (theirs.as_raw_fd(), channel.descriptor());
        let cpus = self.shares[place].clone();
        let mut set = CpuSet::new();
        cpus.iter().flatten().try_for_each(|&cpu| set.set(cpu))?;
        let (is_bound, (soft, hard)) = (cpus.is_some(), self.open_files);

        let mut command = Command::new(&found.path);
        command.arg0(&program.command[0]).args(&program.command[1..]).current_dir(&program.folder);
        command.envs(&found.variables).envs([
            ("PMI_FD", pmi_fd.to_string()),
            ("OMPI_UNIVERSE_SIZE", self.plan.universe_size.to_string()),
            (side_channel::VARIABLE, channel.address(rank)),
        ]);
        let in_job = Place { index: rank, among: self.plan.host_of_rank.len() as u32 };
        let on_host = Place { index: place as u32, among: self.ranks.len() as u32 };
        command.envs(rank_variables(in_job, on_host)).envs(trap.variables());
        // They would lead a rank's children into the job that this launcher is part of.
        command.env_remove("PMIX_NAMESPACE").env_remove("PMIX_RANK");
        let merges = self.plan.merges_streams;
        command.stdin(if self.plan.readers.has(rank) { Stdio::piped() } else { Stdio::null() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // SAFETY: between fork and exec the closure only makes system calls, and `theirs` and
        // `channel` keep their descriptors open until after the spawn.
        unsafe {
            command.pre_exec(move || {
                set_pdeathsig(Signal::SIGKILL)?;
                for fd in [pmi_fd, channel_fd] {
                    fcntl(BorrowedFd::borrow_raw(fd), FcntlArg::F_SETFD(FdFlag::empty()))?;
                }
                setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
                if merges {
                    nix::unistd::dup2_stderr(BorrowedFd::borrow_raw(libc::STDOUT_FILENO))?;
                }
                if is_bound {
                    // Some sandboxes forbid it. Where it was asked for, it has been tried.
                    let _ = sched_setaffinity(Pid::from_raw(0), &set);
                }
                Ok(())
            });
        }
        // The agent reaps by id.
        let child = command.spawn()?;
        pmi.set_nonblocking(true)?;
        Ok(Child {
            pid: child.id() as i32,
            program: found.index,
            cpus,
            pmi,
            stdin: child.stdin.map(unblocked).transpose()?,
            stdout: unblocked(child.stdout.expect("piped"))?,
            stderr: unblocked(child.stderr.expect("piped"))?,
        })
    }

    pub fn failure(&self, place: usize, error: &io::Error) -> Report {
        let (rank, path) = (self.ranks[place], self.program_at(place).0.path.display());
        let (verdict, advice) = match error.raw_os_error().unwrap_or(0) {
            libc::EMFILE | libc::ENFILE => {
                (Verdict::Exhausted, "Each rank takes three descriptors: raise `ulimit -Hn` there.")
            }
            libc::EAGAIN | libc::ENOMEM => {
                (Verdict::Exhausted, "Raise `ulimit -u` there, or start fewer ranks.")
            }
            libc::ENOENT => {
                (Verdict::Misconfigured, "The file is there, so its interpreter is not.")
            }
            _ => (Verdict::Misconfigured, "Check that it is a program and may be executed."),
        };
        let summary = format!("cannot start {path} as rank {rank} on {}: {error}", self.host);
        Report::new(verdict, summary).advice(advice)
    }
}

fn unblocked(pipe: impl Into<OwnedFd>) -> io::Result<File> {
    let pipe = pipe.into();
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(pipe.into())
}
