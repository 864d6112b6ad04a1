//! Makes `mpi.h` and `mpi_abi.h`.

use crate::{Abi, Constant, Function, constants, functions};

/// The handles that are integers: their name in `MPI_Comm_c2f` and its kin, and their type.
pub(crate) const CONVERTED: [(&str, &str); 10] = [
    ("Comm", "Comm"),
    ("Errhandler", "Errhandler"),
    ("Group", "Group"),
    ("Info", "Info"),
    ("Message", "Message"),
    ("Op", "Op"),
    ("Request", "Request"),
    ("Session", "Session"),
    ("Type", "Datatype"),
    ("Win", "Win"),
];

/// Keel has no header for Open MPI's ABI, which is for programs that are already built.
pub(crate) fn header(template: &str, abi: Abi) -> String {
    template
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@SHARED@", include_str!("../shared.h.in"))
        .replace("@CONSTANTS@", &definitions(abi))
        .replace("@CONVERSIONS@", &conversions(abi))
        .replace("@FUNCTIONS@", &prototypes(abi))
}

fn conversions(abi: Abi) -> String {
    let mut lines = String::new();
    for (name, handle) in CONVERTED.into_iter().chain([("File", "File")]) {
        for prefix in ["MPI", "PMPI"] {
            // Macros, as in MPICH 4, so that a program built here also runs there.
            if abi == Abi::Mpich && name != "File" {
                lines += &format!("#define {prefix}_{name}_c2f(handle) ((MPI_Fint)(handle))\n");
                lines += &format!("#define {prefix}_{name}_f2c(handle) ((MPI_{handle})(handle))\n");
            }
            lines += &format!("int {prefix}_{name}_toint(MPI_{handle} handle);\n");
            lines += &format!("MPI_{handle} {prefix}_{name}_fromint(int handle);\n");
        }
    }
    lines
}

fn definitions(abi: Abi) -> String {
    let definition = |constant: &Constant| {
        let (name, value) = (constant.name, constant.value_in(abi)?);
        Some(match constant.handle_type() {
            Some(handle) => format!("#define MPI_{name} ((MPI_{handle}){value:#010x})\n"),
            None if value < 0 => format!("#define MPI_{name} ({value})\n"),
            None => format!("#define MPI_{name} {value}\n"),
        })
    };
    let section = |members: &[Constant]| {
        let lines: String = members.iter().filter_map(definition).collect();
        format!("\n/* {} */\n{lines}", members[0].section)
    };
    constants().chunk_by(|a, b| a.section == b.section).map(section).collect()
}

/// The C declarations of every function and of its profiling twin.
fn prototypes(abi: Abi) -> String {
    let section = |members: &[Function]| {
        let lines: String = members.iter().map(declarations).collect();
        format!("\n/* {} */\n{lines}", members[0].section)
    };
    let all: Vec<_> = functions().into_iter().filter(|function| function.is_in(abi)).collect();
    all.chunk_by(|a, b| a.section == b.section).map(section).collect()
}

fn declarations(function: &Function) -> String {
    let value = match function.returns {
        None => "int",
        Some("aint") => "MPI_Aint",
        Some(other) => other,
    };
    let declaration = |binding| {
        let list: Vec<_> = function.parameters.iter().map(|p| p.c_declaration(binding)).collect();
        let list = if list.is_empty() { "void".to_owned() } else { list.join(", ") };
        let name = function.symbol(binding);
        format!("{value} {name}({list});\n{value} P{name}({list});\n")
    };
    function.bindings().into_iter().map(declaration).collect()
}
