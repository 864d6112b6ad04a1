//! What a report of a hang says of the threads that wait outside MPI.

use fabric_trait::Rank;
use mpi_core::report::{self, Report};

const MOST_LINES: usize = 16;

/// Ranks whose threads wait alike share a line.
pub(super) fn add_lines(report: &mut Report, threads: &[(Rank, Vec<String>)]) {
    let (mut lines, mut left_out): (Vec<(&str, Vec<Rank>)>, u64) = (Vec::new(), 0);
    // A deadlock among one rank's threads has its lines already.
    for (rank, own) in threads.iter().filter(|(_, own)| !report.evidence.starts_with(own)) {
        for line in own {
            match lines.iter().position(|(known, _)| known == line) {
                Some(at) => lines[at].1.push(*rank),
                None if lines.len() < MOST_LINES => lines.push((line, vec![*rank])),
                None => left_out += 1,
            }
        }
    }
    let lines =
        lines.into_iter().map(|(line, ranks)| format!("in {}, {line}", report::ranks(ranks)));
    report.evidence.extend(lines);
    if left_out > 0 {
        report.evidence.push(format!("and {} outside MPI", report::count(left_out, "more thread")));
    }
}
