//! The bodies of the tools interface's entry points. Their pointers may all be null, and their
//! errors go to no handler.

use crate::Function;
use crate::kind::Parameter;

/// Whether a kind is one of the interface's handles.
pub(crate) fn is_handle(kind: &str) -> bool {
    kind.starts_with("T_") && !matches!(kind, "T_cb_safety" | "T_source_order")
}

pub(crate) fn body(function: &Function) -> String {
    let argument = |parameter: &Parameter| match (parameter.name, parameter.kind) {
        (name, "word") => format!("{name}.expose_provenance()"),
        (name, "buffer" | "string") => format!("Place::new({name})"),
        (name, _) if parameter.is_input() => name.to_owned(),
        (name, _) => format!("Place::new({name})"),
    };
    let arguments: Vec<_> = function.parameters.iter().map(argument).collect();
    let Function { module, implementation, .. } = function;
    let call = format!(
        "crate::{module}::{implementation}({}).err().map_or(0, program_class)",
        arguments.join(", ")
    );
    match function.is("anytime") {
        true => call,
        false => format!(
            "if crate::tools::is_initialized() {{ {call} }} else {{ program_class(MPI_T_ERR_NOT_INITIALIZED) }}"
        ),
    }
}
