//! Sends, receives and probes that block.

use crate::element::Slice;
use crate::{Communicator, Element, Error, Result, Shape, Status};
use mpi_core::{Buffer, Pattern, SendMode, Wait};
use std::mem::MaybeUninit;

/// As a source, `MPI_ANY_SOURCE`. As a tag, `MPI_ANY_TAG`.
pub const ANY: Option<u32> = None;

/// The largest tag.
pub const MAX_TAG: u32 = i32::MAX as u32;

/// The checked arguments of a send.
pub(crate) struct Outgoing {
    pub dest: u32,
    pub tag: i32,
    pub buffer: Buffer,
}

/// A source and tag as the program gave them.
pub(crate) type Wanted = (Option<u32>, Option<u32>);

impl Communicator<'_> {
    /// `MPI_Send`. It may wait until the message is received.
    #[inline]
    pub fn send<T: Element>(&self, data: &[T], dest: u32, tag: u32) -> Result<()> {
        self.send_slice("MPI_Send", Slice::shared(data), dest, tag, SendMode::Standard)
    }

    /// `MPI_Ssend`. It returns only once a receive has matched the message.
    #[inline]
    pub fn send_synchronous<T: Element>(&self, data: &[T], dest: u32, tag: u32) -> Result<()> {
        self.send_slice("MPI_Ssend", Slice::shared(data), dest, tag, SendMode::Synchronous)
    }

    /// `MPI_Bsend`. It copies the message and never waits. No buffer has to be attached.
    #[inline]
    pub fn send_buffered<T: Element>(&self, data: &[T], dest: u32, tag: u32) -> Result<()> {
        self.send_copy(Slice::shared(data), dest, tag)
    }

    /// `MPI_Recv`. The message may be shorter than the buffer. Source and tag may be [`ANY`].
    #[inline]
    pub fn receive<T: Element>(
        &self,
        buffer: &mut [T],
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        self.receive_slice(Slice::exclusive(buffer), (source.into(), tag.into()))
    }

    /// `MPI_Mprobe` and `MPI_Mrecv`: receives a message of any length.
    pub fn receive_vec<T: Element>(
        &self,
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let mut data = Vec::new();
        let status = self.receive_sized(T::SHAPE, (source.into(), tag.into()), &mut |count| {
            // SAFETY: any bits are a valid element.
            data.resize(count, unsafe { std::mem::zeroed() });
            Slice::exclusive(&mut data)
        })?;
        Ok((data, status))
    }

    /// `MPI_Sendrecv`: both at once, so that ranks that all do so cannot deadlock.
    #[inline]
    pub fn send_receive<S: Element, R: Element>(
        &self,
        data: &[S],
        dest: u32,
        buffer: &mut [R],
        source: impl Into<Option<u32>>,
        tag: u32,
    ) -> Result<Status> {
        self.exchange(Slice::shared(data), dest, Slice::exclusive(buffer), source.into(), tag)
    }

    /// `MPI_Probe`: waits for a message, and leaves it to be received.
    pub fn probe(
        &self,
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let found = self.look((source.into(), tag.into()), true)?;
        Ok(found.expect("a probe that waits finds a message"))
    }

    /// `MPI_Iprobe`: as [`Communicator::probe`], but it never waits.
    pub fn try_probe(
        &self,
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        self.look((source.into(), tag.into()), false)
    }
}

