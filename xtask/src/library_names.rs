//! The names of other MPIs' libraries that Keel answers to, and the auditor that answers for it.

use std::fs;
use std::path::Path;

use xshell::{Shell, cmd};

use crate::install::{copy, link};
use crate::layers;

const MPICH: &str = "libmpi.so.12";
const OPEN_MPI: &str = "libmpi.so.40";
const STANDARD: &str = "libmpi_abi.so.1";

/// The other names of `libmpi.so.12`: the linker's, then those that binaries ask for if built with
/// MPICH, Debian's MPICH or MVAPICH 4.
const MPICH_LINKS: &[&str] = &[
    "libmpi.so",
    "libmpich.so",
    "libmpifort.so",
    "libmpifort.so.12",
    "libmpich.so.12",
    "libmpichfort.so.12",
    "libmpi.so.0",
    "libmpifort.so.0",
];

/// The library of the C++ bindings, and its other names.
const MPICH_CXX: &[&str] = &["libmpicxx.so.12", "libmpichcxx.so.12", "libmpicxx.so.0"];

/// The C library of an ABI, a folder under `lib`, and names of that ABI in the folder.
const NAMES: &[(&str, &str, &[&str])] = &[
    (MPICH, "", &[MPICH]),
    (MPICH, "", MPICH_LINKS),
    (MPICH, "", MPICH_CXX),
    (OPEN_MPI, "", &[OPEN_MPI]),
    (OPEN_MPI, "", &layers::BINDINGS),
    (OPEN_MPI, "keel/", &layers::INTERNALS),
    (STANDARD, "", &[STANDARD]),
];

/// `mpi.h` and every ABI's libraries must be in `prefix` already.
pub fn install(shell: &Shell, prefix: &Path) -> anyhow::Result<()> {
    let lib = &prefix.join("lib");
    for name in MPICH_LINKS {
        link(MPICH, &lib.join(name))?;
    }
    let work = shell.create_temp_dir()?;
    let built = work.path().join("library");
    cxx_bindings(shell, prefix, &built)?;

    let mut rows = String::from("-DNAMES=");
    for (abi, folder, names) in NAMES {
        for (name, path) in names.iter().map(|name| (name, format!("{folder}{name}"))) {
            if name.contains(".so.") && lib.join(&path).exists() {
                rows += &format!("{{{name:?},{path:?},{abi:?}}},");
            }
        }
    }
    copy(
        &crate::repository().join("mpi-cli/audit/valgrind.supp"),
        &lib.join("keel/valgrind.supp"),
    )?;
    let source = crate::repository().join("mpi-cli/audit/audit.c");
    let alone = ["-nostdlib", "-ffreestanding", "-fno-stack-protector", "-Wl,-z,defs"];
    cmd!(shell, "cc -O1 -shared -fPIC {alone...} {rows} {source} -o {built}").quiet().run()?;
    copy(&built, &lib.join("libkeelaudit.so"))
}

fn cxx_bindings(shell: &Shell, prefix: &Path, built: &Path) -> anyhow::Result<()> {
    let (lib, include, name) = (prefix.join("lib"), prefix.join("include"), MPICH_CXX[0]);
    let folder = crate::repository().join("mpi-capi/cxx");
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let sources = [shell.read_dir(&folder)?, vec![include.join("mpi.h")]].concat();
    let is_link = lib.join(name).is_symlink();
    if is_link || sources.iter().any(|source| modified(source) > modified(&lib.join(name))) {
        if cmd!(shell, "c++ --version").quiet().output().is_err() {
            eprintln!("c++ is missing, so binaries that use MPICH's C++ bindings need MPICH's");
            return Ok(());
        }
        let (source, mpi) = (folder.join("bindings.cpp"), lib.join(MPICH));
        let flags = format!("-Wl,-soname,{name},-rpath,$ORIGIN,--enable-new-dtags,--as-needed");
        cmd!(
            shell,
            "c++ -std=c++11 -O1 -shared -fPIC {flags} -I {include} {source} {mpi} -o {built}"
        )
        .quiet()
        .run()?;
        copy(built, &lib.join(name))?;
    }
    MPICH_CXX[1..].iter().try_for_each(|other| link(name, &lib.join(other)))
}
