//! A rank reads or writes its own data by itself.

use crate::access::Transfer;
use crate::disk::Visit;
use crate::script::buffer_of;
use crate::view::part_of;
use crate::{Lock, Way};
use mpi_core::{Buffer, Result, Strided};
use std::ops::{ControlFlow, Range};

/// Data with gaps, in memory or in the file, passes through a buffer of this size.
const STAGE: usize = 512 << 10;
/// A system call takes about as long as copying so many bytes.
pub(crate) const CALL_COST: usize = 8 << 10;

impl Transfer {
    /// Returns the bytes that were moved, which are all unless a read meets the end of the file.
    pub fn independently(&self) -> Result<usize> {
        let Self { view, positions, .. } = self;
        if positions.is_empty() {
            return Ok(0);
        }
        let bounds = view.bounds(positions);
        let sieves = self.way == Way::Read && view.is_in_order(positions) && {
            let runs = view.runs(positions, &bounds);
            runs > 1 && bounds.len() / runs <= CALL_COST
        };
        let is_staged = sieves || self.data.as_contiguous().is_none();
        let mut stage = if is_staged { self.disk.take_buffer(STAGE) } else { Vec::new() };
        let outcome = self.disk.attend(self.call, |visit| {
            if self.way == Way::Write && bounds.len() == positions.len() {
                self.disk.descriptor.expect_write(bounds.clone());
            }
            visit.guarded(bounds.clone(), self.lock(), self.is_atomic, || match sieves {
                true => self.sieve(visit, &mut stage[..STAGE]),
                false => self.run_by_run(visit, &mut stage),
            })
        });
        if is_staged {
            self.disk.keep_buffer(stage);
        }
        outcome
    }

    pub fn lock(&self) -> Lock {
        if self.way == Way::Read { Lock::Shared } else { Lock::Exclusive }
    }

    /// Reads the gaps too, and picks the data out.
    fn sieve(&self, visit: &Visit, stage: &mut [u8]) -> Result<usize> {
        let (view, Range { start, end }) = (&self.view, self.positions.clone());
        let mut position = start;
        while position < end {
            let origin = view.offset_of(position);
            let wanted = view.position_at(origin.saturating_add(stage.len()), position..end);
            let len = visit.read(&mut stage[..view.offset_of(wanted - 1) + 1 - origin], origin)?;
            let found = view.position_at(origin + len, position..wanted);
            // SAFETY: the buffers are used only here.
            let picked = unsafe { part_of(&buffer_of(stage), origin, &view.list(position..found)) };
            picked.copy_to(&self.data.part(position - start, found - position));
            position = found;
            if found < wanted {
                break;
            }
        }
        Ok(position - start)
    }

    /// Runs that abut are joined.
    fn run_by_run(&self, visit: &Visit, stage: &mut [u8]) -> Result<usize> {
        let (mut done, mut outcome) = (0, Ok(()));
        let mut take = |run: Range<usize>| {
            match self.move_run(visit, run.start, &self.data.part(done, run.len()), stage) {
                Ok(len) => {
                    done += len;
                    if len == run.len() {
                        return ControlFlow::Continue(());
                    }
                }
                Err(error) => outcome = Err(error),
            }
            ControlFlow::Break(())
        };
        let (mut pending, mut flow) = (0..0, ControlFlow::Continue(()));
        self.view.for_each_strided(self.positions.clone(), |strided: Strided| {
            flow = strided.runs().try_for_each(|run| match run.start == pending.end {
                true => {
                    pending.end = run.end;
                    ControlFlow::Continue(())
                }
                false => take(std::mem::replace(&mut pending, run)),
            });
            flow
        });
        if flow.is_continue() {
            let _ = take(pending);
        }
        outcome.and(Ok(done))
    }

    fn move_run(
        &self,
        visit: &Visit,
        offset: usize,
        data: &Buffer,
        stage: &mut [u8],
    ) -> Result<usize> {
        let len = data.len();
        if let Some(start) = data.as_contiguous().filter(|_| len > 0) {
            // SAFETY: whoever made the buffer keeps it valid, and for writing if it is read into.
            return unsafe {
                match self.way {
                    Way::Read => visit.read(std::slice::from_raw_parts_mut(start, len), offset),
                    Way::Write => {
                        visit.write(std::slice::from_raw_parts(start, len), offset).and(Ok(len))
                    }
                }
            };
        }
        for done in (0..len).step_by(STAGE) {
            let piece = &mut stage[..STAGE.min(len - done)];
            if self.way == Way::Write {
                data.pack(done, piece);
                visit.write(piece, offset + done)?;
                continue;
            }
            let read = visit.read(piece, offset + done)?;
            data.unpack(done, &piece[..read]);
            if read < piece.len() {
                return Ok(done + read);
            }
        }
        Ok(len)
    }
}
