//! Checks one rank's arguments to a collective, so that the algorithms can trust them.

use super::{Collective, CollectiveKind as Kind, CollectiveSignature, Root, alltoall};
use crate::communicator::Communicator;
use crate::datatype::{Buffer, quotient};
use crate::error::{Error, ErrorClass, Result, bail};
use crate::op::{Op, Reducer};

struct Checker<'a> {
    comm: &'a Communicator,
    /// The costly checks are on.
    is_strict: bool,
    /// Room to spare is refused too.
    is_exact: bool,
    signature: CollectiveSignature,
    reducer: &'a mut Option<Reducer>,
}

/// What a rank does in a rooted collective. The root of an intra-communicator does both.
#[derive(Clone, Copy)]
struct Role {
    is_root: bool,
    takes_part: bool,
}

/// Which way the data goes between a rank's own buffer and its block in the buffer of all.
#[derive(Clone, Copy)]
enum Flow {
    IntoBlock,
    OutOfBlock,
}

impl Collective {
    /// Checks this rank's arguments without starting anything.
    pub fn check(&self, comm: &Communicator) -> Result<()> {
        self.signature(comm, (false, false), &mut None).map(drop)
    }

    /// Gives a reduction its `reducer`, which must be `None`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn signature(
        &self,
        comm: &Communicator,
        (is_strict, is_exact): (bool, bool),
        reducer: &mut Option<Reducer>,
    ) -> Result<CollectiveSignature> {
        let signature = CollectiveSignature::on(Kind::Barrier);
        let mut it = Checker { comm, is_strict, is_exact, signature, reducer };
        it.signature.kind = match self {
            Self::Barrier => Kind::Barrier,
            Self::Bcast { buffer, root } => {
                it.root(*root)?;
                it.agree_on(buffer.len());
                Kind::Bcast
            }
            Self::Gather { send, receive, root } => {
                it.rooted(send, receive, *root, Flow::IntoBlock).and(Ok(Kind::Gather))?
            }
            Self::Scatter { send, receive, root } => {
                it.rooted(receive, send, *root, Flow::OutOfBlock).and(Ok(Kind::Scatter))?
            }
            Self::Gatherv { send, receive, root } => {
                it.rooted_v(send, receive, *root, Flow::IntoBlock).and(Ok(Kind::Gatherv))?
            }
            Self::Scatterv { send, receive, root } => {
                it.rooted_v(receive, send, *root, Flow::OutOfBlock).and(Ok(Kind::Scatterv))?
            }
            Self::Allgather { send, receive } => {
                it.unrooted(send.as_ref().map(Buffer::len), receive)?;
                Kind::Allgather
            }
            Self::Alltoall { send, receive } => {
                let sent = send.as_ref().map(|send| it.block(send)).transpose()?;
                it.unrooted(sent, receive)?;
                if let (Some(sent), false) = (sent, comm.is_inter()) {
                    it.agree_on(sent);
                }
                // Blocks that are forwarded together must be of one length.
                let forwards = |len| alltoall::forwards(comm.size() as usize, len as usize);
                if !it.signature.bytes.is_some_and(forwards) {
                    it.allow_slack();
                }
                Kind::Alltoall
            }
            Self::Allgatherv { send, receive } => {
                it.unrooted_v(send.as_ref(), receive, Flow::IntoBlock)?;
                Kind::Allgatherv
            }
            Self::Alltoallv { send, receive } => {
                send.as_ref()
                    .map_or(Ok(()), |send| listed(send.len(), comm.remote_size() as usize))?;
                let own =
                    send.as_ref().map(|send| send.get(comm.rank() as usize).unwrap_or(&send[0]));
                it.unrooted_v(own, receive, Flow::IntoBlock)?;
                it.allow_slack();
                Kind::Alltoallv
            }
            Self::Reduce { send, receive, op, root } => {
                let role = it.root(*root)?;
                if role.takes_part {
                    it.reduction(send, receive, op, role.is_root, role.is_root)?;
                } else {
                    it.operation(op, receive, role.is_root)?;
                }
                Kind::Reduce
            }
            Self::Allreduce { send, receive, op } => {
                it.reduction(send, receive, op, true, true)?;
                Kind::Allreduce
            }
            Self::Scan { send, receive, op } => {
                comm.require_intra("a scan")?;
                it.reduction(send, receive, op, true, true)?;
                Kind::Scan
            }
            Self::Exscan { send, receive, op } => {
                comm.require_intra("a scan")?;
                it.reduction(send, receive, op, true, comm.rank() > 0)?;
                Kind::Exscan
            }
            Self::ReduceScatterBlock { send, receive, op } => {
                let count =
                    quotient(send.as_ref().unwrap_or(receive).count(), comm.size() as usize);
                it.scattered(send, receive, op, count, count * comm.size() as usize)?;
                Kind::ReduceScatterBlock
            }
            Self::ReduceScatter { send, receive, op, counts } => {
                listed(counts.len(), comm.size() as usize)?;
                let total =
                    counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
                it.scattered(send, receive, op, counts[comm.rank() as usize], total)?;
                Kind::ReduceScatter
            }
            Self::NeighborAllgather { receive, .. } => {
                listed(receive.len(), comm.require_topology()?.degrees(comm.rank()).0)?;
                it.allow_slack();
                Kind::NeighborAllgather
            }
            Self::NeighborAlltoall { send, receive } => {
                let (sources, destinations) = comm.require_topology()?.degrees(comm.rank());
                listed(receive.len(), sources).and(listed(send.len(), destinations))?;
                it.allow_slack();
                Kind::NeighborAlltoall
            }
        };
        Ok(it.signature)
    }
}

