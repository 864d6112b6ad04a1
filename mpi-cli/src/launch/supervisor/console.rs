//! The launcher's own input and output, each on a thread, so that a full pipe holds up no decision.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};

use super::Input;
use super::printer::Printer;
use crate::launch::protocol::Output;

pub enum Print {
    Output(Output),
    /// Keel's own words, with no final newline.
    Words(String),
    /// Answered with [`Input::Flushed`] when all before it is printed.
    Flush,
}

pub fn start_printer(mut printer: Printer, inputs: Sender<Input>) -> Sender<Print> {
    let (sender, queue) = mpsc::channel();
    thread::spawn(move || {
        for print in queue {
            let input = match print {
                Print::Output(output) => {
                    let (rank, bytes) = (output.rank, output.bytes.len());
                    Input::Printed { rank, bytes, result: printer.print(&output) }
                }
                Print::Words(words) => {
                    printer.say(words);
                    continue;
                }
                Print::Flush => Input::Flushed,
            };
            let _ = inputs.send(input);
        }
    });
    sender
}

/// Also waits where another program has left the descriptor non-blocking.
pub fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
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
