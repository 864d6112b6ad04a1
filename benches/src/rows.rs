//! What is timed, and what Keel aims for.

use clap::ValueEnum;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// Outside the headline rows, Keel is to be no slower than the best peer.
const LEVEL: f64 = 1.05;

#[derive(Clone, Copy, ValueEnum)]
pub enum Set {
    /// Ten rows between two ranks
    Headline,
    /// Latency from 1 B to 64 MiB, with warm buffers and with freshly written ones
    Sizes,
    /// Collectives, strided types, put and get, threads, 8 ranks, TCP, and starting a job
    Breadth,
    /// Collective writes and reads of a file, contiguous and interleaved
    Files,
}

#[derive(Clone, PartialEq)]
pub struct Row {
    pub label: String,
    /// For `measure.c`. With none, the whole job is timed.
    pub argument: Option<String>,
    /// Keel's time over the best peer's.
    pub target: f64,
}

/// Rows that are measured in one launch.
pub struct Job {
    pub ranks: usize,
    pub threads: bool,
    pub tcp: bool,
    /// The program is `files.c`, and not `measure.c`.
    pub files: bool,
    pub rows: Vec<Row>,
}

fn row(kind: &str, bytes: usize, target: f64) -> Row {
    let size = match bytes {
        0 => String::new(),
        1..KIB => format!(", {bytes} B"),
        KIB..MIB => format!(", {} KiB", bytes / KIB),
        _ => format!(", {} MiB", bytes / MIB),
    };
    let name = match kind {
        "fresh" => "latency of fresh data",
        "strided" => "strided latency",
        "match" => "match among 4,096",
        "write" => "write a file in blocks",
        "rewrite" => "write it again in blocks",
        "read" => "read it in blocks",
        other => other,
    };
    Row { label: format!("{name}{size}"), argument: Some(format!("{kind}:{bytes}")), target }
}

fn level(kinds: &[&str], sizes: &[usize]) -> Vec<Row> {
    kinds.iter().flat_map(|kind| sizes.iter().map(|&bytes| row(kind, bytes, LEVEL))).collect()
}

impl Row {
    pub fn is_headline(&self) -> bool {
        self.target < LEVEL
    }
}

impl Job {
    fn pair(rows: Vec<Row>) -> Self {
        Self { ranks: 2, threads: false, tcp: false, files: false, rows }
    }

    fn labelled(mut self, how: &str) -> Self {
        self.rows.iter_mut().for_each(|row| row.label = format!("{how}: {}", row.label));
        self
    }
}

impl Set {
    pub fn jobs(self) -> Vec<Job> {
        match self {
            Self::Headline => vec![Job::pair(vec![
                row("latency", 8, 0.70),
                row("latency", 4 * KIB, 0.95),
                row("latency", 64 * KIB, 0.75),
                row("latency", 4 * MIB, 0.70),
                row("stream", 8, 0.60),
                row("stream", MIB, 0.70),
                row("barrier", 0, 0.70),
                row("allreduce", 8, 0.70),
                row("allreduce", MIB, 0.85),
                row("match", 8, 0.80),
            ])],
            Self::Files => {
                // A block of 16 MiB is all of a rank's data.
                let blocks = [16 * MIB, 256 * KIB, 4 * KIB, 64];
                let rows =
                    ["write", "rewrite", "read"].map(|kind| blocks.map(|it| row(kind, it, 0.90)));
                vec![Job { files: true, ..Job::pair(rows.concat()) }]
            }
            Self::Sizes => {
                let sizes: Vec<_> = (0..=26).map(|power| 1 << power).collect();
                // A hypervisor tends to move the cores of a long job apart.
                let rows = level(&["latency", "fresh"], &sizes);
                rows.chunks(6).map(|rows| Job::pair(rows.to_vec())).collect()
            }
            Self::Breadth => {
                let (kinds, sizes) =
                    (["bcast", "alltoall", "strided", "put", "get"], [8, 16 * KIB, MIB]);
                let crowded =
                    [level(&["barrier"], &[0]), level(&["allreduce", "alltoall"], &[8, 64 * KIB])];
                let start =
                    Row { label: "start and end a job".into(), argument: None, target: LEVEL };
                vec![
                    Job::pair(level(&kinds, &sizes)),
                    Job { threads: true, ..Job::pair(level(&["latency", "stream"], &[8])) }
                        .labelled("threads"),
                    Job { ranks: 8, ..Job::pair(crowded.concat()) }.labelled("8 ranks"),
                    Job {
                        tcp: true,
                        ..Job::pair(level(&["latency"], &[8, 16 * KIB, 256 * KIB, 4 * MIB]))
                    }
                    .labelled("TCP"),
                    Job::pair(vec![start]),
                ]
            }
        }
    }
}
