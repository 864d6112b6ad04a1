//! The program's signals. It keeps its handlers, masks and stacks, but never blocks or takes away
//! the signals by which Keel traps it.

use super::calls::{Call, Fate};
use super::clocks::duration;
use super::kernel::{self, Context, from, give, given, into};
use super::{CONTROL, Control, Interceptor, Untrapped, add};
use crate::rank::turn::NEVER;
use libc::*;
use std::cell::Cell;

const SA_RESTORER: u64 = 0x0400_0000;
const SEGV_ACCERR: c_int = 2;
const STACK: usize = 1 << 20;
const GUARD: usize = 4096;
const SET: usize = size_of::<u64>();

pub(super) const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The mask of a thread that is parked, or in one of Keel's handlers. It can only crash.
pub(super) const SHUT: u64 =
    !(bit(SIGSEGV) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGILL) | bit(SIGTRAP) | bit(SIGABRT));
const IGNORED_BY_DEFAULT: u64 = bit(SIGCHLD) | bit(SIGURG) | bit(SIGWINCH) | bit(SIGCONT);

pub(super) type Handler = extern "C-unwind" fn(c_int, &siginfo_t, Context);

/// A trapped call, a fault or a step ends the process if its signal is blocked.
pub(super) fn allowed(mask: u64) -> u64 {
    mask & !(bit(SIGSYS) | bit(SIGSEGV) | bit(SIGTRAP))
}

/// The kernel's `sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

impl Action {
    pub fn keels(handler: Handler) -> Self {
        let flags = (SA_SIGINFO | SA_ONSTACK | SA_RESTART) as u64 | SA_RESTORER;
        Self { handler: handler as usize, flags, restorer: kernel::signal_return(), mask: SHUT }
    }

    pub fn of(signal: c_int) -> Self {
        Self::swap(signal, 0)
    }

    /// Returns the one that it replaces.
    pub fn install(&self, signal: c_int) -> Self {
        Self::swap(signal, from(self))
    }

    fn swap(signal: c_int, new: usize) -> Self {
        let mut old = Self::default();
        // SAFETY: the new action is null, Keel's or the program's.
        unsafe { kernel::syscall(SYS_rt_sigaction, [signal as usize, new, into(&mut old), SET]) };
        old
    }

    /// One of the program's, as it can run under the traps.
    fn fitted(self) -> Self {
        Self { mask: allowed(self.mask), flags: self.flags | SA_ONSTACK as u64, ..self }
    }

    fn has(&self, flag: c_int) -> bool {
        self.flags as c_int & flag != 0
    }
}

/// Handlers run here, so the simulator needs no room on a thread's own stack, nor access to it.
pub(super) struct SignalStack {
    start: *mut c_void,
    /// The one that the program believes it has. Its handlers run on Keel's too.
    programs: Cell<stack_t>,
}

impl SignalStack {
    pub fn new() -> Option<Self> {
        let kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        // SAFETY: it maps fresh memory, and protects the first page of that.
        let start = unsafe {
            let start = mmap(std::ptr::null_mut(), STACK, PROT_READ | PROT_WRITE, kind, -1, 0);
            (start != MAP_FAILED).then_some(())?;
            mprotect(start, GUARD, PROT_NONE);
            start
        };
        let none = stack_t { ss_sp: std::ptr::null_mut(), ss_flags: SS_DISABLE, ss_size: 0 };
        Some(Self { start, programs: Cell::new(none) })
    }

    pub fn get(&self) -> stack_t {
        stack_t { ss_sp: self.start, ss_flags: 0, ss_size: STACK }
    }

    /// For its own thread to call.
    pub fn install(&self) {
        let mut old = self.programs.get();
        // SAFETY: the stack stays mapped for as long as its thread lives.
        unsafe { kernel::syscall(SYS_sigaltstack, [from(&self.get()), into(&mut old)]) };
        self.programs.set(old);
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it, and its thread has ended.
        unsafe { munmap(self.start, STACK) };
    }
}

pub(super) struct Signals {
    /// The program's actions for the signals that Keel has taken.
    sigsys: Cell<Option<Action>>,
    sigsegv: Cell<Option<Action>>,
    sigtrap: Cell<Option<Action>>,
    traps_time_stamps: Cell<bool>,
    /// It handles a signal by which programs tell each other things.
    pub expects_one: Cell<bool>,
}

impl Signals {
    pub const fn new() -> Self {
        Self {
            sigsys: Cell::new(None),
            sigsegv: Cell::new(None),
            sigtrap: Cell::new(None),
            traps_time_stamps: Cell::new(false),
            expects_one: Cell::new(false),
        }
    }

