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
    /// What stencil, particle, sparse, FFT, graph and PGAS codes do, between two ranks
    Applications,
    /// The same over TCP
    ApplicationsTcp,
    /// The same among 8 ranks
    ApplicationsOversubscribed,
    /// Collective writes and reads of a file, contiguous and interleaved
    Files,
}

#[derive(Clone, PartialEq)]
pub struct Row {
    pub label: String,
    /// For the program. With none, the whole job is timed.
    pub argument: Option<String>,
    /// Keel's time over the best peer's.
    pub target: f64,
    pub mean: Option<Mean>,
}

/// A geometric mean of rows' ratios: the name of their set, and its target.
#[derive(Clone, Copy, PartialEq)]
pub struct Mean(pub &'static str, pub f64);

/// One of `benches/programs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Measure,
    Applications,
    Files,
}

/// Rows that are measured in one launch.
pub struct Job {
    pub ranks: usize,
    pub threads: bool,
    pub tcp: bool,
    pub program: Program,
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
        other => &other.replace('_', " "),
    };
    Row {
        label: format!("{name}{size}"),
        argument: Some(format!("{kind}:{bytes}")),
        target,
        mean: None,
    }
}

fn level(kinds: &[&str], sizes: &[usize]) -> Vec<Row> {
    kinds.iter().flat_map(|kind| sizes.iter().map(|&bytes| row(kind, bytes, LEVEL))).collect()
}

/// The rows of `applications.c`, each with its bytes.
const APPLICATIONS: [(&str, usize); 32] = [
    ("halo", 512),
    ("halo", 16 * KIB),
    ("halo", 512 * KIB),
    ("polled_halo", 512),
    ("persistent_halo", 512),
    ("overlap", 128 * KIB),
    ("columns", 8 * KIB),
    ("faces", 32 * KIB),
    ("particles", 8 * KIB),
    ("shift", 2 * KIB),
    ("probed", 256),
    ("any_of_many", 64),
    ("sparse_exchange", 64),
    ("partitioned", 64 * KIB),
    ("idle_test", 0),
    ("idle_probe", 0),
    ("make_type", 0),
    ("pack", 16 * KIB),
    ("own_allreduce", 64),
    ("transpose", 64 * KIB),
    ("duplicate", 0),
    ("locked_put", 8),
    ("fenced_put", 8),
    ("posted_put", KIB),
    ("accumulate", 8 * KIB),
    ("fetch_and_add", 8),
    ("compare_and_swap", 8),
    ("created_get", 8),
    ("created_put", 64 * KIB),
    ("created_add", 8),
    ("dynamic_put", 8),
    ("shared_store", 64),
];

/// Each is timed in its blocking form and its non-blocking one.
const COLLECTIVES: [(&str, usize); 19] = [
    ("barrier", 0),
    ("bcast", KIB),
    ("gather", 64),
    ("gatherv", 256),
    ("scatter", 64),
    ("scatterv", 256),
    ("allgather", 8),
    ("allgatherv", KIB),
    ("alltoall", 8),
    ("alltoallv", 256),
    ("alltoallw", 256),
    ("reduce", 8),
    ("allreduce", 4 * KIB),
    ("reduce_scatter", KIB),
    ("reduce_scatter_block", 64),
    ("scan", 8),
    ("exscan", 8),
    ("neighbor_allgather", 64),
    ("neighbor_alltoall", 512),
];

/// `like` says how they are launched.
fn applications(like: Job, mean: Mean) -> Vec<Job> {
    let own = |kind: &str, bytes| Row { mean: Some(mean), ..row(kind, bytes, 1.10) };
    let forms = |(kind, bytes): (&str, usize)| [own(kind, bytes), own(&format!("i{kind}"), bytes)];
    let mut rows = APPLICATIONS.map(|(kind, bytes)| own(kind, bytes)).to_vec();
    rows.extend(COLLECTIVES.into_iter().flat_map(forms));
    let job = |rows: &[Row], threads| Job {
        program: Program::Applications,
        rows: rows.to_vec(),
        threads,
        ..like
    };
    // A hypervisor tends to move the cores of a long job apart.
    let mut jobs: Vec<_> = rows.chunks(10).map(|rows| job(rows, false)).collect();
    jobs.push(job(&[own("two_threads", 64)], true));
    jobs
}

impl Job {
    fn pair(rows: Vec<Row>) -> Self {
        Self { ranks: 2, threads: false, tcp: false, program: Program::Measure, rows }
    }

    fn with_mean(mut self, mean: Mean) -> Self {
        self.rows.iter_mut().for_each(|row| row.mean = Some(mean));
        self
    }

    fn labelled(mut self, how: &str) -> Self {
        self.rows.iter_mut().for_each(|row| row.label = format!("{how}: {}", row.label));
        self
    }
}

impl Set {
    pub fn jobs(self) -> Vec<Job> {
        match self {
            Self::Headline => vec![
                Job::pair(vec![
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
                ])
                .with_mean(Mean("headline", 0.70)),
            ],
            Self::Applications => applications(Job::pair(Vec::new()), Mean("applications", 0.65)),
            Self::ApplicationsTcp => {
                let like = Job { tcp: true, ..Job::pair(Vec::new()) };
                let jobs = applications(like, Mean("applications over TCP", 0.90));
                jobs.into_iter().map(|job| job.labelled("TCP")).collect()
            }
            Self::ApplicationsOversubscribed => {
                let like = Job { ranks: 8, ..Job::pair(Vec::new()) };
                let jobs = applications(like, Mean("applications among 8 ranks", 0.90));
                jobs.into_iter().map(|job| job.labelled("8 ranks")).collect()
            }
            Self::Files => {
                // A block of 16 MiB is all of a rank's data.
                let blocks = [16 * MIB, 256 * KIB, 4 * KIB, 64];
                let rows =
                    ["write", "rewrite", "read"].map(|kind| blocks.map(|it| row(kind, it, 0.90)));
                vec![
                    Job { program: Program::Files, ..Job::pair(rows.concat()) }
                        .with_mean(Mean("files", 0.90)),
                ]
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
                let rows =
                    [level(&["barrier"], &[0]), level(&["allreduce", "alltoall"], &[8, 64 * KIB])];
                let start = Row {
                    label: "start and end a job".into(),
                    argument: None,
                    target: LEVEL,
                    mean: None,
                };
                vec![
                    Job::pair(level(&kinds, &sizes)),
                    Job { threads: true, ..Job::pair(level(&["latency", "stream"], &[8])) }
                        .labelled("threads"),
                    Job { ranks: 8, ..Job::pair(rows.concat()) }.labelled("8 ranks"),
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
