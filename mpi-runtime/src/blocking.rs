//! The blocking calls that can often do without a request.

use mpi_core::{Buffer, Collective, Communicator, RequestId, Result, SendMode, Status};

use crate::Call;

impl Call<'_> {
    /// Returns once the buffer may be used again.
    #[inline(always)]
    pub fn blocking_send(
        &mut self,
        communicator: &Communicator,
        dest: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Status {
        let request = self.send(communicator, dest, tag, buffer, mode);
        self.outcome(request)
    }

    #[inline(always)]
    pub fn blocking_receive(
        &mut self,
        communicator: &Communicator,
        source: Option<u32>,
        tag: Option<i32>,
        buffer: Buffer,
    ) -> Status {
        let received = {
            let (engine, patience) = self.briefly();
            engine.receive_at_once(communicator, source, tag, &buffer, patience)
        };
        received.unwrap_or_else(|| self.post_and_wait(communicator, source, tag, buffer))
    }

    #[inline(never)]
    fn post_and_wait(
        &mut self,
        communicator: &Communicator,
        source: Option<u32>,
        tag: Option<i32>,
        buffer: Buffer,
    ) -> Status {
        let request = self.receive(communicator, source, tag, buffer);
        self.wait_for(request)
    }

    #[inline(always)]
    pub fn blocking_collective(
        &mut self,
        communicator: &Communicator,
        collective: &Collective,
    ) -> Result<()> {
        let started = match collective {
            Collective::Barrier | Collective::Bcast { .. } | Collective::Allreduce { .. } => {
                self.at_once(communicator, collective)
            }
            _ => None,
        };
        let request = started.map_or_else(|| self.plan(communicator, collective), Ok)?;
        self.outcome(request).error.map_or(Ok(()), |error| Err(*error))
    }

    #[inline(never)]
    fn at_once(&mut self, communicator: &Communicator, it: &Collective) -> Option<RequestId> {
        let (engine, patience) = self.briefly();
        engine.collective_at_once(communicator, it, patience)
    }

    #[inline(never)]
    fn plan(&mut self, communicator: &Communicator, collective: &Collective) -> Result<RequestId> {
        self.collective(communicator, collective)
    }

    #[inline(always)]
    fn outcome(&mut self, request: RequestId) -> Status {
        if request == RequestId::DONE { Status::default() } else { self.wait_aside(request) }
    }

    #[inline(never)]
    fn wait_aside(&mut self, request: RequestId) -> Status {
        self.wait_for(request)
    }
}
