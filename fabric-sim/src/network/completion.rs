//! A delivered post is acknowledged or not, and its completion comes on time, late or never.

use super::queue_pair::{PairId, Post, State};
use super::transmit::{ACK_BYTES, RETRIES};
use super::{Due, Network};
use crate::exchange::{End, Load, Told};
use fabric_trait::{FabricKind, LinkError};

impl Network {
    pub(super) fn delivered(&mut self, id: PairId) {
        let pair = self.pair(id);
        pair.retries = 0;
        let post = pair.unsent.pop_front().expect("a post was delivered");
        pair.unacknowledged.push_back(post);
        if !self.acknowledge(id) && !std::mem::replace(&mut self.pair(id).timeout_is_due, true) {
            self.agenda.add(self.now + self.retry_timeout(), Due::AckTimeout(id));
        }
        self.send_next(id);
    }

    /// Completes all that was delivered, if the peer's acknowledgement gets through.
    fn acknowledge(&mut self, id: PairId) -> bool {
        let pair = self.pair(id);
        let End { path, peer, .. } = pair.end;
        if pair.cut_off.is_some()
            || path == FabricKind::Verbs && self.drops(path, peer, id.rank, ACK_BYTES).is_some()
        {
            return false;
        }
        self.pair(id).ack_retries = 0;
        while let Some(post) = self.pair(id).unacknowledged.pop_front() {
            if path != FabricKind::Shm || matches!(post.load, Load::Transfer { .. }) {
                self.finish(id, post, Ok(()), None);
            }
        }
        true
    }

    pub(super) fn ack_timed_out(&mut self, id: PairId) {
        let Some(pair) = self.pairs.get_mut(id) else { return };
        pair.timeout_is_due = false;
        if pair.unacknowledged.is_empty() || pair.cut_off.is_some() {
            return;
        }
        let End { path, peer, .. } = pair.end;
        let resent = self.drops(path, id.rank, peer, ACK_BYTES).is_none();
        if resent && self.listener(id).is_some() && self.acknowledge(id) {
            return;
        }
        let pair = self.pair(id);
        pair.ack_retries += 1;
        if pair.ack_retries > RETRIES {
            return self.fail(id, LinkError::RetryExceeded);
        }
        pair.timeout_is_due = true;
        self.agenda.add(self.now + self.retry_timeout(), Due::AckTimeout(id));
    }

    pub(super) fn fail_both(&mut self, id: PairId, error: LinkError) {
        let remote = self.listener(id);
        self.fail(id, error);
        if let Some(remote) = remote {
            self.fail(remote, error);
        }
    }

    /// Breaks one end. Its oldest post gets the error and the rest are flushed.
    pub(super) fn fail(&mut self, id: PairId, error: LinkError) {
        let Some(pair) = self.pairs.get(id).filter(|pair| pair.state != State::Broken) else {
            return;
        };
        let cut_off = pair.cut_off.filter(|_| error == LinkError::RetryExceeded);
        let told_too = self.listener(id).filter(|_| matches!(cut_off, Some((_, true))));
        let pair = self.pair(id);
        pair.state = State::Broken;
        let mut posts = std::mem::take(&mut pair.unacknowledged);
        posts.append(&mut pair.unsent);
        let told = Told::Broken { end: pair.end, error };
        match posts.pop_front() {
            Some(post) => self.finish(id, post, Err(error), cut_off.map(|(fault, _)| fault)),
            None => self.complete(id, told, None),
        }
        for post in posts {
            self.finish(id, post, Err(LinkError::Flushed), None);
        }
        if let Some(remote) = told_too {
            self.fail(remote, error);
        }
    }

    /// Sends a post's completion on its way, if it has one and no fault takes it.
    pub(super) fn finish(
        &mut self,
        id: PairId,
        post: Post,
        result: Result<(), LinkError>,
        fault: Option<usize>,
    ) {
        let end = self.pairs[id].end;
        let (now, label) = (self.now, post.work.label);
        let back = if result.is_ok() {
            self.timing.latency(end.path, end.peer, id.rank, label)
        } else {
            0
        };
        let pair = self.pair(id);
        pair.losing_completions.extend(post.loses_completion);
        if result.is_ok() && !post.work.signalled {
            return;
        }
        if let Some(fault) = result.ok().and_then(|()| pair.losing_completions.pop_front()) {
            return self.planner.fire(fault, now);
        }
        let late = pair.late.filter(|hold| hold.until > now + back);
        pair.last_completion = pair.last_completion.max(late.map_or(now + back, |hold| hold.until));
        let at = pair.last_completion;
        if let Some(hold) = late {
            self.planner.fire(hold.fault, now);
        }
        let told = Told::Completed { end, serial: post.serial, id: post.work.id, result };
        self.agenda.add(at, Due::Complete { pair: id, told, fault });
    }

    /// A queue pair that is gone by now makes no completion.
    pub(super) fn complete(&mut self, id: PairId, told: Told, fault: Option<usize>) {
        if self.pairs.get(id).is_some_and(|pair| !pair.muted) {
            self.digest.add([self.now, id.rank.0.into()]);
            self.tell(id.rank, told);
            if let Some(fault) = fault {
                self.planner.fire(fault, self.now);
            }
        } else if let Told::Received { end, .. } = told {
            self.release(id.rank, end.path, end.peer);
        }
    }
}
