//! The instructions whose system calls are never trapped, and a trapped call's registers.

use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
use std::ffi::c_int;
use std::sync::atomic::AtomicU32;

const PR_SET_SYSCALL_USER_DISPATCH: usize = 59;
const SYSCALL_LENGTH: usize = 2;

std::arch::global_asm!(
    ".pushsection .text.keel_untrapped, \"ax\", @progbits",
    ".irp name, untrapped, pass, pass_call, syscall, clone, sigaction_return, untrapped_end",
    ".globl keel_\\name",
    ".hidden keel_\\name",
    ".endr",
    "keel_untrapped:",
    // Makes a call in the program's own context, and goes on at rcx. It spares the red zone, and
    // keeps the call's number for a restart.
    "keel_pass:",
    ".cfi_startproc",
    ".cfi_def_cfa rsp, 0",
    ".cfi_register rip, rcx",
    "lea rsp, [rsp - 128]",
    ".cfi_def_cfa_offset 128",
    "push rcx",
    ".cfi_def_cfa_offset 136",
    ".cfi_offset rip, -136",
    "push rax",
    ".cfi_def_cfa_offset 144",
    "keel_pass_call:",
    "syscall",
    "lea rsp, [rsp + 8]",
    ".cfi_def_cfa_offset 136",
    "ret 128",
    ".cfi_endproc",
    ".macro keel_load_call",
    "mov rax, rdi",
    "mov rdi, [rsi]",
    "mov rdx, [rsi + 16]",
    "mov r10, [rsi + 24]",
    "mov r8, [rsi + 32]",
    "mov r9, [rsi + 40]",
    "mov rsi, [rsi + 8]",
    ".endm",
    "keel_syscall:",
    ".cfi_startproc",
    "keel_load_call",
    "lea rcx, [rip + 2f]",
    "jmp keel_pass",
    "2: ret",
    ".cfi_endproc",
    // The child calls `Birth::begin`, and then goes on with the registers of the trapped call.
    "keel_clone:",
    ".cfi_startproc",
    "push r12",
    ".cfi_def_cfa_offset 16",
    ".cfi_offset r12, -16",
    "mov r12, rdx",
    "keel_load_call",
    "syscall",
    "test rax, rax",
    "jz 3f",
    "pop r12",
    "ret",
    "3: .cfi_undefined rip",
    "mov rsp, r12",
    "mov rdi, r12",
    "call [rsp + {begin}]",
    "ldmxcsr [rsp + {mxcsr}]",
    "fldcw [rsp + {control_word}]",
    ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp",
    "pop \\register",
    ".endr",
    "jmp rcx",
    ".cfi_endproc",
    // Unwinders know a signal's frame by these very bytes, and gdb also by this name.
    "nop",
    "keel_sigaction_return:",
    ".byte 0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0",
    "syscall",
    "nop",
    "keel_untrapped_end:",
    ".popsection",
    begin = const std::mem::offset_of!(Birth, begin),
    mxcsr = const std::mem::offset_of!(Birth, mxcsr),
    control_word = const std::mem::offset_of!(Birth, control_word),
);

unsafe extern "C" {
    static keel_untrapped: u8;
    static keel_pass: u8;
    static keel_pass_call: u8;
    static keel_sigaction_return: u8;
    static keel_untrapped_end: u8;
    fn keel_syscall(number: i64, arguments: &[usize; 6]) -> isize;
    pub(super) fn keel_clone(number: i64, arguments: &[usize; 6], birth: usize) -> isize;
}

/// What a child finds on its new stack.
#[repr(C, align(16))]
pub(super) struct Birth {
    /// In the order of a signal's context.
    pub registers: [i64; 16],
    pub begin: extern "C" fn(&Birth),
    pub mxcsr: u32,
    pub control_word: u16,
    pub mask: u64,
    pub thread: Option<&'static super::threads::Thread>,
}

/// Makes a system call, and returns its result or the negated error. It leaves `errno` alone.
///
/// # Safety
/// As for that call.
pub(super) unsafe fn syscall<const N: usize>(number: i64, given: [usize; N]) -> isize {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: as the caller promised.
    unsafe { keel_syscall(number, &arguments) }
}

/// The address of something that a call reads.
pub(super) fn from<T>(value: &T) -> usize {
    std::ptr::from_ref(value).expose_provenance()
}

/// The address of something that a call writes.
pub(super) fn into<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

pub(super) const fn failure(error: c_int) -> isize {
    -(error as isize)
}

