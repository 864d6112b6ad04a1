//! Each layer's build script: makes its entry points from the table, and has it need the engine.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use mpi_table::Abi;

#[path = "../../packaging/sysroot.rs"]
mod sysroot;

fn main() -> std::io::Result<()> {
    sysroot::link();
    let (abi, name) = match env!("CARGO_PKG_NAME") {
        "mpi-layer-standard" => (Abi::Standard, "libmpi_abi.so.1"),
        _ => (Abi::OpenMpi, "libmpi.so.40"),
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("layer.rs"), mpi_table::rust_layer(abi))?;

    // The engine gets this name only as it is installed, so an empty library stands in for it.
    let engine = out.join("engine.so");
    let mut linker = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    linker.args(["-shared", "-nostdlib", "-Wl,-soname,libkeel.so.1", "-xc", "/dev/null", "-o"]);
    assert!(linker.arg(&engine).status()?.success(), "cannot make {}", engine.display());
    let link = |argument: &str| println!("cargo::rustc-cdylib-link-arg={argument}");
    link("-Wl,--no-as-needed");
    link(&engine.to_string_lossy());
    // An RPATH beats `LD_LIBRARY_PATH`, so a layer never meets another installation's engine.
    link("-Wl,--disable-new-dtags,-rpath,$ORIGIN");
    // The engine keeps its addresses.
    link(&format!("-Wl,-soname,{name},-z,nodelete"));
    println!("cargo::rerun-if-changed=../link.rs");
    Ok(())
}
