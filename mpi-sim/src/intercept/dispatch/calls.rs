//! The handler of trapped system calls, and the table of what becomes of each.

use super::kernel::{self, Context, failure};
use super::{CONTROL, Control, Interceptor, add, start};
use libc::*;

const SYS_USER_DISPATCH: c_int = 2;
const FUTEX_WAITV: c_long = 449;
const FUTEX2: std::ops::RangeInclusive<c_long> = 454..=456;
const IO_URING_SETUP: c_long = 425;

/// What becomes of a trapped call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Returns(isize),
    /// The kernel carries it out.
    Passes,
    /// It is made again, once a signal has been handled.
    Repeats,
}

impl Fate {
    pub const DONE: Self = Self::Returns(0);

    pub const fn fails(error: c_int) -> Self {
        Self::Returns(failure(error))
    }
}

/// A system call of the program's.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub number: c_long,
    pub arguments: [usize; 6],
    /// The signals that its thread blocks.
    pub mask: u64,
}

impl Call {
    /// Makes it here and now.
    pub fn make(&self) -> isize {
        // SAFETY: it is what the program asked for.
        unsafe { kernel::syscall(self.number, self.arguments) }
    }

    pub fn with(mut self, place: usize, argument: usize) -> Self {
        self.arguments[place] = argument;
        self
    }
}

/// Runs the body of a handler, unless the signal has interrupted Keel. Returns whether it did.
pub(super) fn handle(
    number: c_long,
    context: &mut Context,
    body: fn(&Control, &mut Context),
) -> bool {
    if !CONTROL.set_trapping(false) {
        return false;
    }
    CONTROL.bracketed(number, context.arguments(), || body(&CONTROL, context));
    CONTROL.set_trapping(true);
    true
}

pub(super) extern "C-unwind" fn on_sigsys(signal: c_int, info: &siginfo_t, mut context: Context) {
    match (info.si_code, context.get(REG_RAX) as c_long) {
        (SYS_USER_DISPATCH, SYS_rt_sigreturn) => context.set(REG_RIP, kernel::signal_return()),
        (SYS_USER_DISPATCH, number) => _ = handle(number, &mut context, Control::on_call),
        (SI_TIMER, _) => CONTROL.on_tick(&mut context),
        _ => CONTROL.forward(signal, info, context),
    }
}

impl Control {
    fn on_call(&self, context: &mut Context) {
        let number = context.get(REG_RAX) as c_long;
        let call = Call { number, arguments: context.arguments(), mask: *context.mask() };
        self.recover_from_exec();
        match self.fate(call, context) {
            Fate::Returns(result) => context.set(REG_RAX, result as usize),
            Fate::Repeats => context.repeat(),
            // A watcher must hear of the call's end.
            Fate::Passes if self.watched.get().is_some() => {
                context.set(REG_RAX, self.make_under_ticks(call) as usize);
            }
            Fate::Passes => context.pass(),
        }
    }

    fn fate(&self, call: Call, context: &mut Context) -> Fate {
        let [first, second, third, ..] = call.arguments;
        match call.number {
            // How often `malloc` needs these depends on what Keel records.
            SYS_brk | SYS_mmap | SYS_munmap | SYS_mremap | SYS_mprotect | SYS_madvise => {
                return Fate::Passes;
            }
            SYS_rt_sigprocmask => return self.change_mask(call, context),
            SYS_rt_sigaction => return self.change_action(call),
            SYS_sigaltstack => return self.change_signal_stack(first, second),
            SYS_clone | SYS_fork | SYS_vfork => return self.clone_task(call, context),
            // The C library then does without.
            SYS_clone3 | FUTEX_WAITV => return Fate::fails(ENOSYS),
            number if FUTEX2.contains(&number) => return Fate::fails(ENOSYS),
            SYS_execve | SYS_execveat => return self.prepare_exec(),
            SYS_exit => return self.end_thread(call),
            SYS_prctl if first == start::GREETING => return start::answer(second, third),
            _ => {}
        }
        add(&self.activity, 1);
        if self.is_keels() {
            return Fate::Passes;
        }
        match call.number {
            SYS_futex => self.futex(call),
            SYS_sched_yield => {
                self.give_way();
                if self.has_real_time() { Fate::Passes } else { Fate::DONE }
            }
            SYS_clock_gettime | SYS_gettimeofday | SYS_time | SYS_times | SYS_getrusage => {
                self.read_clock(call)
            }
            SYS_nanosleep | SYS_clock_nanosleep => self.nanosleep(call),
            SYS_alarm | SYS_setitimer | SYS_getitimer => self.set_alarm(call),
            SYS_getrandom => self.getrandom(call),
            SYS_read | SYS_readv | SYS_pread64 | SYS_recvfrom | SYS_recvmsg | SYS_accept
            | SYS_accept4 => self.read(call),
            SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg => self.write(call),
            SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait
            | SYS_epoll_pwait2 => self.poll(call),
            SYS_wait4 | SYS_waitid => self.await_child(call),
            SYS_openat => self.open(call),
            SYS_flock | SYS_fcntl => self.lock_file(call),
            SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => self.await_signal(call),
            SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo => {
                self.entropy.knows_its_id.set(false);
                self.threads.stir(|_| true);
                Fate::Passes
            }
            SYS_close | SYS_shutdown | SYS_epoll_ctl => self.pass_and_stir(),
            SYS_connect | SYS_listen => self.note_socket(first),
            SYS_timer_settime | SYS_timerfd_settime => {
                self.admit_real_time("the program set a timer that runs in real time")
            }
            IO_URING_SETUP | SYS_io_setup => {
                self.admit_real_time("the program has the kernel do I/O in the background")
            }
            SYS_exit_group => {
                self.stand_aside();
                Fate::Passes
            }
            _ => {
                self.count_call();
                Fate::Passes
            }
        }
    }
}
