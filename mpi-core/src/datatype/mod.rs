//! Datatypes.
#![allow(dead_code)]

mod basic;

pub use basic::Basic;

/// A predefined or derived datatype.
#[derive(Clone, Debug)]
pub struct Datatype(pub(crate) Basic);

impl Datatype {
    pub const fn basic(basic: Basic) -> Self {
        Self(basic)
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }
}
