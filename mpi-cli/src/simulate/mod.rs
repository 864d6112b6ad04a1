//! `keel sim`: runs a program under many schedules, and stops at the first that fails.

mod distinct;
mod ignoring;
mod keep_going;
mod python;
mod reporting;

pub use ignoring::Ignoring;
use reporting::{Listed, Shown, say};
pub use reporting::{Reporting, add_unwritten, explain};

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fabric_trait::Rank;
use fabric_trait::fault::FaultList;
use indicatif::{ProgressBar, ProgressStyle};
use mpi_core::Config;
use mpi_core::report::{Report, Verdict, count};
use mpi_runtime::Settings;
use mpi_sim::{
    Findings, Launch, Outcome, Paths, Program, Record, Rule, Schedule, ScheduleFile, Search,
    Subject,
};

use crate::installation::{Installation, find_program};

const BAR: &str = "{wide_bar} {pos}/{len} schedules, {per_sec}";
const USUAL_SEEDS: u64 = 100;

/// Runs a program on simulated hosts under many schedules, and stops at the first that fails.
#[derive(clap::Args)]
#[command(after_long_help = format!("{}\n\n{}", fault_table(), ignoring::check_table()))]
pub struct Args {
    /// The number of ranks
    #[arg(short = 'n', long = "np", value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..=Schedule::MOST_RANKS.into()))]
    ranks: u32,

    /// How many seeds to try [default: 100, or as many as --budget allows]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,

    /// The first of them
    #[arg(long, value_name = "S", default_value_t = 0)]
    first_seed: u64,

    /// Runs this seed alone, and shows the program's output
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "first_seed"])]
    seed: Option<u64>,

    /// The faults that seeds may switch on: none, all, or names with commas
    #[arg(long, value_name = "LIST", default_value = "all")]
    faults: FaultList,

    /// Lets writes to files fail, as on a full disk, to test how the program handles that
    #[arg(long)]
    failed_writes: bool,

    /// Passes a run that a fatal fault ends with the right verdict
    #[arg(long)]
    expect_fatal: bool,

    /// The fabrics to imitate [default: each seed picks]
    #[arg(long, value_parser = ["auto", "shm", "tcp", "verbs"])]
    fabric: Option<String>,

    /// Runs on modelled cards, with production's settings: connectx-6, connectx-6-roce or a file
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<String>,
    /// The machine's hosts, which the ranks fill in order [default: one for each rank]
    #[arg(long, value_name = "COUNT", requires = "machine", value_parser = clap::value_parser!(u32).range(1..))]
    hosts: Option<u32>,
    /// How many schedules to run at once
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: u16,

    /// Starts no seed after this much time, such as 30s or 2h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,

    /// How many polls in a row may find nothing before a rank is stalled [default: a million]
    #[arg(long, value_name = "COUNT")]
    polls: Option<u64>,

    /// Lists each distinct finding once, and searches on
    #[arg(short, long)]
    keep_going: bool,

    #[command(flatten)]
    ignoring: Ignoring,

    /// Leaves a failing schedule as it was found
    #[arg(long)]
    no_shrink: bool,

    /// Starts the program anew for each schedule, rather than forking it in MPI_Init
    #[arg(long)]
    no_fork: bool,

    /// A file for rank 0's standard input, which is otherwise empty
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,

    /// Writes the failing schedule, or that of --seed, for `keel replay`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Plants a bug in a debug build of Keel, for its own tests
    #[arg(long, value_name = "BUG", hide = true)]
    plant: Option<mpi_core::Bug>,

    #[command(flatten)]
    reporting: Reporting,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

fn fault_table() -> String {
    let rows = fabric_trait::fault::FaultKind::ALL.iter().map(|kind| {
        let fatal = if kind.survivable() { "" } else { " (not in `all`)" };
        format!("\n  {kind:21} {}{fatal}", kind.meaning())
    });
    format!("Faults:{}", rows.collect::<String>())
}

