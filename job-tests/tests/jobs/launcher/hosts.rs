//! Jobs on several test hosts, and hosts that cannot be used.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use job_tests::{Run, fake_ssh, mpiexec, scratch};

use super::{fate, launch, script};

fn hosts_of_ranks(flags: &str, folder: &Path) -> String {
    let outcome = script(flags, "echo $PMI_RANK $FAKE_HOST").current_dir(folder).run().succeeds();
    outcome.sorted_lines().iter().map(|line| &line[2..]).collect()
}

/// An ssh that runs `first` and then behaves as the usual stand-in.
fn ssh_that(first: &str, folder: &Path) -> PathBuf {
    let ssh = folder.join("ssh");
    let text = format!("#!/bin/sh\n{first}\nexec '{}' \"$@\"\n", fake_ssh().display());
    fs::write(folder.join("text"), text).unwrap();
    fs::set_permissions(folder.join("text"), fs::Permissions::from_mode(0o755)).unwrap();
    // Copied by another process: a file that this one wrote may still be open in a forked child.
    std::process::Command::new("cp").arg(folder.join("text")).arg(&ssh).run().succeeds();
    ssh
}

#[test]
fn ranks_are_placed_as_hydra_places_them() {
    let folder = scratch();
    fs::write(folder.path().join("hydra"), "\u{feff}# two racks\r\na:2\r\n\r\nb\r\nb\r\n").unwrap();
    fs::write(folder.path().join("ompi"), "a slots=2 max_slots=4\nb slots=2").unwrap();
    for (flags, hosts) in [
        ("-n 5 -hosts a,b", "ababa"),
        ("-n 5 -ppn 2 -hosts a,b", "aabba"),
        ("-ppn 2 -hosts a,b", "aabb"),
        ("--host a:3,b", "aaab"),
        ("-f hydra", "aabb"),
        ("-n 3 -ppn 1 -f hydra", "aba"),
        ("--hostfile ompi -np 3", "aab"),
        ("--hostfile ompi --host b", "bb"),
        ("--hostfile ompi --map-by ppr:3:node", "aaabbb"),
        ("--hostfile ompi --map-by node", "abab"),
    ] {
        assert_eq!(hosts_of_ranks(flags, folder.path()), hosts, "{flags}");
    }
}

#[test]
fn a_variable_can_name_the_host_file() {
    let folder = scratch();
    fs::write(folder.path().join("nodes"), "a\na\nb\n").unwrap();
    for variable in ["HYDRA_HOST_FILE", "PBS_NODEFILE", "LSB_DJOB_HOSTFILE"] {
        let mut job = script("", "echo $FAKE_HOST");
        job.env(variable, folder.path().join("nodes"));
        assert_eq!(job.run().succeeds().sorted_lines(), ["a", "a", "b"]);
    }
}

#[test]
fn sixty_four_hosts_take_one_ssh_each() {
    let folder = scratch();
    let log = folder.path().join("log");
    let hosts: Vec<_> = (10..74).map(|number| format!("h{number}")).collect();
    let mut job = fate(&format!("-n 80 -hosts {}", hosts.join(",")), "none");
    let outcome = job.env("FAKE_SSH_LOG", &log).env("KEEL_OVERSUBSCRIBED", "1").run().succeeds();
    assert_eq!(outcome.stdout.matches("sum 3160,").count(), 80, "{outcome}");
    let log = fs::read_to_string(log).unwrap();
    let mut reached: Vec<_> = log.lines().collect();
    reached.sort_unstable();
    assert_eq!(reached, hosts);
}

#[test]
fn a_host_name_is_never_handed_to_ssh_as_an_option() {
    let folder = scratch();
    let (file, log) = (folder.path().join("hosts"), folder.path().join("log"));
    fs::write(&file, "a\n-v\n").unwrap();
    let outcome = launch("-f").arg(&file).arg("true").env("FAKE_SSH_LOG", &log).run().fails();
    outcome.stderr_has("line 2: \"-v\" is not a host name");
    launch("-hosts a,-v true")
        .env("FAKE_SSH_LOG", &log)
        .run()
        .fails()
        .stderr_has("not a host name");
    assert!(!log.exists());
}

#[test]
fn a_host_that_cannot_be_entered_is_named_with_the_cause() {
    launch("-hosts a,unknown7 sleep 600")
        .run()
        .fails()
        .stderr_has("keel: misconfigured: the host unknown7 is unknown");
    launch("-hosts a,password3 sleep 600").run().fails().stderr_has("password3 wants a password");
    mpiexec()
        .args("-launcher-exec /no/ssh -hosts a true".split(' '))
        .run()
        .fails()
        .stderr_has("cannot run /no/ssh");
}

#[test]
fn a_host_that_never_answers_is_named_at_the_deadline() {
    let outcome = launch("-hosts silent1:2 true").env("KEEL_STARTUP_DEADLINE", "1s").run().fails();
    outcome.stderr_has(
        "keel: unreachable: start-up phase `launch` still lacks ranks 0 and 1 on silent1",
    );
}

#[test]
fn a_program_that_one_host_lacks_is_named_with_that_host() {
    let mut job = launch("-host a sleep 600 : -host b -env PATH /nowhere sleep 600");
    job.run()
        .fails()
        .stderr_has("the program sleep was not found on b")
        .stderr_has("rank 1 cannot start");
}

#[test]
fn a_host_without_this_keel_is_named() {
    for (first, message) in [
        ("echo 'sh: keel: not found' >&2; exit 127", "is not installed on a"),
        // The greeting of version 9.9.9.
        ("echo keel:0:.AAU5LjkuOQ==; exit 0", "a has Keel 9.9.9"),
    ] {
        let folder = scratch();
        launch("-launcher-exec")
            .arg(ssh_that(first, folder.path()))
            .args(["-hosts", "a", "true"])
            .run()
            .fails()
            .stderr_has(message);
    }
}

#[test]
fn what_a_login_prints_is_not_part_of_the_job() {
    let folder = scratch();
    let ssh = ssh_that("printf 'Welcome!\\nno newline'", folder.path());
    let outcome =
        launch("-launcher-exec").arg(ssh).args(["-hosts", "a", "echo", "hi"]).run().succeeds();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("hi\n", ""));
}
