//! A first look: a real job, and then a hang that is found and replayed.

use anyhow::ensure;
use xshell::{Cmd, Shell, cmd};

use crate::install::{self, Build};
use crate::packages::{self, BUILD, VERBS};

pub fn run(shell: &Shell, mut build: Build) -> anyhow::Result<()> {
    packages::require(shell, &[BUILD], if build.without_verbs { &[] } else { &[VERBS] })?;
    if !build.without_verbs
        && packages::missing(shell, VERBS).is_some_and(|names| !names.is_empty())
    {
        eprintln!("Going on without InfiniBand and RoCE, which the demo does not use.");
        build.without_verbs = true;
    }
    let prefix = crate::target().join("keel");
    install::run(shell, &build, &prefix)?;

    let (bin, examples) = (prefix.join("bin"), crate::repository().join("examples"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    shell.set_var(
        "PATH",
        std::env::join_paths([bin.clone()].into_iter().chain(std::env::split_paths(&path)))?,
    );
    shell.change_dir(shell.create_dir(crate::target().join("demo"))?);

    eprintln!("\n1. A job: four ranks exchange messages of many sizes and check every byte.");
    cmd!(shell, "mpicc -O2 {examples}/checked_traffic.c -o checked_traffic").run()?;
    cmd!(shell, "mpiexec -n 4 ./checked_traffic 18").run()?;

    eprintln!(
        "\n2. A program that hangs only if two messages race. The simulator looks for that order."
    );
    cmd!(shell, "mpicc -g {examples}/wildcard_race.c -o wildcard_race").run()?;
    expect_deadlock(
        shell,
        cmd!(shell, "keel sim -n 3 --save hang.json --report report.json ./wildcard_race"),
    )?;

    eprintln!("\n3. The saved schedule hangs in the same way every time.");
    expect_deadlock(shell, cmd!(shell, "keel replay hang.json --report report.json"))?;

    eprintln!("\nThe hang was found and replayed. To use this Keel on your own programs:");
    eprintln!("  export PATH=\"{}:$PATH\"", bin.display());
    Ok(())
}

fn expect_deadlock(shell: &Shell, command: Cmd) -> anyhow::Result<()> {
    shell.remove_path("report.json")?;
    command.ignore_status().run()?;
    let report = shell.read_file("report.json")?;
    ensure!(report.contains("\"deadlock\""), "the verdict should have been `deadlock`:\n{report}");
    Ok(())
}
