//! Making and freeing windows. Memory that Keel allocates is shared among each host's ranks, so
//! that their accesses and locks need no help from the target.

use crate::{Call, Synchronisation, WindowCall};
use bytemuck::Pod;
use fabric_trait::{Fabric, RemoteAddress};
use mpi_core::{
    Basic, Buffer, Collective, Communicator, Control, Error, ErrorClass, Exposed, Group, Operation,
    RequestId, Result, WindowId,
};
use std::ptr::null_mut;
use std::sync::Arc;

const PAGE: usize = 4096;

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug)]
pub enum WindowMemory {
    Given(*mut u8),
    /// Each part starts at a page.
    Allocated,
    /// Every rank must be able to reach all of it, and each part starts where the last ends.
    Shared,
    Dynamic,
}

/// Dropping one that is not freed leaks it, since other ranks may still use its memory.
pub struct Window {
    pub id: WindowId,
    /// The window's own, which must be used for nothing else.
    pub comm: Arc<Communicator>,
    pub base: *mut u8,
    block: Option<Block>,
}

// SAFETY: the pointers are to memory that belongs to the process, not to a thread.
unsafe impl Send for Window {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window {}

/// The memory that Keel has allocated for a window.
#[derive(Clone, Copy)]
struct Block {
    start: *mut u8,
    /// The fabric's, unless the memory is this rank's alone.
    handle: Option<u64>,
}

impl Block {
    fn private(size: usize) -> Option<Self> {
        let mut start = null_mut();
        // SAFETY: it writes the pointer, and only on success.
        unsafe { libc::posix_memalign(&mut start, PAGE, size.max(1)) };
        (!start.is_null()).then_some(Self { start: start.cast(), handle: None })
    }
}

/// A block, and for each rank that shares it where its part starts and where its words lie.
type Parts = (Block, Vec<(u32, *mut u8, Option<*const Control>)>);

impl Call<'_> {
    /// # Safety
    /// Given memory must be valid for reads and writes, from any thread, until the window is freed.
    pub unsafe fn create_window(
        &mut self,
        comm: &Communicator,
        memory: WindowMemory,
        size: usize,
        unit: usize,
    ) -> Result<Window> {
        if comm.is_inter() {
            return Err(Error::new(ErrorClass::Comm, "a window needs an intra-communicator"));
        }
        let (comm, request) = self.collectives().duplicate_for_window(comm);
        self.finish(request)?;
        comm.set_name("a window");
        let (block, parts) = match memory {
            WindowMemory::Allocated | WindowMemory::Shared => {
                let is_shared = matches!(memory, WindowMemory::Shared);
                self.allocate(&comm, size, is_shared).map(|(block, parts)| (Some(block), parts))?
            }
            WindowMemory::Given(base) => (None, vec![(comm.rank(), base, None)]),
            WindowMemory::Dynamic => (None, Vec::new()),
        };
        let own = parts.iter().find(|part| part.0 == comm.rank());
        let exposed = own.map(|&(_, base, _)| Exposed { base, size, unit });
        // SAFETY: the caller's memory, or a block that only `release_window` releases.
        let (id, request) = unsafe { self.rma().open_window(comm.clone(), exposed) };
        for (rank, base, control) in parts {
            if let Some(control) = control {
                // SAFETY: as above. The fabric gave zeros.
                unsafe { self.rma().map_window(id, rank, base, control) };
            }
        }
        self.tell(id, WindowCall::Opens { comm: &comm, own: exposed });
        self.finish(request)?;
        if matches!(memory, WindowMemory::Shared) && self.is_witnessed() {
            for rank in 0..comm.size() {
                let part = self.rma().exposed(id, rank)?;
                self.tell(id, WindowCall::Reaches { rank, part });
            }
        }
        Ok(Window { id, comm, base: exposed.map_or(null_mut(), |own| own.base), block })
    }

    /// Returns once no rank uses the window any more.
    pub fn leave_window(&mut self, window: &Window) -> Result<()> {
        let request = self.rma().start_closing(window.id)?;
        self.synchronising(window.id, Synchronisation::Free, |call| call.finish(request))
            .map(|()| self.rma().withdraw_window(window.id))
    }

    /// # Safety
    /// It must have been left. Neither it nor memory that was allocated for it may be used again.
    pub unsafe fn release_window(&mut self, window: &Window) {
        self.rma().close_window(window.id);
        // SAFETY: no rank uses the window any more.
        unsafe { self.release_block(window.block) };
    }

    /// # Safety
    /// No rank may use the memory again, and it is released once.
    unsafe fn release_block(&mut self, block: Option<Block>) {
        let Some(Block { start, handle }) = block else { return };
        match handle {
            Some(handle) => self.p2p.shared_memory().expect("it gave the block").deregister(handle),
            // SAFETY: it came from `posix_memalign`.
            None => unsafe { libc::free(start.cast()) },
        }
    }

    /// `opens` is false for `MPI_MODE_NOSUCCEED`. It may be done by the time that this returns.
    pub fn start_fence(&mut self, id: WindowId, opens: bool) -> Result<RequestId> {
        self.spinning(|engine, spin| engine.rma().fence(id, opens, spin))
    }

