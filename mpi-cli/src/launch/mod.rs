//! The launcher.
//!
//! A [`Job`] turns flags into a plan. The `supervisor`, in the launching process, starts one
//! `agent` on each host, directly or through ssh or srun, and speaks `protocol` with it over its
//! standard input and output: the launcher opens no port. An agent starts its host's ranks, serves
//! them PMI-1 and sends back their output. Every decision about the job is the supervisor's.

pub mod agent;
mod environment;
mod flags;
mod foreign;
mod framing;
mod heartbeat;
mod hosts;
mod placement;
mod protocol;
mod slurm;
mod spelling;
mod supervisor;
pub mod universe;

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use mpi_core::report::Report;
use mpi_runtime::Settings;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;

pub use environment::{exported, pairs};
use flags::Launcher;
pub use flags::{Flags, Section};
use hosts::Slots;
use placement::Placement;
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
    /// Whether the hosts are those of a Slurm allocation.
    allocated: bool,
    /// If not, it has one slot on this host.
    has_named_hosts: bool,
    /// Where a rank has spawned it.
    origin: Option<Origin>,
    placement: Placement,
    programs: Vec<Program>,
    variables: Variables,
}

impl Job {
    /// Places the ranks of `command`. Without `-n` there is one for each slot of the hosts.
    pub fn new(flags: &Flags, command: Vec<OsString>) -> anyhow::Result<Self> {
        let mut job = Self {
            flags: flags.clone(),
            allocated: false,
            has_named_hosts: true,
            origin: None,
            placement: Placement::default(),
            programs: Vec::new(),
            variables: environment::for_all_ranks(flags)?,
        };
        let mut slots = flags.section.slots()?;
        let mut files = hosts::FILE_VARIABLES.iter().filter_map(env::var_os);
        if let Some(file) = files.find(|file| slots.is_empty() && !file.is_empty()) {
            slots = hosts::read_file(file.as_ref())?;
        }
        if slots.is_empty() && slurm::in_allocation() {
            (slots, job.allocated) = (slurm::slots()?, true);
        }
        if slots.is_empty() {
            job.has_named_hosts = false;
            slots.push(Slots { host: hosts::own_name(), count: 1 });
        }
        job.place(&flags.section, slots, command)?;
        Ok(job)
    }

    /// Adds the ranks of another program, as after a `:`.
    pub fn add(&mut self, section: &Section, command: Vec<OsString>) -> anyhow::Result<()> {
        self.place(section, section.slots()?, command)
    }

    fn place(
        &mut self,
        section: &Section,
        mut slots: Vec<Slots>,
        command: Vec<OsString>,
    ) -> anyhow::Result<()> {
        ensure!(!command.is_empty(), "the program to run is missing");
        let own_name = hosts::own_name();
        for slots in &mut slots {
            if !self.allocated && hosts::is_local(&slots.host, &own_name) {
                slots.host.clone_from(&own_name);
            }
        }
        if let Some(count) = self.flags.ranks_per_host() {
            slots = placement::evenly(slots, count);
        } else if self.flags.foreign.maps_by_node() {
            slots = placement::in_turns(slots)?;
        }
        let ranks = self.placement.place(slots, section.ranks)?;
        let here = env::current_dir().context("cannot tell the current folder")?;
        let folder = section.wdir.as_ref().map_or(here.clone(), |folder| here.join(folder));
        let variables = environment::pairs(&section.env)?;
        self.programs.push(Program {
            ranks,
            command,
            folder: folder.into(),
            search_first: Vec::new(),
            variables,
        });
        Ok(())
    }

    /// Places the first program anew, with one rank for each of `hosts`. Those count round and
    /// round the hosts that have ranks now.
    pub fn arrange(&mut self, hosts: &[u32]) -> anyhow::Result<()> {
        let names = std::mem::take(&mut self.placement).hosts;
        let slot =
            |&host: &u32| Slots { host: names[host as usize % names.len()].clone(), count: 1 };
        self.programs[0].ranks = self.placement.place(hosts.iter().map(slot).collect(), None)?;
        Ok(())
    }

    /// Each host that has ranks, with how many.
    pub fn hosts(&self) -> Vec<(String, u32)> {
        self.placement.ranks_by_host()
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
        let notes = foreign::notes(&self.flags.foreign, self.variables.keys().chain(own_variables));
        for note in notes.into_iter().filter(|_| self.origin.is_none()) {
            eprintln!("keel: {note}");
        }
        let options = Options {
            routes: self.placement.hosts.iter().map(|host| self.route(host)).collect(),
            remote_shell: self.flags.remote_shell(),
            inherit_environment: !self.flags.genvnone,
            prepend_rank: self.flags.prepend_rank,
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
            hosts: self.placement.hosts,
            direct: direct.map(|(host, _)| host).collect(),
            host_of_rank: self.placement.host_of_rank,
            programs: self.programs,
            variables: self.variables,
            binding: self.flags.bind_to,
            preload: self.flags.preload,
            interactive: self.origin.is_none() && io::stdout().is_terminal(),
            silence: settings.path_deadline,
            universe_size,
            parent_port: self.origin.map(|origin| origin.port),
        };
        supervisor::run(plan, options)
    }

    fn route(&self, host: &str) -> Route {
        let by_slurm = slurm::in_allocation() && self.flags.remote_shell().is_none();
        let default = if by_slurm { Launcher::Slurm } else { Launcher::Ssh };
        let is_local = hosts::is_local(host, &hosts::own_name());
        match self.flags.launcher.unwrap_or(default) {
            Launcher::Slurm if self.allocated || !is_local => Route::Slurm,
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
