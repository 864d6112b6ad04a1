//! Asks the launcher for a service, whose answer comes on a socket of its own.
//!
//! Under Keel's `mpiexec` the agent hands that socket out. A process that has another launcher or
//! none starts `keel spawn` for each new job.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use mpi_core::{Error, ErrorClass, Result};

use super::OtherJobs;
use crate::{Inbound, Service};

/// As much as a line of PMI holds, in hexadecimal.
const LONGEST_SERVICE: usize = 4 << 20;

pub fn read_service(bytes: &[u8]) -> Option<Service> {
    postcard::from_bytes(bytes).ok()
}

/// A rank that no longer waits has closed its end, which is no failure.
pub fn write_answer(mut line: UnixStream, answer: &Result<Vec<u8>>) {
    let _ = line.write_all(&postcard::to_stdvec(answer).expect("plain data"));
    let _ = line.shutdown(Shutdown::Write);
}

fn read_answer(mut line: UnixStream) -> io::Result<Result<Vec<u8>>> {
    let mut bytes = Vec::new();
    line.read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| io::Error::other("it ended without an answer"))
}

impl OtherJobs {
    pub fn ask_launcher(&self, ticket: u32, service: Service) {
        let answer = match service {
            Service::Spawn(_) => match self.spawn(ticket, &service) {
                Ok(()) => return,
                Err(error) => Err(cannot_spawn(error)),
            },
            _ => self.serve_name(&service),
        };
        self.queues.deliver_and_wake(Inbound::Answer(ticket, answer));
    }

    /// `None` unless the launcher is Keel's.
    pub(super) fn ask_mpiexec(&self, service: &Service) -> Option<Result<Vec<u8>>> {
        let answer = self.call_mpiexec(service).transpose()?.and_then(read_answer);
        let failed =
            |error| Err(Error::new(ErrorClass::Other, format!("the launcher failed: {error}")));
        Some(answer.unwrap_or_else(failed))
    }

    fn call_mpiexec(&self, service: &Service) -> io::Result<Option<UnixStream>> {
        let request = postcard::to_stdvec(service).map_err(io::Error::other)?;
        if request.len() > LONGEST_SERVICE {
            return Err(io::Error::other(format!(
                "a request holds at most {LONGEST_SERVICE} bytes"
            )));
        }
        let line = self.uplink.ask(|launcher| launcher.call(&request)).map_err(io::Error::other)?;
        Ok(line.map(UnixStream::from))
    }

    fn spawn(&self, ticket: u32, service: &Service) -> io::Result<()> {
        let (line, launcher) = match self.call_mpiexec(service)? {
            Some(line) => (line, None),
            None => start_launcher(service).map(|(line, child)| (line, Some(child)))?,
        };
        let queues = self.queues.clone();
        crate::unsignalled::spawn("keel-spawn", move || {
            let answer = read_answer(line).unwrap_or_else(|error| Err(cannot_spawn(error)));
            queues.deliver_and_wake(Inbound::Answer(ticket, answer));
            // The program may have reaped it.
            let _ = launcher.map(|mut launcher| launcher.wait());
        })
        .map(drop)
    }
}

fn start_launcher(service: &Service) -> io::Result<(UnixStream, Child)> {
    let missing = || io::Error::other("`keel` is not in `bin` beside the library's folder");
    let (mut line, theirs) = UnixStream::pair()?;
    let keel = crate::crash::find_keel().ok_or_else(missing)?;
    let launcher = Command::new(keel).arg("spawn").stdin(OwnedFd::from(theirs)).spawn()?;
    line.write_all(&postcard::to_stdvec(service).map_err(io::Error::other)?)?;
    line.shutdown(Shutdown::Write)?;
    Ok((line, launcher))
}

fn cannot_spawn(error: io::Error) -> Error {
    Error::new(ErrorClass::Spawn, format!("the new job's launcher failed: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(500))]

        #[test]
        fn a_request_that_is_read_is_written_alike(
            kind in 0..5u8,
            rest in prop::collection::vec(0..4u8, 0..40),
        ) {
            if let Some(service) = read_service(&[&[kind], &rest[..]].concat()) {
                let again = read_service(&postcard::to_stdvec(&service).unwrap());
                prop_assert_eq!(again, Some(service));
            }
        }
    }
}
