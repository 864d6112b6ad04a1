//! Puts, gets and accumulates, at the rank that calls them.

use super::Rma;
use super::atomics::{check_swap, element};
use super::locks::Lock;
use super::window::{Window, WindowId};
use super::wire::{self, RmaHeader, Way};
use crate::datatype::{Buffer, Datatype};
use crate::error::{Error, ErrorClass, Result, bail};
use crate::op::{FloatMode, Operation};
use crate::p2p::{Composite, Outbound, Owner, Parent, RequestId, SendMode, Status};
use fabric_trait::Fabric;

/// Longer data goes as a message, which is copied less often.
const MOST_INLINE: usize = 2048;

/// Some of a rank's part of a window.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub rank: u32,
    pub displacement: i64,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// What to do to a target. The buffers must stay valid until the access is complete here.
#[derive(Clone, Debug)]
pub enum Access {
    /// From this buffer.
    Put(Buffer),
    /// Into this buffer.
    Get(Buffer),
    /// `result` gets what the target held before.
    Accumulate { data: Buffer, operation: Operation, result: Option<Buffer> },
    /// The target takes `data` if it holds `compare`, and `result` gets what it held.
    CompareAndSwap { data: Buffer, compare: Buffer, result: Buffer },
}

/// An operation whose messages are not all complete.
pub(super) struct Issued {
    window: WindowId,
    target: u32,
    request: RequestId,
    header: RmaHeader,
    /// What is sent as messages, and where the answer goes.
    data: Buffer,
    answer: Option<Buffer>,
    /// Where the next segment starts.
    offset: usize,
    /// The messages under way.
    parts: u32,
    answered: usize,
    /// Memory of Keel's own that the messages use.
    _kept: [Vec<u8>; 2],
}

/// An operation and all that goes with it.
#[derive(Default)]
struct RmaOperation {
    header: RmaHeader,
    layout: Vec<u8>,
    data: Buffer,
    answer: Option<Buffer>,
    kept: Vec<u8>,
}

/// # Safety
/// The vector must be kept, and left alone, while the buffer is in use.
pub(super) unsafe fn buffer_of(bytes: &mut Vec<u8>) -> Buffer {
    // SAFETY: as the caller promised.
    unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) }
}

