//! The agent's loop: directives come in, and news of the ranks goes out.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use fabric_trait::Rank;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use mpi_core::report::Report;
use mpi_runtime::open_mpi::Trap;
use mpi_runtime::process_tree::ProcessTree;
use mpi_runtime::side_channel::SideChannel;
use mpi_runtime::status::{ask_job, is_listening};
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGHUP, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2};

use super::grace::Grace;
use super::input::Input;
use super::oom::OomKills;
use super::output::Outputs;
use super::spawn::Spawner;
use super::{Call, Uplink, descendants, pmi};
use crate::launch::heartbeat::{Ends, Heartbeat};
use crate::launch::output::Readers;
use crate::launch::protocol::{BEATS, Directive, Event, Exit, News, Plan, Stream};
use crate::launch::recording::Gatherer;

pub const CALLS: Token = Token(usize::MAX);
const INPUT: Token = Token(usize::MAX - 1);
const TRAP: Token = Token(usize::MAX - 2);
/// A rank's tokens are three in a row: PMI, standard output and standard error.
const TOKENS: usize = 3;

/// How long a child of a rank that has exited may go on writing output.
const STRAGGLERS: Duration = Duration::from_secs(2);

pub struct EventLoop {
    plan: Plan,
    uplink: Uplink,
    poll: Poll,
    /// This host's ranks. An index into it is a rank's *place*.
    ranks: Vec<u32>,
    /// The place of each rank that has not been reaped, by process id.
    living: HashMap<i32, usize>,
    pmi: pmi::Server,
    outputs: Outputs,
    input: Input,
    channel: SideChannel,
    trap: Trap,
    grace: Option<Grace>,
    oom_kills: OomKills,
    /// None while the supervisor is suspended.
    heartbeat: Option<Heartbeat>,
    leave_by: Option<Instant>,
    abandoned: bool,
    gatherer: Option<Gatherer>,
}

impl EventLoop {
    pub fn new(plan: Plan, uplink: Uplink, poll: Poll) -> anyhow::Result<Self> {
        descendants::adopt_orphans()?;
        let trap = Trap::new()?;
        poll.registry().register(&mut SourceFd(&trap.as_raw_fd()), TRAP, Interest::READABLE)?;
        Ok(Self {
            channel: SideChannel::new()?,
            trap,
            grace: None,
            oom_kills: OomKills::new(),
            ranks: plan.ranks_on(uplink.host).collect(),
            living: HashMap::new(),
            pmi: pmi::Server::new(&plan),
            outputs: Outputs::new(uplink.clone()),
            input: Input::new(uplink.clone()),
            heartbeat: None,
            leave_by: None,
            abandoned: false,
            gatherer: None,
            plan,
            uplink,
            poll,
        })
    }

    /// Runs the ranks to their end. Returns how long it is worth trying to send the last events.
    pub fn serve(mut self, calls: &Receiver<Call>) -> anyhow::Result<Duration> {
        self.hear_supervisor();
        self.connection().inspect(|&ends| self.uplink.send(Event::CameBy(ends)));
        if let Err(report) = self.start_ranks() {
            self.uplink.send(Event::Failed(report));
        }
        let served = self.watch(calls);
        self.signal_ranks(SIGKILL);
        let survivors = descendants::end_all();
        self.gatherer.take().into_iter().for_each(|it| it.finish(self.abandoned));
        (0..self.ranks.len()).for_each(|place| self.outputs.drain(place));
        self.outputs.flush_all();
        if !survivors.is_empty() {
            let host = &self.plan.hosts[self.uplink.host as usize];
            eprintln!("keel: warning: processes {survivors:?} on {host} outlive SIGKILL");
        }
        served?;
        Ok(if self.abandoned { Duration::ZERO } else { self.plan.silence })
    }

