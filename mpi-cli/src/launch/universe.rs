//! All the jobs of one launcher: the first, and those that ranks spawn. Each has a supervisor on a
//! thread of its own. They share the hosts and the published names, and end together if one fails.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, bail};
use clap::{Args, FromArgMatches};
use mpi_core::report::{Report, Verdict};
use mpi_core::{Error, ErrorClass};
use mpi_runtime::{Names, Service, Spawn};

use super::layout::Layout;
use super::placement::Placement;
use super::protocol::Variables;
use super::{Ending, Flags, Job, Section};

/// The most that is said of why a job could not start.
const LONGEST_CAUSE: usize = 2000;

pub type Answer = mpi_core::Result<Vec<u8>>;

/// What a spawned job knows of where it comes from.
#[derive(Clone)]
pub struct Origin {
    pub port: String,
    /// For its reports.
    pub words: String,
}

pub struct Universe {
    slots: u32,
    /// The ranks of the first job.
    launched: u32,
    flags: Flags,
    /// Has no ranks.
    layout: Layout,
    began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Has no ranks, and goes on from the slot after the last that was taken.
    placement: Placement,
    names: Names,
    /// How to end each job that runs, by its name.
    running: BTreeMap<String, Box<dyn Fn() + Send>>,
    threads: Vec<JoinHandle<()>>,
    jobs: u32,
    is_ending: bool,
    /// The first, with its status.
    failure: Option<(Report, u8)>,
    /// Summaries, since a signal or a timeout ends each job with the same.
    said: HashSet<String>,
    notices: Vec<Report>,
}

