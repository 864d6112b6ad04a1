//! Sends of a copy. The copies are Keel's own memory: the buffer that the program attaches only
//! sets their limit, so it is never too broken up for a message that would fit.

use super::Destination;
use super::attached::{Attached, Owner};
use crate::abi::*;
use crate::error::{Result, fail};
use crate::state::enter;
use fabric_trait::Rank;
use mpi_core::{Buffer, Communicator, RequestId, SendMode, Wait};
use mpi_runtime::{Call, Mutex};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) static POOL: Mutex<Pool> =
    Mutex::new(Pool { attached: BTreeMap::new(), sends: Vec::new(), kept: 0 });

pub(super) struct Pool {
    pub attached: BTreeMap<Owner, Attached>,
    sends: Vec<InFlight>,
    /// The sends that the last sweep left. The next is due at twice as many.
    kept: usize,
}

struct InFlight {
    id: RequestId,
    /// The receiver's rank in the world.
    peer: Option<Rank>,
    /// The buffer that it takes room in, and how much.
    charge: Option<(Owner, usize)>,
    /// Each flush that waits for it has a count, and keeps its request from being freed.
    copy: Arc<Copied>,
}

/// The sends that one buffer held at some time.
pub struct Flush {
    pub ids: Vec<RequestId>,
    _copies: Vec<Arc<Copied>>,
}

impl Pool {
    fn sweep(&mut self, call: &mut Call) {
        self.sends.retain_mut(|send| {
            let is_complete = call.p2p.is_complete(send.id);
            if let Some((owner, charge)) = send.charge.take_if(|_| is_complete) {
                self.attached.entry(owner).and_modify(|attached| attached.used -= charge);
            }
            !(is_complete && Arc::strong_count(&send.copy) == 1 && call.p2p.take(send.id).is_some())
        });
        self.kept = self.sends.len();
    }

    /// The sends that the buffer held go on, and take room in none.
    pub fn detach(&mut self, owner: Owner) -> Option<Attached> {
        let attached = self.attached.remove(&owner)?;
        self.sends.iter_mut().for_each(|send| _ = send.charge.take_if(|(it, _)| *it == owner));
        Some(attached)
    }

    fn room(&self, owner: Owner) -> usize {
        self.attached.get(&owner).map_or(0, Attached::room)
    }

    /// With no owner, all that are in flight.
    fn held_by(&self, owner: Option<Owner>) -> impl Iterator<Item = &InFlight> {
        self.sends.iter().filter(move |send| owner.is_none() || send.charge.unzip().0 == owner)
    }
}

impl Flush {
    pub(super) fn of(owner: Option<Owner>) -> Self {
        let (ids, _copies) = POOL.held().held_by(owner).map(|it| (it.id, it.copy.clone())).unzip();
        Self { ids, _copies }
    }

    pub(super) fn wait(self, name: &'static str) {
        if self.ids.is_empty() {
            return;
        }
        let mut call = enter(name);
        call.wait(Wait::All(&self.ids));
        drop(self);
        POOL.held().sweep(&mut call);
    }
}

/// Packed data.
pub struct Copied {
    buffer: Buffer,
    _packed: Vec<u8>,
}

impl Copied {
    pub fn of(data: &Buffer) -> Result<Self> {
        if !mpi_core::can_allocate(data.len()) {
            return fail!(NoMem, "there is no memory for a copy of {} bytes", data.len());
        }
        let mut packed = vec![0; data.len()];
        data.pack(0, &mut packed);
        // SAFETY: the two are kept together, and only `Copied::buffer` parts them.
        Ok(Self { buffer: unsafe { data.packed_at(packed.as_mut_ptr()) }, _packed: packed })
    }

    /// # Safety
    /// The buffer must only be read, and only while the copy lives.
    pub unsafe fn buffer(&self) -> Buffer {
        self.buffer.clone()
    }

    /// Until it is complete, it takes the `charge` of an attached buffer.
    pub fn send(
        self,
        call: &mut Call,
        comm: &Communicator,
        to: Destination,
        charge: Option<(Owner, usize)>,
    ) {
        // SAFETY: the pool keeps the copy until the send is complete.
        let id = to.send(call, comm, &unsafe { self.buffer() }, SendMode::Standard);
        let mut pool = POOL.held();
        let charge = charge.filter(|(owner, bytes)| {
            pool.attached.get_mut(owner).map(|attached| attached.used += bytes).is_some()
        });
        let peer = to.rank().map(|rank| comm.peer(rank));
        pool.sends.push(InFlight { id, peer, charge, copy: Arc::new(self) });
        if pool.sends.len() > 2 * pool.kept {
            pool.sweep(call);
        }
    }
}

/// It uses the communicator's buffer, or else its session's, or else the process's.
pub fn send(
    call: &mut Call,
    (comm, session): (&Communicator, SessionHandle),
    to: Destination,
    data: &Buffer,
) -> Result {
    if to.rank().is_none() {
        return Ok(());
    }
    let owners = [Owner::Comm(comm.context()), Owner::of_session(session), Owner::Process];
    let Some(owner) = owners.into_iter().find(|it| POOL.held().attached.contains_key(it)) else {
        return fail!(Buffer, "no buffer has been given to MPI_Buffer_attach");
    };
    let charge = data.len() + program::MPI_BSEND_OVERHEAD.get() as usize;
    if POOL.held().room(owner) < charge {
        make_room(call, owner, charge);
        let pool = POOL.held();
        let (room, size) = (pool.room(owner), pool.attached.get(&owner).map_or(0, |it| it.size));
        if room < charge {
            let needs = format!("the message needs {charge} bytes with MPI_BSEND_OVERHEAD");
            return fail!(Buffer, "{needs}, but {room} of the attached {size} are free");
        }
    }
    Copied::of(data).map(|copy| copy.send(call, comm, to, Some((owner, charge))))
}

/// The program may know that a message has been received before word of that has come here. So the
/// buffer is full only once every receiver has been asked, and nothing has come of it.
fn make_room(call: &mut Call, owner: Owner, charge: usize) {
    call.poll();
    let mut pool = POOL.held();
    pool.sweep(call);
    while pool.room(owner) < charge {
        let room = pool.room(owner);
        let peers: BTreeSet<_> = pool.held_by(Some(owner)).filter_map(|send| send.peer).collect();
        drop(pool);
        let echoes: Vec<_> = peers.into_iter().map(|peer| call.p2p.catch_up_with(peer)).collect();
        call.wait(Wait::All(&echoes));
        echoes.into_iter().for_each(|id| drop(call.p2p.take(id)));
        pool = POOL.held();
        pool.sweep(call);
        if pool.room(owner) == room {
            break;
        }
    }
}

/// Waits until every copy has left.
pub fn flush_all(name: &'static str) {
    Flush::of(None).wait(name);
}
