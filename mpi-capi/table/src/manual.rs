//! Makes the list of functions in `docs/supported-mpi.md`, and checks that the page has it.

use crate::kind::Binding;
use crate::{Function, functions};

const MARKER: &str = "<!-- The rest is generated from mpi-capi/table/functions. -->\n\n";

/// A Markdown table, under its heading.
fn function_list() -> String {
    format!(
        "## Functions\n\nNames lack their `MPI_`. A * marks those that also have a large-count form, \
         ending in `_c`.\n\n{}",
        table(&functions())
    )
}

fn table(functions: &[Function]) -> String {
    let name = |function: &Function| {
        let large = if function.bindings().contains(&Binding::Large) { "\\*" } else { "" };
        format!("`{}`{large}", &function.name["MPI_".len()..])
    };
    let row = |members: &[Function]| {
        let names: Vec<_> = members.iter().map(name).collect();
        format!("| {} | {} |\n", members[0].section, names.join(", "))
    };
    let rows: String = functions.chunk_by(|a, b| a.section == b.section).map(row).collect();
    format!("| area | functions |\n|---|---|\n{rows}")
}

#[test]
fn the_manual_lists_the_functions_of_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/supported-mpi.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let expected = format!("{}{MARKER}{}", manual.split(MARKER).next().unwrap(), function_list());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, expected).unwrap();
    }
    assert!(manual == expected, "run `UPDATE_DOCS=1 cargo test -p mpi-table`");
}
