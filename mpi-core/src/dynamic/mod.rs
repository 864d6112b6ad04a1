//! Dynamic processes (MPI 5.0, chapter 11): how processes of different jobs meet and part.
//!
//! Two leaders meet at a port (`ports.rs`), on the control channel. Everything after that is
//! ordinary messages, by which they introduce their groups. `disconnection.rs` keeps a job from leaving
//! while another needs it, and judges one that has gone.

mod disconnection;
mod ports;

pub use disconnection::{Absence, Silence};
pub use ports::Port;

use crate::collective::{CollectiveState, Collectives};
use crate::communicator::{Communicator, Context};
use crate::error::{Error, ErrorClass, Result, bail};
use crate::group::Group;
use crate::jobs::{Job, Name};
use crate::p2p::{Composite, P2p, RequestId, Status};
use crate::peers::Peers;
use crate::time::Instant;
use disconnection::Disconnection;
use fabric_trait::{Fabric, Rank};
use ports::Ports;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;

/// All that one process needs in order to talk to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Introduction {
    pub job: Job,
    pub rank: u32,
    /// The lowest rank of its job on its host.
    pub first_on_host: u32,
    /// How to reach its control channel, which only the driver can read.
    pub contact: Vec<u8>,
}

/// Each is sent again until it is answered, or else is only a hint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Asks to be accepted at a port, if an accept waits there now.
    Call {
        port: u32,
        call: u32,
        caller: Introduction,
    },
    /// A hint that the next call will be answered.
    Ready {
        call: u32,
    },
    /// The caller's time is up.
    Withdraw {
        call: u32,
        caller: Introduction,
    },
    Accepted {
        call: u32,
        context: Context,
    },
    Refused {
        call: u32,
    },
    /// Has the sender's driver watch the recipient.
    Connected,
    /// The sender is in `MPI_Finalize`, and all its frames have been taken.
    Leaving,
    MayLeave,
}

/// What the driver is to do about a process.
pub(crate) enum Action {
    Meet(Vec<u8>),
    Send(Message),
    Forget,
}

pub(crate) struct DynamicState {
    /// This process's own, once it is open to other jobs.
    introduction: Option<Introduction>,
    ports: Ports,
    disconnection: Disconnection,
    /// The questions that the launcher has yet to answer, by their tickets.
    questions: FxHashMap<u32, RequestId>,
    tickets: u32,
    answers: FxHashMap<RequestId, Vec<u8>>,
    outbox: VecDeque<(Rank, Action)>,
    deadline: Instant,
}

impl DynamicState {
    pub fn new() -> Self {
        Self {
            introduction: None,
            ports: Ports::default(),
            disconnection: Disconnection::default(),
            questions: FxHashMap::default(),
            tickets: 0,
            answers: FxHashMap::default(),
            outbox: VecDeque::new(),
            deadline: Instant::NEVER,
        }
    }

    #[inline(always)]
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn next_action(&mut self) -> Option<(Rank, Action)> {
        self.outbox.pop_front()
    }
}

/// A rank's dealings with other jobs, with the layers that they use.
pub struct Dynamic<'a, F> {
    pub(crate) state: &'a mut DynamicState,
    pub(crate) collectives: &'a mut CollectiveState,
    pub(crate) p2p: &'a mut P2p<F>,
    pub(crate) peers: &'a mut Peers,
}