impl Universe {
    pub fn of(first: &Job) -> Arc<Self> {
        let (flags, placement) = (first.flags.clone(), first.layout.placement.sequel());
        let cores = || thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let slots = if first.layout.has_named_hosts { placement.slots() } else { cores() };

        Arc::new(Self {
            slots: flags.usize.filter(|&size| size > 0).unwrap_or(slots),
            launched: first.layout.placement.host_of_rank.len() as u32,
            flags,
            layout: first.layout.for_spawned(Placement::default()),
            began: Instant::now(),
            state: Mutex::new(State { placement, ..State::default() }),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `MPI_UNIVERSE_SIZE` for a job, which is never fewer than run with it.
    pub fn size_for(&self, job: &Job) -> u32 {
        let spawned =
            job.origin.as_ref().map_or(0, |_| job.layout.placement.host_of_rank.len() as u32);
        self.slots.max(self.launched + spawned)
    }

    /// Counts the jobs, from 0.
    pub fn next_number(&self) -> u32 {
        let mut state = self.state();
        state.jobs += 1;
        state.jobs - 1
    }

    /// What is left of `-timeout`.
    pub fn time_left(&self, limit: Duration) -> Duration {
        limit.saturating_sub(self.began.elapsed())
    }

    /// `end` is called if another job fails.
    pub fn enter(&self, job: &str, end: impl Fn() + Send + 'static) {
        let mut state = self.state();
        if state.is_ending {
            end();
        }
        state.running.insert(job.to_owned(), Box::new(end));
    }

    pub fn leave(&self, job: &str) {
        let mut state = self.state();
        state.running.remove(job);
        state.names.forget(job);
    }

    /// Returns whether the user is yet to be told. A fatal failure ends the other jobs.
    pub fn fail(&self, job: &str, (report, status): (&Report, u8), is_fatal: bool) -> bool {
        let mut state = self.state();
        let is_news = !state.is_ending && state.said.insert(report.summary.clone());
        if is_news && (is_fatal || state.failure.is_none()) {
            state.failure = Some((report.clone(), status));
        }
        if is_fatal && !std::mem::replace(&mut state.is_ending, true) {
            state.running.iter().filter(|(name, _)| *name != job).for_each(|(_, end)| end());
        }
        is_news
    }

    /// Waits for the jobs that outlive the first, and gives the ending of all.
    pub fn conclude(&self, mut first: Ending) -> Ending {
        let next = || self.state().threads.pop();
        while let Some(thread) = next() {
            // One that panics has said so.
            let _ = thread.join();
        }
        let mut state = self.state();
        if let Some(failure) = state.failure.take() {
            (first.report, first.status) = failure;
        }
        first.notices.append(&mut state.notices);
        first
    }

    /// Serves a rank of `job` that is `who`, and has `variables`. A spawn is answered at its end.
    pub fn serve(
        self: &Arc<Self>,
        service: Service,
        (job, who, variables): (&str, String, Variables),
        answer: impl FnOnce(Answer) + Send + 'static,
    ) {
        let Service::Spawn(spawn) = service else {
            return answer(self.state().names.serve(&service, job));
        };
        let universe = self.clone();
        let run = move || {
            let ending =
                universe.place(spawn, &who, variables).and_then(|job| job.run_in(&universe));
            let report = ending.map_or_else(crate::report_of, |mut ending| {
                universe.state().notices.append(&mut ending.notices);
                ending.report
            });
            answer(answer_for(&report));
        };
        let mut state = self.state();
        state.threads.retain(|thread| !thread.is_finished());
        state.threads.push(thread::spawn(run));
    }

    fn place(&self, spawn: Spawn, who: &str, variables: Variables) -> anyhow::Result<Job> {
        let mut state = self.state();
        let programs = spawn.commands.iter().filter_map(|command| command.words.first());
        let programs = mpi_core::report::list(programs.map(|program| program.display()));
        let words = format!("its job runs {programs}, and was spawned by {who}");
        let mut job = Job {
            flags: self.flags.clone(),
            record: None,
            origin: Some(Origin { port: spawn.port, words }),
            layout: self.layout.for_spawned(state.placement.sequel()),
            programs: Vec::new(),
            variables,
        };
        let from_parent = |path: &OsString| Path::new(&spawn.folder).join(path);
        for command in spawn.commands {
            let section = Section {
                ranks: Some(command.ranks),
                hosts: command.hosts.into_iter().collect(),
                hostfile: command.host_file.as_ref().map(from_parent),
                env: command.variables.into_iter().flat_map(<[_; 2]>::from).collect(),
                wdir: Some(
                    command.folder.as_ref().map_or(spawn.folder.clone().into(), from_parent),
                ),
                ..Section::default()
            };
            job.add(&section, command.words)?;
            let folders = command.search_path.iter().flat_map(env::split_paths);
            job.programs.last_mut().expect("it was just added").search_first =
                folders.map(|folder| from_parent(&folder.into()).into()).collect();
        }
        if !job.layout.has_named_hosts {
            state.placement = job.layout.placement.sequel();
        }
        Ok(job)
    }
}

fn answer_for(report: &Report) -> Answer {
    if report.verdict == Verdict::Ok {
        return Ok(Vec::new());
    }
    let cause = format!("the new job has failed: {}", report.summary);
    Err(Error::new(ErrorClass::Spawn, format!("{cause:.LONGEST_CAUSE$}")))
}

/// `keel spawn`: the launcher of a job whose parent has none of Keel's. The request comes on
/// standard input, which is a socket, and the answer goes back on it.
pub fn run_alone() -> anyhow::Result<ExitCode> {
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut request = Vec::new();
    line.read_to_end(&mut request).context("reading the request")?;
    let Some(service @ Service::Spawn(_)) = mpi_runtime::read_service(&request) else {
        bail!("the request comes from another build of Keel");
    };
    // The parent is taken to have the first slot, and the flags that variables can give.
    let flags = Flags::from_arg_matches(
        &Flags::augment_args(clap::Command::new("keel"))
            .try_get_matches_from(["keel", "-n", "1"])?,
    )?;
    let parent = Job::new(&flags, vec!["parent".into()])?;
    let (universe, who) = (Universe::of(&parent), format!("process {}", nix::unistd::getppid()));
    let answer = move |answer| mpi_runtime::write_answer(line, &answer);
    universe.serve(service, ("", who, parent.variables), answer);
    let report = Report::new(Verdict::Ok, "");
    let none = Ending { report, status: 0, notices: Vec::new(), marks: Vec::new() };
    Ok(universe.conclude(none).status.into())
}
