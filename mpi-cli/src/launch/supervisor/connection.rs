//! A child process that leads to agents: an agent itself, an ssh to one, or an srun to many.

use std::collections::VecDeque;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{env, thread};

use anyhow::Context;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use super::{Input, Options};
use crate::launch::framing;
use crate::launch::protocol::Plan;
use crate::launch::{own_binary, slurm};

/// How many lines of what ssh or srun says are kept for a report.
const KEPT_LINES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Direct,
    Ssh,
    Slurm,
}

pub struct Connection {
    pub route: Route,
    pub hosts: Vec<u32>,
    pub program: String,
    pub last_words: VecDeque<String>,
    child: Child,
    /// None once closed.
    orders: Option<Sender<String>>,
}

/// Starts every agent. If one cannot be started, the others are ended, with no rank run yet.
pub fn open_all(
    plan: &Plan,
    options: &Options,
    inputs: &Sender<Input>,
) -> anyhow::Result<Vec<Connection>> {
    let keel = own_binary()?;
    let (mut connections, mut by_slurm) = (Vec::new(), Vec::new());
    let mut open = |route, hosts, command| {
        Connection::open(connections.len(), route, hosts, command, inputs)
            .map(|it| connections.push(it))
    };
    for (host, (name, &route)) in (0..).zip(plan.hosts.iter().zip(&options.routes)) {
        match route {
            Route::Direct => open(route, vec![host], direct(&keel, host, options))?,
            Route::Ssh => open(route, vec![host], ssh(&keel, host, name, options))?,
            Route::Slurm => by_slurm.push((host, name.as_str())),
        }
    }
    if !by_slurm.is_empty() {
        let (hosts, names): (Vec<u32>, Vec<_>) = by_slurm.into_iter().unzip();
        let mut srun = slurm::srun(&names, &keel);
        srun.args(hosts.iter().map(u32::to_string));
        open(Route::Slurm, hosts, srun)?;
    }
    Ok(connections)
}

fn direct(keel: &Path, host: u32, options: &Options) -> Command {
    let mut agent = Command::new(keel);
    agent.args(["agent", &host.to_string()]);
    if !options.inherit_environment {
        let of_a_login = ["HOME", "LOGNAME", "PATH", "USER"];
        agent
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| of_a_login.iter().any(|it| name == it)));
    }
    agent
}

/// Only Keel's own path passes through the remote shell. The user's words go in the plan.
fn ssh(keel: &Path, host: u32, name: &str, options: &Options) -> Command {
    let program = Path::new(&options.ssh[0]);
    let mut ssh = Command::new(program);
    ssh.args(&options.ssh[1..]);
    if program.file_name().is_some_and(|name| name.to_string_lossy().contains("ssh")) {
        ssh.args(["-x", "-T", "-o", "BatchMode=yes", "--"]);
    }
    ssh.arg(name).arg(format!("exec {} agent {host}", shell_words::quote(&keel.to_string_lossy())));
    ssh
}

impl Connection {
    fn open(
        index: usize,
        route: Route,
        hosts: Vec<u32>,
        mut command: Command,
        inputs: &Sender<Input>,
    ) -> anyhow::Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Either way Ctrl-C reaches the supervisor alone. With no terminal, nothing can prompt.
        if route == Route::Direct {
            command.process_group(0);
        } else {
            // SAFETY: between fork and exec the closure only makes system calls.
            unsafe {
                command.pre_exec(|| Ok(nix::unistd::setsid().and(set_pdeathsig(Signal::SIGKILL))?));
            }
        }
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let (orders, _) = framing::writer(child.stdin.take().expect("piped"));
        let (stdout, stderr) =
            (child.stdout.take().expect("piped"), child.stderr.take().expect("piped"));

        let inputs = inputs.clone();
        // A failed send means that the job is over.
        let pass = move |input| drop(inputs.send(input));
        let (pass_noise, (still_talking, said_all)) = (pass.clone(), mpsc::channel::<()>());
        thread::spawn(move || {
            let noise = |line: &str| Input::Heard(index, framing::Heard::Noise(line.into()));
            framing::read_lines(stderr, |line| pass_noise(noise(line)));
            drop(still_talking);
        });
        thread::spawn(move || {
            framing::read(stdout, |heard| pass(Input::Heard(index, heard)));
            // An ssh that stays as a control master keeps standard error open.
            let _ = said_all.recv_timeout(Duration::from_millis(500));
            pass(Input::Closed(index));
        });
        Ok(Self { route, hosts, program, last_words: VecDeque::new(), child, orders: Some(orders) })
    }

    pub fn is_open(&self) -> bool {
        self.orders.is_some()
    }

    pub fn send(&self, lines: &str) {
        // If the connection has broken, its reader says so.
        let _ = self.orders.as_ref().map(|orders| orders.send(lines.into()));
    }

    pub fn note(&mut self, line: String) {
        if self.last_words.len() == KEPT_LINES {
            self.last_words.pop_front();
        }
        self.last_words.push_back(line);
    }

    /// Gives the child `timeout` to exit, then kills it. Returns its status if it was its own.
    pub fn close(&mut self, timeout: Duration) -> Option<ExitStatus> {
        self.orders = None;
        let mut pause = Duration::from_micros(50);
        while pause < timeout / 2 && matches!(self.child.try_wait(), Ok(None)) {
            thread::sleep(pause);
            pause *= 2;
        }
        let status = self.child.try_wait().ok().flatten();
        // An agent at the far end sees its input close, and cleans up.
        let _ = self.child.kill().and_then(|()| self.child.wait());
        status
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close(Duration::ZERO);
    }
}
