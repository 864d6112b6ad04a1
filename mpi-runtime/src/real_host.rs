//! The [`Host`] of a real process: the system's clock, scheduler and sockets.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fabric_trait::{Fabric, Rank};
use mpi_core::report::Report;
use mpi_core::{ControlMessage, Incident, Instant, Name, Outward};
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::other_jobs::OtherJobs;
use crate::progress_thread::ControlQueues;
use crate::startup::address::EndpointAddress;
use crate::uplink::{Uplink, print};
use crate::{Backend, Engine, Host, Inbound, Pace, Service, Settings, Ticket, Turn};

const SPIN: Duration = Duration::from_micros(50);
/// About what a fruitless poll takes, without and with a system call.
const POLL_TIME: Duration = Duration::from_nanos(25);
const TCP_POLL_TIME: Duration = Duration::from_nanos(250);
/// How often a rank that spins looks at the clock and the control channel.
const SERVICE_EVERY: Duration = Duration::from_micros(25);
/// Waking takes tens of microseconds, which is nothing beside a wait this long.
const YIELD_FOR: Duration = Duration::from_millis(5);
const YIELD_FOR_WHEN_OVERSUBSCRIBED: Duration = Duration::from_millis(1);
/// A yield to a process that computes lasts its whole time slice, whereas a sleeper that is woken
/// gets the core back at once. So after slow yields, waits sleep for many times as long.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// One alone may be an interrupt, or the hypervisor: it must follow another within this many.
const YIELDS_REMEMBERED: u32 = 8;
const RESPITE_PER_SLOW_YIELD: u32 = 8;
const LONGEST_RESPITE: Duration = Duration::from_millis(40);
/// What a wake-up that was missed can cost.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
const LONGEST_SLEEP_WITHOUT_A_BELL: Duration = Duration::from_millis(1);

pub(crate) struct RealHost {
    uplink: Arc<Uplink>,
    queues: Arc<ControlQueues>,
    other_jobs: OtherJobs,
    connect_timeout: Option<Duration>,
    wake_fds: Vec<RawFd>,
    pace: Pace,
    born: std::time::Instant,
    yield_again_at: AtomicU64,
    /// How many more yields the last slow one is remembered for.
    suspicion: AtomicU32,
    verbose: bool,
}

impl RealHost {
    /// `fabrics` must live as long as the host is used.
    pub fn new(
        uplink: Arc<Uplink>,
        queues: Arc<ControlQueues>,
        other_jobs: OtherJobs,
        fabrics: &[Backend],
        settings: &Settings,
        oversubscribed: bool,
    ) -> Self {
        let only_tcp =
            !fabrics.iter().any(|it| it.profile().kind == fabric_trait::FabricKind::Verbs)
                && fabrics.iter().any(|it| !it.profile().lossless);
        let poll_time = if only_tcp { TCP_POLL_TIME } else { POLL_TIME };
        let polls = |time: Duration| time.div_duration_f64(poll_time).ceil() as u32;
        let usual_spin = if oversubscribed { Duration::ZERO } else { SPIN };
        let pace = Pace {
            scheduled: false,
            spins: polls(settings.spin.unwrap_or(usual_spin)),
            slow_polls: !only_tcp && settings.tuning().slow_polls,
            polls_per_service: polls(SERVICE_EVERY),
            sleep_after: if oversubscribed { YIELD_FOR_WHEN_OVERSUBSCRIBED } else { YIELD_FOR },
        };
        let wake_fds = fabrics.iter().flat_map(Fabric::wake_fds).collect();
        let born = std::time::Instant::now();
        Self {
            uplink,
            queues,
            other_jobs,
            connect_timeout: settings.connect_timeout,
            wake_fds,
            pace,
            born,
            yield_again_at: AtomicU64::new(0),
            suspicion: AtomicU32::new(0),
            verbose: settings.verbose,
        }
    }
}

impl Host for RealHost {
    fn pace(&self) -> Pace {
        self.pace
    }

    fn now(&self) -> Instant {
        Instant(self.born.elapsed().as_nanos() as u64)
    }

    fn take_turn(&self, _: Turn) {}

    fn yield_now(&self) {
        let before = self.now();
        std::thread::yield_now();
        let after = self.now();
        let (is_slow, suspicion) = (after - before > SLOW_YIELD, self.suspicion.load(Relaxed));
        let left = if is_slow { YIELDS_REMEMBERED } else { suspicion.saturating_sub(1) };
        self.suspicion.store(left, Relaxed);
        if is_slow && suspicion > 0 {
            let respite = ((after - before) * RESPITE_PER_SLOW_YIELD).min(LONGEST_RESPITE);
            self.yield_again_at.store((after + respite).0, Relaxed);
        }
    }

