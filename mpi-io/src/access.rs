//! Reads and writes, in all their forms (MPI 4.1, section 14.4).

use crate::disk::Disk;
use crate::representation::Converted;
use crate::view::View;
use crate::{Conversion, File, script};
use mpi_core::{Buffer, CollectiveKind, RequestId, Result, Status};
use mpi_runtime::{Call, Process};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Read,
    Write,
}

/// Where in the view an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// So many etypes in.
    Explicit(i64),
    Individual,
    /// At the shared file pointer. In a collective access, ranks follow each other in their order.
    Shared,
}

/// One read or write. Its buffer must stay valid until it is complete.
pub struct Access {
    /// The program's call, for reports.
    pub call: &'static str,
    pub way: Way,
    pub position: Position,
    pub is_collective: bool,
    pub data: Buffer,
    /// Under a representation of the program's own, unless its data needs none.
    pub conversion: Option<Conversion>,
}

/// An access that has been checked and placed.
pub(crate) struct Transfer {
    pub call: &'static str,
    pub way: Way,
    pub disk: Arc<Disk>,
    pub view: Arc<View>,
    pub positions: Range<usize>,
    /// As the file has it.
    pub data: Buffer,
    pub is_atomic: bool,
}

impl File {
    /// Returns the bytes of the buffer that were moved: all, unless a read met the end of the file.
    pub fn access(&self, process: &Process, access: Access) -> Result<usize> {
        if !access.is_collective {
            drop(process.enter(access.call));
            let (transfer, converted) = self.prepare(process, access)?;
            return converted.finish(transfer.way, transfer.independently()?);
        }
        let (mut call, request) = self.start(process, access)?;
        let status = call.wait_for(request);
        status.error.map_or(Ok(status.len), |error| Err(*error))
    }

    /// The same as a request, with the engine held. An independent access is complete at once.
    /// A collective one waits for no rank here, unless it is at the shared file pointer.
    pub fn start<'a>(&self, process: &'a Process, access: Access) -> Result<(Call<'a>, RequestId)> {
        let Access { call, way, is_collective, .. } = access;
        if !is_collective {
            drop(process.enter(call));
        }
        let (transfer, converted) = self.prepare(process, access)?;
        if is_collective {
            let kind =
                if way == Way::Read { CollectiveKind::ReadFile } else { CollectiveKind::WriteFile };
            let (hints, aggregators) = (self.state.held().hints, self.aggregators.clone());
            return Ok(script::start(process, call, kind, &self.comm, |rounds| async move {
                converted.finish(way, transfer.collectively(&rounds, hints, aggregators).await?)
            }));
        }
        let status = match transfer.independently().and_then(|len| converted.finish(way, len)) {
            Ok(len) => Status { len, ..Status::default() },
            Err(error) => Status { error: Some(Box::new(error)), ..Status::default() },
        };
        let mut call = process.enter(call);
        let request = call.p2p.start_external();
        call.p2p.complete_external(request, status);
        Ok((call, request))
    }

    /// Checks an access, converts what it writes, and moves its file pointer by all that it asks for.
    fn prepare(&self, process: &Process, access: Access) -> Result<(Transfer, Converted)> {
        let Access { call, way, position, is_collective, data, conversion } = access;
        match way {
            Way::Read if !self.mode.reads => bail!(Access, "the file is open only for writing"),
            Way::Write if !self.mode.writes => bail!(ReadOnly, "the file is open only for reading"),
            _ if position != Position::Shared => self.require_random_access()?,
            _ => {}
        }
        let (view, is_atomic) = (self.view(), self.is_atomic());
        let mut converted = Converted::new(way, data, &view.representation, conversion)?;
        // SAFETY: whoever has the transfer finishes the conversion only once that is over.
        let data = unsafe { converted.in_file() };
        let (len, unit) = (if view.is_empty() { 0 } else { data.len() }, view.unit);
        if way == Way::Write && len < data.len() {
            bail!(Io, "the view's filetype is empty, so nothing can be written through it");
        } else if !len.is_multiple_of(unit) {
            bail!(Io, "the data's {len} bytes are no whole number of the view's etypes of {unit}");
        }
        let positions = match position {
            Position::Explicit(offset) => view.at(offset, len)?,
            Position::Individual => {
                let mut state = self.state.held();
                let positions = view.range(state.position, len)?;
                state.position = positions.end;
                positions
            }
            Position::Shared if is_collective => {
                view.range(self.advance_in_order(process, call, len)?, len)?
            }
            Position::Shared => view.range(self.advance_shared(process, call, len)?, len)?,
        };
        Ok((
            Transfer { call, way, disk: self.disk.clone(), view, positions, data, is_atomic },
            converted,
        ))
    }
}
