//! Makes the constants and the exported symbols from the table.

use std::path::PathBuf;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("constants.rs"), mpi_table::rust_constants())?;
    fs::write(out.join("c.rs"), mpi_table::rust_exports(false))?;
    fs::write(out.join("fortran.rs"), mpi_table::rust_exports(true))?;
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.12");
    // The helper thread and the exit handlers must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
