//! Proves that the program's threads outside MPI, such as a BLAS library's, will never wake.
//!
//! Such a thread sleeps on a futex that only this process can reach, with no timeout. If two looks
//! find all of them so, and none has run between, then at one instant all slept. The rest of the
//! process waits in MPI or is Keel's, so only a signal's handler could wake one.

use crate::images::Image;
use crate::procfs;
use crate::stacks::is_interpreter;
use fabric_trait::own_threads;
use mpi_core::diagnosis::OtherThreads;
use nix::sys::signal::Signal;
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MemoryMaps};
use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, mem};

/// The least time between the two looks.
const APART: Duration = Duration::from_millis(200);
/// These come from what a thread does, and a sleeper does nothing.
const FAULTS: [Signal; 7] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGFPE,
    Signal::SIGILL,
    Signal::SIGABRT,
    Signal::SIGTRAP,
    Signal::SIGSYS,
];

/// A thread that waits for the engine's lock, which lies here, is on its way into MPI.
static ENGINE: OnceLock<Range<usize>> = OnceLock::new();

pub(crate) fn note_engine(process: &crate::Process) {
    let start = std::ptr::from_ref(process).addr();
    ENGINE.get_or_init(|| start..start + size_of_val(process));
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Thread {
    id: i32,
    /// It waits in MPI or is Keel's, and so may wake now and then.
    is_known: bool,
    /// How often it has come round its wait in MPI.
    rounds: Option<u64>,
    is_asleep: bool,
    /// How often it has left its core.
    switches: u64,
}

/// The first of the two looks: its time, the threads, and a signal that might wake one.
#[derive(Default)]
pub(crate) struct IdleThreads(Option<(Instant, Vec<Thread>, Option<String>)>);

impl IdleThreads {
    /// `waiting` are the threads that wait in MPI, with their rounds. The engine must be held.
    pub fn look(&mut self, waiting: &[(i32, u64)]) -> OtherThreads {
        let Some(threads) = sleepers(waiting) else {
            self.0 = None;
            return OtherThreads::MayAct;
        };
        let is_same = |(then, now): (&Thread, &Thread)| {
            (then.id, then.is_known) == (now.id, now.is_known) && (now.is_known || then == now)
        };
        let signal = waking_signal(waiting.iter().any(|it| it.0 == std::process::id() as i32));
        let first = self.0.as_ref().filter(|(_, first, signal_then)| {
            *signal_then == signal
                && first.len() == threads.len()
                && first.iter().zip(&threads).all(is_same)
        });
        let Some((since, first, _)) = first else {
            self.0 = Some((Instant::now(), threads, signal));
            return OtherThreads::MayAct;
        };
        // One that has had no core since may hold a lock, such as malloc's, that a sleeper wants.
        // One that has not come round may be inside a handler which has removed itself.
        let this = own_threads::this_thread();
        let is_held_up = |(then, now): (&Thread, &Thread)| {
            let has_no_core = !now.is_asleep && then.switches == now.switches;
            (has_no_core || now.rounds.is_some() && then.rounds == now.rounds)
                && Some(now.id) != this
        };
        if since.elapsed() < APART || first.iter().zip(&threads).any(is_held_up) {
            return OtherThreads::MayAct;
        }
        match signal {
            None => OtherThreads::Asleep,
            Some(_) if has_timer() => OtherThreads::MayAct,
            Some(signal) => OtherThreads::AsleepUntil(signal),
        }
    }
}

/// All threads in order, if each that is not known sleeps with no end in sight.
fn sleepers(waiting: &[(i32, u64)]) -> Option<Vec<Thread>> {
    // The kernel's count holds at one instant, whereas a listing may miss threads that come and go.
    let count = procfs::stat("self").ok()?.num_threads;
    let (mut ids, own) = (procfs::numbers("/proc/self/task"), own_threads::ids());
    ids.sort_unstable();
    (ids.len() as i64 == count).then_some(())?;
    let thread = |id: i32| {
        let rounds = waiting.iter().find(|it| it.0 == id).map(|it| it.1);
        let is_known = rounds.is_some() || own.contains(&id);
        let waits = is_known || waits_for_this_process(id);
        let status = fs::read(format!("/proc/self/task/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let counts = status.lines().filter_map(|line| line.split_once("_ctxt_switches:\t"));
        let switches =
            counts.filter_map(|(_, count)| count.parse::<u64>().ok()).reduce(|a, b| a + b)?;
        let has_ended = status.contains("\nState:\tZ");
        let is_asleep = has_ended || status.contains("\nState:\tS");
        (is_known || has_ended || waits && is_asleep).then_some(Thread {
            id,
            is_known,
            rounds,
            is_asleep,
            switches,
        })
    };
    ids.into_iter().map(thread).collect()
}

fn waits_for_this_process(thread: i32) -> bool {
    let call = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap_or_default();
    endless_futex(&call).is_some_and(|(address, is_private)| {
        // The wait for a thread's end, in `pthread_join`, is not marked as private.
        ENGINE.get().is_some_and(|engine| !engine.contains(&address))
            && (is_private || is_in_private_memory(address))
    })
}

/// The address and privacy of a wait with no timeout, from a call's number and arguments.
fn endless_futex(call: &str) -> Option<(usize, bool)> {
    let mut words = call.split(' ');
    (words.next()?.parse() == Ok(libc::SYS_futex)).then_some(())?;
    let mut argument = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (address, operation, _, timeout) =
        (argument()?, argument()? as i32, argument()?, argument()?);
    let command = operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    ([libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&command) && timeout == 0)
        .then_some((address, operation & libc::FUTEX_PRIVATE_FLAG != 0))
}

fn is_in_private_memory(address: usize) -> bool {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = MemoryMaps::from_read(String::from_utf8_lossy(&maps).as_bytes());
    let private = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::PRIVATE;
    maps.into_iter().flatten().any(|map| {
        map.perms.contains(private) && (map.address.0..map.address.1).contains(&(address as u64))
    })
}

/// The name of a signal whose handler might wake a thread.
fn waking_signal(main_thread_waits: bool) -> Option<String> {
    let may_wake = |signal: &i32| {
        // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it in.
        // It refuses the signals that the C library keeps for itself.
        let handler = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        // Fortran's handlers print a backtrace and die. Python's leave the work to the main thread.
        let is_harmless = |object: Image| {
            object.is_keels()
                || object.is_named("libgfortran")
                || main_thread_waits && is_interpreter(&object)
        };
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler)
            && !FAULTS.iter().any(|fault| *fault as i32 == *signal)
            && !Image::holding(handler).is_some_and(is_harmless)
    };
    let signal = (1..=libc::SIGRTMAX()).find(may_wake)?;
    Some(Signal::try_from(signal).map_or(format!("signal {signal}"), |it| it.as_str().to_owned()))
}

fn has_timer() -> bool {
    // SAFETY: zeros are a valid `itimerval`, which the call fills in.
    let left = unsafe {
        let mut timer: libc::itimerval = mem::zeroed();
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, &raw mut timer);
        timer.it_value
    };
    (left.tv_sec, left.tv_usec) != (0, 0)
        || fs::read("/proc/self/timers").is_ok_and(|timers| !timers.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_a_futex_wait_with_no_timeout_is_endless() {
        let futex =
            |rest| endless_futex(&format!("{} 0x10 {rest} 0x0 0x0 0x7f 0x7e\n", libc::SYS_futex));
        assert_eq!(futex("0x189 0x0 0x0"), Some((0x10, true)));
        assert_eq!(futex("0x109 0x5 0x0"), Some((0x10, false)));
        assert_eq!(futex("0x189 0x0 0x7ffc"), None);
        assert_eq!(futex("0x86 0x0 0x0"), None);
        assert_eq!(endless_futex("running\n"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(500))]

        #[test]
        fn no_other_call_passes_for_a_wait(call in "(-1|7|é|20)( 0?x?[0-9a-f]{0,17}){0,9}") {
            prop_assert_eq!(endless_futex(&call), None);
        }
    }
}