    /// The same for `MPI_Win_start`.
    pub fn start_epoch(&mut self, id: WindowId, targets: &Group) -> Result<RequestId> {
        self.spinning(|engine, spin| engine.rma().start_epoch(id, targets, spin))
    }

    /// As [`Call::finish`], but now and then it serves other ranks even if there is nothing to wait
    /// for: a program may loop on a flush or a lock until one of their accesses arrives.
    #[inline(always)]
    pub fn finish_synchronising(&mut self, request: RequestId) -> Result<()> {
        if request == RequestId::DONE {
            self.poll_now_and_then();
        } else if !self.process.pace.scheduled {
            // A wait for CMA ends at its first poll.
            self.offer_turn_now_and_then();
        }
        self.finish(request)
    }

    fn allocate(&mut self, comm: &Communicator, size: usize, is_shared: bool) -> Result<Parts> {
        let pending = self.collectives().split_by_host(comm, true, 0)?;
        self.finish(pending.request)?;
        let host = pending.take().expect("every rank takes part");
        if is_shared && host.size() != comm.size() {
            let message = "a shared window's ranks must share memory: see MPI_Comm_split_type";
            return Err(Error::new(ErrorClass::RmaShared, message));
        }
        let sizes = self.allgather(&host, size)?;
        let rooms =
            sizes.iter().map(|&size| if is_shared { size } else { size.next_multiple_of(PAGE) });
        let total = rooms.clone().fold(0, usize::saturating_add);
        let controls = total.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
        let len = controls.saturating_add(sizes.len() * size_of::<Control>());
        let shared = if host.size() > 1 { self.share(&host, len)? } else { None };
        let parts = match shared {
            Some(block) => {
                let ranks = host.group().members().filter_map(|it| comm.group().rank_of(it));
                let starts = rooms.scan(block.start, |next, room| {
                    Some(std::mem::replace(next, next.wrapping_add(room)))
                });
                let controls = block.start.wrapping_add(controls).cast_const().cast::<Control>();
                let part = |(at, (rank, start))| (rank, start, Some(controls.wrapping_add(at)));
                Some((block, ranks.zip(starts).enumerate().map(part).collect()))
            }
            None if is_shared && host.size() > 1 => None,
            None => Block::private(size).map(|it| (it, vec![(comm.rank(), it.start, None)])),
        };
        match (self.all(comm, parts.is_some())?, parts) {
            (true, Some(parts)) => Ok(parts),
            (_, parts) => {
                // SAFETY: no window has been made of it.
                unsafe { self.release_block(parts.map(|(block, _)| block)) };
                let limits =
                    " (see kernel.shmmax, shmall and shmmni, or in containers `ulimit -f`)";
                let limits = if is_shared { limits } else { "" };
                let message = format!(
                    "a rank has no memory for the window; this host needs {total} bytes{limits}"
                );
                Err(Error::new(ErrorClass::NoMem, message))
            }
        }
    }

    /// A block that all of `host` have mapped, if that can be done.
    fn share(&mut self, host: &Communicator, size: usize) -> Result<Option<Block>> {
        let is_first = host.rank() == 0;
        let made =
            self.p2p.shared_memory().filter(|_| is_first).and_then(|it| it.expose(size).ok());
        let remote = made.map(|it| it.region.remote);
        let name = remote.map_or([0; 3], |it| [1, it.address, it.key]);
        let mapped = match self.allgather(host, name)?[0] {
            [1, address, key] if !is_first => {
                let remote = RemoteAddress { address, key };
                self.p2p.shared_memory().and_then(|it| it.map(remote, size).ok())
            }
            _ => made,
        };
        let block =
            mapped.map(|it| Block { start: it.start.as_ptr(), handle: Some(it.region.handle) });
        if self.all(host, block.is_some())? {
            return Ok(block);
        }
        // SAFETY: no window has been made of it.
        unsafe { self.release_block(block) };
        Ok(None)
    }

    fn allgather<T: Pod>(&mut self, comm: &Communicator, own: T) -> Result<Vec<T>> {
        let mut words = vec![own; comm.size() as usize];
        // SAFETY: the words outlive the collective.
        let receive =
            unsafe { Buffer::contiguous(words.as_mut_ptr().cast(), size_of_val(&words[..])) };
        let request =
            self.start_collective(comm, &Collective::Allgather { send: None, receive }, None)?;
        self.finish(request).and(Ok(words))
    }

    /// Whether it holds on every rank.
    fn all(&mut self, comm: &Communicator, holds: bool) -> Result<bool> {
        let mut flag = u8::from(holds);
        // SAFETY: the flag outlives the collective.
        let receive = unsafe { Buffer::typed(&raw mut flag, 1, &Basic::Uint8.into()) };
        let and = Collective::Allreduce { send: None, receive, op: Operation::LogicalAnd.into() };
        let request = self.start_collective(comm, &and, None)?;
        self.finish(request)?;
        Ok(flag != 0)
    }
}
