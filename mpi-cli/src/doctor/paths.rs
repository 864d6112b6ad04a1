//! Sends small and full-size packets between hosts, over TCP and over RDMA.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fabric_trait::{Endpoint, Event, Fabric, Label, Rank, Step, Transport, Work, WorkId};
use mpi_core::report::{Report, Verdict};
use mpi_core::{Buffer, Communicator, SendMode, Wait};
use mpi_runtime::{Process, ThreadLevel};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::finding::Finding;

/// Up to this many hosts each try all others. More try only the host before and the host after.
const MOST_FOR_ALL_PAIRS: u32 = 16;
/// Far above any MTU, and the most that ranks say to each other at once.
const LARGE: usize = 64 << 10;
/// Each is one RDMA packet, up to the path's MTU.
const SIZES: [usize; 6] = [8, 256, 512, 1024, 2048, 4096];
const RDMA_TIMEOUT: Duration = Duration::from_secs(15);
const TCP_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_micros(200);

/// Returns whether the hosts could be joined. If not, the launcher has been told why.
pub fn examine(host: &str, nic: Option<impl Fabric>, tell: impl Fn(Finding)) -> bool {
    let Ok(process) = Process::start(ThreadLevel::Single) else { return false };
    let (me, size) = (process.rank().0, process.size());
    let is_next = |a: u32, b: u32| (a + 1) % size == b;
    let is_tried = |&peer: &u32| {
        peer != me && (size <= MOST_FOR_ALL_PAIRS || is_next(me, peer) || is_next(peer, me))
    };
    let peers: Vec<_> = (0..size).filter(is_tried).map(Rank).collect();
    if !peers.is_empty() {
        let neighbours = Neighbours { process: &process, peers };
        let names: Vec<String> = neighbours.exchange("a small message", |_| host.to_owned());
        tell(Finding::fine("launch", "it was reached, and answers on the control channel"));
        neighbours.exchange::<Vec<u8>>("a message of many packets", |_| vec![0; LARGE - 8]);
        tell(Finding::fine("tcp path", "small and full-size packets pass"));
        neighbours.try_rdma(nic, &names).into_iter().for_each(tell);
    }
    process.finalize();
    true
}

struct Neighbours<'a> {
    process: &'a Process,
    peers: Vec<Rank>,
}

/// The packets to one peer, each sent once the one before has been acknowledged.
struct Trial {
    sizes: &'static [usize],
    passed: usize,
    is_posted: bool,
    failure: Option<String>,
}

impl Trial {
    fn is_over(&self) -> bool {
        self.failure.is_some() || self.passed == self.sizes.len()
    }
}

