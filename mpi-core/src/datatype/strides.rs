//! A datatype as a map of a file: where its runs of bytes lie, and in what order.

use super::plan::{Plan, Shape};
use super::{Basic, Datatype, Layout, Recipe};
use crate::error::Result;
use std::ops::{ControlFlow, Range};

/// `count` runs of `len` bytes, `stride` bytes apart. None is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Strided {
    pub start: usize,
    pub len: usize,
    pub stride: usize,
    pub count: usize,
}

impl Strided {
    fn run(start: usize, len: usize) -> Self {
        Self { start, len, stride: 0, count: 1 }
    }

    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count)
            .map(move |at| self.start + at * self.stride)
            .map(move |it| it..it + self.len)
    }

    /// Where its last run ends.
    pub fn end(self) -> usize {
        self.start + (self.count - 1) * self.stride + self.len
    }
}

/// How the runs of a datatype follow each other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Survey {
    /// Runs that abut may count as two.
    pub runs: usize,
    /// One starts before the one before it does.
    pub goes_back: bool,
    /// One starts before an earlier one ends.
    pub overlaps: bool,
    /// Where the first and the last start, and the furthest ends.
    first: isize,
    last: isize,
    end: isize,
}

impl Survey {
    fn then(self, next: Self) -> Self {
        Self {
            runs: self.runs.saturating_add(next.runs),
            goes_back: self.goes_back || next.goes_back || next.first < self.last,
            overlaps: self.overlaps || next.overlaps || next.first < self.end,
            end: self.end.max(next.end),
            last: next.last,
            ..self
        }
    }

    fn shifted(self, by: isize) -> Self {
        let [first, last, end] = [self.first, self.last, self.end].map(|it| it.saturating_add(by));
        Self { first, last, end, ..self }
    }

    /// Of `count` copies, of which there is at least one, `stride` bytes apart.
    pub fn repeated(self, count: usize, stride: isize) -> Self {
        if count == 1 {
            return self;
        }
        let last = self.shifted(stride.saturating_mul(count as isize - 1));
        let two = self.then(self.shifted(stride));
        Self {
            runs: self.runs.saturating_mul(count),
            last: last.last,
            end: two.end.max(last.end),
            ..two
        }
    }
}

type Visit<'a> = dyn FnMut(Strided) -> ControlFlow<()> + 'a;

impl Plan {
    fn survey(&self) -> Survey {
        let run = |len: usize| Survey { runs: 1, end: len as isize, ..Survey::default() };
        let survey = match &self.shape {
            Shape::Contiguous => run(self.size),
            Shape::Runs { run: len, stride } => run(*len).repeated(self.size / len, *stride),
            Shape::Repeat { inner, stride } => {
                inner.survey().repeated(self.size / inner.size, *stride)
            }
            Shape::List(parts) => {
                parts.iter().map(|part| part.plan.survey()).reduce(Survey::then).unwrap_or_default()
            }
        };
        survey.shifted(self.offset)
    }