impl<F: Fabric> Rma<'_, F> {
    /// Starts an access, once [`Rma::prepare_access`] is complete. If a request is wanted, it completes when the buffers are free again.
    /// Otherwise it is [`RequestId::DONE`], and only a synchronisation says when they are.
    #[inline(always)]
    pub fn access(
        &mut self,
        id: WindowId,
        target: Target,
        access: &Access,
        wants_request: bool,
    ) -> Result<RequestId> {
        // The fast path: the target is one run of memory that is mapped here.
        let Some((place, len)) = self.window(id).mapped(target) else {
            return self.locate_and_access(id, target, access, wants_request);
        };
        if let Access::Put(data) | Access::Get(data) = access {
            let Some(start) = data.as_contiguous().filter(|_| data.len() == len) else {
                return self.locate_and_access(id, target, access, wants_request);
            };
            let is_put = matches!(access, Access::Put(_));
            let (from, to) = if is_put { (start, place) } else { (place, start) };
            // SAFETY: the window holds the place, and the data's maker keeps it valid.
            unsafe { fabric_trait::bytes::move_bytes(from, to, len) };
            if is_put {
                self.p2p.journal_mut().note_work(len);
            }
            return Ok(RequestId::DONE);
        }
        fits(access, len)?;
        // SAFETY: the window holds the place.
        let place = || unsafe { Buffer::contiguous(place, len) };
        if len == 0 || self.update_here(id, (target.rank, target.datatype), &place(), access)? {
            return Ok(RequestId::DONE);
        }
        self.operate(id, target, &place(), access, wants_request)
    }

    #[inline(never)]
    fn locate_and_access(
        &mut self,
        id: WindowId,
        target: Target,
        access: &Access,
        wants_request: bool,
    ) -> Result<RequestId> {
        let window = self.window(id);
        let located = window.locate(target)?;
        window.peers[target.rank as usize].has_shared_lock |=
            window.all_locked == Some(Lock::Shared);
        let Some((offset, len)) = located else {
            return fits(access, 0).and(Ok(RequestId::DONE));
        };
        fits(access, len)?;
        let base = window.peers[target.rank as usize].base;
        let is_own = target.rank == window.comm.rank();
        // SAFETY: it lies in the window, and is touched only where that is mapped here.
        let place = unsafe { Buffer::typed(at(base, offset), target.count, target.datatype) };
        match access {
            Access::Put(data) if is_own || !base.is_null() => {
                data.copy_to(&place);
                self.p2p.journal_mut().note_work(data.len());
            }
            Access::Get(result) if is_own || !base.is_null() => place.copy_to(result),
            _ if self.update_here(id, (target.rank, target.datatype), &place, access)? => {}
            _ => {
                let direct = self.access_directly(id, target, &place, access, wants_request);
                return direct
                    .map_or_else(|| self.operate(id, target, &place, access, wants_request), Ok);
            }
        }
        Ok(RequestId::DONE)
    }

    #[inline(never)]
    pub(super) fn operate(
        &mut self,
        id: WindowId,
        target: Target,
        place: &Buffer,
        access: &Access,
        wants_request: bool,
    ) -> Result<RequestId> {
        let mut op = RmaOperation::new(access, target.datatype)?;
        let window = self.window(id);

        let start = place.as_contiguous().unwrap_or_else(|| {
            let layout = postcard::to_stdvec(target.datatype.layout());
            op.layout = layout.expect("a layout is plain data");
            place.origin()
        });
        let base = window.peers[target.rank as usize].base;
        op.header.offset = start.addr().wrapping_sub(base.addr()) as i64;
        op.header.target_len = place.len() as u64;
        window.recent_operations = window.recent_operations.saturating_add(1);
        op.header.layout_len = u32::try_from(op.layout.len()).map_err(|_| {
            Error::new(ErrorClass::Type, "the target's datatype takes more than 4 GiB to describe")
        })?;
        if op.answer.is_none()
            && !std::mem::replace(&mut window.peers[target.rank as usize].is_unconfirmed, true)
        {
            window.unconfirmed.insert(target.rank);
        }
        Ok(self.issue(id, target.rank, op, wants_request))
    }

    /// Asks `target` to confirm all earlier operations. `kind` is a flush or an unlock.
    pub(super) fn confirm(&mut self, id: WindowId, target: u32, kind: u8) {
        self.window(id).peers[target as usize].is_unconfirmed = false;
        let mut op = RmaOperation {
            header: RmaHeader { kind, ..RmaHeader::default() },
            kept: vec![0],
            ..RmaOperation::default()
        };
        // SAFETY: the operation's memory is kept until its answer has come.
        op.answer = Some(unsafe { buffer_of(&mut op.kept) });
        self.issue(id, target, op, false);
    }

    fn issue(
        &mut self,
        id: WindowId,
        target: u32,
        op: RmaOperation,
        wants_request: bool,
    ) -> RequestId {
        let RmaOperation { mut header, mut layout, data, answer, kept } = op;
        let key = self.state.issued.vacant_key() as u32;
        let window = self.window(id);
        let to = window.comm.peer(target);
        header.window = window.infos[target as usize].window;
        header.ticket = window.next_ticket();
        header.data_len = data.len() as u64;
        let whole = size_of::<RmaHeader>() + layout.len() + data.len();
        let is_inline = whole <= self.p2p.longest_active_message(to).min(MOST_INLINE);

        let mut frame = std::mem::take(&mut self.state.frame);
        frame.clear();
        frame.extend_from_slice(bytemuck::bytes_of(&header));
        if is_inline {
            frame.extend_from_slice(&layout);
            frame.resize(whole, 0);
            data.pack(0, &mut frame[whole - data.len()..]);
        }
        self.p2p.send_active_message(to, &frame);
        self.state.frame = frame;

        // SAFETY: the layout is kept below, if its send is not complete.
        let described = if is_inline { Buffer::empty() } else { unsafe { buffer_of(&mut layout) } };
        let mut issued = Issued {
            window: id,
            target,
            request: RequestId::DONE,
            header,
            data: if is_inline { Buffer::empty() } else { data },
            answer,
            offset: 0,
            parts: 0,
            answered: 0,
            _kept: [layout, kept],
        };
        self.exchange(key, &mut issued, described, None);
        self.start_segments(key, &mut issued);
        if issued.parts == 0 {
            return RequestId::DONE;
        }
        if wants_request {
            issued.request = self.p2p.start_composite(Composite::Access);
        }
        let request = issued.request;
        self.state.issued.insert(Some(issued));
        let window = self.window(id);
        window.unfinished += 1;
        window.peers[target as usize].unfinished += 1;
        request
    }

    /// Starts segments until one must be waited for. All but an accumulate are one segment.
    fn start_segments(&mut self, key: u32, issued: &mut Issued) {
        let len = issued.header.segmented_len();
        let segment = if len > 0 { self.p2p.config().segment() } else { usize::MAX };
        while issued.offset == 0 || issued.parts == 0 && issued.offset < len {
            let data = issued.data.clipped(issued.offset, segment);
            let answer = issued.answer.as_ref().map(|it| it.clipped(issued.offset, segment));
            self.exchange(key, issued, data, answer);
            issued.offset += segment;
        }
    }

    fn exchange(&mut self, key: u32, issued: &mut Issued, data: Buffer, answer: Option<Buffer>) {
        let (me, ticket) = (self.p2p.config().rank, issued.header.ticket);
        let comm = &self.window(issued.window).comm;
        let (to, context) = (comm.peer(issued.target), comm.context());
        let owner = Owner::Parent(Parent::Issued(key));
        if !data.is_empty() {
            let outbound =
                Outbound { to, envelope: Way::Out.envelope(context, me, ticket), signature: 0 };
            let send = self.p2p.start_send(outbound, &data, SendMode::Standard, owner);
            issued.parts += u32::from(send != RequestId::DONE);
        }
        if let Some(answer) = answer {
            self.p2p.start_receive(Way::Back.pattern(context, to, ticket), 0, &answer, owner);
            issued.parts += 1;
        }
    }

    pub(crate) fn on_issued_part(&mut self, key: u32, status: &Status) {
        let Some(mut issued) = self.state.issued[key as usize].take() else { return };
        issued.answered += status.len;
        issued.parts -= 1;
        self.start_segments(key, &mut issued);
        if issued.parts > 0 {
            self.state.issued[key as usize] = Some(issued);
            return;
        }
        self.state.issued.remove(key as usize);
        let Issued { window: id, target, request, answered, .. } = issued;
        let expected = issued.answer.as_ref().map_or(0, |_| issued.header.target_len as usize);
        let error = (answered != expected).then(|| {
            let message =
                format!("an access to rank {target} lies outside the memory that it has attached");
            Box::new(Error::new(ErrorClass::RmaRange, message))
        });
        if request != RequestId::DONE {
            self.p2p.complete(request, Status { error: error.clone(), ..Status::default() });
        }
        let window = self.window(id);
        window.error = window.error.take().or(error);
        window.unfinished -= 1;
        window.peers[target as usize].unfinished -= 1;
        self.wake_settled(id);
    }
}

