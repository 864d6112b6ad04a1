//! Which of the launcher's variables reach the ranks.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::ensure;

use super::flags::Flags;
use super::protocol::Variables;

/// Variables that describe this host, login or task. A rank gets its own host's. `*` is any ending.
const NOT_PASSED_ON: &[&str] = &[
    "_",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "HOST",
    "HOSTNAME",
    "KRB5CCNAME",
    "OLDPWD",
    "OMPI_MCA_coll",
    "OMPI_MCA_mpi_show_mca_params*",
    "PMIX_*",
    "PMI_*",
    "PWD",
    "SLURMD_NODENAME",
    "SLURM_CPUS_ON_NODE",
    "SLURM_CPU_BIND*",
    "SLURM_GTIDS",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_PROCID",
    "SLURM_STEP*",
    "SLURM_TASK_PID",
    "SLURM_TOPOLOGY_*",
    "SSH_*",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_*",
];

/// Slurm sets these for each host to the devices that the job was given there.
const SET_BY_SLURM: &[&str] =
    &["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES"];

/// Whether `name` is `pattern`, where a final `*` stands for any ending.
pub fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

pub fn for_all_ranks(flags: &Flags) -> anyhow::Result<Variables> {
    let by_slurm = if super::slurm::in_allocation() { SET_BY_SLURM } else { &[] };
    let is_passed_on = |(name, _): &(OsString, OsString)| {
        let name = name.to_string_lossy();
        !flags.genvnone && !NOT_PASSED_ON.iter().chain(by_slurm).any(|own| matches(own, &name))
    };
    let mut variables: Variables = env::vars_os().filter(is_passed_on).collect();
    variables.extend(exported(&flags.genvlist));
    variables.extend(exported(&flags.export));
    variables.extend(pairs(&flags.genv)?);
    Ok(variables)
}

/// Reads words that are `NAME=VALUE`, or the `NAME` of one of the launcher's variables, or
/// `START*`.
pub fn exported(words: &[OsString]) -> Variables {
    let variable = |(name, value): (OsString, Option<OsString>)| {
        let value = value.or_else(|| env::var_os(&name)).filter(|_| !name.is_empty());
        if value.is_none() {
            eprintln!("keel: warning: {name:?} is not set, so it cannot be passed on");
        }
        Some((name, value?))
    };
    let expand = |word: &OsString| match split(word) {
        (name, None) if name.as_bytes().ends_with(b"*") => {
            let fits = |it: &OsString| matches(&name.to_string_lossy(), &it.to_string_lossy());
            env::vars_os().filter(|(name, _)| fits(name)).collect()
        }
        pair => Vec::from_iter(variable(pair)),
    };
    words.iter().flat_map(expand).collect()
}

/// Reads names and values that take turns.
pub fn pairs(words: &[OsString]) -> anyhow::Result<Variables> {
    let pair =
        |pair: &[OsString]| check_name(&pair[0]).map(|()| (pair[0].clone(), pair[1].clone()));
    words.chunks_exact(2).map(pair).collect()
}

/// Splits `NAME=VALUE` or `NAME`.
pub fn split(word: &OsStr) -> (OsString, Option<OsString>) {
    let parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
    let mut parts = parts.map(|part| OsStr::from_bytes(part).to_owned());
    (parts.next().unwrap_or_default(), parts.next())
}

fn check_name(name: &OsStr) -> anyhow::Result<()> {
    ensure!(
        !name.is_empty() && !name.as_bytes().contains(&b'='),
        "{name:?} cannot name a variable"
    );
    Ok(())
}
