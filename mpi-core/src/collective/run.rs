//! Takes the steps of plans as their messages complete.

use super::creation::Registry;
use super::direct::{Direct, NoSpin};
use super::plan::{Operands, Plan, Planned, Step};
use super::recent::RecentCalls;
use super::script::Scripted;
use super::signatures::Signer;
use super::{CollectiveCall, Collectives};
use crate::datatype::Buffer;
use crate::error::Error;
use crate::matching::Envelope;
use crate::op::{FloatMode, Reducer, UserReducer};
use crate::p2p::{
    Arrival, Composite, Finding, Owner, Parent, RequestId, SendMode, SpinBudget, Status,
};
use crate::peers::Peers;
use crate::planted::planted;
use fabric_trait::{Fabric, Rank};
use std::collections::VecDeque;

/// The scratch memory that is kept for the next collective, by the last one to finish and by
/// others.
const KEPT_BY_LAST: usize = 64 << 20;
const KEPT_BY_OTHERS: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct CollectiveState {
    /// Every collective starts here, and takes a slot only if steps are left.
    next: Box<Running>,
    /// A slot is empty only while its plan is being advanced.
    slots: Vec<Option<Box<Running>>>,
    free: Vec<u32>,
    user_work: VecDeque<UserWork>,
    pub(super) recent: Box<RecentCalls>,
    pub(super) registry: Registry,
}

pub(crate) struct Running {
    pub call: CollectiveCall,
    plan: Planned,
    signer: Signer,
    request: RequestId,
    /// The sends, receives and user's reductions that the next wait is for.
    parts: u32,
    /// Those that only a join is for, and whether those that start now are among them.
    background: u32,
    is_background: bool,
    error: Option<Box<Error>>,
    /// For its status, if it is a script.
    len: usize,
}

impl Default for Running {
    fn default() -> Self {
        Self {
            call: CollectiveCall::BLANK,
            plan: Planned::default(),
            signer: Signer::new(&CollectiveCall::BLANK, Rank(0), false),
            request: RequestId::DONE,
            parts: 0,
            background: 0,
            is_background: false,
            error: None,
            len: 0,
        }
    }
}

/// One call of a user's operation, or one turn of a script, which a collective waits for.
pub struct UserWork {
    slot: u32,
    work: Work,
}

enum Work {
    Reduce(UserReducer, FloatMode, Operands),
    Script(Box<Scripted>),
}

impl UserWork {
    /// Call it once, on a thread of the application's, with the engine unlocked.
    pub fn run(&mut self) {
        let (reducer, float_mode, &mut Operands { left, right, out, len }) = match &mut self.work {
            Work::Reduce(reducer, float_mode, operands) => (reducer, float_mode, operands),
            Work::Script(scripted) => return scripted.resume(),
        };
        // SAFETY: the collective keeps its memory until it is told that this is finished.
        let [left, right, out] =
            [left, right, out].map(|at| unsafe { Buffer::contiguous(at, len) });
        float_mode.with_traps(|| reducer.apply(&left, &right, &out));
    }
}

impl CollectiveState {
    #[inline(always)]
    pub fn has_user_work(&self) -> bool {
        !self.user_work.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    /// The collective that `Composite::Collective` and `Parent::Collective` name.
    pub fn running(&self, slot: u32) -> Option<&Running> {
        self.slots.get(slot as usize)?.as_deref()
    }

    #[inline]
    fn take(&mut self, slot: u32) -> Box<Running> {
        self.slots[slot as usize].take().expect("plans do not advance within each other")
    }

    #[inline(always)]
    fn free(&mut self, slot: u32, mut running: Box<Running>) {
        self.free.push(slot);
        if self.is_idle() {
            std::mem::swap(&mut running, &mut self.next);
            self.next.plan.scratch.reset(KEPT_BY_LAST);
        }
        running.plan.scratch.reset(KEPT_BY_OTHERS);
        self.slots[slot as usize] = Some(running);
    }

    /// Where the next call's operation is written.
    #[inline(always)]
    pub(super) fn next_reducer(&mut self) -> &mut Option<Reducer> {
        &mut self.next.plan.reducer
    }
}

impl<F: Fabric> Collectives<'_, F> {
    /// Starts the steps that `write` names.
    #[inline]
    pub(crate) fn launch(
        &mut self,
        call: CollectiveCall,
        write: impl FnOnce(&mut Plan, &Peers),
    ) -> RequestId {
        self.launch_spinning(call, &mut NoSpin, write)
    }