/// A dynamic window has no base, and its offsets are addresses.
#[inline]
pub(super) fn at(base: *mut u8, offset: i64) -> *mut u8 {
    if base.is_null() {
        std::ptr::with_exposed_provenance_mut(offset as usize)
    } else {
        base.wrapping_offset(offset as isize)
    }
}

impl Window {
    /// Where the target is mapped here, and its bytes, if it has no gaps and its epoch is open.
    #[inline(always)]
    fn mapped(
        &self,
        Target { rank, displacement, count, datatype }: Target,
    ) -> Option<(*mut u8, usize)> {
        let basic = datatype.as_basic().filter(|basic| basic.size() == basic.extent())?;
        let (info, base) = (self.infos.get(rank as usize)?, self.peers.get(rank as usize)?.base);
        let offset = usize::try_from(displacement).ok()?.checked_mul(info.unit)?;
        let len = count.checked_mul(basic.size())?;
        let is_inside = offset.checked_add(len)? <= info.size;
        (is_inside && !base.is_null() && self.is_open(rank))
            .then(|| (base.wrapping_add(offset), len))
    }

    /// The target's offset and packed bytes, unless it is empty.
    #[inline]
    fn locate(
        &self,
        Target { rank, displacement, count, datatype }: Target,
    ) -> Result<Option<(i64, usize)>> {
        self.check_rank(rank)?;
        self.check_epoch(rank)?;
        let info = &self.infos[rank as usize];
        if displacement < 0 && self.attached.is_none() {
            bail!(Disp, "the displacement {displacement} is negative");
        }
        let (offset, len) =
            (displacement.checked_mul(info.unit as i64), count.checked_mul(datatype.size()));
        match (offset, len, datatype.span(count)) {
            (_, Some(0), _) => Ok(None),
            (Some(offset), Some(len), Some(span)) if self.holds(rank, offset, span) => {
                Ok(Some((offset, len)))
            }
            _ => {
                let room = match self.attached {
                    Some(_) => "the memory that it has attached".to_owned(),
                    None => format!("its {} bytes, in units of {}", info.size, info.unit),
                };
                bail!(
                    RmaRange,
                    "{count} elements at displacement {displacement} of rank {rank} lie outside {room}"
                )
            }
        }
    }
}

