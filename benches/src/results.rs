//! Medians, spreads and ratios, printed as a Markdown table.

use crate::libraries::Library;
use crate::rows::{Job, Mean, Row};
use std::fmt;
use std::ops::Range;

/// Cores are in two placements if the slow crossings take this many times as long as the quick.
const APART: f64 = 2.0;

/// Microseconds: of the operation, and of one cache line between the two ranks meanwhile.
#[derive(Clone, Copy)]
pub struct Sample {
    pub time: f64,
    pub crossing: Option<f64>,
}

/// For each row and each library, Keel first, what every repeat measured.
pub struct Samples {
    libraries: Vec<String>,
    rows: Vec<(Row, Vec<Vec<Sample>>)>,
}

/// One table.
pub struct Results {
    libraries: Vec<String>,
    crossing: Option<f64>,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub row: Row,
    /// For each library, Keel first: its microseconds in each repeat, in rising order.
    times: Vec<Vec<f64>>,
}

fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let at = sorted.len().checked_sub(1)? as f64 * share;
    let (below, above) = (sorted[at.floor() as usize], sorted[at.ceil() as usize]);
    Some(below + (above - below) * at.fract())
}

fn median(sorted: &[f64]) -> Option<f64> {
    quantile(sorted, 0.5)
}

/// The distance between the quartiles, over the median.
fn spread(sorted: &[f64]) -> Option<f64> {
    Some((quantile(sorted, 0.75)? - quantile(sorted, 0.25)?) / median(sorted)?)
}

