//! Gives a rank that crashes a backtrace, and then lets it die as it would have.
//!
//! The heap may be corrupt and any lock held, so the handler allocates nothing. It collects return
//! addresses, and `keel backtrace`, a fresh process, finds their source lines and reports them.
//! A second fault skips the step that caused it, and a timer ends a step that is stuck.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::{env, mem};

use nix::sys::signal::{SigSet, Signal};

use crate::{side_channel, streams};

/// The path of `keel`, for a program that has the library linked in.
pub const KEEL_VARIABLE: &str = "KEEL_INTERNAL_COMMAND";
/// With `0` there are no backtraces, as in the runs of a search.
pub const WANTED_VARIABLE: &str = "KEEL_INTERNAL_BACKTRACE";
pub const SIGNALS: [Signal; 5] =
    [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGFPE, Signal::SIGILL, Signal::SIGABRT];
pub const MOST_FRAMES: usize = 64;

const SECONDS_TO_REPORT: libc::time_t = 10;
const STACK: usize = 256 << 10;

/// What starts `keel backtrace`, made ready while memory can still be had.
struct Reporter {
    keel: CString,
    variables: [CString; 2],
}

static REPORTER: OnceLock<Reporter> = OnceLock::new();
/// A child that it forks is not the rank.
static WATCHED_PROCESS: AtomicI32 = AtomicI32::new(0);
static CRASHED_THREAD: AtomicI32 = AtomicI32::new(0);
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static CODE: AtomicI32 = AtomicI32::new(0);
static ADDRESS: AtomicUsize = AtomicUsize::new(0);
static NEXT_STEP: AtomicUsize = AtomicUsize::new(0);
static FRAMES: [AtomicUsize; MOST_FRAMES] = [const { AtomicUsize::new(0) }; MOST_FRAMES];

/// Another thread must not end the process with a status of its own meanwhile.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn wait_if_crashed() {
        if CRASHED_THREAD.load(SeqCst) != 0 && is_watched() {
            wait_for_the_end();
        }
    }
    wait_if_crashed
};

/// Handles the signals that nothing else does, and readies this thread for a stack overflow.
pub fn watch() {
    // SAFETY: `getauxval` has no preconditions.
    let is_set_uid = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if is_set_uid || env::var_os(WANTED_VARIABLE).is_some_and(|wanted| wanted == "0") {
        return;
    }
    // Only the first time: after that, a default action is the program's choice.
    if REPORTER.get().is_none() {
        let Some(reporter) = Reporter::find() else { return };
        REPORTER.get_or_init(|| reporter);
        let signals = SIGNALS.into_iter().map(|signal| signal as c_int);
        signals.filter(|&signal| has_default_action(signal)).for_each(handle);
    }
    WATCHED_PROCESS.store(std::process::id() as i32, SeqCst);
    give_thread_a_signal_stack();
}

impl Reporter {
    fn find() -> Option<Self> {
        let keel = find_keel()?;
        let pass_on =
            |name| CString::new(format!("{name}={}", env::var(name).unwrap_or_default())).ok();
        let rank = side_channel::rank().map(|rank| rank.to_string()).unwrap_or_default();
        Some(Self {
            keel: CString::new(keel.into_os_string().into_vec()).ok()?,
            variables: [
                pass_on(side_channel::VARIABLE)?,
                CString::new(format!("PMI_RANK={rank}")).ok()?,
            ],
        })
    }
}

/// The `keel` command of this installation.
pub(crate) fn find_keel() -> Option<PathBuf> {
    let keel = env::var_os(KEEL_VARIABLE).map(PathBuf::from).filter(|keel| keel.is_file());
    keel.or_else(keel_beside_this_library)
}

fn keel_beside_this_library() -> Option<PathBuf> {
    // SAFETY: zeroes are a valid `Dl_info`, and where `dladdr` succeeds it names a file.
    let library = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(watch as *const c_void, &mut info) != 0).then_some(())?;
        Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
    };
    let library = library.canonicalize().ok()?;
    let name = library.file_name()?.as_bytes();
    (name.starts_with(b"libmpi.so") || name.starts_with(b"libkeel.so")).then_some(())?;
    Some(library.ancestors().nth(2)?.join("bin/keel")).filter(|keel| keel.is_file())
}

