//! The Debian package and the RPM. Keel keeps to `/usr/lib/keel`, where no other MPI's file names
//! are in the way, and links lead there from the system's folders.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use super::{Contents, files};
use crate::install::{COMMANDS, VERSION, link};

const PREFIX: &str = "usr/lib/keel";

/// The folders under `/usr` in which the families differ.
struct Family {
    modules: &'static str,
    pkg_config: &'static str,
    zsh: &'static str,
}

const DEBIAN: Family = Family {
    modules: "share/modules/modulefiles",
    pkg_config: "lib/pkgconfig",
    zsh: "share/zsh/vendor-completions",
};
const RHEL: Family = Family {
    modules: "share/modulefiles",
    pkg_config: "lib64/pkgconfig",
    zsh: "share/zsh/site-functions",
};

pub fn debian_package(shell: &Shell, contents: &Contents) -> anyhow::Result<PathBuf> {
    let root = contents.prefix.with_file_name("debian");
    let architecture = cmd!(shell, "dpkg --print-architecture").quiet().read()?;
    let control = include_str!("../../../packaging/control")
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@DEPENDS@", &format!("libc6 (>= {}), libgcc-s1 | libgcc1", contents.glibc));
    shell.write_file(root.join("DEBIAN/control"), control)?;
    lay_out(shell, contents.prefix, &root, &DEBIAN)?;
    let package = contents.output.join(format!("keel_{VERSION}_{architecture}.deb"));
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip -z6 --build {root} {package}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(package)
}

pub fn rpm(shell: &Shell, contents: &Contents) -> anyhow::Result<PathBuf> {
    let work = contents.prefix.with_file_name("rpm");
    let root = work.join("tree");
    lay_out(shell, contents.prefix, &root, &RHEL)?;
    let outside = files(&root)?.into_iter().filter(|path| !path.starts_with(root.join(PREFIX)));
    let outside = outside.map(|path| Ok(format!("/{}\n", path.strip_prefix(&root)?.display())));
    let text = include_str!("../../../packaging/keel.spec")
        .replace("@VERSION@", VERSION)
        .replace("@GLIBC@", contents.glibc)
        .replace("@LINKS@\n", &outside.collect::<anyhow::Result<String>>()?);
    let spec = work.join("keel.spec");
    shell.write_file(&spec, text)?;
    let folders =
        ["_topdir", "_rpmdir", "_dbpath"].map(|it| format!("--define={it} {}", work.display()));
    cmd!(shell, "rpmbuild --quiet -bb --nodeps {folders...} {spec}").quiet().run()?;
    let name = format!("keel-{VERSION}-1.{ARCH}.rpm");
    shell.copy_file(work.join(ARCH).join(&name), contents.output)?;
    Ok(contents.output.join(name))
}

fn lay_out(shell: &Shell, prefix: &Path, root: &Path, family: &Family) -> anyhow::Result<()> {
    let home = root.join(PREFIX);
    shell.create_dir(root.join("usr/lib"))?;
    cmd!(shell, "cp --archive --link {prefix} {home}").quiet().run()?;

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
    for page in shell.read_dir(home.join("share/man/man1"))? {
        let name = page.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("keel") {
            expose(&format!("share/man/man1/{name}"), &format!("share/man/man1/{name}"))?;
        }
    }
    for shared in [
        "share/bash-completion/completions/keel",
        "share/doc/keel",
        "share/fish/vendor_completions.d/keel.fish",
    ] {
        expose(shared, shared)?;
    }
    expose("share/zsh/vendor-completions/_keel", &format!("{}/_keel", family.zsh))?;
    expose(
        &format!("share/modulefiles/keel/{VERSION}"),
        &format!("{}/keel/{VERSION}", family.modules),
    )?;
    let pkg_config = shell.read_file(home.join("lib/pkgconfig/keel.pc"))?;
    shell.write_file(
        root.join("usr").join(family.pkg_config).join("keel.pc"),
        pkg_config.replace("/../..", "/../../lib/keel"),
    )?;
    Ok(cmd!(shell, "chmod -R go-w,a+rX {root}").quiet().run()?)
}
