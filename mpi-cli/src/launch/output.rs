//! The flags that say where the ranks' input and output go, and how lines are marked.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::str::FromStr;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

use super::binding::keyword;
use super::protocol::Stream;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Input and output")]
pub struct OutputFlags {
    /// The rank that reads standard input, or all, or none
    #[arg(long, value_name = "RANK", default_value = "0")]
    pub stdin: Readers,

    /// Starts each line of output with its rank
    #[arg(long, short_alias = 'l')]
    prepend_rank: bool,

    /// Starts each line with this, where %r is the rank, %h its host, %p that host's number, %g
    /// the job's number and %t the seconds since the start
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    prepend_pattern: Option<OsString>,

    /// Starts each line with the date and time
    #[arg(long)]
    timestamp_output: bool,

    /// Writes standard output to these files instead, such as out.%r
    #[arg(long, value_name = "PATTERN")]
    outfile_pattern: Option<OsString>,

    /// The same for standard error
    #[arg(long, value_name = "PATTERN")]
    errfile_pattern: Option<OsString>,

    /// Also writes each rank's output to DIR/1/rank.N/stdout and stderr; with :nocopy, only there
    #[arg(long, value_name = "DIR")]
    output_filename: Option<OsString>,

    /// Any of tag, timestamp, merge, dir=DIR and file=NAME, as in Open MPI 5
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    output: Vec<String>,

    /// Sends the ranks' standard error where their standard output goes
    #[arg(long)]
    merge_stderr_to_stdout: bool,

    /// Shows only this rank's output
    #[arg(long, value_name = "RANK")]
    output_from: Option<u32>,
}

/// The ranks that get standard input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Readers {
    Rank(u32),
    All,
    None,
}

impl Default for Readers {
    fn default() -> Self {
        Self::Rank(0)
    }
}

impl Readers {
    pub fn has(self, rank: u32) -> bool {
        self == Self::All || self == Self::Rank(rank)
    }
}

impl FromStr for Readers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match keyword(text, "all none") {
            Some("all") => Ok(Self::All),
            Some(_) => Ok(Self::None),
            None => text.parse().map(Self::Rank).map_err(|_| "use one rank, all or none"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(Vec<u8>),
    Rank,
    /// With zeros in front, so that files are listed in order.
    PaddedRank,
    Host,
    HostNumber,
    /// The first job has this number.
    Job(u32),
    Seconds,
    Date,
    Stream,
}

/// What a pattern's pieces stand for.
pub struct Facts<'a> {
    pub rank: u32,
    pub ranks: usize,
    pub host: &'a str,
    pub host_number: u32,
    pub job: u32,
    pub seconds: u64,
    pub stream: Stream,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pattern(Vec<Piece>);

fn text(text: impl AsRef<OsStr>) -> Piece {
    Piece::Text(text.as_ref().as_bytes().to_vec())
}

impl Pattern {
    fn parse(pattern: &OsStr) -> anyhow::Result<Self> {
        let (mut bytes, mut pieces) = (pattern.as_bytes().iter(), Vec::new());
        while let Some(&byte) = bytes.next() {
            pieces.push(match (byte == b'%').then(|| bytes.next()) {
                None | Some(Some(b'%')) => Piece::Text(vec![byte]),
                Some(Some(b'r')) => Piece::Rank,
                Some(Some(b'h')) => Piece::Host,
                Some(Some(b'p')) => Piece::HostNumber,
                Some(Some(b'g')) => Piece::Job(0),
                Some(Some(b't')) => Piece::Seconds,
                Some(_) => {
                    bail!("in the pattern {pattern:?}, a % must be followed by r, h, p, g, t or %")
                }
            });
        }
        Ok(Self(pieces))
    }

