//! Makes the constants and the exported symbols from the table.

use std::path::PathBuf;
use std::{env, fs};

#[path = "../packaging/sysroot.rs"]
mod sysroot;

fn main() -> std::io::Result<()> {
    sysroot::link();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("constants.rs"), mpi_table::rust_constants())?;
    fs::write(out.join("c.rs"), mpi_table::rust_exports())?;
    fs::write(out.join("fortran.rs"), mpi_table::rust_fortran())?;
    fs::write(out.join("fortran_types.rs"), mpi_table::rust_fortran_types())?;
    fs::write(out.join("entry_table.rs"), mpi_table::rust_entry_table())?;
    fs::write(out.join("varying.rs"), mpi_table::rust_varying_constants())?;
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.12");
    // The progress thread and the exit handlers must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The code starts at a huge page, and `lib.rs` pads its end, for the sake of `keel sim`'s
    // forks.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,separate-code,-z,max-page-size=0x200000");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
