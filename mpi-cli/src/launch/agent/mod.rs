//! `keel agent`: starts one host's ranks, serves them, and leaves none of their processes behind.
//!
//! It is a process of its own even on the launcher's host, so that it outlives a killed launcher.

mod binding;
mod descendants;
mod event_loop;
mod grace;
mod input;
mod oom;
mod output;
mod pmi;
mod spawn;

use std::env;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use mio::{Poll, Waker};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::framing::{self, Heard};
use super::protocol::{Directive, Event, VERSION};
use event_loop::EventLoop;

#[derive(clap::Args)]
pub struct Args {
    /// This host's place in the plan; with `--slurm-nodes`, that of each node.
    #[arg(required = true)]
    hosts: Vec<u32>,
    #[arg(long, value_delimiter = ',')]
    slurm_nodes: Vec<String>,
}

/// What wakes the agent, other than its ranks.
enum Call {
    Directive(Directive),
    Signal(i32),
    SupervisorGone,
}

/// The way to the supervisor.
#[derive(Clone)]
struct Uplink {
    host: u32,
    lines: Sender<String>,
}

impl Uplink {
    fn send(&self, event: Event) {
        // If the supervisor has gone, the end of its orders says so.
        let _ = self.lines.send(framing::encode(self.host, &event));
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let host = own_place(&args)?;
    let (lines, writer) = framing::writer(io::stdout());
    // Ends whatever line a login script left open.
    lines.send("\n".into())?;
    let uplink = Uplink { host, lines };
    uplink.send(Event::Hello { version: VERSION.into() });

    let poll = Poll::new()?;
    let waker = Arc::new(Waker::new(poll.registry(), event_loop::CALLS)?);
    let (sender, calls) = mpsc::channel();
    let call = move |call| {
        // Both fail only while the agent exits.
        let _ = (sender.send(call), waker.wake());
    };
    // Slurm sends a job's signals to every task, and the agent is the task.
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let on_signal = call.clone();
    thread::spawn(move || signals.forever().for_each(|signal| on_signal(Call::Signal(signal))));
    thread::spawn(move || {
        framing::read(io::stdin(), |heard| match heard {
            Heard::Message(_, directive) => call(Call::Directive(directive)),
            Heard::Noise(_) | Heard::Damaged => call(Call::SupervisorGone),
        });
        call(Call::SupervisorGone);
    });

    let Ok(Call::Directive(Directive::Start(plan))) = calls.recv() else {
        bail!("no plan arrived")
    };
    let timeout = EventLoop::new(*plan, uplink, poll)?.serve(&calls)?;
    // The writer ends once it has written everything, which behind a dead link is never.
    let start = Instant::now();
    while !writer.is_finished() && start.elapsed() < timeout {
        thread::sleep(Duration::from_micros(100).max(start.elapsed() / 8));
    }
    Ok(ExitCode::SUCCESS)
}

fn own_place(args: &Args) -> anyhow::Result<u32> {
    if args.slurm_nodes.is_empty() {
        return Ok(args.hosts[0]);
    }
    let node = env::var("SLURMD_NODENAME").context("SLURMD_NODENAME")?;
    let place = args.slurm_nodes.iter().zip(&args.hosts).find(|(name, _)| **name == node);
    Ok(*place.with_context(|| format!("Slurm calls this host {node}, and the job does not"))?.1)
}
