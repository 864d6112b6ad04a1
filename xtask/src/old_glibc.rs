//! Gets the glibc of RHEL 8 to link against, which conda-forge has as a package.

use std::env::{self, consts::ARCH};

use xshell::{Shell, cmd};

#[path = "../../packaging/sysroot.rs"]
#[allow(dead_code, reason = "the build scripts use the rest")]
mod sysroot;

const VERSION: &str = "2.28";

/// Makes the builds of `shell` link against it, if it can be had.
pub fn choose(shell: &Shell) {
    if env::var_os(sysroot::VARIABLE).is_some() {
        return;
    }
    let folder = crate::target().join("old-glibc");
    let root = folder.join(format!("{ARCH}-conda-linux-gnu/sysroot"));
    let package = format!("sysroot_linux-{}={VERSION}", ARCH.trim_start_matches("x86_"));
    let fetch = |tool: &str| {
        // The tests run on that glibc, which takes a libgcc_s and a libstdc++ as old.
        let create =
            cmd!(shell, "{tool} create -qy --override-channels -c conda-forge -p {folder}");
        create.args([&package, "libgcc", "libstdcxx"]).quiet().ignore_stdout().run().is_ok()
    };
    if root.join("usr/lib64/libc.so").exists()
        || ["micromamba", "mamba", "conda"].into_iter().any(fetch)
    {
        shell.set_var(sysroot::VARIABLE, root);
    } else {
        eprintln!(
            "No micromamba, mamba or conda could fetch conda-forge's {package}, so this build needs \
             this host's glibc. {} can name another sysroot.",
            sysroot::VARIABLE
        );
    }
}

/// What makes `cc` link as the builds of `shell` do.
pub fn flags(shell: &Shell) -> Vec<String> {
    let chosen = shell.var(sysroot::VARIABLE).ok().filter(|path| !path.is_empty());
    chosen.iter().flat_map(|path| sysroot::flags(path)).collect()
}
