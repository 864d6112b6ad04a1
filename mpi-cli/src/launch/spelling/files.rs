//! Files that hold parts of a command line: `-configfile` and `--app`, and `--tune`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::launch::text_file;

pub fn programs(path: &Path, is_app: bool) -> anyhow::Result<Vec<OsString>> {
    parse_programs(&text_file::read(path)?, is_app)
}

/// Each line is a program with its flags. As under both launchers, only spaces part the words, and
/// quotes mean nothing. Only for `--app` does `//` start a comment.
pub fn parse_programs(text: &str, is_app: bool) -> anyhow::Result<Vec<OsString>> {
    let mut all = Vec::new();
    for (line, number) in text_file::lines(text) {
        let is_comment = |word: &str| word.starts_with('#') || is_app && word == "//";
        let words = line.split_whitespace().take_while(|word| !is_comment(word));
        let mut words: Vec<_> = words.map(OsString::from).collect();
        let is_text = |word: &OsString| !word.to_string_lossy().contains(['\0', '\u{fffd}']);
        ensure!(words.iter().all(is_text), "line {number} is not UTF-8 text");
        if !words.is_empty() && words.pop_if(|last| last == "\\").is_none() {
            words.push(":".into());
        }
        all.extend(words);
    }
    ensure!(!all.is_empty(), "it is empty");
    Ok(all)
}

pub fn parameters(path: &Path) -> anyhow::Result<Vec<OsString>> {
    parse_parameters(&text_file::read(path)?)
}

/// Each line is `name = value`, or has flags such as `--mca` and `-x`.
pub fn parse_parameters(text: &str) -> anyhow::Result<Vec<OsString>> {
    let mut all = Vec::new();
    for (line, number) in text_file::lines(text) {
        let line = line.trim();
        if line.starts_with('-') {
            let words = shell_words::split(line).with_context(|| format!("line {number}"))?;
            all.extend(words.into_iter().map(OsString::from));
        } else if !line.is_empty() && !line.starts_with('#') {
            let pair = line.split_once('=');
            let (name, value) =
                pair.with_context(|| format!("line {number} is not `name = value`"))?;
            all.extend(["--mca", name.trim(), value.trim().trim_matches('"')].map(OsString::from));
        }
    }
    Ok(all)
}
