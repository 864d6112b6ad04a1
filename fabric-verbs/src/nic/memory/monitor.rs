//! Hears from the kernel, through userfaultfd, when watched memory loses its pages.
//!
//! `munmap`, `mremap` and `madvise` on such memory wait until their event is read, so a thread
//! reads events for as long as the process lives. It never allocates or frees: the caller that is
//! waiting for it may be inside `free`.

use super::mappings::{Extent, extent};
use crate::nic::library::{IBV_FORK_UNNEEDED, Library};
use crate::nic::system::{Linux, System, Watcher};
use fabric_trait::{descriptor, own_threads};
use linux_raw_sys::general::{
    _UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT, UFFD_API, UFFD_EVENT_REMAP,
    UFFD_FEATURE_EVENT_REMAP, UFFD_FEATURE_EVENT_REMOVE, UFFD_FEATURE_EVENT_UNMAP,
    UFFD_FEATURE_PAGEFAULT_FLAG_WP, UFFD_USER_MODE_ONLY, UFFDIO, UFFDIO_REGISTER_MODE_WP,
    uffdio_api, uffdio_range, uffdio_register, uffdio_writeprotect,
};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

nix::ioctl_readwrite!(handshake, UFFDIO, _UFFDIO_API, uffdio_api);
nix::ioctl_readwrite!(register, UFFDIO, _UFFDIO_REGISTER, uffdio_register);
nix::ioctl_readwrite!(write_protect, UFFDIO, _UFFDIO_WRITEPROTECT, uffdio_writeprotect);

/// The most unmappings, and extents, that are remembered one by one.
const REMEMBERED: usize = 256;

/// The last unmappings, in a ring.
struct Log {
    ranges: [(usize, usize); REMEMBERED],
    count: usize,
}

struct Listener {
    events: OwnedFd,
    /// Held from before an event is read until it is logged, so that whoever locks it after an
    /// `munmap` has returned finds that event.
    log: Mutex<Log>,
}

/// A mapping can have only one watcher, so all ports share it. It starts with the first
/// registration, as many jobs make none.
static LISTENER: LazyLock<Option<Arc<Listener>>> =
    LazyLock::new(|| own_threads::start(Listener::start).ok());

pub struct Monitor {
    /// How much of the log has been taken, once anything is watched.
    taken: Option<usize>,
    /// Extents that are watched if they are private and anonymous, and otherwise cannot be.
    known: Vec<Extent>,
}

/// Whether this kernel lets registrations be cached, and if not, why.
pub fn check_cache() -> io::Result<()> {
    Linux.load()?;
    // SAFETY: the library is loaded.
    if unsafe { Linux.ibv_is_fork_initialized() } != IBV_FORK_UNNEEDED {
        return Err(io::Error::other("the kernel does not copy locked pages at fork"));
    }
    subscribe().map(drop).map_err(|error| io::Error::other(format!("userfaultfd: {error}")))
}

/// Whether the caller is the only thread that can be inside `munmap`. It makes no system call.
fn is_alone() -> bool {
    static HAS_HAD_COMPANY: AtomicBool = AtomicBool::new(false);
    // glibc keeps this count for debuggers.
    static THREADS: LazyLock<Option<&AtomicU32>> = LazyLock::new(|| {
        // SAFETY: where the name is found it is an `unsigned` of the C library, changed atomically.
        unsafe {
            libc::dlsym(libc::RTLD_DEFAULT, c"__nptl_nthreads".as_ptr())
                .cast::<AtomicU32>()
                .as_ref()
        }
    });
    // A thread that ends may still unmap its stack once it no longer counts.
    if own_threads::others(|| THREADS.map(|count| count.load(SeqCst))) != Some(1) {
        HAS_HAD_COMPANY.store(true, SeqCst);
    }
    !HAS_HAD_COMPANY.load(SeqCst) && own_threads::are_asleep()
}

fn subscribe() -> io::Result<OwnedFd> {
    let events = UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP;
    let features = (events | UFFD_FEATURE_PAGEFAULT_FLAG_WP).into();
    let flags = libc::O_CLOEXEC | libc::O_NONBLOCK;
    // SAFETY: the call returns a new descriptor, and the argument has the kernel's layout.
    unsafe {
        let open = |flags: i32| Errno::result(libc::syscall(libc::SYS_userfaultfd, flags));
        // A kernel before 5.11 does not know the flag, and may not need it.
        let fd = match open(flags | UFFD_USER_MODE_ONLY as i32) {
            Err(Errno::EINVAL) => open(flags),
            opened => opened,
        }?;
        let events = descriptor::relocate(OwnedFd::from_raw_fd(fd as i32))?;
        let mut api = uffdio_api { api: UFFD_API.into(), features, ioctls: 0 };
        handshake(events.as_raw_fd(), &mut api)?;
        Ok(events)
    }
}

