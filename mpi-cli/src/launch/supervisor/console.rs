//! The launcher's own input and output, each on a thread, so that a full pipe holds up no decision.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};

use super::Input;
use crate::launch::protocol::{Output, Stream};

pub enum Print {
    Output(Output),
    /// Keel's own words, with no final newline.
    Words(String),
    /// Answered with [`Input::Flushed`] when all before it is printed.
    Flush,
}

pub fn start_printer(prepend_rank: bool, inputs: Sender<Input>) -> Sender<Print> {
    let (sender, queue) = mpsc::channel();
    thread::spawn(move || {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let mut lines = [Lines::default(), Lines::default()];
        for print in queue {
            let input = match print {
                Print::Output(Output { rank, stream, bytes }) => {
                    let text = lines[stream as usize].join(Some(rank), prepend_rank, &bytes);
                    let to = if stream == Stream::Out { stdout.as_fd() } else { stderr.as_fd() };
                    Input::Printed { rank, bytes: bytes.len(), result: write_all(to, &text) }
                }
                Print::Words(words) => {
                    let text =
                        lines[Stream::Err as usize].join(None, false, (words + "\n").as_bytes());
                    // There is nowhere left to complain.
                    let _ = write_all(stderr.as_fd(), &text);
                    continue;
                }
                Print::Flush => Input::Flushed,
            };
            let _ = inputs.send(input);
        }
    });
    sender
}

/// Keeps two writers off one line of a stream.
#[derive(Default)]
struct Lines {
    /// The rank whose line is unfinished.
    open: Option<u32>,
}

impl Lines {
    fn join(&mut self, rank: Option<u32>, prepend_rank: bool, bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(bytes.len() + 1);
        if self.open.take_if(|open| Some(*open) != rank).is_some() {
            text.push(b'\n');
        }
        match rank.filter(|_| prepend_rank) {
            None => text.extend_from_slice(bytes),
            Some(rank) => {
                for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                    if self.open.take().is_none() {
                        write!(text, "[{rank}] ").expect("memory takes any write");
                    }
                    text.extend_from_slice(line);
                }
            }
        }
        self.open = rank.filter(|_| !bytes.ends_with(b"\n"));
        text
    }
}

/// Also waits where another program has left the descriptor non-blocking.
fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(to, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(nix::Error::EAGAIN | nix::Error::EINTR) => wait_until(to, PollFlags::POLLOUT),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn wait_until(fd: BorrowedFd, ready: PollFlags) {
    // The caller tries again, and meets any error there.
    let _ = poll(&mut [PollFd::new(fd, ready)], PollTimeout::NONE);
}

/// Reads one piece of standard input for each `()` that is sent. An empty piece is the end.
pub fn start_reader(inputs: Sender<Input>) -> io::Result<Sender<()>> {
    let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        // In the background a read of the terminal then fails, rather than stop the launcher.
        let _ = SigSet::from(Signal::SIGTTIN).thread_block();
        for () in requests {
            let mut piece = vec![0; 1 << 16];
            let count = loop {
                match stdin.read(&mut piece) {
                    Ok(count) => break count,
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::WouldBlock | ErrorKind::Interrupted
                        ) =>
                    {
                        wait_until(stdin.as_fd(), PollFlags::POLLIN);
                    }
                    Err(error)
                        if error.raw_os_error() == Some(libc::EIO) && stdin.is_terminal() =>
                    {
                        thread::sleep(Duration::from_millis(250));
                    }
                    Err(_) => break 0,
                }
            };
            piece.truncate(count);
            let _ = inputs.send(Input::Typed(piece));
        }
    });
    Ok(sender)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(prepend_rank: bool, pieces: &[(u32, &str)]) -> String {
        let mut lines = Lines::default();
        let join =
            |&(rank, text): &(u32, &str)| lines.join(Some(rank), prepend_rank, text.as_bytes());
        String::from_utf8(pieces.iter().flat_map(join).collect()).unwrap()
    }

    #[test]
    fn two_ranks_never_share_a_line() {
        let pieces = [(0, "a\nn? "), (0, "4\nb"), (1, "c\n"), (0, "d")];
        assert_eq!(joined(false, &pieces), "a\nn? 4\nb\nc\nd");
        assert_eq!(joined(true, &pieces), "[0] a\n[0] n? 4\n[0] b\n[1] c\n[0] d");
    }
}
