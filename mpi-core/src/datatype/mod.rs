//! Datatypes. A constructor (`recipe`) compiles to bounds (`layout`) and a plan that packs in
//! pieces (`plan`).

mod array;
mod basic;
mod buffer;
mod external;
mod fields;
mod format;
mod layout;
mod pieces;
mod plan;
mod recipe;
mod signature;
mod strides;

pub use array::{Darray, Distribution, Order, Subarray};
pub use basic::Basic;
pub(crate) use basic::{Family, Scalar};
pub use buffer::{Buffer, BufferRef, can_allocate, quotient};
pub use fields::{Field, Representation};
pub(crate) use layout::Layout;
pub(crate) use plan::Span;
pub use recipe::Recipe;
pub(crate) use signature::SPARE_BIT;
pub use strides::{Strided, Survey};

use crate::error::{Error, ErrorClass, Result, bail};
use signature::Summary;
use std::sync::Arc;

/// How deep constructors may nest, each dimension of an array counting as one. Packing recurses.
pub const NESTING_LIMIT: usize = 256;

/// A predefined or derived datatype. Clones share everything.
#[derive(Clone, Debug)]
pub struct Datatype {
    /// Meaningless if the type is derived.
    pub(crate) basic: Basic,
    pub(crate) derived: Option<Arc<Derived>>,
}

#[derive(Debug)]
pub(crate) struct Derived {
    pub layout: Layout,
    /// `None` for the type of a one-sided operation, at its target.
    recipe: Option<Recipe>,
    summary: Summary,
    element: Option<Basic>,
    external_size: usize,
    depth: usize,
}

impl Datatype {
    #[inline]
    pub const fn basic(basic: Basic) -> Self {
        Self { basic, derived: None }
    }

    pub fn new(recipe: Recipe) -> Result<Self> {
        recipe.check()?;
        let levels = match &recipe {
            Recipe::Subarray { array, .. } => array.sizes.len(),
            Recipe::Darray { array, .. } => array.sizes.len(),
            _ => 1,
        };
        let below = recipe.types().iter().filter_map(|old| Some(old.derived.as_ref()?.depth)).max();
        let depth = levels + below.unwrap_or(0);
        if depth > NESTING_LIMIT {
            bail!(Type, "datatypes may nest at most {NESTING_LIMIT} deep");
        }
        let layout = recipe.layout().ok_or_else(|| {
            Error::new(ErrorClass::Count, "the datatype's size or bounds do not fit an address")
        })?;
        let (mut summary, mut element, mut external_size) = (Summary::EMPTY, None, 0);
        for (at, (old, count)) in signature::fields(&recipe, layout.plan.size).enumerate() {
            summary = summary.then(old.summary().times(count));
            element = old.element().filter(|&it| at == 0 || element == Some(it));
            external_size += old.external_size() * count;
        }
        let recipe = Some(recipe);
        Ok(Self::derived(Derived { layout, recipe, summary, element, external_size, depth }))
    }

    /// A type that is known only by where its bytes lie.
    pub(crate) fn from_layout(layout: Layout) -> Self {
        let (recipe, summary, element) = (None, Summary::UNTYPED, None);
        Self::derived(Derived { layout, recipe, summary, element, external_size: 0, depth: 0 })
    }

    fn derived(derived: Derived) -> Self {
        Self { basic: Basic::Byte, derived: Some(Arc::new(derived)) }
    }

    #[inline]
    pub fn as_basic(&self) -> Option<Basic> {
        self.derived.is_none().then_some(self.basic)
    }

    /// The one predefined type that it is made of, if there is exactly one.
    #[inline]
    pub fn element(&self) -> Option<Basic> {
        self.derived.as_ref().map_or(Some(self.basic), |derived| derived.element)
    }

    /// How it was made, unless it is predefined.
    pub fn recipe(&self) -> Option<&Recipe> {
        self.derived.as_ref()?.recipe.as_ref()
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.derived.as_ref().map_or(self.basic.size(), |derived| derived.layout.plan.size)
    }

    /// The bytes that one element takes in `external32`.
    pub fn external_size(&self) -> usize {
        self.derived.as_ref().map_or(external::size_of(self.basic), |it| it.external_size)
    }

    pub fn lower_bound(&self) -> isize {
        self.layout().lower_bound()
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.derived.as_ref().map_or(self.basic.extent() as isize, |it| it.layout.extent())
    }

    pub fn true_lower_bound(&self) -> isize {
        self.layout().true_bounds().0
    }

    pub fn true_extent(&self) -> isize {
        let (start, end) = self.layout().true_bounds();
        end - start
    }

    /// Where the data of `count` elements starts, if the type is derived and they have no gaps.
    #[inline]
    pub fn gapless_offset(&self, count: usize) -> Option<isize> {
        let layout = &self.derived.as_ref()?.layout;
        let abuts = count == 1 || layout.extent() == layout.plan.size as isize;
        (layout.plan.is_contiguous() && abuts).then_some(layout.plan.offset)
    }

    /// Where the data of `count` elements starts and ends, unless that overflows.
    #[inline(always)]
    pub fn span(&self, count: usize) -> Option<(isize, isize)> {
        match self.as_basic().filter(|basic| basic.size() == basic.extent()) {
            Some(basic) => Some((0, count.checked_mul(basic.size())?.try_into().ok()?)),
            None => self.span_with_gaps(count),
        }
    }

    fn span_with_gaps(&self, count: usize) -> Option<(isize, isize)> {
        if count == 0 || self.size() == 0 {
            return Some((0, 0));
        }
        let (start, end) = self.layout().true_bounds();
        let reach = self.extent().checked_mul(isize::try_from(count - 1).ok()?)?;
        Some((start.checked_add(reach.min(0))?, end.checked_add(reach.max(0))?))
    }

    /// The predefined elements in `bytes` of packed data, unless those end inside one.
    pub fn elements(&self, bytes: usize) -> Option<usize> {
        let prefix = self.prefix(bytes, |summary| summary.bytes);
        (prefix.bytes == bytes).then_some(prefix.elements)
    }

    /// The packed bytes that hold this many predefined elements, unless that overflows.
    pub fn bytes_of(&self, elements: usize) -> Option<usize> {
        let one = self.summary();
        (elements / one.elements.max(1)).checked_add(1)?.checked_mul(one.bytes)?;
        Some(self.prefix(elements, |summary| summary.elements).bytes)
    }

    /// A hash of the type signature of `bytes` of packed data. 0 matches anything.
    pub fn signature(&self, bytes: usize) -> u32 {
        let one = self.summary();
        if one == Summary::UNTYPED {
            return 0;
        }
        let prefix = if bytes == one.bytes { one } else { self.prefix(bytes, |it| it.bytes) };
        // Ending inside an element matches no whole sequence, so it must not pass as untyped.
        if prefix.bytes == bytes { prefix.digest() } else { u32::MAX }
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.derived.as_ref().map_or_else(|| Layout::of(self.basic), |derived| &derived.layout)
    }

    fn summary(&self) -> Summary {
        self.derived.as_ref().map_or_else(|| Summary::of(self.basic), |derived| derived.summary)
    }
}

impl From<Basic> for Datatype {
    fn from(basic: Basic) -> Self {
        Self::basic(basic)
    }
}