    /// The same for a caller that would wait. It may be done by the time that this returns.
    #[inline]
    pub(crate) fn launch_spinning(
        &mut self,
        call: CollectiveCall,
        spin: &mut impl SpinBudget,
        write: impl FnOnce(&mut Plan, &Peers),
    ) -> RequestId {
        let call = self.record(call);
        self.start_plan((call, self.p2p.config().checks), spin, write)
    }

    /// The call must have been recorded.
    #[inline(always)]
    pub(super) fn start_plan(
        &mut self,
        (call, checks): (CollectiveCall, bool),
        spin: &mut impl SpinBudget,
        write: impl FnOnce(&mut Plan, &Peers),
    ) -> RequestId {
        let config = self.p2p.config();
        let CollectiveState { next, recent, .. } = &mut *self.state;
        let running = &mut **next;
        running.signer = Signer::new(&call, config.rank, checks);
        running.plan.sends_empty_blocks = checks;
        running.plan.segment_size = config.segment_size;
        running.plan.has_slack = call.signature.has_slack;
        let mut port = Direct { p2p: self.p2p, spin, signer: &mut running.signer };
        let mut plan = Plan::new(&mut running.plan, Some(&mut port));
        write(&mut plan, self.peers);
        if plan.finish() {
            running.plan.drop_reducer();
            running.plan.scratch.reset(KEPT_BY_LAST);
            return self.p2p.start_complete();
        }
        // Where it is recorded, it need not be held in registers all along.
        running.call = if call.signature.kind.is_collective() { *recent.latest() } else { call };
        self.start_rest()
    }

    /// Gives a slot to the steps that have just been kept, and starts them.
    #[inline(never)]
    fn start_rest(&mut self) -> RequestId {
        let slot = self.state.free.pop().unwrap_or_else(|| {
            self.state.slots.push(Some(Box::default()));
            self.state.slots.len() as u32 - 1
        });
        let spare = self.state.take(slot);
        let mut running = std::mem::replace(&mut self.state.next, spare);
        if running.plan.reducer.is_some() {
            running.plan.float_mode = FloatMode::of_this_thread();
        }
        if planted!(self.p2p.config(), SkipsWait)
            && matches!(running.plan.steps.get(1), Some(Step::Wait))
        {
            running.plan.steps.remove(1);
        }
        let is_done = self.advance(slot, &mut running);
        let request = self.p2p.start_composite(Composite::Collective(slot));
        running.request = request;
        self.put_back(slot, running, is_done);
        request
    }

    #[inline]
    pub(crate) fn on_part(&mut self, slot: u32, status: Status) {
        let mut running = self.state.take(slot);
        running.parts -= 1;
        if status.error.is_some() {
            running.error = status.error;
        }
        let is_done = running.parts == 0 && self.advance(slot, &mut running);
        self.put_back(slot, running, is_done);
    }

    pub(crate) fn on_background_part(&mut self, slot: u32, status: Status) {
        if let Some(running) = &mut self.state.slots[slot as usize] {
            (running.background, running.parts) = (running.background - 1, running.parts + 1);
        }
        self.on_part(slot, status);
    }

    /// Work that only the application's threads may run. Hand it back when it has run.
    #[inline]
    pub fn next_user_work(&mut self) -> Option<UserWork> {
        self.state.user_work.pop_front()
    }

    pub fn finish_user_work(&mut self, UserWork { slot, work }: UserWork) {
        if let (Work::Script(scripted), Some(running)) =
            (work, &mut self.state.slots[slot as usize])
        {
            match scripted.plan(&mut Plan::new(&mut running.plan, None), self.peers) {
                Some(Ok(len)) => running.len = len,
                Some(Err(error)) => running.error = Some(Box::new(error)),
                None => {}
            }
        }
        self.on_part(slot, Status::default());
    }