#[inline(always)]
fn listed(given: usize, needed: usize) -> Result<()> {
    if given != needed {
        bail!(Count, "{given} blocks are given where {needed} are needed");
    }
    Ok(())
}

#[inline(always)]
fn same_length(given: usize, needed: usize) -> Result<()> {
    if given != needed {
        return Err(other_length(given, needed));
    }
    Ok(())
}

#[cold]
fn other_length(given: usize, needed: usize) -> Error {
    let class = if given > needed { ErrorClass::Truncate } else { ErrorClass::Count };
    Error::new(class, format!("one buffer has {given} bytes where the other calls for {needed}"))
}

impl Checker<'_> {
    #[inline(always)]
    fn agree_on(&mut self, bytes: usize) {
        self.signature.bytes = Some(bytes as u64);
    }

    #[inline(always)]
    fn allow_slack(&mut self) {
        self.signature.has_slack = !self.is_exact;
    }

    /// Checks the copy that a rank makes for itself. MPICH skips one that has no room at all.
    #[inline(always)]
    fn own_copy(&self, own: usize, block: usize, flow: Flow) -> Result<()> {
        let (sent, room) = match flow {
            Flow::IntoBlock => (own, block),
            Flow::OutOfBlock => (block, own),
        };
        if !self.is_exact && (sent < room || room == 0) { Ok(()) } else { same_length(sent, room) }
    }

    #[inline(always)]
    fn root(&mut self, root: Root) -> Result<Role> {
        let (comm, is_inter) = (self.comm, self.comm.is_inter());
        match root {
            Root::Rank(root) if root < comm.remote_size() => {
                self.signature.root = Some(root);
                Ok(Role { is_root: !is_inter && root == comm.rank(), takes_part: true })
            }
            Root::Rank(root) => {
                bail!(Root, "the root {root} is not among {} ranks", comm.remote_size())
            }
            _ if is_inter => {
                self.signature.root = (root == Root::Here).then_some(comm.rank());
                Ok(Role { is_root: root == Root::Here, takes_part: false })
            }
            _ => {
                bail!(Root, "MPI_ROOT and MPI_PROC_NULL are roots only in an inter-communicator")
            }
        }
    }

    #[inline(always)]
    fn in_place(&self, is_asked: bool, is_allowed: bool) -> Result<()> {
        if is_asked && (!is_allowed || self.comm.is_inter()) {
            let place = if is_allowed { "in an inter-communicator" } else { "but at the root" };
            bail!(Buffer, "MPI_IN_PLACE is not allowed {place}");
        }
        Ok(())
    }

    /// The bytes of one block, in a buffer with one for each peer.
    #[inline(always)]
    fn block(&self, all: &Buffer) -> Result<usize> {
        let (peers, size) = (self.comm.remote_size() as usize, all.element_size());
        let block = quotient(all.len(), size.saturating_mul(peers).max(1)) * size;
        if block * peers != all.len() {
            bail!(Count, "{} elements do not divide among {peers} ranks", all.count());
        }
        Ok(block)
    }

    #[inline(always)]
    fn rooted(
        &mut self,
        mine: &Option<Buffer>,
        all: &Buffer,
        root: Root,
        flow: Flow,
    ) -> Result<()> {
        self.allow_slack();
        let role = self.root(root)?;
        self.in_place(role.takes_part && mine.is_none(), role.is_root)?;
        let mine = mine.as_ref().filter(|_| role.takes_part).map(Buffer::len);
        let block = if role.is_root { self.block(all)? } else { mine.unwrap_or(0) };
        self.agree_on(block);
        self.own_copy(mine.unwrap_or(block), block, flow)
    }

    #[inline(always)]
    fn rooted_v(
        &mut self,
        mine: &Option<Buffer>,
        all: &[Buffer],
        root: Root,
        flow: Flow,
    ) -> Result<()> {
        self.allow_slack();
        match self.root(root)? {
            Role { is_root: true, takes_part: true } => self.unrooted_v(mine.as_ref(), all, flow),
            Role { is_root: true, .. } => listed(all.len(), self.comm.remote_size() as usize),
            Role { takes_part, .. } => self.in_place(takes_part && mine.is_none(), false),
        }
    }

    #[inline(always)]
    fn unrooted(&mut self, sent_block: Option<usize>, receive: &Buffer) -> Result<()> {
        self.in_place(sent_block.is_none(), true)?;
        let block = self.block(receive)?;
        // The two groups of an inter-communicator may send different amounts.
        if self.comm.is_inter() {
            return Ok(());
        }
        self.agree_on(block);
        let sent = sent_block.unwrap_or(block);
        // The other ranks would get nothing of what is sent.
        if block == 0 {
            same_length(sent, block)
        } else {
            self.own_copy(sent, block, Flow::IntoBlock)
        }
    }

    #[inline(always)]
    fn unrooted_v(&mut self, own: Option<&Buffer>, all: &[Buffer], flow: Flow) -> Result<()> {
        self.in_place(own.is_none(), true)?;
        listed(all.len(), self.comm.remote_size() as usize)?;
        let own = own.filter(|_| !self.comm.is_inter());
        own.map_or(Ok(()), |own| {
            self.own_copy(own.len(), all[self.comm.rank() as usize].len(), flow)
        })
    }

    #[inline(always)]
    fn operation(&mut self, op: &Op, data: &Buffer, is_significant: bool) -> Result<()> {
        if is_significant {
            // There is none to drop, which the compiler cannot see.
            std::mem::forget(self.reducer.replace(op.reducer(&data.datatype())?));
            if let Some(Reducer::User(user)) = self.reducer
                && !data.is_empty()
            {
                user.check_room()?;
            }
        }
        if let Op::Predefined(operation) = op {
            self.signature.operation = Some(*operation);
        }
        self.signature.details = if self.is_strict { data.signature(data.len()) } else { 0 };
        self.agree_on(data.len());
        Ok(())
    }

    #[inline(always)]
    fn reduction(
        &mut self,
        send: &Option<Buffer>,
        receive: &Buffer,
        op: &Op,
        may_be_in_place: bool,
        gets_result: bool,
    ) -> Result<()> {
        self.in_place(send.is_none(), may_be_in_place)?;
        let input = send.as_ref().unwrap_or(receive);
        self.operation(op, input, true)?;
        if gets_result { same_length(input.len(), receive.len()) } else { Ok(()) }
    }

    #[inline(always)]
    fn scattered(
        &mut self,
        send: &Option<Buffer>,
        receive: &Buffer,
        op: &Op,
        count: usize,
        total: usize,
    ) -> Result<()> {
        self.reduction(send, receive, op, true, false)?;
        let input = send.as_ref().unwrap_or(receive);
        let size = input.datatype().size();
        same_length(input.len(), total.saturating_mul(size))?;
        if send.is_some() && count > 0 {
            same_length(count * size, receive.len())?;
        }
        Ok(())
    }
}
