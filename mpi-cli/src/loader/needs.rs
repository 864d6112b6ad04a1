//! What a program's file says that it needs from the loader.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH};
use elf::endian::AnyEndian;

use crate::installation::find_program;

/// Commands that run the program which follows their own arguments.
const WRAPPERS: &[&str] = &[
    "chrt",
    "env",
    "hwloc-bind",
    "ionice",
    "nice",
    "nohup",
    "numactl",
    "prlimit",
    "setarch",
    "setsid",
    "stdbuf",
    "taskset",
    "time",
    "timeout",
    "unshare",
    "valgrind",
];
const INITS: &[&str] = &["MPI_Init", "MPI_Init_thread", "mpi_init_", "mpi_init_thread_"];
/// Through the functions whose names start so, a program can come by another MPI later.
const OPENERS: &[&str] = &["dlopen", "execl", "execv", "popen", "posix_spawn", "system"];

pub struct Needs {
    pub program: PathBuf,
    pub libraries: Vec<String>,
    pub has_rpath: bool,
    pub starts_mpi: bool,
    pub loads_more: bool,
}

impl Needs {
    /// Of the program that `command` is sure to run. `None` if that is not linked dynamically.
    pub fn of(command: &[OsString], search_path: Option<&OsStr>, folder: &Path) -> Option<Self> {
        let programs = command.iter().filter_map(|word| find_program(word, search_path, folder));
        let is_wrapper = |it: &PathBuf| WRAPPERS.iter().any(|name| it.ends_with(name));
        // Opening anything but a file, such as a named pipe, could block.
        Self::read(programs.filter(|it| it.is_file()).find(|it| !is_wrapper(it))?)
    }

    fn read(program: PathBuf) -> Option<Self> {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(&program).ok()?).ok()?;
        let entries: Vec<_> = elf.dynamic().ok()??.iter().collect();
        let (symbols, names) = elf.dynamic_symbol_table().ok()??;
        let needed = entries.iter().filter(|entry| entry.d_tag == DT_NEEDED);
        let libraries = needed.filter_map(|entry| names.get(entry.d_val() as usize).ok());
        let imports = symbols.iter().filter(|symbol| symbol.is_undefined());
        let imports: Vec<_> =
            imports.filter_map(|it| names.get(it.st_name as usize).ok()).collect();
        Some(Self {
            program,
            libraries: libraries.map(str::to_owned).collect(),
            has_rpath: entries.iter().any(|entry| entry.d_tag == DT_RPATH),
            starts_mpi: imports.iter().any(|name| INITS.contains(name)),
            loads_more: imports.iter().any(|name| OPENERS.iter().any(|it| name.starts_with(it))),
        })
    }
}