/// As between a send and a receive, what is moved must fit where it goes.
#[inline(always)]
fn fits(access: &Access, target_len: usize) -> Result<()> {
    let (data, result) = match access {
        Access::Put(data) => (data.len(), target_len),
        Access::Get(result) => (0, result.len()),
        Access::Accumulate { data, result, .. } => {
            (data.len(), result.as_ref().map_or(target_len, Buffer::len))
        }
        Access::CompareAndSwap { data, compare, result } => {
            (data.len().max(compare.len()), result.len())
        }
    };
    if data > target_len || result < target_len {
        let (len, room) = if data > target_len { (data, target_len) } else { (target_len, result) };
        bail!(Truncate, "{len} bytes are moved, but their place holds {room}");
    }
    Ok(())
}

impl RmaOperation {
    fn new(access: &Access, target: &Datatype) -> Result<Self> {
        let mut op = Self::default();
        (op.header.kind, op.data, op.answer) = match access {
            Access::Put(data) => (wire::PUT, data.clone(), None),
            Access::Get(result) => (wire::GET, Buffer::empty(), Some(result.clone())),
            Access::Accumulate { data, operation, result } => {
                op.header.operation = *operation as u8;
                op.header.float_mode = FloatMode::of_this_thread();
                let basic = element(*operation, data, target)?;
                op.header.basic = operation.kernel(basic).and(Ok(basic as u8))?;
                let kind = if result.is_some() { wire::GET_ACCUMULATE } else { wire::ACCUMULATE };
                (kind, data.clone(), result.clone())
            }
            Access::CompareAndSwap { data, compare, result } => {
                check_swap(data, compare, target)?;
                op.kept = [data.to_vec(), compare.to_vec()].concat();
                // SAFETY: the operation's memory is kept until its messages are complete.
                (wire::COMPARE_AND_SWAP, unsafe { buffer_of(&mut op.kept) }, Some(result.clone()))
            }
        };
        Ok(op)
    }
}