    fn note(&self, signal: c_int, action: &Action) {
        let is_a_message = matches!(signal, SIGUSR1 | SIGUSR2 | SIGIO) || signal >= SIGRTMIN();
        self.expects_one.set(self.expects_one.get() || is_a_message && action.handler > SIG_IGN);
    }

    fn taken(&self, signal: c_int) -> Option<(&Cell<Option<Action>>, Action)> {
        let slot = [(SIGSYS, &self.sigsys), (SIGSEGV, &self.sigsegv), (SIGTRAP, &self.sigtrap)];
        let (_, slot) = slot.into_iter().find(|it| it.0 == signal)?;
        Some((slot, slot.get()?))
    }
}

extern "C-unwind" fn on_sigsegv(signal: c_int, info: &siginfo_t, mut context: Context) {
    if info.si_code == SI_KERNEL {
        let trapped = CONTROL.set_trapping(false);
        let is_done = CONTROL.read_time_stamp(&mut context, trapped);
        CONTROL.set_trapping(trapped);
        if is_done {
            return;
        }
    }
    if let Some(watcher) = CONTROL.watcher.get().filter(|_| info.si_code == SEGV_ACCERR) {
        let _untrapped = Untrapped::new(&CONTROL);
        if CONTROL.probe.is_on() {
            CONTROL.end_probe(&mut context);
        }
        add(&CONTROL.activity, 1);
        // SAFETY: a fault has an address.
        if watcher.on_fault(unsafe { info.si_addr() }.addr(), &mut context.0.uc_mcontext) {
            return;
        }
    }
    CONTROL.forward(signal, info, context);
}

extern "C-unwind" fn on_sigtrap(signal: c_int, info: &siginfo_t, context: Context) {
    match CONTROL.watcher.get().filter(|_| info.si_code == TRAP_TRACE) {
        Some(watcher) => {
            let _untrapped = Untrapped::new(&CONTROL);
            watcher.on_step(&mut context.0.uc_mcontext);
        }
        None => CONTROL.forward(signal, info, context),
    }
}

impl Control {
    pub(super) fn take_sigsys(&self) {
        self.signals.sigsys.set(Some(Action::keels(super::calls::on_sigsys).install(SIGSYS)));
        for signal in (1..=64).filter(|signal| *signal != SIGSYS) {
            let action = Action::of(signal);
            self.signals.note(signal, &action);
            if action.handler > SIG_IGN {
                action.fitted().install(signal);
            }
        }
        kernel::swap_mask(allowed(kernel::swap_mask(SHUT)));
    }

    /// Makes `rdtsc` fault. That slows each change of process, so a search does it only for threads,
    /// whose pools time their spinning by it. A debugger would stop at each fault.
    pub(super) fn trap_time_stamps(&self) {
        if !self.ticks.is_debugged.get() && !self.signals.traps_time_stamps.replace(true) {
            self.take_sigsegv();
            self.allow_time_stamps(false);
        }
    }

    fn take_sigsegv(&self) {
        if self.signals.sigsegv.get().is_none() {
            self.signals.sigsegv.set(Some(Action::keels(on_sigsegv).install(SIGSEGV)));
        }
    }

    /// For a watcher, which protects pages and single-steps.
    pub(super) fn take_faults(&self) {
        self.take_sigsegv();
        if self.signals.sigtrap.get().is_none() {
            self.signals.sigtrap.set(Some(Action::keels(on_sigtrap).install(SIGTRAP)));
        }
    }

    pub(super) fn allow_time_stamps(&self, allows: bool) {
        if self.signals.traps_time_stamps.get() {
            let mode = if allows { PR_TSC_ENABLE } else { PR_TSC_SIGSEGV };
            // SAFETY: the fault has its handler.
            unsafe { kernel::syscall(SYS_prctl, [PR_SET_TSC as usize, mode as usize]) };
        }
    }

    /// In a child, which is not trapped.
    pub(super) fn give_back_signals(&self) {
        for signal in [SIGSYS, SIGSEGV, SIGTRAP] {
            self.signals.taken(signal).into_iter().for_each(|it| _ = it.1.install(signal));
        }
    }

    /// Does with a signal what the program asked for.
    pub(super) fn forward(&self, signal: c_int, info: &siginfo_t, mut context: Context) {
        let Some((slot, action)) = self.signals.taken(signal) else { return };
        let is_fault = info.si_code > 0;
        if action.handler == SIG_IGN && !is_fault {
            return;
        } else if action.handler <= SIG_IGN {
            Action::default().install(signal);
            // A fault happens again by itself.
            if !is_fault || signal != SIGSEGV {
                let me = [kernel::process_id(), kernel::task_id() as usize, signal as usize];
                // SAFETY: it ends the process, as the program would have been.
                unsafe { kernel::syscall(SYS_tgkill, me) };
            }
            return;
        } else if action.has(SA_RESETHAND) {
            slot.set(Some(Action::default()));
        }
        // SAFETY: the program gave the address as a handler. One that wants only the first argument
        // ignores the others.
        let handler = unsafe { std::mem::transmute::<usize, Handler>(action.handler) };
        let own = if action.has(SA_NODEFER) { 0 } else { bit(signal) };
        kernel::swap_mask((*context.mask() | action.mask | own) & !bit(SIGSYS));
        handler(signal, info, context);
    }