impl Neighbours<'_> {
    /// Gives each peer a value over TCP, and returns theirs. Ends the job if that fails.
    fn exchange<T: Serialize + DeserializeOwned>(
        &self,
        what: &str,
        value: impl FnMut(Rank) -> T,
    ) -> Vec<T> {
        self.exchange_while(what, value, || {})
    }

    fn exchange_while<T: Serialize + DeserializeOwned>(
        &self,
        what: &str,
        mut value: impl FnMut(Rank) -> T,
        mut meanwhile: impl FnMut(),
    ) -> Vec<T> {
        let world = Communicator::world(self.process.rank(), self.process.size());
        let encode =
            |&peer| (postcard::to_stdvec(&value(peer)).expect("plain data"), vec![0; LARGE]);
        let mut buffers: Vec<_> = self.peers.iter().map(encode).collect();
        let (mut call, deadline) =
            (self.process.enter("keel doctor"), Instant::now() + TCP_TIMEOUT);
        let mut requests = Vec::new();
        for (peer, (outgoing, incoming)) in self.peers.iter().zip(&mut buffers) {
            // SAFETY: the bytes are left alone until their requests complete or the process ends.
            let [outgoing, incoming] = [outgoing, incoming]
                .map(|it| unsafe { Buffer::contiguous(it.as_mut_ptr(), it.len()) });
            let receive = call
                .p2p
                .receive(mpi_core::Pattern::new(world.context(), Some(peer.0), Some(0)), &incoming);
            requests
                .push([receive, call.p2p.send(&world, peer.0, 0, &outgoing, SendMode::Standard)]);
        }
        for (peer, requests) in self.peers.iter().zip(&requests) {
            while !call.test(Wait::All(requests)) {
                if Instant::now() > deadline {
                    let host = self.process.host().name();
                    let summary =
                        format!("{what} does not pass over TCP between {host} and rank {peer}");
                    self.process.host().report(&Report::new(Verdict::Unreachable, summary).advice(
                        "Let the hosts reach each other's ports, give them and their switches the \
                         same MTU, or name a network that works with KEEL_TCP_INTERFACE.",
                    ));
                    self.process.host().abort(1);
                }
                meanwhile();
                sleep(PAUSE);
            }
            requests.iter().for_each(|&request| _ = call.p2p.take(request));
        }
        let decode =
            |(_, bytes): &(_, Vec<u8>)| postcard::from_bytes(bytes).expect("the same Keel");
        buffers.iter().map(decode).collect()
    }

    fn try_rdma(&self, mut nic: Option<impl Fabric>, names: &[String]) -> Vec<Finding> {
        type Offer = Option<(Result<Endpoint, String>, u32)>;
        let mut opened = Vec::new();
        let offers: Vec<Offer> = self.exchange("an address", |peer| {
            let nic = nic.as_mut()?;
            let end = nic.open(peer, Transport::Connected).map_err(|error| error.to_string());
            opened.push(end.clone());
            Some((end, nic.profile().mtu))
        });
        let mut trials = Vec::new();
        for (at, (offer, opened)) in offers.into_iter().zip(opened).enumerate() {
            let (Some(nic), Some((end, mtu))) = (&mut nic, offer) else { continue };
            let (peer, mtu) = (self.peers[at], mtu.min(nic.profile().mtu));
            let connect = |end| nic.connect(peer, &end, mtu).map_err(|error| error.to_string());
            let failure = opened.and(end).and_then(connect).err();
            let sizes = &SIZES[..SIZES.partition_point(|&size| size <= mtu as usize)];
            trials.push((peer, &names[at], Trial { sizes, passed: 0, is_posted: false, failure }));
        }
        self.exchange("word that links are ready", |_| ());
        let deadline = Instant::now() + RDMA_TIMEOUT;
        while let Some(nic) = &mut nic
            && !trials.iter().all(|(.., trial)| trial.is_over())
            && Instant::now() < deadline
        {
            advance(nic, &mut trials);
            sleep(PAUSE);
        }
        // Peers that are still at it need this end's slots.
        let serve = || nic.iter_mut().for_each(|nic| advance(nic, &mut []));
        self.exchange_while("word that the packets are sent", |_| (), serve);
        let end = nic.map(|nic| nic.describe()).unwrap_or_default();
        trials.iter().map(|(_, name, trial)| judge(name, trial, &end)).collect()
    }
}

fn advance(nic: &mut impl Fabric, trials: &mut [(Rank, &String, Trial)]) {
    for (peer, _, trial) in trials.iter_mut().filter(|(.., it)| !it.is_over() && !it.is_posted) {
        let len = trial.sizes[trial.passed];
        let label = Label { message: 0, step: Step::Probe, attempt: 0 };
        let work = Work { id: WorkId(0), signalled: true, label };
        if nic.send(*peer, fabric_trait::Outgoing::new(&[], &vec![0; len]), work).is_ok() {
            trial.is_posted = true;
        }
    }
    while let Some(event) = nic.poll() {
        let (peer, result) = match event {
            Event::Completed { peer, result, .. } => (peer, result),
            Event::Broken { peer, error } => (peer, Err(error)),
            Event::Received { .. } => {
                nic.release();
                continue;
            }
            Event::Reset { .. } | Event::Port { .. } => continue,
        };
        if let Some((.., trial)) = trials.iter_mut().find(|it| it.0 == peer && !it.2.is_over()) {
            trial.passed += usize::from(result.is_ok());
            (trial.is_posted, trial.failure) = (false, result.err().map(|it| it.to_string()));
        }
    }
}

fn judge(peer: &str, trial: &Trial, end: &str) -> Finding {
    const TOPIC: &str = "rdma path";
    let cause = trial.failure.as_deref().unwrap_or("no answer");
    match trial.sizes.split_at(trial.passed) {
        ([.., largest], []) => {
            Finding::fine(TOPIC, format!("packets of 8 to {largest} bytes pass"))
        }
        ([.., passes], [fails, ..]) => Finding::problem(
            TOPIC,
            format!(
                "MTU fault to {peer}: packets of {passes} bytes pass, and {fails} do not ({cause})"
            ),
            format!(
                "Give both ports and every switch between them the same MTU, or set KEEL_MTU={}.",
                passes.max(&256)
            ),
        ),
        ([], _) => Finding::problem(
            TOPIC,
            format!("no packet reaches {peer}, though TCP does ({cause}); this end is {end}"),
            "Check the cables, that the two GIDs can reach each other (KEEL_DEVICE and \
             KEEL_GID_INDEX choose others), the partition key and, for RoCE, that nothing drops \
             UDP port 4791.",
        ),
    }
}
