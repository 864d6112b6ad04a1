//! Messages as short lines of text: `keel:SENDER:+BASE64`, with `.` in place of `+` on the last.
//!
//! Text, because a login script may print before the agent does. Short, because srun merges the
//! output of all agents, and keeps a line whole only up to 1,024 bytes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;

const PIECE: usize = 720;
const LONGEST_LINE: u64 = 4096;
const LARGEST_MESSAGE: usize = 1 << 30;

pub fn encode(sender: u32, message: &impl Serialize) -> String {
    let bytes = postcard::to_stdvec(message).expect("the protocol's types all serialise");
    let mut lines = String::with_capacity(bytes.len() / 2 * 3);
    let mut pieces = bytes.chunks(PIECE).peekable();
    while let Some(piece) = pieces.next() {
        lines += &format!("keel:{sender}:{}", if pieces.peek().is_some() { '+' } else { '.' });
        BASE64_STANDARD.encode_string(piece, &mut lines);
        lines.push('\n');
    }
    lines
}

/// Writes on a thread of its own, so that a silent peer blocks nobody. Ends when the sender goes.
pub fn writer(to: impl Write + Send + 'static) -> (Sender<String>, JoinHandle<()>) {
    let (sender, queue) = mpsc::channel::<String>();
    let thread = thread::spawn(move || {
        let mut to = BufWriter::new(to);
        while let Ok(first) = queue.recv() {
            let mut batch = [first].into_iter().chain(queue.try_iter());
            // The reading side learns of a broken connection too, and acts on it.
            if batch.try_for_each(|lines| to.write_all(lines.as_bytes())).and(to.flush()).is_err() {
                break;
            }
        }
    });
    (sender, thread)
}

#[derive(Debug, PartialEq)]
pub enum Heard<T> {
    Message(u32, T),
    /// A line that is not part of a message.
    Noise(String),
    /// A message that cannot be read. It may have mattered.
    Damaged,
}

/// Reads until the end of `from`.
pub fn read<T: DeserializeOwned>(from: impl Read, mut hear: impl FnMut(Heard<T>)) {
    let mut unfinished: HashMap<u32, Vec<u8>> = HashMap::new();
    read_lines(from, |line| {
        let Some((sender, is_last, piece)) = split(line) else {
            return hear(Heard::Noise(line.to_owned()));
        };
        let bytes = unfinished.entry(sender).or_default();
        if bytes.len() > LARGEST_MESSAGE || BASE64_STANDARD.decode_vec(piece, bytes).is_err() {
            bytes.clear();
            hear(Heard::Damaged);
        } else if is_last {
            hear(
                postcard::from_bytes(bytes).map_or(Heard::Damaged, |it| Heard::Message(sender, it)),
            );
            bytes.clear();
        }
    });
}

/// Calls `each` with the lines of `from` that are not blank; a very long one comes in parts.
pub fn read_lines(from: impl Read, mut each: impl FnMut(&str)) {
    let (mut from, mut line) = (BufReader::with_capacity(1 << 16, from), Vec::new());
    while let Ok(1..) = from.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
        if !line.trim_ascii().is_empty() {
            each(&String::from_utf8_lossy(line.trim_ascii()));
        }
        line.clear();
    }
}

fn split(line: &str) -> Option<(u32, bool, &str)> {
    let (sender, rest) = line.strip_prefix("keel:")?.split_once(':')?;
    let piece = rest.strip_prefix(['+', '.'])?;
    Some((sender.parse().ok()?, rest.starts_with('.'), piece))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heard(text: &str) -> Vec<Heard<Vec<u8>>> {
        let mut heard = Vec::new();
        read(text.as_bytes(), |it| heard.push(it));
        heard
    }

    #[test]
    fn messages_survive_being_merged_line_by_line_with_noise() {
        let (first, second) = (vec![b'\n'; 5000], vec![0_u8; 5000]);
        let (one, other) = (encode(1, &first), encode(u32::MAX, &second));
        assert!(other.lines().all(|line| line.len() < 1023));
        let merged = one.lines().zip(other.lines()).map(|(a, b)| format!("{a}\n{b}\n"));
        let merged = format!("Welcome!\n\n{}", merged.collect::<String>());
        let noise = Heard::Noise("Welcome!".into());
        assert_eq!(
            heard(&merged),
            [noise, Heard::Message(1, first), Heard::Message(u32::MAX, second)]
        );
    }

    #[test]
    fn a_message_that_lost_a_line_is_not_dropped_in_silence() {
        let lines = encode(0, &vec![7_u8; 2000]);
        let lines: Vec<_> = lines.lines().collect();
        assert_eq!(heard(&format!("{}\n{}\n", lines[0], lines[2])), [Heard::Damaged]);
    }
}
