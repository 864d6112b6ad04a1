//! From a process that a launcher has just started to a rank that can send.

pub(crate) mod address;
mod containers;
mod cores;
mod exchange;
mod fabrics;
pub(crate) mod listeners;
mod phases;
mod rendezvous;
mod siblings;
mod waiting;

use std::os::fd::{FromRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fabric_shm::Shm;
use fabric_trait::{Fabric, Rank, descriptor};
use mpi_core::Config;
use mpi_core::report::{Report, Verdict};
use socket2::Socket;

use crate::control::handshake::Secret;
use crate::control::{ControlChannel, Identity};
use crate::descriptor_guard::Sentinel;
use crate::namespaces::Namespaces;
use crate::other_jobs::OtherJobs;
use crate::placement::Placement;
use crate::pmi::{Launch, Pmi1, Pmix, detect, lone_rank};
use crate::progress_thread::{ControlQueues, FailureDetector, ProgressThread};
use crate::real_host::RealHost;
use crate::uplink::Uplink;
use crate::{Backend, Engine, Host, Process, Settings, ThisProcess, descriptors};
use address::{Build, EndpointAddress, Neighbourly, Terms};
use containers::Local;
use cores::Cores;
use listeners::Listeners;
pub use phases::LAUNCHER_KEEPS_DEADLINE;
use phases::{Phase, Phases};
use waiting::Waiting;

/// Under other launchers each waiting rank reports for itself, and the first to abort ends all.
const TIME_FOR_OTHERS_TO_REPORT: Duration = Duration::from_secs(2);

/// How long the progress thread has to add what it knows to a report of start-up's deadline.
const TIME_TO_ADD_EVIDENCE: Duration = Duration::from_secs(2);

/// What the program promises about its threads. Every level is provided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    #[default]
    Single,
    Funneled,
    Serialized,
    Multiple,
}

/// What a rank is about to be made of.
pub struct Parts {
    pub config: Config,
    pub fabrics: Vec<Backend>,
    pub host: Box<dyn Host>,
}

impl Process {
    /// Joins the job that this process was launched into, or makes a job of one.
    ///
    /// On an error the user has been told and the launcher is ending the job.
    pub fn start(level: ThreadLevel) -> Result<Arc<Self>, Report> {
        Self::start_with(level, None, Ok)
    }

    /// As [`Process::start`], with a say in what the engine is made of. A replay uses it.
    /// `hosts` gives each rank's host, and may split a real host into several.
    pub fn start_with(
        level: ThreadLevel,
        hosts: Option<&[u32]>,
        adjust: impl FnOnce(Parts) -> Result<Parts, Report>,
    ) -> Result<Arc<Self>, Report> {
        let _standard_streams = descriptor::hold_standard_streams();
        let settings = Settings::from_env();
        let in_force = settings.clone().unwrap_or_default();
        let tell = |report: &Report| crate::side_channel::report_failure(report, 1);
        let uplink = Arc::new(find_launcher(&in_force).inspect_err(tell)?);
        let phases = Phases::begin(&uplink, &in_force);
        let joined = phases.ask(|launcher| launcher.greet().map(Some)).and_then(|job| {
            let job = job.unwrap_or_else(|| format!("alone-{}", std::process::id()));
            join(&phases, job, &settings?, level, hosts, adjust)
        });
        joined.inspect_err(|report| {
            uplink.tell(report);
            if report.verdict == Verdict::Unreachable && !uplink.is_under_keel_run() {
                std::thread::sleep(TIME_FOR_OTHERS_TO_REPORT);
            }
            uplink.end_job(1);
        })
    }
}

fn find_launcher(settings: &Settings) -> Result<Uplink, Report> {
    let (variable, alone) = (|name: &str| std::env::var(name).ok(), Uplink::new(Rank(0), 1, None));
    match detect(variable, is_socket)? {
        Launch::Alone => Ok(alone),
        Launch::Pmi1 { socket, rank, size } => {
            let session = Pmi1::new(claim(socket)?, settings.stall_warning);
            Ok(Uplink::new(rank, size, Some(Box::new(session))))
        }
        Launch::Pmix { rank } => {
            let is_lone = || lone_rank(variable, siblings::is_under_open_mpi());
            let waiting = Waiting::for_launcher(&Uplink::new(rank, rank.0 + 1, None), settings);
            match Pmix::connect(rank, &waiting.who.clone(), settings, waiting.observer(false)) {
                Ok(session) => {
                    if session.size == 1 {
                        is_lone()?;
                    }
                    Ok(Uplink::new(rank, session.size, Some(Box::new(session))))
                }
                // Such as the second program that is run in a shell which srun started.
                Err(_) if rank == Rank(0) && is_lone() == Ok(true) => Ok(alone),
                Err(report) => Err(report),
            }
        }
    }
}

