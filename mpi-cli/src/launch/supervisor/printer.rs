//! Marks the ranks' lines, and writes them to the launcher's own streams or to files.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use super::console::write_all;
use crate::launch::output::{Facts, Routing};
use crate::launch::protocol::{Output, Plan, Stream};

/// Past this many, files are closed, and opened again at need.
const MOST_OPEN: usize = 32;

/// The files that some job of this launcher has emptied, and that the others only add to.
static EMPTIED: Mutex<Option<HashSet<PathBuf>>> = Mutex::new(None);

pub struct Printer {
    routing: Routing,
    hosts: Vec<String>,
    host_of_rank: Vec<u32>,
    job: u32,
    started: Instant,
    streams: [Lines; 2],
    lines_of_file: HashMap<PathBuf, Lines>,
    open: HashMap<PathBuf, File>,
}

impl Printer {
    /// Makes every file, so that one which cannot be written is known before a rank starts.
    pub fn new(plan: &Plan, routing: Routing, job: u32) -> io::Result<Self> {
        let mut this = Self {
            routing,
            hosts: plan.hosts.clone(),
            host_of_rank: plan.host_of_rank.clone(),
            job,
            started: Instant::now(),
            streams: Default::default(),
            lines_of_file: HashMap::new(),
            open: HashMap::new(),
        };
        let mut emptied = EMPTIED.lock().unwrap_or_else(PoisonError::into_inner);
        for rank in 0..this.host_of_rank.len() as u32 {
            for path in
                [Stream::Out, Stream::Err].map(|it| this.path(rank, it)).into_iter().flatten()
            {
                if emptied.get_or_insert_default().insert(path.clone()) {
                    this.empty(&path).map_err(|error| naming(&path, error))?;
                }
            }
        }
        Ok(this)
    }

    fn empty(&mut self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = self.file(path)?;
        // `/dev/stdout` may lead to a log that is not this job's alone.
        let is_shared = path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if file.metadata()?.is_file() && !is_shared {
            file.set_len(0)?;
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> io::Result<&File> {
        if !self.open.contains_key(path) {
            if self.open.len() >= MOST_OPEN {
                // A pipe's reader would take the closing for the end.
                self.open.retain(|_, file| !file.metadata().is_ok_and(|it| it.is_file()));
            }
            self.open.insert(path.into(), File::options().append(true).create(true).open(path)?);
        }
        Ok(&self.open[path])
    }

    fn facts(&self, rank: u32, stream: Stream) -> Facts<'_> {
        let (host_number, ranks) = (self.host_of_rank[rank as usize], self.host_of_rank.len());
        let (host, seconds) = (&self.hosts[host_number as usize], self.started.elapsed().as_secs());
        Facts { rank, ranks, host, host_number, job: self.job, seconds, stream }
    }

    fn is_shown(&self, rank: u32) -> bool {
        self.routing.only_from.is_none_or(|only| only == rank)
    }

    fn path(&self, rank: u32, stream: Stream) -> Option<PathBuf> {
        let pattern =
            self.routing.files[stream as usize].as_ref().filter(|_| self.is_shown(rank))?;
        Some(pattern.fill(&self.facts(rank, stream)).into())
    }

    pub fn print(&mut self, &Output { rank, stream, ref bytes }: &Output) -> io::Result<()> {
        let (prefix, path) =
            (self.routing.prefix.fill(&self.facts(rank, stream)), self.path(rank, stream));
        let writer = Some((rank, stream));
        if let Some(path) = &path {
            let text = self.lines_of_file.entry(path.clone()).or_default().join(
                writer,
                prefix.as_bytes(),
                bytes,
            );
            self.file(path)
                .and_then(|mut file| file.write_all(&text))
                .map_err(|it| naming(path, it))?;
        }
        if !self.is_shown(rank) || path.is_some() && !self.routing.copies {
            return Ok(());
        }
        let text = self.streams[stream as usize].join(writer, prefix.as_bytes(), bytes);
        match stream {
            Stream::Out => write_all(io::stdout().as_fd(), &text),
            Stream::Err => write_all(io::stderr().as_fd(), &text),
        }
    }

    /// Keel's own words always go to standard error.
    pub fn say(&mut self, words: String) {
        let text = self.streams[Stream::Err as usize].join(None, b"", (words + "\n").as_bytes());
        // There is nowhere left to complain.
        let _ = write_all(io::stderr().as_fd(), &text);
    }
}

fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Keeps two writers off one line.
#[derive(Default)]
struct Lines {
    /// The one whose line is unfinished.
    open: Option<(u32, Stream)>,
}

impl Lines {
    fn join(&mut self, writer: Option<(u32, Stream)>, prefix: &[u8], bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(bytes.len() + 1);
        if self.open.take_if(|open| Some(*open) != writer).is_some() {
            text.push(b'\n');
        }
        if prefix.is_empty() {
            text.extend_from_slice(bytes);
        } else {
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                if self.open.take().is_none() {
                    text.extend_from_slice(prefix);
                }
                text.extend_from_slice(line);
            }
        }
        self.open = writer.filter(|_| !bytes.ends_with(b"\n"));
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(prepend_rank: bool, pieces: &[(u32, &str)]) -> String {
        let mut lines = Lines::default();
        let join = |&(rank, text): &(u32, &str)| {
            let prefix = if prepend_rank { format!("[{rank}] ") } else { String::new() };
            lines.join(Some((rank, Stream::Out)), prefix.as_bytes(), text.as_bytes())
        };
        String::from_utf8(pieces.iter().flat_map(join).collect()).unwrap()
    }

    #[test]
    fn two_ranks_never_share_a_line() {
        let pieces = [(0, "a\nn? "), (0, "4\nb"), (1, "c\n"), (0, "d")];
        assert_eq!(joined(false, &pieces), "a\nn? 4\nb\nc\nd");
        assert_eq!(joined(true, &pieces), "[0] a\n[0] n? 4\n[0] b\n[1] c\n[0] d");
    }
}
