//! Medians, spreads and ratios, printed as a Markdown table.

use crate::libraries::Library;
use crate::rows::{Job, Row};
use std::fmt;

pub struct Results {
    libraries: Vec<String>,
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

impl Results {
    pub fn new(libraries: &[Library], jobs: &[Job]) -> Self {
        let line = |row: &Row| Line { row: row.clone(), times: vec![Vec::new(); libraries.len()] };
        Self {
            libraries: libraries.iter().map(|library| library.name.clone()).collect(),
            lines: jobs.iter().flat_map(|job| &job.rows).map(line).collect(),
        }
    }

    pub fn add(&mut self, library: usize, job: &Job, times: &[f64]) {
        for (row, &time) in job.rows.iter().zip(times) {
            for line in self.lines.iter_mut().filter(|line| line.row.label == row.label) {
                let times = &mut line.times[library];
                times.insert(times.partition_point(|&other| other < time), time);
            }
        }
    }
}

/// Three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        let logarithms: Vec<_> = self.lines.iter().filter_map(Line::ratio).map(f64::ln).collect();
        let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
        write!(f, "\nGeometric mean of the ratios: {mean:.2}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_to_the_best_median_among_the_peers_that_ran() {
        let row = Row { label: "latency".into(), argument: None, target: 0.7 };
        let times = vec![vec![1.0, 2.0, 9.0], vec![], vec![0.1, 8.0, 8.0], vec![3.0, 5.0]];
        assert_eq!(Line { row, times }.ratio(), Some(0.5));
    }
}
