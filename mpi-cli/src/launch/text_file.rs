//! Reads the small files that a command line names, however an editor saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::ensure;

/// Room for a rank file of the largest job.
const LARGEST: u64 = 64 << 20;

pub fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST, "it is larger than {} MiB", LARGEST >> 20);
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Each with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (&str, u32)> {
    text.lines().flat_map(|line| line.split('\r')).zip(1..)
}

/// Leaves out a comment, and the spaces around each of `marks`.
pub fn close_up(line: &str, marks: &[&str]) -> String {
    let line = line.split('#').next().unwrap_or_default().to_owned();
    marks
        .iter()
        .fold(line, |line, mark| line.split(mark).map(str::trim).collect::<Vec<_>>().join(mark))
}
