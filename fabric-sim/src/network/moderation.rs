//! Interrupt moderation. Under most seeds the completion of a frame's send wakes its rank only
//! after a while, and so is mostly polled together with later news.

use super::queue_pair::PairId;
use super::{Due, Network};
use crate::exchange::Told;
use fabric_trait::{Rank, WorkId};

const PERIOD: u64 = 4_000_000;

#[derive(Default)]
pub(super) struct Moderation {
    /// Since the rank's last turn.
    pub holds_news: bool,
    is_timed: bool,
}

impl Network {
    /// A post has succeeded, and its completion reaches the queue.
    #[inline]
    pub(super) fn sent(&mut self, pair: PairId, serial: u32, id: WorkId, is_transfer: bool) {
        let Some(sender) = self.pairs.get_mut(pair).filter(|it| !it.muted) else { return };
        let used = sender.posted.wrapping_sub(std::mem::replace(&mut sender.completed, serial));
        let told = Told::Completed { end: sender.end, serial, id, result: Ok(()) };
        let nic = &mut self.nics[pair.rank.index()];
        // To hold up a rank that waits for it would only make work for its timers.
        let is_awaited = is_transfer || used + 1 >= self.hardware.send_queue;
        if is_awaited || self.machine.is_some() || !self.timing.moderates {
            return self.complete(pair, told, None);
        }
        nic.moderation.holds_news = true;
        if !std::mem::replace(&mut nic.moderation.is_timed, true) {
            self.agenda.add(self.now + PERIOD, Due::Interrupt(pair.rank));
        }
        self.digest.add([self.now, pair.rank.0.into()]);
        self.leave(pair.rank, told);
    }

    pub(super) fn interrupt(&mut self, rank: Rank) {
        if std::mem::take(&mut self.nics[rank.index()].moderation).holds_news {
            self.wake(rank);
        }
    }
}
