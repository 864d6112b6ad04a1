//! Where this copy of Keel is installed. Found from the running binary, so the folder can move.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, ensure};

/// The folder that holds `bin`, `lib` and `include`.
pub struct Installation {
    prefix: PathBuf,
}

impl Installation {
    pub fn find() -> anyhow::Result<Self> {
        let binary = env::current_exe().context("cannot find Keel's own binary")?;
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
}
