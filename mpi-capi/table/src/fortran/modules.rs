//! Makes `mpif.h` and the source of the modules, for gfortran.

use super::declaration::{in_f08, in_mpi};
use super::{COMPARISONS, Procedure, SIZED_TYPES, fortran_constants, handle_types, procedures};
use crate::Constant;

pub(crate) fn header() -> String {
    let definition = |constant: Constant| {
        let (name, value) = (constant.name, constant.fortran_value());
        format!("      {} MPI_{name}\n      PARAMETER (MPI_{name}={value})\n", integer(name))
    };
    let definitions: String = fortran_constants().map(definition).collect();
    include_str!("../../mpif.h.in").replace("@CONSTANTS@", &definitions)
}

fn integer(constant: &str) -> &'static str {
    if constant == "DISPLACEMENT_CURRENT" { "INTEGER(KIND=8)" } else { "INTEGER" }
}

pub(crate) fn modules() -> String {
    let all = procedures();
    let both = |make: fn(&Procedure, &str) -> Option<String>| -> String {
        all.iter().flat_map(|it| ["", "P"].map(|prefix| make(it, prefix))).flatten().collect()
    };
    let handles = handle_types();
    include_str!("../../mpi.f90.in")
        .replace("@TYPES@", &handles.iter().map(handle_type).collect::<String>())
        .replace("@EQUAL@", &comparisons(&handles, "eq"))
        .replace("@UNEQUAL@", &comparisons(&handles, "neq"))
        .replace("@SIZES@", &SIZED_TYPES.map(size_interface).concat())
        .replace("@HEADER@", &header())
        .replace("@MPI@", &both(mpi_interface))
        .replace("@CONSTANTS@", &fortran_constants().map(f08_constant).collect::<String>())
        .replace("@CALLBACKS@", &callbacks(&handles))
        .replace("@MPI_F08@", &both(f08_interface))
}

fn handle_type(name: &&str) -> String {
    format!("type, bind(C), public :: MPI_{name}\n  integer :: MPI_VAL\nend type\n")
}

fn comparisons(handles: &[&str], relation: &str) -> String {
    let function = |handle: &str, (ending, sides): (&str, [bool; 2])| {
        let name = format!("MPI_{handle}_{}", ending.replace('@', relation));
        let [a, b] =
            sides.map(|it| if it { format!("type(MPI_{handle})") } else { "integer".into() });
        format!(
            "  elemental logical module function {name}(a, b)\n    {a}, intent(in) :: a\n    \
             {b}, intent(in) :: b\n  end function\n"
        )
    };
    handles.iter().flat_map(|handle| COMPARISONS.map(|it| function(handle, it))).collect()
}

fn size_interface((name, kind, _): (&str, u8, u8)) -> String {
    let length = if name == "character" { "len=*, " } else { "" };
    format!(
        "  subroutine mpi_sizeof_{name}{kind}(x, size, ierror)\n    \
         {name}({length}kind={kind}) :: x(..)\n    integer, intent(out) :: size\n    \
         integer, optional, intent(out) :: ierror\n  end subroutine\n"
    )
}

fn f08_constant(constant: Constant) -> String {
    let (name, value) = (constant.name, constant.fortran_value());
    match constant.handle_type() {
        Some(handle) => {
            format!("type(MPI_{handle}), parameter :: MPI_{name} = MPI_{handle}({value})\n")
        }
        None => format!("{}, parameter :: MPI_{name} = {value}\n", integer(name).to_lowercase()),
    }
}

/// The callbacks that several kinds of object have, and the predefined ones.
fn callbacks(handles: &[&str]) -> String {
    let mut abstracts = String::new();
    for handle in ["Comm", "Win", "File", "Session"].into_iter().filter(|it| handles.contains(it)) {
        let object = handle.to_lowercase();
        abstracts += &format!(
            "  subroutine MPI_{handle}_errhandler_function({object}, error_code)\n    import\n    \
             type(MPI_{handle}) :: {object}\n    integer :: error_code\n  end subroutine\n"
        );
    }
    let mut predefined = String::new();
    for (name, handle) in [("Comm", "Comm"), ("Type", "Datatype"), ("Win", "Win")] {
        let (short, object) = (name.to_lowercase(), handle.to_lowercase());
        abstracts += &format!(
            "  subroutine MPI_{name}_copy_attr_function(old{short}, {short}_keyval, extra_state, &\n      \
             attribute_val_in, attribute_val_out, flag, ierror)\n    import\n    \
             type(MPI_{handle}) :: old{short}\n    integer :: {short}_keyval, ierror\n    \
             integer(kind=8) :: extra_state, attribute_val_in, attribute_val_out\n    \
             logical :: flag\n  end subroutine\n  \
             subroutine MPI_{name}_delete_attr_function({object}, {short}_keyval, attribute_val, &\n      \
             extra_state, ierror)\n    import\n    type(MPI_{handle}) :: {object}\n    \
             integer :: {short}_keyval, ierror\n    \
             integer(kind=8) :: attribute_val, extra_state\n  end subroutine\n"
        );
        let upper = name.to_uppercase();
        predefined += &format!(
            "procedure(MPI_{name}_copy_attr_function) :: MPI_{upper}_DUP_FN, MPI_{upper}_NULL_COPY_FN\n\
             procedure(MPI_{name}_delete_attr_function) :: MPI_{upper}_NULL_DELETE_FN\n"
        );
    }
    format!("abstract interface\n{abstracts}end interface\n{predefined}")
}

/// `mpif.h` declares those that return a value.
fn mpi_interface(procedure: &Procedure, prefix: &str) -> Option<String> {
    if procedure.is_large || procedure.function.returns.is_some() {
        return None;
    }
    let name = format!("{prefix}{}", procedure.name);
    let interface = |name: &str| interface(procedure, name, false);
    let with_pointer = procedure.takes("pointer").then(|| interface(&format!("{name}_cptr")));
    Some(interface(&name) + &with_pointer.unwrap_or_default())
}

fn f08_interface(procedure: &Procedure, prefix: &str) -> Option<String> {
    // A generic cannot choose by the interface of a callback.
    let stands_apart = procedure.is_large && procedure.parameters().any(|it| it.is_callback());
    let generic = format!("{prefix}{}{}", procedure.name, if stands_apart { "_c" } else { "" });
    let specific = interface(procedure, &format!("{prefix}{}", procedure.f08_name()), true);
    procedure.is_in_f08().then(|| format!("interface {generic}\n{specific}end interface\n"))
}

fn interface(procedure: &Procedure, name: &str, f08: bool) -> String {
    let declare = if f08 { in_f08 } else { in_mpi };
    let mut names: Vec<_> = procedure.parameters().map(|parameter| parameter.name).collect();
    let mut lines = vec!["import".to_owned()];
    lines.extend(procedure.parameters().map(|parameter| declare(parameter, procedure)));
    if procedure.has_ierror(f08) {
        names.push("ierror");
        lines
            .push(format!("integer{} :: ierror", if f08 { ", optional, intent(out)" } else { "" }));
    }
    let names: Vec<_> = names.chunks(3).map(|line| line.join(", ")).collect();
    let (result, kind) = match procedure.function.returns {
        None => ("", "subroutine"),
        Some("double") => ("real(kind=8) ", "function"),
        Some(_) => ("integer(kind=8) ", "function"),
    };
    format!(
        "  {result}{kind} {name}({})\n    {}\n  end {kind}\n",
        names.join(", &\n      "),
        lines.join("\n").replace('\n', "\n    ")
    )
}
