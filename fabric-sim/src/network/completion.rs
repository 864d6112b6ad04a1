//! A delivered post is acknowledged or not, and its completion comes on time, late or never.

use super::ports::Flow;
use super::queue_pair::{PairId, State, Ticket};
use super::transmit::ACK_BYTES;
use super::{Due, Network};
use crate::exchange::Told;
use fabric_trait::{FabricKind, LinkError, Step};

impl Network {
    #[inline]
    pub(super) fn delivered(&mut self, id: PairId, ticket: Option<Ticket>) {
        self.pair(id).retries = 0;
        if self.acknowledge(id) {
            ticket.into_iter().for_each(|ticket| self.finish(id, ticket));
        } else {
            self.await_acknowledgement(id, ticket);
        }
        self.send_next(id);
    }

    #[cold]
    fn await_acknowledgement(&mut self, id: PairId, ticket: Option<Ticket>) {
        let pair = self.pair(id);
        pair.unacknowledged.extend(ticket);
        if !std::mem::replace(&mut pair.timeout_is_due, true) {
            self.agenda
                .add(self.now.saturating_add(self.pairs[id].limits.timeout), Due::AckTimeout(id));
        }
    }

    /// Completes all that waits for the peer's acknowledgement, if that gets through.
    #[inline(always)]
    fn acknowledge(&mut self, id: PairId) -> bool {
        let pair = self.pair(id);
        let path = pair.end.path;
        if pair.cut_off.is_some()
            || path == FabricKind::Verbs && self.drops_on(id, Flow::In, ACK_BYTES).is_some()
        {
            return false;
        }
        let pair = self.pair(id);
        pair.ack_retries = 0;
        if !pair.unacknowledged.is_empty() {
            self.finish_unacknowledged(id);
        }
        true
    }

    #[cold]
    fn finish_unacknowledged(&mut self, id: PairId) {
        while let Some(ticket) = self.pair(id).unacknowledged.pop_front() {
            self.finish(id, ticket);
        }
    }

    #[cold]
    pub(super) fn ack_timed_out(&mut self, id: PairId) {
        let Some(pair) = self.pairs.get_mut(id) else { return };
        pair.timeout_is_due = false;
        if pair.unacknowledged.is_empty() || pair.cut_off.is_some() {
            return;
        }
        let resent = self.drops_on(id, Flow::Out, ACK_BYTES).is_none();
        if resent && self.listener(id).is_some() && self.acknowledge(id) {
            return;
        }
        let pair = self.pair(id);
        pair.ack_retries += 1;
        if pair.ack_retries > pair.limits.count {
            return self.fail(id, LinkError::RetryExceeded);
        }
        pair.timeout_is_due = true;
        self.agenda
            .add(self.now.saturating_add(self.pairs[id].limits.timeout), Due::AckTimeout(id));
    }

    pub(super) fn fail_both(&mut self, id: PairId, error: LinkError) {
        let remote = self.listener(id);
        self.fail(id, error);
        if let Some(remote) = remote {
            self.fail(remote, error);
        }
    }

    /// Breaks one end. Its oldest post gets the error and the rest are flushed.
    #[cold]
    pub(super) fn fail(&mut self, id: PairId, error: LinkError) {
        let Some(pair) = self.pairs.get(id).filter(|pair| pair.state != State::Broken) else {
            return;
        };
        let cut_off = pair.cut_off.filter(|_| error == LinkError::RetryExceeded);
        let told_too = self.listener(id).filter(|_| matches!(cut_off, Some((_, true))));
        let pair = self.pair(id);
        pair.state = State::Broken;
        let mut tickets = std::mem::take(&mut pair.unacknowledged);
        tickets.extend(pair.unsent.drain(..).map(|post| post.ticket));
        let told = Told::Broken { end: pair.end, error };
        match tickets.pop_front() {
            Some(ticket) => self.finish_with(id, ticket, error, cut_off.map(|(fault, _)| fault)),
            None => self.complete(id, told, None),
        }
        for ticket in tickets {
            self.finish_with(id, ticket, LinkError::Flushed, None);
        }
        if let Some(remote) = told_too {
            self.fail(remote, error);
        }
    }

    /// Sends a post's completion on its way, if it has one and no fault takes it.
    #[inline(always)]
    fn finish(&mut self, id: PairId, ticket: Ticket) {
        if ticket.work.signalled || ticket.loses_completion.is_some() {
            self.signal(id, ticket);
        }
    }

    fn signal(&mut self, id: PairId, Ticket { serial, work, loses_completion }: Ticket) {
        let pair = self.pair(id);
        pair.losing_completions.extend(loses_completion);
        if !work.signalled {
            return;
        }
        if let Some(fault) = pair.losing_completions.pop_front() {
            return self.planner.fire(fault, self.now);
        }
        let back = pair.back.latency(work.label);
        let at = self.completion_time(id, back);
        let is_transfer = matches!(work.label.step, Step::Read | Step::Write);
        self.agenda.add(at, Due::Sent { pair: id, serial, id: work.id, is_transfer });
    }

    /// Work that fails always completes.
    #[cold]
    pub(super) fn finish_with(
        &mut self,
        id: PairId,
        Ticket { serial, work, loses_completion }: Ticket,
        error: LinkError,
        fault: Option<usize>,
    ) {
        let pair = self.pair(id);
        pair.losing_completions.extend(loses_completion);
        let told = Told::Completed { end: pair.end, serial, id: work.id, result: Err(error) };
        let at = self.completion_time(id, 0);
        self.complete_at(at, id, told, fault);
    }

    /// When the next send completion is due, if it is `back` away.
    #[inline]
    fn completion_time(&mut self, id: PairId, back: u64) -> u64 {
        let (pair, on_time) = (&mut self.pairs[id], self.now + back);
        let late = pair.late.filter(|hold| hold.until > on_time);
        pair.last_completion = pair.last_completion.max(late.map_or(on_time, |hold| hold.until));
        if let Some(hold) = late {
            self.planner.fire(hold.fault, self.now);
        }
        pair.last_completion
    }

    #[cold]
    pub(super) fn complete_at(&mut self, at: u64, pair: PairId, told: Told, fault: Option<usize>) {
        self.agenda.add(at, Due::Complete { pair, told: Box::new((told, fault)) });
    }

    /// A queue pair that is gone by now makes no completion.
    #[inline(always)]
    pub(super) fn complete(&mut self, id: PairId, told: Told, fault: Option<usize>) {
        if self.pairs.get(id).is_some_and(|pair| !pair.muted) {
            self.digest.add([self.now, id.rank.0.into()]);
            self.tell(id.rank, told);
            if let Some(fault) = fault {
                self.planner.fire(fault, self.now);
            }
        } else if let Told::Received { end, .. } = told {
            self.release(id.rank, end.pool, end.peer);
        }
    }
}
