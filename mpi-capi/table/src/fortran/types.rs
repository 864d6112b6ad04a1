//! Makes the Rust for the symbols that the object files of modules would have: Keel's, and those
//! of MPICH 4 and 5.

use super::{COMPARISONS, SIZED_TYPES, fortran_constants, handle_types};

/// The endings of `MPI_Sizeof` in MPICH's `mpi`, and their bytes. With a `v`, each takes an array.
const SIZED_IN_MPICH: [(&str, u8); 6] = [
    ("ch ch1 i1", 1),
    ("i2", 2),
    ("i i4 l l4 r r4", 4),
    ("cx cx8 d i8 r8", 8),
    ("cx16 r16 i16", 16),
    ("cx32", 32),
];

/// The same in its `mpi_f08`.
const SIZED_IN_MPICH_F08: &str = "character logical xcomplex32 xcomplex64 xcomplex128 xint8 xint16 \
                                  xint32 xint64 xreal32 xreal64 xreal128";

/// For mpi-capi's `abi/fortran/types.rs`.
pub fn rust_fortran_types() -> String {
    let mut source = sizes();
    for handle in handle_types() {
        let name = handle.to_lowercase();
        for (function, relation) in [("equal", "eq"), ("unequal", "neq")] {
            let endings = COMPARISONS.map(|(ending, _)| ending.replace('@', relation));
            let names = endings.map(|it| format!("__mpi_f08_types_MOD_mpi_{name}_{it}")).join(" ");
            source +=
                &format!("aliases!({function}: {names} __mpi_constants_MOD_{name}{relation});\n");
        }
        source += &type_tables(&name, 1);
    }
    for constant in fortran_constants().filter(|constant| constant.handle_type().is_some()) {
        source += &format!(
            "#[unsafe(no_mangle)] static __mpi_f08_compile_constants_MOD_mpi_{}: i32 = {};\n",
            constant.name.to_lowercase(),
            constant.value
        );
    }
    source + &type_tables("status", 5)
}

fn sizes() -> String {
    let own = SIZED_TYPES.map(|(name, kind, bytes)| (format!("mpi_sizeof_{name}{kind}_"), bytes));
    let of_mpich = SIZED_IN_MPICH.map(|(endings, bytes)| {
        let both =
            |it| format!("__mpi_sizeofs_MOD_mpi_sizeof_{it} __mpi_sizeofs_MOD_mpi_sizeof_{it}v ");
        (endings.split(' ').map(both).collect(), bytes)
    });
    let fixed = own.into_iter().chain(of_mpich);
    let fixed = fixed.map(|(names, bytes)| format!("aliases!(size::<{bytes}>: {names});\n"));
    let f08 = SIZED_IN_MPICH_F08.split(' ');
    let f08 =
        f08.map(|it| format!("aliases!(element_size: __mpi_f08_types_MOD_mpi_sizeof_{it});\n"));
    fixed.chain(f08).collect()
}

fn type_tables(name: &str, integers: usize) -> String {
    ["mpi_f08_types", "mpi_constants"]
        .map(|module| type_table(module, &format!("{module}_Mpi_{name}"), integers))
        .concat()
}

/// What a polymorphic variable needs of a type of so many integers, as `module` defines it.
/// `unique` is the type's name after that of its own module.
pub(crate) fn type_table(module: &str, unique: &str, integers: usize) -> String {
    // As gfortran computes it.
    let hash =
        unique.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(65599).wrapping_add(byte.into()));
    let (hash, initial) = (hash % 100_000_000, format!("__{module}_MOD___def_init_{unique}"));
    format!(
        "#[unsafe(no_mangle)] static {initial}: [i32; {integers}] = [0; {integers}];\n\
             #[unsafe(no_mangle)] static __{module}_MOD___vtab_{unique}: TypeTable<{integers}> = \
             TypeTable::new({hash}, &{initial});\n"
    )
}
