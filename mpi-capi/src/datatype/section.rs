//! Array sections with gaps, as Fortran passes them.
//!
//! A count and a datatype apply to a section as if it had been copied to contiguous memory (MPI
//! 4.1, section 19.1.12). An *offset* here is a place in that imagined copy.

use crate::error::{Result, fail};
use mpi_core::{Datatype, Recipe};

fn made(recipe: Recipe) -> Result<Datatype> {
    Ok(Datatype::new(recipe)?)
}

/// Runs of contiguous bytes, repeated along one dimension or more.
#[derive(Clone, Debug)]
pub struct Section {
    run: usize,
    /// Each one's length and its stride in bytes, the fastest first.
    dimensions: Vec<(usize, isize)>,
}

impl Section {
    /// Takes each dimension's length and its stride in bytes. `None` if the array has no gaps,
    /// which is so too if a length is negative, as that of an assumed-size array is.
    #[inline]
    pub fn new(element: usize, shape: impl Iterator<Item = (isize, isize)>) -> Option<Self> {
        let (mut run, mut dimensions) = (element, Vec::new());
        for (len, stride) in shape {
            match usize::try_from(len).ok()? {
                0 => return None,
                1 => {}
                len if dimensions.is_empty() && stride == run as isize => run *= len,
                len => dimensions.push((len, stride)),
            }
        }
        (run > 0 && !dimensions.is_empty()).then_some(Self { run, dimensions })
    }

    /// The bytes in it.
    pub fn size(&self) -> usize {
        self.dimensions.iter().fold(self.run, |size, (len, _)| size * len)
    }

    /// Each run's offsets, and how far it lies from the first element.
    pub fn runs(&self) -> impl Iterator<Item = (std::ops::Range<usize>, isize)> {
        (0..self.size()).step_by(self.run).map(|at| (at..at + self.run, self.displacement(at)))
    }

    fn displacement(&self, offset: usize) -> isize {
        let (mut index, mut displacement) = (offset / self.run, (offset % self.run) as isize);
        for &(len, stride) in &self.dimensions {
            displacement += (index % len) as isize * stride;
            index /= len;
        }
        displacement
    }

    /// The datatype of which one, at the first element, names what `count` of `datatype` do in the
    /// section.
    pub fn datatype(&self, count: usize, datatype: &Datatype) -> Result<Datatype> {
        self.check(count, datatype)?;
        if count == 0 || datatype.size() == 0 {
            return made(Recipe::Contiguous { count: 0, old: datatype.clone() });
        }
        match self.units_in_run(datatype) {
            Some(units) => self.prefix(count, datatype, units),
            None => self.piece_by_piece(count, datatype),
        }
    }

    /// The datatype that steps through the section an element at a time, for any count up to
    /// `count`. Only one with even steps has such.
    pub fn step(&self, count: usize, datatype: &Datatype) -> Result<Datatype> {
        self.check(count, datatype)?;
        let (&[(_, stride)], Some(1)) = (&self.dimensions[..], self.units_in_run(datatype)) else {
            return fail!(
                Buffer,
                "this call takes an array section only if its elements are evenly spaced"
            );
        };
        let (extent, old) = (stride as i64, datatype.clone());
        made(Recipe::Resized { lower_bound: 0, extent, old })
    }

    fn check(&self, count: usize, datatype: &Datatype) -> Result<()> {
        let size = self.size();
        if !datatype.span(count).is_some_and(|(start, end)| start >= 0 && end as usize <= size) {
            return fail!(
                Buffer,
                "{count} of the datatype do not fit the array section of {size} bytes"
            );
        }
        Ok(())
    }

    /// How many of `unit` fill a run, if a whole number do and none reaches into the next.
    fn units_in_run(&self, unit: &Datatype) -> Option<usize> {
        let ((start, end), extent) = (unit.span(1)?, unit.extent());
        let fits = start >= 0 && end <= extent && extent > 0;
        (fits && self.run.is_multiple_of(extent as usize)).then(|| self.run / extent as usize)
    }

    /// The first `count` units are some whole planes, then some whole columns, and so on down. So
    /// the datatype's size does not depend on the count.
    fn prefix(&self, count: usize, unit: &Datatype, units_in_run: usize) -> Result<Datatype> {
        let repeat = |old, count: usize, stride: isize| {
            let (count, stride) = (count as i64, stride as i64);
            made(Recipe::Hvector { count, block: 1, stride, old })
        };
        let levels = [(units_in_run, unit.extent())].into_iter();
        let (mut whole, mut units) = (unit.clone(), 1);
        let (mut types, mut displacements) = (Vec::new(), Vec::new());
        for (level, (len, stride)) in levels.chain(self.dimensions.iter().copied()).enumerate() {
            let is_last = level == self.dimensions.len();
            let taken = if is_last { count / units } else { count / units % len };
            if taken > 0 {
                let before = count - count % units - taken * units;
                types.insert(0, repeat(whole.clone(), taken, stride)?);
                displacements.insert(0, self.displacement(before * unit.extent() as usize) as i64);
            }
            (whole, units) = (repeat(whole, len, stride)?, units * len);
        }
        made(Recipe::Struct { blocks: vec![1; types.len()], displacements, types })
    }

    /// Cuts the data wherever the datatype or the section has a gap.
    fn piece_by_piece(&self, count: usize, datatype: &Datatype) -> Result<Datatype> {
        let (mut blocks, mut displacements, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for (basic, mut piece) in datatype.pieces(count) {
            while !piece.is_empty() {
                let len = piece.len().min(self.run - piece.start % self.run);
                if !len.is_multiple_of(basic.size()) {
                    return fail!(
                        Type,
                        "an {} would lie across a gap in the array section",
                        basic.name()
                    );
                }
                blocks.push((len / basic.size()) as i64);
                displacements.push(self.displacement(piece.start) as i64);
                types.push(basic.into());
                piece.start += len;
            }
        }
        made(Recipe::Struct { blocks, displacements, types })
    }
}