impl<F: Fabric> Dynamic<'_, F> {
    /// `None` until [`Dynamic::open`].
    pub fn introduction(&self) -> Option<&Introduction> {
        self.state.introduction.as_ref()
    }

    /// Other jobs can from now on reach this process at `contact`, and over `fabric` if none of the
    /// engine's own does that.
    pub fn open(&mut self, contact: Vec<u8>, fabric: Option<F>) {
        let (me, job) = (self.p2p.config().rank, self.peers.jobs().own().clone());
        let first_on_host = self.peers.first_on_host(me);
        self.state.introduction = Some(Introduction { job, rank: me.0, first_on_host, contact });
        fabric.into_iter().for_each(|fabric| self.p2p.add_fabric(fabric));
        self.peers.open();
    }

    /// Lets a process talk to this one, and returns the rank that it has here.
    pub fn admit(&mut self, other: &Introduction) -> Result<Rank> {
        let Some((rank, is_new)) = self.peers.add(&other.job, other.rank, other.first_on_host)
        else {
            bail!(Other, "this process cannot know one more job of {} ranks", other.job.size);
        };
        if is_new {
            self.queue(rank, Action::Meet(other.contact.clone()));
        }
        Ok(rank)
    }

    pub fn fresh_context(&mut self) -> Context {
        self.collectives().fresh_context()
    }

    /// The job's ranks, for the one connect by which a spawned job joins its parent.
    pub fn start_up_communicator(&mut self) -> Arc<Communicator> {
        let (me, size) = (self.p2p.config().rank, self.p2p.config().size);
        let comm = Communicator::intra(Context::START_UP, Group::consecutive(Rank(0), size), me.0);
        comm.set_name("the spawned job");
        self.register(comm)
    }

    /// The inter-communicator of `local` and the processes of `remote`, whose members have all
    /// been given the same context.
    pub fn join(
        &mut self,
        local: &Communicator,
        remote: &[Introduction],
        context: Context,
    ) -> Result<Arc<Communicator>> {
        let remote: Group = remote.iter().map(|it| self.admit(it)).collect::<Result<_>>()?;
        if let Some(shared) = remote.members().find(|&it| local.group().contains(it)) {
            bail!(Comm, "rank {shared} is in both groups");
        }
        let [ours, theirs] =
            [local.group(), &remote].map(|group| self.peers.jobs().name_of(group.member(0)));
        let comm = Communicator::inter(context, local.group().clone(), local.rank(), remote);
        Ok(self.register(comm.with_order(ours < theirs)))
    }

    /// A request for the launcher's answer to what the driver asks it under the ticket.
    pub fn start_question(&mut self, awaited: &'static str) -> (RequestId, u32) {
        let request = self.p2p.start_composite(Composite::Outside(awaited));
        self.state.tickets = self.state.tickets.wrapping_add(1);
        self.state.questions.insert(self.state.tickets, request);
        (request, self.state.tickets)
    }

    pub fn on_answer(&mut self, ticket: u32, answer: Result<Vec<u8>>) {
        if let Some(request) = self.state.questions.remove(&ticket) {
            let kept = answer.map(|answer| drop(self.state.answers.insert(request, answer)));
            self.complete(request, kept);
        }
    }

    /// Frees a request from [`Dynamic::start_question`]. It has no answer if none has come.
    pub fn take_answer(&mut self, request: RequestId) -> Option<Result<Vec<u8>>> {
        if !self.p2p.is_complete(request) {
            self.state.questions.retain(|_, asked| *asked != request);
            self.complete(request, Ok(()));
        }
        let error = self.p2p.take(request)?.error;
        error.map(|error| Err(*error)).or_else(|| self.state.answers.remove(&request).map(Ok))
    }

    /// `from` may be a stranger, which can only call at a port.
    pub(crate) fn on_message(&mut self, from: Name, message: Message) {
        if let Message::Call { caller, .. } | Message::Withdraw { caller, .. } = &message
            && (!self.peers.is_open()
                || caller.job.name_of(caller.rank) != from
                || self.admit(caller).is_err())
        {
            return;
        }
        let known = self.peers.jobs().rank_of(from).filter(|&it| self.peers.contains(it));
        let Some(from) = known else { return };
        match message {
            Message::Call { port, call, .. } => self.on_call(from, Some(port), call),
            Message::Withdraw { call, .. } => self.on_call(from, None, call),
            Message::Ready { call } => self.on_ready(call),
            Message::Accepted { call, context } => self.on_reply(from, call, Some(context)),
            Message::Refused { call } => self.on_reply(from, call, None),
            Message::Connected => {}
            Message::Leaving if from.is_of_other_job() => self.on_leaving(from),
            Message::MayLeave if from.is_of_other_job() => self.on_may_leave(from),
            Message::Leaving | Message::MayLeave => {}
        }
    }

    #[cold]
    pub(crate) fn tick(&mut self, now: Instant) {
        self.state.deadline = self.repeat_calls(now).min(self.repeat_leaving(now));
    }

    fn collectives(&mut self) -> Collectives<'_, F> {
        Collectives::new(self.collectives, self.p2p, self.peers)
    }

    fn register(&mut self, comm: Communicator) -> Arc<Communicator> {
        let comm = Arc::new(comm);
        self.collectives().register(&comm);
        comm
    }

    fn complete(&mut self, request: RequestId, outcome: Result<()>) {
        let error = outcome.err().map(Box::new);
        self.p2p.complete(request, Status { error, ..Status::default() });
    }

    fn send(&mut self, to: Rank, message: Message) {
        self.queue(to, Action::Send(message));
    }

    fn queue(&mut self, about: Rank, action: Action) {
        self.state.outbox.push_back((about, action));
        self.p2p.journal_mut().note_output();
    }

    /// Only ticks know the time, so what needs a timer is started by the next.
    fn want_tick(&mut self) {
        self.state.deadline = Instant(0);
    }
}

fn port_error(words: impl Into<String>) -> Error {
    Error::new(ErrorClass::Port, words)
}
