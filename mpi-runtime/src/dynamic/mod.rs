//! Ports, spawning and published names, as every language calls them (MPI 5.0, chapter 11).
//!
//! All come down to one step: two leaders meet at a port, and then introduce their groups
//! (`joining.rs`). A spawn is an accept at a port that only the new job is told of.

mod joining;
mod port_name;
mod service;
mod socket;

pub(crate) use port_name::LONGEST_CONTACT;
pub use port_name::LONGEST_PORT_NAME;
pub use service::{Command, Names, Service, Spawn};

use crate::{Call, Process};
use mpi_core::report::{Report, Verdict};
use mpi_core::{Communicator, Error, ErrorClass, Introduction, Port, RequestId, Result, Wait};
use std::sync::Arc;
use std::time::Duration;

impl Call<'_> {
    pub fn open_port(&mut self) -> Result<String> {
        self.new_port().map(|port| port_name::write(&port))
    }

    pub fn close_port(&mut self, name: &[u8]) -> Result<()> {
        self.dynamic().close_port(&port_name::read(name)?)
    }

    /// Only the root's `port` is looked at. Its error is every rank's.
    pub fn accept(
        &mut self,
        (comm, root): (&Communicator, u32),
        port: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Arc<Communicator>> {
        self.meet(comm, root, |call| {
            let request = call.dynamic().start_accept(&port_name::read(&port()?)?, "a client")?;
            call.wait(Wait::All(&[request]));
            call.dynamic().take_leaders(request)
        })
    }

    /// As [`Call::accept`]. With the port comes how long its owner may take, where that is not the
    /// usual time.
    pub fn connect(
        &mut self,
        (comm, root): (&Communicator, u32),
        port: impl FnOnce() -> Result<(Vec<u8>, Option<Duration>)>,
    ) -> Result<Arc<Communicator>> {
        self.meet(comm, root, |call| {
            let (name, timeout) = port()?;
            let (port, usual) = (port_name::read(&name)?, call.process.host.connect_timeout());
            call.introduction()?;
            let request = call.dynamic().start_connect(&port, timeout.or(usual))?;
            call.wait(Wait::All(&[request]));
            call.dynamic().take_leaders(request)
        })
    }

    /// As [`Call::accept`], for a new job of these commands.
    pub fn spawn(
        &mut self,
        (comm, root): (&Communicator, u32),
        commands: impl FnOnce() -> Result<Vec<Command>>,
    ) -> Result<Arc<Communicator>> {
        self.meet(comm, root, |call| {
            let (commands, port) = (commands()?, call.new_port()?);
            let spawn = Spawn::new(commands, port_name::write(&port));
            let accept = call.dynamic().start_accept(&port, "the new job to call MPI_Init")?;
            // The launcher answers only once the job is over, or could not be started.
            let launch = call.start_service(Service::Spawn(spawn), "its launch to fail");
            call.wait(Wait::Any(&[accept, launch]));
            let answer = call.dynamic().take_answer(launch);
            call.dynamic().close_port(&port)?;
            call.dynamic().take_leaders(accept).map_err(|_| {
                let ended = || Error::new(ErrorClass::Spawn, "the new job ended without MPI_Init");
                answer.and_then(Result::err).unwrap_or_else(ended)
            })
        })
    }

    /// Publishes, withdraws or looks up a name. Only a look-up has an answer.
    pub fn ask_launcher(&mut self, service: Service) -> Result<Vec<u8>> {
        let request = self.start_service(service, "the launcher");
        self.wait(Wait::All(&[request]));
        self.dynamic().take_answer(request).expect("it is complete")
    }

    fn start_service(&mut self, service: Service, awaited: &'static str) -> RequestId {
        let (process, (request, ticket)) = (self.process, self.dynamic().start_question(awaited));
        self.unlocked(|| process.host.ask_launcher(ticket, service));
        request
    }

    /// Opens this process to other jobs, if that is still to do.
    fn introduction(&mut self) -> Result<Introduction> {
        if self.dynamic().introduction().is_none() {
            let (contact, fabric) = self.process.host.open_to_other_jobs().map_err(|cause| {
                let rank = self.process.rank();
                Error::new(ErrorClass::Other, format!("rank {rank} cannot take calls: {cause}"))
            })?;
            self.dynamic().open(contact, fabric);
        }
        Ok(self.dynamic().introduction().cloned().expect("it is open"))
    }

    fn new_port(&mut self) -> Result<Port> {
        self.introduction()?;
        Ok(self.dynamic().open_port())
    }
}

impl Process {
    /// Joins a job that was spawned to its parent. All its ranks call this as they start.
    pub fn join_parent(&self, port: &str) -> Result<(), Report> {
        let mut call = self.enter("MPI_Init");
        let world = call.dynamic().start_up_communicator();
        let port = || Ok((port.into(), Some(Duration::MAX)));
        let parent = call.connect((&world, 0), port).map_err(|error| {
            let summary = format!("rank {} of a spawned job cannot join its parent", self.rank());
            Report::new(Verdict::Unreachable, summary).evidence(error.message)
        })?;
        parent.set_name("MPI_COMM_PARENT");
        *self.parent.held() = Some(parent);
        Ok(())
    }

    /// The inter-communicator to the job that spawned this one. It is given once.
    pub fn take_parent(&self) -> Option<Arc<Communicator>> {
        self.parent.held().take()
    }
}
