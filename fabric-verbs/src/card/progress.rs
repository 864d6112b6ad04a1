//! Turns completions and the device's asynchronous events into the engine's events.

use super::device::Device;
use super::fabric::Verbs;
use super::owned::Owned;
use super::queues::{Queues, RECEIVE};
use fabric_trait::{Event, Frame, LinkError, Rank};
use ibverbs_sys::*;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::{io, ptr};

/// Hearing asynchronous events takes a system call, so a rank that spins does it seldom.
const EMPTY_POLLS_PER_HEARING: u32 = 1 << 14;

/// The two descriptors that wake a sleeper, behind one.
pub struct Alarms {
    both: Epoll,
    pub channel: Owned<ibv_comp_channel>,
    empty_polls: u32,
}

impl Alarms {
    pub fn new(device: &Device) -> io::Result<Self> {
        let context = device.context.as_ptr();
        // SAFETY: rule 1.
        let channel =
            unsafe { Owned::new(ibv_create_comp_channel(context), ibv_destroy_comp_channel) }?;
        let both = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for fd in [channel.fd, device.context.async_fd] {
            // SAFETY: by rule 1, their owners are alive.
            let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
            fcntl(borrowed, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            both.add(borrowed, EpollEvent::new(EpollFlags::EPOLLIN, fd as u64))?;
        }
        Ok(Self { both, channel, empty_polls: 0 })
    }

    pub fn fd(&self) -> RawFd {
        self.both.0.as_raw_fd()
    }
}

impl Verbs {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        while let Some(completion) = self.queues.next_completion() {
            let event = match completion.wr_id() & RECEIVE {
                0 => self.on_sent(&completion),
                _ => self.on_received(&completion),
            };
            if event.is_some() {
                return event;
            }
        }
        self.alarms.empty_polls = self.alarms.empty_polls.wrapping_add(1);
        if self.alarms.empty_polls.is_multiple_of(EMPTY_POLLS_PER_HEARING) {
            self.hear_alarms();
        }
        if self.queues.failed {
            self.ask_for_reset();
        }
        self.events.pop_front()
    }

    #[inline]
    fn on_received(&mut self, completion: &ibv_wc) -> Option<Event> {
        let slot = self.queues.filled(completion);
        match (self.peers_by_queue_pair.get(&completion.qp_num), completion.error()) {
            (Some(&peer), None) => {
                self.links.get_mut(peer)?.has_received = true;
                (self.held, self.unchecked_closes) = (Some(slot), 0);
                Some(Event::Received { peer, frame: Frame(self.pool.slot(slot, completion.len())) })
            }
            (peer, failure) => {
                self.queues.give_back(slot, &self.pool);
                let error = link_error(failure?.0);
                (error != LinkError::Flushed).then_some(Event::Broken { peer: *peer?, error })
            }
        }
    }

    fn on_sent(&mut self, completion: &ibv_wc) -> Option<Event> {
        let peer = Rank((completion.wr_id() >> 32) as u32);
        let posted = self.links.get_mut(peer)?.complete(completion.wr_id(), &mut self.room)?;
        let result = completion.error().map_or(Ok(()), |(status, _)| Err(link_error(status)));
        (posted.awaited || result.is_err()).then_some(Event::Completed {
            peer,
            id: posted.id,
            result,
        })
    }

    /// Clears the wake-up, and queues what the device has to say.
    #[cold]
    pub(super) fn hear_alarms(&mut self) {
        let mut ready = [EpollEvent::empty(); 2];
        let count = self.alarms.both.wait(&mut ready, EpollTimeout::ZERO).unwrap_or(0);
        for fd in ready[..count].iter().map(|event| event.data() as RawFd) {
            if fd == self.alarms.channel.fd {
                self.acknowledge_notices();
            } else {
                self.hear_device();
            }
            // The descriptor of a device that was removed stays readable for ever.
            if io::Error::last_os_error().raw_os_error() == Some(libc::EIO) {
                // SAFETY: by rule 1, its owner is alive.
                let _ = self.alarms.both.delete(unsafe { BorrowedFd::borrow_raw(fd) });
                self.queues.failed = true;
            }
        }
    }

    fn acknowledge_notices(&mut self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: rule 1. The kernel withdraws the notices of a queue that is destroyed.
        unsafe {
            while ibv_get_cq_event(self.alarms.channel.as_ptr(), &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
        }
    }

    fn hear_device(&mut self) {
        let mut event = ibv_async_event::default();
        // SAFETY: rule 1. An event's type says which field of its union is set, and its object
        // cannot be destroyed before the event is acknowledged.
        unsafe {
            while ibv_get_async_event(self.device.context.as_ptr(), &mut event) == 0 {
                match event.event_type {
                    IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                        let error = match event.event_type {
                            IBV_EVENT_QP_ACCESS_ERR => LinkError::AccessDenied,
                            other => LinkError::Device(other),
                        };
                        let peer = self.peers_by_queue_pair.get(&(*event.element.qp).qp_num);
                        self.events.extend(peer.map(|&peer| Event::Broken { peer, error }));
                    }
                    IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR | IBV_EVENT_DEVICE_FATAL => {
                        self.queues.failed = true;
                    }
                    IBV_EVENT_PORT_ACTIVE | IBV_EVENT_PORT_ERR
                        if event.element.port_num == self.port.number.into() =>
                    {
                        let up = event.event_type == IBV_EVENT_PORT_ACTIVE;
                        self.events.push_back(Event::Port { up });
                    }
                    // `LAST_WQE_REACHED` only follows a failure that has been told already, and
                    // addresses are read anew for each link.
                    _ => {}
                }
                ibv_ack_async_event(&mut event);
            }
        }
    }

    /// A slot that a frame was landing in may never complete once its queue pair is gone, and
    /// only a new receive queue brings it back.
    fn slots_in_doubt(&self) -> usize {
        self.queues.overtaken_slots() + self.unchecked_closes
    }

    pub(super) fn reset_if_slots_run_out(&mut self) {
        let others_are_open = !self.peers_by_queue_pair.is_empty();
        if others_are_open && self.slots_in_doubt() > usize::from(self.budget.receive_slots) / 2 {
            self.ask_for_reset();
        }
    }

    #[cold]
    fn ask_for_reset(&mut self) {
        if !std::mem::replace(&mut self.resetting, true) {
            self.events.push_back(Event::Reset { error: LinkError::Overrun });
        }
    }

    pub(super) fn renew_queues_if_due(&mut self) -> io::Result<()> {
        let due = self.resetting || self.queues.failed;
        if self.peers_by_queue_pair.is_empty() && (due || self.slots_in_doubt() > 0) {
            let Self { device, domain, alarms, pool, .. } = &self;
            self.queues =
                Queues::new(device, domain, &alarms.channel, pool, self.budget, self.held)?;
            (self.resetting, self.unchecked_closes) = (false, 0);
            self.events.retain(|event| !matches!(event, Event::Reset { .. }));
        }
        Ok(())
    }
}

fn link_error(status: ibv_wc_status::Type) -> LinkError {
    match status {
        ibv_wc_status::IBV_WC_RETRY_EXC_ERR => LinkError::RetryExceeded,
        ibv_wc_status::IBV_WC_RNR_RETRY_EXC_ERR => LinkError::ReceiverNotReady,
        ibv_wc_status::IBV_WC_WR_FLUSH_ERR => LinkError::Flushed,
        ibv_wc_status::IBV_WC_REM_ACCESS_ERR => LinkError::AccessDenied,
        other => LinkError::Device(other),
    }
}
