//! Makes the constants and the exported symbols from the table.

use std::path::PathBuf;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let is_written = |module: &str, function: &str| {
        let source = fs::read_to_string(format!("src/{}.rs", module.replace("::", "/")));
        source.is_ok_and(|source| source.contains(&format!("pub fn {function}(")))
    };
    fs::write(out.join("constants.rs"), mpi_table::rust_constants())?;
    fs::write(out.join("c.rs"), mpi_table::rust_exports(false, &is_written))?;
    fs::write(out.join("fortran.rs"), mpi_table::rust_exports(true, &is_written))?;
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.12");
    // The helper thread and the exit handlers must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    Ok(())
}
