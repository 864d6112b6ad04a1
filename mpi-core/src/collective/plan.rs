//! The steps that one rank takes in a collective. They are taken as an algorithm writes them, until
//! one cannot be. That one and the rest are kept, and `run` takes them as messages complete.

use super::direct::Port;
use super::scratch::Scratch;
use super::script::Scripted;
use crate::communicator::{Communicator, Context};
use crate::config::Config;
use crate::datatype::Buffer;
use crate::group::Group;
use crate::op::{FloatMode, Reducer};
use crate::p2p::{LONGEST_IN_PLACE, RequestId};
use crate::peers::{Hosts, Peers};
use fabric_trait::Rank;
use std::borrow::Borrow;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

pub(crate) enum Step {
    Send(Rank, Buffer),
    /// For a receiver on this host to copy by itself.
    Offer(Rank, Buffer),
    Receive(Rank, Buffer),
    /// Until every send and receive so far is complete. There is one more at the end of a plan.
    Wait,
    /// Whether later sends and receives go on through waits, until a join.
    Background(bool),
    /// A wait for those too.
    Join,
    /// Swaps the rows and columns of a matrix of `columns` blocks of `len` bytes in a row.
    Transpose {
        from: Buffer,
        to: Box<Buffer>,
        columns: usize,
        len: usize,
    },
    /// As many bytes as both have.
    Copy {
        from: Buffer,
        to: Buffer,
    },
    /// With the plan's operation.
    Reduce(Operands),
    /// Later messages use this context and tag.
    Switch(Context, i32),
    CheckLengths(bool),
    /// A rank's block of `len` bytes does not fit its `room`. The plan goes no further.
    Misfit {
        from: Rank,
        len: usize,
        room: usize,
    },
    /// Looks at what has arrived, and may add steps, which come next.
    Then(Box<dyn FnOnce(&mut Plan) + Send>),
    /// Tells the engine of a communicator that has been made.
    Register(Arc<Communicator>),
    /// Until this request, which becomes the plan's, is complete.
    Await(RequestId),
    /// Has one of the application's threads ask a script what comes next.
    Resume(Box<Scripted>),
}

/// From this length a second copy costs a busy core more than a system call does.
pub(super) const OFFERED: usize = 32 << 10;

/// `out` becomes `left` combined with `right`. All are packed data, and `out` may be either.
pub(crate) struct Operands {
    pub left: *mut u8,
    pub right: *mut u8,
    pub out: *mut u8,
    pub len: usize,
}

// SAFETY: they point into buffers, which may be used from any thread.
unsafe impl Send for Operands {}

/// A round with more receives posts them, or most of its messages would come unexpected.
const MOST_IN_PLACE: usize = 12;

/// What lasts of a plan. It is used again, so that a collective allocates nothing.
#[derive(Default)]
pub(crate) struct Planned {
    /// Those that have not been taken.
    pub(super) steps: VecDeque<Step>,
    /// While steps are taken at once, the receives that the next wait is for.
    receives: Vec<(Rank, Buffer)>,
    pub reducer: Option<Reducer>,
    /// That of the call which started the reduction.
    pub float_mode: FloatMode,
    pub scratch: Scratch,
    starts: Vec<usize>,
    /// Whether the v forms send empty blocks too, so that their receivers can check the length.
    pub sends_empty_blocks: bool,
    /// As in the [`CollectiveSignature`](super::CollectiveSignature).
    pub has_slack: bool,
    /// As in the [`Config`].
    pub(super) segment_size: usize,
    /// Sends of this length are offers.
    offers_from: Option<usize>,
}

impl Planned {
    #[inline(always)]
    pub(super) fn drop_reducer(&mut self) {
        match &mut self.reducer {
            user @ Some(Reducer::User(_)) => *user = None,
            // It owns nothing, which saves a call.
            other => std::mem::forget(other.take()),
        }
    }
}

/// What an algorithm writes its steps to.
pub(crate) struct Plan<'a> {
    planned: &'a mut Planned,
    /// Until a step has had to be kept.
    port: Option<&'a mut dyn Port>,
}

impl Deref for Plan<'_> {
    type Target = Planned;

    #[inline(always)]
    fn deref(&self) -> &Planned {
        self.planned
    }
}

impl DerefMut for Plan<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Planned {
        self.planned
    }
}