/// The work, compiled once for all types. Each slice is borrowed by the caller above.
impl Communicator<'_> {
    fn send_slice(
        &self,
        name: &'static str,
        data: Slice,
        dest: u32,
        tag: u32,
        mode: SendMode,
    ) -> Result<()> {
        // SAFETY: rules 1 and 3 in `job.rs`.
        let Outgoing { dest, tag, buffer } = unsafe { self.outgoing(data, dest, tag) }?;
        let sent =
            self.job.call(name, |call| call.blocking_send(&self.members, dest, tag, &buffer, mode));
        sent.map_err(Error::from_engine)
    }

    fn send_copy(&self, data: Slice, dest: u32, tag: u32) -> Result<()> {
        let (start, len) = (data.start.cast::<MaybeUninit<u8>>(), data.count * data.shape.extent);
        // SAFETY: these are the slice's bytes, of which the padding may be uninitialised.
        let mut copy = unsafe { std::slice::from_raw_parts(start, len) }.to_vec();
        let data = Slice { start: copy.as_mut_ptr().cast(), ..data };
        // SAFETY: the job keeps the copy until the send is complete.
        let Outgoing { dest, tag, buffer } = unsafe { self.outgoing(data, dest, tag) }?;
        self.job.call("MPI_Bsend", |call| {
            let send = call.start_send(&self.members, dest, tag, &buffer, SendMode::Standard);
            self.job.keep(call, send, copy);
        });
        Ok(())
    }

    fn receive_slice(&self, buffer: Slice, wanted: Wanted) -> Result<Status> {
        // SAFETY: rules 1 and 3 in `job.rs`.
        self.receive_into(&unsafe { self.job.buffer(buffer) }?, wanted)
    }

    #[inline]
    pub(crate) fn receive_into(&self, room: &Buffer, wanted: Wanted) -> Result<Status> {
        let pattern = self.pattern(wanted)?;
        Status::from_engine(
            self.job.call("MPI_Recv", |call| call.blocking_receive(pattern, room, |ended| ended)),
        )
    }

    fn receive_sized(
        &self,
        shape: &Shape,
        wanted: Wanted,
        allocate: &mut dyn FnMut(usize) -> Slice,
    ) -> Result<Status> {
        let pattern = self.pattern(wanted)?;
        let message = self.job.call("MPI_Mprobe", |call| {
            let found = call.find_message(pattern, true);
            found
                .and_then(|it| call.p2p.matched_probe(it))
                .expect("the wait ends with a message in the queue")
        });
        let bytes = message.status().len;
        let count = bytes.checked_div(shape.size).unwrap_or(0);
        // SAFETY: rules 1 and 3 in `job.rs`.
        let buffer = unsafe { self.job.buffer(allocate(count)) }?;
        Status::from_engine(self.job.call("MPI_Mrecv", |call| {
            let receive = call.p2p.receive_matched(message, &buffer);
            call.wait_for(receive)
        }))
    }

    fn exchange(
        &self,
        data: Slice,
        dest: u32,
        buffer: Slice,
        source: Option<u32>,
        tag: u32,
    ) -> Result<Status> {
        // SAFETY: rules 1 and 3 in `job.rs`.
        let buffers = unsafe { [self.job.buffer(data)?, self.job.buffer(buffer)?] };
        self.exchange_buffers(buffers, dest, source, tag)
    }

    pub(crate) fn exchange_buffers(
        &self,
        [data, room]: [Buffer; 2],
        dest: u32,
        source: Option<u32>,
        tag: u32,
    ) -> Result<Status> {
        let pattern = self.pattern((source, Some(tag)))?;
        let (dest, tag) = (self.check_rank(dest)?, check_tag(tag)?);
        Status::from_engine(self.job.call("MPI_Sendrecv", |call| {
            let receive = call.p2p.receive(pattern, &room);
            let send = call.start_send(&self.members, dest, tag, &data, SendMode::Standard);
            call.wait(Wait::All(&[receive, send]));
            call.wait_for(send);
            call.wait_for(receive)
        }))
    }

    fn look(&self, wanted: Wanted, waits: bool) -> Result<Option<Status>> {
        let pattern = self.pattern(wanted)?;
        let found = self.job.call(if waits { "MPI_Probe" } else { "MPI_Iprobe" }, |call| {
            call.find_message(pattern, waits).and_then(|it| call.p2p.probe_for_program(it))
        });
        found.map(Status::from_engine).transpose()
    }

    /// # Safety
    /// As for `Job::buffer`.
    #[inline]
    pub(crate) unsafe fn outgoing(&self, data: Slice, dest: u32, tag: u32) -> Result<Outgoing> {
        // SAFETY: the caller's promise is passed on.
        let buffer = unsafe { self.job.buffer(data) }?;
        Ok(Outgoing { dest: self.check_rank(dest)?, tag: check_tag(tag)?, buffer })
    }

    #[inline]
    pub(crate) fn pattern(&self, (source, tag): Wanted) -> Result<Pattern> {
        let source = source.map(|source| self.check_rank(source)).transpose()?;
        Ok(Pattern::new(self.members.context(), source, tag.map(check_tag).transpose()?))
    }
}

#[inline]
pub(crate) fn check_tag(tag: u32) -> Result<i32> {
    tag.try_into().map_err(|_| Error::TagTooLarge { tag })
}
