//! Futexes, on which all locks, condition variables, semaphores, barriers and joins rest.

use super::calls::{Call, Fate};
use super::clocks::duration;
use super::kernel::{give, given};
use super::outside::Backoff;
use super::threads::{Wait, Woken};
use super::{Control, add};
use crate::rank::turn::NEVER;
use libc::*;

const LOCK_PI2: c_int = 13;
const ANY: u32 = u32::MAX;

impl Control {
    pub(super) fn futex(&self, call: Call) -> Fate {
        let [address, operation, value, time, other, last] = call.arguments;
        let (operation, value, last) = (operation as c_int, value as u32, last as u32);
        let clock =
            if operation & FUTEX_CLOCK_REALTIME == 0 { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
        let absolute = |clock| duration(time).map(|time| self.deadline_at(clock, time));
        let wait = |until: Option<u64>, bits| match until {
            Some(until) => self.futex_wait(&call, Wait::Futex { address, value, bits }, until),
            None => Fate::fails(EINVAL),
        };
        // A child may be waiting too, in the kernel.
        let wake = |most, bits| {
            let outside = call.make().max(0);
            self.after_waking(self.futex_wake(address, most, bits), outside)
        };
        match operation & FUTEX_CMD_MASK {
            _ if address == 0 || !address.is_multiple_of(4) => Fate::Passes,
            FUTEX_WAIT => wait(duration(time).map(|time| self.deadline_in(time)), ANY),
            FUTEX_WAIT_BITSET => wait(absolute(clock), last),
            FUTEX_WAKE => wake(value, ANY),
            FUTEX_WAKE_BITSET => wake(value, last),
            // A waiter must expect to be woken for nothing, so none need be moved.
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => match call.make() {
                error @ ..0 => Fate::Returns(error),
                outside => {
                    let woken = [address, other].map(|it| self.futex_wake(it, ANY, ANY));
                    self.after_waking(woken.iter().sum(), outside)
                }
            },
            FUTEX_LOCK_PI => self.lock_with_priority(&call, absolute(CLOCK_REALTIME)),
            LOCK_PI2 => self.lock_with_priority(&call, absolute(clock)),
            FUTEX_TRYLOCK_PI => match self.lock_with_priority(&call, Some(0)) {
                fate if fate == Fate::fails(ETIMEDOUT) => Fate::fails(EAGAIN),
                fate => fate,
            },
            FUTEX_UNLOCK_PI => {
                give(address, 0_u32);
                self.after_waking(self.futex_wake(address, ANY, ANY), 0);
                Fate::DONE
            }
            _ => Fate::fails(ENOSYS),
        }
    }

    fn futex_wait(&self, call: &Call, wait: Wait, until: u64) -> Fate {
        let Wait::Futex { address, value, .. } = wait else { return Fate::fails(EINVAL) };
        let has_changed = || given::<u32>(address) != Some(value);
        if has_changed() {
            return Fate::fails(EAGAIN);
        }
        self.running_got_further();
        self.threads.running().ticket.set(add(&self.outside.tickets, 1));
        // Joins and robust mutexes are never marked private, and hold a thread's id.
        let is_shared = call.arguments[1] as c_int & FUTEX_PRIVATE_FLAG == 0
            && self.threads.with_task(value & FUTEX_TID_MASK).is_none();
        let (mut backoff, real) = (Backoff::new(until), self.real_deadline(until));
        loop {
            if let Some(fate) = self.interruption(call.mask, until == NEVER) {
                return fate;
            }
            // Another process may store there, or send a signal whose handler posts a semaphore.
            let may_be_posted = self.signals.expects_one.get()
                && (value, call.arguments[1] as c_int & FUTEX_CMD_MASK) == (0, FUTEX_WAIT_BITSET);
            let looks = is_shared || may_be_posted || self.has_real_time();
            match self.wait(wait, if looks { backoff.next(self) } else { until }) {
                Woken::ByThread => return Fate::DONE,
                _ if has_changed() => {
                    if is_shared && self.has_real_time() {
                        self.note_inexact("the program shares a lock with a child process");
                    }
                    return Fate::DONE;
                }
                _ if self.now() >= until => {
                    let has_changed = self.catch_up(real, has_changed);
                    return if has_changed { Fate::DONE } else { Fate::fails(ETIMEDOUT) };
                }
                _ => {}
            }
        }
    }

    /// A calm schedule wakes those that have waited longest.
    fn futex_wake(&self, at: usize, most: u32, wanted: u32) -> isize {
        let all = self.threads.all.borrow();
        let waiters = || {
            all.iter().filter(move |thread| {
                matches!(thread.wait.get(), Wait::Futex { address, bits, .. }
                    if address == at && bits & wanted != 0)
            })
        };
        let count = waiters().count();
        if count <= most as usize {
            waiters().for_each(|thread| thread.wake(Woken::ByThread));
            return count as isize;
        }
        for left in (0..=count).rev().take(most as usize) {
            let next = match self.roll(left as u64) {
                0 => waiters().min_by_key(|thread| thread.ticket.get()),
                roll => waiters().nth(roll as usize),
            };
            next.into_iter().for_each(|thread| thread.wake(Woken::ByThread));
        }
        most as isize
    }

    fn after_waking(&self, woken: isize, outside: isize) -> Fate {
        if woken > 0 {
            self.running_got_further();
            self.point(true);
        }
        Fate::Returns(woken + outside)
    }

    /// A mutex with priority inheritance holds its owner's id, and the kernel does the locking.
    fn lock_with_priority(&self, call: &Call, until: Option<u64>) -> Fate {
        let (address, me) = (call.arguments[0], self.threads.running().task.get() as u32);
        let Some(until) = until else { return Fate::fails(EINVAL) };
        loop {
            let word = given::<u32>(address).unwrap_or(0);
            if word & FUTEX_TID_MASK == me {
                return Fate::fails(EDEADLK);
            } else if word & FUTEX_TID_MASK == 0 {
                give(address, word | me);
                return Fate::DONE;
            } else if self.now() >= until {
                return Fate::fails(ETIMEDOUT);
            }
            let value = word | FUTEX_WAITERS;
            give(address, value);
            let fate = self.futex_wait(call, Wait::Futex { address, value, bits: ANY }, until);
            if fate == Fate::Repeats || fate == Fate::fails(EINTR) {
                return Fate::Repeats;
            }
        }
    }
}
