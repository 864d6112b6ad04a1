//! Where this copy of Keel is installed. Found from the running binary, so the folder can move.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use elf::ElfStream;
use elf::abi::{DT_RPATH, DT_RUNPATH};
use elf::endian::AnyEndian;
use mpi_runtime::crash;
use nix::unistd::{AccessFlags, access};

/// The folder that holds `bin`, `lib` and `include`.
pub struct Installation {
    prefix: PathBuf,
}

impl Installation {
    pub fn find() -> anyhow::Result<Self> {
        let binary = crate::launch::own_binary()?;
        let prefix = binary.ancestors().nth(2).unwrap_or(&binary).to_owned();
        let installation = Self { prefix };
        ensure!(
            installation.library().is_file(),
            "{} is missing: run Keel from a folder made by `cargo xtask install --prefix DIR`",
            installation.library().display()
        );
        Ok(installation)
    }

    pub fn include(&self) -> PathBuf {
        self.prefix.join("include")
    }

    pub fn lib(&self) -> PathBuf {
        self.prefix.join("lib")
    }

    pub fn library(&self) -> PathBuf {
        self.lib().join("libmpi.so.12")
    }

    /// The variables that give Keel's library to `command`, started from this process.
    pub fn library_variables(&self, command: &[OsString]) -> Vec<(OsString, OsString)> {
        let path = env::var_os("PATH");
        let program =
            command.first().and_then(|it| find_program(it, path.as_deref(), ".".as_ref()));
        let files = program.into_iter().chain(command.iter().skip(1).map(PathBuf::from));
        self.loader_variables(&files.collect::<Vec<_>>(), false, |name| env::var_os(name))
    }

    /// `LD_LIBRARY_PATH` beats the system's folders and a RUNPATH. An RPATH beats it in turn, so if
    /// one of a command's `files` has one, the library is preloaded. Otherwise it is not, because
    /// that would put it ahead of profilers and sanitizers.
    pub fn loader_variables(
        &self,
        files: &[PathBuf],
        always_preload: bool,
        inherited: impl Fn(&str) -> Option<OsString>,
    ) -> Vec<(OsString, OsString)> {
        let list = |name: &str, entries: [Option<OsString>; 2]| {
            let entries = entries.into_iter().flatten().filter(|entry| !entry.is_empty());
            (name.into(), entries.collect::<Vec<_>>().join(OsStr::new(":")))
        };
        let ours = Some(self.lib().into());
        let mut variables = vec![list("LD_LIBRARY_PATH", [ours, inherited("LD_LIBRARY_PATH")])];
        variables.push((crash::KEEL_VARIABLE.into(), self.prefix.join("bin/keel").into()));
        if always_preload || files.iter().any(|file| has_rpath(file) == Some(true)) {
            // A path here would be cut at a space. No RPATH to another MPI holds these names.
            let ours = Some("libkeel.so:libkeelfort.so".into());
            variables.push(list("LD_PRELOAD", [inherited("LD_PRELOAD"), ours]));
        }
        variables
    }
}

/// Looks for a program as a shell in `folder` would, and then in `folder` itself, as MPIs do.
pub fn find_program(name: &OsStr, search_path: Option<&OsStr>, folder: &Path) -> Option<PathBuf> {
    let is_bare = !name.as_encoded_bytes().contains(&b'/');
    let folders = env::split_paths(search_path.unwrap_or("/usr/bin:/bin".as_ref()));
    let mut candidates = folders.filter(|_| is_bare).map(|entry| folder.join(entry).join(name));
    let found = candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok());
    found.or_else(|| {
        Some(folder.join(name).components().collect()).filter(|it: &PathBuf| it.exists())
    })
}

fn has_rpath(file: &Path) -> Option<bool> {
    // Opening anything else, such as a named pipe, could block.
    let file = file.is_file().then(|| File::open(file).ok())??;
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let tags: Vec<_> = elf.dynamic().ok()??.iter().map(|entry| entry.d_tag).collect();
    Some(tags.contains(&DT_RPATH) && !tags.contains(&DT_RUNPATH))
}