    pub fn fill(&self, facts: &Facts) -> OsString {
        let fill = |piece: &Piece| match piece {
            Piece::Text(bytes) => bytes.clone(),
            Piece::Rank => facts.rank.to_string().into(),
            Piece::PaddedRank => {
                format!("{:01$}", facts.rank, facts.ranks.to_string().len()).into()
            }
            Piece::Host => facts.host.into(),
            Piece::HostNumber => facts.host_number.to_string().into(),
            Piece::Job(first) => (first + facts.job).to_string().into(),
            Piece::Seconds => facts.seconds.to_string().into(),
            Piece::Date => date(),
            Piece::Stream => if facts.stream == Stream::Out { "out" } else { "err" }.into(),
        };
        OsString::from_vec(self.0.iter().flat_map(fill).collect())
    }
}

/// The local time, as Open MPI gives it.
fn date() -> Vec<u8> {
    let mut text = [0u8; 64];
    // SAFETY: zeroes are a valid `tm`, and `strftime` is told the length of its buffer.
    let length = unsafe {
        let (now, mut fields) = (libc::time(std::ptr::null_mut()), std::mem::zeroed());
        libc::localtime_r(&now, &mut fields);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%a %b %e %T %Y".as_ptr(), &fields)
    };
    text[..length].to_vec()
}

/// What the flags come to.
#[derive(Clone, Default)]
pub struct Routing {
    pub prefix: Pattern,
    /// For each stream.
    pub files: [Option<Pattern>; 2],
    /// Whether what goes to a file is printed too.
    pub copies: bool,
    pub merges: bool,
    pub only_from: Option<u32>,
}

impl OutputFlags {
    pub fn resolve(&self) -> anyhow::Result<Routing> {
        let (merges, only_from) = (self.merge_stderr_to_stdout, self.output_from);
        let mut routing = Routing { merges, only_from, ..Routing::default() };
        let mut tag = self.prepend_rank.then(|| vec![text("["), Piece::Rank, text("] ")]);
        let (mut is_dated, mut has_files) = (self.timestamp_output, false);
        let in_folder =
            self.output_filename.iter().map(|it| OsString::from_iter(["dir=".as_ref(), &**it]));
        for option in in_folder.chain(self.output.iter().map(OsString::from)) {
            let mut words = option.as_bytes().split(|&byte| byte == b':').map(OsStr::from_bytes);
            let (name, value) = super::environment::split(words.next().unwrap_or_default());
            let (mut copies, mut job) = (true, vec![Piece::Job(1), text("/")]);
            for word in words.flat_map(|it| it.as_bytes().split(|&byte| byte == b',')) {
                match keyword(&String::from_utf8_lossy(word), "copy nocopy nojobid") {
                    Some("nojobid") => job.clear(),
                    Some(word) => copies = word == "copy",
                    None => bail!("in {option:?}, only nocopy and nojobid may follow a `:`"),
                }
            }
            let known = "tag rank tag-detailed tag-fullname timestamp merge-stderr-to-stdout \
                         directory filename";
            let file = match (
                keyword(&name.to_string_lossy(), known),
                value.filter(|it| !it.is_empty()),
            ) {
                (Some("directory"), Some(folder)) => {
                    let end = vec![text("rank."), Piece::PaddedRank, text("/std"), Piece::Stream];
                    [vec![text(folder), text("/")], job, end].concat()
                }
                (Some("filename"), Some(name)) => {
                    let dot = || text(".");
                    vec![
                        text(name),
                        dot(),
                        Piece::Job(1),
                        dot(),
                        Piece::PaddedRank,
                        dot(),
                        Piece::Stream,
                    ]
                }
                (Some(mark), None) if !matches!(mark, "directory" | "filename") => {
                    match mark {
                        "timestamp" => is_dated = true,
                        "merge-stderr-to-stdout" => routing.merges = true,
                        "tag-detailed" => tag = Some(Pattern::parse("[%r][%h] ".as_ref())?.0),
                        _ => tag = Some(Pattern::parse("[%r] ".as_ref())?.0),
                    }
                    continue;
                }
                _ => bail!(
                    "--output {option:?} is refused: use tag, timestamp, merge, dir=DIR or \
                     file=NAME"
                ),
            };
            ensure!(
                !std::mem::replace(&mut has_files, true),
                "output can go to only one set of files"
            );
            (routing.files, routing.copies) = ([0, 1].map(|_| Some(Pattern(file.clone()))), copies);
        }
        for (file, pattern) in
            routing.files.iter_mut().zip([&self.outfile_pattern, &self.errfile_pattern])
        {
            if let Some(pattern) = pattern.as_deref().map(Pattern::parse).transpose()? {
                ensure!(!has_files, "output can go to only one set of files");
                ensure!(
                    !pattern.0.contains(&Piece::Seconds),
                    "%t cannot name a file; use it in -prepend-pattern"
                );
                *file = Some(pattern);
            }
        }
        if routing.merges {
            ensure!(
                self.errfile_pattern.is_none(),
                "standard error cannot be merged and go to -errfile-pattern"
            );
            routing.files[Stream::Err as usize] = None;
        }
        let tag =
            self.prepend_pattern.as_deref().map(Pattern::parse).transpose()?.map(|it| it.0).or(tag);
        routing.prefix.0 = match is_dated {
            true => {
                let tag = tag.unwrap_or(vec![text("<std"), Piece::Stream, text(">: ")]);
                [vec![text("["), Piece::Date, text("]")], tag].concat()
            }
            false => tag.unwrap_or_default(),
        };
        Ok(routing)
    }
}
