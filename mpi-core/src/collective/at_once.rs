//! Short blocking collectives, whose steps are taken as the algorithm names them. From the first
//! that cannot be, the rest go into a plan as usual.

use super::plan::{Steps, Team};
use super::run::Running;
use super::{Agreement, Collective, CollectiveCall, CollectiveKind, Root, barrier, bcast, reduce};
use crate::op::{Kernel, Reducer};
use crate::protocol::Outbound;
use crate::{Buffer, Communicator, Engine, Envelope, Op, Patience, Pattern, RequestId};
use fabric_trait::{Fabric, Rank};

struct AtOnce<'a, F, P> {
    engine: &'a mut Engine<F>,
    running: &'a mut Running,
    patience: P,
    kernel: Option<(Kernel, usize)>,
    /// Whether every step so far has been taken.
    is_level: bool,
}

impl<F: Fabric> Engine<F> {
    /// Starts a short barrier, broadcast or allreduce, and finishes it if the driver's patience
    /// lasts. After `None` nothing has begun: it is some other call, or its arguments are wrong.
    #[inline(always)]
    pub fn collective_at_once(
        &mut self,
        comm: &Communicator,
        collective: &Collective,
        patience: impl Patience,
    ) -> Option<RequestId> {
        let is_flat = !comm.is_inter() && comm.hosts(&*self.collectives.host_of).is_none();
        if self.observed || !is_flat || comm.size() == 1 {
            return None;
        }
        let team = Team::new(comm.group(), comm.rank());
        let is_short = |data: &Buffer| data.len() < reduce::LONG && data.as_contiguous().is_some();
        let on = |kind, data: &Buffer| Agreement {
            bytes: Some(data.len() as u64),
            ..Agreement::on(kind)
        };
        match collective {
            Collective::Barrier => {
                let agreement = Agreement::on(CollectiveKind::Barrier);
                Some(
                    self.run_at_once(comm, agreement, None, patience, |it| {
                        barrier::barrier(it, team)
                    }),
                )
            }
            &Collective::Bcast { ref buffer, root: Root::Rank(root) }
                if is_short(buffer) && root < comm.size() =>
            {
                let agreement = Agreement { root: Some(root), ..on(CollectiveKind::Bcast, buffer) };
                Some(self.run_at_once(comm, agreement, None, patience, |it| {
                    bcast::down_tree(it, team, buffer, root as usize)
                }))
            }
            Collective::Allreduce { send, receive, op: op @ Op::Predefined(operation) } => {
                let input = send.as_ref().unwrap_or(receive);
                if !is_short(input) || !is_short(receive) || input.len() != receive.len() {
                    return None;
                }
                let Ok(Reducer::Kernel(kernel, unit)) = op.reducer(&input.datatype()) else {
                    return None;
                };
                let operation = Some(*operation);
                let agreement = Agreement { operation, ..on(CollectiveKind::Allreduce, input) };
                Some(self.run_at_once(comm, agreement, Some((kernel, unit)), patience, |it| {
                    reduce::allreduce_by_doubling(it, team, input, receive)
                }))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn run_at_once<P: Patience>(
        &mut self,
        comm: &Communicator,
        agreement: Agreement,
        kernel: Option<(Kernel, usize)>,
        patience: P,
        algorithm: impl FnOnce(&mut AtOnce<F, P>),
    ) -> RequestId {
        let (context, tag) = (comm.collective_context(), comm.next_tag());
        let (slot, mut running) = self.prepare(CollectiveCall { context, tag, agreement });
        let mut steps =
            AtOnce { engine: self, running: &mut running, patience, kernel, is_level: true };
        algorithm(&mut steps);
        if steps.is_level {
            self.collectives.free(slot, running);
            return RequestId::DONE;
        }
        running.plan.reducer = kernel.map(|(kernel, unit)| Reducer::Kernel(kernel, unit));
        self.start_plan(slot, running)
    }
}

impl<F: Fabric, P: Patience> Steps for AtOnce<'_, F, P> {
    #[inline(always)]
    fn send(&mut self, to: Rank, data: &Buffer) {
        let (envelope, signature) = (self.running.envelope, self.running.signature(data));
        let outbound = Outbound { to, envelope, signature };
        self.is_level = self.is_level && self.engine.try_eager(outbound, data);
        if !self.is_level {
            Steps::send(&mut self.running.plan, to, data);
        }
    }

    #[inline(always)]
    fn receive(&mut self, from: Rank, data: &Buffer) {
        let (Envelope { context, tag, .. }, signature) =
            (self.running.envelope, self.running.signature(data));
        let pattern = Pattern::new(context, Some(from.0), Some(tag));
        self.is_level = self.is_level
            && self.engine.poll_for(pattern, signature, data, &mut self.patience).is_some();
        if !self.is_level {
            Steps::receive(&mut self.running.plan, from, data);
        }
    }

    #[inline(always)]
    fn wait(&mut self) {
        if !self.is_level {
            self.running.plan.wait();
        }
    }

    #[inline(always)]
    fn reduce(&mut self, left: &Buffer, right: &Buffer, out: &Buffer) {
        let starts = [left, right, out].map(Buffer::as_contiguous);
        match (self.kernel, starts) {
            (Some((kernel, _)), [Some(left), Some(right), Some(start)]) if self.is_level => {
                // SAFETY: the operands are the collective's own memory, all of one length.
                unsafe { kernel(left, right, start, out.len()) }
            }
            _ => self.running.plan.reduce(left, right, out),
        }
    }

    #[inline(always)]
    fn scratch(&mut self, len: usize) -> Buffer {
        self.running.plan.scratch(len)
    }
}
