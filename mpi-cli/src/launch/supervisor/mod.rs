//! The supervisor: one loop over everything that happens to a job.
//!
//! This file has the loop and the hosts. `ranks.rs` has what follows from news of a rank, and
//! `waiting.rs` what is only slow, and `ending.rs` the timers, the signals and the ways to end.

mod connection;
mod console;
mod ending;
mod notes;
mod printer;
mod rank_table;
mod ranks;
mod reports;
mod waiting;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use mpi_core::report::{Inert, Report, count};
use mpi_runtime::{AwakeClock, StallTimer};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::Ending;
use super::framing::{self, Heard};
use super::heartbeat::Heartbeat;
use super::output::{Readers, Routing};
use super::protocol::{Directive, Event, OUTPUT_WINDOW, Plan, VERSION};
use super::universe::{Answer, Universe};
use connection::Connection;
pub use connection::Route;
use console::Print;
use ending::{Failure, Phase, Timer};
use printer::Printer;
use rank_table::RankTable;

pub struct Options {
    /// For each host.
    pub routes: Vec<Route>,
    /// The program and its first arguments.
    pub ssh: Vec<OsString>,
    pub inherit_environment: bool,
    pub routing: Routing,
    pub verbose: bool,
    pub timeout: Option<Duration>,
    pub startup_deadline: Option<Duration>,
    pub stall_warning: Duration,
    pub universe: Arc<Universe>,
    /// For a job that was spawned, the line of a report that says so.
    pub origin: Option<String>,
    pub recording: Option<Arc<super::recording::Writer>>,
}

enum Input {
    /// On the connection with this index.
    Heard(usize, Heard<Event>),
    Closed(usize),
    Signal(i32),
    Typed(Vec<u8>),
    Printed {
        rank: u32,
        bytes: usize,
        result: io::Result<()>,
    },
    Flushed,
    /// From `keel status`, with where to send the answer.
    Inquiry(Sender<Vec<String>>),
    /// For an agent.
    Answer {
        host: u32,
        call: u32,
        answer: Answer,
    },
    OtherJobFailed,
}

#[derive(Clone, Default)]
struct Host {
    connection: usize,
    greeted: bool,
    heartbeat: Heartbeat,
    /// For the present silence.
    stall: Option<StallTimer>,
    /// Printed, which the agent has not been told.
    printed: usize,
}

struct Supervisor {
    plan: Plan,
    options: Options,
    started: Instant,
    phase: Phase,
    clock: AwakeClock,
    /// When each runs out, on that clock.
    timers: BTreeMap<Timer, Duration>,
    waits: BTreeMap<Timer, waiting::Wait>,
    connections: Vec<Connection>,
    hosts: Vec<Host>,
    rank_table: RankTable,
    printer: Sender<Print>,
    /// Standard input is the first job's.
    reader: Option<Sender<()>>,
    /// How much has been read, and whether the next piece has been asked for.
    typed: (usize, bool),
    inputs: Sender<Input>,
    failure: Option<Failure>,
    notices: Vec<Report>,
    marks: Vec<mpi_sim::rerun::Mark>,
    said: HashSet<String>,
    notes: notes::Notes,
    all_on_keel: bool,
    owed_flushes: u32,
    inquirers: Vec<Sender<Vec<String>>>,
}

