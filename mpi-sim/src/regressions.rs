//! A search as a test: schedules that once failed are kept and tried first, and `KEEL_SEED` runs
//! one seed.

use crate::{Findings, Outcome, Record, Schedule, ScheduleFile, Search, Subject};
use mpi_core::report::Verdict;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const FOLDER: &str = "keel-regressions";
const SEED_VARIABLE: &str = "KEEL_SEED";

impl Search {
    /// As [`Search::run`], for a test called `name`.
    ///
    /// It first runs the schedules in `keel-regressions/NAME/`, in the package's folder, and adds
    /// there the shrunk schedule of a seed that fails. The seeds in `keel-regressions/NAME.txt` run
    /// next. If `KEEL_SEED` is set, it runs that seed alone.
    ///
    /// # Panics
    /// With the report, if a schedule fails or one of those files is damaged.
    #[track_caller]
    pub fn check<S: Subject>(
        &self,
        name: &str,
        draw: impl Fn(u64) -> Schedule + Sync,
        subject: impl Fn() -> S + Sync,
    ) -> Findings {
        let only = |seed: u64| Self { seeds: seed..seed.saturating_add(1), ..self.clone() };
        let folder = folder_for(name);
        let chosen = env::var(SEED_VARIABLE).ok();
        let chosen = chosen.filter(|seed| !["", "auto"].contains(&seed.trim()));
        let searches = match chosen.as_deref().map(parse_seed) {
            Some(Ok(seed)) => vec![only(seed)],
            Some(Err(cause)) => panic!("{SEED_VARIABLE}: {cause}"),
            None => match self.run_kept(&folder, &draw, &subject) {
                Ok(seeds) => seeds.into_iter().map(only).chain([self.clone()]).collect(),
                Err(message) => panic!("{message}"),
            },
        };
        let mut findings = Findings::default();
        for search in searches {
            findings = search.run(&draw, &subject);
            let Some(failure) = &findings.failure else { continue };
            let seed = failure.schedule.seed;
            let mut message = explain(failure);
            let _ = write!(message, "\n  To run it again, set {SEED_VARIABLE}={seed}.");
            if chosen.is_none() && failure.verdict() != Verdict::Misconfigured {
                let _ = match keep(&folder, failure) {
                    Ok(file) => write!(message, " Its schedule is kept in {}.", file.display()),
                    Err(cause) => write!(message, " Its schedule cannot be kept: {cause}"),
                };
            }
            panic!("{message}");
        }
        findings
    }

    /// Runs the kept schedules. Returns the seeds that are to run next, or the words for a failure.
    fn run_kept<S: Subject>(
        &self,
        folder: &Path,
        draw: impl Fn(u64) -> Schedule,
        subject: impl Fn() -> S,
    ) -> Result<Vec<u64>, String> {
        let list = folder.with_extension("txt");
        let mut seeds = read_seeds(&list).map_err(|it| format!("{}: {it}", list.display()))?;
        for path in schedules_in(folder).map_err(|it| format!("{}: {it}", folder.display()))? {
            let schedule = ScheduleFile::read(&path).map_err(|it| it.to_string())?.schedule;
            seeds.extend(Some(schedule.seed).filter(|seed| !seeds.contains(seed)));
            // Only its seed means anything to a test that has another number of ranks now.
            if schedule.ranks() != draw(schedule.seed).ranks() {
                continue;
            }
            // Another Keel's timing may not bring the matches about. But a program that has changed
            // may fail only without them, and one that is mended may not allow them at all.
            let mut forced = schedule.clone();
            forced.force_matches(|_| true);
            for schedule in [schedule, forced] {
                let outcome = subject().run(&schedule, Record::Everything);
                if !self.passes(&outcome) && outcome.verdict() != Verdict::Diverged {
                    let (report, path) = (explain(&outcome), path.display());
                    return Err(format!("{report}\n  This schedule is kept in {path}."));
                }
            }
        }
        Ok(seeds)
    }
}

fn explain(failure: &Outcome) -> String {
    [vec![failure.report.to_string()], failure.schedule.describe()].concat().join("\n  ")
}

fn folder_for(name: &str) -> PathBuf {
    let name = name.replace(|letter: char| !letter.is_alphanumeric() && letter != '_', "-");
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    package.join(FOLDER).join(if name.is_empty() { "-" } else { &name })
}

fn schedules_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())),
    };
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")));
    paths.sort();
    Ok(paths)
}

/// One seed may fail in several ways over the years, so the digest is part of the name.
fn keep(folder: &Path, failure: &Outcome) -> Result<PathBuf, String> {
    let (seed, digest) = (failure.schedule.seed, failure.digest as u32);
    let path = folder.join(format!("seed-{seed}-{digest:08x}.json"));
    fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    // The steps only serve to tell a changed program, which a mended one is.
    let file = ScheduleFile::new(&Outcome { steps: Vec::new(), trace: None, ..failure.clone() });
    file.write(&path).map_err(|report| report.summary).map(|()| path)
}

fn parse_seed(word: &str) -> Result<u64, String> {
    let seed = word.trim().parse().ok().filter(|seed| *seed != u64::MAX);
    seed.ok_or_else(|| format!("{word:?} is not a seed, which is a whole number"))
}

/// One on each line. `#` starts a comment.
fn read_seeds(file: &Path) -> Result<Vec<u64>, String> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.map_err(|error| error.to_string())?,
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let words = text.split(['\n', '\r']).filter_map(|line| line.split('#').next());
    words.filter(|word| !word.trim().is_empty()).map(parse_seed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_read_as_editors_save_them() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("seeds.txt");
        fs::write(&file, "\u{feff}# old\r\n7 # a race\r\n\r\n 8").unwrap();
        assert_eq!(read_seeds(&file), Ok(vec![7, 8]));
        fs::write(&file, "7\nseven\n").unwrap();
        assert!(read_seeds(&file).unwrap_err().contains("\"seven\" is not a seed"));
    }
}
