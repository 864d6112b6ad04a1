//! For build scripts: links against the older glibc in `GLIBC_SYSROOT`, if that is set, so that the
//! binaries run wherever glibc is as new. Only the last link changes, so no dependency is rebuilt.

pub const VARIABLE: &str = "GLIBC_SYSROOT";

/// For `cc`. Debian's looks in its own folders first, unless told of the sysroot's one by one.
pub fn flags(sysroot: &str) -> [String; 5] {
    [
        format!("--sysroot={sysroot}"),
        format!("-B{sysroot}/usr/lib64"),
        format!("-L{sysroot}/usr/lib64"),
        format!("-L{sysroot}/lib64"),
        // This host's libgcc_s needs this host's glibc, and the user's host has its own.
        "-Wl,--allow-shlib-undefined".to_owned(),
    ]
}

pub fn link() {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let sysroot = std::env::var(VARIABLE).ok().filter(|path| !path.is_empty());
    for flag in sysroot.iter().flat_map(|path| flags(path)) {
        println!("cargo::rustc-link-arg={flag}");
    }
}
