//! The packages. Each holds one installation: `system.rs` and `wheel.rs` say where it goes.

mod system;
mod wheel;

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use xshell::{Shell, cmd};

use crate::install::{self, Build, VERSION};
use crate::{old_glibc, packages};

/// The installation that the packages are made from.
struct Contents<'a> {
    prefix: &'a Path,
    /// The oldest that its binaries run on, such as `2.28`.
    glibc: &'a str,
    output: &'a Path,
}

pub fn run(shell: &Shell, build: &Build, output: &Path) -> anyhow::Result<()> {
    if !has(shell, "rpmbuild") || !has(shell, "zip") {
        packages::require(shell, &[], &[packages::DIST])?;
    }
    old_glibc::choose(shell);
    let work = shell.create_temp_dir()?;
    let name = format!("keel-{VERSION}");
    let prefix = &work.path().join(&name);
    install::run(shell, build, prefix)?;
    shell.create_dir(output)?;

    let binaries = &files(prefix)?.into_iter().filter(|it| is_binary(it)).collect::<Vec<_>>();
    cmd!(shell, "strip --strip-debug {binaries...}").quiet().run()?;
    let needs = cmd!(shell, "objdump --private-headers {binaries...}").quiet().read()?;
    let glibc =
        newest_version(&needs, "GLIBC_").context("the binaries name no version of glibc")?;
    let verbs = "libibverbs.so.1 from rdma-core 36 or later, only for InfiniBand and RoCE\n";
    let verbs = if build.without_verbs { "" } else { verbs };
    let cxx = "libstdc++.so.6, only for binaries that are linked with MPICH's C++ library\n";
    let requirements = format!("glibc {glibc} or later\nlibgcc_s.so.1\n{cxx}{verbs}");
    let documents = prefix.join("share/doc/keel");
    shell.write_file(documents.join("REQUIREMENTS"), &requirements)?;
    cmd!(shell, "cp -R README.md LICENSE-APACHE LICENSE-MIT docs examples {documents}")
        .quiet()
        .run()?;
    // The builder's umask must not decide who can use the package.
    cmd!(shell, "chmod -R u+w,go-w,a+rX {prefix}").quiet().run()?;

    let (tarball, folder) = (output.join(format!("{name}-linux-{ARCH}.tar.gz")), work.path());
    cmd!(shell, "tar -czf {tarball} --owner=0 --group=0 -C {folder} {name}").quiet().run()?;
    eprint!("Made {}, which needs:\n{requirements}", tarball.display());

    type Maker = fn(&Shell, &Contents) -> anyhow::Result<PathBuf>;
    let makers: [(_, _, Maker); 3] = [
        ("dpkg-deb", "Debian package", system::debian_package),
        ("rpmbuild", "RPM", system::rpm),
        ("zip", "wheel", wheel::make),
    ];
    for (tool, what, make) in makers {
        if has(shell, tool) {
            eprintln!("Made {}", make(shell, &Contents { prefix, glibc, output })?.display());
        } else {
            eprintln!("{tool} is missing, so no {what} is made");
        }
    }
    Ok(())
}

fn has(shell: &Shell, tool: &str) -> bool {
    cmd!(shell, "{tool} --help").quiet().ignore_status().output().is_ok()
}

/// Every file and link under `folder`, in order.
fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => found.extend(files(&entry.path())?),
            false => found.push(entry.path()),
        }
    }
    found.sort();
    Ok(found)
}

fn is_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    !path.is_symlink()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}

/// The highest `2.34` among words such as `GLIBC_2.34`.
fn newest_version<'a>(listing: &'a str, family: &str) -> Option<&'a str> {
    let numbers = |version: &str| {
        version.split('.').map(|part| part.parse::<u32>().ok()).collect::<Option<Vec<_>>>()
    };
    let versions = listing.split_whitespace().filter_map(|word| word.strip_prefix(family));
    versions
        .filter_map(|version| Some((numbers(version)?, version)))
        .max()
        .map(|(_, version)| version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let listing = "0x0 GLIBC_2.9 GLIBC_2.34\nGLIBC_PRIVATE GLIBC_2.2.5 GCC_4.2.0";
        assert_eq!(newest_version(listing, "GLIBC_"), Some("2.34"));
        assert_eq!(newest_version(listing, "IBVERBS_"), None);
    }
}
