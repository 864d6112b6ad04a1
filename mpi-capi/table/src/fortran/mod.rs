//! Fortran: which procedures exist, and what their names are.
//!
//! `modules.rs` writes what programs compile against. `entry_points.rs` and `types.rs` write the
//! Rust behind it, so the modules have no object files and the library needs no libgfortran.

mod declaration;
mod entry_points;
mod modules;
mod types;

pub use entry_points::rust_fortran;
pub(crate) use entry_points::{passed, spellings};
pub(crate) use modules::{header, modules};
pub use types::rust_fortran_types;
pub(crate) use types::type_table;

use crate::kind::{Binding, Direction, Parameter};
use crate::{Constant, Function, constants, functions};

/// Those that MPI had deprecated or removed before it had `mpi_f08`.
const OLDER_THAN_F08: [&str; 15] = [
    "Address",
    "Attr_delete",
    "Attr_get",
    "Attr_put",
    "Errhandler_create",
    "Errhandler_get",
    "Errhandler_set",
    "Keyval_create",
    "Keyval_free",
    "Type_extent",
    "Type_hindexed",
    "Type_hvector",
    "Type_lb",
    "Type_struct",
    "Type_ub",
];

/// A function as Fortran has it, with counts of one width.
pub(crate) struct Procedure {
    pub function: Function,
    /// That of the C function which it calls.
    binding: Binding,
    /// With `MPI_`, and without `_c`.
    pub name: String,
    /// Only `mpi_f08` has these.
    pub is_large: bool,
}

impl Procedure {
    fn parameters(&self) -> impl Iterator<Item = &Parameter> + Clone {
        self.function.parameters.iter().filter(|parameter| !parameter.is_command_line())
    }

    pub fn takes(&self, kind: &str) -> bool {
        self.function.takes(kind)
    }

    fn is_in_f08(&self) -> bool {
        !OLDER_THAN_F08.contains(&&self.name["MPI_".len()..])
    }

    fn has_ierror(&self, f08: bool) -> bool {
        self.function.returns.is_none() && (f08 || !self.takes("level"))
    }

    fn f08_suffix(&self) -> &'static str {
        if self.takes("buffer") { "f08ts" } else { "f08" }
    }

    /// Its specific name in `mpi_f08` (MPI 4.1, section 19.1.5).
    fn f08_name(&self) -> String {
        format!("{}{}_{}", self.name, if self.is_large { "_c" } else { "" }, self.f08_suffix())
    }

    /// Whether MPI may use a buffer's address once the call has returned.
    fn keeps_buffer(&self) -> bool {
        let keeps = self.takes("Request") || self.takes("Win") || self.name.ends_with("_begin");
        self.takes("buffer") && (keeps || !self.takes("Datatype"))
    }

    /// The standard gives a partition's count 64 bits, but outside `mpi_f08` MPICH reads 32, and so
    /// programs pass either. The low half is right for both.
    pub fn has_count_of_either_width(&self) -> bool {
        self.parameters().any(|parameter| parameter.name == "partitions")
    }

    /// The place of the request that it returns.
    fn request(&self) -> Option<usize> {
        self.parameters().position(|it| it.kind == "Request" && it.direction == Direction::Out)
    }
}

pub(crate) fn procedures() -> Vec<Procedure> {
    let mut all = Vec::new();
    for mut function in functions() {
        // What C takes as bytes of any length in `MPI_Abi_get_fortran_booleans`.
        let is_logical = |it: &&mut Parameter| matches!(it.name, "logical_true" | "logical_false");
        function.parameters.iter_mut().filter(is_logical).for_each(|it| it.kind = "logical");
        let procedure = |binding, name: &str, is_large| Procedure {
            function: function.clone(),
            binding,
            name: name.to_owned(),
            is_large,
        };
        if let Some(name) = function.name.strip_suffix("_c") {
            all.push(procedure(Binding::C, name, true));
        } else if !function.is("c-only") {
            all.push(procedure(Binding::C, &function.name, false));
            // An address is as wide as a large count, so a generic could not tell the two apart.
            let widens = function.parameters.iter().any(|it| matches!(it.kind, "count" | "disp"));
            if widens && function.bindings().contains(&Binding::Large) {
                all.push(procedure(Binding::Large, &function.name, true));
            }
        }
    }
    all
}

/// The tools interface has no Fortran binding.
fn fortran_constants() -> impl Iterator<Item = Constant> {
    constants().into_iter().filter(|constant| !constant.name.starts_with("T_"))
}

/// Without `MPI_`.
fn handle_types() -> Vec<&'static str> {
    let mut types: Vec<_> = fortran_constants().filter_map(|it| it.handle_type()).collect();
    types.sort_unstable();
    types.dedup();
    types
}

/// The ways to compare a handle: what ends each function's name, and whether each side is a handle.
/// MPICH also compares one with an integer.
const COMPARISONS: [(&str, [bool; 2]); 3] =
    [("@", [true, true]), ("f08_@_f", [true, false]), ("f_@_f08", [false, true])];

/// The types that `MPI_Sizeof` takes: their name, kind and bytes.
const SIZED_TYPES: [(&str, u8, u8); 16] = [
    ("integer", 1, 1),
    ("integer", 2, 2),
    ("integer", 4, 4),
    ("integer", 8, 8),
    ("integer", 16, 16),
    ("real", 4, 4),
    ("real", 8, 8),
    ("real", 16, 16),
    ("complex", 4, 8),
    ("complex", 8, 16),
    ("complex", 16, 32),
    ("logical", 1, 1),
    ("logical", 2, 2),
    ("logical", 4, 4),
    ("logical", 8, 8),
    ("character", 1, 1),
];
