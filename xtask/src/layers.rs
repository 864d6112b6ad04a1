//! Installs the libraries of the standard ABI and of Open MPI's, and the engine that they need.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Context;
use elf::ElfBytes;
use elf::abi::{DT_SONAME, SHT_DYNSYM, STV_HIDDEN};
use elf::endian::AnyEndian;
use xshell::{Shell, cmd};

use crate::install::{copy, link, replace};

pub const PACKAGES: [&str; 4] = ["-p", "mpi-layer-standard", "-p", "mpi-layer-open-mpi"];

/// It is as long as `libmpi.so.12`, whose place it takes in the file.
const ENGINE: &str = "libkeel.so.1";

/// What Cargo builds, its installed name, and its other names.
const LAYERS: [(&str, &str, &[&str]); 2] = [
    ("libmpi_layer_standard.so", "libmpi_abi.so.1", &["libmpi_abi.so"]),
    ("libmpi_layer_open_mpi.so", "libmpi.so.40", &[]),
];

/// Open MPI's other libraries. `libmpi.so.40` has their symbols, so these only need that.
pub const BINDINGS: [&str; 5] = [
    "libmpi_cxx.so.40",
    "libmpi_mpifh.so.40",
    "libmpi_usempi.so.40",
    "libmpi_usempi_ignore_tkr.so.40",
    "libmpi_usempif08.so.40",
];

/// Its internal ones, which programs list but do not use. They lie in a folder that only the
/// auditor looks in, since Open MPI's own `mpirun` needs the real ones.
pub const INTERNALS: [&str; 3] = ["libopen-pal.so.40", "libopen-pal.so.80", "libopen-rte.so.40"];

pub fn lay_out(shell: &Shell, built: &Path, lib: &Path) -> anyhow::Result<()> {
    engine(&built.join("libmpi.so"), &lib.join(ENGINE))?;
    for (file, name, others) in LAYERS {
        copy(&built.join(file), &lib.join(name))?;
        others.iter().try_for_each(|other| link(name, &lib.join(other)))?;
    }
    let (work, open_mpi) = (shell.create_temp_dir()?, lib.join(LAYERS[1].1));
    let needing = ["-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN".as_ref(), &*open_mpi];
    let bindings = BINDINGS.map(|name| (name, lib.to_owned(), &needing[..]));
    let internals = INTERNALS.map(|name| (name, lib.join("keel"), &[][..]));
    for (name, folder, flags) in bindings.into_iter().chain(internals) {
        let empty = work.path().join(name);
        cmd!(shell, "cc -shared -nostdlib -Wl,-soname,{name} -o {empty} {flags...} -x c /dev/null")
            .quiet()
            .run()?;
        copy(&empty, &folder.join(name))?;
    }
    Ok(())
}

/// A copy of MPICH's library that has another name and none of MPICH's symbols, so that a process
/// sees those of one ABI only. Linking it again would mean optimising it again.
fn engine(from: &Path, to: &Path) -> anyhow::Result<()> {
    let modified = |path| fs::metadata(path).and_then(|file| file.modified());
    let built = modified(from)?;
    if modified(to).is_ok_and(|installed| installed == built) {
        return Ok(());
    }
    let mut library = fs::read(from)?;
    let edits = edits(&library).with_context(|| format!("{} is no library", from.display()))?;
    edits.into_iter().for_each(|(at, byte)| library[at] = byte);
    replace(to, |draft| {
        fs::write(draft, library)?;
        fs::set_permissions(draft, fs::metadata(from)?.permissions())?;
        File::open(draft)?.set_modified(built)
    })
}

/// The bytes to change, and where. The loader binds a hidden symbol within its own library only.
fn edits(library: &[u8]) -> Option<Vec<(usize, u8)>> {
    /// The place of `st_other`, which holds the visibility, in an `Elf64_Sym`.
    const VISIBILITY: usize = 5;
    let elf = ElfBytes::<AnyEndian>::minimal_parse(library).ok()?;
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let sections = elf.section_headers()?;
    let table = sections.iter().find(|section| section.sh_type == SHT_DYNSYM)?;
    let strings = sections.get(table.sh_link as usize).ok()?;
    let soname = elf.dynamic().ok()??.iter().find(|entry| entry.d_tag == DT_SONAME)?.d_val();
    (names.get(soname as usize).ok()?.len() == ENGINE.len()).then_some(())?;

    let mut edits: Vec<_> = ((strings.sh_offset + soname) as usize..).zip(ENGINE.bytes()).collect();
    for (index, symbol) in symbols.iter().enumerate().filter(|(_, it)| !it.is_undefined()) {
        if names.get(symbol.st_name as usize).ok()?.to_lowercase().contains("mpi") {
            let start = table.sh_offset as usize + index * table.sh_entsize as usize;
            edits.push((start + VISIBILITY, STV_HIDDEN));
        }
    }
    Some(edits)
}
