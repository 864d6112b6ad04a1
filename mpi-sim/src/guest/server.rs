//! A process that waits in `MPI_Init`, and forks a fresh rank for each schedule.

use super::{exit, tasks};
use crate::rank::SimRank;
use crate::rank::turn::TurnInput;
use crate::wire::{Hello, Reply, Request, StartMode, VERSION, Wire};
use fabric_trait::Rank;
use mpi_runtime::{procfs, side_channel};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, fork};
use std::io;
use std::sync::{Arc, Once};

const HUGE_PAGE: usize = 2 << 20;
static PREPARED: Once = Once::new();

/// Returns, with its first turn, in the process that is to be the rank.
pub(super) fn await_start(
    wire: &mut Wire,
    is_threaded: bool,
) -> io::Result<(Arc<SimRank>, StartMode, TurnInput)> {
    let can_fork = tasks::all().len() == 1 && !minds_its_children();
    wire.send(
        &Hello { version: VERSION.to_owned(), pid: std::process::id(), can_fork, is_threaded },
        &mut || Ok(()),
    )?;
    // A copy shares the places in open files, so they are put back for the next.
    // SAFETY: `lseek` takes any number for a descriptor.
    let place = |file| Some((file, unsafe { libc::lseek(file, 0, libc::SEEK_CUR) }));
    let places: Vec<_> = procfs::numbers("/proc/self/fd").into_iter().filter_map(place).collect();
    loop {
        // Any other request was meant for a copy that died.
        let mut notices = Vec::new();
        let Ok(request) = wire.receive_with(&mut notices, &mut || Ok(())) else { exit(0) };
        let Request::Start { setup, world, rank, mode, input } = request else { continue };
        let world = world.unwrap_or_else(|| setup.first.clone());
        let sim_rank = || SimRank::new(Rank(rank), setup, world);
        let input = TurnInput { notices, ..input };
        if mode.forks {
            PREPARED.call_once(|| {
                mpi_runtime::prepare_to_fork();
                gather_code();
            });
        }
        // SAFETY: the process has one thread, or it would not have been told to fork.
        let child = match mode.forks.then(|| unsafe { fork() }).transpose()? {
            Some(ForkResult::Parent { child }) => child,
            Some(ForkResult::Child) => {
                set_pdeathsig(Signal::SIGKILL)?;
                side_channel::join(true);
                return Ok((sim_rank(), mode, input));
            }
            None => return Ok((sim_rank(), mode, input)),
        };
        let mut status = 0;
        // SAFETY: the pointer is to an `int`.
        while unsafe { libc::waitpid(child.as_raw(), &mut status, 0) } < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
        wire.send(&Reply::Ended(status), &mut || Ok(()))?;
        for &(file, place) in places.iter().filter(|(_, place)| *place >= 0) {
            // SAFETY: as above.
            unsafe { libc::lseek(file, place, libc::SEEK_SET) };
        }
    }
}

/// A program that ignores or handles `SIGCHLD` could take a copy's status away.
fn minds_its_children() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &mut action);
        action.sa_sigaction != libc::SIG_DFL
    }
}

/// Asks for Keel's code in huge pages. A copy inherits no mapping of it, and would otherwise take
/// a fault for every few functions. A kernel may refuse.
fn gather_code() {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _etext: u8;
    }
    let (start, end) = ((&raw const __ehdr_start).addr(), (&raw const _etext).addr());
    for page in start.div_ceil(HUGE_PAGE)..end / HUGE_PAGE {
        let page = std::ptr::without_provenance_mut(page * HUGE_PAGE);
        // SAFETY: the linker puts both ends in this library, and the advice changes no byte.
        unsafe { libc::madvise(page, HUGE_PAGE, libc::MADV_COLLAPSE) };
    }
}