pub fn run(plan: Plan, options: Options) -> anyhow::Result<Ending> {
    let printer = Printer::new(&plan, options.routing.clone(), options.universe.next_number());
    let printer = printer.context("cannot write the ranks' output")?;
    let (sender, inputs) = mpsc::channel();
    let mut signals = Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2])?;
    let (handle, on_signal) = (signals.handle(), sender.clone());
    thread::spawn(move || {
        signals.forever().try_for_each(|it| on_signal.send(Input::Signal(it)).ok())
    });

    if plan.direct.is_empty() {
        let sender = sender.clone();
        mpi_runtime::status::serve(&plan.job, plan.host_of_rank.len() as u32, move || {
            let (inquirer, answer) = mpsc::channel();
            let sent = sender.send(Input::Inquiry(inquirer));
            sent.ok().and_then(|()| answer.recv().ok()).unwrap_or_default()
        })?;
    }

    // Each host takes three.
    super::allow_descriptors(3 * plan.hosts.len() as u64)?;
    let connections = connection::open_all(&plan, &options, &sender)?;
    let mut hosts = vec![Host::default(); plan.hosts.len()];
    for (index, connection) in connections.iter().enumerate() {
        connection.hosts.iter().for_each(|&host| hosts[host as usize].connection = index);
    }
    let supervisor = Supervisor {
        started: Instant::now(),
        phase: Phase::Running,
        clock: AwakeClock::start(),
        timers: BTreeMap::new(),
        waits: BTreeMap::new(),
        rank_table: RankTable::new(plan.host_of_rank.len()),
        printer: console::start_printer(printer, sender.clone()),
        reader: (plan.readers != Readers::None)
            .then(|| console::start_reader(sender.clone()))
            .transpose()?,
        typed: (0, false),
        inputs: sender.clone(),
        failure: None,
        notices: Vec::new(),
        marks: Vec::new(),
        said: HashSet::new(),
        notes: notes::Notes::default(),
        all_on_keel: true,
        owed_flushes: 0,
        inquirers: Vec::new(),
        plan,
        options,
        connections,
        hosts,
    };
    let (job, universe) = (supervisor.plan.job.clone(), supervisor.options.universe.clone());
    universe.enter(&job, move || drop(sender.send(Input::OtherJobFailed)));
    let ending = supervisor.supervise(&inputs);
    universe.leave(&job);
    handle.close();
    Ok(ending)
}

impl Supervisor {
    fn supervise(mut self, inputs: &Receiver<Input>) -> Ending {
        let ranks = count(self.rank_table.living as u64, "rank");
        let hosts = count(self.hosts.len() as u64, "host");
        self.trace(|plan| format!("phase launch: job {}, {ranks} on {hosts}", plan.job));
        self.broadcast(&Directive::Start(Box::new(self.plan.clone())));
        self.read_input();
        self.start_timers();
        while self.phase != Phase::Over {
            let next = self.timers.iter().map(|(&timer, &time)| (time, timer)).min();
            let due = next.map_or(Duration::MAX, |(time, _)| time);
            let wait = due.saturating_sub(self.clock.read()).min(AwakeClock::TICK);
            // Timers come first, or a flood of output would put them off for ever.
            if let Some((_, timer)) = next.filter(|_| wait.is_zero()) {
                self.timers.remove(&timer);
                self.on_timer(timer);
            } else if let Ok(input) = inputs.recv_timeout(wait) {
                self.on_input(input);
            }
            self.advance();
        }
        let (report, status) = match self.failure {
            Some(Failure { report, status }) => (report, status.unwrap_or(1)),
            None => (reports::finished(&self.plan), 0),
        };
        Ending { report, status, notices: self.notices, marks: self.marks }
    }

    fn on_input(&mut self, input: Input) {
        match input {
            Input::Heard(index, Heard::Message(host, event)) => {
                match self.hosts.get(host as usize).filter(|host| host.connection == index) {
                    Some(_) => self.on_event(host, event),
                    None => self.on_closed(index, Duration::ZERO),
                }
            }
            Input::Heard(index, Heard::Noise(line)) => self.on_noise(index, line),
            Input::Heard(index, Heard::Damaged) => self.on_closed(index, Duration::ZERO),
            Input::Closed(index) => self.on_closed(index, Duration::from_secs(2)),
            Input::Signal(signal) => self.on_signal(signal),
            Input::Typed(bytes) => self.on_typed(bytes),
            Input::Printed { rank, bytes, result } => {
                self.on_printed(self.plan.host_of_rank[rank as usize], bytes);
                result.unwrap_or_else(|error| self.on_print_error(&error));
            }
            Input::Inquiry(inquirer) => {
                self.inquirers.push(inquirer);
                self.ask_for_status();
            }
            Input::Answer { host, call, answer } => {
                self.direct(host, &Directive::Answer { host, call, answer })
            }
            Input::OtherJobFailed => self.fail(reports::other_job_failed(), 1),
            // A late failure has more to print.
            Input::Flushed if self.owed_flushes > 1 => self.owed_flushes -= 1,
            Input::Flushed => self.phase = Phase::Over,
        }
    }

