//! From two leaders that have met to an inter-communicator of their groups, by ordinary messages.

use crate::Call;
use mpi_core::{
    Basic, Buffer, Collective, Communicator, Context, Error, ErrorClass, Introduction, Operation,
    Pattern, Result, Root, SendMode,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;

/// One group as the other is told of it, with the context that its leader proposes.
type Side = Result<(Vec<Introduction>, Context)>;

impl Call<'_> {
    /// `MPI_Intercomm_create`, as [`mpi_core::Collectives::create_inter`] describes it.
    pub fn create_inter(
        &mut self,
        (local, leader): (&Communicator, u32),
        bridge: Option<(&Communicator, u32)>,
        tag: i32,
    ) -> Result<Arc<Communicator>> {
        let pending = self.collectives().create_inter(local, leader, bridge, tag)?;
        self.finish(pending.request)?;
        match pending.take() {
            Some(made) if !made.context().may_span_jobs() => Ok(made),
            leaders => self.introduce_groups(local, leader, leaders.as_deref()),
        }
    }

    /// Has the root `find` the other group's leader, and then joins the groups.
    pub(super) fn meet(
        &mut self,
        comm: &Communicator,
        root: u32,
        find: impl FnOnce(&mut Self) -> Result<Arc<Communicator>>,
    ) -> Result<Arc<Communicator>> {
        if comm.is_inter() {
            return Err(Error::new(ErrorClass::Comm, "the call needs an intra-communicator"));
        } else if root >= comm.size() {
            let words = format!("the root {} is not among {} ranks", root as i32, comm.size());
            return Err(Error::new(ErrorClass::Root, words));
        }
        let found = (comm.rank() == root).then(|| find(self));
        let outcome = found.as_ref().map(|found| found.as_ref().map(drop).map_err(Error::clone));
        self.broadcast::<Result<()>>(comm, root, outcome)??;
        self.introduce_groups(comm, root, found.transpose()?.as_deref())
    }

    /// Only the leader has `leaders`.
    fn introduce_groups(
        &mut self,
        local: &Communicator,
        leader: u32,
        leaders: Option<&Communicator>,
    ) -> Result<Arc<Communicator>> {
        let own = self.introduction();
        let members = self.gather(local, leader, &own)?.into_iter().collect::<Result<Vec<_>>>();
        let agreed = leaders.map(|leaders| -> Side {
            let ours: Side = members.map(|members| (members, self.dynamic().fresh_context()));
            let (theirs, context) = self.swap(leaders, &ours)??;
            Ok((theirs, context.max(ours?.1)))
        });
        let (remote, context) = self.broadcast(local, leader, agreed)??;
        let joined = self.dynamic().join(local, &remote, context)?;
        // Nobody goes on before all know each other.
        self.blocking_collective(local, &Collective::Barrier)?;
        leaders.map(|leaders| self.swap(leaders, &true)).transpose()?;
        self.blocking_collective(local, &Collective::Barrier)?;
        Ok(joined)
    }

    fn swap<T: Serialize + DeserializeOwned>(
        &mut self,
        leaders: &Communicator,
        ours: &T,
    ) -> Result<T> {
        let mut ours = encode(ours);
        // SAFETY: the bytes are left alone until the send is complete.
        let send = self.start_send(leaders, 0, 0, &unsafe { view(&mut ours) }, SendMode::Standard);
        let pattern = Pattern::new(leaders.context(), Some(0), Some(0));
        let pattern = self.find_message(pattern, true).expect("it waits");
        let mut theirs = vec![0; self.p2p.probe(pattern).map_or(0, |status| status.len)];
        // SAFETY: they outlive the receive.
        let receive = self.p2p.receive(pattern, &unsafe { view(&mut theirs) });
        self.finish(receive).and(self.finish(send))?;
        decode(&theirs)
    }

    /// Only the root has the value.
    fn broadcast<T: Serialize + DeserializeOwned>(
        &mut self,
        comm: &Communicator,
        root: u32,
        value: Option<T>,
    ) -> Result<T> {
        let mut spread = |bytes: &mut [u8]| {
            // SAFETY: the bytes outlive the collective.
            let (buffer, root) = (unsafe { view(bytes) }, Root::Rank(root));
            self.blocking_collective(comm, &Collective::Bcast { buffer, root })
        };
        let mut bytes = value.as_ref().map(encode).unwrap_or_default();
        let mut len = bytes.len().to_ne_bytes();
        spread(&mut len)?;
        bytes.resize(usize::from_ne_bytes(len), 0);
        spread(&mut bytes)?;
        decode(&bytes)
    }

    /// Only the root gets the values.
    fn gather<T: Serialize + DeserializeOwned>(
        &mut self,
        comm: &Communicator,
        root: u32,
        own: &T,
    ) -> Result<Vec<T>> {
        let mut own = encode(own);
        let mut longest = own.len() as u64;
        // SAFETY: the number outlives the collective.
        let receive = unsafe { Buffer::typed((&raw mut longest).cast(), 1, &Basic::Uint64.into()) };
        let op = Operation::Max.into();
        self.blocking_collective(comm, &Collective::Allreduce { send: None, receive, op })?;
        own.resize(longest as usize, 0);
        let mut all =
            vec![0; if comm.rank() == root { own.len() * comm.size() as usize } else { 0 }];
        // SAFETY: so do the bytes.
        let (send, receive) = unsafe { (Some(view(&mut own)), view(&mut all)) };
        let root = Root::Rank(root);
        self.blocking_collective(comm, &Collective::Gather { send, receive, root })?;
        all.chunks(own.len()).map(decode).collect()
    }
}

/// # Safety
/// The bytes must be left alone for as long as an operation uses the buffer.
unsafe fn view(bytes: &mut [u8]) -> Buffer {
    // SAFETY: as the caller promised.
    unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data")
}

/// Padding may follow the value.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| {
        Error::new(ErrorClass::Internal, "another process sent a garbled introduction")
    })
}
