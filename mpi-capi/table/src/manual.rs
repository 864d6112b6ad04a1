//! Makes the list of functions in `docs/supported-mpi.md`.

use crate::kind::Binding;
use crate::{Function, functions};

/// Two Markdown tables: what is built, and what only names itself in an error.
pub fn function_list() -> String {
    let (built, missing): (Vec<_>, Vec<_>) = functions().into_iter().partition(Function::is_built);
    format!(
        "### Built\n\nNames lack their `MPI_`. A * marks those that also have a large-count form, \
         ending in `_c`.\n\n{}\n### Exported but not built\n\n{}",
        table(&built),
        table(&missing)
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
