//! Where a datatype's bytes lie, in the order in which they are packed.
//!
//! A plan keeps repetition as repetition, so its size does not depend on counts, and any range of
//! the packed bytes can be copied without walking what comes before it.

use fabric_trait::bytes::move_bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A list of no more, such as the fields of a struct, is merged into a list that holds it.
const FEW_PARTS: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub offset: isize,
    pub size: usize,
    pub(super) shape: Shape,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) enum Shape {
    #[default]
    Contiguous,
    /// Contiguous runs of `run` bytes.
    Runs { run: usize, stride: isize },
    /// Copies of `inner`, `stride` bytes apart.
    Repeat { inner: Arc<Plan>, stride: isize },
    /// Parts that follow no pattern.
    List(Arc<[Part]>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Part {
    /// The packed bytes up to and including this part.
    pub end: usize,
    pub plan: Plan,
}

impl Plan {
    pub fn contiguous(size: usize) -> Self {
        Self { offset: 0, size, shape: Shape::Contiguous }
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        matches!(self.shape, Shape::Contiguous)
    }

    /// The caller has checked that the total size fits.
    pub fn repeat(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        if size == 0 {
            return Self::default();
        }
        let goes_on = |unit: usize, step: isize| {
            step.checked_mul((self.size / unit) as isize) == Some(stride)
        };
        let shape = match &self.shape {
            shape if count == 1 => shape.clone(),
            Shape::Contiguous if stride == self.size as isize => Shape::Contiguous,
            Shape::Contiguous => Shape::Runs { run: self.size, stride },
            Shape::Runs { run, stride } if goes_on(*run, *stride) => self.shape.clone(),
            Shape::Repeat { inner, stride } if goes_on(inner.size, *stride) => self.shape.clone(),
            _ => Shape::Repeat { inner: Arc::new(Self { offset: 0, ..self.clone() }), stride },
        };
        Self { offset: self.offset, size, shape }
    }

    /// The caller has checked that the total size fits.
    pub fn list(plans: Vec<Plan>) -> Self {
        let mut parts: Vec<Part> = Vec::new();
        let mut end = 0;
        let mut add = |plan: Plan| {
            end += plan.size;
            match parts.last_mut() {
                Some(last) if last.plan.runs_into(&plan) => {
                    last.plan.size += plan.size;
                    last.end = end;
                }
                _ => parts.push(Part { end, plan }),
            }
        };
        for plan in plans.into_iter().filter(|plan| plan.size > 0) {
            match &plan.shape {
                Shape::List(inner) if inner.len() <= FEW_PARTS => {
                    inner.iter().for_each(|Part { plan: it, .. }| {
                        add(Self { offset: plan.offset.wrapping_add(it.offset), ..it.clone() })
                    })
                }
                _ => add(plan),
            }
        }
        let [first, second, ..] = &parts[..] else {
            return parts.pop().map(|only| only.plan).unwrap_or_default();
        };
        let stride = second.plan.offset.wrapping_sub(first.plan.offset);
        let is_regular = parts.windows(2).all(|pair| {
            let (a, b) = (&pair[0].plan, &pair[1].plan);
            let alike = a.is_contiguous() && b.is_contiguous() && a.size == b.size;
            alike && b.offset.wrapping_sub(a.offset) == stride
        });
        if is_regular {
            first.plan.repeat(parts.len(), stride)
        } else {
            Self { offset: 0, size: end, shape: Shape::List(parts.into()) }
        }
    }

    fn runs_into(&self, next: &Self) -> bool {
        let end = self.offset.wrapping_add_unsigned(self.size);
        self.is_contiguous() && next.is_contiguous() && end == next.offset
    }

    /// Lists where the first `bytes` packed bytes lie, as start and end addresses, with this plan
    /// repeated every `stride` from `base`. It stops once the list has `most` runs.
    pub fn list_runs(
        &self,
        base: usize,
        stride: isize,
        bytes: usize,
        most: usize,
        runs: &mut Vec<(usize, usize)>,
    ) {
        for at in 0..bytes / self.size {
            if runs.len() >= most {
                return;
            }
            let start = base.wrapping_add_signed(self.offset + at as isize * stride);
            match &self.shape {
                Shape::Contiguous => runs.push((start, start + self.size)),
                Shape::Runs { run, stride } => {
                    Self::contiguous(*run).list_runs(start, *stride, self.size, most, runs)
                }
                Shape::Repeat { inner, stride } => {
                    inner.list_runs(start, *stride, self.size, most, runs)
                }
                Shape::List(parts) => {
                    for Part { plan, .. } in parts.iter() {
                        plan.list_runs(start, 0, plan.size, most, runs);
                    }
                }
            }
        }
    }

    /// Copies `span` of the packed bytes of this plan, repeated every `stride` from `base`.
    ///
    /// # Safety
    /// Both the memory that the range maps to and the span must be valid, and must not overlap.
    /// The plan must not be empty.
    pub unsafe fn copy_repeated<const PACK: bool>(&self, base: *mut u8, stride: isize, span: Span) {
        let Span { skip, mut packed, mut len } = span;
        if self.is_contiguous() {
            let first = base.wrapping_offset(self.offset);
            // SAFETY: the same memory, as the caller promised.
            return unsafe { copy_runs::<PACK>(first, self.size, stride, span) };
        }
        let mut base = base.wrapping_offset((skip / self.size) as isize * stride);
        let mut skip = skip % self.size;
        while len > 0 {
            let step = len.min(self.size - skip);
            // SAFETY: one element's share of what the caller promised.
            unsafe {
                match &self.shape {
                    Shape::List(parts) if step == self.size => {
                        copy_whole_parts::<PACK>(parts, base.wrapping_offset(self.offset), packed)
                    }
                    _ => self.copy::<PACK>(base, Span { skip, packed, len: step }),
                }
            };
            (base, packed) = (base.wrapping_offset(stride), packed.wrapping_add(step));
            (skip, len) = (0, len - step);
        }
    }

    /// # Safety
    /// As for `copy_repeated`, with the span inside one element.
    #[inline]
    unsafe fn copy<const PACK: bool>(&self, base: *mut u8, span: Span) {
        let base = base.wrapping_offset(self.offset);
        // SAFETY: each arm touches only the memory that the span maps to.
        unsafe {
            match &self.shape {
                Shape::Contiguous => {
                    copy_run::<PACK>(base.wrapping_add(span.skip), span.packed, span.len)
                }
                Shape::Runs { run, stride } => copy_runs::<PACK>(base, *run, *stride, span),
                Shape::Repeat { inner, stride } => inner.copy_repeated::<PACK>(base, *stride, span),
                Shape::List(parts) => copy_parts::<PACK>(parts, base, span),
            }
        }
    }
}

/// `len` packed bytes at `packed`, which come after the first `skip` of a plan's.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub skip: usize,
    pub packed: *mut u8,
    pub len: usize,
}

/// # Safety
/// As for [`Plan::copy`].
unsafe fn copy_parts<const PACK: bool>(parts: &[Part], base: *mut u8, span: Span) {
    let Span { skip, packed, len } = span;
    if len == 0 {
        return;
    }
    let end = skip + len;
    let (first, last) =
        (parts.partition_point(|it| it.end <= skip), parts.partition_point(|it| it.end < end));
    let start_of = |part: &Part| part.end - part.plan.size;
    let share = |part: &Part| {
        let start = start_of(part).max(skip);
        Span {
            skip: start - start_of(part),
            packed: packed.wrapping_add(start - skip),
            len: part.end.min(end) - start,
        }
    };
    // SAFETY: each part's share of what the caller promised.
    unsafe {
        parts[first].plan.copy::<PACK>(base, share(&parts[first]));
        if first < last {
            copy_whole_parts::<PACK>(
                &parts[first + 1..last],
                base,
                packed.wrapping_add(parts[first].end - skip),
            );
            parts[last].plan.copy::<PACK>(base, share(&parts[last]));
        }
    }
}

/// # Safety
/// As for [`Plan::copy`].
#[inline(always)]
unsafe fn copy_whole_parts<const PACK: bool>(parts: &[Part], base: *mut u8, mut packed: *mut u8) {
    for Part { plan, .. } in parts {
        // SAFETY: one of the parts that the caller promised.
        unsafe {
            match plan.is_contiguous() {
                true => copy_run::<PACK>(base.wrapping_offset(plan.offset), packed, plan.size),
                false => plan.copy::<PACK>(base, Span { skip: 0, packed, len: plan.size }),
            }
        }
        packed = packed.wrapping_add(plan.size);
    }
}

/// # Safety
/// As for [`Plan::copy_repeated`].
unsafe fn copy_runs<const PACK: bool>(first: *mut u8, run: usize, stride: isize, span: Span) {
    let Span { skip, mut packed, mut len } = span;
    let mut at = first;
    // SAFETY: the head, the whole runs and the tail together are what the caller promised.
    unsafe {
        if skip > 0 {
            at = at.wrapping_offset((skip / run) as isize * stride);
            let head = len.min(run - skip % run);
            copy_run::<PACK>(at.wrapping_add(skip % run), packed, head);
            (at, packed, len) = (at.wrapping_offset(stride), packed.add(head), len - head);
        }
        let count = len / run;
        // With the length a constant, a run is one load and one store.
        match run {
            1 => copy_whole_runs::<PACK>(at, 1, stride, packed, count),
            2 => copy_whole_runs::<PACK>(at, 2, stride, packed, count),
            4 => copy_whole_runs::<PACK>(at, 4, stride, packed, count),
            8 => copy_whole_runs::<PACK>(at, 8, stride, packed, count),
            16 => copy_whole_runs::<PACK>(at, 16, stride, packed, count),
            32 => copy_whole_runs::<PACK>(at, 32, stride, packed, count),
            _ => copy_whole_runs::<PACK>(at, run, stride, packed, count),
        }
        let tail = at.wrapping_offset(stride.wrapping_mul(count as isize));
        copy_run::<PACK>(tail, packed.add(count * run), len % run);
    }
}

/// # Safety
/// As for [`Plan::copy_repeated`].
#[inline(always)]
unsafe fn copy_whole_runs<const PACK: bool>(
    mut at: *mut u8,
    run: usize,
    stride: isize,
    packed: *mut u8,
    count: usize,
) {
    let mut next = |index: usize| {
        // SAFETY: one of the runs that the caller promised.
        unsafe { copy_run::<PACK>(at, packed.add(index * run), run) };
        at = at.wrapping_offset(stride);
    };
    for eight in 0..count / 8 {
        (0..8).for_each(|index| next(8 * eight + index));
    }
    (count / 8 * 8..count).for_each(next);
}

/// # Safety
/// `len` bytes must be valid at both places.
#[inline(always)]
unsafe fn copy_run<const PACK: bool>(spread: *mut u8, packed: *mut u8, len: usize) {
    let (from, to) = if PACK { (spread, packed) } else { (packed, spread) };
    // SAFETY: as the caller promised.
    unsafe { move_bytes(from, to, len) }
}
