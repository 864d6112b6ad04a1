//! The individual and the shared file pointer. Both hold a position in the view.
//!
//! The shared one is a word in a window of the first rank's, so it needs no file of its own and no
//! lock, and each change takes effect exactly once.

use crate::File;
use mpi_core::{Access, Basic, Buffer, CollectiveKind, Communicator, Operation, Result, Target};
use mpi_runtime::{Call, Process, Window, WindowMemory};
use std::sync::atomic::AtomicUsize;

/// What an offset counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Start,
    Current,
    End,
}

pub(crate) struct SharedPointer {
    window: Window,
    /// Leaked unless the file is closed, since other ranks may still use it.
    word: Option<Box<AtomicUsize>>,
}

impl SharedPointer {
    pub fn new(call: &mut Call, comm: &Communicator, position: usize) -> Result<Self> {
        let word = Box::new(AtomicUsize::new(position));
        let size = if comm.rank() == 0 { size_of::<usize>() } else { 0 };
        // SAFETY: the word is freed only once the window is.
        let window = unsafe {
            call.create_window(comm, WindowMemory::Given(word.as_ptr().cast()), size, 1)
        }?;
        window.comm.set_name(comm.name_bytes());
        let pointer = Self { window, word: Some(word) };
        call.rma().lock_all(pointer.window.id, true)?;
        Ok(pointer)
    }

    /// Returns what it held before.
    fn update(&self, call: &mut Call, operation: Operation, mut operand: usize) -> Result<usize> {
        let (id, datatype, mut before) = (self.window.id, &Basic::Uint64.into(), 0usize);
        // SAFETY: both words outlive the access.
        let [data, result] = [&raw mut operand, &raw mut before]
            .map(|word| unsafe { Buffer::typed(word.cast(), 1, datatype) });
        let request = call.rma().prepare_access(id, 0)?;
        call.finish(request)?;
        let target = Target { rank: 0, displacement: 0, count: 1, datatype };
        let request = call.rma().access(
            id,
            target,
            &Access::Accumulate { data, operation, result: Some(result) },
            true,
        )?;
        call.finish_synchronising(request).map(|()| before)
    }

    /// # Safety
    /// It must not be used again.
    pub unsafe fn close(&self, call: &mut Call) -> Result<()> {
        let request = call.rma().unlock_all(self.window.id)?;
        call.finish(request)?;
        call.leave_window(&self.window)?;
        // SAFETY: it has been left, and the caller promised the rest.
        unsafe { call.release_window(&self.window) };
        Ok(())
    }

    /// Lets go of the word, if the window `is_closed`.
    pub fn end(&mut self, is_closed: bool) {
        std::mem::forget(self.word.take_if(|_| !is_closed));
    }
}

impl File {
    fn update_shared(
        &self,
        process: &Process,
        call: &'static str,
        operation: Operation,
        operand: usize,
    ) -> Result<usize> {
        self.require_open()?;
        self.shared.update(&mut process.enter(call), operation, operand)
    }

    /// Returns where the shared file pointer was.
    pub(crate) fn advance_shared(
        &self,
        process: &Process,
        call: &'static str,
        len: usize,
    ) -> Result<usize> {
        self.state.held().has_moved_shared |= len > 0;
        self.update_shared(process, call, Operation::Sum, len)
    }

    pub(crate) fn set_shared(
        &self,
        process: &Process,
        call: &'static str,
        position: usize,
    ) -> Result<()> {
        self.state.held().has_moved_shared = position > 0;
        self.update_shared(process, call, Operation::Replace, position).map(drop)
    }

    /// Moves the shared file pointer past every rank's data, and returns where this rank's starts.
    pub(crate) fn advance_in_order(
        &self,
        process: &Process,
        call: &'static str,
        len: usize,
    ) -> Result<usize> {
        let meeting = self.meeting(process, call, CollectiveKind::OrderedAccess);
        let lens = meeting.allgather(len)?;
        let sum = |lens: &[usize]| lens.iter().copied().fold(0, usize::saturating_add);
        let [start] =
            meeting.by_first_rank(|| Ok([self.advance_shared(process, call, sum(&lens))?]))?;
        Ok(start.saturating_add(sum(&lens[..self.comm.rank() as usize])))
    }

    /// The position that lies `offset` etypes from `whence`.
    fn sought(
        &self,
        process: &Process,
        call: &'static str,
        offset: i64,
        whence: Whence,
        current: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        let view = self.view();
        let from = match whence {
            Whence::Start => 0,
            Whence::Current => current()?,
            Whence::End => view.end_of(self.size(process, call)?),
        };
        let position = from as i128 + i128::from(offset) * view.unit as i128;
        if position < 0 {
            bail!(Arg, "the offset {offset} lies before the start of the view");
        }
        Ok(view.range(position.try_into().unwrap_or(usize::MAX), 0)?.start)
    }

    pub fn seek(&self, process: &Process, offset: i64, whence: Whence) -> Result<()> {
        self.require_random_access()?;
        let position = self
            .sought(process, "MPI_File_seek", offset, whence, || Ok(self.state.held().position))?;
        self.state.held().position = position;
        Ok(())
    }

    /// In etypes.
    pub fn position(&self) -> Result<usize> {
        self.require_random_access()?;
        let state = self.state.held();
        Ok(state.position / state.view.unit)
    }

    pub fn seek_shared(&self, process: &Process, offset: i64, whence: Whence) -> Result<()> {
        let call = "MPI_File_seek_shared";
        let meeting = self.meeting(process, call, CollectiveKind::SeekShared);
        let word = (offset as usize).rotate_left(2) ^ whence as usize;
        meeting.require_same("the offset or whence", self.require_random_access().and(Ok(word)))?;
        let seek = || {
            let position = self
                .sought(process, call, offset, whence, || self.advance_shared(process, call, 0))?;
            self.set_shared(process, call, position).and(Ok([]))
        };
        meeting.by_first_rank(seek).map(drop)
    }

    /// In etypes.
    pub fn shared_position(&self, process: &Process) -> Result<usize> {
        Ok(self.advance_shared(process, "MPI_File_get_position_shared", 0)? / self.view().unit)
    }

    /// Where in the file the etype `offset` of the view lies.
    pub fn byte_offset(&self, offset: i64) -> Result<usize> {
        let view = self.view();
        Ok(view.offset_of(view.at(offset, 1)?.start))
    }
}