impl<'a> Plan<'a> {
    #[inline(always)]
    pub(super) fn new(planned: &'a mut Planned, port: Option<&'a mut dyn Port>) -> Self {
        Self { planned, port }
    }

    /// Takes the last wait if it can. Returns whether no step is left.
    #[inline(always)]
    pub(super) fn finish(&mut self) -> bool {
        if !self.receives.is_empty() {
            self.wait();
        }
        self.port.is_some()
    }

    /// Keeps a step, and so all that follow it.
    #[inline(never)]
    pub fn push(&mut self, step: Step) {
        let Planned { steps, receives, .. } = &mut *self.planned;
        if self.port.take().is_some() && !receives.is_empty() {
            steps.extend(receives.drain(..).map(|(from, room)| Step::Receive(from, room)));
        }
        steps.push_back(step);
    }

    /// The same for a message. The step is made here, where it costs the callers no code.
    #[cold]
    #[inline(never)]
    fn keep(&mut self, step: fn(Rank, Buffer) -> Step, peer: Rank, data: &Buffer) {
        self.push(step(peer, data.clone()));
    }

    /// It starts at once, and the next wait is for it.
    #[inline(always)]
    pub fn send(&mut self, to: Rank, data: &Buffer) {
        if self.offers_from.is_some_and(|len| data.len() >= len) {
            self.keep(Step::Offer, to, data);
        } else if !self.port.as_mut().is_some_and(|port| port.try_send(to, data)) {
            self.keep(Step::Send, to, data);
        }
    }

    /// Likewise.
    #[inline(always)]
    pub fn receive(&mut self, from: Rank, room: &Buffer) {
        if self.port.is_some()
            && room.len() <= LONGEST_IN_PLACE
            && self.receives.len() < MOST_IN_PLACE
        {
            // Unlike a push, this makes room first and then writes it in place.
            self.receives.extend(std::iter::once_with(|| (from, room.clone())));
        } else {
            self.keep(Step::Receive, from, room);
        }
    }

    /// A receive, and then a wait.
    #[inline(always)]
    pub fn receive_now(&mut self, from: Rank, room: &Buffer) {
        if !self.receives.is_empty() {
            self.receive(from, room);
            self.wait();
        } else if !self.port.as_mut().is_some_and(|port| port.try_receive(from, room)) {
            self.keep(Step::Receive, from, room);
            self.push(Step::Wait);
        }
    }

    /// Ends a round whose sends have started, with the copy that the rank makes for itself, `count`
    /// receives and a wait. The closure names a receive, if it is to be made.
    #[inline(always)]
    pub fn end_round<B: Borrow<Buffer>>(
        &mut self,
        own: Option<(&Buffer, &Buffer)>,
        count: usize,
        receive: impl Fn(usize) -> Option<(Rank, B)>,
    ) {
        // A short copy is made while the others' messages are on their way.
        let is_short = own.is_none_or(|(from, _)| from.len() <= LONGEST_IN_PLACE);
        if let (Some((from, to)), true) = (own, is_short) {
            self.copy(from, to);
        }
        let polls = count <= MOST_IN_PLACE && is_short && self.receives.is_empty();
        for nth in 0..count {
            let Some((from, room)) = receive(nth) else { continue };
            let room = room.borrow();
            if !(polls && self.port.as_mut().is_some_and(|port| port.try_receive(from, room))) {
                self.keep(Step::Receive, from, room);
            }
        }
        if let (Some((from, to)), false) = (own, is_short) {
            self.copy(from, to);
        }
        self.wait();
    }

    /// A receive for [`Plan::end_round`], unless the block is empty and so is not sent.
    #[inline(always)]
    pub fn block_from<B: Borrow<Buffer>>(&self) -> impl Fn(Rank, B) -> Option<(Rank, B)> + use<B> {
        let travels = self.travels();
        move |from, room| travels(room.borrow()).then_some((from, room))
    }

    /// Whether a block is sent at all.
    #[inline(always)]
    fn travels(&self) -> impl Fn(&Buffer) -> bool + use<> {
        let sends_empty_blocks = self.sends_empty_blocks;
        move |block| sends_empty_blocks || !block.is_empty()
    }

    #[inline(always)]
    pub fn wait(&mut self) {
        if self.port.is_none() || !self.receives.is_empty() {
            self.wait_for_receives();
        }
    }

