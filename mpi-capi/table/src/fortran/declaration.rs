//! How an interface block declares each kind of parameter.

use super::Procedure;
use crate::kind::{Direction, Parameter};

/// `mpi` has integers for handles, and checks as little as programs written for `mpif.h` need.
pub(super) fn in_mpi(parameter: &Parameter, of: &Procedure) -> String {
    let name = parameter.name;
    match parameter.kind {
        // Without `target`, the optimiser takes it that no later call can touch the buffer.
        "buffer" | "pointer" | "cpointer" | "weights" => {
            format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\ntype(*), target :: {name}(*)")
        }
        "bigcount" if of.has_count_of_either_width() => {
            format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\ntype(*) :: {name}")
        }
        "Status" | "ranges" => format!("integer :: {name}(*)"),
        "F08Status" => format!("type(MPI_Status) :: {name}"),
        _ if parameter.is_callback() => format!("external :: {name}"),
        _ => format!("{} :: {name}{}", plain_type(parameter, of), shape(parameter)),
    }
}

pub(super) fn in_f08(parameter: &Parameter, of: &Procedure) -> String {
    let Parameter { name, kind, direction, .. } = *parameter;
    let declared = match kind {
        _ if parameter.is_callback() => return format!("procedure(MPI_{kind}) :: {name}"),
        "buffer" if of.keeps_buffer() => "type(*), asynchronous, target".to_owned(),
        "buffer" => "type(*)".to_owned(),
        "pointer" | "cpointer" => "type(c_ptr)".to_owned(),
        "F08Status" => "type(MPI_Status)".to_owned(),
        "FortranStatus" => "integer".to_owned(),
        _ if kind.starts_with(char::is_uppercase) => format!("type(MPI_{kind})"),
        _ => plain_type(parameter, of).to_owned(),
    };
    let intent = match direction {
        // The program may yet be written to through the address.
        Direction::In if of.name == "MPI_Get_address" => "",
        Direction::In => ", intent(in)",
        // C takes it by address, but does not change it.
        Direction::InOut if of.name == "MPI_Cancel" => ", intent(in)",
        Direction::Out if of.name == "MPI_Abi_set_fortran_booleans" => ", intent(in)",
        Direction::InOut => ", intent(inout)",
        // These may be special constants, or be left partly as they were.
        Direction::Out if parameter.is_array || matches!(kind, "buffer" | "Status" | "weights") => {
            ""
        }
        Direction::Out => ", intent(out)",
    };
    format!("{declared}{intent} :: {name}{}", shape(parameter))
}

fn plain_type(parameter: &Parameter, of: &Procedure) -> &'static str {
    match parameter.kind {
        _ if parameter.is_text() => "character(len=*)",
        "bool" | "logical" => "logical",
        // A generalised request's callbacks are given the variable itself.
        "word" => "integer(kind=8), target",
        "oldaint" => "integer",
        _ if parameter.is_wide(of.binding) == Some(true) => "integer(kind=8)",
        _ => "integer",
    }
}

fn shape(parameter: &Parameter) -> &'static str {
    match parameter.kind {
        "buffer" => "(..)",
        "ranges" => "(3, *)",
        "argumentlists" => "(count, *)",
        "weights" | "FortranStatus" | "commands" | "arguments" => "(*)",
        _ if parameter.is_array => "(*)",
        _ => "",
    }
}
