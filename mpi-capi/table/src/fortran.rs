//! Makes `mpif.h` and the source of the `mpi` module, for gfortran.

use crate::kind::Parameter;
use crate::{Constant, Function, constants, functions};

/// The types that `MPI_SIZEOF` takes: their name, kind and bytes.
pub(crate) const SIZED_TYPES: [(&str, u8, u8); 12] = [
    ("integer", 1, 1),
    ("integer", 2, 2),
    ("integer", 4, 4),
    ("integer", 8, 8),
    ("real", 4, 4),
    ("real", 8, 8),
    ("real", 16, 16),
    ("complex", 4, 8),
    ("complex", 8, 16),
    ("complex", 16, 32),
    ("logical", 4, 4),
    ("character", 1, 1),
];

/// The endings of `MPI_SIZEOF` in MPICH's module, and their bytes. With a `v`, each takes an array.
pub(crate) const SIZED_IN_MPICH: [(&str, u8); 9] =
    [("ch", 1), ("cx", 8), ("d", 8), ("i", 4), ("i1", 1), ("i2", 2), ("i8", 8), ("l", 4), ("r", 4)];

const SYNC_REG: &str = "  subroutine MPI_F_sync_reg(buf)\n    \
                        !GCC$ ATTRIBUTES NO_ARG_CHECK :: buf\n    \
                        type(*) :: buf(*)\n  end subroutine\n";

pub(crate) fn header() -> String {
    let definition = |constant: &Constant| {
        let (name, value) = (constant.name, constant.fortran_value());
        let kind = if name == "DISPLACEMENT_CURRENT" { "(KIND=8)" } else { "" };
        format!("      INTEGER{kind} MPI_{name}\n      PARAMETER (MPI_{name}={value})\n")
    };
    let definitions: String = constants().iter().map(definition).collect();
    include_str!("../mpif.h.in").replace("@CONSTANTS@", &definitions)
}

/// It holds only constants and interfaces, so programs link no object file for it.
pub(crate) fn module() -> String {
    let declared = |function: &Function| {
        function.is_built() && !function.is("c-only") && function.returns.is_none()
    };
    let interfaces: String = functions().into_iter().filter(declared).map(interface).collect();
    let sizes: String = SIZED_TYPES.into_iter().map(size_interface).collect();
    format!(
        "module mpi\nimplicit none\n{}\ninterface\n{interfaces}{SYNC_REG}end interface\n\n\
         interface MPI_SIZEOF\n{sizes}end interface\nend module mpi\n",
        header()
    )
}

fn interface(function: Function) -> String {
    let mut parameters = function.parameters;
    parameters.retain(|parameter| !parameter.is_command_line());
    if function.name != "MPI_Pcontrol" {
        parameters.push(Parameter::parse("out int ierror"));
    }
    let names: Vec<_> = parameters.iter().map(|parameter| parameter.name).collect();
    let names: Vec<_> = names.chunks(4).map(|line| line.join(", ")).collect();
    let declarations: Vec<_> = parameters.iter().flat_map(Parameter::fortran_declaration).collect();
    format!(
        "  subroutine {}({})\n    {}\n  end subroutine\n",
        function.name,
        names.join(", &\n      "),
        declarations.join("\n    ")
    )
}

fn size_interface((name, kind, _): (&str, u8, u8)) -> String {
    format!(
        "  subroutine mpi_sizeof_{name}{kind}(x, size, ierror)\n    {name}(kind={kind}) :: x(..)\n    \
         integer :: size, ierror\n  end subroutine\n"
    )
}
