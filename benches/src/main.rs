//! Runs the same MPI program on Keel and its peers, turn about, and prints the ratios.
//!
//! `cargo xtask bench` installs Keel and calls this. Read `rows.rs` first: it says what is timed.

mod libraries;
mod limits;
mod plot;
mod results;
mod rows;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use indicatif::ProgressBar;
use libraries::Library;
use results::{Sample, Samples};
use rows::{Job, Row, Set};
use std::path::PathBuf;
use std::time::Instant;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", about = "Compares Keel with MPICH, Open MPI and MVAPICH")]
struct Args {
    /// Where Keel is installed
    #[arg(long, hide = true)]
    prefix: PathBuf,
    /// Which rows to measure
    #[arg(long, value_delimiter = ',', default_value = "headline")]
    set: Vec<Set>,
    /// Keep only the rows whose label contains this
    #[arg(long)]
    only: Option<String>,
    /// How often each library takes its turn
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// Measure between two hosts, which must see this folder at the same path
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Compare with the MPI installed in this folder, in place of the usual peers; may be repeated
    #[arg(long, value_name = "PREFIX")]
    peer: Vec<PathBuf>,
    /// Where peers are installed, and the programs and the plot are written
    #[arg(long, default_value = "target/bench")]
    folder: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(matches!(args.hosts.len(), 0 | 2), "--hosts takes two hosts, as in --hosts a,b");
    std::fs::create_dir_all(&args.folder)?;
    let folder = args.folder.canonicalize()?;
    let libraries = libraries::find(&args.prefix, &args.peer, &folder, !args.hosts.is_empty())?;
    let mut jobs: Vec<_> = args.set.iter().flat_map(|set| set.jobs()).collect();
    for job in &mut jobs {
        job.rows.retain(|row| args.only.as_ref().is_none_or(|only| row.label.contains(only)));
    }
    jobs.retain(|job| !job.rows.is_empty());
    ensure!(!jobs.is_empty(), "no row's label contains the text given to --only");

    let mut samples = Samples::new(&libraries, &jobs);
    let progress = ProgressBar::new((args.repeats as usize * jobs.len() * libraries.len()) as u64);
    for repeat in 0..args.repeats as usize {
        for job in &jobs {
            // A different library goes first each time, so that none always follows the same one.
            for at in (0..libraries.len()).map(|turn| (turn + repeat) % libraries.len()) {
                let (taken, ended) = run(&libraries[at], job, &args.hosts)?;
                samples.add(at, job, &taken);
                match ended {
                    Ok(()) => {}
                    Err(error) if at == 0 => return Err(error),
                    Err(error) => progress.suspend(|| eprintln!("{error:#}")),
                }
                progress.inc(1);
            }
        }
    }
    progress.finish_and_clear();

    let tables = samples.by_placement();
    ensure!(
        !tables.is_empty(),
        "the cores moved, and no row has every library's time in one placement: raise --repeats"
    );
    for (number, results) in (1..).zip(tables) {
        let picture = folder.join(format!("ratios-{number}.svg"));
        plot::draw(&results, &picture)?;
        println!("{results}\nPlot: {}\n", picture.display());
    }
    match args.hosts.as_slice() {
        [a, b] => limits::between_hosts(a, b),
        _ => limits::on_this_host(),
    }
    Ok(())
}

/// A sample for each of the job's first rows, and the reason if that is not all or the job failed.
fn run(library: &Library, job: &Job, hosts: &[String]) -> Result<(Vec<Sample>, Result<()>)> {
    let began = Instant::now();
    let (output, mut ended) = library.run(job, hosts)?;
    let whole_job = Sample { time: began.elapsed().as_secs_f64() * 1e6, crossing: None };
    let sample_of = |row: &Row| match &row.argument {
        Some(argument) => printed_sample(&output, argument),
        None => ended.is_ok().then_some(whole_job),
    };
    let taken: Vec<_> = job.rows.iter().map_while(sample_of).collect();
    if let Some(row) = job.rows.get(taken.len()) {
        ended = ended.and(Err(anyhow!("{} printed no time for {}", library.name, row.label)));
    }
    Ok((taken, ended))
}

fn printed_sample(output: &str, argument: &str) -> Option<Sample> {
    let (time, crossing) = output
        .lines()
        .find_map(|line| line.strip_prefix(argument)?.strip_prefix(' ')?.split_once(' '))?;
    let crossing = Some(crossing.parse().ok()?).filter(|&it| it > 0.0);
    Some(Sample { time: time.parse().ok()?, crossing })
}
