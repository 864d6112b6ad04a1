//! Communicators, and how new ones are made.

use crate::job::Job;
use crate::{Error, Result};
use mpi_core::{Communicator as Members, Counters, Group, Pending};
use mpi_runtime::Call;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

/// Some ranks, and a space for their messages that no other communicator shares. Dropping it
/// frees it.
///
/// It cannot leave the rank's function, so none exists after finalize:
///
/// ```compile_fail
/// let late = keel::run(|world| world.duplicate());
/// ```
///
/// It stays on its thread. [`Communicator::threads`] gives other threads their own:
///
/// ```compile_fail,E0277
/// fn rank(world: &keel::Communicator) {
///     std::thread::scope(|threads| { threads.spawn(|| world.rank()); });
/// }
/// ```
#[derive(Clone)]
pub struct Communicator<'job> {
    pub(crate) job: &'job Job,
    pub(crate) members: Arc<Members>,
    /// A simulated rank is a coroutine, which no other thread may suspend.
    thread: PhantomData<*const ()>,
}

impl<'job> Communicator<'job> {
    pub(crate) fn new(job: &'job Job, members: Arc<Members>) -> Self {
        Self { job, members, thread: PhantomData }
    }

    pub(crate) fn world(job: &'job Job) -> Self {
        Self::new(job, Arc::new(Members::world(job.process.rank(), job.process.size())))
    }

    /// This process's place, from 0.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.members.rank()
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.members.size()
    }

    /// Gives it a name for reports.
    pub fn set_name(&self, name: &str) {
        self.members.set_name(name);
    }

    /// The host that this rank runs on.
    pub fn host_name(&self) -> String {
        self.job.process.host().name()
    }

    /// `MPI_Wtime`: the time since some moment in this rank's past. It is virtual in a simulation.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.job.process.now().0)
    }

    /// What this rank's links have been through so far.
    pub fn counters(&self) -> Counters {
        self.job.call("MPI_T_pvar_read", |call| call.counters())
    }

    /// `MPI_Abort`: ends every rank of the job.
    pub fn abort(&self, status: i32) -> ! {
        self.job.process.host().abort(status)
    }

    /// `MPI_Comm_dup`: the same ranks, with messages of their own. Every rank must call it.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = self.job.call("MPI_Comm_dup", |call| {
            let (copy, request) = call.collectives().duplicate(&self.members);
            call.wait_for(request).error.map_or(Ok(copy), |error| Err(*error))
        });
        Ok(Self::new(self.job, copy.map_err(Error::from_engine)?))
    }

    /// `MPI_Comm_split`: one communicator for each colour, ordered by `key` and then by rank.
    /// Every rank must call it. One that gives no colour gets none.
    pub fn split(&self, colour: Option<u32>, key: i32) -> Result<Option<Self>> {
        let colour = colour.map(|colour| signed("colour", colour)).transpose()?;
        self.make("MPI_Comm_split", &|call| call.collectives().split(&self.members, colour, key))
    }

    /// `MPI_Comm_split_type`: one communicator for each host. Every rank must call it.
    pub fn split_by_host(&self) -> Result<Self> {
        self.make_for_all("MPI_Comm_split_type", &|call| {
            call.collectives().split_by_host(&self.members, true, 0)
        })
    }

    /// `MPI_Comm_create`: the listed ranks, in that order. Every rank must call it, and those
    /// that are not listed get none.
    pub fn subset(&self, ranks: &[u32]) -> Result<Option<Self>> {
        let group = self.group_of(ranks)?;
        self.make("MPI_Comm_create", &|call| call.collectives().create(&self.members, &group))
    }

    pub(crate) fn group_of(&self, ranks: &[u32]) -> Result<Group> {
        let ranks = ranks.iter().map(|&rank| Ok(self.check_rank(rank)? as i32));
        let group = self.members.group().include(&ranks.collect::<Result<Vec<_>>>()?);
        group.map_err(Error::from_engine)
    }

    pub(crate) fn make(&self, name: &'static str, start: Maker<'_>) -> Result<Option<Self>> {
        let made = self.job.call(name, |call| {
            let pending = start(call)?;
            call.wait_for(pending.request).error.map_or(Ok(pending.take()), |error| Err(*error))
        });
        Ok(made.map_err(Error::from_engine)?.map(|members| Self::new(self.job, members)))
    }

    pub(crate) fn make_for_all(&self, name: &'static str, start: Maker<'_>) -> Result<Self> {
        Ok(self.make(name, start)?.expect("this call leaves no rank out"))
    }

    #[inline]
    pub(crate) fn check_rank(&self, rank: u32) -> Result<u32> {
        let size = self.size();
        if rank < size { Ok(rank) } else { Err(Error::NoSuchRank { rank, size }) }
    }
}

type Maker<'a> = &'a dyn Fn(&mut Call<'_>) -> mpi_core::Result<Pending>;

/// MPI's arguments are C's `int`s.
pub(crate) fn signed(what: &str, value: u32) -> Result<i32> {
    let too_large = |_| Error::Argument(format!("the {what} {value} is above {}", i32::MAX));
    value.try_into().map_err(too_large)
}

impl std::fmt::Debug for Communicator<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Communicator")
            .field("name", &self.members.name())
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
