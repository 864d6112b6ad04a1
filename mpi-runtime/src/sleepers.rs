//! How application threads sleep in a wait, so that none misses a change to the engine.

use super::alarm::Ticket;

/// Guarded by the engine's lock.
#[derive(Default)]
pub(crate) struct Sleepers {
    /// Each relies on the fabrics to stay armed.
    count: u32,
    /// Whether any has not been woken since it last looked at the engine.
    must_wake: bool,
}

/// A thread in a wait, which holds the engine's lock.
pub(crate) trait Waiter {
    fn sleepers(&mut self) -> &mut Sleepers;
    fn ticket(&self) -> Ticket;
    /// Arms the fabrics, and returns whether one more poll then finds anything.
    fn arm_and_poll(&mut self) -> bool;
    /// Lets go of the lock and sleeps, unless the alarm has rung since `ticket`.
    fn sleep_unlocked(&mut self, ticket: Ticket);
    fn disarm(&mut self);
}

impl Sleepers {
    #[inline(always)]
    pub fn must_wake(&self) -> bool {
        self.must_wake
    }

    /// Whoever changes the engine calls this before letting go of it.
    #[inline(always)]
    pub fn wake(&mut self, ring: impl FnOnce()) {
        if self.must_wake() {
            self.must_wake = false;
            ring();
        }
    }
}

/// Arms, polls once more and only then sleeps, or a wake-up could be missed. Returns true, without
/// sleeping, if that poll found something.
#[inline(always)]
pub(crate) fn sleep(waiter: &mut impl Waiter) -> bool {
    let ticket = waiter.ticket();
    let is_stirred = waiter.arm_and_poll();
    if !is_stirred {
        let sleepers = waiter.sleepers();
        (sleepers.count, sleepers.must_wake) = (sleepers.count + 1, true);
        waiter.sleep_unlocked(ticket);
        waiter.sleepers().count -= 1;
    }
    if waiter.sleepers().count == 0 {
        waiter.sleepers().must_wake = false;
        waiter.disarm();
    }
    is_stirred
}
