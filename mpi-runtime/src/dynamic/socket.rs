//! `MPI_Comm_join`: the two ends of a socket swap the names of ports, and meet at the lower.

use super::LONGEST_PORT_NAME;
use crate::Call;
use mpi_core::{Communicator, Error, ErrorClass, Result, Wait};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(1);

/// Padded with blanks, so that no more is read from the socket than was written.
type Padded = [u8; LONGEST_PORT_NAME];

impl Call<'_> {
    /// `only` holds this process alone.
    pub fn join(&mut self, only: &Communicator, socket: RawFd) -> Result<Arc<Communicator>> {
        let port = self.open_port()?;
        let mut ours: Padded = [b' '; LONGEST_PORT_NAME];
        ours[..port.len()].copy_from_slice(port.as_bytes());
        let joined = self.swap_on(socket, &ours).and_then(|theirs| {
            // An end that said anything else would be waited for in vain.
            super::port_name::read(&theirs)?;
            match ours < theirs {
                true => self.accept((only, 0), || Ok(ours.into())),
                false => self.connect((only, 0), || Ok((theirs.into(), None))),
            }
        });
        self.close_port(&ours).and(joined)
    }

    fn swap_on(&mut self, socket: RawFd, ours: &Padded) -> Result<Padded> {
        // It is never answered, and gives a report of a stall its words.
        let (wait, _) = self.dynamic().start_question("the other end of the socket");
        let (mut theirs, mut sent, mut received) = ([0; LONGEST_PORT_NAME], 0, 0);
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let outcome = loop {
            let step = match (sent < ours.len(), received < theirs.len()) {
                (true, _) => send(socket, &ours[sent..], flags).inspect(|len| sent += len),
                (_, true) => {
                    recv(socket, &mut theirs[received..], flags).inspect(|len| received += len)
                }
                _ => break Ok(theirs),
            };
            match step {
                Ok(1..) => {}
                Ok(0) => break Err("its other end has closed it".to_owned()),
                Err(Errno::EAGAIN | Errno::EINTR) => {
                    self.look(Wait::All(&[wait]));
                    self.pause(LOOK_EVERY);
                }
                Err(error) => break Err(error.desc().to_lowercase()),
            }
        };
        self.dynamic().take_answer(wait);
        outcome.map_err(|cause| {
            Error::new(ErrorClass::Arg, format!("the socket {socket} cannot be used: {cause}"))
        })
    }
}
