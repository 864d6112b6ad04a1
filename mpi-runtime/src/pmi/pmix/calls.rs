//! Safe calls of libpmix. Each may block for as long as the launcher takes.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use fabric_trait::own_threads::OwnThread;

use super::abi::{self, EventHandled, Functions, Info, Owned, Proc, Status, Value};
use super::library::text;
use crate::placement::Placement;
use crate::pmi::LauncherFault;

pub type Outcome<T> = Result<T, LauncherFault>;

/// What libpmix's thread shares with Keel. A process has one session, and a handler no argument.
struct Shared {
    /// Closed when the launcher has gone.
    lifeline: Option<UnixStream>,
    /// That thread never calls MPI, so a proof of deadlock must not take it for the program's.
    thread: Option<OwnThread>,
    registration: Option<Status>,
}

static SHARED: Mutex<Shared> =
    Mutex::new(Shared { lifeline: None, thread: None, registration: None });
static REGISTERED: Condvar = Condvar::new();

fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn on_registered(status: Status, _: usize, _: *mut c_void) {
    let is_keels = std::thread::current().name() == Some(super::THREAD);
    let mut shared = shared();
    (shared.thread, shared.registration) = ((!is_keels).then(OwnThread::register), Some(status));
    REGISTERED.notify_all();
}

extern "C" fn on_launcher_lost(
    _: usize,
    _: Status,
    _: *mut c_void,
    _: *mut c_void,
    _: usize,
    _: *mut c_void,
    _: usize,
    handled: Option<EventHandled>,
    event: *mut c_void,
) {
    // A child that the rank forked may hold a copy.
    let _ = shared().lifeline.take().map(|end| end.shutdown(std::net::Shutdown::Both));
    if let Some(handled) = handled {
        // SAFETY: this is how a handler ends, with no results.
        unsafe { handled(abi::EVENT_HANDLED, null_mut(), 0, null_mut(), null_mut(), event) };
    }
}

#[derive(Clone, Copy)]
pub struct Client {
    functions: Functions,
    me: Proc,
}

impl Client {
    pub fn new(functions: Functions) -> Self {
        Self { functions, me: Proc { namespace: [0; 256], rank: 0 } }
    }

    fn check(&self, status: Status) -> Outcome<()> {
        match status {
            abi::SUCCESS => Ok(()),
            abi::LOST_CONNECTION | abi::LOST_SERVER => Err(LauncherFault::Gone),
            abi::UNREACHABLE => Err(LauncherFault::Unreachable),
            _ => {
                // SAFETY: it takes any number, and returns a constant.
                let name = unsafe { text((self.functions.error_string)(status)) };
                Err(LauncherFault::Unexpected(format!("{name} ({status})")))
            }
        }
    }

    /// `lifeline` is closed if the launcher goes.
    pub fn init(mut self, lifeline: UnixStream) -> Outcome<Self> {
        shared().lifeline = Some(lifeline);
        // SAFETY: it fills in `me`.
        let status = unsafe { (self.functions.init)(&mut self.me, null(), 0) };
        self.check(status)?;
        let mut codes = [abi::LOST_CONNECTION, abi::LOST_SERVER];
        // SAFETY: the codes live until the registration is over, and the functions for ever.
        let status = unsafe {
            let (register, codes) = (self.functions.register, codes.as_mut_ptr());
            register(codes, 2, null(), 0, on_launcher_lost, on_registered, null_mut())
        };
        // Early releases of version 3 return nothing, so only the callback is believed.
        let is_pending = |shared: &mut Shared| shared.registration.is_none();
        let shared = REGISTERED.wait_while(shared(), is_pending);
        self.check(shared.ok().and_then(|shared| shared.registration).unwrap_or(status))?;
        Ok(self)
    }

    pub fn rank(&self) -> u32 {
        self.me.rank
    }