/// Traps the calling thread's system calls whenever `selector` is set.
pub(super) fn trap_this_thread(selector: &'static std::sync::atomic::AtomicBool) -> bool {
    let (start, end) = ((&raw const keel_untrapped).addr(), (&raw const keel_untrapped_end).addr());
    let arguments = [PR_SET_SYSCALL_USER_DISPATCH, 1, start, end - start, from(selector)];
    // SAFETY: the selector lives for ever, and is 0 or 1.
    unsafe { syscall(libc::SYS_prctl, arguments) == 0 }
}

pub(super) fn signal_return() -> usize {
    (&raw const keel_sigaction_return).addr()
}

/// Sets the calling thread's mask of signals, and returns the old one.
pub(super) fn swap_mask(mask: u64) -> u64 {
    let mut old = 0;
    let arguments = [libc::SIG_SETMASK as usize, from(&mask), into(&mut old), size_of::<u64>()];
    // SAFETY: both sets have the kernel's size.
    unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) };
    old
}

/// Sleeps while `word` holds `value`, or less.
pub(super) fn futex_wait(word: &AtomicU32, value: u32) {
    let operation = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the word is borrowed.
    unsafe { syscall(libc::SYS_futex, [from(word), operation, value as usize]) };
}

pub(super) fn futex_wake(word: *const AtomicU32) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the address is only a name.
    unsafe { syscall(libc::SYS_futex, [word.addr(), operation, 1]) };
}

pub(super) fn process_id() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { syscall(libc::SYS_getpid, []) as usize }
}

pub(super) fn task_id() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { syscall(libc::SYS_gettid, []) as i32 }
}

/// Reads one of the kernel's own clocks.
pub(super) fn real_time(clock: libc::clockid_t) -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: that is the layout of a `timespec`.
    unsafe { syscall(libc::SYS_clock_gettime, [clock as usize, into(&mut time)]) };
    time[0] * super::clocks::SECOND + time[1]
}

/// Sleeps in real time, for less than a second.
pub(super) fn nap(time: u64) {
    // SAFETY: that is the layout of a `timespec`.
    unsafe { syscall(libc::SYS_nanosleep, [from(&[0, time])]) };
}

/// What a thread was doing when a signal came, and goes on with afterwards.
#[repr(transparent)]
pub(super) struct Context<'a>(pub &'a mut libc::ucontext_t);

impl Context<'_> {
    pub fn get(&self, register: c_int) -> usize {
        self.0.uc_mcontext.gregs[register as usize] as usize
    }

    pub fn set(&mut self, register: c_int, value: usize) {
        self.0.uc_mcontext.gregs[register as usize] = value as i64;
    }

    pub fn arguments(&self) -> [usize; 6] {
        [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].map(|register| self.get(register))
    }

    pub fn mask(&mut self) -> &mut u64 {
        // SAFETY: the kernel's set is the first word of the C library's.
        unsafe { &mut *(&raw mut self.0.uc_sigmask).cast() }
    }

    /// Has the trapped call made once the handler returns, as if it had never been trapped.
    pub fn pass(&mut self) {
        self.set(REG_RCX, self.get(REG_RIP));
        self.set(REG_RIP, (&raw const keel_pass).addr());
    }

    /// Has the trapped call trapped again.
    pub fn repeat(&mut self) {
        self.set(REG_RIP, self.get(REG_RIP) - SYSCALL_LENGTH);
    }

    /// Whether the signal came as the thread waited in a call that was passed on. The call is then
    /// made again, also one that the kernel would have failed.
    pub fn restart_passed_call(&mut self) -> bool {
        let call = (&raw const keel_pass_call).addr();
        if self.get(REG_RIP) == call + SYSCALL_LENGTH
            && self.get(REG_RAX) as isize == failure(libc::EINTR)
        {
            // SAFETY: `keel_pass` has pushed the number.
            self.set(REG_RAX, unsafe { *(self.get(libc::REG_RSP) as *const usize) });
            self.repeat();
        }
        self.get(REG_RIP) == call
    }
}

/// Reads what the program gave to a call, unless the pointer is null.
pub(super) fn given<T>(address: usize) -> Option<T> {
    // SAFETY: rule 3, and only numbers are read.
    (address != 0).then(|| unsafe { (address as *const T).read_unaligned() })
}

/// Writes a call's result, unless the pointer is null.
pub(super) fn give<T>(address: usize, value: T) {
    if address != 0 {
        // SAFETY: rule 3.
        unsafe { (address as *mut T).write_unaligned(value) };
    }
}
