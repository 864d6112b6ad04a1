//! `cargo xtask`: the commands that set up, test, install, package and measure Keel.
//!
//! It uses only the table that `mpi.h` is made from, so it builds before any system package is
//! installed. Read `install.rs` first.

mod coverage;
mod demo;
mod dist;
mod install;
mod layers;
mod library_names;
mod old_glibc;
mod packages;

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use clap::Parser;
use xshell::{Shell, cmd};

use install::Build;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Installs what is missing, builds Keel, runs a job, then finds and replays a hang.
    Demo {
        #[command(flatten)]
        build: Build,
    },
    /// Installs what is missing and runs the tests.
    Test {
        /// Passed on to `cargo test`, such as a part of a test's name.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Prints the line coverage of the engine, verbs and the C calls for messages, by simulated runs.
    Coverage,
    /// Builds Keel and installs it into a folder, which can be moved afterwards.
    Install {
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
        #[command(flatten)]
        build: Build,
    },
    /// Makes a tarball, a Debian package, an RPM and a Python wheel.
    Dist {
        /// Where to put them [default: target/dist]
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
        #[command(flatten)]
        build: Build,
    },
    /// Builds a release, and runs its `keel accept`.
    #[command(disable_help_flag = true)]
    Accept {
        /// Launch flags, such as `-hosts a,b`; `--help` lists what may come before them.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Compares a release build with the other MPI libraries.
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed on to the benchmark; `--help` lists them.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(repository());
    match task {
        Task::Demo { build } => demo::run(&shell, build),
        Task::Test { arguments } => test(&shell, &arguments),
        Task::Coverage => coverage::run(&shell),
        Task::Install { prefix, build } => install::run(&shell, &build, &path::absolute(prefix)?),
        Task::Dist { output, build } => {
            dist::run(&shell, &build, &path::absolute(output.unwrap_or(target().join("dist")))?)
        }
        Task::Accept { arguments } => {
            let keel = install_release(&shell)?.join("bin/keel");
            Ok(cmd!(shell, "{keel} accept {arguments...}").run()?)
        }
        Task::Bench { arguments } => {
            let prefix = install_release(&shell)?;
            cmd!(shell, "cargo build --quiet -p benches --bin benches").run()?;
            let benches = target().join("debug/benches");
            Ok(cmd!(shell, "{benches} --prefix {prefix} {arguments...}").run()?)
        }
    }
}

fn install_release(shell: &Shell) -> anyhow::Result<PathBuf> {
    let build = Build { profile: "release".into(), without_verbs: false, no_build: false };
    let prefix = target().join("keel");
    install::run(shell, &build, &prefix).map(|()| prefix)
}

fn test(shell: &Shell, arguments: &[OsString]) -> anyhow::Result<()> {
    packages::require(shell, &[packages::BUILD, packages::VERBS], &packages::for_tests())?;
    // The tests of packages take this build, and so all tests run on what is shipped.
    old_glibc::choose(shell);
    // Cargo picks each crate's features from all that one command builds. Built apart from the
    // tests, the library and the command would have most crates compiled a second time.
    cmd!(shell, "cargo build --workspace --lib --bin keel --tests").run()?;
    let stage = target().join("stage");
    install::lay_out(shell, &target().join("debug"), &stage)?;
    let tests = cmd!(shell, "cargo test --workspace --no-fail-fast {arguments...}");
    Ok(tests.env("JOB_TESTS_PREFIX", stage).run()?)
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the repository")
}

/// Where Cargo builds.
fn target() -> PathBuf {
    repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
