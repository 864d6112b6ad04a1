//! The variables that make the dynamic loader give a program Keel, in the ABI that it was built for.
//!
//! Keel's `lib` has a file for each name of each ABI, and goes first on `LD_LIBRARY_PATH`. An RPATH
//! or a path given to `dlopen` beats that, so all but the plainest programs also get the auditor in
//! `mpi-cli/audit`. Nothing is preloaded, so profilers and sanitizers still come first.

mod needs;
mod refusal;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use mpi_core::report::{Report, Verdict};
use mpi_runtime::crash;

pub use refusal::TwoMpis;

use crate::installation::Installation;
use needs::Needs;

const AUDITOR: &str = "libkeelaudit.so";
/// glibc passes over a longer path in silence.
const LONGEST_AUDITOR: usize = 254;

/// The compilers' own libraries, which bring in no MPI.
const RUNTIMES: &[&str] = &[
    "libasan",
    "libatomic",
    "libc",
    "libdl",
    "libgcc_s",
    "libgfortran",
    "libgomp",
    "liblsan",
    "libm",
    "libmvec",
    "libpthread",
    "libquadmath",
    "librt",
    "libstdc++",
    "libtsan",
    "libubsan",
];

/// What to add to the `inherited` variables of `command`, whose first word is a path.
pub fn variables(
    installation: &Installation,
    command: &[OsString],
    folder: &Path,
    always_audit: bool,
    inherited: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<(OsString, OsString)>, Report> {
    let needs = Needs::of(command, inherited("PATH").as_deref(), folder);
    needs.iter().try_for_each(|needs| refusal::check(installation, needs))?;
    let joined = |name: &str, entries: [Option<OsString>; 2], between: &str| {
        let entries = entries.into_iter().flatten().filter(|entry| !entry.is_empty());
        (name.into(), entries.collect::<Vec<_>>().join(OsStr::new(between)))
    };
    let lib = installation.lib();
    let mut variables = vec![
        joined("LD_LIBRARY_PATH", [Some(lib.clone().into()), inherited("LD_LIBRARY_PATH")], ":"),
        (crash::KEEL_VARIABLE.into(), installation.keel().into()),
    ];
    // A job inside a job must not be left with the outer one's auditor.
    let others = inherited("LD_AUDIT").map(|list| {
        let others = std::env::split_paths(&list).filter(|path| !path.ends_with(AUDITOR));
        std::env::join_paths(others).unwrap_or_default()
    });
    let is_direct =
        |it: &Needs| it.program == command[0] || Path::new(&command[0]).ends_with("valgrind");
    if !always_audit && needs.is_some_and(|it| is_direct(&it) && is_plain(installation, &it)) {
        variables.extend(others.map(|others| ("LD_AUDIT".into(), others)));
        return Ok(variables);
    }

    let auditor = lib.join(AUDITOR).into_os_string();
    if auditor.len() > LONGEST_AUDITOR {
        let summary = format!("the path {} is too long for the loader", auditor.display());
        let advice = format!("Move Keel, so that it has at most {LONGEST_AUDITOR} bytes.");
        return Err(Report::new(Verdict::Misconfigured, summary).advice(advice));
    }
    variables.push(joined("LD_AUDIT", [Some(auditor), others], ":"));
    let mut quiet = OsString::from("--suppressions=");
    quiet.push(lib.join("keel/valgrind.supp"));
    // Valgrind cuts the variable at each space.
    if quiet.as_encoded_bytes().contains(&b' ') {
        quiet = "--run-libc-freeres=no".into();
    }
    variables.push(joined("VALGRIND_OPTS", [Some(quiet), inherited("VALGRIND_OPTS")], " "));
    if auditing_slows_lazy_calls() && inherited("LD_BIND_NOW").is_none() {
        variables.push(("LD_BIND_NOW".into(), "1".into()));
    }
    Ok(variables)
}

fn is_keels(installation: &Installation, library: &str) -> bool {
    library.starts_with("libmpi") && installation.lib().join(library).exists()
}

/// Whether `LD_LIBRARY_PATH` is sure to be enough. Then a seed's forks copy nothing more.
fn is_plain(installation: &Installation, needs: &Needs) -> bool {
    let is_runtime = |name: &str| {
        name.starts_with("ld-linux") || RUNTIMES.contains(&name.split('.').next().unwrap_or(name))
    };
    let mut mpi = needs.libraries.iter().filter(|name| !is_runtime(name));
    let is_one_abi = match mpi.next() {
        Some(first) if is_keels(installation, first) => mpi.all(|name| {
            is_keels(installation, name) && name.rsplit('.').next() == first.rsplit('.').next()
        }),
        _ => false,
    };
    is_one_abi && !needs.has_rpath && !needs.loads_more
}

/// Before glibc 2.35, any auditor sends each lazily bound call through a profiling stub. The fix,
/// which RHEL 8 and 9 have too, came with this symbol.
fn auditing_slows_lazy_calls() -> bool {
    mpi_runtime::images::address_of(c"_dl_audit_preinit").is_none()
}