/// How to start `command` in `folder`, with this installation's library.
pub fn launch(command: &[String], folder: &Path) -> anyhow::Result<Launch> {
    let mut words: Vec<_> = command.iter().map(OsString::from).collect();
    let name = words.first().context("no program is named")?;
    ensure!(folder.is_dir(), "the folder {} is missing", folder.display());
    let program = find_program(name, std::env::var_os("PATH").as_deref(), folder);
    let installation = Installation::find()?;
    words[0] = program.with_context(|| format!("there is no program {name:?}"))?.into();
    let variables =
        crate::loader::variables(&installation, &words, folder, false, |it| std::env::var_os(it))?;
    let mut launch = Launch::new(words);
    launch.debug_info = crate::debug_info::answer;
    (launch.folder, launch.variables) = (Some(folder.to_owned()), variables);
    python::preload(&launch.command, &mut launch.variables);
    Ok(launch)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.reporting.guard(args.save.as_deref(), || simulate(&args))
}

fn simulate(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(
        !args.command.iter().any(|word| word == ":"),
        "`keel sim` runs one program, and cannot simulate `A : B`"
    );
    // Each rank of each job takes two.
    crate::launch::allow_descriptors(2 * u64::from(args.ranks) * u64::from(args.jobs))?;
    let folder = std::env::current_dir().context("cannot find the current folder")?;
    let mut launch = launch(&args.command, &folder)?;
    launch.input = args.input.as_ref().map(|input| folder.join(input));
    ensure!(
        launch.input.as_ref().is_none_or(|input| input.is_file() || !input.exists()),
        "--input must name a plain file, since each schedule reads it from the start"
    );
    (launch.forks, launch.patience) = (!args.no_fork, args.reporting.patience);
    launch.time_limit = args.reporting.time_limit;
    let first = args.seed.unwrap_or(args.first_seed);
    let unbounded = args.budget.map(|_| u64::MAX);
    let timed = args.machine.as_deref().map(|name| args.timed(name)).transpose()?;
    let rules = args.ignoring.rules()?;
    let draw = |seed| {
        let mut schedule = args.draw(seed, timed.as_ref());
        schedule.ignored.clone_from(&rules);
        schedule
    };
    let usual = if draw(first).is_timed { 1 } else { USUAL_SEEDS };
    let seeds = args.seed.map(|_| 1).or(args.seeds).or(unbounded).unwrap_or(usual);
    let mut search = Search::new(first..first.saturating_add(seeds));
    (search.jobs, search.budget) = (args.jobs.into(), args.budget);
    search.expect_fatal = args.expect_fatal;
    search.shrink = search.shrink.filter(|_| !args.no_shrink);

    ensure!(seeds == 1 || !search.seeds.is_empty(), "no seed comes after {first}");

    let began = Instant::now();
    let (mut findings, mut outcome) = (Findings::default(), None);
    if seeds == 1 {
        let only = Program::new(launch.clone()).run(&draw(first), Record::Everything);
        findings.count(&only);
        (outcome, launch.shows_output) = (Some(only), false);
    } else if !args.keep_going {
        findings = scan(args, &draw, &search, &mut launch, &|_| false);
        outcome = findings.failure.take();
    }
    let failure = outcome.take_if(|outcome| !search.passes(outcome));
    let (mut listed, mut early_end) = (Vec::new(), None);
    if args.keep_going && outcome.is_none() && !search.seeds.is_empty() {
        let saved_launch = launch.clone();
        let list = |failure: Outcome, added: &[Rule]| {
            let save = args.save.as_deref().map(|path| numbered(path, listed.len() + 1));
            let finding = args.tell_of(&failure, added, save.as_deref(), &saved_launch);
            say(&finding.report);
            listed.push(finding);
            outcome.get_or_insert(failure);
        };
        (findings, early_end) = keep_going::search(args, &draw, search.clone(), &mut launch, list);
    }
    // An inexact run may not fail a second time.
    if let Some(failure) = failure.filter(|_| listed.is_empty()) {
        let failure = match seeds == 1 && args.no_shrink {
            true => failure,
            false => search.refine(&mut Program::new(launch.clone()), failure),
        };
        listed.push(args.tell_of(&failure, &[], args.save.as_deref(), &launch));
        outcome = Some(failure);
    }
    let searched = format!(
        "{} of {}",
        count(findings.schedules, "schedule"),
        count(args.ranks.into(), "rank")
    );
    let mut report = match &listed[..] {
        [] => Report::new(Verdict::Ok, format!("{searched} passed in {:.1?}", began.elapsed())),
        [only] if !args.keep_going => only.report.clone(),
        _ => keep_going::overview(&listed, &searched, early_end),
    };
    match (&args.save, &outcome) {
        (Some(path), Some(passed)) if listed.is_empty() => {
            _ = args.save(passed, path, &launch, &mut report)
        }
        (Some(_), None) => report.advice.push("No schedule failed, so none is saved.".to_owned()),
        _ => {}
    }
    if outcome.is_none() || args.keep_going && !listed.is_empty() {
        listed.extend(warnings(&findings, &launch));
    }
    let shown = Shown { outcome: outcome.as_ref(), listed, is_overview: args.keep_going };
    args.reporting.finish_with(&args.command, report, first, &findings, shown)
}

