//! The blocking calls that can often do without a request.

use mpi_core::{Buffer, Collective, Communicator, Result, SendMode, Status};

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
        self.wait_for(request)
    }

    #[inline(always)]
    pub fn blocking_receive(
        &mut self,
        communicator: &Communicator,
        source: Option<u32>,
        tag: Option<i32>,
        buffer: Buffer,
    ) -> Status {
        let request = self.receive(communicator, source, tag, buffer);
        self.wait_for(request)
    }

    #[inline]
    pub fn blocking_collective(
        &mut self,
        communicator: &Communicator,
        collective: &Collective,
    ) -> Result<()> {
        let request = self.collective(communicator, collective)?;
        self.wait_for(request).error.map_or(Ok(()), |error| Err(*error))
    }
}
