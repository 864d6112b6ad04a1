//! Makes the layers that give the engine the standard ABI and Open MPI's: see `mpi-layer`.

mod entry_points;
mod families;
mod open_mpi;
mod values;

pub use open_mpi::object_size;

use crate::fortran::{Procedure, procedures};
use crate::kind::Binding;
use crate::{Abi, Constant, Function, constants, functions};

/// One of the engine's entry points that a layer may call.
enum Target {
    C(Function, Binding),
    /// With whether it is the form that only `mpi_f08` has.
    Fortran(Procedure, bool),
}

/// In the order of the engine's `keel_entry_points`. MPICH's extensions are not among them.
fn targets() -> Vec<Target> {
    let mut all = Vec::new();
    for function in functions().into_iter().filter(|it| it.name.starts_with("MPI_")) {
        all.extend(function.bindings().into_iter().map(|it| Target::C(function.clone(), it)));
    }
    let shared =
        || procedures().into_iter().filter(|it| it.name.starts_with("MPI_") && !it.is_large);
    // Open MPI gives a partition's count 64 bits in every binding.
    let has_f08_form = |it: &Procedure| it.takes("cpointer") || it.has_count_of_either_width();
    let plain = shared().filter(|it| !it.has_count_of_either_width());
    all.extend(plain.map(|it| Target::Fortran(it, false)));
    all.extend(shared().filter(has_f08_form).map(|it| Target::Fortran(it, true)));
    all
}

/// For mpi-capi's `abi/exports.rs`.
pub fn rust_entry_table() -> String {
    let entry = |target: &Target| match target {
        Target::C(function, binding) => format!("P{}", function.symbol(*binding)),
        Target::Fortran(procedure, false) => format!("fortran_P{}", procedure.name),
        Target::Fortran(procedure, true) => format!("fortran_P{}_f08", procedure.name),
    };
    let entries: Vec<_> =
        targets().iter().map(|it| format!("Symbol({} as _)", entry(it))).collect();
    format!(
        "#[unsafe(no_mangle)]\nstatic keel_entry_points: [Symbol; {}] = [{}];\n",
        entries.len(),
        entries.join(",\n")
    )
}

/// For mpi-capi's `abi/layer.rs`: each integer constant's value in every ABI.
pub fn rust_varying_constants() -> String {
    let all = constants();
    let named = |name| all.iter().find(|it| it.name == name).expect(name);
    let definition = |constant: &Constant| {
        let stand_in = match constant.name {
            name if name.starts_with("T_ERR_") => named("T_ERR_INVALID"),
            name if name.starts_with("ERR_") => named("ERR_ARG"),
            _ => constant,
        };
        let value =
            |abi| constant.value_in(abi).or(stand_in.value_in(abi)).unwrap_or(constant.value);
        let values = [Abi::Mpich, Abi::Standard, Abi::OpenMpi].map(value);
        format!("pub const MPI_{}: Varying = Varying(&{values:?});\n", constant.name)
    };
    let integers = all.iter().filter(|it| matches!(it.kind, "int" | "length"));
    let classes = all.iter().filter(|it| it.section == "Error classes");
    format!(
        "{}pub const CLASSES: &[Varying] = &[{}];\n",
        integers.map(definition).collect::<String>(),
        classes.map(|it| format!("MPI_{}, ", it.name)).collect::<String>()
    )
}

/// The conversions and entry points of an ABI that is not MPICH's.
pub fn rust_layer(abi: Abi) -> String {
    let own = if abi == Abi::OpenMpi { open_mpi::symbols() } else { String::new() };
    values::conversions(abi) + &entry_points::all(abi) + &own
}
