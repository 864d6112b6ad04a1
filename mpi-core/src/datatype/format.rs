//! A datatype as a report names it: "MPI_INT", "{8 MPI_INT}" or "{MPI_INT, MPI_DOUBLE}".

use super::Datatype;
use std::fmt;

/// The most fields that are listed.
const LISTED: usize = 4;

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(basic) = self.as_basic() {
            return f.write_str(basic.name());
        }
        if let Some(element) = self.element() {
            return write!(f, "{{{} {}}}", self.size() / element.size().max(1), element.name());
        }
        let fields = self.recipe().map_or(&[][..], |recipe| recipe.types());
        if let [only] = fields {
            return only.fmt(f);
        }
        let name = |field: &Self| field.element().map_or("{...}", |element| element.name());
        let mut names: Vec<_> = fields.iter().take(LISTED).map(name).collect();
        names.extend((fields.len() > LISTED).then_some("..."));
        write!(f, "{{{}}}", names.join(", "))
    }
}