    fn start_ranks(&mut self) -> Result<(), Report> {
        let uplink = self.uplink.clone();
        let send = move |lines| uplink.send(Event::Recorded(lines));
        self.gatherer = Gatherer::start(&mut self.plan, self.uplink.host, send)?;
        let spawner = Spawner::new(&self.plan, self.uplink.host, &self.ranks)?;
        for (place, &rank) in self.ranks.iter().enumerate() {
            let child = spawner.spawn(place, &self.channel, &self.trap)?;
            self.living.insert(child.pid, place);
            let register = |fd: &dyn AsRawFd, token, interest| {
                let registry = self.poll.registry();
                let registered = registry.register(&mut SourceFd(&fd.as_raw_fd()), token, interest);
                registered.map_err(|error| spawner.failure(place, &error))
            };
            register(&child.pmi, Token(place * TOKENS), Interest::READABLE)?;
            register(&child.stdout, Token(place * TOKENS + 1), Interest::READABLE)?;
            register(&child.stderr, Token(place * TOKENS + 2), Interest::READABLE)?;
            if let Some(stdin) = child.stdin {
                register(&stdin, INPUT, Interest::WRITABLE)?;
                self.input.connect(rank, stdin);
            }
            let reader = if let Readers::Rank(reader) = self.plan.readers { reader } else { 0 };
            let prompts =
                rank == reader && (self.plan.interactive || self.plan.host_of_rank.len() == 1);
            self.outputs.add(rank, child.stdout, child.stderr, prompts);
            self.pmi.add(child.pmi, child.program);
            self.tell(place, News::Started { pid: child.pid, cpus: child.cpus });
        }
        Ok(())
    }

