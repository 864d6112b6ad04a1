//! The Python wheel. pip unpacks it into the environment's own `bin`, `lib`, `include` and `share`,
//! where mpi4py looks for an MPI first. A wheel holds no links, so each becomes a small file.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use xshell::{Shell, cmd};

use super::{Contents, files};
use crate::install::VERSION;
use crate::old_glibc;

pub fn make(shell: &Shell, contents: &Contents) -> anyhow::Result<PathBuf> {
    let (root, name) = (contents.prefix.with_file_name("wheel"), format!("keel_mpi-{VERSION}"));
    let command = root.with_file_name("command");
    let flags = old_glibc::flags(shell);
    cmd!(shell, "cc -O1 -s {flags...} packaging/command.c -o {command}").quiet().run()?;
    for file in files(contents.prefix)? {
        let inside = file.strip_prefix(contents.prefix)?;
        let to = root.join(format!("{name}.data")).join(match inside.strip_prefix("bin") {
            Ok(name) => Path::new("scripts").join(name),
            Err(_) => Path::new("data").join(inside),
        });
        shell.create_dir(to.parent().unwrap_or(&root))?;
        if file.is_symlink() && inside.starts_with("bin") {
            shell.copy_file(&command, &to)?;
        } else if file.is_symlink() && inside.parent() == Some("lib".as_ref()) {
            stand_in(shell, &file, &to)?;
        } else {
            shell.copy_file(&file, &to)?;
        }
    }

    let tag = format!("py3-none-manylinux_{}_{ARCH}", contents.glibc.replace('.', "_"));
    let information = Path::new(&format!("{name}.dist-info")).to_owned();
    let metadata = include_str!("../../../packaging/METADATA").replace("@VERSION@", VERSION);
    let metadata = metadata + &shell.read_file("README.md")?;
    let wheel = contents.output.join(format!("{name}-{tag}.whl"));
    let _inside = shell.push_dir(&root);
    shell.write_file(information.join("METADATA"), metadata)?;
    shell.write_file(
        information.join("WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n"),
    )?;
    let mut record = String::new();
    for file in files(&root)? {
        let inside = file.strip_prefix(&root)?;
        let sum = cmd!(shell, "sha256sum {inside}").quiet().read()?;
        let sum = hex::decode(sum.split(' ').next().unwrap_or_default())?;
        let (sum, size) = (BASE64_URL_SAFE_NO_PAD.encode(sum), fs::metadata(&file)?.len());
        record += &format!("{},sha256={sum},{size}\n", inside.display());
    }
    let list = information.join("RECORD");
    shell.write_file(&list, format!("{record}{},,\n", list.display()))?;
    // zip would add to an old one.
    shell.remove_path(&wheel)?;
    cmd!(shell, "chmod -R go-w,a+rX .").quiet().run()?;
    cmd!(shell, "zip -qrXD {wheel} {name}.data {information}").quiet().run()?;
    Ok(wheel)
}

/// Writes to `to` what does the work of a library's `link`.
fn stand_in(shell: &Shell, link: &Path, to: &Path) -> anyhow::Result<()> {
    let library = fs::canonicalize(link)?;
    let name = link.file_name().and_then(|it| it.to_str()).context("a library has a name")?;
    if name.ends_with(".so") {
        // The linker takes no symbol from a library's own dependencies.
        let file = library.file_name().unwrap_or_default().display();
        return Ok(shell.write_file(to, format!("INPUT({file})\n"))?);
    }
    let flags = format!("-Wl,-soname,{name},-rpath,$ORIGIN,--disable-new-dtags,--no-as-needed");
    Ok(cmd!(shell, "cc -shared -nostdlib {flags} {library} -o {to}").quiet().run()?)
}
