//! A view: the bytes of a file that a rank sees (MPI 4.1, section 14.3).
//!
//! A position counts those bytes, and an offset counts all of the file's.

use crate::Representation;
use crate::disk::LIMIT;
use mpi_core::{Basic, Buffer, Datatype, Result, Strided, Survey};
use std::ops::{ControlFlow, Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacement {
    Bytes(i64),
    /// Where the shared file pointer is.
    Current,
}

/// The arguments of `MPI_File_set_view`.
pub struct ViewSpecification {
    pub displacement: Displacement,
    pub etype: Datatype,
    pub filetype: Datatype,
    pub representation: Representation,
}

pub(crate) struct View {
    pub displacement: usize,
    /// The bytes of one etype in the file, or 1 if it has none.
    pub unit: usize,
    pub representation: Representation,
    /// As it lies in the file.
    filetype: Datatype,
    survey: Survey,
}

impl Default for View {
    fn default() -> Self {
        let filetype = Datatype::from(Basic::Byte);
        let (survey, representation) = (filetype.survey(), Representation::Native);
        Self { displacement: 0, unit: 1, representation, filetype, survey }
    }
}

/// The classes are MPICH's.
fn survey(datatype: &Datatype, role: &str, is_written: bool) -> Result<Survey> {
    let survey = datatype.survey();
    if datatype.size() > 0 && (datatype.true_lower_bound() < 0 || datatype.extent() < 0) {
        bail!(Io, "the {role} has a negative displacement or extent");
    } else if survey.goes_back {
        bail!(Io, "the displacements of the {role} decrease");
    } else if survey.overlaps && is_written {
        bail!(Io, "the {role} overlaps itself, and the file is open for writing");
    }
    Ok(survey)
}

impl View {
    /// Its displacement is left at 0.
    pub fn new(given: ViewSpecification, is_written: bool) -> Result<Self> {
        let ViewSpecification { etype, filetype, representation, .. } = given;
        let (etype, filetype) =
            (representation.in_file(&etype)?, representation.in_file(&filetype)?);
        let (unit, size) = (etype.size().max(1), filetype.size());
        if !size.is_multiple_of(unit) {
            bail!(Arg, "the filetype's {size} bytes are no whole number of etypes of {unit}");
        }
        survey(&etype, "etype", is_written)?;
        let survey = survey(&filetype, "filetype", is_written)?;
        Ok(Self { displacement: 0, unit, representation, filetype, survey })
    }

    pub fn is_empty(&self) -> bool {
        self.filetype.size() == 0
    }

    /// `len` positions from `start`, if a file can have them. The other methods take only such.
    pub fn range(&self, start: usize, len: usize) -> Result<Range<usize>> {
        let fits = |end: &usize| {
            let tiles = end.div_ceil(self.filetype.size().max(1));
            let reach = self.filetype.span(tiles).map(|(_, end)| end as usize);
            reach.is_some_and(|reach| reach <= LIMIT - self.displacement)
        };
        match start.checked_add(len).filter(|&end| end <= LIMIT).filter(fits) {
            Some(end) => Ok(start..end),
            None => bail!(Arg, "the offset lies beyond the largest that a file can have"),
        }
    }

    /// The same from the etype `offset`.
    pub fn at(&self, offset: i64, len: usize) -> Result<Range<usize>> {
        let Ok(etypes) = usize::try_from(offset) else {
            bail!(Arg, "the offset {offset} is negative")
        };
        self.range(etypes.saturating_mul(self.unit), len)
    }

    pub fn for_each_strided(
        &self,
        positions: Range<usize>,
        visit: impl FnMut(Strided) -> ControlFlow<()>,
    ) {
        self.filetype.for_each_strided(self.displacement, positions, visit)
    }

    pub fn offset_of(&self, position: usize) -> usize {
        let mut offset = self.displacement;
        if !self.is_empty() {
            self.for_each_strided(position..position + 1, |found| {
                offset = found.start;
                ControlFlow::Break(())
            });
        }
        offset
    }

    /// The first of `positions`, which must be in order, that lies at or after `offset`; or their end.
    pub fn position_at(&self, offset: usize, positions: Range<usize>) -> usize {
        let Range { mut start, mut end } = positions;
        while start < end {
            let middle = start + (end - start) / 2;
            if self.offset_of(middle) < offset { start = middle + 1 } else { end = middle }
        }
        start
    }

    /// The position of the first etype that lies wholly beyond the end of a file.
    pub fn end_of(&self, file_size: usize) -> usize {
        let extent = self.filetype.extent().max(1) as usize;
        let tiles = file_size.saturating_sub(self.displacement).div_ceil(extent);
        let most = tiles.saturating_mul(self.filetype.size()).min(LIMIT);
        self.position_at(file_size, 0..most).next_multiple_of(self.unit)
    }

    /// Whether each of these bytes lies after the one before. Overlaps are allowed for reading, and
    /// programs give a filetype too short an extent if they use only one of it.
    pub fn is_in_order(&self, positions: &Range<usize>) -> bool {
        let tile = |position: usize| position / self.filetype.size().max(1);
        let tiles =
            if tile(positions.start) < tile(positions.end.saturating_sub(1)) { 2 } else { 1 };
        !self.survey.repeated(tiles, self.filetype.extent()).overlaps
    }

    /// Offsets that hold all of these positions.
    pub fn bounds(&self, positions: &Range<usize>) -> Range<usize> {
        match (positions.is_empty(), self.is_in_order(positions)) {
            (true, _) => 0..0,
            (false, true) => self.offset_of(positions.start)..self.offset_of(positions.end - 1) + 1,
            (false, false) => self.displacement..LIMIT,
        }
    }

    /// About how many runs these positions make, which are in order and lie within `bounds`.
    pub fn runs(&self, positions: &Range<usize>, bounds: &Range<usize>) -> usize {
        if bounds.len() == positions.len() {
            return usize::from(!positions.is_empty());
        }
        positions.len().div_ceil(self.filetype.size() / self.survey.runs).max(2)
    }

    pub fn list(&self, positions: Range<usize>) -> Vec<Strided> {
        let mut list = Vec::new();
        self.for_each_strided(positions, |strided| {
            list.push(strided);
            ControlFlow::Continue(())
        });
        list
    }
}

/// The bytes of `list` within `window`, which holds the file from `origin` on.
///
/// # Safety
/// The window must be valid, and not be reached in any other way, while the buffer is in use.
pub(crate) unsafe fn part_of(window: &Buffer, origin: usize, list: &[Strided]) -> Buffer {
    let fits =
        |datatype: &Datatype| datatype.span(1).is_some_and(|(_, end)| end as usize <= window.len());
    let datatype =
        Datatype::from_strided(list, origin).filter(fits).expect("runs lie in their window");
    // SAFETY: as the caller promised, and as has just been checked.
    unsafe { Buffer::typed(window.origin(), 1, &datatype) }
}