    fn watch(&mut self, calls: &Receiver<Call>) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        let mut next_beat = Instant::now();
        loop {
            let now = Instant::now();
            if self.leave_by.is_some_and(|time| now >= time || self.outputs.are_closed()) {
                return Ok(());
            }
            if now >= next_beat {
                next_beat = now + self.plan.silence / BEATS;
                self.beat();
            }
            if self.grace.as_ref().is_some_and(|grace| now >= grace.until) {
                self.reap();
                self.grace = None;
            }
            let grace = self.grace.as_ref().map(|grace| grace.until);
            let times = [Some(next_beat), self.leave_by, grace, self.outputs.next_work(now)];
            let wait = times.into_iter().flatten().min().map(|time| time - now);
            match self.poll.poll(&mut events, wait) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                match (event.token(), event.token().0 / TOKENS, event.token().0 % TOKENS) {
                    (CALLS, ..) => {}
                    (INPUT, ..) => self.input.pump(),
                    (TRAP, ..) => self.refuse_open_mpi(),
                    (_, place, 0) => self.serve_pmi(place),
                    (_, place, 1) => self.outputs.mark_ready(place, Stream::Out),
                    (_, place, _) => self.outputs.mark_ready(place, Stream::Err),
                }
            }
            calls.try_iter().for_each(|call| self.answer(call));
            self.outputs.pump();
        }
    }

    fn refuse_open_mpi(&self) {
        let who = format!("a rank on {}", self.plan.hosts[self.uplink.host as usize]);
        self.uplink.send(Event::Failed(Trap::report(&who)));
    }

    fn beat(&mut self) {
        self.read_notes();
        self.oom_kills.on_beat();
        self.uplink.send(Event::Beat);
        let Some(heartbeat) = &mut self.heartbeat else { return };
        heartbeat.on_beat();
        if heartbeat.is_link_dead() {
            self.answer(Call::SupervisorGone);
        }
    }

    /// Only a link between hosts can die without closing.
    fn connection(&self) -> Option<Ends> {
        Ends::of_ssh().filter(|_| !self.plan.direct.contains(&self.uplink.host))
    }

    fn hear_supervisor(&mut self) {
        self.heartbeat = Some(Heartbeat::over(self.connection()));
    }

    fn answer(&mut self, call: Call) {
        match call {
            Call::Directive(directive) => self.obey(directive),
            Call::Signal(SIGCHLD) => self.reap(),
            Call::Signal(SIGHUP) | Call::SupervisorGone => {
                self.abandoned = true;
                self.leave_by = Some(Instant::now());
            }
            Call::Signal(signal) => self.pass_on(signal),
        }
    }

    fn obey(&mut self, directive: Directive) {
        self.hear_supervisor();
        match directive {
            Directive::Release(pairs) => self.pmi.release(pairs),
            Directive::Input(bytes) => self.input.give(bytes),
            Directive::Printed { host, bytes } if host == self.uplink.host => {
                self.outputs.printed(bytes)
            }
            Directive::Signal(signal) => {
                self.pass_on(signal);
                // A stopped rank would not act on it.
                self.signal_ranks(SIGCONT);
            }
            Directive::Suspend => {
                self.heartbeat = None;
                self.signal_ranks(SIGSTOP);
            }
            Directive::Status { host } if host == self.uplink.host => self.ask_for_status(),
            Directive::Answer { host, call, answer } if host == self.uplink.host => {
                self.pmi.answer_call(call, &answer)
            }
            Directive::Recorded { host } if host == self.uplink.host => {
                self.gatherer.iter().for_each(Gatherer::acknowledge)
            }
            Directive::LookFor { rank } => self.look_for(rank),
            Directive::Finish => self.leave_by = Some(Instant::now() + STRAGGLERS),
            Directive::Kill => self.leave_by = Some(Instant::now()),
            Directive::Start(_)
            | Directive::Beat
            | Directive::Answer { .. }
            | Directive::Printed { .. }
            | Directive::Recorded { .. }
            | Directive::Status { .. } => {}
        }
    }

    fn look_for(&mut self, rank: u32) {
        if let Some(place) = self.ranks.iter().position(|&it| it == rank)
            && is_listening(&self.plan.job, Rank(rank)).is_ok_and(|listens| !listens)
        {
            // It may have finalized just now.
            self.serve_pmi(place);
            self.tell(place, News::Deaf);
        }
    }

    fn ask_for_status(&self) {
        let (uplink, job) = (self.uplink.clone(), self.plan.job.clone());
        // With no answer, the supervisor says what it knows itself.
        thread::spawn(move || uplink.send(Event::Status(ask_job(&job).unwrap_or_default())));
    }

    fn read_notes(&mut self) {
        for (rank, note) in self.channel.take() {
            if let Some(place) = self.ranks.iter().position(|&it| it == rank) {
                self.outputs.drain(place);
                self.tell(place, News::Noted(note));
            }
        }
    }

    fn serve_pmi(&mut self, place: usize) {
        self.read_notes();
        for news in self.pmi.serve(place) {
            // What a rank printed before it failed belongs before the report.
            if matches!(news, News::Reported(_) | News::Aborted { .. }) {
                self.outputs.drain(place);
            }
            self.tell(place, news);
        }
    }

    fn reap(&mut self) {
        for (pid, news) in descendants::changes() {
            let Some(&place) = self.living.get(&pid) else { continue };
            match news {
                News::Ended(exit) => {
                    self.living.remove(&pid);
                    // A scheduler signals every process, and may come to a wrapper first.
                    if exit == Exit::Signal(SIGTERM) && self.grace.is_none() {
                        self.grace =
                            Some(Grace::begin(SIGTERM, self.living.keys().copied().chain([pid])));
                    }
                    match &mut self.grace {
                        Some(grace) => grace.hold(place, exit),
                        None => self.tell_of_end(place, exit),
                    }
                }
                // The agent stopped it itself.
                _ if self.heartbeat.is_none() => {}
                _ => self.tell(place, news),
            }
        }
        let ended = self.grace.as_mut().map(|grace| grace.release(&self.living));
        ended.into_iter().flatten().for_each(|(place, exit)| self.tell_of_end(place, exit));
    }

    fn tell_of_end(&mut self, place: usize, exit: Exit) {
        self.serve_pmi(place);
        self.outputs.drain(place);
        // A script passes the signal on as its status.
        if exit.status() == Exit::Signal(SIGKILL).status() && self.oom_kills.are_recent() {
            self.tell(place, News::OomKill);
        }
        self.tell(place, News::Ended(exit));
    }

    /// Gives the ranks a signal of the user's.
    fn pass_on(&mut self, signal: i32) {
        match signal {
            SIGCONT => self.signal_ranks(signal),
            SIGUSR1 | SIGUSR2 => {
                let tree = ProcessTree::read();
                for &leader in self.living.keys() {
                    descendants::signal_past_wrappers(&tree, leader, leader, signal);
                }
            }
            _ => {
                self.signal_ranks(signal);
                let leaders = self.living.keys().copied();
                self.grace.get_or_insert_with(|| Grace::begin(signal, leaders)).renew();
                self.reap();
            }
        }
    }

    fn signal_ranks(&self, signal: i32) {
        self.living.keys().for_each(|&leader| descendants::signal_group(leader, signal));
    }

    fn tell(&self, place: usize, news: News) {
        self.uplink.send(Event::Rank(self.ranks[place], news));
    }
}
