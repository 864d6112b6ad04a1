//! The launch flags: Hydra's, with Open MPI's spellings as aliases.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::value_parser;

use super::agent::Binding;
use super::foreign::Foreign;
use super::hosts::{self, Slots};
use super::placement::MOST_RANKS;

fn rank_count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MOST_RANKS))
}

/// As under Hydra, an empty or negative time is no limit.
fn seconds(text: &str) -> Result<u64, std::num::ParseIntError> {
    if text.is_empty() { Ok(0) } else { Ok(text.parse::<i64>()?.max(0) as u64) }
}

/// Hydra's words for a size that it finds itself, or for none, leave it to Keel.
fn universe_size(text: &str) -> Result<u32, std::num::ParseIntError> {
    let is_open = ["", "system", "infinite"].contains(&&*text.to_lowercase());
    if is_open { Ok(0) } else { Ok(text.parse::<i32>()?.max(0) as u32) }
}

/// The flags that each program of `A : B` has for itself.
#[derive(clap::Args, Clone, Default)]
pub struct Section {
    /// How many ranks to start [default: one for each slot of the hosts]
    #[arg(short = 'n', long = "np", alias = "n", short_alias = 'c', value_name = "N")]
    #[arg(value_parser = rank_count(), allow_negative_numbers = true)]
    pub ranks: Option<u32>,

    /// The hosts, such as a,b or a:4,b:2 [default: the Slurm allocation, else this host]
    #[arg(long, short_alias = 'H', aliases = ["host", "hostlist"], value_name = "LIST")]
    pub hosts: Vec<String>,

    /// A file with one host on each line, as `host`, `host:4` or `host slots=4`
    #[arg(short = 'f', long, aliases = ["machinefile", "machine"], value_name = "FILE")]
    pub hostfile: Option<PathBuf>,

    /// Sets a variable for this program's ranks
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub env: Vec<OsString>,

    /// The folder that ranks start in [default: the current one]
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
}

impl Section {
    /// The hosts that these flags name; none if they name none.
    pub(super) fn slots(&self) -> anyhow::Result<Vec<Slots>> {
        let file = self.hostfile.as_deref().map(hosts::read_file).transpose()?;
        // As in Open MPI, a list picks from a file.
        if self.hosts.is_empty() {
            return Ok(file.unwrap_or_default());
        }
        hosts::parse_list(&self.hosts.join(","), &file.unwrap_or_default())
    }
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Launch flags (one dash or two)")]
pub struct Flags {
    #[command(flatten)]
    pub section: Section,

    /// How many ranks in a row go to each host, whatever its slots
    #[arg(long, short_alias = 'N', aliases = ["npernode", "perhost"], value_name = "N")]
    #[arg(value_parser = rank_count(), allow_negative_numbers = true)]
    pub ppn: Option<u32>,

    /// Sets a variable for all ranks
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub genv: Vec<OsString>,

    /// Passes a variable on to all ranks, or sets it
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    pub export: Vec<OsString>,

    /// Passes on every variable that does not describe this host or login (the default)
    #[arg(long, alias = "envall")]
    pub genvall: bool,

    /// Passes on only the variables that flags name
    #[arg(long, alias = "envnone", conflicts_with = "genvall")]
    pub genvnone: bool,

    /// Variables to pass on in spite of -genvnone
    #[arg(long, alias = "envlist", value_name = "NAMES", value_delimiter = ',')]
    pub genvlist: Vec<OsString>,

    /// Starts each line of output with its rank
    #[arg(long, short_alias = 'l', alias = "tag-output")]
    pub prepend_rank: bool,

    /// auto, none, hwthread, core, l3cache, numa or socket; core:4 gives each rank four cores.
    /// auto shares out the cores evenly if the ranks fit
    #[arg(long, alias = "binding", value_name = "WHAT", default_value = "auto")]
    pub bind_to: Binding,

    /// How to reach other hosts [default: slurm inside an allocation, else ssh]
    #[arg(long, alias = "bootstrap", value_name = "HOW")]
    pub launcher: Option<Launcher>,

    /// The program to use in place of ssh
    #[arg(long, alias = "bootstrap-exec", value_name = "PROGRAM", env = "HYDRA_LAUNCHER_EXEC")]
    pub launcher_exec: Option<OsString>,

    /// Preloads Keel with MPICH's ABI, in place of having the loader ask for it (LD_AUDIT)
    #[arg(long)]
    pub preload: bool,

    /// Shows what each rank waits for and ends the job after this long
    #[arg(long, value_name = "SECONDS", env = "MPIEXEC_TIMEOUT", value_parser = seconds)]
    pub timeout: Option<u64>,

    /// The error handler that ranks start with: mpi_errors_are_fatal, mpi_errors_abort or
    /// mpi_errors_return
    #[arg(long, value_name = "HANDLER")]
    pub initial_errhandler: Option<OsString>,

    /// The kinds of memory that the program asks for. It gets mpi and system, the host's memory
    #[arg(long, value_name = "KINDS")]
    pub memory_alloc_kinds: Option<OsString>,

    /// The value of MPI_UNIVERSE_SIZE [default: the slots of the hosts, else this host's cores]
    #[arg(long, value_name = "N", env = "MPIEXEC_UNIVERSE_SIZE", value_parser = universe_size)]
    pub usize: Option<u32>,
    /// Shows the phases of start-up, and where each rank runs
    #[arg(long, short_alias = 'v', aliases = ["report-bindings", "display-map"])]
    pub verbose: bool,

    #[command(flatten)]
    pub foreign: Foreign,
}

impl Flags {
    /// An empty variable names none.
    pub(super) fn remote_shell(&self) -> Option<PathBuf> {
        self.launcher_exec.as_ref().filter(|it| !it.is_empty()).map(PathBuf::from)
    }

    pub(super) fn ranks_per_host(&self) -> Option<u32> {
        self.ppn.or(self.foreign.ranks_per_host())
    }
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Launcher {
    /// One ssh for each host
    #[value(alias = "rsh")]
    Ssh,
    /// One srun for all hosts
    Slurm,
    /// Every host is this one
    Fork,
}
