//! The launcher.
//!
//! `spelling` translates other launchers' flags, and a [`Job`] turns flags into a plan. The
//! `supervisor`, in the launching process, starts one `agent` on each host, directly or through ssh
//! or srun, and speaks `protocol` with it over its standard input and output: the launcher opens no
//! port. An agent starts its host's ranks, serves them PMI-1 and sends back their output. Every
//! decision about the job is the supervisor's.

pub mod agent;
mod binding;
mod environment;
mod flags;
mod foreign;
mod framing;
mod heartbeat;
mod hosts;
mod layout;
mod map_by;
mod mapping;
mod output;
mod placement;
mod protocol;
mod rank_file;
mod recording;
mod slurm;
mod spelling;
mod supervisor;
mod text_file;
mod topology;
pub mod universe;

use std::collections::HashSet;
use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use mpi_core::report::Report;
use mpi_runtime::Settings;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;

pub use environment::exported;
use flags::Launcher;
pub use flags::{Flags, Section};
use hosts::Slots;
use layout::Layout;
use output::Readers;
use protocol::{Plan, Program, Variables};
pub use spelling::respell;
use supervisor::{Options, Route};
use universe::{Origin, Universe};

/// How a job ended. The report has been printed.
#[derive(Serialize)]
pub struct Ending {
    #[serde(flatten)]
    pub report: Report,
    /// What the launcher should exit with.
    pub status: u8,
    /// The first warnings, stalls and survived faults.
    pub notices: Vec<Report>,
    /// What the ranks of a replay told of its faults and choices.
    #[serde(skip)]
    pub marks: Vec<mpi_sim::rerun::Mark>,
}

/// A job that is ready to start.
pub struct Job {
    flags: Flags,
    /// Where a rank has spawned it.
    origin: Option<Origin>,
    layout: Layout,
    programs: Vec<Program>,
    variables: Variables,
    /// The file to record it in.
    pub record: Option<PathBuf>,
}

impl Job {
    /// Places the ranks of `command`. Without `-n` there is one for each slot of the hosts.
    pub fn new(flags: &Flags, command: Vec<OsString>) -> anyhow::Result<Self> {
        let mut job = Self {
            flags: flags.clone(),
            origin: None,
            layout: Layout::new(flags)?,
            programs: Vec::new(),
            variables: environment::for_all_ranks(flags)?,
            record: None,
        };
        job.add(&flags.section, command)?;
        Ok(job)
    }

    /// Adds the ranks of another program, as after a `:`.
    pub fn add(&mut self, section: &Section, command: Vec<OsString>) -> anyhow::Result<()> {
        ensure!(!command.is_empty(), "the program to run is missing");
        let ranks = self.layout.place(section)?;
        let here = env::current_dir().context("cannot tell the current folder")?;
        let folder = section.wdir.as_ref().map_or(here.clone(), |folder| here.join(folder));
        let variables = environment::pairs(&section.env)?;
        let is_bare = !command[0].as_encoded_bytes().contains(&b'/');
        let folders = section.path.iter().filter(|_| is_bare).flat_map(env::split_paths);
        self.programs.push(Program {
            ranks,
            command,
            folder: folder.into(),
            search_first: folders.map(|folder| here.join(folder).into()).collect(),
            variables,
        });
        Ok(())
    }

    /// Places the first program anew, with one rank for each of `hosts`. Those count round and
    /// round the hosts that have ranks now.
    pub fn arrange(&mut self, hosts: &[u32]) -> anyhow::Result<()> {
        self.layout.seats.clear();
        let names = std::mem::take(&mut self.layout.placement).hosts;
        let slot = |&host: &u32| Slots::new(names[host as usize % names.len()].clone(), 1);
        self.programs[0].ranks =
            self.layout.placement.place(hosts.iter().map(slot).collect(), None)?;
        Ok(())
    }

    /// Each host that has ranks, with how many.
    pub fn hosts(&self) -> Vec<(String, u32)> {
        self.layout.placement.ranks_by_host()
    }