/// It asks the kernel, since a sanitizer's `sigaction` hides the sanitizer's own handlers.
fn has_default_action(signal: c_int) -> bool {
    let mut action = [0_usize; 8];
    // SAFETY: there is room for the kernel's structure, which starts with the handler.
    let result = unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, null::<u8>(), &mut action, 8_usize)
    };
    result == 0 && action[0] == libc::SIG_DFL
}

fn handle(signal: c_int) {
    // SAFETY: zeroes are a valid `sigaction`, and the handler has the signature that the flags say.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigfillset(&mut action.sa_mask);
        libc::sigaction(signal, &action, null_mut());
    }
}

fn give_thread_a_signal_stack() {
    // SAFETY: zeroes are a valid `stack_t`, and the new stack is fresh memory that is never freed.
    unsafe {
        let mut old: libc::stack_t = mem::zeroed();
        if libc::sigaltstack(null(), &mut old) != 0 || old.ss_flags & libc::SS_DISABLE == 0 {
            return;
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
        let ss_sp = libc::mmap(null_mut(), STACK, access, kind, -1, 0);
        if ss_sp != libc::MAP_FAILED {
            libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: STACK }, null_mut());
        }
    }
}

/// Whether a thread has crashed, so that the heap may be corrupt.
pub fn is_reporting() -> bool {
    CRASHED_THREAD.load(SeqCst) != 0
}

fn is_watched() -> bool {
    WATCHED_PROCESS.load(SeqCst) == std::process::id() as i32
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: zeroes are a valid `sigaction`, which the call only fills in.
    let action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    };
    // The program's own handler may call this one, or put it back with `signal`. Then the
    // arguments are not the kernel's.
    if action.sa_sigaction != on_signal as *const () as usize
        || action.sa_flags & libc::SA_SIGINFO == 0
    {
        die_now(signal);
    }
    // SAFETY: the kernel passed it.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as usize) };
    if !is_watched() {
        return die_on_return(signal, code);
    }
    let thread = nix::unistd::gettid().as_raw();
    match CRASHED_THREAD.compare_exchange(0, thread, SeqCst, SeqCst) {
        Ok(_) => {}
        Err(_) if code == libc::SI_TIMER => die_now(signal),
        Err(first) if first == thread => {
            take_steps(None);
            die_now(SIGNAL.load(SeqCst));
        }
        Err(_) => wait_for_the_end(),
    }
    SIGNAL.store(signal, SeqCst);
    CODE.store(code, SeqCst);
    ADDRESS.store(address, SeqCst);
    if start_timer(signal) {
        [libc::SIGSEGV, libc::SIGBUS].into_iter().for_each(handle);
        // SAFETY: the kernel passed it, and nothing else uses it while the handler runs.
        take_steps(unsafe { context.cast::<libc::ucontext_t>().as_mut() });
    }
    die_on_return(signal, code);
}

/// Takes each step that has not been begun.
fn take_steps(mut context: Option<&mut libc::ucontext_t>) {
    let _ = SigSet::from_iter(SIGNALS).thread_unblock();
    loop {
        match NEXT_STEP.fetch_add(1, SeqCst) {
            0 => context.take().into_iter().for_each(unwind),
            1 => streams::flush(),
            2 => report(),
            _ => break,
        }
    }
    let _ = SigSet::all().thread_block();
}

/// The timer sends the signal of the crash, so even then the process dies of that.
fn start_timer(signal: c_int) -> bool {
    // SAFETY: zeroes are valid for both structures, and the kernel's timer id is an `int`.
    unsafe {
        let (mut event, mut time): (libc::sigevent, libc::itimerspec) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        time.it_value.tv_sec = SECONDS_TO_REPORT;
        let mut timer: c_int = 0;
        libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::syscall(libc::SYS_timer_settime, timer, 0, &time, null::<u8>()) == 0
    }
}

