//! The system packages that building and testing need. Installs them on Debian, else names them.

use std::io::{self, IsTerminal};

use anyhow::bail;
use xshell::{Shell, cmd};

/// A package's name in Debian, and in the RHEL family if it is there.
pub type Package = (&'static str, &'static str);

pub const BUILD: &[Package] = &[("gcc", "gcc"), ("libc6-dev", "glibc-devel")];

/// `ibverbs-sys` configures a copy of rdma-core to make its bindings.
pub const VERBS: &[Package] = &[
    ("cmake", "cmake"),
    ("libclang-dev", "clang-devel"),
    ("libibverbs-dev", "rdma-core-devel"),
    ("libnl-3-dev", "libnl3-devel"),
    ("libnl-route-3-dev", ""),
    ("make", "make"),
    ("pkg-config", "pkgconf-pkg-config"),
    ("python3", "python3"),
];

pub const DIST: &[Package] = &[("rpm", "rpm-build"), ("zip", "zip")];

/// Without one of these, the tests that need it say that they are skipped.
const TESTS: &[Package] = &[
    ("chromium", "chromium"),
    ("environment-modules", "environment-modules"),
    ("fonts-dejavu-core", "dejavu-sans-fonts"),
    ("g++", "gcc-c++"),
    ("gdb", "gdb"),
    ("gfortran", "gcc-gfortran"),
    ("git", "git"),
    ("libmpich-dev", ""),
    ("libpmix-dev", "pmix-devel"),
    ("meson", "meson"),
    ("mpich", ""),
    ("netpipe-mpich2", ""),
    ("ninja-build", "ninja-build"),
    ("python3-venv", ""),
    ("valgrind", "valgrind"),
];

/// For the tests that make hosts out of network namespaces, which takes root.
const TEST_HOSTS: &[Package] = &[
    ("dropbear-bin", ""),
    ("iproute2", "iproute"),
    ("munge", "munge"),
    ("nftables", "nftables"),
    ("openssh-client", "openssh-clients"),
    ("slurm-wlm", "slurm"),
];

/// For the two emulated RoCE hosts.
const LAB: &[Package] = &[
    ("busybox-static", ""),
    ("cpio", ""),
    ("dropbear-bin", ""),
    ("ibverbs-providers", ""),
    ("ibverbs-utils", ""),
    ("iproute2", ""),
    ("kmod", ""),
    ("openssh-client", ""),
    ("qemu-system-x86", ""),
    ("xz-utils", ""),
];

pub fn for_tests() -> Vec<&'static [Package]> {
    let has_lab = std::env::var_os("JOB_TESTS_LAB").is_some()
        || crate::repository().join("../shared/tools/roce-lab").exists();
    [Some(TESTS), Some(DIST), is_root().then_some(TEST_HOSTS), has_lab.then_some(LAB)]
        .into_iter()
        .flatten()
        .collect()
}

/// Installs what is missing. Fails only if something `needed` is known to be missing still.
pub fn require(shell: &Shell, needed: &[&[Package]], wanted: &[&[Package]]) -> anyhow::Result<()> {
    let (needed, all) = (needed.concat(), [needed, wanted].concat().concat());
    let Some(absent) = missing(shell, &all) else {
        let rhel: Vec<_> =
            all.iter().map(|names| names.1).filter(|name| !name.is_empty()).collect();
        eprintln!("This is not Debian, so nothing is installed for you. On the RHEL family, run:");
        eprintln!("  sudo dnf install {}", rhel.join(" "));
        return Ok(());
    };
    if absent.is_empty() || install(shell, &absent) {
        return Ok(());
    }
    eprintln!("These packages could not be installed. As root, or with sudo, run:");
    eprintln!("  apt-get install --no-install-recommends {}", absent.join(" "));
    match missing(shell, &needed).unwrap_or_default()[..] {
        [] => Ok(()),
        ref lacking => bail!("the build needs {}", lacking.join(", ")),
    }
}

/// None where there is no dpkg to ask.
pub fn missing(shell: &Shell, packages: &[Package]) -> Option<Vec<&'static str>> {
    let mut names: Vec<_> = packages.iter().map(|names| names.0).collect();
    names.sort_unstable();
    names.dedup();
    let format = "--showformat=${Package} ${db:Status-Status}\n";
    let query = cmd!(shell, "dpkg-query --show {format}").quiet().ignore_stderr().read().ok()?;
    names.retain(|name| !query.lines().any(|line| line == format!("{name} installed")));
    Some(names)
}

fn install(shell: &Shell, names: &[&str]) -> bool {
    // With no terminal, sudo cannot ask for a password.
    let sudo: &[_] = match (is_root(), io::stdin().is_terminal()) {
        (true, _) => &[],
        (false, true) => &["sudo"],
        (false, false) => &["sudo", "-n"],
    };
    eprintln!("Installing missing Debian packages: {}", names.join(" "));
    let apt = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", "-o", "DPkg::Lock::Timeout=300"];
    let apt = &[sudo, &["env"], &apt].concat();
    // One broken source fails the update, and need not fail the installation.
    let updated = cmd!(shell, "env {apt...} update").run().is_ok();
    (updated || is_root())
        && cmd!(shell, "env {apt...} install -y --no-install-recommends {names...}").run().is_ok()
}

fn is_root() -> bool {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}