/// `hang.json`, then `hang-2.json`.
fn numbered(path: &Path, number: usize) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number}"));
    path.extension().into_iter().for_each(|ending| name.extend([".".as_ref(), ending]));
    if number == 1 { path.to_owned() } else { path.with_file_name(name) }
}

/// The warnings of a search's checks. A run that gave each is made again, for its lines.
fn warnings(findings: &Findings, launch: &Launch) -> Vec<Listed> {
    let schedules: BTreeMap<_, _> = findings.warned.values().map(|it| (it.seed, it)).collect();
    let mut program = Program::new(launch.clone());
    let runs = schedules.into_values().map(|schedule| program.run(schedule, Record::Lines));
    runs.flat_map(|run| Listed::warnings_of(&run)).collect()
}

/// Forked ranks share the pipes and shared mappings that the program made before `MPI_Init`.
fn needs_a_fork(failure: &Outcome, launch: &Launch) -> bool {
    let mut fresh = launch.clone();
    fresh.forks = false;
    !failure.inexact
        && Program::new(fresh).run(&failure.schedule, Record::Verdict).verdict() == Verdict::Ok
}

/// The same run without the faults that never fired, which a replay would count as missed.
fn without_idle_faults(outcome: &Outcome, launch: &Launch) -> Option<Outcome> {
    let (mut schedule, mut quiet) = (outcome.schedule.clone(), launch.clone());
    schedule.faults.retain(|fault| outcome.fired.iter().any(|fired| fired.fault == *fault));
    quiet.shows_output = false;
    let run = || Program::new(quiet).run(&schedule, Record::Everything);
    (schedule != outcome.schedule).then(run).filter(|again| again.digest == outcome.digest)
}

/// It stops forking, and starts again, if that is what makes a seed fail.
fn scan(
    args: &Args,
    draw: &(impl Fn(u64) -> Schedule + Sync),
    search: &Search,
    launch: &mut Launch,
    is_known: &(impl Fn(&Outcome) -> bool + Sync),
) -> Findings {
    let bar = ProgressBar::no_length();
    bar.set_style(ProgressStyle::with_template(BAR).expect("the template is valid"));
    match args.budget.filter(|_| args.seeds.is_none()) {
        Some(_) => bar.set_style(
            ProgressStyle::with_template("{spinner} {pos} schedules in {elapsed}")
                .expect("the template is valid"),
        ),
        None => bar.set_length(search.seeds.end - search.seeds.start),
    }
    let counted = |seed| {
        bar.inc(1);
        draw(seed)
    };
    let findings = search.scan(counted, || Program::new(launch.clone()), is_known);
    bar.finish_and_clear();
    if launch.forks && findings.failure.as_ref().is_some_and(|it| needs_a_fork(it, launch)) {
        let summary = "a seed failed in ranks that were forked in MPI_Init, and not in fresh ones";
        say(Report::warning(summary).advice("Searching again with --no-fork."));
        launch.forks = false;
        return scan(args, draw, search, launch, is_known);
    }
    findings
}