    fn on_event(&mut self, host: u32, event: Event) {
        self.hosts[host as usize].heartbeat.on_word();
        self.hosts[host as usize].stall = None;
        match event {
            Event::Hello { version } => {
                self.hosts[host as usize].greeted = true;
                self.trace(|plan| format!("phase launch: {} answers", plan.hosts[host as usize]));
                if version != VERSION {
                    self.fail(reports::other_version(&self.plan, host, &version), 1);
                }
            }
            Event::Failed(report) => self.fail(report, 1),
            Event::Rank(rank, news) => self.on_news(rank, news),
            Event::Output(output) => self.print(Print::Output(output)),
            Event::InputTaken(bytes) if self.typed == (bytes, false) => self.read_input(),
            Event::InputTaken(_) => {}
            Event::Status(lines) => self.on_status(lines),
            Event::Beat => {}
            Event::Recorded(lines) => {
                let unwritten =
                    self.options.recording.as_ref().and_then(|it| it.append(&lines).err());
                unwritten.inspect(|warning| self.print(Print::Words(warning.to_string())));
                self.direct(host, &Directive::Recorded { host });
            }
            Event::CameBy(ends) => {
                self.hosts[host as usize].heartbeat = Heartbeat::over(Some(ends.reversed()));
            }
        }
    }

    /// Before the agents answer, noise is a login's banner, or the reason why they never will.
    fn on_noise(&mut self, index: usize, line: String) {
        if self.is_greeted(index) || self.options.verbose {
            self.print(Print::Words(Inert(&line).to_string()));
        }
        self.connections[index].note(line);
    }

    fn on_closed(&mut self, index: usize, timeout: Duration) {
        let was_open = self.connections[index].is_open();
        let status = self.connections[index].close(timeout);
        let is_clean =
            self.phase == Phase::Closing && status.is_some_and(|status| status.success());
        if was_open && !is_clean {
            let connection = &self.connections[index];
            self.fail(reports::lost(&self.plan, connection, status, self.is_greeted(index)), 1);
        }
    }

    fn on_printed(&mut self, host: u32, bytes: usize) {
        let printed = &mut self.hosts[host as usize].printed;
        *printed += bytes;
        if *printed >= OUTPUT_WINDOW / 4 {
            let bytes = std::mem::take(printed);
            self.direct(host, &Directive::Printed { host, bytes });
        }
    }

    fn is_greeted(&self, connection: usize) -> bool {
        self.connections[connection].hosts.iter().all(|&host| self.hosts[host as usize].greeted)
    }

    fn direct(&self, host: u32, directive: &Directive) {
        self.connections[self.hosts[host as usize].connection].send(&framing::encode(0, directive));
    }

    fn broadcast(&self, directive: &Directive) {
        let lines = framing::encode(0, directive);
        self.connections.iter().for_each(|connection| connection.send(&lines));
    }

    fn read_input(&mut self) {
        if let Some(reader) = &self.reader {
            reader.send(()).expect("the reader lives as long as its queue");
            self.typed.1 = true;
        }
    }

    fn on_typed(&mut self, bytes: Vec<u8>) {
        // After the end, nothing more is asked for.
        self.typed = (self.typed.0 + bytes.len(), bytes.is_empty());
        let input = Directive::Input(bytes);
        match self.plan.readers {
            Readers::Rank(rank) => self.direct(self.plan.host_of_rank[rank as usize], &input),
            _ => self.broadcast(&input),
        }
    }

    fn print(&self, print: Print) {
        self.printer.send(print).expect("the printer lives as long as its queue");
    }

    /// A line for `-verbose`.
    fn trace(&self, line: impl FnOnce(&Plan) -> String) {
        if self.options.verbose {
            let seconds = self.started.elapsed().as_secs_f64();
            self.print(Print::Words(format!("keel: [{seconds:.3} s] {}", line(&self.plan))));
        }
    }
}