fn is_socket(descriptor: RawFd) -> bool {
    descriptor::file_type(descriptor) == Some(libc::S_IFSOCK)
}

/// Takes over the socket that the launcher left open, and keeps it from the rank's children.
fn claim(descriptor: RawFd) -> Result<Socket, Report> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    if CLAIMED.swap(true, Ordering::Relaxed) {
        return Err(Report::new(Verdict::Erroneous, "a process can join its job only once"));
    }
    // SAFETY: the descriptor is open, the launcher made it for this, and it is claimed once.
    let socket = is_socket(descriptor).then(|| unsafe { Socket::from_raw_fd(descriptor) });
    socket.filter(|socket| socket.set_cloexec(true).is_ok()).ok_or_else(|| {
        Report::new(Verdict::Misconfigured, format!("PMI_FD={descriptor} is not an open socket"))
            .evidence("a wrapper closed it, or this process was started by a rank")
            .advice("Keep it open in the wrapper. To run alone, unset PMI_FD and PMI_SIZE.")
    })
}

fn join(
    phases: &Phases,
    job: String,
    settings: &Settings,
    level: ThreadLevel,
    hosts: Option<&[u32]>,
    adjust: impl FnOnce(Parts) -> Result<Parts, Report>,
) -> Result<Arc<Process>, Report> {
    let uplink = phases.uplink;
    let (rank, size) = (uplink.rank, uplink.size);
    if rank == Rank(0) {
        Settings::misspellings().iter().for_each(|warning| uplink.tell(warning));
    }

    if let Some(protocol) = phases.ask(|launcher| Ok(Some(launcher.describe())))? {
        phases.narrate(|| format!("speaks {protocol}"));
    }
    phases.enter(Phase::Placement);
    let given = hosts.filter(|hosts| hosts.len() == size as usize).map(Placement::from_hosts);
    let placement = given.map_or_else(|| phases.find_placement(), Ok)?;
    let (neighbours, leaders) = (placement.neighbours_of(rank), placement.leaders());

    phases.set_host(&job, &neighbours);
    phases.enter(Phase::Fabrics);
    fabric_trait::bytes::tune(&settings.tuning());
    descriptors::make_room_for(size);
    let sentinel = Sentinel::open().map_err(|error| phases.failed(error))?;
    let open = || {
        let fabrics = phases.open_fabrics(settings, &neighbours)?;
        let listeners = Listeners::open(&job, uplink, settings, leaders.len() > 1);
        Ok((fabrics, listeners.map_err(|error| phases.failed(error))?))
    };
    // A job on one host touches no driver.
    let (mut fabrics, mut listeners) =
        if leaders.len() > 1 { phases.watch_driver(open)? } else { open()? };

    phases.enter(Phase::Exchange);
    let cores = Cores::allowed(settings.oversubscribed);
    let shm = fabrics.shm.as_ref().map(|shm| shm.address());
    let fabric = settings.fabric.to_string();
    let address = EndpointAddress {
        build: Build::this(),
        host: uplink.host.clone(),
        process: crate::procfs::ProcessId::this(),
        neighbourly: Neighbourly {
            salt: listeners.salt,
            cores,
            namespaces: Namespaces::own(),
            shm,
        },
        port: listeners.port,
        addresses: listeners.addresses.clone(),
        terms: (rank == Rank(0)).then(|| Terms { secret: Secret::new(), fabric }),
    };
    let most_on_a_host = leaders.iter().map(|&(_, ranks)| ranks).max().unwrap_or(1);
    let (terms, on_host) = phases.exchange_addresses(&address, &neighbours, most_on_a_host)?;
    phases.check_terms(&terms, settings.fabric)?;
    // Collectives go by the host's first rank, since all must choose alike.
    let [oversubscribed, host_is_oversubscribed] =
        [cores, on_host[0].cores].map(|it| it.are_outnumbered(on_host.iter().map(|it| it.cores)));
    let on_host: Vec<_> = neighbours.iter().copied().zip(on_host).collect();
    let near = phases.join_neighbours(Local {
        job: &job,
        settings,
        on_host: &on_host,
        most_on_a_host,
        fabrics: &mut fabrics,
        listeners: &mut listeners,
    })?;
    let sharers = || on_host.iter().filter(|(rank, _)| near.sharers.binary_search(rank).is_ok());
    if let Some(mut shm) = fabrics.shm {
        for (neighbour, address) in sharers().filter_map(|(rank, it)| Some((*rank, it.shm?))) {
            shm.introduce(neighbour, address);
        }
        fabrics.network.insert(0, Backend::Shm(Box::new(shm)));
    } else if near.sharers.len() > 1
        // A job on TCP needs it only for shared windows, which say so if it is missing.
        && let Ok(shm) = Shm::without_links(rank, near.file)
    {
        fabrics.network.push(Backend::Shm(Box::new(shm)));
    }

    // Start-up keeps this deadline itself, by a clock that stops while the rank does.
    let mut config = Config { proof_deadline: Duration::MAX, ..settings.for_engine(rank, size) };
    let parent_port = phases.ask(|launcher| Ok(launcher.parent_port()))?;
    if parent_port.is_some() {
        config = config.spawned();
    }
    let fabrics = fabrics.network;
    // Ranks that take turns on cores would wait for a turn at each ring's worth of a payload, and
    // gain nothing by each copying half.
    if oversubscribed {
        (config.copy_threshold, config.split_threshold) = (48 << 10, usize::MAX);
    }
    for fabric in &fabrics {
        phases.narrate(|| format!("has {}: {}", fabric.profile().kind, fabric.describe()));
    }
    let identity = Identity { rank, size: size.into(), secret: terms.secret, relay: near.relay };
    let directory = listeners::directory(uplink.clone(), near.addresses);
    let channel = ControlChannel::new(identity, listeners.sockets, directory);
    let channel = channel.map_err(|error| phases.failed(error))?;
    let queues = ControlQueues::new(&channel).map_err(|error| phases.failed(error))?;
    let other_jobs = OtherJobs::new(uplink.clone(), queues.clone(), settings.clone(), terms.secret);
    let job_id = other_jobs.job_id();
    let host = RealHost::new(
        uplink.clone(),
        queues.clone(),
        other_jobs,
        &fabrics,
        settings,
        oversubscribed,
    );
    let Parts { config, fabrics, host } = adjust(Parts { config, fabrics, host: Box::new(host) })?;
    let mut engine = Engine::new(config, fabrics);
    let thread_multiple = level == ThreadLevel::Multiple;
    engine.set_surroundings(Box::new(ThisProcess::new(uplink.host.clone(), thread_multiple)));
    let detector = FailureDetector::new(uplink.clone(), &placement, settings);
    engine.peers.set_job(job_id, crate::surroundings::program());
    engine.peers.place(move |rank| placement.host_of(rank));
    engine.peers.set_oversubscribed(host_is_oversubscribed);
    // CMA cannot cross these namespaces. To try would cost a round trip, and warn of Yama wrongly.
    let barred =
        sharers().filter(|(_, it)| it.namespaces.bar_copying_with(address.neighbourly.namespaces));
    engine.p2p.bar_cma(barred.map(|&(rank, _)| rank).collect());
    if near.sharers[0] != neighbours[0] {
        engine.peers.set_apart_from_host(near.sharers[0]);
    }
    let process = Process::new(engine, host);
    crate::idle_threads::note_engine(&process);

    ProgressThread::spawn(process.clone(), channel, queues.clone(), detector)
        .map_err(|error| phases.failed(format!("starting the progress thread: {error}")))?;

    // Each host's first rank proves the path to the next host's.
    let place = leaders.iter().position(|&(leader, _)| leader == rank && leaders.len() > 1);
    if let Some(peer) = place.map(|at| leaders[(at + 1) % leaders.len()].0).or(near.unproved) {
        phases.enter(Phase::Paths);
        let host = EndpointAddress::fetch(uplink, peer).map(|it| format!(" on {}", it.host));
        let missing = format!("no path to rank {peer}{} has been proved", host.unwrap_or_default());
        let uplink = uplink.clone();
        let give_up = move |report: Report| {
            queues.give_up_on(peer, report.clone());
            // A driver may hold up the progress thread too.
            std::thread::sleep(TIME_TO_ADD_EVIDENCE);
            uplink.fail(&report)
        };
        phases.watch(missing, give_up, || {
            let mut call = process.enter("MPI_Init");
            let proof = call.p2p.prove_path(peer);
            call.wait_for(proof);
            Ok(())
        })?;
    }
    if !uplink.is_under_keel_run() {
        crate::early_exit::watch(uplink.clone());
    }
    sentinel.guard(uplink).map_err(|error| phases.failed(format!("starting a thread: {error}")))?;
    if let Some(port) = parent_port {
        process.join_parent(&port)?;
    }
    phases.enter(Phase::Running);
    Ok(process)
}