    fn is_yield_brief(&self) -> bool {
        // Zero spares the clock, whose reading counts among ranks that take turns on a core.
        let again_at = self.yield_again_at.load(Relaxed);
        let is_over = again_at != 0 && self.now().0 >= again_at;
        if is_over {
            self.yield_again_at.store(0, Relaxed);
        }
        again_at == 0 || is_over
    }

    fn ticket(&self) -> Ticket {
        self.queues.alarm.ticket()
    }

    fn wake_sleepers(&self) {
        self.queues.alarm.ring();
    }

    fn sleep(&self, ticket: Ticket, deadline: Option<Instant>) {
        crate::streams::flush_unfinished_line();
        self.queues.alarm.sleep(ticket, |bell| {
            let longest = if bell.is_some() { LONGEST_SLEEP } else { LONGEST_SLEEP_WITHOUT_A_BELL };
            let timeout = deadline.map_or(longest, |deadline| longest.min(deadline - self.now()));
            let fabrics =
                self.wake_fds.iter().chain(self.queues.added_wake_fds.get().into_iter().flatten());
            // SAFETY: the fabrics that own these are dropped with the process, as this host is.
            let fabrics = fabrics.map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
            let sources = fabrics.chain(bell.map(|bell| bell.0.as_fd()));
            let mut sources: Vec<_> =
                sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            // A signal only ends the sleep early.
            let _ = ppoll(&mut sources, Some(timeout.into()), None);
        });
    }

    fn next_control(&self) -> Option<Inbound> {
        self.queues.next_inbound()
    }

    fn send_control(&self, to: Rank, message: ControlMessage) {
        self.queues.send(to, message);
    }

    fn open_to_other_jobs(&self) -> Result<(Vec<u8>, Option<Backend>), String> {
        let (contact, fabric) = self.other_jobs.open().map_err(|error| error.to_string())?;
        Ok((contact, Some(fabric)))
    }

    fn send_to_other_job(&self, to: Name, outward: Outward) {
        self.other_jobs.send(to, outward);
    }

    fn ask_launcher(&self, ticket: u32, service: Service) {
        self.other_jobs.ask_launcher(ticket, service);
    }

    fn connect_timeout(&self) -> Option<Duration> {
        self.connect_timeout
    }

    fn universe_size(&self) -> Option<u32> {
        let given = || std::env::var("MPIEXEC_UNIVERSE_SIZE").ok()?.parse().ok();
        let cores = || Some(std::thread::available_parallelism().ok()?.get() as u32);
        match self.uplink.is_in_a_job() {
            true => self.uplink.ask(|launcher| launcher.universe_size()).ok().flatten(),
            false => given().or_else(cores),
        }
    }

    fn on_incident(&self, engine: &mut Engine, incident: Incident) {
        let host_of = |rank: Rank| {
            let rank = Some(rank).filter(|rank| !rank.is_of_other_job())?;
            EndpointAddress::fetch(&self.uplink, rank).ok().map(|it| it.host)
        };
        let report = engine.report(&incident, host_of);
        if let Incident::Unproved { peer, .. } = incident {
            return self.queues.give_up_on(peer, report);
        }
        if incident.is_fatal() {
            self.uplink.fail(&report);
        }
        self.uplink.tell(&report);
    }

    fn report(&self, report: &Report) {
        self.uplink.tell(report);
    }

    fn name(&self) -> String {
        self.uplink.host.clone()
    }

    fn application_number(&self) -> Option<u32> {
        self.uplink.ask(|launcher| launcher.application_number()).ok().flatten()
    }

    fn is_forked(&self) -> bool {
        self.uplink.is_forked()
    }

    fn on_finalize_begun(&self) {
        self.queues.begin_leaving();
    }

    fn on_finalize_ended(&self, engine: &mut Engine) {
        let (who, counters) = (self.uplink.who(), engine.counters());
        if counters.fallbacks > 0 {
            let paths = mpi_core::report::count(counters.fallbacks, "RDMA path");
            let summary = format!("{who} gave up {paths} for TCP during this job, which is slower");
            self.uplink.tell(&Report::warning(summary).advice("`keel doctor` tests the paths."));
        }
        if self.verbose {
            let counters = serde_json::to_string(&counters).unwrap_or_default();
            print(&format_args!("keel: {who}: counters {counters}"));
        }
    }

    fn finalize(&self) {
        self.other_jobs.close();
        self.queues.stop_thread();
        self.uplink.finalize();
    }

    fn abort(&self, status: i32) -> ! {
        self.uplink.abort(status)
    }
}
