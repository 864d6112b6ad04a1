//! The calls of a Python program, noted without allocating, as a signal handler must.

use super::python::{self, Call};
use std::io::{self, Cursor, Write};

/// The bytes for the names of the calls. Outer calls that do not fit are left out.
const ROOM: usize = 1024;

/// The names are copied, since their code may be gone when they are wanted.
#[derive(Clone, Copy)]
pub struct Script {
    /// For each call its line, its file and its function, each with a NUL after it.
    text: [u8; ROOM],
    len: usize,
}

impl Script {
    pub const NONE: Self = Self { text: [0; ROOM], len: 0 };

    /// Whether the process has an interpreter.
    pub fn can_run() -> bool {
        python::interpreter().is_some()
    }

    /// The calling thread's.
    pub fn current() -> Self {
        let mut script = Self::NONE;
        let mut text = Cursor::new(&mut script.text[..]);
        let mut add = |(line, names): (u32, [python::Name; 2])| -> io::Result<()> {
            write!(text, "{line}\0")?;
            for name in names {
                name.chars().chain(['\0']).try_for_each(|it| write!(text, "{it}"))?;
            }
            script.len = text.position() as usize;
            Ok(())
        };
        _ = python::interpreter().map(|it| it.calls(ROOM).try_for_each(&mut add));
        script
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.text[..self.len]).unwrap_or_default()
    }
}

pub(super) fn calls(text: &str) -> Vec<Call> {
    let mut words = text.split('\0');
    let call = || {
        let (line, file, function) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        Some(Call { file: file.to_owned(), function: function.to_owned(), line })
    };
    std::iter::from_fn(call).collect()
}