    /// Sets a variable in every rank.
    pub fn set_variable(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// The settings that all ranks get.
    pub fn settings(&self) -> Result<Settings, Report> {
        Settings::from_variables(env::vars_os().chain(self.variables.clone()))
    }

    /// Runs the job to its end, and those that it spawns. An error means that nothing was started.
    pub fn run(self) -> anyhow::Result<Ending> {
        let universe = Universe::of(&self);
        Ok(universe.conclude(self.run_in(&universe)?))
    }

    fn run_in(mut self, universe: &Arc<Universe>) -> anyhow::Result<Ending> {
        crate::installation::Installation::find()?;
        if let Some(handler) = self.flags.initial_errhandler.clone() {
            self.set_variable("KEEL_INITIAL_ERRHANDLER", handler);
        }
        // Refuses a bad value once, not once for each rank.
        let settings = self.settings()?;
        if self.flags.verbose {
            self.set_variable("KEEL_VERBOSE", "1");
        }
        if settings.startup_deadline.is_some() {
            self.set_variable(mpi_runtime::LAUNCHER_KEEPS_DEADLINE, "1");
        }
        let own_variables = self.programs.iter().flat_map(|program| program.variables.keys());
        let notes = foreign::notes(self.variables.keys().chain(own_variables));
        let mut said = HashSet::new();
        let notes = self.flags.ignored.iter().chain(&notes).filter(|note| said.insert(*note));
        for note in notes.filter(|_| self.origin.is_none()) {
            eprintln!("keel: {note}");
        }
        let routing = self.flags.output.resolve()?;
        let readers = if self.origin.is_none() { self.flags.output.stdin } else { Readers::None };
        let size = self.layout.placement.host_of_rank.len();
        let reader = if let Readers::Rank(rank) = readers { Some(rank) } else { None };
        for (flag, rank) in [("--stdin", reader), ("-output-from", routing.only_from)] {
            if let Some(rank) = rank.filter(|&rank| rank as usize >= size && self.origin.is_none())
            {
                bail!("{flag} names rank {rank}, and the job's last is {}", size - 1);
            }
        }
        let merges_streams = routing.merges;
        let placement = &self.layout.placement.host_of_rank;
        let record = |path| recording::Writer::create(path, &self.programs, placement);
        let recording = self.record.as_deref().map(record).transpose()?.map(Arc::new);
        let options = Options {
            recording: recording.clone(),
            routes: self.layout.placement.hosts.iter().map(|host| self.route(host)).collect(),
            ssh: self.flags.ssh(),
            inherit_environment: !self.flags.genvnone,
            routing,
            verbose: self.flags.verbose || settings.verbose,
            timeout: self.flags.timeout.filter(|&seconds| seconds > 0).map(Duration::from_secs),
            startup_deadline: settings.startup_deadline,
            stall_warning: settings.stall_warning,
            universe: universe.clone(),
            origin: self.origin.as_ref().map(|origin| origin.words.clone()),
        };
        let direct = (0..).zip(&options.routes).filter(|(_, route)| **route == Route::Direct);
        let universe_size = universe.size_for(&self);
        let plan = Plan {
            job: format!(
                "{}-{:08x}",
                std::process::id(),
                getrandom::u32().map_err(anyhow::Error::msg)?
            ),
            host_bindings: self.layout.placement.bindings(),
            hosts: self.layout.placement.hosts,
            direct: direct.map(|(host, _)| host).collect(),
            host_of_rank: self.layout.placement.host_of_rank,
            programs: self.programs,
            variables: self.variables,
            binding: self.layout.mapping.binding,
            seats: self.layout.seats,
            readers,
            merges_streams,
            preload: self.flags.preload,
            interactive: self.origin.is_none() && io::stdout().is_terminal(),
            silence: settings.path_deadline,
            universe_size,
            parent_port: self.origin.map(|origin| origin.port),
            recording: recording.as_ref().map(|writer| writer.target.clone()),
        };
        let ending = supervisor::run(plan, options)?;
        let unwritten = recording.and_then(|it| it.finish(&ending.report, ending.status).err());
        unwritten.inspect(|warning| eprintln!("{warning}"));
        Ok(ending)
    }

    fn route(&self, host: &str) -> Route {
        let by_slurm = slurm::in_allocation() && self.flags.remote_shell().is_none();
        let default = if by_slurm { Launcher::Slurm } else { Launcher::Ssh };
        let is_local = hosts::is_local(host, &hosts::own_name());
        match self.flags.launcher.unwrap_or(default) {
            Launcher::Slurm if self.layout.allocated || !is_local => Route::Slurm,
            Launcher::Ssh if !is_local => Route::Ssh,
            _ => Route::Direct,
        }
    }
}

/// The path of the `keel` binary, which must be the same on every host.
pub fn own_binary() -> anyhow::Result<PathBuf> {
    env::current_exe().context("cannot find Keel's own binary")
}

/// Makes room for `count` descriptors and a few more. Ranks inherit the limit, so it rises only at
/// need.
pub fn allow_descriptors(count: u64) -> nix::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(64 + count).min(hard), hard)
}

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