    pub fn namespace(&self) -> String {
        let name = CStr::from_bytes_until_nul(&self.me.namespace).unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    fn get(&self, rank: u32, key: &CStr, directives: &[Info]) -> Outcome<Option<Owned>> {
        let (owner, mut value) = (Proc { rank, ..self.me }, null_mut());
        let first = directives.first().map_or(null(), |_| directives.as_ptr());
        // SAFETY: all that it is given outlives the call, and the value is this function's.
        unsafe {
            self.check((self.functions.get)(
                &owner,
                key.as_ptr(),
                first,
                directives.len(),
                &mut value,
            ))?;
            Ok(Value::take(value))
        }
    }

    /// What the launcher said as the session began. It is not asked again.
    fn fact(&self, rank: u32, key: &CStr) -> Option<Owned> {
        self.get(rank, key, &[Info::flag(c"pmix.optional")]).ok().flatten()
    }

    pub fn number(&self, rank: u32, key: &CStr) -> Option<u32> {
        match self.fact(rank, key)? {
            Owned::Number(number) => Some(number),
            Owned::Bytes(_) => None,
        }
    }

    fn bytes(&self, rank: u32, key: &CStr) -> Option<Vec<u8>> {
        match self.fact(rank, key)? {
            Owned::Bytes(bytes) => Some(bytes),
            Owned::Number(_) => None,
        }
    }

    /// By the cheapest facts that the launcher gives.
    pub fn placement(&self, size: u32) -> Option<Placement> {
        if self.number(abi::WILDCARD, c"pmix.local.size") == Some(size) {
            return Some(Placement::one_host(size));
        }
        let by_mapping = || {
            let mapping = self.bytes(abi::WILDCARD, c"pmix.anlmap")?;
            Placement::from_mapping(size, str::from_utf8(&mapping).ok()?)
        };
        let by_number =
            || (0..size).map(|rank| self.number(rank, c"pmix.nodeid")).collect::<Option<Vec<_>>>();
        let by_name = || {
            let mut numbers = HashMap::new();
            let number = |rank| {
                let next = numbers.len() as u32;
                Some(*numbers.entry(self.bytes(rank, c"pmix.hname")?).or_insert(next))
            };
            (0..size).map(number).collect::<Option<Vec<_>>>()
        };
        by_mapping().or_else(|| Some(Placement::from_hosts(&by_number().or_else(by_name)?)))
    }

    pub fn put(&self, key: &CStr, bytes: &mut [u8]) -> Outcome<()> {
        // SAFETY: it copies the key and the value.
        self.check(unsafe {
            (self.functions.put)(abi::GLOBAL, key.as_ptr(), &mut Value::of(bytes))
        })
    }

    pub fn read(&self, rank: u32, key: &CStr) -> Outcome<Vec<u8>> {
        match self.get(rank, key, &[])? {
            Some(Owned::Bytes(bytes)) => Ok(bytes),
            _ => Err(LauncherFault::Unexpected(format!("a value of another type for {key:?}"))),
        }
    }

    /// Brings every rank's values to every host, so that a report can name a rank whose host has
    /// since been cut off.
    pub fn fence(&self) -> Outcome<()> {
        let all = Proc { rank: abi::WILDCARD, ..self.me };
        // SAFETY: each list has the one entry that it is said to have.
        unsafe {
            self.check((self.functions.commit)())?;
            self.check((self.functions.fence)(&all, 1, &Info::flag(c"pmix.collect"), 1))
        }
    }

    pub fn abort(&self, status: i32) -> Outcome<()> {
        // SAFETY: with no list of processes it ends the whole job.
        self.check(unsafe {
            (self.functions.abort)(status, c"see Keel's report".as_ptr(), null(), 0)
        })
    }

    pub fn finalize(&self) -> Outcome<()> {
        shared().thread = None;
        // SAFETY: it takes an empty list.
        let status = unsafe { (self.functions.finalize)(null(), 0) };
        shared().lifeline = None;
        self.check(status)
    }
}
