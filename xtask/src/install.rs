//! Builds Keel and lays it out under a prefix. No installed file names the prefix.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Context;
use xshell::{Shell, cmd};

use crate::packages::{BUILD, VERBS};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The other names of `bin/keel`.
pub const COMMANDS: [&str; 10] = [
    "mpiexec",
    "mpirun",
    "mpicc",
    "mpicxx",
    "mpic++",
    "mpifort",
    "mpif90",
    "mpif77",
    "mpicc_abi",
    "mpicxx_abi",
];

const MODULES: [&str; 2] = ["mpi.mod", "mpi_f08.mod"];

#[derive(clap::Args)]
pub struct Build {
    /// The Cargo profile. `dev` builds sooner and runs slower.
    #[arg(long, default_value = "release")]
    pub profile: String,
    /// Leaves out InfiniBand and RoCE, and with them the need for libibverbs' headers and libclang.
    #[arg(long)]
    pub without_verbs: bool,
    /// Takes what the last build of this profile left, as after building as another user.
    #[arg(long, conflicts_with = "without_verbs")]
    pub no_build: bool,
}

pub fn run(shell: &Shell, build: &Build, prefix: &Path) -> anyhow::Result<()> {
    if !build.no_build {
        compile(shell, build)?;
    }
    let folder = if build.profile == "dev" { "debug" } else { &build.profile };
    lay_out(shell, &crate::target().join(folder), prefix)
}

fn compile(shell: &Shell, build: &Build) -> anyhow::Result<()> {
    let (profile, layers) = (&build.profile, crate::layers::PACKAGES);
    let features = build.without_verbs.then_some("--no-default-features");
    cmd!(shell, "cargo build --profile {profile} -p mpi-cli -p mpi-capi {layers...} {features...}").run().with_context(|| {
        let debian = [BUILD, VERBS].concat().iter().map(|names| names.0).collect::<Vec<_>>();
        format!("the build failed. It needs these Debian packages or their like, most of them only for verbs (see --without-verbs): {}", debian.join(" "))
    })
}

/// Installs what Cargo has left in `built`.
pub fn lay_out(shell: &Shell, built: &Path, prefix: &Path) -> anyhow::Result<()> {
    copy(&built.join("keel"), &prefix.join("bin/keel"))?;
    for name in COMMANDS {
        link("keel", &prefix.join("bin").join(name))?;
    }
    copy(&built.join("libmpi.so"), &prefix.join("lib/libmpi.so.12"))?;
    crate::layers::lay_out(shell, built, &prefix.join("lib"))?;
    headers(shell, &prefix.join("include"))?;
    crate::library_names::install(shell, prefix)?;

    let pkg_config = include_str!("../../packaging/keel.pc").replace("@VERSION@", VERSION);
    shell.write_file(prefix.join("lib/pkgconfig/keel.pc"), pkg_config)?;
    for name in ["mpi.pc", "mpich.pc"] {
        link("keel.pc", &prefix.join("lib/pkgconfig").join(name))?;
    }
    let module = include_str!("../../packaging/modulefile").replace("@VERSION@", VERSION);
    shell.write_file(prefix.join("share/modulefiles/keel").join(VERSION), module)?;
    for machine in shell.read_dir(crate::repository().join("mpi-sim/machines"))? {
        copy(
            &machine,
            &prefix.join("share/keel/machines").join(machine.file_name().unwrap_or_default()),
        )?;
    }
    let (keel, share) = (prefix.join("bin/keel"), prefix.join("share"));
    cmd!(shell, "{keel} manuals {share}").quiet().run()?;
    eprintln!("Keel is installed in {}", prefix.display());
    Ok(())
}

fn headers(shell: &Shell, include: &Path) -> anyhow::Result<()> {
    for (name, text) in mpi_table::include_files() {
        // An unchanged header keeps its time, so that `make` rebuilds nothing.
        if !shell.read_file(include.join(name)).is_ok_and(|installed| installed == text) {
            replace(&include.join(name), |draft| fs::write(draft, text))?;
        }
    }
    let source = include.join("mpi.f90");
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    if MODULES.iter().all(|name| modified(&source) <= modified(&include.join(name))) {
        return Ok(());
    }
    if cmd!(shell, "gfortran --version").quiet().output().is_err() {
        eprintln!("gfortran is missing, so Fortran gets `mpif.h` but no modules");
        return Ok(());
    }
    // The source has other modules too, which these two take in.
    let (folder, source) = (shell.create_temp_dir()?, shell.current_dir().join(source));
    {
        let _inside = shell.push_dir(folder.path());
        cmd!(shell, "gfortran -fsyntax-only {source}").run()?;
    }
    MODULES.iter().try_for_each(|name| copy(&folder.path().join(name), &include.join(name)))
}

/// Replaces `to` in one step, so that running jobs keep the old file. Skips an unchanged file.
pub fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    let stamp = |path| fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?)));
    let source = stamp(from).with_context(|| format!("cannot read {}", from.display()))?;
    if stamp(to).is_ok_and(|installed| installed == source) {
        return Ok(());
    }
    replace(to, |draft| {
        fs::copy(from, draft)?;
        File::open(draft)?.set_modified(source.1)
    })
}

pub fn link(target: &str, at: &Path) -> anyhow::Result<()> {
    replace(at, |draft| symlink(target, draft))
}

pub fn replace(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> anyhow::Result<()> {
    let draft = path.with_file_name(format!(".draft-{}", std::process::id()));
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| make(&draft))
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
