//! What wakes a sleeper, behind one descriptor: a completion, a device's event, or a nap's end.

use super::device::Device;
use super::library::*;
use super::owned::Owned;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

pub struct Alarms {
    pub all: Epoll,
    pub channel: Owned<ibv_comp_channel>,
    pub empty_polls: u32,
    timer: TimerFd,
    is_timed: bool,
}

impl Alarms {
    pub fn new(device: &Device) -> io::Result<Self> {
        let context = device.context.as_ptr();
        // SAFETY: rule 1.
        let channel =
            unsafe { Owned::new(ibv_create_comp_channel(context), ibv_destroy_comp_channel) }?;
        let all = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        for fd in [channel.fd, device.context.async_fd, timer.as_fd().as_raw_fd()] {
            // SAFETY: by rule 1, their owners are alive.
            let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
            fcntl(borrowed, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            all.add(borrowed, EpollEvent::new(EpollFlags::EPOLLIN, fd as u64))?;
        }
        Ok(Self { all, channel, empty_polls: 0, timer, is_timed: false })
    }

    /// Also clears the last such wake-up.
    pub fn wake_after(&mut self, nap: Option<Duration>) {
        let was_timed = std::mem::replace(&mut self.is_timed, nap.is_some());
        // Neither call can fail on a timer that exists.
        let _ = match nap {
            Some(nap) => {
                self.timer.set(Expiration::OneShot(nap.into()), TimerSetTimeFlags::empty())
            }
            None if was_timed => self.timer.unset(),
            None => Ok(()),
        };
    }

    pub fn fd(&self) -> RawFd {
        self.all.0.as_raw_fd()
    }
}
