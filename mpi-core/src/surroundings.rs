//! What a report needs that only the driver can find out.

use crate::report::{Check, Stack};

/// What the program's threads that do not wait in MPI may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OtherThreads {
    MayAct,
    /// It is proved that none wakes before a wait in MPI ends.
    Asleep,
    /// The same, unless the handler of this signal wakes one.
    AsleepUntil(String),
}

/// The process around an engine. It is asked only about waits that linger, never on the fast path.
pub trait Surroundings: Send {
    fn host(&self) -> String;

    /// The process that a debugger would attach to, if there is one.
    fn process(&self) -> Option<u32> {
        None
    }

    /// A number for the place in the program that made the current MPI call, or 0 if that is
    /// unknown. It is asked on the calling thread.
    fn call_site(&self) -> u64;

    /// The same for the program's return addresses, innermost first, that were noted earlier,
    /// with the calls of a script if one was running.
    fn site_of(&self, _frames: &[usize], _script: &str) -> u64 {
        0
    }

    /// The source line of a call site, as in `solver.c:41`. It may be slow.
    fn locate(&self, call_site: u64) -> Option<String>;

    /// All that is known of a call site. It may be slow.
    fn stack(&self, _call_site: u64) -> Stack {
        Stack::new()
    }

    /// Whether a rule of the user's silences `check` at a call site. At site 0, whether one does
    /// everywhere.
    fn ignores(&self, _check: Check, _call_site: u64) -> bool {
        false
    }

    /// How many threads could be inside MPI at once, if that is known: 1 unless the thread level
    /// is `MPI_THREAD_MULTIPLE`. A rank is blocked only if that many wait.
    fn threads(&self) -> Option<u32>;

    /// A number for the calling thread.
    fn this_thread(&self) -> Option<i32> {
        None
    }

    /// Asked now and then while fewer threads are `waiting` than there are.
    fn other_threads(&self, _waiting: &[(i32, u64)]) -> OtherThreads {
        OtherThreads::MayAct
    }

    /// The thread level is `MPI_THREAD_MULTIPLE` from now on.
    fn allow_threads(&mut self);
}
