//! Two hosts made of namespaces, with real ssh or real Slurm. `tools/two-hosts` describes them.

use std::env;
use std::process::Command;

use crate::running::{Run, Running};
use crate::stage::{prefix, repository};
use crate::{have, skip};

/// `unshare` with `flags`, ready for a command. None means that the test is skipped.
pub fn unshare(flags: &str) -> Option<Command> {
    let command = || {
        let mut command = Command::new("unshare");
        command.args(flags.split(' '));
        command
    };
    if !command().arg("true").run().status.success() {
        skip("it needs the right to make namespaces");
        return None;
    }
    Some(command())
}

/// The hosts `n0` and `n1`, joined by an interface named `cable`. They end when this is dropped.
pub struct Cluster {
    keeper: Running,
}

impl Cluster {
    /// `n0` can log in to `n1`. None means that the test is skipped.
    pub fn with_ssh() -> Option<Self> {
        Self::start("ssh", &["ip", "ssh", "dropbear"])
    }

    pub fn with_slurm() -> Option<Self> {
        Self::start("slurm", &["ip", "munged", "slurmctld", "slurmd", "srun"])
    }

    fn start(kind: &str, needs: &[&str]) -> Option<Self> {
        let mut unshare = unshare("--mount --net --pid --fork --mount-proc --kill-child")?;
        have(needs).then(|| {
            let keeper =
                unshare.arg(repository().join("job-tests/tools/two-hosts")).arg(kind).start();
            keeper.wait_for("ready\n");
            Self { keeper }
        })
    }

    /// A shell command on `host`, with Keel first on its path. More arguments are its `$1` and on.
    pub fn shell(&self, host: &str, line: &str) -> Command {
        let keeper = format!("/proc/{}/ns", self.keeper.pid());
        let path = env::var("PATH").unwrap_or_default();
        let mut command = Command::new("nsenter");
        command.args([format!("--mount={keeper}/mnt"), format!("--pid={keeper}/pid_for_children")]);
        command.args(["/run/on", host, "bash", "-c", line, "bash"]);
        command.env("PATH", format!("{}/bin:{path}:/usr/sbin", prefix().display()));
        command.env("SLURM_CONF", "/run/slurm.conf").env_remove("LD_LIBRARY_PATH");
        command
    }
}
