//! `cargo xtask`: the commands that set up, test, install, package and measure Keel.
//!
//! It uses no other crate of Keel, so it builds before their system packages are installed.
//! Read `install.rs` first.

mod install;

use std::env;
use std::path::{Path, PathBuf};

use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Builds Keel and installs it into a folder, which can be moved afterwards.
    Install {
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
        #[command(flatten)]
        build: install::Build,
    },
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(repository());
    match task {
        Task::Install { prefix, build } => {
            install::run(&shell, &build, &std::path::absolute(prefix)?)
        }
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the repository")
}

/// Where Cargo builds.
fn target() -> PathBuf {
    repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
