//! The one table that Keel's C and Fortran interfaces are made from: `mpi.h`, `mpif.h`, the
//! modules, the exported symbols of all three ABIs and the list in the manual.
//!
//! It uses nothing else. Read `functions/general.txt` first, then `kind.rs`.

mod c_header;
mod constant;
mod exports;
mod fortran;
mod function;
mod kind;
mod layer;
#[cfg(test)]
mod layering;
#[cfg(test)]
mod manual;
mod tools;

pub use constant::{Abi, Constant, constants};
pub use exports::{rust_constants, rust_exports};
pub use fortran::{rust_fortran, rust_fortran_types};
pub use layer::{object_size, rust_entry_table, rust_layer, rust_varying_constants};

use function::{Function, functions};

/// The name and text of each file that belongs in an installation's `include` folder.
pub fn include_files() -> Vec<(&'static str, String)> {
    vec![
        ("mpi.h", c_header::header(include_str!("../mpi.h.in"), Abi::Mpich)),
        ("mpi_abi.h", c_header::header(include_str!("../mpi_abi.h.in"), Abi::Standard)),
        ("mpif.h", fortran::header()),
        ("mpi.f90", fortran::modules()),
    ]
}

/// A line of a table, with the two halves of the `[title: tag]` above it.
struct Row {
    title: &'static str,
    tag: &'static str,
    text: &'static str,
}

fn rows(table: &'static str) -> Vec<Row> {
    let (mut title, mut tag) = ("", "");
    let mut rows = Vec::new();
    for text in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(heading) => (title, tag) = heading.split_once(": ").expect(text),
            None => rows.push(Row { title, tag, text }),
        }
    }
    rows
}