    #[inline(never)]
    fn wait_for_receives(&mut self) {
        let Some(port) = &mut self.port else { return self.push(Step::Wait) };
        let receives = &mut self.planned.receives;
        match receives.iter().position(|(from, room)| !port.try_receive(*from, room)) {
            None => receives.clear(),
            Some(taken) => {
                receives.drain(..taken);
                self.push(Step::Wait);
            }
        }
    }

    #[inline(always)]
    pub fn copy(&mut self, from: &Buffer, to: &Buffer) {
        match &mut self.port {
            _ if from.is_empty() || is_same(from, to) => {}
            // A long one would keep this round's receives from being posted.
            Some(port) if from.len() <= LONGEST_IN_PLACE => port.copy(from, to),
            _ => self.keep_copy(from, to),
        }
    }

    #[cold]
    fn keep_copy(&mut self, from: &Buffer, to: &Buffer) {
        self.push(Step::Copy { from: from.clone(), to: to.clone() });
    }

    /// All three must be contiguous.
    #[inline(always)]
    pub fn reduce(&mut self, left: &Buffer, right: &Buffer, out: &Buffer) {
        let len = out.len();
        let start = |data: &Buffer| {
            data.as_contiguous().filter(|_| data.len() == len).expect("operands are packed alike")
        };
        if len == 0 {
            return;
        }
        let (left, right, out) = (start(left), start(right), start(out));
        if let (Some(port), Some(Reducer::Kernel(kernel, _))) =
            (&mut self.port, &self.planned.reducer)
        {
            // SAFETY: the operands are the collective's own memory, and whole elements.
            FloatMode::without_traps_here(|| unsafe { kernel(left, right, out, len) });
            return port.note_work(len);
        }
        self.push(Step::Reduce(Operands { left, right, out, len }));
    }

    /// Whether the lengths of later messages are part of their signatures.
    pub fn check_lengths(&mut self, checks: bool) {
        match &mut self.port {
            Some(port) if self.planned.receives.is_empty() => port.signer().checks_lengths = checks,
            _ => self.push(Step::CheckLengths(checks)),
        }
    }

    /// Lends `write` where each of these lengths starts, then where the last ends.
    #[inline(always)]
    pub fn with_starts(
        &mut self,
        lengths: impl Iterator<Item = usize>,
        write: impl FnOnce(&mut Self, &[usize]),
    ) {
        let mut starts = std::mem::take(&mut self.starts);
        starts.clear();
        starts.push(0);
        lengths.for_each(|len| starts.push(starts[starts.len() - 1] + len));
        write(self, &starts);
        self.starts = starts;
    }

    /// Two copies through shared memory are quick only while two cores share them. Where every core
    /// is busy, or one rank sends to many, `write`'s messages are copied once from `len` bytes on.
    pub fn offering(&mut self, len: usize, write: impl FnOnce(&mut Self)) {
        let before = self.offers_from.replace(len);
        write(self);
        self.offers_from = before;
    }

    #[inline(always)]
    pub fn send_block(&mut self, to: Rank, data: &Buffer) {
        if self.travels()(data) {
            self.send(to, data);
        }
    }

    #[inline(always)]
    pub fn receive_block(&mut self, from: Rank, data: &Buffer) {
        if self.travels()(data) {
            self.receive(from, data);
        }
    }

    pub fn switch(&mut self, context: Context, tag: i32) {
        self.push(Step::Switch(context, tag));
    }

    /// Calls `next` once everything before it is complete.
    pub fn then(&mut self, next: impl FnOnce(&mut Plan) + Send + 'static) {
        self.wait();
        if self.port.is_some() { next(self) } else { self.push(Step::Then(Box::new(next))) }
    }

    /// Memory that lasts as long as the collective.
    #[inline(always)]
    pub fn scratch(&mut self, len: usize) -> Buffer {
        self.scratch.take(len)
    }

    /// Scratch memory that holds these values.
    pub fn constant<T: bytemuck::Pod>(&mut self, values: &[T]) -> Buffer {
        let scratch = self.scratch(size_of_val(values));
        scratch.unpack(0, bytemuck::cast_slice(values));
        scratch
    }

    /// Where to build packed data that is then copied to `data`: `data` itself, if it can be.
    #[inline(always)]
    pub fn packed_room(&mut self, data: &Buffer) -> Buffer {
        match data.as_contiguous() {
            Some(_) => data.part(0, data.len()),
            None => self.scratch(data.len()),
        }
    }