    /// Takes steps until one must wait. Returns whether the plan is complete.
    fn advance(&mut self, slot: u32, running: &mut Running) -> bool {
        while let Some(step) = running.plan.steps.pop_front() {
            let (owner, started) = match running.is_background {
                true => (Owner::Parent(Parent::Background(slot)), &mut running.background),
                false => (Owner::Parent(Parent::Collective(slot)), &mut running.parts),
            };
            match step {
                Step::Send(to, data) => {
                    let outbound = running.signer.outbound(to, &data);
                    let send = self.p2p.start_send(outbound, &data, SendMode::Standard, owner);
                    *started += u32::from(send != RequestId::DONE);
                }
                Step::Offer(to, data) => {
                    let send =
                        self.p2p.start_offer(running.signer.outbound(to, &data), data, owner);
                    *started += u32::from(send != RequestId::DONE);
                }
                Step::Receive(from, data) => {
                    let (pattern, signature) =
                        (running.signer.pattern(from), running.signer.sign(&data));
                    self.p2p.start_receive(pattern, signature, &data, owner);
                    *started += 1;
                }
                Step::Wait if running.parts > 0 => return false,
                Step::Wait => {}
                Step::Background(is_background) => running.is_background = is_background,
                Step::Join if running.parts + running.background > 0 => {
                    running.plan.steps.push_front(Step::Join);
                    return false;
                }
                Step::Join => {}
                Step::Transpose { from, to, columns, len } => {
                    let rows = from.len() / len / columns;
                    for (row, column) in
                        (0..rows).flat_map(|row| (0..columns).map(move |it| (row, it)))
                    {
                        from.part((row * columns + column) * len, len)
                            .copy_to(&to.part((column * rows + row) * len, len));
                    }
                    self.p2p.journal_mut().note_work(from.len());
                }
                Step::Copy { from, to } => {
                    from.copy_to(&to);
                    self.p2p.journal_mut().note_work(from.len());
                }
                Step::Reduce(operands) => match &running.plan.reducer {
                    Some(Reducer::Kernel(kernel, _)) => {
                        let Operands { left, right, out, len } = operands;
                        // SAFETY: the operands are the collective's own memory, and whole elements.
                        let reduce = || unsafe { kernel(left, right, out, len) };
                        running.plan.float_mode.without_traps(reduce);
                        self.p2p.journal_mut().note_work(len);
                    }
                    Some(Reducer::User(reducer)) => {
                        let work = Work::Reduce(reducer.clone(), running.plan.float_mode, operands);
                        self.state.user_work.push_back(UserWork { slot, work });
                        running.parts += 1;
                        return false;
                    }
                    None => unreachable!("a plan that reduces has an operation"),
                },
                Step::Resume(scripted) => {
                    self.state.user_work.push_back(UserWork { slot, work: Work::Script(scripted) });
                    running.parts += 1;
                    return false;
                }
                Step::Switch(context, tag) => {
                    running.signer.envelope = Envelope { context, tag, ..running.signer.envelope }
                }
                Step::CheckLengths(checks) => running.signer.checks_lengths = checks,
                Step::Misfit { from, len, room } => {
                    let Signer { envelope, signature, .. } = running.signer;
                    let arrival = Arrival { envelope, from, message: 0, signature, len };
                    self.p2p.find(Finding::Mismatch { arrival, room: Some(room), receive: None });
                    running.parts += 1;
                    return false;
                }
                Step::Then(next) => {
                    let later = running.plan.steps.len();
                    next(&mut Plan::new(&mut running.plan, None));
                    running.plan.steps.rotate_left(later);
                }
                Step::Register(comm) => self.register(&comm),
                Step::Await(request) => match self.p2p.adopt(request, Parent::Collective(slot)) {
                    Some(status) => running.error = status.error,
                    None => {
                        running.parts += 1;
                        return false;
                    }
                },
            }
        }
        running.parts == 0
    }

    #[inline]
    fn put_back(&mut self, slot: u32, mut running: Box<Running>, is_done: bool) {
        if is_done {
            let len = std::mem::take(&mut running.len);
            let status = Status { len, error: running.error.take(), ..Status::default() };
            self.p2p.complete(running.request, status);
            running.plan.drop_reducer();
            return self.state.free(slot, running);
        }
        self.state.slots[slot as usize] = Some(running);
    }
}