impl Args {
    /// The settings that shape a run are written into its schedule, so that it replays anywhere.
    fn timed(&self, name: &str) -> anyhow::Result<Schedule> {
        let (mut machine, settings) = (mpi_sim::machine(name)?, Settings::from_env()?);
        machine.userfaultfd &= settings.registration_cache;
        let mut schedule = Schedule::timed(&machine, self.hosts.unwrap_or(self.ranks), self.ranks);
        let copy_threshold =
            settings.tuning.map_or(schedule.config.copy_threshold, |it| it.cma_from);
        schedule.config = Config { copy_threshold, ..settings.for_engine(Rank(0), 1) };
        schedule.hardware.connections = settings.connections;
        Ok(schedule)
    }

    /// On a machine, seed 0 with no faults is the timed run.
    fn draw(&self, seed: u64, timed: Option<&Schedule>) -> Schedule {
        let mut schedule = match timed {
            Some(timed) if self.faults.kinds().is_empty() && seed == 0 => timed.clone(),
            Some(timed) => timed.varied(seed, &self.faults),
            None => Schedule::draw(seed, self.ranks, &self.faults),
        };
        schedule.polls = self.polls.unwrap_or(schedule.polls);
        schedule.config.planted = self.plant;
        if self.failed_writes {
            schedule.fail_writes();
        }
        match self.fabric.as_deref() {
            Some("tcp") => schedule.paths = Paths::TCP,
            Some("verbs") => schedule.paths = Paths::VERBS,
            Some("shm") => {
                schedule.paths = Paths::AUTO;
                schedule.placement.fill(0);
            }
            Some(_) => schedule.paths = Paths::AUTO,
            None => {}
        }
        schedule
    }

    /// Words a failure that was reached with `added` rules, and saves its schedule if that is wanted.
    fn tell_of(
        &self,
        failure: &Outcome,
        added: &[Rule],
        save: Option<&Path>,
        launch: &Launch,
    ) -> Listed {
        let mut report = explain(failure);
        let saved = save.filter(|path| self.save(failure, path, launch, &mut report));
        if failure.verdict() != Verdict::Misconfigured {
            report
                .advice
                .push(format!("To replay it: {}", self.replay_command(failure, added, saved)));
        }
        Listed::new(report, failure.schedule.seed)
    }

    /// Returns whether it could, and else adds why not to `report`.
    fn save(&self, outcome: &Outcome, path: &Path, launch: &Launch, report: &mut Report) -> bool {
        let trimmed = without_idle_faults(outcome, launch);
        let mut file = ScheduleFile::new(trimmed.as_ref().unwrap_or(outcome));
        (file.command, file.input) = (self.command.clone(), launch.input.clone());
        file.folder = launch.folder.clone().unwrap_or_default();
        file.write(path).map_err(|failure| add_unwritten(report, failure)).is_ok()
    }

    fn replay_command(&self, failure: &Outcome, added: &[Rule], saved: Option<&Path>) -> String {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        if let Some(file) = saved {
            let file = text(file);
            let lead = if file.starts_with('-') { "./" } else { "" };
            let words = [format!("{lead}{file}")].into_iter().chain(self.reporting.limit_flags());
            return format!("keel replay {}", shell_words::join(words));
        }
        let flags = [
            ("-n", Some(self.ranks.to_string())),
            ("--seed", Some(failure.schedule.seed.to_string())),
            ("--faults", (self.faults != FaultList::all()).then(|| self.faults.to_string())),
            ("--fabric", self.fabric.clone()),
            ("--machine", self.machine.clone()),
            ("--hosts", self.hosts.map(|hosts| hosts.to_string())),
            ("--polls", self.polls.map(|polls| polls.to_string())),
            ("--plant", self.plant.map(|bug| bug.name().to_owned())),
            ("--input", self.input.as_deref().map(text)),
        ];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        let words = flags.flatten().chain(self.reporting.limit_flags());
        let words = words.chain(self.ignoring.flags(added));
        let words = words.chain(self.failed_writes.then(|| "--failed-writes".to_owned()));
        let words = words.chain(self.no_shrink.then(|| "--no-shrink".to_owned()));
        format!("keel sim {}", shell_words::join(words.chain(self.command.iter().cloned())))
    }
}
