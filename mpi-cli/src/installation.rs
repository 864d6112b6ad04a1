//! Where this copy of Keel is installed. Found from the running binary, so the folder can move.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::ensure;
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

    pub fn keel(&self) -> PathBuf {
        self.prefix.join("bin/keel")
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
