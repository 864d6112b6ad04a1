//! The symbols that only Open MPI's ABI has: the objects whose addresses are its handles, and what
//! the object files of its Fortran modules hold.

use super::values::{handle_kinds, handles};
use crate::fortran::type_table;
use crate::{Abi, constants};

/// Datatypes that Keel lacks, with the number and name of those that Fortran has. Programs that name
/// them must load all the same.
const LACKING: [(&str, i32, &str); 6] = [
    ("ompi_mpi_2cplex", 26, "2COMPLEX"),
    ("ompi_mpi_2dblcplex", 27, "2DOUBLE_COMPLEX"),
    ("ompi_mpi_c_short_float_complex", 0, ""),
    ("ompi_mpi_cxx_sfltcplex", 0, ""),
    ("ompi_mpi_ldblcplex", 0, ""),
    ("ompi_mpi_unavailable", 0, ""),
];

/// The types that `MPI_Sizeof` takes, and their bytes. A complex one is named by a half's bits.
const SIZED: [(&str, u8); 6] = [
    ("character int8", 1),
    ("int16 real16", 2),
    ("int32 logical real32 complex16", 4),
    ("int64 real64 complex32", 8),
    ("real128 complex64", 16),
    ("complex128", 32),
];

/// The bytes of a predefined object. A program may hold its own copy, which the loader fills.
pub fn object_size(handle_type: &str) -> usize {
    match handle_type {
        "Group" | "Info" | "Message" | "Request" => 256,
        "Comm" | "Datatype" | "Session" | "Win" => 512,
        "Errhandler" => 1024,
        "File" => 1536,
        "Op" => 2048,
        _ => panic!("Open MPI has no object for MPI_{handle_type}"),
    }
}

pub(super) fn symbols() -> String {
    let kinds = || handle_kinds().map(|it| it.1);
    let mut source: String = kinds().map(objects).collect();
    source.extend(LACKING.map(|(name, ..)| object(name, "Datatype", 1)));
    let all: String = kinds().map(|kind| format!("{kind}::ALL, ")).collect();
    source += &format!("pub const OBJECTS: &[&[*const u8]] = &[{all}];\n");
    // Version 5 moved the types to a module that `mpi` shares.
    for module in ["mpi_f08_types", "mpi_types"] {
        for name in kinds().map(str::to_lowercase) {
            source += &type_table(module, &format!("{module}_Mpi_{name}"), 1);
            for (function, relation) in [("equal", "eq"), ("unequal", "ne")] {
                source +=
                    &format!("aliases!({function}: __{module}_MOD_ompi_{name}_op_{relation});\n");
            }
        }
        source += &type_table(module, &format!("{module}_Mpi_status"), 6);
    }
    for pointer in ["__iso_c_binding_C_ptr", "__iso_c_binding_C_funptr"] {
        source += &type_table("mpi_f08_types", pointer, 2);
    }
    source + &f08_handles() + &sizes()
}

fn object(name: &str, kind: &str, handle: i32) -> String {
    let integers = object_size(kind) / size_of::<i32>();
    format!("#[unsafe(no_mangle)] static mut {name}: Object<{integers}> = Object::new({handle});\n")
}

fn objects(kind: &str) -> String {
    let (mut source, mut table) = (String::new(), Vec::new());
    for constant in handles(kind) {
        let Some((name, at)) = constant.object.zip(constant.value_in(Abi::OpenMpi)) else {
            continue;
        };
        table.resize(table.len().max(at as usize + 1), None);
        if table[at as usize].replace(format!("&raw const {name} as _")).is_none() {
            source += &object(name, kind, constant.value);
        }
    }
    let table: Vec<_> =
        table.iter().map(|it| it.as_deref().unwrap_or("std::ptr::null()")).collect();
    let table = table.join(", ");
    source + &format!("impl Objects for {kind} {{ const ALL: &[*const u8] = &[{table}]; }}\n")
}

/// They are variables in version 4, and in version 5 constants that are passed by address.
fn f08_handles() -> String {
    let all = constants();
    let known = all.iter().filter(|it| it.object.is_some());
    let mut named: Vec<_> =
        known.filter_map(|it| Some((it.name, it.value_in(Abi::OpenMpi)?))).collect();
    named.extend(LACKING.iter().filter(|it| !it.2.is_empty()).map(|it| (it.2, it.1)));
    let complex =
        named.iter().find(|it| it.0 == "CXX_FLOAT_COMPLEX").map(|it| ("CXX_COMPLEX", it.1));
    let variables = |(name, value): (&str, i32)| {
        let name = name.to_lowercase();
        format!(
            "#[unsafe(no_mangle)] static mut ompi_f08_mpi_{}: i32 = {value};\n\
             #[unsafe(no_mangle)] static __mpi_f08_types_MOD_mpi_{name}: i32 = {value};\n",
            name.trim_end_matches("_t")
        )
    };
    named.into_iter().chain(complex).map(variables).collect()
}

fn sizes() -> String {
    let shapes: Vec<_> = (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]).collect();
    let aliases = |(types, bytes): (&str, u8)| {
        let mut names = String::new();
        for name in types.split(' ') {
            names.extend(
                shapes
                    .iter()
                    .map(|it| format!("mpi_sizeof_{name}_{it}_ pmpi_sizeof_{name}_{it}_ ")),
            );
        }
        format!("aliases!(size::<{bytes}>: {names});\n")
    };
    SIZED.map(aliases).concat()
}