    /// Visits `len` packed bytes, of which there is at least one, after the first `skip`.
    fn visit(
        &self,
        base: usize,
        mut skip: usize,
        mut len: usize,
        visit: &mut Visit,
    ) -> ControlFlow<()> {
        let base = base.wrapping_add_signed(self.offset);
        let copy = |at: usize, stride: isize| base.wrapping_add(at.wrapping_mul(stride as usize));
        match &self.shape {
            Shape::Contiguous => visit(Strided::run(base.wrapping_add(skip), len))?,
            &Shape::Runs { run, stride } => {
                if !skip.is_multiple_of(run) {
                    let head = len.min(run - skip % run);
                    visit(Strided::run(copy(skip / run, stride).wrapping_add(skip % run), head))?;
                    (skip, len) = (skip + head, len - head);
                }
                let (start, count) = (copy(skip / run, stride), len / run);
                if count > 0 {
                    visit(Strided { start, len: run, stride: stride as usize, count })?;
                }
                if !len.is_multiple_of(run) {
                    visit(Strided::run(copy(skip / run + count, stride), len % run))?;
                }
            }
            Shape::Repeat { inner, stride } => {
                while len > 0 {
                    let step = len.min(inner.size - skip % inner.size);
                    inner.visit(
                        copy(skip / inner.size, *stride),
                        skip % inner.size,
                        step,
                        visit,
                    )?;
                    (skip, len) = (skip + step, len - step);
                }
            }
            Shape::List(parts) => {
                for part in &parts[parts.partition_point(|part| part.end <= skip)..] {
                    let step = len.min(part.end - skip);
                    part.plan.visit(base, skip - (part.end - part.plan.size), step, visit)?;
                    (skip, len) = (skip + step, len - step);
                    if len == 0 {
                        break;
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }
}

impl Datatype {
    /// Of one element. It takes time in proportion to the type's description, not to its counts.
    pub fn survey(&self) -> Survey {
        if self.size() == 0 { Survey::default() } else { self.layout().plan.survey() }
    }

    /// Visits where the `packed` bytes lie, with elements one after another from `base`. No run of
    /// an element may go back, and the [`Datatype::span`] of those concerned must exist.
    pub fn for_each_strided(
        &self,
        base: usize,
        packed: Range<usize>,
        mut visit: impl FnMut(Strided) -> ControlFlow<()>,
    ) {
        if packed.is_empty() {
            return;
        }
        let (plan, size, extent) = (&self.layout().plan, self.size(), self.extent());
        let base = base.wrapping_add((packed.start / size).wrapping_mul(extent as usize));
        let (skip, len) = (packed.start % size, packed.len());
        let _ = match (skip + len).div_ceil(size) {
            1 => plan.visit(base, skip, len, &mut visit),
            count => plan.repeat(count, extent).visit(base, skip, len, &mut visit),
        };
    }

    /// An untyped datatype of these runs, measured from `origin`, unless that overflows.
    pub fn from_strided(list: &[Strided], origin: usize) -> Option<Self> {
        let place = |it: &Strided| {
            let run = Layout::of(Basic::Byte).contiguous(it.len as i64)?;
            run.repeat(it.count as i64, it.stride as i64)?
                .shift(it.start.checked_sub(origin)? as i64)
        };
        Layout::concatenate(list.iter().map(place)).map(Self::from_layout)
    }

    /// The same type where each predefined one takes `size_of` bytes, with no padding. What counts
    /// in elements is scaled, and what counts in bytes is not (MPI 4.1, section 14.5.1).
    pub fn scaled(&self, size_of: &dyn Fn(Basic) -> Result<usize>) -> Result<Self> {
        let Some(mut recipe) = self.recipe().cloned() else {
            if self.size() == 0 {
                return Ok(self.clone());
            }
            let mut count = Ok(0i64);
            self.for_each_run(1, &mut |basic, _| {
                count =
                    count.clone().and_then(|sum| Ok(sum.saturating_add(size_of(basic)? as i64)));
            });
            return Self::new(Recipe::Contiguous { count: count?, old: Basic::Byte.into() });
        };
        for old in recipe.types_mut() {
            *old = old.scaled(size_of)?;
        }
        Self::new(recipe)
    }
}

impl Recipe {
    fn types_mut(&mut self) -> &mut [Datatype] {
        match self {
            Self::Struct { types, .. } => types,
            Self::Dup { old }
            | Self::Contiguous { old, .. }
            | Self::Vector { old, .. }
            | Self::Hvector { old, .. }
            | Self::Indexed { old, .. }
            | Self::Hindexed { old, .. }
            | Self::IndexedBlock { old, .. }
            | Self::HindexedBlock { old, .. }
            | Self::Subarray { old, .. }
            | Self::Darray { old, .. }
            | Self::Resized { old, .. } => std::slice::from_mut(old),
        }
    }
}