    /// `data` as contiguous bytes.
    #[inline(always)]
    pub fn packed(&mut self, data: &Buffer) -> Buffer {
        let packed = self.packed_room(data);
        self.copy(data, &packed);
        packed
    }

    /// As in MPICH, a user's function gets the whole vector: programs pass it structs as
    /// `MPI_BYTE`.
    pub fn may_cut(&self) -> bool {
        !matches!(self.reducer, Some(Reducer::User(_)))
    }

    /// Has `write` plan `len` bytes of a reduction in turn, given the offset and longest length of
    /// each segment. All use the same scratch memory, which so stays small and in the cache.
    #[inline]
    pub fn in_segments(
        &mut self,
        len: usize,
        longest: usize,
        mut write: impl FnMut(&mut Self, usize, usize),
    ) {
        if len <= longest || !self.may_cut() {
            return write(self, 0, usize::MAX);
        }
        let mark = self.scratch.mark();
        for offset in (0..len).step_by(longest) {
            write(self, offset, longest);
            self.wait();
            self.scratch.rewind(mark);
        }
    }

    /// Has `write` plan five stages for each of `segments`. Even stages are within the host. Odd ones
    /// only start messages, which then cross the network while other segments are worked on.
    pub fn pipeline(&mut self, segments: usize, mut write: impl FnMut(&mut Self, usize, usize)) {
        // The stages of one beat in their order, each with the beats that it runs behind the first.
        const BEAT: [(usize, usize); 5] = [(2, 2), (1, 1), (3, 2), (0, 0), (4, 3)];
        for beat in 0..segments + 3 {
            for (stage, lag) in BEAT {
                if let Some(segment) = beat.checked_sub(lag).filter(|&it| it < segments) {
                    self.push(Step::Background(stage % 2 == 1));
                    self.offering(OFFERED, |plan| write(plan, stage, segment));
                    self.push(if stage % 2 == 1 { Step::Background(false) } else { Step::Wait });
                }
            }
            self.push(Step::Join);
        }
    }

    pub fn segment(&self) -> usize {
        Config::whole_segment(self.segment_size)
    }

    #[inline(always)]
    pub fn commutes(&self) -> bool {
        self.reducer.as_ref().is_none_or(Reducer::commutes)
    }

    /// The bytes of one element of the reduction.
    pub fn unit(&self) -> usize {
        self.reducer.as_ref().map_or(1, Reducer::unit)
    }
}

#[inline]
pub(super) fn is_same(a: &Buffer, b: &Buffer) -> bool {
    a.as_contiguous().is_some() && a.as_contiguous() == b.as_contiguous()
}

/// The values in scratch memory.
pub(crate) fn values<T: bytemuck::Pod>(data: &Buffer) -> Vec<T> {
    let mut values = vec![T::zeroed(); data.len() / size_of::<T>()];
    data.pack(0, bytemuck::cast_slice_mut(&mut values));
    values
}

/// The ranks that run an algorithm: a communicator's, one host's, or the hosts' leaders.
#[derive(Clone, Copy)]
pub(crate) struct Team<'a> {
    group: &'a Group,
    pub me: usize,
    pub size: usize,
    /// A process that takes the place of one member.
    substitute: Option<(usize, Rank)>,
}

impl<'a> Team<'a> {
    #[inline]
    pub fn new(group: &'a Group, me: u32) -> Self {
        Self { group, me: me as usize, size: group.size() as usize, substitute: None }
    }

    pub fn group(&self) -> &'a Group {
        self.group
    }

    /// It looks at every member. A communicator remembers its own.
    pub fn hosts(&self, peers: &Peers) -> Option<Arc<Hosts>> {
        Hosts::new(self.group, self.member(self.me), peers)
    }

    pub fn with_substitute(self, place: usize, process: Rank) -> Self {
        Self { substitute: Some((place, process)), ..self }
    }

    /// Places count round the team: `place` may be up to twice its size.
    #[inline]
    pub fn wrap(&self, place: usize) -> usize {
        if place >= self.size { place - self.size } else { place }
    }

    #[inline(always)]
    pub fn member(&self, place: usize) -> Rank {
        match (self.wrap(place), self.substitute) {
            (place, Some((taken, process))) if place == taken => process,
            (place, _) => self.group.member(place as u32),
        }
    }
}