/// Keeps an address within each frame's current instruction.
fn unwind(context: &mut libc::ucontext_t) {
    let registers = context.uc_mcontext;
    let top = top_frame(&mut context.uc_mcontext);
    FRAMES[0].store(top, SeqCst);
    let (mut free, mut is_past_handler) = (FRAMES[1..].iter(), false);
    let keep = |frame: &backtrace::Frame| {
        let address = frame.ip() as usize;
        if !is_past_handler {
            is_past_handler = address == top;
            return true;
        }
        free.next().map(|slot| slot.store(address.saturating_sub(1), SeqCst)).is_some()
    };
    std::hint::black_box(&mut *context);
    // SAFETY: only the first thread to crash comes here, and the unwinder needs no lock of Rust's.
    unsafe { backtrace::trace_unsynchronized(keep) };
    context.uc_mcontext = registers;
}

/// After a call through a bad pointer there is no code to unwind, so it steps back to the call.
#[cfg(target_arch = "x86_64")]
fn top_frame(machine: &mut libc::mcontext_t) -> usize {
    let (at, stack) = (libc::REG_RIP as usize, libc::REG_RSP as usize);
    let registers = &mut machine.gregs;
    let is_fault = SIGNAL.load(SeqCst) == libc::SIGSEGV && CODE.load(SeqCst) > 0;
    if is_fault && registers[at] as usize == ADDRESS.load(SeqCst) {
        // SAFETY: a call has just pushed its return address there. If not, a fault ends this step.
        registers[at] =
            unsafe { (registers[stack] as *const i64).read_unaligned() }.wrapping_sub(1);
        registers[stack] += 8;
    }
    registers[at] as usize
}

#[cfg(target_arch = "aarch64")]
fn top_frame(machine: &mut libc::mcontext_t) -> usize {
    machine.pc as usize
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn top_frame(_: &mut libc::mcontext_t) -> usize {
    0
}

/// Runs `keel backtrace SIGNAL,CODE,ADDRESS,MAPS,FRAME...` to its end.
fn report() {
    let Some(Reporter { keel, variables }) = REPORTER.get() else { return };
    // SAFETY: the path ends in zero.
    let maps = unsafe { libc::open(c"/proc/self/maps".as_ptr(), libc::O_RDONLY) };
    let mut facts = [0_u8; 21 * (MOST_FRAMES + 4) + 1];
    let mut rest = &mut facts[..];
    let (signal, code, address) = (SIGNAL.load(SeqCst), CODE.load(SeqCst), ADDRESS.load(SeqCst));
    let _ = write!(rest, "{signal},{code},{address},{maps}");
    for frame in FRAMES.iter().map(|frame| frame.load(SeqCst)).take_while(|&frame| frame != 0) {
        let _ = write!(rest, ",{frame}");
    }
    let words: [*const c_char; 4] =
        [c"keel".as_ptr(), c"backtrace".as_ptr(), facts.as_ptr().cast(), null()];
    let variables = [variables[0].as_ptr(), variables[1].as_ptr(), null()];
    let (words, variables, mut child) = (words.as_ptr().cast(), variables.as_ptr().cast(), 0);
    // SAFETY: each list ends in null, and each string in zero. Unlike `fork`, glibc's `posix_spawn`
    // takes no lock of the allocator's and copies no memory.
    unsafe {
        if libc::posix_spawn(&mut child, keel.as_ptr(), null(), null(), words, variables) == 0 {
            libc::waitpid(child, null_mut(), 0);
        }
    }
}

/// The signal comes again where the program was, so a core file shows nothing of the handler.
fn die_on_return(signal: c_int, code: c_int) {
    // SAFETY: neither call has preconditions. The signal is blocked until the handler returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        // A fault happens again by itself, and then the kernel logs it and notes its address.
        let recurs = code > 0 && (signal, code) != (libc::SIGBUS, libc::BUS_MCEERR_AO);
        if !recurs {
            libc::raise(signal);
        }
    }
}

fn die_now(signal: c_int) -> ! {
    die_on_return(signal, 0);
    let _ = SigSet::from_iter(SIGNALS).thread_unblock();
    // SAFETY: it has no preconditions. Only the first process of a PID namespace comes this far.
    unsafe { libc::_exit(128 + signal) }
}

/// The thread that crashed first, or its timer, ends the process.
fn wait_for_the_end() -> ! {
    for _ in 0..2 * SECONDS_TO_REPORT {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    die_now(SIGNAL.load(SeqCst))
}