impl Listener {
    fn start() -> io::Result<Arc<Self>> {
        let log = Mutex::new(Log { ranges: [(0, 0); REMEMBERED], count: 0 });
        let shared = Arc::new(Self { events: subscribe()?, log });
        let (listener, running) = (Arc::clone(&shared), Arc::new(std::sync::Barrier::new(2)));
        let started = Arc::clone(&running);
        let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = std::thread::Builder::new().name("keel-monitor".into()).stack_size(256 << 10);
        let spawned = thread.spawn(move || {
            let _own = own_threads::OwnThread::register();
            started.wait();
            listener.listen()
        });
        signals.thread_set_mask()?;
        spawned?;
        // A thread allocates as it starts, so nothing may be watched before then.
        running.wait();
        Ok(shared)
    }

    fn lock(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn listen(&self) {
        loop {
            let _ =
                poll(&mut [PollFd::new(self.events.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            let (mut log, mut message) = (self.lock(), [0_usize; 4]);
            let range = match nix::unistd::read(&self.events, bytemuck::bytes_of_mut(&mut message))
            {
                Ok(_) if bytemuck::bytes_of(&message)[0] == UFFD_EVENT_REMAP as u8 => {
                    let [_, from, _to, len] = message;
                    (from, from + len)
                }
                Ok(_) => (message[1], message[2]),
                Err(Errno::EAGAIN | Errno::EINTR) => continue,
                Err(_) => return,
            };
            let place = log.count % REMEMBERED;
            (log.ranges[place], log.count) = (range, log.count + 1);
        }
    }
}

impl Monitor {
    pub fn new() -> Option<Self> {
        subscribe().ok().map(|_| Self { taken: None, known: Vec::new() })
    }
}

impl Watcher for Monitor {
    /// Another thread may have unmapped memory whose event is not yet read, and the address may
    /// already be in use again. Only the kernel knows that.
    fn is_current(&mut self) -> bool {
        let Some(listener) = &*LISTENER else { return false };
        let mut nothing = uffdio_writeprotect { range: uffdio_range { start: 0, len: 0 }, mode: 0 };
        // SAFETY: the range is empty. The kernel looks for a change under way before it refuses it.
        is_alone()
            || unsafe { write_protect(listener.events.as_raw_fd(), &mut nothing) }
                != Err(Errno::EAGAIN)
    }

    fn watch(&mut self, buffer: &Range<usize>) -> bool {
        if let Some(known) = self.known.iter().find(|known| known.holds(buffer)) {
            return known.is_private_anonymous;
        }
        let Some(listener) = &*LISTENER else { return false };
        self.taken.get_or_insert_with(|| listener.lock().count);
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let Some(mut found) = extent(&String::from_utf8_lossy(&maps), buffer) else { return false };
        let range = uffdio_range { start: found.range.start as u64, len: found.range.len() as u64 };
        // No page is ever protected, so this mode causes no fault.
        let mut request =
            uffdio_register { range, mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: the argument has the kernel's layout, and watching changes no byte.
        let mut start_watching = || unsafe { register(listener.events.as_raw_fd(), &mut request) };
        let watched = found.is_private_anonymous && start_watching().is_ok();
        found.is_private_anonymous = watched;
        if self.known.len() == REMEMBERED {
            self.known.remove(0);
        }
        self.known.push(found);
        watched
    }

    fn take_unmapped(&mut self) -> Vec<Range<usize>> {
        let Some((taken, listener)) =
            self.taken.as_mut().and_then(|it| Some((it, LISTENER.as_ref()?)))
        else {
            return Vec::new();
        };
        let log = listener.lock();
        if log.count == *taken {
            return Vec::new();
        }
        // Nothing may be allocated under the lock, since that can unmap.
        let (ranges, fresh) = (log.ranges, std::mem::replace(taken, log.count)..log.count);
        drop(log);
        let lost: Vec<_> = match fresh.len() {
            ..=REMEMBERED => {
                fresh.map(|at| ranges[at % REMEMBERED]).map(|(start, end)| start..end).collect()
            }
            _ => std::iter::once(0..usize::MAX).collect(),
        };
        self.known.retain(|Extent { range, .. }| {
            lost.iter().all(|lost| lost.end <= range.start || range.end <= lost.start)
        });
        lost
    }
}
