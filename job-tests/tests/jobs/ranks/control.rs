//! What a live job does with callers that are no part of it. Only its own sockets are called.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::time::Duration;

use job_tests::{Run, Running, scratch};

use crate::launcher::{fate, fate_program, launch};

fn waiting_job(flags: &str, gate: &Path) -> Running {
    let job = fate(flags, "gate").env("GATE", gate).start();
    job.wait_for("started");
    job
}

/// The TCP ports on which the job's processes listen.
fn ports(job: &Running) -> Vec<u16> {
    let folders =
        job.processes().into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
    let held: Vec<_> =
        folders.flatten().flatten().flat_map(|fd| fs::read_link(fd.path())).collect();
    let tables = ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/net/{it}")));
    let port = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let listens = fields[3] == "0A" && held.contains(&format!("socket:[{}]", fields[9]).into());
        u16::from_str_radix(fields[1].rsplit(':').next()?, 16).ok().filter(|_| listens)
    };
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(port).collect()
}

#[test]
fn a_job_on_one_host_opens_no_port() {
    assert_eq!(ports(&waiting_job("-n 3", &scratch().path().join("gate"))), [0; 0]);
}

#[test]
fn garbage_oversize_frames_and_idle_callers_neither_crash_nor_stall_a_job() {
    let folder = scratch();
    let gate = folder.path().join("gate");
    let job = waiting_job("-n 3 -hosts a,b,c", &gate);
    let ports = ports(&job);
    assert!(ports.len() > 3, "each rank has a control port, and some a port for messages");

    // From rank 2 to rank 0, with a proof that was not made from the secret.
    let greeting = [&[19, 0, 0, 0, 1, 2, 0][..], &[7; 16], &[32, 0, 0, 0], &[7; 32]].concat();
    let oversize = [0xff; 64];
    let mut idle = Vec::new();
    for port in ports {
        let call = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        for words in [&b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..], &oversize, &greeting] {
            let mut caller = call();
            caller.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            let heard = caller.write_all(words).and_then(|()| caller.read_to_end(&mut Vec::new()));
            let was_kept = heard.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
            assert!(!was_kept, "port {port} did not hang up on {words:?}");
        }
        idle.extend((0..100).map(|_| call()));
    }
    fs::write(gate, "").unwrap();
    job.finish().succeeds().stdout_has("finished\nfinished\n").stderr_lacks("keel:");
}

#[test]
fn the_secret_is_in_no_command_line_or_variable() {
    // A third rank reads rank 0's card, which ends with the secret and the word "auto".
    let read_card = r#"ask() { echo "cmd=$1" >&$PMI_FD; read -r answer <&$PMI_FD; }
        ask barrier_in; ask 'get key=keel-card-0'; echo "${answer##*=} is the card"; sleep 600"#;
    let mut job = launch("-hosts a,b,c -n 2");
    let job =
        job.arg(fate_program()).args(["gate", ":", "-n", "1", "bash", "-c", read_card]).start();
    job.wait_for(" is the card");
    let output = job.stdout();
    let before_fabric = output.split_once("046175746f is the card").unwrap().0;
    let digits = &before_fabric[before_fabric.len() - 64..];
    let bytes: Vec<_> =
        (0..32).map(|at| u8::from_str_radix(&digits[2 * at..][..2], 16).unwrap()).collect();
    for pid in job.processes() {
        for file in ["cmdline", "environ"] {
            let shown = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            let holds = |secret: &[u8]| shown.windows(secret.len()).any(|part| part == secret);
            assert!(!holds(digits.as_bytes()) && !holds(&bytes), "the {file} of {pid}");
        }
    }
}
