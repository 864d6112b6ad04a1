//! The tarball and the Debian package.

use std::env::consts::ARCH;
use std::path::Path;

use anyhow::Context;
use xshell::{Shell, cmd};

use crate::install::{self, Build, COMMANDS, VERSION, link};

/// Keel keeps to a folder of its own, where no other MPI's file names are in the way.
const DEBIAN_PREFIX: &str = "usr/lib/keel";

pub fn run(shell: &Shell, build: &Build, output: &Path) -> anyhow::Result<()> {
    let work = shell.create_temp_dir()?;
    let name = format!("keel-{VERSION}");
    let prefix = work.path().join(&name);
    install::run(shell, build, &prefix)?;
    shell.create_dir(output)?;

    let binaries = &[prefix.join("bin/keel"), prefix.join("lib/libmpi.so.12")];
    cmd!(shell, "strip --strip-debug {binaries...}").quiet().run()?;
    let needs = cmd!(shell, "objdump --private-headers {binaries...}").quiet().read()?;
    let glibc =
        newest_version(&needs, "GLIBC_").context("the binaries name no version of glibc")?;
    let verbs = "libibverbs.so.1 from rdma-core 36 or later, only for InfiniBand and RoCE\n";
    let verbs = if build.without_verbs { "" } else { verbs };
    let requirements = format!("glibc {glibc} or later\nlibgcc_s.so.1\n{verbs}");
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

    match cmd!(shell, "dpkg --print-architecture").quiet().read() {
        Ok(architecture) => {
            let depends = format!("libc6 (>= {glibc}), libgcc-s1");
            debian_package(shell, &prefix, &architecture, &depends, output)?;
        }
        Err(_) => eprintln!("dpkg is missing, so no Debian package is made"),
    }
    Ok(())
}

fn debian_package(
    shell: &Shell,
    prefix: &Path,
    architecture: &str,
    depends: &str,
    output: &Path,
) -> anyhow::Result<()> {
    let root = prefix.with_file_name("root");
    shell.create_dir(root.join("usr/lib"))?;
    std::fs::rename(prefix, root.join(DEBIAN_PREFIX))?;

    // Relative links, so the package also works unpacked in any folder.
    let expose = |inside: &str, at: &str| {
        let up = "../".repeat(at.matches('/').count());
        link(&format!("{up}lib/keel/{inside}"), &root.join("usr").join(at))
    };
    expose("bin/keel", "bin/keel")?;
    for command in COMMANDS {
        expose("bin/keel", &format!("bin/{command}.keel"))?;
        expose(
            &format!("share/man/man1/{command}.1"),
            &format!("share/man/man1/{command}.keel.1"),
        )?;
    }
    for page in shell.read_dir(root.join(DEBIAN_PREFIX).join("share/man/man1"))? {
        let name = page.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("keel") {
            expose(&format!("share/man/man1/{name}"), &format!("share/man/man1/{name}"))?;
        }
    }
    for shared in [
        "share/bash-completion/completions/keel",
        "share/doc/keel",
        "share/fish/vendor_completions.d/keel.fish",
        "share/zsh/vendor-completions/_keel",
    ] {
        expose(shared, shared)?;
    }
    expose(
        &format!("share/modulefiles/keel/{VERSION}"),
        &format!("share/modules/modulefiles/keel/{VERSION}"),
    )?;
    let pkg_config = shell.read_file(root.join(DEBIAN_PREFIX).join("lib/pkgconfig/keel.pc"))?;
    shell.write_file(
        root.join("usr/lib/pkgconfig/keel.pc"),
        pkg_config.replace("/../..", "/../keel"),
    )?;

    let control = include_str!("../../packaging/control")
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@DEPENDS@", depends);
    shell.write_file(root.join("DEBIAN/control"), control)?;
    cmd!(shell, "chmod -R go-w,a+rX {root}").quiet().run()?;
    let package = output.join(format!("keel_{VERSION}_{architecture}.deb"));
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip -z6 --build {root} {package}")
        .quiet()
        .ignore_stdout()
        .run()?;
    eprintln!("Made {}", package.display());
    Ok(())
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
