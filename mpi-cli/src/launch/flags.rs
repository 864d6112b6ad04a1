//! The launch flags as Keel spells them. `spelling/table.rs` has every other spelling.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::value_parser;

use super::hosts::{self, Slots};
use super::mapping::MappingFlags;
use super::output::OutputFlags;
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
    #[arg(long, short_alias = 'H', value_name = "LIST")]
    pub hosts: Vec<String>,

    /// A file with one host on each line, as `host`, `host:4` or `host slots=4`
    #[arg(short = 'f', long, value_name = "FILE")]
    pub hostfile: Option<PathBuf>,

    /// Sets a variable for this program's ranks
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub env: Vec<OsString>,

    /// The folder that ranks start in [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub wdir: Option<PathBuf>,

    /// Folders to look in for the program before those of PATH, with `:` between them
    #[arg(long, value_name = "DIRS")]
    pub path: Option<OsString>,

    /// How many ranks in a row go to each host, whatever its slots
    #[arg(long, short_alias = 'N', value_name = "N")]
    #[arg(value_parser = rank_count(), allow_negative_numbers = true)]
    pub ppn: Option<u32>,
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
#[command(next_help_heading = "Launch flags (one dash or two)", args_override_self = true)]
pub struct Flags {
    #[command(flatten)]
    pub section: Section,

    /// Sets a variable for all ranks
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub genv: Vec<OsString>,

    /// Passes a variable on to all ranks, or sets it. NAME* is all that start so
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    pub export: Vec<OsString>,

    /// Passes on every variable that does not describe this host or login (the default)
    #[arg(long)]
    pub genvall: bool,

    /// Passes on only the variables that flags name
    #[arg(long, overrides_with = "genvall")]
    pub genvnone: bool,

    /// Variables to pass on in spite of -genvnone
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub genvlist: Vec<OsString>,

    /// How to reach other hosts [default: slurm inside an allocation, else ssh]
    #[arg(long, value_name = "HOW")]
    pub launcher: Option<Launcher>,

    /// The program to use in place of ssh
    #[arg(long, value_name = "PROGRAM", env = "HYDRA_LAUNCHER_EXEC")]
    pub launcher_exec: Option<OsString>,

    /// Forces Keel's library on whatever a program loads or starts, even if it seems to need no help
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
    #[arg(long, short_alias = 'v')]
    pub verbose: bool,

    /// The only scheduler to take hosts from
    #[arg(long, value_name = "NAME")]
    pub rmk: Option<Scheduler>,

    /// For a job that neither flags nor a scheduler give hosts.
    #[arg(long, hide = true)]
    default_hostfile: Option<PathBuf>,
    #[arg(long, hide = true)]
    default_hosts: Option<String>,
    /// Open MPI's stand-in for ssh, which unlike Hydra's is not used in an allocation.
    #[arg(long, hide = true)]
    ssh_command: Option<String>,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    ssh_arguments: Option<String>,
    /// A line to print about a flag of another launcher.
    #[arg(long, hide = true, allow_hyphen_values = true)]
    pub ignored: Vec<String>,

    #[command(flatten)]
    pub mapping: MappingFlags,

    #[command(flatten)]
    pub output: OutputFlags,
}

impl Flags {
    /// An empty variable names none.
    pub(super) fn remote_shell(&self) -> Option<PathBuf> {
        self.launcher_exec.as_ref().filter(|it| !it.is_empty()).map(PathBuf::from)
    }

    /// The program that reaches another host, and its first arguments.
    pub(super) fn ssh(&self) -> Vec<OsString> {
        // Open MPI lists alternatives, as in `ssh : rsh`.
        let command = self.ssh_command.iter().flat_map(|it| it.split_whitespace());
        let mut words: Vec<OsString> = match self.remote_shell() {
            Some(program) => vec![program.into()],
            None => command.take_while(|word| *word != ":").map(Into::into).collect(),
        };
        if words.is_empty() {
            words.push("ssh".into());
        }
        words
            .extend(self.ssh_arguments.iter().flat_map(|it| it.split_whitespace()).map(Into::into));
        words
    }

    pub(super) fn default_slots(&self) -> anyhow::Result<Vec<Slots>> {
        let hostfile = self.default_hostfile.clone().filter(|file| file.as_os_str() != "none");
        let hosts = self.default_hosts.iter().cloned().collect();
        Section { hosts, hostfile, ..Section::default() }.slots()
    }
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Scheduler {
    /// None
    User,
    Slurm,
    Pbs,
    Lsf,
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
