//! Takes a process over as the library is loaded: its clocks, its signals and the threads it has.

use super::calls::Fate;
use super::kernel::{self, Context, give, given, into};
use super::objects::is_named;
use super::signals::Action;
use super::threads::Thread;
use super::{CONTROL, Interceptor, Terms};
use crate::guest::tasks;
use crate::wire::VERSION;
use libc::{c_int, siginfo_t};
use mpi_runtime::images::{Image, address_of};
use std::ffi::CStr;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// An option of `prctl` that no kernel has, by which a second copy of Keel finds the first.
pub(super) const GREETING: usize = u32::from_be_bytes(*b"KEEL") as usize;
/// glibc's own signal for `setuid`, which it lets no thread block.
const SIGSETXID: c_int = 33;
const LOOK_EVERY: u64 = 500_000;
const LOOKS: u32 = 20_000;

/// The functions of the vDSO, which read clocks with no system call.
const SHORTCUTS: [(&CStr, i64); 4] = [
    (c"__vdso_clock_gettime", libc::SYS_clock_gettime),
    (c"__vdso_gettimeofday", libc::SYS_gettimeofday),
    (c"__vdso_time", libc::SYS_time),
    (c"__vdso_getrandom", libc::SYS_getrandom),
];

static ADOPTED: AtomicPtr<Thread> = AtomicPtr::new(std::ptr::null_mut());

/// The error says why the program is left to real time.
pub(in crate::intercept) fn start() -> Result<&'static dyn Interceptor, &'static str> {
    let images = Image::all();
    let (is_linked_in, is_late) = (images[0].is_keel(), is_loaded_late(&images));
    let is_python = is_named(&images[0], &["python"]);
    if images.iter().any(|image| is_named(image, &["vgpreload"])) {
        return Err("Valgrind keeps the program's threads, clocks and entropy from the simulator");
    } else if address_of(c"__tsan_init").is_some() {
        return Err(
            "ThreadSanitizer keeps the program's threads, clocks and entropy from the simulator",
        );
    } else if let Some(first) = greet() {
        return Ok(first);
    } else if !(is_linked_in || is_late || address_of(c"PMPI_Init").is_some() || is_python) {
        return Err("Keel was preloaded into what is no MPI program, such as a shell");
    } else if !kernel::trap_this_thread(&CONTROL.traps) {
        return Err("the kernel has no syscall user dispatch, which came with Linux 5.11");
    }
    close_shortcuts().ok_or("the kernel does not let the simulator replace the vDSO's clocks")?;
    let me = CONTROL.threads.make(kernel::task_id()).ok_or("memory was short at start-up")?;
    me.stack.install();
    let rank = mpi_runtime::side_channel::rank().unwrap_or(0);
    CONTROL.terms.set(Terms { rank, ..Terms::EARLY });
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    CONTROL.ticks.is_debugged.set(!status.contains("\nTracerPid:\t0\n"));
    CONTROL.outputs.set(super::descriptors::outputs());
    CONTROL.take_sigsys();
    CONTROL.survey_objects();
    // Keel and Python ask for it all the time, and only to see whether they have been forked.
    if !is_linked_in && !is_python {
        super::locks::hook_process_id(&images[0]);
    }
    if is_late && !is_linked_in {
        CONTROL.clocks.start_from_real_time();
        CONTROL.outside.note_fork();
        CONTROL.note_inexact(
            "the program loaded Keel late, and had real clocks and entropy till then",
        );
    }
    adopt_threads();
    CONTROL.set_trapping(true);
    Ok(&CONTROL)
}

/// Whether `dlopen` is loading the library. If not, the loader is at the bottom of the stack.
fn is_loaded_late(images: &[Image]) -> bool {
    let mut outermost = 0;
    backtrace::trace(|frame| {
        outermost = Some(frame.ip() as usize).filter(|it| *it != 0).unwrap_or(outermost);
        true
    });
    !images.iter().any(|image| image.holds(outermost) && is_named(image, &["ld-linux"]))
}

fn greet() -> Option<&'static dyn Interceptor> {
    let mut first: Option<&'static dyn Interceptor> = None;
    // SAFETY: only `answer` writes there, and only if it is of this very build.
    unsafe { libc::syscall(libc::SYS_prctl, GREETING, kernel::from(&build()), into(&mut first)) };
    first
}

fn build() -> u64 {
    VERSION.bytes().fold(0, |hash, byte| fabric_sim::mix(hash, [byte.into()]))
}

pub(super) fn answer(their_build: usize, place: usize) -> Fate {
    if given(their_build) == Some(build()) {
        give(place, Some(&CONTROL as &dyn Interceptor));
    }
    Fate::DONE
}

/// Makes each of the vDSO's functions a plain system call.
fn close_shortcuts() -> Option<()> {
    // SAFETY: it is loaded already, if at all.
    let vdso =
        unsafe { libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let memory = std::fs::File::options().write(true).open("/proc/self/mem").ok()?;
    for (name, number) in SHORTCUTS.into_iter().filter(|_| !vdso.is_null()) {
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(vdso, name.as_ptr()) } as u64;
        let [low, high, ..] = number.to_le_bytes();
        // mov eax, NUMBER; syscall; ret. It fits, however short the function, if they are aligned.
        let code = [0xb8, low, high, 0, 0, 0x0f, 0x05, 0xc3];
        if address != 0 {
            address.is_multiple_of(8).then_some(())?;
            memory.write_all_at(&code, address).ok()?;
        }
    }
    Some(())
}

/// Parks the threads that libraries have started before this one was loaded.
fn adopt_threads() {
    let is_stranger = |task: &i32| CONTROL.threads.with_task(*task as u32).is_none();
    let strangers = || tasks::all().into_iter().filter(is_stranger);
    if strangers().next().is_none() {
        return;
    }
    let wait_until = |is_done: &dyn Fn() -> bool| {
        (0..LOOKS).any(|_| is_done() || (kernel::nap(LOOK_EVERY), false).1)
    };
    // One that is asleep holds no lock of the C library's, and starts no other.
    if !wait_until(&|| !strangers().any(tasks::is_running)) {
        CONTROL.note_inexact("a thread was busy before Keel was loaded");
    }
    let action = Action::keels(on_adoption).install(SIGSETXID);
    for task in strangers() {
        let Some(thread) = CONTROL.threads.make(task) else { continue };
        ADOPTED.store(std::ptr::from_ref(thread).cast_mut(), Release);
        let target = [kernel::process_id(), task as usize, SIGSETXID as usize];
        // SAFETY: the signal has its handler.
        let is_sent = unsafe { kernel::syscall(libc::SYS_tgkill, target) } == 0;
        if !(is_sent && wait_until(&|| ADOPTED.load(Acquire).is_null())) {
            CONTROL.threads.all.borrow_mut().pop();
            CONTROL.note_inexact("a thread that was started before Keel was loaded runs freely");
        }
    }
    action.install(SIGSETXID);
    CONTROL.prepare_for_threads();
}

extern "C-unwind" fn on_adoption(_: c_int, _: &siginfo_t, mut context: Context) {
    // SAFETY: it is freed only once this thread has ended.
    let Some(me) = (unsafe { ADOPTED.load(Acquire).as_ref() }) else { return };
    me.stack.install();
    context.0.uc_stack = me.stack.get();
    *context.mask() = super::signals::allowed(*context.mask());
    ADOPTED.store(std::ptr::null_mut(), Release);
    CONTROL.enter(me);
}