    pub(super) fn change_mask(&self, call: Call, context: &mut Context) -> Fate {
        let [how, new, old, size, ..] = call.arguments;
        // Unwinders make a call that is bad in this way to see whether an address is valid.
        if size != SET || new != 0 && !(SIG_BLOCK..=SIG_SETMASK).contains(&(how as c_int)) {
            return Fate::Returns(call.make());
        }
        *context.mask() = allowed(match (how as c_int, given::<u64>(new)) {
            (_, None) => call.mask,
            (SIG_BLOCK, Some(set)) => call.mask | set,
            (SIG_UNBLOCK, Some(set)) => call.mask & !set,
            (_, Some(set)) => set,
        });
        give(old, call.mask);
        Fate::DONE
    }

    pub(super) fn change_action(&self, call: Call) -> Fate {
        let [signal, new, old, ..] = call.arguments;
        let new = given::<Action>(new).map(Action::fitted);
        new.iter().for_each(|action| self.signals.note(signal as c_int, action));
        let Some((slot, action)) = self.signals.taken(signal as c_int) else {
            return Fate::Returns(call.with(1, new.as_ref().map_or(0, from)).make());
        };
        slot.set(new.or(Some(action)));
        give(old, action);
        Fate::DONE
    }

    pub(super) fn change_signal_stack(&self, new: usize, old: usize) -> Fate {
        let stack = &self.threads.running().stack.programs;
        give(old, stack.replace(given(new).unwrap_or(stack.get())));
        Fate::DONE
    }

    /// Whether the program would live on after `signal`.
    pub(super) fn is_handled(&self, signal: c_int, mask: u64) -> bool {
        Action::of(signal).handler != SIG_DFL || mask & bit(signal) != 0
    }

    /// What becomes of a call that waits, if a signal is pending that `mask` lets through. The
    /// signal is taken as the trap returns.
    pub(super) fn interruption(&self, mask: u64, may_restart: bool) -> Option<Fate> {
        let mut pending = 0_u64;
        // SAFETY: the set has the kernel's size.
        unsafe { kernel::syscall(SYS_rt_sigpending, [into(&mut pending), SET]) };
        pending &= !mask & !bit(SIGSYS);
        let signals = (1..=64).take_while(|_| pending != 0).filter(|it| pending & bit(*it) != 0);
        let (_, action) = signals.map(|it| (it, Action::of(it))).find(|(signal, action)| {
            action.handler > SIG_IGN
                || action.handler == SIG_DFL && IGNORED_BY_DEFAULT & bit(*signal) == 0
        })?;
        Some(if may_restart && action.has(SA_RESTART) { Fate::Repeats } else { Fate::fails(EINTR) })
    }

    /// Runs `wait` with the mask that a call such as `ppoll` has for its duration, if it has one.
    pub(super) fn under_mask(
        &self,
        call: &Call,
        set: usize,
        wait: impl FnOnce(u64) -> Fate,
    ) -> Fate {
        let mask = given(set).map_or(call.mask, allowed);
        let fate = wait(mask);
        if fate == Fate::fails(EINTR) && mask != call.mask {
            self.set_trapping(true);
            kernel::swap_mask(mask);
            kernel::swap_mask(SHUT);
            self.set_trapping(false);
        }
        fate
    }

    pub(super) fn await_signal(&self, call: Call) -> Fate {
        let [set, _, time, ..] = call.arguments;
        let pause = |mask| self.await_outside("pause", mask, NEVER, false, || None);
        match call.number {
            SYS_pause => pause(call.mask),
            SYS_rt_sigsuspend => self.under_mask(&call, set, pause),
            _ => {
                let (Some(wanted), Some(time)) = (given::<u64>(set), duration(time)) else {
                    return Fate::Passes;
                };
                let (wanted, at_once) = (wanted & !bit(SIGSYS), [0_u64; 2]);
                let look = call.with(0, from(&wanted)).with(2, from(&at_once));
                let look = || Some(look.make()).filter(|it| *it != kernel::failure(EAGAIN));
                let until = self.deadline_in(time);
                match self.await_outside("sigwait", call.mask | wanted, until, false, || {
                    look().map(Fate::Returns)
                }) {
                    Fate::DONE => Fate::fails(EAGAIN),
                    fate => fate,
                }
            }
        }
    }
}