impl Line {
    fn best_peer(&self) -> Option<(f64, &[f64])> {
        let peers = self.times[1..].iter().filter_map(|times| Some((median(times)?, &times[..])));
        peers.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Keel's median over the best peer's.
    pub fn ratio(&self) -> Option<f64> {
        Some(median(&self.times[0])? / self.best_peer()?.0)
    }

    fn spread(&self) -> Option<f64> {
        Some(spread(&self.times[0])?.max(spread(self.best_peer()?.1)?))
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

impl Samples {
    pub fn new(libraries: &[Library], jobs: &[Job]) -> Self {
        let row = |row: &Row| (row.clone(), vec![Vec::new(); libraries.len()]);
        Self {
            libraries: libraries.iter().map(|library| library.name.clone()).collect(),
            rows: jobs.iter().flat_map(|job| &job.rows).map(row).collect(),
        }
    }

    pub fn add(&mut self, library: usize, job: &Job, taken: &[Sample]) {
        for (row, &sample) in job.rows.iter().zip(taken) {
            for (_, samples) in self.rows.iter_mut().filter(|(it, _)| it == row) {
                samples[library].push(sample);
            }
        }
    }

    fn crossings(&self) -> impl Iterator<Item = f64> {
        self.rows.iter().flat_map(|(_, all)| all.iter().flatten()).filter_map(|it| it.crossing)
    }

    /// A hypervisor moves cores between one core complex and two, which changes every time
    /// severalfold. Only like is compared with like, so there may be a table for each.
    pub fn by_placement(&self) -> Vec<Results> {
        let crossings = sorted(self.crossings());
        let mut tables = match quantile(&crossings, 0.05).zip(quantile(&crossings, 0.95)) {
            Some((near, far)) if far > APART * near => {
                let between = (near * far).sqrt();
                vec![self.within(0.0..between), self.within(between..f64::INFINITY)]
            }
            _ => vec![self.within(0.0..f64::INFINITY)],
        };
        tables.retain(|table| !table.lines.is_empty());
        tables
    }

    /// Leaves out a row for which some library ran only in another placement.
    fn within(&self, crossings: Range<f64>) -> Results {
        let times = |all: &Vec<Sample>| {
            let here = all.iter().filter(|it| it.crossing.is_none_or(|it| crossings.contains(&it)));
            Some(sorted(here.map(|it| it.time))).filter(|here| here.is_empty() == all.is_empty())
        };
        let lines = self.rows.iter().filter_map(|(row, samples)| {
            Some(Line {
                row: row.clone(),
                times: samples.iter().map(times).collect::<Option<_>>()?,
            })
        });
        Results {
            libraries: self.libraries.clone(),
            crossing: median(&sorted(self.crossings().filter(|it| crossings.contains(it)))),
            lines: lines.collect(),
        }
    }
}

/// Three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(crossing) = self.crossing {
            writeln!(f, "While one cache line crossed between the cores in {crossing:.3} µs:\n")?;
        }
        writeln!(f, "| µs | {} | ratio | spread | target |", self.libraries.join(" | "))?;
        writeln!(f, "|---|{}", "--:|".repeat(self.libraries.len() + 3))?;
        for line in &self.lines {
            write!(f, "| {} |", line.row.label)?;
            for times in &line.times {
                write!(f, " {} |", median(times).map_or("failed".into(), figure))?;
            }
            let target = line.row.target;
            match line.ratio().zip(line.spread()) {
                Some((ratio, spread)) => {
                    let verdict = if ratio > target { ", missed" } else { "" };
                    writeln!(f, " {ratio:.2} | {:.0}% | {target:.2}{verdict} |", 100.0 * spread)?;
                }
                None => writeln!(f, " | | {target:.2} |")?,
            }
        }
        let mut means: Vec<_> = self.lines.iter().filter_map(|line| line.row.mean).collect();
        means.dedup();
        for mean @ Mean(set, target) in means {
            let lines = self.lines.iter().filter(|line| line.row.mean == Some(mean));
            let logarithms: Vec<_> = lines.filter_map(Line::ratio).map(f64::ln).collect();
            let rows = logarithms.len();
            let mean = (logarithms.iter().sum::<f64>() / rows as f64).exp();
            write!(f, "\nGeometric mean of {set} ({rows} rows, target {target:.2}): {mean:.2}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_compared_only_within_one_placement_of_the_cores() {
        let row = Row { label: "latency".into(), argument: None, target: 0.7, mean: None };
        let taken = |all: [(f64, f64); 3]| {
            all.map(|(time, crossing)| Sample { time, crossing: Some(crossing) }).to_vec()
        };
        let keel = taken([(1.0, 0.05), (1.0, 0.05), (6.0, 0.2)]);
        let peer = taken([(2.0, 0.05), (8.0, 0.2), (8.0, 0.2)]);
        let samples = Samples { libraries: Vec::new(), rows: vec![(row, vec![keel, peer])] };
        let ratios: Vec<_> = samples.by_placement().iter().map(|it| it.lines[0].ratio()).collect();
        assert_eq!(ratios, [Some(0.5), Some(0.75)]);
    }

    #[test]
    fn a_placement_that_some_library_never_ran_in_has_no_table() {
        let row = Row { label: "latency".into(), argument: None, target: 0.7, mean: None };
        let [near, far] = [0.05, 0.2].map(|it| Sample { time: it, crossing: Some(it) });
        let rows = vec![(row, vec![vec![near, near, far], vec![far, far]])];
        let tables = Samples { libraries: Vec::new(), rows }.by_placement();
        assert_eq!(tables.iter().map(|it| it.crossing).collect::<Vec<_>>(), [Some(0.2)]);
    }

    #[test]
    fn a_mean_is_of_the_rows_of_its_set_alone() {
        let line = |mean, time| Line {
            row: Row { label: "latency".into(), argument: None, target: 1.0, mean },
            times: vec![vec![time], vec![1.0]],
        };
        let set = Some(Mean("headline", 0.7));
        let lines = vec![line(set, 0.25), line(set, 1.0), line(None, 9.0)];
        let table = Results { libraries: Vec::new(), crossing: None, lines }.to_string();
        assert!(table.ends_with("headline (2 rows, target 0.70): 0.50"), "{table}");
    }

    #[test]
    fn the_ratio_is_to_the_best_median_among_the_peers_that_ran() {
        let row = Row { label: "latency".into(), argument: None, target: 0.7, mean: None };
        let times = vec![vec![1.0, 2.0, 9.0], vec![], vec![0.1, 8.0, 8.0], vec![3.0, 5.0]];
        assert_eq!(Line { row, times }.ratio(), Some(0.5));
    }
}
